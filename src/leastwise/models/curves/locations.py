"""Other starts for parameters that are places along an input, such as where a step or a peak lies.

Far from its place, such a parameter has no slope to follow.
"""

from functools import partial

import numpy as np

from leastwise.models.curves.forms import norm
from leastwise.models.curves.problem import CurveProblem
from leastwise.numerics.extended import Floats, Indices

_MOST_TRIED = 128  # places in one sweep
_WORK = 1e7  # values and slopes that all the first sweeps may compute
_MOST_SWEEPS = 24  # pairs of a parameter and an input
_ZOOM = 8  # places in each finer sweep
_KEPT = 3


def _promise(problem: CurveProblem, theta: Floats, j: int, place: float) -> float:
    """The cost with parameter `j` at this place, after the best linear change in the others."""
    theta = _moved(theta, j, place)
    if (total := problem.total(theta)) == np.inf:
        return total
    local = problem.local(theta)
    slopes = np.delete(local[:, 1:], j, axis=1)
    sizes = np.abs(slopes).max(axis=0)
    slopes = slopes / np.where(sizes > 1e-150, sizes, np.inf)
    return total - float(np.square(slopes @ np.linalg.lstsq(slopes, local[:, 0], 1e-8)[0]).sum())


def _moved(theta: Floats, j: int, place: float) -> Floats:
    return np.r_[theta[:j], place, theta[j + 1 :]]


def _is_linear(problem: CurveProblem, theta: Floats, j: int) -> bool:
    """Whether the curve moves in proportion to this parameter, which then has no other optimum to find."""
    up, down = problem.high[j] - theta[j], theta[j] - problem.low[j]
    step = min(1 + abs(theta[j]), max(up, down) / 2) * (1 if up >= down else -1)  # within the bounds
    here, near, far = (problem.fitted(_moved(theta, j, theta[j] + step * times)) for times in (0, 1, 2))
    return norm(far - 2 * near + here) < 1e-9 * norm(near - here)


def starts_along_inputs(problem: CurveProblem, theta: Floats, movable: Indices) -> list[Floats]:
    """The most promising starts that put one of these parameters between two values of an input."""
    x, y, _ = problem.rows
    sweeps = [(int(j), values) for j in movable if not _is_linear(problem, theta, j) for values in x][:_MOST_SWEEPS]
    most = int(np.clip(_WORK / (y.size * (len(theta) + 1) * max(len(sweeps), 1)), 8, _MOST_TRIED))
    starts = []
    for j, values in sweeps:
        levels = np.unique(values)
        places = (levels[1:] + levels[:-1]) / 2
        places = places[(problem.low[j] <= places) & (places <= problem.high[j])]
        if not len(places):
            continue
        promise, found = partial(_promise, problem, theta, j), dict[int, float]()
        # A narrow peak may fall between the places of an even sweep, but it holds an extreme of the target.
        extremes = np.searchsorted(places, values[[y[0].argmax(), y[0].argmin()]]).clip(max=len(places) - 1).tolist()
        low, high, step = 0, len(places), len(places) + 1
        while step > 1:  # ever more finely about the best so far
            step = -(-(high - low) // (_ZOOM if found else most))
            found |= {i: promise(places[i]) for i in [*range(low, high, step), *extremes] if i not in found}
            best = min(found, key=found.__getitem__)
            low, high = max(best - step + 1, 0), min(best + step, len(places))
        starts.append((found[best], j, places[best]))
    return [_moved(theta, j, place) for cost, j, place in sorted(starts)[:_KEPT] if cost < np.inf]
