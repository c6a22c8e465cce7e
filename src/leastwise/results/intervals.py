"""Limits for predictions, from their variances."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from leastwise.design.blocks import Block
from leastwise.design.design import Design
from leastwise.design.encoder import row_weights
from leastwise.design.formula.factors import column_factor
from leastwise.design.layout import Layout
from leastwise.design.new_rows import matched
from leastwise.inference.estimates import Estimates
from leastwise.numerics.extended import Floats
from leastwise.solvers.whitened import whitened
from leastwise.sources.inputs import Data, Inputs, Values
from leastwise.sources.source import Source

Variances = Callable[[Block], Floats]  # of a block's fitted values, with a column for each


def limits(
    variances: Variances, reach: float, noise: Floats | None, weighing: Design | None, block: Block, fitted: Floats
) -> Floats:
    """For each column of `fitted`: itself, and its lower and upper limits, `reach` standard errors away.

    `noise` is the variance of a new observation of weight one, if the limits are for that and not for the mean.
    """
    total = variances(block)
    if noise is not None:
        weights = row_weights(weighing, block.table)[0] if weighing else None
        with np.errstate(divide="ignore", invalid="ignore"):
            total = total + noise / (1.0 if weights is None else block.select(weights)[:, None])
    width = reach * np.sqrt(total)
    return np.stack([fitted, fitted - width, fitted + width], axis=2).reshape(len(fitted), -1)


def linear_variances(layout: Layout, shift: Floats, estimates: Estimates, block: Block) -> Floats:
    """For a linear model, the gradient of a prediction is the row itself."""
    return estimates.variances(whitened(layout, shift, estimates.whitener, block))


def weighted_rows(new: Data, design: Design, weights: Values) -> tuple[Source, Design | None]:
    """The new rows, and a design that reads their precision weights if they have any."""
    if weights is None:
        return matched(new, design), None
    if not isinstance(weights, str):
        inputs = Inputs(new)
        weights, new = inputs.attach(weights, "weights", "weights", ["(weights)"])[0], inputs.source()
    source = matched(new, design)
    factor = column_factor(weights, source.schema)
    return source, replace(design, weights=factor, schema={name: source.schema[name] for name in factor.columns})
