"""The loss of a generalised linear model: half its deviance, for any family and link."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from leastwise.dataset.dataset import Dataset
from leastwise.design.blocks import Block, Mask
from leastwise.errors import DataError
from leastwise.numerics.extended import Floats
from leastwise.numerics.product import product
from leastwise.numerics.row_sums import row_sums
from leastwise.numerics.softmax import Sums
from leastwise.solvers.families import Family, Poisson
from leastwise.solvers.limits import allowed
from leastwise.solvers.links import Link, Means
from leastwise.solvers.loss import Loss, Point, Sweep, Units, Value
from leastwise.solvers.newton import Settings, newton, run


class RowTerms(NamedTuple):
    """For each row, of weight one."""

    loss: Floats
    slope: Floats  # downhill, by the score
    curvature: Floats
    means: Means


def total(weights: Floats | None, values: Floats) -> float:
    return float(np.add.reduce(values) if weights is None else weights @ values)


@dataclass(frozen=True, eq=False, kw_only=True)
class Deviance(Loss):
    """The last dense column is the target. Where a mean is outside the family's range, the loss is infinite."""

    family: Family
    link: Link
    typical: float = 1.0  # the size of a mean
    # Newton's method is quickest with the loss's own curvature, where that is positive. Standard errors use this.
    expected: bool = False

    @staticmethod
    def of(rows: Dataset, family: Family, link: Link, classes: tuple[str, ...] = ()) -> "Deviance":
        """With the constant that fits best beside any offset."""
        loss = Deviance(design=rows.design, constant=np.zeros(1), classes=classes, family=family, link=link)
        weight, first, absolute, at_ends = rows.reduce(loss._census).tolist()
        name, mean = rows.design.formula.targets[0].name, first / weight
        with np.errstate(all="ignore"):
            score = float(link.score(np.float64(mean)))
        if mean in family.ends:
            what = (
                f"{name!r} is {mean:g} in every row"
                if len(rows.design.formula.targets) == 1
                else "All trials end alike"
            )
            raise DataError(f"{what}, so there is nothing to fit. Check the target.")
        if not np.isfinite(score):
            raise DataError(
                f"The mean of {name!r} is {mean:g}, which a {link.name} link cannot give. Use another link."
            )
        reachable = bool(link.ends and at_ends)
        loss = replace(loss, constant=np.array([score]), typical=absolute / weight or 1.0, has_minimum=not reachable)
        return replace(loss, constant=loss._constant_beside_offsets(rows)) if rows.design.formula.offsets else loss

    def _census(self, block: Block) -> Floats:
        y, weights = self.target(block), block.scale
        at_ends = sum(np.count_nonzero(y == end) for end in self.family.ends)
        weight = block.length if weights is None else weights.sum()
        return np.array([weight, total(weights, y), total(weights, np.abs(y)), at_ends])

    def _constant_beside_offsets(self, rows: Dataset) -> Floats:
        def evaluate(points: list[Point]) -> list[Value]:
            sums = [rows.reduce(partial(self._of_constant, point.theta[0])) for point in points]
            return [Value(own[0], own[1:2], own[2:3, None], 1, rows.census.weight) for own in sums]

        ends: Floats = rows.reduce(_offset_range, lambda ours, theirs: np.maximum(ours, theirs))
        lowest, highest = -ends[0], ends[1]
        starts = [Point(self.constant[None] - offset) for offset in (highest, (lowest + highest) / 2, lowest)]
        start = starts[int(np.argmin([value.loss for value in evaluate(starts)]))].theta
        score, unit = self.units.score, self.units.loss
        settings = Settings(np.zeros(1, int), lambda theta: abs(theta.item()) / score, finite=True, unit=unit)
        return run([newton(start, settings)], evaluate)[0].theta[0]

    def _of_constant(self, score: Floats, block: Block) -> Floats:
        return np.array([total(block.scale, values) for values in self.terms(block, score)[:3]])

    def null_deviance(self, rows: Dataset) -> float:
        """Of the intercept alone or, without one, of scores of zero. Any offset stays in."""
        loss, formula = replace(self, limits=()) if self.limits else self, self.design.formula
        score = self.constant * bool(formula.intercept or formula.absorbed)
        return 2 * rows.reduce(partial(loss._total_at, score))

    def _total_at(self, score: Floats, block: Block) -> float:
        return total(block.scale, self.terms(block, score).loss)

    @cached_property
    def units(self) -> Units:
        if len(self.family.ends) == 2:
            return Units(curvature=self.typical * (1 - self.typical))
        means = self.link.means(np.array([self.link.score(self.typical)]))
        slope, variance = (abs(np.ravel(own)[0]) for own in (means.slope, self.family.variance(means)))
        return Units(self.typical / slope, slope**2 / variance)

    @property
    def is_canonical(self) -> bool:
        """Whether the curvature is the expected one, whatever the target."""
        return self.link.name == self.family.canonical

    @property
    def has_even_curvature(self) -> bool:
        return self.link.name == self.family.even

    @property
    def link_slope(self) -> float:
        """Zero where a step might leave the link's domain."""
        return (
            float(1 / np.ravel(self.link.means(self.constant).slope)[0])
            if self._always_inside and not self.classes
            else 0.0
        )

    @property
    def _always_inside(self) -> bool:
        """Whether every score gives a mean in the family's range."""
        return 0 < len(self.link.ends) >= len(self.family.ends)

    @property
    def is_convex(self) -> bool:
        return self.is_canonical or self.family.is_convex(self.link.name)

    def terms(self, block: Block, scores: Floats) -> RowTerms:
        """`scores` lack the offset. A row that a limit decides is fitted exactly, and counts for nothing."""
        family, y = self.family, self.target(block)
        with np.errstate(all="ignore"):
            scores = scores if block.offset is None else scores + block.offset
            undecided = allowed(self.limits, self.design, block).all(axis=1) if self.limits else None
            if undecided is not None:
                scores = np.where(undecided, scores, self.link.score(self.typical))
            (low, high), unclipped = self.link.reach, scores
            if high < np.inf and np.maximum.reduce(np.abs(scores)) > high:
                scores = np.clip(scores, low, high)
            means = self.link.means(scores)
            curvature: Any
            loss, slope = family.loss(y, means), family.misses(y, means)
            if self.link.name == family.canonical == "log":
                curvature = means.value
            else:
                gain = means.slope / family.variance(means)
                slope, curvature = slope * gain, means.slope * gain
                if not self.expected and not self.is_canonical and self.is_convex:
                    curvature = np.maximum(curvature - slope * (means.bend - gain * family.variance_slope(means)), 0)
            if scores is not unclipped:  # beyond the link's reach, the loss goes on in a straight line
                loss = loss - slope * (unclipped - scores)
            if isinstance(curvature, float) or len(curvature) < len(y):
                curvature = np.full(len(y), curvature)
            inside = self._always_inside or family.allows(means)
            found = [loss if inside else np.inf + loss**2, slope, curvature]
        loss, slope, curvature = found if undecided is None else (values * undecided for values in found)
        return RowTerms(loss, slope, curvature, means)

    def derivatives(self, block: Block, scores: Floats) -> tuple[Floats, Floats]:
        terms = self.terms(block, scores[:, 0])
        return terms.slope[:, None], terms.curvature[:, None]

    def swept(self, sweep: Sweep) -> RowTerms:
        return self.terms(sweep.original, scores_of(sweep)[:, 0])

    def sums(self, sweep: Sweep) -> Sums:
        terms, weights, held = self.swept(sweep), sweep.weights, [0.0, 0.0]
        with np.errstate(all="ignore"):
            if sweep.held is not None:
                assert weights is not None
                out = weights < 0
                held, weights = [-total(weights[out], terms.loss[out]), -weights[out].sum()], np.maximum(weights, 0)
            loss, weight = total(weights, terms.loss), len(terms.loss) if weights is None else weights.sum()
            totals = np.array(
                [np.inf if np.isnan(loss) else loss, self._bounding(sweep.original, terms), *held, weight]
            )
            by = np.array([terms.slope, *[terms.curvature] * sweep.hessian])
            return weighted_sums(sweep, by if weights is None else by * weights, totals)

    def _bounding(self, block: Block, terms: RowTerms) -> float:
        """Zero if every row is on its own side of a score of zero, so that longer coefficients fit better."""
        if self.has_minimum or block.offset is not None or len(self.link.ends) < 2:
            return 1.0
        y, middle = self.target(block), self.link.means(np.zeros(1)).value
        wrong = ((y < 1) & (terms.means.value > middle - 1e-3)) | ((y > 0) & (terms.means.value < middle + 1e-3))
        return float(np.count_nonzero(wrong & (terms.curvature > 0)))

    def outcomes(self, block: Block) -> Mask:
        """A row at an end of the range has only that one."""
        y, both = self.target(block), np.ones((block.length, 2), bool)
        for side, end in enumerate(self.family.ends[: max(len(self.link.ends), 1)]):
            both[:, 1 - side] = y != end
        return both

    @property
    def outcome_names(self) -> list[str]:
        if self.classes:
            return [repr(label) for label in self.classes]
        return ["failures", "successes"] if len(self.family.ends) == 2 else ["zeros", "values above zero"]

    def importance(self, block: Block) -> Floats:
        """Large counts, and the rarer of two outcomes, carry the most information."""
        y = self.target(block)
        if len(self.family.ends) == 2:
            return (y / self.typical + (1 - y) / (1 - self.typical)) / 2
        return (1 + y / self.typical) / 2 if isinstance(self.family, Poisson) else np.ones(len(y))


def scores_of(*sweeps: Sweep) -> Floats:
    """A column for each sweep of one block, without the offset. A few cost no more than one."""
    block, places, matrix = sweeps[0].block, sweeps[0].places, np.concatenate([own.coef[:, :1] for own in sweeps], 1)
    if block.sparse:
        by_parameter = np.concatenate([own.sparse_coef for own in sweeps], 1)
        matrix = np.r_[matrix, np.where(places[:, None] >= 0, by_parameter[places], 0.0)]
    return product(block.dense, block.sparse, sweeps[0].shift, matrix)


def weighted_sums(sweep: Sweep, by: Floats, totals: Floats) -> Sums:
    """The gradient for the first row of `by`, and a Hessian for each other."""
    block = sweep.block
    return row_sums(block.dense, block.sparse, sweep.places, len(sweep.sparse_coef), sweep.shift, by, totals)


def _offset_range(block: Block) -> Floats:
    """The least, negated, and the greatest."""
    assert block.offset is not None
    return np.array([-block.offset.min(), block.offset.max()])
