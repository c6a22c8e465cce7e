"""The pass that picks, from any number of rows, those whose removal might matter to one term."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from leastwise.inference.heteroskedastic import FULL_LEVERAGE, HC
from leastwise.models.least_squares.diagnostics.fitted_rows import FittedBlock, FittedRows
from leastwise.models.least_squares.diagnostics.removal import Aim, Candidates
from leastwise.numerics.extended import Floats, Indices

_FEWEST, _MOST_VALUES = 2_000, 20_000_000
_OUTERMOST = 300
_MOST_DIRECTIONS = 100  # past this, the other terms are partly held fixed in the search, though not in its proof

POSITION, GAIN, PULL, LEVERAGE, ERROR, COUNT = range(6)  # the columns before each row itself


@dataclass(frozen=True)
class Screen:
    loading: Floats
    basis: Floats | None
    sign: float
    by_square: float  # how the margin falls with a squared error, or a squared score if `robust`
    robust: bool
    gone: Indices
    size: int

    def best(self, table: Floats) -> Floats:
        return table[self.chosen(table[:, GAIN], table[:, PULL], table[:, LEVERAGE], self.size)]

    @staticmethod
    def chosen(gain: Floats, pull: Floats, leverage: Floats, size: int) -> Indices:
        if len(gain) <= size + 2 * _OUTERMOST:
            return np.arange(len(gain))
        kept = np.zeros(len(gain), bool)
        for values, count in ((gain, size), (np.abs(pull), _OUTERMOST), (leverage, _OUTERMOST)):
            kept[np.argpartition(values, -count)[-count:]] = True
        return np.flatnonzero(kept)

    def __call__(self, share: float, seen: FittedBlock) -> tuple[Floats, Floats]:
        """The best rows, and HC0's meat. `share` is the part of a block that is worth keeping."""
        positions, counts, rows, errors = seen.positions, seen.counts, seen.rows, seen.errors
        if seen.block.counts is not None:
            rows, errors = rows.scaled(np.sqrt(counts)), errors * np.sqrt(counts)
        if len(self.gone):
            left = np.flatnonzero(~np.isin(positions, self.gone))
            positions, counts, rows, errors = positions[left], counts[left], rows.take(left), errors[left]
        leverage, pull = rows.squares(), rows.times(self.loading[:, None])[:, 0]
        missed = errors / np.where(leverage < FULL_LEVERAGE, 1 - leverage, np.inf)
        gain = self.sign * pull * missed
        if self.by_square:
            gain += self.by_square * ((pull * errors) ** 2 if self.robust else errors * missed)
        own = rows.whole() if self.basis is None else rows.times(self.basis)
        scores = own * (errors / np.sqrt(counts))[:, None] if self.robust else own[:0]
        at = self.chosen(gain, pull, leverage, min(self.size, max(_FEWEST, int(share * len(gain)))))
        return np.column_stack(
            [values[at] for values in (positions, gain, pull, leverage, errors, counts, own)]
        ), scores.T @ scores


def screen(subject: FittedRows, place: int, aim: Aim, gone: Indices, most: int) -> tuple[Candidates, Indices]:
    """The candidates for removing up to `most` more rows from the subject's fit, and their positions."""
    fit, loading, basis = subject.fit, subject.loadings([place])[:, 0], None
    if len(loading) > _MOST_DIRECTIONS:
        basis = np.linalg.qr(np.c_[loading, np.eye(len(loading), _MOST_DIRECTIONS, _MOST_DIRECTIONS - len(loading))])[0]
        basis = basis[:, : min(basis.shape)]
    error, robust = float(fit.std_error[place]), bool(fit.sandwich and aim.side)
    by_square = aim.reach(fit.df_tests) / 2 * (1 / error if robust else error / fit.rss) if aim.side else 0.0
    size = min(max(_FEWEST, 2 * most), _MOST_VALUES // min(len(loading), _MOST_DIRECTIONS))
    picker = Screen(loading, basis, aim.sign, by_square, robust, gone, size)

    def merge(first: tuple[Floats, Floats], second: tuple[Floats, Floats]) -> tuple[Floats, Floats]:
        both = np.concatenate([first[0], second[0]])
        return picker.best(both) if len(both) > 4 * size else both, first[1] + second[1]

    table, meat = subject.reduce(partial(picker, 4 * size / fit.n), merge)
    table = picker.best(table)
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
        fit.df_tests if fit.layout.design.clusters else None,
        meat - scores.T @ scores if robust else None,
        max(kind.number - 1, 0) if isinstance(kind := fit.estimates.errors, HC) else 0,
    )
    return candidates, table[:, POSITION].astype(np.int64)
