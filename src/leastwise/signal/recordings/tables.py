"""Signals in the columns of a table, and the rate that its time column gives."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from leastwise.errors import DataError, OptionError, warn
from leastwise.signal.inputs import Samples
from leastwise.signal.recordings.tracks import Track, spool
from leastwise.sources.files import write_table
from leastwise.sources.polars_frames import FileTable
from leastwise.sources.source import Request, Source
from leastwise.sources.table import Column, Kind, Table

_UNITS = {  # in seconds
    **dict.fromkeys(["s", "sec", "secs", "second", "seconds"], 1.0),
    **dict.fromkeys(["ms", "msec", "millis", "milliseconds"], 1e-3),
    **dict.fromkeys(["us", "µs", "usec", "micros", "microseconds"], 1e-6),
    **dict.fromkeys(["ns", "nanoseconds"], 1e-9),
    **dict.fromkeys(["min", "minutes"], 60.0),
    **dict.fromkeys(["h", "hr", "hours"], 3600.0),
}
_TIME = re.compile(r"time|^t$", re.IGNORECASE)
_AGREEMENT = 0.01  # between a given rate and the times
_EVENTFUL = 0.02  # a column that changes in fewer of its rows holds events
_SETBACKS = 0.02  # the share of its steps in which a clock or counter may start again
_MOSTLY = 0.6  # a share of the rows
_TEXT = (".csv", ".tsv", ".tab", ".txt", ".gz", "")


class _Steps(NamedTuple):
    """The shares of a column's rows at which it rises, falls, rises by exactly one, and is neither zero nor one."""

    rises: float
    falls: float
    counts: float
    graded: float

    def runs_one_way(self, is_time: bool) -> bool:
        """As a clock does, even one that jitters, or a counter, even one that often starts again."""
        steady = min(self.rises, self.falls) < _SETBACKS * (self.rises + self.falls)
        return steady or self.counts > _MOSTLY or (is_time and self.rises > _MOSTLY)

    @property
    def swings(self) -> bool:
        return bool(self.rises and self.falls) and self.counts <= _MOSTLY

    @property
    def holds_events(self) -> bool:
        return self.rises + self.falls <= _EVENTFUL or not self.graded


class TableSignals:
    """A table's numeric columns. Those that run one way are clocks, and those that seldom change are events."""

    ordered = False

    def __init__(self, source: Source, name: str, rate: float | None, stack: ExitStack) -> None:
        self.name, self.source, self.stack = repr(name), source, stack
        self.notes: list[str] = []
        self.channels = [name for name, column in source.schema.items() if column.kind is Kind.NUMBER]
        if not self.channels:
            raise DataError(f"There is no numeric column in {self.name}. Check its separator and decimal mark.")
        if not source.repeatable:
            raise DataError(f"Cannot use {self.name}: {source.why_once}.")
        times = [name for name, column in source.schema.items() if column.kind in (Kind.DATETIME, Kind.DURATION)]
        steps = self._steps([*times, *self.channels])
        one_way = [name for name, own in steps.items() if own.runs_one_way(is_time=bool(_TIME.search(name)))]
        others = [name for name in self.channels if name not in one_way]
        self.signals = [name for name in others if not steps[name].holds_events] or others
        self.spare = [
            name for name in self.channels if name not in self.signals and steps[name].swings and not _TIME.search(name)
        ]
        least = {name: max(steps[name].falls, 0 if name in times else _EVENTFUL) for name in one_way}
        clocks = [name for name in one_way if steps[name].rises > least[name]]
        self.rate = self._rate(sorted(clocks, key=lambda name: (not self._unit(name), not _TIME.search(name))), rate)

    def _blocks(self, names: Sequence[str]) -> Iterator[Samples]:
        for table in self.source.tables(Request(tuple(dict.fromkeys(names)))):
            yield np.column_stack([table.numbers(name).astype(np.float64) for name in names])

    def _steps(self, names: Sequence[str]) -> dict[str, _Steps]:
        counts, rows = np.zeros((4, len(names))), 0
        for block in self._blocks(names):
            with np.errstate(invalid="ignore"):
                steps = np.diff(block, axis=0)
            graded = np.isfinite(block[1:]) & (block[1:] != 0) & (block[1:] != 1)
            counts, rows = counts + np.sum([steps > 0, steps < 0, steps == 1, graded], axis=1), rows + len(steps)
        return {name: _Steps(*own / max(rows, 1)) for name, own in zip(names, counts.T, strict=True)}

    def _rate(self, clocks: Sequence[str], given: float | None) -> float:
        """From the first of these columns that gives one."""
        for name in clocks:
            unit, (step, whole, uneven) = self._unit(name), self._spacing(name)
            if not unit and ((whole and (step == 1 or not given)) or (given and not _TIME.search(name))):
                continue  # it counts samples, or ticks of an unknown length
            if uneven:
                self.notes.append(
                    f"The times in column {name!r} of {self.name} jump at {uneven:,} row(s). "
                    "The rows were taken as evenly spaced; if some are absent, insert them with empty cells."
                )
                warn(self.notes[-1])
            rates = [1 / (step * own) for own in ([unit] if unit else [1.0, 1e-3, 1e-6, 1e-9])]
            if not given:
                self.notes.append(f"The rate comes from column {name!r}{'' if unit else ', read as seconds'}.")
                return float(f"{rates[0]:.6g}")
            if not any(abs(rate / given - 1) < _AGREEMENT for rate in rates):
                raise OptionError(
                    f"--rate is {given:g}, but column {name!r} of {self.name} gives {rates[0]:g} rows a second. "
                    "Leave --rate out, or correct the column."
                )
            break
        if not given:
            raise OptionError(f"No column of {self.name} gives times in a known unit. Give --rate, in rows a second.")
        return given

    def _unit(self, name: str) -> float | None:
        if self.source.schema[name].kind is not Kind.NUMBER:
            return 1.0
        return next((_UNITS[word] for word in re.findall(r"[^\W\d_]+", name.lower()) if word in _UNITS), None)

    def _spacing(self, name: str) -> tuple[float, bool, int]:
        """A column's mean step, whether its steps are whole numbers, and how many are jumps rather than jitter."""
        total, count, whole, jumps, last = 0.0, 0, True, 0, np.zeros(0)
        for block in self._blocks([name]):
            steps, last = np.diff(np.r_[last, block[:, 0]]), block[-1:, 0]
            if (forward := steps[steps > 0]).size:
                steps = steps[np.isfinite(steps)]
                least, usual, most = np.quantile(forward, [0.05, 0.5, 0.95])
                even = steps[np.abs(steps) <= 1.5 * usual + (most - least)]  # rounding and jitter spread the steps
                # A clock that ticks more slowly than the rows come is read from its first tick to its last.
                first, final = np.flatnonzero(even)[[0, -1]] + 1 if len(forward) > 1 else (0, len(even))
                total, count = total + even[first:final].sum(), count + final - first
                whole, jumps = whole and bool((forward % 1 == 0).all()), jumps + len(steps) - len(even)
        return total / max(count, 1), whole, jumps

    def tracks(self, channels: Sequence[str]) -> list[Track]:
        names = [f"column {name!r} of {self.name}" for name in channels]
        return spool(self._blocks(channels), names, self.rate, np.float64, self.stack)

    def write(self, path: Path, blocks: Iterable[Samples], channels: Sequence[str]) -> None:
        """The whole table, with these columns replaced."""
        schema, text = self.source.schema, path.suffix.lower() in _TEXT
        copied = [name for name in schema if name not in channels and schema[name].kind is not Kind.UNUSABLE]
        if lost := [name for name in schema if name not in (*channels, *copied)]:
            warn(f"Column {lost[0]!r} of {self.name} holds neither numbers nor text, and is not copied.")
        numeric = {name for name in copied if schema[name].kind is Kind.NUMBER and (not text or _local(schema[name]))}

        def column(table: Table, name: str) -> pl.Series:
            if isinstance(table, FileTable):
                zone = schema[name].zone  # the reader gives UTC, and polars knows zones only by name
                return table.frame[name].dt.convert_time_zone(zone) if "/" in zone else table.frame[name]
            if name in numeric:
                return pl.Series(table.numbers(name), nan_to_null=True)
            codes, labels = table.texts(name)
            return pl.Series([*labels, None], dtype=pl.String).gather(codes)

        def frames() -> Iterator[pl.DataFrame]:
            waiting, remaining = np.zeros((0, len(channels))), iter(blocks)
            for table in self.source.tables(Request(tuple(copied or channels), frozenset(copied) - numeric)):
                while len(waiting) < table.length:
                    waiting = np.concatenate([waiting, next(remaining)])
                cleaned, waiting = waiting[: table.length].T, waiting[table.length :]
                columns = {name: pl.Series(own, nan_to_null=True) for name, own in zip(channels, cleaned, strict=True)}
                columns |= {name: column(table, name) for name in copied}
                yield pl.DataFrame({name: columns[name] for name in schema if name in columns})

        write_table(frames(), path)


def _local(column: Column) -> bool:
    """Whether it is written with a decimal comma, which the cleaned columns will not have."""
    return column.spelling is not None and "," in column.spelling.decimal
