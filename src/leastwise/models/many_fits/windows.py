"""Which rows each row's window holds: the last so many, those of a span of time, or all so far."""

import datetime
import re
from typing import NamedTuple

import numpy as np

from leastwise.design.typed_levels import MICROSECONDS, known_zone
from leastwise.errors import OptionError
from leastwise.numerics.extended import Floats, Indices
from leastwise.sources.table import Column, Kind

Window = int | float | str | datetime.timedelta | np.timedelta64 | None

_UNITS = {  # as polars spells them, and as people do
    "ms": "ms|milliseconds?",
    "s": "s|secs?|seconds?",
    "m": "mins?|minutes?",
    "h": "h|hrs?|hours?",
    "d": "d|days?",
    "w": "w|weeks?",
    "mo": "mos?|months?",
    "q": "q|quarters?",
    "y": "y|yrs?|years?",
    "i": "i|units?",
}
_CALENDAR = ("d", "w", "mo", "q", "y")
_FORMS = 'a number of rows; a span such as "30d", "15min", "6mo" or, of a numeric time=, "5 units"; or "expanding"'


class Reach(NamedTuple):
    """How far back a window goes: `amount` of rows, of one of _UNITS or of "us". An expanding one has no unit."""

    amount: float
    unit: str
    label: str
    clock: Kind = Kind.NUMBER  # what the time column holds
    zone: str = ""  # whose calendar counts days and months

    @staticmethod
    def of(window: Window) -> "Reach":
        if isinstance(window, datetime.timedelta | np.timedelta64):
            reach = Reach(float(np.timedelta64(window) / np.timedelta64(1, "us")), "us", str(window))
        elif window is None or (text := str(window).strip().lower()) in ("expanding", "inf"):
            return Reach(np.inf, "", "all the rows so far")
        elif re.fullmatch(r"\d{1,18}(\.0)?", text):
            reach = Reach(float(text), "rows", f"{int(float(text)):,} rows")
        else:
            found = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) *([a-z]+)", text)
            unit = found and next((own for own, names in _UNITS.items() if re.fullmatch(names, found[2])), None)
            if not (found and unit and (unit == "i" or found[1].isdecimal())):
                raise OptionError(f"window={window!r} is not understood. Give {_FORMS}.")
            reach = Reach(float(found[1]), unit, str(window))
        if not reach.amount > 0:
            raise OptionError(f"window={window!r} holds nothing. Give {_FORMS}.")
        return reach

    @property
    def is_span(self) -> bool:
        return self.unit not in ("rows", "")

    def measured_by(self, name: str | None, column: Column | None) -> "Reach":
        """On a time column, which must be able to measure it."""
        if not self.is_span:
            return self
        if name is None or column is None:
            raise OptionError(f"A window of {self.label} needs time= (--time), the column that dates each row.")
        kind = column.kind
        if self.unit == "i" and kind is not Kind.NUMBER:
            raise OptionError(f'time={name!r} does not hold plain numbers. Give a window such as "30d", or of rows.')
        if self.unit != "i" and kind not in (Kind.DATE, Kind.DATETIME):
            raise OptionError(
                f"time={name!r} holds no dates, so {self.label} cannot be measured. Give a number of rows, "
                '"5 units" of a numeric column, or dates.'
            )
        return self._replace(clock=kind, zone=column.zone)

    def earlier(self, times: Floats) -> Floats:
        """The latest time that is too old for a window that ends at each of these."""
        if self.unit == "i":  # 0.3 - 0.2 falls short of 0.1
            return times - self.amount + 4 * np.spacing(np.maximum(np.abs(times), self.amount))
        import polars as pl

        moments = pl.Series(np.rint(times * MICROSECONDS[self.clock]).astype(np.int64)).cast(pl.Datetime("us"))
        zone = self.zone if self.unit in _CALENDAR else ""
        local = moments
        if fixed := re.fullmatch(r"([+-])(\d\d):(\d\d)", zone):
            local = moments.dt.offset_by(f"{fixed[1].strip('+')}{fixed[2]}h{fixed[3]}m")
        elif zone := known_zone(zone):
            local = moments.dt.convert_time_zone(zone).dt.replace_time_zone(None)
        then = local.dt.offset_by(f"-{int(self.amount)}{self.unit}")
        before = (moments - (local - then)).cast(pl.Int64)
        if zone and not fixed:  # the clocks may have changed since; an hour that they skipped keeps the plain gap
            placed = then.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null")
            before = placed.cast(pl.Int64).fill_null(before)
        return np.asarray((before.to_numpy() + 0.5) / MICROSECONDS[self.clock])


def bounds(reach: Reach, groups: Indices | None, times: Floats | None, length: int) -> tuple[Indices, Indices]:
    """Each window's first row and the one after its last, for rows in order of group and time.

    A window of rows that would begin before its group does starts at -1. One of time holds all its last moment.
    """
    stops, firsts = np.arange(1, length + 1), np.zeros(1, np.int64)
    if groups is not None:
        firsts = np.maximum.accumulate(np.where(np.diff(groups, prepend=-1) != 0, stops - 1, 0))
    if reach.unit == "rows":
        starts = stops - int(reach.amount)
        starts[starts < firsts] = -1
        return starts, stops
    starts = np.broadcast_to(firsts, length).copy()
    if times is not None:
        moments, moment = np.unique(times, return_inverse=True)
        base = firsts * len(moments)
        stops = np.searchsorted(keys := base + moment, keys, "right")
        if reach.is_span:
            oldest = np.minimum(np.searchsorted(moments, reach.earlier(moments), "right"), np.arange(len(moments)))
            starts = np.searchsorted(keys, base + np.maximum.accumulate(oldest)[moment])
    return starts, stops
