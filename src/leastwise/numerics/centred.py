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

    matrix: Any  # a C-ordered array, or canonical CSR or CSC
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
            means, variances, full = _compressed_moments(matrix, shares, centre)
        with np.errstate(all="ignore"):
            variances[variances <= (4 * ROUNDING * means) ** 2] = 0.0
            far = (means**2 > 100 * variances) & (variances > 0)  # centring these afterwards would cancel
        if not dense:
            far &= full
        if not far.any():
            return Centred(matrix, np.sqrt(shares), means, means, variances)
        shift = np.where(far, means, 0.0)
        if dense:
            matrix = matrix - shift
        else:
            matrix = matrix.tocsc(copy=True)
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
        values -= (coefs @ self.offsets)[..., None]
        values *= self.root
        return np.asarray(values)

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
        """With its matrix as CSC."""
        from scipy.sparse import csc_array

        return replace(self, matrix=csc_array(self.matrix))

    def gram(self) -> Floats:
        if self.dense:
            values = self.array()
            gram = values.T @ values
        else:
            weighted = self.matrix.tocsc(copy=True)
            weighted.data *= self.root[weighted.indices]
            gram = (weighted.T @ weighted).toarray() - np.outer(self.offsets, self.offsets)
        np.fill_diagonal(gram, self.variances)
        return np.asarray(gram)

    def outer(self, scales: Floats) -> Floats:
        """Z diag(scales²) Z', but for centring, which is left to the caller's projection."""
        rows, width = self.matrix.shape
        if not self.dense:
            scaled = self.matrix.tocsc(copy=True)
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


def _compressed_moments(matrix: Any, shares: Floats, centre: bool) -> tuple[Floats, Floats, Any]:
    """Means, variances, and which columns have no zeros. Plain sums serve for all but the nearly full ones."""
    sums = np.zeros((matrix.shape[1], 2))
    _sums(matrix.indptr, matrix.indices, matrix.data, matrix.format == "csr", shares, sums)
    with np.errstate(all="ignore"):
        means = sums[:, 0] * centre
        variances = sums[:, 1] - means**2
        close = np.flatnonzero(variances < 0.1 * sums[:, 1])
    full = np.zeros(len(means), bool)
    if len(close):
        own, exact = matrix[:, close].tocsc(), np.zeros((2, len(close)))
        _sparse_moments(own.indptr, own.indices, own.data, shares, exact[0], exact[1])
        means[close], variances[close], full[close] = *exact, np.diff(own.indptr) == len(shares)
    return means, variances, full


@kernel
def _sums(starts: Indices, minor: Indices, values: Floats, by_row: bool, shares: Floats, sums: Floats) -> None:
    for major in range(len(starts) - 1):
        for k in range(starts[major], starts[major + 1]):
            i, j = (major, minor[k]) if by_row else (minor[k], major)
            sums[j, 0] += shares[i] * values[k]
            sums[j, 1] += shares[i] * values[k] ** 2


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
    starts: Indices, rows: Indices, values: Floats, shares: Floats, means: Floats, variances: Floats
) -> None:
    for j in range(len(means)):
        full = starts[j + 1] - starts[j] == len(shares)
        origin, mean, share, variance = values[starts[j]] if full else 0.0, 0.0, 0.0, 0.0
        for k in range(starts[j], starts[j + 1]):
            mean += shares[rows[k]] * (values[k] - origin)
            share += shares[rows[k]]
        means[j] = mean = mean + origin
        for k in range(starts[j], starts[j + 1]):
            variance += shares[rows[k]] * (values[k] - mean) ** 2
        variances[j] = variance if full else variance + max(1 - share, 0.0) * mean**2
