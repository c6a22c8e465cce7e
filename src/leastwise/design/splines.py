"""B-splines as R's bs() makes them."""

from typing import NamedTuple

import numpy as np

from leastwise.design.formula import Factor
from leastwise.errors import DataError
from leastwise.numerics.extended import Floats


class Spline(NamedTuple):
    degree: int
    knots: tuple[float, ...]  # in order, with the two bounds

    @staticmethod
    def of(factor: Factor, found: Floats | None = None) -> "Spline":
        """From the knots that the formula gives, and for the others those `found` at `shares(factor)`."""
        assert factor.spline
        degree, given, bounds = factor.spline
        own = np.zeros(2) if found is None else found
        low, high = bounds or (own[0], own[-1])
        inner = np.array(own[1:-1] if given is None else given)
        if not low < high:
            raise DataError(f"{factor.name} needs at least two distinct values. Leave it out.")
        if ((inner < low) | (inner > high)).any():
            raise DataError(f"The knots of {factor.name} must lie within its bounds, {low:g} to {high:g}. Move them.")
        if given is None:  # as in R, a quantile that falls on a bound is moved inside
            inside = inner[(low < inner) & (inner < high)]
            inner[inner == low] = low + (inside.min(initial=high) - low) / 8
            inner[inner == high] = high - (high - inside.max(initial=low)) / 8
        return Spline(degree, (float(low), *np.sort(inner).tolist(), float(high)))

    def columns(self, x: Floats) -> list[Floats]:
        """All but the first basis function. Beyond the bounds, the end pieces continue."""
        from scipy.interpolate import BSpline

        knots = np.r_[[self.knots[0]] * self.degree, self.knots, [self.knots[-1]] * self.degree]
        known, out = np.isfinite(x), np.zeros((len(knots) - self.degree - 1, len(x)))
        if known.any():
            rows = BSpline.design_matrix(np.where(known, x, knots[0]), knots, self.degree, extrapolate=True)
            out[rows.indices, np.arange(len(x)).repeat(self.degree + 1)] = rows.data
        out[:, ~known] = np.nan
        return list(out[1:])


def shares(factor: Factor) -> Floats:
    """The quantiles that a spline needs: both ends, and evenly between them unless it has its knots."""
    assert factor.spline
    return np.linspace(0, 1, 2 + (factor.degree - factor.spline.degree) * (factor.spline.knots is None))
