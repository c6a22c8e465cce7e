"""Many targets in batches, since one scatter of them all would grow with the square of their number."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from itertools import pairwise
from typing import TypeVar

from leastwise.dataset.dataset import Census, Dataset
from leastwise.design.blocks import Block
from leastwise.design.design import Design
from leastwise.design.exact_terms import has_low_parts
from leastwise.moments.tally import ScatterPass, Tally
from leastwise.numerics.packing import Columns
from leastwise.numerics.threads import ordered_map
from leastwise.sources.source import Request
from leastwise.sources.table import Table

T = TypeVar("T")

_TARGETS = 128  # in a batch: fewer cost more in Python, and more in products that no fit uses
_TARGETS_WITH_LEVELS = 512  # each batch factors the levels again


@lru_cache(maxsize=4)
def _split(design: Design, count: int) -> dict[range, Design]:
    targets = design.formula.targets
    spans = (range(*ends) for ends in pairwise(len(targets) * i // count for i in range(count + 1)))
    return {s: replace(design, formula=replace(design.formula, targets=targets[s.start : s.stop])) for s in spans}


def narrowed(block: Block, targets: int, spans: Sequence[range]) -> list[Block]:
    """For each span of the block's targets, the block without the others."""
    panels = [panel[:, None] if panel.ndim == 1 else panel for panel in block.dense.panels]
    every = panels[-1][:, -targets:] if panels[-1].shape[1] >= targets else block.dense.last(targets)
    terms = block.dense.without_last(targets)
    return [replace(block, dense=Columns([*terms, every[:, s.start : s.stop]], block.length)) for s in spans]


def _on_narrowed(function: Callable[[Block], T], targets: int, span: range, block: Block) -> T:
    return function(narrowed(block, targets, [span])[0])


def _tallies(readers: dict[range, ScatterPass], targets: int, block: Block) -> list[Tally]:
    parts = zip(readers.values(), narrowed(block, targets, list(readers)), strict=True)
    return list(ordered_map(lambda pair: pair[0].of_block(pair[1]), parts))


def _merged(reader: ScatterPass, first: list[Tally], second: list[Tally]) -> list[Tally]:
    return list(map(reader.merge, first, second))


class TargetBatches:
    """A dataset for each batch. All have the same complete rows, and one pass reads the scatters of all."""

    def __init__(self, rows: Dataset, count: int) -> None:
        self.rows, self.designs = rows, _split(rows.design, count)
        self._tallies: dict[range, Tally] = {}
        self._extended = False

    @staticmethod
    def of(rows: Dataset) -> "TargetBatches | None":
        """None if one scatter serves as well."""
        design = rows.design
        targets = len(design.formula.targets)
        if targets <= 2 * _TARGETS or rows.has_scatter or has_low_parts(design):
            return None
        terms = len(design.dense_keys) - targets + len(design.sparse_terms)
        size = max(_TARGETS_WITH_LEVELS if design.coded_terms else _TARGETS, 2 * terms)
        return TargetBatches(rows, -(-targets // size)) if targets > 2 * size else None

    def each(self, solver: Callable[[Dataset], T]) -> list[T]:
        """Solve every batch from sums of one precision, so that their shifts and aliased columns agree."""
        found: list[T] = []
        for span in self.designs:
            extended = self._extended
            answer = solver(_Batch(self, span))
            if found and self._extended != extended:
                return self.each(solver)
            found.append(answer)
        return found

    def tally(self, reader: ScatterPass, span: range) -> Tally:
        if not self._tallies or reader.extended > self._extended:
            readers = {own: reader._replace(design=design) for own, design in self.designs.items()}
            read = partial(_tallies, readers, len(self.rows.design.formula.targets))
            self._tallies = dict(zip(readers, self.rows.reduce(read, partial(_merged, reader)), strict=True))
            self._extended = reader.extended
            self.rows.batch_scatters = [] if reader.folds else [own.scatters[0] for own in self._tallies.values()]
        return replace(self._tallies[span], dropped=self.rows.census.dropped)


class _Batch(Dataset):
    def __init__(self, batches: TargetBatches, span: range) -> None:
        super().__init__(batches.rows.source, batches.designs[span], quiet=True)
        self.batches, self.span, self.folds = batches, span, batches.rows.folds

    def _request(self, rows: int = 0) -> Request:
        return self.batches.rows._request(rows)

    def _on_tables(
        self, function: Callable[[Block], T], empty: bool = False
    ) -> Callable[[Table], tuple[T | None, Census | None]]:
        whole = self.batches.rows
        return whole._on_tables(partial(_on_narrowed, function, len(whole.design.formula.targets), self.span), empty)

    def _tally(self, reader: ScatterPass) -> Tally:
        return self.reduce(reader.of_block, reader.merge) if reader.change else self.batches.tally(reader, self.span)
