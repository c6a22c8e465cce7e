"""What a fitted estimator keeps of its rows, so that `partial_fit` can go on from them."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from leastwise.dataset.dataset import Dataset, Summed
from leastwise.design.design import Design
from leastwise.moments.scatter import Scatter
from leastwise.numerics.extended import Floats


class SeenRows:
    """Their scatter, or one for each batch of targets. It pickles half of each symmetric matrix, and no zeros."""

    def __init__(self, design: Design, scatters: list[Scatter]) -> None:
        self.design, self.scatters = design, scatters

    @staticmethod
    def of(rows: Dataset) -> "SeenRows":
        return SeenRows(rows.design, rows.batch_scatters or [rows.scatter()])

    @cached_property
    def summed(self) -> Summed:
        return Summed(self.design, self.scatters[0] if len(self.scatters) == 1 else self._joined())

    def _joined(self) -> Scatter:
        """The products of targets from different batches, which no fit uses, are left as zero."""
        first, dense = self.scatters[0], self.design.dense_keys
        keys, width, terms = (*dense, *first.sparse_keys), len(dense), len(dense) - len(self.design.formula.targets)
        shift, sums, noise, start = np.zeros(width), np.zeros((2, len(keys), width)), np.zeros(len(keys)), terms
        for part in self.scatters:
            columns = np.r_[:terms, start : (start := start + len(part.shift) - terms)]
            rows = np.r_[columns, width : len(keys)]
            shift[columns], sums[:, rows[:, None], columns] = part.shift, part.sums
            noise[rows] = np.maximum(noise[rows], part.noise)
        pairs = first.pairs.renumbered(np.r_[: len(first.shift), width : len(keys)])
        return replace(first, keys=keys, shift=shift, sums=sums, pairs=pairs, noise=noise)

    def __getstate__(self) -> tuple[Any, ...]:
        return self.design, [(replace(own, sums=np.empty(0)), _packed(own.sums)) for own in self.scatters]

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.design, parts = state
        self.scatters = [replace(own, sums=_unpacked(sums, len(own.keys), len(own.shift))) for own, sums in parts]


def _packed(sums: Floats) -> Floats:
    parts, (_, rows, columns) = 2 if sums[1].any() else 1, sums.shape
    return sums[:parts, np.tri(rows, columns, dtype=np.bool_)]


def _unpacked(packed: Floats, rows: int, columns: int) -> Floats:
    sums = np.zeros((2, rows, columns))
    sums[: len(packed), np.tri(rows, columns, dtype=np.bool_)] = packed
    sums[:, :columns] += np.tril(sums[:, :columns], -1).transpose(0, 2, 1)
    return sums
