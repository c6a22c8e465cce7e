import json
from pathlib import Path

import pytest

import leastwise as lw
from leastwise.cli import main

PENGUINS = str(Path(__file__).parents[2] / "examples" / "penguins.csv")
FORMULA = "body_mass_g ~ bill_length_mm*species"


def printed(capsys, *arguments):
    assert main([*map(str, arguments), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_a_fit_adds_estimates_and_effects(capsys):
    fit, text = lw.fit(PENGUINS, FORMULA), "bill_length_mm + species[Gentoo]:bill_length_mm"
    found = printed(capsys, "fit", PENGUINS, FORMULA, "--estimate", text, "--effects")
    assert found["estimates"][0]["std_error"] == fit.estimate(text).std_error
    assert found["effects"] == lw.marginal_effects(fit, PENGUINS).to_dicts()


def test_saved_models_give_effects_a_plot_and_a_nested_test(capsys, tmp_path):
    small, large = lw.fit(PENGUINS, "body_mass_g ~ species"), lw.fit(PENGUINS, FORMULA)
    small.save(tmp_path / "small.lw"), large.save(model := tmp_path / "large.lw")
    options = "--column", "species", "--at", "bill_length_mm=40,45.5", "--plot", tmp_path / "plot.png"
    expected = lw.marginal_effects(large, PENGUINS, "species", at={"bill_length_mm": [40, 45.5]})
    assert printed(capsys, "effects", model, PENGUINS, *options)["effects"] == expected.to_dicts()
    assert (tmp_path / "plot.png").exists()
    tested = printed(capsys, "show", tmp_path / "small.lw", model, "--anova")["anova"][1]
    assert tested["f"] == pytest.approx(large.test("bill_length_mm", "bill_length_mm:species").f_statistic)
    assert main(["show", str(model), "--effects"]) == 1
    assert "leastwise effects" in capsys.readouterr().err
