"""Finds how fast a reference's clock runs against the primary's: first by search, then by minimising the residual."""

from collections.abc import Sequence

import numpy as np
from scipy import fft

from leastwise.signal.denoising.frames import Array, Frames, flattened, power
from leastwise.signal.denoising.lag import MOST_DRIFT
from leastwise.signal.denoising.weighted import Filter, WeightedRegression

_PARTS = 4  # each is coherent by itself, so that a path that changes is not taken for drift
_CLEAR = 8  # standard deviations by which a drift must beat the expected one


class Coherence:
    """How well a reference explains the primary under each drift. They must be aligned roughly at their middles."""

    def __init__(self, primary: Array, reference: Array, frames: Frames) -> None:
        self.frames, self.length = frames, len(primary)
        ours, theirs = (flattened(frames.spectra(one)) for one in (primary, reference))
        self.cross = ours * theirs.conj()
        self.parts = np.array_split(np.arange(len(ours)), _PARTS)
        self.turning = []  # for each part, the coherence by rate of turning and frequency
        for rows in self.parts:
            scale = power(ours[rows]).sum(axis=0) * power(theirs[rows]).sum(axis=0) + 1e-20
            self.turning.append(power(fft.fft(self.cross[rows], fft.next_fast_len(8 * len(rows)), axis=0)) / scale)

    def _scores(self, drifts: Array) -> Array:
        scores, columns = np.zeros(len(drifts)), np.arange(len(self.frames.angles))
        for table in self.turning:
            places = np.outer(drifts, self.frames.angles * self.frames.hop * len(table) / (2 * np.pi))
            nearest = np.rint(places).astype(int)
            below, at, above = (table[(nearest + side) % len(table), columns] for side in (-1, 0, 1))
            off = places - nearest
            values = at + off * (above - below) / 2 + off**2 * (above + below - 2 * at) / 2
            scores -= np.log1p(-0.98 * np.clip(values, 0, 1)).sum(axis=1)
        return scores * len(self.parts[0]) / np.sqrt(4 * _PARTS * len(columns))  # in units of chance's spread

    def best(self, expected: float) -> float:
        steps = int(MOST_DRIFT * self.length / _PARTS * 2) + 4  # half a sample over a part
        drifts = np.linspace(-MOST_DRIFT, MOST_DRIFT, 2 * steps + 1)
        drifts = drifts[self._scores(drifts).argmax()] + np.linspace(-1, 1, 33) * MOST_DRIFT / steps
        scores = self._scores(np.append(drifts, expected))
        return float(drifts[scores[:-1].argmax()]) if scores.max() > scores[-1] + _CLEAR else expected

    def lag(self, drift: float) -> int:
        """What remains of the lag at the middle."""
        times = np.arange(len(self.cross)) * self.frames.hop - self.length / 2
        steady = self.cross * np.exp(-1j * np.outer(times * drift, self.frames.angles).astype(np.float32))
        peak = int(np.argmax(sum(fft.irfft(steady[rows].sum(axis=0)) ** 2 for rows in self.parts)))
        return self.frames.hop - (peak + self.frames.hop) % self.frames.size


def correction(fits: Sequence[tuple[WeightedRegression, Filter]], moved: Array) -> tuple[float, float]:
    """The Gauss-Newton step in the drift of the references that `moved` marks, and its standard error."""
    slope = curvature = 0.0
    for problem, fir in fits:
        residual = problem.residual(fir)
        weights = problem.weights(residual, problem.rows)
        noise = problem.frames.spectra(problem.estimate(Filter(fir.taps * moved[:, None], fir.ahead)))
        strength = weights * power(noise)
        times = np.arange(len(noise))[:, None] * float(problem.frames.hop)
        # A constant delay is the filter's business, so time counts from each frequency's own centre.
        turns = (times - (strength * times).sum(axis=0) / (strength.sum(axis=0) + 1e-30)) * problem.frames.angles
        slope += float(np.sum(weights * turns * (residual * noise.conj()).imag))
        curvature += float(np.sum(strength * turns**2))
    return (slope / curvature, curvature**-0.5) if curvature > 0 else (0.0, np.inf)
