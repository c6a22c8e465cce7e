"""Cleans a recording of any length in overlapping stretches, each with its own clocks, filters and lines."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from leastwise.numerics.threads import alone
from leastwise.signal.denoising.alignment import Clock, Stretch
from leastwise.signal.denoising.frames import Array
from leastwise.signal.denoising.lines import Line, find_hum, reference_lines
from leastwise.signal.denoising.paths import Paths, find_paths
from leastwise.signal.denoising.tracks import Track

_SECONDS = 20  # in a stretch
_SAMPLES = 2**15, 2**20  # and its limits


class CleanedBlock(NamedTuple):
    """Consecutive samples of the output, and how they came about."""

    start: int
    primary: Array  # with its gaps bridged
    cleaned: Array  # with NaN in them
    scored: Array  # which samples were held out
    before: Array  # their values less the mean
    after: Array  # and what a filter that never saw them left
    paths: Paths | None  # None without references
    lines: dict[float, Line]  # by nominal frequency


def cancel(
    primary: Track, references: Sequence[Track], leaks: Sequence[Track], hum: float | None
) -> Iterator[CleanedBlock]:
    size = int(np.clip(_SECONDS * primary.rate, *_SAMPLES))
    count, overlap = max(round(primary.length / size), 1), size // 20
    clocks: Sequence[Clock] = [Clock()] * len(references)
    level, tail = _NoiseLevel(), np.zeros(0)
    for index in range(count):
        start, end = primary.length * index // count, primary.length * (index + 1) // count
        stretch = Stretch(primary, references, leaks, start, min(end + overlap, primary.length))
        centred = stretch.primary.astype(np.float64) * stretch.scale
        noise, trial = np.zeros((2, stretch.length))
        usable, held, paths, sought = stretch.live, stretch.held, None, [hum] if hum else []
        lines: dict[float, Line] = {}
        with alone():  # the matrices are small, and BLAS's threads would only wait for each other
            if references:
                paths, noise, trial = find_paths(stretch, clocks)
                clocks, usable = paths.clocks, paths.usable
                held = held | (paths.method == "plain")  # which has a held-out estimate of every sample
                noise = noise + level.of(paths, centred + stretch.mean - trial, first=not start)
                noise *= ndimage.maximum_filter1d(usable, stretch.frames.size)
                # A line may be too weak for the filter's frames to show, or may wander where its reference does not.
                sought += reference_lines(paths.references, primary.rate)
            for nominal in sought:
                left = (centred - noise + noise.mean()) / stretch.scale
                if found := find_hum(left, usable, primary.rate, nominal, mains=nominal == hum):
                    scale = stretch.scale * (stretch.live if nominal == hum else usable)
                    noise, trial = noise + found.estimate * scale, trial + found.trial * scale
                    lines |= {key: Line(at, height * stretch.scale) for key, (at, height) in found.lines.items()}
        noise *= stretch.live
        noise[: len(tail)] += (tail - noise[: len(tail)]) * np.linspace(1, 0, len(tail))
        noise, tail = np.split(noise, [end - start])
        bridged, cleaned = np.add(*primary.centred(start, end - start)), primary.read(start, end) - noise
        scored = np.flatnonzero((held & usable)[: end - start])
        before = centred[scored]
        yield CleanedBlock(start, bridged, cleaned, start + scored, before, before - trial[scored], paths, lines)


class _NoiseLevel:
    """The noise's mean in each stretch. The filters see centred references, and would leave steps between stretches."""

    origin: Array | None = None  # the references' means when they first helped
    level = 0.0  # the noise's mean then

    def of(self, paths: Paths, cleaned: Array, first: bool) -> float:
        gains = np.zeros(len(paths.means))  # what a constant in each reference becomes in the primary
        for start, stop, fir in paths.pieces:
            gains += fir.taps.sum(axis=1) * (stop - start) / len(cleaned)
        if self.origin is None and paths.pieces:
            self.origin = paths.means
            # A reference's mean may be noise or only its sensor's offset. It may lessen the primary's, never add to it.
            self.level = float(np.median([0, gains @ paths.means, cleaned[paths.usable].mean()])) if first else 0.0
        return 0.0 if self.origin is None else self.level + float(gains @ (paths.means - self.origin))
