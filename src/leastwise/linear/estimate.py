"""Reads the rows as often as ten digits need: plainly, then in extended precision, then as residuals."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from leastwise.data.accumulate import accumulate, extended_at_once
from leastwise.data.blocks import Block, Dropped
from leastwise.data.design import Design
from leastwise.data.layout import Layout, numeric_layout
from leastwise.data.levels import check_levels, levels_in
from leastwise.data.scatter import Scatter
from leastwise.data.source import Source
from leastwise.linear.solve import ENOUGH_DIGITS, Solution, solve
from leastwise.numerics.extended import Floats, add
from leastwise.numerics.packing import Columns
from leastwise.numerics.product import extended_product, product


class Estimate(NamedTuple):
    layout: Layout
    scatter: Scatter
    dropped: Dropped
    solution: Solution


def lay_out(design: Design, scatter: Scatter, source: Source | None = None, dropped: int = 0) -> Layout:
    if not design.categorical:
        return numeric_layout(design)
    levels = levels_in(design, scatter.keys)
    if source:
        check_levels(source, design, levels, scatter.rows + dropped)
    return Layout(design, levels, scatter.rows)


def estimate(source: Source, design: Design) -> Estimate:
    scatter, dropped = accumulate(source, design, extended_at_once(source, design), apart=True)
    layout = lay_out(design, scatter, source, dropped.rows)
    solution = solve(scatter, layout)
    if solution.digits < ENOUGH_DIGITS and not scatter.extended:
        scatter, _ = accumulate(source, design, True)
        solution = solve(scatter, layout)
    if (
        (solution.digits < ENOUGH_DIGITS or solution.unresolved)
        and source.repeatable
        and solution.conditioning < 10**-ENOUGH_DIGITS
    ):
        solution = _refined(source, layout, solution)
    return Estimate(layout, scatter, dropped, solution)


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


def _refined(source: Source, layout: Layout, first: Solution) -> Solution:
    """For a nearly perfect fit, whose RSS is lost in the target's: fit the residuals, which are small."""

    def with_residuals(block: Block) -> Block:
        targets = residuals(layout, first, block)
        predictors = block.dense.without_last(targets.shape[1])
        return replace(block, dense=Columns([*predictors, targets], block.length))

    step = solve(accumulate(source, layout.design, True, with_residuals)[0], layout)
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
