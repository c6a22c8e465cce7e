"""Newton's method with a line search, as a coroutine, so that several fits can share each pass over the rows."""

import math
from collections.abc import Callable, Generator, Sequence
from contextlib import nullcontext
from enum import Enum, auto
from typing import NamedTuple, TypeVar

import numpy as np
from scipy.linalg import lapack

from leastwise.numerics.coordinate import Costs, descend
from leastwise.numerics.extended import Floats, Indices
from leastwise.numerics.threads import serial_blas
from leastwise.solvers.loss import Point, Value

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
    unit: float = 1.0  # the loss of a typical row
    stepper: Callable[[Floats, Indices, Floats, Costs], tuple[Floats, float]] | None = None  # in a Hessian's place


def newton(theta: Floats, settings: Settings, hessian: Floats | None = None) -> Search[Outcome]:
    """`hessian`, of the live parameters, is a guess that may save passes. Between new ones, BFGS updates it."""
    live, explicit = settings.live, settings.stepper is None
    value = yield Point(theta, explicit and (hessian is None or not settings.hessian_cost), settings.held)
    ending, previous, step, iteration = Ending.UNFINISHED, math.inf, np.zeros(theta.shape), 0
    for iteration in range(1, settings.most + 1):
        fresh = value.hessian is not None
        if value.hessian is not None:
            hessian = value.hessian if len(live) == theta.size else value.hessian[np.ix_(live, live)]
        separated = not (value.wrong or settings.finite)
        if value.loss == math.inf:  # the start is outside the loss's domain
            break
        if separated or not len(live):
            ending, step = Ending.SEPARATED if separated else Ending.CONVERGED, theta
            break

        step, gain, singular = _proposal(theta, value, hessian, settings)
        moved = settings.size(step)
        # Both measures: the second would overlook rows that are running away, and the first would follow an outlier.
        relative = moved / (1 + settings.size(theta)) if iteration > 8 else moved
        size = max(relative, math.sqrt(abs(gain) / (loss := value.loss + _floor(value, settings))))
        if size < settings.tolerance and (fresh or not settings.exact_end) and (settings.finite or not singular):
            theta, ending = theta + step, Ending.CONVERGED
            break
        flat = gain < _VANISHED * value.weight * settings.unit * moved**2 or (singular and gain < 1e-9 * loss)
        if flat and fresh and not settings.finite:
            ending = Ending.SEPARATED
            break

        wanted = explicit and _wants_hessian(settings, size, previous, fresh)
        share = 1.0 if moved < 20 else min(1.0, (20 + 4 * settings.size(theta)) / moved)
        taken, trial = yield from _line_search(theta, value, share * step, wanted, settings)
        if trial is None:
            break
        if hessian is not None and not wanted:
            hessian = updated(
                hessian,
                taken.ravel()[live],
                (value.negative_gradient - trial.negative_gradient)[live],
                bool(settings.costs),
            )
        theta, value, previous = theta + taken, trial, size
    return Outcome(theta, value._replace(hessian=hessian), ending, iteration, step)


def _floor(value: Value, settings: Settings) -> float:
    """Added to the loss where that is a yardstick: in a perfect fit, the loss itself is only rounding."""
    return 0.01 * value.weight * settings.unit


def _proposal(theta: Floats, value: Value, hessian: Floats | None, settings: Settings) -> tuple[Floats, float, bool]:
    """The full step, the loss's curvature along it, and whether the Hessian was singular."""
    live, costs, step = settings.live, settings.costs, np.zeros(theta.shape)
    if hessian is None:
        assert settings.stepper
        assert costs
        step.ravel()[live], curvature = settings.stepper(
            theta, live, value.negative_gradient[live] / value.weight, costs
        )
        return step, curvature * value.weight, False
    change, singular = minimum(hessian, value.negative_gradient[live], theta.ravel()[live], value.weight, costs)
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
        if _objective(ahead, trial, settings) <= before + 1e-12 * (before + _floor(value, settings)):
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


_SINGULAR = 1e-12  # the share of a parameter's curvature that the others leave to it
_DAMPINGS = (0.0, 1e-11, 1e-8, 1e-4, 1.0)
_MANY = 500  # parameters, from which it pays to look for a factor's diagonal block


def inverse_root(hessian: Floats) -> Floats:
    """R such that R R' is the inverse; NaN if there is none."""
    if not len(hessian):
        return hessian
    factor, failed = lapack.dpotrf(hessian.T)
    return factor * np.nan if failed else lapack.dtrtri(factor)[0]


def _damped(hessian: Floats, share: float) -> Floats:
    return hessian + np.diag(share * hessian.diagonal() + 1e-290) if share else hessian


def _unrelated(hessian: Floats) -> Indices:
    """Parameters that share no rows with each other, as a factor's levels do."""
    linked, chosen, free = hessian != 0, [], hessian.diagonal() > 0
    for j in np.argsort(np.count_nonzero(linked, axis=1), kind="stable"):
        if free[j]:
            chosen.append(j)
            free &= ~linked[j]
    return np.sort(np.array(chosen, np.int64))


def _cholesky(matrix: Floats, negative_gradient: Floats, diagonal: Floats) -> tuple[Floats, bool]:
    """The solution, and whether every pivot is a fair share of `diagonal`."""
    if not len(negative_gradient):
        return negative_gradient, True
    factor, step, failed = lapack.dposv(matrix.T, negative_gradient)
    return step, not failed and min((factor.diagonal() ** 2 / diagonal).tolist()) > _SINGULAR


def _solved(hessian: Floats, negative_gradient: Floats) -> tuple[Floats, bool]:
    diagonal = hessian.diagonal()
    if len(negative_gradient) < _MANY or np.count_nonzero(hessian) > hessian.size / 2:
        return _cholesky(hessian, negative_gradient, diagonal)
    first = _unrelated(hessian)
    rest, step = np.setdiff1d(np.arange(len(negative_gradient)), first), np.empty(len(negative_gradient))
    across = hessian[np.ix_(rest, first)]
    scaled = across / diagonal[first]
    left = hessian[np.ix_(rest, rest)] - scaled @ across.T
    step[rest], regular = _cholesky(left, negative_gradient[rest] - scaled @ negative_gradient[first], diagonal[rest])
    step[first] = negative_gradient[first] / diagonal[first] - step[rest] @ scaled
    return step, regular


def minimum(
    hessian: Floats, negative_gradient: Floats, at: Floats, weight: float, costs: Costs | None
) -> tuple[Floats, bool]:
    """The step from `at` to the minimum of the model plus the penalty; and whether the Hessian was singular."""
    if costs and costs.l1.any():
        gram = _damped(hessian, _DAMPINGS[1]) / weight  # rounding must not leave a direction that falls for ever
        return descend(gram, negative_gradient / weight + gram @ at, np.ones(1), costs, 1e-12, at)[0][0] - at, False
    if costs:
        hessian, negative_gradient = hessian + np.diag(weight * costs.l2), negative_gradient - weight * costs.l2 * at
    for damping in _DAMPINGS:
        step, regular = _solved(_damped(hessian, damping), negative_gradient)
        if regular:
            break
    return step, damping > 0


def updated(hessian: Floats, step: Floats, change: Floats, dependent: bool) -> Floats:
    """The BFGS update. Where parameters are `dependent`, rounding can spoil it, and it is then left out."""
    expected = hessian @ step
    if not 1e-3 * (expected @ step) < change @ step or not expected @ step > 0:
        return hessian
    both = np.array([change, expected])
    new = hessian + both.T @ (both / np.array([[change @ step], [-expected @ step]]))
    return hessian if dependent and lapack.dpotrf(_damped(new, _SINGULAR).T, overwrite_a=True)[1] else new
