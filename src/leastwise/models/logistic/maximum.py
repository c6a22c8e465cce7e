"""The maximum of the likelihood, plain or with Firth's correction, or the reason why there is none."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack, solve_triangular

from leastwise.dataset.cache import CachedDataset
from leastwise.dataset.dataset import Dataset
from leastwise.design.blocks import NO_TABLE, Block
from leastwise.design.classes import class_codes
from leastwise.inference.loss_scores import inverse_hessian_root, leverages
from leastwise.models.logistic.softmax import Softmax, find_limits, probabilities
from leastwise.numerics.extended import Floats, Indices
from leastwise.numerics.packing import Columns
from leastwise.solvers.least_squares import Solution
from leastwise.solvers.loss import Objective, Point, Value
from leastwise.solvers.newton import Ending, Outcome, Settings, newton, run
from leastwise.solvers.problems import GramProblem
from leastwise.solvers.whitened import Summaries, assembled

_WHITEN_FROM = 1e5  # a variance inflation factor
_LARGE = 3e7  # rows times squared parameters, from which Hessians are taken sparingly
_PATIENCE = 12  # iterations before looking for columns that separate
_MOST_VALUES = 2_000_000


class ClassCensus(NamedTuple):
    rows: Counter[str]  # by class
    weights: dict[str, float]
    centre: Floats  # the dense columns' medians in a few rows: a mean may lie far from all but an outlier

    @staticmethod
    def of(block: Block) -> "ClassCensus":
        codes = block.dense.panels[-1].astype(np.int64)
        rows = np.bincount(codes)
        present = np.flatnonzero(rows)
        labels = [block.classes[code] for code in present.tolist()]
        weights = rows if block.scale is None else np.bincount(codes, block.scale)
        few = np.column_stack([panel[:: block.length // 16 + 1] for panel in block.dense.panels])
        counted = (dict(zip(labels, values[present].tolist(), strict=True)) for values in (rows, weights))
        return ClassCensus(Counter(next(counted)), next(counted), np.sort(few, axis=0)[len(few) // 2])

    def plus(self, other: "ClassCensus") -> "ClassCensus":
        weights = {
            label: self.weights.get(label, 0) + other.weights.get(label, 0) for label in self.weights | other.weights
        }
        return ClassCensus(self.rows + other.rows, weights, max(self, other, key=lambda one: one.rows.total()).centre)


@dataclass(frozen=True, eq=False)
class Maximisation:
    """The rows, the likelihood, and the parameters that are free to move."""

    rows: Dataset
    census: ClassCensus
    squares: GramProblem
    objective: Objective[Softmax]
    live: Indices

    @staticmethod
    def of(rows: Dataset, census: ClassCensus, classes: tuple[str, ...], solution: Solution | None) -> "Maximisation":
        """Without a solution, as under a penalty, nothing is aliased."""
        layout, shift = rows.layout, np.zeros(rows.layout.size + 1)
        loss = Softmax(layout.design, classes)
        if layout.design.formula.intercept:
            shift[layout.dense[1:]] = census.centre
        objective, moving = Objective(layout, loss, shift[:-1]), np.ones(len(layout.keys), bool)
        if solution:
            moving, whitener = ~solution.aliased, solution.whitener
            inflation = (solution.unit_errors**2 * solution.variation)[moving].max(initial=0)
            if inflation > _WHITEN_FROM and not len(whitener.absorbed):
                objective, moving = Objective(layout, loss, solution.shift, whitener.root), moving[moving]
        live = np.flatnonzero(np.concatenate([moving] * (len(classes) - 1)))
        return Maximisation(rows, census, GramProblem.of(rows.scatter(), layout), objective, live)

    @property
    def intercept(self) -> bool:
        return self.rows.layout.design.formula.intercept

    @property
    def class_weights(self) -> Floats:
        return np.array([self.census.weights[label] for label in self.objective.loss.classes], float)

    def with_loss(self, **changes: Any) -> "Maximisation":
        return replace(self, objective=replace(self.objective, loss=replace(self.objective.loss, **changes)))

    def mean_row(self) -> Floats:
        """Of the shifted columns."""
        means = self.squares.means[: self.squares.width]
        if self.intercept:
            return np.concatenate([[1.0], means - self.objective.shift[1:]])
        places = self.rows.scatter().positions(self.rows.layout.keys)
        return np.where(places >= 0, self.rows.scatter().means()[places], 0.0)

    def size(self) -> Callable[[Floats], float]:
        if self.objective.basis is not None:
            return lambda theta: float(np.linalg.norm(theta)) / self.squares.weight**0.5
        gram = self.squares.gram
        if self.intercept:
            gram = np.outer(row := self.mean_row(), row)
            gram[1:, 1:] += self.squares.gram
        return lambda theta: abs(float(np.vdot(theta @ gram, theta))) ** 0.5

    def start(self) -> Floats:
        """The fit of the intercept alone."""
        weights, basis = self.class_weights, self.objective.basis
        theta = np.zeros((len(weights) - 1, self.objective.width))
        if self.intercept and not self.objective.loss.limits:
            theta[:, 0] = np.log(weights[1:] / weights[0]) / (1.0 if basis is None else basis[0, 0])
        return theta

    def hessian_cost(self) -> float:
        """In passes for the gradient; zero where the problem is too small for that to matter."""
        free, width = len(self.objective.loss.classes) - 1, self.objective.width
        if self.rows.scatter().rows * (free * width) ** 2 < _LARGE or (self.objective.coded and free == 1):
            return 0.0
        dense = len(self.objective.block_shift)
        return max(0.3, free * (free + 1) * dense * (dense + 16) / (16 * (dense + 16) * (5 + free / 2)))

    def search(self, theta: Floats, hessian: Floats | None = None, **options: Any) -> Outcome:
        cost = self.hessian_cost()
        settings = Settings(self.live, self.size(), 4e-7 if cost else 1e-8, 100 + 100 * bool(cost), cost)
        search = newton(theta, settings._replace(**options), hessian)
        return run([search], partial(self.objective.at, self.rows))[0]

    def sample(self) -> "Maximisation | None":
        """On a weighted sample in which every class is well represented, if that is worth having."""
        classes, counts = self.objective.loss.classes, self.census.rows
        wanted = max(16_000, 25 * len(self.live), min(counts.total() // 25, 100_000))
        design = self.rows.layout.design
        if (
            counts.total() < 6 * wanted
            or design.coded_terms
            or design.sparse_terms
            or not isinstance(self.rows, CachedDataset)
        ):
            return None
        rates = np.array([min(1.0, wanted / len(classes) / counts[label]) for label in classes])
        parts = self.rows.reduce(partial(_sample, classes, rates))
        rows, weights = (np.concatenate(own) for own in zip(*parts, strict=True))
        halves = ((rows[half::2], weights[half::2]) for half in range(2))
        blocks = [
            Block(NO_TABLE, Columns([own[:, :-1], own[:, -1]], len(own)), weights=by, classes=classes)
            for own, by in halves
        ]
        return replace(self, rows=self.rows.holding(blocks))

    def warm_start(self) -> tuple[Floats, Floats | None]:
        """The sample's fit and Hessian, if it has them."""
        outcome = sample.search(self.start(), tolerance=1e-2, most=25) if (sample := self.sample()) else None
        if outcome and outcome.ending is Ending.CONVERGED:
            return outcome.theta, outcome.value.hessian
        return self.start(), None


def _sample(classes: tuple[str, ...], rates: Floats, block: Block) -> list[tuple[Floats, Floats]]:
    codes = class_codes(block, classes)
    chosen = np.flatnonzero(np.random.default_rng(0).random(block.length) < rates[codes])
    rows = np.column_stack([*(panel[chosen] for panel in block.dense.panels[:-1]), codes[chosen].astype(float)])
    return [(rows, (1.0 if block.scale is None else block.scale[chosen]) / rates[codes[chosen]])]


class Maximum(NamedTuple):
    setup: Maximisation
    outcome: Outcome
    loose: Floats | None = None  # a row for each direction in which the undecided rows do not fix the parameters


def maximise(setup: Maximisation) -> Maximum:
    design, outcome = setup.rows.layout.design, None
    if not design.coded_terms:  # with levels, limits are common and cheap to find
        outcome = setup.search(*setup.warm_start(), most=_PATIENCE + 3 * int(setup.hessian_cost()))
        if outcome.ending is Ending.CONVERGED or not outcome.value.wrong:
            return Maximum(setup, outcome)
    if not (limits := find_limits(setup.rows, design, setup.objective.loss.classes)):
        rest = setup.search(outcome.theta if outcome else setup.start())
        return Maximum(setup, rest._replace(iterations=rest.iterations + (outcome.iterations if outcome else 0)))
    setup, loose = pinned(setup.with_loss(limits=limits))
    return Maximum(setup, setup.search(setup.start(), hessian_cost=0.0, tolerance=1e-8), loose)


def pinned(setup: Maximisation) -> tuple[Maximisation, Floats]:
    """With only as many live parameters as the undecided rows determine, and the directions that they leave free."""
    hessian = setup.objective.at(setup.rows, [Point(setup.start())])[0].hessian
    assert hessian is not None
    live = setup.live
    scale = np.where(hessian.diagonal()[live] > 0, hessian.diagonal()[live], 1.0) ** -0.5
    factor, order, rank, _ = lapack.dpstrf(hessian[np.ix_(live, live)] * scale * scale[:, None], 1e-10)
    order -= 1
    null = np.vstack([-solve_triangular(factor[:rank, :rank], factor[:rank, rank:]), np.eye(len(live) - rank)])
    loose = np.zeros((len(live) - rank, len(hessian)))
    loose[:, live[order]] = null.T * (np.abs(null.T) > 1e-7) * scale[order]
    return replace(setup, live=np.sort(live[order[:rank]])), loose


def _correction(objective: Objective[Softmax], theta: Floats, root: Floats, block: Block) -> Summaries:
    """What a block adds to the negative gradient and to the Hessian."""
    rows = objective.rows(block)
    chance = probabilities((), objective.layout.design, block, rows.times(theta.T[objective.parameters()]))[:, 1]
    leverage = leverages(objective, root, rows, chance * (1 - chance) * (1.0 if block.scale is None else block.scale))
    negative_gradient = np.concatenate([leverage * (0.5 - chance) @ own for own in rows[::-1] if own is not None])
    return Summaries([negative_gradient, rows.scaled(np.sqrt(leverage * chance * (1 - chance))).gram()])


def maximise_firth(setup: Maximisation) -> Outcome:
    """Maximise the likelihood times the root of the information's determinant. The value returned is the plain one."""
    from scipy.sparse import csr_array

    objective, live = setup.objective, np.ix_(setup.live, setup.live)
    own = objective.parameters()
    gather = csr_array(
        (np.ones(len(own)), (own, np.arange(len(own)))), (objective.width, len(own))
    )  # adds up by parameter

    def plain(theta: Floats) -> tuple[Value, Floats]:
        value = objective.at(setup.rows, [Point(theta)])[0]
        assert value.hessian is not None
        return value, value.hessian

    def evaluate(points: list[Point]) -> list[Value]:
        value, hessian = plain(points[0].theta)
        root = inverse_hessian_root(objective, setup.live, hessian[live])
        negative_gradient, gram = setup.rows.reduce(
            partial(_correction, objective, points[0].theta, root), rows=max(256, _MOST_VALUES // len(root))
        )
        # In units of each column's spread the root's diagonal is at least one, which keeps the loss positive.
        loss = value.loss + float(np.log(np.abs(root[setup.live].diagonal()) * units).sum())
        curvature = hessian + gather @ (gather @ assembled(gram)).T
        return [
            value._replace(
                loss=loss, negative_gradient=value.negative_gradient + gather @ negative_gradient, hessian=curvature
            )
        ]

    units = np.sqrt(plain(np.zeros((1, objective.width)))[1].diagonal()[setup.live])
    outcome = run([newton(setup.start(), Settings(setup.live, setup.size(), 1e-10, 1000, finite=True))], evaluate)[0]
    value, hessian = plain(outcome.theta)
    return outcome._replace(value=value._replace(hessian=hessian[live]))
