"""Cleans a recording of any length in overlapping stretches, cut again where the path from the reference changes."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from leastwise.numerics.threads import alone
from leastwise.signal.denoising.alignment import MOST_DRIFT, Clock, Stretch, correction
from leastwise.signal.denoising.changes import SteadyStretch, joined, split
from leastwise.signal.denoising.frames import Array
from leastwise.signal.denoising.length import choose_length, first_fit
from leastwise.signal.denoising.residue import finished
from leastwise.signal.denoising.tracks import Track
from leastwise.signal.denoising.weighted import WeightedRegression

_SECONDS = 20  # in a stretch
_SAMPLES = 2**15, 2**20  # and its limits
_DEPTH = 3  # how often a piece may be cut again
_CLEAR = 4  # standard errors by which a drift must be wrong
_NEGLIGIBLE = 0.002  # samples gained over a stretch


class CleanedBlock(NamedTuple):
    """Consecutive samples of the output, and how they came about."""

    start: int
    primary: Array
    cleaned: Array
    scored: Array  # which samples were held out
    before: Array  # their values less the mean
    after: Array  # and what a filter that never saw them left
    clocks: Sequence[Clock]
    pieces: Sequence[SteadyStretch]  # counted from the start of the recording


class _Fit:
    """The clocks and filters of one stretch."""

    def __init__(self, stretch: Stretch, expected: Sequence[Clock]) -> None:
        self.stretch, self.clocks = stretch, stretch.clocks(expected)
        self.problem, self.scales, self.means = stretch.regression(self.clocks)
        self.pieces = [SteadyStretch(0, stretch.length, first_fit(self.problem))]
        self._settle_drift()
        self.pieces = [SteadyStretch(0, stretch.length, choose_length(self.problem, self.pieces[0].fir))]
        self._follow_changes()
        self.trial = joined(self.problem, self.pieces)
        self._try_silent_start()
        self._refit(final=True)
        if not any(piece.fir.taps.any() for piece in self.pieces):
            self.clocks = [clock.moved(stretch.start) for clock in expected]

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
            self.problem, self.scales, self.means = self.stretch.regression(self.clocks)
            self._refit()

    def gains(self) -> Array:
        """What a constant in each reference becomes in the primary."""
        sums = sum(fir.taps.sum(axis=1, dtype=np.float64) * (stop - start) for start, stop, fir in self.pieces)
        return sums / self.stretch.length * self.stretch.scale / self.scales


def cancel(primary: Track, references: Sequence[Track], leaks: Sequence[Track]) -> Iterator[CleanedBlock]:
    size = int(np.clip(_SECONDS * primary.rate, *_SAMPLES))
    count, overlap = max(round(primary.length / size), 1), size // 20
    clocks, tail = [Clock()] * len(references), np.zeros(0)
    origin, offset = None, 0.0
    for index in range(count):
        start, end = primary.length * index // count, primary.length * (index + 1) // count
        stop = min(end + overlap, primary.length)
        stretch = Stretch(primary, references, leaks, start, stop)
        with alone():  # the matrices are small, and BLAS's threads would only wait for each other
            fit = _Fit(stretch, clocks)
        clocks, problem = fit.clocks, fit.problem
        if origin is None and fit.gains().any():
            # A reference's mean may be noise or only its sensor's offset. It may lessen the primary's, never add to it.
            left = stretch.mean + stretch.scale * float(np.mean((problem.primary - fit.trial)[problem.usable]))
            origin, offset = fit.means, 0.0 if index else float(np.median([0, np.sum(fit.gains() * fit.means), left]))
        estimate, trial = (finished(problem, one, fit.pieces) for one in (joined(problem, fit.pieces), fit.trial))
        reached = ndimage.maximum_filter1d(problem.usable, problem.frames.size) & stretch.live
        noise = estimate.astype(np.float64) * stretch.scale
        if origin is not None:
            noise += offset + fit.gains() @ (fit.means - origin)
        noise *= reached
        noise[: len(tail)] += (tail - noise[: len(tail)]) * np.linspace(1, 0, len(tail))
        samples, tail = primary.read(start, end), noise[end - start :]
        scored = np.flatnonzero((problem.held & problem.usable)[: end - start])
        before, after = (
            values[scored].astype(np.float64) * stretch.scale for values in (problem.primary, problem.primary - trial)
        )
        pieces = [
            SteadyStretch(start + first, start + last, fir) for first, last, fir in fit.pieces if start + first < end
        ]
        yield CleanedBlock(
            start, samples, samples - noise[: end - start], start + scored, before, after, clocks, pieces
        )
