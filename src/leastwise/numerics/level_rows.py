"""Moves rows between a block and a table that has a row for each level.

An array "in parts" has a leading axis of length one if it is plain, and of two if it is extended. Small plain jobs
run in NumPy and SciPy, and so compile nothing.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leastwise.numerics.extended import ZERO, Floats, Indices, add, add_multiple
from leastwise.numerics.jit import kernel
from leastwise.numerics.packing import CHUNK, Columns, pack
from leastwise.numerics.threads import ordered_map

KERNELS_FROM = 100_000  # rows or pairs, from which a kernel repays its loading
_PAIRS_PER_TASK = 500_000
_NO_WEIGHTS = np.empty(0)


def in_parts(values: Floats, parts: int) -> Floats:
    return values[None] if parts == 1 else np.stack([values, np.zeros_like(values)])


def plus(first: Floats, second: Floats) -> Floats:
    """The sum of two arrays in parts."""
    return first + second if len(first) == 1 else np.array(add(*first, *second))


def add_rows(out: Floats, to: NDArray[Any], by: Floats, source: Floats, taken: NDArray[Any]) -> None:
    """out[to[i]] += by[i] * source[taken[i]] for each i, all extended."""
    indices = (np.ascontiguousarray(own, np.int32) for own in (to, taken))
    _add_rows(out, *indices, np.ascontiguousarray(by), np.ascontiguousarray(source))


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
    values, tasks = np.ascontiguousarray(values), min(-(-matrix.nnz // _PAIRS_PER_TASK), 8)
    bounds = np.searchsorted(matrix.indptr, np.linspace(0, matrix.nnz, tasks + 1).astype(matrix.indptr.dtype))

    def part(task: int) -> Floats:
        first, last, out = bounds[task], bounds[task + 1], np.zeros_like(values)
        _through(matrix.indptr[first : last + 1], matrix.indices, matrix.data, middle[first:last], values, out)
        return out

    return sum(ordered_map(part, iter(range(tasks))), np.zeros_like(values))


@kernel
def _through(
    starts: NDArray[Any], columns: NDArray[Any], entries: Floats, middle: Floats, values: Floats, out: Floats
) -> None:
    width = np.uint64(values.shape[1])
    total = np.empty(values.shape[1])
    for row in range(len(middle)):
        total[:] = 0.0
        for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            column, by = np.uint64(columns[entry]), entries[entry] * middle[row]
            for j in range(width):
                total[j] += by * values[column, j]
        for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            column, by = np.uint64(columns[entry]), entries[entry]
            for j in range(width):
                out[column, j] += by * total[j]
