"""Judging estimates of the echo, frame by frame. Bands are weighted by their noise, so double talk counts little."""

import math

import numpy as np

from leastwise.numerics.jit import kernel
from leastwise.signal.live.bands import Bands
from leastwise.signal.live.path import Estimate

_BLEND_MEMORY, _BLEND_REACH = 0.95, 8  # from frame to frame, and the bands on each side that are pooled
_BLEND_PULL = 0.2  # the evidence that the starting share counts for
_CHANGE_MEMORY, _SURENESS = 0.86, 8.5  # from frame to frame, and the standard errors at which a slope is a change
_CHANGE_SLOPE = 0.15  # a frame with a steeper one counts as after the change
_MUCH_LOUDER = 3.0  # a slope
_DISTRUST = 180.0  # a band counts little until its echo is this many times its doubt, for ignorance also has a slope


class Blend:
    """In each band, the share of a correction that has lately done most good: a regression, kept within 0 and 1."""

    def __init__(self, bands: int, start: float, favour: float = 1.0) -> None:
        """The shares begin at `start`, and are multiplied by `favour`."""
        self._sums, self._start, self._favour = np.zeros((2, bands)), start, favour

    def shares(self, error: Bands, correction: Bands, noise: Bands) -> Bands:
        """How much of the correction to take from the error."""
        return _shares(self._sums, error, correction, noise, self._start, self._favour)

    def forget(self) -> None:
        self._sums[:] = 0.0

    def reverse(self) -> None:
        """From now on the corrected error is the error, and the correction leads back."""
        self._sums[0] = self._sums[1] - self._sums[0]


@kernel
def _shares(sums: Bands, error: Bands, correction: Bands, noise: Bands, start: float, favour: float) -> Bands:
    bands = len(error)
    shares, running = np.empty(bands, np.float32), np.zeros((2, bands + 1))
    for k in range(bands):
        power = np.float64(correction[k].real ** 2 + correction[k].imag ** 2)
        weight = 1 / (noise[k] + 1e-2 * power)
        sums[0, k] = _BLEND_MEMORY * sums[0, k] + (error[k] * correction[k].conjugate()).real * weight + 1e-30
        sums[1, k] = _BLEND_MEMORY * sums[1, k] + power * weight + 1e-30
        running[0, k + 1], running[1, k + 1] = running[0, k] + sums[0, k], running[1, k] + sums[1, k]
    for k in range(bands):
        low, high = max(k - _BLEND_REACH, 0), min(k + _BLEND_REACH + 1, bands)
        product, power = running[0, high] - running[0, low], running[1, high] - running[1, low]
        shares[k] = min(max(favour * (product + _BLEND_PULL * start) / (power + _BLEND_PULL), 0.0), 1.0)
    return shares


class ChangeDetector:
    """When the path changes, the error contains the old estimate. A voice does not, however loud it is.

    Attributes:
        frames: How many of the last frames look as if they came after a new or fainter path, by a cumulative sum.
    """

    def __init__(self) -> None:
        self._product = self._power = self._variance = self._run = self._latest = 0.0
        self.frames = 0

    def add(self, error: Bands, estimate: Estimate) -> None:
        product, power, variance = _products(error, estimate.foreseen, estimate.noise, estimate.doubt)
        self._product = _CHANGE_MEMORY * self._product + product
        self._power = _CHANGE_MEMORY * self._power + power
        self._variance = _CHANGE_MEMORY**2 * self._variance + variance
        self._latest = product / power if power else 0.0
        self._run = max(self._run - product - _CHANGE_SLOPE * power, 0.0)
        self.frames = self.frames + 1 if self._run else 0

    def slope(self) -> float:
        """Of the error on the estimate: 0 without a change, about -1 for a new path, and positive for a louder echo."""
        slope = self._product / self._power if self._power else 0.0
        least = 1.0  # of the variance
        if slope > _MUCH_LOUDER:  # the terms since the change are then tiny, and those before it still weigh most
            slope, least = max(slope, self._latest), 0.0
        return slope if abs(self._product) > _SURENESS * math.sqrt(self._variance + least) else 0.0


@kernel
def _products(error: Bands, estimate: Bands, noise: Bands, doubt: Bands) -> tuple[float, float, float]:
    product, power, variance = 0.0, 0.0, 0.0
    for k in range(len(error)):
        echo = estimate[k].real ** 2 + estimate[k].imag ** 2
        weight = 1 / (noise[k] + _DISTRUST * doubt[k] + echo / 4)  # or the bands that still fit would decide alone
        term = (error[k] * estimate[k].conjugate()).real * weight
        product, power, variance = product + term, power + echo * weight, variance + term**2
    return product, power, variance


@kernel
def advantage(before: Bands, after: Bands, noise: Bands, emphasis: Bands) -> float:
    """The mean over bands of the logarithm of one error's power over another's."""
    total = 0.0
    for k in range(len(before)):
        floor = 0.3 * noise[k]
        ratio = (before[k].real ** 2 + before[k].imag ** 2 + floor) / (after[k].real ** 2 + after[k].imag ** 2 + floor)
        total += emphasis[k] * math.log(ratio)
    return total
