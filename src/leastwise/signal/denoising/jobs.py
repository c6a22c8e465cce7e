"""`lw.signal.denoise`: checks that recordings belong together, cleans them, and says what was removed.

The method is in `stretches.cancel`, which walks through a recording, and `paths.find_paths`, which fits each stretch.
"""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np

from leastwise.errors import DataError, LimitError, OptionError, warn
from leastwise.signal.denoising.alignment import MOST_DRIFT
from leastwise.signal.denoising.frames import Array
from leastwise.signal.denoising.leakage import clip_level, leak, leak_levels
from leastwise.signal.denoising.lines import shortest
from leastwise.signal.denoising.result import Denoised, RunningReport
from leastwise.signal.denoising.stretches import cancel
from leastwise.signal.inputs import channels, positive
from leastwise.signal.recordings.tracks import Track
from leastwise.sources.source import tracked

FEWEST_SAMPLES, MOST_REFERENCES, MOST_RATIO = 256, 16, 24
_NOTHING_LEFT = 1e-5  # of the primary's power
_INTERPOLATED = 1e-2  # of the same: what a delay by part of a sample may change in a copy
_EMPTY = (
    "Nothing is left of the primary. Either it held only noise, or both inputs are one microphone. "
    "Check that the reference comes from another sensor."
)


def denoise(
    primary: Any,
    reference: Any,
    rate: float,
    voice_only: Any = None,
    *,
    reference_rate: float | None = None,
    hum: float | None = None,
) -> Denoised:
    """Take out of the primary the noise that the reference hears. The lag, drift and filter need no tuning.

    Args:
        primary: The wanted signal with noise. If it has several columns, each is cleaned. NaN is a missing sample.
        reference: The noise as another sensor heard it, with a column for each sensor if there are several.
            It may be None with `hum`.
        rate: Samples a second.
        voice_only: A clip of the wanted signal without the noise, with a column for the primary and then one for each
            reference. It undoes the colouring where the wanted signal leaks into a reference.
        reference_rate: The reference's own rate, if that differs.
        hum: The mains' frequency, 50 or 60. Its hum is removed with its harmonics, and needs no reference.

    Example:
        >>> import numpy as np, leastwise as lw
        >>> noise, voice = np.random.default_rng(0).normal(size=(2, 16_000)) * [[1], [0.01]]
        >>> primary = voice + np.convolve(noise, [0.6, -0.3, 0.2])[:16_000]
        >>> round(float(lw.signal.denoise(primary, noise, 16_000).cleaned.std()), 3)
        0.01
    """
    rate = positive(rate, "rate")
    other = rate if reference_rate is None else positive(reference_rate, "reference_rate")
    clip = [] if voice_only is None else _tracks(voice_only, "voice_only", rate)
    primaries = _tracks(primary, "the primary", rate)
    job = Job(primaries, [] if reference is None else _tracks(reference, "the reference", other), clip, hum)
    cleaned, start = np.empty((primaries[0].length, len(primaries))), 0
    for block in job.cleaned():
        cleaned[start : start + len(block)] = block
        start += len(block)
    return job.result(cleaned.reshape(np.shape(primary)))


def _tracks(values: Any, name: str, rate: float) -> list[Track]:
    array = channels(values, name, gaps=True)
    if np.iscomplexobj(array):
        raise DataError(f"There are complex numbers in {name}. Give real samples, or use lw.signal.wiener.")
    if array.shape[1] > max(len(array), 1):
        raise DataError(f"The shape of {name} is {array.shape}. Transpose it, so that it has a row for each sample.")
    several = array.shape[1] > 1
    columns = getattr(values, "column_names", getattr(values, "columns", None))  # of an Arrow table or a frame
    labels: Sequence[object] = range(array.shape[1]) if several else [getattr(values, "name", None)]
    labels = labels if columns is None else list(columns)
    names = [name if label in (None, "") else f"column {label!r} of {name}" for label in labels]
    return [Track.of(own, rate, one) for own, one in zip(names, array.T, strict=True)]


class Job:
    """`clip` is empty, or has the wanted signal alone in the primary and then in each reference."""

    def __init__(
        self, primaries: Sequence[Track], references: Sequence[Track], clip: Sequence[Track], hum: float | None
    ) -> None:
        primary, self.hum = primaries[0], None if hum is None else _mains(hum, primaries[0])
        if not references and (clip or not hum):
            raise OptionError("There is no reference. Give one or, to remove mains hum alone, only hum=50 or hum=60.")
        _check(primaries, references, clip)
        self.notes = list(_mismatches(primary, references[0])) if references else []
        for note in self.notes:
            warn(note)
        for tracks, fate in ((primaries, "bridged for the fit, and left missing"), (references, "bridged")):
            for track in tracks:
                if track.missing:
                    self.notes.append(f"Missing samples in {track.name}: {track.missing:,}, {fate}.")
        self.rounding = max(map(_rounding, (primary, *references)))
        self.primaries, self.references = primaries, [track.resampled(primary.rate) for track in references]
        clip = [track.resampled(primary.rate) for track in clip]
        self.leaks = [leak(primary, clip[0], heard) for heard in clip[1:]]
        self.clip_levels = np.array([clip_level(clip[0], heard) for heard in clip[1:]])
        self.tally = RunningReport(primary.length, primary.rate, [track.name for track in references])

    def cleaned(self) -> Iterator[Array]:
        """Blocks with a column for each primary."""
        channels = zip(*(cancel(one, self.references, self.leaks, self.hum) for one in self.primaries), strict=True)
        for blocks in tracked(channels, lambda done: (done[0].start + len(done[0].cleaned)) / self.tally.length):
            self.tally.add(blocks)
            yield np.column_stack([block.cleaned for block in blocks])

    def result(self, cleaned: Array) -> Denoised:
        leaks, notes = self.clip_levels if self.leaks else leak_levels(self.tally.leaked), list(self.notes)
        remedy = (
            "The voice-only clip was used to undo that."
            if self.leaks
            else "So part of it was cancelled, and the reduction overstates the gain. Give a voice-only clip."
        )
        for track, level in zip(self.references, leaks, strict=True):
            if np.isfinite(level):
                notes.append(f"The wanted signal leaks into {track.name} at {level:z.0f} dB. {remedy}")
        if self.hum and not self.tally.lines:
            notes.append(f"No {'further ' * bool(self.tally.taps)}hum was found near {self.hum:g} Hz or its harmonics.")
        empty = self.tally.powers[1].sum() < _NOTHING_LEFT * self.tally.powers[0].sum()
        copied = self.tally.difference < np.clip(3 * self.rounding, _INTERPOLATED if empty else _NOTHING_LEFT, 0.1)
        if self.tally.taps and (empty or copied):
            notes.append(_EMPTY)
            if copied:  # otherwise it came by a path of its own, as noise does
                warn(_EMPTY)
        return self.tally.result(cleaned, leaks, notes)


def _check(primaries: Sequence[Track], references: Sequence[Track], clip: Sequence[Track]) -> None:
    primary = primaries[0]
    for track in (primary, *references[:1], *clip[:1]):
        if not 1 / MOST_RATIO <= track.rate / primary.rate <= MOST_RATIO:
            raise LimitError(
                f"The rates of {primary.name} and {track.name} differ more than {MOST_RATIO}-fold. Resample one."
            )
        if track.length < (least := FEWEST_SAMPLES * max(track.rate / primary.rate, 1)):
            raise DataError(f"There are {track.length:,} samples in {track.name}. Give at least {least:,.0f}.")
    if len(references) > MOST_REFERENCES:
        raise LimitError(f"There are {len(references):,} references, and the limit is {MOST_REFERENCES}. Choose some.")
    for one, other in product(primaries, references):
        _require_different(one, other)
    if clip and (len(primaries) > 1 or len(clip) != 1 + len(references)):
        raise DataError(
            f"The voice-only clip has {len(clip)} channel{'s' * (len(clip) > 1)}. It needs {1 + len(references)}: "
            "one for a single primary, and then one for each reference."
        )
    if clip and not clip[0].centred(0, min(clip[0].length, 2**20))[0].any():
        raise DataError(f"There is only silence in {clip[0].name}. Record the voice with both microphones.")


def _mains(hum: float, primary: Track) -> float:
    if (hum := positive(hum, "hum")) > 0.49 * primary.rate:
        raise OptionError(
            f"hum={hum:g} needs more than {hum / 0.49:.0f} samples a second, and the rate is {primary.rate:g}. "
            "Check the rate, or give the frequency at which the hum shows in the samples."
        )
    if primary.length < (least := shortest(primary.rate, hum)):
        raise DataError(f"There are {primary.length:,} samples in {primary.name}. To follow hum, give {least:,}.")
    return hum


def _rounding(track: Track) -> float:
    """The share of a track's power that rounding to its grid of values would account for."""
    samples = track.centred(0, min(track.length, 2**18))[0]
    if len(steps := np.diff(np.unique(samples))) < 8:  # a switch, rather than a measurement
        return 0.0
    return float((np.quantile(steps, 0.2) / samples.std()) ** 2 / 12)


def _require_different(one: Track, other: Track) -> None:
    varies = False
    for start in range(0, length := min(one.length, other.length), 2**16):
        ours, theirs = (track.read(start, min(start + 2**16, length)) for track in (one, other))
        if not np.array_equal(ours, theirs, equal_nan=True):
            return
        varies |= bool(np.ptp(ours))
    if varies:
        raise DataError(
            f"The same signal is in {one.name} and in {other.name}, so cancelling would leave nothing. "
            "Give a reference from another sensor, which hears the noise without the wanted signal."
        )


def _mismatches(primary: Track, reference: Track) -> Iterator[str]:
    if reference.rate != primary.rate:
        yield f"The rates differ: the reference was resampled from {reference.rate:g} to {primary.rate:g} Hz."
    ours, theirs = primary.length / primary.rate, reference.length / reference.rate
    if abs(ours - theirs) > MOST_DRIFT * ours + 1 / min(primary.rate, reference.rate):
        rest = "What it does not cover is left as it was." if theirs < ours else "The output has the primary's length."
        yield (
            f"The lengths differ: the primary has {primary.length:,} samples ({ours:g} s) and the reference "
            f"{reference.length:,} ({theirs:g} s). {rest}"
        )
