"""Moves rows between a block and a table that has a row for each level.

An array "in parts" has a leading axis of length one if it is plain, and of two if it is extended. Small jobs
run in NumPy and SciPy, and so compile nothing.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numpy.typing import NDArray

from leastwise.numerics.extended import ZERO, Floats, Indices, add, add_multiple, multiply
from leastwise.numerics.jit import array_form, kernel, spares_compiler
from leastwise.numerics.packing import CHUNK, Columns, aligned, pack
from leastwise.numerics.simd import LANES, VECTOR, Emitter, address, instruction
from leastwise.numerics.threads import ordered_map

KERNELS_FROM = 100_000  # rows or pairs, from which a kernel repays its loading
_PAIRS_PER_TASK = 1_000_000
_STRIP = -(-12 // LANES) * LANES  # columns
_ARRAY_SECONDS = 2e-7  # that NumPy takes for one extended product and sum
_NO_WEIGHTS = np.empty(0)


def in_parts(values: Floats, parts: int) -> Floats:
    return values[None] if parts == 1 else np.stack([values, np.zeros_like(values)])


def plus(first: Floats, second: Floats) -> Floats:
    """The sum of two arrays in parts."""
    return first + second if len(first) == 1 else np.array(add(*first, *second))


def add_rows(out: Floats, to: NDArray[Any], by: Floats, source: Floats, taken: NDArray[Any]) -> None:
    """out[to[i]] += by[i] * source[taken[i]] for each i, all extended."""
    to, taken = (np.ascontiguousarray(own, np.int32) for own in (to, taken))
    if not spares_compiler(_ARRAY_SECONDS * len(to) * out.shape[2]):
        return _add_rows(out, to, taken, np.ascontiguousarray(by), np.ascontiguousarray(source))
    with array_form():
        order = np.argsort(to, kind="stable")
        to, terms = to[order], np.array(multiply(*by[:, order, None], *source[:, taken[order]]))
        while len(odd := np.flatnonzero((np.arange(len(to)) - np.searchsorted(to, to)) % 2)):  # add them in pairs
            terms[:, odd - 1] = plus(terms[:, odd - 1], terms[:, odd])
            to, terms = np.delete(to, odd), np.delete(terms, odd, axis=1)
        out[:, to] = plus(out[:, to], terms)
    return None


@kernel
def _add_rows(out: Floats, to: NDArray[np.int32], taken: NDArray[np.int32], by: Floats, source: Floats) -> None:
    for i in range(len(to)):
        add_multiple(out, to[i], source, taken[i], ZERO, out.shape[2], by[0, i], by[1, i])


def crossed(left: Floats, right: Floats) -> Floats:
    """left' right, in parts."""
    if len(left) == 1:
        return (left[0].T @ right[0])[None]
    out, right = np.zeros((2, left.shape[2], right.shape[2])), np.ascontiguousarray(right)
    for j in range(left.shape[2]):
        add_rows(out, np.full(left.shape[1], j), left[:, :, j], right, np.arange(left.shape[1]))
    return out


def sum_rows(
    dense: Columns, shift: Floats, weights: Floats | None, codes: Sequence[NDArray[np.int32]], sizes: Sequence[int]
) -> list[Floats]:
    """For each factor, the weighted sums of [1, dense - shift] by level, in plain precision."""
    if dense.length < KERNELS_FROM // 4:
        from scipy.sparse import csc_array

        rows, starts = dense.shifted(shift), np.arange(dense.length + 1)
        by = np.ones(dense.length) if weights is None else weights
        return [csc_array((by, own, starts), (size, len(by))) @ rows for own, size in zip(codes, sizes, strict=True)]
    firsts = np.cumsum([0, *sizes])
    out, by = np.zeros((firsts[-1], dense.width)), _NO_WEIGHTS if weights is None else np.array(weights, np.float64)
    _sum_rows(dense.table, shift, by, np.array(codes, np.int32), firsts, np.zeros((CHUNK, dense.padded)), out)
    return np.split(out, firsts[1:-1])


@kernel
def _sum_rows(
    table: Indices, shift: Floats, weights: Floats, codes: NDArray[np.int32], firsts: Indices, rows: Floats, out: Floats
) -> None:
    width = np.uint64(out.shape[1])
    for start in range(0, codes.shape[1], CHUNK):
        count = min(CHUNK, codes.shape[1] - start)
        pack(table, start, count, shift, rows)
        for factor in range(len(codes)):
            for r in range(np.uint64(count)):
                row = np.uint64(start) + r
                level, weight = np.uint64(firsts[factor] + codes[factor, row]), weights[row] if len(weights) else 1.0
                for j in range(width):
                    out[level, j] += weight * rows[r, j]


def subtract_rows(values: Floats, table: Floats, codes: NDArray[np.int32]) -> None:
    """values -= table[codes]."""
    if len(values) < KERNELS_FROM // 4:
        values -= table.take(codes, 0)
    else:
        _subtract_rows(values, np.ascontiguousarray(table), codes)


@kernel
def _subtract_rows(values: Floats, table: Floats, codes: NDArray[np.int32]) -> None:
    for r in range(np.uint64(len(values))):
        level = np.uint64(codes[r])
        for j in range(np.uint64(values.shape[1])):
            values[r, j] -= table[level, j]


def through(matrix: Any, middle: Floats, values: Floats) -> Floats:
    """matrix' diag(middle) matrix values, for a CSR matrix."""
    if matrix.nnz < KERNELS_FROM:
        return np.asarray(matrix.T @ (middle[:, None] * (matrix @ values)))
    starts, columns = matrix.indptr.astype(np.int64), np.ascontiguousarray(matrix.indices, np.int32)
    entries, result = np.ascontiguousarray(matrix.data, np.float64), np.zeros_like(values)
    bounds = np.searchsorted(starts, np.linspace(0, matrix.nnz, min(-(-matrix.nnz // _PAIRS_PER_TASK), 8) + 1))

    def part(strip: Floats, task: int) -> Floats:
        first, last, out = bounds[task], bounds[task + 1], aligned(len(strip), _STRIP)
        _through(starts[first : last + 1], columns, entries, middle[first:last], strip, out)
        return out

    for start in range(0, values.shape[1], _STRIP):
        own, strip = result[:, start : start + _STRIP], aligned(len(values), _STRIP)
        strip[:, : own.shape[1]] = values[:, start : start + _STRIP]
        for out in ordered_map(partial(part, strip), iter(range(len(bounds) - 1))):
            own += out[:, : own.shape[1]]
    return result


def _tie_row(e: Emitter, columns: Any, entries: Any, count: Any, middle: Any, values: Any, out: Any) -> None:
    """One row's share of `through`, for a strip of columns whose sums stay in registers."""
    fused, totals = f"llvm.fmuladd.v{LANES}f64", [e.variable(VECTOR(None)) for _ in range(_STRIP // LANES)]

    def cells(table: Any, entry: Any) -> list[Any]:
        column = e.ir.zext(e.load(e.at(columns, entry, 4), ir.IntType(32)), table.type)
        return [e.at(e.at(table, column, 8 * _STRIP), v, 8 * LANES) for v in range(len(totals))]

    with e.tools.for_range(e.ir, count) as loop:
        by = e.broadcast(e.at(entries, loop.index, 8))
        for total, cell in zip(totals, cells(values, loop.index), strict=True):
            e.ir.store(e.call(fused, VECTOR, by, e.load(cell), e.ir.load(total)), total)
    means = [e.ir.fmul(e.ir.load(total), e.broadcast(middle)) for total in totals]
    with e.tools.for_range(e.ir, count) as loop:
        by = e.broadcast(e.at(entries, loop.index, 8))
        for mean, cell in zip(means, cells(out, loop.index), strict=True):
            e.store(e.call(fused, VECTOR, by, mean, e.load(cell)), cell)


_tie = instruction(_tie_row)


@kernel
def _through(
    starts: Indices, columns: NDArray[np.int32], entries: Floats, middle: Floats, values: Floats, out: Floats
) -> None:
    for row in range(len(middle)):
        first = starts[row]
        own = address(columns) + 4 * first, address(entries) + 8 * first, starts[row + 1] - first
        _tie((*own, address(middle) + 8 * row, address(values), address(out)))
