"""Rows and coefficients in the coordinates in which the weighted design is orthonormal, where nothing cancels."""

from typing import Any, NamedTuple

import numpy as np

from leastwise.design.blocks import Block
from leastwise.design.layout import Layout
from leastwise.numerics.extended import Floats, Indices
from leastwise.solvers.least_squares import Whitener

_DENSE_FROM = 0.02  # the share of entries past which BLAS beats a sparse product


class Summaries(tuple[Any, ...]):
    """Summaries that merge one by one."""

    def __add__(self, other: Any) -> "Summaries":
        return Summaries(ours + theirs for ours, theirs in zip(self, other, strict=True))


class WhitenedRows(NamedTuple):
    """A matrix whose leading columns, those of an absorbed factor, are sparse."""

    dense: Floats
    leading: Any = None

    @property
    def length(self) -> int:
        return len(self.dense)

    def take(self, which: Any) -> "WhitenedRows":
        return WhitenedRows(self.dense[which], None if self.leading is None else self.leading[which])

    def above(self, other: "WhitenedRows") -> "WhitenedRows":
        dense = np.concatenate([self.dense, other.dense])
        if self.leading is None:
            return WhitenedRows(dense)
        from scipy.sparse import vstack

        return WhitenedRows(dense, vstack([self.leading, other.leading], "csr"))

    def scaled(self, by: Floats) -> "WhitenedRows":
        """Each row times a number."""
        column = by[:, None]
        return WhitenedRows(
            self.dense * column, None if self.leading is None else self.leading.multiply(column).tocsr()
        )

    def whole(self) -> Floats:
        return self.dense if self.leading is None else np.hstack([self.leading.toarray(), self.dense])

    def times(self, matrix: Floats) -> Floats:
        if self.leading is None:
            return self.dense @ matrix
        count = self.leading.shape[1]
        return self.leading @ matrix[:count] + self.dense @ matrix[count:]

    def squares(self) -> Floats:
        """Each row's squared length: for the weighted design, its leverage."""
        squares: Floats = np.einsum("ij,ij->i", self.dense, self.dense)
        return squares if self.leading is None else squares + self.leading.power(2).sum(axis=1)

    def forms(self, matrix: Floats) -> Floats:
        """row @ matrix @ row, for rows of the design, which have at most one leading entry."""
        count = len(matrix) - self.dense.shape[1]
        half = self.dense @ matrix[count:, count:]
        if self.leading is None:
            return np.einsum("ij,ij->i", half, self.dense)
        half += 2 * (self.leading @ matrix[:count, count:])
        return np.einsum("ij,ij->i", half, self.dense) + self.leading.power(2) @ matrix.diagonal()[:count]

    def gram(self, by: float = 1.0) -> Summaries:
        """The blocks of the sums of products, times a number. `assembled` makes the matrix."""
        dense, leading = self
        if leading is None:
            return Summaries([by * np.dot(dense.T, dense)])  # @ would hold the GIL, since the result is small
        if leading.nnz > _DENSE_FROM * leading.shape[0] * leading.shape[1]:
            leading = leading.toarray()
        return Summaries(
            by * (left.T @ right) for left, right in ((dense, dense), (leading, dense), (leading, leading))
        )


def assembled(gram: Summaries) -> Floats:
    if len(gram) == 1:
        return gram[0]
    last, across, first = gram
    return np.block([[first if isinstance(first, np.ndarray) else first.toarray(), across], [across.T, last]])


def whitened(layout: Layout, shift: Floats, whitener: Whitener, block: Block) -> WhitenedRows:
    """A block's rows, each times the root of its precision weight."""
    dense = block.times(layout.block_shift(shift), layout.for_block(whitener.root, block))
    rows = WhitenedRows(dense)
    if len(whitener.absorbed) and block.sparse:
        from scipy.sparse import csr_array

        entries = (whitener.scale, (whitener.absorbed, np.arange(len(whitener.scale))))
        leading = csr_array(entries, (len(layout.keys) + 1, len(whitener.scale)))  # the last row serves place -1
        rows = WhitenedRows(dense, block.sparse.to_scipy() @ leading[layout.places(block)[block.dense.width :]])
    return rows if block.weights is None else rows.scaled(np.sqrt(block.weights))


def coordinates(whitener: Whitener, pivots: Indices, columns: Indices, coef: Floats) -> tuple[Floats, Floats]:
    """An orthonormal basis of these columns of the design, in their order, and the design times `coef`."""
    from scipy.linalg import solve_triangular

    vectors = np.zeros((len(coef), len(columns) + 1))
    vectors[columns, np.arange(len(columns))], vectors[:, -1] = 1.0, coef
    last = solve_triangular(whitener.root[pivots], vectors[pivots], check_finite=False)
    leading = (vectors[whitener.absorbed] - whitener.root[whitener.absorbed] @ last) / whitener.scale[:, None]
    found = np.concatenate([leading, last])
    return np.linalg.qr(found[:, :-1])[0], found[:, -1]
