"""The generalised linear fronts against their namesakes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import csr_array
from sklearn import linear_model
from sklearn.utils.estimator_checks import check_estimator

import leastwise.sklearn as fronts

CASES = [
    ("PoissonRegressor", {}),
    ("PoissonRegressor", {"alpha": 0, "fit_intercept": False}),
    ("GammaRegressor", {"alpha": 0.1}),
    ("TweedieRegressor", {}),
    ("TweedieRegressor", {"power": 1.5, "alpha": 0}),
    ("TweedieRegressor", {"power": 3, "link": "log", "alpha": 0.01}),
]


@pytest.mark.parametrize(("name", "options"), CASES, ids=str)
@pytest.mark.parametrize("form", [np.asarray, csr_array])
def test_the_fit_is_the_namesakes(name, options, form):
    rng = np.random.default_rng(0)
    x, weights = rng.normal(size=(80, 3)), rng.uniform(1, 5, 80)
    y = rng.gamma(4, np.exp(x[:, 0] / 2))
    ours = getattr(fronts, name)(**options, tol=1e-10).fit(form(x), y, weights)
    peer = getattr(linear_model, name)(**options, tol=1e-12, max_iter=1000).fit(x, y, weights)
    assert_allclose([ours.intercept_, *ours.coef_], [peer.intercept_, *peer.coef_], atol=1e-6)
    assert_allclose([ours.score(x, y), *ours.predict(x)], [peer.score(x, y), *peer.predict(x)], rtol=1e-5)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["PoissonRegressor", "GammaRegressor", "TweedieRegressor"])
def test_scikit_learns_own_checks_pass(name):
    results = check_estimator(getattr(fronts, name)(), on_fail=None)
    assert [(own["check_name"], own["exception"]) for own in results if own["status"] == "failed"] == []
