"""Sums of products of a block's columns about a provisional centre, in plain or extended precision."""

import math
from typing import NamedTuple

import numpy as np

from leastwise.numerics import simd
from leastwise.numerics.extended import (
    EXTENDED_ROUNDING,
    ROUNDING,
    ZERO,
    Floats,
    Indices,
    add,
    cross_seconds,
    exact_cross,
)
from leastwise.numerics.jit import array_form, inner, kernel, spares_compiler
from leastwise.numerics.packing import CHUNK, Columns, advance_prefetch, pack, plan_prefetch, value
from leastwise.numerics.simd import LANES, address, fma
from leastwise.numerics.threads import ordered_map, serial_blas

_BLAS_WIDTH = 320  # from here on, BLAS's own blocking beats one buffer and register tiles
_BLAS_ROWS = 2048
_FLUSH = 16  # chunks that are added up in float64 before they join the extended sums
_SAMPLE = 32
_NO_WEIGHTS = np.empty(0)

# Relative errors of a sum of squares, plain and extended, with a margin that the property tests validate.
# Rounding errors mostly cancel, except where a column repeats values or a few rows outweigh the rest.
_SMOOTH_ERROR = (3 * ROUNDING, 512 * EXTENDED_ROUNDING)
_ROUGH_ERROR = (48 * ROUNDING, 4096 * EXTENDED_ROUNDING)


class Gram(NamedTuple):
    """Weighted sums of products of [1, columns - shift]. Entry (i, j) is good to sqrt(noise[i] * noise[j])."""

    shift: Floats
    sums: Floats
    noise: Floats


def gram(columns: Columns, weights: Floats | None, extended: bool, apart: int = 0) -> Gram | None:
    """The sums for one block, or None as soon as a value proves not to be finite. Weights are positive.

    The products of the last `apart` columns with one another are not wanted, and may be left as zero.
    """
    width, padded = columns.width, columns.padded
    if spares_compiler(cross_seconds(columns.length, width)):
        return _array_gram(columns.rows(), weights)
    shift, spread, sums = np.zeros(padded), np.zeros(padded + _SAMPLE), np.zeros((2, width, width))
    _sample(columns.table, columns.length, extended, shift, spread)
    if width >= _BLAS_WIDTH and not extended:
        work = np.zeros((2, width, width))
        finite = _by_blas(columns, weights, shift, work[0], apart if 2 * apart > width else 0)
    else:
        buffers, lines = columns.buffers(1 if weights is None else 3)
        scale = _NO_WEIGHTS if weights is None else np.require(weights, np.float64, ["C", "W"])
        work = np.zeros((2 if extended else 3, padded, padded))
        accumulate = _extended if extended else _plain
        finite = accumulate(columns.table, columns.length, scale, shift, buffers, lines, work, np.zeros((2, padded)))
    if not finite:
        return None
    uneven = (columns.length < 16 * CHUNK and not extended) or (
        weights is not None and weights.max() > 64 * weights.mean()
    )
    rough = _ROUGH_ERROR[extended]
    _finish(work, rough if uneven else _SMOOTH_ERROR[extended], rough, sums, spread)
    return Gram(shift[:width], sums, spread[:width])


@array_form()
def _array_gram(rows: Floats, weights: Floats | None) -> Gram | None:
    """The same in NumPy, always in extended precision."""
    centre = rows[0] + (rows - rows[0]).mean(axis=0)
    shift = np.where((np.abs(rows - centre) < np.abs(centre) / 2).all(axis=0), centre, 0.0)  # subtracts exactly
    shift[0] = 0.0
    sums = exact_cross(rows := rows - shift, rows, weights)
    if not np.isfinite(sums[:, 0]).all():
        return None
    sums = np.tril(sums) + np.tril(sums, -1).transpose(0, 2, 1)
    uneven = (
        len(rows) * np.square(rows).max(axis=0) * (1.0 if weights is None else weights.max())
        > 4096 * sums[0].diagonal()
    )
    return Gram(shift, sums, sums[0].diagonal() * np.where(uneven, _ROUGH_ERROR[1], _SMOOTH_ERROR[1]))


def _by_blas(columns: Columns, weights: Floats | None, shift: Floats, sums: Floats, apart: int) -> bool:
    full = columns.width - apart
    step = 2 * CHUNK if apart else min(_BLAS_ROWS, max(-(-columns.length // 2), full))  # work for two cores at least

    def part(start: int) -> tuple[Floats, Floats]:
        with np.errstate(all="ignore"):
            rows = columns.shifted(shift, start, start + step)
            if weights is not None:
                rows *= np.sqrt(weights[start : start + step, None])
            return rows.T @ rows[:, :full], np.einsum("ij,ij->j", rows[:, full:], rows[:, full:])

    # Our threads rather than BLAS's share out a lone block, so that the bits do not depend on their number.
    with serial_blas(), np.errstate(all="ignore"):
        for products, squares in ordered_map(part, iter(range(0, columns.length, step))):
            sums[:, :full] += products
            np.einsum("ii->i", sums)[full:] += squares
            if not np.isfinite(sums[:, 0]).all():
                return False
    return True


@kernel
def _sample(table: Indices, length: int, extended: bool, shift: Floats, spread: Floats) -> None:
    """From a few rows: a centre for each column, and its mean square about that, or zero if it repeats values."""
    from_rows = min(length, _SAMPLE)
    step = max(1, (length - 1) // _SAMPLE)
    spread[0] = 1.0
    for j in range(len(table)):
        first = value(table, ZERO, j)
        total = squares = 0.0
        repeats, seen = 0, spread[len(shift) :]
        seen[0] = first
        for i in range(1, from_rows):
            sampled = seen[i] = value(table, i * step, j)
            total += sampled - first
            squares += (sampled - first) ** 2
            for k in range(i):
                repeats += sampled == seen[k]
        centre = first + total / from_rows  # exactly `first` for a constant column
        variance = squares / from_rows - (total / from_rows) ** 2
        if extended:
            # A subtraction is exact within a factor of two. Further out, there is little to cancel.
            exact = variance < (centre / 16) ** 2
            row = 0
            while exact and row < length:
                exact = abs(value(table, row, j) - centre) < abs(centre) / 2
                row += 1
            if not exact:
                centre, variance = 0.0, variance + centre**2
        shift[j + 1], spread[j + 1] = centre, 0.0 if repeats else variance


@inner
def _weigh(buffers: Floats, weights: Floats, start: int, count: int) -> None:
    """Buffers 1 and 2 become the high and the low part of buffer 0 times the weights."""
    for r in range(count):
        weight = weights[start + r]
        for j in range(buffers.shape[2]):
            product = weight * buffers[0, r, j]
            buffers[1, r, j], buffers[2, r, j] = product, fma(weight, buffers[0, r, j], -product)


@inner
def lower_tiles(left: Floats, right: Floats, count: int, out: Floats, lines: Indices, listed: int) -> None:
    """Add the lower triangle of left' right to `out`, prefetching the listed lines on the way."""
    size, step, out_step = len(out), right.strides[0], out.strides[0]
    vectors = size // LANES
    strips = (vectors + 2) // 3
    share = listed // (strips * vectors - 3 * strips * (strips - 1) // 2)
    ahead, rate = address(lines), 256 * share // count
    for j in range(0, size, 3 * LANES):
        for i in range(j, size, LANES):
            a, b, c = address(left) + 8 * i, address(right) + 8 * j, address(out) + i * out_step + 8 * j
            arguments = (a, step, 8, b, step, count, c, out_step, ahead, rate)
            if i == j:
                simd.tile1(arguments)
            elif i == j + LANES:
                simd.tile2(arguments)
            else:
                simd.tile3(arguments)
            ahead += 8 * share


@inner
def _finite(sums: Floats) -> bool:
    """A NaN or an infinity in a column shows in its sum."""
    probe = 0.0
    for i in range(len(sums)):
        probe += 0.0 * sums[i, 0]
    return probe == 0.0


@kernel
def _plain(
    table: Indices,
    length: int,
    weights: Floats,
    shift: Floats,
    buffers: Floats,
    lines: Indices,
    work: Floats,
    _: Floats,
) -> bool:
    listed = plan_prefetch(table, lines)
    rows, left, part = buffers[0], buffers[min(len(weights), 1)], work[2]
    for start in range(0, length, CHUNK):
        count = min(CHUNK, length - start)
        pack(table, start, count, shift, rows)
        if len(weights):
            _weigh(buffers, weights, start, count)
        advance_prefetch(lines, listed)
        lower_tiles(left, rows, count, part, lines, listed)
        if (start // CHUNK + 1) % _FLUSH == 0 or start + count == length:
            if not _finite(part):
                return False
            for i in range(len(part)):
                for j in range(i + 1):
                    work[0, i, j], work[1, i, j] = add(work[0, i, j], work[1, i, j], part[i, j], 0.0)
                    part[i, j] = 0.0
    return True


@inner
def _bound(rows: Floats, count: int, bound: Floats) -> None:
    """Twice each column's norm. By Cauchy-Schwarz, a product of two is four times any partial sum."""
    for j in range(len(bound)):
        bound[j] = 0.0
    for r in range(count):
        for j in range(len(bound)):
            bound[j] += rows[r, j] * rows[r, j]
    for j in range(len(bound)):
        bound[j] = 2 * math.sqrt(bound[j])


@kernel
def _extended(
    table: Indices,
    length: int,
    weights: Floats,
    shift: Floats,
    buffers: Floats,
    lines: Indices,
    work: Floats,
    bounds: Floats,
) -> bool:
    listed = plan_prefetch(table, lines)
    size, weighted = work.shape[1], min(len(weights), 1)
    rows, left, high, low = buffers[0], buffers[weighted], work[0], work[1]
    step, out_step = rows.strides[0], high.strides[0]
    share = listed // (size // LANES * (size // LANES + 1) // 2)
    for start in range(0, length, CHUNK):
        count = min(CHUNK, length - start)
        pack(table, start, count, shift, rows)
        _bound(rows, count, bounds[0])
        if weighted:
            _weigh(buffers, weights, start, count)
            _bound(left, count, bounds[1])
        advance_prefetch(lines, listed)
        ahead, rate = address(lines), 256 * share // count
        for j in range(0, size, LANES):
            for i in range(j, size, LANES):
                a, b, cell = address(left) + 8 * i, address(rows) + 8 * j, i * out_step + 8 * j
                a_bound, b_bound = address(bounds) + 8 * (weighted * size + i), address(bounds) + 8 * j
                c, c_low = address(high) + cell, address(low) + cell
                if weighted:
                    simd.tile1((a + buffers.strides[0], step, 8, b, step, count, c_low, out_step, ahead, 0))
                simd.exact_tile((a, b, step, count, a_bound, b_bound, c, c_low, out_step, ahead, rate))
                ahead += 8 * share
        if not _finite(high):
            return False
    return True


@kernel
def _finish(lower: Floats, smooth: float, rough: float, sums: Floats, spread: Floats) -> None:
    """Mirror the triangle, and turn each column's sampled spread into its noise."""
    for i in range(sums.shape[1]):
        for j in range(i + 1):
            if lower[0, i, j] or lower[1, i, j]:
                sums[0, i, j] = sums[0, j, i] = lower[0, i, j]
                sums[1, i, j] = sums[1, j, i] = lower[1, i, j]
        spread[i] = sums[0, i, i] * (smooth if sums[0, i, i] <= 8 * sums[0, 0, 0] * spread[i] else rough)
