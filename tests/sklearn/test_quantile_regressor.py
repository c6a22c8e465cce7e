"""QuantileRegressor reaches its namesake's optimum."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import linear_model
from sklearn.datasets import load_diabetes

from leastwise.sklearn import QuantileRegressor

X, Y = load_diabetes(return_X_y=True)
X, W = X[:150] * 20 + 1, np.random.default_rng(0).uniform(0.5, 2, 150)
Y = Y[:150]


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("alpha", [0, 1e-9, 0.03, 1, 1e6])
def test_the_same_coefficients_and_the_same_zeros(alpha, intercept, form):
    options = {"quantile": 0.7, "alpha": alpha, "fit_intercept": intercept}
    ours, theirs = (kind(**options).fit(form(X), Y, W) for kind in (QuantileRegressor, linear_model.QuantileRegressor))
    assert_allclose(np.r_[ours.intercept_, ours.coef_], np.r_[theirs.intercept_, theirs.coef_], atol=1e-7)
    assert_array_equal(ours.coef_ == 0, theirs.coef_ == 0)
    assert "Quantile 0.7" in str(ours.summary())


def test_more_columns_than_rows_and_an_offset():
    rng = np.random.default_rng(1)
    X, y = rng.integers(-99, 99, (21, 50)) / 32, rng.normal(size=21)
    theirs = linear_model.QuantileRegressor(alpha=0.1).fit(X, y)
    assert_allclose(QuantileRegressor(alpha=0.1).fit(X + 2.0**30, y).coef_, theirs.coef_, atol=1e-8)
