"""Saving spares data files, a signal leaves no scratch, and a forked child does not hang."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import leastwise as lw
from leastwise.cli import main
from leastwise.store.atomic import replacing_folder

CSV = "x,y\n1,2\n2,4\n3,7\n"
posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")


def test_a_model_replaces_only_a_leastwise_file_or_an_empty_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "a.csv", "b.csv":
        Path(name).write_text(CSV)
    assert main(["moments", "-o", "a.csv", "b.csv"]) == main(["fit", "b.csv", "y", "--save", "a.csv"]) == 1
    with open("a.csv") as opened, pytest.raises(lw.OptionError, match="did not save"):
        lw.fit(opened, "y").save("a.csv")
    assert Path("a.csv").read_text() == CSV
    Path("model").touch()
    for target in "y", "x":
        lw.fit("a.csv", target).save("model")
    assert lw.load("model").terms[1] == "y"


def test_a_folder_is_not_renamed_onto_an_empty_one(tmp_path, monkeypatch):
    def as_on_windows(old, new, rename=os.rename):
        assert not os.path.exists(new)
        rename(old, new)

    (tmp_path / "out").mkdir()
    for name in "rename", "replace":
        monkeypatch.setattr(os, name, as_on_windows)
    with replacing_folder(tmp_path / "out") as draft:
        (draft / "part").touch()
    assert sorted(tmp_path.rglob("*")) == [tmp_path / "out", tmp_path / "out" / "part"]


def run(script, folder, *arguments):
    settings = os.environ | {"TMPDIR": str(folder)}
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.run(command, cwd=folder, env=settings, capture_output=True, text=True, timeout=200)


@posix
def test_no_scratch_stays_after_sigterm(tmp_path):
    script = """
import os, signal, polars as pl
from leastwise.sources.files import write_table
from leastwise.store.atomic import replacing, replacing_folder
def frames():
    yield pl.DataFrame({"x": [1]})
    signal.raise_signal(signal.SIGTERM)
with replacing("model"), replacing_folder("out") as draft:
    write_table(frames(), draft / "t.xlsx")
"""
    assert run(script, tmp_path).returncode == -signal.SIGTERM
    assert not [path for path in tmp_path.iterdir() if not path.name.startswith("polars")]


@posix
def test_a_forked_child_fits_or_names_spawn(tmp_path, penguins):
    script = """
import os, signal, sys, leastwise as lw, polars as pl
def child(data, formula):
    if not os.fork():
        signal.alarm(100)
        try:
            print(lw.fit(data, formula).n, flush=True)
        except lw.LeastwiseError as error:
            print("spawn" in str(error), flush=True)
        os._exit(0)
    os.wait()
numbers = "body_mass_g ~ bill_length_mm + year"
child(sys.argv[1], numbers)
lw.fit(handle := lw.read(sys.argv[1]), numbers)
(frame := pl.read_csv(sys.argv[1], null_values="NA")).write_parquet("t.parquet")
for data in sys.argv[1], handle, frame, "t.parquet":
    child(data, numbers)
child(frame, "body_mass_g ~ species")
"""
    assert run(script, tmp_path, penguins).stdout.split() == ["342", "True", "True", "342", "342", "True"]
