"""The pass that reads rows into a scatter."""

from collections.abc import Callable
from dataclasses import dataclass

from leastwise.data.blocks import NOTHING_DROPPED, Block, Dropped
from leastwise.data.design import MAX_COLUMNS, Design
from leastwise.data.encoding import Encoder
from leastwise.data.levels import levels_in, refusing_crowds, too_many_levels
from leastwise.data.scatter import Scatter
from leastwise.data.source import Source
from leastwise.data.table import Table
from leastwise.errors import DataError, LimitError
from leastwise.numerics.regression import LARGEST, SMALLEST


@dataclass(slots=True)
class Tally:
    scatter: Scatter | None  # None if no row was kept
    dropped: Dropped = NOTHING_DROPPED

    def __add__(self, other: "Tally") -> "Tally":
        both = self.scatter + other.scatter if self.scatter and other.scatter else self.scatter or other.scatter
        return Tally(both, self.dropped + other.dropped)


def extended_at_once(source: Source, design: Design) -> bool:
    """Whether extended precision costs less than the chance of having to read the rows again."""
    width = len(design.dense_keys)
    if not source.in_memory:
        return not source.repeatable or width <= 128
    rows = source.length or 0
    return (
        rows * width**2 <= 2_000_000
        or rows <= width
        or (len(design.dense_terms) <= len(design.formula.terms) and width <= 16)
    )


def out_of_range(name: str) -> LimitError:
    return LimitError(f"The values of {name} lie outside {SMALLEST:g} to {LARGEST:g} in size. Change their units.")


def tally_block(block: Block, design: Design, extended: bool, apart: int = 0) -> Tally:
    scatter = Scatter.of(block, design.dense_keys, extended, apart) if block.length else None
    if block.length and scatter is None:
        raise out_of_range("a column or of the weights")
    return Tally(scatter, block.dropped)


def accumulate(
    source: Source,
    design: Design,
    extended: bool,
    change: Callable[[Block], Block] | None = None,
    *,
    apart: bool = False,
) -> tuple[Scatter, Dropped]:
    """Read the rows once, optionally through `change`. With `apart`, one target times another means nothing."""
    if hasattr(source, "supply"):  # moments have read them already
        return source.supply(design)
    targets = len(design.formula.targets) * apart

    def tally(table: Table) -> Tally:
        encoder = Encoder(design, table, limited=True)
        hopeful = None if change or not table.length else encoder.unchecked()
        if hopeful and (scatter := Scatter.of(hopeful, design.dense_keys, extended, targets)):
            return Tally(scatter)
        block = encoder.block()
        return tally_block(change(block) if change else block, design, extended, targets)

    def merge(a: Tally, b: Tally) -> Tally:
        both = a + b
        if both.scatter:
            check_width(design, both.scatter)
        return both

    with refusing_crowds(design):
        total = source.reduce(tally, design.request, merge) or Tally(None)
    return require_rows(total), total.dropped


def check_width(design: Design, scatter: Scatter) -> None:
    if len(scatter.keys) > MAX_COLUMNS + len(design.coded_terms) + len(design.formula.targets) + 1:
        seen = {factor: len(labels) for factor, labels in levels_in(design, scatter.keys).items()}
        raise too_many_levels(design, seen, scatter.rows)


def require_rows(total: Tally) -> Scatter:
    if total.scatter:
        return total.scatter
    if total.dropped.rows:
        raise DataError(
            f"No row is left: all {total.dropped.rows:,} have a missing value ({total.dropped.explained()}). "
            'Leave out those columns, or use missing="indicator" (--missing indicator).'
        )
    if total.dropped.weightless:
        raise DataError("No row is left: every weight or count is zero.")
    raise DataError("The table is empty: it has no rows.")
