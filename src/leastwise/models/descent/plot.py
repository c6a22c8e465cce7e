"""Draws a learning curve."""

import numpy as np

from leastwise.display.plots import BLUE, GREY, Plot, describe, label, panels
from leastwise.numerics.extended import Floats

_MOST_TARGETS = 4


def plot_curve(excess: Floats, optimum: Floats, targets: list[str]) -> Plot:
    shown = targets[:_MOST_TARGETS]
    figure, axes = panels(2 * len(shown))
    for name, gap, best, left, right in zip(shown, excess.T, optimum.T, axes[::2], axes[1::2], strict=False):
        left.plot(best + gap, color=BLUE, label="descent")
        left.plot(best, color=GREY, linestyle="--", label="least squares")
        left.legend(frameon=False)
        describe(left, f"Learning curve for {label(name)}", "epoch", "mean squared error")
        right.plot(np.where(gap > 0, gap, np.nan) if gap.any() else gap, color=BLUE, marker="." * (len(gap) < 50))
        right.set_yscale("log" if gap.any() else "linear")
        describe(right, "Distance from the optimum", "epoch", "excess mean squared error")
        for own in (left, right):
            own.locator_params(axis="x", integer=True)
    return figure
