"""`lw.read`, and the source for whatever an estimator is given as data: rows, or the moments of rows."""

from typing import Any

from leastwise.moments.source import MomentsSource, load_moments
from leastwise.moments.summary import Moments
from leastwise.sources.conformed import with_missing
from leastwise.sources.files.formats import Format, format_named, format_of, lake_format
from leastwise.sources.files.options import ReadOptions
from leastwise.sources.inputs import Data, as_source, find_all, names_files, open_paths
from leastwise.sources.source import Source
from leastwise.store.archive import is_archive

_TYPED = (Format.PARQUET, Format.ARROW, Format.DELTA, Format.ICEBERG)  # which have no spelling to remember na_values in
_MANY_FILES = 100  # from here on, a name such as t.csv is trusted not to hide saved moments: looking takes time


def read(path: Any, *, client: Any = None, **options: Any) -> Source:
    """Files as data for any method, with options for reading them. No rows are read yet.

    Args:
        path: A file, a folder, a glob, a list of those, or a binary stream of CSV.
        client: A Dask client or scheduler address, whose workers will read the files.
        options: Those of `ReadOptions`, such as `sheet`, `separator` and `decimal`.

    Example:
        >>> import leastwise as lw
        >>> lw.fit(lw.read("examples/penguins.csv", na_values="?"), "body_mass_g ~ species").n
        342
    """
    chosen = ReadOptions.of(options)
    found = find_all(path)
    paths = [file.path for file in found]
    if any(map(is_archive, paths if len(paths) < _MANY_FILES else (p for p in paths if not format_named(p)))):
        return MomentsSource(load_moments(paths), paths)
    source = open_paths(path, found, client, **options)
    if chosen.na_values and any((lake_format(path) or format_of(path)) in _TYPED for path in paths):
        return with_missing(source, chosen.na_values)
    return source


def open_data(data: Data, client: Any = None) -> Source:
    if isinstance(data, Moments):
        return MomentsSource(data)
    return read(data, client=client) if names_files(data) else as_source(data, client)
