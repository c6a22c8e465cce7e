"""Squared error: models, units, bounds, and fits that must not pass as fine."""

import math

import numpy as np
import pytest
from scipy import optimize

import leastwise as lw

DECAY, START = "y = a*exp(-b*x)", {"a": 1, "b": 1}
close = np.testing.assert_allclose


def decay(x, a, b):
    return a * np.exp(-b * x)


def test_weights_match_scipy(rows):
    coef, covariance = optimize.curve_fit(decay, rows["x"], rows["y"], sigma=rows["w"] ** -0.5, ftol=1e-14)
    for weights in ("w", rows["w"]):
        fit = lw.curve_fit(rows, DECAY, {"b": 1, "a": 1}, weights=weights)
        assert fit.terms == ["b", "a"]
        close(fit.coef[::-1], coef, 1e-7)
        close(fit.covariance[::-1, ::-1], covariance, 1e-5)


def test_a_linear_model_matches_fit(penguins):
    line = lw.fit(penguins, "log(body_mass_g) ~ flipper_length_mm + sex")
    sex = line.terms[2][4:-1]
    fit = lw.curve_fit(
        penguins, f'log(body_mass_g) = a + b*flipper_length_mm + c*(sex == "{sex}")', dict.fromkeys("abc", 0)
    )
    assert (fit.n, fit.n_dropped, fit.df_residual) == (line.n, line.n_dropped, line.df_residual)
    close(fit.table().drop("term"), line.table().drop("term"), 1e-7)
    close([fit.r2, fit.sigma], [line.r2, line.sigma])
    for interval in ("confidence", "prediction"):
        ours, theirs = (
            f.predictions(penguins, interval=interval, level=0.9, keep=["island"]).collect() for f in (fit, line)
        )
        assert ours.columns == theirs.columns
        close(ours.drop("island"), theirs.drop("island"))


@pytest.mark.parametrize(("across", "up"), [(1e-12, 1e15), (1e9, 1e-20), (1e-40, 1e-40)])
@pytest.mark.parametrize("options", [{}, {"bounds": {"b": (0, None)}}, {"cost": "huber"}, {"cost": "absolute"}])
def test_units_do_not_matter(rows, across, up, options):
    plain, scale = lw.curve_fit(rows, DECAY, START, **options), np.array([up, 1 / across])
    fit = lw.curve_fit({"x": rows["x"] * across, "y": rows["y"] * up}, DECAY, {"a": up, "b": 1 / across}, **options)
    close(fit.coef / scale, plain.coef, 1e-7)
    close(fit.std_error / scale, plain.std_error, 1e-4)


@pytest.mark.parametrize(("across", "up"), [(1e5, 1e6), (1e-6, 1), (1e4, 1e-9)])
def test_a_start_in_the_wrong_units_recovers(rows, across, up):
    fit = lw.curve_fit({"x": rows["x"] * across, "y": rows["y"] * up}, DECAY, START)
    close(fit.coef / [up, 1 / across], lw.curve_fit(rows, DECAY, START).coef, 1e-7)


@pytest.mark.parametrize(
    "function",
    [
        decay,
        lambda x, b, a: np.abs(a) * np.exp(-b * x),
        lambda x, a, b: (a + np.abs(a)) / 2 * np.exp(-np.clip(b, 0, 9) * x),
        lambda x, a, b: np.where(a < 2, a, np.abs(a)) * np.exp(-b * x),  # analytic at the start only
        lambda x, a, b: [a * math.exp(-b * value) for value in x],
        lambda t, theta: theta[0] * np.exp(-theta[1] * t),
        lambda t, *theta: decay(t, *theta),
    ],
)
def test_functions_get_right_derivatives(rows, function):
    expected, fit = lw.curve_fit(rows, DECAY, START), lw.curve_fit(rows["x"], function, START, target=rows["y"])
    close(fit.coef, expected.coef, 1e-8)
    close(fit.std_error, expected.std_error, 1e-7)
    close(fit.predict([1.5, np.nan]), expected.predict({"x": [1.5, None]}), 1e-8)


def test_differences_find_a_narrow_peak_far_from_zero():
    x = 1e9 + np.linspace(-5, 5, 80)
    data = {"x": x, "y": np.exp(-((x - 1e9) ** 2)) + np.random.default_rng(0).normal(0, 0.02, 80)}
    start = {"m": 1e9 + 0.5, "s": 2, "c": 0}
    expected = lw.curve_fit(data, "y = c + exp(-((x - m)/s)**2)", start)
    fit = lw.curve_fit(data, lambda x, m, s, c: c + np.exp(-(np.abs((x - m) / s) ** 2)), start, target="y")
    assert (np.abs(fit.coef - expected.coef) < 1e-3 * expected.std_error).all()
    close(fit.std_error, expected.std_error, 1e-4)


def test_exact_data_and_an_infinity_on_the_way():
    x = np.arange(8.0)
    fit = lw.curve_fit({"x": x, "y": np.r_[0, 2 * np.exp(-3 / x[1:])]}, "y = a*exp(-b/x) + c", START | {"c": 1})
    close(fit.coef, [2, 3, 0], atol=1e-9)


def test_a_minimum_at_the_models_corner():
    x = np.arange(11.0)
    y = np.maximum(x - 5, 0) - (x == 5)
    close(lw.curve_fit({"x": x, "y": y}, "y = b*pmax(x - c, 0)", {"b": 2, "c": 3.3}).coef, [1, 5], 1e-5)


def test_a_bound_that_holds_is_named(rows):
    fit = lw.curve_fit(rows, DECAY, START, bounds={"b": (0.9, 2)})
    fixed = lw.fit(rows, "y ~ I(exp(-0.9*x)) - 1")
    assert (fit.at_bounds, fit.coef[1]) == (["b"], 0.9)
    close([fit.coef[0], *fit.std_error], [fixed.coef[0], fixed.std_error[0], np.nan])
    assert "at bound" in str(fit)
    for cost in ("absolute", "huber", np.abs):
        assert lw.curve_fit(rows, DECAY, START, bounds={"b": (0.9, 2)}, cost=cost).at_bounds == ["b"]


def test_each_target_keeps_its_own_noise(rows):
    rows["z"] = 2 + rows["x"] + np.random.default_rng(1).normal(0, 3, 120)
    parts = lw.curve_fit(rows, DECAY, START), lw.fit(rows, "z ~ x")
    start = START | {"c": 0, "d": 0}
    for fit in (
        lw.curve_fit(rows, [DECAY, "z = c + d*x"], start),
        lw.curve_fit(rows, lambda x, a, b, c, d: np.c_[decay(x, a, b), c + d * x], start, target=["y", "z"]),
    ):
        for name in ("coef", "std_error", "sigma"):
            close(getattr(fit, name), np.hstack([getattr(part, name) for part in parts]), 1e-7)
        close(fit.predict(rows), np.column_stack([part.predict(rows) for part in parts]), 1e-7)


def test_many_rows_in_a_stream():
    rng = np.random.default_rng(2)
    x = rng.uniform(0, 5, 60_000)
    y = decay(x, 3, 0.7) + rng.normal(0, 0.1, len(x))
    coef, covariance = optimize.curve_fit(decay, x, y, ftol=1e-14)
    fit = lw.curve_fit(({"x": x[i::3], "y": y[i::3]} for i in range(3)), DECAY, START)
    close(fit.coef, coef, 1e-8)
    close(fit.covariance, covariance, 1e-5)


@pytest.mark.parametrize("cost", ["squared", "huber", "absolute"])
def test_undetermined_parameters_are_named(rows, cost):
    with pytest.warns(lw.LeastwiseWarning, match="cannot determine 'a', 'c':"):
        fit = lw.curve_fit(rows, "y = a*exp(c - b*x)", START | {"c": 0.1}, cost=cost)
    close(fit.std_error, [np.nan, lw.curve_fit(rows, DECAY, START, cost=cost).std_error[1], np.nan], 1e-2)
    assert "undetermined" in str(fit)


def test_a_parameter_on_a_plateau_is_named():
    with pytest.warns(lw.LeastwiseWarning, match="cannot determine 'b'"):
        lw.curve_fit({"x": [1, 2, 3, 4], "y": [5.2, 5, 4.9, 5]}, "y = a*(1 - exp(-b*x))", START)


@pytest.mark.parametrize("cost", ["squared", "absolute"])
def test_a_fit_without_a_minimum_is_an_error(cost):
    x = np.arange(1.0, 20)
    with pytest.raises(lw.LeastwiseError, match="did not converge: 'a', 'b', 'c'"):
        lw.curve_fit({"x": x, "y": np.log(x)}, "y = a*x**b + c", dict.fromkeys("abc", 1), cost=cost)


def test_a_function_that_looks_across_rows_gets_them_all():
    x = np.random.default_rng(4).normal(size=50_000)
    for function in (lambda t, a, b: a * np.cumsum(t) + b, lambda t, a, b: a * np.cumsum(x) + b + 0 * t):
        close(lw.curve_fit(x, function, [1, 1], target=2 * np.cumsum(x) + 3).coef, [2, 3])


def test_parameters_that_run_away_together_are_named():
    x = np.arange(1.0, 20)
    with pytest.warns(lw.LeastwiseWarning, match="cannot determine 'a', 'b'"):
        lw.curve_fit({"x": x, "y": x + x**2 / 100}, "y = a*x/(b + x)", START, bounds={"b": (0, None)})


@pytest.mark.parametrize(
    ("model", "start", "options", "message"),
    [
        (DECAY, {"a": 1}, {}, "'b' is a parameter"),
        (DECAY, START | {"c": 1}, {}, "'c', which the model does not use"),
        (DECAY, None, {}, "start needs"),
        (DECAY, [1, 1], {}, "need names"),
        ("a*x", {"a": 1}, {}, "not an equation"),
        ("y/a = x", {"a": 1}, {}, "left side"),
        ("y = a*open(x)", {"a": 1}, {}, "not supported"),
        ("y = log(a - x)", {"a": 1}, {}, "undefined"),
        ("y = floor(a)*x", {"a": 0.5}, {}, "cannot move"),
        (DECAY, START, {"bounds": {"b": (2, 3)}}, "outside"),
        (DECAY, START, {"bounds": {"q": (2, 3)}}, "not a parameter"),
        (DECAY, START, {"cost": "cubic"}, "not known"),
        (DECAY, START, {"cost": lambda r: r.sum()}, "not their sum"),
        (DECAY, START, {"delta": 1}, "huber"),
        (DECAY, START, {"weights": -np.ones(120)}, "not negative"),
        (decay, START, {}, "needs target"),
        (lambda x, a: math.exp(a * x), [1], {"target": "y"}, "use NumPy"),
        (lambda x, a: a * x[:3], [1], {"target": "y"}, "shape"),
    ],
)
def test_bad_input(rows, model, start, options, message):
    with pytest.raises(lw.LeastwiseError, match=message):
        lw.curve_fit(rows, model, start, **options)
