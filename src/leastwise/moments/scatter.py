"""The sums of products of one set of rows: centred, extended, immutable and mergeable."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from leastwise.design.blocks import Block
from leastwise.design.design import CONSTANT, Key
from leastwise.numerics.extended import (
    EXTENDED_ROUNDING,
    ROUNDING,
    ROW_SECONDS,
    Floats,
    Indices,
    add,
    add_recentred,
    two_sum,
)
from leastwise.numerics.gram import gram
from leastwise.numerics.jit import run_kernel
from leastwise.numerics.packing import Columns
from leastwise.numerics.sparse import NO_PAIRS, Pairs, sparse_products

_MERGE_ERROR = 8 * EXTENDED_ROUNDING


@dataclass(eq=False)
class Scatter:
    """Weighted sums of products of the columns [1, dense - shift, sparse].

    Dense columns are shifted by about their means, and the first row holds what is left of them, so
    that centring is exact. Sparse columns are not shifted, which keeps their block sparse.
    """

    keys: tuple[Key, ...]  # the constant and the dense columns, then the sparse ones
    shift: Floats  # (dense,)
    sums: Floats  # (2, dense + sparse, dense)
    pairs: Pairs  # sparse by sparse, numbered as in `keys`
    noise: Floats  # entry (i, j) is good to sqrt(noise[i] * noise[j])
    extended: bool
    rows: int
    n: int  # the same, but with counts
    log_weight: float  # the sum of the logarithms of the precision weights

    @staticmethod
    def of(block: Block, dense_keys: tuple[Key, ...], extended: bool, skipped: int = 0) -> "Scatter | None":
        """None if a value is not finite. The last `skipped` dense columns are not multiplied by each other."""
        if block.low:
            return _with_low_parts(block, dense_keys, extended, skipped)
        scale = block.scale
        found = gram(block.dense, scale, extended, skipped)
        if found is None:
            return None
        shift, sums, noise = found
        pairs = NO_PAIRS
        if block.sparse:
            cross, pairs = sparse_products(block.sparse, block.dense, shift, scale)
            own = pairs.row == pairs.column
            squares = np.bincount(pairs.row[own], pairs.sums[0, own], block.sparse.width)
            # In a plain pass the shift rounds, and that reaches these columns' products too.
            rate = (64 + block.length / 4) * EXTENDED_ROUNDING if extended else ROUNDING / 16
            sums, noise = np.ascontiguousarray(np.concatenate([sums, cross], axis=1)), np.r_[noise, rate * squares]
            pairs = Pairs(pairs.row + len(shift), pairs.column + len(shift), pairs.sums)
        n = block.length if block.counts is None else int(block.counts.sum())
        log_weight = 0.0 if (logs := block.log_weights) is None else float(logs.sum())
        return Scatter((*dense_keys, *block.keys), shift, sums, pairs, noise, extended, block.length, n, log_weight)

    @cached_property
    def index(self) -> dict[Key, int]:
        return {key: i for i, key in enumerate(self.keys)}

    @property
    def weight(self) -> float:
        return float(self.sums[0, 0, 0])

    @property
    def sparse_keys(self) -> tuple[Key, ...]:
        return self.keys[len(self.shift) :]

    def centred(self) -> Floats:
        """The dense columns' sums of products about their means."""
        sums = self.about(self.means()[: len(self.shift)] * (np.arange(len(self.shift)) > 0)).sums[0, : len(self.shift)]
        return sums - np.outer(sums[0], sums[0] / self.weight)

    def select(self, dense: Sequence[Key], sparse: Sequence[Key]) -> "Scatter":
        """The scatter of some of the columns. A sparse one may become dense, and is zero if no row has it."""
        keys, width = (*dense, *sparse), len(self.shift)
        rows = self.positions(keys)
        columns = rows[: len(dense)]
        place = np.full(len(self.keys) + 1, -1)
        place[rows] = np.arange(len(rows))
        old, moved = np.flatnonzero((columns >= 0) & (columns < width)), np.flatnonzero(columns >= width)
        sums = np.zeros((2, len(keys), len(dense)))
        sums[:, :, old] = self.sums.take(rows, 1).take(columns[old], 2) * (rows >= 0)[:, None]
        sums[:, old[:, None], moved] = sums[:, moved[:, None], old].transpose(0, 2, 1)
        pairs = self.pairs.renumbered(place)
        if (inside := pairs.column < len(dense)).any():
            both = pairs.row < len(dense)
            sums[:, pairs.row[inside], pairs.column[inside]] = pairs.sums[:, inside]
            sums[:, pairs.column[both], pairs.row[both]] = pairs.sums[:, both]
            pairs = Pairs(pairs.row[~inside], pairs.column[~inside], pairs.sums[:, ~inside])
        shift, noise = np.append(self.shifts(), 0.0)[columns], np.append(self.noise, 0.0)[rows]
        return Scatter(keys, shift, sums, pairs, noise, self.extended, self.rows, self.n, self.log_weight)

    def squares(self) -> Floats:
        """The diagonal."""
        if len(self.keys) == len(self.shift):
            return self.sums[0].diagonal()
        own = self.pairs.row == self.pairs.column
        squares = np.zeros(len(self.keys))
        squares[self.pairs.row[own]], squares[: len(self.shift)] = self.pairs.sums[0, own], self.sums[0].diagonal()
        return squares

    def shifts(self) -> Floats:
        extra = len(self.keys) - len(self.shift)
        return np.concatenate([self.shift, np.zeros(extra)]) if extra else self.shift

    def means(self) -> Floats:
        return self.shifts() + np.r_[1.0, self.sums[0, 1:, 0] / self.weight]

    def _add_to(self, total: Floats, rows: Indices, shift: Floats) -> Floats:
        """Add the sums about another shift to `total`, and return their noise."""
        move = np.array(two_sum(self.shift, -shift))[:, None, :]
        run_kernel(add_recentred, 3 * ROW_SECONDS * len(rows), total, rows, self.sums, move)
        noise = self.noise + _MERGE_ERROR * self.squares()
        # An error in a column's sum is carried along by the move.
        noise[: len(shift)] += (self.noise[0] + _MERGE_ERROR * self.weight) * move[0, 0] ** 2
        return noise

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "index"}

    def about(self, shift: Floats) -> "Scatter":
        sums = np.zeros_like(self.sums)
        noise = self._add_to(sums, np.arange(len(self.keys)), shift)
        return Scatter(self.keys, shift, sums, self.pairs, noise, self.extended, self.rows, self.n, self.log_weight)

    def __add__(self, other: "Scatter") -> "Scatter":
        """Both have the same dense columns. Sparse ones are aligned by key."""
        width, weight = len(self.shift), self.weight + other.weight
        keys, theirs = self.keys, np.arange(len(other.keys))
        if other.keys != keys:
            index = dict(self.index)
            theirs = np.array([index.setdefault(key, len(index)) for key in other.keys])
            keys = tuple(index)
        with np.errstate(all="ignore"):  # the solve reports an overflow, by name
            gap = other.weight * (other.shift - self.shift) + self.sums[0, 0] + other.sums[0, 0]
            shift = self.shift + gap / weight
            shift[0] = 0.0
            sums, noise = np.zeros((2, len(keys), width)), np.zeros(len(keys))
            for part, rows in ((self, np.arange(len(self.keys))), (other, theirs)):
                noise[rows] += part._add_to(sums, rows, shift)
            pairs = self.pairs.plus(other.pairs.renumbered(theirs)) if len(keys) > width else NO_PAIRS
        totals = self.rows + other.rows, self.n + other.n, self.log_weight + other.log_weight
        return Scatter(keys, shift, sums, pairs, noise, self.extended and other.extended, *totals)

    def positions(self, keys: Sequence[Key]) -> Indices:
        """Each key's place, or -1."""
        index = self.index
        return np.array([index.get(key, -1) for key in keys], np.int64)

    def matrix(self, columns: Indices, leading: int = 0) -> tuple[Floats, Floats]:
        """The extended sums for these columns, whose first `leading` never share a row.

        Returns the diagonal of those, and the rows of the rest.
        """
        width, rest = len(self.shift), columns[leading:]
        if len(self.keys) == width:
            return np.empty((2, 0)), self.sums.take(columns, 1).take(columns, 2)
        rows = np.zeros((2, len(rest), len(columns)))
        dense, dense_rest = np.flatnonzero(columns < width), np.flatnonzero(rest < width)
        rows[:, :, dense] = self.sums.take(rest, 1).take(columns[dense], 2)
        rows[:, dense_rest] = self.sums.take(columns, 1).take(rest[dense_rest], 2).transpose(0, 2, 1)
        place = np.full(len(self.keys), -1)
        place[columns] = np.arange(len(columns))
        row, column, sums = self.pairs.renumbered(place)
        diagonal = np.zeros((2, leading))
        diagonal[:, row[row < leading]] = sums[:, row < leading]
        for i, j in ((row, column), (column, row)):
            rows[:, i[i >= leading] - leading, j[i >= leading]] = sums[:, i >= leading]
        return diagonal, rows


def _with_low_parts(block: Block, dense_keys: tuple[Key, ...], extended: bool, skipped: int) -> Scatter | None:
    """The scatter of columns that are each a rounded value plus a low part."""
    assert block.low
    (columns, lows, sparse_lows), plain, width = block.low, replace(block, low=None), len(dense_keys)
    if not extended:  # the low parts only add to the error
        if scatter := Scatter.of(plain, dense_keys, False, skipped):
            rounded = [*columns, *range(width, len(scatter.keys) if sparse_lows else width)]
            scatter.noise[rounded] += ROUNDING * (scatter.squares() + scatter.weight * scatter.shifts() ** 2)[rounded]
        return scatter
    if columns:
        plain.dense = Columns([*block.dense.panels, lows], block.length)
    if (both := Scatter.of(plain, (*dense_keys, *[CONSTANT] * len(columns)), True, 0 if columns else skipped)) is None:
        return None
    if both.shift[width:].any():
        both = both.about(np.r_[both.shift[:width], np.zeros(len(columns))])
    sums, noise, pairs, wide = both.sums, both.noise, both.pairs, width + len(columns)
    if sparse_lows and block.sparse:  # these columns are not shifted, so float64 is enough for their corrections
        from scipy.sparse import diags_array, tril

        weighted = (
            diags_array(np.ones(block.length) if block.scale is None else block.scale) @ sparse_lows.to_scipy()
        ).T
        sums[:, wide:] = add(sums[0, wide:], sums[1, wide:], weighted @ plain.dense.shifted(both.shift), 0.0)
        across = weighted @ block.sparse.to_scipy()
        lower = tril(across + across.T, format="csr").tocoo()
        row, column = (index.astype(np.int64) + wide for index in lower.coords)
        pairs = pairs.plus(Pairs(row, column, np.array([lower.data, 0 * lower.data])))
    sums[:, :, columns] = add(*sums[:, :, columns], *sums[:, :, width:])
    sums[:, columns] = add(*sums[:, columns], *sums[:, width:wide])
    noise[columns] = (np.sqrt(noise[columns]) + np.sqrt(noise[width:wide])) ** 2
    kept = np.r_[:width, wide : len(noise)]
    return replace(
        both,
        keys=(*dense_keys, *block.keys),
        shift=both.shift[:width],
        sums=np.ascontiguousarray(sums[:, kept, :width]),
        pairs=Pairs(pairs.row - len(columns), pairs.column - len(columns), pairs.sums),
        noise=noise[kept],
    )
