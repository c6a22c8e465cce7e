"""The picture of rolling coefficients."""

from typing import Any, NamedTuple

import numpy as np
import polars as pl

from leastwise.display.plots import COLOURS, Plot, describe, label, panels
from leastwise.numerics.distributions import t_reach
from leastwise.numerics.extended import Floats

_MOST_TERMS = 8
_MOST_POINTS = 20_000


class Series(NamedTuple):
    """A row for each of the input's."""

    coef: Floats
    std_error: Floats
    freedom: Floats
    groups: list[pl.Series]
    time: pl.Series


def rolling_figure(terms: list[str], series: Series, level: float) -> Plot:
    """A panel for each term. With groups, the first few get a line each, and no band."""
    frame = pl.DataFrame({"time": series.time}).with_row_index("row")
    names = pl.select(pl.concat_str([pl.lit(own) for own in series.groups] or [pl.lit("")], separator=", ")).to_series()
    frame = frame.with_columns(group=names if series.groups else pl.lit("")).drop_nulls().sort("time", "row")
    shown, total = frame["group"].unique(maintain_order=True)[: len(COLOURS)], frame["group"].n_unique()
    figure, axes = panels(min(len(terms), _MOST_TERMS), size=(6.0, 3.0))
    for name in shown:
        own = frame.filter(pl.col("group") == name)
        own = own.gather_every(max(1, len(own) // _MOST_POINTS))
        rows, x = own["row"].to_numpy(), own["time"].to_numpy()
        freedom, which = np.unique(series.freedom[rows], return_inverse=True)
        reach = np.array([t_reach(level, value) for value in freedom])[which]
        for j, panel in enumerate(axes):
            y, width = series.coef[rows, j], reach * series.std_error[rows, j]
            panel.plot(x, y, linewidth=1.2, label=label(name, 24))
            if not series.groups:
                panel.fill_between(x, y - width, y + width, alpha=0.2, linewidth=0)
                _trim(panel, y, width)
    for term, panel in zip(terms, axes, strict=False):
        describe(
            panel, label(term), label(series.time.name), "estimate" if series.groups else f"estimate, {level:.0%} band"
        )
        _tidy_dates(panel, series.time)
    if series.groups:
        title = f"{len(shown)} of {total:,} groups" if total > len(shown) else None
        figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right upper", frameon=False, title=title)
    return figure


def _trim(panel: Any, y: Floats, width: Floats) -> None:
    """The first few windows may be tiny, and their bands would set the scale."""
    if (known := np.isfinite(width)).any() and (reach := 1.2 * np.quantile(width[known], 0.95)):
        panel.set_ylim(y[known].min() - reach, y[known].max() + reach)


def _tidy_dates(panel: Any, time: pl.Series) -> None:
    if time.dtype.is_temporal():
        from matplotlib.dates import ConciseDateFormatter

        panel.xaxis.set_major_formatter(ConciseDateFormatter(panel.xaxis.get_major_locator()))  # type: ignore[no-untyped-call]
