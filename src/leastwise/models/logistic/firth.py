"""Firth's correction to logistic regression."""

from functools import partial

import numpy as np

from leastwise.design.blocks import Block
from leastwise.inference.loss_scores import inverse_hessian_root, leverages
from leastwise.models.logistic.softmax import Softmax
from leastwise.numerics.extended import Floats
from leastwise.solvers.loss import Objective, Point, Value
from leastwise.solvers.maximum import Maximisation
from leastwise.solvers.newton import Outcome, Settings, newton, run
from leastwise.solvers.whitened import Summaries, assembled

_MOST_VALUES = 2_000_000


def _correction(objective: Objective[Softmax], theta: Floats, root: Floats, block: Block) -> Summaries:
    """What a block adds to the negative gradient and to the Hessian."""
    rows = objective.rows(block)
    chance = objective.loss.chances(block, rows.times(theta.T[objective.parameters()]))[:, 0]
    leverage = leverages(objective, root, rows, chance * (1 - chance) * (1.0 if block.scale is None else block.scale))
    negative_gradient = np.concatenate([leverage * (0.5 - chance) @ own for own in rows[::-1] if own is not None])
    return Summaries([negative_gradient, rows.scaled(np.sqrt(leverage * chance * (1 - chance))).gram()])


def maximise_firth(setup: Maximisation[Softmax], mean_weight: float) -> Outcome:
    """Maximise the likelihood times the root of the information's determinant. The value returned is the plain one.

    The determinant counts as much against rows of the mean weight as it does against unweighted ones.
    """
    from scipy.sparse import csr_array

    objective, live = setup.objective, np.ix_(setup.live, setup.live)
    own = objective.parameters()
    gather = csr_array(
        (np.ones(len(own)), (own, np.arange(len(own)))), (objective.width, len(own))
    )  # adds up by parameter

    def plain(theta: Floats) -> tuple[Value, Floats]:
        value = objective.at(setup.rows, [Point(theta)])[0]
        assert value.hessian is not None
        return value, value.hessian

    def evaluate(points: list[Point]) -> list[Value]:
        value, hessian = plain(points[0].theta)
        root = inverse_hessian_root(objective, setup.live, hessian[live])
        negative_gradient, gram = setup.rows.reduce(
            partial(_correction, objective, points[0].theta, root), rows=max(256, _MOST_VALUES // len(root))
        )
        # In units of each column's spread the root's diagonal is at least one, which keeps the loss positive.
        loss = value.loss + mean_weight * float(np.log(np.abs(root[setup.live].diagonal()) * units).sum())
        curvature = hessian + mean_weight * (gather @ (gather @ assembled(gram)).T)
        negative_gradient = mean_weight * (gather @ negative_gradient)
        return [
            value._replace(loss=loss, negative_gradient=value.negative_gradient + negative_gradient, hessian=curvature)
        ]

    units = np.sqrt(plain(np.zeros((1, objective.width)))[1].diagonal()[setup.live])
    outcome = run([newton(setup.start(), Settings(setup.live, setup.size(), 1e-10, 1000, finite=True))], evaluate)[0]
    value, hessian = plain(outcome.theta)
    return outcome._replace(value=value._replace(hessian=hessian[live]))
