"""Cuts delimited text into pieces of whole records, and finds the records in a piece."""

import codecs
import io
import re
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

FIRST_BYTES = 1 << 20
BLOCK_BYTES = 1 << 23
LONGEST_RECORD = 1 << 26
LF, CR, QUOTE = b'\n\r"'

Positions = NDArray[np.intp]


class RecordError(Exception):
    """A fault in a piece, whose place in the file is not known yet. `line` counts from the piece's start."""

    def __init__(self, line: int, fault: str) -> None:
        self.line, self.fault = line, fault


class Piece(NamedTuple):
    data: bytes  # ends with a line feed; each quote in it opens or closes a field, or is doubled
    last: bool


class Records(NamedTuple):
    starts: Positions
    ends: Positions  # where each record's line feed is
    fields: Positions
    lines: Positions  # the line on which each record starts, from 0, and then the number of lines


def blocks(stream: BinaryIO, encoding: str) -> Iterator[tuple[bytes, bool]]:
    """A stream's text as UTF-8, and whether each block is the last. That one is long enough to hold any footer."""
    text = None if codecs.lookup(encoding).name == "utf-8" else io.TextIOWrapper(stream, encoding, newline="")

    def read(size: int) -> bytes:
        return text.read(size).encode() if text else stream.read(size)

    # Having freed one large allocation, glibc keeps that much for reuse. Else it maps each block's pages afresh.
    np.empty(31 << 20, np.uint8)
    block = read(FIRST_BYTES).removeprefix(codecs.BOM_UTF8)
    while len(following := read(BLOCK_BYTES)) >= FIRST_BYTES:
        yield block, False
        block = following
    yield block + following, True


def pieces(source: Iterator[tuple[bytes, bool]], separator: str, heading: bytes) -> Iterator[Piece]:
    """Blocks cut again at the ends of records, each behind the line `heading`."""
    rest = b""
    for block, last in source:
        if last:
            block = (rest + block).rstrip(b"\x1a") + b"\n"  # DOS tools end a file with Ctrl-Z
            rest = b""
        # A carriage return at the very end may be half of a line end.
        cut = block.rfind(b"\n") + 1 or block.rfind(b"\r", 0, -1) + 1
        if not cut:
            data, rest = heading, rest + block
        else:
            data, rest = _line_feeds(b"".join((heading, rest, memoryview(block)[:cut]))), block[cut:]
        if QUOTE in data:
            data = _regular_quotes(data, separator)
            quotes = _find(data, QUOTE)
            if len(quotes) % 2 and not last:
                cut = _unquoted(_find(data, LF), quotes)[-1] + 1
                data, rest = data[:cut], data[cut:] + rest
        if len(rest) > LONGEST_RECORD:  # the rest of the file must not pile up behind one open quote
            yield Piece(data + b'"\n', True)
            return
        yield Piece(data, last)


def _find(data: bytes, byte: int) -> Positions:
    return np.flatnonzero(np.frombuffer(data, np.uint8) == byte) if byte in data else np.empty(0, np.intp)


def has_decimals(data: bytes) -> bool:
    """Whether a digit follows a point or a comma anywhere in a piece."""
    codes = np.frombuffer(data, np.uint8)
    return any((codes[_find(data, mark) + 1] - ord("0") < 10).any() for mark in b".,")


def _unquoted(positions: Positions, quotes: Positions) -> Positions:
    return positions.compress(np.searchsorted(quotes, positions) % 2 == 0)


def _line_feeds(data: bytes) -> bytes:
    """Replace bare carriage returns. polars reads the other line ends as they are."""
    if data[-1] == CR or (np.frombuffer(data, np.uint8)[_find(data, CR) + 1] != LF).any():
        return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return data


def _regular_quotes(data: bytes, separator: str) -> bytes:
    """Quote fields such as 5'11" properly: polars would join two such lines and lose a row without a word."""
    codes, quotes = np.frombuffer(data, np.uint8), _find(data, QUOTE)
    border = np.zeros(256, bool)
    border[[ord(separator), LF, CR, QUOTE]] = True
    if border[codes[quotes[::2] - 1]].all() and border[codes[quotes[1::2] + 1]].all():
        return data
    ends = re.escape(separator.encode()) + rb"\r\n"
    pad, inside = b"" if separator == " " else b" *+", rb'"(?:[^"]++|"")*+'
    field = rb'(?<![^%b])(?:%b(%b(?:"(?=%b[%b])|\Z))%b|([^%b"]*+"[^%b]*+))' % (
        ends,
        pad,
        inside,
        pad,
        ends,
        pad,
        ends,
        ends,
    )
    return re.sub(field, lambda found: found[1] or b'"%b"' % found[2].replace(b'"', b'""'), data)


def survey(data: bytes, separator: str) -> Records:
    """Find a piece's records and count their fields, which polars does not check."""
    feeds, quotes = _find(data, LF), _find(data, QUOTE)
    ends = _unquoted(feeds, quotes)
    lines = np.concatenate(([0], np.searchsorted(feeds, ends) + 1))
    if len(quotes) % 2:
        raise RecordError(int(lines[-1]), "opens a quote that is never closed, or never ends. Is the file cut short?")
    bits = np.packbits(np.frombuffer(data, np.uint8) == ord(separator), bitorder="little")
    words = np.concatenate((bits, np.zeros(8 - len(bits) % 8, np.uint8))).view("<u8")
    totals = np.cumsum(np.bitwise_count(words), dtype=np.intp)

    def separators_before(positions: Positions) -> Positions:
        word = positions >> 6
        return np.asarray(totals[word] - np.bitwise_count(words[word] >> (positions & 63).astype(np.uint64)))

    quoted = np.concatenate(([0], np.cumsum(separators_before(quotes[1::2]) - separators_before(quotes[::2]))))
    fields = np.diff(separators_before(ends) - quoted[np.searchsorted(quotes, ends) // 2], prepend=0) + 1
    return Records(np.concatenate(([0], ends[:-1] + 1)), ends, fields, lines)
