"""Costs other than squared error, against solvers made for each."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import optimize
from sklearn.linear_model import QuantileRegressor

import leastwise as lw

LINE, START = "y = a + b*x + c*x**2", dict.fromkeys("abc", 0)
close = np.testing.assert_allclose


@pytest.mark.parametrize(
    ("cost", "quantile"), [("absolute", 0.5), (np.abs, 0.5), (lambda r: np.maximum(0.9 * r, -0.1 * r), 0.9)]
)
def test_corners_match_linear_programming(rows, cost, quantile):
    rows["y"][::17] += 50
    design = np.c_[rows["x"], rows["x"] ** 2]
    exact = QuantileRegressor(quantile=quantile, alpha=0).fit(design, rows["y"], sample_weight=rows["w"])
    close(lw.curve_fit(rows, LINE, START, cost=cost, weights="w").coef, np.r_[exact.intercept_, exact.coef_], 1e-6)


def test_huber_matches_scipy_and_resists_outliers(rows):
    rows["y"][5::10] += 1000
    fit = lw.curve_fit(rows, "y = a*exp(-b*x)", {"a": 1, "b": 1}, cost="huber")
    peer = optimize.least_squares(
        lambda t: t[0] * np.exp(-t[1] * rows["x"]) - rows["y"], [3, 0.7], loss="huber", f_scale=fit.delta, ftol=1e-15
    )
    close(fit.coef, peer.x, 1e-6)
    close(fit.coef, [3, 0.7], 0.02)
    assert fit.mean_cost == pytest.approx(peer.cost / 120)


def test_a_likelihood_as_the_cost_matches_a_glm():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 3, 300)
    y = rng.poisson(np.exp(0.2 + x))
    peer = sm.GLM(y, sm.add_constant(x), sm.families.Poisson()).fit(cov_type="HC0", tol=1e-13)
    fit = lw.curve_fit({"x": x, "y": y}, "y = exp(a + b*x)", {"a": 0, "b": 0}, cost=lambda y, g: g - y * np.log(g))
    close(fit.coef, peer.params, 1e-6)
    close(fit.std_error, peer.bse, 0.05)  # the tangent leaves out a curvature that averages to zero


@pytest.mark.parametrize(("cost", "efficiency"), [("absolute", 2 / np.pi), ("huber", 0.95), (np.square, 1)])
def test_errors_show_the_known_efficiency_under_normal_noise(cost, efficiency):
    rng = np.random.default_rng(5)
    x = rng.uniform(0, 3, 8000)
    data = {"x": x, "y": np.exp(-x) + rng.normal(0, 0.1, len(x))}
    fit, plain = (lw.curve_fit(data, "y = a*exp(-b*x)", {"a": 2, "b": 2}, cost=own) for own in (cost, "squared"))
    close(fit.std_error, plain.std_error / efficiency**0.5, 0.12)


@pytest.mark.parametrize("cost", ["absolute", "huber", np.abs])
@pytest.mark.filterwarnings("ignore:.*fitted exactly")
def test_exact_rows_and_one_outlier(cost):
    x = np.arange(12.0)
    close(lw.curve_fit({"x": x, "y": 1 + 2 * x + 40 * (x == 4)}, LINE, START, cost=cost).coef, [1, 2, 0], atol=1e-5)
