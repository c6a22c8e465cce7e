"""The one factorisation: regress each column of a Gram matrix on the columns before it.

The result is W G W' = D with W unit lower triangular. A row of W holds minus a column's regression
coefficients and D what is left of its sum of squares. So the rows of the predictors whiten them, the
rows of aliased columns span the null space, and the rows of the targets are the least-squares fits.
"""

import math
from typing import NamedTuple

import numpy as np

from leastwise.numerics.extended import (
    EXTENDED_ROUNDING,
    ROUNDING,
    ROW_SECONDS,
    ZERO,
    Floats,
    Indices,
    add_multiple,
    add_product,
    divide,
)
from leastwise.numerics.jit import kernel, run_kernel

# A column is aliased if what is left of it is within this many roundings of the columns that explain it.
# It covers a file written with fifteen digits.
ROUNDINGS = 12.0


class System(NamedTuple):
    """An extended Gram matrix whose leading block may be diagonal, with the targets last."""

    diagonal: Floats  # (2, leading)
    rows: Floats  # (2, rest, leading + rest): every row after the leading block
    targets: int
    constant: int  # the position of the column of ones, or -1
    most_rank: int  # the number of rows behind the matrix
    about: Floats  # a column for each of the matrix's, and the rows named below


SHIFT = 0  # what was subtracted from the column
NOISE = 1  # entry (i, j) is good to sqrt(noise[i] * noise[j])
SQUARES = 2  # the diagonal
SIZE = 3  # the uncentred norm
BLUR = 4  # that, times the relative rounding of the column's inputs
VARIATION = 5  # the sum of squares about the mean or, without a constant, about zero
# Any further row is for an input that several columns are powers or products of: how far its rounding moves each one's
# mean, times the norm of the constant. Those moves are not independent, so they are added with their signs.
SHARED = 6


class Factorisation(NamedTuple):
    """The rows of W after the leading block."""

    rows: Floats  # extended W below the diagonal; on and above it, sums of products of what is left
    results: Floats  # the rows named below
    state: Indices
    noise: Floats  # the system's, plus the factorisation's own

    def null_space(self) -> Floats:
        """A row for each aliased column."""
        _, count, size = self.rows.shape
        aliased = np.flatnonzero(self.state != NEEDED)
        own = size - count + aliased[:, None]
        return np.where(np.arange(size) < own, self.rows[0, aliased], np.arange(size) == own)


LEFT = 0  # D
ERROR = 1  # how far off the arithmetic may have put D
OFFSET = 2  # the constant's entry in W, as it would be for unshifted columns

NEEDED, ALIASED, DOUBTFUL = range(3)  # the last is aliased only because the arithmetic cannot tell


def factorise(system: System) -> Factorisation:
    """Factor in extended precision, in place."""
    rows, about, leading = system.rows, system.about, system.diagonal.shape[1]
    count = rows.shape[1]
    if leading:
        run_kernel(_absorb, 2 * ROW_SECONDS * leading * count, system.diagonal, rows)
    results, state, noise = np.zeros((3, count)), np.zeros(count, np.int64), np.zeros(leading + count)
    limits = (count - system.targets, system.most_rank - leading, system.constant)
    step = max(1, 2 * 10**8 // rows.size)  # return to Python often enough for Ctrl-C
    for start in range(0, count, step):
        run_kernel(
            _eliminate,
            3 * ROW_SECONDS * count * (count + leading),
            rows,
            start,
            min(count, start + step),
            *limits,
            about,
            noise,
            results,
            state,
        )
    return Factorisation(rows, results, state, noise)


def factorise_quickly(system: System) -> Factorisation | None:
    """The same through LAPACK in float64, for large systems; None unless every predictor is clearly needed."""
    from scipy.linalg import lapack

    leading, count = system.diagonal.shape[1], system.rows.shape[1]
    p = count - system.targets
    if leading + p > system.most_rank:
        return None
    head = system.rows[0, :, :leading] / system.diagonal[0]
    gram = system.rows[0, :, leading:] - head @ system.rows[0, :, :leading].T if leading else system.rows[0]
    lower, failed = lapack.dpotrf(gram[:p, :p].T, lower=False, clean=True)
    if failed:
        return None
    lower, roots = lower.T, lower.diagonal().copy()
    inverse = lapack.dtrtri(lower.T, lower=False)[0].T
    effects = inverse @ gram[:p, p:]
    rows = np.zeros(system.rows.shape)
    square = rows[0, :, leading:]
    np.multiply(inverse, roots[:, None], out=square[:p, :p])
    square[p:, :p] = -effects.T @ inverse
    np.fill_diagonal(square, 1.0)
    rows[0, :, :leading] = -square @ head

    about, constant = system.about, system.constant
    noise = about[NOISE] + about[SQUARES] * ((2 + math.sqrt(count) / 4) * ROUNDING)
    error, blur = np.square(rows[0]) @ noise, np.abs(rows[0]) @ about[BLUR]
    blur += np.abs(rows[0] @ about[SHARED:].T).sum(axis=1)
    offset = rows[0, :, constant] - rows[0] @ about[SHIFT] if constant >= 0 else np.zeros(count)
    square[:p, p:], square[p:, p:] = effects * roots[:, None], np.triu(gram[p:, p:] - effects.T @ effects)
    left = np.r_[roots**2, square.diagonal()[p:]]
    if (left <= error + (ROUNDINGS * blur) ** 2)[:p].any():
        return None
    return Factorisation(rows, np.array([left, error, offset]), np.full(count, NEEDED), noise)


@kernel
def _absorb(diagonal: Floats, rows: Floats) -> None:
    """Eliminate the leading diagonal block, skipping the zeros that it mostly meets."""
    leading, count = diagonal.shape[1], rows.shape[1]
    column = np.zeros((2, 1, leading + count))
    for k in range(leading):
        for j in range(count):
            column[0, 0, leading + j], column[1, 0, leading + j] = rows[0, j, k], rows[1, j, k]
        for j in range(count):
            if rows[0, j, k] != 0.0:
                by, by_low = divide(-rows[0, j, k], -rows[1, j, k], diagonal[0, k], diagonal[1, k])
                add_multiple(rows, j, column, ZERO, leading + j, leading + count, by, by_low)
                rows[0, j, k], rows[1, j, k] = by, by_low


@kernel
def _eliminate(
    rows: Floats,
    start: int,
    stop: int,
    predictors: int,
    most_rank: int,
    constant: int,
    about: Floats,
    noise: Floats,
    results: Floats,
    state: Indices,
) -> None:
    """Fill `noise`, and finish rows start to stop."""
    size = rows.shape[2]
    leading = size - rows.shape[1]
    for i in range(size):
        noise[i] = about[NOISE, i] + about[SQUARES, i] * (8 * math.sqrt(size - leading) * EXTENDED_ROUNDING)
    for j in range(start, stop):
        own, rank = leading + j, 0
        for i in range(leading, own):
            rows[0, j, i] = rows[1, j, i] = 0.0
        for k in range(min(j, predictors)):
            pivot = leading + k
            rank += state[k] == NEEDED
            if state[k] == NEEDED and rows[0, k, own] != 0.0:
                by, by_low = divide(-rows[0, k, own], -rows[1, k, own], rows[0, k, pivot], rows[1, k, pivot])
                add_multiple(rows, j, rows, k, own, size, by, by_low)
                add_multiple(rows, j, rows, k, ZERO, pivot, by, by_low)
                rows[0, j, pivot], rows[1, j, pivot] = by, by_low
        error, blur, offset, offset_low = noise[own], about[BLUR, own], -about[SHIFT, own], 0.0
        for i in range(own):
            weight = rows[0, j, i]
            error += weight * (weight * noise[i])
            blur += abs(weight) * about[BLUR, i]
            offset, offset_low = add_product(
                offset, offset_low, weight, rows[1, j, i], 1.0 if i == constant else -about[SHIFT, i], 0.0
            )
        for shared in range(SHARED, len(about)):
            move = about[shared, own]
            for i in range(own):
                move += rows[0, j, i] * about[shared, i]
            blur += abs(move)
        left = rows[0, j, own] if rank < most_rank else 0.0
        results[LEFT, j], results[ERROR, j], results[OFFSET, j] = left, error, 1.0 if own == constant else offset
        if j < predictors:
            if rank >= most_rank or left + error <= (ROUNDINGS * blur) ** 2:
                state[j] = ALIASED
            elif left <= error + (ROUNDINGS * blur) ** 2:
                state[j] = DOUBTFUL
