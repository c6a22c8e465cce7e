"""Spectrograms before and after, of a size that does not grow with the recording."""

import numpy as np

from leastwise.signal.denoising.frames import Array, Frames, power, power_of_two

_COLUMNS = 800


class Spectrograms:
    def __init__(self, length: int, rate: float) -> None:
        self.length, self.frames = length, Frames(power_of_two(max(0.032 * rate, 128), 8, min(length / 8, 1024)))
        columns = min(_COLUMNS, length // self.frames.hop)
        self.sums, self.counts = np.zeros((2, columns, len(self.frames.angles))), np.zeros(columns)

    def add(self, start: int, before: Array, after: Array) -> None:
        centres = start + np.arange(self.frames.count(len(before))) * self.frames.hop
        columns = np.minimum(np.rint(centres * len(self.counts) / self.length).astype(int), len(self.counts) - 1)
        np.add.at(self.counts, columns, 1)
        for sums, samples in zip(self.sums, (before, after), strict=True):
            np.add.at(sums, columns, power(self.frames.spectra(samples - samples.mean())))

    def levels(self) -> Array:
        """In dB below the loudest cell: before and after, by time and frequency."""
        means = self.sums / np.maximum(self.counts, 1)[:, None]
        return 10 * np.log10(means / (means.max() or 1) + 1e-20)
