"""What the start of a file shows, where its name does not say whether it is a table."""

import re
from collections import Counter
from pathlib import Path

from leastwise.errors import DataError
from leastwise.sources.files.compression import FAULTS, decompressed
from leastwise.sources.files.formats import Format, reading

_OTHER_KINDS = {
    b"MATLAB": "a MATLAB file",
    b"\x89HDF": "an HDF5 file",
    b"CDF\1": "a NetCDF file",
    b"\x93NUMPY": "a NumPy array",
    b"X\n\0\0": "an R object",
    b"RDX3\n": "an R workspace",
    b"%PDF-": "a PDF document",
    b"\x89PNG": "an image",
    b"\xff\xd8\xff": "an image",
    b"SQLite format": "an SQLite database",
    b"Obj\1": "an Avro file",
    b"\xd0\xcf\x11\xe0": "an Office document",
    b"<stata_dta>": "a Stata file without the extension .dta",
    b"$FL2@": "an SPSS file without the extension .sav",
}
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x19\x1c\x1d]")
_NUMBER = re.compile(r"[-+]?[0-9.,]*[0-9](?:[eE][-+]?[0-9]+)?")


def start_of(path: Path, size: int = 8192) -> bytes:
    """A file's first bytes, after any compression is undone."""
    with reading(str(path), Format.TEXT, *FAULTS), open(path, "rb") as raw:
        return decompressed(raw, str(path)).read(size)


def _wide_text(start: bytes) -> str:
    """The text, if this is UTF-16 or UTF-32, whose zeros make it look binary."""
    for encoding in ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be"):
        text = start.decode(encoding, "replace")
        plain = sum(" " <= character <= "~" or character in "\t\r\n" for character in text)
        if text.startswith("\ufeff") or plain > 0.8 * len(text):
            return text
    return ""


def _is_binary(start: bytes) -> bool:
    return len(_CONTROL.findall(start)) > 4 + len(start) // 25 and not _wide_text(start)


def refuse_binary(path: Path) -> None:
    start = start_of(path, 1024)
    known = next((kind for magic, kind in _OTHER_KINDS.items() if start.startswith(magic)), "")
    if _is_binary(start) or (known and not start.startswith(b"MATLAB")):
        raise DataError(
            f"{str(path)!r} is {known or 'a binary file'}, and no table that leastwise reads. Load it with its own "
            "library and pass the table, or export it as CSV or Parquet."
        )


def looks_like_table(path: Path) -> bool:
    """Whether text ends in lines of numbers, or of equally many fields, as prose does not."""
    if _is_binary(start := start_of(path)):
        return False
    text = (b"\0" in start and _wide_text(start)) or start.decode(errors="replace")
    lines = [line for line in text.splitlines() if line.strip()][-20:]
    numeric = 0
    for line in lines:
        fields = re.split(r"[\s,;|]+", line.strip())
        numeric += 2 * sum(bool(_NUMBER.fullmatch(field.strip('"'))) for field in fields) >= len(fields)
    if lines and 2 * numeric >= len(lines):
        return True
    for separator in ",;\t|":
        counts = Counter(line.count(separator) for line in lines if not line.rstrip().endswith("."))
        if any(fields and rows > max(1, 0.7 * len(lines)) for fields, rows in counts.items()):
            return True
    return False
