"""polars frames as sources."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from leastwise.errors import DataError
from leastwise.sources.forks import require_polars_threads
from leastwise.sources.source import MemorySource
from leastwise.sources.table import (
    INDEX_NAMES,
    Column,
    Kind,
    Levels,
    Table,
    as_levels,
    counts_rows,
    levels_of_numbers,
)

BLOCK_CELLS = 1 << 21
HALF_FLOAT = Column(Kind.NUMBER, 2.0**-11)
_TICKS_PER_SECOND = {"ms": 10**3, "us": 10**6, "ns": 10**9}
_SIMPLE: dict[object, Column] = {
    pl.Float32: Column(Kind.NUMBER, 2.0**-24),
    pl.Null: Column(Kind.NUMBER),
    pl.Boolean: Column(Kind.BOOLEAN),
    pl.String: Column(Kind.TEXT),
    pl.Categorical: Column(Kind.CATEGORY),
    pl.Date: Column(Kind.DATE),
    pl.Duration: Column(Kind.DURATION),
    pl.Time: Column(Kind.DURATION),
}
if hasattr(pl, "Float16"):  # older releases widen half floats as they read them
    _SIMPLE[pl.Float16] = HALF_FLOAT


def describe(name: str, dtype: pl.DataType) -> Column:
    """The column that a polars type stands for."""
    if isinstance(dtype, pl.Datetime):
        return Column(Kind.DATETIME, zone=dtype.time_zone or "")
    if simple := _SIMPLE.get(dtype.base_type()):
        return simple
    if dtype.is_numeric():
        return Column(Kind.NUMBER)
    if isinstance(dtype, pl.Enum):
        return Column(Kind.CATEGORY, order=tuple(as_levels(np.empty(0, np.int32), dtype.categories).labels))
    return unusable(name, dtype)


def unusable(name: str, dtype: object) -> Column:
    return Column(Kind.UNUSABLE, problem=f"Column {name!r} has type {dtype}. Convert it to numbers or text.")


class PolarsTable(Table):
    def __init__(self, frame: pl.DataFrame, start: int) -> None:
        self.frame, self.start, self.length = frame, start, frame.height

    def numbers(self, name: str) -> NDArray[Any]:
        column = self.frame.get_column(name)
        dtype = column.dtype
        if dtype.is_float():
            return column.to_numpy()
        values = (column.to_physical() if dtype.is_temporal() else column).cast(pl.Float64).to_numpy()
        if dtype in (pl.Datetime, pl.Duration, pl.Time):  # polars 1.31 gives Time as a class, not an instance
            # Split first: a count of nanoseconds does not fit a float64, and would be rounded twice.
            ticks, unit = column.to_physical(), _TICKS_PER_SECOND[getattr(dtype, "time_unit", "ns")]
            return np.asarray((ticks // unit).to_numpy() + (ticks % unit).to_numpy() / unit)
        return values

    def levels(self, name: str) -> Levels:
        column = self.frame.get_column(name)
        if column.dtype.is_float() or column.dtype in (pl.Null, pl.Date, pl.Datetime, pl.Duration):
            return levels_of_numbers(column.to_numpy())
        require_polars_threads()  # numbers need none
        if isinstance(column.dtype, pl.Enum):
            return as_levels(_codes(column), column.dtype.categories)
        if column.dtype == pl.String or column.dtype == pl.Categorical:
            return _levels_of_text(column.cast(pl.String))
        distinct = column.drop_nulls().unique().sort()
        return as_levels(_codes(column.rank("dense") - 1), distinct)


class FileTable(PolarsTable):
    def __init__(self, frame: pl.DataFrame, start: int, place: str, skipped: int = 0) -> None:
        super().__init__(frame, start)
        self.place, self.skipped = place, skipped

    def where(self, row: int) -> str:
        return f"row {self.skipped + self.start + row + 1} of {self.place}"


def _levels_of_text(text: pl.Series) -> Levels:
    if not hasattr(pl, "Categories"):  # before polars 1.32
        labels = text.drop_nulls().unique(maintain_order=True)
        return as_levels(_codes(text.cast(pl.Enum(labels))), labels)
    own = pl.Categories.random()  # the global categories would grow for ever
    coded = text.cast(pl.Categorical(own))  # `own` is emptied when this is freed
    return as_levels(_codes(coded), own.to_series())


def _codes(column: pl.Series) -> NDArray[np.int32]:
    return column.to_physical().cast(pl.Int32).fill_null(-1).to_numpy()


class PolarsSource(MemorySource):
    def __init__(self, frame: pl.DataFrame) -> None:
        self.frame, self.length = frame, frame.height
        self.schema = {name: describe(name, dtype) for name, dtype in zip(frame.columns, frame.dtypes, strict=True)}
        for name in INDEX_NAMES:
            if (
                name in frame
                and frame[name].dtype.is_integer()
                and counts_rows(frame[name].cast(pl.Int64, strict=False).to_numpy())
            ):
                self.schema[name] = self.schema[name]._replace(counter=True)

    def slice(self, start: int, length: int) -> Table:
        return PolarsTable(self.frame.slice(start, length), start)


def polars_source(data: Any) -> PolarsSource:
    """The source for a polars frame or series, whose numbers are not copied."""
    if isinstance(data, pl.LazyFrame):
        require_polars_threads()
        try:
            return PolarsSource(data.collect())
        except (pl.exceptions.PolarsError, OSError) as error:
            raise DataError(f"Cannot collect the lazy frame: {error}") from error
    if isinstance(data, pl.Series):
        return PolarsSource(data.to_frame(data.name or "x0"))
    return PolarsSource(data)


def blanked(frame: pl.DataFrame, missing: Sequence[str]) -> pl.DataFrame:
    """With nulls for the texts in `missing`, and for the numbers that they spell."""
    if not missing:
        return frame
    numbers = pl.Series(missing).cast(pl.Float64, strict=False).drop_nulls()
    columns = []
    for values in frame:
        if values.dtype == pl.String:
            values = values.set(values.is_in(missing).fill_null(False), None)
        elif values.dtype.is_numeric() and len(numbers):
            kind = values.dtype if values.dtype.is_float() else pl.Float64()
            values = values.set(values.cast(kind).is_in(numbers.cast(kind).to_list()).fill_null(False), None)
        columns.append(values)
    return pl.DataFrame(columns)
