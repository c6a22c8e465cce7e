"""Finds the table among a file's rows: its header below any title, and a row of totals at its end."""

import re
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl

from leastwise.errors import DataError
from leastwise.sources.files.options import ReadOptions, hint
from leastwise.sources.spelling import MISSING_VALUE

Row = Sequence[str]  # stripped cells, "" where blank
HEAD_ROWS = 200
GAPS = frozenset((*MISSING_VALUE, "?"))
VALUE = re.compile(r"[-+−$€£]?[.,]?\d[\d.,:/' T-]*(?:[eE][-+]?\d+)?%?")
_TOTAL = re.compile(
    r"(?i)(?:(?:grand|overall) )?(?:total[es]?|totaal|sum|summe|suma|somme|gesamt|insgesamt|average|mean|合计|合計)"
    r" ?(?::|\(.*\))?"
)


class Place(NamedTuple):
    """How messages name a file and its rows."""

    name: str
    unit: str  # "line" or "row"
    files: tuple[tuple[int, str], ...] = ()  # where several share one header: the rows before each, and its name

    def row(self, number: int) -> str:
        if self.files:
            before, name = next((file for file in reversed(self.files) if file[0] < number - 1), self.files[0])
            return f"{self.unit} {number - before} of {name!r}"
        return f"{self.unit} {number} of {self.name}"


class Header(NamedTuple):
    names: list[str]
    row: int  # as the user counts; 0 if there is none


def rows_of(grid: pl.DataFrame) -> list[Row]:
    return [[(cell or "").strip() for cell in row] for row in grid.iter_rows()]


def find_header(grid: pl.DataFrame, numbers: Sequence[int], options: ReadOptions, place: Place) -> Header:
    """The column names among the first rows of `grid`, which has no blank ones. `numbers` are the rows' own."""
    if grid.is_empty():
        raise DataError(f"{place.name} is empty. Export the table again.")
    if options.header_row:
        if options.header_row not in numbers:
            raise DataError(f"The header cannot be {place.row(options.header_row)}: it is blank, or too far down.")
        return Header(list(rows_of(grid.slice(numbers.index(options.header_row), 1))[0]), options.header_row)
    if options.header_row == 0:
        skipped = sum(number < (options.data_row or 0) for number in numbers)
        width = max(map(_extent, rows_of(grid.slice(skipped, HEAD_ROWS))), default=0)
        return Header([f"x{index}" for index in range(width)], 0)
    rows = rows_of(grid.head(HEAD_ROWS))
    at = _header_index(rows, numbers)
    if _is_data(rows[at], rows[at + 1 :]):
        if not at or _filled(rows[at - 1]) < 2:
            raise DataError(
                f"There are values where the column names should be, in {place.row(numbers[at])}. If the file has no "
                f"header, use {hint(header_row=0)} and the columns are x0, x1, ...; otherwise give the header's row."
            )
        at -= 1  # a header that names too few columns
    return Header(list(rows[at]), numbers[at])


def _filled(row: Row) -> int:
    return sum(map(bool, row))


def _extent(row: Row) -> int:
    return next((index for index in range(len(row), 0, -1) if row[index - 1]), 0)


def _values(row: Row) -> int:
    return sum(bool(VALUE.fullmatch(cell)) for cell in row)


def _header_index(rows: list[Row], numbers: Sequence[int]) -> int:
    lower = rows[len(rows) // 2 :]
    width, filled = (sorted(map(measure, lower))[(len(lower) - 1) // 2] for measure in (_extent, _filled))
    at = next((i for i, row in enumerate(rows) if _extent(row) >= width and 2 * _filled(row) >= filled), 0)
    # A title can be as wide as a narrow table. It then gives way to a full row of words just above the values.
    for later in range(at + 1, min(at + 12, len(rows) - 1)):
        row, above = rows[later], rows[at:later]
        if _filled(row) < max(filled, 2) or _values(row) or not _values(rows[later + 1]) or row == rows[at]:
            continue
        apart = numbers[later] > numbers[later - 1] + 1 and numbers[later + 1] == numbers[later] + 1
        sparse = all(_filled(title) < _filled(row) - 1 or title[0].startswith(("#", "%")) for title in above)
        if (apart or sparse) and not any(VALUE.fullmatch(title[0]) for title in above):
            return later
    return at


def _is_data(row: Row, below: list[Row]) -> bool:
    """Whether a row has a value in every column that holds values, other than years or column numbers."""
    below = below[:20]
    cells = [cell for i, cell in enumerate(row) if 2 * _values([other[i] for other in below]) > len(below)]
    cells = [cell for cell in cells if cell not in GAPS]
    if not cells or _values(cells) < len(cells):
        return False
    if not all(cell.isascii() and cell.isdecimal() and len(cell) < 5 for cell in cells):
        return True
    names = [int(cell) for cell in cells]
    years = all(1800 <= year <= 2200 for year in names) and all(a < b for a, b in pairwise(names))
    years_below = any(cell[:2] in ("18", "19", "20") and len(cell) == 4 for cell in below[0])
    counting = len(names) > 1 and list(row[: _extent(row)]) in (cells, ["", *cells]) and names == [*range(len(names))]
    return not (counting or (years and not years_below))


def total_label(row: Row) -> str:
    """The row's first cell that is not blank, if it is a word for a total."""
    label = next(filter(None, row), "")
    return label if _TOTAL.fullmatch(label) else ""


class ColumnTotals:
    """What it takes to see, at the end of a table of any length, whether its last row adds up the others."""

    most_columns = 50  # enough to judge by

    def __init__(self, totals: dict[str, tuple[float, int, float]]) -> None:
        self.totals = totals  # each column's sum, its number of values other than zero, and its last value

    @staticmethod
    def of(columns: Mapping[str, pl.Series]) -> "ColumnTotals":
        filled = {name: column for name, column in list(columns.items())[: ColumnTotals.most_columns] if len(column)}
        return ColumnTotals(
            {name: (float(own.sum()), ColumnTotals._count(own), own[-1] or 0.0) for name, own in filled.items()}
        )

    @staticmethod
    def _count(column: pl.Series) -> int:
        """It need not be exact past a few."""
        head = int(np.count_nonzero(np.nan_to_num(column.head(64).to_numpy())))
        return head if head > 4 or len(column) <= 64 else int((column != 0).sum())

    def __add__(self, later: "ColumnTotals") -> "ColumnTotals":
        totals = dict(self.totals)
        for name, (total, count, last) in later.totals.items():
            before = totals.get(name, (0.0, 0, 0.0))
            totals[name] = before[0] + total, before[1] + count, last
        return ColumnTotals(totals)

    def match(self, gaps: bool) -> bool:
        """Whether most last values are the sums. One column is enough only if the last row has `gaps`."""
        ratios = [total / last for total, count, last in self.totals.values() if last and count > 4]
        matches = sum(abs(ratio - 2) < 1e-9 for ratio in ratios)
        return 2 * matches > len(ratios) and (matches > 1 or gaps)


def refuse_totals(last: Row, sample: pl.DataFrame, sums: ColumnTotals, where: str) -> None:
    """Stop at a last row that sums up the others. `sample` has other rows."""
    label = total_label(last)
    index = last.index(label) if label else 0
    # Where a level is called "Total", the last row is no different from the rest.
    labelled = label and not (index < sample.width and (sample[:, index] == label).any())
    gaps = any(
        not cell and (sample[:, at].str.strip_chars() != "").any() for at, cell in enumerate(last[: sample.width])
    )
    if labelled or sums.match(gaps):
        reason = f"it is labelled {label!r}" if labelled else "it holds the sums of the rows above"
        raise DataError(
            f"The table seems to end in a row of totals, at {where}: {reason}. "
            f"Leave it out with {hint(footer=1)}, or keep it with --footer 0."
        )
