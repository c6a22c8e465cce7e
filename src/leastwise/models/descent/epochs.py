"""Chooses the step, runs the epochs and records the learning curve."""

import math
from numbers import Integral, Real
from typing import Annotated, Any, NamedTuple

import numpy as np

from leastwise.dataset.dataset import Dataset
from leastwise.design.layout import Layout
from leastwise.errors import ConvergenceWarning, OptionError, warn
from leastwise.models.descent.quadratic_cost import QuadraticCost
from leastwise.models.descent.sweep import Sweeper
from leastwise.numerics.extended import Floats
from leastwise.numerics.jit import inner, kernel
from leastwise.store.fields import UNSAVED, Named

CLOSE = 1e-4  # an error within this share of the optimum has converged
MOST_EPOCHS = 100_000
_EXACT = 1e-18  # where full batches stop: they have no noise to hold them back
_WORK = 2e10  # the multiplications after which a descent gives up, unless it has had fewer than 100 epochs


class Plan(NamedTuple):
    batch: Annotated[int | None, Named("batch_size")]  # None for all rows
    step: float | None  # None to choose it
    epochs: Annotated[int | None, UNSAVED] = None  # None to go on until it converges

    @staticmethod
    def of(batch: Any, step: Any, epochs: Any) -> "Plan":
        batch = None if isinstance(batch, str) and batch == "all" else batch
        if batch is not None and not _within(batch, Integral, 2**53):
            raise OptionError(f'batch_size={batch!r} is not a number of rows. Give a whole number from 1, or "all".')
        if step is not None and not _within(step, Real, math.inf):
            raise OptionError(f"step={step!r} is not a positive number. Leave it out to have a safe one chosen.")
        if epochs is not None and not _within(epochs, Integral, MOST_EPOCHS + 1):
            raise OptionError(f"epochs={epochs!r} is not a whole number from 1 to {MOST_EPOCHS:,}. Leave it out.")
        return Plan(batch and int(batch), step and float(step), epochs and int(epochs))


def _within(value: Any, kind: type, bound: float) -> bool:
    return bool(isinstance(value, kind) and not isinstance(value, bool) and 0 < value < bound)  # type: ignore[operator]


def within(surface: QuadraticCost, share: float) -> Floats:
    """The excess that is this share of the optimum, with a floor for a perfect fit."""
    floor = 1e-8 * surface.excess(np.zeros_like(surface.bottom))
    return share * np.maximum(surface.optimum, floor) + (1e-15 * surface.level) ** 2


@np.errstate(all="ignore")
def run(
    dataset: Dataset, layout: Layout, surface: QuadraticCost, point: Floats, plan: Plan, earlier: int = 0
) -> tuple[Floats, Floats]:
    """The last point, and a row for the start and each epoch: the step, then each target's excess, then its optimum.

    The surface is that of the dataset's rows and of `earlier` more.
    """
    sweeper, rows = None, dataset.census.rows
    if surface.standardize and not plan.step:
        surface, point = surface.rounded(point)
    if plan.batch is None or (plan.batch >= rows and not earlier):
        safe, updates, cost = 1 / surface.steepest(), 1.0, point.size * len(point)
        step = plan.step or safe
        if step >= 2 * safe:
            raise _diverged(step, safe)
    else:
        sweeper = Sweeper(dataset, layout, surface, min(plan.batch, rows + earlier))
        safe, updates, cost = sweeper.safe_step(), rows / sweeper.batch, rows * (point.size + 16)
        step = plan.step or (surface.best_step(point, safe, rows, sweeper.batch) if earlier else safe)

    excess, goal = surface.excess(point), within(surface, CLOSE if sweeper else _EXACT)
    ceiling = 10 * (surface.optimum + np.maximum(excess, surface.excess(np.zeros_like(point)))) + goal
    steps, curve = [math.nan], [excess]
    reviewer, adaptive = Reviewer(surface, point, goal), sweeper and not plan.step
    for _ in range(plan.epochs or int(min(max(_WORK / cost, 100), MOST_EPOCHS))):
        if sweeper:
            point = sweeper.epoch(point, step)
        else:
            point = point - step * surface.gains[:, None] * (surface.curvature @ (point - surface.bottom))
        excess, behind, noisy = reviewer.review(point, step * updates if adaptive else 0.0)
        if step > 2 * safe and not (excess <= ceiling).all():
            raise _diverged(step, safe)
        steps.append(step)
        curve.append(excess)
        if not plan.epochs and not behind:
            break
        if adaptive and noisy:
            step = max(step / 2, safe * 1e-15)
    if not plan.epochs and (excess > within(surface, CLOSE)).any():
        remedy = "Leave out step" if plan.step else "Nearly dependent columns slow descent down: drop some"
        warn(
            f"The descent stopped after {len(steps) - 1:,} epochs, with a mean squared error {excess.max():.3g} above "
            f"the optimum. {remedy}, or use lw.fit.",
            ConvergenceWarning,
        )
    point = point if surface.basis is None else surface.basis @ point
    return point, np.column_stack([steps, curve, np.tile(surface.optimum, (len(steps), 1))])


def _diverged(step: float, safe: float) -> OptionError:
    return OptionError(f"The descent diverges with step={step:g}. step={safe:.3g} is safe here; or leave step out.")


_EXCESS, _SLOPE, _BEND = range(3)


class Reviewer:
    """Follows a descent from `point`, and keeps each target's `QuadraticCost.excess` until it is within `goal`."""

    def __init__(self, surface: QuadraticCost, point: Floats, goal: Floats) -> None:
        curvature, gains, bottom = map(np.ascontiguousarray, (surface.curvature, surface.gains, surface.bottom))
        self.fixed = curvature, gains, bottom, goal
        self.state, self.work = np.zeros((3, len(goal))), np.empty((2, len(point)))
        self.review(point, 1.0)

    def review(self, point: Floats, reach: float) -> tuple[Floats, bool, bool]:
        """The excess, whether any is short of its goal, and whether noise holds the descent back.

        It does if the epoch gained far less than one step of at most `reach`, down the exact gradient, would have.
        A reach of zero spares that work.
        """
        behind, noisy = _review(*self.fixed, np.ascontiguousarray(point), reach, self.state, self.work)
        return self.state[_EXCESS].copy(), behind, noisy


@inner
def _form(matrix: Floats, vector: Floats, image: Floats) -> float:
    """vector' matrix vector, for a symmetric matrix. `image` becomes matrix vector."""
    image.fill(0.0)
    for i in range(len(vector)):
        by = vector[i]
        for j in range(len(vector)):
            image[j] += by * matrix[i, j]
    total = 0.0
    for i in range(len(vector)):
        total += vector[i] * image[i]
    return total


@kernel
def _review(
    curvature: Floats,
    gains: Floats,
    bottom: Floats,
    goal: Floats,
    point: Floats,
    reach: float,
    state: Floats,
    work: Floats,
) -> tuple[bool, bool]:
    vector, image = work[0], work[1]
    behind, all_noisy, laggards_noisy = False, True, True
    for target in range(len(goal)):
        slope, bend = state[_SLOPE, target], state[_BEND, target]
        size = min(reach, slope / max(bend, 1e-300))
        for i in range(len(vector)):
            vector[i] = point[i, target] - bottom[i, target]
        excess = np.maximum(_form(curvature, vector, image), 0.0)
        noisy = state[_EXCESS, target] - excess <= size * (2 * slope - size * bend) / 4
        all_noisy &= noisy
        if excess > goal[target]:
            behind, laggards_noisy = True, laggards_noisy and noisy
        slope = 0.0
        for i in range(len(vector)):
            vector[i] = gains[i] * image[i]
            slope += vector[i] * image[i]
        state[_EXCESS, target], state[_SLOPE, target] = excess, slope
        if reach:
            state[_BEND, target] = _form(curvature, vector, image)
    return behind, laggards_noisy if behind else all_noisy
