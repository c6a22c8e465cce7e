"""Sources that show another source: with columns added or renamed, or less some of its rows."""

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from leastwise.errors import DataError
from leastwise.sources.source import Mark, MemorySource, Request, Source
from leastwise.sources.table import Levels, Table

# For each name of a view: the array that holds it, or None for the underlying source, and its name there.
# The array is a MemorySource or, beside a cluster, another cluster.
Origins = Mapping[str, tuple[Any, str]]
T = TypeVar("T")
Keep = Callable[[Table], NDArray[np.bool_]]  # which of a table's rows stay


class ViewTable(Table):
    def __init__(self, table: Table, origins: Origins) -> None:
        self.table, self.origins, self.start, self.length = table, origins, table.start, table.length

    def _find(self, name: str) -> tuple[Table, str]:
        source, inner = self.origins.get(name, (None, name))
        return source.slice(self.start, self.length) if source else self.table, inner

    def numbers(self, name: str) -> NDArray[Any]:
        table, name = self._find(name)
        return table.numbers(name)

    def levels(self, name: str) -> Levels:
        table, name = self._find(name)
        return table.levels(name)

    def texts(self, name: str) -> Levels:
        table, name = self._find(name)
        return table.texts(name)

    def panels(self, names: Sequence[str]) -> list[NDArray[Any]]:
        if len(self.origins) == 1 and names[-1] in self.origins and names[-1] not in names[:-1]:  # the usual X and y
            return [*(self.table.panels(names[:-1]) if len(names) > 1 else ()), self.numbers(names[-1])]
        panels: list[NDArray[Any]] = []
        for moved, run in groupby(names, self.origins.__contains__):
            if not moved:
                panels += self.table.panels(list(run))
                continue
            for source, own in groupby(map(self.origins.__getitem__, run), itemgetter(0)):
                table = source.slice(self.start, self.length) if source else self.table
                panels += table.panels([inner for _, inner in own])
        return panels

    def compressed(self, names: Sequence[str]) -> Any:
        return self.table.compressed(names) if self.origins.keys().isdisjoint(names) else super().compressed(names)

    def where(self, row: int) -> str:
        return self.table.where(row)


class View(Source):
    def __init__(self, base: Source, origins: Origins, roles: Mapping[str, str]) -> None:
        """`roles` says what each added array is for."""
        self.base, self.origins, self.roles = base, origins, roles
        self.schema = {**base.schema, **{name: (of or base).schema[inner] for name, (of, inner) in origins.items()}}
        self.length, self.in_memory, self.positional = base.length, base.in_memory, base.positional
        self.repeatable, self.paths = base.repeatable, base.paths

    @property
    def notes(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.base.notes

    def marks(self) -> Sequence[Mark]:
        return self.base.marks()

    @property
    def row_labels(self) -> Any:
        sources = (self.base, *(source for source, _ in self.origins.values() if source))
        return next((source.row_labels for source in sources if source.row_labels is not None), None)

    def share_read(self, table: Table) -> float | None:
        return self.base.share_read(table.table if isinstance(table, ViewTable) else table)

    def _underlying(self, request: Request) -> Request:
        if isinstance(self.base, MemorySource):  # which reads nothing ahead
            return request
        origins = self.origins
        own = {
            name: origins[name][1] if name in origins else name for name in request.columns if name not in self.roles
        }
        # A file is read for at least one column, or its rows could not be counted.
        columns = tuple(dict.fromkeys(own.values())) or tuple(self.base.schema)[:1]
        labels = frozenset(own[name] for name in request.labels if name in own)
        expected = {own[name]: column for name, column in request.expected.items() if name in own}
        return request._replace(columns=columns, labels=labels, expected=expected)

    def lone_table(self, request: Request) -> Table | None:
        if (table := self.base.lone_table(request)) is None:
            return None
        self._check(table.length, True)
        return ViewTable(table, self.origins)

    def tables(self, request: Request) -> Iterator[Table]:
        rows = 0
        for table in self.base.tables(self._underlying(request)):
            rows = table.start + table.length
            self._check(rows, False)
            yield ViewTable(table, self.origins)
        self._check(rows, True)

    def _check(self, rows: int, whole: bool) -> None:
        for name, (source, _) in self.origins.items():
            if source and (source.length < rows or (whole and source.length > rows)):
                raise mismatch(self.roles[name], source.length, f"{'' if whole else 'at least '}{rows:,}")


def mismatch(role: str, length: int, expected: str) -> DataError:
    return DataError(f"The data has {expected} rows, but there are {length:,} in {role}. Give one for each row.")


class SubsetTable(Table):
    def __init__(self, table: Table, rows: NDArray[np.int64], start: int) -> None:
        self.table, self.rows, self.start, self.length = table, rows, start, len(rows)

    def numbers(self, name: str) -> NDArray[Any]:
        return self.table.numbers(name)[self.rows]

    def levels(self, name: str) -> Levels:
        codes, labels = self.table.levels(name)
        return Levels(codes[self.rows], labels)

    def texts(self, name: str) -> Levels:
        codes, labels = self.table.texts(name)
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
        positions, expected = request.positions or self.reads.positions, {**self.reads.expected, **request.expected}
        return Request(columns, frozenset(columns) - numeric, request.rows, positions, expected)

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

    def persisted(self, function: Callable[[Table], Any], request: Request) -> Source | None:
        if not self.distributed:
            return None
        return self.base.persisted(self._on_base(function, request), self._widened(request))
