"""Spectra and waveforms before and after, of a size that does not grow with the recording."""

import numpy as np

from leastwise.signal.denoising.frames import Array, Frames, power, power_of_two

_COLUMNS, _POINTS, _DETAIL = 800, 2500, 1000


class Overview:
    """Of one channel. The first axis of each array is before and after."""

    def __init__(self, length: int, rate: float) -> None:
        self.length, self.rate = length, rate
        self._short = Frames(power_of_two(max(0.032 * rate, 128), 8, min(length / 8, 1024)))
        self._long = Frames(power_of_two(max(rate / 8, 1024), 8, min(length / 16, 4096)))
        self.frequencies = self._long.angles * rate / (2 * np.pi)
        columns = min(_COLUMNS, length // self._short.hop)
        self._cells, self._counts = np.zeros((2, columns, len(self._short.angles))), np.zeros(columns)
        self._powers, self._coherent = np.zeros((2, len(self.frequencies))), np.zeros(len(self.frequencies))
        self.extremes = np.full((2, min(_POINTS, length), 2), np.nan)  # the least and greatest of each short run
        self.detail, self.detail_start, self._most_removed = np.zeros((2, 0)), 0, -1.0

    def add(self, start: int, before: Array, after: Array, references: Array | None) -> None:
        both = np.array([before, after])
        runs = np.arange(start, start + len(before)) * self.extremes.shape[1] // self.length
        firsts = np.flatnonzero(np.diff(runs, prepend=-1))
        for side, extreme in enumerate((np.fmin, np.fmax)):
            known = self.extremes[:, runs[firsts], side]
            self.extremes[:, runs[firsts], side] = extreme(known, extreme.reduceat(both, firsts, axis=1))
        removed = np.abs(before - after - np.mean(before - after))
        if removed.max() > self._most_removed:
            first = max(min(int(removed.argmax()) - _DETAIL // 2, len(before) - _DETAIL), 0)
            self.detail, self.detail_start = both[:, first : first + _DETAIL].copy(), start + first
            self._most_removed = removed.max()

        both -= both.mean(axis=1, keepdims=True)
        centres = start + np.arange(self._short.count(len(before))) * self._short.hop
        columns = np.minimum(np.rint(centres * len(self._counts) / self.length).astype(int), len(self._counts) - 1)
        np.add.at(self._counts, columns, 1)
        for cells, samples in zip(self._cells, both, strict=True):
            np.add.at(cells, columns, power(self._short.spectra(samples)))
        spectra = self._long.spectra(both)[:, 1:-2]  # without the frames that the ends cut
        self._powers += power(spectra).sum(axis=1)
        if references is not None:
            heard = self._long.spectra(references)[:, 1:-2].transpose(2, 0, 1).astype(np.complex128)
            cross, gram = heard.conj() @ spectra[0].T[:, :, None], heard.conj() @ heard.transpose(0, 2, 1)
            gram += (1e-9 * gram.real + 1e-30) * np.eye(len(references))
            self._coherent += (cross.conj() * np.linalg.solve(gram, cross)).real.sum(axis=(1, 2))

    def coherence(self) -> Array:
        return np.clip(self._coherent / np.where(self._powers[0], self._powers[0], 1), 0, 1)

    def spectra(self) -> Array:
        return _below_loudest(self._powers)

    def spectrograms(self) -> Array:
        """By time and frequency."""
        return _below_loudest(self._cells / np.maximum(self._counts, 1)[:, None])


def _below_loudest(powers: Array) -> Array:
    return 10 * np.log10(powers / (powers.max() or 1) + 1e-20)
