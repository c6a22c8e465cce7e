"""A least-squares problem that holds its rows, for designs too wide for a p x p matrix."""

from contextlib import nullcontext
from functools import cached_property
from typing import Any

import numpy as np

from leastwise.numerics.centred import Centred
from leastwise.numerics.dual import Dual
from leastwise.numerics.extended import Floats
from leastwise.numerics.threads import serial_blas
from leastwise.numerics.working_set import working_path
from leastwise.solvers.gram_problem import TOLERANCE
from leastwise.solvers.penalty import Penalty

_DIRECT_DENSE, _DIRECT_SPARSE = 3_000, 300  # the most rows for which an n x n matrix beats iteration
_MOST_FREE_VALUES = 20_000_000  # in unpenalised columns, which the dual holds dense
_SCORED_VALUES = 4_000_000


class RowProblem:
    """A `Problem`. `matrix` is a C-ordered array or canonical CSR or CSC, and `scale` is each row's weight."""

    def __init__(self, matrix: Any, targets: Floats, scale: Floats, intercept: bool) -> None:
        self.intercept, self.weight, self.width = intercept, float(scale.sum()), matrix.shape[1]
        self.columns, self.targets = (Centred.of(own, scale / self.weight, intercept) for own in (matrix, targets))
        self.means = np.concatenate([self.columns.means, self.targets.means])
        self.variances = np.concatenate([self.columns.variances, self.targets.variances])
        self._duals: dict[int, tuple[Penalty, Dual]] = {}

    @cached_property
    def y(self) -> Floats:
        """A row for each target, centred and weighted."""
        return np.ascontiguousarray((self.targets.array() * (self.targets.variances > 0)).T)

    def dual(self, penalty: Penalty) -> Dual:
        """Kept, since the targets, the path and leaving one out all share its decomposition."""
        if id(penalty) not in self._duals:
            l2 = penalty.costs(self.columns.variances).l2
            self._duals[id(penalty)] = penalty, Dual(self.columns, l2, self.intercept)
        return self._duals[id(penalty)][1]

    def _descend(self, columns: Centred, target: int, alphas: Floats, penalty: Penalty) -> tuple[Floats, bool]:
        tolerance = TOLERANCE * float(self.targets.variances[target]) ** 0.5
        return working_path(columns, self.y[target], alphas, penalty.costs(columns.variances), tolerance)

    def negative_gradient(self, target: int, penalty: Penalty) -> Floats:
        free, left = np.flatnonzero(penalty.factors == 0), self.y[target]
        if len(free):
            own = self.columns.take(free)
            coefs, _ = self._descend(own, target, np.zeros(1), penalty._replace(factors=penalty.factors[free]))
            left = left - own.times(coefs[0])
        return self.columns.pulls(left)

    def path(self, target: int, alphas: Floats, penalty: Penalty) -> tuple[Floats, bool]:
        y = self.y[target]
        if not penalty.is_ridge or len(y) * np.count_nonzero(penalty.factors == 0) > _MOST_FREE_VALUES:
            return self._descend(self.columns, target, alphas, penalty)
        dual = self.dual(penalty)
        if dual.decomposed or len(y) <= (_DIRECT_DENSE if self.columns.dense else _DIRECT_SPARSE):
            return dual.direct(y, alphas), True
        with nullcontext() if self.columns.dense else serial_blas():  # waking threads costs more than a dot product
            return dual.iterated(y, alphas, TOLERANCE)

    def errors(self, target: int, slopes: Floats, centre: Floats) -> Floats:
        used, columns, y = np.flatnonzero(slopes.any(axis=0)), self.columns, self.y[target]
        gap = self.means - centre
        bias = gap[self.width + target] - slopes @ gap[: self.width]
        if 8 * len(used) < self.width:
            columns, slopes = columns.take(used), slopes[:, used]
        step = max(1, _SCORED_VALUES // max(columns.matrix.shape))
        misses = (y - columns.times(slopes[at : at + step]) for at in range(0, len(slopes), step))
        return np.concatenate([np.einsum("ij,ij->i", own, own) for own in misses]) + bias**2
