"""What is charged for each coefficient, and the range of alpha that is worth trying."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from leastwise.design.design import term_name
from leastwise.design.layout import Layout
from leastwise.errors import OptionError, listing
from leastwise.numerics.coordinate import Costs
from leastwise.numerics.extended import Floats

PATH_LENGTH = 100
MAX_PATH = 10_000
Alpha: TypeAlias = str | ArrayLike  # a number, "cv", or a list of numbers to choose from


class Penalty(NamedTuple):
    l1_ratio: float
    factors: Floats  # one for each term but the intercept
    standardize: bool = True
    nonnegative: bool = False

    @property
    def is_ridge(self) -> bool:
        """Whether the coefficients are linear in the target."""
        return not (self.l1_ratio or self.nonnegative)

    def costs(self, variances: Floats) -> Costs:
        """In the columns' own units, given their variances in the training rows."""
        squares = variances if self.standardize else 1.0
        l1, l2 = self.l1_ratio * self.factors * np.sqrt(squares), (1 - self.l1_ratio) * self.factors * squares
        return Costs(l1, l2, self.nonnegative)

    def alphas(self, variances: Floats, negative_gradient: Floats, rows: int) -> Floats:
        """From where the penalised terms (nearly) vanish to where the penalty no longer matters.

        `negative_gradient` is each column's covariance with what the unpenalised terms leave of the target.
        """
        l1, l2, _ = self.costs(variances)
        live = (variances > 0) & (self.factors > 0)
        if not live.any():
            return np.zeros(1)
        variances, l1, l2, negative_gradient = variances[live], l1[live], l2[live], negative_gradient[live]
        top, bottom, wide = 0.0, math.inf, rows <= len(variances)
        if self.l1_ratio < 1:  # at these alphas, ridge halves each coefficient of uncorrelated columns
            halving = variances / l2
            top, bottom = 100 * halving.sum(), halving.min() * (1e-3 if wide else 1e-4 if self.l1_ratio else 1e-7)
        if self.l1_ratio:
            top = float(((negative_gradient if self.nonnegative else np.abs(negative_gradient)) / l1).max())
            top = top if top > 0 else 1.0
            reach = np.sqrt(variances) / l1  # a column in small units enters late
            bottom = min(bottom, top * (1e-2 if wide else 1e-4 * reach.min() / reach.max()))
        return np.geomspace(top * (1 + 1e-12), max(bottom, top * 1e-22), PATH_LENGTH)


def method_name(l1_ratio: float) -> str:
    return "Lasso" if l1_ratio == 1 else "Elastic net" if l1_ratio else "Ridge"


def checked_ratio(l1_ratio: Any) -> float:
    if not isinstance(l1_ratio, Real) or not 0 <= float(l1_ratio) <= 1:
        raise OptionError(f"l1_ratio={l1_ratio!r} must be a number from 0 (ridge) to 1 (lasso).")
    return float(l1_ratio)


def checked_alphas(alpha: Any) -> Floats | None:
    """The alphas that were given, largest first, or None if the data is to choose them."""
    if isinstance(alpha, str) and alpha.lower() == "cv":
        return None
    values = _numbers(alpha)
    if values is None or values.ndim > 1 or not 0 < values.size <= MAX_PATH:
        raise OptionError(f'alpha={alpha!r:.60} must be "cv", a number from 0, or a list of them to choose from.')
    return np.unique(values)[::-1] if values.ndim else values[None]


def _numbers(given: Any) -> Floats | None:
    """Finite and not negative, or None."""
    try:
        values = np.array(given, np.float64)
    except (TypeError, ValueError):
        return None
    return values if ((values >= 0) & (values < np.inf)).all() else None


def factors_for(given: Any, layout: Layout) -> Floats:
    """From a mapping of terms or columns to factors, or a factor for each column but the intercept."""
    count = layout.size - layout.intercept
    if given is None:
        return np.ones(count)
    values = _numbers(list(given.values()) if isinstance(given, Mapping) else given)
    if values is None or values.shape != (len(given) if isinstance(given, Mapping) else count,):
        raise OptionError(
            f"penalty_factors must map terms to numbers from 0, or list one for each of the {count:,} columns."
        )
    if not isinstance(given, Mapping):
        return values
    places = {name: range(i, i + 1) for i, name in enumerate(layout.names) if i >= layout.intercept}
    places |= {term_name(term): span for term, span in layout.spans.items()}
    if unknown := [name for name in given if name not in places]:
        raise OptionError(
            f"penalty_factors names {listing(unknown)}, but the terms are {listing(map(term_name, layout.spans))}."
        )
    factors = np.ones(len(layout.names))
    for name, value in sorted(zip(given, values, strict=True), key=lambda pair: -len(places[pair[0]])):
        factors[places[name]] = value  # a level's own factor goes before its term's
    return factors[layout.intercept :]
