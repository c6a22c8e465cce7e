"""`Loss`: what one row costs. `Objective`: the total over a dataset, with its derivatives."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Generic, NamedTuple, Self, TypeVar

import numpy as np

from leastwise.dataset.dataset import Dataset
from leastwise.design.blocks import Block, Mask
from leastwise.design.classes import class_codes
from leastwise.design.design import Design
from leastwise.design.layout import Layout
from leastwise.numerics.extended import Floats, Indices
from leastwise.numerics.packing import Columns
from leastwise.numerics.softmax import Sums, padded_width
from leastwise.solvers.least_squares import Whitener
from leastwise.solvers.limits import Limit
from leastwise.solvers.whitened import Summaries, WhitenedRows

_NO_PLACES = np.empty(0, np.int64)


class Sweep(NamedTuple):
    """One block's share of one evaluation. A row's scores are its shifted columns times the coefficients."""

    block: Block  # in the parameters' own columns; its last dense column is the target
    original: Block  # the same rows in the design's columns
    places: Indices  # the parameter of each sparse column, or -1
    shift: Floats
    coef: Floats  # a row for each dense column, and a column for each score, padded to whole vectors
    sparse_coef: Floats  # a row for each parameter, if there are sparse columns
    weights: Floats | None  # times counts; a row with a negative one is held out, and only scored
    held: int | None  # the fold of those rows
    hessian: bool  # whether that is wanted


class Units(NamedTuple):
    """Typical sizes, so that no tolerance depends on the target's units."""

    score: float = 1.0
    curvature: float = 1.0  # of one row's loss

    @property
    def loss(self) -> float:
        return self.curvature * self.score**2


@dataclass(frozen=True, eq=False, kw_only=True)
class Loss(ABC):
    """A negative log-likelihood, or any other smooth cost. It pickles, and it adds a block's offset to the scores."""

    design: Design
    constant: Floats  # the scores that fit best without any term
    classes: tuple[str, ...] = ()  # if the target holds classes
    has_minimum: bool = False  # whatever the columns are
    limits: Sequence[Limit] = ()
    untrained: Mapping[int, Indices] = field(default_factory=dict)  # the classes that a fold's training rows lack

    @property
    def scores(self) -> int:
        """How many each row has: one, except in softmax regression."""
        return 1

    @property
    @abstractmethod
    def units(self) -> Units: ...

    @property
    def link_slope(self) -> float:
        """Of the score by the mean of a block's last column, at the constant; zero where that has no meaning."""
        return 0.0

    @property
    def has_even_curvature(self) -> bool:
        """Whether the expected curvature is the same in every row, so that the scatter gives the Hessian."""
        return False

    @abstractmethod
    def sums(self, sweep: Sweep) -> Sums:
        """A block's loss, gradient and Hessian. `Sums.totals` also tells whether the loss can fall for ever."""

    @abstractmethod
    def derivatives(self, block: Block, scores: Floats) -> tuple[Floats, Floats]:
        """For each row and score, and a weight of one: the loss's slope downhill, and its curvature."""

    @abstractmethod
    def outcomes(self, block: Block) -> Mask:
        """Which of them each row has, as `solvers.limits` means that. There is one more than there are scores."""

    @property
    @abstractmethod
    def outcome_names(self) -> Sequence[str]:
        """For messages, after "rows that have only"."""

    @abstractmethod
    def importance(self, block: Block) -> Floats:
        """How much more often than the average each row should be in a sample."""

    def target(self, block: Block) -> Floats:
        """A block's last column or, for classes, their places, which mean the same in every block."""
        last = class_codes(block, self.classes) if self.classes else block.dense.panels[-1]
        return np.asarray(last if last.ndim == 1 else last[:, -1], np.float64)


L = TypeVar("L", bound=Loss)


class Point(NamedTuple):
    theta: Floats  # a row for each score
    hessian: bool = True  # whether that is wanted
    held: int | None = None  # the fold that is scored instead of fitted


class Value(NamedTuple):
    """Sums over the rows. Parameters are numbered score by score."""

    loss: float  # the total
    negative_gradient: Floats
    hessian: Floats | None
    wrong: float  # rows that bound the parameters; if there are none, the loss falls for ever
    weight: float
    held_loss: float = 0.0
    held_weight: float = 0.0


@dataclass(frozen=True, eq=False)
class Objective(Generic[L]):
    """A row's score is (columns - shift) @ theta, with `basis` between them if the columns are nearly dependent."""

    layout: Layout
    loss: L
    shift: Floats
    basis: Floats | None = None
    forward: bool = False  # rows after the held fold take no part

    @cached_property
    def width(self) -> int:
        return len(self.shift) if self.basis is None else self.basis.shape[1]

    @cached_property
    def coded(self) -> bool:
        """Whether the blocks that `seen` gives have sparse columns."""
        return self.basis is None and bool(self.layout.design.coded_terms or self.layout.design.sparse_terms)

    @cached_property
    def dense(self) -> tuple[Indices, Indices]:
        """Those of their dense columns that have a parameter, and which."""
        places = self.layout.dense if self.basis is None else np.arange(-1, self.width)
        return np.flatnonzero(places >= 0), places[places >= 0]

    @cached_property
    def block_shift(self) -> Floats:
        return self.layout.block_shift(self.shift) if self.basis is None else np.zeros(self.width + 2)

    def seen(self, block: Block) -> Block:
        """The block in the parameters' own columns."""
        if self.basis is None:
            return block
        matrix = self.layout.for_block(self.basis, block)
        rows = block.times(self.layout.block_shift(self.shift), matrix)
        return Block(
            block.table, Columns([rows, block.dense.last(1)], block.length), None, [], block.weights, block.counts
        )

    def matrix(self, theta: Floats) -> Floats:
        """The coefficients of the shifted columns, with a column for each score."""
        return theta.T if self.basis is None else self.basis @ theta.T

    def sweep(self, point: Point, original: Block, block: Block) -> Sweep:
        """`block` is what `seen` makes of the original."""
        (theta, hessian, held), own = point, self.dense[1]
        places = self.layout.places(block)[block.dense.width :] if self.coded else _NO_PLACES
        coef = np.zeros((block.dense.width, padded_width(len(theta))))
        first = int(self.basis is not None or not self.layout.intercept)  # after the constant, if that has no parameter
        coef[first : first + len(own), : len(theta)] = theta.take(own, 1).T
        weights, folds = block.scale, original.folds
        if held is not None:
            assert folds is not None
            signs = np.where(folds == held, -1.0, (folds < held) if self.forward else 1.0)
            weights = signs if weights is None else signs * weights
        sparse_coef = theta.T[: self.width * self.coded].copy()
        return Sweep(block, original, places, self.block_shift, coef, sparse_coef, weights, held, hessian)

    def _sums(self, points: Sequence[Point], original: Block) -> Summaries:
        block = self.seen(original)
        return Summaries(self.loss.sums(self.sweep(point, original, block)) for point in points)

    def rows(self, block: Block) -> WhitenedRows:
        """A block's shifted rows: its sparse columns by parameter, if it has any, and then its dense ones."""
        from scipy.sparse import csr_array

        block = self.seen(block)
        dense = block.dense.shifted(self.block_shift)[:, self.dense[0]]
        if not block.sparse:
            return WhitenedRows(dense)
        places = self.layout.places(block)[block.dense.width :][block.sparse.columns]
        entries = (block.sparse.values * (places >= 0), np.maximum(places, 0), block.sparse.starts)
        return WhitenedRows(dense, csr_array(entries, (block.length, self.width)))

    def parameters(self, scores: int = 1) -> Indices:
        """The parameter of each column of `rows`, or of those rows side by side for so many scores."""
        dense = (np.arange(scores)[:, None] * self.width + self.dense[1]).ravel()
        return np.r_[np.arange(scores * self.width * self.coded), dense]

    def with_loss(self, **changes: Any) -> Self:
        return replace(self, loss=replace(self.loss, **changes))

    def whitener(self, root: Floats) -> Whitener:
        """From a root of the parameters' covariance, that of the coefficients."""
        own = root.reshape(self.loss.scores, self.width, -1)
        own = own if self.basis is None else self.basis @ own
        offset = own[:, 0] - self.shift @ own if self.layout.intercept else np.empty(0)
        return Whitener(own.reshape(self.loss.scores * self.layout.size, -1), offset=offset.ravel())

    def at(self, rows: Dataset, points: Sequence[Point]) -> list[Value]:
        """All the points share one pass."""
        return [self.value(sums) for sums in rows.reduce(partial(self._sums, points))]

    def value(self, sums: Sums) -> Value:
        free, (columns, own) = self.loss.scores, self.dense
        negative_gradient = sums.gradient[:free].take(columns, 1)
        if self.coded:
            negative_gradient, dense = sums.sparse_gradient.T.copy(), negative_gradient
            negative_gradient[:, own] = dense
        loss, wrong, held_loss, held_weight, weight = sums.totals.tolist()
        return Value(
            loss,
            negative_gradient.ravel(),
            self._hessian(sums) if len(sums.hessian) else None,
            wrong,
            weight,
            held_loss,
            held_weight,
        )

    @cached_property
    def _mirror(self) -> Indices:
        """Where each entry of the dense parameters' square lies in a lower triangle."""
        columns = self.dense[0]
        size = padded_width(len(self.block_shift))
        return np.maximum.outer(columns, columns) * size + np.minimum.outer(columns, columns)

    def _hessian(self, sums: Sums) -> Floats:
        free, (columns, own), p = self.loss.scores, self.dense, self.width
        blocks = sums.hessian.reshape(len(sums.hessian), -1).take(self._mirror, 1)
        if self.coded:
            dense, blocks = blocks, sums.sparse_hessian[:, :, -p:].copy()
            blocks += np.tril(blocks, -1).transpose(0, 2, 1)
            blocks[:, :, own] = across = sums.sparse_hessian[:, :, columns]
            blocks[:, own] = across.transpose(0, 2, 1)
            blocks[:, own[:, None], own] = dense
        if free == 1:
            return blocks[0]
        later, earlier = np.maximum.outer(*[np.arange(free)] * 2), np.minimum.outer(*[np.arange(free)] * 2)
        return blocks[later * (later + 1) // 2 + earlier].transpose(0, 2, 1, 3).reshape(free * p, free * p)
