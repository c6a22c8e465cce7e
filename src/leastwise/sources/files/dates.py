"""Dates and times as people write them: what a sample shows of their form, and their values."""

import polars as pl

from leastwise.sources.files.options import hint
from leastwise.sources.spelling import century_start, is_local
from leastwise.sources.table import Column, Kind, Spelling

_CLOCK = r"(?<hour>\d{1,6}):(?<minute>[0-5]\d)(?::(?<second>[0-5]\d(?:[.,]\d+)?))?\s*(?<half>[ap]m)?"
_ZONE = r"(?<zone>(?:z|utc|gmt)?(?:(?<sign>[+-])(?<zone_hour>\d\d):?(?<zone_minute>\d\d)?)?)"
_STAMP = rf"^(?<day>.{{6,}}?)(?:(?:t|,?\s+){_CLOCK}\s*{_ZONE})?$"
_WEEKDAY = r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\s+"
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_NUMERIC = r"^(?:\d\d?[/-]\d\d?[/-](?:\d\d){1,2}|\d\d?\. ?\d\d?\. ?\d{4}|\d\d\.\d\d\.\d\d)$"
_ISO = {r"^\d{4}-\d\d-\d\d$": "%Y-%m-%d"} | {
    rf"^\d{{4}}-\d\d-\d\d{gap}\d\d:\d\d:\d\d(?:\.\d+)?$": f"%Y-%m-%d{gap}%H:%M:%S%.f" for gap in " T"
}
LOOKS_LIKE = rf"(?i)^\d{{1,4}}[-/.] ?\d\d?[-/.] ?\d{{1,4}}|\d.*{_MONTH}|{_MONTH}.*\d"
MICROSECONDS_A_DAY = 86_400_000_000
_SHORT_YEAR = r"^(?:\d\d?|[a-z]{3,9})(?:st|nd|rd|th)?[\s,./-]+\w{1,9}[\s,./-]+(\d\d)$"
_CENTURY_MARGIN = 5  # a two-digit year this near to the turn of its hundred years could be on either side


def read_dates(cells: pl.Series, spelling: Spelling, zone: str) -> tuple[pl.Series, dict[str, pl.Series]]:
    """Microseconds since 1970, and for each kind of doubt the cells that it touches. Those have no value."""
    if not is_local(zone) and (layout := _iso_layout(cells)):
        return cells.str.to_datetime(layout, time_unit="us", strict=False).to_physical(), {}
    stamps, first, year = _stamps(cells), spelling.first, century_start(spelling.years)
    values, doubts = _parse(stamps, first == "d", year), {}
    if len(first) != 1:
        fault = f"may have its day or its month first. Say which with {hint(day_first=True)} or --no-day-first"
        doubts[fault] = values.ne_missing(_parse(stamps, True, year))
    if spelling.years:
        edge = (_short_years(stamps) - year + _CENTURY_MARGIN) % 100 < 2 * _CENTURY_MARGIN
        doubts["may be in either of two centuries. Write the years with four digits"] = edge & values.is_not_null()
    if is_local(zone):
        fault = f"has no time zone, but other rows have {zone}. Give them all an offset, or none"
        doubts[fault] = (stamps["zone"].fill_null("") == "") & values.is_not_null()
    elif not zone:
        fault = "has an offset from UTC, but other rows have none. Give them all an offset, or none"
        doubts[fault] = stamps.select(_offset() != 0).to_series()
    doubted = pl.select(pl.any_horizontal(pl.repeat(False, len(cells)), *doubts.values())).to_series()
    return values.set(doubted.fill_null(False), None), doubts


def _iso_layout(cells: pl.Series) -> str:
    fits = (
        layout
        for pattern, layout in _ISO.items()
        if cells.head(1).str.contains(pattern).all() and cells.str.contains(pattern).all()
    )
    return next(fits, "")


def _stamps(cells: pl.Series) -> pl.DataFrame:
    """The day, the parts of the time and those of the zone, as text."""
    return cells.str.to_lowercase().str.replace(_WEEKDAY, "").str.extract_groups(_STAMP).struct.unnest()


def _offset() -> pl.Expr:
    """In minutes."""
    return (_part("zone_hour") * 60 + _part("zone_minute")) * pl.when(pl.col("sign") == "-").then(-1).otherwise(1)


def _parse(stamps: pl.DataFrame, day_first: bool, first_year: int = 1969) -> pl.Series:
    """Microseconds since 1970 in UTC, or null. Two-digit years are among the hundred from `first_year`."""
    clock = pl.when(_part("hour") <= 24).then(_clock() - _offset().cast(pl.Int64) * 60_000_000)
    distinct = stamps["day"].drop_nulls().unique()
    days = distinct.to_frame().select(_day(day_first, first_year)).to_series()
    midnight = pl.col("day").replace_strict(distinct, days, default=None, return_dtype=pl.Int64) * MICROSECONDS_A_DAY
    return stamps.select(midnight + clock).to_series()


def _short_years(stamps: pl.DataFrame) -> pl.Series:
    return stamps["day"].str.extract(_SHORT_YEAR).cast(pl.Int64, strict=False)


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


def _day(day_first: bool, first_year: int) -> pl.Expr:
    written = pl.col("day")
    text = written.str.replace(r"(\d)(?:st|nd|rd|th)\b", "${1}").str.replace(_MONTH, "${1}")
    text = text.str.replace_all(r"[\s,./-]+", "-")
    year = (written.str.extract(_SHORT_YEAR).cast(pl.Int64, strict=False) - first_year) % 100 + first_year
    text = pl.coalesce(text.str.head(-2) + year.cast(pl.String), text)
    fits = text.str.contains(r"^\w{1,3}-\w{1,3}-\d{4}$")
    layouts = [
        (text.str.contains(r"^\d{4}-\d\d?-\d\d?$"), "%Y-%m-%d"),
        (fits & written.str.contains(_NUMERIC), "%d-%m-%Y" if day_first else "%m-%d-%Y"),
        (fits, "%d-%b-%Y"),
        (fits, "%b-%d-%Y"),
    ]
    dates = (pl.when(fits).then(text).str.to_date(layout, strict=False) for fits, layout in layouts)
    return pl.coalesce(dates).cast(pl.Int64)


def infer_dates(written: pl.Series, spelling: Spelling) -> tuple[Column, pl.Series, bool]:
    """The column that these cells would be as dates, which of them are dates, and whether their order is still open."""
    if layout := _iso_layout(written):
        values = written.str.to_datetime(layout, time_unit="us", strict=False).to_physical()
        timed = (values % MICROSECONDS_A_DAY != 0).any()
        return Column(Kind.DATETIME if timed else Kind.DATE, spelling=spelling), values.is_not_null(), False
    stamps = _stamps(written)
    by_month, by_day = (_parse(stamps, order) for order in (False, True))
    first, days = spelling.first, stamps["day"].unique()
    if not first and by_day.count() != by_month.count():
        first = "d" if by_day.count() > by_month.count() else "m"
    if not first and days.str.contains(r"^\d\d?\. ?\d").any():
        first = "d"  # nobody puts the month first between dots
    values = by_day.fill_null(by_month)
    stamps = stamps.filter(values.is_not_null())
    zone = "UTC" if (stamps["zone"] != "").any() else ""
    if minutes := next(iter(stamps.select(_offset().filter(_offset() != 0).head(1)).to_series()), 0):
        zone = "{}{:02.0f}:{:02.0f}".format("+-"[minutes < 0], *divmod(abs(minutes), 60))
    kind = Kind.DATETIME if is_local(zone) or (values % MICROSECONDS_A_DAY != 0).any() else Kind.DATE
    spelling = spelling._replace(first=first, years=tuple(_short_years(stamps).drop_nulls().unique().sort()))
    is_open = not first and days.str.contains(_NUMERIC).any()
    return Column(kind, zone=zone, spelling=spelling), values.is_not_null(), is_open
