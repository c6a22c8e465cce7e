"""Puts the references on the primary's clock, one stretch of the recording at a time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from leastwise.signal.denoising.drift import Coherence
from leastwise.signal.denoising.frames import Array, Frames, power_of_two
from leastwise.signal.denoising.lag import MOST_DRIFT, find_lag
from leastwise.signal.denoising.length import held_out
from leastwise.signal.denoising.tracks import Track
from leastwise.signal.denoising.weighted import WeightedRegression

_FRAME = 0.032  # seconds
_MOST_LAG = 1.1  # seconds
_MOST_SAMPLES = 2**19  # the limit of a lag, whatever the rate
_MOST_REACH = 2**16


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
        # A muted primary says nothing about the path, and stays as it is.
        run = self.frames.size + 1
        still = ndimage.minimum_filter1d(centred, run) == ndimage.maximum_filter1d(centred, run)
        self.live: Array = ~ndimage.maximum_filter1d(still, run)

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

    def regression(self, clocks: Sequence[Clock]) -> tuple[WeightedRegression, Array, Array]:
        """With the scale and the mean that were taken out of each reference."""
        count, rows, scales, means = self.length + 2 * self.reach, [], [], []
        covered = np.zeros(self.length, bool)
        for index, (track, clock) in enumerate(zip(self.references, clocks, strict=True)):
            step = 1 + clock.drift
            values, mean = track.at(self.start + clock.lag - self.reach * step, step, count)
            instants = self.start + clock.lag + step * np.arange(self.length)
            covered |= (instants > -1) & (instants < track.length)
            if self.leaks:
                values -= self.leaks[index].at(self.start + clock.lag - clock.slip - self.reach, 1, count)[0]
            row, scale = unit(values)
            rows.append(row)
            scales.append(scale)
            means.append(mean)
        held = held_out(self.length, self.frames)
        problem = WeightedRegression(self.primary, np.array(rows), covered & self.live, held, self.frames)
        return problem, np.array(scales), np.array(means)
