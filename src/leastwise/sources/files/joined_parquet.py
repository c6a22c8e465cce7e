"""A run of tiny Parquet files, decoded in one call: opening each with pyarrow costs more than reading it."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import polars as pl
import pyarrow as pa
from pyarrow.parquet import read_metadata

from leastwise.sources.arrow_tables import POLARS_FAULTS
from leastwise.sources.files.columnar import ColumnarSource, JoinedColumnar, JoinedTable
from leastwise.sources.files.formats import Format, reading
from leastwise.sources.forks import require_polars_threads
from leastwise.sources.polars_frames import BLOCK_CELLS
from leastwise.sources.source import Request, Source
from leastwise.sources.table import Table

# Types that polars and pyarrow read alike.
_PLAIN = {
    *map(pa.type_for_alias, ("bool", "float", "double", "date32", "string", "large_string")),
    *(pa.type_for_alias(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)),
}
# Parquet's headers are in Thrift's compact form: a byte for each field, and numbers in groups of seven bits.
_NUMBER = rb"[\x80-\xff]{0,9}[\x00-\x7f]"
_NO_CHECKSUM = re.compile(rb"PAR1(?:\x15" + _NUMBER + rb"){3}[^\x15]")  # a page's type and sizes, and no fourth number
_ROW_COUNT = re.compile(rb"\x00\x16(" + _NUMBER + rb")\x19")  # between the schema and the row groups


def _footer(content: bytes) -> bytes:
    return content[-8 - int.from_bytes(content[-8:-4], "little") : -8] if content.endswith(b"PAR1") else b""


def _row_count(footer: bytes, at: int) -> int:
    """Zero if there is none at that place."""
    found = _ROW_COUNT.match(footer, at)
    return sum((byte & 127) << 7 * i for i, byte in enumerate(found[1])) >> 1 if found else 0


class JoinedParquet(Source):
    """It serves if it is `alike`: all have the first's plain columns, and no checksums, which polars would ignore."""

    def __init__(self, first: ColumnarSource, files: Sequence[Path], folder: Path) -> None:
        """`files` are as they were given, and `folder` is where relative ones start."""
        self.first, self.files, self.folder, self.schema = first, files, folder, first.schema
        self.paths, self.contents, self.lengths = first.paths, list[bytes](), list[int]()
        if first.by_types and not first.wide_integers and all(kind in _PLAIN for kind in first.declared.types):
            self._read()
        self.length = sum(self.lengths)
        self.alike = min(self.lengths, default=0) > 0 and self.length * len(first.names) <= BLOCK_CELLS

    def _read(self) -> None:
        for path in self.files:
            with reading(str(path), Format.PARQUET), open(os.path.join(self.folder, path), "rb", 0) as file:
                self.contents.append(file.readall())
        with reading(self.first.name, Format.PARQUET, pa.ArrowException):
            notes = (read_metadata(pa.BufferReader(self.contents[0])).metadata or {}).values()
        head = _footer(self.contents[0])
        if not (found := _ROW_COUNT.search(head)) or _row_count(head, found.start()) != self.first.length:
            return
        schema = head[: found.start()]
        for content in self.contents:
            footer = _footer(content)
            same = footer.startswith(schema) and _NO_CHECKSUM.match(content) and all(map(footer.__contains__, notes))
            self.lengths.append(_row_count(footer, len(schema)) if same else 0)

    def tables(self, request: Request) -> Iterator[Table]:
        require_polars_threads()
        names, frame = list(dict.fromkeys(request.columns)) or self.first.names[:1], None
        with suppress(*POLARS_FAULTS, OSError):
            columns = pl.nth([self.first.names.index(name) for name in names])
            frame = pl.scan_parquet(self.contents).select(columns).collect(engine="in-memory") if self.alike else None
        if frame is None or frame.height != self.length:  # one by one, the files are either read or the fault is named
            members = [ColumnarSource(self.folder / path, Format.PARQUET, self.first) for path in self.files]
            yield from JoinedColumnar(members).tables(request)
            return
        files, rows = list(zip(map(str, self.files), self.lengths, strict=True)), max(1024, request.rows)
        for start in range(0, frame.height, rows):
            yield JoinedTable(frame.slice(start, rows).rechunk(), start, files)
