"""Several tables or files, one after another, as one source."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain, combinations
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from leastwise.errors import DataError, FormulaError
from leastwise.sources.conformed import Conformed, conflict, zone_problem
from leastwise.sources.names import Names
from leastwise.sources.source import Mark, Request, Source
from leastwise.sources.spelling import common, common_kind, is_blank
from leastwise.sources.table import Column, Kind, Levels, Schema, Table, as_levels

_MOST_PEEKED_CELLS = 4_000_000


class Runs(NamedTuple):
    """A column that is constant within each of several files, which are read as one."""

    values: Sequence[Any]
    ends: NDArray[np.intp]  # the number of rows up to the end of each


class Part:
    """One of the tables or files. It pickles without its rows, if `opener` does."""

    def __init__(self, opener: Callable[[], Source], label: str, constants: Mapping[str, Any] | None = None) -> None:
        self.opener, self.label, self.constants = opener, label, constants or {}
        self.kept: Source | None = None
        self.length: int | None = None

    @staticmethod
    def holding(source: Source, label: str) -> "Part":
        part = Part(lambda: source, label)
        part.length = source.length
        return part

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"kept": None}

    def open(self) -> Source:
        return self.kept or self.opener()

    def is_blank(self, name: str) -> bool:
        """Whether a column has no values, so that its type says nothing."""
        source = self.open()
        name = Names(source.schema).match(name)
        if source.schema[name].spelling:
            return is_blank(source.schema[name])
        tables = source.tables(Request((name,), frozenset([name]))) if source.repeatable else ()
        if source.in_memory and source.schema[name].kind is Kind.NUMBER:
            return all(np.isnan(table.numbers(name)).all() for table in tables)
        return source.repeatable and all((table.levels(name).codes < 0).all() for table in tables)

    def tables(self, schema: Schema, request: Request, start: int = 0) -> Iterator["PartTable"]:
        """The blocks, under the names and with the types of `schema`."""
        source = self.open()
        names = Names(source.schema)
        wanted = [name for name in request.columns if name in source.schema or name not in self.constants]
        try:
            own = {name: names.match(name) for name in wanted}
        except FormulaError as error:
            raise DataError(f"A column that the others have is not in {self.label}. {error}") from None
        conformed = Conformed(source, schema, own, (self.label, "the others"))
        constants = {name: value for name, value in self.constants.items() if name not in own}
        for table in conformed.tables(request._replace(columns=tuple(own))):
            shown = PartTable(table, start, constants)
            shown.label, shown.share = "" if source.paths else self.label, conformed.share_read(table)
            yield shown


class PartTable(Table):
    label = ""
    share: float | None = None

    def __init__(self, table: Table, start: int, constants: Mapping[str, Any]) -> None:
        self.table, self.constants = table, constants
        self.start, self.length = start + table.start, table.length

    def _constant(self, name: str) -> tuple[Sequence[Any], NDArray[np.intp]]:
        """Its values, and which of them each row has."""
        if not isinstance(runs := self.constants[name], Runs):
            return [runs], np.zeros(self.length, np.intp)
        return runs.values, np.searchsorted(runs.ends, self.table.start + np.arange(self.length), "right")

    def numbers(self, name: str) -> NDArray[Any]:
        if name not in self.constants:
            return self.table.numbers(name)
        values, which = self._constant(name)
        return np.array([np.nan if value is None else np.array(value).astype(np.float64) for value in values])[which]

    def levels(self, name: str) -> Levels:
        if name not in self.constants:
            return self.table.levels(name)
        values, which = self._constant(name)
        return as_levels(which, values)

    def texts(self, name: str) -> Levels:
        return self.levels(name) if name in self.constants else self.table.texts(name)

    def panels(self, names: Sequence[str]) -> list[NDArray[Any]]:
        return self.table.panels(names) if self.constants.keys().isdisjoint(names) else super().panels(names)

    def compressed(self, names: Sequence[str]) -> Any:
        return self.table.compressed(names)

    def where(self, row: int) -> str:
        return self.table.where(row) + (f" of {self.label}" if self.label else "")


def combined(schemas: Iterable[tuple[Part, Schema]]) -> dict[str, Column]:
    """The columns of them all, under the first spelling of each name."""
    found: dict[str, dict[Column, list[Part]]] = {}
    parts: list[Part] = []
    for part, schema in schemas:
        parts.append(part)
        for name, column in schema.items():
            if name not in found and len(parts) > 1:
                alike = (known for known in found if known not in schema and known.casefold() == name.casefold())
                name = next(alike, name)
            found.setdefault(name, {}).setdefault(column, []).append(part)
    return {name: _combined(name, variants, parts) for name, variants in found.items()}


def _combined(name: str, variants: dict[Column, list[Part]], parts: list[Part]) -> Column:
    holders = set(chain.from_iterable(variants.values()))
    if lacking := next((part for part in parts if part not in holders), None):
        problem = f"Column {name!r} is not in {lacking.label}. Add it there, or leave it out of the formula."
        return Column(Kind.UNUSABLE, problem=problem)
    if unusable := next((column for column in variants if column.kind is Kind.UNUSABLE), None):
        return unusable
    filled = list(variants)
    if len({(column.kind, column.zone) for column in variants}) > 1:
        marked = max(filled, key=lambda column: column.kind is Kind.TEXT)  # bare signs, such as + and -, are levels
        filled = [c for c, own in variants.items() if not all(part.is_blank(name) for part in own)] or [marked]
    places = {column: variants[column][0].label for column in filled}
    if (kind := common_kind(filled)) is None:
        first, second = next(pair for pair in combinations(filled, 2) if common_kind(pair) is None)
        return Column(Kind.UNUSABLE, problem=conflict(name, first.kind, places[first], second.kind, places[second]))
    whole = common([*filled, *filter(is_blank, variants)])
    zoned = next((column for column in filled if column.zone == whole.zone), filled[0])
    for column in filled:
        if problem := zone_problem(name, zoned, places[zoned], column, places[column]):
            return Column(Kind.UNUSABLE, problem=problem)
    return whole._replace(kind=kind, counter=any(column.counter for column in variants))


class Concatenation(Source):
    def __init__(self, members: Sequence[Part], schema: Schema, marks: Sequence[Mark] = ()) -> None:
        self.members, self.schema, self._marks = members, schema, marks
        self.paths: tuple[Path, ...] = tuple(mark.path for mark in marks)
        lengths = [part.length for part in members if part.length is not None]
        self.length = sum(lengths) if len(lengths) == len(members) else None

    @staticmethod
    def of(sources: Sequence[Source]) -> "Concatenation":
        parts = [Part.holding(source, f"table {i} (counting from 0)") for i, source in enumerate(sources)]
        schema = combined((part, source.schema) for part, source in zip(parts, sources, strict=True))
        joined = Concatenation(parts, schema, [mark for source in sources for mark in source.marks()])
        joined.in_memory = all(source.in_memory for source in sources)
        joined.positional = all(source.positional for source in sources)
        joined.repeatable = all(source.repeatable for source in sources)
        return joined

    def marks(self) -> Sequence[Mark]:
        return self._marks

    def tables(self, request: Request) -> Iterator[Table]:
        rows = 0
        for done, part in enumerate(self.members):
            for table in part.tables(self.schema, request, rows):
                table.share = (done + (table.share or 0)) / len(self.members)
                rows += table.length
                yield table

    def share_read(self, table: Table) -> float | None:
        return table.share if isinstance(table, PartTable) else None


class Stream(Source):
    """Tables that can be had only once. Nothing is read until the columns are asked for."""

    repeatable = False

    def __init__(self, sources: Iterator[Source]) -> None:
        self.unread: Iterator[Part] | None = (
            Part.holding(source, f"table {i} (counting from 0)") for i, source in enumerate(sources)
        )

    @cached_property
    def _head(self) -> list[Part]:
        """Enough tables to show each column's type: readers take an empty one for numbers."""
        head, cells, blank = [], 0, list[str]()
        for part in self.unread or ():
            schema = part.open().schema
            head.append(part)
            cells += len(schema) * (part.length or 0) + 1000
            asked = blank if len(head) > 1 else [name for name in schema if schema[name].kind is not Kind.UNUSABLE]
            blank = [name for name in asked if name in schema and part.is_blank(name)]
            if not blank or cells > _MOST_PEEKED_CELLS:
                break
        if not head:
            raise DataError("The stream has no tables. If it was read before, make a new one.")
        return head

    @cached_property
    def schema(self) -> Schema:  # type: ignore[override]
        return combined((part, part.open().schema) for part in self._head)

    @cached_property
    def positional(self) -> bool:  # type: ignore[override]
        return self._head[0].open().positional

    @cached_property
    def notes(self) -> tuple[str, ...]:  # type: ignore[override]
        return self._head[0].open().notes

    def tables(self, request: Request) -> Iterator[Table]:
        if self.unread is None:
            raise DataError("This needs the rows twice, and a stream can be read only once. Save it to a file first.")
        schema, parts, rows = self.schema, chain(self._head, self.unread), 0
        self.unread = None
        for part in parts:
            if self.positional and (width := len(part.open().schema)) != len(schema):
                raise DataError(f"There are {width} columns in {part.label}, but {len(schema)} in the first.")
            for table in part.tables(schema, request, rows):
                rows += table.length
                yield table
