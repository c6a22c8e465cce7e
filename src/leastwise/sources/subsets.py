"""A source less some of its rows."""

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from leastwise.sources.source import Mark, Request, Source
from leastwise.sources.table import Levels, Table

T = TypeVar("T")
Keep = Callable[[Table], NDArray[np.bool_]]  # which of a table's rows stay


class SubsetTable(Table):
    def __init__(self, table: Table, rows: NDArray[np.int64], start: int) -> None:
        self.table, self.rows, self.start, self.length = table, rows, start, len(rows)

    def numbers(self, name: str) -> NDArray[Any]:
        return self.table.numbers(name)[self.rows]

    def levels(self, name: str) -> Levels:
        codes, labels = self.table.levels(name)
        return Levels(codes[self.rows], labels)

    def panels(self, names: Sequence[str]) -> list[NDArray[Any]]:
        return [
            panel.take(self.rows, 0) if panel.flags.c_contiguous else panel[self.rows]
            for panel in self.table.panels(names)
        ]

    def compressed(self, names: Sequence[str]) -> Any:
        return self.table.compressed(names)[self.rows]

    def positions(self) -> NDArray[np.int64]:
        return self.table.positions()[self.rows]

    def where(self, row: int) -> str:
        return self.table.where(int(self.rows[row]))


def _narrowed(keep: Keep, table: Table, start: int) -> Table:
    kept = keep(table)
    return table if start == table.start and kept.all() else SubsetTable(table, np.flatnonzero(kept), start)


class Subset(Source):
    """The rows that pass a test. `Table.start` counts those rows alone, and `Table.positions` those of the input."""

    def __init__(self, base: Source, keep: Keep, reads: Request) -> None:
        """`reads` is what `keep` needs of each table."""
        self.base, self.keep, self.reads = base, keep, reads
        self.schema, self.in_memory, self.positional = base.schema, base.in_memory, base.positional
        self.paths, self.distributed, self.repeatable = base.paths, base.distributed, base.repeatable

    @property
    def notes(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.base.notes

    @property
    def most_rows(self) -> int | None:
        return self.base.most_rows

    def marks(self) -> Sequence[Mark]:
        return self.base.marks()

    def _widened(self, request: Request) -> Request:
        both = request, self.reads
        columns = tuple(dict.fromkeys(name for one in both for name in one.columns))
        numeric = {name for one in both for name in one.columns if name not in one.labels}
        return Request(columns, frozenset(columns) - numeric, request.rows, request.positions or self.reads.positions)

    def tables(self, request: Request) -> Iterator[Table]:
        start = 0
        for whole in self.base.tables(self._widened(request)):
            yield (table := _narrowed(self.keep, whole, start))
            start += table.length

    def _on_base(self, function: Callable[[Table], T], request: Request) -> Callable[[Table], T]:
        """The function as the base can run it, on any thread or worker. Numbering the rows there takes a count."""
        keep, starts, total = self.keep, {}, 0
        if request.positions:
            for start, kept in self.base.map(lambda table: (table.start, keep(table).sum()), self._widened(request)):
                starts[start], total = total, total + int(kept)
        return lambda table: function(_narrowed(keep, table, starts.get(table.start, table.start)))

    def map(self, function: Callable[[Table], T], request: Request) -> Iterator[T]:
        if request.positions and not self.distributed:
            return super().map(function, request)
        return self.base.map(self._on_base(function, request), self._widened(request))

    def reduce(
        self, function: Callable[[Table], T], request: Request, merge: Callable[[T, T], T] = operator.add
    ) -> T | None:
        if request.positions and not self.distributed:
            return super().reduce(function, request, merge)
        return self.base.reduce(self._on_base(function, request), self._widened(request), merge)
