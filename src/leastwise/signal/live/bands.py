"""A small Kalman filter in each band of frequency, with a full covariance across the band's weights.

Bands are the last axis of every array, and the kernels hold real and imaginary parts apart, so that one instruction
works on many bands.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from leastwise.numerics.extended import Indices
from leastwise.numerics.jit import inlined, kernel

Bands = NDArray[Any]  # float32 or complex64

TINY = np.float32(1e-20)  # a power that is nothing, in signals scaled to about one
_SUREST = np.float32(1e-3)  # the most that one frame may shrink a variance by: float32 could make it negative


class BandFilter:
    """Estimates the weights in target = sum(weights * regressors) + noise, for each band by itself."""

    def __init__(self, variances: Bands, widths: Indices) -> None:
        """Row i of the weights is zero beyond its first widths[i] bands. The widths must not grow."""
        (taps, bands), self._widths = variances.shape, widths
        self.weights = np.zeros((taps, bands), np.complex64)
        self._cov = np.zeros((taps * (taps + 1) // 2, 2, bands), np.float32)  # the lower triangle, row by row
        self._diagonal = np.cumsum(np.arange(1, taps + 1)) - 1
        self._gain, self._parts = np.zeros((2, taps, 2, bands), np.float32)
        self.loosen(variances)

    @property
    def variances(self) -> Bands:
        return self._cov[self._diagonal, 0]

    def loosen(self, variances: Bands) -> None:
        """Let each weight take a random step of this variance."""
        _add_diagonal(self._cov, variances.astype(np.float32, copy=False))

    def shrink(self, factor: float) -> None:
        self.weights *= np.float32(factor)
        self._cov *= np.float32(factor**2)

    def predict(self, regressors: Bands) -> tuple[Bands, Bands]:
        """The estimate of the target, and the variance that it has from the weights' doubt."""
        bands = self.weights.shape[1]
        estimate, doubt = np.zeros(bands, np.complex64), np.zeros(bands, np.float32)
        _predict(self._cov, self._widths, self.weights, regressors, self._parts, self._gain, estimate, doubt)
        return estimate, doubt

    def correct(self, error: Bands, doubt: Bands, noise: Bands) -> None:
        """Learn from the error of the last prediction."""
        _correct(self._cov, self._widths, self.weights, self._gain, error, doubt, noise)


@kernel
def _add_diagonal(cov: Bands, variances: Bands) -> None:
    for i in range(len(variances)):
        own = cov[i * (i + 3) // 2, 0]
        for k in range(len(own)):
            own[k] = abs(own[k]) + variances[i, k]


@kernel
def _predict(
    cov: Bands, widths: Indices, weights: Bands, regressors: Bands, x: Bands, gain: Bands, estimate: Bands, doubt: Bands
) -> None:
    """Also leaves the covariance times the regressors' conjugate in `gain`."""
    taps, bands = weights.shape
    for i in range(taps):
        own = cov[i * (i + 3) // 2, 0]
        for k in range(widths[i]):
            x[i, 0, k], x[i, 1, k] = regressors[i, k].real, -regressors[i, k].imag
        for k in range(bands):
            estimate[k] += weights[i, k] * regressors[i, k]
        for k in range(bands):
            gain[i, 0, k], gain[i, 1, k] = own[k] * x[i, 0, k], own[k] * x[i, 1, k]
        for j in range(i):
            entry = cov[i * (i + 1) // 2 + j]
            _add_product(gain[i], entry, x[j], np.float32(1), widths[i])
            _add_product(gain[j], entry, x[i], np.float32(-1), widths[i])
    for i in range(taps):
        for k in range(bands):
            doubt[k] += x[i, 0, k] * gain[i, 0, k] + x[i, 1, k] * gain[i, 1, k]
    for k in range(bands):
        if not doubt[k] > 0:
            doubt[k] = 0
            for i in range(taps):
                gain[i, 0, k] = gain[i, 1, k] = 0


@kernel
def _correct(
    cov: Bands, widths: Indices, weights: Bands, gain: Bands, error: Bands, doubt: Bands, noise: Bands
) -> None:
    taps, bands = weights.shape
    scaled, precision = np.empty((2, bands), np.float32), np.empty(bands, np.float32)
    for k in range(bands):
        precision[k] = 1 / (doubt[k] + max(noise[k], _SUREST * doubt[k]) + TINY)
    for i in range(taps):
        for k in range(bands):
            scaled[0, k], scaled[1, k] = -gain[i, 0, k] * precision[k], -gain[i, 1, k] * precision[k]
        for k in range(bands):
            weights[i, k] -= np.complex64(complex(scaled[0, k], scaled[1, k])) * error[k]
        for j in range(i + 1):
            _add_product(cov[i * (i + 1) // 2 + j], gain[j], scaled, np.float32(-1), widths[i])


def _add_product(total: Bands, a: Bands, b: Bands, sign: np.float32, width: int) -> None:
    """Add a times b or, with a sign of -1, a's conjugate times b."""
    for k in range(width):
        a_real, a_imag, b_real, b_imag = a[0, k], sign * a[1, k], b[0, k], b[1, k]
        total[0, k] = total[0, k] + a_real * b_real - a_imag * b_imag
        total[1, k] = total[1, k] + a_real * b_imag + a_imag * b_real


inlined(_add_product, "contract")
