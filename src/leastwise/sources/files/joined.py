"""A run of small text files that are alike, read as one: examining a small file costs more than reading it."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl

from leastwise.errors import DataError
from leastwise.sources.files import records
from leastwise.sources.files.cell_columns import counts
from leastwise.sources.files.cells import CellReader
from leastwise.sources.files.compression import FAULTS, decompressed
from leastwise.sources.files.delimited import Blocks, DelimitedSource
from leastwise.sources.files.formats import Format, reading
from leastwise.sources.files.header import Place, rows_of, total_label
from leastwise.sources.files.options import ReadOptions
from leastwise.sources.spelling import INSTANTS
from leastwise.sources.table import INDEX_NAMES, Kind


class UnlikeError(DataError):
    """The files have to be read one by one. A user sees it only if they change after they were opened."""

    def __init__(self, name: str) -> None:
        super().__init__(f"{name!r} or a file after it changed while it was being read. Try again.")


class JoinedText(DelimitedSource):
    """Files with the same first line and nothing but plain rows below it. Anything else raises `UnlikeError`."""

    sample_cells = records.BLOCK_BYTES  # all of them

    def __init__(self, files: Sequence[tuple[str, Path]], options: ReadOptions) -> None:
        self.files, self.options, self.name, self.size = files, options, files[0][0], 0
        self.paths = tuple(path for _, path in files)
        self.text, rows = self._joined()
        ends = np.cumsum(rows)
        self.place = Place(
            repr(self.name), "line", tuple(zip((ends - rows).tolist(), (name for name, _ in files), strict=True))
        )
        try:
            self._examine(self._blocks([]))
            fields = records.survey(self.text, self.separator).fields
        except records.RecordError:
            raise UnlikeError(self.name) from None
        regular = (
            not self.dialect.aligned
            and self.first_line == 2
            and self.length == ends[-1] == len(fields) - 1
            and (fields == self.width).all()
        )
        if not regular or self._doubtful(ends - rows, ends):
            raise UnlikeError(self.name)
        self.schema.counters = {
            name
            for name, at in self.schema.positions.items()
            if name in INDEX_NAMES and any(counts(self.sample[b - n : b, at]) for n, b in zip(rows, ends, strict=True))
        }

    def _joined(self) -> tuple[bytes, list[int]]:
        """One header and all the rows, and the number of lines that each file gave."""
        header, bodies, size = b"", [], 0
        for name, path in self.files:
            with reading(name, Format.TEXT, *FAULTS, UnicodeError), open(path, "rb", 0) as raw:
                text, whole = next(records.blocks(decompressed(raw, name), self.options.encoding))
            first, _, body = text.partition(b"\n")
            header, size = header or first, size + len(text)
            if not (whole and first and body) or first != header or body.count(b'"') % 2 or size > records.BLOCK_BYTES:
                raise UnlikeError(name)
            bodies.append(body if body.endswith(b"\n") else body + b"\n")
        text = b"".join((header, b"\n", *bodies))
        if b"\r" in text and text.count(b"\r") != text.count(b"\r\n"):
            raise UnlikeError(self.name)
        return text, [body.count(b"\n") for body in bodies]

    def _blocks(self, shares: list[float]) -> Blocks:
        yield self.text[:-1], True

    def _doubtful(self, starts: records.Positions, ends: records.Positions) -> bool:
        """Whether one of the files, taken alone, might be read otherwise or be found to end in totals."""
        for name, at in self.schema.positions.items():
            reader, cells = CellReader(self.schema[name]), self.sample.to_series(at)
            if reader.kind in INSTANTS and (reader.spelling.first or name in self.schema.unsettled):
                return True
            if reader.kind in (Kind.TEXT, Kind.BOOLEAN):
                truths, digits = (cells.str.contains(text).any() for text in (r"(?i)^(?:t|f|true|false)$", "^[01]$"))
                if truths and digits:
                    return True
            if reader.kind is not Kind.NUMBER:
                continue
            values = cells.cast(pl.Float64, strict=False)
            if values.has_nulls() and not cells.filter(values.is_null()).is_in(reader.missing).all():
                return True
            numbers = np.nan_to_num(values.to_numpy(), posinf=0, neginf=0)
            with np.errstate(all="ignore"):
                summed = abs(np.add.reduceat(numbers, starts) / numbers[ends - 1] - 2) < 2e-9
            if (summed & (np.add.reduceat(numbers != 0, starts) > 4)).any():
                return True
        return any(total_label(row) for row in rows_of(self.sample[ends - 1]))
