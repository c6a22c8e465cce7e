"""The four estimates of E[y | x], against peers, refits by hand and the worked example."""

from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from statsmodels.nonparametric.kernel_regression import KernelReg

import leastwise as lw


def problem(rows, width, seed=0):
    """Columns in very different units, the same standardised, and a target."""
    rng = np.random.default_rng(seed)
    z = rng.standard_normal((rows, width))
    z = (z - z.mean(axis=0)) / z.std(axis=0)
    return z * 10.0 ** np.linspace(-3, 5, width) + 7, z, np.sin(2 * z[:, 0]) + 0.3 * rng.standard_normal(rows)


def test_for_a_parabola_the_line_is_flat_and_the_others_reach_the_noise():
    rng = np.random.default_rng(0)
    x, new = np.linspace(-2, 2, 4001), rng.uniform(-2, 2, 4000)
    y, fresh = (values**2 + 0.5 * rng.standard_normal(len(values)) for values in (x, new))
    line = lw.fit(x, y)
    assert abs(line.coef[1]) < 0.02
    assert np.mean((line.predict(new) - fresh) ** 2) > 1.5
    noise = np.mean((new**2 - fresh) ** 2)
    for fit in (lw.knn(x, y), lw.kernel_regression(x, y), lw.kernel_regression(x, y, degree=1), lw.mlp(x, y)):
        assert np.mean((fit.predict(new) - fresh) ** 2) < 1.04 * noise
    x = rng.integers(-3, 4, 5000)
    means = lw.conditional_mean(x, x**2 + 0.5 * rng.standard_normal(5000))
    assert_allclose(means.predict([-3, 0, 2]), [9, 0, 4], atol=0.06)
    assert means.mse == pytest.approx(0.25, rel=0.05)


def test_group_means_match_pandas_from_a_stream_whose_levels_come_late():
    rng = np.random.default_rng(1)
    table = pd.DataFrame({"g": np.sort(rng.choice(list("abc"), 3000))[::-1], "x": rng.integers(-1, 2, 3000) * 0.5})
    table = table.assign(y=rng.standard_normal(3000), w=rng.uniform(1, 3, 3000))
    fit = lw.conditional_mean((table[i : i + 400] for i in range(0, 3000, 400)), "y ~ g + x", weights="w")
    sums = table.assign(wy=table.w * table.y).groupby(["g", "x"])[["wy", "w"]]
    expected = sums.transform("sum").eval("wy / w")
    assert_allclose(fit.predict(table), expected, rtol=1e-12)
    assert fit.mse == pytest.approx(np.average((table.y - expected) ** 2, weights=table.w), rel=1e-13)
    assert fit.table().select("g", "x", "n").rows() == [(*cell, n) for cell, n in sums.size().items()]


def test_group_means_keep_their_digits_far_from_zero():
    y = 1e12 + np.random.default_rng(2).standard_normal(1000)
    fit = lw.conditional_mean(np.r_[[0.0, -0.0] * 500], y)
    mean = sum(map(Fraction, y)) / 1000
    assert fit.predict([0]).tolist() == [float(mean)]
    assert fit.mse == pytest.approx(float(sum((Fraction(v) - mean) ** 2 for v in y) / 1000), rel=1e-8)


def test_thin_and_unseen_cells_are_named():
    with pytest.warns(lw.LeastwiseWarning, match="1 of the 2 cells are thin"):
        fit = lw.conditional_mean({"n": list("aaaaab"), "y": [1, 1, 1, 1, 1, 7]}, "y")
    with pytest.warns(lw.LeastwiseWarning, match="2 of the new rows fall in unseen cells"):
        assert_array_equal(fit.predict({"n": ["b", "c", None, "d"]}), [7, 2, np.nan, 2])
    assert fit.table().columns == ["n", "n_", "mean", "mse"]


@pytest.mark.parametrize("width", [1, 3, 25])
def test_neighbours_match_scikit_learn(width):
    X, z, y = problem(900, width)
    new = np.random.default_rng(3).standard_normal((300, width))
    raw = new * X.std(axis=0) + X.mean(axis=0)
    both = np.c_[y, y**2]
    assert_allclose(lw.knn(X, both, 7).predict(raw), KNeighborsRegressor(7).fit(z, both).predict(new), atol=1e-12)
    labels = np.array(["low", "mid", "top"])[np.digitize(y, [-0.5, 0.5])]
    fit, peer = lw.knn(X, labels, 7), KNeighborsClassifier(7).fit(z, labels)
    assert_allclose(fit.predict_proba(raw), peer.predict_proba(new), atol=1e-12)
    assert_array_equal(fit.predict(raw), peer.predict(new))


@pytest.mark.parametrize("width", [2, 12])
def test_k_has_the_least_leave_one_out_error(width):
    X, z, y = problem(200, width)
    w = np.random.default_rng(4).uniform(1, 5, 200)
    order = np.argsort(((z[:, None] - z) ** 2).sum(axis=2))[:, 1:51]
    errors = np.average(((w * y)[order].cumsum(1) / w[order].cumsum(1) - y[:, None]) ** 2, axis=0, weights=w)
    fit = lw.knn(X, y, weights=w)
    assert (fit.k, fit.held_out_error) == (errors.argmin() + 1, pytest.approx(errors.min()))


def test_equal_rows_share_their_place_whatever_their_order():
    x, y = np.repeat([0, 1], 50), np.arange(100.0)
    assert_allclose(lw.knn(x, y, 3).predict([0, 1]), [24.5, 74.5])
    assert_allclose(lw.knn(x, y, 60).predict([0]), [(50 * 24.5 + 10 * 74.5) / 60])
    left_out = np.mean((np.arange(50) - 24.5) ** 2) * (50 / 49) ** 2
    assert lw.knn(x, y).held_out_error == pytest.approx(left_out)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(("degree", "code"), [(0, "lc"), (1, "ll")])
def test_kernel_regression_matches_statsmodels(degree, code):
    X, z, y = problem(300, 3)
    peer = KernelReg(y, z, "ccc", code, bw=[0.6] * 3)
    assert_allclose(lw.kernel_regression(X, y, 0.6, degree=degree).predict(X), peer.fit(z)[0], atol=1e-9)
    x = z[:, 0].clip(-2, 2)
    fit, peer = lw.kernel_regression(x, y, degree=degree), KernelReg(y, x, "c", code, bw=[1])
    errors = [peer.cv_loo(np.array([fit.bandwidth * x.std() * by]), peer.est[code]).item() for by in (1, 0.7, 1.4)]
    assert fit.held_out_error == pytest.approx(errors[0], rel=1e-7)
    assert errors[0] == min(errors)


@pytest.mark.parametrize("degree", [0, 1])
def test_far_from_the_data_a_kernel_gives_the_nearest_row(degree):
    x = np.linspace(0, 1, 50)
    fit = lw.kernel_regression(x, np.cos(9 * x), 0.05, degree=degree)
    assert_allclose(fit.predict([-1e300, -50, 1e6, 1e308]), np.cos([0, 0, 9, 9]), atol=1e-6)


def test_local_lines_reproduce_a_plane_with_levels_and_a_constant():
    rng = np.random.default_rng(5)
    table = pl.DataFrame({"x": rng.uniform(size=400), "g": rng.choice(list("abc"), 400), "one": np.full(400, 0.1)})
    y = 1e6 + 3 * table["x"].to_numpy() + (table["g"] == "b").to_numpy()
    for bandwidth in (0.2, 0.5, 10):
        assert_allclose(lw.kernel_regression(table, y, bandwidth, degree=1).predict(table), y, atol=1e-5, rtol=0)


@pytest.mark.parametrize("method", [lw.knn, lw.kernel_regression, lw.conditional_mean])
def test_counts_are_repeated_rows(method):
    X, _, y = problem(80, 2)
    counts = np.random.default_rng(6).integers(5, 8, 80) * (np.arange(80) > 3)
    X, y, counts = np.r_[X, X], np.r_[y, y[::-1]], np.r_[counts, counts > 0]
    short, long = method(X, y, counts=counts), method(X.repeat(counts, 0), y.repeat(counts))
    assert short.n == long.n
    assert_allclose(short.predict(X[4:80]), long.predict(X[4:80]), atol=1e-9)


def test_levels_are_equally_far_apart_and_columns_are_matched_by_name(penguins):
    table = pd.read_csv(penguins).dropna()
    numbers = table[["bill_length_mm", "bill_depth_mm"]]
    z = np.c_[(numbers - numbers.mean()) / numbers.std(ddof=0), pd.get_dummies(table.species)].astype(float)
    expected = softmax(-((z[:, None] - z) ** 2).sum(axis=2) / 2, axis=1) @ table.body_mass_g
    fit = lw.kernel_regression(table, "body_mass_g ~ bill_length_mm + species + bill_depth_mm", 1)
    assert_allclose(fit.predict(table.iloc[:, ::-1].rename(columns=str.upper)), expected, rtol=1e-12)
    with pytest.warns(lw.LeastwiseWarning, match="never saw 'Emperor'"):
        assert np.isfinite(fit.predict(table.assign(species="Emperor"))).all()


@pytest.mark.parametrize("method", [lw.knn, lw.mlp])
def test_a_stream_gives_what_its_table_gives(method, penguins):
    table = pl.read_csv(penguins, null_values="NA")
    whole, streamed = method(table, "species"), method(table.iter_slices(60), "species")
    assert_allclose(streamed.predict_proba(table), whole.predict_proba(table))
    assert whole.predict(table)[2:4].tolist() == ["Adelie", None]


def test_the_targets_type_decides_between_classes_and_numbers():
    x, flags = [1, 2, 3, 4], [False, False, True, True]
    for target in (flags, np.array(flags), pl.Series(flags), pd.Categorical([1, 1, 2, 2]), list("aabb")):
        assert lw.knn(x, target, 1).predict(x).tolist() == list(target)
        assert lw.knn(x, target, 3).predict_proba([0]).shape == (1, 2)
    assert lw.knn(x, [0, 0, 1, 1], 4).predict([0]).tolist() == [0.5]
    assert lw.knn({"x": x, "a": x, "b": flags}, ["a", "b"], 4).predict({"x": [0]}).tolist() == [[2.5, 0.5]]


@pytest.mark.parametrize("classes", [2, 3])
def test_the_network_learns_probabilities(classes):
    rng = np.random.default_rng(7)
    x = rng.uniform(-2, 2, 6000)
    scores = np.c_[np.zeros(6000), x**2 - 1, x][:, :classes]
    table = {"x": x, "y": (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)}
    fit = lw.mlp(table, "C(y) ~ x")
    assert fit.classes.tolist() == list(range(classes))
    assert np.abs(fit.predict_proba(table) - softmax(scores, axis=1)).mean() < 0.03


def test_the_network_is_seeded_and_works_in_any_units():
    X, z, y = problem(400, 2)
    plain = lw.mlp(z, y).predict(z)
    assert_array_equal(lw.mlp(z, y).predict(z), plain)
    assert not np.array_equal(lw.mlp(z, y, seed=1).predict(z), plain)
    assert_allclose((lw.mlp(X, 1e9 + 1e6 * y).predict(X) - 1e9) / 1e6, plain, atol=0.05)
    assert_array_equal(lw.mlp(z, np.full(400, 0.1)).predict(z[:2]), [0.1, 0.1])


def test_the_network_heeds_counts_and_weights():
    fit = lw.mlp([0, 0, 1, 1], [False, True, False, True], counts=[900, 100, 300, 700])
    assert_allclose(fit.predict_proba([0, 1])[:, 1], [0.1, 0.7], atol=0.03)
    x, y = np.tile([0, 0, 1, 1], 500), np.tile([0, 1, 0, 1], 500)
    assert_allclose(lw.mlp(x, y, weights=np.tile([9, 1, 3, 7], 500)).predict([0, 1]), [0.1, 0.7], atol=0.08)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lw.knn([1, 2], [1, 2], k=3), "more than the 2 rows"),
        (lambda: lw.knn([1, 2], [1, 2], k=1.5), "whole number"),
        (lambda: lw.knn([1, 2], [1, 2]).predict_proba([1]), r"C\(y\)"),
        (lambda: lw.knn([1, 2], ["a", "a"]), "only the class"),
        (lambda: lw.knn([1, 2, 3], ["1.5", "2.5", "x"]), "holds numbers, but also 'x'"),
        (lambda: lw.knn([1, np.inf], [1, 2]), "inf"),
        (lambda: lw.knn([1e200, -1e200], [1, 2]), "Change their units"),
        (lambda: lw.knn({"y": [1, 2]}, "y ~ 1"), "no column to predict from"),
        (lambda: lw.knn(np.zeros((2, 5001)), [1, 2]), "limit of 5,000"),
        (lambda: lw.knn({"id": list("abcdefghij"), "y": list(range(10))}, "y"), "identifies rows"),
        (lambda: lw.kernel_regression([1, 2], [1, 2], 0), "bandwidth"),
        (lambda: lw.kernel_regression([1, 2], [1, 2], degree=2), "degree"),
        (lambda: lw.kernel_regression({"x": [1, 2], "y": ["a", "b"]}, "y"), "must be numbers"),
        (lambda: lw.kernel_regression([np.nan, 1], [1, np.nan]), "No row is left"),
        (lambda: lw.conditional_mean([np.nan, 1], [1, np.nan]), "No row is left"),
        (lambda: lw.conditional_mean(lw.moments({"x": [1, 2], "y": [1, 3]}), "y"), "moments hold no rows"),
        (lambda: lw.mlp([1, 2], [1, 2]), "needs 10 rows"),
        (lambda: lw.mlp([1, 2], [1, 2], hidden=(10**6,)), "limit"),
        (lambda: lw.mlp([1, 2], [1, 2], seed=-1), "seed"),
    ],
)
def test_bad_input_is_explained(call, message):
    with pytest.raises(lw.LeastwiseError, match=message):
        call()
