"""Dask's frames and arrays as sources, and how the rows of several are kept together."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from leastwise.errors import DataError
from leastwise.numerics.indexes import require_same_rows
from leastwise.sources.dask import DaskSource, Tasks
from leastwise.sources.parts import Concatenation, Part
from leastwise.sources.source import Source
from leastwise.sources.table import INDEX_NAMES, Schema
from leastwise.sources.views import mismatch

Opener = Callable[[Any], Source]  # of one partition, which is a pandas frame or a NumPy array


class DaskCollection(DaskSource):
    def __init__(self, data: Any, opener: Opener, client: Any, role: str = "the data") -> None:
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
        lengths = [None if math.isnan(n) else n for n in data.chunks[0]] if is_array else [None] * data.npartitions
        openers = [partial(_partition, opener, schema, i) for i in range(len(lengths))]

        def tasks(columns: Sequence[str]) -> Tasks:
            read = data[[own[name] for name in columns or list(own)[:1]]] if own else data
            return Tasks(openers, ((role, read),), _computed_together)

        super().__init__(schema, tasks, lengths, client)
        self.positional = example.positional

    @cached_property
    def row_labels(self) -> Any:
        return None if self.is_array else self.data.index.compute(scheduler=self.client)

    def aligned(self, values: Any, role: str) -> "DaskCollection":
        """Another collection, cut into the same parts as this one."""
        ours, theirs = self.data.chunks[0] if self.is_array else None, values.chunks if _is_array(values) else None
        if len(self._lengths) == (len(theirs[0]) if theirs else values.npartitions) and not (
            ours and theirs and ours != theirs[0] and self.length is not None
        ):
            return DaskCollection(values, self.opener, self.client, role)
        for collection in self.data, values:
            require_fixed_order(collection, f"the data and {role}")
        if not (theirs or self.is_array):
            require_same_rows(self.row_labels, values.index.compute(scheduler=self.client), "the data", role)
        array = values.compute_chunk_sizes() if theirs else values.to_dask_array(lengths=True)
        if len(array) != sum(self.lengths()):
            raise mismatch(role, len(array), f"{sum(self.lengths()):,}")
        return DaskCollection(array.rechunk({0: tuple(self.lengths())}), self.opener, self.client, role)


def gathered(named: Sequence[tuple[str, Any]]) -> list[Any]:
    """The values in memory, of which some are Dask's. Each comes with its role."""
    from dask.base import compute, is_dask_collection

    for role, values in named:
        if len(named) > 1 and is_dask_collection(values):
            require_fixed_order(values, role)
    return list(compute(*(values for _, values in named), traverse=False))


def require_fixed_order(collection: Any, role: str) -> None:
    """Refuse to pair a shuffled collection with rows that are computed apart from it."""
    if _shuffles(collection):
        raise _unordered(role)


def _unordered(role: str) -> DataError:
    return DataError(
        f"The rows of {role} cannot be paired: after a merge, shuffle, sort or set_index, Dask orders them anew each "
        "time. Put all the columns in one Dask frame and name them, or persist() the frame before taking them out."
    )


def _shuffles(collection: Any, optimised: bool = True) -> set[str]:
    """The names of the steps at which Dask deals rows out in the order in which they happen to arrive."""
    graph = (collection.optimize() if optimised and not _is_array(collection) else collection).__dask_graph__()
    names = {key if isinstance(key, str) else str(key[0]) for key in graph}
    # An array is rechunked behind a barrier too, but in order.
    rechunked = {name.rpartition("-")[2] for name in names if "rechunk" in name}
    return {name for name in names if "barrier" in name and name.rpartition("-")[2] not in rechunked}


def _computed_together(named: Sequence[tuple[str, Any]]) -> list[Any]:
    """For each part, a delayed tuple of every collection's partition.

    Optimised apart, X and y of one frame would each get a shuffle of its own, and so an order of its own.
    """
    from dask.delayed import delayed

    roles, collections = zip(*named, strict=True)
    bundle = partial(_bundle, roles)
    if len(named) == 1 or any(map(_is_array, collections)):
        if len(named) > 1 and any(own := list(map(_shuffles, collections))):
            shared = all(map(_is_array, collections)) and own.count(own[0]) == len(own)
            if not shared:
                raise _unordered(" and ".join(roles))
        pieces = (np.ravel(one.to_delayed()) if _is_array(one) else one.to_delayed() for one in collections)
        return [delayed(bundle, "leastwise-part", False)(*part) for part in zip(*pieces, strict=True)]
    from dask.dataframe import map_partitions

    as_they_are = {"enforce_metadata": False, "transform_divisions": False, "align_dataframes": False}
    joint = map_partitions(bundle, *collections, meta=(None, object), **as_they_are)
    if not _shuffles(joint):
        return list(joint.to_delayed())
    # The optimiser may yet give each a shuffle of only its own columns. As the user wrote them, they share one.
    for optimised in (True, False):
        if len({len(_shuffles(one, optimised)) for one in (joint, *collections)}) == 1:
            return list(joint.to_delayed(optimize_graph=optimised))
    raise _unordered(" and ".join(roles))


def _bundle(roles: Sequence[str], *parts: Any) -> tuple[Any, ...]:
    frames = [(role, part) for role, part in zip(roles, parts, strict=True) if not isinstance(part, np.ndarray)]
    for role, part in frames[1:]:
        require_same_rows(frames[0][1].index, part.index, frames[0][0], role)
    return parts


def _is_array(data: Any) -> bool:
    return isinstance(data._meta, np.ndarray)


def _some_values(rows: Any) -> Any:
    return rows.dropna().head(100)


def _partition(opener: Opener, schema: Schema, index: int, rows: Any) -> Source:
    return Concatenation([Part.holding(opener(rows), f"partition {index}")], schema)
