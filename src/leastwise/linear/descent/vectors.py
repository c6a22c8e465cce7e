"""Operations on rows, given by address and a count of vectors. numba will not vectorise a sum without fast-math."""

from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from leastwise.numerics.simd import _VECTOR, LANES, _Emitter, _instruction


def _dot(e: _Emitter, left: Any, right: Any, count: Any) -> Any:
    total = e.variable(_VECTOR(None))
    with cgutils.for_range(e.ir, count) as loop:
        a, b = (e.load(e.at(row, loop.index, 8 * LANES)) for row in (left, right))
        e.ir.store(e.ir.fadd(e.ir.load(total), e.ir.fmul(a, b)), total)
    lanes = [e.ir.extract_element(e.ir.load(total), ir.IntType(32)(i)) for i in range(LANES)]
    return reduce(e.ir.fadd, map(e.ir.fadd, lanes[::2], lanes[1::2]))


def _add_product(e: _Emitter, to: Any, by: Any, left: Any, right: Any, count: Any) -> None:
    """to += by[0] * left * right."""
    factor = e.broadcast(by)
    with cgutils.for_range(e.ir, count) as loop:
        cell, a, b = (e.at(row, loop.index, 8 * LANES) for row in (to, left, right))
        e.store(e.ir.fadd(e.load(cell), e.ir.fmul(factor, e.ir.fmul(e.load(a), e.load(b)))), cell)


def _prefetch(e: _Emitter, lines: Any, count: Any) -> None:
    with cgutils.for_range(e.ir, count) as loop:
        e.prefetch(lines, loop.index, ir.IntType(64)(256))


prefetch = _instruction(_prefetch)
dot = _instruction(_dot, result=types.float64)
add_product = _instruction(_add_product)
