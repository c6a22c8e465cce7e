"""Sound files, in any format that libsndfile knows."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

import numpy as np
import soundfile

from leastwise.errors import DataError, OptionError, warn
from leastwise.signal.denoising.frames import Array
from leastwise.signal.denoising.tracks import Track, spool
from leastwise.store.atomic import replacing

_BLOCK = 2**15  # also keeps the Vorbis encoder within its stack
_BITS = {"PCM_S8": 8, "PCM_U8": 8, "PCM_16": 16, "PCM_24": 24, "PCM_32": 32}
_FORMATS = {"AIF": "AIFF", "AIFC": "AIFF", "OGA": "OGG", "OPUS": "OGG", "SND": "AU"}


@contextmanager
def _explained(failure: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except soundfile.LibsndfileError as error:
        raise DataError(f"{failure} ({error.error_string.rstrip('.')}). {remedy}") from error


class Audio:
    """A sound file. Its channels are named by their numbers, from 1."""

    def __init__(self, path: Path, stack: ExitStack) -> None:
        self.name, self.stack = repr(str(path)), stack
        try:
            handle = stack.enter_context(open(path, "rb"))  # noqa: SIM115
        except OSError as error:
            raise DataError(f"Cannot read {self.name}: {error.strerror}. Check the name and the folder.") from error
        with self._reading():
            self.file = stack.enter_context(soundfile.SoundFile(os.dup(handle.fileno())))
        self.channels = self.signals = [str(index + 1) for index in range(self.file.channels)]

    def _reading(self) -> AbstractContextManager[None]:
        return _explained(f"Cannot read {self.name} as sound", "Convert it to WAV or, if it is a table, give --rate.")

    def tracks(self, channels: Sequence[str]) -> list[Track]:
        dtype = "float64" if self.file.subtype in ("DOUBLE", "PCM_32", "ALAC_32") else "float32"
        names = [f"channel {one} of {self.name}" if self.file.channels > 1 else self.name for one in channels]

        def blocks() -> Iterator[Array]:
            while len(block := self.file.read(_BLOCK, dtype, always_2d=True)):
                yield block[:, [int(one) - 1 for one in channels]]

        with self._reading():
            return spool(blocks(), names, self.file.samplerate, dtype, self.stack)

    def write(self, path: Path, blocks: Iterable[Array], channels: Sequence[str]) -> None:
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
        clipped = 0
        with (
            replacing(path) as file,
            _explained(f"Cannot write {str(path)!r}", "Name a WAV file on a disk with room."),
            soundfile.SoundFile(
                os.dup(file.fileno()), "w", self.file.samplerate, len(channels), subtype, format=kind
            ) as sound,
        ):
            for block in blocks:
                samples, over = _within_range(block, subtype)
                clipped += over
                for start in range(0, len(samples), _BLOCK):
                    sound.write(samples[start : start + _BLOCK])
        if clipped:
            warn(f"{clipped:,} samples were clipped at full scale. Convert the primary to float to keep them.")


def _within_range(samples: Array, subtype: str) -> tuple[Array, int]:
    """As the format can hold them, and how many had to be clipped."""
    if subtype in ("FLOAT", "DOUBLE"):
        return samples, 0
    full = 2.0 ** (_BITS.get(subtype, 16) - 1)
    steps = np.rint(samples * full)
    kept = np.clip(steps, -full, full - 1)
    return (kept * (2**31 / full)).astype(np.int32), int(np.count_nonzero(kept != steps))
