"""Exact quantiles of any number of rows, in bounded memory."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from leastwise.numerics.extended import Floats, Indices
from leastwise.sources.source import Request, Source
from leastwise.sources.table import Table

MOST_BINS = 1 << 16

CountedNumbers = Callable[[Table], tuple[Floats, Floats]]  # finite numbers, and how often each counts


def _ordered(bits: Indices) -> Indices:
    """Between a float's bits and an integer that sorts as the float does, either way."""
    return bits ^ (bits >> 63 & np.int64(2**63 - 1))


class _Bins(NamedTuple):
    """Counts of the values, less the last `shift` of their bits."""

    keys: Indices
    counts: Floats
    shift: int

    @staticmethod
    def of(keys: Indices, counts: Floats, shift: int = 0) -> "_Bins":
        if len(counts) and counts.min() == counts.max():
            keys = np.sort(keys)
        else:
            keys, counts = keys[order := np.argsort(keys, kind="stable")], counts[order]
        further = 0
        if len(keys) > MOST_BINS:
            differences = np.bincount(np.frexp((keys[1:] ^ keys[:-1]).view(np.uint64).astype(float))[1], minlength=66)
            further = int(np.count_nonzero(differences[:0:-1].cumsum() >= MOST_BINS))
        keys = keys >> further
        starts = np.flatnonzero(np.r_[True, keys[1:] != keys[:-1]][: len(keys)])
        return _Bins(keys[starts], np.add.reduceat(counts, starts), shift + further)

    def merged(self, other: "_Bins") -> "_Bins":
        shift = max(self.shift, other.shift)
        keys = np.r_[self.keys >> shift - self.shift, other.keys >> shift - other.shift]
        return _Bins.of(keys, np.r_[self.counts, other.counts], shift)


def _binned(values: CountedNumbers, within: _Bins | None, table: Table) -> _Bins:
    numbers, counts = values(table)
    keys = _ordered((numbers + 0.0).view(np.int64))
    inside = slice(None) if within is None else np.isin(keys >> within.shift, within.keys)
    return _Bins.of(keys[inside], counts[inside])


def quantiles(source: Source, request: Request, values: CountedNumbers, shares: Sequence[float]) -> Floats | None:
    """R's default quantiles; None without values. Past MOST_BINS distinct values, further passes narrow them down."""
    bins = source.reduce(partial(_binned, values, None), request, _Bins.merged)
    if bins is None or not len(bins.keys):
        return None
    places = np.array(shares) * (bins.counts.sum() - 1)
    ranks = np.r_[np.floor(places), np.ceil(places)]
    while True:
        at = np.searchsorted(bins.counts.cumsum(), ranks, "right")
        if not bins.shift:
            low, high = _ordered(bins.keys[at]).view(np.float64).reshape(2, -1)
            return low + (high - low) * (places % 1)
        wanted = np.zeros(len(bins.keys), bool)
        wanted[at] = True
        ranks = ranks - (bins.counts * ~wanted).cumsum()[at]
        bins = source.reduce(partial(_binned, values, bins._replace(keys=bins.keys[wanted])), request, _Bins.merged)
        assert bins
