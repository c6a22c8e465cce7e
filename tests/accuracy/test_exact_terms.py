"""Powers and products of columns against rational arithmetic on the columns as given."""

from fractions import Fraction
from functools import partial

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose

import leastwise as lw


def exact_fit(columns, y):
    """The coefficients, their standard errors and the fitted values, from columns of fractions."""
    with mpmath.workdps(120):
        X = mpmath.matrix(
            [[1, *(mpmath.mpf(v.numerator) / v.denominator for v in row)] for row in zip(*columns, strict=True)]
        )
        inverse, target = (X.T * X) ** -1, mpmath.matrix(y.tolist())
        coef = inverse * (X.T * target)
        variance = mpmath.norm(target - X * coef) ** 2 / (X.rows - X.cols)
        errors = [mpmath.sqrt(variance * inverse[j, j]) for j in range(X.cols)]
        return (np.array([float(v) for v in values]) for values in (coef, errors, X * coef))


def rows(step, n=200, seed=0):
    rng, k = np.random.default_rng(seed), np.arange(float(n))
    data = {"t": 1.76e9 + step * k, "s": 1e9 + rng.uniform(0, 300, n), "g": rng.choice(["a", "b"], n)}
    data["w"] = (k - 100) ** 2 / 1e3 + rng.normal(size=n)  # mostly a curve in t, but not aliased with one
    return data | {"y": 1 + 0.05 * k - 0.001 * k**2 + rng.normal(size=n)}


FORMULAS = {
    "t + I(t^2)": lambda t, s, w, b: [t, t * t],
    "poly(t, 2, raw=True) + w": lambda t, s, w, b: [t, t * t, w],
    "t + I(t*t/1000)": lambda t, s, w, b: [t, t * t / 1000],
    "t*s": lambda t, s, w, b: [t, s, t * s],
    "t*g": lambda t, s, w, b: [t, b, t * b],
}


@pytest.mark.parametrize("step", [1, 10, 0.37])
@pytest.mark.parametrize("formula", FORMULAS)
@pytest.mark.parametrize("source", ["memory", "stream", "moments"])
def test_offsets_inside_terms_keep_ten_digits(formula, step, source):
    data = rows(step)
    given = [np.array(list(map(Fraction, data[name].astype(float)))) for name in "tsw"]
    coef, errors, fitted = exact_fit(
        FORMULAS[formula](*given, np.array([Fraction(g == "b") for g in data["g"]])), data["y"]
    )
    halves = [{name: values[part] for name, values in data.items()} for part in (slice(70), slice(70, None))]
    moments = sum(lw.moments(half, f"y ~ {formula}") for half in halves)
    fit = lw.fit({"memory": data, "stream": iter(halves), "moments": moments}[source], f"y ~ {formula}")
    assert fit.digits >= 10
    assert (np.abs(fit.coef - coef) <= 10**-fit.digits * np.maximum(np.abs(coef), errors)).all()
    assert_allclose(fit.std_error, errors, rtol=1e-10)
    assert_allclose(fit.predict(data), fitted, atol=1e-6)


def test_a_long_table_is_read_again_for_the_low_parts():
    data = rows(1e-3, 400_000)
    data["y"] = np.sin(data["t"] / 200)
    centred = lw.fit(data, "y ~ I(t - 1.76e9) + I((t - 1.76e9)^2)", errors="HC3")
    fit = lw.fit(data, "y ~ t + I(t^2)", errors="HC3")
    assert_allclose(fit.coef[2], centred.coef[2], rtol=1e-10)
    assert_allclose(fit.std_error[2], centred.std_error[2], rtol=1e-6)


def test_products_within_levels_are_exact():
    data = rows(1000.1, 60)
    data["t"] -= 1.7e9
    t, b = np.array(list(map(Fraction, data["t"]))), np.array([Fraction(g == "b") for g in data["g"]])
    coef, errors, _ = exact_fit([t, t * t, b, t * b, t * t * b], data["y"])
    fit = lw.fit(data, "y ~ (t + I(t^2))*g")
    assert (np.abs(fit.coef - coef) <= 10 ** -max(fit.digits, 10) * np.maximum(np.abs(coef), errors)).all()


def test_digits_allows_for_the_rounding_of_a_logarithm():
    data = rows(1)
    with mpmath.workdps(60):
        logarithms = [Fraction(str(mpmath.log(t))) for t in data["t"]]
    coef, errors, _ = exact_fit([logarithms], data["y"])
    with pytest.warns(lw.PrecisionWarning):
        fit = lw.fit(data, "y ~ log(t)")
    assert (np.abs(fit.coef - coef) <= 10**-fit.digits * np.maximum(np.abs(coef), errors)).all()


def test_rounded_inputs_still_alias_their_powers_and_products():
    rng = np.random.default_rng(1)
    data = {name: 1000 + rng.normal(size=50) for name in "abcy"}
    data |= {
        "d": data["b"] + data["c"],
        "inches": data["a"] / 2.54,
        "since": data["a"] - 1000,
        "two": 0.1 + 0.7 * (data["y"] > 1000),
    }
    assert lw.fit(data, "y ~ a:b + a:c + a:d").aliased == ["a:d"]
    assert lw.fit(data, "y ~ a + I(a^2) + I(inches^2) + since").aliased == ["I(inches**2)", "since"]
    assert lw.fit(data, "a ~ two + I(two^2)").aliased == ["I(two**2)"]


def _near_and_far(estimator, formula):
    """The last coefficient and its error, with times that start at zero and with the same as Unix times."""
    rng = np.random.default_rng(0)
    seconds, z, g = rng.integers(-100, 100, 600), rng.normal(size=600), rng.integers(0, 5, 600)
    rows = {"y": rng.poisson(np.exp(-((seconds / 100) ** 2))), "x": z + rng.normal(size=600), "z": z, "g": g}
    fits = (estimator(rows | {"t": seconds + zero}, formula) for zero in (0.0, 1.7e9))
    return [[fit.coef[-1], fit.std_error[-1]] for fit in fits]


@pytest.mark.parametrize("parts", ["| g", "| x ~ z", "| g | x ~ z"])
def test_the_square_of_a_timestamp_stays_beside_effects_and_instruments(parts):
    near, far = _near_and_far(lw.fit, f"y ~ t + I(t**2) {parts}")
    assert far == pytest.approx(near, rel=1e-6, abs=0)


@pytest.mark.parametrize(
    ("estimator", "target"), [(partial(lw.glm, family="poisson"), "y"), (lw.logistic, "I(y > 0)")], ids=["glm", "logit"]
)
def test_the_square_of_a_timestamp_keeps_its_digits_in_a_likelihood(estimator, target):
    near, far = _near_and_far(estimator, f"{target} ~ t + I(t**2)")
    assert far == pytest.approx(near, rel=1e-6, abs=0)
