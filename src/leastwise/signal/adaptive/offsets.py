"""The constants that sensors add, as in a converter's raw counts."""

from typing import Any

import numpy as np

from leastwise.numerics.extended import Floats
from leastwise.numerics.jit import inlined, kernel
from leastwise.signal.adaptive.levels import square
from leastwise.signal.inputs import Samples

FIRST_REVIEW, _LAST_REVIEW = 16, 2**14  # counts of samples
EARLY = 2**11  # an offset is there from the start, or after the zeros of a delay or an empty buffer


class Offsets:
    """The primary's offset, and then each reference's.

    They are reviewed each time the count of samples doubles, from the samples since the review before. Between reviews
    they are constant, so that subtracting them filters nothing.
    """

    def __init__(self, channels: int) -> None:
        self.values: Samples = np.zeros(channels)  # zero unless it is large beside the signal, or steady
        # Once some mean is more than chance, however small, the fit gains an intercept, which moves at this rate.
        self.intercept_rate = 0.0
        self._seen = 0
        self._means: Samples = np.zeros((2, channels))  # since the last review, and before it
        self._squares = np.zeros(channels)  # summed about the first

    def review(self, primary: Samples, reference: Samples) -> tuple[int, Samples, float] | None:
        """Take in samples until a review changes something: how many, and the values and intercept's rate after them.

        None once the reviews are over.
        """
        if (left := _LAST_REVIEW - self._seen) <= 0:
            return None
        samples = np.ascontiguousarray(np.column_stack([primary[:left], reference[:left]]), self.values.dtype)
        values = self.values.copy()
        count, rate = _review(samples, self._seen, self._means, self._squares, values, self.intercept_rate)
        self._seen += count
        return count, values, rate

    def make_complex(self) -> None:
        self.values, self._means = self.values.astype(np.complex128), self._means.astype(np.complex128)


@kernel
def _review(
    samples: Samples, seen: int, means: Samples, squares: Floats, values: Samples, rate: float
) -> tuple[int, float]:
    due = FIRST_REVIEW
    while due <= seen:
        due *= 2
    for n in range(len(samples)):
        count = seen + n + 1 - (due // 2 if due > FIRST_REVIEW else 0)
        for c in range(len(values)):
            gap = samples[n, c] - means[0, c]
            means[0, c] += gap * (1 / count)
            squares[c] += square(gap) * (1 - 1 / count)
        if seen + n + 1 < due:
            continue
        changed, old_rate = False, rate
        for c in range(len(values)):
            mean, earlier, spread, old = means[0, c], means[1, c], (squares[c] / count) ** 0.5, values[c]
            if rate or abs(mean) > 6 * spread / count**0.5:
                rate = 1 / min(due / 2, 512)
            values[c] = _offset(old, mean, earlier, spread, due)
            changed |= values[c] != old
            means[0, c], means[1, c], squares[c] = 0, earlier + (mean - earlier) * (count / due), 0
        if changed or rate != old_rate:
            return n + 1, rate
        due *= 2
    return len(samples), rate


@inlined
def _offset(old: Any, mean: Any, earlier: Any, spread: float, seen: int) -> Any:
    """A channel's offset after a review. Part of a slow wave may pass for one, until a later review sees more."""
    size = abs(mean)
    steady = seen >= EARLY and size > spread / 5 and abs(mean - earlier) < size / 5
    if old == 0:
        large = seen <= EARLY and size > spread * (1.5 if seen == FIRST_REVIEW else 3.0)
        return mean if large or steady else old
    if not steady and size <= spread:
        return 0 * old
    return mean if abs(mean - old) > spread * max(1 / 4, 6 / seen**0.5) else old
