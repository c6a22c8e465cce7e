"""The file formats, their extensions, and what to say when a file cannot be read as one."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path

from leastwise.errors import DataError, LeastwiseError


class Format(StrEnum):
    TEXT = "CSV"
    EXCEL = "Excel"
    PARQUET = "Parquet"
    ARROW = "Arrow"


_EXTENSIONS = {
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), Format.EXCEL),
    **dict.fromkeys((".parquet", ".parq", ".pq"), Format.PARQUET),
    **dict.fromkeys((".arrow", ".arrows", ".feather", ".ipc"), Format.ARROW),
}


def format_of(path: Path) -> Format:
    return _EXTENSIONS.get(path.suffix.lower(), Format.TEXT)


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
