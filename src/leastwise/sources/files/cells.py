"""What the text in a column's cells means: numbers, dates and gaps as people write them in files and sheets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any

import polars as pl

from leastwise.sources.files.options import ReadOptions, hint
from leastwise.sources.table import Kind

_SIGNS = r"[$€£¥₹]"
_SPACED = r"^[+-]?[1-9]\d{0,2}(?:[\s'’]\d{3})+(?:[.,]\d*)?$"
_STYLES = {
    ".": r"^[+-]?(?:(?:[1-9]\d{0,2}(?:,\d{2,3})*,\d{3}|\d+)(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?$",
    ",": r"^[+-]?(?:(?:[1-9]\d{0,2}(?:\.\d{3})+|\d+)(?:,\d*)?|,\d+)(?:[eE][+-]?\d+)?$",
}
AMBIGUOUS = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
# Not readable, but plainly meant as a number: an amount with a unit or a currency, or a bound.
NEARLY = r"^(?:[A-Z]{3} |[^\w]{0,3})\d+[.,]\d+\D{0,10}$"
NEGATIVE = r"^(?:\(\d+\)|\d+-)$"  # among other numerals; without them, a footnote or an open range
_CLOCK = r"(?<hour>\d\d?):(?<minute>[0-5]\d)(?::(?<second>[0-5]\d(?:[.,]\d+)?))?\s*(?<half>[ap]m)?"
_ZONE = r"(?:z|utc|gmt)?(?:(?<sign>[+-])(?<zone_hour>\d\d):?(?<zone_minute>\d\d)?)?"
_STAMP = rf"^(?<day>.{{6,}}?)(?:(?:t|,?\s+){_CLOCK}\s*{_ZONE})?$"
_WEEKDAY = r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\s+"
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_NUMERIC = r"^(?:\d\d?[/-]\d\d?[/-](?:\d\d){1,2}|\d\d?\. ?\d\d?\. ?\d{4}|\d\d\.\d\d\.\d\d)$"
_ISO = {r"^\d{4}-\d\d-\d\d$": "%Y-%m-%d"} | {
    rf"^\d{{4}}-\d\d-\d\d{gap}\d\d:\d\d:\d\d(?:\.\d+)?$": f"%Y-%m-%d{gap}%H:%M:%S%.f" for gap in " T"
}
LOOKS_LIKE = rf"(?i)^\d{{1,4}}[-/.] ?\d\d?[-/.] ?\d{{1,4}}|\d.*{_MONTH}|{_MONTH}.*\d"
MICROSECONDS_A_DAY = 86_400_000_000
MISSING_TEXT = ("", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "\\N")
# Among words these could be names, or the minus of a plus; among numbers they cannot.
_MISSING_WORDS = ("na", "n.a.", "N.A.", "#NA", "NAN", "NaT", "Null", "None", "none", "nil", "missing")
MISSING_VALUE = (*MISSING_TEXT, *_MISSING_WORDS, "-", "--", "–", "—", ".", "..")
_TRUTH = {"true": 1.0, "t": 1.0, "false": 0.0, "f": 0.0}
_NOUNS = {Kind.NUMBER: "a number", Kind.BOOLEAN: "true or false", Kind.DURATION: "a time"}


def bare(cells: pl.Series) -> pl.Series:
    """Numerals with the minus in front, and without currency or percent signs, or spaces between thousands."""
    if cells.str.contains(r"[^\x00-\x7f]|[-)$%]$|\$").any():
        cells = cells.str.normalize("NFKC").zip_with(cells.str.contains("[０-９]").fill_null(False), cells)
        cells = cells.str.replace(r"^\((.*\d[.,]\d.*)\)$|^(.*\d[.,]\d+)-$", "-${1}${2}")  # an accountant's negative
        cells = cells.str.replace_all("−", "-", literal=True)
        cells = cells.str.replace(rf"^([+-]?){_SIGNS}\s*|\s*(?:{_SIGNS}|%)$", "${1}")
    spaced = cells.str.contains(_SPACED).fill_null(False)
    return cells.str.replace_all(r"[\s'’]", "").zip_with(spaced, cells) if spaced.any() else cells


def votes(cells: pl.Series) -> dict[str, int]:
    """For each decimal mark, how many of the bare `cells` are numbers only if that is the mark."""
    point, comma = (cells.str.contains(style) for style in _STYLES.values())
    return {".": int((point & ~comma).sum()), ",": int((comma & ~point).sum())}


def elected(count: dict[str, int]) -> str | None:
    return max(count, key=count.__getitem__) if any(count.values()) else None


def parse_numbers(cells: pl.Series, decimal: str) -> pl.Series:
    """Cells as float64, null where they are not numbers with this decimal mark."""
    if decimal == "." or not cells.str.contains(".", literal=True).any():
        plain = (cells if decimal == "." else cells.str.replace(",", ".", literal=True)).cast(pl.Float64, strict=False)
        if plain.null_count() == cells.null_count():
            return plain
    text, cell = bare(cells), pl.col("cell")
    digits = cell.str.replace_all("," if decimal == "." else ".", "", literal=True).str.replace(",", ".", literal=True)
    # An exponent moves the point exactly, where 12.3 / 100 would round twice.
    digits = pl.when(cells.str.ends_with("%")).then(digits + "e-2").otherwise(digits)
    readable = cell.str.contains(_STYLES[decimal]) | ~cell.str.contains("[.,]")
    return text.to_frame("cell").select(pl.when(readable).then(digits).cast(pl.Float64, strict=False)).to_series()


def label(cell: str, value: float) -> object:
    """What a numeral stands for as a level. The digits of an id or a postal code are kept as they are."""
    whole, _, fraction = cell.partition(".")
    if whole.removeprefix("-").isdecimal() and not fraction.strip("0") and (abs(value) >= 2**53 or whole[0] == "0"):
        return whole
    return value


def parse_dates(cells: pl.Series, day_first: bool) -> pl.Series:
    """Cells as microseconds since 1970 in UTC, null where they are not dates."""
    for pattern, layout in _ISO.items():
        if cells.head(1).str.contains(pattern).all() and cells.str.contains(pattern).all():
            return cells.str.to_datetime(layout, time_unit="us", strict=False).to_physical()
    parts = cells.str.to_lowercase().str.replace(_WEEKDAY, "").str.extract_groups(_STAMP).struct.unnest()
    zone = (_part("zone_hour") * 60 + _part("zone_minute")) * pl.when(pl.col("sign") == "-").then(-1).otherwise(1)
    clock = pl.when(_part("hour") <= 24).then(_clock() - zone.cast(pl.Int64) * 60_000_000)
    distinct = parts["day"].drop_nulls().unique()
    days = distinct.to_frame().select(_day(day_first)).to_series()
    midnight = pl.col("day").replace_strict(distinct, days, default=None, return_dtype=pl.Int64) * MICROSECONDS_A_DAY
    return parts.select(midnight + clock).to_series()


def parse_clock(cells: pl.Series) -> pl.Series:
    """Times of day as microseconds, null where the cells are not."""
    parts = cells.str.to_lowercase().str.extract_groups(f"^{_CLOCK}$").struct.unnest()
    return parts.select(pl.when(pl.col("hour").is_not_null()).then(_clock())).to_series()


def _part(name: str) -> pl.Expr:
    return pl.col(name).str.replace(",", ".", literal=True).cast(pl.Float64, strict=False).fill_null(0)


def _clock() -> pl.Expr:
    half, hour = pl.col("half"), _part("hour")
    hour = pl.when(half.is_null()).then(hour).otherwise(hour % 12 + 12 * (half == "pm"))
    return (((hour * 60 + _part("minute")) * 60 + _part("second")) * 1e6).round().cast(pl.Int64)


def _day(day_first: bool) -> pl.Expr:
    written = pl.col("day")
    text = written.str.replace(r"(\d)(?:st|nd|rd|th)\b", "${1}").str.replace(_MONTH, "${1}")
    text = text.str.replace_all(r"[\s,./-]+", "-")
    layouts = [(text.str.contains(r"^\d{4}-\d\d?-\d\d?$"), "%Y-%m-%d")]
    for year, digits in (("%Y", 4), ("%y", 2)):
        fits = text.str.contains(rf"^\w{{1,3}}-\w{{1,3}}-\d{{{digits}}}$")
        numeric = f"%d-%m-{year}" if day_first else f"%m-%d-{year}"
        layouts += [(fits & written.str.contains(_NUMERIC), numeric), (fits, f"%d-%b-{year}"), (fits, f"%b-%d-{year}")]
    return pl.coalesce(pl.when(fits).then(text).str.to_date(layout, strict=False) for fits, layout in layouts).cast(
        pl.Int64
    )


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
            digits = cells.cast(pl.Float64, strict=False)
            if digits.null_count() == cells.null_count() and digits.is_finite().all():
                return digits
        cells = self.present(cells)
        values = self._values(cells)
        if values.null_count() > cells.null_count():
            row = int((values.is_null() & cells.is_not_null()).arg_true()[0])
            raise CellError(row, f"is not {_NOUNS.get(self.kind, 'a date')}")
        if values.dtype == pl.Float64:
            return values
        return pl.Series(values.to_numpy() / (MICROSECONDS_A_DAY if self.kind is Kind.DATE else 1e6))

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
            return label(cell, value)
        if self.kind is Kind.BOOLEAN:
            return bool(value)
        try:
            moment = datetime(1970, 1, 1) + timedelta(microseconds=value)
        except OverflowError:
            return cell
        if self.kind is Kind.DURATION:
            return moment.time() if value < MICROSECONDS_A_DAY else cell
        return moment.date() if self.kind is Kind.DATE else moment

    def _values(self, cells: pl.Series) -> pl.Series:
        if self.kind is Kind.BOOLEAN:
            return cells.str.to_lowercase().replace_strict(_TRUTH, default=None, return_dtype=pl.Float64)
        if self.kind is Kind.DURATION:
            return parse_clock(cells)
        if self.kind in (Kind.DATE, Kind.DATETIME):
            values = parse_dates(cells, bool(self.day_first))
            if self.day_first is None and (differ := values.ne_missing(parse_dates(cells, True))).any():
                fault = f"may have its day or its month first. Say which with {hint(day_first=True)} or --no-day-first"
                raise CellError(int(differ.arg_true()[0]), fault, ambiguous=True)
            return values
        return parse_numbers(cells, self.decimal or self._decimal_of(cells))

    def _decimal_of(self, cells: pl.Series) -> str:
        if not cells.str.contains("," if self.trust_points else "[.,]").any():
            return "."
        digits = bare(cells)
        if mark := elected(votes(digits)):
            return mark
        unclear = digits.str.contains(AMBIGUOUS)
        if self.trust_points:
            unclear &= digits.str.contains(",")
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
        point, comma = (parse_numbers(written, mark).is_not_null() for mark in ".,")
        nearly = written.str.contains(f"{NEARLY}|{NEGATIVE}" if point.any() else NEARLY)
        if mostly(point | comma | nearly):
            return replace(number, decimal=options.decimal or elected(votes(bare(written))))
        if mostly(written.str.contains(LOOKS_LIKE)):
            by_month, by_day = (parse_dates(written, order) for order in (False, True))
            if mostly(by_month.is_not_null() | by_day.is_not_null()):
                return _dated(number, written, by_month, by_day, options.day_first)
        if mostly(written.str.contains(":", literal=True)) and mostly(parse_clock(written).is_not_null()):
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
    timed = (by_day.fill_null(by_month) % MICROSECONDS_A_DAY != 0).any()
    kind = Kind.DATETIME if timed else Kind.DATE
    return replace(base, kind=kind, day_first=order, settled=order is not None or by_day.equals(by_month))
