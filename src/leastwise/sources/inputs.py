"""Turns what users pass as data, targets and weights into one source."""

import io
import os
import re
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol, TypeAlias, cast, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from leastwise.errors import DataError
from leastwise.numerics.indexes import require_same_rows
from leastwise.sources.arrays import VectorsSource, array_source, as_array
from leastwise.sources.dask import DaskSource, connect, limit_parsers
from leastwise.sources.dask_collections import DaskCollection, gathered, require_fixed_order
from leastwise.sources.files import ReadOptions, open_file
from leastwise.sources.files.folders import Found, find
from leastwise.sources.files.formats import Format, format_of, reads_with_polars
from leastwise.sources.files.watched import Stamps, Watched
from leastwise.sources.forks import require_polars_threads
from leastwise.sources.parts import Concatenation, Stream
from leastwise.sources.source import MemorySource, Source
from leastwise.sources.table import Kind
from leastwise.sources.views import Origins, View, mismatch
from leastwise.store.archive import is_archive

# An array, a sparse matrix, a pandas, polars or Arrow table, a mapping of columns, a path, folder or glob, an iterator
# of tables, an Arrow stream, a database cursor, a Dask collection or moments. Most of those libraries are optional,
# so their types cannot be named.
Data: TypeAlias = object
Values: TypeAlias = str | Sequence[str] | ArrayLike | None  # a formula or columns' names, or a value for each row


def find_all(path: Any) -> list[Found]:
    """The files that it names; none if it is an open stream."""
    if not isinstance(path, str | os.PathLike | list | tuple):
        return []
    found = [file for one in (path if isinstance(path, list | tuple) else [path]) for file in find(os.fspath(one))]
    if not found:
        raise DataError("The list of files is empty.")
    return found


def open_paths(path: Any, found: list[Found], client: Any = None, **options: Any) -> Source:
    """The rows of the files that `find_all` found for `path`, or of a stream. The options are those of `lw.read`."""
    chosen, paths = ReadOptions.of(options), [file.path for file in found]
    if not found or reads_with_polars(paths):
        require_polars_threads()
    if not found:
        return Stream(open_file(stream, **options) for stream in [path])
    stamps = Stamps(paths)
    if len(found) == 1 and not found[0].partition and (client is None or not paths[0].is_file()):
        file = open_file(path if isinstance(path, str) and "://" in path else paths[0], **options)
        return Watched(file, stamps, chosen)
    from leastwise.sources.files.collection import open_files, pieces_of

    if client is None:
        return Watched(open_files(found, chosen), stamps, chosen)
    client = connect(client)
    files = open_files(found, chosen, shared=True)
    if any(format_of(path) is Format.TEXT for path in paths):
        limit_parsers(client)
    return DaskSource.of_files(Watched(files, stamps, chosen), pieces_of(files), client)


def _is(value: object, module: str, *classes: str) -> bool:
    """An instance check that does not import the library: if it is not loaded, this is none of its objects."""
    library = sys.modules.get(module)
    return library is not None and isinstance(value, tuple(getattr(library, name, ()) for name in classes))


def _is_dask(value: object) -> bool:
    return _is(value, "dask.array", "Array") or _is(value, "dask.dataframe", "DataFrame", "Series")


def as_source(data: Any, client: Any = None) -> Source:
    """With a client, files and Dask's collections are read by its workers. What is already here stays here."""
    if isinstance(data, np.ndarray):
        return array_source(data)
    if isinstance(data, Source):
        return data
    if names_files(data):
        found = find_all(data)
        if saved := next((file.path for file in found if is_archive(file.path)), None):
            raise DataError(f"{str(saved)!r} holds a saved model or moments, and no rows. Give the rows themselves.")
        return open_paths(data, found, client)
    if isinstance(data, io.TextIOBase):
        return as_source(data.buffer if isinstance(data, io.TextIOWrapper) else io.BytesIO(data.read().encode()))
    if _is_dask(data):
        return DaskCollection(data, as_source, client and connect(client))
    if (frame := _frame(data)) is not None:
        return frame
    if not isinstance(data, list | tuple) and (query := _query(data)) is not None:
        return query
    if isinstance(data, Iterator):
        return Stream(map(as_source, data))
    if isinstance(data, list | tuple) and data and _is_table(data[0]):
        joined = Concatenation.of([as_source(table) for table in data])
        if all(_is(table, "pandas", "DataFrame") for table in data):
            joined.row_labels = data[0].index.append([table.index for table in data[1:]])
        return joined
    return array_source(data)


@runtime_checkable
class ArrowStream(Protocol):
    def __arrow_c_stream__(self) -> object: ...


@runtime_checkable
class Cursor(Protocol):
    """As the DB-API has it."""

    def execute(self, query: str) -> object: ...
    def fetchmany(self, size: int) -> Sequence[Any]: ...


def _query(data: Any) -> Source | None:
    """The source for rows that another engine computes."""
    if _is(data, "deltalake", "DeltaTable") or _is(data, "pyiceberg.table", "Table"):
        from leastwise.sources.files.lakes import delta_source, iceberg_source

        return delta_source(data) if _is(data, "deltalake", "DeltaTable") else iceberg_source(data)
    is_result = _is(data, "sqlalchemy", "Result")
    if _is(data, "pyarrow", "ChunkedArray") or not (is_result or isinstance(data, ArrowStream | Cursor)):
        return None
    from leastwise.sources import queries

    if is_result:
        return queries.cursor_source(data, list(cast(Any, data).keys()))
    if _is(data, "duckdb", "DuckDBPyRelation"):
        return queries.relation_source(data)
    if _is(data, "duckdb", "DuckDBPyConnection"):
        # DuckDB warns that this copies the rows, which still costs far less than fetching them as tuples.
        with queries.asking("the cursor"), warnings.catch_warnings(action="ignore", category=UserWarning):
            return queries.arrow_stream(cast(Any, data).to_arrow_reader(65_536))
    return queries.arrow_stream(data) if isinstance(data, ArrowStream) else queries.cursor_source(data)


def names_files(data: object) -> bool:
    """Whether it is a path, a list of them, or a binary stream."""
    if isinstance(data, list | tuple):
        return bool(data) and _is_path(data[0])
    return isinstance(data, str | os.PathLike | io.BufferedIOBase | io.RawIOBase)


def _is_table(value: object) -> bool:
    frame = _is(value, "polars", "DataFrame", "LazyFrame") or _is(value, "pyarrow", "Table", "RecordBatch")
    return frame or isinstance(value, Source) or getattr(value, "ndim", 0) == 2


def view(base: Source, origins: Origins, roles: Mapping[str, str]) -> Source:
    """A source with columns added or renamed. On Dask, the added ones go to the workers."""
    return base.viewed(origins, roles) if isinstance(base, DaskSource) else View(base, origins, roles)


def _is_path(value: object) -> bool:
    """Whether a list that starts with this names files, and is not a column of text."""
    return isinstance(value, os.PathLike) or (isinstance(value, str) and bool(re.search(r"[/*]|\.[A-Za-z]\w+$", value)))


def _frame(data: Any) -> MemorySource | None:
    """The source for a table whose columns have names."""
    if isinstance(data, MemorySource):
        return data
    if _is(data, "pandas", "DataFrame", "Series"):
        from leastwise.sources.pandas_frames import PandasSource

        return PandasSource(data if data.ndim == 2 else data.to_frame("x0" if data.name is None else data.name))
    if _is(data, "scipy.sparse", "sparray", "spmatrix"):
        from leastwise.sources.sparse_matrices import SparseSource

        return SparseSource(data)
    if _is(data, "polars", "DataFrame", "Series", "LazyFrame"):
        from leastwise.sources.polars_frames import polars_source

        return polars_source(data)
    if _is(data, "pyarrow", "Table", "RecordBatch"):
        from leastwise.sources.arrow_tables import arrow_source

        return arrow_source(data)
    if isinstance(data, list) and data and all(isinstance(row, Mapping) for row in data):
        data = {name: [row.get(name) for row in data] for name in dict.fromkeys(name for row in data for name in row)}
    return _columns(data) if isinstance(data, Mapping) else None


def _columns(data: Mapping[Any, Any]) -> MemorySource:
    if "dask" in sys.modules and any(map(_is_dask, data.values())):
        data = dict(zip(data, gathered([(f"column {name!r}", values) for name, values in data.items()]), strict=True))
    source = VectorsSource({str(name): np.atleast_1d(as_array(values, repr(name))) for name, values in data.items()})
    series = [(name, values) for name, values in data.items() if type(values) not in (np.ndarray, list)]
    indexes = [(f"column {name!r}", values.index) for name, values in series if _is(values, "pandas", "Series")]
    for name, index in indexes:
        require_same_rows(indexes[0][1], index, indexes[0][0], name)
        source.row_labels = indexes[0][1]
    return source


def _is_nameless(values: Any) -> bool:
    """A frame is not asked for its name: it would answer with its column of that name."""
    is_series = getattr(values, "ndim", len(getattr(values, "shape", ()))) == 1
    return _is(values, "dask.array", "Array") or (is_series and getattr(values, "name", True) in (None, ""))


class Inputs:
    """The data, with the arrays that were given beside it as further columns."""

    def __init__(self, data: Any, source: Source | None = None) -> None:
        """`source` is that of `data`, if it has been opened already."""
        self.base = source or as_source(data)
        self.extras: dict[str, tuple[Source, str]] = {}  # a name's source, and its name there
        self.roles: dict[str, str] = {}

    def attach(
        self, values: Any, role: str, default: str, names: Sequence[str] | None = None, *, shadow: bool = True
    ) -> list[str]:
        """Add an array, series or frame, and return its columns' names.

        With `shadow`, named columns keep their names and hide the data's, so that a target is not its own regressor.
        """
        source: Source | None = None
        if isinstance(self.base, DaskCollection) and _is_dask(values):
            source = self.base.aligned(values, role)
        else:
            if isinstance(self.base, DaskCollection):
                require_fixed_order(self.base.data, f"the data and {role}")
            if not isinstance(values, np.ndarray):
                if _is_dask(values):
                    require_fixed_order(values, f"the data and {role}")
                    values = values.compute()
                source = _frame(values)
                if source is None and _is(values, "duckdb", "DuckDBPyRelation"):
                    raise DataError(
                        f"A query's rows have no fixed order, so it cannot be {role}. "
                        "Select all the columns in one query, and name them."
                    )
        named = source is not None and not _is_nameless(values)
        source = source or array_source(values, role, default)
        if self.base.length is not None and source.length is not None and source.length != self.base.length:
            raise mismatch(role, source.length, f"{self.base.length:,}")
        if isinstance(source, MemorySource) and source.row_labels is not None:
            self._require_same_rows(source.row_labels, role)
        own = list(source.schema)
        if names is None and named and shadow and self.extras.keys().isdisjoint(own) and not self._clash(source):
            names = own
        elif names is None:
            schema, extras = self.base.schema, self.extras
            while default in schema or default in extras or f"{default}0" in schema or f"{default}0" in extras:
                default += "_"
            names = [default] if len(own) == 1 else [f"{default}{j}" for j in range(len(own))]
        if len(names) != len(own) or not own:
            raise DataError(f"Expected {len(names) or 1} column(s) of {role}, but got {len(own)}.")
        for name, inner in zip(names, own, strict=True):
            self.extras[name], self.roles[name] = (source, inner), role
        return list(names)

    def _require_same_rows(self, index: Any, role: str) -> None:
        """The first argument that has an index speaks for the rows."""
        earlier = [("the data", self.base), *((self.roles[name], source) for name, (source, _) in self.extras.items())]
        for first, source in earlier:
            if source.row_labels is not None:
                require_same_rows(source.row_labels, index, first, role)
                return

    def _clash(self, source: Source) -> bool:
        """Whether a name that a library made up, such as 0, stands for another column in the data."""
        base, rows = self.base, min(source.length or 0, 1000)
        return any(
            not (isinstance(base, MemorySource) and isinstance(source, MemorySource))
            or not base.schema[name].kind is column.kind is Kind.NUMBER
            or not np.array_equal(base.slice(0, rows).numbers(name), source.slice(0, rows).numbers(name), True)
            for name, column in source.schema.items()
            if name in base.schema and (source.positional or re.fullmatch(r"(column_)?\d+", name))
        )

    def source(self) -> Source:
        return view(self.base, self.extras, self.roles) if self.extras else self.base
