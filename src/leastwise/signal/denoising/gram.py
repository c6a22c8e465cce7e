"""Roughly the inverse of the weighted SpectralGram matrix of delayed references, from their spectra."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy import fft, linalg

from leastwise.signal.denoising.frames import Array, Frames, power, power_of_two

_DENSE = 256  # up to this many coefficients, the matrix itself is factored
_RIDGE = 3e-7  # keeps a filter out of the bands that the references lack
_LOADING = 0.1  # references that nearly repeat each other would magnify what the approximation misses


class SpectralGram:
    def __init__(self, references: Array, frames: Frames) -> None:
        self.references, self.frames = references, frames
        self._fine: dict[int, Array] = {}

    @cached_property
    def spectra(self) -> Array:
        return self.frames.spectra(self.references)

    @cached_property
    def cells(self) -> Array:
        return power(self.spectra)

    def _cross(self, size: int) -> Array:
        """Cross-spectra that resolve as much as a filter can. Cut ends would fill their notches, so those fade."""
        if size not in self._fine:
            length = self.references.shape[1]
            fade = np.clip(np.minimum(np.arange(1, length + 1), np.arange(length, 0, -1)) / min(size, length / 8), 0, 1)
            spectra = Frames(size).spectra(self.references * np.sin(np.pi / 2 * fade.astype(np.float32)) ** 2)
            spectra = spectra.astype(np.complex128)
            self._fine[size] = np.einsum("itf,jtf->fij", spectra.conj(), spectra)
        return self._fine[size]

    def inverse(self, weights: Array, taps: int) -> tuple[Callable[[Array], Array], float]:
        """The inverse as a function, and the ridge that it includes."""
        size = power_of_two(3 * taps, self.frames.size)
        # The weights change the level of each band, and leave the detail within it.
        gains = np.einsum("itf,tf->if", self.cells, weights) / (self.cells.sum(axis=1) + 1e-30)
        scales = np.sqrt([np.interp(2 * np.pi * fft.rfftfreq(size), self.frames.angles, gain) for gain in gains]).T
        cross = self._cross(size) * scales[:, :, None] * scales[:, None, :]
        ridge = _RIDGE * float(np.trace(cross.mean(axis=0)).real)
        return _inverse(cross, ridge, taps) if ridge > 0 else np.zeros_like, ridge


def _inverse(cross: Array, ridge: float, taps: int) -> Callable[[Array], Array]:
    count, size = cross.shape[1], 2 * (len(cross) - 1)
    if count * taps <= _DENSE:
        lags = np.subtract.outer(np.arange(taps), np.arange(taps))
        gram = fft.irfft(cross, axis=0)[lags].transpose(2, 0, 3, 1).reshape(count * taps, -1)
        factor = linalg.cho_factor(gram + ridge * np.eye(len(gram)))
        return lambda values: linalg.cho_solve(factor, values.ravel()).reshape(count, taps).astype(np.float32)
    # Each reference less what those before it predict is uncorrelated with them, and can be dealt with alone.
    if count == 1:
        return _toeplitz_inverse(cross[:, 0].real.T + ridge, taps)
    lower = np.linalg.cholesky(cross + (ridge + _LOADING * cross) * np.eye(count))
    diagonal = np.einsum("fii->fi", lower).real
    parting, alone = np.linalg.inv(lower / diagonal[:, None]), _toeplitz_inverse(diagonal.T**2, taps)

    def mixed(matrices: Array, values: Array) -> Array:
        return fft.irfft(np.einsum("fij,jf->if", matrices, fft.rfft(values, size)))[:, :taps].astype(np.float32)

    return lambda values: mixed(parting.conj().transpose(0, 2, 1), alone(mixed(parting, values)))


def _toeplitz_inverse(spectra: Array, taps: int) -> Callable[[Array], Array]:
    """For each row's autocorrelation, by the formula of Gohberg and Semencul. Dividing by the spectrum instead goes
    wrong at the filter's ends, and takes five times the steps where the spectrum has notches."""
    size = fft.next_fast_len(2 * taps, real=True)
    cepstra = fft.irfft(-np.log(spectra))
    cepstra[:, 0] /= 2
    cepstra[:, cepstra.shape[1] // 2 :] = 0
    whitening = fft.irfft(np.exp(fft.rfft(cepstra)))[:, : taps + 1]
    predictors = whitening * np.linspace(1, 0, taps + 1)
    # The formula is positive definite only for a predictor of minimum phase. Its first term always is.
    sound = np.abs(np.unwrap(np.angle(fft.rfft(predictors, 2 * size)))[:, -1:]) < 1
    factors = fft.rfft([predictors[:, :-1], predictors[:, :0:-1] * sound], size)

    def apply(values: Array) -> Array:
        halves = fft.irfft(factors.conj() * fft.rfft(values.astype(np.float64), size), size)[..., :taps]
        forward, backward = factors * fft.rfft(halves, size)
        return fft.irfft(forward - backward, size)[:, :taps].astype(np.float32)

    return apply
