"""The loss and its derivatives at given parameters, as a pass over the kept rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from leastwise.classify.logistic.limits import Limit, allowed
from leastwise.classify.logistic.rows import Labelled
from leastwise.data.blocks import Block
from leastwise.data.layout import Layout
from leastwise.data.replay import Replay
from leastwise.linear.whitened import Parts
from leastwise.numerics import softmax
from leastwise.numerics.extended import Floats, Indices
from leastwise.numerics.packing import Columns
from leastwise.numerics.product import product

_NO_PLACES = np.empty(0, np.int64)


class Point(NamedTuple):
    theta: Floats  # a row for each class after the first
    hessian: bool = True  # whether that is wanted
    held: int | None = None  # the fold that is scored instead of fitted


class Value(NamedTuple):
    """Sums over the rows. Parameters are numbered class by class."""

    loss: float  # the negative log-likelihood
    pull: Floats  # its negative gradient
    hessian: Floats | None
    wrong: float  # rows whose own class is not clearly the likeliest
    weight: float
    held_loss: float = 0.0
    held_weight: float = 0.0


@dataclass(frozen=True, eq=False)
class Likelihood:
    """A class's score is (columns - shift) @ theta, with `basis` between them if the columns are nearly dependent."""

    layout: Layout
    classes: tuple[str, ...]
    shift: Floats
    basis: Floats | None = None
    limits: Sequence[Limit] = ()
    forward: bool = False  # rows after the held fold take no part
    untrained: Mapping[int, Indices] = field(default_factory=dict)  # the classes that a fold's training rows lack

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
        rows = product(block.dense, block.sparse, self.layout.block_shift(self.shift), matrix)
        return Block(
            block.table, Columns([rows, block.dense.panels[-1]], block.length), None, [], block.weights, block.counts
        )

    def matrix(self, theta: Floats) -> Floats:
        """The coefficients of the shifted columns, with a column for each class after the first."""
        return theta.T if self.basis is None else self.basis @ theta.T

    def _sums(self, points: Sequence[Point], item: Labelled) -> Parts:
        block, recode, sums = self.seen(item.block), item.recode(self.classes), []
        mask = allowed(self.limits, self.layout.design, item.block) if self.limits else None
        places = self.layout.places(block)[block.dense.width :] if self.coded else _NO_PLACES
        own = self.dense[1]
        first = block.dense.width - 1 - len(own)  # after the constant, if that has no parameter
        for theta, hessian, held in points:
            coef = np.zeros((block.dense.width, softmax.padded_width(len(theta))))
            coef[first : first + len(own), : len(theta)] = theta.take(own, 1).T
            weights = block.scale
            if held is not None:
                signs = np.where(item.folds == held, -1.0, (item.folds < held) if self.forward else 1.0)  # type: ignore[operator]
                if held in self.untrained:  # their loss is infinite whatever the parameters
                    signs[np.isin(recode[item.codes], self.untrained[held])] = 0.0
                weights = signs if weights is None else signs * weights
            rows = (block.dense, block.sparse, places, recode, weights, mask, self.block_shift)
            sums.append(softmax.softmax_sums(*rows, coef, theta.T[: self.width * self.coded].copy(), hessian))
        return Parts(sums)

    def at(self, rows: Replay[Labelled], points: Sequence[Point]) -> list[Value]:
        """All the points share one pass."""
        return [self._value(sums) for sums in rows.reduce(partial(self._sums, points))]

    def _value(self, sums: softmax.Sums) -> Value:
        free, (columns, own) = len(self.classes) - 1, self.dense
        pull = sums.gradient[:free].take(columns, 1)
        if self.coded:
            pull, dense = sums.sparse_gradient.T.copy(), pull
            pull[:, own] = dense
        loss, wrong, held_loss, held_weight, weight = sums.totals.tolist()
        return Value(
            loss,
            pull.ravel(),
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
        size = softmax.padded_width(len(self.block_shift))
        return np.maximum.outer(columns, columns) * size + np.minimum.outer(columns, columns)

    def _hessian(self, sums: softmax.Sums) -> Floats:
        free, (columns, own), p = len(self.classes) - 1, self.dense, self.width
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
