"""Penalised logistic regression along a path of alphas, from Hessians or, for wide designs, from rows in memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from leastwise.dataset.gather import gather
from leastwise.design.blocks import Block
from leastwise.design.classes import class_codes
from leastwise.design.folds import Folds
from leastwise.errors import DataError
from leastwise.models.logistic.maximum import Maximisation
from leastwise.numerics.coordinate import Costs
from leastwise.numerics.extended import ROUNDING, Floats, Indices
from leastwise.results.penalty_path import PenaltyPath
from leastwise.solvers.cross_validation import FoldErrors, HeldOutError, cross_validate
from leastwise.solvers.loss import Point, Value
from leastwise.solvers.newton import Outcome, Search, Settings, minimum, newton, run
from leastwise.solvers.penalty import Penalty

_NARROW = 300  # parameters: up to here, a Hessian costs next to nothing
_NEWCOMERS = 20  # the fewest zero coefficients that may enter in one step
_PATH_TOLERANCE = 1e-4
_NEVER = -50.0  # the intercept of a class that has no rows


def is_worth_holding(setup: Maximisation) -> bool:
    """Whether the rows have no more values than the Hessian."""
    design, objective = setup.rows.layout.design, setup.objective
    parameters = objective.width * (len(objective.loss.classes) - 1)
    in_a_row = len(objective.dense[1]) + len(design.coded_terms) + len(design.sparse_terms) // 100
    return parameters > _NARROW and setup.rows.scatter().rows * in_a_row <= objective.width * parameters


@dataclass(frozen=True, eq=False)
class HeldRows:
    """A theta has a row for the second of two classes, or for each of several."""

    matrix: Any  # of the shifted columns, dense or CSR
    squares: Any  # of its entries
    weights: Floats
    folds: Indices

    @staticmethod
    def of(setup: Maximisation) -> "HeldRows":
        from scipy.sparse import csr_array, hstack

        held, first = gather(setup.rows), int(setup.intercept)
        ones = csr_array(np.ones((len(held.folds), 1)))
        shifted = csr_array(held.matrix) - ones @ csr_array(setup.objective.shift[None, first:])
        matrix = hstack([ones, shifted][1 - first :], "csr")
        matrix = matrix.toarray() if 4 * matrix.nnz > matrix.shape[0] * matrix.shape[1] else matrix
        return HeldRows(matrix, matrix * matrix, held.scale, held.folds)

    def without(self, fold: int, forward: bool) -> "HeldRows":
        trained = self.folds < fold if forward else self.folds != fold
        return HeldRows(self.matrix, self.squares, self.weights * trained, self.folds)

    @cached_property
    def shares(self) -> Floats:
        return self.weights / self.weights.sum()

    def moments(self) -> tuple[Floats, Floats]:
        """Each column's mean, and its mean square."""
        return self.shares @ self.matrix, self.shares @ self.squares

    def size(self, theta: Floats) -> float:
        return float((self.shares @ np.square(self.matrix @ theta.T)).sum()) ** 0.5

    def step(self, theta: Floats, live: Indices, negative_gradient: Floats, costs: Costs) -> tuple[Floats, float]:
        """Towards the minimum of the mean loss's quadratic model plus the penalty; and the curvature that way."""
        from scipy.special import expit, softmax

        scores = self.matrix @ theta.T
        chances, at = expit(scores) if len(theta) == 1 else softmax(scores, axis=1), theta.ravel()[live]
        solve = self._working_set if costs.l1.any() else self._conjugate_gradients
        change = solve(chances, live, at, negative_gradient, costs)
        return change, float(change @ self._times(chances, live, change))

    def _times(self, chances: Floats, live: Indices, change: Floats) -> Floats:
        """The Hessian's product with a change of the live parameters."""
        whole = np.zeros((chances.shape[1], self.matrix.shape[1]))
        whole.ravel()[live] = change
        moves = chances * (self.matrix @ whole.T)
        moves -= chances * (moves if len(whole) == 1 else moves.sum(axis=1, keepdims=True))
        moves *= self.shares[:, None]
        return np.asarray(moves.T @ self.matrix).ravel()[live]

    def _diagonal(self, chances: Floats, live: Indices) -> Floats:
        return np.asarray((self.shares * (chances * (1 - chances)).T) @ self.squares).ravel()[live]

    def _conjugate_gradients(
        self, chances: Floats, live: Indices, at: Floats, negative_gradient: Floats, costs: Costs
    ) -> Floats:
        from scipy.sparse.linalg import LinearOperator, cg

        scale = (self._diagonal(chances, live) + costs.l2 + 1e-290) ** -0.5

        def times(scaled: Floats) -> Floats:
            return scale * (self._times(chances, live, scale * scaled) + costs.l2 * scale * scaled)

        system = LinearOperator((len(live), len(live)), times, dtype=float)
        return scale * np.asarray(cg(system, scale * (negative_gradient - costs.l2 * at), rtol=1e-3, maxiter=1000)[0])

    def _working_set(
        self, chances: Floats, live: Indices, at: Floats, negative_gradient: Floats, costs: Costs
    ) -> Floats:
        """Coordinate descent on the coefficients that are not zero, and on those that most want to leave it."""
        urge = (np.abs(negative_gradient) - costs.l1) / np.sqrt(self._diagonal(chances, live) + 1e-290)
        urge[(at != 0) | (costs.l1 == 0)] = np.inf
        chosen = np.flatnonzero(urge > 0)
        chosen = np.sort(chosen[np.argsort(-urge[chosen])[: 2 * np.count_nonzero(urge == np.inf) + _NEWCOMERS]])
        classes, columns = np.divmod(live[chosen], self.matrix.shape[1])
        gram, change = np.zeros((len(chosen), len(chosen))), np.zeros(len(live))
        parts = [(k, np.flatnonzero(classes == k), self.matrix[:, columns[classes == k]]) for k in np.unique(classes)]
        for k, down, left in parts:
            for other, across, right in parts:
                by = self.shares * chances[:, k] * ((k == other) - chances[:, other])
                block = left.T @ (right * by[:, None])
                gram[np.ix_(down, across)] = block if isinstance(block, np.ndarray) else block.toarray()
        if len(chosen):
            change[chosen] = minimum(
                gram, negative_gradient[chosen], at[chosen], 1.0, Costs(costs.l1[chosen], costs.l2[chosen])
            )[0]
        return change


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
