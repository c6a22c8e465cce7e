"""Rows as they would be if some of their columns had other values, and the slopes of their factors."""

from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leastwise.design.bases import Spline
from leastwise.design.blocks import Block, FactorValues
from leastwise.design.design import MISSING_LEVEL, Design, Term, powers
from leastwise.design.encoder import FactorReader
from leastwise.design.formula import Factor
from leastwise.design.formula.values import TINY_STEP, evaluate_slope
from leastwise.numerics.extended import Floats, Indices
from leastwise.sources.table import Column, Kind, Levels, Table

# Each value is written as a level's label. A factor stands for itself, whatever its columns hold.
Settings = Mapping[str | Factor, str]


def number_of(label: str, column: Column) -> float:
    """The number that a column holds where it has this label. ValueError if there is none."""
    if label == MISSING_LEVEL:
        return np.nan
    if column.kind in (Kind.DATE, Kind.DATETIME):
        return float((np.datetime64(label) - np.datetime64(0, "s")) / np.timedelta64(1, _time_unit(column)))
    return float({"True": 1.0, "False": 0.0, **dict(column.codes)}.get(label, label))


def _time_unit(column: Column) -> Any:
    return "D" if column.kind is Kind.DATE else "s"


class AlteredTable(Table):
    """Some rows of a table, in any order, with some columns set to one value."""

    def __init__(self, table: Table, design: Design, rows: Indices | None, settings: Settings) -> None:
        self.table, self.schema, self.rows, self.settings = table, design.schema, rows, settings
        self.start, self.length = table.start, table.length if rows is None else len(rows)

    def taken(self, values: NDArray[Any]) -> NDArray[Any]:
        return values if self.rows is None else values[self.rows]

    def constant(self, label: str) -> Levels:
        return Levels(np.zeros(self.length, np.int32), [label])

    def numbers(self, name: str) -> NDArray[Any]:
        if name in self.settings:
            return np.full(self.length, number_of(self.settings[name], self.schema[name]))
        return self.taken(self.table.numbers(name))

    def levels(self, name: str) -> Levels:
        if name in self.settings:
            return self.constant(self.settings[name])
        codes, labels = self.table.levels(name)
        return Levels(self.taken(codes), labels)


class Scenario(FactorReader):
    """The factors of altered rows. Only those that the settings bear on are evaluated again."""

    table: AlteredTable

    def __init__(self, design: Design, table: AlteredTable, before: FactorValues) -> None:
        super().__init__(design, table)
        self.before = before

    @staticmethod
    def of(design: Design, block: Block, rows: Indices | None) -> "Scenario":
        """These rows of a block's table, as they are."""
        return Scenario(design, AlteredTable(block.table, design, rows, {}), block.factors)

    def given(self, settings: Settings) -> "Scenario":
        return Scenario(self.design, AlteredTable(self.table, self.design, None, settings), self)

    def alters(self, factor: Factor) -> bool:
        return any(own in self.table.settings for own in (factor, *factor.columns))

    def numbers(self, factor: Factor) -> Floats:
        if factor not in self._numbers and not self.alters(factor):
            self._numbers[factor] = self.table.taken(self.before.numbers(factor))
        return super().numbers(factor)

    def levels(self, factor: Factor) -> Levels:
        if factor in self.table.settings:
            return self.table.constant(self.table.settings[factor])
        if factor not in self._levels and not self.alters(factor):
            codes, labels = self.before.levels(factor)
            self._levels[factor] = Levels(self.table.taken(codes), labels)
        return super().levels(factor)

    def slope(self, factor: Factor, column: str) -> Floats:
        """Of a numeric factor's value, by a column. A flag of missing values has none, nor has what fills a gap."""
        if column not in factor.columns or factor in self.design.flags:
            return np.zeros(self.table.length)
        if factor.column:
            return np.ones(self.table.length)
        slopes = evaluate_slope(factor, self.table, self.design.schema, column)
        return np.where(np.isnan(slopes), 0.0, slopes) if factor in self.design.fills else slopes

    def slopes_of_products(self, term: Term, column: str) -> list[Floats]:
        """Of each of `products`, by the product rule."""
        numeric = [factor for factor in term if not factor.categorical]
        summands = []
        for moving in (factor for factor in numeric if column in factor.columns):
            parts = [self._column_slopes(f, column) if f == moving else self._columns(f) for f in numeric]
            summands.append([reduce(np.multiply, columns) for columns in product(*parts)])
        return [reduce(np.add, own) for own in zip(*summands, strict=True)]

    def _column_slopes(self, factor: Factor, column: str) -> Sequence[Floats]:
        x, inner, basis = self.numbers(factor), self.slope(factor, column), self.design.bases.get(factor)
        if basis is None:
            return [inner if power == 1 else power * x ** (power - 1) * inner for power in powers(factor)]
        if not isinstance(basis, Spline):
            stepped: Any = x + 1j * TINY_STEP
            return [own.imag / TINY_STEP * inner for own in basis.columns(stepped)]
        # The pieces are polynomials of low degree, so a central difference well within one keeps ten digits.
        step = np.maximum(1e-5 * np.diff(np.unique(basis.knots)).min(), 2 * np.spacing(np.abs(x)))
        above, below = x + step, x - step
        pairs = zip(basis.columns(above), basis.columns(below), strict=True)
        return [(high - low) * (inner / (above - below)) for high, low in pairs]
