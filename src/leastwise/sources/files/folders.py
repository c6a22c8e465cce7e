"""Which files a glob or a folder means, and what their hive-style folder names say."""

import glob
import os
import re
from collections.abc import Iterable, Sequence
from datetime import date
from fnmatch import fnmatch
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from leastwise.errors import DataError, listing
from leastwise.sources.files.formats import COMPRESSIONS, Format, format_named, format_of, lake_format

_WILD = re.compile(r"[*?\[]")
_PART = re.compile(r"\.csv/[^/]+\.part$", re.IGNORECASE)  # as Dask writes CSV
_DOCUMENT = re.compile(
    r"^(readme|licen[cs]e|copying|citation|changelog|makefile)\b"
    r"|\.(md|rst|html?|xml|pdf|docx?|tex|png|jpe?g|svg|py|ipynb|r|rmd|do|sas|sps|sql|sh|ya?ml|toml|ini|log|crc|md5)$",
    re.IGNORECASE,
)
_UNREAD = (".orc", ".avro", ".mat", ".npy", ".npz", ".rds", ".rda", ".rdata", ".h5", ".hdf5", ".nc", ".dbf")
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
        below = Path(pattern).relative_to(root)
        matches = glob.glob(glob.escape(f"{root}{os.sep}") + str(below), recursive=True)
        matches = [match for match in matches if not _is_marker(Path(match).parts[len(root.parts) :], below.parts)]
    folders = [match for match in matches if os.path.isdir(match)]
    files = {Path(match) for match in matches}.difference(map(Path, folders))
    files.update(path for folder in folders for path in _tables_in(Path(folder)))
    if (
        "~" in pattern
        and "://" not in pattern
        and not pattern.startswith(("~/", "~\\"))
        and not any(map(os.path.lexists, matches))
    ):
        raise DataError(f"The data comes first, and then the formula. No file is named {pattern!r}.")
    if not files:
        raise DataError(f"No file of data {'is in' if folders else 'matches'} {pattern!r}. Check the name.")
    if folders or matches != [pattern]:
        _refuse_parts_of_lakes(files)
        _refuse_compressed_copies(files)
    depth = len(root.parts)
    return [Found(path, _partition(path.parts[depth:-1])) for path in sorted(files, key=_natural)]


def _is_marker(parts: Sequence[str], patterns: Sequence[str] = ()) -> bool:
    """Writers put _SUCCESS, _temporary/ and .crc files beside the data, and Excel its lock files.

    A pattern that starts as such a name does, as in _*.csv, asks for it.
    """
    hidden = (part for part in parts if part.startswith(("_", ".", "~$")) and "=" not in part)
    return any(not any(asked[0] == part[0] and fnmatch(part, asked) for asked in patterns) for part in hidden)


def _refuse_compressed_copies(files: set[Path]) -> None:
    """Unpacking a.csv.gz often leaves it beside a.csv."""
    for path in sorted(path for path in files if path.suffix.lower() in COMPRESSIONS):
        if (plain := path.with_suffix("")) in files:
            raise DataError(
                f"{str(path)!r} looks like a compressed copy of {plain.name!r}, so its rows would count twice. "
                "Choose one kind with a glob or, if they differ, give the files as a list."
            )


def _refuse_parts_of_lakes(files: Iterable[Path]) -> None:
    holders = {os.path.dirname(path) for path in files if path.suffix.lower() != ".csv"}
    for folder in {above for holder in holders for above in Path(os.path.abspath(holder), "_").parents}:
        if kind := lake_format(folder):
            raise DataError(
                f"These files are part of the {kind} table {str(folder)!r}, and may hold rows that it has deleted. "
                "Give that folder itself, and choose rows with where."
            )
        if os.path.isdir(folder / ".hoodie"):
            raise DataError(f"{str(folder)!r} is a Hudi table, whose files hold deleted rows too. Use its own reader.")


def _tables_in(folder: Path) -> list[Path]:
    """All that look like data, which must be of one format."""

    def refuse(error: OSError) -> None:
        raise DataError(f"Cannot read the folder {error.filename!r}: {error.strerror}.")

    if lake_format(folder):
        return [folder]
    kinds: dict[tuple[str, str], list[Path]] = {}
    for base, below, names in os.walk(folder, onerror=refuse, followlinks=True):
        below[:] = [name for name in below if not _is_marker([name])]
        for path in map(Path(base).joinpath, (name for name in names if not _is_marker([name]))):
            kinds.setdefault((_kind(path), path.suffix), []).append(path)
    # A damaged file is known by the extension that it shares with the others, and so is not passed over.
    suffixes = {suffix for kind, suffix in kinds if kind == _SAVED}
    examples = {kind: own[0] for (kind, _), own in sorted(kinds.items()) if kind}
    if len(examples) > 1:
        _refuse_parts_of_lakes(examples.values())
        raise DataError(
            f"{str(folder)!r} holds files of several formats: {listing(examples)}, such as "
            f"{listing(path.name for path in examples.values())}. Choose some with a glob."
        )
    if not suffixes:  # or by a name that differs from theirs only in its numbers
        alike = {_pattern_of(path) for (kind, _), own in kinds.items() if kind for path in own[:100]}
        strays = [path for (kind, _), own in kinds.items() if not kind for path in own if _pattern_of(path) in alike]
        return [*strays, *(path for (kind, _), own in kinds.items() if kind for path in own)]
    return [path for (kind, suffix), own in kinds.items() if kind or suffix in suffixes for path in own]


def _pattern_of(path: Path) -> str:
    return re.sub(r"[0-9]+", "0", path.name)


def _kind(path: Path) -> str:
    """The format of a file that looks like data, and otherwise nothing."""
    named, suffix = format_named(path), path.suffix.lower()
    if named and suffix != ".json":
        return str(named)
    from leastwise.sources.files.contents import looks_like_table, start_of
    from leastwise.store.archive import is_archive

    if is_archive(path):
        return _SAVED
    if _DOCUMENT.search(path.name) or not path.is_file():
        return ""
    if suffix == ".json":  # settings and descriptions are JSON too, but one object
        records = re.match(rb"\s*(\[\s*\{|\{.*\}\s*\n\s*\{)", start_of(path, 1 << 20))
        return str(named) if records or path.name.startswith("part") else ""
    if suffix in _UNREAD:
        return suffix
    kind = format_of(path)
    is_data = kind is not Format.TEXT or suffix in COMPRESSIONS or _PART.search(path.as_posix())
    return str(kind) if is_data or looks_like_table(path) else ""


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
