"""A block's gradient and Hessians, given each row's slope and curvatures. It serves any loss of one score."""

import numpy as np
from numpy.typing import NDArray

from leastwise.numerics import simd
from leastwise.numerics.extended import ZERO, Floats, Indices
from leastwise.numerics.gram import lower_tiles
from leastwise.numerics.jit import array_form, kernel, spares_compiler
from leastwise.numerics.packing import CHUNK, Columns, advance_prefetch, pack, plan_prefetch
from leastwise.numerics.simd import LANES, address
from leastwise.numerics.softmax import NO_SPARSE, Sums, add_products, sparse_products, written_out
from leastwise.numerics.sparse import SparseRows


def row_sums(
    dense: Columns, sparse: SparseRows | None, places: Indices, count: int, shift: Floats, by: Floats, totals: Floats
) -> Sums:
    """`by` has a row of slopes, and then a row of curvatures for each Hessian.

    `places` gives each sparse column's place among `count` parameters, or -1.
    """
    size, hessians = dense.padded, len(by) - 1
    shapes = (1, size), (count, 1), (hessians, size, size), (hessians, count, size + count)
    sums = Sums(totals, *map(np.zeros, shapes))
    if spares_compiler(1e-8 * dense.length * (size + count) * len(by) * (1 + (size + count) / 100)):
        with array_form():
            add_products(written_out(dense, sparse, places, count, shift), by[:1], by[1:], sums)
    else:
        _sweep(dense.table, *(sparse or NO_SPARSE)[:3], places, shift, by, *dense.buffers(2), *sums[1:])
    return sums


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
