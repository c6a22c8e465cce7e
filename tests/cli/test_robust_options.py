"""`leastwise fit --quantile` and `--huber`."""

import json

import pytest
from numpy.testing import assert_allclose

import leastwise as lw
from leastwise.cli import main

FORMULA = "body_mass_g ~ flipper_length_mm + sex"


@pytest.mark.parametrize(
    ("flags", "function", "options"),
    [
        ("--quantile 0.5", lw.quantile_regression, {}),
        ("--quantile 0.1 --quantile 0.9", lw.quantile_regression, {"quantile": [0.1, 0.9]}),
        ("--huber --cluster year --no-intercept", lw.huber, {"cluster": "year", "intercept": False}),
    ],
)
def test_the_command_is_the_function(flags, function, options, penguins, capsys):
    assert main(["fit", str(penguins), FORMULA, "--json", *flags.split()]) == 0
    shown, fit = json.loads(capsys.readouterr().out), function(penguins, FORMULA, **options)
    assert_allclose([shown["coef"], shown["std_error"]], [fit.coef, fit.std_error])


@pytest.mark.parametrize(
    "flags",
    [
        "--quantile 90",
        "--huber --quantile 0.5",
        "--huber --family poisson",
        "--huber --penalty ridge",
        "--huber --by year",
    ],
)
def test_what_cannot_be_honoured_is_refused(flags, penguins, capsys):
    assert main(["fit", str(penguins), FORMULA, *flags.split()]) != 0
    assert flags.split()[0].strip("-") in capsys.readouterr().err
