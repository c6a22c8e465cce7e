"""Orthogonal polynomials of a whole column, as R's poly() defines them, from one mergeable pass."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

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
