"""Reads least-squares fits off a factorisation, and judges how many of their digits are right.

These are loops in kernels because, for a small fit, the calls into NumPy would cost more than all the rest.
"""

import math

import numpy as np
from numpy.typing import NDArray

from leastwise.numerics.extended import ROUNDING, Floats, Indices, add
from leastwise.numerics.factor import BLUR, ERROR, LEFT, NEEDED, NOISE, OFFSET, SHIFT, SIZE, SQUARES, VARIATION
from leastwise.numerics.jit import kernel

SMALLEST, LARGEST = 1e-120, 1e120  # beyond these, squares or their low parts leave the range of float64


@kernel
def describe_columns(
    sums: Floats, shift: Floats, noise: Floats, columns: Indices, rounding: Floats, centred: bool, about: Floats
) -> int:
    """Fill `System.about`, given the squares of the sparse columns. Returns a column that is out of range, or -1."""
    weight = sums[0, 0, 0]
    for i in range(len(columns)):
        j = columns[i]
        if j < len(shift):
            about[SHIFT, i], about[SQUARES, i] = shift[j], sums[0, j, j]
        total, squares = sums[0, j, 0], about[SQUARES, i]
        size = math.sqrt(squares / weight) + abs(about[SHIFT, i])
        if not size <= LARGEST or (size < SMALLEST and (total != 0 or about[SHIFT, i] != 0)):
            return i
        about[NOISE, i], about[SIZE, i] = noise[j], size * math.sqrt(weight)
        about[BLUR, i] = about[SIZE, i] * rounding[i]
        about[VARIATION, i] = squares - total * (total / weight) if centred else squares
    return -1


@kernel
def whiten(
    rows: Floats,
    results: Floats,
    state: Indices,
    noise: Floats,
    order: Indices,
    root: Floats,
    effects: Floats,
    pivots: Indices,
    offset: Floats,
    aliased: NDArray[np.bool_],
    intercept: bool,
    unit_errors: Floats,
) -> float:
    """Scale the needed rows of W into the columns of `root`, whose rows are in the model's order.

    `unit_errors` gets each row's norm, for unshifted columns. Returns the sum of the squares of `root`, each
    scaled by its column's noise.
    """
    count, size = rows.shape[1], rows.shape[2]
    leading, targets = size - count, effects.shape[1]
    rank, trace, offsets = 0, 0.0, 0.0
    for term in range(len(aliased)):
        aliased[term] = True
    for j in range(count - targets):
        if state[j] == NEEDED:
            scale = 1 / math.sqrt(results[LEFT, j])
            for i in range(leading + j + 1):
                entry = root[order[i], rank] = (rows[0, j, i] if i < leading + j else 1.0) * scale
                unit_errors[order[i]] += entry * entry
                trace += entry * (entry * noise[i])
            for target in range(targets):
                effects[rank, target] = rows[0, j, size - targets + target] * scale
            pivots[rank], offset[rank] = order[leading + j], results[OFFSET, j] * scale
            aliased[pivots[rank]] = False
            offsets += offset[rank] ** 2
            rank += 1
    for term in range(len(aliased)):
        unit_errors[term] = math.sqrt(offsets if intercept and term == 0 else unit_errors[term])
    return trace


@kernel
def read_targets(
    rows: Floats,
    results: Floats,
    effects: Floats,
    about: Floats,
    order: Indices,
    intercept: bool,
    aliased: NDArray[np.bool_],
    unit_errors: Floats,
    conditioning: float,
    freedom: int,
    final: bool,
    coefs: Floats,
    sums: Floats,
) -> tuple[float, bool]:
    """Fill `coefs` (as reported, then extended for the shifted columns) and `sums` (RSS, negligible RSS, ESS).

    With `final`, the arithmetic is the best there is, and what it cannot tell from zero is zero. Returns
    the largest relative error, and whether an RSS was called zero that may not be negligible.
    """
    count, size, targets = rows.shape[1], rows.shape[2], coefs.shape[2]
    worst, unresolved = conditioning, False
    for t in range(targets):
        j, own = count - targets + t, size - targets + t
        rss, doubt, reach = results[LEFT, j], results[ERROR, j], about[SIZE, own]
        zero = rss <= doubt
        # A coefficient is off by at most its unit error times this.
        slack = math.sqrt(doubt) * math.sqrt(conditioning)
        signal = math.inf
        for i in range(size - targets):
            term = order[i]
            high, low = -rows[0, j, i], -rows[1, j, i]
            coef, constant = high, intercept and term == 0
            reach += abs(high) * about[SIZE, i]
            if constant:
                coef = -results[OFFSET, j]
                high, low = add(high, low, about[SHIFT, own], 0.0)
            if zero and abs(coef) <= unit_errors[term] * slack:
                coef = 0.0
                if not constant:
                    high = low = 0.0
            if not aliased[term]:
                signal = min(signal, abs(coef) / unit_errors[term])
                coefs[0, term, t], coefs[1, term, t], coefs[2, term, t] = coef + 0.0, high, low
        if doubt > 0:
            signal = max(signal, math.sqrt(max(rss, doubt) / max(freedom, 1)))
            worst = max(worst, max(slack / signal, (0.0 if final else 1.0) if zero else doubt / rss))
        # Where it can be, a sum of squares: TSS - RSS would cancel for a weak fit.
        if size > count:
            sums[2, t] = max(about[VARIATION, own] - (0.0 if zero else rss), 0.0)
        else:
            for k in range(int(intercept), len(effects)):
                sums[2, t] += effects[k, t] ** 2
        if zero:
            sums[1, t] = (2 * ROUNDING * reach) ** 2
            unresolved |= abs(rss) > sums[1, t]
        else:
            sums[0, t] = rss
    return worst, unresolved
