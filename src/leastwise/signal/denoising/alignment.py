"""Puts the references on the primary's clock: finds their lag and their drift, one stretch at a time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from leastwise.signal.denoising.frames import Array, Frames, flattened, power, power_of_two
from leastwise.signal.denoising.length import held_out
from leastwise.signal.denoising.weighted import Filter, WeightedRegression
from leastwise.signal.normal_equations import correlate
from leastwise.signal.recordings.tracks import Track

MOST_DRIFT = 330e-6  # a little over what is promised
_CLEAR_PEAK = 9  # robust standard deviations by which a peak must stand out
_LOYALTY = 0.2  # the handicap of the farthest lag: of a periodic signal's equal peaks, the nearest wins
_SHARPER = 1.1  # the factor by which a drift must raise the peak
_GLITCHES, _TOWERING = 16, 5  # the most bad samples in a stretch, and their size over what the primary makes likely
_FRAME = 0.032  # seconds
_MOST_LAG = 1.1  # seconds
_MOST_SAMPLES = 2**19  # the limit of a lag, whatever the rate
_MOST_REACH = 2**16


def _line_scores(primary: Array, reference: Array, blocks: int, width: int) -> tuple[Array, Array, Array]:
    """Drifts, lags at the middle of `primary` in steps of `width`, and how well each pair of them fits. The reference
    has the range to search at each end.

    Drift smears a long correlation. So short ones are squared, and added along every line that drift could draw.
    """
    length, most = len(primary), (len(reference) - len(primary)) // 2
    block, bins = max(-(-length // blocks), min(length, 2048)), (2 * most + 1) // width
    steps = int(length / 2 * MOST_DRIFT / width) + 1  # each moves the ends by a bin
    drifts = np.linspace(-MOST_DRIFT, MOST_DRIFT, 2 * steps + 1)
    scores = np.zeros((len(drifts), bins), np.float32)
    for start in range(0, length, block):
        ours, theirs = primary[start : start + block, None], reference[start : start + block + 2 * most, None]
        sums = correlate(ours, theirs, -2 * most, 2 * most + 1)[::-1, 0, 0]
        energy = (sums[: bins * width] ** 2).reshape(-1, width).sum(axis=1)
        shifts = np.rint(drifts * (start + block / 2 - length / 2) / width).astype(int)
        scores += sliding_window_view(np.pad(energy, 2 * steps, "wrap"), bins)[2 * steps + shifts]
    return drifts, np.arange(bins) * width + width // 2 - most, scores


def find_clock(primary: Array, reference: Array, frames: Frames, expected: float) -> tuple[int, float] | None:
    """The lag at the middle of `primary` and the drift, if a lag stands out. The drift must beat the expected one."""
    primary, reference = (frames.joined(flattened(frames.spectra(one)), len(one)) for one in (primary, reference))
    smear, most = int(len(primary) * MOST_DRIFT), (len(reference) - len(primary)) // 2
    _, lags, scores = _line_scores(primary, reference, 16, 1 + smear // 32 * 2)
    heights = np.sqrt(scores.max(axis=0))
    best = np.argmax(heights * (1 - _LOYALTY * np.abs(lags) / most))
    others = heights[heights >= 1e-3 * heights[best]]  # not those at which the signals do not even overlap
    middle, upper = np.quantile(others, [0.5, 0.84])
    if heights[best] <= middle + _CLEAR_PEAK * (upper - middle):
        return None
    # The same again about that lag, to the sample.
    first, span = most + lags[best], smear + 8
    drifts, near, scores = _line_scores(primary, np.pad(reference, span)[first:][: len(primary) + 2 * span], 64, 1)
    sharpness, usual = scores.max(axis=1), np.abs(drifts - expected).argmin()
    row = sharpness.argmax() if sharpness.max() > _SHARPER * sharpness[usual] else usual
    return int(lags[best] + near[scores[row].argmax()]), expected if row == usual else float(drifts[row])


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


def _loudest(samples: Array) -> tuple[float, float]:
    """The greatest size but for a few samples, and the greatest of all."""
    sizes = np.partition(np.abs(samples), -_GLITCHES)[-_GLITCHES:]
    return float(sizes[0]), float(sizes.max())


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
        self.leaks, self.start, self.length, self.rate = leaks, start, stop - start, primary.rate
        self.centred, self.mean = primary.centred(start, self.length)
        self.primary, self.scale = unit(self.centred)
        self.frames = Frames(power_of_two(max(_FRAME * self.rate, 32), 8, min(self.length / 64, 8192)))
        self.reach = power_of_two(max(self.rate, 1024), 2, min(self.length / 8, _MOST_REACH))
        self._most_lag = min(_MOST_LAG * max(self.rate, 32), _MOST_SAMPLES)
        self.references = [self._without_glitches(track) for track in references]
        self.held = held_out(self.length, self.frames)
        # A muted primary says nothing about the path, and stays as it is.
        run = self.frames.size + 1
        still = ndimage.minimum_filter1d(self.centred, run) == ndimage.maximum_filter1d(self.centred, run)
        self.live: Array = ~ndimage.maximum_filter1d(still, run) & primary.recorded(np.arange(start, stop))

    def _without_glitches(self, reference: Track) -> Track:
        """A few samples that tower over the rest as nothing in the primary does, such as -999 for a missing one."""
        margin = round(self._most_lag) + self.reach
        first = max(self.start - margin, 0)
        if (count := min(self.start + self.length + margin, reference.length) - first) < _GLITCHES**2:
            return reference
        samples, mean = reference.centred(first, count)
        middle = float(np.median(samples[:: 1 + count // 4096]))
        (usual, peak), (our_usual, our_peak) = _loudest(samples - middle), _loudest(self.centred)
        if not (usual and our_usual) or peak <= (bound := _TOWERING * usual * our_peak / our_usual):
            return reference
        return reference.within(mean + middle - bound, mean + middle + bound)

    def clocks(self, expected: Sequence[Clock]) -> list[Clock]:
        """Each reference's lag and drift. Where the signals do not say, the expected ones stand."""
        most = self._most_lag + MOST_DRIFT * (self.start + self.length)
        clocks: list[Clock] = []
        for track, clock in zip(self.references, expected, strict=True):
            clock, middle = clock.moved(self.start), self.length / 2
            lag, span = round(clock.lag + clock.drift * middle), int(min(most, max(track.length, self.length)))
            wide = unit(track.centred(self.start + lag - span, self.length + 2 * span)[0])[0]
            # References usually share a recorder, and so a clock.
            drift = clock.drift if clock.found else next((other.drift for other in clocks if other.found), clock.drift)
            if found := find_clock(self.primary, wide, self.frames, drift):
                clock, drift = replace(clock, lag=lag + found[0], drift=0.0, found=True), found[1]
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
