"""The last few seconds of the signals, centred and scaled to suit float32."""

import math

import numpy as np
from scipy import fft

from leastwise.numerics.extended import Floats
from leastwise.numerics.jit import kernel
from leastwise.signal.live.bands import Bands
from leastwise.signal.live.framing import Framing

SECONDS = 8  # that can be read

_CENTRING = 2.0  # seconds over which an offset is averaged
_LOUDEST, _FAINTEST = 2.0**20, 2.0**-24  # of a channel's scale


class History:
    """Channel 0 is the primary, and the rest are references. Times count samples, and before 0 all is silent."""

    def __init__(self, rate: float, channels: int) -> None:
        self.now, self.rate = 0, rate
        self._kept = round(SECONDS * rate)
        self._samples, self._origin = np.zeros((channels, 2 * self._kept), np.float32), self._kept
        self._levels = np.zeros((4, channels))  # each channel's scale, offset, recent peak and count of samples

    @property
    def units(self) -> tuple[float, float]:
        """The primary's scale and offset."""
        return self._levels.item(0, 0), self._levels.item(1, 0)

    def add(self, block: Floats) -> bool:
        """Append a row for each channel. False if a level has gone so far from its scale that a new start is needed."""
        count = block.shape[1]
        if self._origin + self.now + count > self._samples.shape[1]:
            self._samples[:, : self._kept] = self.read(self._kept)
            self._origin = self._kept - self.now
        self.now += count
        return _append(block, self._levels, self._samples, self._origin + self.now - count, self.rate)

    def spectra(self, end: int, count: int, lag: int, framing: Framing) -> Bands:
        """By frame, channel and band: the `count` frames up to time `end`, with the references `lag` samples late."""
        return fft.rfft(_frames(self._samples, self._origin + end, lag, count, framing.hop, framing.window))

    def read(self, count: int) -> Bands:
        """The last samples of every channel."""
        return self._samples[:, self._origin + self.now - count : self._origin + self.now]


@kernel
def _append(block: Floats, levels: Floats, samples: Bands, start: int, rate: float) -> bool:
    scale, offset, recent, seen = levels[0], levels[1], levels[2], levels[3]
    channels, count = block.shape
    for channel in range(channels):
        total, varies, peak, centre = 0.0, False, 0.0, block[channel, 0]
        for n in range(count):
            total += block[channel, n]
            varies |= block[channel, n] != centre
        if varies:  # otherwise it is muted, and must stay exactly silent
            seen[channel] = min(seen[channel] + count, _CENTRING * rate)
            offset[channel] += (total - count * offset[channel]) / seen[channel]
            centre = offset[channel]
            for n in range(count):
                peak = max(peak, abs(block[channel, n] - centre))
            scale[channel] = scale[channel] or peak
            recent[channel] = max(peak, recent[channel] * math.exp(-4 * count / rate))
            if not _FAINTEST * scale[channel] <= recent[channel] <= _LOUDEST * scale[channel]:
                return False
        for n in range(count):
            samples[channel, start + n] = (block[channel, n] - centre) / scale[channel] if varies else 0.0
    return True


@kernel
def _frames(samples: Bands, end: int, lag: int, count: int, hop: int, window: Bands) -> Bands:
    frames = np.empty((count, len(samples), len(window)), np.float32)
    for frame in range(count):
        for channel in range(len(samples)):
            own = samples[channel, end - (count - 1 - frame) * hop - (lag if channel else 0) - len(window) :]
            for n in range(len(window)):
                frames[frame, channel, n] = own[n] * window[n]
    return frames
