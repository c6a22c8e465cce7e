"""LMS and NLMS: a step down the gradient of each sample's squared error."""

from typing import Any

import numpy as np

from leastwise.errors import OptionError
from leastwise.numerics.extended import Floats
from leastwise.numerics.jit import inlined, kernel
from leastwise.numerics.simd import address
from leastwise.signal.adaptive.interface import AdaptiveFilter
from leastwise.signal.adaptive.levels import (
    COUNT,
    ERROR,
    ESTIMATE,
    FADE,
    FIRST_REFERENCE,
    IMPLAUSIBLE,
    PEAK,
    PRESENT,
    PRIMARY,
    TINY,
    WINDOW,
    follow,
    noise_level,
    square,
    vectorised,
)
from leastwise.signal.adaptive.vectors import STRIDE, step_and_dot
from leastwise.signal.inputs import Samples, positive

_FIXED, _BY_PEAK, _NORMALISED, _BY_LEVELS = range(4)  # how the step is set
_DIVERGED = 1e4  # the estimate's square over the primary's largest
_LEAST_STEP = 0.02  # as a share of the full one. With less, a faint hum would drift away from the weights.
_WAKING = 0.9  # the share of all a reference's energy that the taps hold when it has just become loud
_PEAK_FADE = 1 - 1 / 64  # of the primary's peak, meanwhile
# So few weights learn a slow tone's phase only as it crosses zero, which cautious steps forbid. So they drop their
# caution once the estimate is this share of the primary.
_FEW, _LOUD = 4, 1 / 4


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
        super().__init__(taps, guarded=step is None)

    def _run(self, primary: Samples, history: Samples, estimate: Samples) -> None:
        rule, step = (_BY_PEAK, 0.2) if self.step is None else (_FIXED, self.step)
        weights, levels = self._weights.copy(), self._levels.copy()  # a failure leaves the filter as it was
        for start, stop in self._pieces(len(primary), weights.size):
            state = weights, self._intercept, self._offsets.intercept_rate, levels
            if (failed := _descend(primary, history, start, stop, self.n, rule, step, 0.0, *state, estimate)) >= 0:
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
    >>> adaptive = lw.signal.NLMS(2)
    >>> _ = adaptive.process([4, -2, 0] * 200, [2, -1, 0] * 200)
    >>> adaptive.weights[0].round(6).item()
    2.0
    """

    _OPTIONS = ("step", "regularisation")

    def __init__(self, taps: int, step: float = 0.2, *, regularisation: float | None = None) -> None:
        self.step = positive(step, "step")
        if self.step >= 2:
            raise OptionError(f"NLMS diverges with step={step:g}. Keep it below 2; step=0.2 is safe.")
        self.regularisation = None if regularisation is None else positive(regularisation, "regularisation")
        super().__init__(taps, guarded=regularisation is None)

    def _run(self, primary: Samples, history: Samples, estimate: Samples) -> None:
        rule, floor = _NORMALISED if self.regularisation else _BY_LEVELS, self.regularisation or 0.0
        for start, stop in self._pieces(len(primary), self._weights.size):
            state = self._weights, self._intercept, self._offsets.intercept_rate, self._levels
            _descend(primary, history, start, stop, self.n, rule, self.step, floor, *state, estimate)


@vectorised
def _respond(weights: Samples, history: Samples, c: int, before: int, n: int, owed: Samples, last: bool) -> Any:
    """Make the step that is owed from sample `before`, and give this reference's part of the estimate at `n`.

    At the `last`, only the step counts, and `before` is `n`. The vector instruction takes it to be the sample before.
    """
    total, by, taps = weights.dtype.type(0), owed[c], weights.shape[1]
    strides = taps // STRIDE if weights.itemsize == 8 and not last else 0  # of real numbers
    own, samples = address(weights) + c * weights.strides[0], address(history) + c * history.strides[0]
    total += step_and_dot((own, address(owed) + 8 * c, samples + 8 * before, samples + 8 * n, strides))
    for rest in range(taps - strides * STRIDE):
        k = np.uint64(strides * STRIDE + rest)  # unsigned, or the test for a negative index prevents vectors
        weight = weights[c, k] + by * history[c, np.uint64(before) + k].conjugate()
        total += weight * history[c, np.uint64(n) + k]
        weights[c, k] = weight
    return total


@inlined
def _anchor(sums: Floats, history: Samples, n: int, phase: int) -> None:
    """Split the taps' sum of squares where the count of samples was last a multiple of the taps.

    Column p gets what is left of the older part at phase p, and the last column the newer part. So the sum
    slides without a subtraction, which would leave a faint stretch with the rounding of a loud one.
    """
    taps = sums.shape[1] - 1
    for c in range(len(sums)):
        older = newer = 0.0
        for p in range(taps - 1, phase - 1, -1):
            sums[c, p] = older
            if p > phase:
                older += square(history[c, np.uint64(n + p - phase - 1)])
        for k in range(taps - 1 - phase, taps - 1):
            newer += square(history[c, n + k])
        sums[c, taps] = newer


@kernel
def _descend(
    primary: Samples,
    history: Samples,
    start: int,
    stop: int,
    seen: int,
    rule: int,
    step: float,
    regularisation: float,
    weights: Samples,
    intercept: Samples,
    intercept_rate: float,
    levels: Floats,
    estimate: Samples,
) -> int:
    """Returns the sample at which a fixed step diverged, or -1."""
    references, taps = weights.shape
    owed = np.zeros(references, weights.dtype)  # a step shares its pass over the weights with the next estimate
    work = (owed, np.empty((references, taps + 1)), np.zeros(references), intercept, intercept_rate)
    job = (start, stop, (seen + start) % taps, rule, step, regularisation)
    if references == 1:  # with that a constant, the loops over references vanish
        return _steps(np.int64(1), primary, history, job, weights, levels, estimate, work)
    return _steps(references, primary, history, job, weights, levels, estimate, work)


@inlined
def _steps(
    references: Any,
    primary: Samples,
    history: Samples,
    job: Any,
    weights: Samples,
    levels: Floats,
    estimate: Samples,
    work: Any,
) -> int:
    (start, stop, phase, rule, step, regularisation), (owed, sums, rates, intercept, intercept_rate) = job, work
    taps, guarded = weights.shape[1], rule in (_BY_PEAK, _BY_LEVELS)
    for n in range(start, stop + 1):
        # The step is sized first, without this sample's error, so that its divisions run beside the sums.
        energy = relative = 0.0  # in the taps; the second as a share of each reference's level
        if n < stop and (n == start or phase == 0):
            _anchor(sums, history, n, phase)
        for c in range(references if n < stop else 0):
            newest = square(history[c, np.uint64(n + taps - 1)])
            sums[c, taps] += newest
            own, level = sums[c, phase] + sums[c, taps], levels[FIRST_REFERENCE + c] * FADE + newest
            rates[c] = 1 / level if level > TINY else 0.0
            energy, relative = energy + own, relative + own * rates[c]
        noise, recent = noise_level(levels, relative), levels[ERROR]
        if weights.size <= _FEW and levels[ESTIMATE] > _LOUD * levels[PRIMARY]:
            noise, recent = levels[PRIMARY] + TINY, levels[PRESENT]
        if rule == _BY_LEVELS:
            unexplained = min(recent / noise, 1 / (_LEAST_STEP * (levels[COUNT] + 1)))
            size = step / (relative + weights.size * unexplained + TINY)
        elif rule == _NORMALISED:
            size = step / (energy + regularisation)
        else:
            levels[WINDOW] = max(levels[WINDOW] * FADE, energy) if energy else levels[WINDOW]
            share = max(noise / (levels[PRIMARY] + TINY), _LEAST_STEP)
            size = step if rule == _FIXED else step * share / (levels[WINDOW] + TINY)
        phase = phase + 1 if phase + 1 < taps else 0

        guess = weights.dtype.type(0)
        for c in range(references):
            guess += _respond(weights, history, c, max(n - 1, start), min(n, stop - 1), owed, n == stop)
        if n == stop:
            break
        # A voice's peak would hide weights that were fitted to it while the reference idled.
        waking = guarded and relative > _WAKING
        levels[PEAK] = max(levels[PEAK] * (_PEAK_FADE if waking else 1.0), square(primary[n]))
        if square(guess) > IMPLAUSIBLE * levels[PEAK]:
            if guarded:
                guess = weights.dtype.type(0)
                for k in range(weights.size):
                    weights[k // taps, k % taps] = 0
            elif rule == _FIXED and square(guess) > _DIVERGED * levels[PEAK]:
                return n
        estimate[n], error = guess, primary[n] - intercept[0] - guess
        for c in range(references):
            owed[c] = error * ((size * rates[c] if rule == _BY_LEVELS else size) if energy else 0.0)
        if intercept_rate:
            intercept[0] += intercept_rate * error + TINY
        if guarded and energy:
            follow(levels, error + guess, error, history, n + taps - 1, references)
    return -1
