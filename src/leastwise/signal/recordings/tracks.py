"""Recordings that are read a stretch at a time, from memory or from a copy on disk."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from tempfile import TemporaryFile
from typing import IO, Any

import numpy as np
from scipy import fft, ndimage

from leastwise.errors import DataError
from leastwise.signal.inputs import LARGEST, Samples
from leastwise.signal.prediction import LinearPrediction

_MARGIN = 4096  # samples beyond a stretch that its interpolation sees
_LONG_GAP = 4  # missing samples that are left out of the fit. The weights deal with fewer.
_SPAN, _ORDER, _FORECAST = 4096, 128, 1024  # of the predictor that continues a recording past its ends
_HISS = 1e-7  # of the peak


@dataclass(frozen=True)
class Track:
    """One sensor's samples. NaN marks a missing one."""

    name: str
    rate: float
    length: int
    read: Callable[[int, int], Samples]  # from a start to a stop, both within the recording
    missing: int

    def __post_init__(self) -> None:
        if self.missing > self.length / 2:
            raise DataError(
                f"{self.missing:,} of the {self.length:,} samples of {self.name} are missing. Cut it to the part that "
                "was recorded, or resample it."
            )

    @classmethod
    def of(cls, name: str, rate: float, samples: Samples) -> "Track":
        return cls(name, rate, len(samples), lambda start, stop: samples[start:stop], int(np.isnan(samples).sum()))

    def recorded(self, instants: Samples) -> Samples:
        """Which of these rising instants lie within the recording, and not in a long gap."""
        inside = (instants > -1) & (instants < self.length)
        if self.missing and len(indices := instants[inside].astype(int)):
            gaps = ndimage.binary_opening(np.isnan(self.read(indices[0], indices[-1] + 1)), np.ones(_LONG_GAP))
            inside[inside] = ~gaps[indices - indices[0]]
        return inside

    def centred(self, start: int, count: int) -> tuple[Samples, float]:
        """A stretch less its mean, with straight lines across gaps and zeros outside the recording; and that mean."""
        stretch, low, high = np.zeros(count), max(start, 0), min(start + count, self.length)
        samples = self.read(low, high) if low < high else np.zeros(0)
        if not (known := ~np.isnan(samples)).any():
            return stretch, 0.0
        if not known.all():
            samples = np.interp(np.arange(len(samples)), np.flatnonzero(known), samples[known])
        mean = float(samples[0] + np.mean(samples - samples[0]))  # exact for a constant
        stretch[low - start : high - start] = samples - mean
        return stretch, mean

    def _continued(self, start: int, count: int) -> tuple[Samples, float]:
        """Like `centred`, but predicted a little way past the ends. A sudden stop would ring through a filter."""
        stretch, mean = self.centred(start, count)
        first, last = np.clip([-start, self.length - start], 0, count)
        _forecast(stretch[first:last], stretch[last:])
        _forecast(stretch[first:last][::-1], stretch[:first][::-1])
        return stretch, mean

    def at(self, start: float, step: float, count: int) -> tuple[Samples, float]:
        """The samples at the instants start + step * n by band-limited interpolation, less their mean; and the mean."""
        if step == 1 and start == round(start):
            return self._continued(round(start), count)
        from scipy.signal import zoom_fft  # slow to import

        first = int(start) - _MARGIN
        size = fft.next_fast_len(int(count * step) + 2 * _MARGIN, real=True)
        stretch, mean = self._continued(first, size)
        series = fft.rfft(stretch)[: int(size / 2 / max(step, 1)) + 1].conj() / size
        series[1 : (size + 1) // 2] *= 2
        # Summing a Fourier series at evenly spaced instants is itself a transform, with time in frequency's place.
        return zoom_fft(series, [start - first, start - first + step * count], count, fs=size).real, mean

    def within(self, lowest: float, highest: float) -> "Track":
        """With the samples beyond these bounds taken as missing."""

        def read(start: int, stop: int) -> Samples:
            samples = self.read(start, stop)
            return np.where((samples < lowest) | (samples > highest), np.nan, samples)

        return replace(self, read=read)

    def resampled(self, rate: float) -> "Track":
        if rate == self.rate:
            return self
        step = self.rate / rate

        def read(start: int, stop: int) -> Samples:
            values, mean = self.at(start * step, step, stop - start)
            return np.where(self.recorded(step * np.arange(start, stop)), values + mean, np.nan)

        return Track(self.name, rate, round(self.length / step), read, int(self.missing / step))


def _forecast(known: Samples, unknown: Samples) -> None:
    """Fill the start of `unknown` with what Burg's predictor says would follow `known`, fading out."""
    known, unknown = known[-_SPAN:], unknown[:_FORECAST]
    if not (len(unknown) and len(known) >= 16 and (scale := np.abs(known).max())):
        return
    # Without a little hiss, a signal that lacks some band gets a predictor that fits rounding and blows up.
    forward = backward = known / scale + _HISS * np.random.default_rng(0).normal(size=len(known))
    errors = np.ones(1)
    for _ in range(min(_ORDER, len(known) // 16)):
        forward, backward = forward[1:], backward[:-1]
        reflection = -2 * (forward @ backward) / (forward @ forward + backward @ backward)
        forward, backward = forward + reflection * backward, backward + reflection * forward
        errors = np.append(errors, 0) + reflection * np.append(errors, 0)[::-1]
    values = LinearPrediction(-errors[1:], 0.0, 0.0).forecast(known / scale, len(unknown))
    unknown[:] = scale * values * np.minimum(np.linspace(2, 0, _FORECAST), 1)[: len(unknown)]


def spool(blocks: Iterable[Samples], names: Sequence[str], rate: float, dtype: Any, stack: ExitStack) -> list[Track]:
    """A track for each column of the blocks. They last as long as `stack`."""
    files = [stack.enter_context(TemporaryFile()) for _ in names]  # noqa: SIM115
    length, missing = 0, np.zeros(len(names), int)
    for block in blocks:
        if len(faults := np.argwhere(np.abs(block, dtype=np.float64) > LARGEST)):
            row, column = faults[0]
            raise DataError(f"Sample {length + row + 1:,} of {names[column]} is infinite or too large. Correct it.")
        for file, samples in zip(files, block.T, strict=True):
            file.write(samples.astype(dtype).tobytes())
        length, missing = length + len(block), missing + np.isnan(block).sum(axis=0)
    return [
        Track(name, rate, length, partial(_read, np.dtype(dtype), file), int(count))
        for name, file, count in zip(names, files, missing, strict=True)
    ]


def _read(dtype: np.dtype[Any], file: IO[bytes], start: int, stop: int) -> Samples:
    file.seek(start * dtype.itemsize)
    return np.frombuffer(file.read((stop - start) * dtype.itemsize), dtype).astype(np.float64)
