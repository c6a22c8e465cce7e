"""Exact quantiles of a number that each row has, such as its residual, without holding more than a few million."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leastwise.dataset.dataset import Dataset
from leastwise.design.blocks import Block
from leastwise.numerics.extended import Floats, Indices

MOST_SORTED = 2_000_000
_BITS = 16  # of a value, that each pass settles
_SIGN = np.uint64(1 << 63)

RowValues = Callable[[Block], Floats]


def quantiles(rows: Dataset, values: RowValues, shares: Sequence[float]) -> Floats:
    """As NumPy and R interpolate them, with each row repeated by its count."""
    places = (rows.census.n - 1) * np.array(shares)
    low, high = neighbours(rows, values, shares)
    return np.asarray(low + (high - low) * (places % 1))


def neighbours(rows: Dataset, values: RowValues, shares: Sequence[float]) -> Floats:
    """The two values between which each quantile lies: a row of the lower ones, and a row of the upper."""
    places = (rows.census.n - 1) * np.array(shares)
    ranks = np.concatenate([np.floor(places), np.ceil(places)]).astype(np.int64)
    return _ranked(rows, values, ranks, 0, 0, rows.census.rows).reshape(2, -1)


def _ranked(rows: Dataset, values: RowValues, ranks: Indices, prefix: int, bits: int, size: float) -> Floats:
    """The values of these ranks, from 0, among the `size` or fewer whose keys begin with the `bits` of `prefix`."""
    if bits == 64:
        key = np.array([prefix], np.uint64)
        return np.where(key & _SIGN, key ^ _SIGN, ~key).view(np.float64).repeat(len(ranks))
    if size <= MOST_SORTED:
        found, counts = zip(*rows.map(partial(_matching, values, prefix, bits)), strict=True)
        return _ranked_in_memory(np.concatenate(found), None if counts[0] is None else np.concatenate(counts), ranks)
    histogram = rows.reduce(partial(_histogram, values, prefix, bits))
    ends, out = histogram.cumsum(), np.empty(len(ranks))
    bins = np.searchsorted(ends, ranks, "right")
    for own in set(bins.tolist()):
        within = (ranks[bins == own] - (ends[own] - histogram[own])).astype(np.int64)
        out[bins == own] = _ranked(rows, values, within, prefix << _BITS | own, bits + _BITS, histogram[own])
    return out


def _ranked_in_memory(values: Floats, counts: Floats | None, ranks: Indices) -> Floats:
    if counts is not None:
        order = values.argsort()
        return values[order[np.searchsorted(counts[order].cumsum()[:-1], ranks, "right")]]
    start = 0
    for rank in sorted(set(ranks.tolist())):  # one at a time is several times quicker than all at once
        values[start:].partition(rank - start)
        start = rank + 1
    return values[ranks]


def _keys(values: Floats) -> NDArray[np.uint64]:
    """Integers in the same order as the values."""
    bits = np.ascontiguousarray(values).view(np.uint64)
    return np.where(bits & _SIGN, ~bits, bits | _SIGN)


def _matching(values: RowValues, prefix: int, bits: int, block: Block) -> tuple[Floats, Any]:
    found = values(block)
    if not bits:
        return found, block.counts
    kept = _keys(found) >> np.uint64(64 - bits) == prefix
    return found[kept], None if block.counts is None else block.counts[kept]


def _histogram(values: RowValues, prefix: int, bits: int, block: Block) -> Floats:
    found, counts = _matching(values, prefix, bits, block)
    digits = (_keys(found) >> np.uint64(64 - bits - _BITS)).astype(np.uint16)
    return np.bincount(digits, counts, 1 << _BITS).astype(np.float64)
