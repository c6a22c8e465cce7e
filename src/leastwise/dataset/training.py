"""What a model records of the rows that it was fitted to, and the warning that many were lost."""

from collections.abc import Collection
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np

from leastwise.design.blocks import Block, Dropped
from leastwise.design.design import Design, Key
from leastwise.design.saved import DroppedCodec
from leastwise.errors import warn
from leastwise.moments.scatter import Scatter
from leastwise.store.fields import UNSAVED

_WORRYING_LOSS = 0.05


def warn_of_loss(design: Design, dropped: Dropped, n: int, kept_mean: float | None = None) -> None:
    """`kept_mean` is the first target's, if that is a number."""
    if dropped.rows <= _WORRYING_LOSS * (n + dropped.rows):
        return None
    message = f"{dropped.rows:,} of {n + dropped.rows:,} rows ({dropped.rows / (n + dropped.rows):.0%}) were dropped"
    message += f" for missing values: {dropped.explained()}."
    if kept_mean is not None:
        message += f" The mean of {design.formula.targets[0].name} is {kept_mean:.4g} in the rows kept"
        if not dropped.target_count:
            return warn(f"{message}, and unknown in the others.")
        message += f" and {dropped.target_sum / dropped.target_count:.4g} in those dropped."
    return warn(f'{message} To keep them, leave out those columns or use missing="indicator" (--missing indicator).')


class Training(NamedTuple):
    n: int  # observations used, with counts
    dropped: Annotated[Dropped, DroppedCodec()]
    notes: tuple[str, ...]  # what the reader decided that the user should know
    inputs: Annotated[tuple[Path, ...], UNSAVED] = ()  # the files that were read, which `save` will not overwrite


class Census(NamedTuple):
    """What the first pass counts, whatever else it does."""

    rows: int
    n: int  # the same, with counts
    dropped: Dropped
    keys: Collection[Key]  # of the columns of levels that occur
    weight: float  # the total of weights times counts
    target_sum: float  # of the first target, times those

    @staticmethod
    def of_block(design: Design, block: Block) -> "Census":
        n = block.length if block.counts is None else int(block.counts.sum())
        scale, total = block.scale, 0.0
        if design.formula.targets and not design.labelled:
            target = block.select(block.factors.numbers(design.formula.targets[0]))
            with np.errstate(all="ignore"):
                total = float(target.sum() if scale is None else scale @ target)
        return Census(block.length, n, block.dropped, block.keys, n if scale is None else float(scale.sum()), total)

    @staticmethod
    def of_scatter(design: Design, scatter: Scatter, dropped: Dropped) -> "Census":
        first = len(scatter.shift) - len(design.formula.targets)
        mean = float(scatter.means()[first]) if dropped.rows and design.formula.targets else 0.0
        return Census(scatter.rows, scatter.n, dropped, scatter.keys, scatter.weight, mean * scatter.weight)

    def plus(self, other: "Census") -> "Census":
        sums = self.weight + other.weight, self.target_sum + other.target_sum
        keys = {*self.keys, *other.keys}
        return Census(self.rows + other.rows, self.n + other.n, self.dropped + other.dropped, keys, *sums)
