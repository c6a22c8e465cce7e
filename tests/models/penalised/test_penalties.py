import json
import pickle
from fractions import Fraction
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import linear_model
from sklearn.datasets import load_diabetes

import leastwise as lw
from leastwise.cli import main
from leastwise.design.folds import Folds
from leastwise.errors import ConvergenceWarning, DataWarning, OptionError
from leastwise.solvers import problems as problem

X, Y = load_diabetes(return_X_y=True, scaled=False)
W = np.random.default_rng(0).uniform(0.2, 3, len(Y))


def reference(x, y, alpha, l1_ratio, weights=None, standardize=True, **options):
    """The intercept and slopes by scikit-learn, tightly converged."""
    weights = np.ones(len(y)) if weights is None else weights
    centre = np.average(x, 0, weights) * options.get("fit_intercept", True)
    scale = np.sqrt(np.average((x - centre) ** 2, 0, weights)) if standardize else np.ones(x.shape[1])
    scale[scale < 1e-12] = 1
    if l1_ratio:
        model = linear_model.ElasticNet(alpha, l1_ratio=l1_ratio, tol=1e-14, max_iter=10**6, **options)
    else:
        model = linear_model.Ridge(alpha * weights.sum(), solver="svd", **options)
    model.fit(x / scale, y, weights)
    return np.r_[model.intercept_, model.coef_ / scale]


@pytest.mark.parametrize("l1_ratio", [0, 0.3, 1])
@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("weights", [None, W])
@pytest.mark.parametrize("alpha", [0.01, 3])
def test_against_scikit_learn(l1_ratio, standardize, weights, alpha):
    fit = lw.elastic_net(X, Y, alpha, standardize, l1_ratio=l1_ratio, weights=weights)
    np.testing.assert_allclose(fit.coef, reference(X, Y, alpha, l1_ratio, weights, standardize), rtol=1e-7)
    assert fit.mse == pytest.approx(np.average((Y - fit.predict(X)) ** 2, weights=weights))


def test_without_an_intercept_and_non_negative():
    expected = reference(X, Y, 0.5, 0.7, fit_intercept=False)[1:]
    np.testing.assert_allclose(lw.elastic_net(X, Y, 0.5, l1_ratio=0.7, intercept=False).coef, expected, rtol=1e-6)
    np.testing.assert_allclose(lw.lasso(X, Y, 0.1, nonnegative=True).coef, reference(X, Y, 0.1, 1, positive=True), 1e-7)
    plain = linear_model.LinearRegression(positive=True).fit(X, Y)
    np.testing.assert_allclose(lw.ridge(X, Y, 0, nonnegative=True).coef[1:], plain.coef_, rtol=1e-7)


def test_the_intercept_is_not_shrunk():
    x, y = np.arange(1, 7), [103, 101, 104, 102, 105, 103]
    np.testing.assert_allclose(lw.ridge(x, y, 1, False).coef, [4806 / 47, 10 / 47], rtol=1e-14)
    np.testing.assert_allclose(lw.lasso(x, y, 0.5, False).coef, [102.6, float(Fraction(4, 35))], rtol=1e-13)


@settings(max_examples=40)
@given(seed=st.integers(0, 2**32), l1_ratio=st.sampled_from([0, 0.5, 1]), closeness=st.floats(0, 6))
def test_optimality_on_hard_designs(seed, l1_ratio, closeness):
    rng = np.random.default_rng(seed)
    n, p = rng.integers(5, 60), rng.integers(2, 25)
    z = rng.normal(size=(n, 1)) + rng.normal(size=(n, p)) * 10**-closeness
    z[:, -1] = z[:, 0]
    x, y = (z + 1e3 * rng.normal(size=p)) * 10 ** rng.uniform(-6, 6, p), z @ rng.normal(size=p) + rng.normal(size=n)
    factors, alpha = rng.choice([0.0, 1, 1, 1, 3], p), 10 ** rng.uniform(-4, 0)
    factors[np.flatnonzero(factors == 0)[1:]] = 1
    fit = lw.elastic_net(x, y, alpha, l1_ratio=l1_ratio, penalty_factors=factors)
    z, b = (x - x.mean(0)) / x.std(0), fit.coef[1:] * x.std(0)
    pull = z.T @ (y - y.mean() - z @ b) / n - alpha * (1 - l1_ratio) * factors * b
    bound = alpha * l1_ratio * factors
    assert np.where(b != 0, abs(pull - bound * np.sign(b)), abs(pull) - bound).max() < 1e-8 * y.std()


@pytest.mark.parametrize("l1_ratio", [0, 0.5])
@pytest.mark.parametrize("way", ["random", "groups", "forward"])
def test_cross_validation_equals_refits_that_scale_within_the_fold(l1_ratio, way):
    level = np.where(np.arange(len(Y)) == 400, "rare", np.where(X[:, 1] > 1, "a", "b"))
    frame = pd.DataFrame({"u": X[:, 2], "v": X[:, 8], "level": level, "w": W, "site": np.arange(len(Y)) % 4, "y": Y})
    x = pd.get_dummies(frame[["u", "v", "level"]], dtype=float).to_numpy()
    options = {"groups": "site"} if way == "groups" else {"forward": way == "forward"}
    fit = lw.elastic_net(frame, "y ~ u + v + level", [2, 0.1], folds=4, l1_ratio=l1_ratio, weights="w", **options)
    rows = np.arange(len(Y))
    fold = {"random": Folds(4).at(rows), "groups": rows % 4, "forward": rows * 5 // len(Y)}[way]
    for alpha, mse in fit.cv.select("alpha", "mse").rows():
        misses = np.full(len(Y), np.nan)
        for k in range(way == "forward", fold.max() + 1):
            train = fold < k if way == "forward" else fold != k
            coef = reference(x[train], Y[train], alpha, l1_ratio, W[train])
            misses[fold == k] = (Y - coef[0] - x @ coef[1:])[fold == k]
        scored = ~np.isnan(misses)
        assert mse == pytest.approx(np.average(misses[scored] ** 2, weights=W[scored]), rel=1e-8)


@pytest.mark.parametrize("intercept", [True, False])
def test_leave_one_out_equals_refits(intercept):
    frame = pd.DataFrame({"u": X[:40, 2], "g": np.where(X[:40, 1] > 1, "a", "b"), "y": Y[:40]})
    x, y, w = pd.get_dummies(frame[["u", "g"]], dtype=float).to_numpy(), Y[:40], W[:40]
    fit = lw.ridge(frame, "y", [1, 0.01], folds="loo", weights=w, intercept=intercept)
    z = x / np.sqrt(np.average((x - intercept * np.average(x, 0, w)) ** 2, 0, w))
    for alpha, mse in fit.cv.select("alpha", "mse").rows():
        model = linear_model.Ridge(alpha * w.sum(), fit_intercept=intercept)
        refits = (model.fit(*(np.delete(a, i, 0) for a in (z, y, w))).predict(z[[i]])[0] for i in range(40))
        assert mse == pytest.approx(np.average((y - list(refits)) ** 2, weights=w), rel=1e-9)


def test_folds_do_not_depend_on_the_source(penguins, tmp_path):
    frame = pd.read_csv(penguins)
    frame.to_parquet(tmp_path / "t.parquet")
    expected = lw.lasso(frame, "body_mass_g")
    for data in (penguins, tmp_path / "t.parquet", pd.read_csv(penguins, chunksize=37), [frame[:5], frame[5:]]):
        np.testing.assert_allclose(lw.lasso(data, "body_mass_g").cv["mse"], expected.cv["mse"], rtol=1e-8)
    assert not np.allclose(lw.lasso(frame, "body_mass_g", seed=1).cv["mse"], expected.cv["mse"])
    assert np.ptp(np.bincount(Folds(7, 3).at(np.arange(1000)))) == 1


@pytest.mark.parametrize("method", [lw.ridge, lw.lasso, lw.elastic_net])
@pytest.mark.parametrize("standardize", [True, False])
def test_the_path_spans_from_nothing_to_least_squares_in_any_units(method, standardize):
    x, y = X * 10.0 ** np.arange(-4, 6), Y * 1e6
    fit = method(x, y, standardize=standardize)
    errors = fit.cv["mse"].to_numpy()
    assert len(errors) == 100
    assert errors[0] > 0.97 * y.var()
    assert errors.min() < 1.08 * lw.fit(x, y).mse
    wary = method(x, y, standardize=standardize, rule="1se")
    best = fit.cv.row(int(errors.argmin()), named=True)
    assert wary.alpha == fit.cv.filter(fit.cv["mse"] <= best["mse"] + best["std_error"])["alpha"].max() > fit.alpha


def test_several_targets_counts_and_moments():
    both = lw.lasso(X, np.c_[Y, X[:, 0] * 1e-3 + W])
    assert both.alpha[0] == pytest.approx(lw.lasso(X, Y).alpha)
    np.testing.assert_allclose(both.coef[:, 1], lw.lasso(X, X[:, 0] * 1e-3 + W).coef, rtol=1e-7)
    counted, weighted = (lw.ridge(X, Y, [1, 0.1], folds="loo", **{how: np.ceil(W)}) for how in ("counts", "weights"))
    np.testing.assert_allclose(counted.cv["mse"], weighted.cv["mse"], rtol=1e-9)  # copies are left out together
    np.testing.assert_allclose(lw.lasso(lw.moments(X, Y), alpha=1).coef, lw.lasso(X, Y, 1).coef, rtol=1e-9)
    with pytest.raises(OptionError, match="needs the rows"):
        lw.lasso(lw.moments(X, Y))


def test_all_levels_are_kept_and_a_new_one_adds_nothing():
    frame = {"g": list("aabbcc"), "x": [1, 2, 3, 4, 5, 6], "y": [3, 5, 14, 18, 29, 30]}
    fit = lw.ridge(frame, "y ~ g + x", 0.1, penalty_factors={"x": 0})
    assert fit.terms[1:4] == ["g[a]", "g[b]", "g[c]"]
    with pytest.warns(DataWarning, match="'zz'"):
        assert fit.predict({"g": ["zz"], "x": [2]})[0] == pytest.approx(
            fit.coef[0] + 2 * fit.coef[fit.terms.index("x")]
        )
    assert "std error" not in str(fit)


@pytest.mark.parametrize("method", [lw.ridge, lw.lasso])
def test_constant_columns_and_targets(method):
    assert method(np.c_[X, np.full(len(Y), 0.1)], Y).coef[-1] == 0
    assert method(X, np.full(len(Y), 0.7)).coef.tolist() == [0.7] + [0] * 10
    assert method({"y": [1, 2, 6]}, "y ~ 1").coef.tolist() == [3]


def test_not_converging_is_reported(monkeypatch):
    monkeypatch.setattr(problem, "descend", lambda gram, cross, alphas, *_: (np.zeros((len(alphas), 10)), False))
    with pytest.warns(ConvergenceWarning):
        assert "did not converge" in str(lw.lasso(X, Y, 1))


@pytest.mark.parametrize(
    "options",
    [
        {"alpha": -1},
        {"alpha": "best"},
        {"alpha": np.nan},
        {"folds": 1},
        {"folds": "loo"},
        {"l1_ratio": 2},
        {"seed": -1},
        {"rule": "2se"},
        {"penalty_factors": {"nobody": 1}},
        {"penalty_factors": [1, 2]},
    ],
)
def test_bad_options(options):
    with pytest.raises(OptionError, match=next(iter(options))):
        lw.elastic_net(X, Y, **options)


def test_the_command_saves_predicts_and_plots(penguins, tmp_path, capsys):
    files = ["--save", f"{tmp_path}/m", "--plot", f"{tmp_path}/p.png"]
    assert (
        main(["fit", str(penguins), "body_mass_g", "--penalty", "elastic-net", "--folds", "5", "--json", *files]) == 0
    )
    fit, loaded = lw.elastic_net(penguins, "body_mass_g", folds=5), lw.load(tmp_path / "m")
    assert json.loads(capsys.readouterr().out)["alpha"] == fit.alpha
    assert (str(loaded), loaded.path.equals(fit.path)) == (str(pickle.loads(pickle.dumps(fit))), True)
    assert main(["predict", f"{tmp_path}/m", str(penguins), "-o", f"{tmp_path}/out.parquet"]) == 0
    np.testing.assert_array_equal(
        pd.read_parquet(tmp_path / "out.parquet").predicted_body_mass_g, fit.predict(penguins)
    )
    assert (tmp_path / "p.png").read_bytes().startswith(b"\x89PNG")
    assert main(["predict", f"{tmp_path}/m", str(penguins), "--interval", "prediction"]) == 1
    assert main(["fit", str(penguins), "body_mass_g", "--alpha", "1"]) == 1
    assert main(["fit", str(penguins), "body_mass_g", "--penalty", "ridge", "--errors", "HC1"]) == 1


def test_the_version_one_file_opens(penguins):
    old = lw.load(Path(__file__).parents[2] / "fixtures" / "penalised-v1.lw")
    np.testing.assert_allclose(old.predict(penguins), lw.ridge(penguins, "body_mass_g", old.alpha).predict(penguins))


@pytest.mark.parametrize("rows", [200, 200_000])
def test_one_row_that_outweighs_the_rest(rows):
    rng = np.random.default_rng(0)
    x, weights = rng.normal(size=(rows, 3)), np.r_[1e18, np.ones(rows - 1)]
    y = x @ [1, 2, 3] + rng.normal(size=rows)
    through_that_row = np.linalg.lstsq(x - x[0], y - y[0])[0]
    np.testing.assert_allclose(lw.lasso(x, y, 0, weights=weights).coef[1:], through_that_row, rtol=1e-8)
