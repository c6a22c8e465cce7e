"""Sums of products that involve sparse columns, such as the levels of a category. Always extended."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from leastwise.numerics.extended import Floats, Indices, add, add_product, cross_seconds, exact_cross, multiply
from leastwise.numerics.jit import array_form, kernel, spares_compiler
from leastwise.numerics.packing import CHUNK, Columns, pack
from leastwise.numerics.simd import LANES, add_exactly, address

_NOTHING = np.empty(0)
_MIXER = np.uint64(0x9E3779B97F4A7C15)  # Fibonacci hashing


class SparseRows(NamedTuple):
    """Compressed rows, as in SciPy's CSR; a row names each column at most once."""

    starts: Indices
    columns: NDArray[np.int32]
    values: Floats
    width: int

    @staticmethod
    def from_scipy(rows: Any) -> "SparseRows":
        parts = rows.indptr.astype(np.int64), rows.indices.astype(np.int32), rows.data.astype(np.float64)
        return SparseRows(*parts, rows.shape[1])

    def slots(self) -> Iterator[tuple[Indices, Indices, Floats]]:
        """The rows that have a first entry, with its column and its value; then the same for the second, and so on."""
        lengths = np.diff(self.starts)
        for slot in range(lengths.max(initial=0)):
            rows = np.flatnonzero(lengths > slot)
            entries = self.starts[rows] + slot
            yield rows, self.columns[entries].astype(np.int64), self.values[entries]

    def to_scipy(self) -> Any:
        from scipy.sparse import csr_array

        return csr_array((self.values, self.columns, self.starts), (len(self.starts) - 1, self.width))


class Pairs(NamedTuple):
    """The lower triangle of a sparse symmetric extended matrix, with each entry listed once."""

    row: Indices
    column: Indices
    sums: Floats

    def renumbered(self, index: Indices) -> "Pairs":
        """With column j renamed index[j], or left out where that is negative."""
        i, j = index[self.row], index[self.column]
        keep = (i >= 0) & (j >= 0)
        return Pairs(np.maximum(i, j)[keep], np.minimum(i, j)[keep], self.sums[:, keep])

    def plus(self, other: "Pairs") -> "Pairs":
        keys, place = np.unique(
            np.r_[self.row << 32 | self.column, other.row << 32 | other.column], return_inverse=True
        )
        sums, theirs = np.zeros((2, len(keys))), place[len(self.row) :]
        sums[:, place[: len(self.row)]] = self.sums
        sums[:, theirs] = add(*sums[:, theirs], *other.sums)
        return Pairs(keys >> 32, keys & 0xFFFFFFFF, sums)


NO_PAIRS = Pairs(np.empty(0, np.int64), np.empty(0, np.int64), np.empty((2, 0)))


def sparse_products(sparse: SparseRows, dense: Columns, shift: Floats, weights: Floats | None) -> tuple[Floats, Pairs]:
    """Weighted products of the sparse columns with [1, dense - shift], and with each other."""
    if spares_compiler(cross_seconds(dense.length, dense.width + sparse.width)):
        return _array_products(sparse, dense, shift, weights)
    if weights is None and sparse.width**2 <= 16 * dense.length + 1024 and (sparse.values == 1).all():
        return _level_products(sparse, dense, shift)
    scale = _NOTHING if weights is None else np.require(weights, np.float64, ["C", "W"])
    rows = (sparse.starts, sparse.columns, sparse.values, scale)
    cross = np.zeros((2, sparse.width, dense.width))
    _cross(*rows, dense.table, shift, np.empty((CHUNK, dense.width)), cross)

    lengths = np.diff(sparse.starts)
    triangle = sparse.width * (sparse.width + 1) // 2
    cells = np.zeros((min(triangle, int(lengths @ (lengths + 1)) + 1), 4))
    _pairs(*rows, len(cells) < triangle, cells)
    cells = cells[cells[:, 0] > 0]
    return cross, Pairs(cells[:, 0].astype(np.int64) - 1, cells[:, 1].astype(np.int64), cells[:, 2:].T.copy())


@array_form()
def _array_products(sparse: SparseRows, dense: Columns, shift: Floats, weights: Floats | None) -> tuple[Floats, Pairs]:
    """The same in NumPy."""
    filled = np.zeros((dense.length, sparse.width))
    filled[np.arange(dense.length).repeat(np.diff(sparse.starts)), sparse.columns] = sparse.values
    sums = exact_cross(filled, np.hstack([dense.rows() - shift, filled]), weights)
    square = sums[:, :, dense.width :]
    row, column = np.nonzero(np.tril(square[0] != 0) | np.eye(sparse.width, dtype=bool))
    return sums[:, :, : dense.width], Pairs(row, column, square[:, row, column])


def _level_products(sparse: SparseRows, dense: Columns, shift: Floats) -> tuple[Floats, Pairs]:
    """The same where every entry and weight is one, as for plain levels: grouped sums, and counts."""
    cross, counts = np.zeros((sparse.width, 2, dense.padded)), np.zeros((sparse.width, sparse.width), np.int64)
    _tally(sparse.starts, sparse.columns, dense.table, shift, np.zeros((CHUNK, dense.padded)), cross, counts)
    counts = np.tril(counts + counts.T, -1) + np.diag(cross[:, 0, 0])
    row, column = np.nonzero(counts)
    return cross[..., : dense.width].transpose(1, 0, 2), Pairs(row, column, np.outer([1.0, 0.0], counts[row, column]))


@kernel
def _tally(
    starts: Indices,
    columns: NDArray[np.int32],
    table: Indices,
    shift: Floats,
    rows: Floats,
    out: Floats,
    counts: Indices,
) -> None:
    step = rows.strides[0]
    for first in range(0, len(starts) - 1, CHUNK):
        count = min(CHUNK, len(starts) - 1 - first)
        pack(table, first, count, shift, rows)
        for r in range(count):
            start = np.uint64(starts[first + r])
            for entry in range(start, np.uint64(starts[first + r + 1])):
                high = address(out) + 2 * step * columns[entry]
                add_exactly((high, high + step, address(rows) + r * step, rows.shape[1] // LANES))
                for other in range(start, entry):
                    counts[np.uint32(columns[entry]), np.uint32(columns[other])] += 1


@kernel
def _cross(
    starts: Indices,
    columns: NDArray[np.int32],
    values: Floats,
    weights: Floats,
    table: Indices,
    shift: Floats,
    rows: Floats,
    out: Floats,
) -> None:
    for first in range(0, len(starts) - 1, CHUNK):
        count = min(CHUNK, len(starts) - 1 - first)
        pack(table, first, count, shift, rows)
        for r in range(count):
            weight = weights[first + r] if len(weights) else 1.0
            for entry in range(starts[first + r], starts[first + r + 1]):
                by, by_low = multiply(weight, 0.0, values[entry], 0.0)
                i = np.uint32(columns[entry])
                for j in range(rows.shape[1]):
                    out[0, i, j], out[1, i, j] = add_product(out[0, i, j], out[1, i, j], by, by_low, rows[r, j], 0.0)


@kernel
def _pairs(
    starts: Indices, columns: NDArray[np.int32], values: Floats, weights: Floats, hashed: bool, cells: Floats
) -> None:
    """Add each product to a cell of (row + 1, column, high, low): in the whole triangle, or a half-empty hash table."""
    for r in range(len(starts) - 1):
        for entry in range(np.uint64(starts[r]), np.uint64(starts[r + 1])):
            by, by_low = multiply(weights[r] if len(weights) else 1.0, 0.0, values[entry], 0.0)
            for other in range(np.uint64(starts[r]), entry + np.uint64(1)):
                i, j = max(columns[entry], columns[other]), min(columns[entry], columns[other])
                k = np.uint64(i * (i + 1) // 2 + j)
                if hashed:
                    k = (k * _MIXER >> np.uint64(32)) * np.uint64(len(cells)) >> np.uint64(32)
                    while cells[k, 0] and (cells[k, 0] != i + 1 or cells[k, 1] != j):
                        k = (k + np.uint64(1)) % np.uint64(len(cells))
                cells[k, 0], cells[k, 1] = i + 1, j
                cells[k, 2], cells[k, 3] = add_product(cells[k, 2], cells[k, 3], by, by_low, values[other], 0.0)
