import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, special
from sklearn.linear_model import LogisticRegression

import leastwise as lw
from leastwise.design.folds import Folds
from leastwise.solvers import loss_path as held
from leastwise.solvers import newton as quadratic


def sample(classes, rows=40, columns=400):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, columns)) * (rng.random((rows, columns)) < 0.2)
    return x, (3 * x[:, :classes] + rng.normal(size=(rows, classes))).argmax(axis=1), rng.uniform(0.5, 2, rows)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_wide_ridge_against_scikit_learn(classes, form):
    x, y, w = sample(classes)
    fit = lw.logistic(form(x), y, alpha=0.02, weights=w, standardize=False)
    peer = LogisticRegression(C=1 / (0.02 * w.sum()), solver="newton-cg", tol=1e-12).fit(x, y, w)
    assert_allclose(fit.predict_proba(form(x)), peer.predict_proba(x), atol=1e-7)


@pytest.mark.parametrize("l1_ratio", [0.5, 1])
def test_a_wide_lasso_meets_its_optimality_conditions(l1_ratio):
    x, y, _ = sample(2)
    coef = lw.logistic(x, y, alpha=0.02, l1_ratio=l1_ratio).coef
    live = x.std(axis=0) > 0
    slopes = (coef[1:] * x.std(axis=0))[live]
    pull = (y - special.expit(coef[0] + x @ coef[1:])) @ x[:, live] / x.std(axis=0)[live] / len(y)
    pull -= 0.02 * (1 - l1_ratio) * slopes
    assert_allclose(pull[slopes != 0], 0.02 * l1_ratio * np.sign(slopes[slopes != 0]), atol=1e-9)
    assert np.abs(pull).max() < 0.02 * l1_ratio + 1e-9


@pytest.mark.parametrize(("classes", "l1_ratio", "forward"), [(2, 0, True), (3, 0, False), (3, 0.7, False)])
def test_held_rows_choose_as_hessians_do(classes, l1_ratio, forward, monkeypatch):
    x, y, w = sample(classes, 60, 5)
    table = pl.DataFrame(x).with_columns(y=y, w=w, g=np.array(list("abcdefghijkl") * 5))
    options = {"alpha": [0.3, 0.1, 0.01], "l1_ratio": l1_ratio, "weights": "w", "folds": 3, "forward": forward}
    plain = lw.logistic(table, "y", **options)
    monkeypatch.setattr("leastwise.solvers.loss_path.is_worth_holding", lambda _: True)
    monkeypatch.setattr(held, "_NEWCOMERS", 2)
    fit = lw.logistic(table, "y", **options)
    assert_allclose(fit.cv["log_loss"], plain.cv["log_loss"], rtol=2e-3)
    assert_allclose(fit.coef, plain.coef, atol=1e-6)


def test_eliminating_a_factor_changes_nothing(monkeypatch):
    rng = np.random.default_rng(1)
    table = pl.DataFrame({"g": np.arange(3000) % 40, "x": rng.normal(size=3000), "y": rng.integers(0, 2, 3000)})
    plain = lw.logistic(table, "y ~ C(g) + x")
    monkeypatch.setattr(quadratic, "_MANY", 1)
    fit = lw.logistic(table, "y ~ C(g) + x")
    assert fit.iterations == plain.iterations
    assert_allclose(fit.coef, plain.coef, atol=1e-12)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_the_softmax_lasso_path_stays_finite(penguins):
    fit = lw.logistic(penguins, "species ~ .", alpha="cv", l1_ratio=1, seed=2)
    assert fit.converged
    assert fit.cv["log_loss"].min() < 0.02


def test_rare_classes_leave_every_fold_in_use():
    x, y, _ = sample(3, 90, 4)
    y, fold = y + 1, Folds(3).at(np.arange(90))
    y[[np.argmax(fold == k) for k in range(3)]] = 0, 4, 5
    losses = []
    for k in range(3):
        peer = LogisticRegression(C=1 / (0.02 * (fold != k).sum()), solver="newton-cg", tol=1e-12)
        peer.fit(x[fold != k], y[fold != k])
        scored = (fold == k) & np.isin(y, peer.classes_)
        losses += [*-peer.predict_log_proba(x[scored])[np.arange(scored.sum()), peer.classes_.searchsorted(y[scored])]]
    with pytest.warns(lw.DataWarning, match="base rate"):
        fit = lw.logistic(x, y, [0.1, 0.02], folds=3, standardize=False)
    assert fit.cv["log_loss"][1] == pytest.approx(np.mean(losses), rel=1e-3)


def test_a_class_that_no_fold_can_score_is_not_overfitted():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(60, 3)), np.zeros(60, int)
    y[x.sum(axis=1).argmax()] = 2
    with pytest.raises(lw.DataError, match=r"train on '2' and be scored on it \(1 row"):
        lw.logistic(x, y, "cv")
    y[x[:, 0] < -0.2] = 1
    with pytest.warns(lw.DataWarning, match="'2'"):
        assert lw.logistic(x, y, "cv").predict_proba(x)[y == 2, 2] < 0.05


def test_rows_are_dealt_again_if_one_fold_has_all_of_a_class():
    x, y = np.random.default_rng(0).normal(size=(60, 3)), np.zeros(60, int)
    y[np.flatnonzero(Folds(10).at(np.arange(60)) == 0)[:2]] = 1
    assert lw.logistic(x, y, "cv").cv.equals(lw.logistic(x, y, "cv", seed=1).cv)


def test_fold_groups_are_no_term():
    rng = np.random.default_rng(0)
    rows = {"x": rng.normal(size=40), "g": np.arange(40) % 5, "y": np.arange(40) % 2}
    assert lw.logistic(rows, "y", alpha=0.1, groups="g").terms == ["Intercept", "x"]
