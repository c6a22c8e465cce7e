"""Finds the equal rows of a matrix, by hashing."""

import numpy as np
from numpy.typing import NDArray

from leastwise.numerics.extended import Floats, Indices
from leastwise.numerics.jit import kernel, spares_compiler

_MIXER = np.uint64(0x9E3779B97F4A7C15)


def distinct(rows: Floats) -> tuple[Indices, Indices]:
    """Each row's group, numbered in order of appearance, and each group's first row."""
    bits = np.add(rows, 0.0, order="C").view(np.uint64)  # adding turns -0 into 0
    if not (bits.size and spares_compiler(1e-6 * len(bits) + 1e-8 * bits.size)):
        return _distinct(bits)
    whole_rows = bits.view(f"V{8 * bits.shape[1]}").ravel()
    _, firsts, codes = np.unique(whole_rows, return_index=True, return_inverse=True)
    return firsts.argsort().argsort()[codes], np.sort(firsts)


@kernel
def _distinct(bits: NDArray[np.uint64]) -> tuple[Indices, Indices]:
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
