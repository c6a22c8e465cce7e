"""Categories, weights, sparse and wide designs, against statsmodels and exact arithmetic."""

from contextlib import nullcontext

import exact
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import linalg, sparse

import leastwise as lw
from leastwise.errors import PrecisionWarning


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(2)
    n = 240
    columns = {"g": rng.choice(list("abc"), n), "h": rng.choice(list("pq"), n), "k": rng.choice([2, 10, 30], n)}
    return pd.DataFrame({**columns, "b": rng.random(n) < 0.4, **dict(zip("xzy", rng.normal(size=(3, n)), strict=True))})


@pytest.mark.parametrize(
    "right",
    [
        "g*h*x",
        "g*h - 1",
        "g:h - 1",
        "x:g",
        "g/x - 1",
        "x + g + h - 1",
        "x:g + h - 1",
        "b*C(k)*x",
        "b - 1",
        "C(g, Treatment('c'))*h",
        "C(k, Treatment(10)):x:z + x:z",
        "(g + h + x + z)**2",
    ],
)
def test_formulas_match_statsmodels(frame, right):
    ours, theirs = lw.fit(frame, f"y ~ {right}"), smf.ols(f"y ~ {right}", frame).fit()
    assert_allclose(ours.predict(frame), theirs.fittedvalues, atol=1e-12)
    assert_allclose(np.sort(ours.coef), np.sort(theirs.params), atol=1e-12)
    assert_allclose(np.sort(ours.std_error), np.sort(theirs.bse))
    assert_allclose([ours.df_residual, ours.loglik], [theirs.df_resid, theirs.llf])


def test_an_interaction_without_its_margins_keeps_every_cell_as_in_r(frame):
    ours, theirs = lw.fit(frame, "y ~ x + x:g:h"), smf.ols("y ~ x + x:g:h", frame).fit()
    assert (len(ours.terms), ours.aliased) == (8, ["x:g[c]:h[q]"])
    assert_allclose(ours.predict(frame), theirs.fittedvalues, atol=1e-12)
    assert_allclose([ours.df_residual, ours.loglik], [theirs.df_resid, theirs.llf])


def assert_exact(fit, truth, digits=10):
    assert fit.digits >= digits
    assert exact.correct_digits(fit.coef, truth.coef, truth.std_error) >= fit.digits
    assert exact.correct_digits(fit.std_error, truth.std_error) >= fit.digits


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("offset", "noise"), [(0, 1), (1e5, 1), (1e9, 1), (30, 1e-9)])
def test_a_baseline_that_first_appears_in_the_last_block(offset, noise, weighted, monkeypatch):
    monkeypatch.setattr("leastwise.design.design._BLOCK_VALUES", 1)
    rng = np.random.default_rng(3)
    n = 30_000
    g = np.r_[rng.integers(1, 3, n - 5), [0] * 5]
    x, w = offset + rng.normal(size=n), rng.lognormal(0, 3, n) if weighted else None
    y = x * (1 + g) + g + noise * rng.normal(size=n)
    name = f"g{offset}{noise}{weighted}".replace(".", "").replace("-", "")  # a design remembers its block length
    beyond = offset > 1e8  # x:g is then g to nine digits, and centring does not help: the condition is over 1e10
    with pytest.warns(PrecisionWarning) if beyond else nullcontext():
        fit = lw.fit({name: np.array(list("abc"))[g], "x": x, "y": y}, f"y ~ x*{name}", weights=w)
    dummies = g[:, None] == [1, 2]
    assert_exact(fit, exact.least_squares(np.c_[x, dummies, x[:, None] * dummies], y, weights=w), 4 if beyond else 10)


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("form", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array])
@pytest.mark.parametrize("gap", [1, 1e-6])
def test_sparse_designs(form, gap, intercept):
    rng = np.random.default_rng(4)
    X = rng.normal(size=(4000, 5)) * (rng.random((4000, 5)) < 0.1)
    X[:, 1], X[:, 4] = X[:, 0] + gap * X[:, 1], X[:, 4] + 1 / gap
    y, w = X.sum(axis=1) + rng.normal(size=4000), rng.random(4000)
    assert_exact(lw.fit(form(X), y, intercept, w), exact.least_squares(X, y, intercept=intercept, weights=w))


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("width", [210, 330])
@pytest.mark.parametrize(
    ("tie", "offset", "noise"), [(0, 0, 1), (2, 1e6, 1), (8, 0, 1), (2**12, 1e3, 1), (1, 0, 2**-20)]
)
def test_wide_designs_with_planted_answers(width, tie, offset, noise, weighted):
    """Each row comes twice, with opposite residuals, and every value is exact in float64: so is the answer."""
    rng = np.random.default_rng(5)
    half = rng.integers(-999, 1000, (1500, width)) + tie * rng.integers(-999, 1000, (1500, 1)) + offset
    coef, error = rng.integers(-9, 10, width + 1), noise * rng.integers(-999, 1000, 1500)
    X, order = np.r_[half, half], rng.permutation(3000)
    y, w = coef[0] + X @ coef[1:] + np.r_[error, -error], np.tile(rng.random(1500) if weighted else np.ones(1500), 2)
    fit = lw.fit(X[order], y[order], weights=w[order] if weighted else None)
    assert exact.correct_digits(fit.coef, coef.tolist(), fit.std_error) >= fit.digits >= 10
    assert fit.rss == pytest.approx(w @ np.tile(error, 2) ** 2, rel=1e-10)


@pytest.mark.parametrize("formula", ["y ~ x + C(g)", "y ~ x + C(g) - 1"])
def test_many_levels_match_their_group_means(formula):
    rng = np.random.default_rng(6)
    g = np.arange(6000) % 1500
    x, y = rng.normal(size=(2, 6000))
    within = [v - (np.bincount(g, v) / 4)[g] for v in (x, y)]
    fit = lw.fit({"g": g, "x": x, "y": y}, formula)
    slope = within[0] @ within[1] / (within[0] @ within[0])
    assert fit.coef[fit.terms.index("x")] == pytest.approx(slope, rel=1e-11)
    assert (fit.df_residual, fit.rss) == (4499, pytest.approx(np.sum((within[1] - slope * within[0]) ** 2)))


def test_several_targets_are_several_fits(frame):
    both = lw.fit(frame, "cbind(y, z, b) ~ g*x")
    for i, name in enumerate("yzb"):
        one = smf.ols(f"{name} ~ g*x", frame.astype({"b": float})).fit()
        assert_allclose(np.sort(both.std_error[:, i]), np.sort(one.bse))
        assert_allclose([both.r2[i], both.f_statistic[i]], [one.rsquared, one.fvalue])
        assert_allclose(both.predict(frame)[:, i], one.fittedvalues)


@pytest.mark.parametrize(("rows", "width"), [(1, 3), (5, 9), (40, 400)])
def test_surplus_terms_are_aliased(rows, width):
    rng = np.random.default_rng(7)
    X, y = rng.normal(size=(rows, width)), rng.normal(size=rows)
    fit = lw.fit(X, y)
    assert (fit.aliased, fit.df_residual) == (fit.terms[rows:], 0)
    assert_allclose(fit.coef[:rows], linalg.solve(np.c_[np.ones(rows), X][:, :rows], y))
    assert_allclose(fit.predict(X), y)
