"""`denoise` from file to file: which channels are cleaned, and which are their references."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Protocol

import numpy as np

from leastwise.errors import DataError, OptionError, listing
from leastwise.signal.denoising.frames import Array
from leastwise.signal.denoising.jobs import Job
from leastwise.signal.denoising.result import Denoised
from leastwise.signal.recordings.tracks import Track


class Recording(Protocol):
    name: str
    channels: list[str]
    notes: list[str]
    ordered: bool  # whether by convention its first channel is the primary, and all others are references
    signals: list[str]  # the channels that are used unless others are asked for
    spare: list[str]  # those that look like counters or events, but may be a sawtooth or a square wave

    def tracks(self, channels: Sequence[str]) -> list[Track]: ...

    def write(self, path: Path, blocks: Iterable[Array], channels: Sequence[str]) -> None: ...


def _chosen(recording: Recording, wanted: Sequence[str]) -> list[str]:
    if unknown := [name for name in wanted if name not in recording.channels]:
        raise OptionError(
            f"There is no signal {unknown[0]!r} in {recording.name}. Choose from {listing(recording.channels)}."
        )
    return list(dict.fromkeys(wanted))


def denoise_files(
    primary: Recording,
    reference: Recording | None,
    clip: Recording | None,
    output: Path,
    channels: Sequence[str],
    reference_channels: Sequence[str],
    hum: float | None = None,
) -> Denoised:
    """Without `reference`, the primary is by default the first channel, and the others are its references.

    With `hum`, only a second file or named channels are references.
    """
    ours, theirs = _chosen(primary, channels), _chosen(reference or primary, reference_channels)
    if reference:
        ours, theirs = ours or primary.signals, theirs or reference.signals or reference.spare
    elif hum and not theirs:
        ours = ours or primary.signals
    else:
        others = [name for name in primary.signals if name not in ours]
        if not (theirs or primary.ordered) and len(others) > (1 if ours else 2):
            raise OptionError(
                f"Name the references in {primary.name} with --reference-channel, from {listing(others)}. "
                "Choose only those that lack the wanted signal, for whatever they hold is removed."
            )
        ours = ours or [name for name in primary.signals if name not in theirs][:1]
        theirs = theirs or [name for name in primary.signals if name not in ours]
        if not theirs and len(primary.channels) == 2:  # nothing else can be meant
            theirs = [name for name in primary.spare if name not in ours]
    if not (ours and (theirs or (hum and not reference))):
        raise DataError(
            f"A primary and a reference are needed, and {(reference if ours and reference else primary).name} has too "
            "few signals. Give two files, or one with two channels or columns. A column that looks like a counter or "
            "events must be named, with --channel or --reference-channel. Mains hum needs only --hum."
        )
    tracks = primary.tracks(ours) + reference.tracks(theirs) if reference else primary.tracks(ours + theirs)
    voice: list[Track] = []
    if clip:  # one that is laid out like the recording has the same channels in the same roles
        voice = clip.tracks(ours + theirs if not reference and clip.signals == primary.signals else clip.signals)
    job = Job(tracks[: len(ours)], tracks[len(ours) :], voice, hum)
    if not (channels or primary.ordered):
        job.notes.append(f"Taken as the primary: {listing(ours)}. Choose with --channel.")
    if not reference_channels and (unused := [one for one in (reference or primary).spare if one not in ours + theirs]):
        job.notes.append(f"Left out as counters or events: {listing(unused)}. To use one, give --reference-channel.")
    job.notes += primary.notes
    primary.write(output, job.cleaned(), ours)
    return job.result(np.zeros(0))
