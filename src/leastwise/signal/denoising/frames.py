"""Short-time spectra, and the power in each of their cells."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy import fft

Array = NDArray[Any]


def power_of_two(wanted: float, least: int, most: float = 2**40) -> int:
    """The nearest to `wanted` that is not over `most`, but at least `least`."""
    return max(least, 2 ** min(round(np.log2(max(wanted, 1))), int(np.log2(max(most, 1)))))


def power(values: Array) -> Array:
    return values.real**2 + values.imag**2


class Frames:
    """Half-overlapping frames. Frame t is centred on sample t * hop."""

    def __init__(self, size: int) -> None:
        self.size, self.hop = size, size // 2
        # Vorbis's window: its squares add to one, so `joined` is both the inverse and the adjoint of `spectra`.
        self.window = np.sin(np.pi / 2 * np.sin(np.pi * (np.arange(size) + 0.5) / size) ** 2).astype(np.float32)
        self.angles = 2 * np.pi * fft.rfftfreq(size)

    def count(self, length: int) -> int:
        return -(-length // self.hop) + 1

    def cut(self, signal: Array) -> Array:
        length = signal.shape[-1]
        padded = np.zeros((*signal.shape[:-1], (self.count(length) + 1) * self.hop), signal.dtype)
        padded[..., self.hop : self.hop + length] = signal
        return sliding_window_view(padded, self.size, axis=-1)[..., :: self.hop, :]

    def within(self, marked: Array) -> Array:
        """The frames whose samples are all marked."""
        return np.asarray(self.cut(marked).all(axis=1))

    def spectra(self, signal: Array) -> Array:
        """Frames by frequencies."""
        return fft.rfft(self.cut(signal) * self.window)

    def joined(self, spectra: Array, length: int) -> Array:
        pieces = fft.irfft(spectra)
        pieces *= self.window
        halves = pieces[..., 1:, : self.hop] + pieces[..., :-1, self.hop :]
        return halves.reshape(*spectra.shape[:-2], -1)[..., :length]


def smoothed(cells: Array) -> Array:
    """Each cell averaged with its neighbours in time and frequency."""
    padded = np.pad(cells, 1, "edge")
    across = padded[:-2] + padded[1:-1] + padded[2:]
    return (across[:, :-2] + across[:, 1:-1] + across[:, 2:]) / 9


def flattened(spectra: Array) -> Array:
    """With every cell about as strong as any other, so that neither a loud band nor a loud moment decides."""
    cells = smoothed(power(spectra))
    return spectra / np.sqrt(cells + np.float32(1e-5 * cells.mean() + 1e-30))
