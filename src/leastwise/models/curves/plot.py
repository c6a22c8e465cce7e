"""Draws a curve through its rows, and the residuals."""

from collections.abc import Callable

import numpy as np

from leastwise.display.plots import BLUE, GREY, ORANGE, Plot, describe, label, panels
from leastwise.models.curves.forms import CurveModel
from leastwise.models.curves.problem import CurveRows
from leastwise.numerics.extended import Floats

_MOST_TARGETS = 4
_MOST_POINTS = 5000


def plot_curve(model: CurveModel, theta: Floats, rows: CurveRows, band: Callable[[Floats], Floats]) -> Plot:
    """`band` gives the curve and its limits at any inputs."""
    x, y, _ = rows
    fitted, length = model.values(x, theta), y.shape[1]
    shown = np.random.default_rng(0).choice(length, min(length, _MOST_POINTS), replace=False)
    sample = f" ({len(shown):,} of {length:,} rows)" * (len(shown) < length)
    dots = {"s": 14 if length < 500 else 5, "color": BLUE, "alpha": 0.7 if length < 500 else 0.35, "linewidths": 0}
    figure, axes = panels(2 * min(len(y), _MOST_TARGETS))
    for i, (left, right) in enumerate(zip(axes[::2], axes[1::2], strict=True)):
        name = label(model.targets[i].name)
        along, across = (x[0], label(model.inputs[0].name)) if len(x) == 1 else (fitted[i], f"fitted {name}")
        left.scatter(along[shown], y[i, shown], **dots)
        if len(x) == 1:
            grid = np.linspace(along.min(), along.max(), 600)
            centre, lower, upper = band(grid[None])[:, i]
            left.plot(grid, centre, color=ORANGE, label="fit")
            left.fill_between(grid, lower, upper, color=ORANGE, alpha=0.2, linewidth=0, label="95% confidence")
            left.legend(frameon=False)
        else:
            left.axline((along[0], along[0]), slope=1, color=ORANGE)
        describe(left, label(model.texts[min(i, len(model.texts) - 1)], 100), across, name)
        right.scatter(along[shown], (y[i] - fitted[i])[shown], **dots)
        right.axhline(0, color=GREY, linewidth=1)
        describe(right, f"Residuals{sample}", across, "residual")
    return figure
