"""Passes over the rows in their order. A batch carries on from one block to the next, so blocks leave no trace."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from leastwise.dataset.dataset import Dataset
from leastwise.design.blocks import Block
from leastwise.design.layout import Layout
from leastwise.models.descent.quadratic_cost import QuadraticCost
from leastwise.numerics.extended import Floats
from leastwise.numerics.jit import kernel
from leastwise.numerics.packing import CHUNK, Columns, advance_prefetch, aligned, pack, plan_prefetch
from leastwise.numerics.simd import LANES, add_product, address, dot, prefetch

_NO_NUMBERS, _NO_INDICES = np.empty(0), np.empty(0, np.int64)
_KEPT_BYTES = 64_000_000  # rows up to this size, or of one block, are encoded only once


class Sweeper:
    """Its vectors follow a block's dense columns, targets included, and then the model's sparse columns."""

    def __init__(self, dataset: Dataset, layout: Layout, surface: QuadraticCost, batch: int) -> None:
        self.dataset, self.layout, self.surface, self.batch = dataset, layout, surface, batch
        terms, rotated = len(surface.gains), surface.basis is not None
        dense = np.r_[-1, :terms, [-1] * len(surface.level)] if rotated else layout.dense
        order = np.r_[dense, np.setdiff1d(np.arange(terms), dense)]
        self.slots = np.full(terms + 1, -1)  # the last serves a baseline
        self.slots[order[order >= 0]] = np.flatnonzero(order >= 0)
        self.targets = np.arange(len(dense) - len(surface.level), len(dense))
        self.shift, self.gains, self.rates = aligned(3, -(-len(order) // LANES) * LANES)
        self.gains[self.slots[:-1]] = surface.gains
        if not rotated:
            self.shift[self.slots[:-1]], self.shift[self.targets] = surface.centre, surface.level
        self.coef = aligned(len(self.targets), len(self.gains))
        self.coef[:, self.targets] = -np.eye(len(self.targets))
        self.buffers = aligned(CHUNK, len(self.gains)), np.zeros((2, CHUNK * len(self.gains) // 4), np.int64)
        self.kept: list[tuple[Any, ...]] | None = None

    def _encode(self, block: Block) -> tuple[Any, ...]:
        weights = _NO_NUMBERS if block.scale is None else block.scale / self.surface.mean_weight
        if self.surface.basis is not None:
            return self._rotated(block, self.surface.basis), weights, _NO_INDICES, _NO_INDICES, _NO_NUMBERS
        if not block.sparse:
            return block.dense, weights, _NO_INDICES, _NO_INDICES, _NO_NUMBERS
        slots = self.slots[self.layout.places(block)[block.dense.width :]]
        return block.dense, weights, block.sparse.starts, slots[block.sparse.columns], block.sparse.values

    def _rotated(self, block: Block, basis: Floats) -> Columns:
        """The uncorrelated columns, and the centred targets."""
        centre, level, dense = self.surface.centre, self.surface.level, self.layout.dense
        matrix = self.layout.for_block(np.pad(basis, ((0, 0), (0, len(level)))), block)
        shift, targets = self.layout.block_shift(centre), slice(len(dense) - len(level), len(dense))
        matrix[targets, -len(level) :], shift[targets] = np.eye(len(level)), level
        coded = np.setdiff1d(np.arange(len(centre)), dense)  # `times` shifts the dense columns alone
        matrix[0, : -len(level)] -= centre[coded] @ basis[coded]
        return Columns([block.times(shift, matrix)], block.length)

    def _read(self) -> Iterator[tuple[Any, ...]]:
        kept: list[tuple[Any, ...]] = []
        size = 0
        for number, part in enumerate(map(self._encode, self.dataset.map(Block.detached))):
            yield part
            size += 8 * part[0].length * part[0].width + sum(values.nbytes for values in part[1:])
            kept = [*kept, part] if not number or size <= _KEPT_BYTES else []
        self.kept = kept or None

    def _run(self, coef: Floats, rates: Floats, measure: bool) -> tuple[Floats, float]:
        pending, tally = np.zeros(coef.shape), np.zeros(4)
        parts: Iterable[tuple[Any, ...]] = self.kept or self._read()
        for dense, weights, starts, slots, values in parts:
            block = dense.table, dense.length, weights, starts, slots, values
            _sweep(*block, self.shift, rates, self.batch, measure, coef, pending, tally, *self.buffers)
        return coef + pending, float(tally[2])

    def safe_step(self) -> float:
        """No batch overshoots with this step: its curvature is at most its rows' mean squared length."""
        return self.batch / (self._run(np.zeros((1, len(self.gains))), self.gains, True)[1] or self.batch)

    def epoch(self, point: Floats, step: float) -> Floats:
        """A short last batch takes a step in proportion, so that every row counts alike."""
        slots, rates = self.slots[:-1], np.multiply(self.gains, step / self.batch, out=self.rates)
        self.coef.T[slots] = point
        return self._run(self.coef, rates, False)[0].T.take(slots, 0)


@kernel
def _sweep(
    table: Any,
    length: int,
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
    lines: Any,
) -> None:
    """Descend through a block or, with `measure`, only size up its batches.

    `pending` is the open batch's move. `tally` is its number of rows, their squared length, the largest such so far,
    and a cell for a factor. Empty `weights` are ones, and empty `starts` mean no sparse entries.
    """
    width, filled, vectors, size = len(rates), int(tally[0]), len(rates) // LANES, 8 * len(rates)
    moved, by, scales = address(coef if batch == 1 else pending), address(tally) + 24, address(rates)
    sparse, share = len(starts) > 0, plan_prefetch(table, lines) // CHUNK
    for first in range(0, length, CHUNK):
        count = min(CHUNK, length - first)
        pack(table, first, count, shift, rows)
        advance_prefetch(lines, share * CHUNK)
        for r in range(count if sparse else 0):
            for j in range(len(table) + 1, width):
                rows[r, np.uint64(j)] = -shift[np.uint64(j)]
            for entry in range(starts[first + r], starts[first + r + 1]):
                if slots[entry] >= 0:
                    rows[r, slots[entry]] += values[entry]
        for r in range(count):
            row, weight = address(rows) + r * size, weights[first + r] if len(weights) else 1.0
            prefetch((address(lines) + 8 * share * r, share))
            filled = filled + 1 if filled < batch else 1
            if measure:
                for j in range(width):
                    pending[0, j] = rates[j] * rows[r, j]
                tally[1] = tally[1] * (filled > 1) + weight * dot((address(pending), row, vectors))
                tally[2] = max(tally[2], tally[1])
                continue
            for target in range(len(coef)):
                tally[3] = -weight * dot((address(coef) + target * size, row, vectors))
                add_product((moved + target * size, by, scales, row, vectors))
                if filled == batch > 1:
                    for j in range(width):
                        coef[target, j] += pending[target, j]
                        pending[target, j] = 0.0
    tally[0] = filled
