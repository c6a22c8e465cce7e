import inspect
import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import linear_model
from sklearn.datasets import load_diabetes, load_iris
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import leastwise.sklearn as ours

X, Y = load_diabetes(return_X_y=True)
X, W = X * 20 + 1, np.random.default_rng(0).uniform(0.5, 2, len(Y))
FLOWERS, KINDS = load_iris(return_X_y=True)
FLOWERS = StandardScaler().fit_transform(FLOWERS)
TIGHT = {"tol": 1e-13, "max_iter": 10**6}
# Parameters that scikit-learn has added, renamed or retired since 1.6.
COUNT = "n_alphas" if linear_model.LassoCV().alphas is None else "alphas"
NET = {"penalty": "elasticnet"} if linear_model.LogisticRegression().get_params().get("penalty") == "l2" else {}
LOOSE = [ours.LinearRegression(tol=0.1)] if "tol" in linear_model.LinearRegression().get_params() else []


def failures(estimator):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        results = check_estimator(estimator, on_fail=None, on_skip=None)
    return {result["check_name"]: repr(result["exception"])[:300] for result in results if result["status"] == "failed"}


@pytest.mark.parametrize("name", ours.__all__)
def test_every_check_that_the_namesake_passes(name):
    assert inspect.signature(getattr(ours, name)) == inspect.signature(getattr(linear_model, name))
    if failed := failures(getattr(ours, name)()):
        excused = failures(getattr(linear_model, name)())
        assert {check: why for check, why in failed.items() if check not in excused} == {}


def same_attributes(name, options, x, y, weights=None, tolerance=1e-6):
    mine, theirs = (getattr(module, name)(**options).fit(x, y, weights) for module in (ours, linear_model))
    for attribute, value in vars(theirs).items():
        if attribute.endswith("_") and attribute not in ("n_iter_", "solver_"):
            assert np.shape(getattr(mine, attribute)) == np.shape(value), attribute
            scale = 1.0 if attribute == "dual_gap_" else np.max(np.abs(value))
            np.testing.assert_allclose(getattr(mine, attribute), value, 0, tolerance * scale, err_msg=attribute)
    assert "term" in str(pickle.loads(pickle.dumps(mine)).summary()) or np.ndim(mine.coef_) > 1


@pytest.mark.parametrize("weights", [None, W])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("LinearRegression", {}),
        ("LinearRegression", {"positive": True}),
        ("Ridge", {"alpha": 30}),
        ("RidgeCV", {"alphas": [30, 0.1, 3, 300]}),
        ("RidgeCV", {"cv": 4}),
        ("RidgeCV", {"cv": 3, "scoring": "neg_mean_absolute_error"}),
        ("Lasso", TIGHT),
        ("ElasticNet", {"l1_ratio": 0.8, "positive": True, **TIGHT}),
        ("LassoCV", {COUNT: 12, **TIGHT}),
        ("ElasticNetCV", {COUNT: 6, "l1_ratio": [0.5, 0.9], "cv": TimeSeriesSplit(3), **TIGHT}),
    ],
)
def test_regressors_match(name, options, intercept, weights):
    same_attributes(name, options | {"fit_intercept": intercept}, X, Y, weights)


@pytest.mark.parametrize("targets", [1, 2])
@pytest.mark.parametrize(
    ("name", "options"),
    [("LinearRegression", {}), ("Ridge", {}), ("RidgeCV", {"alpha_per_target": True}), ("Lasso", TIGHT)],
)
def test_columns_of_targets(name, options, targets):
    same_attributes(name, options, X, np.c_[Y, W][:, :targets])


@pytest.mark.parametrize("shape", [(60, 5), (8, 30), (20, 400)])
def test_collinear_columns_get_the_least_norm(shape):
    rng = np.random.default_rng(0)
    x = rng.normal(size=shape) + 3
    x[:, -1], x[:, 1], y = x[:, 0] * 4 + 1, 7, rng.normal(size=len(x))
    expected = np.linalg.pinv(x - x.mean(0), 1e-12) @ (y - y.mean())
    for model in (ours.LinearRegression().fit(x, y), ours.Ridge(0).fit(x, y)):
        np.testing.assert_allclose(model.coef_, expected, atol=1e-9)
        assert model.intercept_ == pytest.approx(y.mean() - x.mean(0) @ expected)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("LogisticRegression", {"solver": "newton-cholesky", "class_weight": "balanced", **TIGHT}),
        ("LogisticRegression", {"solver": "saga", "C": 0.1, "l1_ratio": 0.5, **NET, **TIGHT}),
        ("LogisticRegression", {"solver": "saga", "C": 0.1, "l1_ratio": 1, "fit_intercept": False, **NET, **TIGHT}),
        ("RidgeClassifier", {"class_weight": {1: 3}}),
    ],
)
def test_classifiers_match(name, options, classes):
    same_attributes(name, options, FLOWERS, np.maximum(KINDS, 3 - classes), W[:150], 1e-5)


def test_logistic_without_a_penalty():
    x, y = np.c_[FLOWERS[:, :2], FLOWERS[:, 0]], KINDS == 2
    same_attributes("LogisticRegression", {"C": np.inf, **TIGHT}, x, y, tolerance=1e-5)
    with pytest.raises(ValueError, match="finite C"):
        ours.LogisticRegression(C=np.inf).fit(FLOWERS, KINDS)


@pytest.mark.parametrize("name", ["LinearRegression", "Ridge"])
def test_partial_fit_is_exact(name):
    model, weights = getattr(ours, name)().fit(X[:3], Y[:3]), np.r_[np.ones(3), W[3:]]
    for rows, convert in ((slice(3, 4), np.asarray), (slice(4, 200), sparse.csr_array), (slice(200, None), np.asarray)):
        model = pickle.loads(pickle.dumps(model)).partial_fit(convert(X[rows]), Y[rows], W[rows])
    np.testing.assert_allclose(model.coef_, getattr(linear_model, name)().fit(X, Y, weights).coef_, rtol=1e-9)


def test_pipelines_searches_and_names():
    frame = pd.DataFrame(X[:, :3], columns=["age", "y", "body mass"])
    grid = {"lasso__alpha": [0.1, 1, 10]}
    mine, theirs = (
        GridSearchCV(make_pipeline(StandardScaler(), module.Lasso(**TIGHT)), grid, n_jobs=jobs).fit(frame, Y)
        for module, jobs in ((ours, 2), (linear_model, 1))
    )
    np.testing.assert_allclose(mine.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])
    assert "body mass" in str(ours.LinearRegression().fit(frame, Y).summary())


@pytest.mark.parametrize(
    "model",
    [
        ours.LogisticRegression(solver="liblinear"),
        ours.RidgeCV(store_cv_results=True),
        ours.RidgeCV(scoring="r2"),
        ours.Lasso(precompute=np.eye(4)),
        *LOOSE,
    ],
)
def test_what_cannot_be_honoured_is_an_error(model):
    with pytest.raises(ValueError, match="cannot honour"):
        model.fit(FLOWERS, KINDS)
