"""How one class's rows and the others' lie along a score: all that ROC and AUC need, in bounded memory."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from leastwise.numerics.extended import Floats

EXACT_SCORES = 2_000_000  # distinct ones, shared among the classes
_BINS = 1 << 16  # past that

Keys = NDArray[np.int64]


@dataclass(frozen=True)
class Ranking:
    """Scores are held as integers in the same order. Dropping their last bits makes bins that all blocks share."""

    keys: Keys  # increasing
    hits: Floats  # the weight of the class's rows at each
    others: Floats
    room: int  # for keys
    dropped_bits: int = 0

    @staticmethod
    def of(scores: Floats, hits: NDArray[np.bool_], weights: Floats, room: int) -> "Ranking":
        bits = (scores + 0.0).view(np.int64)
        keys = bits ^ ((bits >> 63) & np.iinfo(np.int64).max)
        order = keys.argsort()
        weights = weights[order]
        own = weights * hits[order]
        return _pooled(keys[order], own, weights - own, room, 0)

    def __add__(self, other: "Ranking") -> "Ranking":
        dropped = max(self.dropped_bits, other.dropped_bits)
        keys = np.concatenate([own.keys >> (dropped - own.dropped_bits) for own in (self, other)])
        order = keys.argsort(kind="stable")  # which merges two runs in linear time
        hits, others = np.r_[self.hits, other.hits][order], np.r_[self.others, other.others][order]
        return _pooled(keys[order], hits, others, min(self.room, other.room), dropped)

    def auc(self) -> tuple[float, float]:
        """The chance that a row of the class outscores another row, a tie counting half; and the most it is out by."""
        if not (self.hits.any() and self.others.any()):
            return np.nan, 0.0
        hits, others = self.hits / self.hits.sum(), self.others / self.others.sum()
        tied, below = float(hits @ others) / 2, others.cumsum() - others
        wins, losses = float(hits @ below) + tied, float(others @ (hits.cumsum() - hits)) + tied
        return wins / (wins + losses), tied if self.dropped_bits else 0.0  # exactly 1 if there is no loss

    def roc(self, most: int = 2000) -> tuple[Floats, Floats]:
        """False and true positive rates as the threshold falls, at about `most` points along the curve."""
        false, true = (np.r_[0.0, own[::-1].cumsum()] / own.sum() for own in (self.others, self.hits))
        after = (false + true).searchsorted(np.linspace(0, 2, most // 2))
        kept = np.unique(np.r_[after - 1, after].clip(0, len(true) - 1))
        return false[kept], true[kept]


def _pooled(keys: Keys, hits: Floats, others: Floats, room: int, dropped: int) -> Ranking:
    changes = (keys[1:] ^ keys[:-1]).view(np.uint64)
    if np.count_nonzero(changes) >= room:
        room = min(room, _BINS)
        bits = int(np.partition(changes, -room)[-room]).bit_length()
        return _pooled(keys >> bits, hits, others, room, dropped + bits)
    if changes.all():
        return Ranking(keys, hits, others, room, dropped)
    starts = np.r_[0, np.flatnonzero(changes) + 1]
    return Ranking(keys[starts], np.add.reduceat(hits, starts), np.add.reduceat(others, starts), room, dropped)
