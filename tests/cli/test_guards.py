"""What every command refuses alike."""

import shutil
import subprocess
import sys

import pytest

from leastwise.cli import main

CURVE = ["curve", "birds.svg", "body_mass_g = a*bill_depth_mm", "--start", "a=1"]
FIT, CLASSIFY = ["fit", "birds.svg", "body_mass_g ~ sex"], ["classify", "birds.svg", "sex ~ body_mass_g"]
AUDIT, COMPARE = ["audit", *FIT[1:]], ["compare", *FIT[1:]]


@pytest.fixture(autouse=True)
def birds(penguins, tmp_path, monkeypatch):
    """A table under a name that a plot could take. It must come through unharmed, and alone."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(penguins, "birds.svg")
    yield
    assert (tmp_path / "birds.svg").read_bytes() == penguins.read_bytes()
    assert {path.name for path in tmp_path.iterdir()} <= {"birds.svg", "model.lw"}


@pytest.mark.parametrize("command", ["fit", "audit", "classify", "compare", "curve", "predict"])
@pytest.mark.parametrize("words", [["a.csv", "b.csv", "y = x"], ["a.csv", "y", "=", "x"]])
def test_unquoted_globs_and_formulas(command, words, capsys):
    assert main([command, *words]) == 1
    assert f"in quotes, as in: leastwise {command}" in capsys.readouterr().err


@pytest.mark.parametrize("command", [FIT, CLASSIFY, CURVE])
def test_outputs_spare_each_other(command, tmp_path, capsys):
    assert main([*command, "--save", "out.png", "--plot", str(tmp_path / "out.png")]) == 1
    assert "its own file" in capsys.readouterr().err


@pytest.mark.parametrize("command", [FIT, CLASSIFY, CURVE, COMPARE])
@pytest.mark.parametrize(("plot", "message"), [("birds.svg", "overwrite"), ("a.txt", ".png"), ("no/a.png", "folder")])
def test_a_bad_plot_is_refused_before_anything_is_written(command, plot, message, capsys):
    assert main([*command, "--plot", plot, *["--save", "out.lw"] * (command is not COMPARE)]) == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    "words", [["fit", "-", "body_mass_g", "--save"], ["predict", "model.lw", "-", "-o"], ["moments", "-", "-o"]]
)
def test_a_file_on_standard_input_is_an_input(words, tmp_path):
    assert main([*FIT, "--save", "model.lw"]) == 0
    (link := tmp_path / "birds.csv").symlink_to("birds.svg")
    with link.open() as file:
        command = [sys.executable, "-m", "leastwise", *words, "birds.csv"]
        done = subprocess.run(command, stdin=file, capture_output=True, text=True, check=False)
    link.unlink()
    assert "would overwrite the input" in done.stderr


@pytest.mark.parametrize("command", [AUDIT, CURVE, [*COMPARE, "--method", "ridge"]])
def test_full(command, capsys):
    assert main([*command, "--full"]) == 0
    assert "body_mass_g" in capsys.readouterr().out
