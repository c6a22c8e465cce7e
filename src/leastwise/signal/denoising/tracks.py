"""Recordings that are read a stretch at a time, from memory or from a copy on disk."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from tempfile import TemporaryFile
from typing import IO, Any

import numpy as np
from scipy import fft
from scipy.linalg import lapack

from leastwise.errors import DataError
from leastwise.signal.denoising.frames import Array
from leastwise.signal.inputs import LARGEST

_MARGIN = 4096  # samples beyond a stretch that its interpolation sees
_SPAN, _ORDER = 4096, 128  # of the predictor that continues a recording past its ends


@dataclass(frozen=True)
class Track:
    """One sensor's samples."""

    name: str
    rate: float
    length: int
    read: Callable[[int, int], Array]  # from a start to a stop, both within the recording
    gaps: Array = field(default_factory=lambda: np.zeros((2, 0), int))  # the starts and stops of missing samples

    @classmethod
    def of(cls, name: str, rate: float, samples: Array) -> "Track":
        """NaN marks a missing sample."""
        track = cls(name, rate, len(samples), lambda start, stop: samples[start:stop].astype(np.float64))
        return track.bridged(_edges(np.isnan(samples), 0))

    def bridged(self, edges: Array) -> "Track":
        """With straight lines across its gaps. `edges` has their starts and stops in turn, and some may touch."""
        edges, counts = np.unique(edges, return_counts=True)
        if not (gaps := edges[counts == 1].reshape(-1, 2).T).size:
            return self
        if (missing := int(np.sum(gaps[1] - gaps[0]))) > self.length / 2:
            raise DataError(
                f"{missing:,} of the {self.length:,} samples of {self.name} are missing. Cut it to the part that was "
                "recorded, or resample it."
            )
        knots = np.setdiff1d([gaps[0] - 1, gaps[1]], [-1, self.length])
        values = np.array([self.read(knot, knot + 1)[0] for knot in knots])

        def read(start: int, stop: int) -> Array:
            samples = self.read(start, stop)
            holes = np.flatnonzero(np.isnan(samples))
            samples[holes] = np.interp(start + holes, knots, values)
            return samples

        return replace(self, read=read, gaps=gaps)

    def missing(self, instants: Array, shortest: int = 1) -> Array:
        """Which of these instants lie in a gap of at least this many samples."""
        edges = self.gaps[:, self.gaps[1] - self.gaps[0] >= shortest].T.ravel()
        return np.searchsorted(edges, instants, "right") % 2 == 1

    def centred(self, start: int, count: int) -> tuple[Array, float]:
        """A stretch less its mean, with zeros outside the recording; and that mean."""
        stretch, low, high = np.zeros(count), max(start, 0), min(start + count, self.length)
        if low >= high:
            return stretch, 0.0
        samples = self.read(low, high)
        mean = float(samples[0] + np.mean(samples - samples[0]))  # exact for a constant
        stretch[low - start : high - start] = samples - mean
        return stretch, mean

    def _continued(self, start: int, count: int) -> tuple[Array, float]:
        stretch, mean = self.centred(start, count)
        continue_ends(stretch, *np.clip([-start, self.length - start], 0, count))
        return stretch, mean

    def at(self, start: float, step: float, count: int) -> tuple[Array, float]:
        """Like `centred`, at the instants start + step * n, by band-limited interpolation, and a little way past
        the recording's ends by prediction."""
        if step == 1 and start == round(start):
            return self._continued(round(start), count)
        first = int(start) - _MARGIN
        size = fft.next_fast_len(int(count * step) + 2 * _MARGIN, real=True)
        stretch, mean = self._continued(first, size)
        spectrum = fft.rfft(stretch)[: int(size / 2 / max(step, 1)) + 1]
        spectrum[1 : (size + 1) // 2] *= 2
        # The Fourier series at evenly spaced instants is a chirp transform, which is one convolution (Bluestein).
        bins = len(spectrum)
        chirp = _turns(np.arange(max(bins, count)) ** 2 * (step / size / 2))
        spectrum *= _turns(np.arange(bins) * ((start - first) / size)) * chirp[:bins]
        total = fft.next_fast_len(bins + count)
        kernel = np.concatenate([chirp[:count], np.zeros(total - count - bins + 1), chirp[bins - 1 : 0 : -1]]).conj()
        return (fft.ifft(fft.fft(spectrum, total) * fft.fft(kernel))[:count] * chirp[:count]).real / size, mean

    def resampled(self, rate: float) -> "Track":
        if rate == self.rate:
            return self
        step = self.rate / rate

        def read(start: int, stop: int) -> Array:
            values, mean = self.at(start * step, step, stop - start)
            return values + mean

        return replace(self, rate=rate, length=round(self.length / step), read=read, gaps=np.rint(self.gaps / step))


def _edges(missing: Array, start: int) -> Array:
    return start + np.flatnonzero(np.diff(missing, prepend=False, append=False))


def _turns(turns: Array) -> Array:
    return np.exp(2j * np.pi * (turns - np.rint(turns)))


def continue_ends(values: Array, first: int, last: int) -> None:
    """Put linear predictions, which fade out, before `first` and from `last` on."""
    for known, unknown in ((values[first:last], values[last:]), (values[first:last][::-1], values[:first][::-1])):
        known, unknown = known[-_SPAN:], unknown[:_SPAN]
        if len(unknown) and (scale := np.abs(known).max(initial=0)):
            fade = np.minimum(np.linspace(2, 0, _SPAN), 1)[: len(unknown)]
            unknown[:] = _predicted(known / scale, len(unknown)) * fade * scale


def _predicted(known: Array, count: int) -> Array:
    """By Burg's predictor, which keeps a hum going. `known` peaks at 1, and a prediction ends if it passes 2."""
    forward = backward = known
    errors, least = np.ones(1), 1e-9 * float(forward @ forward)
    for _ in range(min(_ORDER, len(known) // 16)):
        forward, backward = forward[1:], backward[:-1]
        if forward @ forward < 10 * least:  # further stages would fit rounding, and could blow up
            break
        reflection = -2 * (forward @ backward) / (forward @ forward + backward @ backward + least)
        forward, backward = forward + reflection * backward, backward + reflection * forward
        errors = np.append(errors, 0) + reflection * np.append(errors, 0)[::-1]
    order = len(errors) - 1
    pushes = np.append(-np.convolve(known[-order - 1 :], errors)[order + 1 :], np.zeros(count))[:count]
    values = lapack.dtbtrs(np.tile(errors, (count, 1)).T, pushes, uplo="L")[0]
    return np.where(np.logical_and.accumulate(np.abs(values) < 2), values, 0)


def spool(blocks: Iterable[Array], names: Sequence[str], rate: float, dtype: Any, stack: ExitStack) -> list[Track]:
    """A track for each column of the blocks. They last as long as `stack`."""
    files, length = [stack.enter_context(TemporaryFile()) for _ in names], 0  # noqa: SIM115
    edges: list[list[Array]] = [[np.zeros(0, int)] for _ in names]
    for block in blocks:
        if len(faults := np.argwhere(np.abs(block, dtype=np.float64) > LARGEST)):
            row, column = faults[0]
            raise DataError(f"Sample {length + row + 1:,} of {names[column]} is infinite or too large. Correct it.")
        for file, own, samples in zip(files, edges, block.T, strict=True):
            file.write(samples.astype(dtype).tobytes())
            own.append(_edges(np.isnan(samples), length))
        length += len(block)
    return [
        Track(name, rate, length, partial(_read, np.dtype(dtype), file)).bridged(np.concatenate(own))
        for name, file, own in zip(names, files, edges, strict=True)
    ]


def _read(dtype: np.dtype[Any], file: IO[bytes], start: int, stop: int) -> Array:
    file.seek(start * dtype.itemsize)
    return np.frombuffer(file.read((stop - start) * dtype.itemsize), dtype).astype(np.float64)
