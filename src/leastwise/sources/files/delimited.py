"""CSV and other delimited text as a source, streamed piece by piece."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping
from contextlib import nullcontext, suppress
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import numpy as np
import polars as pl

from leastwise.errors import DataError
from leastwise.numerics.threads import ordered_map
from leastwise.sources.files import records
from leastwise.sources.files.cell_columns import CellColumns, WrittenTable, title_note
from leastwise.sources.files.cells import CellError, CellReader
from leastwise.sources.files.compression import FAULTS, decompressed
from leastwise.sources.files.dialect import find_dialect, squeezed
from leastwise.sources.files.fields import ParsedPiece, Parser, heading, undecodable
from leastwise.sources.files.formats import Format, reading
from leastwise.sources.files.header import HEAD_ROWS, ColumnTotals, Header, Place, find_header, refuse_totals
from leastwise.sources.files.options import ReadOptions
from leastwise.sources.files.records import Piece, RecordError
from leastwise.sources.source import Request, Source
from leastwise.sources.table import Kind, Table

SAMPLE_CELLS = 200_000
_PARSERS = 4  # pieces at a time; polars shares each out among all the cores
Blocks = Iterator[tuple[bytes, bool]]


class DelimitedSource(Source):
    schema: CellColumns

    def __init__(self, origin: Path | BinaryIO, options: ReadOptions) -> None:
        self.options = options
        self.name = str(origin if isinstance(origin, Path) else getattr(origin, "name", "<stream>"))
        self.place = Place(repr(self.name), "line")
        self.origin = origin.absolute() if isinstance(origin, Path) else origin
        self.paths = (self.origin,) if isinstance(self.origin, Path) else ()
        self.repeatable = any(path.is_file() for path in self.paths)
        self.size = sum(path.stat().st_size for path in self.paths if self.repeatable)
        blocks, seen = self._blocks([]), []

        def remembered() -> Blocks:
            for block in blocks:
                seen.append(block)
                yield block

        try:
            self._examine(remembered())
        except RecordError as error:
            raise self._located(error, 0) from None
        self.unread = None if self.repeatable else chain(seen, blocks)
        if self.repeatable and self.length is None:
            self.schema.further = self._cells_of

    def _blocks(self, shares: list[float]) -> Blocks:
        """The file's text. `shares` gets how much of the file was read up to each block."""
        with (
            reading(self.name, Format.TEXT, *FAULTS),
            open(self.origin, "rb") if isinstance(self.origin, Path) else nullcontext(self.origin) as raw,
        ):
            try:
                for block in records.blocks(decompressed(raw, self.name), self.options.encoding):
                    if self.size:
                        shares.append(min(1.0, raw.tell() / self.size))
                    yield block
            except UnicodeError as error:
                raise DataError(f"{self.name!r} {undecodable(self.options.encoding)}") from error

    def _whole_lines(self, blocks: Blocks, top: bytes) -> Iterator[Piece]:
        for piece in records.pieces(self.dialect.tidy(blocks), self.separator, top):
            yield (
                Piece(top + squeezed(piece.data[len(top) :], self.separator), piece.last)
                if self.dialect.aligned
                else piece
            )

    def _located(self, error: RecordError, line: int) -> DataError:
        """The message for a fault in a piece that follows `line`."""
        return DataError(f"Line {line + error.line} of {self.name!r} {error.fault}")

    def _examine(self, blocks: Blocks) -> None:
        """Learn the separator, the header and the columns from the first piece."""
        first, complete = next(blocks)
        if b"\0" in first[:8] or first.startswith((b"PK\3\4", b"PAR1\x15", b"ARROW1\0", b"\x28\xb5\x2f\xfd")):
            raise DataError(f"{self.name!r} {undecodable(self.options.encoding)}")
        self.dialect = find_dialect(first, complete, self.options)
        self.separator, titles = self.dialect.separator, self.dialect.tidied.count(b"\n")
        pieces = self._whole_lines(chain([(first, complete)], blocks), b"\n")
        data, last = next(pieces)
        # Very long lines leave too few in the first piece.
        while not last and len(records.survey(data, self.separator).ends) < titles + 8:
            more, last = next(pieces)
            data += more[1:]
        found = records.survey(data, self.separator)
        count = max(HEAD_ROWS + titles + (self.options.header_row or 0), SAMPLE_CELLS // int(found.fields.max()))
        if count < len(found.ends):
            data, last = data[: found.ends[count - 1] + 1], False
        width = int(found.fields[:count].max())
        loose = Parser(self.separator, width, 0, width, dict.fromkeys(range(width), pl.String))
        grid, lines, *_ = loose.parse(Piece(heading(width, self.separator) + data[1:], last), self.options.footer)
        numbers = lines.tolist()
        if first[:5].lstrip(b'"')[:4].lower() == b"sep=" and not self.options.header_row:
            grid, numbers = grid[1:], numbers[1:]
        header = find_header(grid, numbers, self.options, self.place)
        self.first_line = max(self.options.data_row or 0, header.row + 1, numbers[0])
        skipped = bisect_left(numbers, self.first_line)
        self.sample, fields = (
            grid[skipped:],
            found.fields[np.searchsorted(found.lines, lines[len(lines) - len(numbers) :])],
        )
        if header.row:
            header = self._fit_header(header, int(fields[numbers.index(header.row)]), fields[skipped:])
        shown = self.separator if len(header.names) > 1 else ""  # one column has nothing to separate
        self.schema = CellColumns(header, self.sample, self.options, self.place, shown)
        self.width = max(self.schema.positions.values(), default=0) + 1
        self.usual_width = max(self.width, int(np.median(fields[skipped:]))) if self.sample.height else self.width
        self.notes = (*title_note(header, numbers[0] if titles < 2 else 1, self.place), *self.schema.notes)
        if last:
            self.length = self.sample.height
            self.schema.check_ending(self.sample, numbers[-1])

    def _fit_header(self, header: Header, named: int, fields: records.Positions) -> Header:
        """Cut the names to the header's own fields. R's write.table leaves out the one above its row numbers."""
        names = header.names[:named]
        counted = self.sample.to_series().to_list() == [str(row + 1) for row in range(self.sample.height)]
        if len(fields) > 1 and (fields == named + 1).all() and counted and (self.sample[:, named] != "").any():
            names = ["", *names]
        return header._replace(names=names)

    def _cells_of(self, names: list[str], marked: bool) -> Iterator[pl.DataFrame]:
        at = [self.schema.positions[name] for name in names]
        parser = Parser(
            self.separator, self.width, 0, self.usual_width, dict.fromkeys(at, pl.String), remarks=self.dialect.aligned
        )
        for piece in self._pieces([]):
            if not marked or records.has_decimals(piece.data):
                if isinstance(part := parser.read(piece, self.options.footer), RecordError):
                    return  # the pass that reads the rows will name it
                yield pl.DataFrame({name: part.frame[str(index)] for name, index in zip(names, at, strict=True)})

    def _parser(self, readers: Mapping[str, CellReader], numeric: list[str]) -> Parser:
        places = self.schema.positions
        gaps: dict[str, str] = {}
        for name in numeric:
            if places[name] not in self.schema.plain:
                cells = self.sample.to_series(places[name])
                marks = cells.filter(cells.is_in(readers[name].missing[1:]))
                gaps |= {str(places[name]): marks[0]} if len(marks) else {}
        commas = {readers[name].decimal == "," for name in numeric}
        return Parser(
            self.separator,
            self.width,
            0 if self.options.pad_rows else self.width,
            self.usual_width,
            {places[name]: pl.String for name in readers} | {places[name]: pl.Float64 for name in numeric},
            gaps,
            decimal_comma=True in commas,
            remarks=self.dialect.aligned and self.schema.shown[list(places)[-1]].kind is Kind.NUMBER,
            mixed=len(commas) > 1,
            doubt_points=not all(readers[name].points for name in numeric),
        )

    def _pieces(self, shares: list[float]) -> Iterator[Piece]:
        """The pieces from the first line of data on."""
        blocks = self._blocks(shares) if self.repeatable else self.unread
        if blocks is None:
            raise DataError(f"{self.name!r} is a stream, and this needs its rows twice. Save it as a file first.")
        self.unread = None
        top, skip = heading(self.usual_width, self.separator), self.first_line - 1
        for data, last in self._whole_lines(blocks, top):
            if skip:
                _, *skipped, rest = data.split(b"\n", skip + 1)
                data, skip = top + rest, skip - len(skipped)
            yield Piece(data, last)

    def tables(self, request: Request) -> Iterator[Table]:
        readers = self.schema.readers(request.columns or list(self.schema)[:1], request.expected)
        amounts = [name for name, reader in readers.items() if reader.kind is Kind.NUMBER]
        numeric = [name for name in amounts if name not in request.labels]
        parser, shares, footer = self._parser(readers, numeric), list[float](), self.options.footer
        unchecked = self.length is None and footer is None  # for a row of totals

        def parse(piece: Piece) -> tuple[bool, ParsedPiece | RecordError, ColumnTotals]:
            if isinstance(part := parser.read(piece, footer), RecordError):
                return piece.last, part, ColumnTotals({})
            columns = {name: part.frame[str(self.schema.positions[name])] for name in readers}
            values = {}
            for name in amounts if unchecked else numeric:
                with suppress(CellError):  # the table names the cell, if it is asked for numbers
                    values[name] = readers[name].numbers(columns[name])
            frame = pl.DataFrame(columns | {name: values[name] for name in numeric if name in values})
            return piece.last, part._replace(frame=frame), ColumnTotals.of(values if unchecked else {})

        start, line, sums = 0, self.first_line - 1, ColumnTotals({})
        for index, (last, part, more) in enumerate(ordered_map(parse, self._pieces(shares), _PARSERS)):
            if isinstance(part, RecordError):
                raise self._located(part, line)
            lines, sums = line + part.lines, sums + more
            if last and len(lines) and unchecked:
                refuse_totals(part.ending, self.sample.head(-1), sums, self.place.row(lines[-1]))
            for table in self.schema.tables(part.frame, readers, start, lines, request.rows, last):
                table.share = shares[index] if shares else None
                yield table
            start, line = start + part.frame.height, line + part.span

    def share_read(self, table: Table) -> float | None:
        return table.share if isinstance(table, WrittenTable) else None
