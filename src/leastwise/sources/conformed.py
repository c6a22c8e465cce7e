"""Rows read as other columns are: a file as the rest of its folder, or new rows as those of a fit."""

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from decimal import Decimal
from functools import partial
from re import fullmatch
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from leastwise.errors import DataError, excerpt
from leastwise.sources.source import Mark, Request, Source
from leastwise.sources.spelling import INSTANTS, family, is_blank, read_as, zones_clash
from leastwise.sources.table import FLOAT64_ROUNDING, Column, Kind, Levels, Schema, Spelling, Table, as_levels, label_of

T = TypeVar("T")
_SECONDS_A_DAY = 86_400
_NUMERAL = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?"


class Conversion(NamedTuple):
    """A column as a source gives it, and as it is wanted."""

    name: str  # in the source
    given: Column
    wanted: Column

    @property
    def needed(self) -> bool:
        given, wanted = self.given, self.wanted
        if family(given.kind) is family(wanted.kind) is Kind.TEXT:
            return self.categorised or bool(given.spelling is None and wanted.spelling and wanted.spelling.missing)
        written = wanted.spelling and (wanted.spelling.missing or wanted.levels)
        return bool(
            given.kind is not wanted.kind or written or (given.spelling and (wanted.levels or not wanted.spelling))
        )

    @property
    def categorised(self) -> bool:
        """Whether written cells stand for a frame's categories, which may have been numbers or truth values."""
        return bool(self.given.spelling and self.wanted.kind is Kind.CATEGORY and self.wanted.levels)

    @property
    def parsed(self) -> bool:
        """Whether a frame has text where dates, times or truth values are wanted."""
        return family(self.given.kind) is Kind.TEXT and self.wanted.kind in (*INSTANTS, Kind.DURATION, Kind.BOOLEAN)

    @property
    def possible(self) -> bool:
        """Whether it can be had as numbers."""
        kinds = self.given.kind, self.wanted.kind
        return self.parsed or family(kinds[0]) is family(kinds[1]) or set(kinds) == set(INSTANTS)


def zone_problem(name: str, first: Column, first_place: str, second: Column, second_place: str) -> str:
    """The complaint, if one has local times and the other has times without a zone."""
    timed = all(column.kind in INSTANTS and not (is_blank(column) or column.levels) for column in (first, second))
    if not (timed and zones_clash(first.zone, second.zone)):
        return ""
    one, other = (f"the time zone {column.zone}" if column.zone else "no time zone" for column in (first, second))
    return f"Column {name!r} has {one} in {first_place}, but {other} in {second_place}. Give both a zone, or neither."


class Conformed(Source):
    """A source whose columns have the names, kinds, spellings and levels of `columns`."""

    def __init__(self, base: Source, columns: Schema, names: Mapping[str, str], places: tuple[str, str]) -> None:
        """`names` gives the base's own name for each column. Messages call the two `places`."""
        self.base, self.columns, self.names, self.places = base, columns, names, places
        self.length, self.in_memory, self.positional = base.length, base.in_memory, base.positional
        self.paths, self.distributed, self.repeatable = base.paths, base.distributed, base.repeatable
        self.schema, self.row_labels = columns, base.row_labels

    @property
    def notes(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.base.notes

    def marks(self) -> Sequence[Mark]:
        return self.base.marks()

    def share_read(self, table: Table) -> float | None:
        return self.base.share_read(table.table if isinstance(table, ConformedTable) else table)

    def _plan(self, request: Request) -> tuple[Request, Callable[[Table], Table]]:
        """What to ask of the base, and what to do to its tables."""
        changes, expected, numeric = {}, {}, set()
        for name in request.columns:
            inner, wanted = self.names.get(name, name), request.expected.get(name, self.columns[name])
            given = self.base.schema[inner]
            if given.kind is Kind.UNUSABLE:
                raise DataError(f"In {self.places[0]}: {given.problem}")
            if given != wanted and given.spelling:
                given = expected[inner] = read_as(given, wanted)
            if problem := zone_problem(name, given, self.places[0], wanted, self.places[1]):
                raise DataError(problem)
            if inner != name or (given != wanted and Conversion(inner, given, wanted).needed):
                changes[name] = Conversion(inner, given, wanted)
            if name not in request.labels and family(wanted.kind) is not Kind.TEXT:
                numeric.add(inner)
        columns = tuple(dict.fromkeys(self.names.get(name, name) for name in request.columns))
        inner_request = request._replace(columns=columns, labels=frozenset(columns) - numeric, expected=expected)
        return inner_request, partial(_conformed, changes, self.places)

    def tables(self, request: Request) -> Iterator[Table]:
        inner, conform = self._plan(request)
        return map(conform, self.base.tables(inner))

    def map(self, function: Callable[[Table], T], request: Request) -> Iterator[T]:
        inner, conform = self._plan(request)
        return self.base.map(lambda table: function(conform(table)), inner)

    def reduce(
        self, function: Callable[[Table], T], request: Request, merge: Callable[[T, T], T] = operator.add
    ) -> T | None:
        inner, conform = self._plan(request)
        return self.base.reduce(lambda table: function(conform(table)), inner, merge)

    def persisted(self, function: Callable[[Table], Any], request: Request) -> Source | None:
        inner, conform = self._plan(request)
        return self.base.persisted(lambda table: function(conform(table)), inner)


def with_missing(source: Source, texts: Sequence[str]) -> Source:
    """A source of typed columns, in whose numbers and levels these values are missing."""
    whole = [label_of(float(text)) for text in texts if fullmatch(_NUMERAL, text)]  # the level -99, for -99.0
    spelling = Spelling(missing=tuple(dict.fromkeys([*texts, *whole])))
    columns = {
        name: column._replace(spelling=spelling)
        if column.kind in (Kind.NUMBER, Kind.TEXT, Kind.CATEGORY) and not column.spelling
        else column
        for name, column in source.schema.items()
    }
    return Conformed(source, columns, {}, ("the file", "the fit"))


def _conformed(changes: Mapping[str, Conversion], places: tuple[str, str], table: Table) -> Table:
    return ConformedTable(table, changes, places) if changes else table


class ConformedTable(Table):
    def __init__(self, table: Table, changes: Mapping[str, Conversion], places: tuple[str, str]) -> None:
        self.table, self.changes, self.places = table, changes, places
        self.start, self.length = table.start, table.length

    def numbers(self, name: str) -> NDArray[Any]:
        if (change := self.changes.get(name)) is None:
            return self.table.numbers(name)
        inner, given, wanted = change
        if change.parsed:
            return self._parsed(change)
        if not change.possible:
            if (self.table.levels(inner).codes >= 0).any():
                raise DataError(conflict(name, given.kind, self.places[0], wanted.kind, self.places[1]))
            return np.full(self.length, np.nan)
        values = self.table.numbers(inner)
        if given.kind in INSTANTS and given.kind is not wanted.kind:
            return values * _SECONDS_A_DAY if given.kind is Kind.DATE else values / _SECONDS_A_DAY
        if wanted.spelling and given.kind is Kind.NUMBER:
            codes = [float(text) for text in wanted.spelling.missing if fullmatch(_NUMERAL, text)]
            if given.rounding > FLOAT64_ROUNDING:  # float32 holds -99.9 as another number
                with np.errstate(over="ignore"):
                    codes += np.array(codes, np.float32).tolist()
            return np.where(np.isin(values, codes), np.nan, values) if codes else values
        return values

    def _parsed(self, change: Conversion) -> NDArray[Any]:
        from leastwise.sources.files.cells import CellError, reader_of_texts

        codes, labels = self.table.levels(change.name)
        used, places = np.unique(codes, return_inverse=True)
        reader, cells = reader_of_texts([labels[code] if code >= 0 else None for code in used], change.wanted)
        try:
            return np.asarray(reader.numbers(cells).to_numpy()[places])
        except CellError as error:
            where = self.table.where(int((places == error.row).argmax()))
            raise DataError(
                f"Column {change.name!r}, {where}: {excerpt(cells[error.row])} {error.fault}. "
                f"It holds {change.wanted.kind}s in {self.places[1]}, so convert it to those."
            ) from None

    def levels(self, name: str) -> Levels:
        if (change := self.changes.get(name)) is None:
            return self.table.levels(name)
        codes, labels = self.table.levels(change.name)
        if not change.needed:
            return Levels(codes, labels)
        values: Sequence[object] = labels
        if change.parsed:
            from leastwise.sources.files.cells import reader_of_texts

            reader, cells = reader_of_texts(labels, change.wanted)
            values = reader.labels(cells)
        return as_levels(codes, _as_known([None if value is None else label_of(value) for value in values], change))

    def texts(self, name: str) -> Levels:
        return self.table.texts(self.changes[name].name if name in self.changes else name)

    def panels(self, names: Sequence[str]) -> list[NDArray[Any]]:
        return self.table.panels(names) if self.changes.keys().isdisjoint(names) else super().panels(names)

    def compressed(self, names: Sequence[str]) -> Any:
        return self.table.compressed(names) if self.changes.keys().isdisjoint(names) else super().compressed(names)

    def positions(self) -> NDArray[np.int64]:
        return self.table.positions()

    def where(self, row: int) -> str:
        return self.table.where(row)


def conflict(name: str, kind: Kind, place: str, other: Kind, other_place: str) -> str:
    return f"Column {name!r} has type {kind} in {place}, but {other} in {other_place}. Give it one type."


def _as_known(labels: Sequence[str | None], change: Conversion) -> list[str | None]:
    """Each label as the one known level that means the same, such as 01 or True for 1. Others stay as they are."""
    _, given, wanted = change
    levels = {"False", "True"} if wanted.kind is Kind.BOOLEAN else set(wanted.levels)
    if not levels and given.kind is Kind.BOOLEAN and wanted.kind is Kind.NUMBER:
        levels = {"0", "1"}
    if not levels and given.spelling and not wanted.spelling and wanted.kind is Kind.NUMBER:  # where 01 was 1
        return [label and label_of(_meaning(label)) for label in labels]
    gaps = set((wanted.spelling or Spelling()).missing)
    new = {label: _meaning(label) for label in labels if label and label not in levels}
    if wanted.spelling:  # which would have kept 02134 apart from 2134
        new = {
            label: value for label, value in new.items() if label_of(value) == label or not fullmatch(_NUMERAL, label)
        }
    alike: dict[object, list[str]] = {}
    for level in levels if new and (family(given.kind) is not Kind.TEXT or change.categorised) else ():
        alike.setdefault(_meaning(level), []).append(level)
    found: dict[str | None, str | None] = dict.fromkeys(gaps)
    found |= {label: alike[value][0] for label, value in new.items() if len(alike.get(value, ())) == 1}
    return [found.get(label, label) for label in labels]


def _meaning(label: str) -> object:
    if fullmatch(_NUMERAL, label):
        return Decimal(label)
    if fullmatch(r"\d{4}-\d\d-\d\d[T ]00:00(:00)?", label):
        return label[:10]
    return {"true": Decimal(1), "false": Decimal(0)}.get(label.lower(), label)
