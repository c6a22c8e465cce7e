"""Compressed files, known by their first bytes."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
import zlib
from pathlib import PurePosixPath
from typing import Any, BinaryIO, cast

from leastwise.errors import DataError, listing

FAULTS = (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)  # what damaged ones raise, besides OSError


def decompressed(raw: BinaryIO, name: str) -> BinaryIO:
    """What a stream holds, be it plain or in gzip, bzip2, xz, zstd or zip. `raw` stays open for its owner."""
    stream = io.BufferedReader(_Borrowed(raw))
    start = stream.peek(10)[:10]
    opened: Any = stream
    if start.startswith(b"\x1f\x8b"):
        opened = gzip.GzipFile(fileobj=stream)
    elif re.match(rb"BZh[1-9](?:1AY&SY|\x17rE8P\x90)", start):
        opened = bz2.BZ2File(stream)
    elif start.startswith(b"\xfd7zXZ\0"):
        opened = lzma.LZMAFile(stream)  # noqa: SIM115
    elif start.startswith(b"\x28\xb5\x2f\xfd"):
        import pyarrow as pa

        opened = io.BufferedReader(_Borrowed(pa.CompressedInputStream(stream, "zstd")))
    elif start.startswith(b"PK\3\4"):
        opened = _only_member(raw, name)
    return cast(BinaryIO, opened)


def _only_member(raw: BinaryIO, name: str) -> Any:
    if not raw.seekable():
        raise DataError(f"{name!r} is a zip archive, which cannot be read from a pipe. Give its path.")
    archive = zipfile.ZipFile(raw)
    if {"[Content_Types].xml", "mimetype"} & set(archive.namelist()):
        raise DataError(f"{name!r} is a workbook or a document. Give it the extension of its format, such as .xlsx.")
    aside = re.compile(r"(?i)\.|(?:readme|licen[sc]e)(?:\.\w+)?$")
    members = [one for one in archive.namelist() if not (one.endswith("/") or aside.match(PurePosixPath(one).name))]
    if len(members) != 1:
        raise DataError(f"{name!r} holds {listing(members) or 'no table'}. Unpack it, and name the files to read.")
    try:
        return archive.open(members[0])
    except RuntimeError as error:  # a password, or a method that Python lacks
        raise DataError(f"Cannot open {members[0]!r} in {name!r}. Unpack it first.") from error


class _Borrowed(io.RawIOBase):
    """A stream that fills each request, as a pipe need not, and that stays open for its owner."""

    def __init__(self, stream: BinaryIO) -> None:
        self.stream = stream

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        view, filled = memoryview(buffer), 0
        while filled < len(view) and (count := self.stream.readinto(view[filled:])):  # type: ignore[attr-defined]
            filled += count
        return filled
