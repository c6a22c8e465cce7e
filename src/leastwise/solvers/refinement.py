"""Least squares on a dataset, refined until ten digits are assured, and its residuals."""

from dataclasses import replace

import numpy as np

from leastwise.dataset.dataset import ENOUGH_DIGITS, Dataset
from leastwise.design.blocks import Block
from leastwise.design.layout import Layout
from leastwise.numerics.extended import Floats, add
from leastwise.numerics.packing import Columns
from leastwise.numerics.product import extended_product, product
from leastwise.solvers.least_squares import Solution, solve


def least_squares(rows: Dataset) -> Solution:
    """Read the rows as often as ten digits need: plainly, then in extended precision, then as residuals."""
    solution = rows.solved(lambda scatter: solve(scatter, rows.layout), skip_target_products=True)
    doubtful = solution.digits < ENOUGH_DIGITS or solution.unresolved
    if doubtful and rows.source.repeatable and solution.conditioning < 10**-ENOUGH_DIGITS:
        return _refined(rows, solution)
    return solution


def residuals(layout: Layout, solution: Solution, block: Block) -> Floats:
    """A column for each target, in extended precision if the fit is so close that they would cancel."""
    targets = solution.coef.shape[1]
    high, low = (-layout.for_block(part, block) for part in solution.centred)
    high[block.dense.width - targets : block.dense.width] = np.eye(targets)
    shift = layout.block_shift(solution.shift)
    if (solution.ess < 1e8 * solution.rss).all():
        shift[-targets:], high[0] = -high[0], low[0]  # the targets' own offset would cancel too
        return product(block.dense, block.sparse, shift, high)
    vectors = np.array([high, low]).transpose(2, 0, 1)
    return np.column_stack([extended_product(block.dense, block.sparse, shift, vector) for vector in vectors])


def _refined(rows: Dataset, first: Solution) -> Solution:
    """For a nearly perfect fit, whose RSS is lost in the target's: fit the residuals, which are small."""

    layout = rows.layout

    def with_residuals(block: Block) -> Block:
        targets = residuals(layout, first, block)
        predictors = block.dense.without_last(targets.shape[1])
        return replace(block, dense=Columns([*predictors, targets], block.length))

    step = solve(rows.scatter_of(with_residuals), layout)
    rss = np.where(step.rss > first.negligible, step.rss, 0.0)
    if (step.aliased != first.aliased).any() or (not rss.any() and first.digits >= ENOUGH_DIGITS):
        return first
    # The same rows give the same shifts, so the two solutions share their coordinates.
    centred = np.array(add(*first.centred, *step.centred))
    coef = np.where(first.aliased[:, None], np.nan, centred[0])
    if layout.design.formula.intercept:
        coef[0] = [_intercept(centred[:, :, target], first.shift) for target in range(coef.shape[1])]
    return first._replace(coef=coef, centred=centred, rss=rss, digits=step.digits)


def _intercept(centred: Floats, shift: Floats) -> float:
    """The prediction at zero."""
    zeros = Columns([np.zeros((1, len(shift) - 1))], 1)
    return float(extended_product(zeros, None, shift, centred)[0])
