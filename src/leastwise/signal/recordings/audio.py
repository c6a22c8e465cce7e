"""Sound in files and pipes, in any format that libsndfile knows."""

import os
import signal
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from leastwise.errors import DataError, LimitError, OptionError, warn
from leastwise.signal.inputs import Samples
from leastwise.signal.recordings.tracks import Track, spool
from leastwise.store.atomic import StrPath, replacing

_BLOCK = 2**15  # also keeps the Vorbis encoder within its stack
_BITS = {"PCM_S8": 8, "PCM_U8": 8, "PCM_16": 16, "PCM_24": 24, "PCM_32": 32}
_BYTES = {name: bits // 8 for name, bits in _BITS.items()} | {"FLOAT": 4, "DOUBLE": 8, "ULAW": 1, "ALAW": 1}
_MOST_BYTES = 2**32 - 2**16  # of samples, in a container whose header counts them in 32 bits
_FORMATS = {"AIF": "AIFF", "AIFC": "AIFF", "OGA": "OGG", "OPUS": "OGG", "SND": "AU"}


@contextmanager
def _explained(failure: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except soundfile.LibsndfileError as error:
        raise DataError(f"{failure} ({error.error_string.rstrip('.')}). {remedy}") from error


def _native(path: StrPath) -> str | bytes:
    """A name for libsndfile, which on Windows cannot use our descriptors. It takes "-" for standard input."""
    name = os.path.abspath(path)
    return name if os.name == "nt" else os.fsencode(name)


class Audio:
    """A sound file. Its channels are named by their numbers, from 1."""

    ordered = True

    def __init__(self, path: Path, stack: ExitStack) -> None:
        self.name, self.stack = repr(str(path)), stack
        try:
            stack.enter_context(open(path, "rb"))  # noqa: SIM115  # libsndfile would not say why it cannot
        except OSError as error:
            raise DataError(f"Cannot read {self.name}: {error.strerror}. Check the name and the folder.") from error
        if path.suffix.lower() == ".raw":
            raise DataError(f"{self.name} does not state its rate and format. Convert it to WAV.")
        with self._reading():
            self.file = stack.enter_context(soundfile.SoundFile(_native(path)))
        self.channels = self.signals = [str(index + 1) for index in range(self.file.channels)]
        self.spare: list[str] = []
        self.notes: list[str] = []
        self.length = 0  # known once it is read

    def _reading(self) -> AbstractContextManager[None]:
        return _explained(f"Cannot read {self.name} as sound", "Convert it to WAV or, if it is a table, give --rate.")

    def read(self, count: int, dtype: str = "float64") -> Samples:
        """The next samples, with a column for each channel."""
        with self._reading():
            return self.file.read(count, dtype, always_2d=True)

    def tracks(self, channels: Sequence[str]) -> list[Track]:
        dtype = "float64" if self.file.subtype in ("DOUBLE", "PCM_32", "ALAC_32") else "float32"
        names = [f"channel {one} of {self.name}" if self.file.channels > 1 else self.name for one in channels]

        def blocks() -> Iterator[Samples]:
            while len(block := self.read(_BLOCK, dtype)):
                yield block[:, [int(one) - 1 for one in channels]]

        tracks = spool(blocks(), names, self.file.samplerate, dtype, self.stack)
        self.length = tracks[0].length
        return tracks

    def write(self, path: Path, blocks: Iterable[Samples], channels: Sequence[str]) -> None:
        """In this file's rate and sample format, and in the container that `path` names."""
        suffix = path.suffix[1:].upper()
        kind = _FORMATS.get(suffix, suffix) or self.file.format
        kind = self.file.format if kind == "WAV" and self.file.format in ("WAVEX", "RF64") else kind
        if kind not in soundfile.available_formats():
            raise OptionError(f"Cannot write sound to {str(path)!r}. End its name in .wav, .flac, .ogg or the like.")
        own = self.file.subtype
        wanted = ["OPUS"] if suffix == "OPUS" else [own, "FLOAT", "PCM_24", soundfile.default_subtype(kind)]
        if kind != "MP3" and own.startswith("MPEG"):  # libsndfile reads that from a WAV file, but cannot write it
            wanted = [one for one in wanted if one != own]
        subtype = next(one for one in wanted if soundfile.check_format(kind, one))
        if subtype != own and own in (*_BITS, "FLOAT", "DOUBLE"):
            warn(f"{str(path)!r} cannot hold {own} samples as the primary does, so it has {subtype}.")
        size = self.length * len(channels) * _BYTES.get(subtype, 0)
        if size > _MOST_BYTES and kind in ("WAV", "WAVEX", "AIFF", "AU"):
            if not (kind.startswith("WAV") and soundfile.check_format("RF64", subtype)):
                raise LimitError(
                    f"{str(path)!r} would pass the 4 GiB that {kind} can hold. End its name in .wav or .w64."
                )
            kind = "RF64"
        clipped = 0
        with (
            replacing(path) as file,
            _explained(f"Cannot write {str(path)!r}", "Name a WAV file on a disk with room."),
            soundfile.SoundFile(
                _native(file.name), "w", self.file.samplerate, len(channels), subtype, format=kind
            ) as sound,
        ):
            for block in blocks:
                samples, over = _within_range(block, subtype)
                clipped += over
                for start in range(0, len(samples), _BLOCK):
                    sound.write(samples[start : start + _BLOCK])
        if clipped:
            warn(f"{clipped:,} samples were clipped at full scale. Convert the primary to float to keep them.")


class PipedAudio(Audio):
    """Standard input: a sound stream with a header or, given a rate, bare 16-bit samples.

    Ctrl-C is how a recording is ended, so it counts as the stream's end, and loses nothing.
    """

    def __init__(self, rate: int | None, channels: int, stack: ExitStack) -> None:
        if sys.stdin is None or sys.stdin.isatty():
            raise OptionError("- reads standard input, but nothing is piped to it. Pipe sound in, or name a file.")
        raw: dict[str, Any] = {"samplerate": rate, "channels": channels, "subtype": "PCM_16", "format": "RAW"}
        try:  # by libsndfile's own name for it, since on Windows it cannot use our descriptors
            self.file = stack.enter_context(soundfile.SoundFile(b"-", **(raw if rate else {})))
        except soundfile.LibsndfileError:
            raise DataError("Standard input is not a WAV stream. For bare 16-bit samples, give --rate.") from None
        if not self.file.frames:
            raise DataError("The header on standard input says that there is no sound. Pipe bare samples, with --rate.")
        self.name, self.length, self._ended, self._may_have_header = "standard input", 0, False, bool(rate)
        stack.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, self._end))

    def _end(self, *_: object) -> None:
        self._ended = True

    def read(self, count: int, dtype: str = "float64") -> Samples:
        block = super().read(0 if self._ended else count, dtype)
        if self._may_have_header:
            self._may_have_header, start = False, _sixteen_bits(block)[0]
            if (start[:4], start[8:12]) == (b"RIFF", b"WAVE"):
                raise OptionError("Standard input is a WAV stream, and --rate is for bare samples. Leave it out.")
        return block


def write_raw(blocks: Iterable[Samples]) -> None:
    """To standard output as bare 16-bit samples, each block as soon as it comes."""
    if sys.stdout.isatty():
        raise OptionError("-o - writes sound to standard output, which is a terminal. Pipe it, or name a file.")
    clipped = 0
    for block in blocks:
        samples, over = _sixteen_bits(block)
        clipped += over
        sys.stdout.buffer.write(samples)
        sys.stdout.buffer.flush()
    if clipped:
        warn(f"{clipped:,} samples were clipped at full scale. Turn the microphone down.")


def _sixteen_bits(block: Samples) -> tuple[bytes, int]:
    samples, clipped = _within_range(block, "PCM_16")
    return (samples >> 16).astype("<i2").tobytes(), clipped


def _within_range(samples: Samples, subtype: str) -> tuple[Samples, int]:
    """As the format can hold them, in the top bits of 32 if they are whole numbers, and how many had to be clipped."""
    if subtype in ("FLOAT", "DOUBLE"):
        return samples, 0
    full = 2.0 ** (_BITS.get(subtype, 16) - 1)
    steps = np.rint(np.nan_to_num(samples) * full)
    kept = np.clip(steps, -full, full - 1)
    return (kept * (2**31 / full)).astype(np.int32), int(np.count_nonzero(kept != steps))
