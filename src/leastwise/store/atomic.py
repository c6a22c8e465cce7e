"""Writes a file or a folder whole or not at all."""

import os
import shutil
import signal
import stat
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from leastwise.errors import DataError, OptionError

StrPath = str | os.PathLike[str]
_scratch_owners: dict[Path, int] = {}  # each scratch name in use, and the id of its process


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
    with scratch(target.parent) as draft:
        with open(draft, "xb") as file:
            if old:
                os.chmod(draft, stat.S_IMODE(old.st_mode))
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)


@contextmanager
def replacing_folder(path: StrPath) -> Iterator[Path]:
    """Yield a folder that becomes `path` if the block ends well. `path` must be new, or an empty folder."""
    name = file_name(path)
    target = Path(os.path.realpath(name))
    try:
        if target.exists() and not (target.is_dir() and not any(target.iterdir())):
            raise OptionError(f"{name!r} is not empty. Name a new folder.")
        with scratch(target.parent) as draft:
            draft.mkdir()
            yield draft
            with suppress(FileNotFoundError):
                target.rmdir()  # Windows renames nothing onto a folder, even an empty one
            draft.rename(target)
    except OSError as error:
        raise DataError(f"Cannot write {name!r}: {error.strerror}. Name a folder that all can reach.") from error


@contextmanager
def scratch(folder: StrPath) -> Iterator[Path]:
    """Yield an unused name in `folder`. What has it is removed when the block ends, or the process is told to."""
    path, owner = Path(folder, f".leastwise-{os.urandom(8).hex()}.tmp"), os.getpid()
    # Python's default for these ends the process without unwinding. A program's own handler is left in charge.
    endings = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]
    in_main_thread = threading.current_thread() is threading.main_thread()
    taken = [number for number in endings if in_main_thread and signal.getsignal(number) is signal.SIG_DFL]
    _scratch_owners[path] = owner
    try:
        for number in taken:
            signal.signal(number, _clean_up_and_end)
        yield path
    finally:
        _remove(path)
        del _scratch_owners[path]
        for number in taken:
            signal.signal(number, signal.SIG_DFL)


def _clean_up_and_end(number: int, _frame: object) -> None:
    for path, owner in list(_scratch_owners.items()):
        if owner == os.getpid():  # a forked child inherits the list
            _remove(path)
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)


def _remove(path: Path) -> None:
    with suppress(OSError):
        if path.is_dir():  # under another name, so that threads which are still writing can add nothing
            shutil.rmtree(path.rename(path.with_suffix(".old")))
        else:
            path.unlink()
