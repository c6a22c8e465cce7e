"""The source for a path, a glob, a folder or a list of them."""

import os
from typing import Any

from leastwise.errors import DataError
from leastwise.sources.dask import DaskSource, connect, limit_parsers
from leastwise.sources.files import ReadOptions, open_file
from leastwise.sources.files.folders import Found, find
from leastwise.sources.files.formats import Format, format_of
from leastwise.sources.parts import Stream
from leastwise.sources.source import Source


def find_all(path: Any) -> list[Found]:
    """The files that it names; none if it is an open stream."""
    if not isinstance(path, str | os.PathLike | list | tuple):
        return []
    found = [file for one in (path if isinstance(path, list | tuple) else [path]) for file in find(os.fspath(one))]
    if not found:
        raise DataError("The list of files is empty.")
    return found


def open_paths(path: Any, found: list[Found], client: Any = None, **options: Any) -> Source:
    """The rows of the files that `find_all` found for `path`, or of a stream. The options are those of `lw.read`."""
    chosen, paths = ReadOptions.of(options), [file.path for file in found]
    if not found:
        return Stream(open_file(stream, **options) for stream in [path])
    if len(found) == 1 and not found[0].partition and (client is None or not paths[0].is_file()):
        return open_file(path if isinstance(path, str) and "://" in path else paths[0], **options)
    from leastwise.sources.files.collection import open_files, pieces_of

    if client is None:
        return open_files(found, chosen)
    client = connect(client)
    files = open_files(found, chosen, shared=True)
    if any(format_of(path) is Format.TEXT for path in paths):
        limit_parsers(client)
    return DaskSource.of_files(files, pieces_of(files), client)
