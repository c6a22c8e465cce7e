"""pandas frames as sources, read in place and without pyarrow."""

from collections import Counter
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from leastwise.data.arrays import VectorsTable, describe, numbers_of, typed
from leastwise.data.source import MemorySource
from leastwise.data.table import Column, Kind, Levels, Table, as_levels, label_of
from leastwise.errors import DataError, listing

_COUNTERS = ("", "Unnamed: 0", "rownames")


def _column(name: str, values: Any) -> tuple[Column, Any]:
    dtype = values.dtype
    if isinstance(dtype, np.dtype):
        return typed(name, np.asarray(values))
    if isinstance(dtype, pd.CategoricalDtype):
        return Column(Kind.CATEGORY, order=tuple(map(label_of, dtype.categories.tolist()))), values
    if isinstance(dtype, pd.StringDtype) or dtype.kind == "U":
        return Column(Kind.TEXT), np.asarray(values) if getattr(dtype, "storage", "") == "python" else values
    if dtype.kind in "biuf":
        return describe(name, dtype.numpy_dtype if hasattr(dtype, "numpy_dtype") else dtype.subtype), values
    if isinstance(dtype, pd.DatetimeTZDtype):
        return typed(name, np.asarray(values.tz_convert(None)))
    return typed(name, np.asarray(values.to_timestamp() if isinstance(dtype, pd.PeriodDtype) else values))


class PandasTable(VectorsTable):
    def numbers(self, name: str) -> NDArray[Any]:
        values = self.part(name)
        if isinstance(values, np.ndarray):
            return numbers_of(values)
        return np.asarray(values.to_numpy(np.float64, na_value=np.nan))

    def levels(self, name: str) -> Levels:
        values = self.part(name)
        if isinstance(values, pd.Categorical):
            return as_levels(values.codes, values.categories.tolist())
        if values.dtype != object:
            return as_levels(*pd.factorize(values))
        # Equal strings are mostly one object, and addresses hash faster than text, and without the GIL.
        codes, objects = pd.factorize(np.frombuffer(values.tobytes(), np.intp), size_hint=256)
        holder = np.empty(len(objects), np.intp)
        holder[codes] = np.arange(len(codes))
        try:
            joined, distinct = pd.factorize(values[holder])
        except TypeError as error:
            raise DataError(f"Column {name!r} mixes text with other objects ({error}). Convert it to text.") from error
        return as_levels(joined.astype(np.int32).take(codes), distinct)


class PandasSource(MemorySource):
    def __init__(self, frame: Any) -> None:
        names = [str(name) for name in frame.columns.tolist()]
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise DataError(f"The table has more than one column named {listing(repeated)}. Rename or drop one.")
        self.length = len(frame)
        schema, self.vectors = {}, {}
        for name, (_, series) in zip(names, frame.items(), strict=True):
            column, values = _column(name, series.to_numpy() if isinstance(series.dtype, np.dtype) else series.array)
            if name in _COUNTERS and values.dtype.kind in "iu" and (np.diff(series.to_numpy()) > 0).all():
                column = column._replace(counter=True)
            schema[name], self.vectors[name] = column, values
        self.schema = schema

    def slice(self, start: int, length: int) -> Table:
        return PandasTable(self.vectors, start, length)
