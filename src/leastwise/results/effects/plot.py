"""Draws a model's average prediction along one column, with a confidence band."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from leastwise.design.blocks import Block
from leastwise.design.formula import column_factor, evaluate
from leastwise.display.plots import COLOURS, Plot, describe, label, panels
from leastwise.errors import LimitError, OptionError
from leastwise.numerics.distributions import t_reach
from leastwise.numerics.extended import Floats
from leastwise.results.effects.averages import Population, averages
from leastwise.results.effects.questions import OTHER_TEXT, Change, labels_for, levels_of
from leastwise.results.effects.responses import Response
from leastwise.results.effects.scenarios import number_of
from leastwise.solvers.links import Link
from leastwise.sources.source import require_repeatable
from leastwise.sources.table import Kind, Schema, label_of

_POINTS, _MOST_PANELS, _MOST_LEVELS = 80, 12, 60


def plot_along(response: Response, population: Population, column: str, values: Any, level: float, n: int) -> Plot:
    """A panel for each output, and a line for each group and setting."""
    layout, kind = response.layout, response.layout.design.schema[column]
    if column in population.at or column in [factor.name for factor in population.by]:
        raise OptionError(f"The plot runs along {column!r}, so that cannot be in by or at. Give its points as values=.")
    levels = levels_of(column, layout)
    labels = (list(levels) or _grid(population, column)) if values is None else labels_for(column, values, layout)
    if levels and len(labels) > _MOST_LEVELS:
        raise LimitError(f"{column!r} has {len(labels):,} levels, past {_MOST_LEVELS}. Choose some with values=.")
    # Fixed effects have no standard errors, and so neither has the predictions' height. Their changes do.
    relative = bool(layout.design.formula.absorbed) and not response.effects
    baseline = labels[0 if levels else len(labels) // 2] if relative else None
    found = averages(response, [Change(column, baseline, labels, [column] * len(labels))], population, n)
    names = [
        ", ".join(
            f"{name} = {value}"
            for name, value in [*zip((f.name for f in population.by), group, strict=True), *setting.items()]
        )
        for group in found.groups
        for setting in population.settings
    ]
    if len(names) > len(COLOURS):
        raise LimitError(f"by and at make {len(names):,} lines, past the limit of {len(COLOURS)}. Ask for fewer.")
    widths = t_reach(level, float(found.freedoms.min())) * found.errors
    bands = np.array([found.values, *_limits(response.link, found.values, widths)])
    bands = bands.reshape(3, len(names), len(labels), -1)
    x = np.arange(len(labels)) if levels else _positions(labels, kind)
    order = np.argsort(x)
    figure, axes = panels(min(len(response.outputs), _MOST_PANELS), 3, (5.8, 4.0))
    for k, (own, output) in enumerate(zip(axes, response.outputs, strict=False)):
        for i, (name, colour) in enumerate(zip(names, COLOURS, strict=False)):
            centre, lower, upper = bands[:, i, order, k]
            if levels:
                at = x + 0.5 * (i - (len(names) - 1) / 2) / len(names)
                own.vlines(at, lower, upper, color=colour)
                own.plot(at, centre, "o", color=colour, label=label(name, 60))
            else:
                own.fill_between(x[order], lower, upper, color=colour, alpha=0.18, linewidth=0)
                own.plot(x[order], centre, color=colour, label=label(name, 60))
        if levels:
            ticks = ["other" if text == OTHER_TEXT else label(text, 18) for text in labels]
            own.set_xticks(x, ticks, rotation=90 * (sum(map(len, ticks)) > 45))
            own.set_xlim(-0.5, len(labels) - 0.5)
        elif x.dtype.kind == "M":
            own.tick_params(axis="x", labelrotation=30)
        what = f"probability of {output}" if response.heading == "class" else output
        title = "Average prediction" if baseline is None else f"Change from {label(column)} = {label(baseline, 12)}"
        title += f", with {100 * level:g}% limits" * bool(np.isfinite(widths).any())
        describe(own, title, label(column), "change in " * relative + label(what))
    if len(names) > 1 or population.at:
        columns = min(len(names), max(1, 52 * min(len(axes), 3) // (max(map(len, names)) + 6)))
        figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=columns, frameon=False)
    return figure


def _extremes(column: str, schema: Schema, block: Block) -> Floats:
    values = block.select(evaluate(column_factor(column, schema), block.table, schema))
    return np.array([np.fmax.reduce(-values), np.fmax.reduce(values)])


def _grid(population: Population, column: str) -> list[str]:
    """Even steps over the column's range."""
    rows = population.rows
    kind = rows.design.schema[column].kind
    if kind in (Kind.TEXT, Kind.CATEGORY) and not rows.design.schema[column].codes:
        raise OptionError(f"Column {column!r} holds text, and so has no range. Give its points as values=.")
    require_repeatable(rows.source, "A plot without values=")
    low, high = rows.reduce(
        partial(_extremes, column, rows.design.schema), lambda first, second: np.fmax(first, second)
    )
    points = np.linspace(-low, high, _POINTS + 1)
    if kind in (Kind.DATE, Kind.DATETIME):
        points = points.astype(np.int64).astype("datetime64[D]" if kind is Kind.DATE else "datetime64[s]")
    return list(map(label_of, np.unique(points)))


def _positions(labels: Sequence[str], kind: Any) -> Any:
    if kind.kind in (Kind.DATE, Kind.DATETIME, Kind.TEXT) and not kind.codes:
        return np.array(labels, "datetime64[s]")
    return np.array([number_of(text, kind) for text in labels])


@np.errstate(all="ignore")
def _limits(link: Link, values: Floats, widths: Floats) -> tuple[Floats, Floats]:
    """Where means have a range, the limits are symmetric on the link's scale, so that they stay inside it."""
    if not link.ends:
        return values - widths, values + widths
    scores = np.vectorize(link.score)(values)
    reach = widths / link.means(scores).slope
    return link.inverse(scores - reach), link.inverse(scores + reach)
