"""Tables in files. Each reader is imported when a file needs it."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from leastwise.errors import DataError, OptionError
from leastwise.sources.files.formats import Format, format_of, lake_format, reading
from leastwise.sources.files.options import ReadOptions, hint

if TYPE_CHECKING:
    import polars as pl

    from leastwise.sources.source import Source

__all__ = ["ReadOptions", "open_file", "write_table"]


def open_file(path: str | os.PathLike[str] | BinaryIO, **options: Any) -> "Source":
    """One file, or the folder of a Delta or Iceberg table, as a source.

    A binary stream is read as delimited text, once.
    """
    chosen = ReadOptions.of(options)
    origin = Path(path) if isinstance(path, str | os.PathLike) else path
    kind = (lake_format(origin) or format_of(origin)) if isinstance(origin, Path) else Format.TEXT
    if isinstance(origin, Path):
        if "://" in str(path):
            raise DataError(f"{str(path)!r} is a URL. Download the file and give its path.")
        if "\0" in str(path):
            raise DataError(f"{str(path)!r} is not a file name: it holds a NUL character.")
        with reading(str(origin), kind):
            if not origin.stat().st_size and origin.is_file():
                raise DataError(f"{str(origin)!r} is empty. Export the table again.")
        if kind not in (Format.TEXT, Format.EXCEL) and origin.is_fifo():
            raise DataError(f"{str(origin)!r} is a pipe, which {kind} data cannot be read from. Save it first.")
    if chosen.sheet is not None and kind is not Format.EXCEL:
        raise OptionError(f"Only a workbook has sheets, and this is {kind} data. Leave out {hint(sheet=chosen.sheet)}.")
    if kind is Format.TEXT or not isinstance(origin, Path):
        from leastwise.sources.files.contents import refuse_binary
        from leastwise.sources.files.delimited import DelimitedSource

        if isinstance(origin, Path) and origin.is_file():
            refuse_binary(origin)
        return DelimitedSource(origin, chosen)
    if kind is Format.EXCEL:
        from leastwise.sources.files.sheets import SheetSource

        return SheetSource(origin, chosen)
    if kind is Format.JSON_LINES:
        from leastwise.sources.files.json_lines import JsonLinesSource

        return JsonLinesSource(origin, chosen)
    if kind in (Format.STATA, Format.SPSS, Format.SAS):
        from leastwise.sources.files.statistical import StatisticalSource

        return StatisticalSource(origin, kind, chosen)
    if kind in (Format.DELTA, Format.ICEBERG):
        from leastwise.sources.files.lakes import open_lake

        return open_lake(origin, kind)
    from leastwise.sources.files.columnar import ColumnarSource

    return ColumnarSource(origin, kind)


def write_table(frames: Iterable["pl.DataFrame"], path: Path | None, *, inputs: Iterable[Path] = ()) -> None:
    """Write frames of one schema as one table, in the format that the extension names; CSV to standard output for None.

    The file appears whole or not at all, and never in the place of one of `inputs`.
    """
    from leastwise.sources.files.writer import write

    write(frames, path, inputs)
