"""Least squares where the columns far outnumber the rows, or the targets the columns. Neither gets a square matrix."""

import math
from itertools import accumulate

import numpy as np

from leastwise.dataset.dataset import Dataset
from leastwise.dataset.gather import Gathered, gather
from leastwise.dataset.target_batches import TargetBatches
from leastwise.design.design import CONSTANT
from leastwise.design.exact_terms import has_low_parts
from leastwise.design.layout import Layout
from leastwise.moments.scatter import Scatter
from leastwise.moments.tally import out_of_range
from leastwise.numerics.extended import Floats, Indices
from leastwise.numerics.gram import gram
from leastwise.numerics.packing import Columns
from leastwise.numerics.sparse import NO_PAIRS
from leastwise.numerics.threads import serial_blas
from leastwise.solvers.least_squares import (
    Solution,
    corrected,
    factor_and_solve,
    least_squares,
    needs_refining,
    residuals,
    system_of,
)

_WIDE_FROM = 1_000  # columns; with fewer, their scatter is small
_COLUMNS_PER_ROW = 3  # from which strips are less work than the scatter
_STRIP = 256  # columns, at the least


def least_squares_of_any_shape(rows: Dataset) -> tuple[Solution, float]:
    """The solution, and the sum of the logarithms of the precision weights."""
    if _is_wide(rows):
        return _in_strips(rows)
    if not (batches := TargetBatches.of(rows)):
        return _from_scatter(rows)
    parts, log_weights = zip(*batches.each(_from_scatter), strict=True)
    coef, centred, rss, negligible, ess, effects = (
        np.concatenate(each, axis=-1)
        for each in zip(*((p.coef, p.centred, p.rss, p.negligible, p.ess, p.effects) for p in parts), strict=True)
    )
    worst = min(parts, key=lambda part: part.digits)
    joined = worst._replace(coef=coef, centred=centred, rss=rss, negligible=negligible, ess=ess, effects=effects)
    return joined, log_weights[0]


def _from_scatter(rows: Dataset) -> tuple[Solution, float]:
    return least_squares(rows), rows.scatter().log_weight


def _is_wide(rows: Dataset) -> bool:
    design, source = rows.design, rows.source
    columns = len(design.dense_keys) - len(design.formula.targets)
    if columns < _WIDE_FROM or rows.has_scatter or has_low_parts(design) or source.distributed:
        return False
    most = columns // _COLUMNS_PER_ROW
    if source.in_memory and source.most_rows:
        return source.most_rows <= most
    lengths = (table.length for table in source.tables(design.request)) if source.repeatable else [most + 1]
    return all(length <= most for length in accumulate(lengths))


def _in_strips(rows: Dataset) -> tuple[Solution, float]:
    """Each strip of columns is factored behind the earlier ones that were needed, which are no more than the rows."""
    held = gather(rows, dense=True)
    layout, n = rows.layout, rows.census.n
    shift, variation, probe = np.full(layout.size, np.nan), np.zeros(layout.size), np.zeros(layout.size)
    shift[np.setdiff1d(np.arange(layout.size), layout.dense)] = 0.0  # levels are never shifted
    needed, step = np.empty(0, np.int64), max(_STRIP, len(held.matrix))
    starts = range(layout.intercept, layout.size, step)
    for start in starts:
        columns = np.r_[needed, start : min(start + step, layout.size)]
        solution = _solve_columns(held, layout, columns, shift, n)
        own = np.r_[: layout.intercept, columns]
        shift[own], variation[own] = solution.shift[own], solution.variation[own]
        probe[own] += solution.probe[own] / math.sqrt(len(starts))
        needed = columns[~solution.aliased[columns]]
    solution = solution._replace(shift=shift, variation=variation, probe=probe)
    if needs_refining(solution):
        misses = np.concatenate(list(rows.map(lambda block: residuals(layout, solution, block, extended=True))))
        solution = corrected(solution, _solve_columns(held._replace(targets=misses), layout, needed, shift, n), layout)
    return solution, float(np.log(held.weights) @ held.counts)


def _solve_columns(held: Gathered, layout: Layout, columns: Indices, shift: Floats, n: int) -> Solution:
    """On the intercept and these columns, each about its shift unless that is still NaN."""
    design, length = layout.design, len(held.matrix)
    values = Columns([held.matrix.take(columns - layout.intercept, 1), held.targets], length)
    if (found := gram(values, held.scale if design.weights or design.counts else None, True)) is None:
        raise out_of_range("a column or of the weights")
    keys = (CONSTANT, *(layout.keys[j] for j in columns), *design.dense_keys[-held.targets.shape[1] :])
    scatter = Scatter(keys, found.shift, found.sums, NO_PAIRS, found.noise, True, length, n, 0.0)
    wanted = np.r_[0.0, shift[columns], np.full(held.targets.shape[1], np.nan)]
    wanted = np.where(np.isnan(wanted), found.shift, wanted)
    if (wanted != found.shift).any():
        scatter = scatter.about(wanted)
    with serial_blas():
        return factor_and_solve(*system_of(scatter, layout, absorb=False), layout.size, n, True)[1]
