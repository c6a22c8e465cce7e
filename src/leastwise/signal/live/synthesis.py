"""Turns the frames' estimates back into samples, and takes no more of them than leaves the result no louder."""

import math

import numpy as np
from scipy import fft

from leastwise.numerics.extended import Floats
from leastwise.numerics.jit import inner, kernel
from leastwise.signal.live.bands import Bands
from leastwise.signal.live.framing import OVERLAP, Framing

# A voice can by chance be louder without the echo than with it. So each sample may grow by a share of its energy, and
# borrow more, which later samples pay back. The loan must be small beside the sound both before it and after it.
_ALLOWANCE = 0.11
_LASTING = 2.0  # hops for which a sound that lasts to the frame's end is trusted to go on
_BEHIND = 16  # hops that count as before a sample


class Synthesis:
    def __init__(self, framing: Framing) -> None:
        self._window = framing.window / np.tile((framing.window**2).reshape(OVERLAP, -1).sum(axis=0), OVERLAP)
        self._primary, self._echo = np.zeros((2, framing.size))  # over the newest frame
        self._account = np.zeros(1 + _BEHIND)  # the debt, and the primary's energy in its last hops

    def add(self, primary: Floats, spectrum: Bands, scale: float, offset: float) -> Floats:
        """Take the primary's newest hop, and the frame's echo over `scale`. Returns the echo in its first hop."""
        return _add(self._primary, self._echo, self._account, primary, fft.irfft(spectrum), self._window, scale, offset)


@kernel
def _add(
    primary: Floats,
    echo: Floats,
    account: Floats,
    newest: Floats,
    frame: Bands,
    window: Bands,
    scale: float,
    offset: float,
) -> Floats:
    hop, kept = len(newest), len(primary) - len(newest)
    for n in range(len(primary)):
        primary[n] = primary[n + hop] if n < kept else newest[n - kept]
        echo[n] = (echo[n + hop] if n < kept else 0.0) + frame[n] * window[n] * scale
    large = 2 * _energy(primary[hop:], offset) < _energy(primary[hop:], 0.0)
    centre = offset if large else 0.0  # or the offset would hide a burst
    ahead, energy = np.empty(hop), _energy(primary[hop:], centre)
    lasting = _LASTING * hop * _energy(primary[-hop // 4 :], centre) / (hop // 4)
    for n in range(hop - 1, -1, -1):
        ahead[n] = energy = energy + (primary[n] - centre) ** 2
    taken, debt, behind = np.empty(hop), account[0], account[1:].sum()
    for n in range(hop):
        sample = primary[n] - centre
        free, behind = _ALLOWANCE * sample**2, behind + sample**2
        room = free + max(min(_ALLOWANCE * ahead[n] + lasting, _ALLOWANCE * behind) - debt, 0.0)
        most = max(math.sqrt(sample**2 + room), abs(sample))  # that the result may be
        taken[n] = min(max(echo[n], sample - most), sample + most)
        debt = max(debt + (sample - taken[n]) ** 2 - sample**2 - free, 0.0)
    for i in range(1, _BEHIND):
        account[i] = account[i + 1]
    account[0], account[-1] = debt, _energy(primary[:hop], centre)
    return taken


@inner
def _energy(samples: Floats, centre: float) -> float:
    total = 0.0
    for sample in samples:
        total += (sample - centre) ** 2
    return total
