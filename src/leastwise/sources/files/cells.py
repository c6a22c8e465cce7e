"""What the text in a column's cells means: numbers, dates and gaps as people write them in files and sheets."""

import re
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

import numpy as np
import polars as pl

from leastwise.sources.files.dates import LOOKS_LIKE, MICROSECONDS_A_DAY, infer_dates, parse_clock, read_dates
from leastwise.sources.files.options import ReadOptions, hint
from leastwise.sources.spelling import INSTANTS, MISSING_TEXT, MISSING_VALUE, is_local, read_as
from leastwise.sources.table import Column, Kind, Spelling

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
_MOST_MEASURED_ROWS = 1000  # for the lengths of fractions; a later cell that could be mistaken is refused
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


def elected(count: dict[str, int]) -> str:
    return max(count, key=count.__getitem__) if any(count.values()) else ""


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


def label(cell: str, value: float, places: tuple[int, ...] = ()) -> object:
    """What a numeral stands for as a level. An id, a postal code or a version such as 3.10 keeps its digits.

    Where every fraction has the same number of `places`, its last zeros only fill it up.
    """
    whole, _, fraction = cell.partition(".")
    if not whole.removeprefix("-").isdecimal():
        return cell if re.fullmatch(r"\d+E\d+", cell) else value
    if not fraction.strip("0"):
        return whole if abs(value) >= 2**53 or whole[0] == "0" else value
    version = fraction.isdecimal() and fraction.endswith("0") and places != (len(fraction),)
    return cell if version and float(cell) == value else value


class CellError(Exception):
    """A cell that cannot be read. Whoever knows where the row is completes the message."""

    def __init__(self, row: int, fault: str, *, ambiguous: bool = False) -> None:
        self.row, self.fault, self.ambiguous = row, fault, ambiguous


def _refuse_any(wrong: pl.Series, fault: str, *, ambiguous: bool = True) -> None:
    if wrong.any():
        raise CellError(int(wrong.arg_true()[0]), fault, ambiguous=ambiguous)


class CellReader:
    """Reads a column's cells by its spelling. No cell's value depends on those that are read with it."""

    def __init__(self, column: Column) -> None:
        self.kind, self.zone = column.kind, column.zone
        self.spelling = spelling = column.spelling or Spelling()
        usual = MISSING_VALUE if self.kind is not Kind.TEXT else [m for m in MISSING_TEXT if m not in spelling.words]
        self.missing = (*usual, *spelling.missing)
        marks = spelling.decimal or spelling.nearby
        self.decimal = marks if len(marks) == 1 else ""
        # Unless something speaks against it, 1.234 has three decimals.
        self.points = self.decimal == "." or (
            not self.decimal and len(spelling.decimal) < 2 and ";" not in spelling.separator
        )
        self.codes: list[float] = []  # numbers that mean missing, however they are written
        if spelling.missing and self.kind is Kind.NUMBER:
            given = pl.Series(spelling.missing, dtype=pl.String)
            values = parse_numbers(given, self.decimal or ".").fill_null(given.cast(pl.Float64, strict=False))
            self.codes = values.drop_nulls().to_list()

    def present(self, cells: pl.Series) -> pl.Series:
        """Cells without the spaces round them, and null where they are missing."""
        cell = pl.col("cell").str.strip_chars("\0").str.strip_chars()  # fixed-width exports pad with NUL
        return cells.to_frame("cell").select(pl.when(~cell.is_in(self.missing)).then(cell)).to_series()

    def numbers(self, cells: pl.Series) -> pl.Series:
        """Cells as float64, in the units that `Kind` gives. They may have been parsed already."""
        values = cells if cells.dtype == pl.Float64 else self._numbers(cells)
        return values.set(values.is_in(self.codes).fill_null(False), None) if self.codes else values

    def _numbers(self, cells: pl.Series) -> pl.Series:
        if self.kind is Kind.NUMBER and self.points:
            digits = cells.cast(pl.Float64, strict=False)
            if digits.null_count() == cells.null_count() and digits.is_finite().all():
                return digits
        cells = self.present(cells)
        values = self._values(cells)
        if values.null_count() > cells.null_count():
            fault = f"is not {_NOUNS.get(self.kind, 'a date')}"
            _refuse_any(values.is_null() & cells.is_not_null(), fault, ambiguous=False)
        if values.dtype == pl.Float64:
            return values
        return pl.Series(values.to_numpy() / (MICROSECONDS_A_DAY if self.kind is Kind.DATE else 1e6))

    def labels(self, distinct: pl.Series) -> list[object]:
        """What each cell stands for as a level: its value if it has one, else its text. None is missing."""
        cells = self.present(distinct)
        if self.kind is Kind.TEXT:
            return cells.to_list()
        if self.kind is Kind.NUMBER:
            values, places = self._amounts(cells), self.spelling.places
            if self.spelling.padded and len(places) == 1:
                fault = (
                    f"has fewer decimals than the first rows, where 3.10 was taken for 3.1. Write all with {places[0]}"
                )
                _refuse_any(_fractions(cells).str.len_bytes() < places[0], fault + ", or with a letter in front")
        elif self.kind in INSTANTS:
            values = read_dates(cells, self.spelling, self.zone)[0]
        else:
            values = self._values(cells)
        return [cell if value is None else self._label(cell, value) for cell, value in zip(cells, values, strict=True)]

    def _label(self, cell: str, value: float) -> object:
        if self.kind is Kind.NUMBER:
            return None if value in self.codes else label(cell, value, self.spelling.places * self.spelling.padded)
        if self.kind is Kind.BOOLEAN:
            return bool(value)
        try:
            moment = datetime(1970, 1, 1) + timedelta(microseconds=value)
        except OverflowError:
            return cell
        if self.kind is Kind.DURATION:
            return moment.time() if value < MICROSECONDS_A_DAY else cell
        return moment

    def _values(self, cells: pl.Series) -> pl.Series:
        """Null where a cell is not of this kind. One that could mean two things is an error."""
        if self.kind is Kind.BOOLEAN:
            return cells.str.to_lowercase().replace_strict(_TRUTH, default=None, return_dtype=pl.Float64)
        if self.kind is Kind.DURATION:
            return parse_clock(cells)
        if self.kind in INSTANTS:
            values, doubts = read_dates(cells, self.spelling, self.zone)
            for fault, doubtful in doubts.items():
                _refuse_any(doubtful, fault)
            return values
        values = self._amounts(cells)
        if not self.decimal and values.null_count() > cells.null_count():
            fault = f"may have decimals or thousands. Name the decimal mark with {hint(decimal='.')} or --decimal ,"
            _refuse_any(values.is_null() & parse_numbers(cells, ",").is_not_null(), fault)
        return values

    def _amounts(self, cells: pl.Series) -> pl.Series:
        """Null where a cell is no number, or might be either of two."""
        if self.spelling.separator == " ":  # printed tables flag estimates, as in 12.5*
            cells = cells.str.strip_chars_end("*#")
        if self.decimal or not cells.str.contains("," if self.points else "[.,]").any():
            return parse_numbers(cells, self.decimal or ".")
        point, comma = pl.lit(parse_numbers(cells, ".")), pl.lit(parse_numbers(cells, ","))
        if self.points:  # other rows have been read with points, so a decimal comma comes too late
            return pl.select(pl.when(comma.is_null() | ~cells.str.contains(",")).then(point)).to_series()
        return pl.select(pl.when((point == comma).fill_null(True)).then(pl.coalesce(point, comma))).to_series()


def reader_of_texts(texts: Sequence[str | None], wanted: Column) -> tuple[CellReader, pl.Series]:
    """A reader for a frame's text that stands for `wanted`, and that text as cells."""
    cells = pl.Series(texts, dtype=pl.String)
    shown = infer(cells, ReadOptions())[0]
    if wanted.zone and shown.zone != "UTC" and not is_local(shown.zone):
        shown = shown._replace(zone=wanted.zone)  # so that a time without one is named
    column = read_as(shown, wanted)._replace(kind=wanted.kind)
    return CellReader(column if wanted.zone else column._replace(zone="")), cells


def _fractions(cells: pl.Series) -> pl.Series:
    """The digits after the point, in plain numerals that are not whole."""
    return cells.str.extract(r"^\s*-?\d+\.(\d*[1-9]\d*)\s*$")


def decimal_places(columns: Sequence[pl.Series]) -> list[tuple[tuple[int, ...], bool]]:
    """From its first rows, each column's fewest and most decimals, and whether a fraction ends in a zero."""
    found: list[tuple[tuple[int, ...], bool]] = [((), False)] * len(columns)
    for rows in (
        (16, _MOST_MEASURED_ROWS) if columns and len(columns[0]) else ()
    ):  # two lengths in the first rows are enough to know
        if not (alike := [at for at, (places, _) in enumerate(found) if len(places) < 2]):
            break
        cells = pl.concat([columns[at].head(rows) for at in alike]).str.strip_chars()
        counted = cells.str.contains(r"^-?\d+\.\d*[1-9]\d*$")
        counts = (cells.str.len_bytes() - cells.str.find(".", literal=True) - 1) * counted
        lengths = counts.fill_null(0).to_numpy().reshape(len(alike), -1)
        zeros = (cells.str.ends_with("0") & counted).fill_null(False).to_numpy().reshape(len(alike), -1)
        most = lengths.max(axis=1, initial=0)
        least = np.where(lengths > 0, lengths, most[:, None]).min(axis=1, initial=2**31)
        for at, low, high, padded in zip(alike, least.tolist(), most.tolist(), zeros.max(axis=1).tolist(), strict=True):
            found[at] = (tuple(sorted({low, high})) if high else (), padded)
        if rows >= len(columns[0]):
            break
    return found


def plain_numbers(columns: Sequence[pl.Series]) -> dict[int, str]:
    """The positions that need no `infer`, as they hold bare numerals, and the decimal mark if they show one.

    One sweep serves thousands of columns.
    """
    if not (columns and len(columns[0])):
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
            shows = cells.str.contains(r"\.(?:\d{0,2}|\d{4,})$|^[-+]?(?:0\d*|\d{4,})?\.|\..*[eE]")
            clear[unclear] = anywhere(shows, len(unclear))
    return {at: "." * bool(clear[at]) for at in (finite & ~odd).nonzero()[0].tolist()}


def infer(cells: pl.Series, options: ReadOptions) -> tuple[Column, bool]:
    """What a sample shows of a column, and whether later rows have to settle its kind or the order of its dates.

    A few odd cells do not turn a column of values into text.
    """
    first = "" if options.day_first is None else "md"[options.day_first]
    spelling = Spelling(options.decimal or "", first=first, missing=options.na_values)
    number, text = Column(Kind.NUMBER, spelling=spelling), Column(Kind.TEXT, spelling=spelling)
    written = CellReader(number).present(cells).drop_nulls()
    if not written.str.contains(r"\w").any():
        marked = not written.is_empty() or (CellReader(text).present(cells) == "None").any()
        return (text if marked else number)._replace(spelling=spelling._replace(blank=True)), True

    def mostly(fits: pl.Series) -> bool:
        # Either count will do: one mark such as <LOD may fill most of the rows.
        return 2 * fits.sum() >= len(written) or 2 * written.filter(fits).n_unique() > written.n_unique()

    if written.str.contains(r"(?i)\d|inf").any():
        point, comma = (parse_numbers(written, mark).is_not_null() for mark in ".,")
        nearly = written.str.contains(f"{NEARLY}|{NEGATIVE}" if point.any() else NEARLY)
        if mostly(point | comma | nearly):
            decimal = options.decimal or elected(votes(bare(written)))
            return number._replace(spelling=spelling._replace(decimal=decimal)), False
        if mostly(written.str.contains(LOOKS_LIKE)):
            dated, readable, is_open = infer_dates(written, spelling)
            if mostly(readable):
                return dated, is_open
        if mostly(written.str.contains(":", literal=True)) and mostly(parse_clock(written).is_not_null()):
            return number._replace(kind=Kind.DURATION), False
    words = set(written.unique().str.to_lowercase())
    if words <= set(_TRUTH) and words not in ({"t"}, {"f"}):
        return number._replace(kind=Kind.BOOLEAN), False
    if words <= set(_TRUTH):
        return text._replace(spelling=spelling._replace(letter=words.pop())), True
    if written.str.contains("^[A-Z]{2}$").all():  # Namibia, North America
        return text._replace(spelling=spelling._replace(words=("NA",))), False
    return text, False
