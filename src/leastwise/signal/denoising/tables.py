"""Signals in the columns of a table."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import polars as pl

from leastwise.errors import DataError
from leastwise.signal.denoising.frames import Array
from leastwise.signal.denoising.tracks import Track, spool
from leastwise.sources.files import write_table
from leastwise.sources.source import Request, Source
from leastwise.sources.table import Kind


class TableSignals:
    """A table's numeric columns. Those that only rise are times, and not signals: they are copied to the output."""

    def __init__(self, source: Source, name: str, rate: float, stack: ExitStack) -> None:
        self.name = repr(name)
        self.channels = [name for name, column in source.schema.items() if column.kind is Kind.NUMBER]
        if not self.channels:
            raise DataError(f"There is no numeric column in {self.name}. Check its separator and decimal mark.")
        self.source, self.rate, self.stack = source, rate, stack
        if not source.repeatable:
            raise DataError(f"Cannot use {self.name}: {source.why_once}.")
        head = next(self._blocks(self.channels), np.zeros((0, len(self.channels))))
        rising = [steps.any() and (steps >= 0).all() for steps in np.diff(head, axis=0).T]
        self.times = [name for name, time in zip(self.channels, rising, strict=True) if time]
        self.signals = [name for name in self.channels if name not in self.times]

    def _blocks(self, names: Sequence[str]) -> Iterator[Array]:
        for table in self.source.tables(Request(tuple(dict.fromkeys(names)))):
            yield np.column_stack([table.numbers(name).astype(np.float64) for name in names])

    def tracks(self, channels: Sequence[str]) -> list[Track]:
        names = [f"column {name!r} of {self.name}" for name in channels]
        return spool(self._blocks(channels), names, self.rate, np.float64, self.stack)

    def write(self, path: Path, blocks: Iterable[Array], channels: Sequence[str]) -> None:
        names = [name for name in self.times if name not in channels]
        times = self.tracks(names) if names else []

        def frames() -> Iterator[pl.DataFrame]:
            start = 0
            for block in blocks:
                columns = [*(track.read(start, start + len(block)) for track in times), *block.T]
                yield pl.DataFrame(dict(zip([*names, *channels], columns, strict=True)))
                start += len(block)

        write_table(frames(), path)
