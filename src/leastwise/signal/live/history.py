"""The last few seconds of the signals, centred and scaled to suit float32."""

import math

import numpy as np
from scipy import fft

from leastwise.numerics.extended import Floats, Indices
from leastwise.numerics.jit import inner, kernel
from leastwise.signal.live.bands import Bands
from leastwise.signal.live.framing import Framing

SECONDS = 8  # that can be read

_CENTRING = 2.0  # seconds over which an offset is averaged
_SLOW, _STEADY = 0.02, 2.0  # seconds over which a swing is averaged, and how many swings' sizes an offset exceeds
_UNSURE = 0.3  # of a block's range: how far its mean may be from the offset
_HEADROOM = 2.0**10  # the scale over the first peak, since a call often starts in near silence
_LOUDEST, _FAINTEST = 2.0**20, 2.0**-26  # of the scale


class History:
    """Channel 0 is the primary, and the rest are references. Times count samples, and before 0 all is silent."""

    def __init__(self, rate: float, channels: int) -> None:
        self.now, self.rate = 0, rate
        self._kept = round(SECONDS * rate)
        self._samples, self._origin = np.zeros((channels, 2 * self._kept), np.float32), self._kept
        self._offsets = np.zeros((5, channels))  # and, in further rows, what `_follow_offset` keeps
        self._levels = np.zeros((2, 2))  # the scale and the recent peak: of the primary, and of all the references

    @property
    def units(self) -> tuple[float, float]:
        """The primary's scale and offset."""
        return self._levels.item(0, 0), self._offsets.item(0, 0)

    @property
    def is_faint(self) -> bool:
        """Whether a signal has fallen too far below its scale to learn from."""
        (primary_scale, reference_scale), (primary, reference) = self._levels.tolist()
        return bool(primary < _FAINTEST * primary_scale or reference < _FAINTEST * reference_scale)

    def add(self, block: Floats) -> bool:
        """Append a row for each channel. False if it is so far above the scale that a new start is needed."""
        count = block.shape[1]
        if self._origin + self.now + count > self._samples.shape[1]:
            self._samples[:, : self._kept] = self.read(self._kept)
            self._origin = self._kept - self.now
        self.now += count
        return _append(block, self._offsets, self._levels, self._samples, self._origin + self.now - count, self.rate)

    def spectra(self, end: int, count: int, lags: Indices, framing: Framing) -> Bands:
        """By frame, channel and band: the `count` frames up to time `end`, with each reference `lags` samples late."""
        return fft.rfft(_frames(self._samples, self._origin + end, lags, count, framing.hop, framing.window))

    def read(self, count: int) -> Bands:
        """The last samples of every channel."""
        return self._samples[:, self._origin + self.now - count : self._origin + self.now]


@kernel
def _append(block: Floats, offsets: Floats, levels: Floats, samples: Bands, start: int, rate: float) -> bool:
    offset, scale, recent = offsets[0], levels[0], levels[1]
    channels, count = block.shape
    for channel in range(channels):
        own, side = block[channel], min(channel, 1)
        lowest, highest = own.min(), own.max()
        varies = highest > lowest
        if varies:  # otherwise it is muted, and must stay exactly silent
            _follow_offset(offsets[:, channel], own.mean(), highest - lowest, count / rate)
            peak = max(highest - offset[channel], offset[channel] - lowest)
            scale[side] = scale[side] or _HEADROOM * peak
            recent[side] = max(peak, recent[side] * math.exp(-4 * count / rate))
            if peak > _LOUDEST * scale[side]:
                return False
        for n in range(count):
            samples[channel, start + n] = (block[channel, n] - offset[channel]) / scale[side] if varies else 0.0
    return True


@inner
def _follow_offset(state: Floats, block_mean: float, block_range: float, seconds: float) -> None:
    """The offset is the mean, if that stands out from the signal's slow swings. A rumble's mean is part of its echo."""
    mean, slow, swing, seen = state[1], state[2], state[3], min(state[4] + seconds, _CENTRING)
    mean += (block_mean - mean) * (seconds / seen)
    slow += (block_mean - slow) * (seconds / min(seen, _SLOW))
    swing += (abs(slow - mean) - swing) * (seconds / seen)
    least = _STEADY * (swing + _UNSURE * block_range * math.sqrt(seconds / seen))  # at first, no swing has shown
    state[0] = mean / (1 + (least / mean) ** 4) if mean else 0.0
    state[1], state[2], state[3], state[4] = mean, slow, swing, seen


@kernel
def _frames(samples: Bands, end: int, lags: Indices, count: int, hop: int, window: Bands) -> Bands:
    frames = np.empty((count, len(samples), len(window)), np.float32)
    for frame in range(count):
        for channel in range(len(samples)):
            own = samples[
                channel, end - (count - 1 - frame) * hop - (lags[channel - 1] if channel else 0) - len(window) :
            ]
            for n in range(len(window)):
                frames[frame, channel, n] = own[n] * window[n]
    return frames
