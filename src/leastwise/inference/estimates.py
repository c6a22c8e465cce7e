"""`Estimates`: parameters with their covariance, and the standard errors and limits that follow."""

import math
from collections.abc import Sequence
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from leastwise.errors import listing, warn
from leastwise.inference.kinds import SavedSandwich
from leastwise.inference.sandwich import BLIND, NO_VARIANCE, Classical, Errors, Sandwich
from leastwise.numerics.distributions import t_reach, t_tails
from leastwise.numerics.extended import ROUNDING, Floats, Indices
from leastwise.solvers.least_squares import Whitener
from leastwise.solvers.whitened import WhitenedRows
from leastwise.store.fields import UNSAVED, Array


class Estimates(NamedTuple):
    """Arrays have a row for each parameter, and a column for each equation, such as each target of least squares.

    The covariance is kept factored, as T M T'. T is the whitener, and M is the sandwich's meat or, for classical
    errors, `variance` times the identity. So a variance is a sum of squares, in which offsets cannot cancel.
    """

    coef: Annotated[Floats, Array("parameters", "equations")]
    std_error: Annotated[Floats, Array("parameters", "equations")]
    unknown: Annotated[NDArray[np.bool_], Array("parameters", of="b")]  # aliased, infinite, or held by a bound
    whitener: Whitener
    variance: Annotated[Floats, Array("equations")]  # of an observation of weight one, where the model estimates it
    freedom: float  # of tests and intervals; infinite where they rest on the normal distribution
    sandwich: SavedSandwich = None
    # Where the whitener's root is triangular, as it is in least squares: the parameter that each column brought in.
    pivots: Annotated[Indices | None, UNSAVED] = None

    @staticmethod
    def of(
        names: Sequence[str],
        coef: Floats,
        whitener: Whitener,
        variance: Floats,
        freedom: float,
        sandwich: Sandwich | None = None,
        unknown: NDArray[np.bool_] | None = None,
    ) -> "Estimates":
        """With their standard errors, and a warning of any that the sandwich leaves undefined."""
        unknown = np.asarray(~np.isfinite(coef).all(axis=1)) if unknown is None else unknown
        plain = whitener.unshifted()
        sizes = np.abs(plain.root).max(axis=1, initial=0.0) + 1e-300  # the squares themselves may overflow
        units = np.sqrt(np.square(plain.root / sizes[:, None]).sum(axis=1)) * sizes
        units[plain.absorbed] = np.hypot(units[plain.absorbed], plain.scale)
        units[unknown] = np.nan
        if sandwich is None:
            return Estimates(coef, units[:, None] * np.sqrt(variance), unknown, whitener, variance, freedom)
        errors = robust_errors(names, whitener, units, variance, sandwich)
        freedom = freedom if math.isinf(freedom) else sandwich.freedom
        return Estimates(coef, errors, unknown, whitener, variance, freedom, sandwich)

    @property
    def errors(self) -> Errors:
        return self.sandwich.errors if self.sandwich else Classical()

    @property
    def label(self) -> str:
        """The kind of standard error, for people to read."""
        return self.sandwich.label if self.sandwich else "classical"

    @property
    def statistic_name(self) -> str:
        return "z" if np.isinf(self.term_freedom).all() else "t"

    @property
    def term_freedom(self) -> Floats:
        """The degrees of freedom of each parameter's test and interval. Only with CR2 do they differ."""
        if self.sandwich is None or self.sandwich.term_freedom is None:
            return np.full(len(self.coef), float(self.freedom))
        return np.where(np.isnan(self.sandwich.term_freedom), self.sandwich.freedom, self.sandwich.term_freedom)

    def freedom_of(self, involved: Indices | NDArray[np.bool_]) -> float:
        """For a test or an interval that involves these parameters: the least of theirs."""
        if self.sandwich is None or self.sandwich.term_freedom is None:
            return self.freedom
        return float(self.term_freedom[involved].min(initial=self.sandwich.freedom))

    @property
    def statistic(self) -> Floats:
        return ratio(self.coef, self.std_error)

    @property
    def p(self) -> Floats:
        return t_tails(self.statistic, self.term_freedom[:, None])

    def limits(self, level: float) -> tuple[Floats, Floats]:
        freedoms, which = np.unique(self.term_freedom, return_inverse=True)
        reach = np.array([t_reach(level, freedom) for freedom in freedoms])[which, None] * self.std_error
        return self.coef - reach, self.coef + reach

    def columns(self, level: float) -> dict[str, Floats]:
        """Those of a table of coefficients."""
        lower, upper = self.limits(level)
        tests = {self.statistic_name: self.statistic, "p": self.p}
        return {"estimate": self.coef, "std_error": self.std_error, **tests, "lower": lower, "upper": upper}

    def covariance(self, equation: int = 0) -> Floats:
        """NaN in the row and the column of a parameter that has no standard error."""
        whitener, variance = self.whitener.unshifted(), self.variance[equation]
        if self.sandwich and self.sandwich.factor is not None:
            half = whitener.times(self.sandwich.factor[equation])
            matrix = half @ half.T * (variance > 0)
        else:
            meat = self.sandwich.meat[equation] * (variance > 0) if self.sandwich else np.eye(whitener.rank) * variance
            matrix = whitener.times(whitener.times(meat).T)
        undefined = np.isnan(self.std_error[:, equation])
        matrix[undefined] = matrix[:, undefined] = np.nan
        return matrix

    def variances(self, gradients: WhitenedRows) -> Floats:
        """Of quantities that have these gradients by the whitened parameters, with a column for each equation."""
        if self.sandwich is None:
            return gradients.squares()[:, None] * self.variance
        if self.sandwich.factor is None:
            each = [gradients.forms(meat) for meat in self.sandwich.meat]
        else:
            each = [np.square(gradients.times(factor)).sum(axis=1) for factor in self.sandwich.factor]
        variances = np.column_stack(each) * (self.variance > 0)
        blind = np.square(gradients.times(self.sandwich.blind)).sum(axis=1) > BLIND * gradients.squares()
        return np.where(blind[:, None] | (variances < 0), np.nan, variances)


def ratio(top: Floats, bottom: Floats) -> Floats:
    """NaN where the bottom is not positive."""
    return np.divide(top, bottom, out=np.full(top.shape, np.nan), where=bottom > 0)


def robust_errors(
    names: Sequence[str],
    whitener: Whitener,
    units: Floats,
    variance: Floats,
    sandwich: Sandwich,
    nuisance: Sequence[int] = (),
) -> Floats:
    """The standard errors of a sandwich. `units` are those for a meat of one, and NaN where there is no estimate.

    `nuisance` parameters, such as a dummy for each cluster, are not expected to have one, and get no warning.
    """
    whitener, known = whitener.unshifted(), units > 0
    # Rows of length one: the variances themselves may lie outside the range of float64.
    lengths = np.where(known, units, np.inf)
    unit = Whitener(whitener.root / lengths[:, None], whitener.absorbed, whitener.scale / lengths[whitener.absorbed])
    leading = len(unit.absorbed)
    variances = np.empty((len(units), len(sandwich.meat)))
    for own, meat in zip(variances.T, sandwich.meat, strict=True):
        own[:] = np.einsum("ij,ij->i", unit.root @ meat[leading:, leading:], unit.root)
        across = np.einsum("ij,ij->i", meat[:leading, leading:], unit.root[unit.absorbed])
        own[unit.absorbed] += unit.scale * (2 * across + unit.scale * meat.diagonal()[:leading])
    sizes = np.sqrt(np.abs(sandwich.meat.diagonal(axis1=1, axis2=2))).T
    rounding = 32 * ROUNDING * unit._replace(root=np.abs(unit.root)).times(sizes) ** 2
    if sandwich.factor is not None:
        variances = np.column_stack([np.square(unit.times(factor)).sum(axis=1) for factor in sandwich.factor])
        rounding = NO_VARIANCE * np.square(sizes).sum(axis=0)
    # Left as it is, the rounding of a variance of zero would pass for overwhelming evidence.
    zero = np.abs(variances) <= np.maximum(rounding, NO_VARIANCE * variance)
    variances[zero] = 0.0
    blind = np.square(unit.times(sandwich.blind)).sum(axis=1) > BLIND
    lone = "a row with a leverage of one determines the estimate, and has no residual. Drop that row"
    if sandwich.errors.needs_cluster_rows:
        lone = "without one of the clusters there is no estimate, as with a dummy for that cluster. The others stand"
    for which, why in (
        (blind, f"undefined: {lone}"),
        ((variances < 0).any(axis=1), "undefined: two-way clustering gives a negative variance. Cluster by one column"),
        (
            (zero & (variance > 0)).any(axis=1) & known & ~blind,
            "zero, so t and p are undefined: its rows lie in one cluster, or are fitted exactly. Try other errors",
        ),
    ):
        if which.any() and len(places := np.setdiff1d(np.flatnonzero(which), nuisance)):
            warn(f"The standard error of {listing(np.array(names)[places].tolist())} is {why}.")
    return np.sqrt(np.where(blind[:, None] | (variances < 0), np.nan, variances)) * units[:, None]
