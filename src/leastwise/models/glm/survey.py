"""The last pass of a generalised linear model: its information, its robust scores, and how well it fits."""

from functools import partial
from typing import NamedTuple

import numpy as np

from leastwise.design.blocks import Block
from leastwise.models.glm.targets import trials_of
from leastwise.numerics.extended import Floats
from leastwise.solvers.deviance import Deviance, total, weighted_sums
from leastwise.solvers.loss import Objective, Point
from leastwise.solvers.maximum import Maximisation
from leastwise.solvers.whitened import Summaries


class Survey(NamedTuple):
    """Totals over the rows. Matrices are by the objective's parameters."""

    deviance: float
    pearson: float
    saturated: float
    trials: float  # with counts; one for each observation, unless the target is cbind(successes, failures)
    negative_gradient: Floats
    matrices: list[Floats]  # as many as were asked for of: the expected Hessian, and the scores' sum of products

    @staticmethod
    def of(setup: Maximisation[Deviance], theta: Floats, matrices: int) -> "Survey":
        objective = setup.objective.with_loss(expected=True)
        totals, sums = setup.rows.reduce(partial(_survey, objective, Point(theta), matrices))
        each = [
            sums._replace(hessian=sums.hessian[k : k + 1], sparse_hessian=sums.sparse_hessian[k : k + 1])
            for k in range(matrices)
        ]
        hessians = [hessian for own in each if (hessian := objective.value(own).hessian) is not None]
        gradient = objective.value(sums._replace(hessian=np.empty(0))).negative_gradient
        return Survey._make([*totals.tolist(), gradient, hessians])


def _survey(objective: Objective[Deviance], point: Point, matrices: int, block: Block) -> Summaries:
    loss, weights, sweep = objective.loss, block.scale, objective.sweep(point, block, objective.seen(block))
    terms, y, trials = loss.swept(sweep), loss.target(block), trials_of(loss.design, block)
    with np.errstate(all="ignore"):
        squares = terms.slope**2
        pearson = np.where(terms.curvature > 0, terms.slope * (terms.slope / terms.curvature), 0.0)
        by = np.array(
            [terms.slope, terms.curvature, squares if block.weights is None else squares * block.weights][
                : 1 + matrices
            ]
        )
    totals = [
        2 * total(weights, terms.loss),
        total(weights, pearson),
        total(weights, loss.family.saturated(y, trials)),
        total(block.counts, np.broadcast_to(trials, len(y))),
    ]
    return Summaries([np.array(totals), weighted_sums(sweep, by if weights is None else by * weights, np.zeros(5))])
