"""Which files a glob or a folder means, and what their hive-style folder names say."""

import glob
import os
import re
from collections.abc import Sequence
from datetime import date
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from leastwise.errors import DataError, listing
from leastwise.sources.files.formats import Format, format_of

_WILD = re.compile(r"[*?\[]")
_TEXT = re.compile(r"\.(csv|tsv|tab)(\.gz)?$|\.csv/[^/]+\.part$", re.IGNORECASE)
_NULL = "__HIVE_DEFAULT_PARTITION__"
_SAVED = "saved moments"


class Found(NamedTuple):
    path: Path
    partition: dict[str, str]  # from folders named key=value


def find(pattern: str) -> list[Found]:
    """The files in order. A name that exists is taken literally, whatever its characters."""
    if "\0" in pattern or "://" in pattern or os.path.lexists(pattern) or not _WILD.search(pattern):
        root, matches = Path(pattern), [pattern]
    else:
        root = next(parent for parent in Path(pattern).parents if not _WILD.search(str(parent)) or parent.is_dir())
        matches = glob.glob(glob.escape(f"{root}{os.sep}") + str(Path(pattern).relative_to(root)), recursive=True)
        matches = [match for match in matches if not _is_marker(Path(match).parts[len(root.parts) :], pattern)]
    folders = [match for match in matches if os.path.isdir(match)]
    files = {Path(match) for match in matches}.difference(map(Path, folders))
    files.update(path for folder in folders for path in _tables_in(Path(folder)))
    if not files:
        raise DataError(f"No file of data {'is in' if folders else 'matches'} {pattern!r}. Check the name.")
    depth = len(root.parts)
    return [Found(path, _partition(path.parts[depth:-1])) for path in sorted(files, key=_natural)]


def _is_marker(parts: Sequence[str], pattern: str = "") -> bool:
    """Writers put _SUCCESS, _temporary/ and .crc files beside the data, and Excel its lock files."""
    hidden = (part for part in parts if part.startswith(("_", ".", "~$")) and "=" not in part)
    return any(f"/{part[0]}" not in f"/{pattern}" for part in hidden)


def _tables_in(folder: Path) -> list[Path]:
    def refuse(error: OSError) -> None:
        raise DataError(f"Cannot read the folder {error.filename!r}: {error.strerror}.")

    walked = os.walk(folder, onerror=refuse, followlinks=True)
    paths = [path for base, _, names in walked for path in map(Path(base).joinpath, names)]
    kinds: dict[tuple[str, str], list[Path]] = {}
    for path in paths:
        if not _is_marker(path.parts[len(folder.parts) :]):
            kinds.setdefault((_kind(path), path.suffix), []).append(path)
    # A damaged file is known by the extension that it shares with the others, and so is not passed over.
    suffixes = {suffix for kind, suffix in kinds if kind == _SAVED}
    if len(formats := sorted({kind for kind, _ in kinds if kind})) > 1:
        raise DataError(f"{str(folder)!r} holds files of several formats: {listing(formats)}. Choose some with a glob.")
    return [path for (kind, suffix), own in kinds.items() if kind or suffix in suffixes for path in own]


def _kind(path: Path) -> str:
    from leastwise.store.archive import is_archive

    if format_of(path) is not Format.TEXT or _TEXT.search(path.as_posix()):
        return str(format_of(path))
    return _SAVED if is_archive(path) else ""


def _natural(path: Path) -> list[list[Any]]:
    """Puts part.2 before part.10."""
    return list(map(_numbered, path.parts))


@lru_cache(maxsize=64)  # the folders' names recur
def _numbered(name: str) -> list[Any]:
    return [(int(piece), piece) if i % 2 else piece for i, piece in enumerate(re.split(r"([0-9]+)", name))]


def _partition(folders: Sequence[str]) -> dict[str, str]:
    pairs = (part.partition("=") for part in folders)
    return {unquote(key): unquote(value) for key, equals, value in pairs if key and equals}


def typed(texts: Sequence[str]) -> list[Any]:
    """A partition's values as numbers, dates or booleans if they all are, and otherwise as text."""

    def number(text: str) -> float:
        if not re.fullmatch(r"-?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?", text):
            raise ValueError(text)
        return int(text) if text.lstrip("-").isdigit() else float(text)

    truth = {"true": True, "false": False}
    for convert in (number, date.fromisoformat, lambda text: truth[text.lower()]):
        try:
            return [None if text in (_NULL, "") else convert(text) for text in texts]
        except (ValueError, KeyError):
            continue
    return [None if text in (_NULL, "") else text for text in texts]
