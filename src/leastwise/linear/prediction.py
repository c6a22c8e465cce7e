"""Applies a fit to rows, block by block: predictions, their intervals, and residuals."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from leastwise.data.blocks import Block
from leastwise.data.encoding import Encoder
from leastwise.data.formula import Factor
from leastwise.data.layout import Layout
from leastwise.data.new_rows import Unseen, report_unseen, unseen_levels
from leastwise.data.source import Request, Source
from leastwise.data.table import Table
from leastwise.errors import warn
from leastwise.linear.estimate import residuals
from leastwise.linear.solve import Solution
from leastwise.numerics.extended import Floats
from leastwise.numerics.product import product

_INVERSES: dict[str, tuple[float, float]] = {  # y = exp(factor * value) - offset
    "log": (1.0, 0.0),
    "log2": (float(np.log(2)), 0.0),
    "log10": (float(np.log(10)), 0.0),
    "log1p": (1.0, 1.0),
}


class Logarithm(NamedTuple):
    """A target that is the logarithm of something."""

    factor: float
    offset: float

    @staticmethod
    def of(target: Factor) -> "Logarithm | None":
        node = target.node
        if node.kind == "call" and node.value in _INVERSES and len(node.args) == 1:
            return Logarithm(*_INVERSES[node.value])
        return None

    def undo(self, values: Floats, smearing: float = 1.0) -> Floats:
        with np.errstate(over="ignore"):
            return np.exp(self.factor * values) * smearing - self.offset


def smearing(source: Source, layout: Layout, solution: Solution) -> Floats:
    """Duan's factor for each logarithmic target, the mean of its exponentiated residuals; NaN for the others."""
    logarithms = list(map(Logarithm.of, layout.design.formula.targets))
    if not (any(logarithms) and source.repeatable):
        return np.array([np.nan] * len(logarithms))
    factors = np.array([logarithm.factor if logarithm else np.nan for logarithm in logarithms])

    def total(table: Table) -> Floats:
        block = Encoder(layout.design, table).block()
        scale = np.ones(block.length) if block.scale is None else block.scale
        with np.errstate(over="ignore"):
            return np.r_[scale.sum(), scale @ np.exp(factors * residuals(layout, solution, block))]

    sums = source.reduce(total, layout.design.request)
    assert sums is not None
    return sums[1:] / sums[0]


class Rule(NamedTuple):
    """Predictions are (columns - shift) @ matrix. Only dense columns are shifted, and only with an intercept."""

    shift: Floats
    matrix: Floats
    probe: Floats | None = None  # where terms are aliased: see `Solution.probe`

    @staticmethod
    def of(solution: Solution) -> "Rule":
        return Rule(solution.shift, solution.centred[0], solution.probe if solution.aliased.any() else None)

    @staticmethod
    def about(means: Floats, matrix: Floats, layout: Layout | None) -> "Rule":
        """From coefficients for columns that are all shifted. Without a layout, none stays so."""
        dense = np.zeros(len(means) + 1, bool)
        if layout:
            dense[layout.dense] = True
        shift, matrix = means * dense[:-1], matrix.copy()
        matrix[0] -= (means - shift) @ matrix
        return Rule(shift, matrix)

    def unshifted(self, intercept: bool) -> Floats:
        coef = self.matrix + 0.0
        coef[0] -= self.shift @ self.matrix * intercept
        return coef


def squeezed(values: Floats) -> Floats:
    return values[:, 0] if values.shape[1] == 1 else values


Finish = Callable[[Block, Floats], Floats]


def misses(layout: Layout, solution: Solution, block: Block, fitted: Floats) -> Floats:
    """The residuals of the rows that have a prediction."""
    return np.where(np.isnan(fitted), np.nan, residuals(layout, solution, block))


def apply(
    source: Source,
    layout: Layout,
    rule: Rule,
    finish: Finish | None = None,
    request: Request | None = None,
    present: Callable[[Table, Floats], Any] | None = None,
) -> Iterator[Any]:
    """Each table's predictions, with a column for each target, and NaN in the rows that have none.

    `finish` turns those of a block into other columns, and `present` makes something else of those of a table.
    """
    shift, targets, deficient = layout.block_shift(rule.shift), rule.matrix.shape[1], rule.probe is not None
    matrix = rule.matrix if rule.probe is None else np.column_stack([rule.matrix, rule.probe])
    lenient = layout.design.penalised  # no level is a baseline, so a new one can add nothing

    def predict(block: Block) -> Floats:
        return product(block.dense, block.sparse, shift, layout.for_block(matrix, block))

    def one(table: Table) -> tuple[Any, Unseen, int]:
        encoder = Encoder(layout.design, table)
        block = encoder.unchecked()
        if block is None or not np.isfinite(values := predict(block)).all():
            block = encoder.block()
            values = predict(block)
        unseen: Unseen = Counter()
        if layout.levels:
            unseen, strange = unseen_levels(layout, encoder, block)
            values[strange & (not lenient)] = np.nan
        doubtful = np.count_nonzero(np.abs(values[:, targets]) > 1) if deficient else 0
        values = block.spread(finish(block, values[:, :targets]) if finish else values[:, :targets])
        return present(table, values) if present else values, unseen, int(doubtful)

    unseen: Unseen = Counter()
    doubtful = 0
    for result, levels, rows in source.map(one, request or layout.design.request):
        if levels:
            unseen.update(levels)
        doubtful += rows
        yield result
    report_unseen(
        unseen,
        "Such a level adds nothing to a prediction." if lenient else "Rows with such a level get a missing prediction.",
    )
    if doubtful:
        warn(
            f"{doubtful:,} of the new rows break a relation that held among the fit's columns and made terms "
            "aliased. Their predictions take those terms as zero, which is an arbitrary choice."
        )


def collect(parts: Iterator[Floats], length: int | None, width: int) -> Floats:
    """The blocks' values as one array."""
    if length is None:
        return np.concatenate([np.empty((0, width)), *parts])
    out, start = np.empty((length, width)), 0
    for values in parts:
        out[start : start + len(values)] = values
        start += len(values)
    return out
