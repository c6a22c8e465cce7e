"""The pass that reads rows into scatters: one of all the rows, or one for each fold."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from leastwise.design.blocks import NOTHING_DROPPED, Block, Dropped
from leastwise.design.design import Design
from leastwise.design.encoder import Encoder
from leastwise.design.folds import Folds
from leastwise.design.levels import levels_in, too_many_levels
from leastwise.errors import DataError, LimitError, excerpt
from leastwise.moments.scatter import Scatter
from leastwise.numerics.regression import LARGEST, SMALLEST
from leastwise.sources.table import MAX_COLUMNS, Table


@dataclass(slots=True)
class Tally:
    """What a pass has made of some rows."""

    scatters: dict[int, Scatter]  # by fold, or under 0 without folds; empty if no row was kept
    dropped: Dropped = NOTHING_DROPPED
    too_wide: bool = False  # there were more columns than a scatter may have, so it has none


class ScatterPass(NamedTuple):
    """How to read the rows. It pickles, and its methods are pure."""

    design: Design
    extended: bool
    folds: Folds | None = None
    skip_target_products: bool = False  # leave out the products of one target with another, which a fit never uses
    change: Callable[[Block], Block] | None = None  # applied to each block before it is multiplied
    refuse_wide: bool = True  # otherwise too many levels are no error, and give a tally that is `too_wide`

    def of_table(self, table: Table) -> tuple[Block, Tally]:
        """Most blocks have no gaps, and a gap shows in the sums. So they are searched only if those are not finite."""
        encoder = Encoder(self.design, table, limited=self.refuse_wide)
        block = None if self.change or not table.length else encoder.unchecked()
        if block and (tally := self._attempt(with_folds(block, self.design, self.folds))):
            return block, tally
        block = with_folds(encoder.block(), self.design, self.folds)
        return block, self.of_block(block)

    def of_block(self, block: Block) -> Tally:
        if not block.length:
            return Tally({}, block.dropped)
        if not self.refuse_wide and len(block.keys) > MAX_COLUMNS:
            return Tally({}, too_wide=True)
        if tally := self._attempt(self.change(block) if self.change else block):
            return tally
        raise out_of_range("a column or of the weights")

    def _attempt(self, block: Block) -> Tally | None:
        """None if a sum is not finite."""
        skipped, scatters = len(self.design.formula.targets) * self.skip_target_products, {}
        for fold, part in _by_fold(block) if self.folds else [(0, block)]:
            if (scatter := Scatter.of(part, self.design.dense_keys, self.extended, skipped)) is None:
                return None
            scatters[fold] = scatter
        return Tally(scatters, block.dropped)

    def merge(self, first: Tally, second: Tally) -> Tally:
        ours = first.scatters
        both = ours | {fold: ours[fold] + own if fold in ours else own for fold, own in second.scatters.items()}
        if first.too_wide or second.too_wide or not all(map(self.has_room, both.values())):
            return Tally({}, too_wide=True)
        return Tally(both, first.dropped + second.dropped)

    def has_room(self, scatter: Scatter) -> bool:
        """Whether its columns are within the limit."""
        design = self.design
        if len(scatter.keys) <= MAX_COLUMNS + len(design.coded_terms) + len(design.formula.targets) + 1:
            return True
        if self.refuse_wide:
            seen = {factor: len(labels) for factor, labels in levels_in(design, scatter.keys).items()}
            raise too_many_levels(design, seen, scatter.rows)
        return False


def with_folds(block: Block, design: Design, folds: Folds | None) -> Block:
    if folds:
        block.folds = folds.of_rows(design, block)
    return block


def _by_fold(block: Block) -> Iterator[tuple[int, Block]]:
    assert block.folds is not None
    folds = block.folds.astype(np.int16)
    for fold, rows in enumerate(np.split(np.argsort(folds, kind="stable"), np.bincount(folds).cumsum()[:-1])):
        if len(rows):
            yield fold, block.take(rows)


def check_width(design: Design, scatter: Scatter) -> None:
    ScatterPass(design, True).has_room(scatter)


def out_of_range(name: str) -> LimitError:
    return LimitError(f"The values of {name} lie outside {SMALLEST:g} to {LARGEST:g} in size. Change their units.")


def no_rows(design: Design, dropped: Dropped) -> DataError:
    """Why there is nothing to fit."""
    if dropped.rows:
        return DataError(
            f"No row is left: all {dropped.rows:,} have a missing value ({dropped.explained()}). "
            'Leave out those columns, or use missing="indicator" (--missing indicator).'
        )
    if dropped.weightless:
        return DataError("No row is left: every weight or count is zero.")
    if design.where:
        return DataError(f"No row is left: where={excerpt(design.where)} is true of none. Check its values.")
    return DataError("The table is empty: it has no rows.")
