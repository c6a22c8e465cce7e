"""pandas frames as sources, read in place and without pyarrow."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from leastwise.sources.arrays import VectorsTable, describe, mixed_objects, numbers_of, typed, zone_name
from leastwise.sources.source import MemorySource
from leastwise.sources.table import INDEX_NAMES, Column, Kind, Levels, Table, as_levels, label_of, require_distinct


def _column(name: str, values: Any) -> tuple[Column, Any]:
    dtype = values.dtype
    if isinstance(dtype, np.dtype):
        return typed(name, np.asarray(values))
    if isinstance(dtype, pd.CategoricalDtype):
        return Column(Kind.CATEGORY, order=tuple(map(label_of, dtype.categories.to_numpy()))), values
    if isinstance(dtype, pd.StringDtype):
        return Column(Kind.TEXT), np.asarray(values) if dtype.storage == "python" else values
    if isinstance(dtype, pd.ArrowDtype):
        import pyarrow as pa

        from leastwise.sources.arrow_tables import arrow_source

        source = arrow_source(pa.table({name: values.__arrow_array__()}))
        return source.schema[name], source
    if isinstance(dtype, pd.DatetimeTZDtype):
        return Column(Kind.DATETIME, zone=zone_name(dtype.tz)), np.asarray(values.tz_convert(None))
    if isinstance(dtype, pd.PeriodDtype):
        return typed(name, np.asarray(values.to_timestamp()))
    if dtype.kind not in "biuf":
        return typed(name, np.asarray(values))
    if name in INDEX_NAMES and not values.isna().any():
        return typed(name, values.to_numpy())
    return describe(name, dtype.subtype if isinstance(dtype, pd.SparseDtype) else dtype.numpy_dtype), values


def _arrays(frame: Any) -> list[Any]:
    """Each column's values. Making a Series costs more than copying a short column, so those are taken together."""
    if frame.shape[1] > 16 and len(frame) <= 8192:
        floats = np.array([isinstance(dtype, np.dtype) and dtype == np.float64 for dtype in frame.dtypes.tolist()])
        if floats.any():
            own = iter((frame if floats.all() else frame.iloc[:, floats]).to_numpy().T)
            others = iter(() if floats.all() else _arrays(frame.iloc[:, ~floats]))
            return [next(own if is_float else others) for is_float in floats]
    return [series.to_numpy() if isinstance(series.dtype, np.dtype) else series.array for _, series in frame.items()]


class PandasTable(VectorsTable):
    """A column is a NumPy array, one of pandas' own or, if Arrow holds it, a source."""

    def part(self, name: str) -> Any:
        values = self.vectors[name]
        return values.slice(self.start, self.length) if isinstance(values, MemorySource) else super().part(name)

    def numbers(self, name: str) -> NDArray[Any]:
        values = self.part(name)
        if isinstance(values, Table):
            return values.numbers(name)
        if isinstance(values, np.ndarray):
            return numbers_of(values)
        return np.asarray(values.to_numpy(np.float64, na_value=np.nan))

    def levels(self, name: str) -> Levels:
        values = self.part(name)
        if isinstance(values, Table):
            return values.levels(name)
        if isinstance(values, pd.Categorical):
            return as_levels(values.codes, values.categories.to_numpy())
        if values.dtype != object:
            return as_levels(*pd.factorize(values))
        # Equal strings are mostly one object, and addresses hash faster than text, and without the GIL.
        codes, objects = pd.factorize(np.frombuffer(values.tobytes(), np.intp), size_hint=256)
        holder = np.empty(len(objects), np.intp)
        holder[codes] = np.arange(len(codes))
        try:
            joined, distinct = pd.factorize(values[holder])
        except TypeError as error:
            raise mixed_objects(name, error) from error
        return as_levels(joined.astype(np.int32).take(codes), distinct)


class PandasSource(MemorySource):
    def __init__(self, frame: Any) -> None:
        names = [str(name) for name in frame.columns.tolist()]
        require_distinct(names)
        self.length, self.row_labels = len(frame), frame.index
        schema, self.vectors = {}, {}
        for name, values in zip(names, _arrays(frame), strict=True):
            schema[name], self.vectors[name] = _column(name, values)
        self.schema = schema

    def slice(self, start: int, length: int) -> Table:
        return PandasTable(self.vectors, start, length)
