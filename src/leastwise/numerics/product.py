"""A block's rows times a matrix. Each row's result has the same bits wherever the row lies."""

import numpy as np
from numpy.typing import NDArray

from leastwise.numerics import simd
from leastwise.numerics.extended import Floats, Indices, add_product, two_sum
from leastwise.numerics.jit import array_form, inlined, kernel, spares_compiler
from leastwise.numerics.packing import CHUNK, Columns, advance_prefetch, pack, plan_prefetch, value
from leastwise.numerics.simd import LANES, address
from leastwise.numerics.sparse import SparseRows

_NARROW = 9  # columns up to which packing and tiles cost more than they save, for one output


def product(dense: Columns, sparse: SparseRows | None, shift: Floats, matrix: Floats) -> Floats:
    """[1, dense - shift, sparse] @ matrix."""
    outputs = matrix.shape[1]
    if spares_compiler(_seconds(dense, sparse, outputs)):
        return _array_product(dense, sparse, shift, matrix)
    padded = np.zeros((len(matrix), -(-outputs // LANES) * LANES))
    padded[:, :outputs] = matrix
    out = np.empty((dense.length, outputs))
    if outputs == 1 and dense.width <= _NARROW:
        _narrow(dense.table, shift, padded, out.ravel())
    else:
        buffers, lines = dense.buffers(1)
        _dense(dense.table, shift, padded, buffers[0], lines, np.empty((CHUNK, padded.shape[1])), out)
    if sparse:
        _sparse(sparse.starts, sparse.columns, sparse.values, padded[dense.width :], out)
    return out


def extended_product(dense: Columns, sparse: SparseRows | None, shift: Floats, vector: Floats) -> Floats:
    """The same for one extended vector, rounded once at the end: for residuals that nearly cancel."""
    if spares_compiler(4 * _seconds(dense, sparse, 1)):
        return _array_extended(dense, sparse, shift, vector)
    out = np.empty(dense.length)
    rows = sparse or SparseRows(np.zeros(dense.length + 1, np.int64), np.empty(0, np.int32), np.empty(0), 0)
    _extended(dense.table, shift, rows.starts, rows.columns, rows.values, np.ascontiguousarray(vector), out)
    return out


def _seconds(dense: Columns, sparse: SparseRows | None, outputs: int) -> float:
    """What the array form takes."""
    return dense.width * 3e-5 + (dense.length * dense.width + (len(sparse.values) if sparse else 0)) * outputs * 1e-7


@array_form()
def _array_product(dense: Columns, sparse: SparseRows | None, shift: Floats, matrix: Floats) -> Floats:
    """The kernels' sums in the kernels' order, so that the bits are the same."""
    rows, out = dense.rows(), np.zeros((dense.length, matrix.shape[1])) + matrix[0]
    for j in range(1, dense.width):
        out = simd.fma(rows[:, j, None] - shift[j], matrix[j], out)
    for own, columns, values in sparse.slots() if sparse else ():
        out[own] += values[:, None] * matrix[dense.width + columns]
    return out


@array_form()
def _array_extended(dense: Columns, sparse: SparseRows | None, shift: Floats, vector: Floats) -> Floats:
    rows, total = dense.rows(), np.zeros((2, dense.length)) + vector[:, :1]
    for j in range(1, dense.width):
        total[:] = add_product(*total, *two_sum(rows[:, j], -shift[j]), *vector[:, j])  # type: ignore[call-arg]
    for own, columns, values in sparse.slots() if sparse else ():
        total[:, own] = add_product(*total[:, own], values, 0.0, *vector[:, dense.width + columns])  # type: ignore[call-arg]
    return total[0]


@kernel
def _dense(
    table: Indices, shift: Floats, matrix: Floats, rows: Floats, lines: Indices, part: Floats, out: Floats
) -> None:
    listed = plan_prefetch(table, lines)
    width, size, step, out_step = len(table) + 1, matrix.shape[1], rows.strides[0], matrix.strides[0]
    share = listed // (CHUNK // LANES * ((size // LANES + 2) // 3))
    for start in range(0, len(out), CHUNK):
        count = min(CHUNK, len(out) - start)
        pack(table, start, count, shift, rows)
        advance_prefetch(lines, listed)
        ahead, rate = address(lines), 256 * share // width
        part.fill(0.0)
        for j in range(0, size, 3 * LANES):
            for i in range(0, count, LANES):
                a, b, c = address(rows) + i * step, address(matrix) + 8 * j, address(part) + i * out_step + 8 * j
                arguments = (a, 8, step, b, out_step, width, c, out_step, ahead, rate)
                if size - j == LANES:
                    simd.tile1(arguments)
                elif size - j == 2 * LANES:
                    simd.tile2(arguments)
                else:
                    simd.tile3(arguments)
                ahead += 8 * share
        for r in range(count):
            for j in range(out.shape[1]):
                out[np.uint64(start + r), j] = part[r, j]


def _multiply_add(a: float, b: float, c: float) -> float:
    """Fused where the CPU can, as in the tiles."""
    return a * b + c


inlined(_multiply_add, "contract")


@kernel
def _narrow(table: Indices, shift: Floats, matrix: Floats, out: Floats) -> None:
    """The sums of `_dense`, in the same order."""
    for start in range(0, len(out), CHUNK // 2):
        rows = range(np.uint64(start), np.uint64(min(start + CHUNK // 2, len(out))))
        for r in rows:
            out[r] = matrix[0, 0] + 0.0
        for j in range(len(table)):
            first, step, offset, by = table[j, 0], table[j, 1], shift[j + 1], matrix[j + 1, 0]
            if table[j, 2] == 8:
                for r in rows:
                    out[r] = _multiply_add(simd.load64((first + np.int64(r) * step,)) - offset, by, out[r])
            else:
                for r in rows:
                    out[r] = _multiply_add(simd.load32((first + np.int64(r) * step,)) - offset, by, out[r])


@kernel
def _sparse(starts: Indices, columns: NDArray[np.int32], values: Floats, matrix: Floats, out: Floats) -> None:
    for r in range(len(out)):
        for entry in range(starts[r], starts[r + 1]):
            i, by = np.uint32(columns[entry]), values[entry]
            for j in range(out.shape[1]):
                out[r, j] += by * matrix[i, j]


@kernel
def _extended(
    table: Indices, shift: Floats, starts: Indices, columns: NDArray[np.int32], values: Floats, by: Floats, out: Floats
) -> None:
    for r in range(len(out)):
        total, low = by[0, 0], by[1, 0]
        for j in range(len(table)):
            shifted, lost = two_sum(value(table, r, j), -shift[j + 1])
            total, low = add_product(total, low, shifted, lost, by[0, j + 1], by[1, j + 1])
        for entry in range(starts[r], starts[r + 1]):
            j = len(table) + 1 + columns[entry]
            total, low = add_product(total, low, values[entry], 0.0, by[0, j], by[1, j])
        out[r] = total
