"""Runs SciPy's optimisers, the quickest first, until one reaches a point that stands examination."""

from collections.abc import Iterator

import numpy as np
from scipy.optimize import least_squares, leastsq, minimize

from leastwise.models.curves.problem import SAMPLE, CurveProblem
from leastwise.models.curves.stationary import Iterate, examine, polish
from leastwise.numerics.extended import Floats

_TOLERANCE = 1e-10  # polishing does the rest


def _budget(problem: CurveProblem, theta: Floats) -> int:
    """Evaluations for one optimiser: fewer where each is dear."""
    return int(min(max(5e7 / problem.rows.y.size, 100), 500 * (len(theta) + 1)))


def marquardt(problem: CurveProblem, theta: Floats) -> Floats:
    def residuals(at: Floats) -> Floats:
        out = np.zeros(len(at) + 1)
        outside = problem.bounded and ((at < problem.low) | (at > problem.high)).any()
        out[0] = 1e300 if outside else min(problem.length(at), 1e300)
        return out

    limits = {"ftol": _TOLERANCE, "xtol": 1e-15, "maxfev": _budget(problem, theta)}
    found: Floats = leastsq(residuals, theta, Dfun=problem.jacobian, full_output=True, **limits)[0]
    return found if np.isfinite(found).all() else theta


def trust_region(problem: CurveProblem, theta: Floats) -> Floats:
    """In variables that start at one, whatever the units."""
    unit = problem.length(theta)
    if not 0 < unit < np.inf:
        return theta
    natural = unit / np.linalg.norm(problem.jacobian(theta), axis=0)
    scale = np.where(theta != 0, np.abs(theta), np.where((natural > 0) & (natural < np.inf), natural, 1.0))
    origin = np.where(theta != 0, 0.0, -scale)

    def point(z: Floats) -> Floats:
        return np.clip(origin + z * scale, problem.low, problem.high)

    def residuals(z: Floats) -> Floats:
        return np.r_[problem.length(point(z)) / unit, np.zeros(len(z))]

    def slopes(z: Floats) -> Floats:
        return problem.jacobian(point(z)) * (scale / unit)

    first, low, high = ((at - origin) / scale for at in (theta, problem.low, problem.high))
    limits = {"ftol": _TOLERANCE, "xtol": 1e-15, "gtol": None, "max_nfev": _budget(problem, theta)}
    try:
        return point(least_squares(residuals, first, slopes, (low, high), **limits).x)
    except (ValueError, np.linalg.LinAlgError):  # it overflowed; the verdict on the start says so
        return theta


def descend(problem: CurveProblem, theta: Floats) -> Floats:
    return trust_region(problem, theta) if problem.bounded else marquardt(problem, theta)


def _rescaled(problem: CurveProblem, theta: Floats) -> Floats:
    """A start that is off by powers of ten often lies on a plateau. Try those powers, a parameter at a time."""
    powers = 10.0 ** np.array(sorted(range(-12, 13), key=abs))
    for _ in range(2 * len(theta)):
        trials = [
            np.clip(np.r_[theta[:j], (theta[j] or 1.0) * power, theta[j + 1 :]], problem.low, problem.high)
            for power in powers
            for j in range(len(theta))
        ]
        best = min([theta, *trials], key=problem.total)
        if best is theta:
            break
        theta = best
    return theta


def simplex(problem: CurveProblem, point: Iterate) -> Floats | None:
    """At a corner of the cost or the model no gradient vanishes. There, a minimum is what no nearby point beats."""
    width = point.whitening.shape[1]
    axes = point.whitening * (abs(point.total) / problem.rows.y.size) ** 0.5
    theta, total = point.theta, problem.total(point.theta)
    unit = (abs(total) + problem.offset) / problem.rows.y.size

    def moved(z: Floats) -> Floats:
        return np.clip(theta + axes @ z, problem.low, problem.high)

    for turn in range(6 if width and unit else 0):
        corners = np.vstack([np.zeros(width), np.eye(width) * (-0.5) ** turn])
        options = {"initial_simplex": corners, "xatol": 1e-7, "fatol": 1e-7, "maxfev": 2 * _budget(problem, theta)}
        found = minimize(lambda z: problem.total(moved(z)) / unit, corners[0], method="Nelder-Mead", options=options)
        theta, before = moved(found.x), total
        total = problem.total(theta)
        if found.success and before - total < 1e-6 * unit:
            return theta
    return None


def _attempts(problem: CurveProblem, theta: Floats) -> Iterator[Floats]:
    if (trial := problem.sampled(theta)) is not problem:  # most of the way costs little there
        rough = search(trial, theta)
        if rough.sound and problem.total(rough.theta) < np.inf:
            yield rough.theta  # from so near, polishing alone usually gets there
            yield descend(problem, rough.theta)
    yield descend(problem, theta)
    yield marquardt(problem, theta) if problem.bounded else trust_region(problem, theta)
    if problem.total(rescaled := _rescaled(trial, theta)) < problem.total(theta):
        yield descend(problem, rescaled)


def search(problem: CurveProblem, theta: Floats) -> Iterate:
    """The best point found. It is the caller's to ask whether it is settled."""
    best: Iterate | None = None
    for found in _attempts(problem, theta):
        point = polish(problem, found, 1e-9 if problem.rows.y.size < SAMPLE else 1e-6)
        tie = 1e-9 * abs(point.total) + (1e-14 * problem.size()) ** 2
        if best is None or point.total < best.total - tie or (point.total <= best.total + tie and not best.settled):
            best = point
        if best.sound:
            break
    assert best is not None
    # Worse conditioned than this, it is a valley without end and not a corner.
    if not best.settled and best.condition < 1e4 and (corner := simplex(problem, best)) is not None:
        return examine(problem, corner)._replace(remaining=0.0)
    return best
