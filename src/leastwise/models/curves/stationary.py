"""Judges a point by the Newton step that is left there, and finds the parameters that the data leaves open."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import lsq_linear

from leastwise.models.curves.derivatives import EPSILON, norm
from leastwise.models.curves.problem import CurveProblem
from leastwise.numerics.extended import Floats

Mask = NDArray[np.bool_]


class Iterate(NamedTuple):
    theta: Floats
    total: float
    ahead: Floats  # where the Newton step leads
    remaining: float  # the step's length, roughly in standard errors, less what rounding explains
    whitening: Floats  # a column for each direction that the data determines; along each, the curvature is one
    undetermined: Mask
    held: Mask  # by a bound
    condition: float

    @property
    def settled(self) -> bool:
        return self.remaining < 1e-4

    @property
    def sound(self) -> bool:
        return self.settled and not self.undetermined.any()


def _is_flat(problem: CurveProblem, theta: Floats, j: int) -> bool:
    """Whether a derivative is only the tail of a plateau: no move gives the small change that it promises."""
    x, y, _ = problem.rows
    centre, slope = problem.fitted(theta), norm(problem.model.slopes(x, theta)[j])
    step = max(1e-11 * (norm(y) or 1.0) / slope, 64 * EPSILON * abs(theta[j])) if slope else np.inf
    moved = theta.copy()
    moved[j] += step if theta[j] + step <= problem.high[j] else -step
    return not (step < np.inf and 0.5 < norm(problem.model.values(x, moved) - centre) / (step * slope) < 2)


def examine(problem: CurveProblem, theta: Floats, fixed: Mask | None = None) -> Iterate:
    """`fixed` names the parameters that bounds hold, if that is known."""
    local, total = problem.local(theta), problem.total(theta)
    residual, norms = local[:, 0], np.sqrt(np.square(local[:, 1:]).sum(axis=0))
    reach = norms * np.abs(theta)
    flat = (norms == 0) | (norms == np.inf)
    for j in np.flatnonzero(~flat & (reach < 1e-7 * max(reach.max(), problem.length(theta)))):
        flat[j] = _is_flat(problem, theta, int(j))
    norms[flat] = np.inf
    slopes, held, ahead = local[:, 1:] / norms, np.zeros(len(theta), bool), theta.copy()
    if fixed is not None:
        held = fixed
    elif problem.bounded and not flat.all() and (unit := residual[0]):
        room = [((limit - theta) * norms / unit)[~flat] for limit in (problem.low, problem.high)]
        side = np.zeros(len(theta))
        side[~flat] = lsq_linear(slopes[:, ~flat], -residual / unit, room, "bvls", tol=1e-14).active_mask
        held, ahead = side != 0, np.where(side < 0, problem.low, np.where(side > 0, problem.high, theta))
    forced = local[:, 1:] @ (ahead - theta)
    left, values, right = np.linalg.svd(slopes * ~held, full_matrices=False)
    kept = values > (1e-12 if problem.model.exact else 1e-8)
    undetermined = (np.square(right[~kept]).sum(axis=0) > 1e-10) & ~held
    whitening = right[kept].T / values[kept] / norms[:, None] * ~held[:, None]
    along = -(residual + forced) @ left[:, kept]
    ahead = np.clip(ahead + whitening @ along, problem.low, problem.high)
    rounding = 8 * EPSILON * float(reach[~flat].sum() + problem.size())
    excess = max(norm(forced + left[:, kept] @ along) - rounding, 0.0)
    remaining = excess and excess * problem.rows.y.size**0.5 / (problem.length(theta) or 1e-300)
    condition = float(values[0] / values[kept][-1]) if kept.any() else 1.0
    return Iterate(theta, total, ahead, remaining, whitening, undetermined, held, condition)


def polish(problem: CurveProblem, theta: Floats, goal: float = 1e-9) -> Iterate:
    """Newton steps, while they shrink. Comparing costs, as an optimiser does, finds only half the digits."""
    point = examine(problem, theta)
    for _ in range(50):
        if point.remaining <= goal and (point.ahead == point.theta)[point.held].all():
            break
        if not problem.total(point.ahead) <= point.total + 1e-9 * (abs(point.total) + problem.offset):
            break
        following = examine(problem, point.ahead)
        if following.remaining >= point.remaining > goal:
            break
        point = following
    return point
