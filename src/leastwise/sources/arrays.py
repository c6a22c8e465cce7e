"""NumPy arrays as sources: matrices, and named vectors of any type."""

import numbers
from collections.abc import Mapping, Sequence
from datetime import date, datetime, time, timedelta, tzinfo
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leastwise.errors import DataError, listing
from leastwise.sources.source import MemorySource
from leastwise.sources.table import (
    FLOAT64_ROUNDING,
    INDEX_NAMES,
    Column,
    Kind,
    Levels,
    Schema,
    Table,
    as_levels,
    counts_rows,
    levels_of_numbers,
    numpy_time,
)

_NUMBER = Column(Kind.NUMBER)


def describe(name: str, dtype: np.dtype[Any]) -> Column:
    """The column that a NumPy type stands for."""
    if dtype.kind in "iu":
        return _NUMBER
    if dtype.kind == "f":
        return (
            _NUMBER
            if dtype.itemsize >= 8
            else Column(Kind.NUMBER, max(FLOAT64_ROUNDING, float(np.finfo(dtype).epsneg)))
        )
    if dtype.kind == "M":
        return Column(Kind.DATE if np.datetime_data(dtype)[0] in "YMWD" else Kind.DATETIME)
    if dtype.kind == "m" and np.datetime_data(dtype)[0] in "YM":
        problem = f"Column {name!r} counts months or years, which vary in length. Convert it to numbers."
        return Column(Kind.UNUSABLE, problem=problem)
    if kind := {"b": Kind.BOOLEAN, "m": Kind.DURATION, "U": Kind.TEXT, "T": Kind.TEXT, "O": Kind.TEXT}.get(dtype.kind):
        return Column(kind)
    if dtype.kind == "c":
        problem = f"Column {name!r} holds complex numbers. Give its real and imaginary parts as two columns."
    else:
        problem = f"Column {name!r} has type {dtype}. Convert it to numbers or text."
    return Column(Kind.UNUSABLE, problem=problem)


def is_missing(value: Any) -> bool:
    """None, NaN, NaT, pandas' NA and a masked entry."""
    if isinstance(value, numbers.Number | np.generic | date):
        return bool(value != value)
    return value is None or value is np.ma.masked or type(value).__name__ == "NAType"


def typed(name: str, values: NDArray[Any]) -> tuple[Column, NDArray[Any]]:
    """A vector's column type, and the vector itself, converted if it holds dates or durations as Python objects."""
    if values.dtype.kind != "O":
        column = describe(name, values.dtype)
        return column._replace(counter=True) if name in INDEX_NAMES and counts_rows(values) else column, values
    values = _unmasked(values)
    if isinstance(next((value for value in values if not is_missing(value)), None), str):
        return Column(Kind.TEXT), values
    examples = {type(value): value for value in values if not is_missing(value)}.values()
    if any(isinstance(value, str) for value in examples):
        return Column(Kind.TEXT), values
    kinds = {_kind_of(value) for value in examples} or {"f8"}
    if kinds == {"time"}:
        return Column(Kind.DURATION), values
    if name in INDEX_NAMES and all(type(value) is int for value in values):
        return _NUMBER._replace(counter=counts_rows(np.array(values.tolist()))), values
    if kinds <= {"?", "f8", "c16"}:
        return describe(name, np.result_type(*kinds)), values
    if kinds <= {"M8"} or kinds <= {"m8"}:
        times = np.array([None if is_missing(value) else numpy_time(value) for value in values], kinds.pop())
        zones = (value.tzinfo for value in examples if isinstance(value, datetime) and value.tzinfo)
        return describe(name, times.dtype)._replace(zone=next(map(zone_name, zones), "")), times
    problem = f"Column {name!r} holds values such as {listing(examples, 3):.200}. Convert it to numbers or text."
    return Column(Kind.UNUSABLE, problem=problem), values


def zone_name(zone: tzinfo) -> str:
    """Such as "Asia/Tokyo", "UTC" or "+05:30"."""
    if (offset := zone.utcoffset(None)) is None:
        return str(zone)
    hours, minutes = divmod(abs(offset) // timedelta(minutes=1), 60)
    return f"{'-' if offset.days < 0 else '+'}{hours:02}:{minutes:02}" if offset else "UTC"


def _kind_of(value: object) -> str:
    # In this order: NumPy's durations are integers, and Python's booleans too.
    for types, kind in (
        (timedelta | np.timedelta64, "m8"),
        (date | np.datetime64, "M8"),
        (time, "time"),
        (bool | np.bool_, "?"),
        (complex | np.complexfloating, "c16"),
        (numbers.Number, "f8"),
    ):
        if isinstance(value, types):
            return kind
    return "other"


def _unmasked(values: NDArray[Any]) -> NDArray[Any]:
    """A plain array, with what stands for a missing value in place of masked entries."""
    if not isinstance(values, np.ma.MaskedArray):
        return values
    kind = values.dtype.kind
    gap: Any = np.nan if kind in "iuf" else np.array("NaT", values.dtype) if kind in "Mm" else None
    return np.where(values.mask, gap, values.data)


def numbers_of(values: NDArray[Any]) -> NDArray[Any]:
    kind = values.dtype.kind
    if kind in "Mm":
        if kind == "M" and np.datetime_data(values.dtype)[0] in "YMWD":
            return np.asarray((values - np.datetime64(0, "D")) / np.timedelta64(1, "D"))
        elapsed, second = values - np.datetime64(0, "s") if kind == "M" else values, np.timedelta64(1, "s")
        with np.errstate(invalid="ignore"):  # split first: nanoseconds do not fit a float64
            return np.asarray(elapsed // second + elapsed % second / second)
    return np.fromiter(map(_number_of, values), np.float64, len(values)) if kind == "O" else values


def _number_of(value: Any) -> float:
    if isinstance(value, time):
        return 3600 * value.hour + 60 * value.minute + value.second + value.microsecond / 1e6
    try:
        return np.nan if is_missing(value) else float(value)
    except OverflowError:  # reported, with its row, like any other infinity
        return np.inf if value > 0 else -np.inf


def mixed_objects(name: str, error: TypeError) -> DataError:
    return DataError(f"Column {name!r} mixes text with other objects ({error}). Convert it to text.")


class VectorsTable(Table):
    def __init__(self, vectors: Mapping[str, Any], start: int, length: int) -> None:
        self.vectors, self.start, self.length = vectors, start, length

    def part(self, name: str) -> Any:
        return _unmasked(self.vectors[name][self.start : self.start + self.length])

    def numbers(self, name: str) -> NDArray[Any]:
        return numbers_of(self.part(name))

    def levels(self, name: str) -> Levels:
        values = self.part(name)
        if values.dtype.kind not in "OT":
            return levels_of_numbers(values)
        index: dict[Any, int] = {}
        try:
            codes = np.array([index.setdefault(value, len(index)) for value in values], np.int32)
        except TypeError as error:
            raise mixed_objects(name, error) from error
        return as_levels(codes, [None if is_missing(value) else value for value in index])


class VectorsSource(MemorySource):
    """Named vectors, each of its own type."""

    def __init__(self, vectors: Mapping[str, NDArray[Any]]) -> None:
        self.length = len(next(iter(vectors.values()), ()))
        for name, values in vectors.items():
            if values.shape != (self.length,):
                raise DataError(
                    f"Column {name!r} has shape {values.shape}, but {next(iter(vectors))!r} has {self.length:,} rows. "
                    "Give each column one value for each row."
                )
        columns = {name: typed(name, values) for name, values in vectors.items()}
        self.schema = {name: column for name, (column, _) in columns.items()}
        self.vectors = {name: values for name, (_, values) in columns.items()}

    def slice(self, start: int, length: int) -> Table:
        return VectorsTable(self.vectors, start, length)


@lru_cache(maxsize=16)
def numbered(prefix: str, count: int, dtype: np.dtype[Any]) -> tuple[Schema, dict[str, int]]:
    """The schema of a matrix, and each name's position."""
    index = {f"{prefix}{j}": j for j in range(count)}
    return dict.fromkeys(index, describe(prefix, dtype) if dtype.kind == "f" else _NUMBER), index


class MatrixTable(Table):
    def __init__(self, rows: NDArray[Any], index: Mapping[str, int], start: int) -> None:
        self.rows, self.index, self.start, self.length = rows, index, start, len(rows)

    def numbers(self, name: str) -> NDArray[Any]:
        return self.rows[:, self.index[name]]

    def levels(self, name: str) -> Levels:
        return levels_of_numbers(self.numbers(name))

    def panels(self, names: Sequence[str]) -> list[NDArray[Any]]:
        if names == list(self.index):
            return [self.rows]
        at = [self.index[name] for name in names]
        cuts = [0, *(i for i in range(1, len(at)) if at[i] != at[i - 1] + 1), len(at)]
        return [self.rows[:, at[a] : at[b - 1] + 1] for a, b in pairwise(cuts)]


class MatrixSource(MemorySource):
    """A matrix of real numbers, whose columns are x0, x1, ..."""

    positional = True

    def __init__(self, matrix: NDArray[Any], prefix: str) -> None:
        self.matrix, self.length = matrix, len(matrix)
        self.schema, self.index = numbered(prefix, matrix.shape[1], matrix.dtype)

    def slice(self, start: int, length: int) -> Table:
        return MatrixTable(self.matrix[start : start + length], self.index, start)


class PairTable(MatrixTable):
    y: NDArray[Any]

    def numbers(self, name: str) -> NDArray[Any]:
        return self.y if name == "y" else self.rows[:, self.index[name]]

    def panels(self, names: Sequence[str]) -> list[NDArray[Any]]:
        if names == [*self.index, "y"]:
            return [self.rows, self.y]
        return [self.numbers(name) for name in names] if "y" in names else super().panels(names)


class PairSource(MemorySource):
    """A float64 matrix and a vector as long, named x0, x1, ... and y."""

    positional = True

    def __init__(self, matrix: NDArray[Any], y: NDArray[Any]) -> None:
        self.matrix, self.y, self.length = matrix, y, len(y)
        self.schema, self.index = _paired_columns(matrix.shape[1])

    def slice(self, start: int, length: int) -> Table:
        table = PairTable(self.matrix[start : start + length], self.index, start)
        table.y = self.y[start : start + length]
        return table


@lru_cache(maxsize=16)
def _paired_columns(width: int) -> tuple[Schema, dict[str, int]]:
    schema, index = numbered("x", width, np.dtype(np.float64))
    return {**schema, "y": numbered("y", 1, np.dtype(np.float64))[0]["y0"]}, index


def as_array(values: object, what: str) -> NDArray[Any]:
    if isinstance(values, np.ndarray):
        return values if isinstance(values, np.ma.MaskedArray) else np.asarray(values)
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise DataError(f"The rows of {what} differ in length. Give each the same number of values.") from error
    # NumPy would turn the numbers of a mixed list into text.
    return np.asarray(values, object) if array.dtype.kind == "U" else array


def array_source(values: object, what: str = "the data", prefix: str = "x") -> MemorySource:
    array = as_array(values, what)
    if array.dtype.names:
        return VectorsSource({name: np.atleast_1d(array[name]) for name in array.dtype.names})
    if array.ndim not in (1, 2):
        found = f"an array of shape {array.shape}" if array.ndim else f"of type {type(values).__name__}"
        raise DataError(f"Cannot read {what}, which is {found}. Give a table, a file's path, a vector or a matrix.")
    matrix = array if array.ndim == 2 else array[:, None]
    if matrix.dtype.kind in "biuf" and not isinstance(matrix, np.ma.MaskedArray):
        return MatrixSource(matrix, prefix)
    source = VectorsSource({f"{prefix}{j}": matrix[:, j] for j in range(matrix.shape[1])})
    source.positional = True
    return source
