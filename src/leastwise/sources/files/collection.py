"""Many files as one source."""

import os
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from leastwise.errors import DataError
from leastwise.sources.arrays import typed as typed_vector
from leastwise.sources.files import open_file
from leastwise.sources.files.folders import Found, typed
from leastwise.sources.files.formats import Format, format_of
from leastwise.sources.files.options import ReadOptions
from leastwise.sources.parts import Concatenation, Part, Runs, combined
from leastwise.sources.source import Mark, Source
from leastwise.sources.table import Column, Kind, Schema, Spelling

_MOST_KEPT_BYTES = 1 << 25  # a text file holds its first rows while it is open, so only small ones stay open
_RUN_BYTES = 1 << 22
_FEWEST_TINY = 32  # files in a run, which are then so small that opening them is most of the work
_COLUMNAR = (Format.PARQUET, Format.ARROW)


def open_files(found: Sequence[Found], options: ReadOptions, *, shared: bool = False) -> Concatenation:
    """Every file is opened now, so that a damaged one is named before the work starts.

    Files that will be `shared` between workers are joined only where they are tiny.
    """
    partition_columns, constants = _partitions(found)
    parts: list[Part] = []
    marks: dict[str, Mark] = {}
    notes: dict[str, None] = {}
    sizes = {file.path: _size(file.path) for file in found}
    real_path = _real_paths()

    def schemas() -> Iterator[tuple[Part, Schema]]:
        kept = done = 0
        for run in _runs(found, sizes):
            for files, opener, source, lengths in _opened(run, options, len(run) >= (32 if shared else 4)):
                label = repr(str(files[0].path)) + f" and the {len(files) - 1} files after it" * (len(files) > 1)
                if not source.repeatable:
                    raise DataError(f"{label} is a pipe, which cannot be one of several files. Save it first.")
                variant = source.marks()[0].variant if len(files) == 1 else ""
                variant += label if source.length == 0 else ""  # files without rows are not copies of each other
                for path, partition in files:
                    if (real := real_path(str(path))) in marks:
                        raise DataError(f"{marks[real].name!r} and {str(path)!r} are the same file. Name it once.")
                    folders = repr(sorted(partition.items())) if partition else ""
                    marks[real] = Mark(path.absolute(), str(path), variant + folders)
                holds_rows = len(files) >= _FEWEST_TINY or format_of(files[0].path) not in _COLUMNAR
                kept += sum(sizes[f.path] for f in files) if holds_rows else 1024 * len(files)
                notes.update(dict.fromkeys(source.notes))
                own = constants[done : done + len(files)]
                runs = {key: Runs([one[key] for one in own], np.cumsum(lengths)) for key in own[0]}
                part = Part(opener, label, runs if lengths else own[0])
                part.kept, part.length = source if kept <= _MOST_KEPT_BYTES else None, source.length
                parts.append(part)
                done += len(files)
                yield part, {**source.schema, **{k: c for k, c in partition_columns.items() if k not in source.schema}}

    schema = combined(schemas())
    joined = Concatenation(parts, schema, list(marks.values()))
    joined.notes = tuple(notes)[:4]
    return joined


def _real_paths() -> Callable[[str], str]:
    """`os.path.realpath`, but it looks at each folder once."""

    @cache
    def real(path: str) -> str:
        folder, name = os.path.split(path)
        plain = folder and name not in ("", ".", "..") and not os.path.islink(path)
        return os.path.join(real(folder), name) if plain else os.path.realpath(path)

    return real


def _size(path: Path) -> int:
    try:
        status = path.stat()
    except (OSError, ValueError):  # opening it will say why
        return 0
    return status.st_size if stat.S_ISREG(status.st_mode) else 0


def _runs(found: Sequence[Found], sizes: Mapping[Path, int]) -> Iterator[list[Found]]:
    """Neighbours of one format that are small together."""
    for _, alike in groupby(found, lambda file: format_of(file.path)):
        run, total = list[Found](), 0
        for file in alike:
            size = sizes[file.path] or _RUN_BYTES  # a pipe, or a file that will be refused, stands alone
            if run and total + size > _RUN_BYTES:
                yield run
                run, total = [], 0
            run.append(file)
            total += size
        yield run


def _opened(
    run: list[Found], options: ReadOptions, many: bool
) -> Iterator[tuple[list[Found], Callable[[], Source], Source, list[int]]]:
    """The run as one source, with each file's length, where that gives the same rows. Else each of its files."""
    kind = format_of(run[0].path)
    laid_out = any(getattr(options, name) is not None for name in ("sheet", "header_row", "data_row", "footer"))
    if many and kind is Format.TEXT and not (laid_out or options.decimal):
        from leastwise.sources.files.joined import JoinedText

        here = os.getcwd()
        opener = partial(JoinedText, [(str(path), os.path.join(here, path)) for path, _ in run], options)
        try:
            source = opener()
        except DataError:
            pass  # one by one, the files are either read or the fault is named
        else:
            yield run, opener, source, source.lengths
            return
    sources: Iterable[Any] = (open_file(path, **vars(options)) for path, _ in run)
    if many and kind in _COLUMNAR:
        from leastwise.sources.files.columnar import ColumnarSource, JoinedColumnar

        first = next(iter(sources))  # which checks the options
        if kind is Format.PARQUET and len(run) >= _FEWEST_TINY:
            from leastwise.sources.files.joined_parquet import JoinedParquet

            reopen = partial(JoinedParquet, first, [path for path, _ in run], Path.cwd())
            if (joined := reopen()).alike:
                yield run, reopen, joined, joined.lengths
                return
        if JoinedColumnar.suits(sources := [first, *(ColumnarSource(path, kind, first) for path, _ in run[1:])]):
            yield run, partial(JoinedColumnar, sources), JoinedColumnar(sources), [one.length for one in sources]
            return
    for file, source in zip(run, sources, strict=True):
        yield [file], partial(open_file, file.path.absolute(), **vars(options)), source, []


def _partitions(found: Sequence[Found]) -> tuple[dict[str, Column], list[dict[str, Any]]]:
    """The columns that the folders' names make, and each file's values of them."""
    columns: dict[str, Column] = {}
    constants: list[dict[str, Any]] = [{} for _ in found]
    for key in dict.fromkeys(key for file in found for key in file.partition):
        if stray := next((file.path for file in found if key not in file.partition), None):
            raise DataError(f"{str(stray)!r} is not in a folder named {key}=..., as other files are. Move it.")
        texts = [file.partition[key] for file in found]
        columns[key], values = typed_vector(key, np.array(typed(texts), object))
        if columns[key].kind is Kind.NUMBER:  # as text, 02134 serves as a number and stays a level of its own
            from leastwise.sources.files.cells import label

            values = np.array(
                [value if value is None else label(text, value) for text, value in zip(texts, values, strict=True)],
                object,
            )
            if any(isinstance(value, str) for value in values):  # so that ids are not read as their numbers
                columns[key] = columns[key]._replace(spelling=Spelling())
        for own, value in zip(constants, values, strict=True):
            own[key] = value if value == value else None
    return columns, constants


def pieces_of(source: Concatenation) -> list[Part]:
    """Parts that workers can read independently: the files or, where they are long, runs of their row groups."""
    parts = []
    for member in source.members:
        pieces = member.kept.pieces() if member.kept else []
        for opener, length in pieces if len(pieces) > 1 else [(member.opener, member.length)]:
            parts.append(Part(opener, member.label, member.constants))
            parts[-1].length = length
    return parts
