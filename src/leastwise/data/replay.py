"""Keeps what a first pass made of each block, for methods that take many passes."""

import operator
import pickle
import tempfile
from collections.abc import Callable, Iterator
from typing import IO, Any, Generic, TypeVar

from leastwise.data.progress import tracked
from leastwise.data.source import Request, Source, merge_in_order, skipping_none
from leastwise.data.table import Table
from leastwise.errors import DataError
from leastwise.numerics.threads import ordered_map

B = TypeVar("B")
T = TypeVar("T")

MOST_BYTES = 1 << 28  # of blocks from a file or a stream that stay in memory; the rest go to a temporary file


class Replay(Generic[B]):
    """A context manager. On a cluster nothing is kept, and each pass encodes the rows again on the workers."""

    def __init__(self, source: Source, request: Request, encode: Callable[[Table], B | None]) -> None:
        self.source, self.request, self.encode = source, request, encode
        self.kept: list[B] = []
        self.spilled = 0
        self.file: IO[bytes] | None = None  # private and temporary: only what this object pickled is unpickled

    @staticmethod
    def of(items: list[B]) -> "Replay[B]":
        replay: Replay[B] = Replay(_NOWHERE, Request(()), lambda _: None)
        replay.kept = items
        return replay

    def __enter__(self) -> "Replay[B]":
        return self

    def __exit__(self, *_: object) -> None:
        if self.file:
            self.file.close()

    def record(
        self, first: Callable[[Table], tuple[B | None, T]], size: Callable[[B], int], merge: Callable[[T, T], T]
    ) -> T | None:
        """The first pass. `first` gives what `encode` would, and a summary; those are merged."""
        if self.source.distributed:
            return self.source.reduce(lambda table: first(table)[1], self.request, merge)

        def summaries() -> Iterator[T]:
            held = 0
            for item, summary in self.source.map(first, self.request):
                if item is not None:
                    held += 0 if self.source.in_memory else size(item)
                    self.kept.append(item) if held <= MOST_BYTES else self._spill(item)
                yield summary

        return merge_in_order(summaries(), merge)

    def _spill(self, item: B) -> None:
        try:
            self.file = self.file or tempfile.TemporaryFile(buffering=0)  # noqa: SIM115  # closed by __exit__
            with open(self.file.fileno(), "wb", closefd=False) as buffered:
                pickle.dump(item, buffered, 5)
            self.spilled += 1
        except OSError as error:
            raise DataError(
                f"Cannot keep the rows between passes: {error.strerror}. Point TMPDIR to a larger disk."
            ) from error

    def _items(self) -> Iterator[tuple[int, Any]]:
        yield from enumerate(self.kept)
        if self.file:
            with open(self.file.fileno(), "rb", closefd=False) as buffered:
                buffered.seek(0)
                for index in range(self.spilled):
                    yield len(self.kept) + index, pickle.load(buffered)

    def reduce(self, function: Callable[[B], T], merge: Callable[[T, T], T] = operator.add) -> T:
        if len(self.kept) == 1 and not self.file:
            return function(self.kept[0])
        if self.source.distributed:
            encode = self.encode
            total: Any

            def one(table: Table) -> Any:
                return None if (item := encode(table)) is None else function(item)

            total = self.source.reduce(one, self.request, skipping_none(merge))
        else:
            count = len(self.kept) + self.spilled
            items = tracked(self._items(), lambda item: (item[0] + 1) / count)
            total = merge_in_order(ordered_map(lambda item: function(item[1]), items), merge)
        assert total is not None
        return total


class _Nowhere(Source):
    def tables(self, request: Request) -> Iterator[Table]:
        return iter(())


_NOWHERE = _Nowhere()
