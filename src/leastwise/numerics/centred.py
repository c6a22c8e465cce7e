"""A dense or sparse matrix that acts as if it were centred and weighted, without being changed."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from leastwise.numerics.extended import ROUNDING, Floats, Indices
from leastwise.numerics.jit import kernel

_CACHED_VALUES = 200_000


@dataclass(frozen=True, eq=False)
class Centred:
    """Z = diag(root) (matrix - offsets), so that Z'Z holds the weighted covariances."""

    matrix: Any  # a C-ordered array, or canonical CSC
    root: Floats  # of each row's share of the weight
    offsets: Floats
    means: Floats  # the offsets, and whatever was taken from the matrix beforehand
    variances: Floats  # exactly zero for a constant column

    @staticmethod
    def of(matrix: Any, shares: Floats, centre: bool) -> "Centred":
        dense = isinstance(matrix, np.ndarray)
        means, variances = np.zeros((2, matrix.shape[1]))
        if dense:
            _dense_moments(matrix, shares, centre, means, variances)
        else:
            _sparse_moments(matrix.indptr, matrix.indices, matrix.data, shares, centre, means, variances)
        with np.errstate(all="ignore"):
            variances[variances <= (4 * ROUNDING * means) ** 2] = 0.0
            far = (means**2 > 100 * variances) & (variances > 0)  # centring these afterwards would cancel
        if not dense:
            far &= np.diff(matrix.indptr) == len(shares)
        if not far.any():
            return Centred(matrix, np.sqrt(shares), means, means, variances)
        shift = np.where(far, means, 0.0)
        if dense:
            matrix = matrix - shift
        else:
            matrix = matrix.copy()
            matrix.data -= np.repeat(shift, np.diff(matrix.indptr))
        return Centred(matrix, np.sqrt(shares), (shares @ matrix) * centre, means, variances)

    @property
    def dense(self) -> bool:
        return isinstance(self.matrix, np.ndarray)

    def take(self, columns: Indices) -> "Centred":
        if len(columns) == len(self.means) and (np.diff(columns) > 0).all():
            return self
        matrix = self.matrix.take(columns, 1) if self.dense else self.matrix[:, columns]
        return Centred(matrix, self.root, self.offsets[columns], self.means[columns], self.variances[columns])

    def times(self, coefs: Floats) -> Floats:
        """Z b, for a vector or for each row of a matrix."""
        values = coefs @ self.matrix.T if self.dense else (self.matrix @ coefs.T).T
        return (values - (coefs @ self.offsets)[..., None]) * self.root

    def pulls(self, residuals: Floats) -> Floats:
        """Z'r, for a vector or for each row of a matrix. It must be centred, as all that `times` gives is."""
        weighted = residuals * self.root
        if self.offsets.any():
            weighted -= weighted.sum(axis=-1, keepdims=True) * self.root**2
        return weighted @ self.matrix if self.dense else (self.matrix.T @ weighted.T).T

    def array(self) -> Floats:
        """Z itself, for a few columns."""
        return ((self.matrix if self.dense else self.matrix.toarray()) - self.offsets) * self.root[:, None]

    def compressed(self) -> "Centred":
        from scipy.sparse import csc_array

        return replace(self, matrix=csc_array(self.matrix)) if self.dense else self

    def gram(self) -> Floats:
        if self.dense:
            values = self.array()
            gram = values.T @ values
        else:
            weighted = self.matrix.copy()
            weighted.data *= self.root[weighted.indices]
            gram = (weighted.T @ weighted).toarray() - np.outer(self.offsets, self.offsets)
        np.fill_diagonal(gram, self.variances)
        return np.asarray(gram)

    def outer(self, scales: Floats) -> Floats:
        """Z diag(scales²) Z', but for centring, which is left to the caller's projection."""
        rows, width = self.matrix.shape
        if not self.dense:
            scaled = self.matrix.copy()
            scaled.data *= np.repeat(scales, np.diff(scaled.indptr))
            total = (scaled @ scaled.T).toarray()
        elif (scales == 1).all():
            total = self.matrix @ self.matrix.T
        else:
            total, step = np.zeros((rows, rows)), max(_CACHED_VALUES // rows, 2 * rows)
            for first in range(0, width, step):
                scaled = self.matrix[:, first : first + step] * scales[first : first + step]
                total += scaled @ scaled.T
        return np.asarray(total * self.root * self.root[:, None])


@kernel
def _dense_moments(matrix: Floats, shares: Floats, centre: bool, means: Floats, variances: Floats) -> None:
    """In strips that stay in cache, and from the first row, so that a constant column's mean is exact."""
    for first in range(0, len(means), 512):
        last = min(first + 512, len(means))
        mean, variance, origin = means[first:last], variances[first:last], matrix[0, first:last]
        if centre:
            for i in range(len(shares)):
                row, share = matrix[i, first:last], shares[i]
                for j in range(len(row)):
                    mean[j] += share * (row[j] - origin[j])
            for j in range(len(mean)):
                mean[j] += origin[j]
        for i in range(len(shares)):
            row, share = matrix[i, first:last], shares[i]
            for j in range(len(row)):
                variance[j] += share * (row[j] - mean[j]) ** 2


@kernel
def _sparse_moments(
    starts: Indices, rows: Indices, values: Floats, shares: Floats, centre: bool, means: Floats, variances: Floats
) -> None:
    for j in range(len(means)):
        full = starts[j + 1] - starts[j] == len(shares)
        origin, mean, share, variance = values[starts[j]] if full else 0.0, 0.0, 0.0, 0.0
        for k in range(starts[j], starts[j + 1]):
            mean += shares[rows[k]] * (values[k] - origin)
            share += shares[rows[k]]
        means[j] = mean = mean + origin if centre else 0.0
        for k in range(starts[j], starts[j + 1]):
            variance += shares[rows[k]] * (values[k] - mean) ** 2
        variances[j] = variance if full else variance + max(1 - share, 0.0) * mean**2
