"""The FIR filter that leaves the least residual, with each time-frequency cell weighted by the inverse of its power.

The wanted signal is this regression's noise. It is sparse, so the cells where it is absent say most about the filter.
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft, linalg, ndimage

from leastwise.signal.denoising.frames import Array, Frames, power, power_of_two, smoothed

_DENSE = 256  # up to this many coefficients, the matrix itself is factored, which copes better with empty bands
_RIDGE = 3e-7  # keeps a filter out of the bands that the references lack
_LOADING = 0.1  # references that nearly repeat each other would magnify what the approximation misses
_FLOOR = 1e-2  # of the residual's typical power: no cell is trusted beyond that
_AUDIBLE = 0.03  # of the same: errors far below the wanted signal matter little
# Until a fit settles, no cell is trusted beyond this share of its band's power in so many frames. Otherwise a band that
# is poorly fitted would learn only from the moments at which the reference is silent in it, and stay so.
_SPILL, _NEARBY = 0.03, 17
_SETTLED = 0.003  # of the error that estimating the coefficients leaves in any case
_MOST_STEPS = 12
_MOST_ROUNDS, _FALLING = 12, 0.8  # the share of the residual that a round leaves, if another is worth its time
_LOW = 4  # the frequencies in which a constant shows


class SpectralGram:
    """The references' spectra, and from them an approximate inverse of the weighted Gram matrix."""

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
    if count == 1:
        return _toeplitz_inverse(cross[:, 0].real.T + ridge, taps)
    # Each reference less what those before it predict is uncorrelated with them, and can be dealt with alone.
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


class Filter(NamedTuple):
    taps: Array  # references by delays
    ahead: int  # how many of them look into the reference's future

    @property
    def behind(self) -> int:
        return self.taps.shape[1] - self.ahead

    def resized(self, ahead: int, behind: int) -> "Filter":
        taps = np.zeros((len(self.taps), ahead + behind), np.float32)
        early, late = min(ahead, self.ahead), min(behind, self.behind)
        taps[:, ahead - early : ahead + late] = self.taps[:, self.ahead - early : self.ahead + late]
        return Filter(taps, ahead)


class Lagged:
    """The matrix of delayed references, as products by overlap-save. `references` has `reach` more at each end."""

    def __init__(self, references: Array, reach: int, like: Filter) -> None:
        self.length, self.taps = references.shape[1] - 2 * reach, like.taps.shape[1]
        self.size = power_of_two(4 * self.taps, 2048)
        self.hop = self.size - self.taps + 1
        self.blocks = -(-self.length // self.hop)
        padded = np.zeros((len(references), self.blocks * self.hop + self.taps - 1), np.float32)
        used = references[:, reach - like.behind + 1 : reach + self.length + like.ahead]
        padded[:, : used.shape[1]] = used
        self.spectra = fft.rfft(sliding_window_view(padded, self.size, axis=1)[:, :: self.hop])

    def times(self, taps: Array) -> Array:
        responses = fft.rfft(taps, self.size)
        total = self.spectra[0] * responses[0]
        for spectra, response in zip(self.spectra[1:], responses[1:], strict=True):
            total += spectra * response
        return fft.irfft(total)[:, self.taps - 1 :].ravel()[: self.length]

    def transposed_times(self, signal: Array) -> Array:
        blocks = np.zeros((self.blocks, self.size), np.float32)
        blocks[:, self.taps - 1 :] = np.pad(signal, (0, -self.length % self.hop)).reshape(self.blocks, -1)
        return fft.irfft((self.spectra * fft.rfft(blocks).conj()).sum(axis=1).conj())[:, : self.taps]


class WeightedRegression:
    """A stretch of the primary, and the aligned references with `reach` more samples at each end.

    Only `usable` samples count. A fifth of them is `held` out, for every choice between filters.
    """

    def __init__(self, primary: Array, references: Array, usable: Array, held: Array, frames: Frames) -> None:
        self.primary, self.references, self.usable, self.held, self.frames = primary, references, usable, held, frames
        self.length = len(primary)
        self.reach = (references.shape[1] - self.length) // 2
        self.gram = SpectralGram(references[:, self.reach : self.reach + self.length], frames)
        self.rows = frames.within(usable)  # the frames that a filter can be fitted on
        self.training = frames.within(usable & ~held)
        self.testing = frames.within(usable & held)
        self.least = 1e-12 * float(np.mean(primary**2)) * frames.size + 1e-20  # float32's own noise

    def of(self, primary: Array, references: Array) -> "WeightedRegression":
        """The same regression, of other signals."""
        return WeightedRegression(primary, references, self.usable, self.held, self.frames)

    def part(self, start: int, stop: int) -> "WeightedRegression":
        if stop - start == self.length:
            return self
        span, references = slice(start, stop), self.references[:, start : stop + 2 * self.reach]
        return WeightedRegression(self.primary[span], references, self.usable[span], self.held[span], self.frames)

    def nothing(self) -> Filter:
        return Filter(np.zeros((len(self.references), 1), np.float32), 0)

    def estimate(self, fir: Filter) -> Array:
        return Lagged(self.references, self.reach, fir).times(fir.taps)

    def residual(self, fir: Filter) -> Array:
        return self.left(self.estimate(fir))

    def left(self, estimate: Array | float) -> Array:
        """The spectra of what an estimate leaves, about its baseline. For pulses, that is not their mean."""
        residual = self.primary - estimate
        return self.frames.spectra(residual - np.median(residual[:: 1 + 2 * (self.length // 8192)]))

    def typical(self, cells: Array) -> float:
        """The power of a cell, unmoved by a few loud frames."""
        levels = cells[self.rows].mean(axis=1)
        return float(np.minimum(levels, np.quantile(levels, 0.9)).mean()) if len(levels) else 0.0

    def weights(self, residual: Array, rows: Array, settled: bool = True) -> Array:
        cells = smoothed(power(residual))
        if not settled:
            cells += _SPILL * ndimage.uniform_filter1d(cells, _NEARBY, axis=0).clip(0)
        return rows[:, None] / (cells + np.float32(_FLOOR * self.typical(cells) + self.least))

    def gain(self, before: Array, after: Array, rows: Array) -> float:
        """The mean fall in dB of these frames' cells, from one residual to another."""
        floor = _AUDIBLE * min(self.typical(power(before)), self.typical(power(after))) + self.least
        old, new = (smoothed(power(residual[rows])) + floor for residual in (before, after))
        return 10 * float(np.log10(old / new).mean(dtype=np.float64))

    def fit(self, start: Filter, rows: Array, rounds: int) -> Filter:
        """Improve on `start`, using these frames. Each round takes its weights from the residual so far, and more
        rounds follow while that falls quickly."""
        lagged, taps, level = Lagged(self.references, self.reach, start), start.taps, np.inf
        for done in range(_MOST_ROUNDS):
            residual = self.left(lagged.times(taps))
            before, level = level, float(power(residual[rows]).sum())
            settled = level >= _FALLING * before
            if settled and done >= rounds:
                break
            taps = taps + self._step(lagged, taps, residual, self.weights(residual, rows, settled))
        return Filter(taps, start.ahead)

    def solve(self, start: Filter, weights: Array) -> Filter:
        """Improve on `start`, with these weights for the cells."""
        lagged, taps = Lagged(self.references, self.reach, start), start.taps
        return Filter(taps + self._step(lagged, taps, self.left(lagged.times(taps)), weights), start.ahead)

    def _step(self, lagged: Lagged, taps: Array, residual: Array, weights: Array) -> Array:
        """Preconditioned conjugate gradients, with an intercept projected out."""
        constant = fft.rfft(self.frames.window)[:_LOW]
        pull, twice = weights[:, :_LOW] * constant, np.minimum(np.arange(1, len(constant) + 1), 2)
        inertia = float((pull * constant.conj()).real.sum(axis=0) @ twice) + 1e-30

        def back(spectra: Array) -> Array:
            weighted = spectra * weights
            intercept = float((weighted[:, :_LOW] * constant.conj()).real.sum(axis=0) @ twice) / inertia
            weighted[:, :_LOW] -= intercept * pull
            return lagged.transposed_times(self.frames.joined(weighted, self.length))

        precondition, ridge = self.gram.inverse(weights, lagged.taps)
        gradient = back(residual) - ridge * taps
        step, direction, before = np.zeros_like(gradient), np.zeros_like(gradient), np.inf
        for _ in range(_MOST_STEPS):
            guess = precondition(gradient)
            size = float(np.sum(gradient * guess))
            if not size > _SETTLED * step.size / self.frames.hop:
                break
            direction = guess + size / before * direction
            image = back(self.frames.spectra(lagged.times(direction))) + ridge * direction
            curvature = float(np.sum(direction * image))
            if not curvature > 0:
                break
            step += size / curvature * direction
            gradient -= size / curvature * image
            before = size
        return step
