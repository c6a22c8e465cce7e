"""Orthogonal polynomials and splines, as R's poly(), bs() and ns() make them."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from leastwise.design.formula import Factor
from leastwise.errors import DataError
from leastwise.numerics.extended import Floats


class Basis(NamedTuple):
    """The three-term recurrence of the polynomials in x - origin, each of norm one over the training rows."""

    origin: float
    first: float  # the polynomial of degree zero
    centres: tuple[float, ...]
    norms: tuple[float, ...]

    def columns(self, x: Floats) -> list[Floats]:
        x = x - self.origin
        values = [np.zeros_like(x), np.full_like(x, self.first)]
        for centre, before, norm in zip(self.centres, (0.0, *self.norms), self.norms, strict=False):
            values.append(((x - centre) * values[-1] - before * values[-2]) / norm)
        return values[2:]


@dataclass(frozen=True)
class Quadrature:
    """A few weighted points with the same moments as the rows, up to twice the degree: their Gauss rule."""

    degree: int
    origin: float
    points: Floats
    weights: Floats

    def _recurrence(self) -> tuple[list[float], list[float]]:
        """Lanczos with full reorthogonalisation. It ends early when the distinct values run out."""
        vectors = [np.sqrt(self.weights / self.weights.sum())]
        centres: list[float] = []
        norms: list[float] = []
        while True:
            following = self.points * vectors[-1]
            centres.append(float(following @ vectors[-1]))
            before = np.linalg.norm(following)
            for vector in vectors * 2:
                following -= (following @ vector) * vector
            norm = float(np.linalg.norm(following))
            if len(norms) == self.degree or norm <= 1e-12 * before:
                return centres, norms
            norms.append(norm)
            vectors.append(following / norm)

    def compressed(self) -> "Quadrature":
        if len(self.points) <= self.degree + 1:
            return self
        centres, norms = self._recurrence()
        points, vectors = np.linalg.eigh(np.diag(centres) + np.diag(norms, -1))
        return Quadrature(self.degree, self.origin, points, self.weights.sum() * vectors[0] ** 2)

    def __add__(self, other: "Quadrature") -> "Quadrature":
        if not len(self.points):
            return other
        points = np.r_[self.points, other.points + (other.origin - self.origin)]
        return Quadrature(self.degree, self.origin, points, np.r_[self.weights, other.weights]).compressed()

    def basis(self) -> Basis | None:
        """None if there are no more distinct values than the degree."""
        centres, norms = self._recurrence() if len(self.points) else ([], [])
        if len(norms) < self.degree:
            return None
        mean = self.origin + centres[0]  # so that a saved model holds no row's own value
        moved = tuple(centre - (mean - self.origin) for centre in centres[:-1])
        return Basis(mean, float(self.weights.sum() ** -0.5), moved, tuple(norms))


def quadrature(x: Floats, weights: Floats, degree: int) -> Quadrature:
    origin = float(x[0]) if len(x) else 0.0
    return Quadrature(degree, origin, x - origin, weights).compressed()


class Spline(NamedTuple):
    degree: int
    knots: tuple[float, ...]  # in order, with the two bounds
    natural: bool = False

    @staticmethod
    def of(factor: Factor, found: Floats | None = None) -> "Spline":
        """From the knots that the formula gives, and for the others those `found` at `shares(factor)`."""
        assert factor.spline
        degree, given, bounds, natural = factor.spline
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
        return Spline(degree, (float(low), *np.sort(inner).tolist(), float(high)), natural)

    def columns(self, x: Floats) -> list[Floats]:
        return self._natural_columns(x) if self.natural else self._b_splines(x)

    @property
    def _padded_knots(self) -> Floats:
        return np.pad(np.array(self.knots), self.degree, "edge")

    def _natural_columns(self, x: Floats) -> list[Floats]:
        """The combinations of B-splines that have no curvature at the bounds, and go straight on from there."""
        from scipy.interpolate import BSpline

        knots, (low, high) = self._padded_knots, (self.knots[0], self.knots[-1])
        knots, x = (knots - low) / (high - low), (x - low) / (high - low)  # in any units, curvatures stay in range
        functions = np.eye(len(knots) - self.degree - 1)[:, 1:]
        curvatures = BSpline(knots, functions, self.degree)([0.0, 1.0], nu=2)
        straight = np.linalg.qr(curvatures.T + 0.0, "complete")[0][:, 2:]  # -0.0 would turn a reflection from R's
        spline, inside = BSpline(knots, functions @ straight, self.degree), np.clip(x, 0, 1)
        values, beyond = spline(inside), np.flatnonzero(x != inside)
        values[beyond] += (x - inside)[beyond, None] * spline(inside[beyond], nu=1)
        return list(np.ascontiguousarray(values.T))

    def _b_splines(self, x: Floats) -> list[Floats]:
        """All but the first basis function. Beyond the bounds, the end pieces continue."""
        from scipy.interpolate import BSpline

        knots = self._padded_knots
        known, out = np.isfinite(x), np.zeros((len(knots) - self.degree - 1, len(x)))
        if known.any():
            rows = BSpline.design_matrix(np.where(known, x, knots[0]), knots, self.degree, extrapolate=True)
            out[rows.indices, np.arange(len(x)).repeat(self.degree + 1)] = rows.data
        out[:, ~known] = np.nan
        return list(out[1:])


def shares(factor: Factor) -> Floats:
    """The quantiles that a spline needs: both ends, and evenly between them unless it has its knots."""
    assert factor.spline
    return np.linspace(0, 1, 2 + (factor.degree - factor.spline.least_df) * (factor.spline.knots is None))
