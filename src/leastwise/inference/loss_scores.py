"""The covariance of parameters that minimise a loss, with any kind of standard error."""

from functools import partial
from typing import Any

import numpy as np

from leastwise.dataset.dataset import Dataset
from leastwise.design.blocks import Block
from leastwise.inference.sandwich import Errors, Sandwich, Scores, Scoring
from leastwise.numerics.extended import Floats, Indices
from leastwise.solvers.loss import Objective
from leastwise.solvers.newton import inverse_root
from leastwise.solvers.whitened import WhitenedRows


def inverse_hessian_root(objective: Objective[Any], live: Indices, hessian: Floats) -> Floats:
    """R such that R R' is the inverse of the live parameters' Hessian, with a row for every parameter."""
    root = np.zeros((objective.loss.scores * objective.width, len(live)))
    root[live] = inverse_root(hessian)
    return root


def leverages(objective: Objective[Any], root: Floats, rows: WhitenedRows, weights: Floats) -> Floats:
    """For a loss of one score. `weights` are each row's own times its curvature."""
    return np.square(rows.times(root[objective.parameters()])).sum(axis=1) * weights


def _scores(objective: Objective[Any], theta: Floats, root: Floats | None, block: Block) -> Scores:
    """In the objective's own coordinates, which keep the columns of levels sparse. `root` asks for the leverages."""
    from scipy.sparse import hstack

    rows, weights = objective.rows(block), 1.0 if block.weights is None else block.weights
    slopes, curvatures = objective.loss.derivatives(block, rows.times(theta.T[objective.parameters()]))
    if len(theta) == 1:
        leverage = None if root is None else leverages(objective, root, rows, weights * curvatures[:, 0])
        return Scores(rows, slopes.T * weights, leverage)
    each = [rows.scaled(weights * own) for own in slopes.T]
    leading = hstack([own.leading for own in each], "csr") if objective.coded else None
    return Scores(WhitenedRows(np.hstack([own.dense for own in each]), leading), np.ones((1, block.length)))


def loss_sandwich(
    rows: Dataset, objective: Objective[Any], theta: Floats, root: Floats, errors: Errors, rank: int
) -> Sandwich | None:
    """At the minimum `theta` of `rank` parameters, in the coordinates that `root` whitens."""
    score = partial(_scores, objective, theta, root if errors.needs_leverage else None)
    width = len(root) if errors.needs_leverage else len(theta) * len(objective.block_shift)
    scoring = Scoring.over(rows, score, width, min(rank, rows.census.n - 1))
    sandwich = errors.sandwich(scoring)
    return sandwich and sandwich.whitened(root[objective.parameters(len(theta))])
