"""The maximum of a likelihood, or the reason why there is none: where to start, and when Hessians repay their cost."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import itemgetter
from typing import Any, Generic, NamedTuple, Self

import numpy as np
from scipy.linalg import lapack, solve_triangular

from leastwise.dataset.cache import CachedDataset
from leastwise.dataset.dataset import Dataset
from leastwise.design.blocks import NO_TABLE, Block
from leastwise.numerics.extended import Floats, Indices
from leastwise.numerics.packing import Columns
from leastwise.solvers.least_squares import Solution
from leastwise.solvers.limits import find_limits
from leastwise.solvers.loss import L, Loss, Objective, Point
from leastwise.solvers.newton import Ending, Outcome, Settings, minimum, newton, run
from leastwise.solvers.problems import GramProblem

_WHITEN_FROM = 1e5  # a variance inflation factor
_LARGE = 3e7  # rows times squared parameters, from which Hessians are taken sparingly
_FEW_ROWS, _SHORT_STEP = 1_000, 1.5  # a root mean square at which none of so many scores can move by 50
_PATIENCE = 12  # iterations before looking for columns that separate


@dataclass(frozen=True, eq=False)
class Maximisation(Generic[L]):
    """The rows, the likelihood, and the parameters that are free to move."""

    rows: Dataset
    squares: GramProblem
    objective: Objective[L]
    live: Indices
    slopes: Floats | None = None  # of least squares, if they are in the parameters' own terms

    @staticmethod
    def of(rows: Dataset, loss: L, solution: Solution | None) -> "Maximisation[L]":
        """Without a solution, as under a penalty, nothing is aliased."""
        layout, shift = rows.layout, np.zeros(rows.layout.size + 1)
        if layout.design.formula.intercept:
            shift[layout.dense[1:]] = rows.reduce(_medians, partial(max, key=itemgetter(0)))[1]
        objective, moving = Objective(layout, loss, shift[:-1]), np.ones(len(layout.keys), bool)
        if solution:
            moving, whitener = ~solution.aliased, solution.whitener
            inflation = (solution.unit_errors**2 * solution.variation)[moving].max(initial=0)
            if inflation > _WHITEN_FROM and not len(whitener.absorbed):
                objective, moving = Objective(layout, loss, solution.shift, whitener.root), moving[moving]
        live = np.flatnonzero(np.concatenate([moving] * loss.scores))
        slopes = solution.centred[0][1:, -1] if solution and objective.basis is None and layout.intercept else None
        return Maximisation(rows, GramProblem.of(rows.scatter(), layout), objective, live, slopes)

    @property
    def intercept(self) -> bool:
        return self.rows.layout.design.formula.intercept

    @property
    def loss(self) -> L:
        return self.objective.loss

    def with_loss(self, **changes: Any) -> Self:
        return replace(self, objective=self.objective.with_loss(**changes))

    def mean_row(self) -> Floats:
        """Of the shifted columns."""
        means = self.squares.means[: self.squares.width]
        if self.intercept:
            return np.concatenate([[1.0], means - self.objective.shift[1:]])
        places = self.rows.scatter().positions(self.rows.layout.keys)
        return np.where(places >= 0, self.rows.scatter().means()[places], 0.0)

    @cached_property
    def _gram(self) -> Floats:
        """The mean products of the parameters' own columns."""
        if self.objective.basis is not None:
            return np.eye(self.objective.width) / self.squares.weight
        if not self.intercept:
            return self.squares.gram
        gram = (row := self.mean_row())[:, None] * row
        gram[1:, 1:] += self.squares.gram
        return gram

    def size(self) -> Callable[[Floats], float]:
        """The root mean square of the scores that parameters give, in the loss's units."""
        gram, unit = self._gram, self.loss.units.score
        return lambda theta: abs(float(np.vdot(theta @ gram, theta))) ** 0.5 / unit

    def start(self) -> Floats:
        """The fit of the intercept alone, or zeros."""
        theta, basis = np.zeros((self.loss.scores, self.objective.width)), self.objective.basis
        if self.intercept:
            theta[:, 0] = self.loss.constant / (1.0 if basis is None else basis[0, 0])
        return theta

    def level_start(self) -> Floats:
        """Without an intercept, the scores that are nearest to it: zeros may be outside the link's domain."""
        theta, live = self.start(), self.live[self.live < self.objective.width]
        if not self.intercept and self.loss.scores == 1:
            means = self.mean_row() if self.objective.basis is None else self.mean_row() @ self.objective.basis
            nearest = minimum(self._gram[np.ix_(live, live)], means[live], theta[0, live], 1.0, None)[0]
            theta[0, live] = nearest * self.loss.constant
        return theta

    def hessian_cost(self) -> float:
        """In passes for the gradient; zero where the problem is too small for that to matter."""
        free, width = self.loss.scores, self.objective.width
        if self.rows.scatter().rows * (free * width) ** 2 < _LARGE or (self.objective.coded and free == 1):
            return 0.0
        dense = len(self.objective.block_shift)
        return max(0.3, free * (free + 1) * dense * (dense + 16) / (16 * (dense + 16) * (5 + free / 2)))

    def search(self, theta: Floats, hessian: Floats | None = None, **options: Any) -> Outcome:
        cost = self.hessian_cost()
        defaults = {"tolerance": 4e-7 if cost else 1e-8, "most": 100 + 100 * bool(cost), "hessian_cost": cost}
        options = defaults | {"finite": self.loss.has_minimum, "unit": self.loss.units.loss} | options
        search = newton(theta, Settings(self.live, self.size(), **options), hessian)
        return run([search], partial(self.objective.at, self.rows))[0]

    def sample(self) -> Self | None:
        """On a weighted sample in which every outcome is well represented, if that is worth having."""
        design, count = self.rows.layout.design, self.rows.census.rows
        wanted = max(16_000, 25 * len(self.live), min(count // 25, 100_000))
        if count < 6 * wanted or design.coded_terms or design.sparse_terms or not isinstance(self.rows, CachedDataset):
            return None
        rows = np.concatenate(self.rows.reduce(partial(_sample, self.loss, wanted / count)))
        blocks = [
            Block(
                NO_TABLE,
                Columns([own[:, :-3], own[:, -3]], len(own)),
                weights=own[:, -2].copy(),
                classes=self.loss.classes,
                offset=own[:, -1] if design.formula.offsets else None,
            )
            for own in (rows[::2], rows[1::2])
        ]
        return replace(self, rows=self.rows.holding(blocks))

    def known_hessian(self) -> Floats | None:
        """The expected one, of the live parameters, where it does not depend on them."""
        if self.objective.basis is not None or not self.loss.has_even_curvature:
            return None
        return self._gram[self.live][:, self.live] * self.squares.weight

    def _first_step(self) -> Floats:
        """From the intercept alone, Newton's first step is least squares. A short one needs no line search."""
        theta = self.level_start()
        if self.slopes is None or self.rows.census.rows > _FEW_ROWS or self.rows.design.formula.offsets:
            return theta
        step = np.zeros(theta.shape)
        step[0, 1:] = self.slopes * self.loss.link_slope
        step[0, 0] = -self._gram[0] @ step[0]
        return theta + step if self.size()(step) < _SHORT_STEP else theta

    def warm_start(self) -> tuple[Floats, Floats | None]:
        """A sample's fit and Hessian, if it has them."""
        outcome = sample.search(self.level_start(), tolerance=1e-2, most=25) if (sample := self.sample()) else None
        if outcome and outcome.ending is Ending.CONVERGED:
            return outcome.theta, outcome.value.hessian if (known := self.known_hessian()) is None else known
        return self._first_step(), None


def _medians(block: Block) -> tuple[int, Floats]:
    """Its length, and the dense columns' medians in a few rows: a mean may lie far from all but an outlier."""
    few = np.column_stack([panel[:: block.length // 16 + 1] for panel in block.dense.panels])
    return block.length, np.sort(few, axis=0)[len(few) // 2]


def _sample(loss: Loss, share: float, block: Block) -> list[Floats]:
    """Some rows, each with its dense columns, target, weight and offset."""
    rates = np.minimum(1.0, share * loss.importance(block))
    chosen = np.flatnonzero(np.random.default_rng(0).random(block.length) < rates)
    weights = (1.0 if block.scale is None else block.scale[chosen]) / rates[chosen]
    offset = np.zeros(len(chosen)) if block.offset is None else block.offset[chosen]
    columns = (panel[chosen] for panel in block.dense.without_last(1))
    return [np.column_stack([*columns, loss.target(block)[chosen], weights, offset])]


class Maximum(NamedTuple, Generic[L]):
    setup: Maximisation[L]
    outcome: Outcome
    loose: Floats | None = None  # a row for each direction in which the undecided rows do not fix the parameters


def maximise(setup: Maximisation[L], **options: Any) -> Maximum[L]:
    """Options are the `Settings` of Newton's method."""
    design, outcome = setup.rows.layout.design, None
    if setup.loss.has_minimum:
        return Maximum(setup, setup.search(*setup.warm_start(), **options))
    if not design.coded_terms:  # with levels, limits are common and cheap to find
        outcome = setup.search(*setup.warm_start(), most=_PATIENCE + 3 * int(setup.hessian_cost()), **options)
        if outcome.ending is Ending.CONVERGED or not outcome.value.wrong:
            return Maximum(setup, outcome)
    if not (limits := find_limits(setup.rows, design, setup.loss.outcomes)):
        rest = setup.search(outcome.theta if outcome else setup.level_start(), **options)
        return Maximum(setup, rest._replace(iterations=rest.iterations + (outcome.iterations if outcome else 0)))
    setup, loose = pinned(setup.with_loss(limits=limits))
    return Maximum(setup, setup.search(setup.level_start(), hessian_cost=0.0, tolerance=1e-8), loose)


def pinned(setup: Maximisation[L]) -> tuple[Maximisation[L], Floats]:
    """With only as many live parameters as the undecided rows determine, and the directions that they leave free."""
    hessian = setup.objective.at(setup.rows, [Point(setup.level_start())])[0].hessian
    assert hessian is not None
    live = setup.live
    scale = np.where(hessian.diagonal()[live] > 0, hessian.diagonal()[live], 1.0) ** -0.5
    factor, order, rank, _ = lapack.dpstrf(hessian[np.ix_(live, live)] * scale * scale[:, None], 1e-10)
    order -= 1
    right = factor[:rank, rank:]  # SciPy 1.13 cannot solve for an empty one
    null = np.vstack([-solve_triangular(factor[:rank, :rank], right) if rank else right, np.eye(len(live) - rank)])
    loose = np.zeros((len(live) - rank, len(hessian)))
    loose[:, live[order]] = null.T * (np.abs(null.T) > 1e-7) * scale[order]
    return replace(setup, live=np.sort(live[order[:rank]])), loose
