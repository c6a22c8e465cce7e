"""Rows that another engine computes: Arrow streams, DuckDB relations and database cursors."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from leastwise.errors import DataError, LeastwiseError
from leastwise.sources.arrays import VectorsSource
from leastwise.sources.arrow_tables import arrow_source, series_of
from leastwise.sources.forks import require_polars_threads
from leastwise.sources.parts import Stream
from leastwise.sources.polars_frames import BLOCK_CELLS, FileTable
from leastwise.sources.source import Mark, Request, Source
from leastwise.sources.table import Table, require_distinct

_STREAM_ROWS = 65_536
_FETCHED_CELLS = 1 << 18  # each is a Python object


@contextmanager
def asking(name: str) -> Iterator[None]:
    """Each engine has exceptions of its own, with no common base."""
    try:
        yield
    except (LeastwiseError, MemoryError):
        raise
    except Exception as error:
        cause = str(error).strip().partition("\n")[0][:300]
        raise DataError(f"Cannot read {name} ({cause!r}). Check that its own library can read it.") from error


def _regrouped(open_stream: Callable[[], Any], rows: int, name: str) -> Iterator[Any]:
    """Arrow tables of `rows` rows, but for the last, however the engine cuts its batches."""
    with asking(name):
        held, count = [], 0
        for batch in pa.RecordBatchReader.from_stream(open_stream()):
            held.append(batch)
            if (count := count + batch.num_rows) >= rows:
                table, whole = pa.Table.from_batches(held), count - count % rows
                yield from (table.slice(start, rows) for start in range(0, whole, rows))
                held, count = table.slice(whole).to_batches(), count - whole
        if count:
            yield pa.Table.from_batches(held)


def arrow_stream(data: Any) -> Source:
    """Anything that has `__arrow_c_stream__`, read once."""
    with asking("the Arrow stream"):
        reader = pa.RecordBatchReader.from_stream(data)
    rows = max(1024, min(_STREAM_ROWS, BLOCK_CELLS // max(1, len(reader.schema))))
    return Stream(map(arrow_source, _regrouped(lambda: reader, rows, "the Arrow stream")))


class Query(Source):
    """Rows that an engine streams afresh for each pass, with only the columns that the pass reads."""

    def __init__(self, declared: Any, run: Callable[[list[str]], Any], name: str, files: Sequence[Mark] = ()) -> None:
        """`declared` is an Arrow schema, and `run` gives an Arrow stream of the columns that it is asked for."""
        require_polars_threads()
        self.run, self.name, self.files = run, name, files
        self.paths = tuple(mark.path for mark in files)
        self.schema = dict(arrow_source(pa.Table.from_batches([], declared)).schema)
        self.checksums: dict[tuple[str, bool], int] = {}  # by column, and whether the order of the rows counts

    def marks(self) -> Sequence[Mark]:
        return self.files

    def tables(self, request: Request) -> Iterator[Table]:
        names = list(dict.fromkeys(request.columns)) or list(self.schema)[:1]
        rows, start = max(1024, min(request.rows, BLOCK_CELLS // len(names))), 0
        sums = {(name, ordered): 0 for name in names for ordered in {False, request.positions}}
        for table in _regrouped(lambda: self.run(names), rows, self.name):
            frame = pl.DataFrame({name: series_of(table[name], table.field(name)) for name in names})
            for name, ordered in sums:
                sums[name, ordered] += _checksum(frame[name], start if ordered else None)
            yield FileTable(frame, start, self.name)
            start += frame.height
        if any(self.checksums.setdefault(key, total % 2**64) != total % 2**64 for key, total in sums.items()):
            raise DataError(
                f"The rows of {self.name}, or their order, changed between two passes. "
                "Store the result in a table first, or give the query an ORDER BY."
            )


def _checksum(values: pl.Series, start: int | None) -> int:
    """It adds over blocks. With the block's `start`, it depends on where each value is."""
    # An engine's threads add floats up in any order, which changes their last digits.
    steady = pl.Float32 if values.dtype.is_float() else pl.String if values.dtype == pl.Categorical else values.dtype
    hashes = values.cast(steady).hash().to_numpy()
    if start is not None:
        hashes = hashes * (2 * np.arange(start, start + len(hashes), dtype=np.uint64) + 1)
    return int(hashes.sum())


def relation_source(relation: Any) -> Source:
    name = "the DuckDB relation"
    with asking(name):
        empty = relation.limit(0)
        declared = pa.RecordBatchReader.from_stream(empty).read_all().schema

    def run(columns: list[str]) -> Any:
        return relation.project(", ".join('"' + column.replace('"', '""') + '"' for column in columns))

    source = Query(declared, run, name)
    enums = {column: kind for column, kind in zip(declared.names, empty.types, strict=True) if kind.id == "enum"}
    orders = {name: source.schema[name]._replace(order=tuple(kind.children[0][1])) for name, kind in enums.items()}
    source.schema = {**source.schema, **orders}
    return source


def cursor_source(cursor: Any, keys: Sequence[str] = ()) -> Source:
    """The rows that a DB-API cursor has yet to fetch, read once. A result of SQLAlchemy gives its `keys`."""

    def pieces() -> Iterator[Source]:
        with asking("the cursor"):
            rows = cursor.fetchmany(1024)  # a cursor on a server describes its columns only after this
            if not rows:
                raise DataError("The cursor has no rows. Execute a query that finds some, and do not fetch them.")
            names = keys or [str(column[0]) for column in cursor.description]
            require_distinct(names)
            while rows:
                records: Iterable[Any] = (row.values() for row in rows) if isinstance(rows[0], Mapping) else rows
                yield VectorsSource(dict(zip(names, map(_vector, zip(*records, strict=True)), strict=True)))
                rows = cursor.fetchmany(max(1024, _FETCHED_CELLS // len(names)))

    return Stream(pieces())


def _vector(values: Sequence[Any]) -> NDArray[Any]:
    types = set(map(type, values))
    if types == {int}:
        return np.array(values, np.int64 if min(values) >= -(2**63) and max(values) < 2**63 else object)
    if float in types and types <= {int, float, type(None)}:
        return np.array(values, np.float64)
    return np.fromiter(values, object, len(values))  # integers with gaps may be ids, which a float would round
