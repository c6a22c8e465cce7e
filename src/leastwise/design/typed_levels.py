"""Levels as users know them: in their usual order, with numbers as numbers and dates as dates."""

import zoneinfo
from typing import TYPE_CHECKING

import numpy as np

from leastwise.design.design import Design
from leastwise.design.formula import Factor
from leastwise.design.ids import whole_numbers
from leastwise.design.levels import ordered_levels
from leastwise.numerics.extended import Floats, Indices
from leastwise.sources.table import Kind, Levels, label_of

if TYPE_CHECKING:
    import polars as pl

MICROSECONDS = {Kind.DATE: 86_400e6, Kind.DATETIME: 1e6}  # in one unit of the number that such a column is read as


def typed_column(design: Design, factor: Factor, levels: Levels) -> "pl.Series":
    """A value for each code, and null for -1."""
    import polars as pl

    numbers, column = whole_numbers(levels.labels), design.schema[factor.columns[0]]
    values = pl.Series(list(levels.labels), dtype=pl.String) if numbers is None else pl.Series(numbers)
    if column.kind is not Kind.NUMBER or column.codes:
        values = values.cast(pl.String)
    elif numbers is None:
        whole, real = values.cast(pl.Int64, strict=False), values.cast(pl.Float64, strict=False)
        if list(map(label_of, real if whole.has_nulls() else whole)) == list(levels.labels):  # 007 and 3.10 stay text
            values = real if whole.has_nulls() else whole
    if column.kind is Kind.BOOLEAN:
        values = values.str.to_lowercase() == "true"
    elif column.kind is Kind.DATE:
        values = values.str.to_date("%Y-%m-%d")
    elif column.kind is Kind.DATETIME:
        instants = np.array(list(levels.labels), "datetime64")
        instants = instants.astype(np.promote_types(instants.dtype, "datetime64[us]"))  # nanoseconds stay
        values = _zoned(pl.Series(instants), column.zone)
    return values.gather(pl.Series(levels.codes).replace(-1, None)).alias(factor.name)


def typed_times(design: Design, factor: Factor, times: Floats) -> "pl.Series":
    """From the numbers that a column of dates, or of anything else, is read as."""
    import polars as pl

    values, kind = pl.Series(factor.name, times, nan_to_null=True), design.schema[factor.columns[0]].kind
    if kind is Kind.DATE:
        return values.cast(pl.Int32).cast(pl.Date)
    if kind is Kind.DATETIME:
        instants = (values * MICROSECONDS[kind]).round().cast(pl.Int64).cast(pl.Datetime("us"))
        return _zoned(instants, design.schema[factor.columns[0]].zone)
    return values.cast(pl.Int64) if (values.abs() < 2**53).all() and (values == values.round()).all() else values


def known_zone(zone: str) -> str:
    """Its name in the time zone database, which dateutil gives as the end of a path. Empty if there is none."""
    name = zone.rpartition("zoneinfo/")[2].removeprefix("tzfile('").removesuffix("')")
    return name if name and name in zoneinfo.available_timezones() else ""


def _zoned(instants: "pl.Series", zone: str) -> "pl.Series":
    """From UTC. polars has no zones that are only an offset, so those stay in UTC."""
    return instants.dt.convert_time_zone(known_zone(zone) or "UTC") if zone else instants


def level_ranks(design: Design, factor: Factor, column: Levels) -> Indices:
    """Each row's place in the usual order of levels."""
    if whole_numbers(column.labels) is not None:
        return column.codes.astype(np.int64)
    place = {label: i for i, label in enumerate(ordered_levels(design, factor, set(column.labels)))}
    return np.array([place[label] for label in column.labels])[column.codes]
