"""The search for rows to remove, among candidates held in memory. Each step refits them, so none can hide another."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from leastwise.numerics.distributions import t_reach
from leastwise.numerics.extended import Floats, Indices

_NONE = np.empty(0, np.int64)
_PACE = 16  # a step removes one row in this many of those already gone
_ESSENTIAL = 1e-7  # one less the leverage of a row without which a term would be aliased
_MOST_SEED = 256


class Aim(NamedTuple):
    """To bring the margin, sign * estimate + side * t * std_error, below zero."""

    sign: float
    side: int
    level: float

    def reach(self, freedom: float) -> float:
        return self.side * t_reach(self.level, max(freedom, 1)) if self.side else 0.0


class State(NamedTuple):
    """The fit without some candidates, and each candidate's place in it."""

    margin: float
    estimate: float
    std_error: float
    after: Floats  # the margin if that one were removed or, if it is gone, put back
    pulls: Floats
    leverage: Floats


@dataclass(frozen=True, eq=False)
class Candidates:
    """Rows and errors are whitened and weighted, with their counts."""

    aim: Aim
    rows: Floats
    errors: Floats
    counts: Floats
    loading: Floats
    estimate: float
    std_error: float
    rss: float
    freedom: int
    test_freedom: int | None = None  # if removing rows does not change it
    meat: Floats | None = None  # for robust errors: HC0's, of the rows that are not candidates
    power: int = 0  # of one less the leverage, by which a robust variance divides

    def _robust(self, loading: Floats, scores: Floats, leverage: Floats) -> tuple[float, Floats]:
        assert self.meat is not None
        own = scores**2 / self.counts / np.maximum(1 - leverage / self.counts, _ESSENTIAL) ** self.power
        return float(loading @ self.meat @ loading), own

    def state(self, gone: Indices) -> State | None:
        """None if the rest would not determine the fit."""
        removed = self.rows[gone]
        factor, failed = lapack.dpotrf(np.eye(len(self.loading)) - removed.T @ removed, lower=True)
        freedom = self.freedom - self.counts[gone].sum()
        if failed or factor.diagonal().min() ** 2 < _ESSENTIAL or freedom < 1:
            return None
        root = lapack.dtrtri(factor, lower=True)[0].T
        rows, loading, lost = self.rows @ root, self.loading @ root, self.errors[gone] @ removed @ root
        errors, pulls, leverage = self.errors + rows @ lost, rows @ loading, np.einsum("ij,ij->i", rows, rows)
        estimate, way = self.estimate - float(loading @ lost), np.ones(len(rows))
        way[gone] = -1.0
        left = np.where(way * leverage < 1 - _ESSENTIAL, 1 - way * leverage, np.nan)
        if self.meat is None:
            rss = self.rss - self.errors[gone] @ self.errors[gone] - lost @ lost
            variance = rss / freedom * (loading @ loading)
            fewer = np.where(freedom > way * self.counts, freedom - way * self.counts, np.nan)
            variances = (rss - way * errors**2 / left) / fewer * (loading @ loading + way * pulls**2 / left)
        else:  # in proportion to HC0 or its kin, which is exact for those and a guide for the others
            first = self._robust(
                self.loading, self.rows @ self.loading * self.errors, np.einsum("ij,ij->i", self.rows, self.rows)
            )
            rest, own = self._robust(root @ loading, pulls * errors, leverage * (way > 0))
            scale = self.std_error**2 / (first[0] + first[1].sum() or np.nan)
            variance = scale * (rest + own[way > 0].sum())
            variances = variance - scale * way * own
        reach, error = self.aim.reach(self.test_freedom or freedom), max(float(variance), 0.0) ** 0.5
        after = self.aim.sign * (estimate - way * pulls * errors / left)
        after = after + reach * np.sqrt(np.maximum(variances, 0.0)) if reach else after
        margin = self.aim.sign * estimate + (reach * error if reach else 0.0)
        return State(margin, estimate, error, np.nan_to_num(after, nan=np.inf), pulls, leverage)

    def _greedy(self, gone: Indices, most: int) -> tuple[Indices, float]:
        """Go on from `gone` until the aim is met or `most` are gone; and the margin then."""
        state = self.state(gone)
        while state and state.margin >= 0 and len(gone) < most:
            state.after[gone] = np.inf
            best = _least(state.after, min(most - len(gone), max(1, len(gone) // _PACE)))
            best = best[np.isfinite(state.after[best])]
            needed = np.searchsorted(np.maximum(state.margin - state.after[best], 0).cumsum(), state.margin) + 1
            best, further = best[:needed], None
            while len(best) and not (further := self.state(np.r_[gone, best])):
                best = best[: len(best) // 2]
            if not further:
                break
            gone, state = np.r_[gone, best], further
        return gone, state.margin if state else np.inf

    def _pruned(self, gone: Indices) -> Indices:
        """Put back the rows that turn out not to be needed."""
        state = self.state(gone)
        while state and len(gone) > 1 and state.after[gone].min() < 0:
            order = np.argsort(state.after[gone], kind="stable")
            count = max(
                1,
                int(
                    np.searchsorted(np.maximum(state.after[gone[order]] - state.margin, 0).cumsum(), -state.margin / 2)
                ),
            )
            while count and not ((back := self.state(rest := np.delete(gone, order[:count]))) and back.margin < 0):
                count //= 2
            if not count:
                break
            gone, state = rest, back
        return gone

    def _seeds(self, start: State, most: int) -> list[Indices]:
        """Rows that mask each other each look harmless, but they lie far out, and together.

        So try the outermost few as a group, in several orders, and keep the groups that do more than their parts.
        """
        outermost = self.rows[start.leverage.argmax()]
        keys = (-start.pulls, start.pulls, -start.leverage, np.square(self.rows - outermost).sum(axis=1))
        limit = min(most, _MOST_SEED)
        gains = (start.margin - start.after[_least(start.after, limit)]).cumsum()
        seeds = []
        for order in (_least(key, limit) for key in keys):
            removed = self.rows[order]
            grams = np.eye(len(self.loading)) * (1 + _ESSENTIAL) - (removed[:, :, None] * removed[:, None]).cumsum(
                axis=0
            )
            lost = np.linalg.solve(grams, (removed * self.errors[order, None]).cumsum(axis=0)[..., None])[..., 0]
            moved = self.aim.sign * lost @ self.loading
            enough = np.flatnonzero(moved > start.margin)
            size = enough[0] if len(enough) else np.argmax((moved - gains) / np.arange(1, len(order) + 1))
            if size and moved[size] > min(gains[size], start.margin):
                seeds.append(order[: size + 1])
        return seeds

    def search(self, most: int) -> tuple[Indices, float]:
        """The fewest rows found that meet the aim or, failing that, those that come nearest; and their margin."""
        start = self.state(_NONE)
        if start is None:
            return _NONE, np.inf
        most, tried = min(most, len(self.rows)), []
        hope = np.maximum(start.margin - start.after[_least(start.after, most)], 0).sum()
        for seed in [_NONE] * bool(most <= _MOST_SEED or 5 * hope > start.margin) + self._seeds(start, most):
            gone, margin = self._greedy(seed, most)
            tried.append((self._pruned(gone), margin) if margin < 0 else (gone, margin))
            most = min(most, 2 * len(gone)) if margin < 0 else most
        return min(tried, key=lambda own: (max(own[1], 0), len(own[0])), default=(_NONE, start.margin))


def _least(values: Floats, count: int) -> Indices:
    """Where the smallest values are, in order."""
    few = np.argpartition(values, count - 1)[:count] if count < len(values) else np.arange(len(values))
    return few[np.lexsort((few, values[few]))]
