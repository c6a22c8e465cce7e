"""Quantile regression without holding the rows, after Portnoy and Koenker (1997).

Only the side of a row that is far from the line matters. So a pass holds the *band* of rows near the line, and adds the
others into one row above and one below. If the optimum of that small problem leaves them on their sides, it is the
optimum of the whole. While the band is too large to hold, a sample of it gives a better line and a narrower band.
"""

import math
import zlib
from functools import partial
from typing import NamedTuple

import numpy as np

from leastwise.dataset.dataset import Dataset
from leastwise.design.blocks import Block
from leastwise.errors import LimitError
from leastwise.numerics.extended import Floats
from leastwise.solvers.check_loss import minimise_check_loss
from leastwise.solvers.whitening import Whitening, target_resolution

FEWEST_HELD, ROWS_PER_COLUMN = 10_000, 1000  # of a sample
MOST_HELD = 100_000_000  # numbers in a band, of which the solver makes a few copies
MOST_TIES = 2_000  # in a block, that are held one by one
_POOLED_COLUMNS = 11  # whose signs sort tied rows into pools
_UNEVEN = 4.0  # a ratio of the target's spreads, past which the band follows them
_MARGIN = 4.0  # a band is so many standard errors of the sample's line wide, on each side
_LONG_STEP = 1e3  # in typical residuals
_MOST_REFINEMENTS = 25


class Band(NamedTuple):
    """Whitened rows with their residuals as a last column, all times their weights."""

    parts: list[Floats]  # of those that are held
    far: Floats  # the sum of the others above the line, and of those below
    size: int
    pools: int  # how many of the held rows are sums of tied ones

    def __add__(self, other: "Band") -> "Band":  # type: ignore[override]
        if (size := self.size + other.size) > MOST_HELD:
            raise LimitError(
                f"So many rows lie on or beside the fitted quantile that they pass the limit of {MOST_HELD:,} "
                "numbers. Fit a sample or fewer terms or, if the target has few values, use lw.glm."
            )
        return Band(self.parts + other.parts, self.far + other.far, size, self.pools + other.pools)


class _Pass(NamedTuple):
    """A row's *distance* is its residual over its length. No step shorter than that can take the line across it."""

    whitening: Whitening
    mean_weight: float
    line: Floats
    width: float = math.inf  # the greatest distance in the band
    rate: float = math.inf  # at which the band's rows are sampled
    metric: Floats | None = None  # lengths are those of the rows times this
    pools_ties: bool = True  # whether many rows on the line are added into a few, as the far ones are

    @property
    def tie(self) -> float:
        """A residual that is no larger counts as zero."""
        return 16 * self.whitening.rounding(self.line) + (1e-13 * self.width if self.width < math.inf else 0.0)

    def lengths(self, rows: Floats) -> Floats:
        return _lengths(rows if self.metric is None else rows @ self.metric)

    def step_length(self, step: Floats) -> float:
        return float(np.hypot.reduce(step if self.metric is None else np.linalg.solve(self.metric, step), initial=0.0))

    def band(self, block: Block) -> Band:
        rows, residuals = self.whitening.rows(block), self.whitening.residuals(self.line, block)
        weights = np.ones(block.length) if block.scale is None else block.scale / self.mean_weight
        far = np.zeros((2, rows.shape[1] + 1))
        if self.width < math.inf:
            reach = self.width * self.lengths(rows) + self.tie
            sides = np.array([residuals > reach, residuals < -reach])
            near, signed = np.flatnonzero(~(sides[0] | sides[1])), sides * weights
            far = np.column_stack([signed @ rows, signed @ residuals])
            rows, residuals, weights = rows[near], residuals[near], weights[near]
        pools_ties = self.pools_ties and self.width < math.inf
        if self.rate < math.inf:
            # Long rows, such as those of a rare level, are drawn more often.
            chances = np.minimum(self.rate / 2 * weights * (1 + _lengths(rows) ** 2 / rows.shape[1]), 1.0)
            chances[pools_ties & (np.abs(residuals) <= self.tie)] = 1.0
            generator = np.random.default_rng(zlib.crc32(residuals[:256].tobytes()))
            drawn = np.flatnonzero(generator.random(len(rows)) < chances)
            rows, residuals, weights = rows[drawn], residuals[drawn], weights[drawn] / chances[drawn]
        held = _merged(np.column_stack([rows, residuals]), weights)
        if pools_ties:
            tied = np.abs(held[:, -1]) <= self.tie * _lengths(held[:, :-1])
            if np.count_nonzero(tied) > MOST_TIES:
                held = np.concatenate([held[~tied], pooled := _pooled(held[tied])])
                return Band([held], far, held.size, len(pooled))
        return Band([held], far, held.size, 0)

    def crossings(self, step: Floats, block: Block) -> int:
        """How many rows outside the band a step takes the line across."""
        before = self.whitening.residuals(self.line, block)
        after = self.whitening.residuals(self.whitening.moved(self.line, step), block)
        crossed = np.flatnonzero((before > 0) != (after > 0))
        if not len(crossed):
            return 0
        reach = self.width * self.lengths(self.whitening.rows(block.take(crossed))) + self.tie
        return int(np.count_nonzero(np.abs(before[crossed]) > reach))

    def narrowed(self, held: Floats, residuals: Floats, share: float) -> "_Pass":
        """To the width that has this share of a sample's rows, besides those on the line."""
        distances = np.abs(residuals) / np.maximum(self.lengths(held), 1e-300)
        apart = distances[distances > max(self.tie, 1e-9 * np.quantile(distances, 0.9))]
        return self._replace(width=float(np.quantile(apart, share)) if len(apart) else self.tie)

    def with_metric(self, held: Floats, residuals: Floats) -> "_Pass":
        """The line is uncertain where the target is widely spread. Lengthening the rows there widens their band."""
        sizes = np.maximum(np.abs(residuals), self.narrowed(held, residuals, 0.1).width * self.lengths(held))
        if not sizes.all():
            return self
        densities, axes = np.linalg.eigh((held.T * (sizes.min() / sizes)) @ held)
        stretches = densities[-1] / np.maximum(densities, 1e-8 * densities[-1])
        return self._replace(metric=axes * stretches / np.median(stretches)) if stretches[0] > _UNEVEN else self


def _lengths(rows: Floats) -> Floats:
    return np.sqrt(np.einsum("ij,ij->i", rows, rows))


def _merged(rows: Floats, weights: Floats) -> Floats:
    """The rows times their weights, with equal ones added up."""
    if len(np.unique(rows[:, -1])) < len(rows):
        whole = rows.view(np.dtype((np.void, rows.strides[0]))).ravel()
        _, first, groups = np.unique(whole, return_index=True, return_inverse=True)
        rows, weights = rows[first], np.asarray(np.bincount(groups, weights), np.float64)
    return rows * weights[:, None]


def _pooled(rows: Floats) -> Floats:
    """The sums of rows that point about the same way. If these hold the line where it is, so do the rows."""
    signs = rows[:, :-1][:, :_POOLED_COLUMNS] > 0
    pools = (signs @ 2 ** np.arange(signs.shape[1])).astype(np.int64)
    return np.array([np.bincount(pools, column) for column in rows.T], np.float64).T[np.unique(pools)]


def fit_quantile(rows: Dataset, whitening: Whitening, line: Floats, quantile: float) -> Floats:
    """The line that has the least check loss, starting from any."""
    length, rank = rows.census.rows, whitening.rank
    size = max(FEWEST_HELD, min(ROWS_PER_COLUMN * rank, 10_000_000 // rank), 50 * rank)  # of a sample
    reader, share, refinements = _Pass(whitening, rows.census.weight / length, line), 1.0, 0
    while True:
        if length <= 2 * size:
            reader, share = reader._replace(width=math.inf), 1.0
        whole = share * length <= 2 * size  # `share` is about that of the rows in the band
        reader = reader._replace(rate=math.inf if whole else size / (share * length))
        band = whitening.total(rows, reader.band)
        held = np.concatenate([*band.parts, band.far[band.far.any(axis=1)]])
        step = minimise_check_loss(held[:, :-1], held[:, -1], quantile)
        reach, width = reader.step_length(step), reader.width
        if whole and band.pools and reach > reader.tie:
            reader = reader._replace(pools_ties=False)
            continue
        if reach > width and (whitening.total(rows, partial(reader.crossings, step)) if whole else reach > 3 * width):
            line = whitening.moved(reader.line, step * min(1.0, 3 * width / reach))  # the band was too narrow
            reader, share, size = reader._replace(line=line, width=4 * width), min(1.0, 2 * share), 2 * size
            continue
        reader = reader._replace(line=whitening.moved(reader.line, step))
        held, residuals = held[:, :-1], held[:, -1] - held[:, :-1] @ step
        # A step that dwarfs the residuals, as from a start that an outlier has dragged away, is itself inexact.
        typical = max(float(np.median(np.abs(residuals) / np.maximum(reader.lengths(held), 1e-300))), reader.tie)
        if reach > _LONG_STEP * typical and refinements < _MOST_REFINEMENTS and reach > target_resolution(rows):
            refinements += 1
            continue
        if whole:
            return reader.line
        narrowing = min(_MARGIN * math.sqrt(rank / size), 0.6)
        reader = reader.with_metric(held, residuals) if width == math.inf else reader
        reader, share = reader.narrowed(held, residuals, narrowing), share * narrowing
