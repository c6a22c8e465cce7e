"""A run of small text files that are alike, read as one: examining a small file costs more than reading it."""

import io
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import polars as pl

from leastwise.errors import DataError
from leastwise.sources.files import records
from leastwise.sources.files.cell_columns import counts
from leastwise.sources.files.cells import CellError, CellReader
from leastwise.sources.files.compression import FAULTS, decompressed
from leastwise.sources.files.delimited import Blocks, DelimitedSource
from leastwise.sources.files.fields import heading
from leastwise.sources.files.formats import Format, reading
from leastwise.sources.files.header import Place, total_label
from leastwise.sources.files.options import ReadOptions
from leastwise.sources.source import Request
from leastwise.sources.spelling import INSTANTS
from leastwise.sources.table import INDEX_NAMES, Kind, Table

_HEAD_BYTES = 1 << 13  # enough to find the columns of bare numbers; the others are examined whole


class UnlikeError(DataError):
    """The files have to be read one by one. A user sees it only if they change after they were opened."""

    def __init__(self, name: str) -> None:
        super().__init__(f"{name!r} or a file after it changed while it was being read. Try again.")


class JoinedText(DelimitedSource):
    """Files with the same first line and nothing but plain rows below it. Anything else raises `UnlikeError`."""

    def __init__(self, files: Sequence[tuple[str, str]], options: ReadOptions) -> None:
        """`files` have their names as given, and their whole paths."""
        self.files, self.options, self.name, self.size = files, options, files[0][0], 0
        self.paths = (Path(files[0][1]),)
        self.text, self.lengths = self._joined()
        ends = np.cumsum(self.lengths)
        starts = ends - self.lengths
        self.place = Place(
            repr(self.name), "line", tuple(zip(starts.tolist(), (name for name, _ in files), strict=True))
        )
        try:
            self._examine(self._blocks([]))
            if self.first_line != 2 or self.dialect.aligned:
                raise UnlikeError(self.name)
            self.schema.further = self._cells_of
            self.frame = self._parsed()
        except records.RecordError:
            raise UnlikeError(self.name) from None
        self.length, self.notes = self.frame.height, tuple(dict.fromkeys(self.schema.notes))
        if self.length != ends[-1] or any(self._doubtful(cells, starts, ends) for cells in self.frame):
            raise UnlikeError(self.name)
        self.schema.counters = {
            name
            for name in INDEX_NAMES
            if name in self.schema and any(counts(self.frame[name][a:b]) for a, b in zip(starts, ends, strict=True))
        }

    def _joined(self) -> tuple[bytes, list[int]]:
        """One header and all the rows, and the number of lines that each file gave."""
        header, bodies, size = b"", [], 0
        for name, path in self.files:
            with reading(name, Format.TEXT, *FAULTS, UnicodeError), open(path, "rb", 0) as raw:
                text, whole = raw.readall(), True
                if not (header and text.startswith(header)):  # compressed, in another encoding, or the first
                    text, whole = next(records.blocks(decompressed(io.BytesIO(text), name), self.options.encoding))
                elif self.options.encoding != "utf-8":
                    text = text.decode(self.options.encoding).encode()
            first, _, body = text.partition(b"\n")
            header, size = header or first, size + len(text)
            odd_quotes = b'"' in body and body.count(b'"') % 2
            if not (whole and first and body) or first != header or odd_quotes or size > records.BLOCK_BYTES:
                raise UnlikeError(name)
            bodies.append(body if body.endswith(b"\n") else body + b"\n")
        text = b"".join((header, b"\n", *bodies))
        if b"\r" in text and text.count(b"\r") != text.count(b"\r\n"):
            raise UnlikeError(self.name)
        feeds = np.flatnonzero(np.frombuffer(text, np.uint8) == records.LF)
        return text, np.diff(np.searchsorted(feeds, np.cumsum([len(header) + 1, *map(len, bodies)]))).tolist()

    def _blocks(self, shares: list[float]) -> Blocks:
        cut = self.text.find(b"\n", _HEAD_BYTES, -1) + 1
        if cut:
            yield self.text[:cut], False
        yield self.text[cut:-1], True

    def _parsed(self) -> pl.DataFrame:
        """All the rows. Bare numbers are parsed at once, and the other columns are text."""
        schema, top = self.schema, heading(self.usual_width, self.separator)
        bare = [
            name
            for name, at in schema.positions.items()
            if at in schema.plain and name not in (*INDEX_NAMES, *schema.problems)
        ]
        self.readers = schema.readers(bare, {})
        parser = self._parser({name: self.readers.get(name) or CellReader(schema.shown[name]) for name in schema}, bare)
        body = self.text[self.text.index(b"\n") + 1 :]
        parsed = parser.parse(next(self._whole_lines(iter([(body, False)]), top)), None).frame
        frame = pl.DataFrame({name: parsed[str(at)] for name, at in schema.positions.items()})
        schema.examine([cells for cells in frame if cells.dtype == pl.String])
        return frame

    def _doubtful(self, cells: pl.Series, starts: records.Positions, ends: records.Positions) -> bool:
        """Whether one of the files, taken alone, might have this column read otherwise, or end in its total."""
        reader = CellReader(self.schema[cells.name])
        if cells.dtype == pl.String and any(
            total_label([text.strip()]) for text in cells[ends - 1].drop_nulls().unique()
        ):
            return True
        if reader.kind in INSTANTS:
            return bool(reader.spelling.first or reader.zone or cells.str.contains(r"^\d\d?\D").any())
        if reader.kind is not Kind.NUMBER:
            return all(cells.str.contains(text).any() for text in (r"(?i)^(?:t|f|true|false)$", "^[01]$"))
        if cells.dtype == pl.String:
            if cells.str.contains("." if reader.decimal == "," else ",", literal=True).any():
                return True
            try:
                cells = reader.numbers(cells)
            except CellError:
                return True
        numbers = cells.fill_null(0).to_numpy()
        with np.errstate(all="ignore"):
            summed = abs(np.add.reduceat(numbers, starts) / numbers[ends - 1] - 2) < 2e-9
        return bool(summed.any() and (summed & (np.add.reduceat(numbers != 0, starts) > 4)).any())

    def tables(self, request: Request) -> Iterator[Table]:
        readers = self.schema.readers(request.columns or list(self.schema)[:1], request.expected)
        columns = {name: self.frame[name] for name in readers}
        for name, reader in readers.items():
            numeric = reader.kind is Kind.NUMBER and name not in request.labels
            if columns[name].dtype != pl.String and not (numeric and reader.points == self.readers[name].points):
                return super().tables(request)
            with suppress(CellError):  # the table names the cell, if it is asked for numbers
                columns[name] = reader.numbers(columns[name]) if numeric else columns[name]
        return self.schema.tables(
            pl.DataFrame(columns), readers, 0, np.arange(self.frame.height) + 2, request.rows, True
        )
