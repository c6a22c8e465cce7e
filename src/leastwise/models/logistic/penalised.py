"""Penalised logistic regression: Newton steps by the penalised least-squares solver, along a path of alphas."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from leastwise.design.blocks import Block
from leastwise.design.classes import class_codes
from leastwise.design.folds import Folds
from leastwise.errors import DataError
from leastwise.models.logistic.held import HeldRows, is_worth_holding
from leastwise.models.logistic.maximum import Maximisation
from leastwise.numerics.coordinate import Costs
from leastwise.numerics.extended import ROUNDING, Floats, Indices
from leastwise.results.penalty_path import PenaltyPath
from leastwise.solvers.cross_validation import FoldErrors, HeldOutError, cross_validate
from leastwise.solvers.newton import Outcome, Search, Settings, newton, run
from leastwise.solvers.objective import Point, Value
from leastwise.solvers.penalty import Penalty

_PATH_TOLERANCE = 1e-4
_NEVER = -50.0  # the intercept of a class that has no rows


def _relative(theta: Floats, classes: int) -> Floats:
    return theta[1:] - theta[0] if len(theta) == classes else theta


def _evaluate(setup: Maximisation, points: list[Point]) -> list[Value]:
    """With more than two classes, each has its own coefficients, so that the penalty favours none."""
    classes, width = len(setup.objective.loss.classes), setup.objective.width
    values = setup.objective.at(setup.rows, [point._replace(theta=_relative(point.theta, classes)) for point in points])

    def widened(sums: Floats) -> Floats:
        own = sums.reshape(classes - 1, width, -1)
        return np.concatenate([-own.sum(axis=0), own.reshape(-1, own.shape[2])])

    def symmetric(value: Value) -> Value:
        hessian = None if value.hessian is None else widened(widened(value.hessian).T)
        return value._replace(negative_gradient=widened(value.negative_gradient).ravel(), hessian=hessian)

    return values if classes == 2 else list(map(symmetric, values))


@dataclass
class PathFollower:
    """One training set's way along the path."""

    settings: Settings
    theta: Floats
    costs: Costs  # for an alpha of one
    hessian: Floats | None = None
    before: Floats | None = None

    def to(self, alpha: float, extrapolate: bool = False) -> Search[Outcome]:
        """It starts from the last fit, or from where the last two point."""
        costs = Costs(alpha * self.costs.l1, alpha * self.costs.l2)
        guess = 2 * self.theta - self.before if extrapolate and self.before is not None else self.theta
        outcome = yield from newton(guess * (guess * self.theta > 0), self.settings._replace(costs=costs), self.hessian)
        self.before, self.theta, self.hessian = self.theta, outcome.theta, outcome.value.hessian
        return outcome


def _walk(
    setup: Maximisation, penalty: Penalty, variances: Floats, rows: HeldRows | None, fold: int | None = None
) -> PathFollower:
    """`variances` and `rows` are the training set's own."""
    classes, first, theta = len(setup.objective.loss.classes), int(setup.intercept), setup.start()
    theta = theta if classes == 2 else np.vstack([np.zeros(theta.shape[1]), theta])
    live = np.tile(np.r_[[True] * first, variances > 0].astype(bool), (len(theta), 1))
    if first and classes > 2:
        if fold is not None and fold in setup.objective.loss.untrained:
            theta[setup.objective.loss.untrained[fold], 0], live[setup.objective.loss.untrained[fold]] = _NEVER, False
        live[live[:, 0].argmax(), 0] = False  # nothing else would fix the level of the intercepts
    moving = live.ravel()
    l1, l2 = (np.tile(np.r_[[0.0] * first, own], len(theta))[moving] for own in penalty.costs(variances)[:2])
    settings = Settings(
        live=np.flatnonzero(moving),
        size=rows.size if rows else setup.size(),
        tolerance=_PATH_TOLERANCE,
        most=200,
        hessian_cost=max(setup.hessian_cost(), 0.3),
        exact_end=False,
        finite=True,
        held=fold,
        stepper=rows.step if rows else None,
    )
    return PathFollower(settings, theta, Costs(l1, l2))


def _class_weights(classes: tuple[str, ...], count: int, block: Block) -> Floats:
    assert block.folds is not None
    cells = block.folds * len(classes) + class_codes(block, classes)
    return np.bincount(cells, block.scale, count * len(classes)).reshape(count, -1).astype(float)


def _untrained(setup: Maximisation, folds: Folds) -> dict[int, Indices]:
    """For each fold that has two classes to train on and a row of them to score: the classes that it does not have."""
    present = setup.rows.reduce(partial(_class_weights, setup.objective.loss.classes, folds.count)) > 0
    trained = (present.cumsum(axis=0) if setup.objective.forward else present.sum(axis=0)) - present > 0
    usable = (trained.sum(axis=1) > 1) & (trained & present).any(axis=1)
    if not usable.any():
        raise DataError("No fold leaves two classes to train on, so alpha cannot be chosen. Give it as a number.")
    return {fold: np.flatnonzero(~trained[fold]) for fold in np.flatnonzero(usable).tolist()}


def _fold_walks(
    setup: Maximisation, penalty: Penalty, scored: list[int], rows: HeldRows | None
) -> Iterator[PathFollower]:
    """Each has its own scaling, which is read off its rows or its Hessian at zero."""
    classes, width, first = len(setup.objective.loss.classes), setup.objective.width, int(setup.intercept)
    values = setup.objective.at(setup.rows, [Point(0 * setup.start(), not rows, fold) for fold in scored])
    for fold, value in zip(scored, values, strict=True):
        if own := rows and rows.without(fold, setup.objective.forward):
            means, squares = own.moments()
        else:
            assert value.hessian is not None
            products = value.hessian[:width, :width] * classes**2 / (classes - 1) / value.weight
            means, squares = products[0], products.diagonal()
        variances = (squares - first * means**2)[first:]
        yield _walk(setup, penalty, variances * (variances > 1e3 * ROUNDING * squares[first:]), own, fold)


def _alphas(setup: Maximisation, penalty: Penalty, walk: PathFollower) -> Floats:
    """Every other one of those that least squares would try, given the fit of the unpenalised terms."""
    free = (walk.costs.l1 == 0) & (walk.costs.l2 == 0)
    costs = Costs(walk.costs.l1[free], walk.costs.l2[free])
    settings = walk.settings._replace(live=walk.settings.live[free], costs=costs, tolerance=1e-9, hessian_cost=0.0)
    value = run([newton(walk.theta, settings)], partial(_evaluate, setup))[0].value
    negative_gradient = (
        np.abs(value.negative_gradient.reshape(len(walk.theta), -1)[:, setup.intercept :]).max(axis=0) / value.weight
    )
    shares = setup.class_weights / setup.class_weights.sum()
    alphas = penalty.alphas(
        setup.squares.variances[: len(negative_gradient)], negative_gradient, setup.rows.scatter().rows
    )
    return alphas[::2] * (1.0 if penalty.l1_ratio else (shares * (1 - shares)).max())


def _cross_validate(
    setup: Maximisation, whole: PathFollower, walks: list[PathFollower], alphas: Floats, folds: Folds
) -> tuple[list[Floats], HeldOutError]:
    """The fits to all the rows, and the held-out loss. At each alpha, all the fits share their passes."""
    thetas = []

    def each_alpha() -> Iterator[FoldErrors]:
        for index, alpha in enumerate(alphas):
            _, *outcomes = run([walk.to(alpha, index > 1) for walk in (whole, *walks)], partial(_evaluate, setup))
            losses, weights = np.array([(own.value.held_loss, own.value.held_weight) for own in outcomes]).T
            thetas.append(whole.theta)
            yield FoldErrors((losses / weights)[:, None, None], weights)

    return thetas, cross_validate(each_alpha(), partial(folds.describe, setup.rows.design))[0]


def _path(
    setup: Maximisation, alphas: Floats, thetas: list[Floats], at: int, curve: HeldOutError | None, rule: str
) -> PenaltyPath:
    """Each class after the first stands for a target, and all share one curve."""
    classes = len(setup.objective.loss.classes)
    slopes = np.array([_relative(theta, classes)[:, setup.intercept :] for theta in thetas]).transpose(1, 0, 2)
    entered, each = np.flatnonzero(slopes.any(axis=(0, 1))), (classes - 1, 1)
    curve = curve and curve._replace(error=np.tile(curve.error, each), std_error=np.tile(curve.std_error, each))
    return PenaltyPath(
        np.tile(alphas[: len(thetas)], each), entered, slopes[..., entered], np.full(classes - 1, at), curve, rule
    )


def shrink(
    setup: Maximisation, penalty: Penalty, alphas: Floats | None, folds: Folds | None, rule: str, tolerance: float
) -> tuple[Outcome, PenaltyPath]:
    """The fit at the only alpha or at the best, and the path that led to it."""
    rows = HeldRows.of(setup) if is_worth_holding(setup) else None
    whole = _walk(setup, penalty, setup.squares.variances[: setup.squares.width], rows)
    alphas = _alphas(setup, penalty, whole) if alphas is None else alphas
    thetas, curve, at = [whole.theta], None, 0
    if folds:
        untrained = _untrained(setup, folds)
        lacking = {fold: classes for fold, classes in untrained.items() if len(classes)}
        setup = setup.with_loss(untrained=lacking)
        walks = list(_fold_walks(setup, penalty, list(untrained), rows))
        thetas, curve = _cross_validate(setup, whole, walks, alphas, folds)
        at = curve.chosen(rule)[0]
    elif not rows and (sample := setup.sample()):
        whole.settings = whole.settings._replace(tolerance=1e-2)
        thetas[0] = run([whole.to(alphas[0])], partial(_evaluate, sample))[0].theta
    whole.theta = thetas[at]
    whole.settings = whole.settings._replace(tolerance=tolerance, hessian_cost=setup.hessian_cost())
    outcome = run([whole.to(alphas[at])], partial(_evaluate, setup))[0]
    thetas[at] = outcome.theta
    relative = _relative(outcome.theta, len(setup.objective.loss.classes))
    return outcome._replace(theta=relative), _path(setup, alphas, thetas, at, curve, rule)
