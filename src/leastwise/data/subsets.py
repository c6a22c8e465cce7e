"""A source less some of its rows."""

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from leastwise.data.source import Request, Source
from leastwise.data.table import Levels, Table

T = TypeVar("T")

Keep = Callable[[NDArray[np.int64]], NDArray[np.bool_]]  # from positions in the input


class SubsetTable(Table):
    def __init__(self, table: Table, rows: NDArray[np.int64]) -> None:
        self.table, self.rows, self.start, self.length = table, rows, table.start, len(rows)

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

    def where(self, row: int) -> str:
        return self.table.where(int(self.rows[row]))


def _narrowed(keep: Keep, table: Table) -> Table:
    kept = keep(np.arange(table.start, table.start + table.length))
    return table if kept.all() else SubsetTable(table, np.flatnonzero(kept))


class Subset(Source):
    """Its rows have no positions of their own, so it serves only passes that need none."""

    def __init__(self, base: Source, keep: Keep) -> None:
        self.base, self.narrow = base, partial(_narrowed, keep)
        self.schema, self.in_memory, self.positional = base.schema, base.in_memory, base.positional
        self.paths, self.notes, self.distributed = base.paths, base.notes, base.distributed
        self.length = base.length  # at most

    def tables(self, request: Request) -> Iterator[Table]:
        return map(self.narrow, self.base.tables(request._replace(positions=True)))

    def map(self, function: Callable[[Table], T], request: Request) -> Iterator[T]:
        narrow = self.narrow
        return self.base.map(lambda table: function(narrow(table)), request._replace(positions=True))

    def reduce(
        self, function: Callable[[Table], T], request: Request, merge: Callable[[T, T], T] = operator.add
    ) -> T | None:
        narrow = self.narrow
        return self.base.reduce(lambda table: function(narrow(table)), request._replace(positions=True), merge)
