"""What all adaptive filters share: the checks, the offsets, the gate, and the samples that carry over between calls."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np

from leastwise.errors import DataError, LimitError
from leastwise.numerics.packing import aligned
from leastwise.signal.adaptive.gate import Gate
from leastwise.signal.adaptive.levels import FIRST_REFERENCE
from leastwise.signal.adaptive.offsets import EARLY, FIRST_REVIEW, Offsets
from leastwise.signal.filtered import Filtered, through
from leastwise.signal.inputs import Samples, channels, pair, whole
from leastwise.signal.normal_equations import convolve

_PIECE = 2**14  # samples filtered at once, which stay in the cache


class AdaptiveFilter(ABC):
    """Estimates primary[n] as the sum over k of weights[k] * reference[n - k], then learns from the error.

    >>> import leastwise as lw
    >>> adaptive = lw.signal.LMS(1, step=0.5)
    >>> [float(adaptive.process([2], [1]).cleaned[0]) for _ in range(3)], adaptive.weights.tolist()
    ([2.0, 1.0, 0.5], [1.75])
    """

    _MOST_WEIGHTS: ClassVar[int] = 2**20
    _MIMICS: ClassVar[bool] = True  # whether its weights move quickly enough to imitate the wanted signal
    _OPTIONS: ClassVar[tuple[str, ...]]
    _past: Samples  # the samples of each reference that the next estimate still needs

    frozen: bool
    """Set it to stop learning. The estimate is then the plain convolution with the weights."""

    def __init__(self, taps: int, guarded: bool) -> None:
        self.taps, self._guarded = whole(taps, "taps"), guarded
        self.reset()

    def reset(self) -> None:
        """Forget every sample and all that was learnt."""
        self.n, self.frozen = 0, False
        self._given: Samples | None = None
        self._open(1)

    @property
    def weights(self) -> Samples:
        """A copy, with a row for each tap and, with several references, a column for each. Assign to it to set them."""
        return (self._weights[0, ::-1] if len(self._weights) == 1 else self._weights.T[::-1]).copy()

    @weights.setter
    def weights(self, values: Any) -> None:
        given = channels(values, "the weights")
        if len(given) != self.taps:
            raise DataError(f"The filter has {self.taps:,} taps, and the weights {len(given):,}. Give a row for each.")
        self._given = None
        self._expect(given.shape[1], given.dtype)
        self._given = given.copy()
        self._weights[:], self._stale = given[::-1].T, True

    def apply(self, reference: Any) -> Samples:
        """A whole reference through the present weights. The filter is left as it was."""
        return through(self.weights, channels(reference, "the reference"))

    def process(self, primary: Any, reference: Any) -> Filtered:
        """Clean the next samples. `reference` may have a column for each of several."""
        primary, reference = pair(primary, reference)
        if len(primary):
            self._expect(reference.shape[1], np.result_type(primary, reference))
        estimate, start = np.empty(len(primary), self._weights.dtype), 0
        reviewed = self._guarded and not self.frozen
        most = max(_PIECE, 8 * self.taps) if reviewed else len(primary)  # whole, so that a failure changes nothing
        while start < len(primary):
            ours, theirs = primary[start : start + most], reference[start : start + most]
            if len(gaps := self._offsets.dropouts(ours, theirs) if reviewed else []):  # silence, not a leap to zero
                ours, theirs = ours.astype(estimate.dtype), theirs.astype(estimate.dtype)
                ours[gaps], theirs[gaps] = self._offsets.values[0], self._offsets.values[1:]
            review = self._offsets.review(ours, theirs) if reviewed else None
            count = review[0] if review else len(ours)
            self._filter(ours[:count], theirs[:count], estimate[start : start + count])
            estimate[start:][gaps] = 0
            if review and review[1]:
                self._move_offsets(*review[1])
            start += count
        return Filtered(primary - estimate, estimate)

    def _expect(self, references: int, kind: np.dtype[Any]) -> None:
        if references != len(self._weights):
            if self.n or self._given is not None:
                raise DataError(
                    f"The filter has had {len(self._weights)} reference(s), and now gets {references}. "
                    "Give the same ones, or call reset()."
                )
            self._open(references)
        if kind.kind == "c" and self._weights.dtype.kind != "c":
            self._make_complex()

    def _filter(self, primary: Samples, reference: Samples, estimate: Samples) -> None:
        offsets, kept = self._offsets.values, self.taps - 1
        history = np.empty((len(self._past), kept + len(primary)), estimate.dtype)
        history[:, :kept] = self._past
        np.subtract(reference.T, offsets[1:, None], out=history[:, kept:])
        if self.frozen:
            estimate[:], self._stale = convolve(history.T, self._weights.T[::-1])[kept:], True
        else:
            if self._stale:
                self._resume()
                self._stale = False
            centred = np.subtract(primary, offsets[0], dtype=estimate.dtype)
            self._run(centred, history, estimate)
            if self._guarded:
                self._gate.apply(centred, offsets[0], estimate)
        self._past, self.n = history[:, len(primary) :].copy(), self.n + len(primary)

    def _move_offsets(self, values: Samples, intercept_rate: float) -> None:
        if explained := self._offsets.explained(self._weights.T[::-1]):
            values, intercept_rate = 0 * values, 0.0
        old, self._offsets.values, self._offsets.intercept_rate = self._offsets.values, values, intercept_rate
        if (values != old).any():
            self._shift(values - old, is_new=bool(values[old == 0].any()))
        if explained:
            self._intercept[:] = 0

    def _shift(self, change: Samples, is_new: bool) -> None:
        past = self._past.copy()
        past[:, -self.n :] -= change[1:, None]
        if self._offsets.seen <= EARLY and is_new:  # a new offset has swamped all that was learnt so far
            past[:, : -max(self._offsets.seen // 2, FIRST_REVIEW)] = 0  # these may be from before it began
            kind = self._weights.dtype
            self._start(len(self._weights))
            self._expect(len(self._weights), kind)
            if self._given is not None:
                self.weights = self._given
        else:
            passed = self._weights.sum(axis=1) @ change[1:]
            self._intercept += passed - change[0]
            self._gate.shift(change[0], passed)
        self._past, self._stale = past, True

    def _open(self, references: int) -> None:
        self._start(references)
        self._offsets = Offsets(1 + references)

    def _start(self, references: int) -> None:
        if self.taps * references > self._MOST_WEIGHTS:
            raise LimitError(
                f"{self.taps:,} taps on {references:,} reference(s) are more than the {self._MOST_WEIGHTS:,} "
                f"weights that {type(self).__name__} may have. Use fewer taps."
            )
        self._weights: Samples = aligned(references, self.taps)  # the oldest tap first, as the samples lie
        self._past = np.zeros((references, self.taps - 1))
        self._levels, self._gate = np.zeros(FIRST_REFERENCE + references), Gate(wary=self._MIMICS)
        self._intercept: Samples = np.zeros(1)  # the error's mean, from which the weights do not learn
        self._stale = False

    def _make_complex(self) -> None:
        self._weights, self._intercept = self._weights.astype(np.complex128), self._intercept.astype(np.complex128)
        self._offsets.make_complex()

    def _resume(self) -> None:  # noqa: B027
        """Bring any further state into line with weights or past samples that `_run` did not leave."""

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
