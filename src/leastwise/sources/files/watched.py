"""Notices a file that changes after it was opened."""

import os
import stat
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TypeVar

from leastwise.errors import DataError
from leastwise.sources.files import open_file
from leastwise.sources.files.formats import reads_with_polars
from leastwise.sources.files.options import ReadOptions
from leastwise.sources.forks import require_polars_threads
from leastwise.sources.source import Mark, Request, Source
from leastwise.sources.table import Table

T = TypeVar("T")
_FEW_FILES, _HEAD_BYTES = 16, 4096


class Stamps:
    """What some files looked like before they were opened."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self.names, self.folder = list(map(str, paths)), os.getcwd() if not all(map(os.path.isabs, paths)) else ""
        self.stamps = list(map(self._stamp, self.names))

    def _stamp(self, name: str) -> tuple[object, ...]:
        path = os.path.join(self.folder, name)
        try:
            status = os.stat(path)
            if not stat.S_ISREG(status.st_mode):
                return ()
            if len(self.names) > _FEW_FILES:
                return status.st_size, status.st_mtime_ns
            with open(path, "rb") as file:  # a quick rewrite can fall within one tick of the file system's clock
                return status.st_size, status.st_mtime_ns, file.read(_HEAD_BYTES)
        except (OSError, ValueError):  # opening it will say why
            return ()

    def check(self) -> None:
        for name, stamp in zip(self.names, self.stamps, strict=True):
            if (now := self._stamp(name)) != stamp:
                raise DataError(
                    f"{name!r} {'changed' if now else 'was removed'} after it was opened. "
                    "Read it again when nothing is writing to it, or read a copy."
                )

    def around(self, work: Iterator[T]) -> Iterator[T]:
        """A pass over the files, which must be the same before it and after it."""
        self.check()
        try:
            yield from work
        except DataError:
            self.check()  # a change is the cause of whatever looked like damage
            raise
        self.check()


class Watched(Source):
    """Files that give the same rows in every pass, or an error."""

    def __init__(self, base: Source, stamps: Stamps, options: ReadOptions) -> None:
        self.base, self.stamps, self.options = base, stamps, options
        self.schema, self.length, self.paths = base.schema, base.length, base.paths
        self.repeatable, self.positional = base.repeatable, base.positional

    @cached_property
    def needs_polars(self) -> bool:
        return reads_with_polars(self.paths)

    @property
    def notes(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.base.notes

    def marks(self) -> Sequence[Mark]:
        options = vars(self.options)
        return [mark._replace(opener=partial(open_file, mark.path, **options)) for mark in self.base.marks()]

    def share_read(self, table: Table) -> float | None:
        return self.base.share_read(table)

    def tables(self, request: Request) -> Iterator[Table]:
        if self.needs_polars:
            require_polars_threads()
        return self.stamps.around(self.base.tables(request))
