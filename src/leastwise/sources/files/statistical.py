"""The files of Stata, SPSS and SAS as sources. pyreadstat reads them, and knows their codes for missing values."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import count
from pathlib import Path
from typing import Any

import polars as pl

from leastwise.errors import DataError
from leastwise.sources.files.formats import Format, reader_library, reading
from leastwise.sources.files.options import ReadOptions, hint
from leastwise.sources.polars_frames import BLOCK_CELLS, FileTable, blanked, describe
from leastwise.sources.source import Request, Source
from leastwise.sources.table import Column, Kind, Levels, Table, as_levels, label_of

_READERS = {".dta": "dta", ".sav": "sav", ".zsav": "sav", ".por": "por", ".sas7bdat": "sas7bdat", ".xpt": "xport"}
_TYPES = {"string": pl.String, "float": pl.Float32, "double": pl.Float64}  # the others are integers
_DAY = 86_400
_EPOCHS = {Format.STATA: -3653 * _DAY, Format.SAS: -3653 * _DAY, Format.SPSS: -141_428 * _DAY}  # 1960, and 1582
# Only its display format shows that a number is a time. Each pattern has its kind, and its unit in seconds.
_TIMES: dict[Format, list[tuple[str, Kind, float]]] = {
    Format.STATA: [(r"%-?t?d.*", Kind.DATE, _DAY), (r"%-?t[cC].*", Kind.DATETIME, 1e-3)],
    Format.SPSS: [
        (r"(?:[AEJS]?DATE|QYR|MOYR|WKYR)[\d.]*", Kind.DATE, 1),
        (r"(?:DATETIME|YMDHMS)[\d.]*", Kind.DATETIME, 1),
        (r"[DM]?TIME[\d.]*", Kind.DURATION, 1),
    ],
    Format.SAS: [
        (
            r"(?:DATE|(?:DDMMYY|MMDDYY|YYMMDD)[BCDNPS]?|(?:WEEK|WORD)DAT[EX]|MONYY|(?:[BE]|IS)8601DA)[\d.]*",
            Kind.DATE,
            _DAY,
        ),
        (r"(?:DATETIME|(?:DATE|MDY)AMPM|(?:[BE]|IS)8601DT)[\d.]*", Kind.DATETIME, 1),
        (r"(?:TIME(?:AMPM)?|HHMM|MMSS|TOD|(?:[BE]|IS)8601TM)[\d.]*", Kind.DURATION, 1),
    ],
}


class LabelledTable(FileTable):
    """Its numbers are the codes, and its levels their labels."""

    labels: Mapping[str, Mapping[str, str]]  # by column and code

    def levels(self, name: str) -> Levels:
        codes, texts = super().levels(name)
        own = self.labels.get(name, {})
        return as_levels(codes, [own.get(text, text) for text in texts])


class StatisticalSource(Source):
    def __init__(self, path: Path, kind: Format, options: ReadOptions) -> None:
        self.name, self.kind, self.options, self.paths = str(path), kind, options, (path.absolute(),)
        about = self._read(metadataonly=True)[1]
        self.length = about.number_rows if (about.number_rows or 0) > 0 else None  # not every format declares it
        self.types = {name: _TYPES.get(own, pl.Int64) for name, own in about.readstat_variable_types.items()}
        self.times = {
            name: (time, unit)
            for name, shown in about.original_variable_types.items()
            for pattern, time, unit in _TIMES[kind]
            if re.fullmatch(pattern, shown or "") and self.types[name] is not pl.String
        }
        schema = {name: describe(name, self.types[name]()) for name in about.column_names}
        schema |= {name: Column(time) for name, (time, _) in self.times.items()}
        codes = {
            name: _distinct_labels(own, self.types[name] is pl.String)
            for name, own in about.variable_value_labels.items()
            if name in schema and name not in self.times
        }
        self.labels = {name: {label_of(code): label for label, code in own} for name, own in codes.items() if own}
        for name in self._wholly_labelled():
            order = tuple(label for label, _ in codes[name])
            numbers = (
                () if self.types[name] is pl.String else tuple((label, float(code)) for label, code in codes[name])
            )
            schema[name] = Column(Kind.CATEGORY, order=order, codes=numbers)
        self.schema = schema

    def _read(self, **which: Any) -> tuple[dict[str, list[Any]], Any]:
        library = reader_library("pyreadstat", "stats", f"the {self.kind} file {self.name!r}")
        reader = _READERS[self.paths[0].suffix.lower()]
        if self.options.encoding != "utf-8" and reader != "por":
            which["encoding"] = self.options.encoding
        with reading(self.name, self.kind, library.ReadstatError, library.PyreadstatError):
            try:
                read = getattr(library, f"read_{reader}")
                return read(self.paths[0], output_format="dict", disable_datetime_conversion=True, **which)
            except UnicodeError as error:
                raise DataError(
                    f"The text in {self.name!r} is not {self.options.encoding}. "
                    f"Name its encoding, such as {hint(encoding='cp1252')}."
                ) from error

    def _frames(self, names: list[str]) -> Iterator[pl.DataFrame]:
        rows = max(1024, BLOCK_CELLS // len(names))
        for start in count(0, rows):
            values = self._read(usecols=names, row_offset=start, row_limit=rows)[0]
            frame = pl.DataFrame(
                {name: pl.Series(values[name], dtype=self.types[name], strict=False) for name in names}
            )
            del values
            yield blanked(frame, ("", *self.options.na_values))
            if frame.height < rows or start + rows == self.length:
                break
        if self.length not in (None, start + frame.height):
            raise DataError(f"{self.name!r} is cut short: it should have {self.length:,} rows. Copy it again.")

    def _wholly_labelled(self) -> list[str]:
        """An age with a label for 99 alone is still a number."""
        names = list(self.labels)
        for frame in self._frames(names) if names else ():
            seen = {name: map(label_of, frame[name].drop_nulls().drop_nans().unique()) for name in names}
            if not (names := [name for name in names if all(code in self.labels[name] for code in seen[name])]):
                break
        return names

    def _timed(self, values: pl.Series) -> pl.Series:
        time, unit = self.times[values.name]
        seconds = values.cast(pl.Float64) * unit + (0 if time is Kind.DURATION else _EPOCHS[self.kind])
        if time is Kind.DATE:
            return (seconds // _DAY).cast(pl.Int32, strict=False).cast(pl.Date)
        ticks = (seconds * 1e6).round().cast(pl.Int64, strict=False)
        return ticks.cast(pl.Datetime("us") if time is Kind.DATETIME else pl.Duration("us"))

    def tables(self, request: Request) -> Iterator[Table]:
        names, start = list(dict.fromkeys(request.columns)) or list(self.schema)[:1], 0
        for frame in self._frames(names):
            frame = frame.with_columns(self._timed(frame[name]) for name in names if name in self.times)
            for rows in frame.iter_slices(max(1024, request.rows)):
                table = LabelledTable(rows, start, repr(self.name))
                table.labels = self.labels
                yield table
                start += rows.height


def _distinct_labels(labels: Mapping[Any, str], of_text: bool) -> list[tuple[str, Any]]:
    """Each label with its code, in the codes' order. Codes that share a label stay apart."""
    # Stata labels its missing values .a to .z too.
    own = sorted((code, label_of(label)) for code, label in labels.items() if isinstance(code, str) == of_text)
    uses = Counter(label for _, label in own)
    return [
        (label if label and uses[label] == 1 else f"{label} ({label_of(code)})".strip(), code) for code, label in own
    ]
