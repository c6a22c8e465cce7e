"""Chooses the step, runs the epochs and records the learning curve."""

import math
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from leastwise.data.layout import Layout
from leastwise.data.source import Source
from leastwise.errors import ConvergenceWarning, OptionError, warn
from leastwise.linear.descent.bowl import Bowl
from leastwise.linear.descent.review import Reviewer
from leastwise.linear.descent.sweep import Sweeper
from leastwise.numerics.extended import Floats

CLOSE = 1e-4  # an error within this share of the optimum has converged
MOST_EPOCHS = 100_000
_EXACT = 1e-18  # where full batches stop: they have no noise to hold them back
_WORK = 2e10  # the multiplications after which a descent gives up, unless it has had fewer than 100 epochs


class Plan(NamedTuple):
    batch: int | None  # None for all rows
    step: float | None  # None to choose it
    epochs: int | None  # None to go on until it converges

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


def within(bowl: Bowl, share: float) -> Floats:
    """The excess that is this share of the optimum, with a floor for a perfect fit."""
    floor = 1e-8 * bowl.excess(np.zeros_like(bowl.bottom))
    return share * np.maximum(bowl.optimum, floor) + (1e-15 * bowl.level) ** 2


@np.errstate(all="ignore")
def run(
    source: Source, layout: Layout, bowl: Bowl, point: Floats, plan: Plan, rows: int, complete: bool, earlier: int = 0
) -> tuple[Floats, Floats]:
    """The last point, and a row for the start and each epoch: the step, then each target's excess, then its optimum.

    The source has `rows` rows, and no others if `complete`; the bowl `earlier` more.
    """
    sweeper = None
    if bowl.standardize and not plan.step:
        bowl, point = bowl.rounded(point)
    if plan.batch is None or (plan.batch >= rows and not earlier):
        safe, updates, cost = 1 / bowl.steepest(), 1.0, point.size * len(point)
        step = plan.step or safe
        if step >= 2 * safe:
            raise _diverged(step, safe)
    else:
        sweeper = Sweeper(source, layout, bowl, min(plan.batch, rows + earlier), complete)
        safe, updates, cost = sweeper.safe_step(), rows / sweeper.batch, rows * (point.size + 16)
        step = plan.step or (bowl.best_step(point, safe, rows, sweeper.batch) if earlier else safe)

    excess, goal = bowl.excess(point), within(bowl, CLOSE if sweeper else _EXACT)
    ceiling = 10 * (bowl.optimum + np.maximum(excess, bowl.excess(np.zeros_like(point)))) + goal
    steps, curve = [math.nan], [excess]
    reviewer, adaptive = Reviewer(bowl, point, goal), sweeper and not plan.step
    for _ in range(plan.epochs or int(min(max(_WORK / cost, 100), MOST_EPOCHS))):
        if sweeper:
            point = sweeper.epoch(point, step)
        else:
            point = point - step * bowl.gains[:, None] * (bowl.curvature @ (point - bowl.bottom))
        excess, behind, noisy = reviewer.review(point, step * updates if adaptive else 0.0)
        if step > 2 * safe and not (excess <= ceiling).all():
            raise _diverged(step, safe)
        steps.append(step)
        curve.append(excess)
        if not plan.epochs and not behind:
            break
        if adaptive and noisy:
            step = max(step / 2, safe * 1e-15)
    if not plan.epochs and (excess > within(bowl, CLOSE)).any():
        remedy = "Leave out step" if plan.step else "Nearly dependent columns slow descent down: drop some"
        warn(
            f"The descent stopped after {len(steps) - 1:,} epochs, with a mean squared error {excess.max():.3g} above "
            f"the optimum. {remedy}, or use lw.fit.",
            ConvergenceWarning,
        )
    point = point if bowl.basis is None else bowl.basis @ point
    return point, np.column_stack([steps, curve, np.tile(bowl.optimum, (len(steps), 1))])


def _diverged(step: float, safe: float) -> OptionError:
    return OptionError(f"The descent diverges with step={step:g}. step={safe:.3g} is safe here; or leave step out.")
