"""Keeps a file's channels on disk, so that they are decoded once and can then be read in any order."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from functools import partial
from tempfile import TemporaryFile
from typing import IO, Any

import numpy as np

from leastwise.errors import DataError
from leastwise.signal.denoising.frames import Array
from leastwise.signal.denoising.tracks import Track
from leastwise.signal.inputs import LARGEST


def spool(blocks: Iterable[Array], names: Sequence[str], rate: float, dtype: Any, stack: ExitStack) -> list[Track]:
    """A track for each column of the blocks. They last as long as `stack`."""
    files, length = [stack.enter_context(TemporaryFile()) for _ in names], 0  # noqa: SIM115
    for block in blocks:
        if len(faults := np.argwhere(~(np.abs(block, dtype=np.float64) <= LARGEST))):
            row, column = faults[0]
            raise DataError(
                f"Sample {length + row + 1:,} of {names[column]} is missing, infinite or too large. Fill it in."
            )
        for file, samples in zip(files, block.T, strict=True):
            file.write(samples.astype(dtype).tobytes())
        length += len(block)
    reader = partial(_read, np.dtype(dtype))
    return [Track(name, rate, length, partial(reader, file)) for name, file in zip(names, files, strict=True)]


def _read(dtype: np.dtype[Any], file: IO[bytes], start: int, stop: int) -> Array:
    file.seek(start * dtype.itemsize)
    return np.frombuffer(file.read((stop - start) * dtype.itemsize), dtype).astype(np.float64)
