"""The live canceller on sound files and pipes, for the command."""

import math
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from leastwise.display.report import Report, Summarises
from leastwise.errors import DataError, OptionError, listing, warn
from leastwise.numerics.extended import Floats
from leastwise.signal.denoising.audio import Audio
from leastwise.signal.live.canceller import Canceller

PIPE = Path("-")

_BLOCK = 0.01  # seconds that are read from a pipe at a time
_LONGEST_TRAIL = 0.003  # seconds by which the reference may seem to come after its echo
_FULL_SCALE = 2**15


class Call(Summarises):
    """Cleans a call block by block, and reports on it."""

    def __init__(self, rate: float, channels: int) -> None:
        self.rate, self._cancellers = rate, [Canceller(rate) for _ in range(channels)]
        self.samples, self.echo_delay, self.drift, self._before, self._after = 0, math.nan, math.nan, 0.0, 0.0

    def cleaned(self, blocks: Iterable[tuple[Floats, Floats]]) -> Iterator[Floats]:
        """From blocks of the primaries and of the references. The result lines up with them, and is as long."""
        first = self._cancellers[0]
        early, same = first.delay, True
        for primaries, references in blocks:
            parts = [own.process(one, references) for own, one in zip(self._cancellers, primaries.T, strict=True)]
            self.samples, self._before = self.samples + len(primaries), self._before + np.square(primaries).sum()
            yield self._counted(np.column_stack([part.cleaned[early:] for part in parts]))
            early = max(early - len(primaries), 0)
            same = same & (primaries[:, :, None] == references[:, None]).all(axis=0)
        self.echo_delay, self.drift = first.echo_delay, first.drift
        if self._before and np.any(same):
            warn("The primary and a reference are the same signal, so nothing is left. Check the channels.")
        elif self.echo_delay < -_LONGEST_TRAIL:
            warn("The reference comes after its echo, too late to cancel it. Delay the microphone, or omit --live.")
        yield self._counted(np.column_stack([own.flush().cleaned[early:] for own in self._cancellers]))

    def _counted(self, block: Floats) -> Floats:
        self._after += np.square(block).sum()
        return block

    def to_dict(self) -> dict[str, Any]:
        reduction = 10 * math.log10(self._before / self._after) if self._after else 0.0
        found = {"reduction": reduction, "echo_delay": self.echo_delay, "drift": self.drift}
        return {"rate": self.rate, "samples": self.samples, "delay": self._cancellers[0].delay} | found

    def summary(self) -> Report:
        echo = (
            f"The echo is {1000 * self.echo_delay:.1f} ms after the reference, which drifts by {self.drift:z.0f} ppm."
        )
        lines = [
            f"Cancelled live: {self.samples / self.rate:.1f} s at {self.rate:g} Hz",
            f"The power fell by {self.to_dict()['reduction']:.1f} dB.",
            "No echo of the reference was found by the end." if math.isnan(self.echo_delay) else echo,
        ]
        return Report([lines])


def cancel_live(
    primary: Path, reference: Path | None, output: Path, rate: float | None, chosen: Sequence[str], heard: Sequence[str]
) -> Call:
    """`chosen` and `heard` number the channels to clean and the references. Any one input, and the output, may be -."""
    if primary == reference == PIPE:
        raise OptionError("Only one input can be standard input. Send the two as the channels of one stream.")
    with ExitStack() as stack:
        paths = [path for path in (primary, reference) if path]
        inputs = [_PipedAudio(rate, 3 - len(paths), stack) if path == PIPE else Audio(path, stack) for path in paths]
        near, far = inputs[0].file, inputs[-1].file
        if near.samplerate != far.samplerate:
            raise DataError(
                f"The primary has {near.samplerate:,} samples a second and the reference {far.samplerate:,}. "
                "Resample one, or leave out --live."
            )
        cleaned = _channels(chosen, near, "--channel") or list(range(near.channels if reference else 1))
        others = [channel for channel in range(far.channels) if reference or channel not in cleaned]
        references = _channels(heard, far, "--reference-channel") or others
        if not references or not set(references) <= set(others):
            raise OptionError("--live needs a reference apart from the primary. Give a second file, or channel.")
        call = Call(near.samplerate, len(cleaned))
        size = round(near.samplerate * (_BLOCK if PIPE in (primary, reference) else 1))
        blocks = call.cleaned((a[:, cleaned], b[:, references]) for a, b in _blocks(near, far, size))
        if output == PIPE:
            _write_raw(blocks)
        else:
            inputs[0].length = 0 if primary == PIPE else near.frames
            inputs[0].write(output, blocks, [str(channel + 1) for channel in cleaned])
    return call


class _PipedAudio(Audio):
    """Standard input: a sound stream with a header or, given a rate, bare 16-bit samples."""

    def __init__(self, rate: float | None, channels: int, stack: ExitStack) -> None:
        if sys.stdin is None or sys.stdin.isatty():
            raise OptionError("- reads standard input, but nothing is piped to it. Pipe sound in, or name a file.")
        raw: dict[str, Any] = {}
        if rate is not None:
            raw = {
                "samplerate": round(Canceller(rate).rate),
                "channels": channels,
                "subtype": "PCM_16",
                "format": "RAW",
            }
        try:  # by libsndfile's own name for it, since on Windows it cannot use our descriptors
            self.file = stack.enter_context(soundfile.SoundFile(b"-", **raw))
        except soundfile.LibsndfileError:
            raise DataError("Standard input is not a WAV stream. For bare 16-bit samples, give --rate.") from None
        if not self.file.frames:
            raise DataError("The header on standard input says that there is no sound. Pipe bare samples, with --rate.")
        self.name, self.length = "standard input", 0


def _channels(names: Sequence[str], sound: Any, option: str) -> list[int]:
    numbers = [str(channel + 1) for channel in range(sound.channels)]
    if unknown := [name for name in names if name not in numbers]:
        raise OptionError(f"There is no channel {listing(unknown)} for {option}. Choose from {listing(numbers)}.")
    return [numbers.index(name) for name in dict.fromkeys(names)]


def _blocks(near: Any, far: Any, size: int) -> Iterator[tuple[Floats, Floats]]:
    """Until the primary ends. A reference that ends sooner is silent from there."""
    try:
        while len(block := near.read(size, always_2d=True)):
            heard = block if far is near else far.read(len(block), always_2d=True)
            yield block, np.pad(heard, ((0, len(block) - len(heard)), (0, 0)))
    except soundfile.LibsndfileError as error:
        raise DataError(f"The sound is damaged ({error.error_string.rstrip('.')}). Convert it to WAV.") from error


def _write_raw(blocks: Iterable[Floats]) -> None:
    if sys.stdout.isatty():
        raise OptionError("-o - writes sound to standard output, which is a terminal. Pipe it, or name a file.")
    clipped = 0
    for block in blocks:
        steps = np.rint(block * _FULL_SCALE)
        kept = np.clip(steps, -_FULL_SCALE, _FULL_SCALE - 1)
        clipped += int(np.count_nonzero(kept != steps))
        sys.stdout.buffer.write(kept.astype("<i2").tobytes())
        sys.stdout.buffer.flush()
    if clipped:
        warn(f"{clipped:,} samples were clipped at full scale. Turn the microphone down.")
