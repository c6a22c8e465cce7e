"""The exceptions and warnings."""

import sys
import warnings
from collections.abc import Iterable
from types import FrameType


class LeastwiseError(Exception):
    """The base of every error that leastwise raises on purpose.

    >>> import leastwise as lw
    >>> try:
    ...     lw.fit([], [])
    ... except lw.LeastwiseError as error:
    ...     print(error)
    The table is empty: it has no rows.
    """


class DataError(LeastwiseError, ValueError):
    """The data, or a file that should hold it, cannot be used as it is.

    >>> import leastwise as lw
    >>> lw.fit([1, 2], [1, 2, 3])  # doctest: +IGNORE_EXCEPTION_DETAIL
    Traceback (most recent call last):
    DataError: ...
    """


class FormulaError(LeastwiseError, ValueError):
    """A formula is malformed, or asks for something that the data lacks.

    >>> import leastwise as lw
    >>> lw.fit({"y": [1, 2]}, "y ~ x")  # doctest: +IGNORE_EXCEPTION_DETAIL
    Traceback (most recent call last):
    FormulaError: ...
    """


class OptionError(LeastwiseError, ValueError):
    """An argument has a value, or comes in a combination, that has no meaning.

    >>> import leastwise as lw
    >>> lw.fit([1, 2], [1, 2], errors="HC9")  # doctest: +IGNORE_EXCEPTION_DETAIL
    Traceback (most recent call last):
    OptionError: ...
    """


class LimitError(LeastwiseError, ValueError):
    """The input is past one of the documented limits.

    >>> import leastwise as lw
    >>> lw.fit({"x": [1], "y": [1]}, "y ~ poly(x, 99)")  # doctest: +IGNORE_EXCEPTION_DETAIL
    Traceback (most recent call last):
    LimitError: ...
    """


class SeparationError(DataError):
    """Terms separate the classes, so the likelihood has no maximum.

    >>> import leastwise as lw
    >>> lw.logistic([1, 2, 3, 4], [0, 0, 1, 1])  # doctest: +IGNORE_EXCEPTION_DETAIL
    Traceback (most recent call last):
    SeparationError: ...
    """


class ClusterError(LeastwiseError):
    """Dask is missing, or its scheduler or workers cannot do the work.

    >>> import leastwise as lw
    >>> lw.read("examples/penguins.csv", client="nonsense://")  # doctest: +IGNORE_EXCEPTION_DETAIL
    Traceback (most recent call last):
    ClusterError: ...
    """


class LeastwiseWarning(UserWarning):
    """The base of every warning that leastwise gives.

    >>> import leastwise as lw, warnings
    >>> with warnings.catch_warnings(action="error", category=lw.LeastwiseWarning):
    ...     fit = lw.fit([1, 2, 3, 4], [3, 5, 6, 10])
    """


class PrecisionWarning(LeastwiseWarning):
    """The arithmetic assures fewer than ten digits.

    >>> import leastwise as lw, warnings
    >>> with warnings.catch_warnings(action="error", category=lw.PrecisionWarning):
    ...     fit = lw.fit([1, 2, 3, 4], [3, 5, 6, 10])
    """


class ConvergenceWarning(LeastwiseWarning):
    """An iteration stopped before it met its conditions.

    >>> import leastwise as lw, warnings
    >>> with warnings.catch_warnings(action="error", category=lw.ConvergenceWarning):
    ...     fit = lw.fit([1, 2, 3, 4], [3, 5, 6, 10])
    """


class DataWarning(LeastwiseWarning):
    """Something about the data changes what the result means.

    >>> import leastwise as lw, warnings
    >>> with warnings.catch_warnings(action="ignore", category=lw.DataWarning):
    ...     fit = lw.fit([1, 2, 3, 4], [3, 5, 6, 10])
    """


def warn(message: str, category: type[LeastwiseWarning] = DataWarning) -> None:
    """Give a warning that points at the caller's own line."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "leastwise":
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def listing(names: Iterable[object], most: int = 8) -> str:
    """Quote names for a message, cutting a long list short."""
    quoted = [repr(name) for name in names]
    rest = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def choose(option: str, value: object, allowed: Iterable[str]) -> str:
    """The member of `allowed` that `value` names, in any letter case."""
    choices = {choice.lower(): choice for choice in allowed}
    if isinstance(value, str) and value.lower() in choices:
        return choices[value.lower()]
    raise OptionError(f"{option}={value!r} is not known. Choose from {listing(choices.values())}.")


def excerpt(text: str) -> str:
    """Users' text for a message: quoted, short, and with its control characters escaped."""
    return repr(text if len(text) <= 70 else f"{text[:45]} ... {text[-20:]}")
