"""The vector arithmetic of the bands' filters, against the textbook Kalman filter in float64."""

import numpy as np
import pytest

from leastwise.numerics.jit import kernel
from leastwise.signal.live.bands import LATEST, band_filter, by_band, correct, hear, predict
from leastwise.signal.live.framing import Framing


@kernel
def run(own, primaries, references, noise, doubts):
    estimates, learning = np.zeros((1, len(noise)), np.complex64), np.ones_like(own.taps)
    for frame in range(len(primaries)):
        hear(own, frame, references[frame])
        predict(own, (frame + 1) * references.shape[1], learning, estimates, doubts[frame])
        correct(own, learning, primaries[frame] - estimates[0], doubts[frame], noise)


@pytest.mark.parametrize("count", [1, 3])
def test_each_band_is_a_kalman_filter(count):
    rng, framing, frames = np.random.default_rng(count), Framing(4000, count), 200
    spectra = rng.normal(size=(frames, 1 + count, framing.bands, 2)).astype(np.float32).view(np.complex64)[..., 0]
    prior = (rng.uniform(0.01, 0.1, framing.used.shape) * framing.used).astype(np.float32)
    noise, doubts = rng.uniform(0.5, 2, framing.bands).astype(np.float32), np.zeros((frames, framing.bands), np.float32)
    own = band_filter(framing, prior)
    run(own, spectra[:, 0].copy(), spectra[:, 1:].copy(), noise, doubts)
    found = by_band(own.weights[LATEST, :, :, 0] + 1j * own.weights[LATEST, :, :, 1], framing.bands)

    channels = 1 + np.arange(len(framing.lags)) % count
    for band in (0, 15, 16, framing.bands - 1):
        weights, cov = np.zeros(len(prior), complex), np.diag(prior[:, band]).astype(complex)
        for frame in range(frames):
            row = np.where(frame >= framing.lags, spectra[frame - framing.lags, channels, band], 0)
            doubt = (row @ cov @ row.conj()).real
            gain = cov @ row.conj() / (doubt + noise[band])
            weights, cov = weights + gain * (spectra[frame, 0, band] - row @ weights), cov - np.outer(gain, row @ cov)
            assert doubts[frame, band] == pytest.approx(doubt, rel=1e-4)
        np.testing.assert_allclose(found[:, band], weights, atol=1e-5)
