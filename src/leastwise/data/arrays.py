"""NumPy arrays as sources: matrices, and named vectors of any type."""

import numbers
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leastwise.data.source import MemorySource
from leastwise.data.table import (
    FLOAT64_ROUNDING,
    Column,
    Kind,
    Levels,
    Schema,
    Table,
    as_levels,
    levels_of_numbers,
)
from leastwise.errors import DataError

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
    if kind := {"b": Kind.BOOLEAN, "m": Kind.DURATION, "U": Kind.TEXT, "T": Kind.TEXT, "O": Kind.TEXT}.get(dtype.kind):
        return Column(kind)
    if dtype.kind == "c":
        problem = f"Column {name!r} holds complex numbers. Give its real and imaginary parts as two columns."
    else:
        problem = f"Column {name!r} has type {dtype}. Convert it to numbers or text."
    return Column(Kind.UNUSABLE, problem=problem)


def is_missing(value: Any) -> bool:
    """None, NaN, and pandas' NA and NaT."""
    return value is None or ((value == value) is not True and (value == value) is not np.True_)


def typed(name: str, values: NDArray[Any]) -> tuple[Column, NDArray[Any]]:
    """A vector's column type, and the vector itself, converted if it holds Python objects other than text."""
    if isinstance(values, np.ma.MaskedArray):
        values = np.where(values.mask, np.nan if values.dtype.kind in "iuf" else None, values.data)  # type: ignore[arg-type]
    if values.dtype.kind != "O":
        return describe(name, values.dtype), values
    first = next((value for value in values if not is_missing(value)), 0.0)
    if isinstance(first, str):
        return Column(Kind.TEXT), values
    cleaned = [None if is_missing(value) else value for value in values]
    kinds = {type(value) for value in cleaned if value is not None}
    if kinds and kinds <= {bool, np.bool_}:
        return Column(Kind.BOOLEAN), values
    if any(issubclass(kind, str) for kind in kinds):
        return Column(Kind.TEXT), values
    dtype = None
    if all(issubclass(kind, numbers.Number) for kind in kinds):
        dtype = "c16" if any(issubclass(kind, complex | np.complexfloating) for kind in kinds) else "f8"
    elif all(hasattr(kind, "toordinal") for kind in kinds):
        dtype = "M8[us]" if any(hasattr(kind, "hour") for kind in kinds) else "M8[D]"
    if dtype is None:
        problem = f"Column {name!r} holds values such as {first!r}. Convert it to numbers or text."
        return Column(Kind.UNUSABLE, problem=problem), values
    return describe(name, np.dtype(dtype)), np.array(cleaned, dtype)


def numbers_of(values: NDArray[Any]) -> NDArray[Any]:
    kind = values.dtype.kind
    if kind in "Mm":
        elapsed = values - np.datetime64(0, "D") if kind == "M" else values
        if kind == "M" and np.datetime_data(values.dtype)[0] in "YMWD":
            return np.asarray(elapsed / np.timedelta64(1, "D"))
        second = np.timedelta64(1, "s")
        with np.errstate(invalid="ignore"):  # split first: nanoseconds do not fit a float64
            return np.asarray(elapsed // second + elapsed % second / second)
    if kind == "O":
        return np.array([np.nan if is_missing(value) else value for value in values], np.float64)
    return values


def levels_of(values: NDArray[Any]) -> Levels:
    if values.dtype.kind != "O":
        return levels_of_numbers(values)
    index: dict[Any, int] = {}
    codes = np.array([index.setdefault(value, len(index)) for value in values], np.int32)
    return as_levels(codes, [None if is_missing(value) else value for value in index])


class VectorsTable(Table):
    def __init__(self, vectors: Mapping[str, Any], start: int, length: int) -> None:
        self.vectors, self.start, self.length = vectors, start, length

    def part(self, name: str) -> Any:
        return self.vectors[name][self.start : self.start + self.length]

    def numbers(self, name: str) -> NDArray[Any]:
        return numbers_of(self.part(name))

    def levels(self, name: str) -> Levels:
        return levels_of(self.part(name))


class VectorsSource(MemorySource):
    """Named vectors, each of its own type."""

    def __init__(self, vectors: Mapping[str, NDArray[Any]]) -> None:
        columns = {name: typed(name, values) for name, values in vectors.items()}
        self.schema = {name: column for name, (column, _) in columns.items()}
        self.vectors = {name: values for name, (_, values) in columns.items()}
        self.length = len(next(iter(vectors.values()), ()))
        for name, values in vectors.items():
            if values.shape != (self.length,):
                raise DataError(
                    f"Column {name!r} has shape {values.shape}, but {next(iter(vectors))!r} has {self.length:,} rows. "
                    "Give each column one value for each row."
                )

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
        return VectorsSource({name: array[name] for name in array.dtype.names})
    if array.ndim not in (1, 2):
        found = f"an array of shape {array.shape}" if array.ndim else f"of type {type(values).__name__}"
        raise DataError(f"Cannot read {what}, which is {found}. Give a table, a file's path, a vector or a matrix.")
    matrix = array if array.ndim == 2 else array[:, None]
    if matrix.dtype.kind in "biuf" and not isinstance(matrix, np.ma.MaskedArray):
        return MatrixSource(matrix, prefix)
    source = VectorsSource({f"{prefix}{j}": matrix[:, j] for j in range(matrix.shape[1])})
    source.positional = True
    return source
