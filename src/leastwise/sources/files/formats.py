"""The file formats, their extensions, and what to say when a file cannot be read as one."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from enum import StrEnum
from importlib import import_module
from pathlib import Path
from typing import Any

from leastwise.errors import DataError, LeastwiseError


class Format(StrEnum):
    TEXT = "CSV"
    EXCEL = "Excel"
    PARQUET = "Parquet"
    ARROW = "Arrow"
    JSON_LINES = "JSON Lines"
    STATA = "Stata"
    SPSS = "SPSS"
    SAS = "SAS"
    DELTA = "Delta"
    ICEBERG = "Iceberg"


COMPRESSIONS = (".gz", ".bz2", ".xz", ".zst", ".zstd", ".zip")
_EXTENSIONS = {
    **dict.fromkeys((".csv", ".tsv", ".tab"), Format.TEXT),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), Format.EXCEL),
    **dict.fromkeys((".parquet", ".parq", ".pq"), Format.PARQUET),
    **dict.fromkeys((".arrow", ".arrows", ".feather", ".ipc"), Format.ARROW),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), Format.JSON_LINES),
    ".dta": Format.STATA,
    **dict.fromkeys((".sav", ".zsav", ".por"), Format.SPSS),
    **dict.fromkeys((".sas7bdat", ".xpt"), Format.SAS),
}
_STARTS = {b"PAR1\x15": Format.PARQUET, b"ARROW1\0": Format.ARROW}


def format_named(path: Path) -> Format | None:
    """The format that its extension names. Only text may be compressed."""
    stem, dot, ending = path.name.lower().rpartition(".")
    if (suffix := dot + ending) not in COMPRESSIONS:
        return _EXTENSIONS.get(suffix)
    inner = _EXTENSIONS.get(os.path.splitext(stem)[1])
    return inner if inner in (Format.TEXT, Format.JSON_LINES) else None


def format_of(path: Path) -> Format:
    """By the extension or, without a known one, by the first bytes. A pipe is not opened: that would consume it."""
    if named := format_named(path):
        return named
    with suppress(OSError, ValueError):  # opening it will say why
        if path.is_file():
            with open(path, "rb") as file:
                start = file.read(8)
            return next((kind for magic, kind in _STARTS.items() if start.startswith(magic)), Format.TEXT)
    return Format.TEXT


def reads_with_polars(paths: Iterable[Path]) -> bool:
    return any(format_of(path) not in (Format.PARQUET, Format.ARROW) for path in paths)


def lake_format(folder: Path) -> Format | None:
    """That of a folder whose log says which of its files are live."""
    if os.path.isdir(folder / "_delta_log"):
        return Format.DELTA
    if os.path.isdir(folder / "metadata") and any(folder.glob("metadata/*.metadata.json")):
        return Format.ICEBERG
    return None


def reader_library(module: str, extra: str, what: str) -> Any:
    try:
        return import_module(module)
    except ImportError:
        package = module.partition(".")[0]
        raise DataError(
            f'Reading {what} needs {package}. Install the extra: pip install ".[{extra}]" in leastwise\'s folder '
            f"(leastwise[{extra}]), or pip install {package}."
        ) from None


@contextmanager
def reading(name: str, kind: Format, *faults: type[BaseException]) -> Iterator[None]:
    """Turn the system's errors, and a library's `faults`, into a message that names the file."""
    caught: tuple[type[BaseException], ...] = (OSError, *faults)
    try:
        yield
    except LeastwiseError:
        raise
    except FileNotFoundError as error:
        raise DataError(f"{name!r} does not exist. Check the name and the folder.") from error
    except caught as error:
        if isinstance(error, OSError) and error.errno:
            raise DataError(f"Cannot read {name!r}: {error.strerror}.") from error
        cause = str(error).strip().partition("\n")[0][:200].rstrip(".")
        raise DataError(
            f"{name!r} is cut short, damaged or not {kind} data ({cause!r}). Copy or export it again."
        ) from error
