"""Some rows' least-squares problem as the penalised solvers see it: as a Gram matrix, or as the rows themselves."""

from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from leastwise.design.design import CONSTANT, Design
from leastwise.design.layout import Layout
from leastwise.moments.scatter import Scatter
from leastwise.moments.tally import out_of_range
from leastwise.numerics.centred import Centred
from leastwise.numerics.coordinate import descend
from leastwise.numerics.extended import ROUNDING, Floats, Indices, add
from leastwise.numerics.regression import LARGEST
from leastwise.numerics.ridge_path import Dual, Eigenbasis
from leastwise.numerics.threads import serial_blas
from leastwise.numerics.working_set import working_path
from leastwise.solvers.least_squares import Solution, solve
from leastwise.solvers.penalty import Penalty

TOLERANCE = 1e-11  # of the optimality conditions, as a correlation between a column and the target
_DIRECT_DENSE, _DIRECT_SPARSE = 3_000, 300  # the most rows for which an n x n matrix beats iteration
_MOST_FREE_VALUES = 20_000_000  # in unpenalised columns, which the dual holds dense
_SCORED_VALUES = 4_000_000


class Problem(Protocol):
    """Everything is a weighted mean over the rows. Without an intercept, nothing is centred and the means are zero."""

    @property
    def weight(self) -> float: ...

    @property
    def means(self) -> Floats:
        """Of the columns, and then of the targets."""

    @property
    def variances(self) -> Floats:
        """Of the columns, and then of the targets; exactly zero for a constant one."""

    def negative_gradient(self, target: int, penalty: Penalty) -> Floats:
        """Each column's covariance with what the unpenalised columns leave of a target."""

    def path(self, target: int, alphas: Floats, penalty: Penalty) -> tuple[Floats, bool]:
        """A row of slopes for each alpha, and whether all met the optimality conditions."""

    def errors(self, target: int, slopes: Floats, centre: Floats) -> Floats:
        """The mean squared error of each row of slopes, in a model that passes through `centre`, a `means`."""


@dataclass(frozen=True, eq=False)
class GramProblem:
    weight: float
    means: Floats
    products: Floats  # of the columns and targets
    width: int  # the number of columns
    _spectra: dict[tuple[bytes, bytes], Eigenbasis] = field(default_factory=dict, init=False)  # the last one

    @staticmethod
    def of(scatter: Scatter, layout: Layout) -> "GramProblem":
        design = layout.design
        intercept, targets = design.formula.intercept, len(design.formula.targets)
        keys = (CONSTANT, *layout.keys[intercept:], *design.dense_keys[-targets:])
        own = scatter if scatter.keys == keys and not scatter.sparse_keys else scatter.select(keys, [])
        if not intercept or scatter.sparse_keys or is_off_centre(scatter, design):  # else the means would cancel
            own = own.about(np.concatenate([[0.0], own.means()[1:]]) * intercept)
        with np.errstate(all="ignore"):
            sums = own.sums[0] / own.weight
        squares = sums.diagonal()[1:]
        if not squares.max() <= LARGEST**2:
            names = [*layout.names[intercept:], *(target.name for target in design.formula.targets)]
            raise out_of_range(repr(names[int(squares.argmax())]))
        offset = sums[0, 1:] * intercept
        products, means = offset * -offset[:, None], own.shift[1:] + offset
        products += sums[1:, 1:]
        flat = products.diagonal() <= 64 * ROUNDING * squares + (4 * ROUNDING * means) ** 2
        if flat.any():
            products[flat] = products[:, flat] = 0.0
        return GramProblem(own.weight, means, products, len(keys) - 1 - targets)

    @property
    def variances(self) -> Floats:
        return self.products.diagonal()

    @property
    def gram(self) -> Floats:
        return self.products[: self.width, : self.width]

    def cross(self, target: int | Indices) -> Floats:
        return self.products[self.width + target, : self.width]

    def _tolerance(self, target: int) -> float:
        return TOLERANCE * float(self.variances[self.width + target]) ** 0.5

    def negative_gradient(self, target: int, penalty: Penalty) -> Floats:
        free, cross = np.flatnonzero(penalty.factors == 0), self.cross(target)
        if not len(free):
            return cross
        costs = penalty._replace(factors=penalty.factors[free]).costs(self.variances[free])
        coefs, _ = descend(self.gram[np.ix_(free, free)], cross[free], np.zeros(1), costs, self._tolerance(target))
        return cross - coefs[0] @ self.gram[free]

    def spectrum(self, alphas: Floats, penalty: Penalty) -> Eigenbasis:
        """Every target asks for the same one."""
        diagonal = penalty.costs(self.variances[: self.width]).l2
        if (found := self._spectra.get(key := (alphas.tobytes(), diagonal.tobytes()))) is None:
            self._spectra.clear()
            found = self._spectra[key] = Eigenbasis.of(self.gram, diagonal, alphas)
        return found

    def path(self, target: int, alphas: Floats, penalty: Penalty) -> tuple[Floats, bool]:
        cross = self.cross(target)
        if penalty.is_ridge:
            spectrum = self.spectrum(alphas, penalty)
            return (spectrum.gains(alphas).T * (cross @ spectrum.basis)) @ spectrum.basis.T, True
        return descend(self.gram, cross, alphas, penalty.costs(self.variances[: self.width]), self._tolerance(target))

    def errors(self, target: int | Indices, slopes: Floats, centre: Floats) -> Floats:
        """Each row of slopes may have its own target."""
        own = self.width + target
        gap = self.means[own] - centre[own] - slopes @ (self.means[: self.width] - centre[: self.width])
        spread = self.variances[own] + np.vecdot(slopes, slopes @ self.gram - 2 * self.cross(target))
        return np.maximum(spread, 0.0) + gap**2


def is_off_centre(scatter: Scatter, design: Design) -> bool:
    """Whether a few heavy rows have drawn a column's mean many deviations from its shift, which ignores weights."""
    if not (design.weights or design.counts):
        return False
    return bool(
        (
            (scatter.sums[0, 0, 1:] / scatter.weight) * scatter.sums[0, 0, 1:] > 0.999 * scatter.sums[0].diagonal()[1:]
        ).any()
    )


def exact_ridge(scatter: Scatter, layout: Layout, diagonal: Floats) -> Solution:
    """Least squares with `diagonal`, for each term but the intercept, added to the mean products."""
    places = scatter.positions(layout.keys[layout.design.formula.intercept :])
    extra = np.zeros(len(scatter.keys) + 1)
    extra[places] = diagonal * scatter.weight
    sums, pairs, dense = scatter.sums.copy(), scatter.pairs, np.arange(len(scatter.shift))
    sums[:, dense, dense] = add(sums[0, dense, dense], sums[1, dense, dense], extra[dense], 0.0)
    if len(pairs.row):
        pairs = pairs._replace(
            sums=np.array(add(pairs.sums[0], pairs.sums[1], extra[pairs.row] * (pairs.row == pairs.column), 0.0))
        )
    rows = scatter.rows + int(np.count_nonzero(diagonal))  # each acts as a further row
    return solve(replace(scatter, sums=sums, pairs=pairs, rows=rows, n=scatter.n + rows - scatter.rows), layout)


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
