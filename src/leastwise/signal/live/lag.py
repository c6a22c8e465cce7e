"""Finds how late the echo is, from the correlation of whitened spectra."""

import numpy as np
from scipy import fft

from leastwise.numerics.jit import kernel
from leastwise.signal.live.bands import Bands
from leastwise.signal.live.framing import OVERLAP

_TAPS = 40  # frames of lag that are searched
_HIGHEST = 4000  # Hz: loudspeakers and drift spoil what is above
_MEMORY = np.float32(0.985)  # from frame to frame
_NORMAL = np.float32(1e-15)  # without it, a long silence would make the sums subnormal, and slow
_LEAKAGE = np.float32(1e-3)  # of the largest band: the phases of fainter ones, as beside a tone, count less
_FIRST = 0.4  # the share of the peak's height that an earlier arrival needs
_BEFORE = 6  # frames that are searched for one
_SETTLING = 8  # frames after forgetting, in which a peak may well be chance
_CLEAR = 4.5  # a peak's height over the root mean square around it
_LOWEST_PEAK = 0.3  # one frame that matches perfectly adds 0.5


class LagFinder:
    """It has frames of its own, which are longer than the filter's, and start every `hop` samples."""

    def __init__(self, rate: float, hop: int, references: int) -> None:
        self._frames, self._trusted_from, self._hop, self.size = 0, 0, hop, OVERLAP * hop
        self._window = np.sin(np.pi * (np.arange(self.size) + 0.5) / self.size).astype(np.float32)
        self._bands = 2 * int(min(_HIGHEST, rate / 2) * self.size / rate / 2)
        self._spectra, self._cross = np.zeros((2, _TAPS, references, 2, self._bands), np.float32)

    def add(self, samples: Bands) -> None:
        """Take a frame of `size` samples: a row for the primary, and then one for each reference."""
        self._frames += 1
        _correlate(fft.rfft(samples * self._window), self._frames, self._spectra, self._cross)

    def forget(self) -> None:
        self._cross[:], self._trusted_from = 0, self._frames + _SETTLING

    def arrivals(self) -> dict[int, int]:
        """For each reference in which one stands out, the samples until the echo's first strong arrival."""
        if self._frames < self._trusted_from:
            return {}
        size = 2 * self._bands
        share = size // OVERLAP  # the lags that each tap tells best
        lags = fft.ifft(self._cross[:, :, 0] + 1j * self._cross[:, :, 1], size)
        own = np.abs(np.concatenate([lags[..., -(share // 2) :], lags[..., : share - share // 2]], axis=-1))
        found = {}
        for reference in range(own.shape[1]):
            heights = own[:, reference].ravel()
            peak = int(heights.argmax())
            around, start = heights[max(peak - 4 * share, 0) : peak + 4 * share], max(peak - _BEFORE * share, 0)
            if heights[peak] >= (clear := max(_CLEAR * np.sqrt(np.mean(around**2)), _LOWEST_PEAK)):
                first = start + int(np.argmax(heights[start : peak + 1] >= max(_FIRST * heights[peak], 0.8 * clear)))
                found[reference] = round((first - share // 2) * self._hop / share)
        return found


@kernel
def _correlate(spectra: Bands, frame: int, past: Bands, cross: Bands) -> None:
    """`past` is a ring of the references' phases. It and `cross` hold real and imaginary parts apart, for speed."""
    taps, references, _, bands = cross.shape
    real, imaginary = spectra[:, :bands].real, spectra[:, :bands].imag
    sizes = np.sqrt(real * real + imaginary * imaginary)
    for own in sizes:
        own += _LEAKAGE * own.max() + np.float32(1e-15)
    cos, sin = real / sizes, imaginary / sizes
    for channel in range(references):
        for k in range(bands):
            past[frame % taps, channel, 0, k], past[frame % taps, channel, 1, k] = (
                cos[1 + channel, k],
                sin[1 + channel, k],
            )
        for tap in range(taps):
            sums, then = cross[tap, channel], past[(frame - tap) % taps, channel]
            for k in range(bands):
                sums[0, k] = _MEMORY * sums[0, k] + cos[0, k] * then[0, k] + sin[0, k] * then[1, k] + _NORMAL
            for k in range(bands):
                sums[1, k] = _MEMORY * sums[1, k] + sin[0, k] * then[0, k] - cos[0, k] * then[1, k] + _NORMAL
