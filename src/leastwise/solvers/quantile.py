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
_MARGIN = 4.0  # a band is so many standard errors of the sample's line wide, on each side
_LONG_STEP = 1e3  # in typical residuals
_MOST_REFINEMENTS = 25


class Band(NamedTuple):
    """Whitened rows with their residuals as a last column, all times their weights."""

    parts: list[Floats]  # of those that are held
    far: Floats  # the sum of the others above the line, and of those below
    size: int

    def __add__(self, other: "Band") -> "Band":  # type: ignore[override]
        if (size := self.size + other.size) > MOST_HELD:
            raise LimitError(
                f"So many rows lie on or beside the fitted quantile that they pass the limit of {MOST_HELD:,} "
                "numbers. Fit a sample or fewer terms or, if the target has few values, use lw.glm."
            )
        return Band(self.parts + other.parts, self.far + other.far, size)


class _Pass(NamedTuple):
    """A row's distance is its residual over its length: no shorter step can take the line across it."""

    whitening: Whitening
    line: Floats
    width: float  # the greatest distance in the band
    rate: float  # at which its rows are sampled; infinite for all
    mean_weight: float

    def band(self, block: Block) -> Band:
        rows, residuals = self.whitening.rows(block), self.whitening.residuals(self.line, block)
        squares = np.einsum("ij,ij->i", rows, rows)
        weights = np.ones(block.length) if block.scale is None else block.scale / self.mean_weight
        far, near = np.zeros((2, rows.shape[1] + 1)), np.arange(block.length)
        if self.width < math.inf:
            reach = self.width * np.sqrt(squares)
            sides = np.array([residuals > reach, residuals < -reach])
            near, signed = np.flatnonzero(~(sides[0] | sides[1])), sides * weights
            far = np.column_stack([signed @ rows, signed @ residuals])
            squares, weights = squares[near], weights[near]
        if self.rate < math.inf:
            # Long rows, such as those of a rare level, are drawn more often.
            chances = np.minimum(self.rate / 2 * weights * (1 + squares / rows.shape[1]), 1.0)
            generator = np.random.default_rng(zlib.crc32(residuals[:256].tobytes()))
            drawn = np.flatnonzero(generator.random(len(near)) < chances)
            near, weights = near[drawn], weights[drawn] / chances[drawn]
        held = _merged(np.column_stack([rows[near], residuals[near]]), weights)
        return Band([held], far, held.size)

    def crossings(self, step: Floats, block: Block) -> int:
        """How many rows outside the band a step takes the line across."""
        before = self.whitening.residuals(self.line, block)
        after = self.whitening.residuals(self.whitening.moved(self.line, step), block)
        crossed = np.flatnonzero((before > 0) != (after > 0))
        if not len(crossed):
            return 0
        rows = self.whitening.rows(block.take(crossed))
        return int(np.count_nonzero(np.abs(before[crossed]) > self.width * np.linalg.norm(rows, axis=1)))


def _merged(rows: Floats, weights: Floats) -> Floats:
    """The rows times their weights, with equal ones added up."""
    if len(np.unique(rows[:, -1])) < len(rows):
        whole = rows.view(np.dtype((np.void, rows.strides[0]))).ravel()
        _, first, groups = np.unique(whole, return_index=True, return_inverse=True)
        rows, weights = rows[first], np.bincount(groups, weights)
    return rows * weights[:, None]


def _distances(held: Floats, step: Floats) -> tuple[Floats, Floats]:
    """From the line after a step; and the rows' lengths."""
    rows = held[:, :-1]
    lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows))
    return np.abs(held[:, -1] - rows @ step) / np.maximum(lengths, 1e-300), lengths


def _narrower(held: Floats, step: Floats, share: float) -> float:
    """The width that has this share of the held rows, besides those that are tied with the line."""
    distances, lengths = _distances(held, step)
    apart = distances > 1e-9 * np.quantile(distances, 0.9)
    if not apart.any():
        return math.inf
    return float(np.quantile(distances[apart], share, weights=lengths[apart], method="inverted_cdf"))


def fit_quantile(rows: Dataset, whitening: Whitening, line: Floats, quantile: float) -> Floats:
    """The line that has the least check loss, starting from any."""
    length, rank = rows.census.rows, whitening.rank
    size = max(FEWEST_HELD, min(ROWS_PER_COLUMN * rank, 10_000_000 // rank), 50 * rank)
    width, share, refinements = math.inf, 1.0, 0  # `share` is about that of the rows in the band
    while True:
        if length <= 2 * size:
            width, share = math.inf, 1.0
        exact = share * length <= 2 * size
        reader = _Pass(
            whitening, line, width, math.inf if exact else size / (share * length), rows.census.weight / length
        )
        band = whitening.total(rows, reader.band)
        held = np.concatenate([*band.parts, band.far])
        step = minimise_check_loss(held[:, :-1], held[:, -1], quantile, exact=exact)
        reach = float(np.hypot.reduce(step, initial=0.0))
        optimal = exact and (reach <= width or not whitening.total(rows, partial(reader.crossings, step)))
        if not optimal and (exact or reach > 3 * width):  # the band was too narrow
            line = whitening.moved(line, step * min(1.0, 3 * width / reach))
            width, share, size = 4 * width, min(1.0, 2 * share), 2 * size
            continue
        line = whitening.moved(line, step)
        # A step that dwarfs the residuals, as from a start that an outlier has dragged away, is itself inexact.
        typical = max(float(np.median(_distances(held, step)[0])), whitening.rounding(line))
        if reach > (_LONG_STEP if exact else 10) * typical and refinements < _MOST_REFINEMENTS:
            refinements += 1
            if reach > target_resolution(rows):
                continue
        if optimal:
            return line
        narrowing = min(_MARGIN * math.sqrt(rank / size), 0.6)
        width, share = _narrower(held[:-2], step, narrowing), share * narrowing
