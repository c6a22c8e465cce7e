import tracemalloc

import numpy as np
import pytest
from scipy.linalg import solve_toeplitz, toeplitz
from scipy.signal import butter, lfilter

import leastwise as lw
from leastwise.signal import wiener, wiener_from_correlations


def noise(shape, seed=0, is_complex=False):
    rng = np.random.default_rng(seed)
    return rng.normal(size=shape) + (1j * rng.normal(size=shape) if is_complex else 0)


def design(x, taps, lookahead=0):
    columns = [toeplitz(np.r_[own, np.zeros(lookahead)], np.zeros(taps)) for own in x.reshape(len(x), -1).T]
    return np.stack(columns, axis=2)[lookahead:].reshape(len(x), -1)


@pytest.mark.parametrize("is_complex", [False, True])
@pytest.mark.parametrize(
    ("shape", "taps", "lookahead"), [(9, 1, 0), (20, 16, 15), (40_000, 16, 0), ((300, 3), 7, 2), ((900, 2), 100, 50)]
)
def test_it_is_the_least_squares_fit_on_lagged_columns(shape, taps, lookahead, is_complex):
    x = lfilter([1], [1, -0.9], noise(shape, 0, is_complex), axis=0)
    d, rows = noise(len(x), 1, is_complex), design(x, taps, lookahead)
    expected, found = np.linalg.lstsq(rows, d)[0], wiener(d, x, taps, lookahead=lookahead)
    assert found.weights.shape == (taps, *x.shape[1:])
    np.testing.assert_allclose(found.weights.ravel(), expected, atol=1e-11)
    np.testing.assert_allclose(found.process(d, x).cleaned, d - rows @ expected, atol=1e-11)
    assert found.mse == pytest.approx(np.mean(np.abs(d - rows @ expected) ** 2))


def test_an_ill_conditioned_reference_keeps_its_digits():
    x, path = lfilter(*butter(4, 0.1), np.r_[noise(5000), np.zeros(500)]) + 1e-6 * noise(5500, 2), noise(24, 1)
    np.testing.assert_allclose(wiener(lfilter(path, 1, x), x, 24).weights, path, atol=1e-8)


@pytest.mark.parametrize("taps", [16, 200])
@pytest.mark.parametrize("kind", ["tone", "twice", "silent", "units", "constant"])
def test_singular_references_reach_the_least_error(kind, taps):
    x, tone = noise(3000), np.sin(0.17 * np.arange(3000))
    x = {"tone": tone, "twice": np.c_[x, 3 * x], "silent": np.c_[0 * x, x], "units": np.c_[x, tone], "constant": x**0}[
        kind
    ]
    rows = design(x, taps)
    d = rows @ noise(rows.shape[1], 1) + noise(3000, 2)
    found = wiener(d, x * ([1e-40, 1e40] if kind == "units" else 1), taps)
    assert found.mse == pytest.approx(np.mean((d - rows @ np.linalg.lstsq(rows, d)[0]) ** 2), rel=1e-9)


def test_a_silent_reference_leaves_the_primary_unchanged():
    d, x = noise(100), np.zeros(100)
    np.testing.assert_array_equal(wiener(d, x, 16).process(d, x).cleaned, d)


def test_integer_samples_and_a_late_reference():
    x = (noise(4020) * 3000).astype(np.int16)
    found = wiener(x[20:], x[:-20], 64, lookahead=32)
    assert found.lags[found.weights.argmax()] == -20
    assert found.weights.max() == pytest.approx(1, abs=1e-3)


def test_memory_does_not_grow_with_rows_times_taps():
    x = noise(300_000)
    wiener(x[:600], x[:600], 256)
    tracemalloc.start()
    wiener(x, x, 256)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * x.nbytes


@pytest.mark.parametrize("pole", [0.8, 0.6 + 0.5j])
def test_known_correlations_against_levinson(pole):
    auto, cross = pole ** np.arange(12), noise(12)
    found, expected = wiener_from_correlations(auto, cross, 500), solve_toeplitz(auto, cross)
    np.testing.assert_allclose(found.weights, expected, atol=1e-12)
    assert found.mse == pytest.approx(500 - (cross @ expected).real)
    assert np.isnan(wiener_from_correlations(auto, cross).mse)


def test_known_correlations_of_several_references_give_the_path():
    x, path = noise((200, 2), 0, True), noise((3, 2), 1, True)
    x[:, 1] += np.roll(x[:, 0], 1)
    d = sum(np.roll(x, k - 1, axis=0) @ path[k] for k in range(3))  # periodic signals are exactly stationary
    auto = [x.T @ np.roll(x, k, axis=0).conj() for k in range(3)]
    cross = [d @ np.roll(x, k - 1, axis=0).conj() for k in range(3)]
    np.testing.assert_allclose(wiener_from_correlations(auto, cross, lookahead=1).weights, path, atol=1e-12)


@pytest.mark.parametrize("taps", [8, 300, 1500])
@pytest.mark.parametrize("frequency", [0.003, 0.17, 2.9])
def test_the_known_correlations_of_a_tone_cancel_it(taps, frequency):
    angles = frequency * np.arange(taps)
    found = wiener_from_correlations(np.cos(angles) / 2, np.cos(angles + 1) / 2, 0.5)
    assert found.weights @ np.exp(-1j * angles) == pytest.approx(np.exp(1j))
    assert found.mse == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: wiener(noise(9000), noise(9000), 5000), "4,096"),
        (lambda: wiener([1, 2], [1, 2], 3), "fewer taps"),
        (lambda: wiener([1, 2], [1, 2], 2, lookahead=2), "lookahead"),
        (lambda: wiener([1, 2], [1, 3], 1).process([1], [[1, 2]]), "1 reference"),
        (lambda: wiener_from_correlations([1, 2], [1, 0]), "semidefinite"),
        (lambda: wiener_from_correlations([1, 1, 0], [1, 1, 0]), "semidefinite"),
        (lambda: wiener_from_correlations([1, 1], [1, 0]), "singular"),
        (lambda: wiener_from_correlations([1, 0], [1, 0], 0.5), "power"),
        (lambda: wiener_from_correlations([1, 0], [1]), "shapes"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(lw.LeastwiseError, match=message):
        call()


@pytest.mark.parametrize(("block", "lookahead"), [(1, 0), (160, 0), (7, 20)])
def test_a_stream_gives_the_whole_recordings_output(block, lookahead):
    x = noise((1000, 2))
    d, found = noise(1000, 1), wiener(noise(1000, 1), x, 32, lookahead=lookahead)
    stream = found.stream()
    cleaned = np.concatenate(
        [stream.process(d[i : i + block], x[i : i + block]).cleaned for i in range(0, 1000, block)]
    )
    expected = design(x, 32, lookahead) @ found.weights.ravel()
    np.testing.assert_allclose(cleaned[stream.delay :], (d - expected)[: 1000 - lookahead], atol=1e-12)
    np.testing.assert_allclose(found.apply(x), expected, atol=1e-12)


def test_blocks_given_as_whole_recordings_get_a_warning():
    x = noise(800)
    found = wiener(noise(800, 1), x, 32)
    with pytest.warns(lw.LeastwiseWarning, match="stream"):
        [found.process(block, block) for block in x.reshape(-1, 160)]
