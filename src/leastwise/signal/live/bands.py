"""The arithmetic of a Kalman filter in each band of frequency, with a full covariance across the band's taps.

In each band, primary = sum(weights * the references' past spectra) + noise. The arrays are made of the cells of
`lanes`, so that a whole group of bands is worked on at once.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from leastwise.numerics.extended import Indices
from leastwise.numerics.jit import inner
from leastwise.numerics.packing import aligned
from leastwise.numerics.simd import address
from leastwise.signal.live.framing import Framing
from leastwise.signal.live.lanes import CELL_BYTES, LANES, add_multiple, dot, downdate_and_multiply, gather, multiply

Bands = NDArray[Any]  # float32 or complex64

TINY = np.float32(1e-20)  # a power that is nothing, in signals scaled to about one
LATEST, EARLIER, AVERAGE, SAVED = range(4)  # versions of the weights: see `remember`

# Without these two, float32's errors would make the covariance indefinite, as a pure tone shows.
_LEAST_NOISE = np.float32(2e-5)  # of the doubt that there would be if the weights' errors were independent
_ROUNDING = np.float32(2e-6)  # of the prior, which `loosen` adds
_AVERAGE_PACE = np.float32(0.1)


class BandFilter(NamedTuple):
    """The filters of all the bands."""

    taps: Indices  # how many each group has
    ages: Indices  # how many spectra before the newest each tap reads
    diagonal: Indices  # by group and tap, the cell of `cov` that has the variance
    prior: Bands  # by group and tap, the variances at the start
    cov: Bands  # each group's lower triangle in turn, row by row
    weights: Bands  # by version, group and tap
    gain: Bands  # by group and tap, the covariance times the conjugates of the regressors
    pending: Bands  # by group and tap; its outer product has yet to be taken from the covariance
    past: Bands  # by group, a ring of the references' spectra
    regressors: Bands  # by tap, for the group in hand
    least_noise: Bands  # by group, in the real parts
    scratch: Bands


def band_filter(framing: Framing, variances: Bands) -> BandFilter:
    """Weights of zero, with these variances: a row for each tap and a column for each band."""
    taps, references, groups, each = framing.taps, framing.references, len(framing.taps), np.arange(len(framing.lags))
    ends = np.cumsum(taps * (taps + 1) // 2)
    ages = (framing.lags + 1) * references - 1 - each % references
    places = np.r_[0, ends[:-1]][:, None] + each * (each + 3) // 2
    diagonal = np.where(each < taps[:, None], places, ends[-1])  # taps that a group lacks share a spare cell
    shapes = (ends[-1] + 1,), (4, *diagonal.shape), diagonal.shape, diagonal.shape, (groups, ages.max() + 1)
    made = BandFilter(
        taps, ages, diagonal, by_group(variances), *(_cells(*shape) for shape in (*shapes, each.shape, (groups,), (2,)))
    )
    made.cov[diagonal, 0] = made.prior
    return made


def _cells(*shape: int) -> Bands:
    return aligned(int(np.prod(shape)), LANES).view(np.float32).reshape(*shape, 2, LANES)


def by_group(values: Bands) -> Bands:
    """From taps and bands to groups, taps and lanes."""
    taps, bands = values.shape
    padded = np.zeros((taps, -(-bands // LANES) * LANES), values.dtype)
    padded[:, :bands] = values
    return np.ascontiguousarray(padded.reshape(taps, -1, LANES).transpose(1, 0, 2))


def by_band(values: Bands, bands: int) -> Bands:
    """From groups, taps and lanes to taps and bands."""
    return values.transpose(1, 0, 2).reshape(values.shape[1], -1)[:, :bands]


@inner
def hear(own: BandFilter, frame: int, references: Bands) -> None:
    """Keep the references' spectra of this frame."""
    for channel in range(len(references)):
        place = (frame * len(references) + channel) % own.past.shape[1]
        for k in range(references.shape[1]):
            own.past[k // LANES, place, 0, k % LANES] = references[channel, k].real
            own.past[k // LANES, place, 1, k % LANES] = references[channel, k].imag


@inner
def predict(own: BandFilter, heard: int, learning: Indices, estimates: Bands, doubt: Bands) -> None:
    """After `heard` spectra, write the primary's estimate by each version of the weights.

    In the groups that are learning, also write the variance that the estimate has from the doubt about the weights.
    """
    ring, places = own.past.shape[1], np.empty(len(own.ages), np.int64)
    newest = (heard - 1) % ring
    for i in range(len(places)):
        places[i] = newest - own.ages[i] + (ring if own.ages[i] > newest else 0)
    total, regressors = own.scratch[0], address(own.regressors)
    for g in range(len(own.taps)):
        taps, first, gain = own.taps[g], g * LANES, address(own.gain[g])
        lanes = min(LANES, len(doubt) - first)
        gather((regressors, address(own.past[g]), address(places), taps))
        for version in range(len(estimates)):
            dot((address(total), address(own.weights[version, g]), regressors, taps))
            for k in range(lanes):
                estimates[version, first + k] = complex(total[0, k], total[1, k])
        if learning[g]:
            cov = address(own.cov[own.diagonal[g, 0]])
            downdate_and_multiply((cov, address(own.pending[g]), gain, regressors, taps))
            dot((address(total), gain, regressors, taps))
            for k in range(lanes):
                doubt[first + k] = max(total[0, k], np.float32(0))
            least = own.least_noise[g, 0]
            least[:] = 0
            for i in range(taps):
                variance, x = own.cov[own.diagonal[g, i], 0], own.regressors[i]
                for k in range(LANES):
                    least[k] += _LEAST_NOISE * abs(variance[k]) * (x[0, k] ** 2 + x[1, k] ** 2)


@inner
def correct(own: BandFilter, learning: Indices, error: Bands, doubt: Bands, noise: Bands) -> None:
    """Learn from the error of the last prediction. It stands for `learning` frames in each group."""
    factors = own.scratch
    for g in range(len(own.taps)):
        if not learning[g]:
            continue
        for k in range(LANES):
            band, scale, step = g * LANES + k, np.float32(0), np.complex64(0)
            if band < len(doubt) and doubt[band] > 0:
                scale = 1 / np.sqrt(doubt[band] + max(noise[band] / learning[g], own.least_noise[g, 0, k]) + TINY)
                step = scale * error[band]
            factors[0, 0, k], factors[0, 1, k], factors[1, 0, k], factors[1, 1, k] = scale, 0, step.real, step.imag
        pending = address(own.pending[g])
        multiply((pending, address(own.gain[g]), address(factors), own.taps[g]))
        add_multiple((address(own.weights[LATEST, g]), pending, address(factors) + CELL_BYTES, own.taps[g]))


@inner
def remember(own: BandFilter) -> None:
    """The EARLIER weights become those of the call before this one, and the AVERAGE follows them slowly."""
    for g in range(len(own.taps)):
        latest, saved = own.weights[LATEST, g].ravel(), own.weights[SAVED, g].ravel()
        earlier, average = own.weights[EARLIER, g].ravel(), own.weights[AVERAGE, g].ravel()
        for n in range(2 * LANES * own.taps[g]):
            average[n] += _AVERAGE_PACE * (earlier[n] - average[n])
            earlier[n], saved[n] = saved[n], latest[n]


@inner
def loosen(own: BandFilter, share: float, floor: Bands) -> None:
    """Let each weight take a random step, whose variance is this share of the weight's power plus a floor."""
    for g in range(len(own.taps)):
        for i in range(own.taps[g]):
            variance, weight = own.cov[own.diagonal[g, i], 0], own.weights[LATEST, g, i]
            for k in range(LANES):
                step = np.float32(share) * (weight[0, k] ** 2 + weight[1, k] ** 2 + floor[g, i, k])
                variance[k] = abs(variance[k]) + step + _ROUNDING * own.prior[g, i, k]
