"""The vector instructions of the adaptive filters. Their arguments are addresses and counts, as in numerics.simd."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from leastwise.numerics.simd import GROUP, LANES, VECTOR, Emitter, instruction

_SUMS = 4  # independent ones, so that an addition need not wait for the one before
STRIDE = _SUMS * LANES


def _total(e: Emitter, vector: Any) -> Any:
    while half := vector.type.count // 2:
        vector = e.ir.fadd(*(e.shuffle(vector, vector, list(range(first, first + half))) for first in (0, half)))
    return e.ir.extract_element(vector, ir.IntType(32)(0))


def _columns(e: Emitter, first: Any, vectors: Any) -> list[Any]:
    return [e.at(first, vectors, 8 * LANES * g) for g in range(GROUP)]


def _dots(e: Emitter, first: Any, row: Any, pairs: Any, vectors: Any) -> None:
    """pairs[g, 0] = column g . row, for GROUP columns that follow one another."""
    sums = [e.variable(VECTOR(None)) for _ in range(GROUP)]
    with cgutils.for_range(e.ir, vectors) as loop:
        shared, *own = (e.load(e.at(start, loop.index, 8 * LANES)) for start in (row, *_columns(e, first, vectors)))
        for total, vector in zip(sums, own, strict=True):
            e.ir.store(e.multiply_add(vector, shared, e.ir.load(total)), total)
    for g, total in enumerate(sums):
        e.store(_total(e, e.ir.load(total)), e.at(pairs, g, 16))


def _shears(e: Emitter, first: Any, gain: Any, pairs: Any, vectors: Any) -> None:
    """For each of those columns in turn: column, gain = column + pairs[g, 0] * gain, gain + pairs[g, 1] * column."""
    factors = [e.broadcast(e.at(pairs, i, 8)) for i in range(2 * GROUP)]
    with cgutils.for_range(e.ir, vectors) as loop:
        home, *cells = (e.at(start, loop.index, 8 * LANES) for start in (gain, *_columns(e, first, vectors)))
        shared, *own = map(e.load, (home, *cells))
        for cell, vector, back, forth in zip(cells, own, factors[::2], factors[1::2], strict=True):
            e.store(e.multiply_add(back, shared, vector), cell)
            shared = e.multiply_add(forth, vector, shared)
        e.store(shared, home)


def _step_and_dot(e: Emitter, weights: Any, by: Any, old: Any, new: Any, strides: Any) -> Any:
    """weights += by[0] * the samples one step before `new`, then weights . new. `old` holds the first of those."""
    last = e.variable(e.broadcast(old))
    factor, sums = e.broadcast(by), [e.variable(VECTOR(None)) for _ in range(_SUMS)]
    with cgutils.for_range(e.ir, strides) as loop:
        for v, total in enumerate(sums):
            cell, samples = (e.at(e.at(row, loop.index, 8 * STRIDE), v, 8 * LANES) for row in (weights, new))
            now = e.load(samples)
            before = e.shuffle(e.ir.load(last), now, list(range(LANES - 1, 2 * LANES - 1)))  # cheaper than a load
            weight = e.multiply_add(factor, before, e.load(cell))
            e.ir.store(e.multiply_add(weight, now, e.ir.load(total)), total)
            e.ir.store(now, last)
            e.store(weight, cell)
    a, b, c, d = map(e.ir.load, sums)
    return _total(e, e.ir.fadd(e.ir.fadd(a, b), e.ir.fadd(c, d)))


dots, shears = instruction(_dots), instruction(_shears)
step_and_dot = instruction(_step_and_dot, result=types.float64)
