"""Finds the minimum for each kind of cost: SciPy's optimisers, until the Newton step that is left is nothing."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import least_squares, leastsq, lsq_linear, minimize

from leastwise.errors import DataError, OptionError, listing
from leastwise.models.curves.costs import Absolute, Huber, Squared, UserCost, is_smooth, spread
from leastwise.models.curves.forms import EPSILON, CurveFunction, norm
from leastwise.models.curves.locations import starts_along_inputs
from leastwise.models.curves.problem import SAMPLE, CurveProblem
from leastwise.models.curves.taped import taped_minimum
from leastwise.numerics.extended import Floats

Mask = NDArray[np.bool_]
_TOLERANCE = 1e-10  # polishing does the rest
Choice = str | Callable[..., Any]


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


def _is_poor(problem: CurveProblem, point: Iterate) -> bool:
    """Whether it leaves most of what the targets' means would."""
    return point.total > 0.8 * sum(problem.variation.tolist())


def _relocated(problem: CurveProblem, point: Iterate, start: Floats) -> Iterate:
    """Where the search is stuck, move one parameter at a time to another place along the inputs, while that helps."""
    for origin in (start, None, None, None, None):
        poor = _is_poor(problem, point)
        if point.sound and not poor:
            break
        trial, before = problem.sampled(point.theta), point
        movable = np.flatnonzero(point.undetermined | poor | (not point.settled))
        origins = [point.theta] if origin is None else [point.theta, origin]
        ends = [descend(trial, own) for theta in origins for own in starts_along_inputs(trial, theta, movable)]
        if ends and trial.total(best := min(ends, key=trial.total)) < (1 - 1e-6) * trial.total(point.theta):
            other = search(problem, best)
            if trial is not problem and other.undetermined.any():  # a sample places a step only roughly
                nearer = starts_along_inputs(problem, other.theta, np.flatnonzero(other.undetermined))
                other = min([other, *(polish(problem, own) for own in nearer)], key=attrgetter("total"))
            point = other if other.settled and other.total < point.total else point
        if point is before:
            break
    return point


def _spread(problem: CurveProblem, theta: Floats) -> Floats:
    return spread(problem.rows.y, problem.fitted(theta), len(theta))


def _touching(problem: CurveProblem, theta: Floats, point: Iterate) -> Mask:
    """The parameters within a millionth of a standard error of a bound."""
    norms = np.linalg.norm(problem.local(theta)[:, 1:], axis=0)
    gaps = np.minimum(theta - problem.low, problem.high - theta) * norms
    return np.asarray((gaps <= 1e-6 * _spread(problem, theta).min()) & ~point.undetermined)


def _absolute(problem: CurveProblem, starts: list[Floats], finest: float) -> Iterate:
    """Round the corner less and less, starting each time from the last minimum."""
    exact = problem.but(cost=Absolute())
    theta = min(starts, key=exact.total)
    width = _spread(exact, theta)
    point = search(problem.but(cost=Absolute(width)), theta)
    theta = previous = point.theta
    for _ in range(40):
        scale = _spread(exact, theta)
        if (width <= np.maximum(finest * scale, 1e-15 * np.abs(problem.rows.y).mean())).all():
            break
        width = np.minimum(width, scale) / 10
        rounded = problem.but(cost=Absolute(width))
        onward = np.clip(theta + (theta - previous) / 10, problem.low, problem.high)  # it moves as the width does
        previous, theta = theta, min(theta, onward, key=rounded.total)
        if (width > scale / 50).any():  # still smooth enough to be judged by its gradient
            point = search(rounded, theta)
            theta = point.theta
        else:
            theta = descend(rounded, theta)
    return point._replace(theta=theta, held=_touching(problem, theta, point))


def _own(problem: CurveProblem, starts: list[Floats], cost: UserCost) -> Iterate:
    exact = problem.but(cost=cost)
    theta = min(starts, key=exact.total)
    if exact.total(theta) == np.inf:
        raise OptionError("The cost is not finite at the start. Start where every prediction is in its domain.")
    for share in (1e-1, 1e-2, 1e-3, 1e-4):  # wide differences see across a corner, and narrow ones are exact
        stage = problem.but(cost=replace(cost, width=share * _spread(exact, theta)))
        costs = cost.value(problem.rows.y, exact.fitted(theta))
        if (costs < 0).any():
            stage.offset = 4 * float(
                (np.abs(costs) * (1 if problem.rows.weights is None else problem.rows.weights)).sum()
            )
        theta = descend(stage, theta)
    point = search(stage, theta)
    if is_smooth(cost, problem.rows.y, exact.fitted(point.theta), _spread(exact, point.theta)):
        return point
    exact.offset = stage.offset
    corner = simplex(exact, examine(problem, point.theta, point.held))
    return point if corner is None else point._replace(theta=corner)


def _route(problem: CurveProblem, start: Floats, cost: Choice, delta: float | None) -> tuple[CurveProblem, Iterate]:
    point = _relocated(problem, search(problem, start), start)
    starts = [point.theta, start]
    if cost == "squared":
        return problem, point
    if callable(cost):
        problem, point = problem.but(cost=UserCost.of(cost)), _own(problem, starts, UserCost.of(cost))
    elif cost == "absolute":
        problem, point = problem.but(cost=Absolute()), _absolute(problem, starts, 1e-9)
    else:
        theta = _absolute(problem.sampled(start), starts, 1e-2).theta
        limit = 1.345 * _spread(problem, theta) if delta is None else np.full((len(problem.rows.y), 1), float(delta))
        problem = problem.but(cost=Huber(limit))
        point = search(problem, theta)
    plain = examine(problem.but(cost=Squared()), point.theta, point.held)
    return problem, point._replace(whitening=plain.whitening, undetermined=plain.undetermined)


def minimise(problem: CurveProblem, start: Floats, cost: Choice, delta: float | None) -> tuple[CurveProblem, Iterate]:
    """From the problem of squared errors, that of the chosen cost and its minimum."""
    if cost == "squared" and (found := taped_minimum(problem, start)):
        (theta, total, whitening, condition), none = found, np.zeros(len(start), bool)
        if not _is_poor(problem, point := Iterate(theta, total, theta, 0.0, whitening, none, none, condition)):
            return problem, point
    model, x = problem.model, problem.rows.x
    if isinstance(model, CurveFunction):
        model.check(x, start)
    if problem.total(start) == np.inf:
        bad = ~np.isfinite(np.square(problem.fitted(start) - problem.rows.y)).all(axis=0)
        where = "".join(
            f", {f.name} = {value:g}" for f, value in zip(model.inputs[:4], x[:, bad.argmax()], strict=False)
        )
        raise DataError(
            f"At the start, the model is undefined or overflows in {bad.sum():,} of the rows (the first{where}). "
            "Choose another start, or leave those rows out."
        )
    solved, point = _route(problem, start, cost, delta)
    if isinstance(model, CurveFunction) and not (point.sound and model.is_analytic(x, point.theta)):
        solved, point = _route(problem.but(model=replace(model, exact=False)), start, cost, delta)
    if not point.settled:
        moves = np.abs(point.ahead - point.theta) / (np.abs(point.theta) + 1e-300)
        moving = [name for name, move in zip(model.terms, moves, strict=True) if not move < moves.max() / 10]
        reached = ", ".join(f"{name} = {value:.4g}" for name, value in zip(model.terms[:8], point.theta, strict=False))
        raise DataError(
            f"The fit did not converge: {listing(moving)} had not settled when it stopped at {reached}. "
            "Start nearer the answer, add bounds, or use a model with fewer parameters."
        )
    if point.undetermined.all() and not point.whitening.size:
        raise DataError(
            f"The fit cannot move: where it stands, the model does not change with {listing(model.terms)}. "
            "Start nearer the answer."
        )
    return solved, point
