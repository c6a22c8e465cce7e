"""Newey-West covariances: Bartlett weights over the rows used, in their order, with no prewhitening or adjustment."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from leastwise.data.blocks import Block
from leastwise.data.encoding import Encoder
from leastwise.data.layout import Layout
from leastwise.data.source import Source, merge_in_order
from leastwise.errors import OptionError
from leastwise.linear.sandwich import MOST_VALUES, Sandwich, over_rows
from leastwise.linear.solve import Solution
from leastwise.linear.whitened import Parts, Rows, assembled
from leastwise.numerics.extended import Floats

MAX_LAGS = 10_000

_MOST_SPARSE_LAGS = 100  # past this, the windows of an absorbed factor are no longer sparse


@dataclass(frozen=True)
class _Stretch:
    """Consecutive rows' share of the sum, with the scores that their neighbours still need."""

    lags: int
    meat: Parts
    head: Rows
    tail: Rows

    @staticmethod
    def of(lags: int, meat: Parts, head: Rows, tail: Rows) -> "_Stretch":
        # Indices, not slices: a view would keep the whole block alive.
        first, last = np.arange(min(lags, head.length)), np.arange(max(0, tail.length - lags), tail.length)
        return _Stretch(lags, meat, head.take(first), tail.take(last))

    def __add__(self, other: "_Stretch") -> "_Stretch":
        lags, before, after = self.lags, self.tail, other.head
        across = _bartlett(before.above(after), lags) + _bartlett(before, lags, -1) + _bartlett(after, lags, -1)
        return _Stretch.of(lags, self.meat + other.meat + across, self.head.above(after), before.above(other.tail))


def _bartlett(scores: Rows, lags: int, sign: int = 1) -> Parts:
    """Bartlett's weights are a box convolved with itself, so the cost does not grow with the lags."""
    count, windows = scores.length, None
    running = np.zeros((count + 2 * lags + 1, scores.dense.shape[1]))
    running[lags + 1 : lags + 1 + count] = scores.dense
    np.cumsum(running, axis=0, out=running)
    if scores.leading is not None:
        from scipy.sparse import csr_array

        entries = scores.leading.tocoo()
        places = (entries.row[:, None] + np.arange(lags + 1)).ravel(), entries.col.repeat(lags + 1)
        windows = csr_array((entries.data.repeat(lags + 1), places), (count + lags, entries.shape[1]))
    return Rows(running[lags + 1 :] - running[: -lags - 1], windows).gram(sign / (lags + 1))


def stretches(scores: Rows, counts: Floats | None, lags: int) -> Iterator[_Stretch]:
    """The rows, each repeated in place, in pieces that fit in memory."""
    widen = scores.leading is not None and lags > _MOST_SPARSE_LAGS
    width = scores.dense.shape[1] + (0 if scores.leading is None else scores.leading.shape[1] if widen else lags)
    copies = np.ones(scores.length, int) if counts is None else np.minimum(counts, lags + 1).astype(int)
    pieces = (copies.cumsum() - 1) // max(2 * lags, MOST_VALUES // (width + 1))
    for own in np.split(np.arange(scores.length), np.flatnonzero(np.diff(pieces)) + 1):
        rows = Rows(scores.take(own).whole()) if widen else scores.take(own)
        repeated = rows if counts is None else rows.take(np.arange(len(own)).repeat(copies[own]))
        meat = _bartlett(repeated, lags)
        if counts is not None:  # each further copy adds one window that holds nothing but its row
            meat += rows.scaled(np.sqrt(counts[own] - copies[own])).gram(lags + 1)
        yield _Stretch.of(lags, meat, repeated, repeated)


def lags_of(kind: str) -> int | None:
    found = re.match(r"Newey-West, (\d+)", kind)
    return int(found[1]) if found else None


def newey_west(source: Source, layout: Layout, solution: Solution, lags: int | None, n: int, freedom: int) -> Sandwich:
    count = min(math.floor(4 * (n / 100) ** (2 / 9)), MAX_LAGS) if lags is None else int(lags)
    if count >= n:  # the scores sum to zero, so further lags would only shrink the errors towards nothing
        raise OptionError(f"lags={count} reaches past the {n:,} rows used. Give far fewer, or leave it to the default.")

    def summarise(_: Encoder, block: Block, rows: Rows, errors: Floats) -> Parts:
        return Parts(merge_in_order(stretches(rows.scaled(by), block.counts, count)) for by in errors)

    meats = [assembled(stretch.meat) for stretch in over_rows(source, layout, solution, summarise, 8 * count)]
    return Sandwich.of(meats, f"Newey-West, {count} lag{'s' * (count != 1)}", freedom)
