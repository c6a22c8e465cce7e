import pickle

import mpmath
import numpy as np
import pandas as pd
import pytest
from scipy.linalg import block_diag
from scipy.stats import multivariate_normal
from statsmodels.tsa.statespace.kalman_smoother import KalmanSmoother

import leastwise as lw
from leastwise.errors import DataError, LimitError, OptionError
from leastwise.numerics import jit

Kalman = lw.signal.Kalman


def covariances(rng, *shape, rank=None):
    root = rng.normal(size=(*shape, rank or shape[-1] + 1))
    return root @ root.swapaxes(-1, -2)


def gappy(rng, steps, width):
    return np.where(rng.random((steps, width)) < 0.25, np.nan, rng.normal(size=(steps, width)))


@pytest.mark.parametrize(("seed", "rank"), [(0, None), (1, 1), (2, 2)])
def test_a_varying_model_with_inputs_against_lmmse_on_the_stacked_problem(seed, rank):
    rng, steps, n, m = np.random.default_rng(seed), 6, 3, 2
    f, h, b, d = (rng.normal(size=(steps, *shape)) for shape in ((n, n), (m, n), (n, 2), (m, 2)))
    q, r, p = covariances(rng, steps, n, rank=rank), covariances(rng, steps, m), covariances(rng, n, rank=rank)
    start, inputs, y = rng.normal(size=n), rng.normal(size=(steps, 2)), gappy(rng, steps, m)
    y[0, 0] = 1.0
    reach = np.eye(steps * n)  # from the first state and the shocks to every state
    for t in range(1, steps):
        reach[t * n : (t + 1) * n] += f[t - 1] @ reach[(t - 1) * n : t * n]
    mean = reach @ np.r_[start, np.einsum("tij,tj->ti", b, inputs)[:-1].ravel()]
    cov, seen = reach @ block_diag(p, *q[:-1]) @ reach.T, block_diag(*h)
    mean_y, cov_y = seen @ mean + np.einsum("tij,tj->ti", d, inputs).ravel(), seen @ cov @ seen.T + block_diag(*r)

    model = Kalman(f, h, q, r, start, p, control=b, feedthrough=d)
    filtered, smoothed = model.filter(y, inputs), model.smooth(y, inputs)
    for t in range(steps):
        for found, last in ((filtered, t + 1), (smoothed, steps)):
            known, own = np.flatnonzero(~np.isnan(y[:last])), slice(t * n, (t + 1) * n)
            among = cov_y[np.ix_(known, known)]
            best = lw.lmmse(among, (seen @ cov)[known, own], cov[own, own], mean_y[known], mean[own])
            np.testing.assert_allclose(found.mean[t], best.predict(y.ravel()[None, known])[0], atol=1e-8)
            np.testing.assert_allclose(found.cov[t], best.error_covariance, atol=1e-8)
        live = model.step(y[t], inputs[t])
        np.testing.assert_allclose(live.mean, filtered.mean[t], atol=1e-12)
        np.testing.assert_allclose(live.cov, filtered.cov[t], atol=1e-12)
        model = pickle.loads(pickle.dumps(model))
    expected = multivariate_normal(mean_y[known], among).logpdf(y.ravel()[known])
    assert [filtered.loglik, smoothed.loglik, live.loglik] == pytest.approx([expected] * 3, rel=1e-9)


@pytest.mark.parametrize(("exact_sensor", "n", "m"), [(False, 4, 2), (False, 14, 11), (True, 2, 1)])
def test_against_statsmodels(exact_sensor, n, m):
    rng = np.random.default_rng(3)
    if exact_sensor:  # an ARMA(1, 1), on which a smoother that inverts the covariance blows up
        f, h, q, r = np.array([[0.8, 1], [0, 0]]), np.array([[1.0, 0]]), np.outer([1, 0.3], [1, 0.3]), np.zeros((1, 1))
        y = rng.normal(size=(1000, 1))
    else:
        f, h = rng.normal(0, 0.8 / n**0.5, (n, n)), rng.normal(size=(m, n))
        q, r, y = covariances(rng, n), covariances(rng, m), gappy(rng, 1000, m)
    peer = KalmanSmoother(len(h), n, design=h, transition=f, selection=np.eye(n), state_cov=q, obs_cov=r, tolerance=0)
    peer.bind(y)
    peer.initialize_known(np.ones(n), 3 * np.eye(n))
    expected, model = peer.smooth(), Kalman(f, h, q, r, 1, 3)
    for found, mean, cov in (
        (model.filter(y), expected.filtered_state, expected.filtered_state_cov),
        (model.smooth(y), expected.smoothed_state, expected.smoothed_state_cov),
    ):
        np.testing.assert_allclose(found.mean, mean.T, atol=1e-9)
        np.testing.assert_allclose(found.cov, cov.T, atol=1e-9)
        assert found.loglik == pytest.approx(expected.llf, rel=1e-11)


@pytest.mark.parametrize(("prior", "noise"), [(1e8, 1e-8), (1e12, 1e-12), (1e20, 1e-14)])
@pytest.mark.parametrize("sensor", [[1, 0, 0], [0.7, 0.3, 0.1]])
def test_a_vague_prior_and_a_precise_sensor_against_exact_arithmetic(prior, noise, sensor):
    f, steps = np.array([[1, 0.1, 0.005], [0, 1, 0.1], [0, 0, 1]]), 12
    y = np.arange(steps) ** 2 / 7 + np.random.default_rng(0).normal(0, noise**0.5, steps)
    model = Kalman(f, sensor, 0, noise, 0, prior)
    with mpmath.workdps(80):
        rows = mpmath.matrix([list(mpmath.matrix([sensor]) * mpmath.matrix(f) ** t) for t in range(steps)])
        cov = (rows.T * rows / noise + mpmath.eye(3) / prior) ** -1
        mean, last = cov * rows.T * mpmath.matrix(y) / noise, mpmath.matrix(f) ** (steps - 1)
        ends = (model.smooth(y), 0, mean, cov), (model.filter(y), -1, last * mean, last * cov * last.T)
    for found, step, mean, cov in ends:
        np.testing.assert_allclose(found.mean[step], np.array(mean.tolist(), float)[:, 0], atol=1e-10)
        np.testing.assert_allclose(found.cov[step], np.array(cov.tolist(), float), rtol=1e-9)
        assert (found.std_error > 0).all()


def test_compiling_changes_no_number(monkeypatch):
    rng, found = np.random.default_rng(4), []
    model, y = Kalman(0.9, rng.normal(size=(2, 3)), 1, covariances(rng, 2), 0, 5), gappy(rng, 9, 2)
    for seconds in (np.inf, 0):
        monkeypatch.setattr(jit._Budget, "seconds", seconds)
        found.append(model.smooth(y))
    assert np.array_equal(found[0].mean, found[1].mean)
    assert np.array_equal(found[0].cov, found[1].cov)


def test_live_steps_take_their_own_matrices():
    model = Kalman(1, 1, 0, 1, 0, 1)
    assert model.update(2, noise_cov=3).mean == pytest.approx([0.5])
    assert model.predict(transition=2, process_cov=1).cov[0] == pytest.approx([4])
    assert model.update(None).mean == pytest.approx([1])
    model.reset()
    assert model.step(2).mean == pytest.approx([1])


def test_a_step_that_fails_counts_nothing():
    model = Kalman(1, 1, 0, 1, 0, 1, control=1)
    with pytest.raises(OptionError, match="inputs"):
        model.step(2)
    with pytest.raises(DataError, match="columns"):
        model.step(2, [1, 1])
    assert model.step(2, 0).mean == pytest.approx([1])


def test_live_steps_need_no_move_after_the_last():
    model, y = Kalman([[[2]], [[3]]], 1, 1, 1, 0, 1), [1, 2, 7]
    np.testing.assert_allclose([model.step(value).mean for value in y], model.filter(y).mean)
    with pytest.raises(DataError, match="used up"):
        model.step(1)


def test_every_spelling_of_a_missing_output():
    rows = [[2, None], [None, 4]]
    masked = np.ma.masked_equal([[2, -1], [-1, 4]], -1)
    for y in (rows, masked, pd.DataFrame(rows), pd.DataFrame(rows, dtype="Int64")):
        assert Kalman(1, 1, 0, 1, [0, 0], 1).filter(y).mean.tolist() == [[1, 0], [1, 2]]


def test_a_singular_covariance_in_single_precision():
    for seed in range(20):
        root = np.random.default_rng(seed).normal(size=(6, 2)).astype(np.float32)
        found = Kalman(1, np.ones(6), 0, 1, 0, root @ root.T).filter([np.nan])
        np.testing.assert_allclose(found.cov[0], root @ root.T, atol=1e-4)


def test_exact_sensors_that_agree_or_not():
    model = Kalman(1, [[1], [1]], 1, 0, 0, 1)
    assert model.filter([[2, 2]]).loglik == pytest.approx(multivariate_normal().logpdf(2))
    assert model.filter([[2, 3]]).loglik == -np.inf
    assert model.smooth(np.zeros((0, 2))).cov.shape == (0, 1, 1)


@pytest.mark.parametrize(
    ("change", "y", "cause"),
    [
        ({"transition": np.eye(3)}, [1], r"transition has the shape \(3, 3\)"),
        ({"process_cov": [[1, 2], [2, 1]]}, [1], "process_cov is not positive"),
        ({"process_cov": [[0, 1], [1, 0]]}, [1], "process_cov is not positive"),
        ({"cov": [[1, 0.5], [0, 1]]}, [1], "cov is not symmetric"),
        ({"noise_cov": [[[1]], [[-1]]]}, [1, 2], "at step 1"),
        ({"noise_cov": np.ones((3, 1, 1))}, [1, 2], "noise_cov has 3 steps"),
        ({"mean": [1, 2, 3]}, [1], "first state"),
        ({"mean": [1j, 0]}, [1], "complex"),
        ({"control": [1, 0]}, [1], "Give both"),
        ({"transition": 1e50}, [1] * 9, "grew past"),
        ({}, [[1, 2]], "y has the shape"),
        ({"cov": 1e100}, [1], "nothing is known"),
        ({}, [1j], "complex"),
        ({}, pd.Series(pd.date_range("2020", periods=2)), "array of numbers"),
        ({}, [np.inf], "finite"),
        ({}, ["a"], "array of numbers"),
    ],
)
def test_bad_input(change, y, cause):
    model = {"transition": 1, "observation": [1, 0], "process_cov": 1, "noise_cov": 1, "mean": 0, "cov": 1}
    with pytest.raises((DataError, LimitError, OptionError), match=cause):
        Kalman(**model | change).filter(y)


def test_pandas_missing_values_in_any_container():
    expected = lw.signal.Kalman(1, 1, 1, 1, mean=0, cov=1).filter([1, np.nan]).mean
    for y in ([1, pd.NA], pd.array([1, None], "Float64"), pd.Series([1, None], dtype="Float64")):
        np.testing.assert_array_equal(lw.signal.Kalman(1, 1, 1, 1, mean=0, cov=1).filter(y).mean, expected)
