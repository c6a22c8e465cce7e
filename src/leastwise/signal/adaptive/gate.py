"""What keeps a filter with default settings from doing harm: its estimate is subtracted only while that helps."""

from typing import Any

import numpy as np

from leastwise.numerics.extended import Floats
from leastwise.numerics.jit import kernel
from leastwise.signal.adaptive.levels import TINY, square, vectorised
from leastwise.signal.inputs import Samples

_SLOW, _FAST = 1 / 1024, 1 / 4  # the rates of the two moving means that evidence is measured from
_MOMENT = 1 / 32  # the rate of the level that each sample's evidence is measured against
# Evidence is the logarithm of a likelihood ratio, were the samples independent. With low frequencies they are less so.
_LEAST, _ENOUGH_FAST, _ENOUGH_SLOW, _MOST = -64.0, 16.0, 64.0, 256.0
_CLEAR = 4.0  # while the error is this many times quieter than the primary, full evidence needs no upkeep
_FORGIVEN = 1 - 1 / 2048  # evidence against the estimate fades, since the filter may have learnt since
_RAMP = 1 / 16  # of the estimate's share, in a sample

_MARGIN = 0.1  # of the primary's energy, by which the output's may exceed it
_SAVED, _SAVED_IF_WARY = 20.0, 8.0  # what may be added beyond that margin, in samples of the primary's present power
_PRESENT, _LATELY = 1 / 32, 1 / 1024  # the rates of that power, and of the one by which a fade shows
_FADED = 10.0  # the second over the first, beyond which less is saved
# A voice may cancel the noise by chance for a while, so a good estimate needs more. That is safe with a steady noise,
# which will still be in the primary afterwards. This is in samples of the estimate's least recent power.
_SAVED_IF_STEADY = 2000.0
_LEVEL, _TROUGH, _CREST = 1 / 512, 1 / 4096, 1 / 16384  # the rates of that power, and at which its extremes relax


class Gate:
    """Two tests, which an estimate must both pass.

    *Evidence* keeps out an estimate that is unrelated to the primary. It is a running sum of the energy that
    subtracting would save, with each sample measured against its moment's level, so that pauses count in full. It is
    gathered twice, once without the low frequencies, since a weak hum on a slow signal shows only so. Either will do.

    A *budget* bounds the harm when evidence is out of date. Over any stretch, the output's energy exceeds the
    primary's by at most the margin, plus what had been saved at its start. That holds with the primary's offset,
    and without it. Little can be saved unless the noise is steady, since an echo may end at any moment.

    A `wary` gate saves less. It is for a filter that moves quickly enough to mimic the wanted signal.
    """

    def __init__(self, wary: bool) -> None:
        self._wary = wary
        self._means: Samples = np.zeros(4)  # the primary's and the estimate's, slow and fast
        self._state = np.zeros(16)  # what `_fade` unpacks: two views' evidence, two budgets, and the estimate's powers

    def apply(self, primary: Samples, offset: complex, estimate: Samples) -> None:
        """Fade `estimate` in place. `primary` is without its offset."""
        self._means = self._means.astype(estimate.dtype, copy=False)
        _fade(primary, estimate.dtype.type(offset), estimate, self._means, self._state, self._wary)

    def shift(self, primary: complex, estimate: complex) -> None:
        """From now on, the signals are less by these constants."""
        self._means = self._means - [primary, estimate, primary, estimate]


@vectorised
def _weigh(view: Any, primary: Any, estimate: Any, rate: float) -> Any:
    """One sample's evidence, added to the moving means, the level and the evidence so far."""
    primary_mean, estimate_mean, level, evidence = view
    d, y = primary - primary_mean, estimate - estimate_mean
    level = (1 - _MOMENT) * level + (_MOMENT * (square(d) + square(y)) + TINY)
    evidence = max(evidence, _FORGIVEN * evidence - TINY) + ((d - y / 2) * y.conjugate()).real / level
    return primary_mean + (rate * d + TINY), estimate_mean + (rate * y + TINY), level, min(max(evidence, _LEAST), _MOST)


@vectorised
def _range(powers: Any, estimate: Any) -> Any:
    """Add a sample to the estimate's power, and to the least and the most that it has lately been."""
    level, trough, crest = powers
    level = (1 - _LEVEL) * level + (_LEVEL * square(estimate) + TINY)
    return level, min(level, (1 - _TROUGH) * trough + _TROUGH * level), max(level, (1 - _CREST) * crest)


@vectorised
def _lasting(trough: float, crest: float, present: float) -> float:
    """The power that can be counted on, of a part of the primary. A primary that is fainter than it has lost it."""
    least = min(trough, 2 * present)
    return least * square(least / crest)


@vectorised
def _afford(budget: Any, primary: Any, estimate: Any, powers: Any, offset_power: float, wary: bool) -> Any:
    """Charge a sample to the primary's two powers and the credit. That is negative if the estimate costs too much."""
    present, lately, credit = budget
    power = square(primary)
    present = (1 - _PRESENT) * present + (_PRESENT * power + TINY)
    lately = (1 - _LATELY) * lately + (_LATELY * power + TINY)
    lasting = _lasting(powers[1], powers[2], present)
    if wary:  # a long vowel is steady for a while
        lasting *= square(powers[1] / powers[2])
    if offset_power:  # a slow noise may cancel an offset, too
        lasting += _lasting(offset_power, offset_power, present) / 4
    saved = _SAVED_IF_WARY if wary else _SAVED
    most = saved * present * min(_FADED * present / lately, 1.0) + _SAVED_IF_STEADY * lasting
    return present, lately, min(max(credit, 0.0) + _MARGIN * power, most) + (power - square(primary - estimate))


@kernel
def _fade(primary: Samples, offset: Any, estimate: Samples, means: Samples, state: Floats, wary: bool) -> None:
    slow, fast = (means[0], means[1], state[0], state[1]), (means[2], means[3], state[2], state[3])
    centred, raw = (state[4], state[5], state[6]), (state[7], state[8], state[9])
    share, left, last, powers = state[10], state[11], state[12], (state[13], state[14], state[15])
    for n in range(len(primary)):
        d, y = primary[n], estimate[n]
        left = (1 - _PRESENT) * left + (_PRESENT * square(d - y) + TINY)
        clear = _CLEAR * left < (1 - _PRESENT) * centred[0] + _PRESENT * square(d)
        if clear and slow[3] == _MOST:
            share = 1.0
        else:
            slow, fast = _weigh(slow, d, y, _SLOW), _weigh(fast, d, y, _FAST)
            proven = slow[3] > _ENOUGH_SLOW or fast[3] > _ENOUGH_FAST
            share = max(share - _RAMP, 0.0) if not proven else 1.0 if clear else min(share + _RAMP, 1.0)
        powers = _range(powers, y)
        centred = _afford(centred, d, share * y, powers, 0.0, wary)
        raw = _afford(raw, d + offset, share * y, powers, square(offset), wary) if offset != 0 else raw
        muted, last = square(d + offset) + last == 0, square(d + offset)
        if muted or centred[2] < 0 or (offset != 0 and raw[2] < 0):
            share = 0.0
        estimate[n] = share * y
    means[0], means[1], state[0], state[1] = slow
    means[2], means[3], state[2], state[3] = fast
    state[4], state[5], state[6] = centred
    state[7], state[8], state[9] = raw
    state[10], state[11], state[12] = share, left, last
    state[13], state[14], state[15] = powers
