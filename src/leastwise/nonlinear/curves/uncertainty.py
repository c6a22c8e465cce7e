"""The covariance of the estimates, from the model's derivatives at the minimum."""

from typing import NamedTuple

import numpy as np

from leastwise.nonlinear.curves.costs import Huber, Squared, differences, is_smooth, spread
from leastwise.nonlinear.curves.problem import Problem
from leastwise.nonlinear.curves.stationary import Point
from leastwise.numerics.extended import Floats


class Uncertainty(NamedTuple):
    root: Floats  # times its transpose, the covariance
    rss: Floats  # these three for each target
    tss: Floats
    sigma: Floats


def _root(covariance: Floats) -> Floats:
    if not np.isfinite(covariance).all():
        return np.full_like(covariance, np.nan)
    values, vectors = np.linalg.eigh(covariance)
    return np.asarray(vectors * np.sqrt(np.maximum(values, 0)))


def _sandwich(problem: Problem, fitted: Floats, slopes: Floats) -> Floats:
    """Huber's, for any cost. A corner's curvature is taken over a window of residuals, as Powell does."""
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
        return np.full((rank, rank), np.nan)
    influence = np.linalg.solve(bread, scores)
    return np.asarray(influence @ influence.T * y.size / (y.size - rank or np.nan))


def uncertainty(problem: Problem, point: Point) -> Uncertainty:
    (x, y, weights), whitening = problem.rows, point.whitening
    (targets, length), rank = y.shape, whitening.shape[1]
    fitted, roots = problem.fitted(point.theta), 1.0 if weights is None else np.sqrt(weights)
    residuals = (y - fitted) * roots
    products = residuals @ residuals.T
    centred = (y - (y.mean(axis=1) if weights is None else y @ weights / weights.sum())[:, None]) * roots
    rss, tss = products.diagonal().copy(), np.einsum("ij,ij->i", centred, centred)
    if not rank or (targets == 1 and isinstance(problem.cost, Squared)):
        sigma = np.sqrt(rss / (length - rank or np.nan))
        return Uncertainty(whitening * sigma[0], rss, tss, sigma)
    slopes = np.tensordot(whitening.T, problem.model.slopes(x, point.theta), 1)
    weighted = slopes * roots
    freedom = length - np.square(weighted).sum(axis=(0, 2))  # each target pays for its share of the parameters
    freedom[freedom < 1e-6] = np.nan
    if isinstance(problem.cost, Squared):  # the targets' errors may differ in size, and be correlated
        mixed = products / np.sqrt(np.outer(freedom, freedom)) @ weighted
        covariance = mixed.reshape(rank, -1) @ weighted.reshape(rank, -1).T
    else:
        covariance = _sandwich(problem, fitted, slopes)
    return Uncertainty(whitening @ _root(covariance), rss, tss, np.sqrt(rss / freedom))
