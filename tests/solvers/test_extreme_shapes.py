"""Very many columns, targets or levels: the answers are those of the ordinary route, in far less memory."""

import pickle
import tracemalloc
import warnings

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn import linear_model

import leastwise as lw
from leastwise.dataset import target_batches
from leastwise.sklearn import LinearRegression, Ridge
from leastwise.solvers import sparse_gram, wide_least_squares

pytestmark = pytest.mark.filterwarnings("ignore::leastwise.LeastwiseWarning")


@pytest.fixture
def random():
    return np.random.default_rng(0)


def peak(function, *arguments):
    """In bytes, once the kernels are loaded."""
    function(*arguments)
    tracemalloc.start()
    try:
        function(*arguments)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("intercept", [True, False])
def test_wide_fit_solves_for_the_first_columns(random, intercept, tmp_path):
    X, y = random.normal(size=(20, 1_200)) + 5 * intercept, random.normal(size=20)
    X[:, 3] = X[:, 0] - X[:, 1]
    fit = lw.fit(X, y, intercept)
    kept = np.delete(np.arange(21 - intercept), 3)
    expected = np.linalg.solve(np.c_[np.ones((20, int(intercept))), X[:, kept]], y)
    assert_allclose(fit.coef[np.r_[: int(intercept), kept + intercept]], expected, rtol=1e-9)
    assert len(fit.aliased) == 1_180 + intercept
    fit.save(tmp_path / "wide.lw")
    with warnings.catch_warnings(action="error"):
        assert_allclose(lw.load(tmp_path / "wide.lw").predict(X), y, atol=1e-9)
    unlike = X[:1] + (np.arange(1_200) == 700)
    with pytest.warns(lw.LeastwiseWarning, match="alias"):
        fit.predict(unlike)


@pytest.mark.parametrize("noise", [1.0, 1e-11])
def test_wide_fit_of_low_rank_agrees_with_the_scatter(random, noise, monkeypatch, tmp_path):
    basis = random.integers(-9, 9, (40, 4)).astype(float)
    X = np.hstack([basis[:, :k] @ random.integers(-3, 4, (k, 350)) for k in (2, 3, 4)])
    frame = pl.DataFrame(X).with_columns(
        y=basis @ [1, 2, 3, 4] + noise * random.normal(size=40), g=np.array(list("ab") * 20)
    )
    frame.write_parquet(path := tmp_path / "wide.parquet")
    options = {"weights": random.uniform(1, 2, 40), "errors": "HC1"}
    fit = lw.fit(path, "y", **options)
    monkeypatch.setattr(wide_least_squares, "_WIDE_FROM", 10**9)
    plain = lw.fit(frame, "y", **options)
    assert fit.aliased == plain.aliased
    assert fit.digits >= 10
    assert_allclose(fit.coef, plain.coef, rtol=1e-10)
    assert_allclose(fit.std_error, plain.std_error, rtol=1e-8)
    assert_allclose(fit.loglik, plain.loglik, rtol=1e-10)
    assert_allclose(fit.predict(frame), plain.predict(frame), atol=1e-9)


def test_wide_fit_needs_no_square_matrix(random):
    assert peak(lw.fit, random.normal(size=(30, 4_000)), random.normal(size=30)) < 20e6


@pytest.mark.parametrize("offset", [0, 1e3])
def test_many_targets_agree_with_lstsq(random, offset, tmp_path):
    X, Y = random.normal(size=(300, 3)), random.normal(size=(300, 400))
    X[:, 2] += 1e3 * offset * X[:, 1]  # so that plain sums are not enough
    Y[:, 390] = 2 * X[:, 0] + 1e-9 * Y[:, 390]
    Y[5, 399] = np.nan  # which drops the row for every target
    fit, kept = lw.fit(X, Y), np.arange(300) != 5
    coef, rss, *_ = np.linalg.lstsq(np.c_[np.ones(299), X[kept]], Y[kept])
    assert (fit.n, fit.digits >= 10) == (299, True)
    assert_allclose(fit.coef, coef, rtol=1e-6, atol=1e-7)
    assert_allclose(np.delete(fit.rss, 390), np.delete(rss, 390), rtol=1e-7)
    assert_allclose(fit.std_error[:, 390], lw.fit(X[kept], Y[kept, 390]).std_error, rtol=1e-9)
    assert_allclose(fit.residuals(X, Y)[kept], (Y - fit.predict(X))[kept], atol=1e-8)
    robust = lw.fit(X[kept], Y[kept, :300], errors="HC1").std_error[:, 299]
    assert_allclose(robust, lw.fit(X[kept], Y[kept, 299], errors="HC1").std_error, rtol=1e-7)
    fit.save(tmp_path / "many.lw")
    assert_allclose(lw.load(tmp_path / "many.lw").predict(X), fit.predict(X))


@pytest.mark.parametrize(
    ("method", "options"),
    [
        (lw.fit, {"errors": "HC1"}),
        (lw.ridge, {"alpha": 0.3}),
        (lw.ridge, {"folds": "loo"}),
        (lw.lasso, {"alpha": [0.3, 0.1, 0.03], "folds": 3}),
    ],
)
def test_batches_of_targets_change_nothing(random, method, options, monkeypatch, tmp_path):
    names = [f"y{j}" for j in range(30)]
    frame = pl.DataFrame(random.normal(size=(90, 33)) + 3, ["a", "b", "w", *names])
    frame = frame.with_columns(pl.col("w").abs(), g=np.array(list("pqr") * 30))
    formula = " + ".join(names) + " ~ a + b + g"
    whole = method(frame, formula, weights="w", **options)
    monkeypatch.setattr(target_batches, "_TARGETS", 8)
    monkeypatch.setattr(target_batches, "_TARGETS_WITH_LEVELS", 8)
    method(frame, formula, weights="w", **options).save(tmp_path / "batched.lw")
    batched = lw.load(tmp_path / "batched.lw")
    assert_allclose(batched.coef, whole.coef, atol=1e-9)
    assert str(batched.summary(full=True)).count("y29") == str(whole.summary(full=True)).count("y29")
    for name in ("r2", "std_error", "loglik") if method is lw.fit else ("r2", "alpha"):
        assert_allclose(getattr(batched, name), getattr(whole, name), atol=1e-9)


def test_many_targets_from_a_stream(random):
    names = [f"y{j}" for j in range(300)]
    frame = pl.DataFrame(random.normal(size=(60, 302)), ["a", "b", *names])
    expected = np.linalg.lstsq(np.c_[np.ones(60), frame["a", "b"]], frame[names].to_numpy())[0]
    assert_allclose(lw.fit(frame.iter_slices(25), names).coef, expected, atol=1e-12)


@pytest.mark.parametrize(
    "method",
    [lw.fit, lambda X, Y: lw.ridge(X, Y, 0.1), LinearRegression().fit, Ridge().fit],
    ids=["fit", "ridge", "LinearRegression", "Ridge"],
)
def test_memory_is_linear_in_the_targets(random, method):
    X, Y = random.normal(size=(100, 3)), random.normal(size=(100, 3_000))
    assert peak(method, X, Y) < 4 * peak(method, X, Y[:, :1_000])


@pytest.mark.parametrize("name", ["LinearRegression", "Ridge"])
def test_partial_fit_follows_a_fit_in_batches(random, name):
    X, Y = random.normal(size=(80, 3)), random.normal(size=(80, 300))
    model = pickle.loads(pickle.dumps(globals()[name]().fit(X[:50], Y[:50]))).partial_fit(X[50:], Y[50:])
    assert_allclose(model.coef_, getattr(linear_model, name)().fit(X, Y).coef_, atol=1e-12)


def test_a_pickle_holds_one_triangle(random):
    X, y = random.normal(size=(900, 400)), random.normal(size=900)
    model = LinearRegression().fit(X[:600], y[:600])
    pickled = pickle.dumps(model)
    assert len(pickled) < 8 * 400**2 / 2 + 600 * 400
    again = pickle.loads(pickle.dumps(pickle.loads(pickled)))
    assert str(again.summary()) == str(model.summary())
    assert_allclose(again.result_.predict(X[:3], "confidence"), model.result_.predict(X[:3], "confidence"), rtol=1e-11)
    expected = linear_model.LinearRegression().fit(X, y).coef_
    assert_allclose(again.partial_fit(X[600:], y[600:]).coef_, expected, atol=1e-12)


def levels(random, count, rows):
    g, h, x = random.integers(count, size=rows), random.integers(4, size=rows), random.normal(size=rows)
    y = random.normal(size=count)[g] + h + x + random.normal(size=rows)
    return pl.DataFrame({"g": g.astype(str), "h": h.astype(str), "x": x + 1e6, "z": x + 0.01 * y, "y": y, "w": h + 1})


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ g", {}),
        ("y ~ g + h + x + z", {"weights": "w", "l1_ratio": 0.5, "penalty_factors": {"x": 0}}),
        ("y ~ g + h + x", {"standardize": False, "nonnegative": True}),
        ("y + z ~ g - 1", {}),
    ],
)
def test_lasso_on_many_levels_agrees_with_the_dense_solver(random, formula, options, monkeypatch):
    frame, options = levels(random, 200, 1_200), {"l1_ratio": 1, "folds": 3, **options}
    fit = lw.elastic_net(frame, formula, **options)
    monkeypatch.setattr(sparse_gram, "_FEWEST_LEVELS", 10**9)
    dense = lw.elastic_net(frame, formula, **options)
    assert fit.converged
    assert_allclose(fit.alpha, dense.alpha, rtol=1e-8)
    assert_allclose(fit.r2, dense.r2, rtol=1e-8)
    assert_allclose(fit.predict(frame), dense.predict(frame), atol=1e-6)
    assert_allclose(fit.cv["mse"], dense.cv["mse"], rtol=1e-2)  # a level that a fold lacks has no unique prediction


def test_lasso_on_many_levels_needs_no_square_matrix(random):
    assert peak(lambda frame: lw.lasso(frame, "y ~ g", 0.001), levels(random, 950, 9_000)) < 8 * 950**2
