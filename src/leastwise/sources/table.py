"""A block of raw rows, and the types of its columns: what every source hands to the reduction."""

import unicodedata
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from leastwise.errors import DataError, listing

MAX_COLUMNS = 12_000  # for a method that holds a p x p matrix
MAX_WIDE_COLUMNS = 2_000_000
FLOAT64_ROUNDING = 2.0**-53
INDEX_NAMES = (
    "",
    "Unnamed: 0",
    "Unnamed: 0.1",
    "rownames",
    "row.names",
    "...1",
)  # what pandas and R call a saved index


class Kind(StrEnum):
    NUMBER = "number"
    BOOLEAN = "boolean"
    TEXT = "text"
    CATEGORY = "category"  # text that the user declared to be levels
    DATE = "date"  # as a number: days since 1970
    DATETIME = "datetime"  # seconds since 1970, UTC
    DURATION = "duration"  # seconds, also for a time of day
    UNUSABLE = "unusable"  # an error only if a formula uses it


class Spelling(NamedTuple):
    """What a column's written cells have shown of how they are spelt. An empty field has not been shown."""

    decimal: str = ""  # the decimal mark; both, if files disagree
    nearby: str = ""  # the decimal marks of the columns beside it
    separator: str = ""  # between the fields of the files that showed a mark
    places: tuple[int, ...] = ()  # the lengths of its fractions. With only one, 2.50 is the level 2.5, and no version
    padded: bool = False  # a fraction ends in a zero
    first: str = ""  # "d" or "m": whether a date starts with its day or its month; both, if files disagree
    years: tuple[int, ...] = ()  # those written with two digits
    missing: tuple[str, ...] = ()  # the user's `na_values`
    words: tuple[str, ...] = ()  # texts such as NA that are levels here, and not missing
    letter: str = ""  # "t" or "f", if that is all it holds: a truth value or a level
    blank: bool = False  # no cell has shown its kind


class Column(NamedTuple):
    """What a source knows of a column before it reads the rows."""

    kind: Kind
    rounding: float = FLOAT64_ROUNDING  # the relative error of a stored value
    order: tuple[str, ...] = ()  # a category's declared levels
    problem: str = ""  # for an unusable column: the whole error message
    counter: bool = False  # it only numbers the rows, so `.` leaves it out
    sparse: bool = False  # mostly zeros, and best read through `Table.compressed`
    zone: str = ""  # of datetimes, by name or offset; empty if they have none
    spelling: Spelling | None = None  # None where values come typed, and not as text
    codes: tuple[tuple[str, float], ...] = ()  # for a labelled variable of Stata or SPSS: each label and its number
    levels: tuple[str, ...] = ()  # those that a model knows, when it reads new rows
    scalings: tuple[tuple[str, float, float], ...] = ()  # a model's calls to scale(), each with its centre and spread


Schema = Mapping[str, Column]


class Advised(Mapping[str, Column]):
    """A schema that can say where else to look for a column that it lacks."""

    advice = ""


class Levels(NamedTuple):
    """A column as codes into distinct labels; -1 is missing. A label may be unused."""

    codes: NDArray[np.int32]
    labels: list[str]


def require_distinct(names: Iterable[str]) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise DataError(f"The table has more than one column named {listing(repeated)}. Rename or drop one.")


def counts_rows(values: NDArray[Any]) -> bool:
    """Whether a column only numbers the rows. Some may have been filtered out since."""
    return values.dtype.kind in "iu" and bool(len(values) and 0 <= values[0] < 100 and (values[1:] > values[:-1]).all())


def numpy_time(value: Any) -> Any:
    """A date, datetime or duration of Python's or pandas' as NumPy's, in UTC. Anything else stays as it is."""
    if not isinstance(value, date | timedelta):
        return value
    if type(value).__module__.startswith("pandas"):
        return value.to_numpy()  # type: ignore[union-attr]  # with its nanoseconds
    if isinstance(value, datetime) and value.tzinfo:
        value = value.astimezone(UTC).replace(tzinfo=None)
    return np.timedelta64(value) if isinstance(value, timedelta) else np.datetime64(value)


def label_of(value: object) -> str:
    """One spelling for a level, whichever type its source gave it: 3 and 3.0 are the same level."""
    if isinstance(value, str):
        return unicodedata.normalize("NFC", str(value))
    value = numpy_time(value)
    if isinstance(value, np.datetime64):
        return str(np.datetime_as_string(value, "auto")).replace("T", " ")
    if isinstance(value, np.timedelta64):
        value = value / np.timedelta64(1, "s")
    if isinstance(value, Decimal):
        value = int(value) if value.is_finite() and value == value.to_integral_value() else float(value)
    if isinstance(value, float | np.floating) and value.is_integer() and abs(float(value)) < 2**63:
        return str(int(value))
    return unicodedata.normalize("NFC", str(value))


def as_levels(codes: NDArray[Any], values: Iterable[object]) -> Levels:
    """Levels from codes into `values`, joining values that have one label. None is missing."""
    index: dict[str, int] = {}
    recode = [-1 if value is None else index.setdefault(label_of(value), len(index)) for value in values]
    if len(index) < len(recode):
        codes = np.array([*recode, -1])[codes]
    return Levels(codes.astype(np.int32, copy=False), list(index))


def levels_of_numbers(values: NDArray[Any]) -> Levels:
    if values.dtype.kind in "iuf" and len(values) and values.min().item() > -(2**53) and values.max().item() < 2**53:
        whole = values.astype(np.int64)
        low = int(whole.min())
        if whole.max() - low <= 8 * len(whole) and (whole == values).all():  # counting beats sorting
            whole -= low
            present = np.bincount(whole) > 0
            codes = whole.astype(np.int32) if present.all() else (present.cumsum(dtype=np.int32) - np.int32(1))[whole]
            return Levels(codes, list(map(str, (np.flatnonzero(present) + low).tolist())))
    distinct, codes = np.unique(values, return_inverse=True)
    return as_levels(codes, [None if value != value else value for value in distinct])


class Table(ABC):
    """Consecutive rows of a source. Columns are converted on request, on the thread that asks."""

    start: int  # the first row's 0-based position in its source
    length: int

    @abstractmethod
    def numbers(self, name: str) -> NDArray[Any]:
        """A column as real numbers of any dtype, with NaN where it is missing."""

    @abstractmethod
    def levels(self, name: str) -> Levels:
        """A column of any kind as levels."""

    def texts(self, name: str) -> Levels:
        """A column as it was written, if it was read as labels."""
        return self.levels(name)

    def panels(self, names: Sequence[str]) -> list[NDArray[Any]]:
        """Numeric columns, as vectors and matrices that hold them side by side in this order."""
        return [self.numbers(name) for name in names]

    def compressed(self, names: Sequence[str]) -> Any:
        """Numeric columns as a SciPy CSR matrix without duplicate entries."""
        from scipy.sparse import csr_array

        return csr_array(np.column_stack(self.panels(names)).astype(np.float64, copy=False))

    def positions(self) -> NDArray[np.int64]:
        """Of its rows in the user's input, from 0, in a pass that asks for them."""
        return np.arange(self.start, self.start + self.length)

    def where(self, row: int) -> str:
        """How a message names this block's `row`."""
        return f"row {self.start + row} (counting from 0)"
