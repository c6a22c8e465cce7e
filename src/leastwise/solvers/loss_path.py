"""A penalised loss along a path of alphas, from Hessians or, for wide designs, from rows in memory."""

import operator
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from leastwise.dataset.gather import gather
from leastwise.design.blocks import NO_TABLE, Block, Mask
from leastwise.design.folds import Folds
from leastwise.numerics.coordinate import Costs
from leastwise.numerics.extended import ROUNDING, Floats, Indices
from leastwise.numerics.packing import Columns
from leastwise.solvers.cross_validation import FoldErrors, HeldOutError, cross_validate
from leastwise.solvers.loss import Loss, Point, Value
from leastwise.solvers.maximum import Maximisation
from leastwise.solvers.newton import Outcome, Search, Settings, minimum, newton, run
from leastwise.solvers.penalty import Penalty
from leastwise.solvers.problems import GramProblem

_NARROW = 300  # parameters: up to here, a Hessian costs next to nothing
_NEWCOMERS = 20  # the fewest zero coefficients that may enter in one step
_PATH_TOLERANCE = 1e-4
_NEVER = -50.0  # the intercept of a class that has no rows


def is_worth_holding(setup: Maximisation[Any]) -> bool:
    """Whether the rows have no more values than the Hessian."""
    design, objective = setup.rows.layout.design, setup.objective
    parameters = objective.width * objective.loss.scores
    in_a_row = len(objective.dense[1]) + len(design.coded_terms) + len(design.sparse_terms) // 100
    return parameters > _NARROW and setup.rows.scatter().rows * in_a_row <= objective.width * parameters


def _targets(loss: Loss, block: Block) -> list[Floats]:
    return [np.array([loss.target(block), np.zeros(block.length) if block.offset is None else block.offset])]


class Curvature(NamedTuple):
    """A row's Hessian by its scores has `own` on the diagonal, less the outer product of `shared`."""

    own: Floats
    shared: Floats


@dataclass(frozen=True, eq=False)
class HeldRows:
    """A theta has one row or, in softmax regression, one for each class."""

    matrix: Any  # of the shifted columns, dense or CSR
    squares: Any  # of its entries
    weights: Floats
    folds: Indices
    loss: Loss
    targets: Block  # with the offsets, and no other column

    @staticmethod
    def of(setup: Maximisation[Any]) -> "HeldRows":
        from scipy.sparse import csr_array, hstack

        held, first = gather(setup.rows), int(setup.intercept)
        ones = csr_array(np.ones((len(held.folds), 1)))
        shifted = csr_array(held.matrix) - ones @ csr_array(setup.objective.shift[None, first:])
        matrix = hstack([ones, shifted][1 - first :], "csr")
        matrix = matrix.toarray() if 4 * matrix.nnz > matrix.shape[0] * matrix.shape[1] else matrix
        y, offset = np.hstack(setup.rows.reduce(partial(_targets, setup.loss)))
        targets = Block(NO_TABLE, Columns([y], len(y)), classes=setup.loss.classes, offset=offset)
        return HeldRows(matrix, matrix * matrix, held.scale, held.folds, setup.loss, targets)

    def without(self, fold: int, forward: bool) -> "HeldRows":
        trained = self.folds < fold if forward else self.folds != fold
        return replace(self, weights=self.weights * trained)

    @cached_property
    def shares(self) -> Floats:
        return self.weights / self.weights.sum()

    def moments(self) -> tuple[Floats, Floats]:
        """Each column's mean, and its mean square."""
        return self.shares @ self.matrix, self.shares @ self.squares

    def size(self, theta: Floats) -> float:
        return float((self.shares @ np.square(self.matrix @ theta.T)).sum()) ** 0.5 / self.loss.units.score

    def step(self, theta: Floats, live: Indices, negative_gradient: Floats, costs: Costs) -> tuple[Floats, float]:
        """Towards the minimum of the mean loss's quadratic model plus the penalty; and the curvature that way."""
        from scipy.special import softmax

        scores, at = self.matrix @ theta.T, theta.ravel()[live]
        own = self.loss.derivatives(self.targets, scores)[1] if len(theta) == 1 else softmax(scores, axis=1)
        bend = Curvature(own, own * (len(theta) > 1))
        solve = self._working_set if costs.l1.any() else self._conjugate_gradients
        change = solve(bend, live, at, negative_gradient, costs)
        return change, float(change @ self._times(bend, live, change))

    def _times(self, bend: Curvature, live: Indices, change: Floats) -> Floats:
        """The Hessian's product with a change of the live parameters."""
        whole = np.zeros((bend.own.shape[1], self.matrix.shape[1]))
        whole.ravel()[live] = change
        moves = bend.own * (self.matrix @ whole.T)
        moves -= bend.shared * moves.sum(axis=1, keepdims=True)
        moves *= self.shares[:, None]
        return np.asarray(moves.T @ self.matrix).ravel()[live]

    def _diagonal(self, bend: Curvature, live: Indices) -> Floats:
        return np.asarray((self.shares * (bend.own * (1 - bend.shared)).T) @ self.squares).ravel()[live]

    def _conjugate_gradients(
        self, bend: Curvature, live: Indices, at: Floats, negative_gradient: Floats, costs: Costs
    ) -> Floats:
        from scipy.sparse.linalg import LinearOperator, cg

        scale = (self._diagonal(bend, live) + costs.l2 + 1e-290) ** -0.5

        def times(scaled: Floats) -> Floats:
            return scale * (self._times(bend, live, scale * scaled) + costs.l2 * scale * scaled)

        system = LinearOperator((len(live), len(live)), times, dtype=float)
        return scale * np.asarray(cg(system, scale * (negative_gradient - costs.l2 * at), rtol=1e-3, maxiter=1000)[0])

    def _working_set(
        self, bend: Curvature, live: Indices, at: Floats, negative_gradient: Floats, costs: Costs
    ) -> Floats:
        """Coordinate descent on the coefficients that are not zero, and on those that most want to leave it."""
        urge = (np.abs(negative_gradient) - costs.l1) / np.sqrt(self._diagonal(bend, live) + 1e-290)
        urge[(at != 0) | (costs.l1 == 0)] = np.inf
        chosen = np.flatnonzero(urge > 0)
        chosen = np.sort(chosen[np.argsort(-urge[chosen])[: 2 * np.count_nonzero(urge == np.inf) + _NEWCOMERS]])
        classes, columns = np.divmod(live[chosen], self.matrix.shape[1])
        gram, change = np.zeros((len(chosen), len(chosen))), np.zeros(len(live))
        parts = [(k, np.flatnonzero(classes == k), self.matrix[:, columns[classes == k]]) for k in np.unique(classes)]
        for k, down, left in parts:
            for other, across, right in parts:
                by = self.shares * bend.own[:, k] * ((k == other) - bend.shared[:, other])
                block = left.T @ (right * by[:, None])
                gram[np.ix_(down, across)] = block if isinstance(block, np.ndarray) else block.toarray()
        if len(chosen):
            change[chosen] = minimum(
                gram, negative_gradient[chosen], at[chosen], 1.0, Costs(costs.l1[chosen], costs.l2[chosen])
            )[0]
        return change


def _relative(theta: Floats, classes: int) -> Floats:
    return theta[1:] - theta[0] if len(theta) == classes else theta


def _evaluate(setup: Maximisation[Any], points: list[Point]) -> list[Value]:
    """With more than two classes, each has its own coefficients, so that the penalty favours none."""
    classes, width = setup.loss.scores + 1, setup.objective.width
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
    setup: Maximisation[Any],
    penalty: Penalty,
    variances: Floats,
    rows: HeldRows | None,
    fold: int | None = None,
) -> PathFollower:
    """`variances` and `rows` are the training set's own."""
    classes, first, theta = setup.loss.scores + 1, int(setup.intercept), setup.start()
    theta = theta if classes == 2 else np.vstack([np.zeros(theta.shape[1]), theta])
    live = np.tile(np.r_[[True] * first, variances > 0].astype(bool), (len(theta), 1))
    if first and classes > 2:
        if fold is not None and fold in setup.loss.untrained:
            theta[setup.loss.untrained[fold], 0], live[setup.loss.untrained[fold]] = _NEVER, False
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
        unit=setup.loss.units.loss,
        stepper=rows.step if rows else None,
    )
    return PathFollower(settings, theta, Costs(l1, l2))


def _outcome_rows(loss: Loss, count: int, block: Block) -> Indices:
    assert block.folds is not None
    return np.array([np.bincount(block.folds[own], minlength=count) for own in loss.outcomes(block).T]).T


class Coverage(NamedTuple):
    """What the folds can see of the outcomes. Each array has a row for each fold, and a column for each outcome."""

    rows: Indices
    trained: Mask  # whether the fold's training rows have it

    @staticmethod
    def of(setup: Maximisation[Any], folds: Folds) -> "Coverage":
        rows = setup.rows.reduce(partial(_outcome_rows, setup.loss, folds.count))
        return Coverage(rows, (rows.cumsum(axis=0) if setup.objective.forward else rows.sum(axis=0)) > rows)

    @property
    def scored(self) -> Mask:
        """Whether the fold has rows of it to score, and it and another to train on."""
        return np.asarray(self.trained & (self.rows > 0) & (self.trained.sum(axis=1, keepdims=True) > 1))

    @property
    def unseen(self) -> Indices:
        """The outcomes that no fold scores, the rarest first. Nothing would show how a small alpha overfits them."""
        unseen = np.flatnonzero(~self.scored.any(axis=0))
        return unseen[np.argsort(self.rows.sum(axis=0)[unseen], kind="stable")]


def _fold_walks(
    setup: Maximisation[Any], penalty: Penalty, folds: Folds, coverage: Coverage, rows: HeldRows | None
) -> Iterator[PathFollower]:
    """One for each fold that is scored, with the scaling of its own training rows."""
    first, scored = int(setup.intercept), np.flatnonzero(coverage.scored.any(axis=1)).tolist()
    if rows:
        for fold in scored:
            means, squares = (own := rows.without(fold, setup.objective.forward)).moments()
            variances = (squares - first * means**2)[first:]
            yield _walk(setup, penalty, variances * (variances > 1e3 * ROUNDING * squares[first:]), own, fold)
        return
    tested = np.flatnonzero(coverage.rows.any(axis=1)).tolist()[setup.objective.forward :]
    for fold, (train, _) in zip(tested, folds.splits(setup.rows.fold_scatters(), operator.add), strict=True):
        if fold in scored:
            squares_of = GramProblem.of(train, setup.rows.layout)
            yield _walk(setup, penalty, squares_of.variances[: squares_of.width], None, fold)


def _alphas(setup: Maximisation[Any], penalty: Penalty, walk: PathFollower) -> Floats:
    """Every other one of those that least squares would try, given the fit of the unpenalised terms."""
    free = (walk.costs.l1 == 0) & (walk.costs.l2 == 0)
    costs = Costs(walk.costs.l1[free], walk.costs.l2[free])
    settings = walk.settings._replace(live=walk.settings.live[free], costs=costs, tolerance=1e-9, hessian_cost=0.0)
    value = run([newton(walk.theta, settings)], partial(_evaluate, setup))[0].value
    negative_gradient = (
        np.abs(value.negative_gradient.reshape(len(walk.theta), -1)[:, setup.intercept :]).max(axis=0) / value.weight
    )
    alphas = penalty.alphas(
        setup.squares.variances[: len(negative_gradient)], negative_gradient, setup.rows.scatter().rows
    )
    return alphas[::2] * (1.0 if penalty.l1_ratio else setup.loss.units.curvature)


def _cross_validate(
    setup: Maximisation[Any], whole: PathFollower, walks: list[PathFollower], alphas: Floats, folds: Folds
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


class PathFits(NamedTuple):
    outcome: Outcome  # at the chosen alpha
    alphas: Floats
    slopes: Floats  # by score, alpha and column
    chosen: int
    curve: HeldOutError | None


def _at_base_rates(setup: Maximisation[Any], unseen: Indices, theta: Floats) -> Floats:
    """Classes left out of the fit get the mean of the others' scores, and keep near their share of the rows."""
    if not len(unseen):
        return theta
    logs = np.r_[0.0, setup.loss.constant]  # of the classes' shares, but for a constant
    shares, theta = np.exp(logs), theta.copy()
    shares[unseen] = 0.0
    theta[unseen] = np.average(theta, 0, shares)
    theta[unseen, 0] += (logs[unseen] - np.average(logs, 0, shares)) * setup.intercept
    return theta


def shrink(
    setup: Maximisation[Any],
    penalty: Penalty,
    alphas: Floats | None,
    coverage: Coverage | None,
    rule: str,
    tolerance: float,
) -> PathFits:
    """The fit at the only alpha or, given what the folds cover, at the best; and the path that led to it."""
    rows, folds = HeldRows.of(setup) if is_worth_holding(setup) else None, setup.rows.folds
    unseen, beyond = np.empty(0, np.int64), None
    if coverage and folds:
        lacking = {fold: np.flatnonzero(~own) for fold, own in enumerate(coverage.trained) if not own.all()}
        if len(unseen := coverage.unseen):
            lacking[beyond := folds.count] = unseen  # a fold without rows, which stands for the fit to all of them
        setup = setup.with_loss(untrained=lacking)
    whole = _walk(setup, penalty, setup.squares.variances[: setup.squares.width], rows, beyond)
    alphas = _alphas(setup, penalty, whole) if alphas is None else alphas
    thetas, curve, at = [whole.theta], None, 0
    if coverage and folds:
        walks = list(_fold_walks(setup, penalty, folds, coverage, rows))
        thetas, curve = _cross_validate(setup, whole, walks, alphas, folds)
        at = curve.chosen(rule)[0]
    elif not rows and (sample := setup.sample()):
        whole.settings = whole.settings._replace(tolerance=1e-2)
        thetas[0] = run([whole.to(alphas[0])], partial(_evaluate, sample))[0].theta
    whole.theta = thetas[at]
    whole.settings = whole.settings._replace(tolerance=tolerance, hessian_cost=setup.hessian_cost())
    outcome = run([whole.to(alphas[at])], partial(_evaluate, setup))[0]
    thetas[at] = outcome.theta
    relative = np.array([_relative(_at_base_rates(setup, unseen, theta), setup.loss.scores + 1) for theta in thetas])
    if len(unseen):
        outcome = outcome._replace(value=setup.objective.at(setup.rows, [Point(relative[at], False)])[0])
    slopes = relative[:, :, setup.intercept :].transpose(1, 0, 2)
    return PathFits(outcome._replace(theta=relative[at]), alphas[: len(thetas)], slopes, at, curve)
