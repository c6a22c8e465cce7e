"""JSON Lines as a source: an object on each line, whose keys are the columns."""

import codecs
import io
import json
import re
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from leastwise.errors import DataError, LimitError
from leastwise.sources.files.compression import FAULTS, decompressed
from leastwise.sources.files.formats import Format, reading
from leastwise.sources.files.options import ReadOptions
from leastwise.sources.polars_frames import FileTable, blanked, describe, unusable
from leastwise.sources.source import Request, Source
from leastwise.sources.table import Column, Table

BLOCK_BYTES = 1 << 22
_LONGEST_LINE = 1 << 26
# Python writes these for floats that JSON has no words for.
_STRING_OR_CONSTANT = re.compile(rb'("(?:[^"\\\n]|\\.)*+")|(NaN)|(-?Infinity)')
_DAY = r"^[0-9]{4}-[0-9]{2}-[0-9]{2}"
_TIME = _DAY + r"[T ][0-9]{2}:[0-9]{2}:[0-9]{2}(\.[0-9]+)?"
# JSON has no dates either. For each way of writing them: a pattern, its format and its type.
_DATES: list[tuple[str, str, pl.DataType]] = [
    (_DAY + "$", "%F", pl.Date()),
    (_TIME + "$", "%FT%T%.f", pl.Datetime("us")),
    (_TIME + r"(Z|[-+][0-9]{2}:?[0-9]{2})$", "%FT%T%.f%#z", pl.Datetime("us", "UTC")),
]


class JsonLinesSource(Source):
    """Opening it takes a pass, since a key may first appear, or first hold a fraction, on the last line."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self.name, self.options, self.paths = str(path), options, (path.absolute(),)
        found: dict[str, set[pl.DataType]] = {}
        self.length = 0
        for block, line in self._blocks():
            frame = self._parsed(block, line, None)
            self.length += frame.height or block.count(b"{")  # older polars makes no rows of objects that are all empty
            for values in blanked(frame, options.na_values):
                if values.dtype == pl.String and values.null_count() > frame[values.name].null_count():
                    numbers = values.cast(pl.Float64, strict=False)  # a "?" among numbers had made them all text
                    values = numbers if numbers.null_count() == values.null_count() else values
                found.setdefault(values.name, set()).update(_type_of(values))
        self.types = {name: _common(types) for name, types in found.items()}
        self.schema = {name: self._column(name, found[name]) for name in found}

    def _column(self, name: str, types: set[pl.DataType]) -> Column:
        nested = next((kind for kind in types if kind.is_nested()), None)
        return describe(name, self.types[name]) if nested is None else unusable(name, nested)

    def _blocks(self) -> Iterator[tuple[bytes, int]]:
        """Whole lines, and the number of the first."""
        with reading(self.name, Format.JSON_LINES, *FAULTS), open(self.paths[0], "rb") as raw:
            stream, line = decompressed(raw, self.name), 1
            while block := stream.read(BLOCK_BYTES):
                if len(rest := stream.readline(_LONGEST_LINE)) == _LONGEST_LINE:
                    raise LimitError(f"{self.name!r} has a line of over 64 MB. Write one object on each line.")
                block = (block + rest).removeprefix(codecs.BOM_UTF8)
                if block.strip():
                    yield block, line
                line += block.count(b"\n")

    def _parsed(self, block: bytes, line: int, schema: dict[str, pl.DataType] | None) -> pl.DataFrame:
        if b"NaN" in block or b"Infinity" in block:
            block = _STRING_OR_CONSTANT.sub(lambda m: m[1] or (b"null" if m[2] else b'"%b"' % m[3]), block)
        try:
            return pl.read_ndjson(io.BytesIO(block), schema=schema, infer_schema_length=None)
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
            lines = enumerate(block.split(b"\n"), line)
            if bad := next((number for number, text in lines if text.strip() and not _is_object(text)), None):
                raise DataError(
                    f"Line {bad} of {self.name!r} is not one JSON object in UTF-8. Write JSON Lines, with an object "
                    'on each line, as pandas does with to_json(orient="records", lines=True).'
                ) from None
            cause = str(error).partition("\n")[0][:200]
            raise DataError(f"Cannot read {self.name!r} ({cause!r}). Give each key one type of value.") from error

    def tables(self, request: Request) -> Iterator[Table]:
        names, start = list(dict.fromkeys(request.columns)) or list(self.schema)[:1], 0
        types = {name: self.types[name] for name in names}
        # Texts that stand for missing values may be among numbers, so those are converted afterwards.
        as_text = [name for name in names if types[name].is_temporal() or self.options.na_values]
        schema = types | dict.fromkeys(as_text, pl.String())
        for block, line in self._blocks():
            frame = blanked(self._parsed(block, line, schema), self.options.na_values)
            frame = frame.with_columns(_converted(frame[name], types[name]) for name in as_text)
            for rows in blanked(frame, self.options.na_values).iter_slices(max(1024, request.rows)):
                yield FileTable(rows, start, repr(self.name))
                start += rows.height


def _is_object(line: bytes) -> bool:
    try:
        return isinstance(json.loads(line.decode()), dict)
    except (ValueError, RecursionError):
        return False


def _type_of(values: pl.Series) -> list[pl.DataType]:
    """That of a block's values, if it has any."""
    if (values := values.drop_nulls()).is_empty():
        return []
    if values.dtype == pl.String:
        for pattern, _, kind in _DATES:
            if re.match(pattern, values[0]) and values.str.contains(pattern).all():
                return [values.dtype if _converted(values, kind).has_nulls() else kind]
    return [values.dtype]


def _common(types: set[pl.DataType]) -> pl.DataType:
    if len(types) == 1:
        return next(iter(types))
    if types and all(kind.is_integer() for kind in types):
        return pl.Int128()
    return pl.Float64() if all(kind.is_numeric() for kind in types) else pl.String()


def _converted(texts: pl.Series, kind: pl.DataType) -> pl.Series:
    if layout := next((layout for _, layout, own in _DATES if own == kind), None):
        return texts.str.replace(" ", "T", literal=True).str.strptime(kind, layout, strict=False)  # type: ignore[arg-type]
    return texts == "true" if kind == pl.Boolean else texts.cast(kind)
