"""What the text in a column's cells means: one set of rules for delimited files and sheets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any

import polars as pl

from leastwise.sources.files import dates, numerals
from leastwise.sources.files.options import ReadOptions, hint
from leastwise.sources.table import Kind

MISSING_TEXT = ("", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "\\N")
# Among words these could be names, or the minus of a plus; among numbers they cannot.
_MISSING_WORDS = ("na", "n.a.", "N.A.", "#NA", "NAN", "NaT", "Null", "None", "none", "nil", "missing")
MISSING_VALUE = (*MISSING_TEXT, *_MISSING_WORDS, "-", "--", "–", "—", ".", "..")
_TRUTH = {"true": 1.0, "t": 1.0, "false": 0.0, "f": 0.0}
_NOUNS = {Kind.NUMBER: "a number", Kind.BOOLEAN: "true or false", Kind.DURATION: "a time"}


class CellError(Exception):
    """A cell that cannot be read. Whoever knows where the row is completes the message."""

    def __init__(self, row: int, fault: str, *, ambiguous: bool = False) -> None:
        self.row, self.fault, self.ambiguous = row, fault, ambiguous


@dataclass(frozen=True)
class Spelling:
    """How one column writes its values."""

    kind: Kind
    missing: tuple[str, ...]
    decimal: str | None = None  # None until a cell shows it
    trust_points: bool = True  # 1.234 has three decimals unless something shows otherwise
    day_first: bool | None = None
    settled: bool = True  # False if later rows have to show what the column is

    def present(self, cells: pl.Series) -> pl.Series:
        """Cells without the spaces round them, and null where they are missing."""
        cell = pl.col("cell").str.strip_chars("\0").str.strip_chars()  # fixed-width exports pad with NUL
        return cells.to_frame("cell").select(pl.when(~cell.is_in(self.missing)).then(cell)).to_series()

    def numbers(self, cells: pl.Series) -> pl.Series:
        """Cells as float64, in the units that `Kind` gives."""
        if self.kind is Kind.NUMBER and self.decimal == "." and self.missing == MISSING_VALUE:
            bare = cells.cast(pl.Float64, strict=False)
            if bare.null_count() == cells.null_count() and bare.is_finite().all():
                return bare
        cells = self.present(cells)
        values = self._values(cells)
        if values.null_count() > cells.null_count():
            row = int((values.is_null() & cells.is_not_null()).arg_true()[0])
            raise CellError(row, f"is not {_NOUNS.get(self.kind, 'a date')}")
        if values.dtype == pl.Float64:
            return values
        return pl.Series(values.to_numpy() / (dates.MICROSECONDS_A_DAY if self.kind is Kind.DATE else 1e6))

    def labels(self, distinct: pl.Series) -> list[object]:
        """What each cell stands for as a level: its value if it has one, else its text. None is missing."""
        cells = self.present(distinct)
        try:
            values = self._values(cells) if self.kind is not Kind.TEXT else None
        except CellError:
            values = None
        if values is None:
            return cells.to_list()
        return [cell if value is None else self._label(cell, value) for cell, value in zip(cells, values, strict=True)]

    def _label(self, cell: str, value: float) -> object:
        if self.kind is Kind.NUMBER:
            return numerals.label(cell, value)
        if self.kind is Kind.BOOLEAN:
            return bool(value)
        try:
            moment = datetime(1970, 1, 1) + timedelta(microseconds=value)
        except OverflowError:
            return cell
        if self.kind is Kind.DURATION:
            return moment.time() if value < dates.MICROSECONDS_A_DAY else cell
        return moment.date() if self.kind is Kind.DATE else moment

    def _values(self, cells: pl.Series) -> pl.Series:
        if self.kind is Kind.BOOLEAN:
            return cells.str.to_lowercase().replace_strict(_TRUTH, default=None, return_dtype=pl.Float64)
        if self.kind is Kind.DURATION:
            return dates.parse_clock(cells)
        if self.kind in (Kind.DATE, Kind.DATETIME):
            values = dates.parse(cells, bool(self.day_first))
            if self.day_first is None and (differ := values.ne_missing(dates.parse(cells, True))).any():
                fault = f"may have its day or its month first. Say which with {hint(day_first=True)} or --no-day-first"
                raise CellError(int(differ.arg_true()[0]), fault, ambiguous=True)
            return values
        return numerals.parse(cells, self.decimal or self._decimal_of(cells))

    def _decimal_of(self, cells: pl.Series) -> str:
        if not cells.str.contains("," if self.trust_points else "[.,]").any():
            return "."
        bare = numerals.bare(cells)
        if mark := numerals.elected(numerals.votes(bare)):
            return mark
        unclear = bare.str.contains(numerals.AMBIGUOUS)
        if self.trust_points:
            unclear &= bare.str.contains(",")
        if unclear.any():
            fault = f"may have decimals or thousands. Name the decimal mark with {hint(decimal='.')} or --decimal ,"
            raise CellError(int(unclear.arg_true()[0]), fault, ambiguous=True)
        return "."


def plain_numbers(columns: Sequence[pl.Series], options: ReadOptions, trust_points: bool) -> dict[int, Spelling]:
    """The positions that need no `infer`, as they hold bare numerals. One sweep serves thousands of columns."""
    if options.decimal or not trust_points or not (columns and len(columns[0])):
        return {}

    def anywhere(flags: pl.Series, count: int = len(columns)) -> Any:
        return flags.fill_null(False).to_numpy().reshape(count, -1).max(axis=1)

    cells = pl.concat(columns)
    values = cells.cast(pl.Float64, strict=False)
    odd, finite = anywhere(cells.is_not_null() & values.is_null()), anywhere(values.is_finite())
    clear = odd.copy()
    for rows in (16, len(columns[0])):  # the first rows nearly always show the decimal mark
        if len(unclear := (~clear).nonzero()[0].tolist()):
            cells = pl.concat([columns[at].head(rows) for at in unclear])
            clear[unclear] = anywhere(cells.str.contains(r"\.(?:\d{1,2}|\d{4,})$|^-?0\."), len(unclear))
    missing = MISSING_VALUE + options.na_values
    return {
        at: Spelling(Kind.NUMBER, missing, "." if clear[at] else None) for at in (finite & ~odd).nonzero()[0].tolist()
    }


def infer(cells: pl.Series, options: ReadOptions, trust_points: bool) -> Spelling:
    """Decide from a sample what a column holds. A few odd cells do not turn a column of values into text."""
    number = Spelling(Kind.NUMBER, MISSING_VALUE + options.na_values, options.decimal, trust_points)
    text = Spelling(Kind.TEXT, MISSING_TEXT + options.na_values)
    written = number.present(cells).drop_nulls()
    if not written.str.contains(r"\w").any():
        marks = text.present(cells).drop_nulls()
        return replace(text if not written.is_empty() or (marks == "None").any() else number, settled=False)

    def mostly(fits: pl.Series) -> bool:
        # Either count will do: one mark such as <LOD may fill most of the rows.
        return 2 * fits.sum() >= len(written) or 2 * written.filter(fits).n_unique() > written.n_unique()

    if written.str.contains(r"(?i)\d|inf").any():
        point, comma = (numerals.parse(written, mark).is_not_null() for mark in ".,")
        nearly = written.str.contains(f"{numerals.NEARLY}|{numerals.NEGATIVE}" if point.any() else numerals.NEARLY)
        if mostly(point | comma | nearly):
            return replace(number, decimal=options.decimal or numerals.elected(numerals.votes(numerals.bare(written))))
        if mostly(written.str.contains(dates.LOOKS_LIKE)):
            by_month, by_day = (dates.parse(written, order) for order in (False, True))
            if mostly(by_month.is_not_null() | by_day.is_not_null()):
                return _dated(number, written, by_month, by_day, options.day_first)
        if mostly(written.str.contains(":", literal=True)) and mostly(dates.parse_clock(written).is_not_null()):
            return replace(number, kind=Kind.DURATION)
    words = set(written.unique().str.to_lowercase())
    if words <= {"true", "false"} or words == {"t", "f"}:
        return replace(number, kind=Kind.BOOLEAN)
    if written.str.contains("^[A-Z]{2}$").all():  # Namibia, North America
        return replace(text, missing=tuple(mark for mark in MISSING_TEXT if mark != "NA") + options.na_values)
    return text


def _dated(base: Spelling, written: pl.Series, by_month: pl.Series, by_day: pl.Series, order: bool | None) -> Spelling:
    if order is None and by_day.count() != by_month.count():
        order = by_day.count() > by_month.count()
    if order is None and written.str.contains(r"^\d\d?\. ?\d").any():
        order = True  # nobody puts the month first between dots
    timed = (by_day.fill_null(by_month) % dates.MICROSECONDS_A_DAY != 0).any()
    kind = Kind.DATETIME if timed else Kind.DATE
    return replace(base, kind=kind, day_first=order, settled=order is not None or by_day.equals(by_month))
