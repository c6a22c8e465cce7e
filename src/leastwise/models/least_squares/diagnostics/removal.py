"""The search for rows to remove: a pass picks candidates, and each step refits them, so none can hide another."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from leastwise.inference.heteroskedastic import FULL_LEVERAGE, HC
from leastwise.models.least_squares.diagnostics.fitted_rows import FittedBlock, FittedRows
from leastwise.numerics.distributions import t_reach
from leastwise.numerics.extended import Floats, Indices

_NONE = np.empty(0, np.int64)
_PACE = 16  # a step removes one row in this many of those already deleted
_ESSENTIAL = 1e-7  # one less the leverage of a row without which a term would be aliased
_MOST_SEED = 256
_SHORTLIST = 16
_FAR = 0.02  # a leverage past which a step's effect on the other rows is not linear enough
_FEWEST, _MOST_VALUES = 2_000, 20_000_000
_OUTERMOST = 300
_MOST_DIRECTIONS = 100  # past this, the other terms are partly held fixed in the search, though not in its proof
POSITION, GAIN, SENSITIVITY, LEVERAGE, ERROR, COUNT = range(6)  # the columns before each row itself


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
    after: Floats  # the margin if that one were removed or, if it is deleted, put back
    sensitivities: Floats
    leverage: Floats


class _Refit(NamedTuple):
    """The candidates, whitened anew for the fit without some of them."""

    rows: Floats
    loading: Floats
    errors: Floats
    sensitivities: Floats
    leverage: Floats
    way: Floats  # of a candidate's step: 1 removes it, and -1 puts it back
    left: Floats  # one less the leverage times that; NaN if the row is essential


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
    test_freedom: float | None = None  # if removing rows does not change it
    meat: Floats | None = None  # for robust errors: HC0's, of the rows that are not candidates
    power: int = 0  # of one less the leverage, by which a robust variance divides

    def _shares(self, leverage: Floats) -> Floats:
        """What each candidate's squared score is multiplied by in a robust variance."""
        return 1 / self.counts / np.maximum(1 - leverage / self.counts, _ESSENTIAL) ** self.power

    @cached_property
    def _scale(self) -> float:
        """The fit's variance over that of HC0 or its kin. So the search is exact for those, and a guide for others."""
        assert self.meat is not None
        own = np.square(self.rows @ self.loading * self.errors) @ self._shares(np.square(self.rows).sum(axis=1))
        return float(self.std_error**2 / (self.loading @ self.meat @ self.loading + own or np.nan))

    def _robust(self, now: _Refit, meat: Floats, reach: float, moved: Floats) -> tuple[float, Floats]:
        """The robust variance, and what it would be after each candidate's step, which brings the estimate to `moved`.

        A step changes the other rows' errors and sensitivities too. That is followed exactly for the most promising
        and the outermost of the far candidates, and to first order for the rest.
        """
        rows, loading, errors, sensitivities, leverage, way, left = now
        shares, scores, lean = self._shares(leverage * (way > 0)), sensitivities * errors, meat @ loading
        kept, by_error, by_sensitivity = shares * scores * (way > 0), way * errors / left, way * sensitivities / left
        variance = float(loading @ lean + kept @ scores)
        drift = by_error * (rows @ (kept * sensitivities @ rows)) + by_sensitivity * (
            rows @ (kept * errors @ rows + lean)
        )
        drift -= 2 * kept * scores * leverage / left  # a row that goes has no score left to change
        variances = variance + 2 * drift - way * shares * scores**2
        if reach and len(far := np.flatnonzero(leverage > _FAR)):
            predicted = moved + reach * np.sqrt(np.maximum(self._scale * variances, 0.0))
            keys = (np.where(way > 0, predicted, np.inf), np.where(way < 0, predicted, np.inf), -way * leverage)
            at = far[np.unique(np.concatenate([_least(key[far], _SHORTLIST) for key in keys]))]
            hat, loadings = rows[at] @ rows.T, loading + by_sensitivity[at, None] * rows[at]
            own = np.square((errors + by_error[at, None] * hat) * (sensitivities + by_sensitivity[at, None] * hat))
            own *= self._shares(leverage + (way / left)[at, None] * hat**2 if self.power else leverage)
            present = (way > 0) != (np.arange(len(way)) == at[:, None])
            variances[at] = own.sum(axis=1, where=present) + (loadings @ meat * loadings).sum(axis=1)
        return self._scale * variance, self._scale * variances

    def state(self, deleted: Indices) -> State | None:
        """None if the rest would not determine the fit."""
        removed = self.rows[deleted]
        factor, failed = lapack.dpotrf(np.eye(len(self.loading)) - removed.T @ removed, lower=True)
        freedom = self.freedom - self.counts[deleted].sum()
        if failed or factor.diagonal().min() ** 2 < _ESSENTIAL or freedom < 1:
            return None
        root = lapack.dtrtri(factor, lower=True)[0].T
        rows, loading, lost = self.rows @ root, self.loading @ root, self.errors[deleted] @ removed @ root
        errors, sensitivities, leverage = self.errors + rows @ lost, rows @ loading, np.einsum("ij,ij->i", rows, rows)
        estimate, way = self.estimate - float(loading @ lost), np.ones(len(rows))
        way[deleted] = -1.0
        left = np.where(way * leverage < 1 - _ESSENTIAL, 1 - way * leverage, np.nan)
        reach = self.aim.reach(self.test_freedom or freedom)
        after = self.aim.sign * (estimate - way * sensitivities * errors / left)
        if self.meat is None:
            rss = self.rss - self.errors[deleted] @ self.errors[deleted] - lost @ lost
            variance = rss / freedom * (loading @ loading)
            fewer = np.where(freedom > way * self.counts, freedom - way * self.counts, np.nan)
            variances = (rss - way * errors**2 / left) / fewer * (loading @ loading + way * sensitivities**2 / left)
        else:
            now = _Refit(rows, loading, errors, sensitivities, leverage, way, left)
            variance, variances = self._robust(now, root.T @ self.meat @ root, reach, after)
        error = max(float(variance), 0.0) ** 0.5
        after = after + reach * np.sqrt(np.maximum(variances, 0.0)) if reach else after
        margin = self.aim.sign * estimate + (reach * error if reach else 0.0)
        return State(margin, estimate, error, np.nan_to_num(after, nan=np.inf), sensitivities, leverage)

    def _greedy(self, deleted: Indices, most: int) -> tuple[Indices, float]:
        """Go on from `deleted` until the aim is met or `most` are deleted; and the margin then."""
        state = self.state(deleted)
        while state and state.margin >= 0 and len(deleted) < most:
            state.after[deleted] = np.inf
            best = _least(state.after, min(most - len(deleted), max(1, len(deleted) // _PACE)))
            best = best[np.isfinite(state.after[best])]
            needed = np.searchsorted(np.maximum(state.margin - state.after[best], 0).cumsum(), state.margin) + 1
            best, further = best[:needed], None
            while len(best) and not (further := self.state(np.r_[deleted, best])):
                best = best[: len(best) // 2]
            if not further:
                break
            deleted, state = np.r_[deleted, best], further
        return deleted, state.margin if state else np.inf

    def _pruned(self, deleted: Indices) -> Indices:
        """Put back the rows that turn out not to be needed."""
        state = self.state(deleted)
        while state and len(deleted) > 1 and state.after[deleted].min() < 0:
            order = np.argsort(state.after[deleted], kind="stable")
            count = max(
                1,
                int(
                    np.searchsorted(
                        np.maximum(state.after[deleted[order]] - state.margin, 0).cumsum(), -state.margin / 2
                    )
                ),
            )
            while count and not ((back := self.state(rest := np.delete(deleted, order[:count]))) and back.margin < 0):
                count //= 2
            if not count:
                break
            deleted, state = rest, back
        return deleted

    def _seeds(self, start: State, most: int) -> list[Indices]:
        """Rows that mask each other each look harmless, but they lie far out, and together.

        So try the outermost few as a group, in several orders, and keep the groups that do more than their parts.
        """
        outermost = self.rows[start.leverage.argmax()]
        keys = (
            -start.sensitivities,
            start.sensitivities,
            -start.leverage,
            np.square(self.rows - outermost).sum(axis=1),
        )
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
        best = _least(start.after, most)
        best = best[start.after[best] < start.margin]
        # A long search that is hopeless does not refit as it goes, but takes the best rows of its first step at once.
        hopeless = most > _MOST_SEED and 5 * (start.margin - start.after[best]).sum() <= start.margin
        for index, seed in enumerate([best if hopeless else _NONE, *self._seeds(start, most)]):
            deleted, margin = self._greedy(seed, len(seed) if hopeless and not index else most)
            tried.append((self._pruned(deleted), margin) if margin < 0 else (deleted, margin))
            most = min(most, 2 * len(deleted)) if margin < 0 else most
        return min(tried, key=lambda own: (max(own[1], 0), len(own[0])))


def _least(values: Floats, count: int) -> Indices:
    """Where the smallest values are, in order."""
    few = np.argpartition(values, count - 1)[:count] if count < len(values) else np.arange(len(values))
    return few[np.lexsort((few, values[few]))]


@dataclass(frozen=True)
class Screen:
    loading: Floats
    basis: Floats | None
    sign: float
    by_square: float  # how the margin falls with a squared error, or a squared score if `robust`
    robust: bool
    size: int

    def best(self, table: Floats) -> Floats:
        return table[self.chosen(table[:, GAIN], table[:, SENSITIVITY], table[:, LEVERAGE], self.size)]

    @staticmethod
    def chosen(gain: Floats, sensitivity: Floats, leverage: Floats, size: int) -> Indices:
        if len(gain) <= size + 2 * _OUTERMOST:
            return np.arange(len(gain))
        kept = np.zeros(len(gain), bool)
        for values, count in ((gain, size), (np.abs(sensitivity), _OUTERMOST), (leverage, _OUTERMOST)):
            kept[np.argpartition(values, -count)[-count:]] = True
        return np.flatnonzero(kept)

    def __call__(self, share: float, fitted_block: FittedBlock) -> tuple[Floats, Floats]:
        """The best rows, and HC0's meat. `share` is the part of a block that is worth keeping."""
        positions, counts, rows, errors = (
            fitted_block.positions,
            fitted_block.counts,
            fitted_block.rows,
            fitted_block.errors,
        )
        if fitted_block.block.counts is not None:
            rows, errors = rows.scaled(np.sqrt(counts)), errors * np.sqrt(counts)
        if fitted_block.absorbed is not None:  # a row that goes also moves its effects; this is exact for one row
            further = np.sqrt(1 / np.maximum(1 - fitted_block.absorbed * counts, _ESSENTIAL))
            rows, errors = rows.scaled(further), errors * further
        leverage, sensitivity = rows.squares(), rows.times(self.loading[:, None])[:, 0]
        loo_errors = errors / np.where(leverage < FULL_LEVERAGE, 1 - leverage, np.inf)
        gain = self.sign * sensitivity * loo_errors
        if self.by_square:
            gain += self.by_square * ((sensitivity * errors) ** 2 if self.robust else errors * loo_errors)
        own = rows.whole() if self.basis is None else rows.times(self.basis)
        scores = own * (errors / np.sqrt(counts))[:, None] if self.robust else own[:0]
        at = self.chosen(gain, sensitivity, leverage, min(self.size, max(_FEWEST, int(share * len(gain)))))
        return np.column_stack(
            [values[at] for values in (positions, gain, sensitivity, leverage, errors, counts, own)]
        ), scores.T @ scores


def _without_twins(table: Floats) -> Floats:
    """The two rows of a level mirror each other, and once one has gone the other is a singleton."""
    table = table[np.argsort(table[:, GAIN], kind="stable")]
    own = table[:, [SENSITIVITY, ERROR]]
    return table[np.r_[True, ~np.isclose(own[1:], -own[:-1], 1e-9, 0.0).all(axis=1)]]


def screen(fitted_rows: FittedRows, place: int, aim: Aim, most: int) -> tuple[Candidates, Indices]:
    """The candidates for removing up to `most` more rows from the fit, and their positions."""
    fit, loading, basis = fitted_rows.fit, fitted_rows.loadings([place])[:, 0], None
    if len(loading) > _MOST_DIRECTIONS:
        basis = np.linalg.qr(np.c_[loading, np.eye(len(loading), _MOST_DIRECTIONS, _MOST_DIRECTIONS - len(loading))])[0]
        basis = basis[:, : min(basis.shape)]
    error, robust = float(fit.std_error[place]), bool(fit.sandwich and aim.side)
    by_square = aim.reach(fit.df_terms[place]) / 2 * (1 / error if robust else error / fit.rss) if aim.side else 0.0
    size = min(max(_FEWEST, 2 * most), _MOST_VALUES // min(len(loading), _MOST_DIRECTIONS))
    picker = Screen(loading, basis, aim.sign, by_square, robust, size)

    def merge(first: tuple[Floats, Floats], second: tuple[Floats, Floats]) -> tuple[Floats, Floats]:
        both = np.concatenate([first[0], second[0]])
        return picker.best(both) if len(both) > 4 * size else both, first[1] + second[1]

    table, meat = fitted_rows.reduce(partial(picker, 4 * size / fit.n), merge)
    table = picker.best(table)
    table = _without_twins(table) if fit.layout.design.formula.absorbed else table
    rows, errors, counts = (np.ascontiguousarray(table[:, own]) for own in (slice(COUNT + 1, None), ERROR, COUNT))
    scores = rows * (errors / np.sqrt(counts))[:, None]
    candidates = Candidates(
        aim,
        rows,
        errors,
        counts,
        loading if basis is None else loading @ basis,
        float(fit.coef[place]),
        error,
        fit.rss,
        fit.df_residual,
        fit.df_terms[place] if fit.df_terms[place] != fit.df_residual else None,
        meat - scores.T @ scores if robust else None,
        max(kind.number - 1, 0) if isinstance(kind := fit.estimates.errors, HC) else 0,
    )
    return candidates, table[:, POSITION].astype(np.int64)
