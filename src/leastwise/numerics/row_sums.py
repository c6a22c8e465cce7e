"""A block's gradient and Hessians, given each row's slope and curvatures. It serves any loss of one score."""

import numpy as np
from numpy.typing import NDArray

from leastwise.numerics import simd
from leastwise.numerics.extended import ZERO, Floats, Indices
from leastwise.numerics.gram import lower_tiles
from leastwise.numerics.jit import kernel
from leastwise.numerics.packing import CHUNK, Columns, advance_prefetch, pack, plan_prefetch
from leastwise.numerics.simd import LANES, address
from leastwise.numerics.softmax import NO_SPARSE, Sums, sparse_products
from leastwise.numerics.sparse import SparseRows

_COMPILED_FROM = 100_000  # values in a block, with its sparse columns written out


def row_sums(
    dense: Columns, sparse: SparseRows | None, places: Indices, count: int, shift: Floats, by: Floats, totals: Floats
) -> Sums:
    """`by` has a row of slopes, and then a row of curvatures for each Hessian.

    `places` gives each sparse column's place among `count` parameters, or -1.
    """
    size, hessians = dense.padded, len(by) - 1
    shapes = (1, size), (count, 1), (hessians, size, size), (hessians, count, size + count)
    sums = Sums(totals, *map(np.zeros, shapes))
    if dense.length * (size + count) < _COMPILED_FROM:
        _by_arrays(dense, sparse, places, shift, by, sums)
    else:
        _sweep(dense.table, *(sparse or NO_SPARSE)[:3], places, shift, by, *dense.buffers(2), *sums[1:])
    return sums


def _by_arrays(
    dense: Columns, sparse: SparseRows | None, places: Indices, shift: Floats, by: Floats, sums: Sums
) -> None:
    size = dense.padded
    rows = np.zeros((dense.length, size + len(sums.sparse_gradient)))
    rows[:, : dense.width] = dense.shifted(shift)
    if sparse:
        own, row = places[sparse.columns], np.repeat(np.arange(dense.length), np.diff(sparse.starts))
        rows[row[own >= 0], size + own[own >= 0]] = sparse.values[own >= 0]
    gradient = by[0] @ rows
    sums.gradient[0], sums.sparse_gradient[:, 0] = gradient[:size], gradient[size:]
    for k, curvatures in enumerate(by[1:]):
        products = (rows.T * curvatures) @ rows
        sums.hessian[k] = products[:size, :size]
        if sparse:
            sums.sparse_hessian[k] = np.tril(products[size:], size)


@kernel
def _sweep(
    table: Indices,
    starts: Indices,
    columns: NDArray[np.int32],
    values: Floats,
    places: Indices,
    shift: Floats,
    by: Floats,
    buffers: Floats,
    lines: Indices,
    gradient: Floats,
    sparse_gradient: Floats,
    hessian: Floats,
    sparse_hessian: Floats,
) -> None:
    listed, rows, scaled = plan_prefetch(table, lines), buffers[0], buffers[1]
    size, step = gradient.shape[1], rows.strides[0]
    for start in range(0, by.shape[1], CHUNK):
        count = min(CHUNK, by.shape[1] - start)
        pack(table, start, count, shift, rows)
        advance_prefetch(lines, listed)
        share = 0 if len(hessian) else listed // CHUNK
        for r in range(count):
            simd.prefetch((address(lines) + 8 * r * share, share))
            slope = by[0, start + r]
            for j in range(size):
                gradient[0, j] += slope * rows[r, j]
        for r in range(count if len(starts) else 0):
            for entry in range(starts[start + r], starts[start + r + 1]):
                at = places[columns[entry]]
                if at >= 0:
                    sparse_gradient[at, 0] += values[entry] * by[0, start + r]
        for k in range(len(hessian)):
            curvatures = by[k + 1, start:]
            simd.scale_rows((address(rows), address(curvatures), address(scaled), step, count, size // LANES))
            lower_tiles(scaled, rows, count, hessian[k], lines, ZERO if k else listed)
            if len(starts):
                sparse_products(starts[start:], columns, values, places, count, scaled, curvatures, sparse_hessian[k])
