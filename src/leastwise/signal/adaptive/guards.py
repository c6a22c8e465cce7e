"""What keeps a filter with default settings from doing harm: offsets are allowed for, and estimates are gated."""

from typing import Any

import numpy as np

from leastwise.numerics.extended import Floats
from leastwise.numerics.jit import inlined, kernel
from leastwise.signal.inputs import Samples

FIRST_REVIEW, LAST_REVIEW = 16, 2**14  # counts of samples
_PIECE = 2**16  # samples filtered at once after that, which stay in the cache


class Offsets:
    """The constants that sensors add, as in a converter's raw counts: the primary's, and then each reference's.

    A sensor's offset is there from the start. It is reviewed each time the count of samples doubles, and between
    reviews it is constant, so that subtracting it filters nothing.
    """

    def __init__(self, channels: int) -> None:
        self.values: Samples = np.zeros(channels)  # zero unless it is large beside the signal
        # Once some mean is more than chance, however small, the fit gains an intercept, which moves at this rate.
        self.intercept_rate = 0.0
        self.seen = 0
        self._opening: list[Samples] = []

    def take(self, primary: Samples, reference: Samples) -> Samples | None:
        """Take in samples that pass no review. Returns the change in the values, if a review at their end made one."""
        self.seen = seen = self.seen + len(primary)
        if seen > LAST_REVIEW:
            return None
        self._opening.append(np.vstack([primary, reference.T]))
        if seen < FIRST_REVIEW or seen.bit_count() > 1:
            return None
        samples = np.ascontiguousarray(np.hstack(self._opening))
        self._opening = [samples] if seen < LAST_REVIEW else []
        mean, spread, old = samples.mean(axis=1), samples.std(axis=1), self.values
        if self.intercept_rate or (np.abs(mean) > 6 * spread / np.sqrt(seen)).any():
            self.intercept_rate = 1 / min(seen / 2, 512)
        if seen == FIRST_REVIEW:
            self.values = np.where(np.abs(mean) > 1.5 * spread, mean, 0)
        else:  # the start of a slow wave may have passed for an offset
            large = (old != 0) & (np.abs(mean) > spread)
            self.values = np.where(large, np.where(np.abs(mean - old) > spread / 4, mean, old), 0)
        return self.values - old if (self.values != old).any() else None

    def until_review(self) -> int:
        seen = self.seen
        return max(FIRST_REVIEW, 1 << seen.bit_length()) - seen if seen < LAST_REVIEW else _PIECE


_QUICK, _MEAN, _EVIDENCE = 1 / 32, 1 / 1024, 1 / 1024  # the rates at which the gate's averages move
_CLEAR = 4.0  # an error this many times louder or quieter than the primary makes old evidence void
_DOUBT = 4.0  # times its variance by chance, which the squared margin of the evidence must pass
_TINY = 1e-280


class Gate:
    """Fades the estimate out wherever subtracting it has lately done more harm than good.

    The evidence is the slope of the primary on the estimate: 1 if that is the noise, 0 if it is unrelated, and a half
    where subtracting it breaks even. Each sample is measured against its moment's level, so pauses count in full.
    The steps from sample to sample count too, since a weak hum on a slow signal shows only in those.
    """

    def __init__(self) -> None:
        self.signals: Samples = np.zeros((2, 2))  # the means, and the last samples, of the primary and the estimate
        self.levels = np.zeros(7)

    def apply(self, primary: Samples, estimate: Samples) -> None:
        self.signals = self.signals.astype(estimate.dtype, copy=False)
        _gate(primary, estimate, self.signals.reshape(-1), self.levels)


@inlined
def _dot(a: Any, b: Any) -> Any:
    return a.real * b.real + a.imag * b.imag


@kernel
def _gate(primary: Samples, estimate: Samples, signals: Samples, levels: Floats) -> None:
    heard, guessed, left, steps, product, square, share = levels
    primary_mean, estimate_mean, last, last_guess = signals
    for n in range(len(primary)):
        d, y = primary[n] - primary_mean, estimate[n] - estimate_mean
        d_step, y_step, last, last_guess = primary[n] - last, estimate[n] - last_guess, primary[n], estimate[n]
        primary_mean += _MEAN * d + _TINY
        estimate_mean += _MEAN * y + _TINY
        heard = (1 - _QUICK) * heard + (_dot(d, d) + _TINY)
        guessed = (1 - _QUICK) * guessed + (_dot(y, y) + _TINY)
        left = (1 - _QUICK) * left + (_dot(d - y, d - y) + _TINY)
        steps = (1 - _QUICK) * steps + (_dot(d_step, d_step) + _dot(y_step, y_step) + _TINY)
        if share == 1 and heard > _CLEAR * left and product > 0.9 * max(square, 1 / _EVIDENCE):
            continue  # the evidence is as good as it gets

        weight, step_weight = 1 / (_QUICK * (heard + guessed)), 1 / (_QUICK * steps)
        news = _dot(y, y) * weight + _dot(y_step, y_step) * step_weight
        refuted = left > _CLEAR * heard or (share == 0 and heard > _CLEAR * left)
        # Otherwise evidence ages only as more arrives, so it outlasts a silent reference.
        keep = 1 - 2 * _QUICK if refuted else 1 - _EVIDENCE * news
        product = keep * product + (_dot(d, y) * weight + _dot(d_step, y_step) * step_weight + _TINY)
        square = keep * square + (news + _TINY)
        margin = product - square / 2
        wanted = 1.0 if margin > 0 and margin * margin > _DOUBT * square else 0.0
        share = min(max(wanted, share - 2 * _QUICK), share + 2 * _QUICK)
        estimate[n] *= share
    levels[:] = heard, guessed, left, steps, product, square, share
    signals[:] = primary_mean, estimate_mean, last, last_guess
