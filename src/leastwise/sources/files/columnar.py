"""Parquet and Arrow files as sources.

pyarrow reads them: polars holds a whole row group in memory, and forgets the order of a category's levels.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from leastwise.errors import DataError
from leastwise.numerics.threads import is_alone, ordered_map
from leastwise.sources.arrow_tables import POLARS_FAULTS, as_pandas_had_them, column_of, declared_order, series_of
from leastwise.sources.files.formats import Format, reading
from leastwise.sources.forks import require_polars_threads
from leastwise.sources.polars_frames import BLOCK_CELLS, FileTable, PolarsTable
from leastwise.sources.source import Request, Source
from leastwise.sources.table import INDEX_NAMES, Column, Kind, Table, counts_rows

PIECE_CELLS = 1 << 24  # what one task of a cluster reads
READ_AHEAD_BYTES = 1 << 24  # shared between the columns of a Parquet file
_FEWEST_THREADED_CELLS = 1 << 15
_TASK_FILES = 16


class ColumnarSource(Source):
    by_types: bool
    declared: Any

    def __init__(self, path: Path, kind: Format, like: "ColumnarSource | None" = None) -> None:
        """`like` is a file that probably has the same columns."""
        self.name, self.kind, self.paths = str(path), kind, (path.absolute(),)
        self.sizes: list[int] = []  # of the row groups
        self.groups: range | None = None  # those to read, if not all
        self.wide_integers = False
        with self._open() as file:
            try:
                reader = _parquet(file, 0) if kind is Format.PARQUET else _arrow(file, [])
            except pa.ArrowNotImplementedError:  # pyarrow refuses the whole file, and has no way to ask beforehand
                self.wide_integers, frame = True, _narrowed(self.paths[0], kind)
                declared, self.length = (
                    frame.clear().collect().to_arrow().schema,
                    frame.select(pl.len()).collect().item(),
                )
            else:
                if kind is Format.PARQUET:
                    declared, self.length = reader.schema_arrow, reader.metadata.num_rows
                    self.sizes = [reader.metadata.row_group(i).num_rows for i in range(reader.num_row_groups)]
                else:
                    counted = hasattr(reader, "count_rows")  # not a stream, nor a file in an older pyarrow
                    declared, self.length = reader.schema, reader.count_rows() if counted else None
            self.declared, self.names = declared, list[str](declared.names)
        if like and like.by_types and declared.equals(like.declared, True):
            self.schema, self.by_types = like.schema, True
            return
        with reading(self.name, kind, ValueError, AttributeError, TypeError, KeyError):  # metadata may be anything
            self.schema = as_pandas_had_them({f.name: self._describe(f, declared) for f in declared}, declared)
        self.by_types = not any(  # whether the schema owes nothing to this file's values or name
            name in INDEX_NAMES or column.kind in (Kind.CATEGORY, Kind.UNUSABLE) for name, column in self.schema.items()
        )

    def _describe(self, field: Any, declared: Any) -> Column:
        name = field.name
        if len(declared.get_all_field_indices(name)) > 1:
            return Column(Kind.UNUSABLE, problem=f"{self.name!r} has several columns named {name!r}. Rename them.")
        column = column_of(field)
        from_polars = any(key.startswith(b"_PL_") for key in field.metadata or ())  # which declares an Enum's order
        if pa.types.is_dictionary(field.type) and not from_polars:
            first = next((batch for batch in self._batches([name], 1) if batch.num_rows), None)
            return Column(Kind.CATEGORY, order=declared_order(first.column(0)) if first else ())
        if name in INDEX_NAMES and pa.types.is_integer(field.type):
            first = next((batch for batch in self._batches([name], 1024) if batch.num_rows), None)
            return column._replace(counter=bool(first) and counts_rows(np.asarray(first and first.column(0))))
        return column

    def pieces(self) -> list[tuple[Callable[[], Source], int]]:
        cuts, rows = [0], 0
        for index, size in enumerate(self.sizes[:-1], 1):
            if (rows := rows + size) * len(self.names) >= PIECE_CELLS:
                cuts, rows = [*cuts, index], 0
        stretches = [range(a, b) for a, b in pairwise([*cuts, len(self.sizes)])]
        return [(partial(self._stretch, own), sum(self.sizes[own.start : own.stop])) for own in stretches]

    def _stretch(self, groups: range) -> Source:
        part = copy(self)
        part.groups, part.length = groups, sum(self.sizes[groups.start : groups.stop])
        return part

    @contextmanager
    def _open(self) -> Iterator[Any]:
        # Not mapped: mapped pages would count as the process's memory.
        with (
            reading(self.name, self.kind, pa.ArrowException, ValueError, *POLARS_FAULTS),
            pa.OSFile(str(self.paths[0])) as file,
        ):
            yield file

    def _batches(self, names: Sequence[str], rows: int) -> Iterator[Any]:
        with self._open() as file:
            batches: Any
            if self.wide_integers:
                frames = _narrowed(self.paths[0], self.kind).select(pl.nth([self.names.index(name) for name in names]))
                batches = (batch for frame in frames.collect_batches() for batch in frame.to_arrow().to_batches())
            elif self.kind is Format.PARQUET:
                threads = not is_alone() and (self.length or 0) * len(names) > _FEWEST_THREADED_CELLS
                batches = _parquet(file, len(names)).iter_batches(rows, self.groups, list(names), threads)
            else:
                wanted = set(names)
                batches = _arrow(file, [index for index, name in enumerate(self.names) if name in wanted])
                if isinstance(batches, pa.ipc.RecordBatchFileReader):
                    batches = map(batches.get_batch, range(batches.num_record_batches))
            count = 0
            for batch in batches:
                batch.validate(full=True)  # polars trusts offsets and UTF-8, and would crash on damaged ones
                yield from (batch.slice(start, rows) for start in range(0, batch.num_rows, rows))
                count += batch.num_rows
            if self.length not in (None, count):
                raise ValueError(f"{count} of its {self.length} rows can be read")

    def whole(self, names: Sequence[str]) -> list[Any]:
        """The batches of a small file, for which streaming would cost more than its rows do."""
        if self.kind is not Format.PARQUET or self.wide_integers:
            return list(self._batches(names, BLOCK_CELLS))
        with self._open() as file:
            table = _parquet(pa.BufferReader(file.read_buffer()), 0).read(list(names), use_threads=False)
            table.validate(full=True)
            if table.num_rows != self.length:
                raise ValueError(f"{table.num_rows} of its {self.length} rows can be read")
            return table.to_batches()

    def tables(self, request: Request) -> Iterator[Table]:
        names = list(dict.fromkeys(request.columns)) or self.names[:1]
        start = 0
        for batch in self._batches(names, max(1024, min(request.rows, BLOCK_CELLS // max(1, len(names))))):
            with reading(self.name, self.kind, *POLARS_FAULTS):
                frame = pl.DataFrame({name: series_of(batch[name], batch.field(name)) for name in names})
            yield FileTable(frame, start, repr(self.name), sum(self.sizes[: self.groups.start]) if self.groups else 0)
            start += frame.height


class JoinedTable(PolarsTable):
    def __init__(self, frame: pl.DataFrame, start: int, files: Sequence[tuple[str, int]]) -> None:
        super().__init__(frame, start)
        self.files = files  # their names and lengths

    def where(self, row: int) -> str:
        files, row = iter(self.files), self.start + row
        while row >= (file := next(files))[1]:
            row -= file[1]
        return f"row {row + 1} of {file[0]!r}"


class JoinedColumnar(Source):
    """Small files with the same columns, read as one block."""

    def __init__(self, members: Sequence[ColumnarSource]) -> None:
        self.members, self.schema = members, members[0].schema
        self.paths = tuple(member.paths[0] for member in members)
        self.length = sum(member.length or 0 for member in members)

    @staticmethod
    def suits(members: Sequence[ColumnarSource]) -> bool:
        first = members[0]
        alike = all(one.length and one.declared.equals(first.declared, True) for one in members)
        small = sum(one.length or 0 for one in members) * len(first.names) <= BLOCK_CELLS
        return alike and small and all(one.schema == first.schema for one in members)

    def tables(self, request: Request) -> Iterator[Table]:
        first = self.members[0]
        names = list(dict.fromkeys(request.columns)) or first.names[:1]

        def read(at: int) -> list[Any]:
            return [batch for one in self.members[at : at + _TASK_FILES] for batch in one.whole(names)]

        parts = ordered_map(read, iter(range(0, len(self.members), _TASK_FILES)))
        whole = pa.Table.from_batches([batch for part in parts for batch in part])
        with reading(first.name, first.kind, *POLARS_FAULTS):
            frame = pl.DataFrame({name: series_of(whole[name].combine_chunks(), whole.field(name)) for name in names})
        files = [(one.name, one.length or 0) for one in self.members]
        rows = max(1024, request.rows)
        for start in range(0, frame.height, rows):
            yield JoinedTable(frame.slice(start, rows), start, files)


def _narrowed(path: Path, kind: Format) -> pl.LazyFrame:
    """A file with integers of 128 bits, which only polars writes and reads. They become decimals of that width."""
    if not hasattr(pl.LazyFrame, "collect_batches"):
        raise DataError(f"{str(path)!r} has integers of 128 bits, or another rare type. Install polars 1.34 or later.")
    require_polars_threads()
    frame = pl.scan_parquet(path, glob=False) if kind is Format.PARQUET else pl.scan_ipc(path, glob=False)
    return frame.with_columns(pl.col(pl.Int128, pl.UInt128).cast(pl.Decimal(38, 0)))


def _parquet(file: Any, columns: int) -> Any:
    """With read-ahead for that many columns, if any."""
    from pyarrow.parquet import ParquetFile

    buffer = min(1 << 20, max(1 << 12, READ_AHEAD_BYTES // columns)) if columns else 0
    # In nanoseconds, the INT96 times of Spark and Hive would overflow after 2262.
    return ParquetFile(
        file, buffer_size=buffer, pre_buffer=False, page_checksum_verification=True, coerce_int96_timestamp_unit="us"
    )


def _arrow(file: Any, fields: list[int]) -> Any:
    is_file = file.read(6) == b"ARROW1"
    file.seek(0)
    options = pa.ipc.IpcReadOptions(included_fields=fields)
    return (pa.ipc.open_file if is_file else pa.ipc.open_stream)(file, options=options)
