"""Sandwich covariances, each from one more pass. Scores are taken in whitened columns, where nothing cancels."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from leastwise.data.blocks import Block, Encoder
from leastwise.data.formula import Factor
from leastwise.data.layout import Layout
from leastwise.data.source import Source
from leastwise.data.table import Table
from leastwise.errors import DataError, OptionError, listing, warn
from leastwise.linear.estimate import block_shift, residuals
from leastwise.linear.solve import Solution
from leastwise.numerics.extended import Floats
from leastwise.numerics.product import product

KINDS = ("classical", "HC0", "HC1", "HC2", "HC3", "Newey-West")
MAX_LAGS = 10_000

_BLOCK_VALUES = 400_000  # the whitened rows are written out, so they should stay in cache
_FULL_LEVERAGE = 1 - 1e-9


class Sandwich(NamedTuple):
    """For each target, the covariance of the coefficients is T meat T', with T the whitener."""

    meat: Floats
    blind: Floats  # a column for each direction in which the residuals can show no variance
    label: str
    freedom: int  # of the t and F tests


class Rows(NamedTuple):
    """A block in the coordinates in which the weighted design is orthonormal."""

    dense: Floats
    absorbed: Any  # the sparse matrix of the leading coordinates, or None
    residuals: Floats  # weighted

    def leverage(self) -> Floats:
        squares: Floats = np.einsum("ij,ij->i", self.dense, self.dense)
        return squares if self.absorbed is None else squares + self.absorbed.power(2).sum(axis=1)

    def times(self, by: Floats) -> Any:
        """The rows, each times a number: a sparse matrix if there are leading coordinates."""
        if self.absorbed is None:
            return self.dense * by[:, None]
        from scipy.sparse import csr_array, hstack

        return hstack([self.absorbed.multiply(by[:, None]), csr_array(self.dense * by[:, None])], "csr")


def whitened(layout: Layout, solution: Solution, block: Block) -> Rows:
    whitener = solution.whitener
    dense = product(block.dense, block.sparse, block_shift(layout, solution), layout.for_block(whitener.root, block))
    errors = residuals(layout, solution, block) if layout.design.formula.targets else dense[:, :0]
    absorbed = None
    if len(whitener.absorbed) and block.sparse:
        from scipy.sparse import csr_array

        entries = (whitener.scale, (whitener.absorbed, np.arange(len(whitener.scale))))
        leading = csr_array(entries, (len(layout.keys) + 1, len(whitener.scale)))  # the last row serves place -1
        absorbed = block.sparse.to_scipy() @ leading[layout.places(block)[block.dense.width :]]
    if block.weights is None:
        return Rows(dense, absorbed, errors)
    roots = np.sqrt(block.weights)[:, None]
    return Rows(dense * roots, None if absorbed is None else absorbed.multiply(roots).tocsr(), errors * roots)


def _dense(matrix: Any) -> Floats:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def _pass(source: Source, layout: Layout, solution: Solution, summarise: Any, least_rows: int = 0) -> Any:
    """Reduce `summarise(encoder, block, rows)`, whose results merge with `+`."""
    design = layout.design

    def one(table: Table) -> Any:
        encoder = Encoder(design, table)
        block = encoder.block()
        return summarise(encoder, block, whitened(layout, solution, block)) if block.length else None

    rank = solution.whitener.root.shape[1] + 1
    rows = max(least_rows, 2048, _BLOCK_VALUES // rank, 8 * len(layout.keys))
    return source.reduce(
        one, design.request._replace(rows=rows), lambda a, b: b if a is None else a if b is None else a + b
    )


@dataclass(frozen=True)
class _Squares:
    meat: list[Any]
    blind: list[Any]

    def __add__(self, other: "_Squares") -> "_Squares":
        return _Squares([a + b for a, b in zip(self.meat, other.meat, strict=True)], self.blind + other.blind)


def heteroskedastic(source: Source, layout: Layout, solution: Solution, kind: str, n: int, freedom: int) -> Sandwich:
    def summarise(_: Encoder, block: Block, rows: Rows) -> _Squares:
        leverage = rows.leverage()
        full = leverage > _FULL_LEVERAGE
        by = np.ones(block.length) if block.counts is None else np.sqrt(block.counts)
        if kind in ("HC2", "HC3"):
            left = np.where(full, 1.0, 1 - leverage)
            by /= left if kind == "HC3" else np.sqrt(left)
        scores = (rows.times(by * errors) for errors in rows.residuals.T)
        blind = [_dense(rows.times(np.ones(block.length))[full])] if kind in ("HC2", "HC3") and full.any() else []
        return _Squares([score.T @ score for score in scores], blind)

    total = _pass(source, layout, solution, summarise)
    meat = np.array([_dense(part) for part in total.meat]) * (n / freedom if kind == "HC1" else 1.0)
    blind = np.concatenate([np.empty((0, meat.shape[1])), *total.blind]).T
    return Sandwich(meat, blind, kind, freedom)


@dataclass(frozen=True)
class _Groups:
    """The scores' sums by cluster."""

    labels: list[Any]
    sums: Any

    @staticmethod
    def of(codes: Any, labels: list[Any], scores: Any) -> "_Groups":
        from scipy.sparse import csc_array

        count = len(codes)
        return _Groups(labels, csc_array((np.ones(count), codes, np.arange(count + 1)), (len(labels), count)) @ scores)

    def __add__(self, other: "_Groups") -> "_Groups":
        from scipy.sparse import vstack

        index = dict(zip(self.labels, range(len(self.labels)), strict=True))
        theirs = [index.setdefault(label, len(index)) for label in other.labels]
        stacked = (np.vstack if isinstance(self.sums, np.ndarray) else vstack)([self.sums, other.sums])
        return _Groups.of(np.r_[np.arange(len(self.labels)), theirs], list(index), stacked)


@dataclass(frozen=True)
class _Many:
    parts: list[Any]

    def __add__(self, other: "_Many") -> "_Many":
        return _Many([a + b for a, b in zip(self.parts, other.parts, strict=True)])


def clustered(source: Source, layout: Layout, solution: Solution, n: int, freedom: int) -> Sandwich:
    """CR1. With two columns, the sum of their covariances less that of their intersection."""
    clusters = layout.design.clusters
    ways: list[tuple[Factor, ...]] = [(factor,) for factor in clusters] + [clusters] * (len(clusters) - 1)

    def summarise(encoder: Encoder, block: Block, rows: Rows) -> _Many:
        scores = [rows.times(e if block.counts is None else e * block.counts) for e in rows.residuals.T]
        cells = [encoder.cells(way, block) for way in ways]
        return _Many([_Groups.of(codes, labels, score) for score in scores for codes, labels in cells])

    parts = _pass(source, layout, solution, summarise, layout.design.request.rows // 2).parts
    sizes = [len(groups.labels) for groups in parts[: len(ways)]]
    for factor, size in zip(clusters, sizes, strict=False):
        if size < 2:
            raise DataError(f"Clustered errors need at least two clusters, but {factor.name!r} has one value.")
    signs = [sign * size / (size - 1) * (n - 1) / freedom for sign, size in zip((1, 1, -1), sizes, strict=False)]
    meats = [
        sum(sign * _dense(groups.sums.T @ groups.sums) for sign, groups in zip(signs, parts[first:], strict=False))
        for first in range(0, len(parts), len(ways))
    ]
    meat = np.array(meats)
    named = " and ".join(f"{factor.name} ({size:,})" for factor, size in zip(clusters, sizes, strict=False))
    return Sandwich(meat, np.empty((meat.shape[1], 0)), f"CR1, clustered by {named}", min(sizes) - 1)


@dataclass(frozen=True)
class _Stretch:
    """Consecutive rows' share of the Newey-West sum, with the scores that their neighbours still need."""

    lags: int
    meat: Floats
    head: Floats
    tail: Floats

    @staticmethod
    def of(scores: Floats, lags: int) -> "_Stretch":
        return _Stretch(
            lags, _bartlett(scores, lags), scores[:lags].copy(), scores[len(scores) - min(lags, len(scores)) :].copy()
        )

    def __add__(self, other: "_Stretch") -> "_Stretch":
        lags = self.lags
        across = (
            _bartlett(np.r_[self.tail, other.head], lags) - _bartlett(self.tail, lags) - _bartlett(other.head, lags)
        )
        tail = np.r_[self.tail, other.tail]
        return _Stretch(
            lags, self.meat + other.meat + across, np.r_[self.head, other.head][:lags], tail[max(0, len(tail) - lags) :]
        )


def _bartlett(scores: Floats, lags: int) -> Floats:
    """Bartlett's weights are a box convolved with itself, so the cost does not grow with the lags."""
    running = np.zeros((len(scores) + 2 * lags + 1, scores.shape[1]))
    running[lags + 1 : lags + 1 + len(scores)] = scores
    np.cumsum(running, axis=0, out=running)
    windows = running[lags + 1 :] - running[: -lags - 1]
    return windows.T @ windows / (lags + 1)


def newey_west(source: Source, layout: Layout, solution: Solution, lags: int | None, n: int, freedom: int) -> Sandwich:
    """Bartlett weights over the rows that were used, in their order, with no prewhitening or adjustment."""
    count = math.floor(4 * (n / 100) ** (2 / 9)) if lags is None else lags

    def summarise(_: Encoder, block: Block, rows: Rows) -> _Many:
        return _Many([_Stretch.of(_dense(rows.times(errors)), count) for errors in rows.residuals.T])

    meat = np.array([part.meat for part in _pass(source, layout, solution, summarise, 8 * count).parts])
    return Sandwich(meat, np.empty((meat.shape[1], 0)), f"Newey-West, {count} lag{'s' * (count != 1)}", freedom)


def check_options(kind: str, lags: int | None, has_cluster: bool, has_counts: bool) -> None:
    if has_cluster and kind not in ("classical", "HC1"):
        raise OptionError(f"Clustered errors are CR1, and do not combine with errors={kind!r}. Give one or the other.")
    if lags is not None and kind != "Newey-West":
        raise OptionError('lags applies only to errors="Newey-West".')
    if lags is not None and not (isinstance(lags, int | np.integer) and 0 <= lags <= MAX_LAGS):
        raise OptionError(f"lags={lags!r} must be a whole number from 0 to {MAX_LAGS:,}.")
    if has_counts and kind == "Newey-West":
        raise OptionError("Newey-West errors need each row's place in time, which counts do not give. Repeat the rows.")


def sandwich(
    source: Source, layout: Layout, solution: Solution, kind: str, lags: int | None, n: int, freedom: int
) -> Sandwich:
    if layout.design.clusters:
        return clustered(source, layout, solution, n, freedom)
    if kind == "Newey-West":
        return newey_west(source, layout, solution, lags, n, freedom)
    return heteroskedastic(source, layout, solution, kind, n, freedom)


def standard_errors(layout: Layout, solution: Solution, covariance: Sandwich) -> Floats:
    whitener = solution.whitener.unshifted()
    # Rows of length one: the variances themselves may lie outside the range of float64.
    units = np.where(solution.aliased, 1.0, solution.unit_errors)
    unit = whitener._replace(root=whitener.root / units[:, None], scale=whitener.scale / units[whitener.absorbed])
    leading, columns = len(unit.absorbed), []
    for meat in covariance.meat:
        half = unit.times(meat)
        variances = np.einsum("ij,ij->i", half[:, leading:], unit.root)
        variances[unit.absorbed] += half[unit.absorbed, np.arange(leading)] * unit.scale
        columns.append(np.where(variances < -1e-12 * np.abs(meat).max(initial=0.0), np.nan, np.abs(variances)))
    errors: Floats = np.sqrt(np.column_stack(columns)) * solution.unit_errors[:, None]
    blind = np.square(unit.times(covariance.blind)).sum(axis=1) > 1e-12
    for undefined, why in (
        (np.isnan(columns).any(axis=0), "two-way clustering gives a negative variance. Cluster by one column"),
        (blind, "a row with a leverage of one determines the estimate, and has no residual. Drop that row"),
    ):
        if undefined.any():
            warn(f"The standard error of {listing(np.array(layout.names)[undefined].tolist())} is undefined: {why}.")
    errors[blind] = np.nan
    return errors
