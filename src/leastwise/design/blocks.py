"""A block of the design: dense columns in place, and categories as sparse codes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from leastwise.design.design import Key
from leastwise.design.formula import Factor
from leastwise.numerics.extended import Floats, Indices
from leastwise.numerics.packing import Columns
from leastwise.numerics.product import extended_product, product
from leastwise.numerics.sparse import SparseRows
from leastwise.sources.table import Levels, Table

Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Dropped:
    """The rows that were left out, and why."""

    rows: int = 0  # for a missing value
    causes: Counter[str] = field(default_factory=Counter)  # how many rows each factor is missing in
    target_sum: float = 0.0  # of the first target, over those of the rows that have it
    target_count: float = 0.0
    weightless: int = 0  # for a weight or count of zero

    def __add__(self, other: "Dropped") -> "Dropped":
        return Dropped(**{name: value + getattr(other, name) for name, value in vars(self).items()})

    def explained(self) -> str:
        worst = self.causes.most_common(6)
        rest = f" and {len(self.causes) - len(worst):,} more columns" if len(self.causes) > len(worst) else ""
        return ", ".join(f"{name} in {count:,}" for name, count in worst) + rest


NOTHING_DROPPED = Dropped()


class FactorValues(Protocol):
    """The factors of one table, for all its rows."""

    def numbers(self, factor: Factor) -> Floats: ...

    def levels(self, factor: Factor) -> Levels: ...


NO_TABLE: Any = None  # of a block that has outlived its table, or that no longer lines up with one


class LowParts(NamedTuple):
    """What rounding took from a block's powers and products: see `design.exact_terms`."""

    columns: list[int]  # among the dense ones, counting the constant
    dense: Floats  # a column for each of those
    sparse: SparseRows | None  # in the block's sparse columns


@dataclass
class Block:
    """The columns [1, dense, sparse] of some rows. The targets are the last dense columns."""

    table: Table
    dense: Columns
    sparse: SparseRows | None = None
    keys: list[Key] = field(default_factory=list)  # of the sparse columns
    weights: Floats | None = None
    counts: Floats | None = None
    kept: Mask | None = None  # which of the table's rows it holds; None for all
    dropped: Dropped = NOTHING_DROPPED
    levels: dict[Factor, Levels] = field(default_factory=dict)  # of the factors that have a role, for its rows
    classes: Sequence[str] = ()  # where the target holds classes: the label of each of its codes
    folds: Indices | None = None  # in cross-validation: the fold of each row
    factors: FactorValues = NO_TABLE
    low: LowParts | None = None
    offset: Floats | None = None  # the sum of the formula's offsets

    @property
    def length(self) -> int:
        return self.dense.length

    @property
    def scale(self) -> Floats | None:
        """What each row's products are multiplied by."""
        if self.weights is None or self.counts is None:
            return self.counts if self.weights is None else self.weights
        return self.weights * self.counts

    @property
    def log_weights(self) -> Floats | None:
        """What each row's precision weight adds to twice the log-likelihood."""
        return None if self.weights is None else np.log(self.weights) * (1.0 if self.counts is None else self.counts)

    @property
    def positions(self) -> Indices:
        """Of its rows in the input, from 0, in a pass that asks for them."""
        return self.select(self.table.positions())

    def times(self, shift: Floats, matrix: Floats) -> Floats:
        """[1, dense - shift, sparse] @ matrix."""
        out = product(self.dense, self.sparse, shift, matrix)
        if not self.low:
            return out
        columns, dense, sparse = self.low
        for j, column in enumerate(columns):  # one by one, so that a row's bits do not depend on its neighbours
            out += dense[:, j, None] * matrix[column]
        return out + sparse.to_scipy() @ matrix[self.dense.width :] if sparse else out

    def extended_times(self, shift: Floats, vector: Floats) -> Floats:
        """The same for one extended vector, rounded once at the end: for results that nearly cancel."""
        dense, sparse, width = self.dense, self.sparse, self.dense.width
        if self.low:  # its parts become further columns, with the same coefficients
            columns, lows, sparse_lows = self.low
            dense, shift = Columns([*dense.panels, lows], self.length), np.r_[shift, np.zeros(len(columns))]
            vector = np.concatenate([vector[:, :width], vector[:, columns], vector[:, width:]], axis=1)
            if sparse and sparse_lows:
                values = np.c_[sparse.values, sparse_lows.values].ravel()
                sparse = SparseRows(2 * sparse.starts, sparse.columns.repeat(2), values, sparse.width)
        return extended_product(dense, sparse, shift, vector)

    def detached(self) -> "Block":
        """Without its table, so that keeping it keeps no more than its own rows."""
        return replace(self, table=NO_TABLE, factors=NO_TABLE, kept=None)

    def cells(self, factors: Sequence[Factor]) -> tuple[NDArray[np.int32], list[tuple[str, ...]]]:
        """Codes and labels for the combinations of levels that its rows have, of factors that have a role."""
        return combinations([self.levels[factor] for factor in factors])

    def select(self, values: NDArray[Any]) -> NDArray[Any]:
        """From a value for each of the table's rows, those of the block's."""
        return values if self.kept is None else values[self.kept]

    def take(self, rows: Indices) -> "Block":
        """Some of the block's rows, with only the levels that they have. It no longer lines up with its table."""
        part = Block(self.table, Columns([_rows(panel, rows) for panel in self.dense.panels], len(rows)))
        part.weights, part.counts = (None if scale is None else scale[rows] for scale in (self.weights, self.counts))
        part.levels = {factor: Levels(codes[rows], labels) for factor, (codes, labels) in self.levels.items()}
        part.classes, part.folds = self.classes, None if self.folds is None else self.folds[rows]
        part.offset = None if self.offset is None else self.offset[rows]
        if self.sparse:
            starts, places, values, width = self.sparse
            lengths = starts[rows + 1] - starts[rows]
            own = np.r_[0, lengths.cumsum()]
            entries = np.repeat(starts[rows] - own[:-1], lengths) + np.arange(own[-1])
            codes, present = compact(places[entries], width)
            part.sparse, part.keys = (
                SparseRows(own, codes, values[entries], len(present)),
                [self.keys[i] for i in present],
            )
        if self.low:
            columns, dense, low = self.low
            low = low and part.sparse and part.sparse._replace(values=low.values[entries])
            part.low = LowParts(columns, dense[rows], low)
        return part

    def spread(self, values: Floats) -> Floats:
        """The reverse, with NaN for the rows that were left out."""
        if self.kept is None:
            return values
        out = np.full((self.table.length, *values.shape[1:]), np.nan)
        out[self.kept] = values
        return out


def _rows(panel: NDArray[Any], rows: Indices) -> NDArray[Any]:
    if panel.flags.c_contiguous:
        return panel.take(rows, 0)
    return panel[rows] if panel.strides[0] >= panel.strides[-1] else np.array([own.take(rows) for own in panel.T]).T


def compact(codes: NDArray[Any], size: int) -> tuple[NDArray[np.int32], list[int]]:
    """Renumber codes so that all are used, and list the old ones."""
    if size > 16 * len(codes) + 65_536:
        present, codes = np.unique(codes, return_inverse=True)
        return codes.astype(np.int32), present.tolist()
    used = np.bincount(codes, minlength=size) > 0
    codes = codes if used.all() else (used.cumsum() - 1)[codes]
    return codes.astype(np.int32, copy=False), np.flatnonzero(used).tolist()


def combinations(columns: Sequence[Levels]) -> tuple[NDArray[np.int32], list[tuple[str, ...]]]:
    """A code for each row, and the labels of each combination of levels that occurs."""
    first, *others = columns
    codes, present = compact(first.codes, len(first.labels))
    labels: list[tuple[str, ...]] = [(first.labels[i],) for i in present]
    for other in others:
        size = len(other.labels)
        codes, present = compact(codes.astype(np.int64) * size + other.codes, len(labels) * size)
        labels = [(*labels[i // size], other.labels[i % size]) for i in present]
    return codes, labels
