"""The elastic net's path on the few columns that matter, checked against all the others."""

import numpy as np

from leastwise.numerics.centred import Centred
from leastwise.numerics.coordinate import Costs, descend
from leastwise.numerics.extended import Floats, Indices
from leastwise.numerics.residual_descent import descend_on_rows

_STRETCH = 6  # alphas that share a pass over a dense matrix, which costs little more than a pass for one
_FEWEST = 100
_GRAM_DENSE, _GRAM_SPARSE = 400, 300  # the most columns for which a Gram matrix pays


def working_path(columns: Centred, y: Floats, alphas: Floats, costs: Costs, tolerance: float) -> tuple[Floats, bool]:
    """What `descend` gives for the Gram matrix of all the columns."""
    columns, spread = columns if columns.dense else columns.compressed(), np.sqrt(columns.variances)
    slack = np.where(spread > 0, tolerance * spread, np.inf)
    per_cost = (spread > 0) / np.maximum(costs.l1, 1e-100 * spread + 1e-200)

    def strengths(residuals: Floats) -> Floats:
        pulls = columns.pulls(residuals)
        return pulls if costs.nonnegative else np.abs(pulls, out=pulls)

    coefs, current, strength = np.zeros((len(alphas), len(spread))), np.zeros(len(spread)), strengths(y)
    held, at, all_met = np.zeros(0, np.int64), 0, True
    while at < len(alphas):
        count = int(np.count_nonzero(current))
        stretch = alphas[at : at + (_STRETCH if columns.dense or count < _GRAM_SPARSE // 2 else 1)]
        reach = strength * per_cost  # the alpha at which each would enter, if the residuals stayed as they are
        reach[held] = 0.0
        near = np.flatnonzero(reach > 0.85 * stretch[-1])
        if len(near) > (room := max(_FEWEST, count)):
            near = near[np.argpartition(-reach[near], room)[:room]]
        held = np.sort(np.concatenate([held, near]))
        own = columns.take(held)
        found, met = _solve(own, held, y, stretch, costs, tolerance, current[held])
        after = strengths(y - own.times(found))
        for alpha, row, strength in zip(stretch, found, after, strict=True):
            current[held] = row
            wanting = strength > alpha * costs.l1 + slack
            wanting[held] = False
            if wanting.any():
                break
            coefs[at, held], at, all_met = row, at + 1, all_met and met
        if alpha != stretch[0] or not wanting.any():  # only after progress, so that it cannot cycle
            held = held[current[held] != 0]
    return coefs, all_met


def _solve(
    own: Centred, held: Indices, y: Floats, alphas: Floats, costs: Costs, tolerance: float, start: Floats
) -> tuple[Floats, bool]:
    costs = Costs(costs.l1[held], costs.l2[held], costs.nonnegative)
    if len(held) <= (_GRAM_DENSE if own.dense else _GRAM_SPARSE):
        return descend(own.gram(), own.pulls(y), alphas, costs, tolerance, start)
    return descend_on_rows(own.compressed(), y, alphas, costs, tolerance, start)
