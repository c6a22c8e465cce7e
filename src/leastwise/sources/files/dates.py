"""Dates and times as people write them."""

import polars as pl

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


def parse(cells: pl.Series, day_first: bool) -> pl.Series:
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
