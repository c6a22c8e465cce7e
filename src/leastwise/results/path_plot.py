"""Draws a penalised fit's path and its held-out error."""

from collections.abc import Sequence

import numpy as np

from leastwise.display.plots import BLUE, COLOURS, GREY, Plot, describe, label, panels
from leastwise.errors import OptionError
from leastwise.numerics.extended import Floats
from leastwise.results.penalty_path import PenaltyPath

_MOST_LINES = 200
_MOST_TARGETS = 4


def plot_path(path: PenaltyPath, terms: list[str], scales: Floats, targets: Sequence[str], loss: str) -> Plot:
    if path.curve is None:
        raise OptionError('alpha was given, so there is no path to draw. Fit with alpha="cv", or a list of alphas.')
    shown = targets[:_MOST_TARGETS]
    figure, axes = panels(2 * len(shown), size=(5.8, 4.6))
    for target, (name, left, right) in enumerate(zip(shown, axes[::2], axes[1::2], strict=True)):
        alphas, at = path.alphas[target], path.chosen[target]
        lines = path.slopes[target] * scales[path.entered]
        order = np.lexsort((-np.abs(lines).max(axis=0), -np.abs(lines[at])))[:_MOST_LINES]
        for column in order[len(COLOURS) :]:
            left.plot(alphas, lines[:, column], color=GREY, alpha=0.3, linewidth=0.7)
        for column, colour in zip(order, COLOURS, strict=False):
            left.plot(alphas, lines[:, column], color=colour, label=label(terms[path.entered[column]], 24))
        if len(order):
            left.legend(fontsize=8, frameon=False, ncols=3, loc="upper center", bbox_to_anchor=(0.5, -0.2))
        describe(left, f"Coefficients for {label(name)}", "alpha", "per standard deviation of the term")
        error, spread = path.curve.error[target], path.curve.std_error[target]
        right.fill_between(alphas, error - spread, error + spread, color=BLUE, alpha=0.2, linewidth=0)
        right.plot(alphas, error, color=BLUE)
        describe(right, f"Held-out error ± its standard error; chosen: {alphas[at]:.3g}", "alpha", loss)
        for own in (left, right):
            own.axvline(alphas[at], color="black", linestyle="--", linewidth=1)
            own.set_xscale("log") if alphas[-1] > 0 else own.set_xscale("symlog", linthresh=alphas[-2:].max() or 1)
    return figure
