"""Cuts a stretch where the path from the reference changes, and joins the pieces' estimates again."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from leastwise.signal.denoising.frames import Array, power
from leastwise.signal.denoising.length import choose_length, first_fit, floor_of
from leastwise.signal.denoising.weighted import Filter, Regression

_SHORTEST = 24  # frames in a piece
_DEPTH = 4
_SUSPECT = 5  # times what chance gives
_CONFIRMED = 0.2  # dB, held out


class Piece(NamedTuple):
    start: int
    stop: int
    fir: Filter


def _suspect(problem: Regression, residual: Array) -> int | None:
    """The sample on whose two sides the references explain most of the residual, if that is more than chance."""
    if len(residual) <= 2 * _SHORTEST:
        return None
    weights = problem.weights(residual, problem.rows)
    sums = np.cumsum(weights * residual * problem.gram.spectra.conj(), axis=1, dtype=np.complex128)
    sizes = np.cumsum(weights * problem.gram.cells, axis=1, dtype=np.float64)
    total, size = sums[:, -1:], sizes[:, -1:] * (1 + 1e-9) + 1e-30
    gains = power(sums) / (sizes + 1e-12 * size) + power(total - sums) / (size - sizes) - power(total) / size
    gains = gains.mean(axis=(0, 2))[_SHORTEST:-_SHORTEST]
    return (int(gains.argmax()) + _SHORTEST) * problem.frames.hop if gains.max() > _SUSPECT else None


def split(problem: Regression, fir: Filter, start: int = 0, depth: int = _DEPTH) -> list[Piece]:
    """Pieces that each have a filter of their own, wherever that does better on held-out frames than `fir`."""
    whole, residual = [Piece(start, start + problem.length, fir)], problem.residual(fir)
    if not depth or not problem.testing.any() or (cut := _suspect(problem, residual)) is None:
        return whole
    early, late = (
        problem.primary - problem.estimate(first_fit(part))
        for part in (problem.part(0, cut), problem.part(cut, problem.length))
    )
    margin = _SHORTEST * problem.frames.hop
    cut = margin + int(np.cumsum(early**2 - late**2, dtype=np.float64)[margin:-margin].argmin())
    parts = problem.part(0, cut), problem.part(cut, problem.length)
    firs = [choose_length(part, first_fit(part)) for part in parts]
    pieces = [
        piece
        for part, own, first in zip(parts, firs, (0, cut), strict=True)
        for piece in split(part, own, first, depth - 1)
    ]
    apart = problem.frames.spectra(problem.primary - joined(problem, pieces))
    floor = floor_of(problem, apart)
    if problem.loss(residual, floor) - problem.loss(apart, floor) < _CONFIRMED:
        return whole
    return [Piece(start + piece.start, start + piece.stop, piece.fir) for piece in pieces]


def joined(problem: Regression, pieces: Sequence[Piece]) -> Array:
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
