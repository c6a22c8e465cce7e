"""Files, plots and the command."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import leastwise as lw
from leastwise.cli import main

POWER = "body_mass_g = a*(flipper_length_mm/200)**b"


def test_the_command_fits_saves_shows_and_predicts(penguins, tmp_path, capsys):
    model, picture, out = (str(tmp_path / name) for name in ("m.lw", "m.png", "out.csv"))
    options = ["--start", "a=1", "--start", "b=1", "--lower", "b=-1", "--cost", "huber"]
    assert main(["curve", str(penguins), POWER, *options, "--save", model, "--plot", picture]) == 0
    printed = capsys.readouterr().out
    assert "342 rows; 2 dropped" in printed
    assert Path(picture).read_bytes().startswith(b"\x89PNG")
    assert main(["show", model]) == 0
    assert capsys.readouterr().out == printed
    assert main(["show", model, "--json"]) == 0
    a, b = json.loads(capsys.readouterr().out)["coef"]
    assert (
        main(["predict", model, str(penguins), "--interval", "prediction", "--keep", "flipper_length_mm", "-o", out])
        == 0
    )
    frame = pl.read_csv(out, null_values="NA")
    np.testing.assert_allclose(frame["predicted_body_mass_g"], a * (frame["flipper_length_mm"].to_numpy() / 200) ** b)
    assert (frame["lower_body_mass_g"] < frame["predicted_body_mass_g"]).all()


def test_the_command_explains_a_missing_start(penguins, capsys):
    assert main(["curve", str(penguins), POWER]) == 1
    assert "--start a=1" in capsys.readouterr().err


def test_a_version_1_file_still_loads(penguins):
    saved = lw.load(Path(__file__).parents[2] / "fixtures" / "curve-v1.lw")
    fresh = lw.curve_fit(penguins, POWER, {"a": 1, "b": 1})
    np.testing.assert_allclose(saved.covariance, fresh.covariance)
    np.testing.assert_allclose(saved.predict({"other": [1], "Flipper_Length_mm": [200]}), fresh.coef[0])


def test_text_and_logical_columns_survive_saving(rows, tmp_path):
    rows |= {"g": np.where(rows["w"] > 2, "hi", "lo"), "on": rows["w"] > 3}
    fit = lw.curve_fit(rows, 'y = (a + c*on)*exp(-b*x) + d*(g == "hi")', dict.fromkeys("abcd", 1), weights=rows["w"])
    fit.save(tmp_path / "m")
    a, b, c, d = fit.coef
    expected = (a + c * rows["on"]) * np.exp(-b * rows["x"]) + d * (rows["w"] > 2)
    np.testing.assert_allclose(lw.load(tmp_path / "m").predict(rows), expected)


def test_a_function_plots_but_does_not_save(rows, tmp_path):
    fit = lw.curve_fit(rows["x"], lambda x, a, b: a * np.exp(-b * x), [1, 1], target=rows["y"])
    x, y = fit.plot(rows["x"], target=rows["y"]).axes[0].lines[0].get_data()
    np.testing.assert_allclose(y, fit.predict(x))
    with pytest.raises(lw.LeastwiseError, match="cannot be saved"):
        fit.save(tmp_path / "m")
