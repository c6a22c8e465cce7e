"""What delimited files and sheets share: columns of written cells, their schema, and blocks of them."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from leastwise.errors import DataError, listing
from leastwise.sources.files.cells import (
    AMBIGUOUS,
    CellError,
    CellReader,
    bare,
    decimal_places,
    elected,
    infer,
    plain_numbers,
    votes,
)
from leastwise.sources.files.header import ColumnTotals, Header, Place, refuse_totals, rows_of
from leastwise.sources.files.options import ReadOptions, hint
from leastwise.sources.polars_frames import PolarsTable
from leastwise.sources.spelling import INSTANTS, common, common_kind, is_blank
from leastwise.sources.table import INDEX_NAMES, Advised, Column, Kind, Levels, Schema, Spelling, as_levels, counts_rows

# Gives the rest of a file, piece by piece, as these columns' cells. True keeps to pieces that may show a decimal mark.
Further = Callable[[list[str], bool], Iterator[pl.DataFrame]]


class CellColumns(Advised):
    """The schema of written cells. What the sample leaves open is read further when it is first asked for."""

    def __init__(
        self,
        header: Header,
        sample: pl.DataFrame,
        options: ReadOptions,
        place: Place,
        separator: str = "",
        marks: Mapping[int, str] | None = None,
    ) -> None:
        """`marks` has the decimal marks that are known beforehand, by position."""
        self.header, self.options, self.place, self.separator = header, options, place, separator
        self.further: Further | None = None
        cells = sample.get_columns()[: len(header.names)]
        named = [
            (name or f"Unnamed: {index}", index)
            for index, name in enumerate(header.names)
            if name or (cells[index].str.strip_chars() != "").any()
        ]
        self.positions = dict(named)
        self.problems = {
            name: f"Several columns are named {name!r} in {place.row(header.row)}. Rename them."
            for name, count in Counter(name for name, _ in named).items()
            if count > 1
        }
        self.plain = {} if options.decimal else plain_numbers(cells)
        self.shown: dict[str, Column] = {}  # by each column's own cells
        self.unsettled: set[str] = set()
        self.notes: list[str] = []
        self.marks_sought = separator == ","  # where a decimal comma would need quotes, it is not looked for
        self.counters = {name for name in INDEX_NAMES if name in self and counts(cells[self.positions[name]])}
        own = [cells[index].alias(name) for name, index in self.positions.items()]
        self.examine(own, {name: self.plain[at] for name, at in self.positions.items() if at in self.plain}, marks)

    def examine(
        self,
        columns: Sequence[pl.Series],
        plain: Mapping[str, str] | None = None,
        marks: Mapping[int, str] | None = None,
    ) -> None:
        """Learn what these columns' cells show. `plain` has the decimal marks of those known to hold bare numerals."""
        plain = plain or {}
        for cells in columns:
            name = cells.name
            if name in plain:
                self.shown[name] = Column(Kind.NUMBER, spelling=Spelling(plain[name], missing=self.options.na_values))
            else:
                self.shown[name], is_open = infer(cells, self.options)
                (self.unsettled.add if is_open else self.unsettled.discard)(name)
            if marks and self.positions[name] in marks:
                self._show(name, decimal=marks[self.positions[name]])
        amounts = [cells for cells in columns if self.shown[cells.name].kind is Kind.NUMBER]
        for cells, (places, padded) in zip(amounts, decimal_places(amounts), strict=True):
            self._show(cells.name, places=places, padded=padded)
        self.marks = self._count_marks()
        for cells in columns:
            if cells.name not in plain or self.marks[","]:
                self._note(cells.name, cells)

    def _count_marks(self) -> Counter[str]:
        numeric = (column.spelling for column in self.shown.values() if column.kind is Kind.NUMBER)
        return Counter(spelling.decimal for spelling in numeric if spelling and spelling.decimal)

    def _show(self, name: str, **facts: Any) -> None:
        column = self.shown[name]
        self.shown[name] = column._replace(spelling=(column.spelling or Spelling())._replace(**facts))

    def _column(self, name: str) -> Column:
        """With what the rest of the file shows: 12 and 1.234 take their decimal mark from the other columns."""
        column = self.shown[name]
        own = column.spelling or Spelling()
        nearby = "".join(mark for mark in ",." if self.marks[mark] > (mark == own.decimal))
        spelling = own._replace(nearby=nearby, separator=self.separator)
        return column._replace(spelling=spelling, counter=name in self.counters)

    def _note(self, name: str, cells: pl.Series) -> None:
        reader = CellReader(self._column(name))
        if reader.kind is Kind.TEXT and "NA" not in reader.missing and (cells == "NA").any():
            self.notes.append(
                f"NA is a level of {name!r}, among its two-letter codes; {hint(na_values='NA')} drops it."
            )
        if reader.kind is not Kind.NUMBER or not cells.str.contains("[%,]" if reader.points else "%|\\.").any():
            return
        if cells.str.ends_with("%").any():
            self.notes.append(f"Percentages in {name!r} are read as fractions: 5% is 0.05.")
        mark = {".": ",", ",": "."}.get(reader.decimal)
        if mark and not self.options.decimal:
            grouped = cells.filter(cells.str.contains(AMBIGUOUS) & cells.str.contains(mark, literal=True))
            if len(grouped):
                self.notes.append(f"In {name!r}, {grouped[0]} is read as {grouped[0].replace(mark, '')}.")

    def _settle(self, further: Further) -> None:
        """All the open columns share the pass: a file may have hundreds of empty ones."""
        for frame in further(sorted(self.unsettled), False):
            for cells in frame:
                if cells.name in self.unsettled and cells.null_count() < len(cells):
                    self._revise(cells)
            if not self.unsettled:
                break
        self.unsettled, self.marks = set(), self._count_marks()

    def _revise(self, cells: pl.Series) -> None:
        before, (later, is_open) = self.shown[cells.name], infer(cells, self.options)
        if is_blank(later):
            self.shown[cells.name] = later if is_blank(before) and later.kind is Kind.TEXT else before
            return
        both = [later] if is_blank(before) else [before, later]
        column = common(both)._replace(kind=common_kind(both) or before.kind)
        self.shown[cells.name], spelling = column, column.spelling or Spelling()
        undated = column.kind in INSTANTS and not spelling.first and (is_open or len(both) > 1)
        if not (undated or spelling.letter):
            self.unsettled.remove(cells.name)

    def _seek_marks(self, further: Further) -> None:
        """Read on to the first cell that shows a decimal mark, since none in the sample did."""
        self.marks_sought = True
        for frame in further([name for name, column in self.shown.items() if column.kind is Kind.NUMBER], True):
            for cells in frame:
                if mark := elected(votes(bare(cells.filter(cells.str.contains("[.,]")).str.strip_chars()))):
                    self._show(cells.name, decimal=mark)
            if marks := self._count_marks():
                self.marks = marks
                return

    def __getitem__(self, name: str) -> Column:
        if name in self.problems:
            return Column(Kind.UNUSABLE, problem=self.problems[name])
        if self.further and name in self.unsettled:
            self._settle(self.further)
        if self.further and not (self.marks or self.marks_sought) and self.shown[name].kind is Kind.NUMBER:
            self._seek_marks(self.further)
        return self._column(name)

    def readers(self, names: Sequence[str], expected: Schema) -> dict[str, CellReader]:
        """For these columns, unless the whole source or a model has decided otherwise."""
        return {name: CellReader(expected.get(name) or self[name]) for name in names}

    def __contains__(self, name: object) -> bool:
        return name in self.positions

    def __iter__(self) -> Iterator[str]:
        return iter(self.positions)

    def __len__(self) -> int:
        return len(self.positions)

    def tables(
        self,
        frame: pl.DataFrame,
        readers: Mapping[str, CellReader],
        start: int,
        numbers: NDArray[np.intp],
        rows: int,
        last: bool,
    ) -> Iterator["WrittenTable"]:
        """`frame` in blocks of at most `rows`. `numbers` are its rows' own, and `last` says that it ends the table."""
        for at in range(0, frame.height, rows):
            stop = at + rows
            ends = last and stop >= frame.height
            yield WrittenTable(frame[at:stop], readers, start + at, numbers[at:stop], self, ends)

    def check_ending(self, grid: pl.DataFrame, last_row: int) -> None:
        """Refuse a row of totals at the end of `grid`, which is the whole table."""
        if self.options.footer is not None or grid.height < 2:
            return
        columns: dict[str, pl.Series] = {}
        for name, index in self.positions.items():
            with suppress(CellError):
                if self.shown[name].kind is Kind.NUMBER and len(columns) < ColumnTotals.most_columns:
                    columns[name] = CellReader(self._column(name)).numbers(grid.to_series(index))
        last = rows_of(grid.tail(1))[0]
        refuse_totals(last, grid.head(-1), ColumnTotals.of(columns), self.place.row(last_row))


def counts(cells: pl.Series) -> bool:
    """Whether a column numbers the rows. Some may have been filtered out since."""
    values = cells.str.strip_chars().cast(pl.Int64, strict=False)
    return not values.has_nulls() and counts_rows(values.to_numpy())


def title_note(header: Header, first_row: int, place: Place) -> list[str]:
    if not header.row or first_row == header.row:
        return []
    return [f"The column names are taken from {place.row(header.row)}; what is above them is left out."]


class WrittenTable(PolarsTable):
    """Columns that are float64 already, or still text, to be converted when they are asked for."""

    def __init__(
        self,
        frame: pl.DataFrame,
        readers: Mapping[str, CellReader],
        start: int,
        rows: NDArray[np.intp],
        columns: CellColumns,
        last: bool,
    ) -> None:
        super().__init__(frame, start)
        self.rows, self.last, self.place, self.header_row = rows, last, columns.place, columns.header.row
        self.readers = readers
        self.share: float | None = None

    def where(self, row: int) -> str:
        return self.place.row(self.rows[row])

    def numbers(self, name: str) -> NDArray[Any]:
        cells = self.frame.get_column(name)
        if cells.dtype != pl.String:
            return super().numbers(name)
        try:
            return self.readers[name].numbers(cells).to_numpy()
        except CellError as error:
            raise self._refusal(name, error.row, error) from None

    def _refusal(self, name: str, row: int, error: CellError) -> DataError:
        cell = self.frame.get_column(name)[row].strip()
        remedy = "" if error.ambiguous else self._remedy(name, cell, row)
        shown = listing([cell if len(cell) <= 60 else cell[:60] + "..."])
        return DataError(f"Column {name!r}, {self.where(row)}: {shown} {error.fault}.{remedy}")

    def _remedy(self, name: str, cell: str, row: int) -> str:
        remedy = (
            f" Correct the cell, treat it as missing with {hint(na_values=cell[:60])}, "
            f"or use the column as levels with C({name if name.isidentifier() else f'`{name}`'})."
        )
        if not self.start + row and self.header_row:
            number = int(self.rows[row])
            remedy += f" If this is a row of units, skip it with --data-row {number + 1} (data_row={number + 1});"
            remedy += f" if it holds the column names, use --header-row {number} (header_row={number})."
        elif self.last and row == self.length - 1:
            remedy += " If this is a row of totals or a note, leave it out with --footer 1 (footer=1)."
        return remedy

    def levels(self, name: str) -> Levels:
        raw = super().levels(name)
        if self.frame.get_column(name).dtype != pl.String:
            return raw
        try:
            return as_levels(raw.codes, self.readers[name].labels(pl.Series(raw.labels, dtype=pl.String)))
        except CellError as error:
            raise self._refusal(name, int((raw.codes == error.row).argmax()), error) from None

    def texts(self, name: str) -> Levels:
        codes, labels = super().levels(name)
        return as_levels(codes, [text.strip() or None for text in labels])
