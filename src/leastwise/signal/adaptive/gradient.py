"""LMS and NLMS: a step down the gradient of each sample's squared error."""

from typing import Any

import numpy as np

from leastwise.errors import OptionError
from leastwise.numerics.extended import Floats
from leastwise.numerics.jit import F, kernel
from leastwise.signal.adaptive.interface import AdaptiveFilter
from leastwise.signal.adaptive.levels import (
    FADE,
    FIRST_REFERENCE,
    IMPLAUSIBLE,
    PEAK,
    TINY,
    WINDOW,
    follow,
    inlined,
    square,
    unexplained,
)
from leastwise.signal.inputs import Samples, positive

_FIXED, _BY_PEAK, _NORMALISED, _BY_LEVELS = range(4)  # how the step is set
_DIVERGED = 1e4  # the estimate's square over the primary's largest


class LMS(AdaptiveFilter):
    """Least mean squares: weights += step * error * conj(reference).

    By default the step is a fifth of one over the largest recent sum of squares of the taps' samples.

    >>> import leastwise as lw
    >>> lw.signal.LMS(1, step=0.5).process([2, 2, 2], [1, 1, 1]).noise_estimate.tolist()
    [0.0, 1.0, 1.5]
    """

    _OPTIONS = ("step",)

    def __init__(self, taps: int, step: float | None = None) -> None:
        self.step = None if step is None else positive(step, "step")
        super().__init__(taps)

    def _run(self, primary: Samples, history: Samples, estimate: Samples) -> None:
        rule, step = (_BY_PEAK, 0.2) if self.step is None else (_FIXED, self.step)
        weights, levels = self._weights.copy(), self._levels.copy()  # a failure leaves the filter as it was
        for start, stop in self._pieces(len(primary), weights.size):
            if (failed := _descend(primary, history, start, stop, rule, step, 0.0, weights, levels, estimate)) >= 0:
                sums = np.cumsum(np.r_[0, square(history).sum(axis=0)])
                safe = 0.5 / max(levels[WINDOW], (sums[self.taps :] - sums[: -self.taps]).max())
                raise OptionError(
                    f"LMS diverged at sample {self.n + failed:,}: step={step:g} is too large for a reference this "
                    f"loud. step={safe:.2g} is safe. Or leave step out, and it follows the reference's level."
                )
        self._weights, self._levels = weights, levels


class NLMS(AdaptiveFilter):
    """Normalised LMS: weights += step * error * conj(reference) / (regularisation + the taps' sum of squares).

    By default the regularisation follows the recent error, so that a voice or a faint reference does not
    disturb the weights, and each reference is measured against its own level.

    >>> import leastwise as lw
    >>> lw.signal.NLMS(2).process([4, -2] * 200, [2, -1] * 200).cleaned[-1].round(6).item() + 0
    0.0
    """

    _OPTIONS = ("step", "regularisation")

    def __init__(self, taps: int, step: float = 0.2, *, regularisation: float | None = None) -> None:
        self.step = positive(step, "step")
        if self.step >= 2:
            raise OptionError(f"NLMS diverges with step={step:g}. Keep it below 2; step=0.2 is safe.")
        self.regularisation = None if regularisation is None else positive(regularisation, "regularisation")
        super().__init__(taps)

    def _run(self, primary: Samples, history: Samples, estimate: Samples) -> None:
        rule = (_NORMALISED if self.regularisation else _BY_LEVELS, self.step, self.regularisation or 0.0)
        for start, stop in self._pieces(len(primary), self._weights.size):
            _descend(primary, history, start, stop, *rule, self._weights, self._levels, estimate)


def _vectorised(function: F) -> F:
    """Sums may be reordered, so they run in vectors. The order depends on the taps alone, never on the chunking."""
    return inlined(function, "reassoc", "contract")


@_vectorised
def _respond(weights: Samples, history: Samples, c: int, before: int, n: int, by: Any) -> tuple[Any, float]:
    """Make the step that is owed from sample `before`; give this reference's estimate and sum of squares at `n`."""
    total, energy = weights.dtype.type(0), 0.0
    for k in range(weights.shape[1]):
        value = history[c, np.uint64(n + k)]  # unsigned, or the test for a negative index prevents vectors
        weight = weights[c, k] + by * history[c, np.uint64(before + k)].conjugate()
        weights[c, k] = weight
        total += weight * value
        energy += (value * value.conjugate()).real
    return total, energy


@kernel
def _descend(
    primary: Samples,
    history: Samples,
    start: int,
    stop: int,
    rule: int,
    step: float,
    regularisation: float,
    weights: Samples,
    levels: Floats,
    estimate: Samples,
) -> int:
    """Returns the sample at which a fixed step diverged, or -1."""
    references, taps = weights.shape
    owed = np.zeros(references, weights.dtype)  # a step shares its pass over the weights with the next estimate
    for n in range(start, stop + 1):
        guess, energy, relative, now = weights.dtype.type(0), 0.0, 0.0, min(n, stop - 1)
        for c in range(references):
            part, own = _respond(weights, history, c, max(n - 1, start), now, owed[c])
            guess, energy, owed[c] = guess + part, energy + own, 0
            relative += own * (1 / (levels[FIRST_REFERENCE + c] * FADE + square(history[c, now + taps - 1]) + TINY))
        if n == stop:
            break
        levels[PEAK] = max(levels[PEAK], square(primary[n]))
        if square(guess) > IMPLAUSIBLE * levels[PEAK]:
            if rule in (_BY_PEAK, _BY_LEVELS):
                guess = weights.dtype.type(0)
                for c, k in np.ndindex(references, taps):
                    weights[c, k] = 0
            elif rule == _FIXED and square(guess) > _DIVERGED * levels[PEAK]:
                return n
        estimate[n], error = guess, primary[n] - guess
        if energy == 0:
            continue
        if rule == _BY_LEVELS:
            follow(levels, primary[n], error, history, n + taps - 1)
            size = step / (relative + weights.size * unexplained(levels) + TINY)
        elif rule == _NORMALISED:
            size = step / (energy + regularisation)
        else:
            levels[WINDOW] = max(levels[WINDOW] * FADE, energy)
            size = step if rule == _FIXED else step / (levels[WINDOW] + TINY)
        for c in range(references):
            level = levels[FIRST_REFERENCE + c] if rule == _BY_LEVELS else 1.0
            if level > TINY:
                owed[c] = error * (1 / level) * size
    return -1
