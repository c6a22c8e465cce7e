"""Dask's frames and arrays as sources."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from leastwise.data.cluster import Cluster, Task
from leastwise.data.parts import Concatenation, Part
from leastwise.data.source import Source
from leastwise.data.table import INDEX_NAMES, Schema
from leastwise.data.views import mismatch
from leastwise.errors import DataError

Opener = Callable[[Any], Source]  # of one partition, which is a pandas frame or a NumPy array


def _is_array(data: Any) -> bool:
    return isinstance(data._meta, np.ndarray)


def _some_values(rows: Any) -> Any:
    return rows.dropna().head(100)


def _partition(opener: Opener, schema: Schema, index: int, rows: Any) -> Source:
    return Concatenation([Part.holding(opener(rows), f"partition {index}")], schema)


class Collection(Cluster):
    def __init__(self, data: Any, opener: Opener, client: Any) -> None:
        self.data, self.opener = data, opener
        self.is_array = is_array = _is_array(data)
        if is_array and data.ndim not in (1, 2):
            raise DataError(f"Cannot read a Dask array of {data.ndim} dimensions. Give a vector or a matrix.")
        if is_array:
            data = data.compute_chunk_sizes() if data.ndim == 2 and math.isnan(data.shape[1]) else data
            data = data.rechunk({1: -1}) if data.ndim == 2 else data
        example = opener(np.empty((0, *data.shape[1:]), data.dtype) if is_array else data._meta)
        schema = dict(example.schema)
        own = {} if is_array or data.ndim == 1 else {str(name): name for name in data.columns}
        # Only the values show what Python objects are, and whether a column numbers the rows.
        if doubtful := [name for text, name in own.items() if text in INDEX_NAMES or data.dtypes[name] == "object"]:
            head = data[doubtful].partitions[0].head(10_000, compute=False).compute(scheduler=client)
            schema |= opener(head).schema
            for name in head.columns[head.isna().all()]:  # the first partition says nothing of these
                values = data[[name]].map_partitions(_some_values, meta=data._meta[[name]])
                schema |= opener(values.compute(scheduler=client)).schema

        def tasks(columns: Sequence[str]) -> list[Task]:
            read = data[[own[name] for name in columns or list(own)[:1]]] if own else data
            pieces = np.ravel(read.to_delayed()) if is_array else read.to_delayed()
            return [Task(partial(_partition, opener, schema, i), (piece,)) for i, piece in enumerate(pieces)]

        lengths = [None if math.isnan(n) else n for n in data.chunks[0]] if is_array else [None] * data.npartitions
        super().__init__(schema, tasks, lengths, client)
        self.positional = example.positional

    def aligned(self, values: Any, role: str) -> "Collection":
        """Another collection, cut into the same parts as this one."""
        ours, theirs = self.data.chunks[0] if self.is_array else None, values.chunks if _is_array(values) else None
        if len(self._lengths) == (len(theirs[0]) if theirs else values.npartitions) and not (
            ours and theirs and ours != theirs[0] and self.length is not None
        ):
            return Collection(values, self.opener, self.client)
        array = values.compute_chunk_sizes() if theirs else values.to_dask_array(lengths=True)
        if len(array) != sum(self.lengths()):
            raise mismatch(role, len(array), f"{sum(self.lengths()):,}")
        return Collection(array.rechunk({0: tuple(self.lengths())}), self.opener, self.client)
