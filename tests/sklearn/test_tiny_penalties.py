import numpy as np
import pytest
from numpy.testing import assert_allclose

from leastwise.sklearn import Ridge


@pytest.mark.filterwarnings("ignore::leastwise.errors.PrecisionWarning")
@pytest.mark.parametrize(("kind", "alpha"), [("f4", 1e-9), ("f4", 1e-10), ("f4", 1e-14), ("f8", 1e-32)])
@pytest.mark.parametrize("intercept", [True, False])
def test_wide_ridge_tends_to_the_least_norm_fit(kind, alpha, intercept):
    random = np.random.default_rng(0)
    X, y = random.normal(size=(50, 100)).astype(kind), random.normal(size=50)
    expected = np.linalg.pinv(X - intercept * X.mean(axis=0, dtype=float), 1e-10) @ y
    assert_allclose(Ridge(alpha=alpha, fit_intercept=intercept).fit(X, y).coef_, expected, atol=1e-5)
