"""Turns one piece of delimited text into columns, and checks the shape of its records."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import polars as pl

from leastwise.sources.files.header import Row, rows_of
from leastwise.sources.files.options import hint
from leastwise.sources.files.records import QUOTE, Piece, Positions, RecordError, Records, survey


class ParsedPiece(NamedTuple):
    frame: pl.DataFrame  # columns are named by their positions
    lines: Positions  # each row's line in the piece, where the heading is line 0
    span: int  # the number of lines after the heading
    ending: Row = ()  # the cells of the file's last row


def heading(width: int, separator: str) -> bytes:
    """A first line for each piece. polars would take the width, and even a compression, from a row of data."""
    return separator.join(f'"{at}"' if separator.isdigit() else str(at) for at in range(width)).encode() + b"\n"


def undecodable(encoding: str) -> str:
    return (
        f"is not {encoding} text. Name its encoding, such as {hint(encoding='cp1252')} for a file from Windows or "
        "utf-16 for Excel's Unicode Text. If it is not text at all, give it the extension of its format."
    )


@dataclass(frozen=True)
class Parser:
    separator: str
    width: int  # any further fields must be blank
    fewest: int
    usual_width: int  # with trailing separators
    types: dict[int, type[pl.DataType]]  # the columns to read
    gaps: dict[str, str] = field(default_factory=dict)  # a numeric column's usual mark for a missing value
    decimal_comma: bool = False
    mixed: bool = False  # the columns differ in their decimal marks
    remarks: bool = False  # words may follow a row's last number, as in "59.6 Provisional"
    doubt_points: bool = False  # a point may group thousands, and polars always takes it for the decimal mark

    def read(self, piece: Piece, footer: int | None) -> ParsedPiece | RecordError:
        """`parse` for a worker thread, which cannot know the line where its piece starts."""
        try:
            return self.parse(piece, footer)
        except RecordError as error:
            return error

    def parse(self, piece: Piece, footer: int | None) -> ParsedPiece:
        """Parse numbers as they are read. Where that fails, leave the piece as text for the rules about cells."""
        data, frame = piece.data, None
        if piece.last and footer:
            data = self._without(footer, data)
        # polars notices a long row only when it reads every column, and a short one never.
        strict = len(self.types) == self.usual_width == self.width and not piece.last and QUOTE not in data
        if not (self.mixed or (self.doubt_points and b"." in data)):
            with suppress(pl.exceptions.PolarsError):
                frame = self._frame(data, self.types, strict)
        if strict and frame is not None and not _blank(frame.to_series(-1)).any():
            return ParsedPiece(frame, np.arange(1, frame.height + 1), frame.height)
        found = survey(data, self.separator)
        if frame is None:
            frame = self._text(data, list(self.types))
        rows = self._rows(data, found, frame)
        part = ParsedPiece(
            frame if len(rows) == frame.height else frame[rows - 1], found.lines[rows], found.lines[-1] - 1
        )
        if not (piece.last and len(rows)):
            return part
        tail = data[: found.ends[0] + 1] + data[found.starts[rows[-1]] : found.ends[rows[-1]] + 1]
        with suppress(RecordError):
            return part._replace(ending=rows_of(self._text(tail, list(range(self.width))))[0])
        return part

    def _frame(self, data: bytes, types: dict[int, type[pl.DataType]], strict: bool) -> pl.DataFrame:
        return pl.read_csv(
            data,
            separator=self.separator,
            schema={str(at): types.get(at, pl.String) for at in range(self.usual_width)},
            columns=sorted(types) if len(types) < self.usual_width else None,
            null_values={at: mark for at, mark in self.gaps.items() if types.get(int(at)) is pl.Float64} or None,
            quote_char=None if strict else '"',
            decimal_comma=self.decimal_comma and pl.Float64 in types.values(),  # polars 1.31 refuses it beside ","
            truncate_ragged_lines=not strict,
        )

    def _text(self, data: bytes, columns: list[int]) -> pl.DataFrame:
        try:
            data.decode()
        except UnicodeDecodeError as error:
            raise RecordError(data.count(b"\n", 0, error.start), undecodable("UTF-8")) from None
        try:
            return self._frame(data, dict.fromkeys(columns, pl.String), strict=False)
        except pl.exceptions.PolarsError as error:
            raise RecordError(1, f"starts text that is not a table ({str(error)[:80]!r}).") from error

    @property
    def _nothing(self) -> bytes:
        return self.separator.encode() + b' \t\r\n"'

    def _without(self, footer: int, data: bytes) -> bytes:
        found = survey(data, self.separator)
        record = len(found.ends) - 1
        while footer and record:
            footer -= bool(data[found.starts[record] : found.ends[record]].strip(self._nothing))
            record -= 1
        return data[: found.ends[record] + 1]

    def _rows(self, data: bytes, found: Records, frame: pl.DataFrame) -> Positions:
        """Which records are rows, as blank ones are not. A record with too many or too few fields is an error."""
        if frame.height != len(found.ends) - 1:
            raise RecordError(1, "starts rows whose quotes do not pair up. Export the table again.")
        nothing, mark = self._nothing, self.separator.encode()
        maybe_blank = np.isin(np.frombuffer(data, np.uint8)[found.starts], list(nothing))
        if maybe_blank.any():
            maybe_blank[1:] &= _blank(frame.to_series()).to_numpy()
        keep = np.arange(len(found.ends)) > 0
        odd = np.flatnonzero(keep & (maybe_blank | (found.fields > self.width) | (found.fields < self.fewest)))
        for record, start, end, fields in np.column_stack((odd, *(part[odd] for part in found[:3]))).tolist():
            filled = len(data[start:end].rstrip(nothing))
            if not filled:
                keep[record] = False
            elif self.remarks and re.fullmatch(
                rb"(?:\S+ ){%d}[-+.\d*#]+ [A-Za-z]\D*" % (self.width - 1), data[start:end]
            ):
                continue
            elif fields < self.fewest or fields - data.count(mark, start + filled, end) > self.width:
                raise RecordError(int(found.lines[record]), self._ragged(data[start:end], fields))
        return np.flatnonzero(keep)

    def _ragged(self, record: bytes, fields: int) -> str:
        start = record[:50].decode(errors="replace").strip()
        fact = f"has {fields} field{'s' * (fields > 1)} where the table has {self.width}: {start!r}."
        if fields > self.width and self.separator == " ":
            return f"{fact} Put quotes round values that hold spaces; leave out notes below the table with --footer N."
        if fields > self.width:
            return f"{fact} Put quotes round values that hold {self.separator!r}, or name the {hint(separator=';')}."
        return (
            f"{fact} The file may be cut short. If rows leave out their last, empty fields, use {hint(pad_rows=True)}; "
            "leave out notes below the table with --footer N (footer=N)."
        )


def _blank(column: pl.Series) -> pl.Series:
    return (column.str.strip_chars() == "").fill_null(True) if column.dtype == pl.String else column.is_null()
