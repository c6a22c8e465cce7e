"""`Whitening`: dense, orthonormal coordinates for a design, in which robust fits take their steps."""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np

from leastwise.dataset.dataset import Dataset
from leastwise.design.blocks import Block
from leastwise.design.layout import Layout
from leastwise.errors import DataError, LimitError
from leastwise.numerics.extended import ROUNDING, Floats
from leastwise.solvers.least_squares import Solution, Whitener, solve

T = TypeVar("T")
MOST_COLUMNS = 2_000
_BLOCK_VALUES = 4_000_000  # in the whitened rows of one block


class Whitening(NamedTuple):
    """A *line* is a coefficient for each shifted column. A *step* moves it, and is in whitened coordinates.

    Residuals always come from the line and the rows as given. So a gross outlier, which drags least squares far away,
    leaves no rounding behind once the line has come back.
    """

    layout: Layout
    shift: Floats
    root: Floats  # the shifted rows times this have a weighted mean square of one in every direction
    offset: Floats  # the intercept's row of `root` for unshifted columns; empty without an intercept
    spreads: Floats  # each shifted column's typical size

    @staticmethod
    def of(rows: Dataset) -> tuple["Whitening", Solution]:
        """With the least-squares fit, which also says which columns are aliased."""
        layout, weight = rows.layout, rows.census.weight
        if layout.size > MOST_COLUMNS:
            raise LimitError(
                f"The model has {layout.size:,} columns, and a robust fit takes at most {MOST_COLUMNS:,}. "
                "Use fewer terms, or merge rare levels."
            )
        solution = rows.solved(lambda scatter: solve(scatter, layout))
        if not solution.whitener.rank:
            raise DataError("Every column of the model is zero, so there is nothing to estimate. Keep the intercept.")
        scaled = np.eye(solution.whitener.rank) * math.sqrt(weight)
        offset = solution.whitener.unshifted().times(scaled)[0] if layout.intercept else np.empty(0)
        spreads = np.sqrt(np.abs(solution.variation) / weight)
        spreads[: layout.intercept] = 1.0
        return Whitening(layout, solution.shift, solution.whitener.times(scaled), offset, spreads), solution

    @property
    def rank(self) -> int:
        return int(self.root.shape[1])

    def turned(self, matrix: Floats) -> "Whitening":
        """With its whitened rows times a matrix."""
        return self._replace(root=self.root @ matrix, offset=self.offset @ matrix if len(self.offset) else self.offset)

    def whitener(self) -> Whitener:
        return Whitener(self.root, offset=self.offset)

    def moved(self, line: Floats, step: Floats) -> Floats:
        return line + self.root @ step

    def rounding(self, line: Floats) -> float:
        """What rounding may leave in the residual of a typical row that lies on the line."""
        return 4 * ROUNDING * float(np.abs(line) @ self.spreads)

    def residuals(self, line: Floats, block: Block) -> Floats:
        shift, matrix = self.layout.block_shift(self.shift), self.layout.for_block(-line[:, None], block)
        target = block.dense.width - 1
        shift[target], matrix[target] = -matrix[0, 0], 1.0  # the intercept goes first, or a large one would cancel
        matrix[0] = 0.0
        return block.times(shift, matrix)[:, 0]

    def rows(self, block: Block) -> Floats:
        """Whitened, and without their weights."""
        return block.times(self.layout.block_shift(self.shift), self.layout.for_block(self.root, block))

    def total(self, rows: Dataset, function: Callable[[Block], T]) -> T:
        """The sum of a function over blocks that are short enough to be whitened."""
        length = _BLOCK_VALUES // self.rank
        return rows.reduce(function, rows=length if length < rows.census.rows else 0)


def target_resolution(rows: Dataset) -> float:
    """A residual below this is nothing even beside the smallest target. It serves where the line itself is zero."""
    return ROUNDING * rows.reduce(_smallest_target, min)


def _smallest_target(block: Block) -> float:
    sizes = np.abs(block.dense.last(1))
    return float(sizes.min(where=sizes > 0, initial=np.inf))
