"""Which coefficients a reader of the fit cares about. The dummies of a factor with many levels are usually controls."""

import numpy as np

from leastwise.models.least_squares.result import LeastSquares
from leastwise.numerics.extended import Indices

SLOPE, LEVEL_OF_FEW, CONTROL = range(3)  # from the most interesting to the least
_FEW_DUMMIES = 5


def slopes(fit: LeastSquares) -> Indices:
    """The terms that have an estimate, without the intercept unless it is alone."""
    places = np.flatnonzero(~fit.solution.aliased)
    return places[1:] if fit.intercept and len(places) > 1 else places


def interest(fit: LeastSquares) -> Indices:
    """For each coefficient: SLOPE for a number or a two-level factor, and LEVEL_OF_FEW or CONTROL for other dummies."""
    layout = fit.layout
    ranks = np.full(layout.size, SLOPE)
    clustered = {factor.column for factor in layout.design.clusters}
    for term, span in layout.spans.items():
        if levels := [len(layout.levels[factor]) for factor in term if factor.categorical]:
            is_cluster = all(factor.categorical and factor.column in clustered for factor in term)
            many = is_cluster or max(levels) > _FEW_DUMMIES + 1 or len(span) > 2 * _FEW_DUMMIES
            ranks[span] = CONTROL if many else LEVEL_OF_FEW if max(levels) > 2 else SLOPE
    return ranks


def terms_of_interest(fit: LeastSquares) -> Indices:
    """The slopes that are not controls, the most interesting kind first. All of them if there are only controls."""
    places, ranks = slopes(fit), interest(fit)
    places = places[np.argsort(ranks[places], kind="stable")]
    wanted = places[ranks[places] < CONTROL]
    return wanted if len(wanted) else places
