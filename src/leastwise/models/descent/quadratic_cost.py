"""The error surface that the moments describe: it gives the error of any coefficients without reading a row."""

from typing import NamedTuple

import numpy as np

from leastwise.design.layout import Layout
from leastwise.moments.scatter import Scatter
from leastwise.numerics.extended import Floats
from leastwise.solvers.least_squares import Solution
from leastwise.solvers.rule import Rule

_NARROW = 1e3  # the ratio of the greatest curvature to the least
_MOST_ROTATED = 1_000  # columns


class QuadraticCost(NamedTuple):
    """A point on it holds the coefficients of the columns less `centre`, for the targets less `level`."""

    centre: Floats
    level: Floats
    gains: Floats  # what each column's gradient is multiplied by: 1 / scale², or zero if it is aliased
    curvature: Floats  # the mean products of the centred columns
    bottom: Floats
    optimum: Floats  # each target's mean squared error there
    solution: Solution
    mean_weight: float
    standardize: bool
    basis: Floats | None = None  # where a point is in other coordinates: what turns it into coefficients

    @staticmethod
    def of(scatter: Scatter, layout: Layout, solution: Solution, standardize: bool) -> "QuadraticCost":
        formula, width = layout.design.formula, len(scatter.shift)
        centred = standardize and formula.intercept
        means = np.r_[0.0, scatter.means()[1:], 0.0] * centred  # the last serves a column that no row has
        places = scatter.positions(layout.keys)
        present = np.flatnonzero(places >= 0)
        centre, level = means[places], means[width - len(formula.targets) : width]
        curvature = np.zeros((len(places), len(places)))
        curvature[np.ix_(present, present)] = scatter.about(means[:width]).matrix(places[present])[1][0]
        sparse_means = centre * (places >= width)
        curvature = curvature / scatter.weight - np.outer(sparse_means, sparse_means)
        if centred:
            curvature[0, 1:] = curvature[1:, 0] = 0.0
        squares = curvature.diagonal() if standardize else np.ones(len(places))
        gains = np.divide(1, squares, out=np.zeros(len(places)), where=~solution.aliased & (squares > 0))
        bottom = _moved(Rule.of(solution), centre, level)
        optimum = solution.rss / scatter.weight
        mean_weight = scatter.weight / scatter.rows
        return QuadraticCost(centre, level, gains, curvature, bottom, optimum, solution, mean_weight, bool(standardize))

    def excess(self, point: Floats) -> Floats:
        """Each target's mean squared error above the optimum. As a quadratic form, it does not cancel."""
        gap = point - self.bottom
        return np.maximum((gap * (self.curvature @ gap)).sum(axis=0), 0.0)

    def _scaled(self) -> tuple[Floats, Floats]:
        """The scales' inverses, and the curvature in the scaled columns."""
        roots = np.sqrt(self.gains)
        return roots, self.curvature * roots * roots[:, None]

    def rounded(self, point: Floats) -> tuple["QuadraticCost", Floats]:
        """A valley too narrow to descend, and a point on it, in the coordinates of uncorrelated columns."""
        live = np.flatnonzero(self.gains)
        if not 1 < len(live) <= _MOST_ROTATED:
            return self, point
        roots, curvature = self._scaled()
        values, vectors = np.linalg.eigh(curvature[np.ix_(live, live)])
        if values[0] * _NARROW > values[-1]:
            return self, point
        spreads, basis = np.sqrt(np.maximum(values, 1e-15 * values[-1])), np.zeros((len(roots), len(live)))
        basis[live] = roots[live, None] * vectors / spreads
        inverse = (vectors * spreads / roots[live, None]).T
        curvature, bottom = basis.T @ self.curvature @ basis, inverse @ self.bottom[live]
        surface = self._replace(gains=np.ones(len(live)), curvature=curvature, bottom=bottom, basis=basis)
        return surface, inverse @ point[live]

    def steepest(self) -> float:
        return float(np.linalg.eigvalsh(self._scaled()[1])[-1]) or 1.0

    def best_step(self, point: Floats, safe: float, rows: int, batch: int) -> float:
        """The safe step with the least expected excess after these rows: larger ones go further, but add noise."""
        roots, curvature = self._scaled()
        values, vectors = np.linalg.eigh(curvature)
        values = np.maximum(values, 0.0)
        gaps = vectors.T @ ((point - self.bottom) / np.where(roots > 0, roots, 1.0)[:, None])
        steps = safe * 0.5 ** np.arange(40)
        left = np.exp(-2 * rows / batch * np.outer(steps, values))
        noise = np.outer(steps / (2 * batch) * ((1 - left) @ values), self.optimum)
        expected = (left * values) @ gaps**2 + noise
        return float(steps[(expected / (expected.max(axis=0) + 1e-300)).sum(axis=1).argmin()])

    def point(self, rule: Rule) -> Floats:
        return _moved(rule, self.centre, self.level) * (self.gains > 0)[:, None]

    def rule(self, point: Floats) -> Rule:
        exact = Rule.of(self.solution)
        return exact._replace(matrix=_moved(Rule(self.centre, point), exact.shift, -self.level))


def _moved(rule: Rule, centre: Floats, level: Floats) -> Floats:
    """The coefficients about another origin. Without an intercept, every origin is zero."""
    matrix = rule.matrix.copy()
    matrix[0] = (matrix[0] - level) + (centre - rule.shift) @ matrix
    return matrix
