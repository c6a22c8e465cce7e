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
from leastwise.signal.recordings.tracks import Track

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
        noise, trial = np.zeros((2, stretch.length))  # the second comes from fits that never saw the scored samples
        scored, paths = stretch.held & stretch.live, None
        with alone():  # the matrices are small, and BLAS's threads would only wait for each other
            if references:
                paths, noise, trial = find_paths(stretch, clocks)
                noise += level.of(stretch, paths, trial)
                noise *= ndimage.maximum_filter1d(paths.usable, stretch.frames.size)
                clocks, scored = paths.clocks, paths.usable & (stretch.held | (paths.method == "plain"))
            lines = _add_lines(noise, trial, stretch, paths, hum)

        noise *= stretch.live
        noise[: len(tail)] += (tail - noise[: len(tail)]) * np.linspace(1, 0, len(tail))
        noise, tail = np.split(noise, [end - start])
        cleaned, places = primary.read(start, end) - noise, np.flatnonzero(scored[: end - start])
        bridged, before = stretch.centred[: end - start] + stretch.mean, stretch.centred[places]
        yield CleanedBlock(start, bridged, cleaned, start + places, before, before - trial[places], paths, lines)


def _add_lines(
    noise: Array, trial: Array, stretch: Stretch, paths: Paths | None, hum: float | None
) -> dict[float, Line]:
    """Add the mains to both estimates, and the references' lines that were too weak or unsteady for the filter."""
    sought = [(hum, stretch.live, True)] if hum else []
    if paths:
        sought += [(nominal, paths.usable, False) for nominal in reference_lines(paths.references, stretch.rate)]
    lines: dict[float, Line] = {}
    for nominal, usable, mains in sought:
        left = (stretch.centred - noise) / stretch.scale
        if found := find_hum(left, usable, stretch.rate, nominal, mains):
            noise += found.estimate * usable * stretch.scale
            trial += found.trial * usable * stretch.scale
            lines |= {key: Line(at, height * stretch.scale) for key, (at, height) in found.lines.items()}
    return lines


class _NoiseLevel:
    """The noise's mean in each stretch. The filters see centred references, and would leave steps between stretches."""

    origin: Array | None = None  # the references' means when they first helped
    level = 0.0  # the noise's mean then

    def of(self, stretch: Stretch, paths: Paths, noise: Array) -> float:
        gains = np.zeros(len(paths.means))  # what a constant in each reference becomes in the primary
        for start, stop, fir in paths.pieces:
            gains += fir.taps.sum(axis=1) * (stop - start) / stretch.length
        if self.origin is None and paths.pieces:
            self.origin = paths.means
            # A reference's mean may be noise or only its sensor's offset. It may lessen the primary's, never add to it.
            left = stretch.mean + (stretch.centred - noise)[paths.usable].mean()
            self.level = 0.0 if stretch.start else float(np.median([0, gains @ paths.means, left]))
        return 0.0 if self.origin is None else self.level + float(gains @ (paths.means - self.origin))
