"""A fit together with its own rows, which every part of an audit reads."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple, Protocol, TypedDict, TypeVar

import numpy as np

from leastwise.dataset.read import open_data
from leastwise.design.blocks import Block
from leastwise.design.design import Design, Role, term_name
from leastwise.design.encoder import Encoder
from leastwise.design.ids import Codes, distinct
from leastwise.design.layout import Layout
from leastwise.design.new_rows import matched
from leastwise.design.where import where_rows
from leastwise.errors import DataError, OptionError, listing
from leastwise.models.least_squares.result import LeastSquares
from leastwise.numerics.extended import Floats, Indices
from leastwise.numerics.level_rows import sum_rows
from leastwise.numerics.packing import Columns
from leastwise.numerics.product import product
from leastwise.solvers.absorbing import Absorber
from leastwise.solvers.least_squares import Solution, residuals
from leastwise.solvers.whitened import WhitenedRows, whitened
from leastwise.sources.names import nearest
from leastwise.sources.source import Request, Source, require_repeatable
from leastwise.sources.table import Table

T = TypeVar("T")


_CACHED_VALUES = 400_000


class RowArrays(TypedDict, total=False):
    """What was given to the fit as an array, and so must be given again; and where to run."""

    target: Any
    weights: Any
    counts: Any
    cluster: Any
    time: Any
    client: Any


class FittedBlock(NamedTuple):
    """A block's rows as the fit sees them. It may have none."""

    design: Design
    block: Block
    rows: WhitenedRows  # whitened and times the root of their weight, so that a row's squared length is its leverage
    errors: Floats  # the residuals, times the same root
    # With fixed effects, `rows` are of what those leave, and the block has no singletons.
    absorbed: Floats | None = None  # the leverage that the effects add
    within: Floats | None = None  # what they leave of the block's dense columns
    codes: Sequence[Codes] = ()  # each row's level of each

    @property
    def leverage(self) -> Floats:
        return self.rows.squares() if self.absorbed is None else self.rows.squares() + self.absorbed

    def centred_times(self, shift: Floats, matrix: Floats) -> Floats:
        """The dense columns, less their fixed effects or else less `shift`, times a matrix."""
        return product(self.block.dense, None, shift, matrix) if self.within is None else self.within @ matrix

    @property
    def positions(self) -> Indices:
        """In the input, from 0."""
        return self.block.positions

    @property
    def roots(self) -> Any:
        return 1.0 if self.block.weights is None else np.sqrt(self.block.weights)

    @property
    def counts(self) -> Floats:
        return np.ones(self.block.length) if self.block.counts is None else self.block.counts


class FittedBlocks(Protocol):
    """Makes a `FittedBlock` of each table. It pickles."""

    @property
    def absorber(self) -> Absorber | None: ...

    def __call__(self, table: Table) -> FittedBlock: ...


class Transformed(ABC):
    """A fit whose regressors are not its own columns, as with fixed effects or instruments."""

    @abstractmethod
    def fitted_blocks(self, source: Source) -> FittedBlocks:
        """For the tables of these rows."""


class _PlainBlocks(NamedTuple):
    layout: Layout
    solution: Solution
    absorber: None = None

    def __call__(self, table: Table) -> FittedBlock:
        layout, solution, _ = self
        encoder = Encoder(layout.design, table)
        block = encoder.unchecked()
        if block is None or not np.isfinite(errors := residuals(layout, solution, block)[:, 0]).all():
            block = encoder.block()
            errors = residuals(layout, solution, block)[:, 0]
        errors = errors if block.weights is None else errors * np.sqrt(block.weights)
        return FittedBlock(layout.design, block, whitened(layout, solution.shift, solution.whitener, block), errors)


NewColumns = Callable[[FittedBlock], Floats]  # unweighted


def _sums_by_level(columns: NewColumns, fitted_block: FittedBlock) -> list[tuple[Indices, Floats]]:
    """For each effect, the block's levels and their weighted sums; nothing for a block without rows."""
    block, found = fitted_block.block, [distinct(own.astype(np.int64)) for own in fitted_block.codes]
    if not block.length:
        return []
    values = Columns([columns(fitted_block)], block.length)
    sums = sum_rows(
        values, np.zeros(values.width), block.scale, [own for _, own in found], [len(own) for own, _ in found]
    )
    return [(levels, own[:, 1:]) for (levels, _), own in zip(found, sums, strict=True)]


def _less_effects(columns: NewColumns, effects: list[Floats], fitted_block: FittedBlock) -> Floats:
    return columns(fitted_block) - sum(own[codes] for own, codes in zip(effects, fitted_block.codes, strict=True))


def _on_table(fitted_blocks: FittedBlocks, function: Callable[[FittedBlock], T], table: Table) -> tuple[T, Floats]:
    fitted_block = fitted_blocks(table)
    block, errors = fitted_block.block, fitted_block.errors
    counted = errors if block.counts is None else errors * block.counts
    totals = np.array([block.length if block.counts is None else block.counts.sum(), counted @ errors])
    return function(fitted_block), totals


@dataclass(frozen=True)
class FittedRows:
    fit: LeastSquares
    source: Source
    checked: bool = True  # whether a pass makes sure that these are the fit's rows
    also_read: tuple[str, ...] = ()  # columns outside the design, which a pass may then read as levels

    @staticmethod
    def of(fit: Any, data: Any, again: RowArrays) -> "FittedRows":
        if not isinstance(fit, LeastSquares):
            raise OptionError(f"An audit takes the result of lw.fit first, not a {type(fit).__name__}.")
        if len(fit.targets) > 1:
            raise OptionError(
                f"An audit takes one target, and this fit has {listing(fit.targets)}. Fit them one by one."
            )
        if unknown := set(again) - set(RowArrays.__annotations__):
            raise OptionError(f"There is no option {listing(unknown)}.")
        design, source = fit.layout.design, open_data(data, again.get("client"))
        require_repeatable(source, "An audit")
        roles: dict[str, list[Any]] = {
            "weights": [design.weights],
            "counts": [design.counts],
            "cluster": list(design.clusters),
            "time": list(design.roles.get(Role.TIME, ())),
        }
        others: dict[str, tuple[Any, list[str]]] = {}
        for role, factors in {"target": list(design.formula.targets), **roles}.items():
            names, given = [name for factor in factors if factor for name in factor.columns], again.get(role)
            if given is None and source.positional and any(name not in source.schema for name in names):
                raise OptionError(f"The fit had its {role} as an array. Pass it again, as {role}=.")
            if given is not None and not names:
                raise OptionError(f"The fit has no {role}. Leave out {role}=, or fit again with it.")
            parts: Any = (
                given if role == "cluster" and isinstance(given, list | tuple) and len(given) == len(names) else [given]
            )
            for i, part in enumerate(parts):
                if part is not None and not isinstance(part, str):
                    others[role + " " * i] = part, names[i : i + 1] if len(parts) > 1 else names
        return FittedRows(fit, where_rows(matched(source, design, None, others), design.where))

    @cached_property
    def _fitted_blocks(self) -> FittedBlocks:
        if isinstance(self.fit, Transformed):
            return self.fit.fitted_blocks(self.source)
        return _PlainBlocks(self.fit.layout, self.fit.solution)

    def request(self) -> Request:
        layout, width = self.fit.layout, len(self.fit.solution.pivots) + 1
        request = layout.design.request
        others = [name for name in self.also_read if name not in request.columns]
        rows = max(2048, _CACHED_VALUES // width, 8 * len(layout.keys))
        return Request((*request.columns, *others), request.labels.union(others), rows, positions=True)

    def map(self, function: Callable[[FittedBlock], T]) -> Iterator[T]:
        """As `Source.map`. The function must pickle, and should not hold these rows."""
        totals = np.zeros(2)
        for result, own in self.source.map(partial(_on_table, self._fitted_blocks, function), self.request()):
            totals += own
            yield result
        self._require_own(totals)

    def reduce(self, function: Callable[[FittedBlock], T], merge: Callable[[T, T], T] = operator.add) -> T:
        """As `Source.reduce`."""
        on_table = partial(_on_table, self._fitted_blocks, function)
        found = self.source.reduce(on_table, self.request(), lambda a, b: (merge(a[0], b[0]), a[1] + b[1]))
        self._require_own(found[1] if found else np.zeros(2))
        assert found
        return found[0]

    def within(self, columns: NewColumns) -> NewColumns:
        """The same further columns, less what any fixed effects explain of them. That takes a pass."""
        if not (absorber := self._fitted_blocks.absorber):
            return columns
        sums: list[Floats] = []
        for parts in self.map(partial(_sums_by_level, columns)):
            sums = sums or [
                np.zeros((len(levels), own.shape[1])) for levels, (_, own) in zip(absorber.weights, parts, strict=False)
            ]
            for total, (levels, own) in zip(sums, parts, strict=False):
                total[levels] += own
        return partial(_less_effects, columns, absorber.solve(sums, 1e-8))

    def _require_own(self, totals: Floats) -> None:
        fit, (n, rss) = self.fit, totals
        slack = 1e-6 * fit.rss + 1e-20 * float(fit.solution.ess[0]) + float(fit.solution.negligible[0])
        if self.checked and (n != fit.n or not abs(rss - fit.rss) <= slack):
            found = f"there are {n:,.0f}, and it had {fit.n:,}" if n != fit.n else "their residuals differ"
            raise DataError(f"These are not the rows that the fit was made on: {found}. Give those, or fit these.")

    def column(self, term: Any) -> int:
        """The place of a term that has an estimate."""
        if not isinstance(term, str):
            raise OptionError(f"term={term!r} must be one coefficient's name. Choose from {listing(self.fit.terms)}.")
        layout = self.fit.layout
        spans = {term_name(own): span for own, span in layout.spans.items()}
        if term in layout.names:
            place = layout.names.index(term)
        elif len(span := spans.get(term, range(0))) == 1:
            place = span[0]
        else:
            close = [layout.names[i] for i in span] or nearest(term, layout.names) or layout.names
            raise OptionError(f"The fit has no single coefficient {term!r}. Choose from {listing(close)}.")
        if self.fit.solution.aliased[place]:
            raise OptionError(f"{term!r} is aliased with other terms, and has no estimate. Choose another.")
        return place

    def loadings(self, places: list[int]) -> Floats:
        """A column for each of these terms: times a whitened row, it is how far a unit error there moves the term."""
        picks = np.zeros((len(places), len(self.fit.layout.keys)))
        picks[np.arange(len(places)), places] = 1.0
        return self.fit.solution.whitener.unshifted().after(picks).T
