"""Recursive least squares, which keeps the inverse Gram matrix as Bierman's factors U D U*.

D stays positive whatever the rounding, so the filter cannot blow up as the plain recursion does.
"""

from typing import Any

import numpy as np

from leastwise.errors import OptionError
from leastwise.numerics.extended import Floats
from leastwise.numerics.jit import kernel
from leastwise.numerics.simd import LANES, address, dot
from leastwise.signal.adaptive.interface import AdaptiveFilter, aligned
from leastwise.signal.adaptive.levels import (
    COUNT,
    FIRST_REFERENCE,
    IMPLAUSIBLE,
    PEAK,
    TINY,
    follow,
    inlined,
    square,
    unexplained,
)
from leastwise.signal.adaptive.shear import shear
from leastwise.signal.inputs import Samples, positive

_PRIOR = 0.01  # in squares of one sample of the reference
_OUTGROWN, _NEGLIGIBLE = 1e4, 1e14  # a sample's square over the prior


class RLS(AdaptiveFilter):
    """The least-squares filter of the samples so far, each weighted by `forgetting` to the power of its age.

    With forgetting=1 the weights are the ridge fit whose penalty is `regularisation`. By default that is
    a hundredth of a loud sample's square. Forgetting pauses for what the reference no longer excites.

    >>> import leastwise as lw
    >>> adaptive = lw.signal.RLS(1, regularisation=1)
    >>> _ = adaptive.process([3, 6], [1, 2])
    >>> adaptive.weights.round(9).tolist()
    [2.5]
    """

    _MOST_WEIGHTS = 2048
    _OPTIONS = ("forgetting", "regularisation")

    def __init__(self, taps: int, forgetting: float = 1.0, *, regularisation: float | None = None) -> None:
        self.forgetting = positive(forgetting, "forgetting")
        if not 0.5 <= self.forgetting <= 1:
            raise OptionError(
                f"forgetting={forgetting:g} must lie from 0.5 to 1. For a memory of m samples, give 1 - 1/m."
            )
        self.regularisation = None if regularisation is None else positive(regularisation, "regularisation")
        super().__init__(taps)

    def _start(self, references: int) -> None:
        super()._start(references)
        size = self._weights.size
        width = (-(-size // LANES) | 1) * LANES  # an odd number of vectors spreads the rows over the cache
        self._factor: Samples = aligned(size + 3, width)  # a row for each column of U, then three to work in
        np.fill_diagonal(self._factor[:size], 1.0)
        self._diagonal = np.full(size, 1 / self.regularisation if self.regularisation else 0.0)
        self._priors = np.full(references, np.inf if self.regularisation else 0.0)

    def _make_complex(self) -> None:
        super()._make_complex()
        self._factor = self._factor.astype(np.complex128)

    def _run(self, primary: Samples, history: Samples, estimate: Samples) -> None:
        state = (self._weights.reshape(-1), self._factor, self._diagonal, self._priors, self._levels)
        for start, stop in self._pieces(len(primary), self._factor.size):
            _recurse(primary, history, start, stop, self.forgetting, not self.regularisation, *state, estimate)


@inlined
def _observe(factor: Samples, diagonal: Floats, weights: Samples, error: Any) -> None:
    """Take in the row of the design that lies after U in `factor`, given its error under the present weights."""
    size, real = len(weights), factor.itemsize == 8
    row, seen, gain = size, size + 1, size + 2
    base, step = address(factor), factor.strides[0]
    for j in range(size):
        total = factor.dtype.type(0)
        if real:
            total += dot((base + j * step, base + row * step, j // LANES + 1))
        else:
            for i in range(j + 1):
                total += factor[j, i] * factor[row, i]
        factor[seen, j], factor[gain, j] = total, 0
    variance = shrink = 1.0
    for j in range(size):
        own = factor[seen, j]
        back, forth, before = -own * shrink, diagonal[j] * own.conjugate(), variance
        variance += diagonal[j] * square(own)
        shrink = 1 / variance
        diagonal[j] *= before * shrink
        if real:
            shear(back.real, forth.real, (base + j * step, base + gain * step, j // LANES + 1))
        else:
            for i in range(j + 1):
                old = factor[j, i]
                factor[j, i] += back * factor[gain, i]
                factor[gain, i] += forth * old
    for j in range(size):
        weights[j] += factor[gain, j] * (error * shrink)


@inlined
def _raise_prior(
    factor: Samples, diagonal: Floats, weights: Samples, first: int, taps: int, old: float, new: float
) -> None:
    """Raise the ridge penalty on one reference's taps, which has proved louder than it seemed."""
    size = len(weights)
    for j in range(first, first + taps):
        if new > _PRIOR * _NEGLIGIBLE * old:  # what was learnt is below the rounding of what is to come
            for i in range(size):
                factor[i, j] = factor[j, i] = 0
            factor[j, j], diagonal[j], weights[j] = 1, 1 / new, 0
        else:
            for i in range(size):
                factor[size, i] = (new - old) ** 0.5 * (i == j)
            _observe(factor, diagonal, weights, -factor[size, j] * weights[j])


@kernel
def _recurse(
    primary: Samples,
    history: Samples,
    start: int,
    stop: int,
    forgetting: float,
    guarded: bool,
    weights: Samples,
    factor: Samples,
    diagonal: Floats,
    priors: Floats,
    levels: Floats,
    estimate: Samples,
) -> None:
    size, references, growth = len(weights), len(history), 1 / forgetting
    taps = size // references
    for n in range(start, stop):
        for c in range(references):
            loud = square(history[c, n + taps - 1])
            if loud > _OUTGROWN * priors[c] + TINY:
                _raise_prior(factor, diagonal, weights, c * taps, taps, priors[c], _PRIOR * loud)
                priors[c] = _PRIOR * loud
        guess, heard = weights.dtype.type(0), False
        for c in range(references):
            for k in range(taps):
                value = factor[size, np.uint64(c * taps + k)] = history[c, np.uint64(n + k)]
                guess += weights[np.uint64(c * taps + k)] * value
                heard |= value != 0
        levels[PEAK] = max(levels[PEAK], square(primary[n]))
        estimate[n] = 0 if guarded and square(guess) > IMPLAUSIBLE * levels[PEAK] else guess
        if not heard:
            continue
        if forgetting < 1:
            follow(levels, primary[n], primary[n] - estimate[n], history, n + taps - 1)
            # Forget no further than knowing only the signals' levels, or a tone would wind D up without end.
            least = size * unexplained(levels) + _PRIOR / levels[COUNT]
            for c in range(references):
                level = levels[FIRST_REFERENCE + c]
                most = forgetting / (least * level) if level > TINY else 0.0
                for k in range(taps):
                    j = np.uint64(c * taps + k)
                    diagonal[j] *= growth if diagonal[j] < most else 1.0
        _observe(factor, diagonal, weights, primary[n] - guess)
