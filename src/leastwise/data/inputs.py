"""Turns what users pass as data, targets and weights into one source."""

import os
import re
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from leastwise.data.arrays import VectorsSource, array_source, as_array
from leastwise.data.source import MemorySource, Source
from leastwise.data.table import Kind
from leastwise.data.views import View, mismatch
from leastwise.errors import DataError


def _is(value: object, module: str, *classes: str) -> bool:
    """An instance check that does not import the library: if it is not loaded, this is none of its objects."""
    library = sys.modules.get(module)
    return library is not None and isinstance(value, tuple(getattr(library, name, ()) for name in classes))


def as_source(data: Any) -> Source:
    if isinstance(data, np.ndarray):
        return array_source(data)
    if isinstance(data, Source):
        return data
    if isinstance(data, str | os.PathLike):
        from leastwise.data.files import open_file

        return open_file(data)
    return _frame(data) or array_source(data)


def _frame(data: Any) -> MemorySource | None:
    """The source for a table whose columns have names."""
    if _is(data, "pandas", "DataFrame", "Series"):
        from leastwise.data.pandas_frames import PandasSource

        return PandasSource(data if data.ndim == 2 else data.to_frame("x0" if data.name is None else data.name))
    if _is(data, "scipy.sparse", "sparray", "spmatrix"):
        from leastwise.data.sparse_matrices import SparseSource

        return SparseSource(data)
    if _is(data, "polars", "DataFrame", "Series", "LazyFrame") or _is(data, "pyarrow", "Table", "RecordBatch"):
        from leastwise.data.frames import polars_source

        return polars_source(data)
    if isinstance(data, list) and data and all(isinstance(row, Mapping) for row in data):
        data = {name: [row.get(name) for row in data] for name in dict.fromkeys(name for row in data for name in row)}
    if isinstance(data, Mapping):
        return VectorsSource({str(name): np.atleast_1d(as_array(values, repr(name))) for name, values in data.items()})
    return None


class Inputs:
    """The data, with the arrays that were given beside it as further columns."""

    def __init__(self, data: Any) -> None:
        self.data, self.base = data, as_source(data)
        self.extras: dict[str, tuple[MemorySource, str]] = {}  # a name's source, and its name there
        self.roles: dict[str, str] = {}

    def attach(
        self, values: Any, role: str, default: str, names: Sequence[str] | None = None, *, shadow: bool = True
    ) -> list[str]:
        """Add an array, series or frame, and return its columns' names.

        With `shadow`, named columns keep their names and hide the data's, so that a target is not its own regressor.
        """
        source = None if isinstance(values, np.ndarray) else _frame(values)
        named = source is not None and getattr(values, "name", True) not in (None, "")
        source = source or array_source(values, role, default)
        if self.base.length is not None and source.length != self.base.length:
            raise mismatch(role, source.length, f"{self.base.length:,}")
        if _is(values, "pandas", "Series", "DataFrame") and _is(self.data, "pandas", "Series", "DataFrame"):
            ours, theirs = self.data.index, values.index
            if not ours.equals(theirs) and ours.isin(theirs).all():
                raise DataError(
                    f"The data and {role} have the same index in different orders. Align them with "
                    ".loc[data.index], or pass .to_numpy() to pair the rows by position."
                )
        own = list(source.schema)
        if names is None and named and shadow and self.extras.keys().isdisjoint(own) and not self._clash(source):
            names = own
        elif names is None:
            while any(name in self.base.schema or name in self.extras for name in (default, f"{default}0")):
                default += "_"
            names = [default] if len(own) == 1 else [f"{default}{j}" for j in range(len(own))]
        if len(names) != len(own) or not own:
            raise DataError(f"Expected {len(names) or 1} column(s) of {role}, but got {len(own)}.")
        for name, inner in zip(names, own, strict=True):
            self.extras[name], self.roles[name] = (source, inner), role
        return list(names)

    def _clash(self, source: MemorySource) -> bool:
        """Whether a name that a library made up, such as 0, stands for another column in the data."""
        base, rows = self.base, min(source.length, 1000)
        return any(
            not isinstance(base, MemorySource)
            or not base.schema[name].kind is column.kind is Kind.NUMBER
            or not np.array_equal(base.slice(0, rows).numbers(name), source.slice(0, rows).numbers(name), True)
            for name, column in source.schema.items()
            if name in base.schema and (source.positional or re.fullmatch(r"(column_)?\d+", name))
        )

    def source(self) -> Source:
        return View(self.base, self.extras, self.roles) if self.extras else self.base
