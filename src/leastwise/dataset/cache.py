"""Keeps the blocks of a first pass, for methods that take many passes."""

import operator
import pickle
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from functools import partial
from itertools import chain
from typing import IO, Any, TypeVar

import numpy as np

from leastwise.dataset.dataset import Dataset
from leastwise.design.blocks import Block
from leastwise.errors import DataError
from leastwise.moments.tally import ScatterPass, Tally
from leastwise.numerics.threads import ordered_map
from leastwise.sources.source import Request, Source, merge_in_order, skipping_none, tracked
from leastwise.sources.table import Table

T = TypeVar("T")
Change = Callable[[Block], Block]
MOST_BYTES = 1 << 28  # of blocks from a file or a stream that stay in memory; the rest go to a temporary file


@contextmanager
def cached(rows: Dataset, change: Change | None = None) -> Iterator[Dataset]:
    """The same rows, read once for their scatter and then kept: on Dask's workers, if they read them.

    `change` sees each block while that still has its table. It may refuse the block, or give another in its place.
    """
    kept = CachedDataset(rows.source, rows.design, quiet=rows.quiet)
    kept.folds, kept.change = rows.folds, change
    try:
        kept.scatter()
        yield kept
    finally:
        kept.parts = None  # which frees the workers' memory
        if kept.file:
            kept.file.close()


def _first_look(reader: ScatterPass, change: Change | None, table: Table) -> tuple[Block, Tally]:
    block, tally = reader.of_table(table)
    if change and block.length and (changed := change(block)) is not block:
        block, tally = changed, reader.of_block(changed)
    return block.detached(), tally


def _on_part(function: Callable[[Block], T], rows: int, part: Any) -> list[T]:
    """`part` is what `_first_look` gave."""
    return [function(block) for block in _cut(part[0], rows) if block.length]


def _merged_on_part(function: Callable[[Block], T], merge: Callable[[T, T], T], rows: int, part: Any) -> T | None:
    return merge_in_order(_on_part(function, rows, part), merge)


class CachedDataset(Dataset):
    """Its blocks have no tables."""

    blocks: Sequence[Block] = ()
    change: Change | None = None
    parts: Source | None = None  # the blocks and their tallies, where workers hold them
    spilled = 0
    file: IO[bytes] | None = None  # private and temporary: only what this object pickled is unpickled

    def holding(self, blocks: Sequence[Block], **counted: Any) -> "CachedDataset":
        """With other blocks, such as a sample, in the place of its own. `counted` corrects the census."""
        other = copy(self)
        other._census = self.census._replace(**counted)
        other.blocks, other.spilled, other.file, other.parts = blocks, 0, None, None
        return other

    def _tally(self, reader: ScatterPass) -> Tally:
        if self.blocks or self.spilled or self.parts:
            return self.reduce(reader.of_block, reader.merge)
        look = partial(_first_look, reader, self.change)
        self.parts = self.source.persisted(look, self._request())
        if self.parts:
            return self.parts.reduce(operator.itemgetter(1), Request(()), reader.merge) or Tally({})  # type: ignore[arg-type]
        if table := self.source.lone_table(self._request()):  # spares small fits the machinery
            block, tally = look(table)
            self.blocks = [block][: block.length]
            return tally
        blocks, size = [], 0

        def tallies() -> Iterator[Tally]:
            nonlocal size
            for block, tally in self.source.map(look, self._request()):
                if block.length:
                    size += 0 if self.source.in_memory else _size(block)
                    blocks.append(block) if size <= MOST_BYTES else self._spill(block)
                yield tally

        self.blocks = blocks
        return merge_in_order(tallies(), reader.merge) or Tally({})

    def _spill(self, block: Block) -> None:
        try:
            self.file = self.file or tempfile.TemporaryFile(buffering=0)  # noqa: SIM115  # closed by `cached`
            with open(self.file.fileno(), "wb", closefd=False) as buffered:
                pickle.dump(block, buffered, 5)
            self.spilled += 1
        except OSError as error:
            raise DataError(
                f"Cannot keep the rows between passes: {error.strerror}. Point TMPDIR to a larger disk."
            ) from error

    def _kept(self) -> Iterator[Block]:
        yield from self.blocks
        if self.file:
            with open(self.file.fileno(), "rb", closefd=False) as buffered:
                buffered.seek(0)
                yield from (pickle.load(buffered) for _ in range(self.spilled))

    def map(self, function: Callable[[Block], T], *, rows: int = 0, empty: bool = False) -> Iterator[T]:
        assert not empty, "blocks without rows are not kept"
        if self.parts:
            return chain.from_iterable(self.parts.map(partial(_on_part, function, rows), Request(())))
        count = len(self.blocks) + self.spilled
        blocks = tracked(enumerate(self._kept(), 1), lambda item: item[0] / count)
        return ordered_map(function, (part for _, block in blocks for part in _cut(block, rows)))

    def reduce(self, function: Callable[[Block], T], merge: Callable[[T, T], T] = operator.add, *, rows: int = 0) -> T:
        if len(self.blocks) == 1 and not self.file and not rows:
            return function(self.blocks[0])
        if self.parts:
            total = self.parts.reduce(
                partial(_merged_on_part, function, merge, rows), Request(()), skipping_none(merge)
            )
        else:
            total = merge_in_order(self.map(function, rows=rows), merge)
        assert total is not None
        return total


def _size(block: Block) -> int:
    return 8 * block.length * (block.dense.width + 3) + (12 * len(block.sparse.values) if block.sparse else 0)


def _cut(block: Block, rows: int) -> Iterator[Block]:
    """In pieces of at most so many rows, or whole for zero."""
    if not rows or block.length <= rows:
        yield block
    else:
        yield from (block.take(np.arange(at, min(at + rows, block.length))) for at in range(0, block.length, rows))
