"""Designs too wide for a p x p matrix, against scikit-learn and against the route through moments."""

import numpy as np
import polars as pl
import pytest
from scipy import sparse
from sklearn.linear_model import ElasticNet, Ridge, RidgeCV

import leastwise as lw
from leastwise.errors import DataError
from leastwise.numerics import working_set
from leastwise.solvers import penalised as wide
from leastwise.solvers import problems as rows


def problem(n, p, density=None):
    rng = np.random.default_rng(0)
    X = rng.normal(1, 1, (n, p)) * rng.uniform(0.5, 2, p)
    if density:
        X = sparse.csr_matrix(X * (rng.random((n, p)) < density))
    return X, X[:, :20] @ rng.normal(size=20) + rng.normal(3, 1, n)


def close(given, expected, tolerance=1e-6):
    np.testing.assert_allclose(given, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def both_routes(monkeypatch, data, *arguments, form=lambda data: data, **options):
    monkeypatch.setattr(wide, "is_wide", lambda *_: False)
    narrow = lw.elastic_net(data, *arguments, **options)
    monkeypatch.setattr(wide, "is_wide", lambda *_: True)
    monkeypatch.setattr(wide.FromMoments, "__init__", None)
    held = lw.elastic_net(form(data), *arguments, **options)
    assert (held.n, held.training.dropped, held.terms, held.targets) == (
        narrow.n,
        narrow.training.dropped,
        narrow.terms,
        narrow.targets,
    )
    for name in ("alpha", "mse", "std_error"):
        np.testing.assert_allclose(held.cv[name], narrow.cv[name], rtol=1e-5)
    close(held.coef, narrow.coef)
    close(held.r2, narrow.r2)


@pytest.mark.parametrize("shape", [(60, 2000, None), (500, 3000, 0.02)])
@pytest.mark.parametrize("l1_ratio", [0, 0.02, 0.5, 1])
def test_agrees_with_scikit_learn(shape, l1_ratio):
    X, y = problem(*shape)
    alpha = 0.1 if shape[2] is None else 0.01
    peer = (
        ElasticNet(alpha, l1_ratio=l1_ratio, tol=1e-12, max_iter=10**6)
        if l1_ratio
        else Ridge(alpha * len(y), tol=1e-13)
    )
    peer.fit(X, y)
    fit = lw.elastic_net(X, y, alpha, standardize=False, l1_ratio=l1_ratio)
    close(fit.coef, np.r_[peer.intercept_, peer.coef_])
    close(fit.predict(X), peer.predict(X))


def test_leave_one_out_agrees_with_scikit_learn():
    X, y = problem(40, 1000)
    alphas = np.geomspace(100, 0.01, 9)
    peer = RidgeCV(alphas * 40, store_cv_results=True).fit(X, y)
    close(lw.ridge(X, y, alphas, False, "loo").cv["mse"], peer.cv_results_.mean(axis=0))


RNG = np.random.default_rng(1)
OPTIONS = [
    {},
    {"weights": RNG.random(45) * (np.arange(45) != 3), "counts": RNG.integers(1, 4, 45)},
    {"intercept": False, "standardize": False, "seed": 5},
    {"penalty_factors": np.r_[0, 0, 0, RNG.uniform(0.5, 2, 57)]},
    {"nonnegative": True, "groups": RNG.integers(0, 9, 45)},
    {"forward": True, "folds": 2},
]


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("l1_ratio", [0, 0.7])
@pytest.mark.parametrize("form", ["dense", "sparse", "iterative"])
def test_routes_agree(monkeypatch, options, l1_ratio, form):
    X, y = problem(45, 60, 0.6)
    X = X.toarray()
    X[:, 5], X[:, 6], y[7] = 0.1, X[:, 6] + 1e6 * options.get("intercept", 1), np.nan
    if form == "iterative":
        monkeypatch.setattr(rows, "_DIRECT_SPARSE", 0)
        monkeypatch.setattr(working_set, "_GRAM_SPARSE", 0)
    options = {"folds": 3, "form": np.asarray if form == "dense" else sparse.coo_array, **options}
    both_routes(monkeypatch, X, np.c_[y, y**2], np.geomspace(3, 0.05, 8), l1_ratio=l1_ratio, **options)


@pytest.mark.parametrize("options", OPTIONS[:4])
def test_routes_agree_on_leaving_one_out(monkeypatch, options):
    both_routes(monkeypatch, *problem(45, 60), l1_ratio=0, folds="loo", **options)


def test_routes_agree_on_the_path_and_on_missing_values(monkeypatch):
    X, y = problem(45, 60)
    X[2, 3] = np.nan
    both_routes(monkeypatch, X, y, l1_ratio=1)


def test_routes_agree_on_a_file_with_categories(monkeypatch):
    formula = "body_mass_g ~ species * bill_length_mm + island + poly(flipper_length_mm, 2)"
    both_routes(monkeypatch, "examples/penguins.csv", formula, [1, 0.1, 0.01], l1_ratio=0)


def test_a_column_in_huge_units_is_as_good_as_unpenalised():
    X, y = problem(40, 1000)
    free = lw.ridge(X, y, 1, False, penalty_factors=np.r_[0, np.ones(999)])
    units = np.r_[1e9, np.ones(999)]
    close(lw.ridge(X * units, y, 1, False).coef[1:] * units, free.coef[1:])


def test_a_factor_with_many_levels_shrinks_each_mean():
    rng = np.random.default_rng(2)
    level = np.sort(np.r_[np.zeros(25_000, int), np.arange(13_000), rng.integers(0, 13_000, 9_000)])
    y = rng.normal(size=len(level))
    frame = pl.DataFrame({"g": level, "y": y})
    fit = lw.ridge(frame, "y ~ C(g) - 1", 2 / len(y), standardize=False)
    close(fit.coef, np.bincount(level, y) / (np.bincount(level) + 2))


def test_a_wide_model_prints_saves_and_loads(tmp_path):
    X, y = problem(30, 13_000, 0.1)
    fit = lw.lasso(X, y, folds=3)
    fit.save(tmp_path / "wide.lw")
    loaded = lw.load(tmp_path / "wide.lw")
    assert str(loaded) == str(fit)
    close(loaded.predict(X), fit.predict(X), 1e-12)


def test_an_infinity_is_named():
    X, y = problem(20, 400)
    X[3, 7] = np.inf
    with pytest.raises(DataError, match="x7"):
        lw.ridge(X, y, 1)
