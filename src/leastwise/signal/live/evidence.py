"""Judging estimates of the echo, frame by frame. Bands are weighted by their noise, so double talk counts little."""

import math

import numpy as np

from leastwise.numerics.jit import kernel
from leastwise.signal.live.bands import Bands


class Blend:
    """In each band, the share of a correction that has lately done most good: a regression, kept within 0 and 1."""

    def __init__(self, bands: int, memory: float, reach: int, start: float, favour: float = 1.0) -> None:
        """It pools `reach` bands on each side, begins at `start`, and multiplies the share by `favour`."""
        self._sums, self._settings = np.zeros((2, bands)), (memory, reach, start, favour)

    def __call__(self, error: Bands, correction: Bands, noise: Bands) -> Bands:
        """The part of the correction to take from the error."""
        return _blend(self._sums, error, correction, noise, *self._settings)

    def forget(self) -> None:
        self._sums[:] = 0.0

    def reverse(self) -> None:
        """From now on the corrected error is the error, and the correction leads back."""
        self._sums[0] = self._sums[1] - self._sums[0]


@kernel
def _blend(
    sums: Bands, error: Bands, correction: Bands, noise: Bands, memory: float, reach: int, start: float, favour: float
) -> Bands:
    bands = len(error)
    taken, running = np.empty_like(correction), np.zeros((2, bands + 1))
    for k in range(bands):
        power = np.float64(correction[k].real ** 2 + correction[k].imag ** 2)
        weight = 1 / (noise[k] + 1e-6 * power)
        sums[0, k] = memory * sums[0, k] + (error[k] * correction[k].conjugate()).real * weight + 1e-30
        sums[1, k] = memory * sums[1, k] + power * weight + 1e-30
        running[0, k + 1], running[1, k + 1] = running[0, k] + sums[0, k], running[1, k] + sums[1, k]
    for k in range(bands):
        low, high = max(k - reach, 0), min(k + reach + 1, bands)
        share = (running[0, high] - running[0, low] + 0.1 * start) / (running[1, high] - running[1, low] + 0.1)
        taken[k] = correction[k] * np.float32(min(max(favour * share, 0.0), 1.0))
    return taken


class ChangeDetector:
    """When the path changes, the error contains the old estimate. A voice does not, however loud it is."""

    def __init__(self, memory: float, sureness: float, least: float) -> None:
        """A change is a slope of the error on the estimate beyond `least`, and beyond `sureness` standard errors."""
        self._memory, self._sureness, self._least = memory, sureness, least
        self.forget()

    def forget(self) -> None:
        self._product = self._power = self._variance = 0.0

    def add(self, error: Bands, estimate: Bands, noise: Bands) -> None:
        product, power, variance = _products(error, estimate, noise)
        self._product = self._memory * self._product + product
        self._power = self._memory * self._power + power
        self._variance = self._memory**2 * self._variance + variance

    def slope(self) -> float:
        """0 without a change, about -1 for a wholly new path, and positive for a louder echo."""
        if abs(self._product) <= max(self._sureness * math.sqrt(self._variance + 1), self._least * self._power):
            return 0.0
        return self._product / self._power


@kernel
def _products(error: Bands, estimate: Bands, noise: Bands) -> tuple[float, float, float]:
    product, power, variance = 0.0, 0.0, 0.0
    for k in range(len(error)):
        echo = estimate[k].real ** 2 + estimate[k].imag ** 2
        weight = 1 / (noise[k] + 0.3 * echo)  # without the echo's part, the bands that still fit would decide alone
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
