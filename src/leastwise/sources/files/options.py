"""What a user can say about a file where the file itself is ambiguous."""

import io
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

from leastwise.errors import OptionError, listing

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """How to read a text file or a workbook. None leaves the choice to the reader. Rows count from 1."""

    sheet: str | int | None = None
    """A workbook's sheet, by name or by number from 1."""
    separator: str | None = None
    """The character between fields, or "tab"."""
    decimal: str | None = None
    """The decimal mark, "." or ",". The other one is then taken to group thousands."""
    day_first: bool | None = None
    """Whether 01/02/2024 is the first of February."""
    encoding: str = "utf-8"
    """A text file's encoding, such as cp1252 or utf-16."""
    header_row: int | None = None
    """The row that holds the column names; 0 if there is none."""
    data_row: int | None = None
    """The first row of data, where units or notes follow the names."""
    footer: int | None = None
    """How many rows at the end, such as totals, to leave out."""
    na_values: tuple[str, ...] = ()
    """More spellings of a missing value."""
    pad_rows: bool = False
    """Take a row with too few fields to end in missing values."""

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        known = [field.name for field in fields(cls)]
        if unknown := [name for name in given if name not in known]:
            raise OptionError(f"Files have no option {listing(unknown)}. Choose from {listing(known, len(known))}.")
        return cls(**{name: value for name, value in given.items() if value is not None})

    def __post_init__(self) -> None:
        if self.separator is not None:
            mark = _SEPARATOR_NAMES.get(str(self.separator).lower(), str(self.separator))
            self._require("separator", len(mark.encode(errors="ignore")) == 1 and mark not in '"\r\n', "one character")
            object.__setattr__(self, "separator", mark)
        missing = self.na_values if isinstance(self.na_values, tuple | list | set | frozenset) else [self.na_values]
        object.__setattr__(self, "na_values", tuple(str(value).strip() for value in missing))
        self._require("sheet", isinstance(self.sheet, str | int | None), "a name, or a number from 1")
        self._require("decimal", self.decimal in (None, ".", ","), "'.' or ','")
        self._require("day_first", self.day_first in (None, True, False), "True or False")
        for name in ("header_row", "data_row", "footer"):
            count = getattr(self, name)
            self._require(name, count is None or (isinstance(count, int) and count >= 0), "a whole number from 0")
        self._require("data_row", self.data_row is None or self.data_row > (self.header_row or 0), "past the header")
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding)
        except (LookupError, TypeError, ValueError):
            self._require("encoding", False, "the name of an encoding, such as 'cp1252' or 'utf-16'")

    def _require(self, name: str, holds: bool, expected: str) -> None:
        if not holds:
            raise OptionError(f"{name}={getattr(self, name)!r} has no meaning. It must be {expected}.")


def hint(**options: object) -> str:
    """Options as a message offers them: as keywords of `leastwise.read`, and as the command's flags."""
    keywords, flags = [], []
    for name, value in options.items():
        flag = name.replace("_", "-")
        keywords.append(f"{name}={value!r}")
        if isinstance(value, bool):
            flags.append(f"--{flag}" if value else f"--no-{flag}")
        else:
            flags.append(f"--{flag} {shlex.quote(repr(value)[1:-1]) if isinstance(value, str) else value}")
    return f"{' '.join(flags)} (in Python, lw.read(..., {', '.join(keywords)}))"
