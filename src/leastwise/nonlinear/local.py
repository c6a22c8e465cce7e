"""Gaussian-weighted local means and lines, for a block of queries at a time."""

import numpy as np

from leastwise.errors import LimitError
from leastwise.nonlinear.features import MAX_VALUES
from leastwise.nonlinear.search import Products
from leastwise.numerics.elementary import exp
from leastwise.numerics.extended import Floats
from leastwise.numerics.jit import kernel

MAX_LINEAR_FEATURES = 100
_FLOOR = -300.0  # the log of the least weight: it counts for nothing, and keeps products from slow subnormals
_RIDGE = 1e-12  # above the rounding of the local covariances, which levels make singular
_MOST_VARIANCE = 9.0  # of a local line's correction, in variances of the noise


class Local:
    """A local fit is a function of weighted sums of the rows' products, so one matrix product gives a block's."""

    def __init__(self, x: Floats, y: Floats, scale: Floats, degree: int) -> None:
        self.products, self.width, self.degree = Products(x), x.shape[1], degree
        self.centre = y.mean(axis=0)
        y = y - self.centre
        self.pairs = np.triu_indices(self.width)
        size = 1 + y.shape[1] + degree * (self.width * (1 + y.shape[1]) + len(self.pairs[0]))
        if degree and (self.width > MAX_LINEAR_FEATURES or size * len(x) > MAX_VALUES):
            raise LimitError(
                f"Local lines on {len(x):,} rows of {self.width:,} columns are past the limit of "
                f"{MAX_LINEAR_FEATURES} columns or {MAX_VALUES:,} products. Use degree=0, or fewer rows or terms."
            )
        self.terms = np.empty((size, len(x)))
        self.terms[0], self.terms[1 : (start := 1 + y.shape[1])] = scale, y.T * scale
        if degree:
            columns = self.products.columns[:-1]
            scaled = columns * scale
            for part, by in [(scaled, 1.0), *((scaled, own) for own in y.T)]:
                np.multiply(part, by, out=self.terms[start : (start := start + len(part))])
            for j, column in enumerate(columns):
                np.multiply(scaled[j:], column, out=self.terms[start : (start := start + self.width - j)])
        self.block = max(self.products.block, min(size // 4, 64))  # many terms need many queries to keep BLAS busy

    def fitted(self, queries: Floats, weights: Floats) -> Floats:
        sums, targets = weights @ self.terms.T, len(self.centre)
        moments = sums[:, 1:] / sums[:, :1]
        means = moments[:, :targets]
        if self.degree:
            means = means + self._correction(queries, means, moments[:, targets:], sums[:, 0])
        return means + self.centre

    def _correction(self, queries: Floats, means: Floats, moments: Floats, mass: Floats) -> Floats:
        """The local slopes times the way from the local centre to the query."""
        width, (rows, columns) = self.width, self.pairs
        centre, cross, second = np.split(moments, [width, width * (1 + means.shape[1])], axis=1)
        cross = cross.reshape(len(queries), -1, width) - means[:, :, None] * centre[:, None, :]
        covariance = np.empty((len(queries), width, width))
        covariance[:, rows, columns] = covariance[:, columns, rows] = second
        diagonal = np.einsum("ijj->ij", covariance)
        diagonal += _RIDGE * (diagonal + 1e-6)
        covariance -= centre[:, :, None] * centre[:, None, :]
        way = queries - centre
        lever = np.linalg.solve(covariance, way[:, :, None])[:, :, 0]
        # Where too few rows bear on the line, it would carry their noise far: it fades to the local mean instead.
        variance = np.abs(np.einsum("ij,ij->i", lever, way)) / mass
        return np.einsum("itj,ij->it", cross, lever) / np.maximum(variance / _MOST_VARIANCE, 1)[:, None]


@kernel
def weigh(nearness: Floats, nearest: Floats, bandwidth: float, out: Floats) -> None:
    """Weights relative to that of the nearest row, so that they never all vanish."""
    rate, half = 1 / bandwidth**2, nearness.shape[1] // 2
    for i in range(len(nearness)):
        left, right, top = nearness[i, :half], nearness[i, half:], nearest[i]
        to_left, to_right = out[i, :half], out[i, half:]
        for j in range(half):  # two at a time, since each step of one exp waits for the last
            a, b = (left[j] - top) * rate, (right[j] - top) * rate
            to_left[j], to_right[j] = exp(max(a, _FLOOR)), exp(max(b, _FLOOR))
        # The odd one out.
        to_right[-1] = np.exp(max((right[-1] - top) * rate, _FLOOR))
