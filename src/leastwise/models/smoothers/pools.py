"""Finds the equal rows of a matrix, and pools what belongs to them."""

from typing import Annotated, NamedTuple

import numpy as np

from leastwise.numerics.extended import Floats, Indices
from leastwise.numerics.jit import kernel
from leastwise.store.fields import Array

_MIXER = np.uint64(0x9E3779B97F4A7C15)


class Pool(NamedTuple):
    """For each group: its observations, their total weight, and their mean and centred squares for each target."""

    counts: Annotated[Floats, Array("groups", finite=True)]
    weights: Annotated[Floats, Array("groups", finite=True)]
    means: Annotated[Floats, Array("groups", "targets", finite=True)]
    squares: Annotated[Floats, Array("groups", "targets", finite=True)]

    def merged(self, codes: Indices, firsts: Indices) -> "Pool":
        """The groups that have one code, as one. See `distinct`."""
        if len(firsts) == len(codes):
            return self

        def total(values: Floats) -> Floats:
            return np.column_stack([np.bincount(codes, column) for column in values.T])

        counts, weights = total(np.column_stack([self.counts, self.weights])).T
        own, means = self.weights[:, None], self.means[firsts]
        for _ in range(2):  # the second round takes up the first one's rounding
            means = means + total(own * (self.means - means[codes])) / weights[:, None]
        squares = total(self.squares + own * (self.means - means[codes]) ** 2)
        return Pool(counts, weights, means, squares)


def distinct(rows: Floats) -> tuple[Indices, Indices]:
    """Each row's group, numbered in order of appearance, and each group's first row."""
    return _distinct(np.add(rows, 0.0, order="C").view(np.uint64))  # adding turns -0 into 0


@kernel
def _distinct(bits: Indices) -> tuple[Indices, Indices]:
    length, width = bits.shape
    size = 2
    while size < 2 * length:
        size *= 2
    slots, codes, firsts = np.full(size, -1, np.int32), np.empty(length, np.int64), np.empty(length, np.int64)
    groups = 0
    for i in range(length):
        mixed = np.uint64(0)
        for j in range(width):
            mixed = (mixed ^ bits[i, j]) * _MIXER
            mixed ^= mixed >> np.uint64(32)
        slot = np.int64((mixed * _MIXER) >> np.uint64(32)) & (size - 1)
        while slots[slot] >= 0:
            other, j = firsts[slots[slot]], 0
            while j < width and bits[i, j] == bits[other, j]:
                j += 1
            if j == width:
                break
            slot = (slot + 1) & (size - 1)
        if slots[slot] < 0:
            slots[slot], firsts[groups] = groups, i
            groups += 1
        codes[i] = slots[slot]
    return codes, firsts[:groups]
