"""Leaves out the rows that a fixed effect would fit exactly, such as those of a level whose counts are all zero."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from leastwise.dataset.cache import CachedDataset
from leastwise.dataset.dataset import Dataset
from leastwise.dataset.remade import Remade
from leastwise.design.blocks import Block, Mask
from leastwise.design.design import Design, term_name
from leastwise.design.ids import Codes, LevelIndex, level_codes
from leastwise.errors import DataError, listing
from leastwise.models.glm.targets import trials_of
from leastwise.numerics.extended import Floats
from leastwise.solvers.deviance import Deviance, total
from leastwise.solvers.whitened import Summaries


def _only(keep: Callable[[Block], Mask], block: Block) -> Block | None:
    kept = keep(block)
    return block if kept.all() else block.take(np.flatnonzero(kept)) if kept.any() else None


def _sizes(block: Block) -> Floats:
    ones = np.ones(block.length)
    return np.array([block.length, total(block.counts, ones), total(block.scale, ones)])


def filtered(rows: Dataset, keep: Callable[[Block], Mask]) -> Dataset:
    """The rows that pass a test: written out once if they are in memory, and otherwise tested on each pass."""
    kept: Dataset = Remade(rows, partial(_only, keep))
    if (sizes := kept.reduce(_sizes)) is None:
        raise DataError(
            f"No row is left: in every level of {listing(map(term_name, rows.design.formula.absorbed))}, the rows are "
            "alone or all at one end of the target's range. Leave out a fixed effect that identifies the rows."
        )
    counted: dict[str, Any] = {"rows": int(sizes[0]), "n": int(sizes[1]), "weight": float(sizes[2])}
    if isinstance(rows, CachedDataset) and rows.source.in_memory:
        return rows.holding(list(kept.map(lambda block: block)), **counted)
    return Remade(rows, partial(_only, keep), **counted)


def _levels(design: Design, block: Block) -> list[LevelIndex]:
    indexes = [LevelIndex(len(term)) for term in design.formula.absorbed]
    for index, term in zip(indexes, design.formula.absorbed, strict=True):
        index.add([block.levels[factor] for factor in term])
    return indexes


def _joined(first: list[LevelIndex], second: list[LevelIndex]) -> list[LevelIndex]:
    first = deepcopy(first)
    for ours, theirs in zip(first, second, strict=True):
        ours.add(theirs.columns())
    return first


class Informative(NamedTuple):
    """The levels whose rows say something of the coefficients. It pickles."""

    loss: Deviance
    indexes: list[LevelIndex]
    alive: list[Mask]

    def _codes(self, block: Block) -> tuple[list[Codes], Mask]:
        codes = level_codes(self.indexes, self.loss.design.formula.absorbed, block.levels)
        return codes, np.logical_and.reduce([alive.take(own) for alive, own in zip(self.alive, codes, strict=True)])

    def keeps(self, block: Block) -> Mask:
        return self._codes(block)[1]

    def tally(self, block: Block) -> Summaries:
        """For each effect and level, of the rows still kept: their count, their trials, and those of each outcome."""
        (codes, kept), outcomes = self._codes(block), self.loss.outcomes(block)
        counts = kept * (1.0 if block.counts is None else block.counts)
        by = counts, counts * trials_of(self.loss.design, block), counts * outcomes[:, 0], counts * outcomes[:, 1]
        return Summaries(
            np.array([np.bincount(own, values, len(alive)) for values in by])
            for own, alive in zip(codes, self.alive, strict=True)
        )


def informative_rows(rows: Dataset, loss: Deviance) -> tuple[Dataset, int, Floats]:
    """Without levels that lack an outcome, and without singletons; each removal may make more of both.

    Also the number of singletons, and each effect's mean number of observations in a level.
    """
    indexes = rows.reduce(partial(_levels, rows.design), _joined)
    levels, singletons = Informative(loss, indexes, [np.ones(len(index), bool) for index in indexes]), 0
    tallies = rows.reduce(levels.tally)
    while True:
        lacking = [(own[0] > 0) & ~own[2:].all(axis=0) for own in tallies]
        singly = not any(own.any() for own in lacking)
        gone = [own[0] == 1 for own in tallies] if singly else lacking
        if not any(own.any() for own in gone):
            break
        levels = levels._replace(alive=[alive & ~own for alive, own in zip(levels.alive, gone, strict=True)])
        before, tallies = tallies[0][0].sum(), rows.reduce(levels.tally)
        singletons += int(before - tallies[0][0].sum()) * singly
    kept = rows if all(alive.all() for alive in levels.alive) else filtered(rows, levels.keeps)
    return kept, singletons, np.array([own[1].sum() / np.count_nonzero(own[0]) for own in tallies])
