"""Newton's method with a line search, as a coroutine, so that several fits can share each pass over the rows."""

import math
from collections.abc import Callable, Generator, Sequence
from enum import Enum, auto
from typing import NamedTuple, TypeVar

import numpy as np
from scipy.linalg import lapack

from leastwise.classify.logistic.likelihood import Point, Value
from leastwise.numerics.coordinate import Costs, descend
from leastwise.numerics.extended import Floats, Indices

T = TypeVar("T")
Search = Generator[Point, Value, T]

_SINGULAR = 1e-12  # the share of a parameter's curvature that the others leave to it
_DAMPINGS = (0.0, 1e-11, 1e-8, 1e-4, 1.0)
_VANISHED = 1e-26  # the mean curvature along a step


class Ending(Enum):
    CONVERGED = auto()
    SEPARATED = auto()  # the loss falls for ever along some direction
    UNFINISHED = auto()


class Outcome(NamedTuple):
    theta: Floats
    value: Value  # within the tolerance of `theta`; its Hessian is the last that was used
    ending: Ending
    iterations: int
    step: Floats


class Settings(NamedTuple):
    live: Indices  # the parameters that move
    size: Callable[[Floats], float]  # the root mean square of the scores that parameters give
    tolerance: float = 1e-8
    most: int = 100
    hessian_cost: float = 0.0  # in passes for the gradient; zero takes a new Hessian at every step
    exact_end: bool = True  # whether the Hessian is wanted at the optimum
    costs: Costs | None = None  # a penalty on the live parameters, for each unit of weight
    finite: bool = False  # the optimum is known to exist
    held: int | None = None


def inverse_root(hessian: Floats) -> Floats:
    """R such that R R' is the inverse; NaN if there is none."""
    if not len(hessian):
        return hessian
    factor, failed = lapack.dpotrf(hessian.T)
    return factor * np.nan if failed else lapack.dtrtri(factor)[0]


def _step(hessian: Floats, pull: Floats, at: Floats, weight: float, costs: Costs | None) -> tuple[Floats, bool]:
    """The minimum of the quadratic model, less `at`; and whether the Hessian was singular."""
    if costs and (costs.nonnegative or costs.l1.any()):
        gram = hessian / weight
        return descend(gram, pull / weight + gram @ at, np.ones(1), costs, 1e-12, at)[0][0] - at, False
    if costs:
        hessian, pull = hessian + np.diag(weight * costs.l2), pull - weight * costs.l2 * at
    diagonal = hessian.diagonal()
    for damping in _DAMPINGS:
        damped = hessian + np.diag(damping * diagonal + 1e-290) if damping else hessian
        factor, step, failed = lapack.dposv(damped.T, pull)
        if not failed and min((factor.diagonal() ** 2 / damped.diagonal()).tolist()) > _SINGULAR:
            break
    return step, damping > 0


def newton(theta: Floats, settings: Settings, hessian: Floats | None = None) -> Search[Outcome]:
    """`hessian`, of the live parameters, is a guess that may save passes. Between new ones, BFGS updates it."""
    live, costs, tolerance = settings.live, settings.costs, settings.tolerance
    whole = len(live) == theta.size

    def objective(value: Value, theta: Floats) -> float:
        own = theta.ravel()[live] if costs else theta
        return value.loss + (value.weight * float(costs.l1 @ np.abs(own) + costs.l2 @ own**2 / 2) if costs else 0.0)

    value = yield Point(theta, hessian is None or not settings.hessian_cost, settings.held)
    ending, previous, step, iteration = Ending.UNFINISHED, math.inf, np.zeros_like(theta), 0
    for iteration in range(1, settings.most + 1):
        fresh = value.hessian is not None
        if value.hessian is not None:
            hessian = value.hessian if whole else value.hessian[np.ix_(live, live)]
        assert hessian is not None
        if not (value.wrong or settings.finite) or not len(live):
            ending, step = Ending.CONVERGED if value.wrong or settings.finite else Ending.SEPARATED, theta
            break
        pull = value.pull if whole else value.pull[live]
        change, singular = _step(hessian, pull, theta.ravel()[live], value.weight, costs)
        step = np.zeros(theta.shape)
        step.ravel()[live] = change
        moved, gain = settings.size(step), float(change @ hessian @ change)
        # Both measures: the second would overlook rows that are running away, and the first would follow an outlier.
        size = max(
            moved / (1 + (settings.size(theta) if iteration > 8 else 0)), math.sqrt(abs(gain) / (value.loss or 1))
        )
        if size < tolerance and (fresh or not settings.exact_end) and (settings.finite or not singular):
            theta, ending = theta + step, Ending.CONVERGED
            break
        flat = gain < _VANISHED * value.weight * moved**2 or (singular and gain < 1e-9 * value.loss)
        if flat and fresh and not settings.finite:
            ending = Ending.SEPARATED
            break

        wanted = _wants_hessian(settings, size, previous, fresh)
        before = objective(value, theta)
        share = 1.0 if moved < 20 else min(1.0, (20 + 4 * settings.size(theta)) / moved)
        for _ in range(50):
            ahead = theta + share * step
            trial = yield Point(ahead, wanted, settings.held)
            if objective(trial, ahead) <= before + 1e-12 * (before + value.weight * 1e-3):
                break
            share /= 2
        else:
            break
        if not wanted:
            hessian = _updated(hessian, share * change, pull - trial.pull[live])
        theta, value, previous = ahead, trial, size
    return Outcome(theta, value._replace(hessian=hessian), ending, iteration, step)


def _wants_hessian(settings: Settings, size: float, previous: float, fresh: bool) -> bool:
    """Whether the next point is expected to be the last, or a new Hessian to save more passes than it costs."""
    if not settings.hessian_cost:
        return True
    rate = min(size, 0.4) if fresh else size / previous if previous < math.inf else 0.05
    to_go = math.log(settings.tolerance / 4 / (size + 1e-300)) / math.log(min(max(rate, 1e-300), 0.9))
    return (settings.exact_end and to_go <= 1) or to_go > 2.5 + settings.hessian_cost


def _updated(hessian: Floats, step: Floats, change: Floats) -> Floats:
    expected = hessian @ step
    if not 1e-3 * (expected @ step) < change @ step or not expected @ step > 0:
        return hessian
    both = np.array([change, expected])
    return hessian + both.T @ (both / np.array([[change @ step], [-expected @ step]]))


def run(searches: Sequence[Search[T]], evaluate: Callable[[list[Point]], list[Value]]) -> list[T]:
    """Drive searches side by side."""
    asking = {index: next(search) for index, search in enumerate(searches)}
    results: dict[int, T] = {}
    while asking:
        for index, value in zip(list(asking), evaluate(list(asking.values())), strict=True):
            try:
                asking[index] = searches[index].send(value)
            except StopIteration as stop:
                results[index] = stop.value
                del asking[index]
    return [results[index] for index in range(len(searches))]
