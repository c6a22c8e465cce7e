"""`leastwise fit`: what it prints, where, and with which status."""

import contextlib
import json
import os
import subprocess
import sys

import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

from leastwise.cli import main

FORMULA = "body_mass_g ~ flipper_length_mm + species"


def test_summary(penguins, capsys):
    assert main(["fit", str(penguins), FORMULA]) == 0
    out = capsys.readouterr().out
    assert "342 rows; 2 dropped" in out
    assert "species[Gentoo]" in out


def test_json_matches_statsmodels(penguins, capsys):
    assert main(["fit", str(penguins), FORMULA, "--json", "--level", "0.9"]) == 0
    ours, theirs = json.loads(capsys.readouterr().out), smf.ols(FORMULA, pd.read_csv(penguins)).fit()
    order = [0, 3, 1, 2]
    for name, values in (("coef", theirs.params), ("p", theirs.pvalues), ("lower", theirs.conf_int(0.1)[0])):
        assert_allclose(ours[name], values.iloc[order], rtol=1e-9)
    assert_allclose([ours["r2"], ours["f_statistic"], ours["loglik"]], [theirs.rsquared, theirs.fvalue, theirs.llf])


def test_json_has_null_for_what_is_undefined(tmp_path, capsys):
    (path := tmp_path / "two.csv").write_text("x,z,y\n2,4,5\n4,8,11\n")
    assert main(["fit", str(path), "y", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["coef"], result["std_error"], result["loglik"]) == ([-1, 3, None], [None] * 3, None)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["body_mass"], "'body_mass_g'"),
        (["species"], "must be numbers"),
        (["year ~ (sex"], "error:"),
        (["year ~ `\x1b[2J`"], r"\x1b[2J"),
        ([FORMULA, "--level", "95"], "between 0 and 1"),
        ([FORMULA, "--weights", "island"], "'island'"),
        ([FORMULA, "--errors", "HC9"], "HC3"),
    ],
)
def test_bad_input(penguins, arguments, message, capsys):
    assert main(["fit", str(penguins), *arguments]) == 1
    out, err = capsys.readouterr()
    assert not out
    assert message in err
    assert "\x1b" not in err


def test_an_unquoted_formula_is_explained(capsys):
    assert main(["fit", "a.csv", "y", "~", "x"]) == 1
    assert "in quotes" in capsys.readouterr().err


@pytest.mark.parametrize("arguments", [["fit"], ["fit", "a.csv", "y", "--jsn"]])
def test_bad_usage(arguments, capsys):
    with pytest.raises(SystemExit) as caught:
        main(["fit", *arguments[1:]])
    assert caught.value.code
    assert not capsys.readouterr().out


def start(penguins, before="", **streams):
    code = f"import sys, signal, leastwise.cli as cli\ncli.terminal._PATIENCE = 0\n{before}\nsys.exit(cli.main())"
    command = [sys.executable, "-c", code, "fit", str(penguins), FORMULA]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **streams}
    return subprocess.Popen(command, env={**os.environ, "TERM": "xterm"}, text=True, **streams)


def test_progress_on_a_terminal(penguins):
    ours, theirs = pytest.importorskip("pty").openpty()
    process, drawn = start(penguins, stderr=theirs), b""
    os.close(theirs)
    with contextlib.suppress(OSError):  # how Linux reports that the other end has closed
        while chunk := os.read(ours, 4096):
            drawn += chunk
    os.close(ours)
    assert process.communicate()[0].startswith("Least squares")
    assert b"Working" in drawn
    assert b"\x1b[?25h" in drawn  # the cursor is back


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="this system has no device that is always full")
def test_no_progress_elsewhere_and_no_traceback_from_a_full_disk(penguins):
    with open("/dev/full", "w") as full:
        process = start(penguins, stdout=full)
    err = process.communicate()[1]
    assert (process.returncode, err.splitlines()[-1][:6]) == (1, "error:")
    assert "Working" not in err
    assert "Traceback" not in err


def test_ctrl_c(penguins):
    process = start(penguins, "cli.fit.source = lambda *_: signal.raise_signal(signal.SIGINT)")
    assert (*process.communicate(), process.returncode) == ("", "", 130)


@pytest.mark.parametrize("stream", ["stdout", "stderr"])
def test_a_closed_stream(penguins, stream, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, stream, None)
    assert main(["fit", str(penguins), FORMULA, "--save", str(tmp_path / "model")]) == 0
    assert (tmp_path / "model").exists()
