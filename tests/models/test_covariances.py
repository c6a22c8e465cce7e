import runpy
from pathlib import Path

import mpmath
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import leastwise as lw
from leastwise.errors import DataError, OptionError

ROOT = Path(__file__).parents[2]
HELICOPTER = runpy.run_path(str(ROOT / "examples" / "helicopter.py"))


def test_the_helicopter(tmp_path):
    for alpha in np.linspace(0, 0.99, 100):
        one, two = (HELICOPTER["estimator"](alpha, count) for count in (1, 2))
        assert (one.weights[0], one.mse) == pytest.approx(np.array([1, 100 * alpha**2]) / (1 + 100 * alpha**2))
        assert (two.weights, two.mse) == (pytest.approx(np.array([1, -alpha]) / (1 - alpha**2)), 0)
    same = HELICOPTER["estimator"](1, 2)
    assert (*same.weights, same.mse, same.rank) == pytest.approx((1 / 202, 1 / 202, 100 / 101, 1))
    HELICOPTER["main"](tmp_path / "plot.png")
    assert (tmp_path / "plot.png").stat().st_size > 5000


@given(seed=st.integers(0, 2**32), p=st.integers(1, 8), t=st.integers(1, 3), hidden=st.integers(1, 12))
def test_any_covariance_in_any_units_against_the_pseudo_inverse(seed, p, t, hidden):
    rng = np.random.default_rng(seed)
    a, b, units = rng.normal(size=(p, hidden)), rng.normal(size=(t, hidden)), 10 ** rng.uniform(-3, 3, (p, 1))
    mean_x, mean_y = rng.normal(size=p) * units[:, 0], rng.normal(size=t)
    found = lw.lmmse((a * units) @ (a * units).T, (a * units) @ b.T, b @ b.T, mean_x, mean_y)
    miss = b - b @ np.linalg.pinv(a) @ a
    np.testing.assert_allclose(found.error_covariance, miss @ miss.T, atol=1e-8)
    np.testing.assert_allclose(found.predict((a * units).T + mean_x), (b - miss).T + mean_y, atol=1e-6)
    assert (found.mse >= 0, found.rank) == (True, min(p, hidden))


def test_sample_covariances_give_least_squares(penguins):
    frame = pd.read_csv(penguins).dropna()[["bill_length_mm", "flipper_length_mm", "body_mass_g"]]
    cov, mean, fit = frame.cov(ddof=0), frame.mean(), lw.fit(frame, "body_mass_g")
    found = lw.lmmse(cov.iloc[:2, :2], cov.iloc[:2, 2], cov.iloc[2, 2], mean[:2], mean.iloc[2])
    assert (found.bias, *found.weights, found.mse) == pytest.approx((*fit.coef, fit.mse), rel=1e-11)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (([[1, 2], [2, 1]], [0, 0], 1), "cov_x is not positive semidefinite"),
        ((1, 0, -1), "cov_y is not positive"),
        ((1, 2, 1), "joint covariance"),
        ((0, 1, 1), "joint covariance"),
        (([[1, 0.5], [0, 1]], [0, 0], 1), "not symmetric"),
        ((np.eye(3), np.zeros((2, 3)), np.eye(2)), "Transpose"),
        ((1, np.nan, 1), "cov_xy must be"),
        ((1j, 0, 1), "not Hermitian"),
    ],
)
def test_impossible_covariances(arguments, cause):
    with pytest.raises(DataError, match=cause):
        lw.lmmse(*arguments)


def test_singular_values_from_any_source(tmp_path):
    rng = np.random.default_rng(0)
    a, white = rng.normal(size=(4, 3)), rng.normal(size=(500, 3))
    white = np.linalg.qr(white - white.mean(axis=0))[0] * 499**0.5
    truth, x = np.linalg.svd(a, compute_uv=False), white @ rng.normal(size=(3, 3))
    np.testing.assert_allclose(lw.singular_values(white @ a.T + 7), [*truth, 0], rtol=1e-12)
    frame = pd.DataFrame(np.c_[x @ a.T, x], columns=list("abcdxyz"))
    frame.to_csv(tmp_path / "t.csv")
    for outputs, inputs in ((x @ a.T, x), (tmp_path / "t.csv", ["x", "y", "z"]), (lw.moments(frame), ["x", "y", "z"])):
        np.testing.assert_allclose(lw.singular_values(outputs, inputs), truth, rtol=1e-10)
    with pytest.raises(DataError, match="not determined"):
        lw.singular_values(x @ a.T, x[:, [0, 0, 1]])


def test_small_singular_values_keep_their_digits():
    rng = np.random.default_rng(1)
    y = rng.normal(size=(30, 3)) * [1, 1e-5, 1e-10] @ np.linalg.qr(rng.normal(size=(3, 3)))[0]
    with mpmath.workdps(50):
        exact = mpmath.svd_r((mpmath.eye(30) - mpmath.ones(30) / 30) * mpmath.matrix(y), compute_uv=False)
    np.testing.assert_allclose(lw.singular_values(y) * 29**0.5, [float(value) for value in exact], rtol=1e-6)


@pytest.mark.parametrize(("levels", "intercept"), [(3, True), (3, False), (520, True)])
def test_reduced_rank_against_the_singular_value_decomposition(levels, intercept, tmp_path):
    rng = np.random.default_rng(2)
    frame = pd.DataFrame(rng.normal(size=(1500, 6)) @ rng.normal(size=(6, 6)) + 5, columns=list("abuvwx"))
    frame["g"], weights = [f"l{i % levels}" for i in range(1500)], rng.uniform(0.5, 2, 1500)
    x, y, root = (
        pd.get_dummies(frame[["a", "b", "g"]], dtype=float).to_numpy(),
        frame[list("uvwx")].to_numpy(),
        weights[:, None] ** 0.5,
    )
    centre = np.average(y, 0, weights) * intercept
    fitted = x @ np.linalg.lstsq(x * root, y * root)[0] - centre
    vectors = np.linalg.svd(fitted * root, full_matrices=False)[2][:2]
    fit = lw.fit(frame, "u + v + w + x ~ a + b + g", intercept, weights, rank=2)
    np.testing.assert_allclose(fit.predict(frame), fitted @ vectors.T @ vectors + centre, atol=1e-9)
    np.testing.assert_allclose(fit.mse, weights @ (y - fit.predict(frame)) ** 2 / 1500)
    assert np.linalg.matrix_rank(fit.coef[intercept:], 1e-9) == 2
    fit.save(tmp_path / "m")
    assert str(lw.load(tmp_path / "m")) == str(fit)
    with pytest.raises(OptionError, match="no standard errors"):
        lw.fit(frame, "u + v ~ a", rank=1, errors="HC1")


def test_the_version_one_file_opens(penguins):
    old = lw.load(ROOT / "tests" / "fixtures" / "reduced-rank-v1.lw")
    np.testing.assert_allclose(old.predict(penguins), lw.fit(penguins, old.formula, rank=1).predict(penguins))


def test_labelled_covariances_are_matched_by_name():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 4)).cumsum(axis=1) + 3, columns=list("abuv"))
    cov, mean, x, y = frame.cov(), frame.mean(), ["a", "b"], ["u", "v"]
    estimator = lw.lmmse(cov.loc[x, x], cov.loc[x[::-1], y[::-1]], cov.loc[y, y], mean[x[::-1]], mean[y[::-1]])
    design = np.c_[np.ones(50), frame[x]]
    fitted = design @ np.linalg.lstsq(design, frame[y])[0]
    assert estimator.terms == x
    assert np.allclose(estimator.predict(frame[["v", "b", "a"]]), fitted)
    assert np.allclose(estimator.predict(frame.iloc[0, ::-1]), fitted[0])
    assert np.allclose(estimator.predict(frame[x].to_numpy().tolist()), fitted)


def test_inputs_from_a_glob(tmp_path):
    x = np.random.default_rng(0).normal(size=(40, 2))
    for i in range(2):
        pd.DataFrame(x[20 * i : 20 * i + 20], columns=["u", "v"]).to_csv(tmp_path / f"{i}.csv", index=False)
    assert np.allclose(lw.singular_values(x * [2, -3], str(tmp_path / "*.csv")), [3, 2])


def complex_normal(rng, *shape):
    return rng.normal(size=shape) + 1j * rng.normal(size=shape)


@pytest.mark.parametrize(("p", "hidden"), [(3, 9), (5, 2), (70, 200), (70, 40)])
def test_complex_covariances_against_the_pseudo_inverse(p, hidden):
    rng = np.random.default_rng(p)
    a, b, mean_x, mean_y = (complex_normal(rng, *shape) for shape in ((p, hidden), (2, hidden), (p,), (2,)))
    found = lw.lmmse(a @ a.conj().T, a @ b.conj().T, b @ b.conj().T, mean_x, mean_y)
    best = b @ np.linalg.pinv(a)
    miss = b - best @ a
    np.testing.assert_allclose(found.weights, best.T, atol=1e-10)
    np.testing.assert_allclose(found.error_covariance, miss @ miss.conj().T, atol=1e-9)
    np.testing.assert_allclose(found.predict(a.T + mean_x), (b - miss).T + mean_y, atol=1e-9)
    assert (found.rank, found.mse) == (min(p, hidden), pytest.approx(np.linalg.norm(miss) ** 2, abs=1e-9))
    assert "j" in str(found)


@pytest.mark.parametrize("ridge", [2.0**10, 2.0**-4, 2.0**-30])
def test_many_inputs_keep_ten_digits_whatever_the_condition(ridge):
    rng = np.random.default_rng(0)
    root, weights = rng.integers(-3, 4, (100, 60)), rng.integers(-3, 4, 100)
    cov = root @ root.T + ridge * np.eye(100)  # all of these are exact in float64
    found = lw.lmmse(cov, cov @ weights, weights @ cov @ weights + 2.0**14)
    np.testing.assert_allclose(found.weights, weights, atol=3e-10)
    assert found.mse == pytest.approx(2.0**14, rel=1e-10)
    with pytest.raises(DataError, match="joint covariance"):
        lw.lmmse(cov, cov @ weights, weights @ cov @ weights / 2)


def test_complex_singular_values():
    rng = np.random.default_rng(5)
    a, x, noise = complex_normal(rng, 3, 2), complex_normal(rng, 200, 2), complex_normal(rng, 200, 3)
    y = x @ a.T + 5j + noise
    np.testing.assert_allclose(lw.singular_values(y), np.linalg.eigvalsh(np.cov(y.T))[::-1] ** 0.5)
    fitted = np.linalg.svd(np.linalg.lstsq(np.c_[np.ones(200), x], y)[0][1:], compute_uv=False)
    np.testing.assert_allclose(lw.singular_values(y.tolist(), x), fitted)
    np.testing.assert_allclose(lw.singular_values(pd.DataFrame(np.c_[y, x], columns=list("abcuv")), ["u", "v"]), fitted)
    np.testing.assert_allclose(lw.singular_values(x.real @ a.T, x.real), np.linalg.svd(a, compute_uv=False))
    counts = rng.integers(1, 4, 200)
    np.testing.assert_allclose(lw.singular_values(y, counts=counts), lw.singular_values(y.repeat(counts, axis=0)))
    with pytest.raises(DataError, match="not determined"):
        lw.singular_values(y, np.c_[x, 1j * x[:, 0]])
    with pytest.raises(DataError, match="not determined"):
        lw.singular_values(y, np.c_[x, x @ [0.3j, 0.7]].astype(np.complex64))
