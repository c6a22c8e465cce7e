"""`lw.read`: what a path, a glob, a folder or a list of them holds."""

import os
from typing import Any

from leastwise.data.files import ReadOptions, open_file
from leastwise.data.files.finding import find
from leastwise.data.files.formats import Format, format_of
from leastwise.data.source import Source
from leastwise.errors import DataError
from leastwise.store.archive import is_archive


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
    if not isinstance(path, str | os.PathLike | list | tuple):
        from leastwise.data.parts import Stream

        return Stream(open_file(stream, **options) for stream in [path])
    found = [file for one in (path if isinstance(path, list | tuple) else [path]) for file in find(os.fspath(one))]
    if not found:
        raise DataError("The list of files is empty.")
    paths = [file.path for file in found]
    if any(map(is_archive, paths)):
        from leastwise.data.moments.source import Summarised, load_moments

        return Summarised(load_moments(paths), paths)
    if len(found) == 1 and not found[0].partition and (client is None or not paths[0].is_file()):
        return open_file(path if isinstance(path, str) and "://" in path else paths[0], **options)
    from leastwise.data.files.collection import open_files, pieces_of

    if client is None:
        return open_files(found, chosen)
    from leastwise.data.cluster import Cluster, connect, limit_parsers

    client = connect(client)
    files = open_files(found, chosen, shared=True)
    if any(format_of(path) is Format.TEXT for path in paths):
        limit_parsers(client)
    return Cluster.of_files(files, pieces_of(files), client)
