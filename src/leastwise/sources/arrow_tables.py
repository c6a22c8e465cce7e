"""Arrow's types as polars holds them, and Arrow tables as sources."""

import json
from functools import lru_cache
from typing import Any

import polars as pl
import pyarrow as pa

from leastwise.sources.polars_frames import HALF_FLOAT, PolarsSource, describe, unusable
from leastwise.sources.table import Column, Kind, label_of, require_distinct

POLARS_FAULTS = (pl.exceptions.PolarsError, pl.exceptions.PanicException)
_PERIODS = {"D": ("D", 1), "M": ("M", 1), "Q-DEC": ("M", 3), "Y-DEC": ("Y", 1), "A-DEC": ("Y", 1), "h": ("h", 1)}


def series_of(array: Any, field: Any) -> pl.Series:
    """A column's values. Those of a type that polars lacks are converted."""
    kind = array.type
    if frequency := _period(field):
        unit, length = _PERIODS[frequency]
        counts = pa.chunked_array(getattr(one, "storage", one) for one in getattr(array, "chunks", [array]))
        starts = (counts.fill_null(0).to_numpy() * length).astype(f"M8[{unit}]").astype("M8[s]")
        array = pa.array(starts, mask=counts.is_null().to_numpy())
    elif pa.types.is_decimal256(kind):
        array = array.cast(pa.float64())
    elif pa.types.is_timestamp(kind) and kind.tz:  # the values are in UTC anyway, and polars knows no zone +05:30
        array = array.cast(pa.timestamp(kind.unit, "UTC"))
    return pl.from_arrow(array, rechunk=False)  # type: ignore[return-value]


def _period(field: Any) -> str:
    """The frequency of pandas' periods, which are stored as counts. Without pandas, only metadata tells of them."""
    if isinstance(field.type, pa.BaseExtensionType):
        return field.type.freq if field.type.extension_name == "pandas.period" else ""
    notes = field.metadata or {}
    if notes.get(b"ARROW:extension:name") != b"pandas.period":
        return ""
    return str(json.loads(notes[b"ARROW:extension:metadata"])["freq"])


def column_of(field: Any) -> Column:
    """What a field's type says of its column."""
    if isinstance(field.type, pa.ExtensionType):  # which cannot be hashed
        return _column_of.__wrapped__(field, None)
    return _column_of(field, tuple((field.metadata or {}).items()))


@lru_cache(maxsize=1024)  # thousands of files may have the same columns
def _column_of(field: Any, _metadata: object) -> Column:
    if frequency := _period(field):
        return Column(Kind.DATETIME) if frequency in _PERIODS else unusable(field.name, f"period[{frequency}]")
    if pa.types.is_timestamp(field.type):
        return Column(Kind.DATETIME, zone=field.type.tz or "")
    if pa.types.is_decimal(field.type):
        return Column(Kind.NUMBER)
    if pa.types.is_float16(field.type):
        return HALF_FLOAT
    if pa.types.is_nested(field.type):
        return unusable(field.name, field.type)
    try:
        column = describe(field.name, pl.DataFrame(pa.Table.from_batches([], pa.schema([field]))).dtypes[0])
    except POLARS_FAULTS:
        return unusable(field.name, field.type)
    # polars forgets that the numbers in a dictionary are levels.
    return column._replace(kind=Kind.CATEGORY) if pa.types.is_dictionary(field.type) else column


def as_pandas_had_them(schema: dict[str, Column], declared: Any) -> dict[str, Column]:
    """If pandas wrote the table, its index is no regressor, and its categoricals of numbers are levels again."""
    notes = declared.pandas_metadata or {}
    index = [name for name in notes.get("index_columns", ()) if isinstance(name, str)]
    coded = [one.get("field_name") for one in notes.get("columns", ()) if one.get("pandas_type") == "categorical"]
    for name in schema.keys() & coded:
        if schema[name].kind is not Kind.UNUSABLE:
            schema[name] = schema[name]._replace(kind=Kind.CATEGORY)
    for name in schema.keys() & {*index, "__index_level_0__"}:
        schema[name] = schema[name]._replace(counter=True)
    return schema


def declared_order(array: Any) -> tuple[str, ...]:
    """The levels of a dictionary array, whose order polars forgets."""
    values = (value for chunk in getattr(array, "chunks", [array]) for value in chunk.dictionary.to_pylist())
    return tuple(dict.fromkeys(map(label_of, values)))


def arrow_source(table: Any) -> PolarsSource:
    """The source for a table or a record batch, whose numbers are not copied."""
    require_distinct(table.column_names)
    series, schema = {}, {}
    for field, array in zip(table.schema, table.columns, strict=True):
        column = column_of(field)
        usable = column.kind is not Kind.UNUSABLE  # which is an error only if it is used
        series[field.name] = series_of(array, field) if usable else pl.repeat(None, len(array), eager=True)
        coded = usable and pa.types.is_dictionary(field.type)
        schema[field.name] = column._replace(order=declared_order(array)) if coded else column
    source = PolarsSource(pl.DataFrame(series))
    counted = {name: column._replace(counter=source.schema[name].counter) for name, column in schema.items()}
    source.schema = as_pandas_had_them(counted, table.schema)
    return source
