"""Recursive least squares, which keeps the inverse Gram matrix as Bierman's factors U D U*.

D stays positive whatever the rounding, so the filter cannot blow up as the plain recursion does.
"""

from typing import Any

import numpy as np

from leastwise.errors import OptionError
from leastwise.numerics.extended import Floats
from leastwise.numerics.jit import inlined, inner, kernel
from leastwise.numerics.packing import aligned
from leastwise.numerics.simd import GROUP, LANES, address
from leastwise.signal.adaptive.interface import AdaptiveFilter
from leastwise.signal.adaptive.levels import (
    COUNT,
    FIRST_REFERENCE,
    IMPLAUSIBLE,
    PEAK,
    PRESENT,
    PRIMARY,
    TINY,
    follow,
    square,
)
from leastwise.signal.adaptive.vectors import dots, shears
from leastwise.signal.inputs import Samples, positive

_PADDING = 8  # of U's columns: whole vectors on any CPU, so that a pickled filter works on another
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
    _MIMICS = False
    _OPTIONS = ("forgetting", "regularisation")

    def __init__(self, taps: int, forgetting: float = 1.0, *, regularisation: float | None = None) -> None:
        self.forgetting = positive(forgetting, "forgetting")
        if not 0.5 <= self.forgetting <= 1:
            raise OptionError(
                f"forgetting={forgetting:g} must lie from 0.5 to 1. For a memory of m samples, give 1 - 1/m."
            )
        self.regularisation = None if regularisation is None else positive(regularisation, "regularisation")
        super().__init__(taps, guarded=regularisation is None)

    def _start(self, references: int) -> None:
        super()._start(references)
        size = self._weights.size
        # The columns of U, each padded to whole vectors, then room to work in.
        self._factor: Samples = aligned(1, _work(size)[-1])[0]
        self._factor[_place(np.arange(size)) + np.arange(size)] = 1.0
        self._diagonal = np.full(size, 1 / self.regularisation if self.regularisation else 0.0)
        self._priors = np.full(references, np.inf if self.regularisation else 0.0)
        self._means: Samples = np.zeros(size + 2)  # of each tap and of the primary, and the count of their samples

    def _resume(self) -> None:
        self._means[:] = 0

    def _make_complex(self) -> None:
        super()._make_complex()
        self._factor, self._means = self._factor.astype(np.complex128), self._means.astype(np.complex128)

    def _run(self, primary: Samples, history: Samples, estimate: Samples) -> None:
        state = (self._weights.reshape(-1), self._factor, self._diagonal, self._priors, self._levels)
        means = self._means if self._offsets.intercept_rate else self._means[:0]
        for start, stop in self._pieces(len(primary), self._factor.size):
            _recurse(primary, history, start, stop, self.forgetting, self._guarded, *state, means, estimate)


@inlined
def _place(column: Any) -> Any:
    """Where a column of U starts."""
    runs = column // _PADDING
    return (runs + 1) * (runs * (_PADDING * _PADDING // 2) + column % _PADDING * _PADDING)


@inlined
def _vectors(column: int) -> int:
    return (column // _PADDING + 1) * (_PADDING // LANES)


@inlined
def _work(size: int) -> tuple[int, int, int, int]:
    """Where a row of the design, the gain and a pair of factors for each column start, and where they end."""
    width = -(-size // _PADDING) * _PADDING
    row = _place(width)
    return row, row + width, row + 2 * width, row + 4 * width


@inlined
def _observe(factor: Samples, diagonal: Floats, weights: Samples, error: Any) -> None:
    """Take in the row of the design that lies after U in `factor`, given its error under the present weights."""
    size, real, base = len(weights), factor.itemsize == 8, address(factor)
    row, gain, pairs, _ = _work(size)
    variance = shrink = 1.0
    for j in range(0, size, GROUP if real else 1):
        column, own = _place(j), factor.dtype.type(0)
        if real:
            dots((base + 8 * column, base + 8 * row, base + 8 * (pairs + 2 * j), _vectors(j)))
        else:
            for i in range(j + 1):
                own += factor[np.uint64(column + i)] * factor[np.uint64(row + i)]
            factor[pairs + 2 * j] = own
    for j in range(size):
        back, forth = np.uint64(pairs + 2 * j), np.uint64(pairs + 2 * j + 1)
        own, before = factor[back], variance
        factor[back], factor[forth] = -own * shrink, diagonal[j] * own.conjugate()
        variance += diagonal[j] * square(own)
        shrink = 1 / variance
        diagonal[j] *= before * shrink
        factor[np.uint64(gain + j)] = 0
    for j in range(0, size, GROUP if real else 1):
        column = _place(j)
        if real:
            shears((base + 8 * column, base + 8 * gain, base + 8 * (pairs + 2 * j), _vectors(j)))
        else:
            by, and_by = factor[pairs + 2 * j], factor[pairs + 2 * j + 1]
            for i in range(j + 1):
                a, b = np.uint64(column + i), np.uint64(gain + i)
                factor[a], factor[b] = factor[a] + by * factor[b], factor[b] + and_by * factor[a]
    for j in range(size):
        weights[j] += factor[np.uint64(gain + j)] * (error * shrink)


@inner
def _raise_prior(
    factor: Samples, diagonal: Floats, weights: Samples, first: int, taps: int, old: float, new: float
) -> None:
    """Raise the ridge penalty on one reference's taps, which has proved louder than it seemed."""
    size, row = len(weights), _work(len(weights))[0]
    for j in range(first, first + taps):
        if new > _PRIOR * _NEGLIGIBLE * old:  # what was learnt is below the rounding of what is to come
            for i in range(size):
                factor[_place(max(i, j)) + min(i, j)] = i == j
            diagonal[j], weights[j] = 1 / new, 0
        else:
            for i in range(size):
                factor[row + i] = (new - old) ** 0.5 * (i == j)
            _observe(factor, diagonal, weights, -factor[row + j] * weights[j])


@inner
def _centre(row: Samples, primary: Any, weights: Samples, means: Samples, forgetting: float) -> Any:
    """Welford's update, which makes the fit one with an intercept. Centres `row`, and returns its error."""
    size = len(row)
    means[size + 1] = count = forgetting * means[size + 1].real + 1
    share, scale = 1 / count, (1 - 1 / count) ** 0.5
    error = scale * (primary - means[size])
    means[size] += share * (primary - means[size])
    for j in range(size):
        gap = row[j] - means[j]
        means[j] += share * gap
        row[j] = scale * gap
        error -= weights[j] * row[j]
    return error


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
    means: Samples,
    estimate: Samples,
) -> None:
    size, references, growth = len(weights), len(history), 1 / forgetting
    taps, row = size // references, _work(size)[0]
    for n in range(start, stop):
        for c in range(references):
            loud = square(history[c, n + taps - 1])
            if loud > _OUTGROWN * priors[c] + TINY:
                _raise_prior(factor, diagonal, weights, c * taps, taps, priors[c], _PRIOR * loud)
                priors[c] = _PRIOR * loud
        guess, heard = weights.dtype.type(0), False
        for c in range(references):
            for k in range(taps):
                value = factor[np.uint64(row + c * taps + k)] = history[c, np.uint64(n + k)]
                guess += weights[np.uint64(c * taps + k)] * value
                heard |= value != 0
        levels[PEAK] = max(levels[PEAK], square(primary[n]))
        estimate[n] = 0 if guarded and square(guess) > IMPLAUSIBLE * levels[PEAK] else guess
        if not heard:
            continue
        error = primary[n] - guess
        if len(means):
            error = _centre(factor[row : row + size], primary[n], weights, means, forgetting)
        if forgetting < 1:
            follow(levels, primary[n], error + (guess - estimate[n]), history, n + taps - 1, len(history))
            # Forget no further than knowing only the signals' levels, or a tone would wind D up without end.
            least = size * levels[PRESENT] / levels[PRIMARY] + _PRIOR / levels[COUNT]
            for c in range(references):
                level = levels[FIRST_REFERENCE + c]
                most = forgetting / (least * level) if level > TINY else 0.0
                for k in range(taps):
                    j = np.uint64(c * taps + k)
                    diagonal[j] *= growth if diagonal[j] < most else 1.0
        _observe(factor, diagonal, weights, error)
