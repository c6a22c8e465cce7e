"""Cleans a recording of any length in overlapping stretches, cut again where the path from the reference changes."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.linalg import lapack

from leastwise.numerics.threads import alone
from leastwise.signal.denoising.alignment import MOST_DRIFT, Clock, Stretch, correction
from leastwise.signal.denoising.frames import Array, power
from leastwise.signal.denoising.length import choose_length, first_fit, floor_of
from leastwise.signal.denoising.residue import finished
from leastwise.signal.denoising.tracks import Track
from leastwise.signal.denoising.weighted import Filter, WeightedRegression

_SHORTEST = 24  # frames in a piece
_SUSPECT = 5  # times what chance gives
_CONFIRMED = 0.2  # dB, held out
_SPAN, _ORDER = 4096, 128
_SECONDS = 20  # in a stretch
_SAMPLES = 2**15, 2**20  # and its limits
_DEPTH = 3  # how often a piece may be cut again
_CLEAR = 4  # standard errors by which a drift must be wrong
_NEGLIGIBLE = 0.002  # samples gained over a stretch


class SteadyStretch(NamedTuple):
    start: int
    stop: int
    fir: Filter


def _suspect(problem: WeightedRegression, residual: Array) -> Array | None:
    """The run of frames that most wants a filter of its own, if it does so more than chance would have it."""
    if len(residual) <= 2 * _SHORTEST:
        return None
    weights = problem.weights(residual, problem.rows)
    edges = np.linspace(0, len(residual), min(len(residual) // _SHORTEST, 32) + 1).astype(int)
    firsts, lasts = np.triu_indices(len(edges), 1)

    def runs(cells: Array) -> tuple[Array, Array]:
        sums = np.add.reduceat(weights * cells, edges[:-1], axis=1, dtype=np.result_type(cells, np.float64))
        sums = np.pad(sums.cumsum(axis=1), ((0, 0), (1, 0), (0, 0)))
        return sums[:, lasts] - sums[:, firsts], sums[:, -1:]

    (inside, total), (size, whole) = runs(residual * problem.gram.spectra.conj()), runs(problem.gram.cells)
    tiny = 1e-9 * whole + 1e-30
    gains = (
        power(inside) / (size + tiny) + power(total - inside) / (whole - size + tiny) - power(total) / (whole + tiny)
    )
    gains = gains.mean(axis=(0, 2))
    best, rows = gains.argmax(), np.arange(len(residual))
    return (rows >= edges[firsts[best]]) & (rows < edges[lasts[best]]) if gains[best] > _SUSPECT else None


def split(problem: WeightedRegression, fir: Filter) -> list[SteadyStretch]:
    """Up to three pieces with filters of their own, if that does better on held-out frames than `fir`."""
    whole, residual = [SteadyStretch(0, problem.length, fir)], problem.residual(fir)
    if not problem.testing.any() or (run := _suspect(problem, residual)) is None:
        return whole
    outer, inner = (first_fit(problem, rows) for rows in (~run, run))
    outside, inside = (problem.primary - problem.estimate(one) for one in (outer, inner))
    lead = np.cumsum(outside**2 - inside**2, dtype=np.float64)
    last = int(np.argmax(lead - np.minimum.accumulate(lead)))
    first, margin = int(lead[: last + 1].argmin()), _SHORTEST * problem.frames.hop
    first, last = first * (first >= margin), last if last <= problem.length - margin else problem.length
    if not margin <= last - first < problem.length:
        return whole
    pieces = [
        SteadyStretch(start, stop, choose_length(problem.part(start, stop), own))
        for start, stop, own in ((0, first, outer), (first, last, inner), (last, problem.length, outer))
        if start < stop
    ]
    apart = problem.left(joined(problem, pieces))
    floor = floor_of(problem, apart)
    return pieces if problem.loss(residual, floor) - problem.loss(apart, floor) > _CONFIRMED else whole


def joined(problem: WeightedRegression, pieces: Sequence[SteadyStretch]) -> Array:
    """The estimate of the noise, passing from each filter to the next when and as fast as the path did."""
    estimate = np.concatenate([problem.part(start, stop).estimate(fir) for start, stop, fir in pieces])
    for before, after in pairwise(pieces):
        start, stop = (before.start + before.stop) // 2, (after.start + after.stop) // 2
        part = problem.part(start, stop)
        old, new = part.estimate(before.fir), part.estimate(after.fir)
        estimate[start:stop] = old + _ramp(part.primary - old, new - old) * (new - old)
    return estimate


def _ramp(residual: Array, change: Array) -> Array:
    """The straight rise from 0 to 1 by which `change` explains most of `residual`."""
    times = np.arange(len(residual))
    product, square = residual.astype(np.float64) * change, change.astype(np.float64) ** 2

    def rise(middle: float, width: float) -> Array:
        return np.clip((times - middle) / width + 0.5, 0, 1)

    def cost(shape: tuple[float, float]) -> float:
        share = rise(*shape)
        return float(np.sum(share * (share * square - 2 * product)))

    middle = float(np.cumsum(2 * product - square).argmin()) + 0.5
    shape = min(((middle, 2.0**k) for k in range(len(times).bit_length())), key=cost)
    for step in (shape[1] / 2**k for k in range(2, 9) if shape[1] > 1):
        middle, width = shape
        shape = min([shape, (middle - step, width), (middle + step, width)], key=cost)
        shape = min([shape, (shape[0], width - step), (shape[0], width + 2 * step)], key=cost)
    return rise(*shape)


def continue_ends(values: Array, first: int, last: int) -> None:
    """Put linear predictions, which fade out, before `first` and from `last` on."""
    for known, unknown in ((values[first:last], values[last:]), (values[first:last][::-1], values[:first][::-1])):
        known, unknown = known[-_SPAN:], unknown[:_SPAN]
        if len(unknown) and (scale := np.abs(known).max(initial=0)):
            fade = np.minimum(np.linspace(2, 0, _SPAN), 1)[: len(unknown)]
            unknown[:] = _predicted(known / scale, len(unknown)) * fade * scale


def _predicted(known: Array, count: int) -> Array:
    """By Burg's predictor, which keeps a hum going. `known` peaks at 1, and a prediction ends if it passes 2."""
    forward = backward = known
    errors, least = np.ones(1), 1e-9 * float(forward @ forward)
    for _ in range(min(_ORDER, len(known) // 16)):
        forward, backward = forward[1:], backward[:-1]
        if forward @ forward < 10 * least:  # further stages would fit rounding, and could blow up
            break
        reflection = -2 * (forward @ backward) / (forward @ forward + backward @ backward + least)
        forward, backward = forward + reflection * backward, backward + reflection * forward
        errors = np.append(errors, 0) + reflection * np.append(errors, 0)[::-1]
    order = len(errors) - 1
    pushes = np.append(-np.convolve(known[-order - 1 :], errors)[order + 1 :], np.zeros(count))[:count]
    values = lapack.dtbtrs(np.tile(errors, (count, 1)).T, pushes, uplo="L")[0]
    return np.where(np.logical_and.accumulate(np.abs(values) < 2), values, 0)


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
