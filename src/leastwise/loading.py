"""`lw.load`: a fixed table from a saved file's kind to its class."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from leastwise.data.moments.source import read_moments
from leastwise.errors import DataError
from leastwise.linear import saving
from leastwise.linear.result import Fit
from leastwise.store.archive import Archive, opened
from leastwise.store.atomic import StrPath

_READERS: dict[str, Callable[[Archive, Path], Any]] = {
    saving.KIND: lambda saved, _: Fit(**saving.read_fit(saved)),
    "moments": read_moments,
}


def load(path: StrPath) -> Any:
    """Read what `save` wrote. The file is data: loading it runs no code.

    Example:
        >>> import leastwise as lw, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     lw.fit([1, 2, 3, 4], [3, 5, 6, 10]).save(f"{folder}/line.lw")
        ...     lw.load(f"{folder}/line.lw").terms
        ['Intercept', 'x0']
    """
    with opened(path) as saved:
        if saved.kind in _READERS:
            return _READERS[saved.kind](saved, Path(path))
    raise DataError(f"{str(path)!r} holds a {saved.kind!r} model, which this leastwise does not know. Upgrade it.")
