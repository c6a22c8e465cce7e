"""Huber's M-estimate, with the scale taken from the median size of its own residuals, as in MASS's rlm.

Reweighted least squares always gets there, but slowly. So Newton's method is tried first, on the line and the scale
together, and gives way to reweighting for a while whenever it fails to make progress.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from leastwise.dataset.dataset import Dataset
from leastwise.design.blocks import Block
from leastwise.errors import ConvergenceWarning, warn
from leastwise.numerics.extended import Floats
from leastwise.solvers.order_statistics import neighbours
from leastwise.solvers.whitened import Summaries
from leastwise.solvers.whitening import Whitening, target_resolution

THRESHOLD = 1.345  # in scales: it keeps 95% of the efficiency of least squares on normal noise
NORMAL_MEDIAN = 0.6745  # the median size of a standard normal variable, as MASS rounds it
_TOLERANCE = 1e-9  # of a last step, in scales
_COLLAPSED = 1e3  # roundings, within which a scale that has been falling away is zero
_MOST_ITERATIONS = 1000


class HuberLine(NamedTuple):
    line: Floats
    scale: float  # zero if most rows lie on the line
    iterations: int


def pearson_residuals(whitening: Whitening, line: Floats, block: Block) -> Floats:
    """Each times the root of its precision weight."""
    residuals = whitening.residuals(line, block)
    return residuals if block.weights is None else residuals * np.sqrt(block.weights)


def _sizes(whitening: Whitening, line: Floats, block: Block) -> Floats:
    residuals = pearson_residuals(whitening, line, block)
    return np.abs(residuals, out=residuals)


def _reweighted_sums(whitening: Whitening, line: Floats, bend: float, block: Block) -> Summaries:
    """The negative gradient, and the products of the rows under their new weights."""
    rows, residuals = whitening.rows(block), whitening.residuals(line, block)
    weights = bend / np.maximum(np.abs(residuals) * (1.0 if block.weights is None else np.sqrt(block.weights)), bend)
    weighted = rows.T * (weights if block.scale is None else weights * block.scale)
    return Summaries([weighted @ residuals, weighted @ rows])


def _newton_sums(whitening: Whitening, line: Floats, bend: float, middle: Floats, block: Block) -> Summaries:
    """The negative gradient and its slope by the bend; the products of the rows past the bend; and the sum and the
    number of the signed rows whose residuals have a size between the two of `middle`, which move the median."""
    rows, residuals = whitening.rows(block), pearson_residuals(whitening, line, block)
    if block.weights is not None:
        rows *= np.sqrt(block.weights)[:, None]
    sizes, counts = np.abs(residuals), np.ones(block.length) if block.counts is None else block.counts
    past, central = np.flatnonzero(sizes > bend), np.flatnonzero((sizes >= middle[0]) & (sizes <= middle[1]))
    outer = rows.take(past, 0)
    counted = outer if block.counts is None else outer * counts[past, None]
    return Summaries(
        [
            (residuals.clip(-bend, bend) * counts) @ rows,
            np.sign(residuals[past]) @ counted,
            counted.T @ outer,
            (np.sign(residuals[central]) * counts[central]) @ rows[central],
            counts[central].sum(),
        ]
    )


def fit_huber(rows: Dataset, whitening: Whitening, line: Floats, threshold: float) -> HuberLine:
    """From a start. The loss bends from a square to a straight line at `threshold` scales."""
    weight, identity = rows.census.weight, np.eye(whitening.rank)
    root_weight = (weight / rows.census.n) ** 0.5  # from the target's units to the scale's
    first_scale, resolution, reach = 0.0, 0.0, np.inf
    fallback, last_slope, reweightings, patience = line, np.inf, 0, 2
    for iteration in range(1, _MOST_ITERATIONS + 1):
        middle = neighbours(rows, partial(_sizes, whitening, line), [0.5])[:, 0]
        scale = float(middle.mean()) / NORMAL_MEDIAN
        first_scale, bend = first_scale or scale, threshold * scale
        if scale < 1e-12 * first_scale:
            resolution = resolution or target_resolution(rows)
        rounding = max(whitening.rounding(line), resolution) * root_weight
        if scale <= rounding * (_COLLAPSED if scale < _TOLERANCE * first_scale else 1.0):
            return HuberLine(line, 0.0, iteration)
        if reweightings:
            gradient, products = whitening.total(rows, partial(_reweighted_sums, whitening, line, bend))
            step = np.linalg.lstsq(products, gradient)[0]
            reweightings, last_slope = reweightings - 1, np.inf
        else:
            window = middle + np.array([-1, 1]) * min(0.3 * reach, 0.2 * scale)
            sums = whitening.total(rows, partial(_newton_sums, whitening, line, bend, window))
            gradient, by_bend, outer, central, count = sums
            if (slope := float(np.hypot.reduce(gradient, initial=0.0))) > 0.9 * last_slope:
                line, reweightings, patience = fallback, patience, 2 * patience
                continue
            jacobian = (
                weight * identity - outer + np.outer(by_bend, central * threshold / NORMAL_MEDIAN / max(count, 1))
            )
            step = np.linalg.solve(jacobian + 1e-7 * weight * identity, gradient)  # a level may have no row within
            fallback, last_slope = line, slope
        line, reach = whitening.moved(line, step), float(np.hypot.reduce(step, initial=0.0)) * root_weight
        if reach <= _TOLERANCE * scale + rounding:
            return HuberLine(line, scale, iteration)
    warn(
        f"Huber's fit had not settled after {_MOST_ITERATIONS:,} iterations, as when half the rows lie almost on one "
        "line. Use lw.quantile_regression, which needs no scale.",
        ConvergenceWarning,
    )
    return HuberLine(line, scale, _MOST_ITERATIONS)
