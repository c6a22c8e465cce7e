"""Cleans a recording of any length in overlapping stretches, each with its own clocks, filters and lines."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from leastwise.numerics.threads import alone
from leastwise.signal.denoising.alignment import MOST_DRIFT, Clock, Stretch, correction
from leastwise.signal.denoising.artefacts import plain_filter
from leastwise.signal.denoising.changes import SteadyStretch, joined, split
from leastwise.signal.denoising.frames import Array
from leastwise.signal.denoising.leakage import leaked_powers
from leastwise.signal.denoising.length import choose_length, first_fit, held_out
from leastwise.signal.denoising.lines import Line, find_hum, foreign_tones, reference_lines
from leastwise.signal.denoising.residue import finished, safe_share
from leastwise.signal.denoising.tracks import Track
from leastwise.signal.denoising.weighted import Filter, WeightedRegression

_SECONDS = 20  # in a stretch
_SAMPLES = 2**15, 2**20  # and its limits
_DEPTH = 3  # how often a piece may be cut again
_CLEAR = 4  # standard errors by which a drift must be wrong
_NEGLIGIBLE = 0.002  # samples gained over a stretch


class Paths(NamedTuple):
    """How the references reached the primary in one stretch."""

    clocks: Sequence[Clock]
    pieces: Sequence[SteadyStretch]  # counted from the start of the recording, with taps in the signals' own units
    plain: bool  # whether plain least squares beat the weighted fit
    references: Array  # aligned with the primary, in any units
    leaked: Array  # see `leaked_powers`

    @property
    def helped(self) -> bool:
        return any(piece.fir.taps.any() for piece in self.pieces)


class CleanedBlock(NamedTuple):
    """Consecutive samples of the output, and how they came about."""

    start: int
    primary: Array
    cleaned: Array
    scored: Array  # which samples were held out
    before: Array  # their values less the mean
    after: Array  # and what a filter that never saw them left
    paths: Paths | None  # None without references
    lines: dict[float, Line]  # by nominal frequency


class _Fit:
    """The clocks and filters of one stretch. `estimate` is its noise, and `trial` that without the held-out samples."""

    def __init__(self, stretch: Stretch, expected: Sequence[Clock]) -> None:
        self.stretch, self.clocks = stretch, stretch.clocks(expected)
        self.problem, self.scales, self.means = stretch.regression(self.clocks)
        self.pieces = [SteadyStretch(0, stretch.length, first_fit(self.problem))]
        self._settle_drift()
        self._set_tones_aside()
        self.pieces = [SteadyStretch(0, stretch.length, choose_length(self.problem, self.pieces[0].fir))]
        self._follow_changes()
        self.trial = joined(self.problem, self.pieces)
        self._try_silent_start()
        plain = plain_filter(self.problem, self.trial, stretch.rate)
        self.plain = plain is not None
        if plain:
            self.pieces, self.trial = [SteadyStretch(0, stretch.length, plain[0])], plain[1]
        else:
            self._refit(final=True)
        self.linear = joined(self.problem, self.pieces)
        self.baseline = float(np.mean((self.problem.primary - self.trial)[self.problem.usable])) if self.helped else 0.0
        self.estimate, self.trial = (self._finished(one) for one in (self.linear, self.trial))
        if not self.helped:
            self.clocks = [clock.moved(stretch.start) for clock in expected]

    @property
    def helped(self) -> bool:
        return any(piece.fir.taps.any() for piece in self.pieces)

    def _finished(self, estimate: Array) -> Array:
        if not self.helped:
            return estimate
        estimate = estimate if self.plain else finished(self.problem, estimate, self.pieces)
        return estimate * safe_share(self.problem, estimate)

    def _set_tones_aside(self) -> None:
        """A long filter can mimic part of a steady tone, on held-out samples too, since they lie between the others."""
        problem = self.problem
        problem.tones = foreign_tones(problem.primary - joined(problem, self.pieces), problem.gram.references)
        if len(problem.tones):
            self.pieces = [SteadyStretch(0, problem.length, first_fit(problem))]

    def _refit(self, final: bool = False) -> None:
        for index, (start, stop, fir) in enumerate(self.pieces):
            if fir.taps.any():
                part = self.problem.part(start, stop)
                self.pieces[index] = SteadyStretch(
                    start, stop, part.fit(fir, part.rows if final else part.training, 2 + final)
                )

    def _try_silent_start(self) -> None:
        """The noise may have begun with the recording, and then nothing should be predicted before it."""
        old, begun = self.problem, self.stretch.begun(self.clocks)
        if not begun.all():
            new = WeightedRegression(old.primary, old.references * begun, old.usable, old.held, old.frames)
            new.tones = old.tones
            trial = joined(new, self.pieces)
            if np.sum((old.primary - trial) ** 2 - (old.primary - self.trial) ** 2) < 0:
                self.problem, self.trial = new, trial

    def _follow_changes(self) -> None:
        settled: set[tuple[int, int]] = set()
        for _ in range(_DEPTH):
            self._settle_drift()  # which a change of path misleads until it is found
            pieces = []
            for start, stop, fir in self.pieces:
                whole = [SteadyStretch(0, stop - start, fir)]
                parts = whole if (start, stop) in settled else split(self.problem.part(start, stop), fir)
                pieces += [SteadyStretch(start + first, start + last, own) for first, last, own in parts]
                settled.add((start, stop))
            if len(pieces) == len(self.pieces):
                return
            self.pieces = pieces

    def _settle_drift(self) -> None:
        """Move each clock to where the residual is least."""
        length = self.stretch.length
        for _ in range(5):
            fits = [(self.problem.part(start, stop), fir) for start, stop, fir in self.pieces]
            drifts = np.array([clock.drift for clock in self.clocks])
            better = drifts.copy()
            for drift in np.unique(drifts):
                step, error = correction(fits, drifts == drift)
                doubt = max(_CLEAR * error, _NEGLIGIBLE / length)
                if abs(drift + step) < doubt:
                    better[drifts == drift] = 0
                elif abs(step) > doubt / 2 and abs(drift + step) < 2 * MOST_DRIFT:
                    better[drifts == drift] += step
            if (better == drifts).all():
                return
            self.clocks = [clock.turned(float(new), length / 2) for clock, new in zip(self.clocks, better, strict=True)]
            tones = self.problem.tones
            self.problem, self.scales, self.means = self.stretch.regression(self.clocks)
            self.problem.tones = tones
            self._refit()

    def gains(self) -> Array:
        """What a constant in each reference becomes in the primary."""
        sums = sum(fir.taps.sum(axis=1, dtype=np.float64) * (stop - start) for start, stop, fir in self.pieces)
        return sums / self.stretch.length * self.stretch.scale / self.scales

    def paths(self, end: int) -> Paths:
        """Of the samples before `end`."""
        start, problem, units = self.stretch.start, self.problem, self.stretch.scale / self.scales
        pieces = [
            SteadyStretch(start + first, start + last, Filter(fir.taps * units[:, None], fir.ahead))
            for first, last, fir in self.pieces
            if start + first < end
        ]
        references, leaked = problem.gram.references, np.zeros(2 + len(units))
        if self.helped and not self.plain and not self.stretch.leaks:
            leaked = leaked_powers(problem.primary - self.linear, self.linear, references, problem.frames.size)
            leaked *= np.r_[self.stretch.scale, self.stretch.scale, self.scales] ** 2
        return Paths(self.clocks, pieces, self.plain, references[:, : end - start], leaked)


class _Follower:
    """Estimates the noise that the references predict, and carries their clocks and means from stretch to stretch."""

    def __init__(self, references: int) -> None:
        self.clocks = [Clock()] * references
        self.origin: Array | None = None  # the references' means when they first helped
        self.offset = 0.0

    def fit(self, stretch: Stretch) -> tuple[_Fit, Array]:
        """With the noise in the primary's units."""
        fit = _Fit(stretch, self.clocks)
        self.clocks, gains = fit.clocks, fit.gains()
        if self.origin is None and gains.any():
            # A reference's mean may be noise or only its sensor's offset. It may lessen the primary's, never add to it.
            left = stretch.mean + stretch.scale * fit.baseline
            self.origin, self.offset = fit.means, 0.0 if stretch.start else np.median([0, gains @ fit.means, left])
        noise = fit.estimate.astype(np.float64) * stretch.scale
        if self.origin is not None:
            noise += self.offset + gains @ (fit.means - self.origin)
        return fit, noise * ndimage.maximum_filter1d(fit.problem.usable, stretch.frames.size)


def cancel(
    primary: Track, references: Sequence[Track], leaks: Sequence[Track], hum: float | None
) -> Iterator[CleanedBlock]:
    size = int(np.clip(_SECONDS * primary.rate, *_SAMPLES))
    count, overlap = max(round(primary.length / size), 1), size // 20
    follower, tail = _Follower(len(references)), np.zeros(0)
    for index in range(count):
        start, end = primary.length * index // count, primary.length * (index + 1) // count
        stretch = Stretch(primary, references, leaks, start, min(end + overlap, primary.length))
        centred = stretch.primary.astype(np.float64) * stretch.scale
        noise, trial = np.zeros((2, stretch.length))
        usable, paths, sought = stretch.live, None, [hum] if hum else []
        lines: dict[float, Line] = {}
        with alone():  # the matrices are small, and BLAS's threads would only wait for each other
            if references:
                fit, noise = follower.fit(stretch)
                trial, usable, paths = fit.trial * np.float64(stretch.scale), fit.problem.usable, fit.paths(end)
                sought += reference_lines(fit.problem.gram.references, primary.rate)
            # A line may be too weak for the filter's frames to show, or may wander where its reference does not.
            for nominal in sought:
                left = (centred - noise + noise.mean()) / stretch.scale
                if found := find_hum(left, usable, primary.rate, nominal, harmonics=nominal == hum):
                    scale = stretch.scale * (stretch.live if nominal == hum else usable)
                    noise, trial = noise + found.estimate * scale, trial + found.trial * scale
                    lines |= {key: Line(at, height * stretch.scale) for key, (at, height) in found.lines.items()}
        noise *= stretch.live
        noise[: len(tail)] += (tail - noise[: len(tail)]) * np.linspace(1, 0, len(tail))
        samples, tail = primary.read(start, end), noise[end - start :]
        # A plain fit has a held-out estimate of every sample.
        held = held_out(stretch.length, stretch.frames) | bool(paths and paths.plain)
        scored = np.flatnonzero((held & usable)[: end - start])
        cleaned, before = samples - noise[: end - start], centred[scored]
        yield CleanedBlock(start, samples, cleaned, start + scored, before, before - trial[scored], paths, lines)
