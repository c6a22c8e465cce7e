"""Passes over the rows in their order. A batch carries on from one block to the next, so blocks leave no trace."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from leastwise.data.blocks import Encoder
from leastwise.data.layout import Layout
from leastwise.data.source import Source
from leastwise.data.table import Table
from leastwise.linear.descent.bowl import Bowl
from leastwise.numerics.extended import ZERO, Floats
from leastwise.numerics.jit import inner, kernel
from leastwise.numerics.packing import pack

_CHUNK = 32
_KEPT_BYTES = 64_000_000  # in-memory rows up to this size are encoded once, and so is a file of one block


class Sweeper:
    """Its vectors follow a block's dense columns, targets included, and then the model's sparse columns."""

    def __init__(self, source: Source, layout: Layout, bowl: Bowl, batch: int) -> None:
        self.source, self.layout, self.bowl, self.batch = source, layout, bowl, batch
        dense, terms = layout.dense, len(layout.keys)
        order = np.r_[dense, np.setdiff1d(np.arange(terms), dense)]
        self.slots = np.full(terms + 1, -1)  # the last serves a baseline
        self.slots[order[order >= 0]] = np.flatnonzero(order >= 0)
        self.targets = np.arange(len(dense) - len(bowl.level), len(dense))
        self.shift, self.gains = np.zeros((2, -(-len(order) // 4) * 4))
        self.shift[self.slots[:-1]], self.gains[self.slots[:-1]] = bowl.centre, bowl.gains
        self.shift[self.targets] = bowl.level
        self.kept: list[tuple[Any, ...]] | None = None

    def _encode(self, table: Table) -> tuple[Any, ...]:
        block = Encoder(self.layout.design, table).block()
        weights = np.ones(block.length) if block.scale is None else block.scale / self.bowl.mean_weight
        if not block.sparse:
            return block.dense, weights, np.zeros(block.length + 1, np.int64), np.empty(0, np.int64), np.empty(0)
        slots = self.slots[self.layout.places(block)[block.dense.width :]]
        return block.dense, weights, block.sparse.starts, slots[block.sparse.columns], block.sparse.values

    def _read(self) -> Iterator[tuple[Any, ...]]:
        kept: list[tuple[Any, ...]] = []
        size = 0
        for number, part in enumerate(self.source.map(self._encode, self.layout.design.request)):
            yield part
            size += 8 * part[0].length * part[0].width + sum(values.nbytes for values in part[1:])
            kept = [*kept, part] if not number or size <= _KEPT_BYTES else []
        self.kept = kept or None

    def _run(self, coef: Floats, rates: Floats, measure: bool) -> tuple[Floats, float]:
        pending, tally, rows = np.zeros_like(coef), np.zeros(3), np.zeros((_CHUNK, len(rates)))
        parts: Iterable[tuple[Any, ...]] = self.kept or self._read()
        for dense, weights, starts, slots, values in parts:
            block = dense.table, weights, starts, slots, values
            _sweep(*block, self.shift, rates, self.batch, measure, coef, pending, tally, rows)
        return coef - pending * rates, float(tally[2])

    def safe_step(self) -> float:
        """No batch overshoots with this step: its curvature is at most its rows' mean squared length."""
        return self.batch / (self._run(np.zeros((1, len(self.gains))), self.gains, True)[1] or self.batch)

    def epoch(self, point: Floats, step: float) -> Floats:
        """A short last batch takes a step in proportion, so that every row counts alike."""
        coef = np.zeros((len(self.targets), len(self.gains)))
        coef[:, self.slots[:-1]], coef[:, self.targets] = point.T, -np.eye(len(coef))
        return self._run(coef, self.gains * (step / self.batch), False)[0][:, self.slots[:-1]].T


@inner
def _dot(left: Floats, i: int, right: Floats, k: int) -> float:
    """Of two rows whose length is a multiple of four, in four sums that need not wait for each other."""
    a = b = c = d = 0.0
    for group in range(left.shape[1] // 4):
        j = 4 * group
        a += left[i, j] * right[k, j]
        b += left[i, j + 1] * right[k, j + 1]
        c += left[i, j + 2] * right[k, j + 2]
        d += left[i, j + 3] * right[k, j + 3]
    return (a + b) + (c + d)


@kernel
def _sweep(
    table: Any,
    weights: Floats,
    starts: Any,
    slots: Any,
    values: Floats,
    shift: Floats,
    rates: Floats,
    batch: int,
    measure: bool,
    coef: Floats,
    pending: Floats,
    tally: Floats,
    rows: Floats,
) -> None:
    """Descend through a block or, with `measure`, only size up its batches.

    `pending` is the open batch's gradient. `tally` is its number of rows, their squared length, and the largest such.
    """
    width, filled = len(rates), int(tally[0])
    for first in range(0, len(weights), _CHUNK):
        count = min(_CHUNK, len(weights) - first)
        pack(table, first, count, shift, rows)
        for r in range(count):
            for j in range(len(table) + 1, width):
                rows[r, np.uint64(j)] = -shift[np.uint64(j)]
            for entry in range(starts[first + r], starts[first + r + 1]):
                if slots[entry] >= 0:
                    rows[r, slots[entry]] += values[entry]
            filled = filled + 1 if filled < batch else 1
            if measure:
                for j in range(width):
                    pending[0, j] = rates[j] * rows[r, j]
                tally[1] = tally[1] * (filled > 1) + weights[first + r] * _dot(pending, ZERO, rows, r)
                tally[2] = max(tally[2], tally[1])
                continue
            for target in range(len(coef)):
                error = weights[first + r] * _dot(coef, target, rows, r)
                if batch == 1:
                    for j in range(width):
                        coef[target, j] -= error * (rates[j] * rows[r, j])
                    continue
                for j in range(width):
                    pending[target, j] += error * rows[r, j]
                if filled == batch:
                    for j in range(width):
                        coef[target, j] -= rates[j] * pending[target, j]
                        pending[target, j] = 0.0
    tally[0] = filled
