"""Finds how late the echo is, from the correlation of whitened spectra."""

import numpy as np
from scipy import fft

from leastwise.signal.live.bands import Bands
from leastwise.signal.live.path import OVERLAP, Framing

_TAPS = 40  # frames of lag that are searched
_HIGHEST = 4000  # Hz: loudspeakers and drift spoil what is above
_MEMORY = 0.985  # from frame to frame
_CLEAR = 4.5  # a peak's height over the root mean square around it
_LOWEST_PEAK = 0.3  # one frame that matches perfectly adds 0.5


class LagFinder:
    def __init__(self, framing: Framing) -> None:
        self._hop = framing.hop
        self._bands = 2 * int(min(_HIGHEST, framing.rate / 2) * framing.size / framing.rate / 2)
        self._spectra, self._cross = np.zeros((2, _TAPS, framing.references, self._bands), np.complex64)

    def add(self, spectra: Bands) -> None:
        """Take a frame's spectra: the primary's, and then the references'."""
        phases = spectra[:, : self._bands]
        phases = phases / (np.abs(phases) + 1e-10)
        self._spectra[1:], self._spectra[0] = self._spectra[:-1], phases[1:].conj()
        self._cross *= _MEMORY
        self._cross += self._spectra * phases[0]
        self._cross += 1e-15  # in a long silence it would become subnormal, and slow

    def lag(self) -> int | None:
        """The samples until the echo's first strong arrival, if one stands out."""
        size = 2 * self._bands
        share = size // OVERLAP  # the lags that each tap tells best
        lags = fft.ifft(self._cross, size)
        heights = np.abs(np.concatenate([lags[..., -(share // 2) :], lags[..., : share - share // 2]], axis=-1))
        heights = heights.max(axis=1).ravel()
        peak = int(heights.argmax())
        around = heights[max(peak - 4 * share, 0) : peak + 4 * share]
        if heights[peak] < max(_CLEAR * np.sqrt(np.mean(around**2)), _LOWEST_PEAK):
            return None
        start = max(peak - 2 * share, 0)
        first = start + int(np.argmax(heights[start : peak + 1] > 0.6 * heights[peak]))
        return round((first - share // 2) * self._hop / share)
