"""The loop that applies any model to new rows, block by block."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from leastwise.design.blocks import Block
from leastwise.design.encoder import Encoder
from leastwise.design.layout import Layout
from leastwise.design.new_rows import Unseen, matched, report_unseen, unseen_levels
from leastwise.errors import warn
from leastwise.numerics.extended import Floats
from leastwise.solvers.rule import Rule
from leastwise.sources.inputs import Data, Values
from leastwise.sources.source import Request, Source
from leastwise.sources.table import Table

Finish = Callable[[Block, Floats], Floats]
BROKEN_RELATION = (
    "{:,} of the new rows break a relation that held among the fit's columns and made terms "
    "aliased. Their predictions take those terms as zero, which is an arbitrary choice."
)


class Predictor(NamedTuple):
    """A model as a function of blocks. It pickles, and holds no more than it needs."""

    layout: Layout  # whose design reads the predictors alone
    evaluate: Callable[[Block], Floats]
    width: int  # the columns that `evaluate` gives or, if there is one, `finish`
    finish: Finish | None = None  # makes other columns of a block's values
    new_level: str | None = ""  # says what becomes of a row with a new level; "" gives it NaN, and None does not look
    doubt: str = ""  # a warning, with {:,} for a count: `evaluate` gives a last column that is beyond one in such rows
    shows_gaps: bool = False  # a missing input always gives NaN, so blocks need no search for gaps beforehand
    rows: int = 0  # the block length that it needs, if not the design's
    unseen: Callable[[Block], Unseen] | None = None  # new levels of fixed effects, to which `evaluate` gives NaN

    @property
    def request(self) -> Request:
        request = self.layout.design.request
        return request._replace(rows=self.rows) if self.rows else request

    def of_table(self, table: Table) -> tuple[Floats, Unseen, int]:
        """A row of values for each of the table's, its new levels, and the number of its doubtful rows."""
        encoder = Encoder(self.layout.design, table)
        block = encoder.unchecked() if self.shows_gaps and table.length else None
        if block is None or not np.isfinite(values := self.evaluate(block)).all():
            block = encoder.block()
            if not block.length:
                return np.full((table.length, self.width), np.nan), Counter(), 0
            values = self.evaluate(block)
        unseen: Unseen = Counter()
        if self.layout.levels and self.new_level is not None:
            unseen, strange = unseen_levels(self.layout, block)
            values[strange & (not self.new_level)] = np.nan
        if self.unseen and np.isnan(values).any():
            unseen.update(self.unseen(block))
        doubtful = int(np.count_nonzero(np.abs(values[:, -1]) > 1)) if self.doubt else 0
        values = values[:, :-1] if self.doubt else values
        return block.spread(self.finish(block, values) if self.finish else values), unseen, doubtful

    def each(
        self, source: Source, request: Request | None = None, present: Callable[[Table, Floats], Any] | None = None
    ) -> Iterator[Any]:
        """Each table's values, with NaN in the rows that have none, or what `present` makes of them."""

        def one(table: Table) -> tuple[Any, Unseen, int]:
            values, unseen, doubtful = self.of_table(table)
            return present(table, values) if present else values, unseen, doubtful

        unseen: Unseen = Counter()
        doubtful = 0
        for result, levels, rows in source.map(one, request or self.request):
            if levels:
                unseen.update(levels)
            doubtful += rows
            yield result
        report_unseen(unseen, self.new_level or "Rows with such a level get a missing prediction.")
        if doubtful:
            warn(self.doubt.format(doubtful))

    def array(self, new: Data, target: Values = None) -> Floats:
        """The values for rows from any source, whose columns are matched by name."""
        source = matched(new, self.layout.design, target)
        if source.length is None:
            return np.concatenate([np.empty((0, self.width)), *self.each(source)])
        out, start = np.empty((source.length, self.width)), 0
        for values in self.each(source):
            out[start : (start := start + len(values))] = values
        return out


def linear_predictor(layout: Layout, rule: Rule) -> Predictor:
    """The weighted sums of a rule. `layout` is for new rows."""
    matrix = rule.matrix if rule.probe is None else np.column_stack([rule.matrix, rule.probe])
    return Predictor(
        layout,
        partial(_weighted_sums, layout, layout.block_shift(rule.shift), matrix, rule.matrix.shape[1]),
        rule.matrix.shape[1],
        new_level="Such a level adds nothing to a prediction." * layout.design.penalised,  # no level is a baseline
        doubt=BROKEN_RELATION * (rule.probe is not None),
        shows_gaps=True,
    )


def _weighted_sums(layout: Layout, shift: Floats, matrix: Floats, outputs: int, block: Block) -> Floats:
    sums = block.times(shift, layout.for_block(matrix, block))
    if block.offset is not None:
        sums[:, :outputs] += block.offset[:, None]
    return sums


def squeezed(values: Floats) -> Floats:
    """A vector, if the matrix has one column."""
    return values[:, 0] if values.shape[1] == 1 else values
