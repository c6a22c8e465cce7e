"""The standard errors of a curve, from its derivatives at the minimum."""

import numpy as np

from leastwise.dataset.dataset import Dataset
from leastwise.dataset.gather import Gathered
from leastwise.inference.estimates import Estimates
from leastwise.inference.sandwich import Classical, Errors, Scores, Scoring
from leastwise.models.curves.costs import Huber, Squared, differences, is_smooth, spread
from leastwise.models.curves.problem import CurveProblem
from leastwise.models.curves.stationary import Iterate
from leastwise.numerics.extended import Floats
from leastwise.solvers.least_squares import Whitener
from leastwise.solvers.whitened import WhitenedRows


def _root(covariance: Floats) -> Floats:
    if not np.isfinite(covariance).all():
        return np.full_like(covariance, np.nan)
    values, vectors = np.linalg.eigh(covariance)
    return np.asarray(vectors * np.sqrt(np.maximum(values, 0)))


def _influences(problem: CurveProblem, fitted: Floats, slopes: Floats) -> tuple[Floats, Floats]:
    """For any cost: how far each row moves the whitened parameters, and its leverage.

    A corner's curvature is taken over a window of residuals, as Powell does.
    """
    cost, (_, y, weights), rank = problem.cost, problem.rows, len(slopes)
    scale = spread(y, fitted, rank)
    window = 2.5 * y.shape[1] ** (-1 / 3) * scale
    slope, bend = differences(cost, y, fitted, 1e-3 * scale)
    if isinstance(cost, Huber):
        bend = differences(cost, y, fitted, window / 4)[1]
    elif not is_smooth(cost, y, fitted, scale):
        # The rows that the curve passes through lie on the corner by design, and say little of the density there.
        through = np.abs(y - fitted) < 1e-5 * scale
        bend = differences(cost, y, fitted, window)[1] * np.where(through, 1 / 8, 1)
        slope = np.where(through, np.sqrt(np.square(slope).sum() / max((~through).sum(), 1)), slope)
    weights = np.ones(1) if weights is None else weights
    scores = (slopes * (slope * weights)).sum(axis=1)
    bread = (slopes * (bend * weights)).reshape(rank, -1) @ slopes.reshape(rank, -1).T
    if not np.isfinite(bread).all() or np.linalg.matrix_rank(bread) < rank:
        return scores.T * np.nan, np.zeros(y.shape[1])
    return np.linalg.solve(bread, scores).T, (np.square(slopes) * weights).sum(axis=(0, 1))


def uncertainty(
    problem: CurveProblem, point: Iterate, rows: Dataset, held: Gathered, errors: Errors
) -> tuple[Estimates, Floats]:
    """The estimates; and for each target its residual and total sums of squares, and its sigma."""
    (x, y, weights), whitening, n = problem.rows, point.whitening, rows.census.n
    targets, rank, squared = len(y), whitening.shape[1], isinstance(problem.cost, Squared)
    fitted, roots = problem.fitted(point.theta), 1.0 if weights is None else np.sqrt(weights)
    residuals = (y - fitted) * roots
    products = residuals @ residuals.T
    centred = (y - (y.mean(axis=1) if weights is None else y @ weights / weights.sum())[:, None]) * roots
    rss, tss = products.diagonal().copy(), np.einsum("ij,ij->i", centred, centred)
    freedom, sandwich = np.full(targets, n - rank or np.nan), None
    variance = rss[:1] / freedom[:1]
    if rank and (targets > 1 or not isinstance(errors, Classical)):
        slopes = np.tensordot(whitening.T, problem.model.slopes(x, point.theta), 1)
        weighted = slopes * roots
        freedom = n - np.square(weighted).sum(axis=(0, 2))  # each target pays for its share of the parameters
        freedom[freedom < 1e-6] = np.nan
        variance = rss.sum(keepdims=True) / freedom.sum()
        if isinstance(errors, Classical):  # the targets' errors may differ in size, and be correlated
            mixed = products / np.sqrt(np.outer(freedom, freedom)) @ weighted
            whitening, variance = whitening @ _root(mixed.reshape(rank, -1) @ weighted.reshape(rank, -1).T), np.ones(1)
        elif n * targets > rank:
            if squared:
                influences = (weighted * residuals).sum(axis=1).T / held.counts[:, None]
                leverage = np.square(weighted).sum(axis=(0, 1)) / held.counts
            else:
                influences, leverage = _influences(problem, fitted, slopes)
            scores = Scores(WhitenedRows(influences), np.ones((1, len(influences))), leverage)
            sandwich = errors.sandwich(Scoring.of_held(rows, held, scores, n - rank / targets))
            if sandwich and not rows.design.clusters:
                sandwich = sandwich._replace(freedom=n * targets - rank)
    coef, unknown = point.theta[:, None], point.undetermined | point.held
    estimates = Estimates.of(
        problem.model.terms, coef, Whitener(whitening), variance, float(n * targets - rank), sandwich, unknown
    )
    return estimates, np.array([rss, tss, np.sqrt(rss / freedom)])
