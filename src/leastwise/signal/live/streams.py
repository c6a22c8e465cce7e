"""The live canceller on sound files and pipes, for the command."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from leastwise.display.report import Report, Summarises
from leastwise.errors import DataError, OptionError, listing, warn
from leastwise.numerics.extended import Floats
from leastwise.signal.live.canceller import Canceller
from leastwise.signal.recordings.audio import Audio, PipedAudio, write_raw

PIPE = Path("-")

_BLOCK = 0.01  # seconds that are read from a pipe at a time
_ALIKE = 0.999  # a squared correlation
_LONGEST_TRAIL = 0.003  # seconds by which the reference may seem to come after its echo


class Call(Summarises):
    """Cleans a call block by block, and reports on it."""

    def __init__(self, rate: float, channels: int) -> None:
        self.rate, self._cancellers = rate, [Canceller(rate) for _ in range(channels)]
        self.samples, self.echo_delay, self.drift, self._before, self._after = 0, math.nan, math.nan, 0.0, 0.0

    def cleaned(self, blocks: Iterable[tuple[Floats, Floats]]) -> Iterator[Floats]:
        """From blocks of the primaries and of the references. The result lines up with them, and is as long."""
        first = self._cancellers[0]
        early, products = first.delay, np.zeros(1)
        for primaries, references in blocks:
            parts = [own.process(one, references) for own, one in zip(self._cancellers, primaries.T, strict=True)]
            self.samples, self._before = self.samples + len(primaries), self._before + np.square(primaries).sum()
            yield self._counted(np.column_stack([part.cleaned[early:] for part in parts]))
            early = max(early - len(primaries), 0)
            signals = np.hstack([primaries, references])
            products = products + signals.T @ signals
        self.echo_delay, self.drift = first.echo_delay, first.drift
        if self.samples and _has_copy(products, len(self._cancellers)):
            warn("The primary and a reference are the same signal, at some level. Nothing is left: check the channels.")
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


def _has_copy(products: Floats, primaries: int) -> bool:
    """Whether some reference is a multiple of some primary, from the sums of products of all the channels."""
    energies = products.diagonal()
    bounds = np.outer(energies[:primaries], energies[primaries:])
    return bool((products[:primaries, primaries:] ** 2 > _ALIKE * bounds).any())


def cancel_live(
    primary: Path, reference: Path | None, output: Path, rate: float | None, chosen: Sequence[str], heard: Sequence[str]
) -> Call:
    """`chosen` and `heard` number the channels to clean and the references. Any one input, and the output, may be -."""
    if primary == reference == PIPE:
        raise OptionError("Only one input can be standard input. Send the two as the channels of one stream.")
    raw_rate = None if rate is None else round(Canceller(rate).rate)  # which checks it
    with ExitStack() as stack:
        paths = [path for path in (primary, reference) if path]
        inputs = [PipedAudio(raw_rate, 3 - len(paths), stack) if path == PIPE else Audio(path, stack) for path in paths]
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
        blocks = call.cleaned((a[:, cleaned], b[:, references]) for a, b in _blocks(inputs[0], inputs[-1], size))
        if output == PIPE:
            write_raw(blocks)
        else:
            inputs[0].length = 0 if primary == PIPE else near.frames
            inputs[0].write(output, blocks, [str(channel + 1) for channel in cleaned])
    return call


def _channels(names: Sequence[str], sound: Any, option: str) -> list[int]:
    numbers = [str(channel + 1) for channel in range(sound.channels)]
    if unknown := [name for name in names if name not in numbers]:
        raise OptionError(f"There is no channel {listing(unknown)} for {option}. Choose from {listing(numbers)}.")
    return [numbers.index(name) for name in dict.fromkeys(names)]


def _blocks(near: Audio, far: Audio, size: int) -> Iterator[tuple[Floats, Floats]]:
    """Until the primary ends. A reference that ends sooner is silent from there."""
    while len(block := near.read(size)):
        heard = block if far is near else far.read(len(block))
        yield block, np.pad(heard, ((0, len(block) - len(heard)), (0, 0)))
