"""Writes a file whole or not at all."""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from leastwise.errors import DataError, OptionError

StrPath = str | os.PathLike[str]


def file_name(path: StrPath) -> str:
    if not isinstance(path, str | os.PathLike):
        raise OptionError(f"A file's path is needed here, not {type(path).__name__}. Give text or a Path.")
    name = os.fspath(path)
    if "\0" in name:
        raise OptionError(f"{name!r} is not a file name: it holds a NUL character.")
    return name


def refuse_overwriting(path: StrPath, inputs: Iterable[StrPath]) -> None:
    for source in inputs:
        with suppress(OSError):
            if os.path.samefile(path, source):
                raise OptionError(
                    f"Writing {str(path)!r} would overwrite the input {str(source)!r}. Choose another name."
                )


@contextmanager
def replacing(path: StrPath, *, inputs: Iterable[StrPath] = ()) -> Iterator[BinaryIO]:
    """Yield a file that takes the place of `path` if the block ends well. `path` may not be one of `inputs`."""
    name = file_name(path)
    refuse_overwriting(name, inputs)
    try:
        old = os.stat(name) if os.path.exists(name) else None
        if old and not stat.S_ISREG(old.st_mode):
            # A rename would put a plain file in the place of a pipe or of /dev/null.
            with open(name, "wb") as file:
                yield file
        else:
            with _beside(Path(os.path.realpath(name)), old) as file:  # a symbolic link stays a link
                yield file
    except BrokenPipeError:
        raise
    except OSError as error:
        raise DataError(
            f"Cannot write {name!r}: {error.strerror or error}. Name a file in a folder that exists and can be written."
        ) from error


@contextmanager
def _beside(target: Path, old: os.stat_result | None) -> Iterator[BinaryIO]:
    if old and not os.access(target, os.W_OK):
        raise PermissionError("it is read-only")
    draft = target.with_name(f".leastwise-{os.urandom(8).hex()}.tmp")
    try:
        with open(draft, "xb") as file:
            if old:
                os.chmod(draft, stat.S_IMODE(old.st_mode))
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)
