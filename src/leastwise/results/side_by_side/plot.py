"""Coefficients of several fits with their intervals: a row for each, or a factor's levels from left to right."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.lines import Line2D

from leastwise.design.layout import INTERCEPT
from leastwise.design.levels import ordered_levels
from leastwise.display.plots import COLOURS, GREY, Plot, describe, label, panels
from leastwise.errors import LimitError, OptionError
from leastwise.numerics.extended import Floats
from leastwise.results.side_by_side.choice import Relabelling
from leastwise.results.side_by_side.columns import Coefficient, FitColumn

MOST_ROWS, MOST_LEVELS = 80, 1_000
_MOST_TICKS = 60
_MARKERS = "osD^vP<X>"  # one more than the colours, so that the pairs do not repeat


def without_intercept(rows: Sequence[Coefficient]) -> Sequence[Coefficient]:
    return [row for row in rows if row != Coefficient(INTERCEPT)] or rows


def _levelled(row: Coefficient, column: FitColumn) -> int | None:
    """Which of a term's factors has the levels that a picture runs along: the one with the most."""
    sizes = {i: len(column.fit.layout.levels[f]) for i, f in enumerate(row.term) if f.categorical}
    return max(sizes, key=sizes.__getitem__, default=None)


def _at(row: Coefficient, axis: int, level: str) -> Coefficient:
    return Coefficient.of(row.term, (*row.parts[:axis], level, *row.parts[axis + 1 :]))


class _Drawn:
    """The rows of a picture: each factor's levels in their own order, with the baselines among them."""

    def __init__(self, columns: Sequence[FitColumn], rows: Sequence[Coefficient]) -> None:
        self.baselines: set[tuple[FitColumn, Hashable]] = set()
        runs: dict[Hashable, list[tuple[Coefficient, FitColumn]]] = {}
        for row in rows:
            for column in columns:
                if (place := column.places.get(row.key)) is not None:
                    own = column.coefficients[place]
                    axis = _levelled(own, column)
                    runs.setdefault(own.key if axis is None else _at(own, axis, "").key, []).append((own, column))
        estimated = [run for run in runs.values() if any(np.isfinite(c.estimate[c.places[r.key]]) for r, c in run)]
        self.runs = [self._ordered(run, alone=len(estimated) == 1) for run in estimated]
        self.rows = [row for run in self.runs for row in run]

    def _ordered(self, run: list[tuple[Coefficient, FitColumn]], alone: bool) -> list[Coefficient]:
        first, owner = run[0]
        if (axis := _levelled(first, owner)) is None:
            return [first]
        factor = first.term[axis]
        levels = {
            str(part) for row, _ in run for f, part in zip(row.term, row.parts, strict=True) if f.name == factor.name
        }
        for column in {column for _, column in run} if alone or len(levels) > 1 else ():
            baseline = column.baselines.get(factor.name)
            if baseline is not None and (key := _at(first, axis, baseline).key) not in column.places:
                self.baselines.add((column, key))
                levels.add(baseline)
        order = ordered_levels(owner.fit.layout.design, replace(factor, baseline=None), levels)
        return [_at(first, axis, level) for level in order]


def _draw(axes: Any, columns: Sequence[FitColumn], drawn: _Drawn, spots: Floats, level: float, across: bool) -> None:
    """Each fit's points and intervals, set a little apart. An open point is a zero that was not estimated."""
    room = float(np.diff(spots).min(initial=np.ptp(spots) or 1)) * min(0.16, 0.7 / len(columns))
    repeated = len({column.heading for column in columns}) < len(columns)
    handles, opened = [], set()
    for index, column in enumerate(columns):
        style: dict[str, Any] = {"color": COLOURS[index % len(COLOURS)], "marker": _MARKERS[index % len(_MARKERS)]}
        style |= {"linestyle": "", "markersize": 5}
        places = np.array([column.places.get(row.key, -1) for row in drawn.rows])
        values, lower, upper = (np.r_[own, np.nan][places] for own in (column.estimate, *column.limits(level)))
        baseline = np.array([(column, row.key) in drawn.baselines for row in drawn.rows])
        aliased = np.isnan(values) & (places >= 0) & np.isfinite(values).any() & across
        at = spots + room * (index - (len(columns) - 1) / 2)
        (axes.vlines if across else axes.hlines)(at, lower, upper, color=style["color"], linewidth=1.5)
        for points, face in ((values, style["color"]), (np.where(baseline | aliased, 0.0, np.nan), "white")):
            axes.plot(*((at, points) if across else (points, at)), markerfacecolor=face, **style)
        chosen = np.array(
            [any(f.baseline == part for f, part in zip(r.term, r.parts, strict=True)) for r in drawn.rows]
        )
        baseline, aliased = baseline | (aliased & chosen), aliased & ~chosen
        opened |= {name for name, which in (("baseline", baseline), ("aliased", aliased)) if which.any()}
        if len(columns) > 1 and np.isfinite(values).any():
            name = f"{column.heading} {column.target}" if repeated else column.heading
            handles.append(Line2D([], [], label=label(name), **style))
    if opened:
        name = " or ".join(sorted(opened, reverse=True))
        handles.append(Line2D([], [], color=GREY, marker="o", markerfacecolor="white", linestyle="", label=name))
    if handles:
        axes.figure.legend(handles=handles, loc="outside lower center", ncols=min(len(handles), 3), frameon=False)
    (axes.axhline if across else axes.axvline)(0, color=GREY, linewidth=0.8, zorder=1)


def _positions(levels: Sequence[str]) -> Floats:
    """Numbers keep their distances, so that a missing year leaves a gap."""
    import polars as pl

    values = pl.Series(levels).cast(pl.Float64, strict=False).to_numpy()
    steps = np.diff(values)
    spaced = np.isfinite(values).all() and (steps > 0).all() and steps.max() <= 12 * steps.min()
    return values if spaced else np.arange(len(levels), dtype=float)


def plot_coefficients(
    columns: Sequence[FitColumn], rows: Sequence[Coefficient], names: Relabelling, level: float
) -> Plot:
    drawn = _Drawn(columns, rows)
    if not drawn.rows:
        raise OptionError("There is no estimate to draw. Name some with terms=.")
    across = len(drawn.runs) == 1 and len(drawn.rows) > 1
    if len(drawn.rows) > (most := MOST_LEVELS if across else MOST_ROWS):
        raise LimitError(
            f"{len(drawn.rows):,} coefficients are past a picture's limit of {most:,}. Choose with terms=."
        )
    targets = {label(names.name(column.target)) for column in columns}
    title = f"Estimates with {100 * level:g}% intervals" if any(column.tested for column in columns) else "Estimates"
    measure = f"coefficient for {targets.pop()}" if len(targets) == 1 else "coefficient"
    if not across:
        height = 1.7 + len(drawn.rows) * max(0.3, 0.12 * len(columns)) + 0.08 * len(columns)
        figure, (axes,) = panels(size=(7, min(height, 40)))
        spots = np.arange(len(drawn.rows), dtype=float)
        axes.set_yticks(spots, [label(names.coefficient(row)) for row in drawn.rows])
        axes.set_ylim(len(spots) - 0.5, -0.5)
        describe(axes, title, measure, "")
    else:
        first, second = drawn.rows[:2]
        axis = next(i for i, part in enumerate(first.parts) if part != second.parts[i])
        levels = [str(row.parts[axis]) for row in drawn.rows]
        figure, (axes,) = panels(size=(max(7, 0.24 * min(len(levels), _MOST_TICKS)), 4.2))
        spots, every = _positions(levels), math.ceil(len(levels) / _MOST_TICKS)
        ticks = [label(text, 24) for text in levels[::every]]
        slanted = {"rotation": 50, "ha": "right"} if len(ticks) * (max(map(len, ticks)) + 1) > 70 else {}
        axes.set_xticks(spots[::every], ticks, **slanted)
        if others := [(f, part) for i, (f, part) in enumerate(zip(first.term, first.parts, strict=True)) if i != axis]:
            title += f", for {label(names.coefficient(Coefficient.of(*zip(*others, strict=True))))}"
        describe(axes, title, label(names.factor(first.term[axis])), measure)
    _draw(axes, columns, drawn, spots, level, across)
    return figure
