"""Writes a stream of frames as one table."""

import gzip
import math
import sys
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from itertools import chain
from pathlib import Path
from typing import Any

import polars as pl

from leastwise.errors import LimitError, OptionError
from leastwise.sources.files.formats import Format, format_named
from leastwise.sources.forks import require_polars_threads
from leastwise.store.atomic import replacing, scratch

SHEET_ROWS, SHEET_COLUMNS, CELL_CHARACTERS = 1_048_576, 16_384, 32_767
_SEPARATORS = {"": ",", ".csv": ",", ".txt": ",", ".tsv": "\t", ".tab": "\t"}
_FORMULA = r"^\s*[=+\-@]|^[\t\r]"
_NOTHING = "NaN"  # in the first cell of an empty row, which readers would otherwise skip


def write(frames: Iterable[pl.DataFrame], path: Path | None, inputs: Iterable[Path]) -> None:
    require_polars_threads()
    if path is None:
        for text in _delimited(frames, ","):
            # Bytes, where there is a way to them: the locale must not choose the encoding.
            if hasattr(sys.stdout, "buffer"):
                sys.stdout.flush()
                sys.stdout.buffer.write(text.encode())
            else:
                sys.stdout.write(text)
        sys.stdout.flush()
        return
    name, kind = path.name.lower(), format_named(path)
    separator = _SEPARATORS.get(Path(name.removesuffix(".gz")).suffix)
    if not (separator or kind in (Format.PARQUET, Format.ARROW) or name.endswith(".xlsx")):
        raise OptionError(
            f"Cannot write {str(path)!r}. End its name in .csv, .tsv, .csv.gz, .parquet, .arrow or .xlsx."
        )
    with replacing(path, inputs=inputs) as file:
        if separator:
            with gzip.GzipFile("", "wb", 6, file, mtime=0) if name.endswith(".gz") else nullcontext(file) as stream:
                for text in _delimited(frames, separator):
                    stream.write(text.encode())
        elif kind is Format.EXCEL:
            _workbook(frames, file)
        else:
            _columnar(frames, file, kind is Format.PARQUET)


def _delimited(frames: Iterable[pl.DataFrame], separator: str) -> Iterator[str]:
    for index, frame in enumerate(frames):
        if not index:
            yield pl.DataFrame([_defused(pl.Series([name])).alias(name) for name in frame.columns]).write_csv(
                separator=separator, include_header=False
            )
        columns = [_defused(c.cast(pl.String)) if c.dtype in (pl.String, pl.Categorical, pl.Enum) else c for c in frame]
        frame = pl.DataFrame(columns)
        empty = frame.select(pl.all_horizontal(pl.all().is_null())).to_series()
        if empty.any():
            first = pl.when(empty).then(pl.lit(_NOTHING)).otherwise(columns[0].cast(pl.String))
            frame = frame.with_columns(first.alias(columns[0].name))
        yield frame.write_csv(separator=separator, include_header=False)


def _defused(text: pl.Series) -> pl.Series:
    """Put an apostrophe before text that a spreadsheet would run."""
    runs = text.str.contains(_FORMULA) & text.cast(pl.Float64, strict=False).is_null()
    return ("'" + text).zip_with(runs.fill_null(False), text).alias(text.name)


def _columnar(frames: Iterable[pl.DataFrame], file: Any, is_parquet: bool) -> None:
    import pyarrow as pa
    from pyarrow.parquet import ParquetWriter

    # An Arrow file cannot change a column's dictionary between batches.
    tables = (frame.cast({pl.Categorical: pl.String}).to_arrow() for frame in frames)
    first = next(tables, pa.table({}))
    with (ParquetWriter if is_parquet else pa.ipc.new_file)(file, first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table.cast(first.schema))


class _Exact(float):
    """XlsxWriter formats numbers to 16 digits, and a float64 needs 17."""

    def __format__(self, _: str) -> str:
        return repr(float(self))


def _workbook(frames: Iterable[pl.DataFrame], file: Any) -> None:
    from tempfile import gettempdir

    from xlsxwriter import Workbook  # type: ignore[import-untyped]

    with scratch(gettempdir()) as folder:
        folder.mkdir(0o700)
        settings = {"constant_memory": True, "tmpdir": folder, "remove_timezone": True, "use_zip64": True}
        book = Workbook(file, settings | {"default_date_format": "yyyy-mm-dd hh:mm:ss"})
        sheet, row = book.add_worksheet(), 0
        for frame in frames:
            if max(row, 1) + frame.height > SHEET_ROWS or frame.width > SHEET_COLUMNS:
                raise LimitError(
                    f"A sheet holds {SHEET_ROWS:,} rows of {SHEET_COLUMNS:,} columns. Write .csv or .parquet instead."
                )
            for values in chain([] if row else [frame.columns], frame.iter_rows()):
                for column, value in enumerate(values if any(v is not None for v in values) else [_NOTHING]):
                    _put(sheet, row, column, value)
                row += 1
        book.close()


def _put(sheet: Any, row: int, column: int, value: object) -> None:
    if isinstance(value, float):
        value = _Exact(value) if math.isfinite(value) else _NOTHING if math.isnan(value) else str(value)
    if isinstance(value, int) and abs(value) > 2**53:
        value = str(value)  # an id that a float would round
    if not isinstance(value, str):
        sheet.write(row, column, value)
    elif len(value) > CELL_CHARACTERS:
        raise LimitError(
            f"A cell holds {CELL_CHARACTERS:,} characters, and row {row + 1} has more. Write .csv instead."
        )
    else:
        sheet.write_string(row, column, value)  # never a formula or a link
