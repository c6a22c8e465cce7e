"""A curve has the same fit from the kernel, which loops of fits use, as from the general search."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import leastwise as lw
from leastwise.design.formula import compute, parse_expression
from leastwise.models.curves import search

CURVES = {
    "a*exp(-b*x) + c": [1, 1, 0],
    "a*x^b - c/(1 + x)": [1, 1, 1],
    "a*sin(b*x) + c*cos(2*pi*x/b)": [2, 0.72, 2],
    "a*tanh(x/b) + sqrt(c + x)": [1, 1, 2],
    "a/(1 + exp((b - x)/c))": [1, 2, 2],
    "a*log(b + x) - (x - c)^2/2": [1, 1, 3],
}


def rows(curve, seed=0):
    rng = np.random.default_rng(seed)
    data = {"x": np.r_[0, rng.uniform(0, 5, 99)], "w": rng.uniform(1, 3, 100)}
    return data | {"y": values(curve, data["x"], 3, 0.7, 1) + rng.normal(0, 0.05, 100)}


def values(curve, x, *theta):
    return compute(parse_expression(curve), {"x": x, **dict(zip("abc", theta, strict=True))}.__getitem__)


@pytest.mark.parametrize("options", [{}, {"weights": "w", "errors": "HC3"}])
@pytest.mark.parametrize("curve", CURVES)
def test_both_searches_agree(curve, options, monkeypatch):
    arguments = rows(curve), f"y = {curve}", dict(zip("abc", CURVES[curve], strict=True))
    with monkeypatch.context() as patch:
        patch.setattr(search, "_route", None)
        taped = lw.curve_fit(*arguments, **options)
    monkeypatch.setattr(search, "taped_minimum", lambda *_: None)
    general = lw.curve_fit(*arguments, **options)
    assert_allclose(taped.coef, general.coef, rtol=1e-9)
    assert_allclose(taped.std_error, general.std_error, rtol=1e-8)
    assert_allclose(taped.sums, general.sums, rtol=1e-12)


@pytest.mark.parametrize("curve", CURVES)
def test_it_agrees_with_scipy(curve):
    data = rows(curve, 1)
    fit = lw.curve_fit(data, f"y = {curve}", dict(zip("abc", CURVES[curve], strict=True)))
    coef, covariance = optimize.curve_fit(lambda *given: values(curve, *given), data["x"], data["y"], CURVES[curve])
    assert_allclose(fit.coef, coef, rtol=1e-5)
    assert_allclose(fit.std_error, np.sqrt(covariance.diagonal()), rtol=1e-3)


def test_undetermined_parameters_are_left_to_the_general_search():
    with pytest.warns(lw.LeastwiseWarning, match="cannot determine"):
        fit = lw.curve_fit(rows("a*x + b + c"), "y = a*x + b + c", {"a": 1, "b": 1, "c": 2})
    assert fit.undetermined == ["b", "c"]
