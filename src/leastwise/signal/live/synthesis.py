"""Turns the frames' estimates back into samples, and takes no more of them than leaves the result no louder."""

import math

import numpy as np
from scipy import fft

from leastwise.numerics.extended import Floats
from leastwise.numerics.jit import inner, kernel
from leastwise.signal.live.bands import Bands
from leastwise.signal.live.framing import OVERLAP, Framing

# A voice can by chance be louder without the echo than with it. So a hop may grow by a share of its energy, and borrow
# some hops' worth more, if the sound goes on. Later hops pay that back.
_ALLOWANCE, _CREDIT = 0.12, 1.5


class Synthesis:
    def __init__(self, framing: Framing) -> None:
        self._window = framing.window / np.tile((framing.window**2).reshape(OVERLAP, -1).sum(axis=0), OVERLAP)
        self._hops = np.zeros((1 + OVERLAP, framing.hop))  # of the primary: the newest frame's, and one before
        self._echo, self._debt = np.zeros(framing.size), 0.0

    def add(self, primary: Floats, spectrum: Bands, scale: float, offset: float) -> Floats:
        """Take the primary's newest hop, and the frame's echo over `scale`. Returns the echo in its first hop."""
        frame = fft.irfft(spectrum)
        done, self._debt = _add(self._hops, self._echo, primary, frame, self._window, scale, offset, self._debt)
        return done


@kernel
def _add(
    hops: Floats, echo: Floats, newest: Floats, frame: Bands, window: Bands, scale: float, offset: float, debt: float
) -> tuple[Floats, float]:
    hop = len(newest)
    for i in range(len(hops)):
        for n in range(hop):
            hops[i, n] = hops[i + 1, n] if i + 1 < len(hops) else newest[n]
    for n in range(len(echo)):
        echo[n] = (echo[n + hop] if n + hop < len(echo) else 0.0) + frame[n] * window[n] * scale
    for i in range(3):  # a frame's estimate spreads into a mute that begins or ends within it, so take none
        if not _energy(hops[i], hops[i, 0]):
            return np.zeros(hop), 0.0
    done = echo[:hop]
    centre = offset if _energy(hops[1], offset) < _energy(hops[1], 0.0) else 0.0  # an offset must not hide a burst
    before, own, after, match = _energy(hops[0], centre), _energy(hops[1], centre), 0.0, 0.0
    for i in range(2, len(hops)):
        after += _energy(hops[i], centre) / (len(hops) - 2)
    for n in range(hop):
        match += (hops[1, n] - centre) * done[n]
    energy, free = _energy(done, 0.0), _ALLOWANCE * own
    share = _largest_share(match, energy, free + max(_CREDIT * min(after, max(before, own)) - debt, 0.0))
    return done * share, max(debt + share * (share * energy - 2 * match) - free, 0.0)


@inner
def _energy(samples: Floats, centre: float) -> float:
    total = 0.0
    for sample in samples:
        total += (sample - centre) ** 2
    return total


@inner
def _largest_share(match: float, energy: float, room: float) -> float:
    """The share of the echo that adds at most `room` to the primary's energy. `match` is the product of the two."""
    if energy - 2 * match <= room:
        return 1.0
    root = math.hypot(match, math.sqrt(energy) * math.sqrt(room))
    return (match + root) / energy if match >= 0 else room / (root - match)
