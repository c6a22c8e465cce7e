"""Follows the signals' levels, so that the filters' defaults need no units."""

from typing import Any

import numpy as np

from leastwise.numerics.extended import Floats
from leastwise.numerics.jit import inlined
from leastwise.signal.inputs import Samples

PEAK = 0  # the primary's largest square so far
ERROR = 1  # the error's recent mean square
WINDOW = 2  # the largest recent sum of squares over all taps
COUNT = 3  # this and the rest are sums that fade slowly: of ones,
PRIMARY = 4  # of the primary's squares,
FIRST_REFERENCE = 5  # and of each reference's

FADE = 1 - 2.0**-16
TINY = 1e-280  # keeps divisors above zero, and fading sums clear of the slow subnormal numbers

# An estimate of over twice the primary's peak is no part of it. It comes from weights that were
# fitted to noise while the reference was faint.
IMPLAUSIBLE = 4.0


@inlined
def square(value: Any) -> Any:
    return value.real * value.real + value.imag * value.imag


@inlined
def follow(levels: Floats, primary: Any, error: Any, history: Samples, newest: int, references: int) -> None:
    """Take in a sample. Callers skip those whose taps are all silent, which say nothing about the levels."""
    levels[ERROR] += (square(error) + TINY - levels[ERROR]) / 32
    levels[COUNT] = FADE * levels[COUNT] + 1
    levels[PRIMARY] = FADE * levels[PRIMARY] + square(primary) + TINY
    for c in range(references):
        level = levels[FIRST_REFERENCE + c]
        levels[FIRST_REFERENCE + c] = (FADE * level if level > TINY else 0.0) + square(history[c, np.uint64(newest)])


@inlined
def unexplained(levels: Floats) -> float:
    """The error's recent mean square, in units of the primary's sum of squares."""
    return levels[ERROR] / (levels[PRIMARY] + TINY)
