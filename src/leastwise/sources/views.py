"""Sources that show another source with columns added or renamed."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

from numpy.typing import NDArray

from leastwise.errors import DataError
from leastwise.sources.source import Mark, MemorySource, Request, Source
from leastwise.sources.table import Levels, Table

# For each name of a view: the array that holds it, or None for the underlying source, and its name there.
# The array is a MemorySource or, beside a cluster, another cluster.
Origins = Mapping[str, tuple[Any, str]]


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
        return request._replace(columns=columns, labels=frozenset(own[name] for name in request.labels if name in own))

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
