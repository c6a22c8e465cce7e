"""Newton's method with a line search, as a coroutine, so that several fits can share each pass over the rows."""

import math
from collections.abc import Callable, Generator, Sequence
from contextlib import nullcontext
from enum import Enum, auto
from typing import NamedTuple, TypeVar

import numpy as np

from leastwise.classify.logistic.likelihood import Point, Value
from leastwise.classify.logistic.quadratic import minimum, updated
from leastwise.numerics.coordinate import Costs
from leastwise.numerics.extended import Floats, Indices
from leastwise.numerics.threads import serial_blas

T = TypeVar("T")
Search = Generator[Point, Value, T]

_SERIAL = range(60, 1_500)  # parameters: fewer wake no threads in BLAS, and more repay them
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
    held: int | None = None  # the fold that is scored instead of fitted
    stepper: Callable[[Floats, Indices, Floats, Costs], tuple[Floats, float]] | None = None  # in a Hessian's place


def newton(theta: Floats, settings: Settings, hessian: Floats | None = None) -> Search[Outcome]:
    """`hessian`, of the live parameters, is a guess that may save passes. Between new ones, BFGS updates it."""
    live, explicit = settings.live, settings.stepper is None
    value = yield Point(theta, explicit and (hessian is None or not settings.hessian_cost), settings.held)
    ending, previous, step, iteration = Ending.UNFINISHED, math.inf, np.zeros_like(theta), 0
    for iteration in range(1, settings.most + 1):
        fresh = value.hessian is not None
        if value.hessian is not None:
            hessian = value.hessian if len(live) == theta.size else value.hessian[np.ix_(live, live)]
        separated = not (value.wrong or settings.finite)
        if separated or not len(live):
            ending, step = Ending.SEPARATED if separated else Ending.CONVERGED, theta
            break

        step, gain, singular = _proposal(theta, value, hessian, settings)
        moved = settings.size(step)
        # Both measures: the second would overlook rows that are running away, and the first would follow an outlier.
        relative = moved / (1 + settings.size(theta)) if iteration > 8 else moved
        size = max(relative, math.sqrt(abs(gain) / (value.loss or 1)))
        if size < settings.tolerance and (fresh or not settings.exact_end) and (settings.finite or not singular):
            theta, ending = theta + step, Ending.CONVERGED
            break
        flat = gain < _VANISHED * value.weight * moved**2 or (singular and gain < 1e-9 * value.loss)
        if flat and fresh and not settings.finite:
            ending = Ending.SEPARATED
            break

        wanted = explicit and _wants_hessian(settings, size, previous, fresh)
        share = 1.0 if moved < 20 else min(1.0, (20 + 4 * settings.size(theta)) / moved)
        taken, trial = yield from _line_search(theta, value, share * step, wanted, settings)
        if trial is None:
            break
        if hessian is not None and not wanted:
            hessian = updated(hessian, taken.ravel()[live], (value.pull - trial.pull)[live], bool(settings.costs))
        theta, value, previous = theta + taken, trial, size
    return Outcome(theta, value._replace(hessian=hessian), ending, iteration, step)


def _proposal(theta: Floats, value: Value, hessian: Floats | None, settings: Settings) -> tuple[Floats, float, bool]:
    """The full step, the loss's curvature along it, and whether the Hessian was singular."""
    live, costs, step = settings.live, settings.costs, np.zeros(theta.shape)
    if hessian is None:
        assert settings.stepper
        assert costs
        step.ravel()[live], curvature = settings.stepper(theta, live, value.pull[live] / value.weight, costs)
        return step, curvature * value.weight, False
    change, singular = minimum(hessian, value.pull[live], theta.ravel()[live], value.weight, costs)
    step.ravel()[live] = change
    return step, float(change @ hessian @ change), singular


def _objective(theta: Floats, value: Value, settings: Settings) -> float:
    if not (costs := settings.costs):
        return value.loss
    own = theta.ravel()[settings.live]
    return value.loss + value.weight * float(costs.l1 @ np.abs(own) + costs.l2 @ own**2 / 2)


def _line_search(
    theta: Floats, value: Value, step: Floats, hessian: bool, settings: Settings
) -> Search[tuple[Floats, Value | None]]:
    """The step, halved until it is no worse but for rounding, and the value there. That is None if it never is."""
    before = _objective(theta, value, settings)
    for _ in range(50):
        ahead = theta + step
        trial = yield Point(ahead, hessian, settings.held)
        if _objective(ahead, trial, settings) <= before + 1e-12 * (before + value.weight * 1e-3):
            return step, trial
        step = step / 2
    return step, None


def _wants_hessian(settings: Settings, size: float, previous: float, fresh: bool) -> bool:
    """Whether the next point is expected to be the last, or a new Hessian to save more passes than it costs."""
    if not settings.hessian_cost:
        return True
    rate = min(size, 0.4) if fresh else size / previous if previous < math.inf else 0.05
    to_go = math.log(settings.tolerance / 4 / (size + 1e-300)) / math.log(min(max(rate, 1e-300), 0.9))
    return (settings.exact_end and to_go <= 1) or to_go > 2.5 + settings.hessian_cost


def run(searches: Sequence[Search[T]], evaluate: Callable[[list[Point]], list[Value]]) -> list[T]:
    """Drive searches side by side."""
    asking = {index: next(search) for index, search in enumerate(searches)}
    results: dict[int, T] = {}
    with serial_blas() if asking[0].theta.size in _SERIAL else nullcontext():
        while asking:
            for index, value in zip(list(asking), evaluate(list(asking.values())), strict=True):
                try:
                    asking[index] = searches[index].send(value)
                except StopIteration as stop:
                    results[index] = stop.value
                    del asking[index]
    return [results[index] for index in range(len(searches))]
