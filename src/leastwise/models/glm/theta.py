"""The negative binomial's theta by maximum likelihood, in turns with the coefficients."""

import math
from collections.abc import Callable
from functools import cache, partial

from leastwise.dataset.dataset import Dataset
from leastwise.design.blocks import Block
from leastwise.solvers.deviance import Deviance, RowTerms, total
from leastwise.solvers.families import NegativeBinomial
from leastwise.solvers.loss import Objective, Point
from leastwise.solvers.maximum import Maximum
from leastwise.solvers.newton import Ending

_SMALLEST = 1e-8
_LEAST_EXCESS = 1e-6  # of the variance over Poisson's, as a share; the slope by theta is only rounding below this
_TOLERANCE = 1e-9


def _slope(objective: Objective[Deviance], point: Point, theta: float, block: Block) -> float:
    terms = objective.loss.swept(objective.sweep(point, block, objective.seen(block)))
    return theta_slope(objective.loss, block, terms, theta)


def theta_slope(loss: Deviance, block: Block, terms: RowTerms, theta: float) -> float:
    """Of the log-likelihood by theta. For an infinite one, the limit of that times twice theta squared."""
    y = loss.target(block)
    means = terms.means.value * (terms.curvature > 0) if loss.limits else terms.means.value
    slopes = y - (y - means) ** 2 if math.isinf(theta) else NegativeBinomial(theta).theta_slope(y, means)
    return total(block.scale, slopes)


def best_theta(rows: Dataset, block_slope: Callable[[float, Block], float], typical: float, guess: float) -> float:
    """Infinite if the counts vary no more than Poisson's would. `typical` is their mean."""
    from scipy.optimize import brentq

    @cache
    def slope(log_theta: float) -> float:
        return rows.reduce(partial(block_slope, math.exp(log_theta)))

    if math.isinf(guess) and slope(math.inf) >= 0:
        return math.inf
    bottom, top = math.log(_SMALLEST), math.log(max(typical, 1.0) / _LEAST_EXCESS)
    near, step = (0.0, 1.0) if math.isinf(guess) else (math.log(guess), 0.02)
    step = math.copysign(step, slope(near))
    while bottom < near < top:
        if slope(near + step) * step <= 0:
            return math.exp(brentq(slope, near, near + step, xtol=_TOLERANCE / 10))
        near, step = near + step, step * min(4, 4 / abs(step))
    return math.inf if near >= top else _SMALLEST


def has_settled(theta: float, before: float) -> bool:
    """A large theta matters little, and is ill determined."""
    return math.isclose(theta, before, rel_tol=_TOLERANCE * max(1, min(theta, 1e5)))


def settle_theta(
    maximum: Maximum[Deviance], refit: Callable[[Maximum[Deviance]], Maximum[Deviance]], rounds: int
) -> tuple[Maximum[Deviance], bool]:
    """From a Poisson fit; and whether theta stopped moving. `refit` is given the last fit under a new theta."""
    theta = math.inf
    for _ in range(rounds):
        setup, outcome, _ = maximum
        slope = partial(_slope, setup.objective, Point(outcome.theta))
        before, theta = theta, best_theta(setup.rows, slope, setup.loss.typical, theta)
        if outcome.ending is Ending.SEPARATED or has_settled(theta, before):
            return maximum, True
        maximum = refit(maximum._replace(setup=setup.with_loss(family=NegativeBinomial(theta))))
    return maximum, False
