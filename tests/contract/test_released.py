"""Results agree with those of release 0.1.0, which are recorded in tests/fixtures/released-results.json."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import leastwise as lw

MASS, SEX = "body_mass_g ~ flipper_length_mm + species", "sex ~ body_mass_g + bill_depth_mm"
POWER, START = "body_mass_g = a*(flipper_length_mm/200)**b", {"a": 4000, "b": 2}
CALLS = {
    "fit": ("fit", MASS, {"weights": "bill_depth_mm"}),
    "fit HC3": ("fit", MASS, {"errors": "HC3"}),
    "fit Newey-West": ("fit", MASS, {"errors": "Newey-West"}),
    "fit two-way": ("fit", "body_mass_g ~ flipper_length_mm", {"cluster": ["island", "bill_depth_mm"]}),
    "rank": ("fit", "bill_length_mm + bill_depth_mm ~ species + year", {"rank": 1}),
    "ridge": ("ridge", MASS, {"folds": "loo"}),
    "lasso": ("lasso", MASS, {"groups": "year"}),
    "descend": ("descend", MASS, {"epochs": 5}),
    "logistic": ("logistic", SEX, {"errors": "HC3"}),
    "firth": ("logistic", SEX, {"firth": True}),
    "softmax": ("logistic", "island ~ body_mass_g + bill_depth_mm", {"cluster": "flipper_length_mm"}),
    "logistic lasso": ("logistic", SEX, {"alpha": "cv", "l1_ratio": 1}),
    "classifier": ("linear_classifier", SEX, {"alpha": "cv"}),
    "curve": ("curve_fit", POWER, {"start": START}),
    "huber": ("curve_fit", POWER, {"start": START, "cost": "huber"}),
    "means": ("conditional_mean", "body_mass_g ~ species + year", {}),
    "knn": ("knn", MASS, {}),
    "kernel": ("kernel_regression", MASS, {}),
}


def results(name, data):
    function, formula, options = CALLS[name]
    fit = getattr(lw, function)(data, formula, **options)
    found = {key: value for key, value in fit.to_dict().items() if key in ("coef", "std_error", "p", "alpha", "n")}
    found["predictions"] = fit.predictions(data).collect().select(pl.selectors.float()).to_numpy()[::70]
    return {key: np.ravel(value).tolist() for key, value in found.items()}


@pytest.mark.parametrize("name", CALLS)
def test_results_are_those_of_the_release(name, penguins):
    recorded = json.loads((Path(__file__).parents[1] / "fixtures" / "released-results.json").read_text())[name]
    found = results(name, penguins)
    for key, expected in recorded.items():
        assert_allclose(found[key], expected, rtol=1e-7, err_msg=key)
