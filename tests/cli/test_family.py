"""`leastwise fit --family`."""

import json

import pytest

import leastwise as lw
from leastwise.cli import main

PENGUINS, MASS = "examples/penguins.csv", "body_mass_g ~ flipper_length_mm + species"


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("--family gamma --link inverse", {"family": "gamma", "link": "inverse"}),
        ("--family tweedie --power 3 --errors HC3", {"family": "tweedie", "power": 3, "errors": "HC3"}),
        ("--family poisson --penalty lasso --alpha 9", {"family": "poisson", "alpha": 9, "l1_ratio": 1}),
    ],
)
def test_the_command_gives_the_functions_fit(flags, options, capsys):
    assert main(["fit", PENGUINS, MASS, *flags.split(), "--json"]) == 0
    found, fit = json.loads(capsys.readouterr().out), lw.glm(PENGUINS, MASS, **options)
    assert (found["coef"], found["errors"], found["link"]) == (fit.coef.tolist(), fit.errors, fit.link)


@pytest.mark.parametrize("flags", ["--link log", "--family gamma --rank 1", "--family beta"])
def test_options_that_do_not_apply_are_refused(flags, capsys):
    assert main(["fit", PENGUINS, MASS, *flags.split()])
    assert flags.split()[-2][2:] in capsys.readouterr().err


def test_classify_takes_trials(tmp_path, capsys):
    (path := tmp_path / "doses.csv").write_text("dose,died,lived\n0,1,9\n1,6,4\n2,8,2\n")
    assert main(["classify", str(path), "cbind(died, lived) ~ dose"]) == 0
    assert "odds ratio" in capsys.readouterr().out
