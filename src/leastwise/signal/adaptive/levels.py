"""The running levels of the signals, by which the default filters size their steps."""

from typing import Any

import numpy as np

from leastwise.numerics.extended import Floats
from leastwise.numerics.jit import F, inlined
from leastwise.signal.inputs import Samples

PEAK = 0  # the primary's largest square so far
PRESENT = 1  # the error's mean square over the last few samples
ERROR = 2  # the same, but slow to fall
WINDOW = 3  # the largest recent sum of squares over all taps
COUNT = 4  # this and the rest are sums that fade slowly: of ones,
PRIMARY = 5  # of the primary's squares,
ESTIMATE = 6  # of the estimate's,
FIRST_REFERENCE = 7  # and of each reference's

FADE = 1 - 2.0**-16
TINY = 1e-280  # keeps divisors above zero, and fading sums clear of the slow subnormal numbers

# An estimate of over twice the primary's peak is no part of it. It comes from weights that were
# fitted to noise while the reference was faint.
IMPLAUSIBLE = 4.0

_PATIENCE = 8  # samples for each weight, during which all of the primary may yet prove to be noise
_RISE, _FALL = 1 / 32, 1 / 512  # a step that grew in every lull of the wanted signal would modulate it


def vectorised(function: F) -> F:
    """Sums may be reordered, so they run in vectors. The order depends on the taps alone, never on the chunking."""
    return inlined(function, "reassoc", "contract")


@vectorised
def square(value: Any) -> Any:
    return value.real * value.real + value.imag * value.imag


@vectorised
def follow(levels: Floats, primary: Any, error: Any, history: Samples, newest: int, references: int) -> None:
    """Take in a sample. Callers skip those whose taps are all silent, which say nothing about the levels."""
    levels[PRESENT] = present = (1 - _RISE) * levels[PRESENT] + (_RISE * square(error) + TINY)
    levels[ERROR] = max(present, (1 - _FALL) * levels[ERROR])
    levels[COUNT] = FADE * levels[COUNT] + 1
    levels[PRIMARY] = FADE * levels[PRIMARY] + square(primary) + TINY
    levels[ESTIMATE] = FADE * levels[ESTIMATE] + square(primary - error) + TINY
    for c in range(references):
        level = levels[FIRST_REFERENCE + c]
        levels[FIRST_REFERENCE + c] = (FADE * level if level > TINY else 0.0) + square(history[c, np.uint64(newest)])


@inlined
def noise_level(levels: Floats, novelty: float) -> float:
    """How much of the primary's sum of squares may be noise. The less there is, the smaller a step must be.

    `novelty` is the share of the references' energy that the taps hold: about the weights over the samples heard.
    """
    unproven = levels[PRIMARY] * (_PATIENCE * novelty)
    return min(levels[ESTIMATE] + unproven, levels[PRIMARY]) + TINY
