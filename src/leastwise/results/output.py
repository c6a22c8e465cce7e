"""Predictions with a row for each of the input's, as frames that are made when they are asked for."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import polars as pl

from leastwise.display.text import printable
from leastwise.errors import OptionError
from leastwise.numerics.extended import Floats
from leastwise.results.prediction import Predictor
from leastwise.sources.files import write_table
from leastwise.sources.names import match_column
from leastwise.sources.source import Request, Source
from leastwise.sources.spelling import is_local
from leastwise.sources.table import Table
from leastwise.store.atomic import replacing_folder


@dataclass(frozen=True, eq=False)
class Output:
    """Iterate over it for polars frames, block by block. There is at least one, and what cannot be had is null."""

    source: Source
    predictor: Predictor
    schema: Mapping[str, Any]  # of the results
    columns: Callable[[Table, Floats], Sequence[Any]] | None = (
        None  # makes those of a table's values; by default, as they are
    )
    reads: Request | None = None  # what that needs, if it is more than the predictor does
    keep: Sequence[str] = ()  # columns of the input to copy in front, as text, so that an id such as 007 stays as it is
    inputs: Sequence[Path] = ()  # further files that `write` must leave alone

    def _each(self, finish: Callable[[pl.DataFrame], Any]) -> Iterator[Any]:
        wanted = [self.keep] if isinstance(self.keep, str) else self.keep
        keep = list(dict.fromkeys(match_column(name, self.source.schema) for name in wanted))
        if clash := set(keep) & set(self.schema):
            raise OptionError(f"The output has its own column {clash.pop()!r}, so that one cannot be kept.")
        typed = {name: own for name in keep if not (own := self.source.schema[name]).spelling}
        zones = {name: typed[name].zone if name in typed else "" for name in keep}
        request = self.reads or self.predictor.request
        columns = tuple(dict.fromkeys([*request.columns, *keep])) or tuple(self.source.schema)[:1]
        request = request._replace(columns=columns, labels=request.labels | set(keep))
        parts = self.predictor.each(self.source, request, partial(_present, zones, self.schema, self.columns, finish))
        first = next(parts, None)
        yield finish(pl.DataFrame(schema={**dict.fromkeys(keep, pl.String), **self.schema})) if first is None else first
        yield from parts

    def __iter__(self) -> Iterator[pl.DataFrame]:
        return self._each(lambda frame: frame)

    def collect(self) -> pl.DataFrame:
        return pl.concat(list(self))

    def write(self, path: str | os.PathLike[str] | None) -> None:
        """Write one file in the format of its extension, or CSV to standard output for None.

        A path that ends in a slash becomes a folder of Parquet files, which a cluster's workers write themselves.
        """
        if path is None or not (os.fspath(path).endswith(("/", os.sep)) or os.path.isdir(path)):
            return write_frames(self, None if path is None else Path(path), [*self.inputs, *self.source.paths])
        with replacing_folder(path) as draft:
            for index, name in enumerate(self._each(partial(_write_part, draft))):
                name.rename(draft / f"part-{index:08}.parquet")
            for stray in set(draft.iterdir()).difference(draft.glob("part-*")):  # from a task that had to run again
                stray.unlink()
        return None


def write_frames(frames: Iterable[pl.DataFrame], path: Path | None, inputs: Sequence[Path]) -> None:
    """As one file that is none of `inputs`, or as CSV on standard output."""
    write_table(map(_for_terminal, frames) if path is None and sys.stdout.isatty() else frames, path, inputs=inputs)


def _kept(table: Table, name: str, zone: str) -> pl.Series:
    """A column as text. Typed times are held in UTC, and are given back in their own zone."""
    codes, labels = table.texts(name)
    if is_local(zone):
        offset = zone.removeprefix("UTC")
        local = datetime.strptime(offset, "%z").tzinfo if offset[0] in "+-" else ZoneInfo(zone)
        labels = [datetime.fromisoformat(own).replace(tzinfo=UTC).astimezone(local).isoformat() for own in labels]
    return pl.Series([*labels, None], dtype=pl.String).gather(codes)


def _present(
    keep: Mapping[str, str], schema: Mapping[str, Any], make: Any, finish: Any, table: Table, values: Floats
) -> Any:
    columns = make(table, values) if make else list(values.T)
    kept = [_kept(table, name, zone) for name, zone in keep.items()]
    own = [
        pl.Series(values, nan_to_null=True).cast(kind) for values, kind in zip(columns, schema.values(), strict=True)
    ]
    return finish(pl.DataFrame(dict(zip([*keep, *schema], kept + own, strict=True))))


def _write_part(folder: Path, frame: pl.DataFrame) -> Path:
    path = folder / f"{os.urandom(12).hex()}.parquet"
    write_table([frame], path)
    return path


def _for_terminal(frame: pl.DataFrame) -> pl.DataFrame:
    """With control characters spelled out, in the cells and in the names."""
    texts = [column.cast(pl.String) for column in frame if column.dtype in (pl.String, pl.Categorical, pl.Enum)]
    shown = (pl.Series(own.name, [cell and printable(cell) for cell in own], pl.String) for own in texts)
    return frame.with_columns(shown).rename(printable)
