"""Least squares in exact rational arithmetic: the truth that tests compare with.

Inputs are taken as float64, and nothing is rounded after that but square roots, to 100 bits.
"""

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np

MOST_DIGITS = 17.0


class Solution(NamedTuple):
    """Fractions, the intercept first. Without residual freedom the standard errors are NaN."""

    coef: list
    std_error: list
    rss: Fraction
    df_residual: int
    inverse: list  # of X'WX, as a list of rows


def least_squares(X, y, *, intercept=True, weights=None):
    """Fit a design of full rank. Weights are precisions: a row of weight zero is not counted."""
    columns = np.column_stack([np.ones(len(y))] * intercept + [X, y])
    swept = gram(columns, weights)
    terms = range(len(swept) - 1)
    for term in terms:
        _sweep(swept, term)
    rss = swept[-1][-1]
    df = (len(y) if weights is None else int(np.count_nonzero(weights))) - len(terms)
    std_error = [sqrt(swept[j][j] * rss / df) if df else math.nan for j in terms]
    return Solution([swept[j][-1] for j in terms], std_error, rss, df, [swept[j][:-1] for j in terms])


def gram(columns, weights=None):
    """The weighted sums of products of a matrix's columns, as rows of fractions.

    Each column is cut into integers so short that float64 multiplies and sums them without rounding.
    """
    bits = (53 - len(columns).bit_length()) // (2 if weights is None else 3)
    cuts = [_cut(column, bits) for column in np.transpose(columns)]
    pieces = np.array([piece for cut in cuts for piece in cut.pieces])
    owners = [(j, shift) for j, cut in enumerate(cuts) for shift in cut.shifts]
    place = np.array([[(j == owner) << shift for owner, shift in owners] for j in range(len(cuts))], dtype=object)
    weight = _Cut([1.0], [0], Fraction(1)) if weights is None else _cut(weights, bits)
    sums = sum(
        ((pieces * piece) @ pieces.T).astype(np.int64).astype(object) << shift
        for piece, shift in zip(weight.pieces, weight.shifts, strict=True)
    )
    whole = place @ sums @ place.T
    return [[whole[i, j] * a.unit * b.unit * weight.unit for j, b in enumerate(cuts)] for i, a in enumerate(cuts)]


def correct_digits(computed, truth, scale=0):
    """The fewest correct significant digits among `computed`, from 0 to 17.

    Each error is measured against the larger of the true value and `scale`, and against one where both are zero.
    `truth` may hold fractions, floats or decimal strings.
    """
    computed, truth = np.atleast_1d(computed), np.atleast_1d(np.array(truth, dtype=object))
    assert computed.shape == truth.shape, f"expected shape {truth.shape}, got {computed.shape}"
    worst = Fraction(0)
    for value, true, floor in np.broadcast(computed, truth, np.array(scale, dtype=object)):
        if not math.isfinite(value):
            return 0.0
        size = max(abs(Fraction(true)), Fraction(floor)) or 1
        worst = max(worst, abs(Fraction(value) - Fraction(true)) / size)
    return abs(math.log10(min(max(worst, 10**-MOST_DIGITS), 1)))


def sqrt(value):
    """The square root of a fraction of any size; math.sqrt would overflow on a variance of 1e400."""
    return Fraction(math.isqrt(value.numerator * value.denominator << 200), value.denominator << 100)


class _Cut(NamedTuple):
    """A column as unit * sum(piece * 2**shift), where every piece holds short integers."""

    pieces: list
    shifts: list
    unit: Fraction


def _cut(column, bits):
    rest, pieces, exponents = np.array(column, dtype=np.float64), [], []
    assert np.isfinite(rest).all(), "exact arithmetic needs finite values"
    while not pieces or rest.any():
        exponents.append(math.frexp(np.abs(rest).max())[1] - bits)
        pieces.append(np.trunc(np.ldexp(rest, -exponents[-1])))
        rest -= np.ldexp(pieces[-1], exponents[-1])
    return _Cut(pieces, [exponent - exponents[-1] for exponent in exponents], Fraction(2) ** exponents[-1])


def _sweep(matrix, k):
    """One Gauss-Jordan step in place. A column that depends on those before it raises ZeroDivisionError."""
    pivot, matrix[k][k] = matrix[k][k], 1
    matrix[k] = [value / pivot for value in matrix[k]]
    for i, row in enumerate(matrix):
        if i != k:
            factor, row[k] = row[k], 0
            matrix[i] = [value - factor * other for value, other in zip(row, matrix[k], strict=True)]
