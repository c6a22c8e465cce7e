"""Encodes raw rows as a block of the design."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, reduce
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leastwise.design.blocks import NOTHING_DROPPED, Block, Dropped, LowParts, Mask, combinations
from leastwise.design.classes import MAX_CLASSES, check_count
from leastwise.design.design import MISSING_LEVEL, Design, Role, Term, powers
from leastwise.design.exact_terms import Monomial, dense_monomials, has_low_parts, low_parts, monomials
from leastwise.design.formula import Factor, evaluate, evaluate_levels
from leastwise.design.ids import id_levels
from leastwise.design.levels import too_many_levels
from leastwise.errors import DataError
from leastwise.numerics.extended import Floats, Indices
from leastwise.numerics.packing import Columns
from leastwise.numerics.sparse import SparseRows
from leastwise.sources.table import MAX_COLUMNS, Kind, Levels, Table, as_levels


def row_weights(design: Design, table: Table) -> tuple[Floats | None, Floats | None]:
    """The precision weights and the counts, which may be missing or zero but are otherwise valid."""
    weights = None if design.weights is None else _scale(design.weights, design, table, whole=False)
    return weights, None if design.counts is None else _scale(design.counts, design, table, whole=True)


def _scale(factor: Factor, design: Design, table: Table, whole: bool) -> Floats:
    values = evaluate(factor, table, design.schema)
    bad = (values < 0) | (values == np.inf)
    if whole:
        bad |= (values > np.floor(values)) | (values > 1e12)
    if bad.any():
        row = int(bad.argmax())
        role, rule = "weight", "Weights must be finite and not negative"
        if whole:
            role, rule = (
                "count",
                "Counts must be whole numbers from 0 to 1e12, never negative; for fractions, use weights",
            )
        raise DataError(f"The {role} in {table.where(row)}, column {factor.name!r}, is {values[row]:g}. {rule}.")
    return values


class FactorReader:
    """Evaluates a design's factors on one table, each at most once."""

    def __init__(self, design: Design, table: Table) -> None:
        self.design, self.table = design, table
        self._numbers: dict[Factor, Floats] = {}
        self._levels: dict[Factor, Levels] = {}

    def fix_levels(self, levels: dict[Factor, Levels]) -> None:
        """Take these as the factors' levels, whatever the table holds."""
        self._levels |= levels

    def numbers(self, factor: Factor) -> Floats:
        if self.design.labelled and factor in self.design.formula.targets and factor not in self._numbers:
            codes = self.levels(factor).codes
            self._numbers[factor] = np.where(codes < 0, np.float32(np.nan), codes.astype(np.float32))
        if factor not in self._numbers:
            values = evaluate(self.design.flags.get(factor, factor), self.table, self.design.schema)
            if factor in self.design.flags:
                values = np.isnan(values).astype(np.float64)
            elif factor in self.design.fills:
                values = np.where(np.isnan(values), self.design.fills[factor], values)
            self._numbers[factor] = values
        return self._numbers[factor]

    def levels(self, factor: Factor) -> Levels:
        if factor not in self._levels:
            if factor.column and self._is_id(factor):
                levels = id_levels(self.table, factor.column)
            else:
                levels = evaluate_levels(factor, self.table, self.design.schema)
            filled = (
                self.design.keep_missing and factor not in self.design.groupings and factor in self.design.categorical
            )
            self._levels[factor] = _with_missing(levels) if filled else levels
        return self._levels[factor]

    def _is_id(self, factor: Factor) -> bool:
        """Whether a bare column is one of plain numbers that stand for groups of rows. In text, 01 is not 1."""
        column = self.design.schema[factor.columns[0]]
        plain = column.kind is Kind.NUMBER and not (factor.declared or column.spelling or column.codes)
        return plain and any(factor in self.design.roles.get(r, ()) for r in (Role.ABSORBED, Role.CLUSTER, Role.GROUP))

    def products(self, term: Term) -> list[Floats]:
        """The products of a term's numeric factors, one for each combination of their powers."""
        with np.errstate(all="ignore"):
            parts = [self._columns(factor) for factor in term if not factor.categorical]
            return [reduce(np.multiply, columns) for columns in product(*parts)] if parts else []

    def _columns(self, factor: Factor) -> list[Floats]:
        x = self.numbers(factor)
        if factor in self.design.bases:
            return self.design.bases[factor].columns(x)
        return [x if power == 1 else x**power for power in powers(factor)]


class Encoder(FactorReader):
    """Makes a block of one table. `limited` refuses too many levels or classes."""

    def __init__(self, design: Design, table: Table, *, limited: bool = False) -> None:
        super().__init__(design, table)
        self.limited = limited
        self.panels: list[NDArray[Any]] = []
        for names, terms in design.recipe:
            self.panels += table.panels(names) if names else []
            for term in terms:  # only a logical target has no products: it counts as 0 and 1
                self.panels += self.products(term) or [self.numbers(term[0])]
        self.offset: Floats | None = None
        if not design.formula.offsets:
            return
        with np.errstate(all="ignore"):
            self.offset = reduce(np.add, map(self.numbers, design.formula.offsets))
            if design.subtracts_offsets and (count := len(design.formula.targets)):
                self.panels[-count:] = [target - self.offset for target in self.panels[-count:]]

    def under(self, design: Design) -> "Encoder":
        """The same table under a design that fills gaps. Levels are not read again."""
        other = Encoder(design, self.table, limited=self.limited)
        other._levels = {factor: _with_missing(levels) for factor, levels in self._levels.items()}
        return other

    def unchecked(self) -> Block | None:
        """The block as it would be without missing values, if finding out would cost more than trying."""
        design = self.design
        if design.coded_terms or design.sparse_terms or design.weights or design.counts or design.groupings:
            return None
        if self.offset is not None:
            return None
        return self._completed(Block(self.table, Columns(self.panels, self.table.length)))

    def block(self) -> Block:
        """The complete rows with a positive weight."""
        design, table = self.design, self.table
        weights, counts = row_weights(design, table)
        scales = [scale for scale in (weights, counts) if scale is not None]
        valued = [self.products(term) for term in design.coded_terms]
        compressed = table.compressed(list(design.sparse_terms)) if design.sparse_terms else None

        bad = np.zeros(table.length, bool)
        if self.offset is not None:
            bad |= ~np.isfinite(self.offset)
        for panel in (*self.panels, *scales, *(column for columns in valued for column in columns)):
            if panel.dtype.kind == "f" and not (finite := np.isfinite(panel)).all():
                bad |= ~(finite if finite.ndim == 1 else finite.all(axis=1))
        for factor in (*design.categorical, *design.groupings):
            bad |= self.gaps(factor)
        if compressed is not None:
            bad[np.searchsorted(compressed.indptr, np.flatnonzero(~np.isfinite(compressed.data)), "right") - 1] = True
        deleted = reduce(np.logical_or, [scale == 0 for scale in scales], np.zeros(table.length, bool))
        lost = np.flatnonzero(bad & ~deleted)
        dropped = replace(self._explain(lost, counts), weightless=int(np.count_nonzero(deleted)))

        bad |= deleted
        kept = ~bad if bad.any() else None
        length = table.length - int(np.count_nonzero(bad))
        block = Block(table, Columns([], length), kept=kept, dropped=dropped)
        block.dense = Columns([block.select(panel) for panel in self.panels], length)
        block.weights, block.counts = (None if scale is None else block.select(scale) for scale in (weights, counts))
        block.offset = None if self.offset is None else block.select(self.offset)
        self._completed(block)
        if design.coded_terms or compressed is not None:
            self._add_sparse(block, valued, compressed)
        return block

    def gaps(self, factor: Factor) -> Mask:
        if factor in self.design.categorical or factor in self.design.groupings:
            return self.levels(factor).codes < 0
        return np.isnan(self.numbers(factor))

    def _explain(self, rows: Indices, counts: Floats | None) -> Dropped:
        """Count the causes of incomplete rows, and refuse an infinity among them."""
        if not len(rows):
            return NOTHING_DROPPED
        design = self.design
        repeats = np.ones(len(rows)) if counts is None else np.nan_to_num(counts[rows], nan=1.0)
        causes: Counter[str] = Counter()
        explained = np.zeros(len(rows), bool)
        scales = [factor for factor in (design.weights, design.counts, *design.formula.offsets) if factor]
        for factor in dict.fromkeys([*design.formula.targets, *design.factors, *scales, *design.groupings]):
            if factor in design.categorical or factor in design.groupings:
                gaps = self.gaps(factor)[rows]
            else:
                bare = design.bare((factor,))
                values = (self.numbers(factor) if bare is None else self.table.numbers(bare))[rows]
                if (infinite := np.isinf(values)).any():
                    what = f"Column {factor.name!r} is" if factor.column else f"{factor.name} is"
                    raise DataError(
                        f"{what} {values[infinite][0]} in {self.table.where(int(rows[infinite][0]))}. "
                        "Correct the value, or make it missing to drop the row."
                    )
                gaps = np.isnan(values)
            if gaps.any():
                causes[factor.name] += int(repeats @ gaps)
                explained |= gaps
        if not explained.all():
            where = self.table.where(int(rows[~explained][0]))
            raise DataError(f"A power or product of the columns overflows in {where}. Rescale them.")
        y = self.numbers(design.formula.targets[0])[rows] if design.formula.targets else np.full(len(rows), np.nan)
        return Dropped(int(repeats.sum()), causes, float(np.nansum(repeats * y)), float(repeats @ ~np.isnan(y)))

    def _add_sparse(self, block: Block, valued: list[list[Floats]], compressed: Any) -> None:
        design = self.design
        cells = [
            combinations([self._kept_levels(f, block) for f in term if f.categorical]) for term in design.coded_terms
        ]
        width = sum((len(labels) - 1) * max(len(v), 1) for (_, labels), v in zip(cells, valued, strict=True))
        if width > MAX_COLUMNS and self.limited:
            seen = {f: len(np.unique(block.select(self.levels(f).codes))) for f in design.categorical}
            raise too_many_levels(design, seen, block.length)
        per_row = sum(max(len(columns), 1) for columns in valued)
        columns, values = np.empty((block.length, per_row), np.int32), np.ones((block.length, per_row))
        slot, lows, exact = 0, None, monomials(design) if block.low and compressed is None else {}
        for term, (codes, labels), products in zip(design.coded_terms, cells, valued, strict=True):
            ordered = tuple(sorted(term, key=lambda factor: factor.categorical))
            for i, degrees in enumerate(product(*(powers(factor) for factor in term if not factor.categorical))):
                np.add(codes, len(block.keys), out=columns[:, slot])
                if products:
                    values[:, slot] = block.select(products[i])
                if term in exact and (low := self._low_part(exact[term][i], products[i])) is not None:
                    lows = np.zeros_like(values) if lows is None else lows
                    lows[:, slot] = block.select(low)
                block.keys += [design.key(ordered, degrees + cell) for cell in labels]
                slot += 1
        block.sparse = SparseRows(
            np.arange(block.length + 1) * per_row, columns.ravel(), values.ravel(), len(block.keys)
        )
        if block.low and lows is not None:
            block.low = block.low._replace(sparse=block.sparse._replace(values=lows.ravel()))
        if compressed is not None:
            rows = compressed if block.kept is None else compressed[block.kept]
            if per_row:
                from scipy.sparse import hstack

                rows = hstack([block.sparse.to_scipy(), rows], "csr")
            block.keys += design.sparse_keys
            block.sparse = SparseRows.from_scipy(rows)

    def _kept_levels(self, factor: Factor, block: Block) -> Levels:
        codes, labels = self.levels(factor)
        return Levels(block.select(codes), labels)

    def _add_low_parts(self, block: Block) -> None:
        """Of the dense columns."""
        exact, columns, lows = dense_monomials(self.design), [], []
        vectors = (column for panel in self.panels for column in (panel.T if panel.ndim == 2 else [panel]))
        for j, (key, values) in enumerate(zip(self.design.dense_keys[1:], vectors, strict=True), 1):
            if key in exact and (low := self._low_part(exact[key], values)) is not None:
                columns.append(j)
                lows.append(block.select(low))
        block.low = LowParts(columns, np.array(lows).reshape(len(lows), block.length).T, None)

    @cached_property
    def _low_part(self) -> Callable[[Monomial, Floats], Floats | None]:
        return low_parts(self.design, self.table)

    def _completed(self, block: Block) -> Block:
        """With the levels of the factors that have a role, and the labels of the classes."""
        design, block.factors = self.design, self
        if has_low_parts(design):
            self._add_low_parts(block)
        if design.groupings:
            block.levels = {factor: self._kept_levels(factor, block) for factor in design.groupings}
        for target in design.formula.targets if design.labelled else design.roles.get(Role.CLASS, ()):
            codes, block.classes = self.levels(target)
            if self.limited and len(block.classes) > MAX_CLASSES:
                check_count(target, np.unique(block.select(codes)))
        return block


def _with_missing(levels: Levels) -> Levels:
    codes, labels = levels
    return as_levels(np.where(codes < 0, len(labels), codes), [*labels, MISSING_LEVEL])
