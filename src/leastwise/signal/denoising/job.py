"""Checks that recordings belong together, and cleans them with a progress report."""

from collections.abc import Iterator, Sequence

import numpy as np

from leastwise.errors import DataError, LimitError, warn
from leastwise.signal.denoising.cancelling import cancel
from leastwise.signal.denoising.frames import Array
from leastwise.signal.denoising.lag import MOST_DRIFT
from leastwise.signal.denoising.leakage import leak
from leastwise.signal.denoising.result import Denoised, RunningReport
from leastwise.signal.denoising.tracks import Track
from leastwise.sources.progress import tracked

FEWEST_SAMPLES, MOST_REFERENCES, MOST_RATIO = 256, 16, 24


class Job:
    """`clip` is empty, or has the wanted signal alone in the primary and then in each reference."""

    def __init__(self, primaries: Sequence[Track], references: Sequence[Track], clip: Sequence[Track]) -> None:
        primary = primaries[0]
        for track in (primary, *references[:1], *clip[:1]):
            _require_enough(track, primary)
        if len(references) > MOST_REFERENCES:
            raise LimitError(
                f"There are {len(references):,} references, and the limit is {MOST_REFERENCES}. Choose some."
            )
        for one in primaries:
            for other in references:
                _require_different(one, other)
        if clip and (len(primaries) > 1 or len(clip) != 1 + len(references)):
            raise DataError(
                f"The voice-only clip has {len(clip)} channel{'s' * (len(clip) > 1)}. It needs {1 + len(references)}: "
                "one for a single primary, and then one for each reference."
            )
        if clip and not clip[0].centred(0, min(clip[0].length, 2**20))[0].any():
            raise DataError(f"There is only silence in {clip[0].name}. Record the voice with both microphones.")
        self.notes = list(_mismatches(primary, references[0]))
        for note in self.notes:
            warn(note)
        self.primaries, self.references = primaries, [track.resampled(primary.rate) for track in references]
        clip = [track.resampled(primary.rate) for track in clip]
        self.leaks = [leak(primary, clip[0], heard) for heard in clip[1:]]
        self.tally = RunningReport(primary.length, primary.rate)

    def cleaned(self) -> Iterator[Array]:
        """Blocks with a column for each primary."""
        channels = zip(*(cancel(one, self.references, self.leaks) for one in self.primaries), strict=True)
        for blocks in tracked(channels, lambda done: (done[0].start + len(done[0].cleaned)) / self.tally.length):
            self.tally.add(blocks)
            yield np.column_stack([block.cleaned for block in blocks])

    def result(self, cleaned: Array) -> Denoised:
        return self.tally.result(cleaned, len(self.references), self.notes)


def _require_enough(track: Track, primary: Track) -> None:
    if not 1 / MOST_RATIO <= track.rate / primary.rate <= MOST_RATIO:
        raise LimitError(
            f"The rates of {primary.name} and {track.name} differ more than {MOST_RATIO}-fold. Resample one of them."
        )
    if track.length < (least := FEWEST_SAMPLES * max(track.rate / primary.rate, 1)):
        raise DataError(f"There are {track.length:,} samples in {track.name}. Give at least {least:,.0f}.")


def _require_different(one: Track, other: Track) -> None:
    varies = False
    for start in range(0, length := min(one.length, other.length), 2**16):
        ours, theirs = (track.read(start, min(start + 2**16, length)) for track in (one, other))
        if not np.array_equal(ours, theirs):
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
