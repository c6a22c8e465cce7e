"""`Response`: a model's predictions for altered rows, summed by group, with their gradients by the parameters."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np

from leastwise.design.blocks import Mask, combinations
from leastwise.design.design import Term, powers
from leastwise.design.encoder import Encoder
from leastwise.design.layout import Layout
from leastwise.inference.estimates import Estimates
from leastwise.numerics.extended import Floats, Indices
from leastwise.results.effects.scenarios import Scenario
from leastwise.results.prediction import Predictor
from leastwise.solvers.limits import Limit, allowed
from leastwise.solvers.links import LINKS, Link
from leastwise.solvers.rule import Rule

_MOST_DUMMIES = 4  # a term with more levels is quicker as codes


class Grouping(NamedTuple):
    """Rows that lie in order of their groups."""

    starts: Indices
    weights: Floats

    def sums(self, values: Floats, by: Floats | float = 1.0) -> Floats:
        """From values whose last axis is the rows, weighted sums whose first axis is the groups."""
        weights = self.weights * by
        if len(self.starts) == 1:
            return np.asarray(values @ weights)[None]
        return np.moveaxis(np.add.reduceat(values * weights, self.starts, axis=-1), -1, 0)

    def sums_at(self, places: Indices, size: int, values: Floats) -> Floats:
        """The same for one value in each row, which goes to one of `size` places."""
        count = len(self.starts)
        if count > 1:
            places = places + np.repeat(size * np.arange(count), np.diff(self.starts, append=len(places)))
        return np.asarray(np.bincount(places, self.weights * values, count * size), np.float64).reshape(count, size)


class Totals(NamedTuple):
    values: Floats  # (groups, outputs)
    gradients: Floats  # (groups, outputs, parameters); with one output for all, if each has its own equation

    def minus(self, other: "Totals") -> "Totals":
        return Totals(self.values - other.values, self.gradients - other.gradients)


class Evaluated(ABC):
    """A response on some rows."""

    @abstractmethod
    def predictions(self, rows: Scenario) -> Totals:
        """For a scenario that is one step from the rows."""

    @abstractmethod
    def slopes(self, column: str, grouping: Grouping) -> Totals: ...

    def change(self, low: Scenario, highs: Sequence[Scenario]) -> list[Totals]:
        """From one scenario to each of the others."""
        start = self.predictions(low)
        return [self.predictions(high).minus(start) for high in highs]


@dataclass(frozen=True)
class Response(ABC):
    """It pickles, and holds no more than it needs."""

    layout: Layout  # for new rows, without the targets
    estimates: Estimates
    heading: str  # what the outputs are: "target" or "class"
    outputs: Sequence[str]
    link: Link = LINKS["identity"]  # the scale on which limits keep within the predictions' range
    probe: Floats | None = None  # where parameters are aliased: see `Solution.probe`
    infinite: Mask | None = None  # parameters on which nothing finite can depend
    effects: Predictor | None = None  # gives the scores, where they include fixed effects
    rows: int = 0  # the block length that it needs, if any

    @abstractmethod
    def on(self, rows: Scenario, grouping: Grouping) -> Evaluated: ...

    def finished(self, totals: Totals) -> Floats:
        """The values of averaged totals."""
        return totals.values


@dataclass(frozen=True, kw_only=True)
class LinearResponse(Response):
    """Scores that are linear in the parameters, and a link. A logit link for several scores is the softmax."""

    rule: Rule
    limits: Sequence[Limit] = ()

    @property
    def is_straight(self) -> bool:
        return self.link.name == "identity"

    def on(self, rows: Scenario, grouping: Grouping) -> Evaluated:
        return (_Straight if self.is_straight else _Linked)(self, rows, grouping)

    def finished(self, totals: Totals) -> Floats:
        """Without a link, the totals hold only the offsets: a difference of gradients cancels exactly."""
        return totals.values + totals.gradients[..., 0, :] @ self.rule.matrix if self.is_straight else totals.values


class TermColumns(NamedTuple):
    """Some of the design's columns, or their slopes. Place `size` stands for none."""

    size: int
    places: list[int]
    dense: Floats  # a row for each of the places
    coded: list[tuple[Indices, Floats | float]]  # a place and a value for each of the data's rows

    @staticmethod
    def of(
        layout: Layout, rows: Scenario, terms: Sequence[Term], products: Callable[[Term], list[Floats]], shift: Floats
    ) -> "TermColumns":
        design, places, dense, coded = layout.design, [], [], []
        for term in terms:
            ordered = tuple(sorted(term, key=lambda factor: factor.categorical))
            degrees = product(*(powers(factor) for factor in term if not factor.categorical))
            levels = [rows.levels(factor) for factor in term if factor.categorical]
            codes, cells = np.empty(0, np.int32), list[tuple[str, ...]]([()])
            if len(levels) == 1:
                codes, cells = levels[0].codes, [(label,) for label in levels[0].labels]
            elif levels:
                codes, cells = combinations(levels)
            values: Sequence[Floats | float] = products(term) or [1.0]
            for own, value in zip(degrees, values, strict=True):
                found = [layout.index.get(design.key(ordered, own + cell), layout.size) for cell in cells]
                present = [(code, place) for code, place in enumerate(found) if place < layout.size]
                if len(present) > _MOST_DUMMIES:
                    coded.append((np.array(found)[codes], value))
                    continue
                places += [place for _, place in present]
                dense += [value if len(found) == 1 else (codes == code) * value for code, _ in present]
        matrix = np.empty((len(places), rows.table.length))
        for row, place, value in zip(matrix, places, dense, strict=True):
            np.subtract(value, shift[place], out=row)
        return TermColumns(layout.size, places, matrix, coded)

    def times(self, matrix: Floats) -> Floats:
        """A row for each of the matrix's columns."""
        out = np.dot(matrix[self.places].T, self.dense)
        padded = np.vstack([matrix, np.zeros(matrix.shape[1])]).T
        for places, values in self.coded:
            out += padded.take(places, axis=1) * values
        return out

    def sums(self, grouping: Grouping, by: Floats | float = 1.0) -> Floats:
        """(groups, columns of the design)"""
        out = np.zeros((len(grouping.starts), self.size + 1))
        out[:, self.places] = grouping.sums(self.dense, by)
        for places, values in self.coded:
            out += grouping.sums_at(places, self.size + 1, np.asarray(values * by))
        return out[:, :-1]


class _Linear(Evaluated):
    def __init__(self, response: LinearResponse, rows: Scenario, grouping: Grouping) -> None:
        self.response, self.rows, self.grouping = response, rows, grouping
        self.layout, self.rule = response.layout, response.rule
        self.terms: list[Term] = [()] * self.layout.intercept + list(self.layout.spans)

    def columns(self, rows: Scenario, terms: Sequence[Term]) -> TermColumns:
        return TermColumns.of(self.layout, rows, terms, rows.products, self.rule.shift)

    def altered_terms(self, rows: Scenario) -> list[Term]:
        return [term for term in self.terms if any(map(rows.alters, term))]

    def offset(self, rows: Scenario) -> Floats:
        return sum(map(rows.numbers, self.layout.design.formula.offsets), np.zeros(rows.table.length))

    def column_slopes(self, column: str) -> tuple[TermColumns, Floats]:
        """Those of the design's columns, and of the offset."""
        rows, offsets = self.rows, self.layout.design.formula.offsets
        terms = [term for term in self.terms if any(column in f.columns and not f.categorical for f in term)]
        slopes = TermColumns.of(
            self.layout, rows, terms, lambda term: rows.slopes_of_products(term, column), 0 * self.rule.shift
        )
        return slopes, sum((rows.slope(factor, column) for factor in offsets), np.zeros(rows.table.length))


class _Straight(_Linear):
    """Without a link, only the terms that change need be looked at."""

    def _totals(self, columns: TermColumns, offset: Floats, grouping: Grouping) -> Totals:
        values = grouping.sums(offset)[:, None].repeat(self.rule.matrix.shape[1], axis=1)
        return Totals(values, columns.sums(grouping)[:, None])

    def _altered(self, rows: Scenario) -> Totals:
        return self._totals(self.columns(rows, self.altered_terms(rows)), self.offset(rows), self.grouping)

    @cached_property
    def _unaltered(self) -> Floats:
        return self.columns(self.rows, self.terms).sums(self.grouping)

    def predictions(self, rows: Scenario) -> Totals:
        values, gradients = self._altered(rows)
        rest = np.ones(self.layout.size, bool)
        rest[[place for term in self.altered_terms(rows) for place in self.layout.spans[term]]] = False
        return Totals(values, gradients + (self._unaltered * rest)[:, None])

    def change(self, low: Scenario, highs: Sequence[Scenario]) -> list[Totals]:
        start = self._altered(low)
        return [self._altered(high).minus(start) for high in highs]

    def slopes(self, column: str, grouping: Grouping) -> Totals:
        return self._totals(*self.column_slopes(column), grouping)


class _Linked(_Linear):
    """Scores have a row for each class after the first, or one row."""

    def __init__(self, response: LinearResponse, rows: Scenario, grouping: Grouping) -> None:
        super().__init__(response, rows, grouping)
        self.whole = self.columns(rows, self.terms)
        if response.effects:
            self.scores = response.effects.of_table(rows.table)[0].T
        else:
            self.scores = self.whole.times(self.rule.matrix) + self.offset(rows)
        self._rests: dict[tuple[Term, ...], Floats] = {}

    def _outcomes(self, rows: Scenario) -> Floats | None:
        """Which outcomes each row can have, if infinite coefficients rule some out."""
        if not self.response.limits:
            return None
        encoder = Encoder(self.layout.design, rows.table)
        encoder.fix_levels({factor: rows.levels(factor) for factor in self.layout.design.categorical})
        block = encoder.block()
        return block.spread(allowed(self.response.limits, self.layout.design, block).astype(np.float64)).T

    @cached_property
    def _own_outcomes(self) -> Floats | None:
        return self._outcomes(self.rows)

    @cached_property
    def _tangent(self) -> tuple[Floats, Floats, Callable[[Floats], Floats]]:
        return self._means(self.scores, self._own_outcomes)

    def _means(self, scores: Floats, outcomes: Floats | None) -> tuple[Floats, Floats, Callable[[Floats], Floats]]:
        """The means, their slopes by the scores, and a function from a change in the scores to that in the slopes."""
        if len(scores) > 1:
            return _softmax(scores, outcomes)
        link = self.response.link
        means, slope, bend, _ = link.means(scores)
        slopes: Floats = np.broadcast_to(slope, scores.shape)[None]
        if outcomes is not None:
            free = outcomes.all(axis=0)
            means, slopes = np.where(free, means, np.where(outcomes[1], link.ends[-1], link.ends[0])), slopes * free
        curvature = slopes * bend
        return means, slopes, lambda change: curvature * change

    def _gradients(self, columns: TermColumns, grouping: Grouping, slopes: Floats) -> Floats:
        """(groups, outputs, scores, columns of the design)"""
        return np.moveaxis(np.array([[columns.sums(grouping, own) for own in output] for output in slopes]), 2, 0)

    def predictions(self, rows: Scenario) -> Totals:
        terms, matrix = tuple(self.altered_terms(rows)), self.rule.matrix
        if terms not in self._rests:
            self._rests[terms] = self.scores - self.columns(self.rows, terms).times(matrix) - self.offset(self.rows)
        altered = self.columns(rows, terms)
        means, slopes, _ = self._means(
            self._rests[terms] + altered.times(matrix) + self.offset(rows), self._outcomes(rows)
        )
        gradients = self._gradients(self.whole, self.grouping, slopes)
        gradients[..., [place for term in terms for place in self.layout.spans[term]]] = 0.0
        gradients += self._gradients(altered, self.grouping, slopes)
        return Totals(self.grouping.sums(means), gradients.reshape(*gradients.shape[:2], -1))

    def change(self, low: Scenario, highs: Sequence[Scenario]) -> list[Totals]:
        changes, before = super().change(low, highs), self._outcomes(low)
        for high, (_, gradients) in zip(highs, changes, strict=True) if before is not None else ():
            # A certainty that separation gives has no standard error, so neither has a change to it or from it.
            gradients[self.grouping.sums(1.0 * np.any(self._outcomes(high) != before, axis=0)) > 0] = np.nan
        return changes

    def _plain_place(self, column: str) -> int | None:
        """Its place among the design's columns, if it enters the model as it stands and in no other way."""
        design = self.layout.design
        terms = [term for term in self.terms if any(column in factor.columns for factor in term)]
        if len(terms) != 1 or any(column in factor.columns for factor in design.formula.offsets):
            return None
        return self.layout.spans[terms[0]][0] if design.bare(terms[0]) else None

    @cached_property
    def _plain_sums(self) -> tuple[Floats, Floats]:
        """Plain columns share these: the sums of the means' slopes by each score, and of those slopes' gradients."""
        _, slopes, bending = self._tangent
        steps = np.broadcast_to(np.eye(len(self.scores))[..., None], (len(self.scores), *self.scores.shape))
        bendings = [self._gradients(self.whole, self.grouping, bending(step)) for step in steps]
        return self.grouping.sums(slopes), np.array(bendings)

    def slopes(self, column: str, grouping: Grouping) -> Totals:
        place = self._plain_place(column)
        if place is not None and grouping is self.grouping and not self.response.limits:
            (sums, bendings), coef = self._plain_sums, self.rule.matrix[place]
            gradients = np.tensordot(coef, bendings, 1)
            gradients[..., place] += sums
            return Totals(sums @ coef, gradients.reshape(*gradients.shape[:2], -1))
        columns, offset = self.column_slopes(column)
        change = columns.times(self.rule.matrix) + offset
        _, slopes, bending = self._tangent
        gradients = self._gradients(columns, grouping, slopes) + self._gradients(self.whole, grouping, bending(change))
        values = grouping.sums(np.einsum("mkn,kn->mn", slopes, change))
        moving = {
            self.layout.keys[place] for place, own in zip(columns.places, columns.dense, strict=True) if own.any()
        }
        if any(limit.key in moving for limit in self.response.limits):  # the prediction jumps, and has no slope
            values *= np.nan
        return Totals(values, gradients.reshape(*gradients.shape[:2], -1))


def _softmax(scores: Floats, outcomes: Floats | None) -> tuple[Floats, Floats, Callable[[Floats], Floats]]:
    from scipy.special import softmax

    whole = np.vstack([np.zeros(scores.shape[1]), scores])
    chances = softmax(whole if outcomes is None else np.where(outcomes > 0, whole, -np.inf), axis=0)
    gaps = np.eye(len(whole))[:, 1:, None] - chances[1:]
    slopes = chances[:, None] * gaps

    def bending(change: Floats) -> Floats:
        moved = np.einsum("mkn,kn->mn", slopes, change)
        return np.asarray(moved[:, None] * gaps - chances[:, None] * moved[1:])

    return chances, slopes, bending
