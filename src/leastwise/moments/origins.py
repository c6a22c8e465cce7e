"""Which files went into some moments, known by their contents, so that none is counted twice."""

import hashlib
import os
from collections.abc import Iterable
from typing import NamedTuple

from leastwise.errors import DataError
from leastwise.sources.files.formats import format_of, reading
from leastwise.sources.source import Mark

_SAMPLES, _SAMPLE_BYTES = 16, 1 << 16


class Origin(NamedTuple):
    name: str
    size: int
    digest: str
    mark: Mark | None = None  # while the file is at hand; it is not saved

    @staticmethod
    def of(mark: Mark) -> "Origin":
        with reading(mark.name, format_of(mark.path)):
            size = mark.path.stat().st_size
            return Origin(mark.name, size, _digest(mark, size), mark)


def _digest(mark: Mark, size: int) -> str:
    """Of a file's first `size` bytes: all of them up to a megabyte, and beyond that even samples with both ends."""
    total = hashlib.sha256(f"{size} {mark.variant}".encode(errors="backslashreplace"))
    with open(mark.path, "rb") as file:
        for i in range(_SAMPLES if size > _SAMPLE_BYTES else 1):
            file.seek(max(size - _SAMPLE_BYTES, 0) * i // (_SAMPLES - 1))
            total.update(file.read(min(size, _SAMPLE_BYTES)))
    return total.hexdigest()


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
                raise DataError(
                    f"{long.name!r} was counted when it was shorter, so its first rows would count twice. "
                    "Give only the new rows, or make the moments afresh."
                )
        namesakes.append(origin)
    return tuple(by_digest.values())
