"""A folder is read whole or refused, and a file that changes is noticed."""

import gzip
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

import leastwise as lw
from leastwise.sources.source import watcher

ROWS = pd.DataFrame({"x": np.arange(15.0) ** 1.5, "g": list("abc") * 5}).assign(y=lambda rows: 2 * rows.x)


def write(rows, path):
    writer = {".parquet": "to_parquet", ".xlsx": "to_excel"}.get(path.suffix, "to_csv")
    getattr(rows, writer)(path, index=False)
    return path


def test_every_table_in_a_folder_is_read(tmp_path):
    for i, name in enumerate(["a.csv", "b.txt", "c.csv.bz2", "d", "e.dat"]):
        write(ROWS[3 * i : 3 * i + 3], tmp_path / name)
    (tmp_path / "README.txt").write_text("x,y\n1,2\n")
    (tmp_path / "notes.txt").write_text("Collected in 2020, by hand.\nAsk before you share it, please.\n")
    (tmp_path / "about.json").write_text('{"rows": 15}\n')
    (tmp_path / "model.pkl").write_bytes(pickle.dumps(np.arange(99)))
    assert lw.fit(tmp_path, "y ~ x").n == 15


def test_parquet_without_an_extension(tmp_path):
    for i, name in enumerate(["a.parquet", "000001_0", "000002_0"]):
        ROWS[5 * i : 5 * i + 5].to_parquet(tmp_path / name)
    assert lw.fit(tmp_path, "y ~ x").n == 15
    (tmp_path / "000003_0").write_bytes(bytes(99))
    with pytest.raises(lw.DataError, match="000003_0"):
        lw.fit(tmp_path, "y ~ x")


@pytest.mark.parametrize(
    ("name", "content"), [("b.txt", "x y\n1 2\n"), ("b.orc", "ORC"), ("b.json", '{"x": 1}\n{"x": 2}')]
)
def test_data_of_another_format_is_not_skipped(tmp_path, name, content):
    write(ROWS, tmp_path / "a.parquet")
    (tmp_path / name).write_text(content)
    with pytest.raises(lw.DataError, match=name):
        lw.fit(tmp_path, "y ~ x")


def test_a_glob_below_a_folder_with_an_underscore(tmp_path):
    (tmp_path / "_out" / "_temporary").mkdir(parents=True)
    for name in "a.csv", "_b.csv", "_temporary/a.csv", "_temporary/_b.csv":
        write(ROWS[:5] if "b" in name else ROWS, tmp_path / "_out" / name)
    assert lw.fit(f"{tmp_path}/_out/**/*.csv", "y ~ x").n == 15
    assert lw.fit(f"{tmp_path}/_out/**/_*.csv", "y ~ x").n == 5


def test_a_binary_file_is_no_table(tmp_path):
    savemat(tmp_path / "t.mat", {"x": np.arange(9.0)})
    (tmp_path / "t.bin").write_bytes(noise := np.random.default_rng(0).bytes(5000))
    (tmp_path / "t.rds").write_bytes(gzip.compress(b"X\n\0\0" + noise))
    for name, kind in ("t.mat", "MATLAB"), ("t.bin", "binary"), ("t.rds", "R object"):
        with pytest.raises(lw.DataError, match=f"{kind}.* no table"):
            lw.read(tmp_path / name)


@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
@pytest.mark.parametrize("whole_folder", [False, True])
def test_a_handle_whose_file_was_rewritten(tmp_path, name, whole_folder):
    write(ROWS[:4], tmp_path / f"other-{name}")
    path = write(ROWS, tmp_path / name)
    handle = lw.read(tmp_path if whole_folder else path)
    write(ROWS[["y", "g", "x"]], path)
    with pytest.raises(lw.DataError, match="changed after it was opened"):
        lw.fit(handle, "y ~ x")


def test_a_file_that_grows_between_passes(tmp_path):
    path = write(ROWS[:10], tmp_path / "t.csv")
    token = watcher.set(lambda _: write(ROWS, path))
    try:
        with pytest.raises(lw.DataError, match="changed after it was opened"):
            lw.fit(path, "y ~ g", errors="HC1")
    finally:
        watcher.reset(token)


@pytest.mark.parametrize("suffix", ["csv", "csv.gz", "parquet", "xlsx"])
@pytest.mark.parametrize(("first", "later"), [(3, "t"), (10, "t"), (10, "renamed")])
def test_moments_of_a_file_that_has_grown(tmp_path, monkeypatch, suffix, first, later):
    monkeypatch.chdir(tmp_path)
    path = write(ROWS[:first], tmp_path / f"t.{suffix}")
    lw.moments(path.name).save("short")
    assert (lw.load("short") + lw.moments(write(ROWS[first:], path))).count == 15  # new rows under the old name
    lw.moments(write(ROWS, tmp_path / f"{later}.{suffix}")).save("long")
    with pytest.raises(lw.DataError, match="count twice"):
        lw.load("long") + lw.load("short")


def test_files_that_start_alike_by_chance(tmp_path):
    first, second = (write(pd.DataFrame({"y": [0] * 400 + [1] * n}), tmp_path / f"{n}.parquet") for n in (5, 9))
    assert (lw.moments(first) + lw.moments(second)).count == 814
