"""Rows are paired by position, so pandas indexes that say otherwise are refused."""

import sys
from typing import Any

import numpy as np

from leastwise.errors import DataError


def require_same_rows(ours: Any, theirs: Any, first: str, second: str) -> None:
    """Both are pandas indexes, of the arguments that `first` and `second` describe.

    Aligning them would be a guess: after `reset_index` on one side, equal labels stand for different rows.
    """
    if ours.equals(theirs) or len(ours) != len(theirs):  # another check has words for unequal lengths
        return
    counting = [_only_counts(index) for index in (ours, theirs)]
    # Row numbers cannot contradict dates or names.
    if all(counting) or (any(counting) and any(index.dtype.kind not in "iuf" for index in (ours, theirs))):
        return
    absent = ours.to_flat_index()[~ours.to_flat_index().isin(theirs.to_flat_index())]
    if len(absent):
        fault = f"have different indexes: {absent[:1].tolist()[0]!r} is only in that of {first}"
    else:
        fault = "have the same index in different orders"
    raise DataError(
        f"{first[0].upper()}{first[1:]} and {second} {fault}. Align them with .loc[] or .align(), "
        "or pass .to_numpy() to pair the rows by position."
    )


def require_paired(arguments: dict[str, Any]) -> None:
    """The same for those of these arguments that are pandas objects. Each key describes its argument."""
    pandas = sys.modules.get("pandas")
    indexed = (pandas.Series, pandas.DataFrame) if pandas else ()
    indexes = [(name, values.index) for name, values in arguments.items() if isinstance(values, indexed)]
    for name, index in indexes[1:]:
        require_same_rows(indexes[0][1], index, indexes[0][0], name)


def _only_counts(index: Any) -> bool:
    """Whether it is 0, 1, 2, ..., which may start again as it does in each part of a Dask frame."""
    if index.dtype.kind not in "iu" or index.hasnans:
        return False
    labels = index.to_numpy(np.int64)
    return bool(((labels == 0) | (np.diff(labels, prepend=-1) == 1)).all())
