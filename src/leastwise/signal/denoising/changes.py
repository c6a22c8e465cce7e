"""Finds where the path from the reference changes, and passes from one filter to the next."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from leastwise.signal.denoising.frames import Array, power
from leastwise.signal.denoising.length import choose_length, first_fit
from leastwise.signal.denoising.weighted import Filter, WeightedRegression

_SHORTEST = 24  # frames in a piece
_SUSPECT = 5  # times what chance gives
_CONFIRMED = 0.2  # dB, held out


class Piece(NamedTuple):
    """Part of a stretch, in which one filter holds."""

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


def split(problem: WeightedRegression, fir: Filter) -> list[Piece]:
    """Up to three pieces with filters of their own, if that does better on held-out frames than `fir`."""
    whole, residual = [Piece(0, problem.length, fir)], problem.residual(fir)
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
        Piece(start, stop, choose_length(problem.part(start, stop), own))
        for start, stop, own in ((0, first, outer), (first, last, inner), (last, problem.length, outer))
        if start < stop
    ]
    gain = problem.gain(residual, problem.left(crossfaded(problem, pieces)), problem.testing)
    return pieces if gain > _CONFIRMED else whole


def crossfaded(problem: WeightedRegression, pieces: Sequence[Piece]) -> Array:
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
