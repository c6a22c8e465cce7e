"""A sheet of a workbook as a source."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree.ElementTree import ParseError

import fastexcel
import numpy as np
import polars as pl
from numpy.typing import NDArray

from leastwise.errors import DataError, OptionError, listing
from leastwise.sources.files.cell_columns import CellColumns, title_note
from leastwise.sources.files.cells import elected, votes
from leastwise.sources.files.compression import FAULTS
from leastwise.sources.files.formats import Format, reading
from leastwise.sources.files.header import HEAD_ROWS, VALUE, Place, find_header
from leastwise.sources.files.options import ReadOptions, hint
from leastwise.sources.files.workbook_xml import Merged, WorkbookXml, first_column, merged_cells
from leastwise.sources.source import Mark, Request, Source
from leastwise.sources.table import Table

_NEAR_DAY_ZERO = r"^(?:1899|1900|1904)-\d\d-\d\d \d\d:"
_ERRORS = {"Div0": "#DIV/0!", "NA": "#N/A", "Name": "#NAME?", "Null": "#NULL!", "Num": "#NUM!", "Ref": "#REF!"}


class SheetSource(Source):
    """A whole sheet, held as text: the format cannot be streamed, and has about a million rows at most."""

    schema: CellColumns

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self.paths = (path.absolute(),)
        with reading(str(path), Format.EXCEL, fastexcel.FastExcelError, ParseError, *FAULTS):
            workbook = WorkbookXml(path.read_bytes())
            names = fastexcel.read_excel(workbook.content).sheet_names
            sheet = _choose(workbook, names, options, str(path))
            grid, marks = _written_out(sheet, options.decimal)
        self.mark = Mark(self.paths[0], str(path), sheet.name)
        place = Place(f"sheet {sheet.name!r} in {str(path)!r}", "row")
        others = [name for name in names if name != sheet.name and not workbook.is_chart(name)]
        advice = ""
        if options.sheet is None and others:
            advice = (
                f"Sheet {sheet.name!r} is read, of {listing(names)}. Choose another, such as {hint(sheet=others[0])}."
            )
        filled = pl.any_horizontal(False, pl.all().str.strip_chars() != "")
        numbers = np.flatnonzero(grid.select(filled.fill_null(False)).to_series()) if grid.width else np.empty(0, int)
        numbers = numbers[: max(0, len(numbers) - (options.footer or 0))] + 1
        try:
            header = find_header(grid[numbers - 1], numbers.tolist(), options, place)
        except DataError as error:
            raise DataError(f"{error} {advice}".strip()) from None
        self.rows = numbers[np.searchsorted(numbers, max(options.data_row or 0, header.row + 1)) :]
        offset = first_column(sheet.xml)  # the library leaves out empty columns on the left
        merged = [own._replace(column=own.column - offset) for own in merged_cells(sheet.xml) if own.first > header.row]
        self.grid, self.length = _filled_down(grid, merged)[self.rows - 1], len(self.rows)
        self.schema = CellColumns(header, self.grid, options, place, marks=marks)
        self.schema.advice = advice
        self.schema.check_ending(self.grid, int(numbers[-1]))
        uncalculated = workbook.uncalculated(sheet.xml)
        for name, at in self.schema.positions.items():
            if len(rows := np.intersect1d(uncalculated.get(at + offset, []), self.rows)):
                self.schema.problems[name] = (
                    f"Column {name!r}, {place.row(int(rows[0]))}: the formula was never calculated, so it has no "
                    "value. Open the workbook in a spreadsheet, recalculate it, and save it."
                )
        self.notes = (*title_note(header, int(numbers[0]), place), *self.schema.notes, *filter(None, [advice]))

    def marks(self) -> list[Mark]:
        return [self.mark]

    def tables(self, request: Request) -> Iterator[Table]:
        names = request.columns or tuple(self.schema)[:1]
        frame = pl.DataFrame({name: self.grid.to_series(self.schema.positions[name]) for name in names})
        return self.schema.tables(
            frame, self.schema.readers(names, request.expected), 0, self.rows, request.rows, last=True
        )


class Sheet(NamedTuple):
    name: str
    book: fastexcel.ExcelReader
    xml: bytes  # empty unless the workbook is .xlsx
    text: pl.DataFrame

    def cells_as(self, dtype: Any) -> pl.DataFrame:
        return _load(self.book, self.name, dtype).to_polars()


def _load(book: fastexcel.ExcelReader, sheet: str, dtype: Any) -> fastexcel.ExcelSheet:
    return book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes=dtype)


def _choose(workbook: WorkbookXml, names: list[str], options: ReadOptions, name: str) -> Sheet:
    """The sheet that was asked for, or else the first visible one that looks most like a table."""
    wanted = options.sheet
    if wanted is not None:
        alike = [sheet for sheet in names if sheet.strip().casefold() == str(wanted).strip().casefold()]
        numbered = [sheet for number, sheet in enumerate(names, 1) if str(number) == str(wanted)]
        if not (alike or numbered):
            raise OptionError(f"{name!r} has no sheet {wanted!r}. Choose from {listing(names, 20)}, or count from 1.")
        names = (numbered + alike if isinstance(wanted, int) else alike + numbered)[:1]
    found = []
    for title in (title for title in names if not workbook.is_chart(title)):
        xml = workbook.xml(title)
        book = fastexcel.read_excel(workbook.with_errors_as_text(title, xml))
        loaded = _load(book, title, "string")
        if loaded.width and (wanted is not None or loaded.visible == "visible"):
            found.append(Sheet(title, book, xml, _cells(loaded)))
            if loaded.width > 1 and _has_values(found[-1].text):
                return found[-1]
    if not found and wanted is not None and workbook.is_chart(names[0]):
        raise OptionError(f"Sheet {names[0]!r} in {name!r} is a chart. Choose one with a table, or leave out --sheet.")
    if not found:
        where = "" if wanted is None else f" in sheet {names[0]!r}"
        raise DataError(f"{name!r} is empty{where}. Export the table again.")
    return max(found, key=lambda sheet: sheet.text.width > 1)  # a single column is more often notes than the table


def _has_values(text: pl.DataFrame) -> bool:
    """Whether a column is mostly numbers or dates, as none is in a sheet of notes, or it is too long for notes."""
    lower = text.tail(-(text.height // 2))
    return text.height > HEAD_ROWS or any(
        2 * cells.str.contains(f"^{VALUE.pattern}$").sum() > cells.count() for cells in lower
    )


def _cells(sheet: fastexcel.ExcelSheet) -> pl.DataFrame:
    """A sheet's text, with #DIV/0! and its like, which the library reads as empty cells."""
    batch, errors = sheet.to_arrow_with_errors()
    columns = pl.DataFrame(batch).get_columns()
    marks: dict[int, dict[int, str]] = {}
    for error in errors.errors if errors else ():
        row, column = error.offset_position
        code = error.detail.rpartition("(")[2].partition(")")[0]
        marks.setdefault(column, {})[row] = _ERRORS.get(code, "#VALUE!")
    for column, cells in marks.items():
        columns[column].scatter(list(cells), list(cells.values()))
    return pl.DataFrame(columns)


def _written_out(sheet: Sheet, mark: str | None) -> tuple[pl.DataFrame, dict[int, str]]:
    """The cells as text, and the decimal mark of each column that has stored fractions.

    Numbers are written in full, as the library keeps nine decimals, and with the decimal mark of the text cells.
    """
    # Text that looks like a number has a float, but no truth value.
    stored = [
        truth.is_not_null() & ~text.is_in(["true", "false"]).fill_null(False)
        for text, truth in zip(sheet.text, sheet.cells_as("boolean"), strict=True)
    ]
    typed = [text.filter(~is_number).drop_nulls() for text, is_number in zip(sheet.text, stored, strict=True)]
    mark = mark or elected(votes(pl.concat(typed))) or "."
    early = [at for at, text in enumerate(typed) if text.str.contains(_NEAR_DAY_ZERO).any()]
    spans = sheet.cells_as("duration") if early else pl.DataFrame()
    columns, marks = [], {}
    for at, (text, values, is_number) in enumerate(zip(sheet.text, sheet.cells_as("float"), stored, strict=True)):
        exact = values.cast(pl.String).str.strip_suffix(".0").str.replace(".", mark, literal=True)
        if exact.filter(is_number).str.contains(mark, literal=True).any():
            marks[at] = mark
        text = _with_clock_times(text, spans.to_series(at)) if at in early else text
        columns.append(
            exact.zip_with(is_number, text.str.replace(r"^(\d{4}-\d\d-\d\d) 00:00:00$", "${1}")).alias(text.name)
        )
    return pl.DataFrame(columns), marks


def _with_clock_times(text: pl.Series, spans: pl.Series) -> pl.Series:
    """A time or a duration comes as a date just after the workbook's calendar starts. Write it as 36:00:00."""
    seconds = spans.dt.total_milliseconds() / 1000
    days = seconds.drop_nulls() / 86_400
    # Whole days a few months on are dates in 1900 or 1904.
    if days.is_empty() or (days > 3650).any() or ((days % 1 == 0).all() and (days > 60).any()):
        return text.str.strip_prefix("1899-12-31 ")
    clocks = [
        None if own is None else f"{own // 3600:02.0f}:{own // 60 % 60:02.0f}:{own % 60:06.3f}".removesuffix(".000")
        for own in seconds
    ]
    return pl.Series(text.name, clocks, pl.String).fill_null(text)


def _filled_down(grid: pl.DataFrame, merged: list[Merged]) -> pl.DataFrame:
    """A cell that is merged over several rows belongs to each of them."""
    origins: dict[int, NDArray[np.intp]] = {}
    for column, first, last in merged:
        if 0 <= column < grid.width:
            if column not in origins:
                origins[column] = np.arange(grid.height)
            origins[column][first:last] = first - 1
    return grid.with_columns(grid.to_series(column).gather(rows) for column, rows in origins.items())
