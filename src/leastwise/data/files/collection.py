"""Many files as one source."""

import os
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from leastwise.data.arrays import typed as typed_vector
from leastwise.data.files import open_file
from leastwise.data.files.finding import Found, typed
from leastwise.data.files.options import ReadOptions
from leastwise.data.parts import Concatenation, Part, combined
from leastwise.data.source import Mark
from leastwise.data.table import Column, Schema
from leastwise.errors import DataError

_MOST_KEPT_BYTES = 1 << 24  # a text file holds its first rows while it is open, so only small ones stay open


def open_files(found: Sequence[Found], options: ReadOptions) -> Concatenation:
    """Every file is opened now, so that a damaged one is named before the work starts."""
    partition_columns, constants = _partitions(found)
    parts: list[Part] = []
    marks: dict[str, Mark] = {}
    notes: dict[str, None] = {}

    def schemas() -> Iterator[tuple[Part, Schema]]:
        kept = 0
        for (path, partition), own in zip(found, constants, strict=True):
            if (real := os.path.realpath(path)) in marks:
                raise DataError(f"{marks[real].name!r} and {str(path)!r} are the same file. Name it once.")
            source = open_file(path, **vars(options))
            if not source.repeatable:
                raise DataError(f"{str(path)!r} is a pipe, which cannot be one of several files. Save it first.")
            mark = source.marks()[0]
            marks[real] = mark._replace(variant=mark.variant + (repr(sorted(partition.items())) if partition else ""))
            notes.update(dict.fromkeys(source.notes))
            part = Part(partial(open_file, path.absolute(), **vars(options)), repr(str(path)), own)
            kept += 1024 if source.pieces() else path.stat().st_size
            part.kept, part.length = source if kept <= _MOST_KEPT_BYTES else None, source.length
            parts.append(part)
            yield part, {**source.schema, **{k: c for k, c in partition_columns.items() if k not in source.schema}}

    schema = combined(schemas())
    joined = Concatenation(parts, schema, list(marks.values()))
    joined.notes = tuple(notes)[:4]
    return joined


def _partitions(found: Sequence[Found]) -> tuple[dict[str, Column], list[dict[str, Any]]]:
    """The columns that the folders' names make, and each file's values of them."""
    columns: dict[str, Column] = {}
    constants: list[dict[str, Any]] = [{} for _ in found]
    for key in dict.fromkeys(key for file in found for key in file.partition):
        if stray := next((file.path for file in found if key not in file.partition), None):
            raise DataError(f"{str(stray)!r} is not in a folder named {key}=..., as other files are. Move it.")
        columns[key], values = typed_vector(key, np.array(typed([file.partition[key] for file in found]), object))
        for own, value in zip(constants, values, strict=True):
            own[key] = value if value == value else None
    return columns, constants


def pieces_of(source: Concatenation) -> list[Part]:
    """Parts that workers can read independently: the files or, where they are long, runs of their row groups."""
    parts = []
    for member in source.members:
        pieces = member.kept.pieces() if member.kept else []
        for opener, length in pieces if len(pieces) > 1 else [(member.opener, member.length)]:
            parts.append(Part(opener, member.label, member.constants))
            parts[-1].length = length
    return parts
