"""The one pass that serves every check and plot, in bounded memory."""

from dataclasses import dataclass
from functools import partial
from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from leastwise.inference.heteroskedastic import FULL_LEVERAGE
from leastwise.models.least_squares.diagnostics.fitted_rows import FittedBlock, FittedRows, NewColumns
from leastwise.models.least_squares.diagnostics.interest import interest, slopes
from leastwise.models.least_squares.result import LeastSquares
from leastwise.numerics.extended import Floats, Indices
from leastwise.numerics.jit import array_form, kernel, spares_compiler
from leastwise.numerics.product import product
from leastwise.solvers.whitened import Summaries, WhitenedRows
from leastwise.sources.source import skipping_none

POSITION, FITTED, RESIDUAL, LEVERAGE, COOK = range(5)  # the rows of a table of points
SAMPLED = 2_500

OUTERMOST = 50
_MOST_CROSSED, _FEWEST_CROSSED = 8, 2  # columns whose cubes and products are tried; few on a long table
_SHORT_TABLE = 5_000_000  # values
_BINS = 2_048
MOST_TRACKED = 50  # terms whose errors, and columns whose squares, are followed


class Sketch(NamedTuple):
    """Residuals are standardised: each is divided by its own standard deviation under the model."""

    sample: Floats
    outermost: Floats  # the rows with the largest residuals, leverages and Cook's distances
    residuals: Floats  # for each bin of residuals: the count, and their sum
    trend: Floats  # for each bin of fitted values: the count, their sum, and the sums of residuals and their squares

    @staticmethod
    def of(points: Floats, scaled: Floats, counts: Floats | None, share: float) -> "Sketch":
        """`scaled` is the fitted values at a size of about one, and `share` how much of a block to sample."""

        def histogram(by: Floats, *values: Floats) -> Floats:
            # Bins widen away from zero, so that no range has to be known beforehand.
            bins = ((by / (4 + np.abs(by)) + 1) * (_BINS / 2 - 0.5)).astype(np.intp)
            weighted = values if counts is None else [own * counts for own in values]
            return np.array([np.bincount(bins, own, _BINS) for own in (counts, *weighted)], float)

        residual = points[RESIDUAL]
        return Sketch(
            _sampled(points[:, _uniform(points) <= share]),
            _outermost(points),
            histogram(residual, residual),
            histogram(scaled, points[FITTED], residual, residual**2),
        )

    def merged(self, other: "Sketch") -> "Sketch":
        outermost = np.hstack([self.outermost, other.outermost])
        return Sketch(
            _sampled(np.hstack([self.sample, other.sample])),
            _outermost(outermost) if outermost.shape[1] > SAMPLED else outermost,
            self.residuals + other.residuals,
            self.trend + other.trend,
        )

    def points(self) -> Floats:
        both = np.hstack([self.sample, _outermost(self.outermost)])
        return both[:, np.unique(both[POSITION], return_index=True)[1]]

    def quantiles(self) -> tuple[Floats, Floats]:
        """For each bin that has any: the share of all residuals that lie below its middle, and their mean."""
        counts, sums = self.residuals[:, self.residuals[0] > 0]
        return (counts.cumsum() - counts / 2) / counts.sum(), sums / counts

    def bands(self, count: int) -> Floats:
        """The mean fitted value, residual and squared residual of up to `count` groups of about equal size."""
        bins = self.trend[:, self.trend[0] > 0]
        groups = ((bins[0].cumsum() - bins[0] / 2) / bins[0].sum() * count).astype(int)
        pooled = np.add.reduceat(bins, np.unique(groups, return_index=True)[1], axis=1)
        return pooled[1:] / pooled[0]


def _uniform(points: Floats) -> Floats:
    """A number from 0 to 1 that a row's position alone decides, and that follows no period of the input."""
    mixed = (points[POSITION].astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(31))) * np.uint64(0xBF58476D1CE4E5B9)
    return (mixed >> np.uint64(11)).view(np.int64) * 2.0**-53


def _largest(values: Floats, count: int) -> Indices:
    if len(values) > 128 * count:  # the largest of a sample bound them from below, and few rows pass that bound
        passing = np.flatnonzero(values >= np.partition(values[::8], -count)[-count])
        if len(passing) >= count:
            return passing[np.argpartition(values[passing], -count)[-count:]]
    return np.argpartition(values, -count)[-count:] if len(values) > count else np.arange(len(values))


def _sampled(points: Floats) -> Floats:
    return points[:, _largest(-_uniform(points), SAMPLED)] if points.shape[1] > SAMPLED else points


def _extremes(points: Floats, count: int) -> Indices:
    sizes = (np.abs(points[RESIDUAL]), points[LEVERAGE], points[COOK])
    return np.unique(np.concatenate([_largest(size, count) for size in sizes]))


def _outermost(points: Floats) -> Floats:
    return points[:, _extremes(points, OUTERMOST)]


class Suspects(NamedTuple):
    """The most extreme rows in full, so that the fit can be updated without any set of them."""

    points: Floats
    rows: WhitenedRows
    errors: Floats  # weighted residuals over sigma

    @property
    def positions(self) -> Indices:
        return self.points[POSITION].astype(np.int64)

    def worst(self, count: int = OUTERMOST) -> "Suspects":
        """Up to this many by each of residual, leverage and Cook's distance."""
        kept = _extremes(self.points, count)
        return Suspects(self.points[:, kept], self.rows.take(kept), self.errors[kept])

    def merged(self, other: "Suspects") -> "Suspects":
        points, errors = np.hstack([self.points, other.points]), np.concatenate([self.errors, other.errors])
        both = Suspects(points, self.rows.above(other.rows), errors)
        return both.worst() if len(errors) > 10 * OUTERMOST else both


class ResidualSums(NamedTuple):
    """Over the observations. e is a weighted residual over sigma; a sensitivity is how far a unit e moves a term."""

    spread: Floats  # the Gram matrix of 1, e² and the scaled fitted value
    sensitivities: (
        Floats  # for each tracked term, the sums of sensitivity² times: 1, e², (e / (1 - leverage))² and sensitivity²
    )
    powers: Floats  # for each added column z, the sums of z e, z², z² e², z, and z e²
    overlap: Floats  # the whitened design's products with those columns
    across: float  # the product of the first two, which are the fitted values' square and cube
    weight: float


class Order(NamedTuple):
    """How neighbours in the input compare."""

    ends: Floats  # a row each for e and the target; a column each for the first row and the last
    totals: Floats  # the sum of squared steps in e, and how often the target rises and falls

    @staticmethod
    def of(errors: Floats, target: Floats) -> "Order":
        steps, rises = np.diff(errors), np.diff(target)
        totals = np.array([steps @ steps, np.count_nonzero(rises > 0), np.count_nonzero(rises < 0)])
        return Order(np.array([errors[[0, -1]], target[[0, -1]]]), totals)

    def merged(self, other: "Order") -> "Order":
        seam = Order.of(*np.c_[self.ends[:, 1], other.ends[:, 0]])
        return Order(np.c_[self.ends[:, 0], other.ends[:, 1]], self.totals + seam.totals + other.totals)


class Survey(NamedTuple):
    tracked: Indices  # the terms of `sums.sensitivities`
    added: list[tuple[int, ...]]  # after the first two added columns: the terms that each is the product of
    sums: ResidualSums
    order: Order
    sketch: Sketch
    suspects: Suspects


@dataclass(frozen=True)
class _Surveyor:
    tracked: Indices
    added: list[tuple[int, ...]]
    recipes: NDArray[np.uint32]  # for each added column, three of: the fitted values, ones, and the scaled columns
    loadings: Floats  # of length one, so that each term's sensitivities have a sum of squares of one
    shift: Floats
    picks: Floats  # makes of the dense columns the centred target, and the scaled columns to square
    centre: float
    scale: float  # of the fitted values
    sigma: float
    rank: int  # with that of any fixed effects
    share: float
    within: NewColumns | None  # with fixed effects: what they leave of the added columns

    def __call__(self, fitted_block: FittedBlock) -> Survey | None:
        block, rows, counts = fitted_block.block, fitted_block.rows, fitted_block.counts
        if not block.length:
            return None
        roots, errors = np.ones(block.length) * fitted_block.roots, fitted_block.errors / self.sigma
        columns = fitted_block.centred_times(self.shift, self.picks)
        target = columns[:, 0].copy()
        fitted = target - fitted_block.errors / roots
        scaled, leverage = fitted / self.scale, fitted_block.leverage
        left = np.where(leverage < FULL_LEVERAGE, 1 - leverage, np.inf)
        loo_errors = errors / left

        sensitivities = _sensitivity_sums(rows.times(self.loadings), errors, loo_errors, counts)
        recipes = self.recipes
        if self.within:  # each is then its own product with two columns of ones
            columns = np.hstack([columns[:, :2], self.within(fitted_block)])
            recipes = np.array([(2 + j, 1, 1) for j in range(len(recipes))], np.uint32)
        added, powers = _powers(columns, recipes, scaled, roots, errors, counts)
        across = float(added[:, 0] @ (added[:, 1] / counts))
        overlap = rows.dense.T @ added
        overlap = overlap if rows.leading is None else np.vstack([rows.leading.T @ added, overlap])
        basics = np.array([np.ones(block.length), errors**2, scaled])
        sums = ResidualSums(
            (basics * counts) @ basics.T, sensitivities, powers, overlap, across, float(counts @ roots**2)
        )

        cook = loo_errors**2 * leverage / max(self.rank, 1)
        points = np.array([fitted_block.positions, fitted + self.centre, errors / np.sqrt(left), leverage, cook])
        sketch = Sketch.of(points, scaled, block.counts, self.share)
        outermost = np.searchsorted(points[POSITION], sketch.outermost[POSITION])
        suspects = Suspects(sketch.outermost, rows.take(outermost), errors[outermost])
        return Survey(self.tracked, self.added, sums, Order.of(errors, target), sketch, suspects)


def _sensitivity_sums(sensitivities: Floats, errors: Floats, loo_errors: Floats, counts: Floats) -> Floats:
    """As `ResidualSums` has them. It overwrites `sensitivities`."""
    squares = np.square(sensitivities, out=sensitivities)
    sums = np.array([counts, counts * errors**2, counts * loo_errors**2]) @ squares
    return np.vstack([sums, counts @ np.square(squares, out=squares)])


def _powers(
    columns: Floats, recipes: NDArray[np.uint32], fitted: Floats, roots: Floats, errors: Floats, counts: Floats
) -> tuple[Floats, Floats]:
    """The added columns, weighted and counted, and their sums as `ResidualSums` has them."""
    columns[:, 0], columns[:, 1] = fitted, 1.0
    added, sums = np.empty((len(columns), len(recipes))), np.zeros((5, len(recipes)))
    if not spares_compiler(1e-6 * added.size):  # a long table has many blocks, so the estimate is generous
        _add_powers(columns, recipes, roots, errors, counts, added, sums)
        return added, sums
    with array_form():
        z = columns[:, recipes].prod(axis=2) * roots[:, None]
        added, noise = z * counts[:, None], errors**2
        return added, np.array([errors @ added, counts @ z**2, noise @ (added * z), counts @ z, noise @ added])


@kernel
def _add_powers(
    columns: Floats,
    recipes: NDArray[np.uint32],
    roots: Floats,
    errors: Floats,
    counts: Floats,
    added: Floats,
    out: Floats,
) -> None:
    for r in range(len(columns)):
        count, root, error = counts[r], roots[r], errors[r]
        for j in range(len(recipes)):
            added[r, j] = root * columns[r, recipes[j, 0]] * columns[r, recipes[j, 1]] * columns[r, recipes[j, 2]]
        for j in range(len(recipes)):
            z = added[r, j]
            added[r, j] = counted = count * z
            out[0, j] += counted * error
            out[1, j] += counted * z
            out[2, j] += counted * z * error**2
            out[3, j] += counted
            out[4, j] += counted * error**2


def _products(shift: Floats, picks: Floats, recipes: list[tuple[int, ...]], fitted_block: FittedBlock) -> Floats:
    columns = product(fitted_block.block.dense, None, shift, picks)
    return np.asarray(columns[:, recipes].prod(axis=2))


def _added_columns(fit: LeastSquares, numeric: list[int]) -> list[tuple[int, ...]]:
    """The square of each numeric term. For the first few that read one column, also cubes and products."""
    alone = {span[0] for term, span in fit.layout.spans.items() if len(term) == len(span) == len(term[0].columns) == 1}
    count = _MOST_CROSSED if fit.n * fit.rank <= _SHORT_TABLE else _FEWEST_CROSSED
    crossed = sorted([place for place in numeric if place in alone][:count])
    return [
        *((place,) * 2 for place in sorted(numeric)),
        *((place,) * 3 for place in crossed),
        *combinations(crossed, 2),
    ]


def survey(fitted_rows: FittedRows) -> Survey:
    fit, layout, solution = fitted_rows.fit, fitted_rows.fit.layout, fitted_rows.fit.solution
    places = slopes(fit)
    places = places[np.lexsort((-np.abs(fit.t[places]), interest(fit)[places]))]
    tracked = np.sort(places[:MOST_TRACKED])
    loadings = fitted_rows.loadings(tracked.tolist())
    dense = {int(place): column for column, place in enumerate(layout.dense) if column}
    squared = [place for place in places.tolist() if place in dense][:MOST_TRACKED]
    added = _added_columns(fit, squared)
    recipes = [(0, 0, 1), (0, 0, 0), *((*(2 + squared.index(place) for place in parts), 1)[:3] for parts in added)]

    shift, picks = layout.block_shift(solution.shift), np.zeros((len(layout.dense), 2 + len(squared)))
    shift[-1], picks[-1, 0] = solution.centred[0, 0, 0] if fit.intercept else 0.0, 1.0
    for j, place in enumerate(squared, 2):
        picks[dense[place], j] = (fit.n / (abs(solution.variation[place]) or 1.0)) ** 0.5
    typical = np.exp(fit.log_weight / fit.n)
    scale = float(solution.ess[0] / fit.n / typical) ** 0.5 if fit.df_model and solution.ess[0] > 0 else np.inf
    within = None
    if layout.design.formula.absorbed:  # the square of what the effects leave is not what they leave of the square
        raw = picks.copy()
        raw[:, 0], raw[0, 1] = np.append(solution.centred[0, :, 0], 0.0)[layout.dense] / scale, 1.0
        within = fitted_rows.within(partial(_products, shift, raw, recipes))
    surveyor = _Surveyor(
        tracked,
        added,
        np.array(recipes, np.uint32),
        np.ascontiguousarray(loadings / np.linalg.norm(loadings, axis=0)),
        shift,
        picks,
        float(shift[-1]),
        scale,
        fit.sigma if fit.sigma > 0 else np.inf,
        fit.n - fit.df_residual,
        1.0 if layout.design.counts else 1.2 * SAMPLED / fit.n,
        within,
    )
    found = fitted_rows.reduce(surveyor, skipping_none(_merged))
    assert found
    return found


def _merged(first: Survey, second: Survey) -> Survey:
    return first._replace(
        sums=ResidualSums(*Summaries(first.sums) + second.sums),
        order=first.order.merged(second.order),
        sketch=first.sketch.merged(second.sketch),
        suspects=first.suspects.merged(second.suspects),
    )
