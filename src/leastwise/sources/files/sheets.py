"""A sheet of a workbook as a source."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import fastexcel
import numpy as np
import polars as pl

from leastwise.errors import DataError, OptionError, listing
from leastwise.sources.files.cell_columns import CellColumns, title_note
from leastwise.sources.files.cells import elected, votes
from leastwise.sources.files.formats import Format, reading
from leastwise.sources.files.header import Place, find_header
from leastwise.sources.files.options import ReadOptions, hint
from leastwise.sources.source import Mark, Request, Source
from leastwise.sources.table import Table

_ERRORS = {"Div0": "#DIV/0!", "NA": "#N/A", "Name": "#NAME?", "Null": "#NULL!", "Num": "#NUM!", "Ref": "#REF!"}


class SheetSource(Source):
    """A whole sheet, held as text: the format cannot be streamed, and has about a million rows at most."""

    schema: CellColumns

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self.paths = (path.absolute(),)
        with reading(str(path), Format.EXCEL, fastexcel.FastExcelError):
            book = fastexcel.read_excel(path.read_bytes())
            sheet, grid = _choose(book, options, str(path))
            grid = _with_exact_numbers(grid, book, sheet, options.decimal)
        self.mark = Mark(self.paths[0], str(path), sheet)
        place = Place(f"sheet {sheet!r} in {str(path)!r}", "row")
        filled = pl.any_horizontal(False, pl.all().str.strip_chars() != "")
        numbers = np.flatnonzero(grid.select(filled.fill_null(False)).to_series()) if grid.width else np.empty(0, int)
        numbers = numbers[: max(0, len(numbers) - (options.footer or 0))]
        grid, numbers = grid[numbers], numbers + 1
        header = find_header(grid, numbers.tolist(), options, place)
        skipped = int(np.searchsorted(numbers, max(options.data_row or 0, header.row + 1)))
        self.grid, self.rows = grid[skipped:], numbers[skipped:]
        self.length = self.grid.height
        self.schema = CellColumns(header, self.grid, options, place)
        self.schema.check_ending(self.grid, int(numbers[-1]))
        self.notes = (*title_note(header, numbers.tolist(), place), *self.schema.notes)
        if options.sheet is None and (others := [name for name in book.sheet_names if name != sheet]):
            self.notes += (f"Sheet {sheet!r} is read. Choose another, such as {hint(sheet=others[0])}.",)

    def marks(self) -> list[Mark]:
        return [self.mark]

    def tables(self, request: Request) -> Iterator[Table]:
        names = request.columns or tuple(self.schema)[:1]
        frame = pl.DataFrame({name: self.grid.to_series(self.schema.positions[name]) for name in names})
        return self.schema.tables(
            frame, self.schema.readers(names, request.expected), 0, self.rows, request.rows, last=True
        )


def _load(book: fastexcel.ExcelReader, sheet: str, dtype: Any) -> fastexcel.ExcelSheet:
    return book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes=dtype)


def _choose(book: fastexcel.ExcelReader, options: ReadOptions, name: str) -> tuple[str, pl.DataFrame]:
    """The sheet that was asked for, or else the first visible one with a table, and its cells as text."""
    names, wanted = book.sheet_names, options.sheet
    if wanted is not None:
        alike = [sheet for sheet in names if sheet.strip().casefold() == str(wanted).strip().casefold()]
        numbered = [sheet for number, sheet in enumerate(names, 1) if str(number) == str(wanted)]
        if not (alike or numbered):
            raise OptionError(f"{name!r} has no sheet {wanted!r}. Choose from {listing(names, 20)}, or count from 1.")
        names = (numbered + alike if isinstance(wanted, int) else alike + numbered)[:1]
    fallback = None
    for sheet in names:
        loaded = _load(book, sheet, "string")
        if loaded.width and (wanted is not None or loaded.visible == "visible"):
            if loaded.width > 1:
                return sheet, _cells(loaded)
            fallback = fallback or loaded  # a single column is more often notes than the table
    if fallback is None:
        where = "" if wanted is None else f" in sheet {names[0]!r}"
        raise DataError(f"{name!r} is empty{where}. Export the table again.")
    return fallback.name, _cells(fallback)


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


def _with_exact_numbers(grid: pl.DataFrame, book: fastexcel.ExcelReader, sheet: str, mark: str | None) -> pl.DataFrame:
    """Write numeric cells out in full, with the decimal mark of the text cells. The library keeps nine decimals."""
    floats, truths = (_load(book, sheet, dtype).to_polars() for dtype in ("float", "boolean"))
    # Text that looks like a number has a float, but no truth value.
    stored = [
        truth.is_not_null() & ~text.is_in(["true", "false"]).fill_null(False)
        for text, truth in zip(grid, truths, strict=True)
    ]
    typed = pl.concat([text.filter(~is_number).drop_nulls() for text, is_number in zip(grid, stored, strict=True)])
    mark = mark or elected(votes(typed)) or "."
    columns = []
    for text, values, is_number in zip(grid, floats, stored, strict=True):
        exact = values.cast(pl.String).str.strip_suffix(".0").str.replace(".", mark, literal=True)
        exact = exact.str.replace(r"^(-?[1-9]\d{0,2},\d{3})$", "${1}0")  # 1,2340 cannot be taken for thousands
        # A time of day is dated to the day before Excel's calendar starts.
        columns.append(exact.zip_with(is_number, text.str.strip_prefix("1899-12-31 ")).alias(text.name))
    return pl.DataFrame(columns)
