"""The one-screen summary of a curve."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from leastwise.data.blocks import Dropped
from leastwise.data.design import Design
from leastwise.data.layout import Layout
from leastwise.display.numbers import number, p_value
from leastwise.display.report import Grid, Report
from leastwise.errors import listing
from leastwise.linear.summary import brief, heading
from leastwise.numerics.extended import Floats

_COSTS = {"squared": "squared error", "absolute": "absolute error", "huber": "Huber cost", "own": "cost"}


def summarise(
    values: Mapping[str, Any],
    limits: tuple[Floats, Floats],
    level: float,
    design: Design,
    dropped: Dropped,
    notes: Sequence[str],
    full: bool,
) -> Report:
    def row(j: int, name: str) -> list[str]:
        coef, error, t, p = (values[key][j] for key in ("coef", "std_error", "t", "p"))
        if name in values["undetermined"] or name in values["at_bounds"]:
            return [name, number(coef), "at bound" if name in values["at_bounds"] else "undetermined", *[""] * 4]
        return [name, number(coef), number(error, 4), number(t, 3), p_value(p), *(number(own[j]) for own in limits)]

    tail, targets = 50 * (1 - level), values["targets"]
    header = ["parameter", "estimate", "std error", "t", "p", f"{tail:g}%", f"{100 - tail:g}%"]
    opening = [f"Curve: {values['formula']}", heading("", Layout(design, {}), values["n"], dropped)[1]]
    quality = [
        f"{f'{name}: ' * (len(targets) > 1)}R² {number(r2, 4)}, residual standard deviation {number(sigma)}"
        for name, r2, sigma in zip(targets, np.ravel(values["r2"]), np.ravel(values["sigma"]), strict=True)
    ]
    delta = "" if values["delta"] is None else f" (delta {', '.join(map(number, np.ravel(values['delta'])))})"
    quality.append(
        f"Mean {_COSTS[values['cost']]} {number(values['mean_cost'])}{delta}, "
        f"{values['df_residual']:,} degrees of freedom"
    )
    closing = [
        f"Standard errors: {'classical' if values['cost'] == 'squared' else 'sandwich'}, from the curve's tangent."
    ]
    if values["undetermined"]:
        closing.append(f"The data cannot determine {listing(values['undetermined'])}: other values fit as well.")
    if values["at_bounds"]:
        closing.append(f"Held by a bound, and taken as fixed in the other errors: {listing(values['at_bounds'])}.")
    grid = Grid(header, [row(j, name) for j, name in enumerate(values["terms"])])
    return Report([brief(opening, full), grid, quality, [*closing, *notes]])
