"""The other tests trust `exact`, so it is checked against the definitions, one fraction at a time."""

from fractions import Fraction

import exact
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

as_fractions = np.frompyfunc(Fraction, 1, 1)


@settings(max_examples=40)
@given(arrays(np.float64, (5, 3), elements=st.floats(allow_nan=False, allow_infinity=False)), st.booleans())
def test_gram_is_exact_for_any_floats(values, weighted):
    columns, weights = values[:, :2], np.abs(values[:, 2]) if weighted else None
    rows = as_fractions(columns)
    left = rows.T * as_fractions(weights) if weighted else rows.T
    assert exact.gram(columns, weights) == (left @ rows).tolist()


@pytest.mark.parametrize("weighted", [False, True])
def test_long_sums_of_full_mantissas_do_not_round(weighted):
    value, n = 1 - 2.0**-53, 2**17 - 1
    column = np.full(n, value)
    assert exact.gram(column[:, None], column if weighted else None) == [[n * Fraction(value) ** (2 + weighted)]]


@pytest.mark.parametrize("intercept", [True, False])
def test_solution_meets_the_normal_equations(intercept):
    rng = np.random.default_rng(0)
    X, y, weights = rng.normal(size=(12, 3)) * [1e-100, 1, 1e100], rng.normal(size=12) * 1e100, rng.random(12)
    weights[:2] = 0
    solution = exact.least_squares(X, y, intercept=intercept, weights=weights)
    design, w = as_fractions(np.c_[np.ones(12), X] if intercept else X), as_fractions(weights)
    residual = as_fractions(y) - design @ solution.coef
    assert not (design.T @ (w * residual)).any()
    assert solution.rss == residual @ (w * residual)
    assert solution.df_residual == 7 - intercept
    assert ((design.T * w) @ design @ solution.inverse == np.eye(3 + intercept)).all()
    variance = np.diag(solution.inverse) * solution.rss / solution.df_residual
    assert abs(np.square(solution.std_error) / variance - 1).max() < 1e-28


@pytest.mark.parametrize(
    ("computed", "truth", "scale", "digits"),
    [
        ([1.001, 2.0], [1, 2], 0, 3),
        (1.5e200, "1.50000015E+200", 0, 7),
        (1e-9, 0, 0, 9),
        ([1e-9], [1e-12], [Fraction(999, 100)], 10),
        (0.5, Fraction(1, 2), 0, 17),
        (1e300, 1e-300, 0, 0),
        ([1.0, np.nan], [1, 1], 0, 0),
    ],
)
def test_correct_digits(computed, truth, scale, digits):
    assert exact.correct_digits(computed, truth, scale) == pytest.approx(digits, abs=1e-6)
