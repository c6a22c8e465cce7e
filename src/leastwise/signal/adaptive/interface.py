"""What all adaptive filters share: the checks, the signals' levels, and the samples that carry over between calls."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np

from leastwise.errors import DataError, LimitError
from leastwise.numerics.extended import Floats
from leastwise.numerics.jit import inlined
from leastwise.numerics.packing import aligned
from leastwise.signal.filtered import Filtered
from leastwise.signal.inputs import Samples, pair, whole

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


class AdaptiveFilter(ABC):
    """Estimates primary[n] as the sum over k of weights[k] * reference[n - k], then learns from the error.

    >>> import leastwise as lw
    >>> adaptive = lw.signal.LMS(1, step=0.5)
    >>> [float(adaptive.process([2], [1]).cleaned[0]) for _ in range(3)], adaptive.weights.tolist()
    ([2.0, 1.0, 0.5], [1.75])
    """

    _MOST_WEIGHTS: ClassVar[int] = 2**20
    _OPTIONS: ClassVar[tuple[str, ...]]
    _past: Samples  # the samples of each reference that the next estimate still needs

    def __init__(self, taps: int) -> None:
        self.taps = whole(taps, "taps")
        self.reset()

    def reset(self) -> None:
        """Forget every sample and all that was learnt."""
        self.n = 0
        self._start(1)

    @property
    def weights(self) -> Samples:
        """A copy, with a row for each tap and, with several references, a column for each."""
        return (self._weights[0, ::-1] if len(self._weights) == 1 else self._weights.T[::-1]).copy()

    def process(self, primary: Any, reference: Any) -> Filtered:
        """Clean the next samples. `reference` may have a column for each of several."""
        primary, reference = pair(primary, reference)
        if len(primary) and reference.shape[1] != len(self._weights):
            if self.n:
                raise DataError(
                    f"The filter has had {len(self._weights)} reference(s), and now gets {reference.shape[1]}. "
                    "Give the same ones, or call reset()."
                )
            self._start(reference.shape[1])
        kind = np.result_type(primary, reference, self._weights)
        estimate = np.empty(len(primary), kind)
        if len(primary):
            if kind != self._weights.dtype:
                self._make_complex()
            history = np.empty((len(self._past), self.taps - 1 + len(primary)), kind)
            history[:, : self.taps - 1], history[:, self.taps - 1 :] = self._past, reference.T
            # Compiled code is specific to whether an array is writable, and one copy of it is enough.
            self._run(np.require(primary, kind, ["C", "W"]), history, estimate)
            self._past, self.n = history[:, len(primary) :].copy(), self.n + len(primary)
        return Filtered(primary - estimate, estimate)

    def _start(self, references: int) -> None:
        if self.taps * references > self._MOST_WEIGHTS:
            raise LimitError(
                f"{self.taps:,} taps on {references:,} reference(s) are more than the {self._MOST_WEIGHTS:,} "
                f"weights that {type(self).__name__} may have. Use fewer taps."
            )
        self._weights: Samples = aligned(references, self.taps)  # the oldest tap first, as the samples lie
        self._past = np.zeros((references, self.taps - 1))
        self._levels = np.zeros(FIRST_REFERENCE + references)

    def _make_complex(self) -> None:
        self._weights = self._weights.astype(np.complex128)

    @staticmethod
    def _pieces(length: int, cost: int) -> list[tuple[int, int]]:
        """Stretches short enough for Ctrl-C, given the operations for a sample."""
        step = max(1, 10**8 // cost)
        return [(start, min(start + step, length)) for start in range(0, length, step)]

    @abstractmethod
    def _run(self, primary: Samples, history: Samples, estimate: Samples) -> None:
        """Fill `estimate`. Sample n's taps are history[:, n : n + taps]."""

    def __repr__(self) -> str:
        options = "".join(f", {name}={getattr(self, name)!r}" for name in self._OPTIONS)
        return f"{type(self).__name__}({self.taps}{options})"
