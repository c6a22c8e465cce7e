"""The covariance of parameters that minimise a loss, with any kind of standard error."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from leastwise.design.blocks import Block
from leastwise.inference.estimates import Estimates
from leastwise.inference.heteroskedastic import HC
from leastwise.inference.sandwich import Classical, Errors, Sandwich, Scores, Scoring, is_graded
from leastwise.numerics.extended import Floats, Indices
from leastwise.solvers.loss import Objective
from leastwise.solvers.maximum import Maximum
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
        return Scores(rows, slopes.T * weights, leverage, weights * curvatures[:, 0])
    each = [rows.scaled(weights * own) for own in slopes.T]
    leading = hstack([own.leading for own in each], "csr") if objective.coded else None
    return Scores(WhitenedRows(np.hstack([own.dense for own in each]), leading), np.ones((1, block.length)))


def loss_estimates(
    maximum: Maximum[Any],
    names: Sequence[str],
    coef: Floats,
    errors: Errors,
    rank: int,
    variance: float,
    freedom: float,
    products: Floats | None = None,
) -> Estimates:
    """The coefficients follow one another score by score, as one equation.

    Args:
        maximum: With the Hessian of its live parameters.
        rank: The number of coefficients that are not aliased.
        variance: What classical errors multiply the inverse Hessian by.
        freedom: Of classical tests.
        products: The sum of products of the rows' scores, if the caller has it. It spares HC0 and HC1 their pass.
    """
    (setup, outcome, _), objective = maximum, maximum.setup.objective
    assert outcome.value.hessian is not None
    rows, theta, root = setup.rows, outcome.theta, inverse_hessian_root(objective, setup.live, outcome.value.hessian)
    coef, whitener = coef.T.reshape(-1, 1), objective.whitener(root)
    if isinstance(errors, Classical):
        return Estimates.of(names, coef, whitener, np.array([variance]), freedom)
    score = partial(_scores, objective, theta, root if errors.needs_leverage else None)
    width = len(root) if errors.needs_leverage else len(theta) * len(objective.block_shift)
    scoring, own_root = (
        Scoring.over(rows, score, width, min(rank, rows.census.n - 1)),
        root[objective.parameters(len(theta))],
    )
    meat = None if products is None else root.T @ products @ root
    if meat is None or is_graded(meat[None]):
        lacks = "a model of several classes" * (len(theta) > 1)
        sandwich = errors.sandwich(scoring.about(coef, whitener, own_root, lacks))
    else:
        scale = scoring.n / scoring.freedom if errors == HC(1) else 1.0
        sandwich = Sandwich.of([meat * scale], errors, errors.kind, scoring.freedom)
    return Estimates.of(names, coef, whitener, np.array([variance]), freedom, sandwich)
