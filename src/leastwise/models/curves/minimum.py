"""The route to the minimum for each kind of cost and model."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from leastwise.errors import DataError, OptionError, listing
from leastwise.models.curves.costs import Absolute, Huber, Squared, UserCost, is_smooth, spread
from leastwise.models.curves.functions import CurveFunction
from leastwise.models.curves.problem import CurveProblem
from leastwise.models.curves.search import descend, search, simplex
from leastwise.models.curves.stationary import Iterate, Mask, examine
from leastwise.numerics.extended import Floats

Choice = str | Callable[..., Any]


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
    point = search(problem, start)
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
