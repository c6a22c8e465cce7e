"""The lasso's problem for factors with many levels, whose Gram matrix is sparse until it is centred."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from leastwise.design.layout import Layout
from leastwise.moments.scatter import Scatter
from leastwise.numerics.extended import ROUNDING, Floats, Indices
from leastwise.numerics.working_set import descend_on_sparse_gram
from leastwise.solvers.penalty import Penalty
from leastwise.solvers.problems import TOLERANCE

_FEWEST_LEVELS = 150  # with fewer, the dense matrix is as quick
_MOST_FILLED = 0.1


def has_sparse_gram(scatter: Scatter) -> bool:
    """Whether it is mostly zeros, and no level is so common that centring it in float64 would cancel."""
    dense, size = len(scatter.shift), len(scatter.keys)
    if size - dense < _FEWEST_LEVELS or 2 * (len(scatter.pairs.row) + dense * size) > _MOST_FILLED * size**2:
        return False
    totals = scatter.sums[0, dense:, 0]
    with np.errstate(all="ignore"):
        return bool((totals * (totals / scatter.weight) <= 0.99 * scatter.squares()[dense:]).all())


@dataclass(frozen=True, eq=False)
class SparseGramProblem:
    """A `Problem`, whose centred products are `products` less the outer product of `offsets`."""

    weight: float
    means: Floats
    variances: Floats
    products: Any  # CSC, of the columns and targets
    offsets: Floats
    width: int  # the number of columns

    @staticmethod
    def of(scatter: Scatter, layout: Layout) -> "SparseGramProblem":
        from scipy.sparse import coo_array

        intercept, targets, dense = layout.intercept, len(layout.design.formula.targets), len(scatter.shift)
        own = scatter.about(np.r_[0.0, scatter.means()[1:dense]] * intercept)
        places = scatter.positions([*layout.keys[intercept:], *layout.design.dense_keys[-targets:]])
        # Row 0, the constant's, is left empty, and stands for any level that these rows lack.
        places, size = np.maximum(places, 0), len(scatter.keys)
        row, column = (np.r_[a, b] for a, b in zip(np.tril_indices(size, 0, dense), own.pairs[:2], strict=True))
        with np.errstate(all="ignore"):
            values = np.r_[own.sums[0][np.tril_indices(size, 0, dense)], own.pairs.sums[0]] / own.weight
            values = values * (column > 0) / np.where(row == column, 2, 1)
            lower = coo_array((values, (row, column)), (size, size)).tocsc()
            products = (lower + lower.T).tocsc()[:, places][places]
            offsets = np.r_[0.0, own.sums[0, 1:, 0] / own.weight][places] * intercept
            means, squares = own.shifts()[places] + offsets, products.diagonal()
            variances = squares - offsets**2
            variances[variances <= 64 * ROUNDING * squares + (4 * ROUNDING * means) ** 2] = 0.0
        return SparseGramProblem(own.weight, means, variances, products, offsets, len(places) - targets)

    def _cross(self, target: int) -> Floats:
        own = self.width + target
        cross = self.products[:, [own]].toarray()[:, 0] - self.offsets * self.offsets[own]
        return np.asarray(cross * (self.variances > 0) * (self.variances[own] > 0))[: self.width]

    def _times(self, slopes: Floats) -> Floats:
        """Each row of slopes times the Gram matrix."""
        offsets = self.offsets[: self.width]
        return np.asarray(
            (self.products[: self.width, : self.width] @ slopes.T).T - np.outer(slopes @ offsets, offsets)
        )

    def _descend(self, columns: Indices, target: int, alphas: Floats, penalty: Penalty) -> tuple[Floats, bool]:
        """The path on these columns alone."""
        live, slopes = columns[self.variances[columns] > 0], np.zeros((len(alphas), self.width))
        costs = penalty._replace(factors=penalty.factors[live]).costs(self.variances[live])
        tolerance = TOLERANCE * float(self.variances[self.width + target]) ** 0.5
        slopes[:, live], met = descend_on_sparse_gram(
            self.products[:, live][live], self.offsets[live], self._cross(target)[live], alphas, costs, tolerance
        )
        return slopes, met

    def negative_gradient(self, target: int, penalty: Penalty) -> Floats:
        slopes, _ = self._descend(np.flatnonzero(penalty.factors == 0), target, np.zeros(1), penalty)
        return np.asarray(self._cross(target) - self._times(slopes)[0])

    def path(self, target: int, alphas: Floats, penalty: Penalty) -> tuple[Floats, bool]:
        return self._descend(np.arange(self.width), target, alphas, penalty)

    def errors(self, target: int, slopes: Floats, centre: Floats) -> Floats:
        gap = self.means - centre
        bias = gap[self.width + target] - slopes @ gap[: self.width]
        spread = self.variances[self.width + target] + np.vecdot(slopes, self._times(slopes) - 2 * self._cross(target))
        return np.asarray(np.maximum(spread, 0.0) + bias**2)
