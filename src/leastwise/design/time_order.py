"""The order of rows in time: from a column that gives it, or as the rows stand, which their dates must bear out."""

import re
from functools import partial
from typing import NamedTuple

import numpy as np

from leastwise.design.design import Design
from leastwise.design.formula import Factor
from leastwise.errors import DataError
from leastwise.numerics.extended import Floats, Indices
from leastwise.sources.source import Request, Source
from leastwise.sources.table import Kind, Table

_DATED = (Kind.DATE, Kind.DATETIME)


def chronological(design: Design, factor: Factor, labels: list[str]) -> Indices:
    """The places of a time column's labels, from the earliest to the latest."""
    column = design.schema[factor.columns[0]]
    if column.kind in (Kind.NUMBER, Kind.DURATION) or all(label.isdecimal() for label in labels):
        return np.argsort(np.array(labels, np.longdouble), kind="stable")
    # Such as 2024-03 or 2024Q1: with the year first and digits in the same places, text sorts as time does.
    if column.kind not in _DATED:
        shapes = {re.sub(r"\d", "0", label) for label in labels}
        if len(shapes) > 1 or not shapes.pop().startswith("0000"):
            raise DataError(
                f"time={factor.name!r} holds text such as {labels[0]!r}, whose order in time is unknown. "
                "Give numbers, dates, or periods written like 2024-03 or 2024Q1."
            )
    return np.argsort(np.array(labels), kind="stable")


class _Steps(NamedTuple):
    """For each column, in some consecutive rows: its first and last dates, and whether it ever rises or falls."""

    first: Floats
    last: Floats
    rises: Floats
    falls: Floats

    @staticmethod
    def of(names: tuple[str, ...], table: Table) -> "_Steps":
        found = []
        for name in names:
            dates = table.numbers(name)
            dates = dates[~np.isnan(dates)]
            steps = np.diff(dates)
            found.append([*(dates[[0, -1]] if len(dates) else [np.nan] * 2), (steps > 0).sum(), (steps < 0).sum()])
        return _Steps(*np.array(found, float).T)

    def then(self, later: "_Steps") -> "_Steps":
        return _Steps(
            np.where(np.isnan(self.first), later.first, self.first),
            np.where(np.isnan(later.last), self.last, later.last),
            self.rises + later.rises + (later.first > self.last),
            self.falls + later.falls + (later.first < self.last),
        )


def require_time_order(source: Source, design: Design, method: str, remedy: str, *, either_way: bool = False) -> None:
    """If the terms use dates, one of those columns must run forwards or, with `either_way`, backwards."""
    used = dict.fromkeys(name for factor in design.factors for name in factor.columns)
    names = tuple(name for name in used if design.schema[name].kind in _DATED)
    steps = source.reduce(partial(_Steps.of, names), Request(names), _Steps.then) if names else None
    if steps is not None and steps.falls.all() and (steps.rises.all() or not either_way):
        raise DataError(
            f"{method} takes the rows to be in order of time, but they are not in order of {names[0]!r}. "
            + remedy.format(name=names[0])
        )
