"""Penalised logistic regression: Newton steps by the penalised least-squares solver, along a path of alphas."""

from functools import partial
from typing import NamedTuple

import numpy as np

from leastwise.classify.logistic.likelihood import Point, Value
from leastwise.classify.logistic.maximum import Setup
from leastwise.classify.logistic.newton import Ending, Outcome, Search, Settings, newton, run
from leastwise.data.folds import Folds
from leastwise.errors import DataError
from leastwise.linear.penalised.penalty import Penalty
from leastwise.linear.penalised.result import Path
from leastwise.linear.penalised.tuning import Curve
from leastwise.numerics.coordinate import Costs
from leastwise.numerics.extended import ROUNDING, Floats

_PATH_TOLERANCE = 1e-4
_OVERSHOOT = 5  # alphas in a row that are clearly worse than the best, after which the path ends


def _relative(theta: Floats, classes: int) -> Floats:
    return theta[1:] - theta[0] if len(theta) == classes else theta


def _evaluate(setup: Setup, points: list[Point]) -> list[Value]:
    """With more than two classes, each has its own coefficients, so that the penalty favours none."""
    classes, width = len(setup.likelihood.classes), setup.likelihood.width
    values = setup.likelihood.at(
        setup.rows, [point._replace(theta=_relative(point.theta, classes)) for point in points]
    )

    def widened(sums: Floats) -> Floats:
        own = sums.reshape(classes - 1, width, -1)
        return np.concatenate([-own.sum(axis=0), own.reshape(-1, own.shape[2])])

    def symmetric(value: Value) -> Value:
        hessian = None if value.hessian is None else widened(widened(value.hessian).T)
        return value._replace(pull=widened(value.pull).ravel(), hessian=hessian)

    return values if classes == 2 else list(map(symmetric, values))


class Walk(NamedTuple):
    """One training set's way along the path."""

    settings: Settings
    theta: Floats
    costs: Costs  # for an alpha of one
    hessian: Floats | None = None
    before: Floats | None = None

    def to(self, alpha: float, ahead: float = 0.0, **options: float) -> Search[tuple["Walk", Outcome]]:
        """`ahead` is how far to extrapolate from the last two fits."""
        costs = self.costs._replace(l1=alpha * self.costs.l1, l2=alpha * self.costs.l2)
        guess = self.theta if self.before is None else self.theta + ahead * (self.theta - self.before)
        settings = self.settings._replace(costs=costs, **options)  # type: ignore[arg-type]
        outcome = yield from newton(guess * (guess * self.theta > 0), settings, self.hessian)
        return self._replace(theta=outcome.theta, hessian=outcome.value.hessian, before=self.theta), outcome


def _walk(setup: Setup, penalty: Penalty, held: int | None, at_zero: Value | None) -> Walk | None:
    """A fold's own scaling and classes are read off its derivatives at zero. None if it cannot be trained."""
    classes, width, first = len(setup.likelihood.classes), setup.likelihood.width, int(setup.intercept)
    variances, theta = setup.squares.variances[: width - first], setup.start()
    if at_zero and at_zero.hessian is not None:
        if not (at_zero.weight and at_zero.held_weight):
            return None
        means = at_zero.hessian[:width, :width] * classes**2 / (classes - 1) / at_zero.weight
        variances = (means.diagonal() - first * means[0] ** 2)[first:]
        variances = variances * (variances > 1e3 * ROUNDING * means.diagonal()[first:])
        shares = at_zero.pull[::width] / at_zero.weight + 1 / classes
        if first and min(shares.min(), 1 - shares.sum()) < 1e-13:
            return None
    theta = theta if classes == 2 else np.vstack([np.zeros(width), theta])
    moving = np.tile(np.r_[[True] * first, variances > 0].astype(bool), len(theta))
    moving[:first] = classes == 2
    l1, l2 = (np.tile(np.r_[[0.0] * first, own], len(theta))[moving] for own in penalty.costs(variances)[:2])
    settings = Settings(
        np.flatnonzero(moving),
        setup.size(),
        _PATH_TOLERANCE,
        200,
        max(setup.hessian_cost(), 0.3),
        False,
        finite=True,
        held=held,
    )
    return Walk(settings, theta, Costs(l1, l2))


def _alphas(setup: Setup, penalty: Penalty, walk: Walk) -> Floats:
    free = (walk.costs.l1 == 0) & (walk.costs.l2 == 0)
    search = newton(walk.theta, walk.settings._replace(live=walk.settings.live[free], tolerance=1e-9, hessian_cost=0.0))
    value = run([search], partial(_evaluate, setup))[0].value
    pull = np.abs(value.pull.reshape(len(walk.theta), -1)[:, setup.intercept :]).max(axis=0) / value.weight
    shares = setup.class_weights / setup.class_weights.sum()
    alphas = penalty.alphas(setup.squares.variances[: len(pull)], pull, setup.found.scatter.rows)
    return alphas[::2] * (1.0 if penalty.l1_ratio else (shares * (1 - shares)).max())


def shrink(
    setup: Setup, penalty: Penalty, alphas: Floats | None, folds: Folds | None, rule: str
) -> tuple[Outcome, Path]:
    evaluate, classes = partial(_evaluate, setup), len(setup.likelihood.classes)
    whole = _walk(setup, penalty, None, None)
    assert whole
    alphas = _alphas(setup, penalty, whole) if alphas is None else alphas
    thetas, curve, at = [whole.theta], None, 0
    if folds:
        held = range(bool(folds.length), folds.count)
        at_zero = setup.likelihood.at(setup.rows, [Point(0 * setup.start(), True, fold) for fold in held])
        walks = [whole, *filter(None, map(partial(_walk, setup, penalty), held, at_zero))]
        if len(walks) == 1:
            raise DataError("No fold leaves every class to train on, so alpha cannot be chosen. Give it as a number.")
        thetas, errors = [], list[list[float]]()
        for index, alpha in enumerate(alphas):
            walks, outcomes = zip(*run([walk.to(alpha, 1.0 * (index > 1)) for walk in walks], evaluate), strict=True)  # type: ignore[assignment]
            thetas.append(walks[0].theta)
            weights = np.array([outcome.value.held_weight for outcome in outcomes[1:]])
            errors.append([outcome.value.held_loss for outcome in outcomes[1:]] / weights)
            curve = Curve.of_folds(
                np.array(errors).T[:, None], weights, folds.describe(setup.found.layout.design, len(weights))
            )
            best = int(curve.error.argmin())
            if (
                best < index - _OVERSHOOT
                and (curve.error[0, -_OVERSHOOT:] > curve.error[0, best] + curve.std_error[0, best]).all()
            ):
                break
        alphas, at = alphas[: len(thetas)], curve.chosen(rule)[0] if curve else 0
    final = whole._replace(
        theta=thetas[at], settings=whole.settings._replace(tolerance=1e-9, hessian_cost=setup.hessian_cost())
    )
    outcome = run([final.to(alphas[at])], evaluate)[0][1]
    thetas[at] = outcome.theta
    slopes = np.array([_relative(theta, classes)[:, setup.intercept :] for theta in thetas]).transpose(1, 0, 2)
    entered, each = np.flatnonzero(slopes.any(axis=(0, 1))), (len(slopes), 1)
    curve = curve and curve._replace(error=np.tile(curve.error, each), std_error=np.tile(curve.std_error, each))
    path = Path(np.tile(alphas, each), entered, slopes[..., entered], np.full(len(slopes), at), curve, rule)
    ending = outcome.ending if outcome.ending is Ending.CONVERGED else Ending.UNFINISHED
    return outcome._replace(theta=_relative(outcome.theta, classes), ending=ending), path
