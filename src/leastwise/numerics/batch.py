"""Solves many small least-squares problems side by side, in extended precision.

A problem is the lower triangle, row after row, of the sums of products of [1, predictors - shift, target - shift].
Problems lie along the last axis, so that each step of the elimination is one vector operation across a batch of them.
"""

import math
from typing import NamedTuple

import numpy as np

from leastwise.numerics.extended import EXTENDED_ROUNDING, ROUNDING, Floats, Indices, add_product, divide, multiply
from leastwise.numerics.factor import ROUNDINGS
from leastwise.numerics.jit import compiled_as, inlined, inner

BATCH = 48  # problems, which for a few predictors fit the first cache; a power of two would crowd its lines

N, RANK, PRESENT, RSS, ESS, ERROR = range(6)  # PRESENT counts the columns that are not all zero; ERROR is relative


class Variables(NamedTuple):
    """The columns of the problems. Of some dependent ones, the last is aliased."""

    places: Indices  # of the constant and each predictor among the model's terms; -1 for a constant that is not one
    rounding: Floats  # the relative rounding of each column's inputs
    powers: Floats  # a row for each input that several columns are products of: its power in each column


class Answers(NamedTuple):
    """A row for each problem. The last two are for predictions, and may have no rows."""

    coef: Floats
    std_error: Floats
    statistics: Floats  # with the columns named above
    centre: Floats  # the fitted value at the shift
    probe: Floats  # on the shifted columns: beyond one in a row that breaks a relation which aliased a term

    @staticmethod
    def empty(count: int, terms: int, predicting: bool) -> "Answers":
        coef, std_error, statistics = np.empty((count, terms)), np.empty((count, terms)), np.empty((count, 6))
        return Answers(coef, std_error, statistics, np.empty(count * predicting), np.zeros((count * predicting, terms)))


class Batch(NamedTuple):
    sums: Floats  # (2, entries, BATCH), with room for one more row of the triangle
    shift: Floats  # (columns, BATCH)
    rows: Floats
    n: Floats  # the same, with counts
    row_of_answer: Indices
    work: Floats

    @staticmethod
    def empty(width: int) -> "Batch":
        sums, work = np.zeros((2, entry(width + 1, 0), BATCH)), np.zeros((2, 4 * width + 8, BATCH))
        return Batch(sums, np.zeros((width, BATCH)), np.zeros(BATCH), np.zeros(BATCH), np.zeros(BATCH, np.int64), work)


@inner
def entry(i: int, j: int) -> int:
    """The place of row i and column j in a triangle, for j <= i."""
    return i * (i + 1) // 2 + j


@inner
def sum_noise(rows: float) -> float:
    """The error of an extended sum of squares over this many rows, relative to the sum."""
    return (16 + rows / 4) * EXTENDED_ROUNDING


def problem_seconds(width: int) -> float:
    """What one problem takes as Python."""
    return 4e-5 * width + 2e-6 * width**3


def _each_lane(sums: Floats, to: int, by: Floats, source: int) -> None:
    high, low, other, other_low = sums[0, to], sums[1, to], sums[0, source], sums[1, source]
    factor, factor_low = by[0, 0], by[1, 0]
    for b in range(len(high)):
        high[b], low[b] = add_product(high[b], low[b], factor[b], factor_low[b], other[b], other_low[b])


@compiled_as(_each_lane)
def _add_multiple(sums: Floats, to: int, by: Floats, source: int) -> None:
    sums[:, to] = add_product(*sums[:, to], *by[:, 0], *sums[:, source])


# The rows of `Batch.work` that hold one number for each problem. The first two are extended.
_MULTIPLIER, _INVERSE, _ERROR, _BLUR, _SHARED, _RANK, _WORST, _ESS = range(8)


@inner
def solve_batch(batch: Batch, count: int, variables: Variables, answers: Answers) -> None:
    """Sweep out the predictors in turn. A column's entries against those before it become its coefficients on them."""
    sums, shift, work = batch.sums, batch.shift, batch.work
    width, first = len(shift), 0 if variables.places[0] >= 0 else 1
    target, origin = width - 1, width
    _describe(batch, count, variables, answers)
    inverse, inverse_low, explained = work[0, _INVERSE], work[1, _INVERSE], work[0, _ESS]
    for k in range(first, target):
        _judge(batch, count, variables, answers, k)
        for j in range(k + 1, width + 1):
            high, low, by, by_low = sums[0, entry(j, k)], sums[1, entry(j, k)], work[0, 0], work[1, 0]
            for b in range(count):
                by[b], by_low[b] = multiply(high[b], low[b], -inverse[b], -inverse_low[b])
            if j == target and k:
                for b in range(count):
                    explained[b] -= by[b] * high[b]
            for i in range(k + 1 if j == origin else first, j + 1):
                if i != k:
                    _add_multiple(sums, entry(j, i), work, entry(max(i, k), min(i, k)))
        for j in range(k + 1, width):
            high, low = sums[0, entry(j, k)], sums[1, entry(j, k)]
            for b in range(count):
                high[b], low[b] = multiply(high[b], low[b], inverse[b], inverse_low[b])
        for i in range(first, k):
            variance, coef = work[0, 8 + 3 * width + i], sums[0, entry(k, i)]
            for b in range(count):
                variance[b] += coef[b] * coef[b] * inverse[b]
        variance = work[0, 8 + 3 * width + k]
        for b in range(count):
            variance[b] = inverse[b] if inverse[b] else np.nan
    _weigh(batch, count, variables, target)
    _answer(batch, count, variables, answers)


@inlined
def _describe(batch: Batch, count: int, variables: Variables, answers: Answers) -> None:
    """Each column's noise, blur and mean, as in `numerics.factor`; and a last row for the point where all are zero.

    Sweeping turns that row into the intercept and its variance, which would cancel in float64.
    """
    sums, work, width = batch.sums, batch.work, len(batch.shift)
    weight, present = sums[0, 0], work[1, _RANK]
    for b in range(BATCH):
        work[0, _RANK, b] = work[0, _WORST, b] = work[0, _ESS, b] = present[b] = 0.0
        sums[0, entry(width, width), b] = sums[1, entry(width, width), b] = 0.0
    for j in range(width):
        noise, blur, mean = work[0, 8 + j], work[0, 8 + width + j], work[0, 8 + 2 * width + j]
        squares, total, shift, rows = sums[0, entry(j, j)], sums[0, entry(j, 0)], batch.shift[j], batch.rows
        power, rounding = 0.0, variables.rounding[j] if j < width - 1 else ROUNDING
        for own in variables.powers:
            power += own[j]
        counted = j < width - 1 and variables.places[j] >= 0
        for b in range(count):
            spread = abs(squares[b] - total[b] ** 2 / weight[b]) + 4 * ROUNDING * squares[b]
            mean[b] = (shift[b] + total[b] / weight[b]) * math.sqrt(weight[b])
            noise[b] = sum_noise(rows[b]) * squares[b]
            blur[b] = rounding * (power * math.sqrt(spread) if power else math.sqrt(spread + mean[b] ** 2))
            present[b] += counted and (squares[b] != 0 or shift[b] != 0)
        point, point_low = sums[0, entry(width, j)], sums[1, entry(width, j)]
        for b in range(BATCH):
            point[b], point_low[b] = -shift[b] if j else 1.0, 0.0


@inlined
def _weigh(batch: Batch, count: int, variables: Variables, k: int) -> None:
    """How far the arithmetic, and the rounding of the inputs, may have moved what is left of column k."""
    sums, work, width = batch.sums, batch.work, len(batch.shift)
    error, blur, shared = work[0, _ERROR], work[0, _BLUR], work[0, _SHARED]
    first = 0 if variables.places[0] >= 0 else 1
    for b in range(count):
        error[b], blur[b] = work[0, 8 + k, b], work[0, 8 + width + k, b]
    for i in range(first, k):
        coef, noise, own = sums[0, entry(k, i)], work[0, 8 + i], work[0, 8 + width + i]
        for b in range(count):
            error[b] += coef[b] * coef[b] * noise[b]
            blur[b] += abs(coef[b]) * own[b]
    for powers in variables.powers:
        for b in range(count):
            shared[b] = powers[k] * variables.rounding[k] * work[0, 8 + 2 * width + k, b]
            for i in range(first, k):
                shared[b] -= sums[0, entry(k, i), b] * powers[i] * variables.rounding[i] * work[0, 8 + 2 * width + i, b]
            blur[b] += abs(shared[b])


@inlined
def _judge(batch: Batch, count: int, variables: Variables, answers: Answers, k: int) -> None:
    """The inverse of what is left of column k, or zero where that column is aliased."""
    _weigh(batch, count, variables, k)
    sums, work, rows = batch.sums, batch.work, batch.rows
    left, left_low, inverse, low = sums[0, entry(k, k)], sums[1, entry(k, k)], work[0, _INVERSE], work[1, _INVERSE]
    error, blur, rank, worst = work[0, _ERROR], work[0, _BLUR], work[0, _RANK], work[0, _WORST]
    for b in range(count):
        inverse[b], low[b] = divide(1.0, 0.0, left[b], left_low[b])
    for b in range(count):
        if rank[b] < rows[b] and left[b] > error[b] + (ROUNDINGS * blur[b]) ** 2:
            rank[b], worst[b] = rank[b] + 1, max(worst[b], error[b] * inverse[b])
            continue
        inverse[b] = low[b] = 0.0
        if len(answers.probe):
            tolerance = max(1e10 * blur[b] / math.sqrt(sums[0, 0, b]), 1e-130) / (1 + math.cos(k * k) / 2)
            probe = answers.probe[batch.row_of_answer[b]]
            probe[variables.places[k]] += 1 / tolerance
            for i in range(0 if variables.places[0] >= 0 else 1, k):
                probe[variables.places[i]] -= sums[0, entry(k, i), b] / tolerance


@inlined
def _answer(batch: Batch, count: int, variables: Variables, answers: Answers) -> None:
    sums, work, places, width = batch.sums, batch.work, variables.places, len(batch.shift)
    target, origin = width - 1, width
    for b in range(count):
        row, rank, rss = batch.row_of_answer[b], work[0, _RANK, b], sums[0, entry(target, target), b]
        error, worst, freedom = work[0, _ERROR, b], work[0, _WORST, b], batch.n[b] - rank
        if rss <= error or rank == batch.rows[b]:
            rss = 0.0
        elif rss > (ROUNDINGS * work[0, _BLUR, b]) ** 2:  # otherwise the residuals are only the rounding of the inputs
            worst = max(worst, error / rss)
        too_few = batch.rows[b] < work[1, _RANK, b]
        variance, known = rss / freedom if freedom > 0 else np.nan, np.nan if too_few else 1.0
        for i in range(1, target):
            unit = work[0, 8 + 3 * width + i, b]
            answers.coef[row, places[i]] = known * sums[0, entry(target, i), b] if unit == unit else np.nan
            answers.std_error[row, places[i]] = known * math.sqrt(variance * unit)
        if places[0] >= 0:
            answers.coef[row, places[0]] = -known * sums[0, entry(origin, target), b]
            answers.std_error[row, places[0]] = known * math.sqrt(variance * abs(sums[0, entry(origin, origin), b]))
        if len(answers.centre):
            centre = batch.shift[target, b] + sums[0, entry(target, 0), b] if places[0] >= 0 else 0.0
            answers.centre[row] = known * centre
        own = answers.statistics
        own[row, N], own[row, RANK], own[row, PRESENT] = batch.n[b], rank, work[1, _RANK, b]
        own[row, RSS], own[row, ESS], own[row, ERROR] = known * rss, work[0, _ESS, b], 0.0 if too_few else worst
