"""Which files went into some moments, known by their contents, so that none is counted twice."""

import hashlib
import os
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from leastwise.errors import DataError
from leastwise.sources.files.formats import Format, format_of, reading
from leastwise.sources.source import Mark, Request, Source
from leastwise.sources.table import Kind

_SAMPLES, _SAMPLE_BYTES = 16, 1 << 16
_FIRST_ROWS = 256
_ROW_DIGITS = 4  # of a row's hash: too few to tell what the row held
_FEWEST_DISTINCT = 6  # rows, if files of different names are to be taken for one
_FEWEST_DISTINCT_IN_NAMESAKES = 2
_MOST_COLUMNS = 50  # from each end of a wide table


class Origin(NamedTuple):
    name: str
    size: int
    digest: str
    first_rows: str = ""  # a short hash of each, which stay as they are when rows are added in any format
    mark: Mark | None = None  # while the file is at hand; it is not saved

    @staticmethod
    def of(mark: Mark) -> "Origin":
        with reading(mark.name, format_of(mark.path)):
            size = mark.path.stat().st_size
            return Origin(mark.name, size, _digest(mark, size), _first_rows(mark), mark)


def _digest(mark: Mark, size: int) -> str:
    """Of a file's first `size` bytes: all of them up to a megabyte, and beyond that even samples with both ends."""
    total = hashlib.sha256(f"{size} {mark.variant}".encode(errors="backslashreplace"))
    with open(mark.path, "rb") as file:
        for i in range(_SAMPLES if size > _SAMPLE_BYTES else 1):
            file.seek(max(size - _SAMPLE_BYTES, 0) * i // (_SAMPLES - 1))
            total.update(file.read(min(size, _SAMPLE_BYTES)))
    return total.hexdigest()


def _first_rows(mark: Mark) -> str:
    if mark.opener is None:
        return ""
    if format_of(mark.path) in (Format.TEXT, Format.JSON_LINES):
        from leastwise.sources.files.contents import start_of

        start = start_of(mark.path, size := 4 * _SAMPLE_BYTES)
        lines = start.splitlines()[: -1 if len(start) == size else None]
        rows = [line for line in lines if line[:1] not in b"#%"]  # files may share a long preamble
    else:
        rows = _first_values(mark.opener())
    salt = hashlib.sha256(mark.variant.encode(errors="backslashreplace")).digest()
    return "".join(hashlib.sha256(salt + row).hexdigest()[:_ROW_DIGITS] for row in rows[:_FIRST_ROWS])


def _first_values(source: Source) -> list[bytes]:
    """The first rows, written in a way that depends neither on the order of the columns nor on their widths."""
    schema = source.schema
    names = sorted((name for name in schema if schema[name].kind is not Kind.UNUSABLE), key=str.casefold)
    names = list(dict.fromkeys(names[:_MOST_COLUMNS] + names[-_MOST_COLUMNS:]))
    # As labels, a workbook's cells cannot be refused, which those of an unused column must not be.
    texts = frozenset(name for name in names if schema[name].spelling or schema[name].kind is not Kind.NUMBER)
    table = next(source.tables(Request(tuple(names), texts, _FIRST_ROWS)), None) if names else None
    if table is None:
        return []
    columns = []
    for name in names:
        if name in texts:
            codes, labels = table.levels(name)
            columns.append([labels[code] if code >= 0 else None for code in codes[:_FIRST_ROWS].tolist()])
        else:
            columns.append(table.numbers(name)[:_FIRST_ROWS].astype(np.float64).tolist())
    return [ascii(row).encode() for row in zip(*columns, strict=True)]


def distinct(origins: Iterable[Origin]) -> tuple[Origin, ...]:
    """All of them, if no file is among them twice, whether renamed or since added to."""
    by_digest: dict[str, Origin] = {}
    by_name: dict[str, list[Origin]] = {}
    for origin in origins:
        if twin := by_digest.get(origin.digest):
            alias = f" as {twin.name!r}, which has the same contents" if twin.name != origin.name else ""
            raise DataError(f"{origin.name!r} is already counted{alias}. Leave it out, or its rows would count twice.")
        by_digest[origin.digest] = origin
        namesakes = by_name.setdefault(os.path.normpath(origin.name), [])
        for other in namesakes:
            short, long = sorted((origin, other), key=lambda one: one.size)
            if long.mark and long.mark.path.is_file() and _digest(long.mark, short.size) == short.digest:
                raise _grown(short, long)
        namesakes.append(origin)
    _refuse_shared_starts(by_digest.values())
    return tuple(by_digest.values())


def _refuse_shared_starts(origins: Iterable[Origin]) -> None:
    starts: list[Origin] = []  # in sorted order, each is the start of the next
    for origin in sorted(origins, key=lambda one: (one.first_rows, one.size)):
        while starts and not origin.first_rows.startswith(starts[-1].first_rows):
            starts.pop()
        for short in starts[-8:]:
            rows = [short.first_rows[at : at + _ROW_DIGITS] for at in range(0, len(short.first_rows), _ROW_DIGITS)]
            namesake = os.path.basename(short.name) == os.path.basename(origin.name)
            grew = namesake and short.first_rows != origin.first_rows
            if len(set(rows)) >= (_FEWEST_DISTINCT_IN_NAMESAKES if grew else _FEWEST_DISTINCT):
                raise _grown(short, origin)
        starts.append(origin)


def _grown(short: Origin, long: Origin) -> DataError:
    counted = "was counted when it was shorter" if short.name == long.name else f"starts as {short.name!r} does"
    return DataError(
        f"{long.name!r} {counted}, so its first rows would count twice. "
        "Give only the new rows, or make the moments afresh."
    )
