"""How the signals are cut into frames and bands, and which past frames of the reference explain each band."""

import numpy as np
from scipy import fft

from leastwise.signal.live.lanes import LANES

OVERLAP = 4  # frames that cover each sample

_HOP = 0.0045  # seconds, so that a frame fits within the delay
_TAPER = 1.15  # the window is a sine to this power
_SPANS = {400: 0.72, 1300: 0.42, 2200: 0.32, 4000: 0.24, 7500: 0.18, 8400: 0.1}  # seconds of echo, by frequency
_DENSE = 0.15  # seconds in which every frame has a weight; the faint rest makes do with every other frame


class Framing:
    """A *tap* is one past frame of one reference. A *group* is LANES neighbouring bands, which share their taps.

    Attributes:
        radians: Each band's angular frequency.
        emphasis: How much each band counts in a judgement. They add up to one.
        lags: How many frames each tap looks back. With several references, each lag comes once for each.
        taps: How many of the taps each group has. Rooms ring longest at low frequencies.
        used: Whether each tap, by row, belongs to each band, by column.
    """

    def __init__(self, rate: float, references: int) -> None:
        self.rate, self.references, self.hop = rate, references, hop_at(rate)
        self.size, self.seconds = OVERLAP * self.hop, self.hop / rate
        self.window = (np.sin(np.pi * (np.arange(self.size) + 0.5) / self.size) ** _TAPER).astype(np.float32)
        hertz = fft.rfftfreq(self.size, 1 / rate)
        self.bands, self.radians = len(hertz), (2 * np.pi * hertz).astype(np.float32)
        self.emphasis = (1 / (hertz + 500) / np.sum(1 / (hertz + 500))).astype(np.float32)
        share = references**-0.5  # of the spans, so that the work grows only in proportion to the references
        spans = share * np.interp(hertz[::LANES] + LANES / 2 * hertz[1], list(_SPANS), list(_SPANS.values()))
        dense = round(share * _DENSE / self.seconds)
        self.lags = np.repeat(np.r_[:dense, dense : round(spans[0] / self.seconds) : 2], references)
        self.taps = np.searchsorted(self.lags * self.seconds, spans)
        self.used = np.arange(len(self.lags))[:, None] < np.repeat(self.taps, LANES)[: self.bands]


def hop_at(rate: float) -> int:
    """The samples from one frame to the next."""
    return next(size for size in range(round(_HOP * rate), 0, -1) if fft.next_fast_len(size) == size)
