import numpy as np
import pytest
from scipy.linalg import solve_toeplitz
from scipy.signal import lfilter, welch
from statsmodels.regression.linear_model import yule_walker

import leastwise as lw

NOISE = np.random.default_rng(0).normal(size=(2, 40_000))
REAL, COMPLEX = lfilter([1], [1, -1.2, 0.7], NOISE[0]), lfilter([1], [1, -0.8j], NOISE[0] + 1j * NOISE[1])


def test_against_yule_walker():
    found, peer = (
        lw.signal.linear_prediction(REAL[:300] + 2048, 5),
        yule_walker(REAL[:300], 5, "mle", result_object=True),
    )
    assert (*found.coef, found.variance) == pytest.approx((*peer[0], peer[1] ** 2), rel=1e-9)
    x = COMPLEX[:200]
    lags = np.correlate(x, x, "full")[199:]
    np.testing.assert_allclose(
        lw.signal.linear_prediction(x, 3, centre=False).coef, solve_toeplitz(lags[:3], lags[1:4])
    )


@pytest.mark.parametrize("order", [1, 4])
@pytest.mark.parametrize("x", [REAL[:50], COMPLEX[:50]])
def test_the_covariance_method_is_least_squares(x, order):
    rows = np.lib.stride_tricks.sliding_window_view(x[:-1], order)[:, ::-1]
    coef, rss, *_ = np.linalg.lstsq(rows, x[order:])
    found = lw.signal.linear_prediction(x, order, method="covariance", centre=False)
    assert (*found.coef, found.variance) == pytest.approx((*coef, rss[0] / len(rows)), rel=1e-10)
    np.testing.assert_allclose(found.residuals(x)[order:], x[order:] - rows @ coef, atol=1e-10)


@pytest.mark.parametrize("x", [REAL, COMPLEX])
def test_the_spectrum_is_the_periodograms(x):
    frequencies, density = lw.signal.linear_prediction(x, 4).spectrum(rate=8000)
    at, measured = welch(x, 8000, nperseg=128, detrend=False, return_onesided=np.isrealobj(x))
    np.testing.assert_allclose(np.interp(at, frequencies, density)[1:-1], measured[1:-1], rtol=0.2)
    assert np.trapezoid(density, frequencies) == pytest.approx(x.var(), rel=1e-6)


def test_a_tone_is_continued_and_a_constant_has_no_error():
    tone = np.sin(0.3 * np.arange(60) + 1)
    found = lw.signal.linear_prediction(tone[:40], 6, method="covariance", centre=False)
    np.testing.assert_allclose(found.forecast(tone[:40], 20), tone[40:], atol=1e-8)
    flat = lw.signal.linear_prediction([0.1] * 9, 2)
    assert (*flat.coef, flat.variance, *flat.forecast([0.1])) == (0, 0, 0, 0.1)
    with pytest.raises(lw.DataError, match="lower order"):
        lw.signal.linear_prediction([1, 2, 3], 3)
