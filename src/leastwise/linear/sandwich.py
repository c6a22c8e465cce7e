"""What all robust covariances share: their form, and the pass over the rows that gives it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from leastwise.data.blocks import Block
from leastwise.data.encoding import Encoder
from leastwise.data.layout import Layout
from leastwise.data.source import Source, skipping_none
from leastwise.data.table import Table
from leastwise.linear.estimate import residuals
from leastwise.linear.solve import Solution
from leastwise.linear.whitened import Parts, Rows, whitened
from leastwise.numerics.extended import Floats

BLIND = 1e-12  # an estimate with more than this share in a blind direction has no standard error
NO_VARIANCE = 1e-22  # of the classical variance: what the residuals' rounding leaves where the scores cancel
MOST_VALUES = 8_000_000  # in a block's whitened rows, which are dense even if the design is sparse

_CACHED_VALUES = 400_000  # the whitened rows are written out, so they should stay in cache


class Sandwich(NamedTuple):
    """For each target, the covariance of the coefficients is T meat T', with T the whitener."""

    meat: Floats
    blind: Floats  # a column for each direction in which the residuals can show no variance
    label: str
    freedom: int  # of the t and F tests

    @staticmethod
    def of(meats: list[Floats], label: str, freedom: int, blind: list[Floats] | None = None) -> "Sandwich":
        """From a matrix for each target, and blocks of blind rows."""
        directions = np.concatenate([np.empty((0, len(meats[0]))), *(blind or ())]).T.copy()
        return Sandwich(np.array(meats) if len(meats) > 1 else meats[0][None], directions, label, freedom)


def over_rows(
    source: Source,
    layout: Layout,
    solution: Solution,
    summarise: Callable[[Encoder, Block, Rows, Floats], Parts],
    wanted_rows: int = 0,
) -> Parts:
    """Merge the summaries of each block's whitened rows and residuals (a row for each target), both weighted."""
    design = layout.design

    def one(table: Table) -> Parts | None:
        encoder = Encoder(design, table)
        block = encoder.block()
        if not block.length:
            return None
        errors = residuals(layout, solution, block).T
        errors = errors if block.weights is None else errors * np.sqrt(block.weights)
        return summarise(encoder, block, whitened(layout, solution, block), errors)

    width = len(solution.pivots) + 1
    rows = max(2048, _CACHED_VALUES // width, min(max(wanted_rows, 8 * len(layout.keys)), MOST_VALUES // width))
    total = source.reduce(one, design.request._replace(rows=rows), skipping_none())
    assert total is not None
    return total
