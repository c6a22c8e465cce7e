"""What is expected of the weights' powers: first in a typical room, and then in this one."""

import numpy as np
from scipy import ndimage

from leastwise.numerics.extended import Floats
from leastwise.signal.live.bands import TINY, Bands
from leastwise.signal.live.framing import Framing

_DECAYS = (0.6, 0.04), (0.4, 0.08)  # shares of a typical echo's energy, and the seconds in which they fall by e
_POOLED_BANDS = 7  # neighbours that share a gain
_BAND_PULL, _TAP_PULL = 0.3, 3.0  # how many known weights the mean of all bands, and the tap before, count for
_RISE_PULL = 30.0  # times as many where the echo would grow again after its peak, which is more often a voice
_FLOOR = 0.02  # of a typical room, so that an echo can appear where there was none


def typical_prior(framing: Framing) -> Bands:
    """By tap and band, for an echo as loud as its reference."""
    times = framing.lags[:: framing.references] * framing.seconds
    decay = sum(share * np.exp(-times / seconds) / seconds for share, seconds in _DECAYS) * np.gradient(times)
    return (np.repeat(decay, framing.references)[:, None] * framing.used).astype(np.float32)


def fitted_prior(framing: Framing, powers: Floats, known: Floats) -> Floats:
    """A decay over the taps times a gain in each band, from the powers of the weights that have been learnt.

    `known` is the share of each weight's variance that the signals have removed. A level is then the sum of some
    weights' powers over the number of them that are known (MacKay's rule).
    """
    decay = typical = typical_prior(framing)[:, 0].astype(float)
    for _ in range(2):
        sums = np.array([(powers / decay[:, None]).sum(axis=0), known.sum(axis=0)])
        found, count = ndimage.uniform_filter1d(sums, _POOLED_BANDS)
        gains = (np.abs(found) + _BAND_PULL * found.sum() / (count.sum() + 1e-3)) / (count + _BAND_PULL) + TINY
        levels = _levels((powers / gains).sum(axis=1) / typical, known.sum(axis=1), framing.references)
        decay = typical * (levels + _FLOOR * np.minimum(1, 10 * levels)) + TINY
    return decay[:, None] * gains * framing.used


def _levels(found: Floats, count: Floats, references: int) -> Floats:
    """Each tap's level against a typical room's. A tap of which little is known follows the one before it."""
    levels, peak = [1.0] * references, np.argmax(found / (count + _TAP_PULL))
    for tap, (power, known) in enumerate(zip(found.tolist(), count.tolist(), strict=True)):
        before = levels[-references]
        pull = _TAP_PULL * (_RISE_PULL if tap > peak and power > before * known else 1.0)
        levels.append((power + pull * before) / (known + pull))
    return np.array(levels[references:])
