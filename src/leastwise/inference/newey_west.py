"""Newey-West covariances: Bartlett weights over the rows used, in their order, with no prewhitening or adjustment."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from leastwise.design.blocks import Block
from leastwise.errors import OptionError
from leastwise.inference.sandwich import MOST_VALUES, Errors, Sandwich, Scores, Scoring
from leastwise.numerics.extended import Floats
from leastwise.solvers.whitened import Summaries, WhitenedRows, assembled
from leastwise.sources.source import merge_in_order

MAX_LAGS = 10_000

_MOST_SPARSE_LAGS = 100  # past this, the windows of an absorbed factor are no longer sparse


@dataclass(frozen=True)
class _Stretch:
    """Consecutive rows' share of the sum, with the scores that their neighbours still need."""

    lags: int
    meat: Summaries
    head: WhitenedRows
    tail: WhitenedRows

    @staticmethod
    def of(lags: int, meat: Summaries, head: WhitenedRows, tail: WhitenedRows) -> "_Stretch":
        # Indices, not slices: a view would keep the whole block alive.
        first, last = np.arange(min(lags, head.length)), np.arange(max(0, tail.length - lags), tail.length)
        return _Stretch(lags, meat, head.take(first), tail.take(last))

    def __add__(self, other: "_Stretch") -> "_Stretch":
        lags, before, after = self.lags, self.tail, other.head
        across = _bartlett(before.above(after), lags) + _bartlett(before, lags, -1) + _bartlett(after, lags, -1)
        return _Stretch.of(lags, self.meat + other.meat + across, self.head.above(after), before.above(other.tail))


def _bartlett(scores: WhitenedRows, lags: int, sign: int = 1) -> Summaries:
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
    return WhitenedRows(running[lags + 1 :] - running[: -lags - 1], windows).gram(sign / (lags + 1))


def stretches(scores: WhitenedRows, counts: Floats | None, lags: int) -> Iterator[_Stretch]:
    """The rows, each repeated in place, in pieces that fit in memory."""
    widen = scores.leading is not None and lags > _MOST_SPARSE_LAGS
    width = scores.dense.shape[1] + (0 if scores.leading is None else scores.leading.shape[1] if widen else lags)
    copies = np.ones(scores.length, int) if counts is None else np.minimum(counts, lags + 1).astype(int)
    pieces = (copies.cumsum() - 1) // max(2 * lags, MOST_VALUES // (width + 1))
    for own in np.split(np.arange(scores.length), np.flatnonzero(np.diff(pieces)) + 1):
        rows = WhitenedRows(scores.take(own).whole()) if widen else scores.take(own)
        repeated = rows if counts is None else rows.take(np.arange(len(own)).repeat(copies[own]))
        meat = _bartlett(repeated, lags)
        if counts is not None:  # each further copy adds one window that holds nothing but its row
            meat += rows.scaled(np.sqrt(counts[own] - copies[own])).gram(lags + 1)
        yield _Stretch.of(lags, meat, repeated, repeated)


@dataclass(frozen=True)
class NeweyWest(Errors):
    """The errors of rows up to `lags` apart may be correlated. By default that is floor(4 (n/100)^(2/9))."""

    lags: int | None = None
    kind = "Newey-West"
    allows_correlation = True

    def sandwich(self, scoring: Scoring) -> Sandwich:
        n = scoring.n
        lags = min(math.floor(4 * (n / 100) ** (2 / 9)), MAX_LAGS) if self.lags is None else self.lags
        if lags >= n:  # the scores sum to zero, so further lags would only shrink the errors towards nothing
            raise OptionError(
                f"lags={lags} reaches past the {n:,} rows used. Give far fewer, or leave it to the default."
            )

        def summarise(block: Block, scores: Scores) -> Summaries:
            each = (stretches(scores.rows.scaled(by), block.counts, lags) for by in scores.residuals)
            return Summaries(map(merge_in_order, each))

        meats = [assembled(stretch.meat) for stretch in scoring.reduce(summarise, 8 * lags)]
        return Sandwich.of(meats, NeweyWest(lags), f"Newey-West, {lags} lag{'s' * (lags != 1)}", scoring.freedom)
