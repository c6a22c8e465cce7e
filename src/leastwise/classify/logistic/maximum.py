"""The maximum of the likelihood, or the reason why there is none."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack, solve_triangular

from leastwise.classify.logistic.likelihood import Likelihood, Point
from leastwise.classify.logistic.limits import find_limits
from leastwise.classify.logistic.newton import Ending, Outcome, Settings, newton, run
from leastwise.classify.logistic.rows import NO_TABLE, Labelled, Survey
from leastwise.data.blocks import Block
from leastwise.data.replay import Replay
from leastwise.linear.penalised.problem import Squares
from leastwise.linear.solve import Solution
from leastwise.numerics.extended import Floats, Indices
from leastwise.numerics.packing import Columns

_WHITEN_FROM = 1e5  # a variance inflation factor
_LARGE = 3e7  # rows times squared parameters, from which Hessians are taken sparingly
_PATIENCE = 12  # iterations before looking for columns that separate


@dataclass(frozen=True, eq=False)
class Setup:
    rows: Replay[Labelled]
    found: Survey
    squares: Squares
    likelihood: Likelihood
    live: Indices

    @staticmethod
    def of(rows: Replay[Labelled], found: Survey, classes: tuple[str, ...], solution: Solution | None) -> "Setup":
        """Without a solution, as under a penalty, nothing is aliased."""
        layout, shift = found.layout, np.zeros(len(found.layout.keys) + 1)
        if layout.design.formula.intercept:
            shift[layout.dense[1:]] = found.census.centre
        likelihood, moving = Likelihood(layout, classes, shift[:-1]), np.ones(len(layout.keys), bool)
        if solution:
            moving, whitener = ~solution.aliased, solution.whitener
            inflation = (solution.unit_errors**2 * solution.variation)[moving].max(initial=0)
            if inflation > _WHITEN_FROM and not len(whitener.absorbed):
                likelihood, moving = Likelihood(layout, classes, solution.shift, whitener.root), moving[moving]
        live = np.flatnonzero(np.concatenate([moving] * (len(classes) - 1)))
        return Setup(rows, found, Squares.of(found.scatter, layout), likelihood, live)

    @property
    def intercept(self) -> bool:
        return self.found.layout.design.formula.intercept

    @property
    def class_weights(self) -> Floats:
        return np.array([self.found.census.weights[label] for label in self.likelihood.classes], float)

    def mean_row(self) -> Floats:
        """Of the shifted columns."""
        means = self.squares.means[: self.squares.width]
        if self.intercept:
            return np.concatenate([[1.0], means - self.likelihood.shift[1:]])
        places = self.found.scatter.positions(self.found.layout.keys)
        return np.where(places >= 0, self.found.scatter.means()[places], 0.0)

    def size(self) -> Callable[[Floats], float]:
        if self.likelihood.basis is not None:
            return lambda theta: float(np.linalg.norm(theta)) / self.squares.weight**0.5
        gram = self.squares.gram
        if self.intercept:
            gram = np.outer(row := self.mean_row(), row)
            gram[1:, 1:] += self.squares.gram
        return lambda theta: abs(float(np.vdot(theta @ gram, theta))) ** 0.5

    def start(self) -> Floats:
        """The fit of the intercept alone."""
        weights, basis = self.class_weights, self.likelihood.basis
        theta = np.zeros((len(weights) - 1, self.likelihood.width))
        if self.intercept and not self.likelihood.limits:
            theta[:, 0] = np.log(weights[1:] / weights[0]) / (1.0 if basis is None else basis[0, 0])
        return theta

    def hessian_cost(self) -> float:
        """In passes for the gradient; zero where the problem is too small for that to matter."""
        free, width = len(self.likelihood.classes) - 1, self.likelihood.width
        if self.found.scatter.rows * (free * width) ** 2 < _LARGE or (self.likelihood.coded and free == 1):
            return 0.0
        dense = len(self.likelihood.block_shift)
        return max(0.3, free * (free + 1) * dense * (dense + 16) / (16 * (dense + 16) * (5 + free / 2)))

    def search(self, theta: Floats, hessian: Floats | None = None, **options: Any) -> Outcome:
        cost = self.hessian_cost()
        settings = Settings(self.live, self.size(), 4e-7 if cost else 1e-8, 100 + 100 * bool(cost), cost)
        search = newton(theta, settings._replace(**options), hessian)
        return run([search], partial(self.likelihood.at, self.rows))[0]

    def sample(self) -> "Setup | None":
        """On a weighted sample in which every class is well represented, if that is worth having."""
        classes, counts = self.likelihood.classes, self.found.census.rows
        wanted = max(16_000, 25 * len(self.live), min(counts.total() // 25, 100_000))
        design = self.found.layout.design
        if counts.total() < 6 * wanted or design.coded_terms or design.sparse_terms or self.rows.source.distributed:
            return None
        rates = np.array([min(1.0, wanted / len(classes) / counts[label]) for label in classes])
        parts = self.rows.reduce(partial(_sample, classes, rates))
        rows, weights = (np.concatenate(own) for own in zip(*parts, strict=True))
        halves = ((rows[half::2], weights[half::2]) for half in range(2))
        blocks = [Block(NO_TABLE, Columns([own[:, :-1], own[:, -1]], len(own)), weights=by) for own, by in halves]
        return replace(self, rows=Replay.of([Labelled(block, list(classes)) for block in blocks]))

    def warm_start(self) -> tuple[Floats, Floats | None]:
        """The sample's fit and Hessian, if it has them."""
        outcome = sample.search(self.start(), tolerance=1e-2, most=25) if (sample := self.sample()) else None
        if outcome and outcome.ending is Ending.CONVERGED:
            return outcome.theta, outcome.value.hessian
        return self.start(), None


def _sample(classes: tuple[str, ...], rates: Floats, item: Labelled) -> list[tuple[Floats, Floats]]:
    block, codes = item.block, item.recode(classes)[item.codes]
    chosen = np.flatnonzero(np.random.default_rng(0).random(block.length) < rates[codes])
    rows = np.column_stack([*(panel[chosen] for panel in block.dense.panels[:-1]), codes[chosen].astype(float)])
    return [(rows, (1.0 if block.scale is None else block.scale[chosen]) / rates[codes[chosen]])]


class Maximum(NamedTuple):
    setup: Setup
    outcome: Outcome
    loose: Floats | None = None  # a row for each direction in which the undecided rows do not fix the parameters


def maximise(setup: Setup) -> Maximum:
    design, outcome = setup.found.layout.design, None
    if not design.coded_terms:  # with levels, limits are common and cheap to find
        outcome = setup.search(*setup.warm_start(), most=_PATIENCE + 3 * int(setup.hessian_cost()))
        if outcome.ending is Ending.CONVERGED or not outcome.value.wrong:
            return Maximum(setup, outcome)
    if not (limits := find_limits(setup.rows, design, setup.likelihood.classes)):
        rest = setup.search(outcome.theta if outcome else setup.start())
        return Maximum(setup, rest._replace(iterations=rest.iterations + (outcome.iterations if outcome else 0)))
    setup, loose = pinned(replace(setup, likelihood=replace(setup.likelihood, limits=limits)))
    return Maximum(setup, setup.search(setup.start(), hessian_cost=0.0, tolerance=1e-8), loose)


def pinned(setup: Setup) -> tuple[Setup, Floats]:
    """With only as many live parameters as the undecided rows determine, and the directions that they leave free."""
    hessian = setup.likelihood.at(setup.rows, [Point(setup.start())])[0].hessian
    assert hessian is not None
    live = setup.live
    scale = np.where(hessian.diagonal()[live] > 0, hessian.diagonal()[live], 1.0) ** -0.5
    factor, order, rank, _ = lapack.dpstrf(hessian[np.ix_(live, live)] * scale * scale[:, None], 1e-10)
    order -= 1
    null = np.vstack([-solve_triangular(factor[:rank, :rank], factor[:rank, rank:]), np.eye(len(live) - rank)])
    loose = np.zeros((len(live) - rank, len(hessian)))
    loose[:, live[order]] = null.T * (np.abs(null.T) > 1e-7) * scale[order]
    return replace(setup, live=np.sort(live[order[:rank]])), loose
