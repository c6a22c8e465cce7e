"""What delimited files and sheets share: columns of written cells, their schema, and blocks of them."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from leastwise.errors import DataError, listing
from leastwise.sources.files.cells import AMBIGUOUS, CellError, Spelling, infer, plain_numbers
from leastwise.sources.files.header import Header, Place, ends_in_sums, refuse_totals, rows_of
from leastwise.sources.files.options import ReadOptions, hint
from leastwise.sources.polars_frames import PolarsTable
from leastwise.sources.table import INDEX_NAMES, Column, Kind, Levels, as_levels, counts_rows


class CellColumns(Mapping[str, Column]):
    """The schema of written cells. A column that the sample leaves open is read further when it is first asked for."""

    def __init__(
        self, header: Header, sample: pl.DataFrame, options: ReadOptions, place: Place, *, trust_points: bool = True
    ) -> None:
        self.header, self.options, self.place, self.trust_points = header, options, place, trust_points
        self.further: Callable[[list[str]], Iterator[pl.DataFrame]] | None = None
        cells = sample.get_columns()[: len(header.names)]
        named = [
            (name or f"Unnamed: {index}", index)
            for index, name in enumerate(header.names)
            if name or (cells[index].str.strip_chars() != "").any()
        ]
        self.positions = dict(named)
        self.repeated = {name for name, count in Counter(name for name, _ in named).items() if count > 1}
        self.plain = plain_numbers(cells, options, trust_points)
        self.spellings = {
            name: self.plain.get(index) or infer(cells[index], options, trust_points)
            for name, index in self.positions.items()
        }
        self.counters = {name for name in INDEX_NAMES if name in self and counts(cells[self.positions[name]])}
        # CellColumns such as 12, 1.234 take their decimal mark from the others, if those agree.
        marks = {spelling.decimal for spelling in self.spellings.values()} - {None}
        self.decimal = marks.pop() if len(marks) == 1 else None
        self.notes: list[str] = []
        for name, index in self.positions.items():
            self._adopt(name, self.spellings[name])
            if index not in self.plain or self.spellings[name].decimal == ",":
                self._note(name, cells[index])

    def _adopt(self, name: str, spelling: Spelling) -> None:
        self.spellings[name] = replace(spelling, decimal=spelling.decimal or self.decimal)

    def _note(self, name: str, cells: pl.Series) -> None:
        spelling = self.spellings[name]
        if spelling.kind is Kind.TEXT and "NA" not in spelling.missing and (cells == "NA").any():
            self.notes.append(
                f"NA is a level of {name!r}, among its two-letter codes; {hint(na_values='NA')} drops it."
            )
        if (
            spelling.kind is not Kind.NUMBER
            or not cells.str.contains("[%,]" if spelling.decimal == "." else "%|\\.").any()
        ):
            return
        if cells.str.ends_with("%").any():
            self.notes.append(f"Percentages in {name!r} are read as fractions: 5% is 0.05.")
        mark = {".": ",", ",": "."}.get(spelling.decimal or "")
        if mark and not self.options.decimal:
            grouped = cells.filter(cells.str.contains(AMBIGUOUS) & cells.str.contains(mark, literal=True))
            if len(grouped):
                self.notes.append(f"In {name!r}, {grouped[0]} is read as {grouped[0].replace(mark, '')}.")

    def spelling(self, name: str) -> Spelling:
        if self.further and not self.spellings[name].settled:
            # All the open columns share the pass: a file may have hundreds of empty ones.
            unsettled = [other for other, spelling in self.spellings.items() if not spelling.settled]
            for frame in self.further(unsettled):
                for cells in frame:
                    self._revise(cells)
                if self.spellings[name].settled:
                    break
            else:
                self.further = None
        return self.spellings[name]

    def _revise(self, cells: pl.Series) -> None:
        before = self.spellings[cells.name]
        if before.settled or cells.null_count() == len(cells):
            return
        later = infer(cells, self.options, self.trust_points)
        if before.kind in (Kind.DATE, Kind.DATETIME):  # it waits only for a day past the twelfth
            self._adopt(cells.name, replace(before, day_first=later.day_first, settled=later.day_first is not None))
        elif later.settled or later.kind is not Kind.NUMBER:
            self._adopt(cells.name, later)

    def __getitem__(self, name: str) -> Column:
        if name in self.repeated:
            problem = f"Several columns are named {name!r} in {self.place.row(self.header.row)}. Rename them."
            return Column(Kind.UNUSABLE, problem=problem)
        return Column(self.spelling(name).kind, counter=name in self.counters)

    def __contains__(self, name: object) -> bool:
        return name in self.positions

    def __iter__(self) -> Iterator[str]:
        return iter(self.positions)

    def __len__(self) -> int:
        return len(self.positions)

    def tables(
        self, frame: pl.DataFrame, start: int, numbers: NDArray[np.intp], rows: int, last: bool
    ) -> Iterator["WrittenTable"]:
        """`frame` in blocks of at most `rows`. `numbers` are its rows' own, and `last` says that it ends the table."""
        for at in range(0, frame.height, rows):
            stop = at + rows
            yield WrittenTable(frame[at:stop], start + at, numbers[at:stop], self, last and stop >= frame.height)

    def check_ending(self, grid: pl.DataFrame, last_row: int) -> None:
        """Refuse a row of totals at the end of `grid`, which is the whole table."""
        if self.options.footer is not None or grid.height < 2:
            return
        columns: list[pl.Series] = []
        for name, index in self.positions.items():
            with suppress(CellError):
                if self.spellings[name].kind is Kind.NUMBER and len(columns) < 50:  # enough to judge by
                    columns.append(self.spellings[name].numbers(grid.to_series(index)))
        last = rows_of(grid.tail(1))[0]
        refuse_totals(last, grid.head(-1), ends_in_sums(columns), self.place.row(last_row))


def counts(cells: pl.Series) -> bool:
    """Whether a column numbers the rows. Some may have been filtered out since."""
    values = cells.str.strip_chars().cast(pl.Int64, strict=False)
    return not values.has_nulls() and counts_rows(values.to_numpy())


def title_note(header: Header, numbers: Sequence[int], place: Place) -> list[str]:
    if not header.row or numbers[0] == header.row:
        return []
    return [f"The column names are taken from {place.row(header.row)}; what is above them is left out."]


class WrittenTable(PolarsTable):
    """Columns that are float64 already, or still text, to be converted when they are asked for."""

    def __init__(
        self, frame: pl.DataFrame, start: int, rows: NDArray[np.intp], columns: CellColumns, last: bool
    ) -> None:
        super().__init__(frame, start)
        self.rows, self.last, self.place, self.header_row = rows, last, columns.place, columns.header.row
        self.spellings = {name: columns.spellings[name] for name in frame.columns}
        self.share: float | None = None

    def where(self, row: int) -> str:
        return self.place.row(self.rows[row])

    def numbers(self, name: str) -> NDArray[Any]:
        cells = self.frame.get_column(name)
        if cells.dtype != pl.String:
            return super().numbers(name)
        try:
            return self.spellings[name].numbers(cells).to_numpy()
        except CellError as error:
            cell = cells[error.row].strip()
            remedy = "" if error.ambiguous else self._remedy(name, cell, error.row)
            shown = listing([cell if len(cell) <= 60 else cell[:60] + "..."])
            raise DataError(f"Column {name!r}, {self.where(error.row)}: {shown} {error.fault}.{remedy}") from None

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
        return as_levels(raw.codes, self.spellings[name].labels(pl.Series(raw.labels, dtype=pl.String)))
