"""The constants that sensors add, as in a converter's raw counts."""

from typing import Any

import numpy as np

from leastwise.numerics.extended import Floats
from leastwise.numerics.jit import inlined, kernel
from leastwise.signal.adaptive.levels import TINY, square
from leastwise.signal.inputs import Samples
from leastwise.signal.normal_equations import convolve

FIRST_REVIEW, _LAST_REVIEW = 16, 2**14  # counts of samples
EARLY = 2**11  # an offset is there from the start, or after the zeros of one signal's delay
_CHANCE = 4.0  # standard errors
_COUNTS = 4.0  # a mean that is this many times the spread, and the same in all signals, is taken to be a converter's


class Offsets:
    """The primary's offset, and then each reference's.

    They are reviewed each time the count of samples doubles, from the samples since the review before. Between reviews
    they are constant, so that subtracting them filters nothing. There are none where the primary's mean is the
    references' through the path, as with an input of zeros and ones: that mean is noise like the rest.
    """

    def __init__(self, channels: int) -> None:
        self.values: Samples = np.zeros(channels)  # zero unless it is large beside the signal, or steady
        # Once some mean is more than chance, however small, the fit gains an intercept, which moves at this rate.
        self.intercept_rate = 0.0
        self.seen = 0  # samples that were reviewed
        self._are_counts = False  # whether every signal keeps far from zero
        self._heard: list[Samples] = []  # until the reviews are over
        self._means: Samples = np.zeros((2, channels))  # since the last review, and before it
        self._squares = np.zeros(channels)  # summed about the first

    def review(self, primary: Samples, reference: Samples) -> tuple[int, tuple[Samples, float] | None] | None:
        """Take in samples until a review finds a mean: how many, and the values and intercept's rate after them.

        None once the reviews are over.
        """
        if (left := _LAST_REVIEW - self.seen) <= 0:
            self._heard.clear()
            return None
        if not self.seen and not (heard := _not_all_zero(primary[:left], reference[:left]))[0]:
            return int(np.append(heard, True).argmax()), None  # the recording has yet to begin
        samples = np.ascontiguousarray(np.column_stack([primary[:left], reference[:left]]), self.values.dtype)
        values = self.values.copy()
        count, found, rate = _review(samples, self.seen, self._means, self._squares, values, self.intercept_rate)
        self.seen += count
        self._heard.append(samples[:count].copy())
        return count, (values, rate) if found else None

    def dropouts(self, primary: Samples, reference: Samples) -> Any:
        """The rows that a recorder filled with zeros, among signals that never come near zero."""
        return np.flatnonzero(~_not_all_zero(primary, reference)) if self._are_counts and self.values.all() else []

    def explained(self, weights: Samples) -> bool:
        """Whether the later half of the samples so far can be fitted without an intercept.

        The weights may be half learnt, or bent to fit an offset. So their size and their sums are fitted afresh.
        """
        heard = np.concatenate(self._heard)
        later, references = slice(len(heard) // 2, None), heard[:, 1:]
        means, spreads = heard[later].mean(axis=0), heard[later].std(axis=0)
        mean, self._are_counts = abs(means[0]), bool((abs(means) > _COUNTS * spreads).all())
        if (abs(means - means[0]) < mean / 8).all() and mean > _COUNTS * spreads.max():
            return False
        if len(heard) < 8 * heard.shape[1]:
            return False
        sums = np.cumsum(references, axis=0)
        sums[len(weights) :] = sums[len(weights) :] - sums[: -len(weights)]
        intercept, error = _intercept(np.c_[convolve(references, weights), sums][later], heard[later, 0])
        return bool(_CHANCE * error < mean / 3 and abs(intercept) < max(_CHANCE * error, mean / 32))

    def make_complex(self) -> None:
        self.values, self._means = self.values.astype(np.complex128), self._means.astype(np.complex128)


def _not_all_zero(primary: Samples, reference: Samples) -> Any:
    return (primary != 0) | reference.any(axis=1)


def _intercept(columns: Samples, target: Samples) -> tuple[complex, float]:
    """The intercept of a least-squares fit, and its standard error."""
    sides = np.c_[np.ones(len(target)), target]
    columns = columns / (np.abs(columns).max(axis=0) + TINY)
    ones, rest = (sides - columns @ np.linalg.lstsq(columns, sides)[0]).T
    size = float(square(ones).sum())
    if size < 1e-12:  # a column is constant, so nothing can be told
        return 0.0, np.inf
    intercept = np.vdot(ones, rest) / size
    return intercept, (square(rest - intercept * ones).mean() / size) ** 0.5


@kernel
def _review(
    samples: Samples, seen: int, means: Samples, squares: Floats, values: Samples, rate: float
) -> tuple[int, bool, float]:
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
        changed = False
        for c in range(len(values)):
            mean, earlier, spread, old = means[0, c], means[1, c], (squares[c] / count) ** 0.5, values[c]
            if rate or abs(mean) > 6 * spread / count**0.5:
                rate = 1 / min(due / 2, 512)
            values[c] = _offset(old, mean, earlier, spread, due)
            changed |= values[c] != old
            means[0, c], means[1, c], squares[c] = 0, earlier + (mean - earlier) * (count / due), 0
        if changed or rate:
            return n + 1, True, rate
        due *= 2
    return len(samples), False, rate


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
