"""Puts the references on the primary's clock: finds their lag and their drift, one stretch at a time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage

from leastwise.signal.denoising.frames import Array, Frames, flattened, power, power_of_two
from leastwise.signal.denoising.length import held_out
from leastwise.signal.denoising.tracks import Track
from leastwise.signal.denoising.weighted import Filter, WeightedRegression
from leastwise.signal.normal_equations import correlate

MOST_DRIFT = 330e-6  # a little over what is promised
_CLEAR_PEAK = 9  # robust standard deviations by which a peak must stand out
_LOYALTY = 0.2  # the handicap of the farthest lag: of a periodic signal's equal peaks, the nearest wins
_PARTS = 4  # each is coherent by itself, so that a path that changes is not taken for drift
_CLEAR = 8  # standard deviations by which a drift must beat the expected one
_FRAME = 0.032  # seconds
_MOST_LAG = 1.1  # seconds
_MOST_SAMPLES = 2**19  # the limit of a lag, whatever the rate
_MOST_REACH = 2**16


def find_lag(primary: Array, reference: Array, frames: Frames) -> int | None:
    """The lag at the middle of `primary`, if one stands out. The reference has the range to search at each end."""
    length = len(primary)
    most = (len(reference) - length) // 2
    ours, theirs = (frames.joined(flattened(frames.spectra(one)), len(one))[:, None] for one in (primary, reference))
    # Drift smears a long correlation. So short ones are squared, and added along every line that drift could draw.
    block = max(-(-length // 16), min(length, 2048))
    width = 1 + 2 * int(block * MOST_DRIFT / 2)
    bins = (2 * most + 1) // width
    starts = np.arange(0, length, block)
    energies = np.empty((len(starts), bins))
    for energy, start in zip(energies, starts, strict=True):
        sums = correlate(ours[start : start + block], theirs[start : start + block + 2 * most], -2 * most, 2 * most + 1)
        energy[:] = (sums[::-1, 0, 0][: bins * width] ** 2).reshape(bins, width).sum(axis=1)
    steps = int(length * MOST_DRIFT / width / 2) + 1
    places = (starts + block / 2) / length * 2 - 1
    totals = np.zeros(bins)
    for step in range(-steps, steps + 1):
        line = sum(np.roll(energy, -round(step * place)) for energy, place in zip(energies, places, strict=True))
        totals = np.maximum(totals, line)
    lags, heights = np.arange(bins) * width + width // 2 - most, np.sqrt(totals)
    best = np.argmax(heights * (1 - _LOYALTY * np.abs(lags) / most))
    others = heights[heights > 1e-3 * heights[best]]  # not those at which the signals do not even overlap
    if not len(others):
        return None
    middle, upper = np.quantile(others, [0.5, 0.84])
    return int(lags[best]) if heights[best] > middle + _CLEAR_PEAK * (upper - middle) else None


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
            values = table[np.rint(places).astype(int) % len(table), columns]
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


@dataclass(frozen=True)
class Clock:
    """Sample `start + n` of the primary is at `start + lag + n * (1 + drift)` in a reference."""

    start: int = 0
    lag: float = 0.0
    drift: float = 0.0
    slip: float = 0.0  # the part of the lag that drift has built up
    found: bool = False

    def moved(self, start: int) -> "Clock":
        gained = self.drift * (start - self.start)
        return replace(self, start=start, lag=self.lag + gained, slip=self.slip + gained)

    def turned(self, drift: float, middle: float) -> "Clock":
        """With another drift, and the same lag `middle` samples on. Without drift, nothing need be interpolated."""
        lag = self.lag + (self.drift - drift) * middle
        return replace(self, lag=lag if drift else round(lag), drift=drift)


def unit(values: Array) -> tuple[Array, float]:
    """As float32 of rms 1, and the scale that was taken out."""
    peak = float(np.abs(values).max())
    scale = peak * float(np.sqrt(np.mean((values / peak) ** 2))) if peak else 1.0
    return (values / scale).astype(np.float32), scale


class Alignment(NamedTuple):
    """The references laid beside a stretch of the primary, by these clocks."""

    clocks: Sequence[Clock]
    problem: WeightedRegression
    scales: Array  # that were taken out of each reference
    means: Array  # likewise


class Stretch:
    """Part of the primary, and how to lay the references beside it."""

    def __init__(
        self, primary: Track, references: Sequence[Track], leaks: Sequence[Track], start: int, stop: int
    ) -> None:
        self.references, self.leaks, self.start, self.length = references, leaks, start, stop - start
        self.rate = primary.rate
        centred, self.mean = primary.centred(start, self.length)
        self.primary, self.scale = unit(centred)
        self.frames = Frames(power_of_two(max(_FRAME * self.rate, 32), 8, min(self.length / 64, 8192)))
        self.reach = power_of_two(max(self.rate, 1024), 2, min(self.length / 8, _MOST_REACH))
        self.held = held_out(self.length, self.frames)
        # A muted primary says nothing about the path, and stays as it is.
        run = self.frames.size + 1
        still = ndimage.minimum_filter1d(centred, run) == ndimage.maximum_filter1d(centred, run)
        self.live: Array = ~ndimage.maximum_filter1d(still, run) & primary.recorded(np.arange(start, stop))

    def clocks(self, expected: Sequence[Clock], drifting: bool = True) -> list[Clock]:
        """Each reference's lag and drift. Where the signals do not say, the expected ones stand."""
        most = min(_MOST_LAG * max(self.rate, 32), _MOST_SAMPLES) + MOST_DRIFT * (self.start + self.length)
        long = Frames(power_of_two(4 * self.frames.size, 8, self.length / 32))
        clocks: list[Clock] = []
        for track, clock in zip(self.references, expected, strict=True):
            clock, middle = clock.moved(self.start), self.length / 2
            lag, span = round(clock.lag + clock.drift * middle), int(min(most, max(track.length, self.length)))
            wide = unit(track.centred(self.start + lag - span, self.length + 2 * span)[0])[0]
            change = find_lag(self.primary, wide, self.frames)
            coherence = Coherence(self.primary, wide[span + (change or 0) :][: self.length], long)
            # References usually share a recorder, and so a clock.
            drift = clock.drift if clock.found else next((other.drift for other in clocks if other.found), clock.drift)
            drift = coherence.best(drift) if drifting else 0.0
            if change is not None:
                clock = replace(clock, lag=lag + change + coherence.lag(drift), drift=0.0, found=True)
            clocks.append(clock.turned(drift, middle))
        return clocks

    def begun(self, clocks: Sequence[Clock]) -> Array:
        """Which of the aligned samples of each reference lie at or after its start."""
        steps = np.arange(-self.reach, self.length + self.reach)
        return np.array([self.start + clock.lag + (1 + clock.drift) * steps > -0.5 for clock in clocks])

    def aligned(self, clocks: Sequence[Clock], primary: Array) -> Alignment:
        """`primary` is the stretch's own, less anything that the fit should not see."""
        count, rows, scales, means = self.length + 2 * self.reach, [], [], []
        covered = np.zeros(self.length, bool)
        for index, (track, clock) in enumerate(zip(self.references, clocks, strict=True)):
            step = 1 + clock.drift
            values, mean = track.at(self.start + clock.lag - self.reach * step, step, count)
            covered |= track.recorded(self.start + clock.lag + step * np.arange(self.length))
            if self.leaks:
                values -= self.leaks[index].at(self.start + clock.lag - clock.slip - self.reach, 1, count)[0]
            row, scale = unit(values)
            rows.append(row)
            scales.append(scale)
            means.append(mean)
        problem = WeightedRegression(primary, np.array(rows), covered & self.live, self.held, self.frames)
        return Alignment(clocks, problem, np.array(scales), np.array(means))
