"""Newey-West and Driscoll-Kraay covariances: Bartlett weights over time, with no prewhitening."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from leastwise.design.blocks import Block
from leastwise.design.design import Role
from leastwise.design.formula import Factor
from leastwise.design.time_order import chronological, require_time_order
from leastwise.errors import DataError, OptionError
from leastwise.inference.cluster_labels import as_texts, clusters_in
from leastwise.inference.clustered import ClusterSums
from leastwise.inference.sandwich import MOST_VALUES, Errors, Sandwich, Scores, Scoring, sharpened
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


def _chosen_lags(lags: int | None, periods: int, unit: str) -> int:
    lags = min(math.floor(4 * (periods / 100) ** (2 / 9)), MAX_LAGS) if lags is None else lags
    if lags >= periods:  # the scores sum to zero, so further lags would only shrink the errors towards nothing
        raise OptionError(
            f"lags={lags} reaches past the {periods:,} {unit} used. Give far fewer, or leave it to the default."
        )
    return lags


def _label(kind: str, lags: int) -> str:
    return f"{kind}, {lags} lag{'s' * (lags != 1)}"


class _Periods(NamedTuple):
    """The sums for each time, in order."""

    time: Factor
    labels: list[str]
    scores: list[WhitenedRows]  # for each target
    rows: Floats
    counts: Floats

    @staticmethod
    def of(scoring: Scoring) -> "_Periods":
        (time,) = scoring.design.roles[Role.TIME]
        (found,) = scoring.reduce(partial(_sums_by_time, time), scoring.design.request.rows // 2)
        labels = [label for (label,) in as_texts(found.labels)]
        order = chronological(scoring.design, time, labels)
        scores, sizes = found.separated()
        return _Periods(time, [labels[i] for i in order], [own.take(order) for own in scores], *sizes[order].T)


def _sums_by_time(time: Factor, block: Block, scores: Scores) -> Summaries:
    ones = np.ones(block.length)
    counts = ones if block.counts is None else block.counts
    return Summaries(
        [
            ClusterSums.of_targets(
                *clusters_in(block, [time]), scores.rows, scores.residuals * counts, np.c_[ones, counts]
            )
        ]
    )


def _meat(scores: WhitenedRows, counts: Floats | None, lags: int) -> Floats:
    whole = merge_in_order(stretches(scores, counts, lags))
    assert whole
    return assembled(whole.meat)


@dataclass(frozen=True)
class NeweyWest(Errors):
    """The errors of rows up to `lags` apart may be correlated. By default that is floor(4 (n/100)^(2/9)).

    The rows are taken in the order of the design's time if it has one, and otherwise as they stand. There is no
    small-sample factor.
    """

    lags: int | None = None
    kind = "Newey-West"
    allows_correlation = True

    def sandwich(self, scoring: Scoring) -> Sandwich:
        lags = _chosen_lags(self.lags, scoring.n, "rows")
        if Role.TIME in scoring.design.roles:
            return sharpened(partial(self._by_time, lags), scoring)
        if scoring.source:
            remedy = 'Give time={name!r}; where rows share a time, as in a panel, add errors="Driscoll-Kraay".'
            require_time_order(scoring.source, scoring.design, "Newey-West", remedy, either_way=True)
        return sharpened(partial(self._by_row, lags), scoring)

    def _by_row(self, lags: int, scoring: Scoring) -> Sandwich:
        def summarise(block: Block, scores: Scores) -> Summaries:
            each = (stretches(scores.rows.scaled(by), block.counts, lags) for by in scores.residuals)
            return Summaries(map(merge_in_order, each))

        meats = [assembled(stretch.meat) for stretch in scoring.reduce(summarise, 8 * lags)]
        return Sandwich.of(meats, NeweyWest(lags), _label(self.kind, lags), scoring.freedom)

    def _by_time(self, lags: int, scoring: Scoring) -> Sandwich:
        time, labels, scores, rows, counts = _Periods.of(scoring)
        if rows.max() > 1:
            raise DataError(
                f"Newey-West takes one row for each time, but {time.name!r} is {labels[rows.argmax()]} in "
                f'{rows.max():,.0f} rows. For a panel, use errors="Driscoll-Kraay", or cluster= by its units.'
            )
        meats = [_meat(own.scaled(1 / counts), counts, lags) for own in scores]
        return Sandwich.of(meats, NeweyWest(lags), f"{_label(self.kind, lags)} in {time.name}", scoring.freedom)


@dataclass(frozen=True)
class DriscollKraay(Errors):
    """For panels: the errors of all rows up to `lags` periods apart may be correlated, whatever their units.

    It is Newey-West on each period's sum of scores. With T periods it is scaled as CR1 is, by T / (T - 1) times
    (n - 1) / (n - k), and the default is floor(4 (T/100)^(2/9)) lags.
    """

    lags: int | None = None
    kind = "Driscoll-Kraay"
    allows_correlation = True

    def sandwich(self, scoring: Scoring) -> Sandwich:
        periods = _Periods.of(scoring)
        count, name = len(periods.labels), periods.time.name
        if count < 2:
            raise DataError(f"Driscoll-Kraay errors need at least two periods, but {name!r} has one value.")
        lags = _chosen_lags(self.lags, count, "periods")
        scale = count / (count - 1) * (scoring.n - 1) / scoring.freedom
        meats = [scale * _meat(own, None, lags) for own in periods.scores]
        label = f"{_label(self.kind, lags)} in {name} ({count:,})"
        return scoring.whitened(Sandwich.of(meats, DriscollKraay(lags), label, count - 1))
