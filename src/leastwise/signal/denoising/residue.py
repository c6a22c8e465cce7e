"""What a fixed filter leaves: paths that wander, ringing beyond its ends, and moments where it does harm."""

from collections.abc import Sequence

import numpy as np
from scipy import fft, ndimage

from leastwise.signal.denoising.changes import Piece
from leastwise.signal.denoising.frames import Array, Frames, power, power_of_two, smoothed
from leastwise.signal.denoising.weighted import WeightedRegression

_NEAR, _BAND = 6, 65  # the frames each way, and the frequencies, from which a wandering gain is judged
_WORTHWHILE = 0.3  # dB
_TOWERING = 2
_LOUDER = 4  # the most by which a moment's power may grow


def finished(problem: WeightedRegression, estimate: Array, pieces: Sequence[Piece]) -> Array:
    estimate = estimate + _wander(problem, estimate)
    for start, stop, fir in pieces:
        if fir.taps.shape[1] >= 8 * problem.frames.size:
            estimate[start:stop] += _ringing(problem.part(start, stop), estimate[start:stop], fir.taps)
    return estimate


def _around(cells: Array) -> Array:
    """Sums over nearby cells, without the frames that overlap the cell's own, so that none explains itself."""
    nearby = np.abs(np.arange(-_NEAR, _NEAR + 1)) > 1
    sums = ndimage.convolve1d(cells, nearby.astype(np.float32), axis=0, mode="constant")
    return ndimage.uniform_filter1d(sums, _BAND, axis=1, mode="constant")


def _wander(problem: WeightedRegression, estimate: Array) -> Array:
    """Lets the estimate's gain and phase follow the neighbouring frames, while that lowers the residual."""
    noise, left = problem.frames.spectra(estimate), problem.left(estimate)
    residual = left
    for _ in range(3):
        weights = problem.weights(residual, problem.rows)
        gains = _around(weights * residual * noise.conj()) / (np.abs(_around(weights * power(noise))) + 1)
        if problem.gain(residual, residual - gains * noise, problem.rows) < _WORTHWHILE:
            break
        residual = residual - gains * noise
    return problem.frames.joined(left - residual, problem.length)


def _ringing(problem: WeightedRegression, estimate: Array, taps: Array) -> Array:
    """The whistle left where the references are deaf to a narrow band, and the filter would ring for seconds."""
    fine = Frames(power_of_two(32 * problem.frames.size, 8, problem.length / 8))
    spectra = fine.spectra(problem.primary - estimate)
    cells = power(spectra)

    def standing_out(levels: Array) -> Array:
        return levels / (ndimage.median_filter(levels, 65, mode="mirror") + 1e-30)

    heard = standing_out(power(fine.spectra(problem.gram.references)[:, 1:-2]).sum(axis=(0, 1)))
    response = power(fft.rfft(taps, 8 * fine.size)).sum(axis=0)[::8]
    deaf = ndimage.maximum_filter1d(heard < 0.3, 3) & (standing_out(response) > 8)
    deaf &= power(fine.spectra(problem.primary)).sum(axis=0) > 1.5 * cells.sum(axis=0)  # or else it is a wanted tone
    # Moment by moment, only what towers over the frequencies beside it: the wanted signal is broader.
    bins, share = np.flatnonzero(ndimage.maximum_filter1d(deaf, 7)), np.zeros(spectra.shape, np.float32)
    beside = np.clip(bins[:, None] + np.r_[-12:-3, 4:13], 0, len(deaf) - 1)
    background = cells[:, beside].mean(axis=2)
    share[:, bins] = np.maximum(1 - _TOWERING * background / (cells[:, bins] + 1e-30), 0)
    return fine.joined(spectra * share, problem.length)


def safe_share(problem: WeightedRegression, estimate: Array) -> Array:
    """1, except where the estimate would make the output much louder, as when the reference is knocked."""
    frames = problem.frames
    before, after = (
        smoothed((frames.cut(one * problem.usable) ** 2).sum(axis=1, keepdims=True))[:, 0]
        for one in (problem.primary, problem.primary - estimate)
    )
    safe = ndimage.minimum_filter1d(after <= _LOUDER * before, 3)
    return np.interp(np.arange(problem.length), np.arange(len(safe)) * frames.hop, safe)
