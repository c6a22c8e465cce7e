"""The vector instructions that the kernels are built from, emitted as LLVM IR.

Every argument is an integer: an address, a step in bytes or a count. numba's own loops cannot hold a
tile of accumulators in registers, which is where the speed comes from.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numpy._core._multiarray_umath import __cpu_features__  # type: ignore[import-not-found]

from leastwise.numerics.jit import Deferred

# A tile is LANES rows by up to three vectors: 24 of AVX-512's 32 registers, 12 of AVX2's 16, 24 of NEON's 32.
LANES = 8 if __cpu_features__.get("AVX512F") else 4  # asking LLVM would load it
GROUP = 4  # columns that are packed together

_F64, _I32, _I64 = ir.DoubleType(), ir.IntType(32), ir.IntType(64)
VECTOR = ir.VectorType(_F64, LANES)


class Emitter:
    def __init__(self, builder: Any) -> None:
        from numba.core import cgutils

        self.ir, self.tools = builder, cgutils
        # LLVM may rewrite base + offset as a step from the pointer `offset`, which is null at the first row.
        # Once such code is inlined into another kernel, it would delete the load as undefined.
        set.add(builder.function.attributes, "null_pointer_is_valid")

    def at(self, address: Any, index: Any, step: Any) -> Any:
        index, step = (_I64(v) if isinstance(v, int) else v for v in (index, step))
        return self.ir.add(address, self.ir.mul(index, step))

    def load(self, address: Any, kind: Any = VECTOR) -> Any:
        return self.ir.load(self.ir.inttoptr(address, kind.as_pointer()), align=1)

    def store(self, value: Any, address: Any) -> None:
        self.ir.store(value, self.ir.inttoptr(address, value.type.as_pointer()), align=1)

    def widened(self, address: Any, size: int) -> Any:
        wide = ir.VectorType(_F64, GROUP)
        if size == 8:
            return self.load(address, wide)
        return self.ir.fpext(self.load(address, ir.VectorType(ir.FloatType(), GROUP)), wide)

    def shuffle(self, a: Any, b: Any, lanes: list[int]) -> Any:
        return self.ir.shuffle_vector(a, b, ir.VectorType(_I32, len(lanes))(lanes))

    def broadcast(self, address: Any) -> Any:
        first = self.ir.insert_element(VECTOR(ir.Undefined), self.load(address, _F64), _I32(0))
        return self.shuffle(first, first, [0] * LANES)

    def call(self, name: str, result: Any, *args: Any) -> Any:
        signature = ir.FunctionType(result, [arg.type for arg in args])
        return self.ir.call(self.tools.get_or_insert_function(self.ir.module, signature, name), args)

    def multiply_add(self, a: Any, b: Any, c: Any) -> Any:
        """a * b + c, of vectors."""
        bits = 32 if str(a.type.element) == "float" else 64
        return self.call(f"llvm.fmuladd.v{a.type.count}f{bits}", a.type, a, b, c)

    def loop(self, count: Any) -> Any:
        return self.tools.for_range(self.ir, count)

    def variable(self, value: Any) -> Any:
        return self.tools.alloca_once_value(self.ir, value)

    def two_sum(self, a: Any, b: Any) -> tuple[Any, Any]:
        total = self.ir.fadd(a, b)
        part = self.ir.fsub(total, a)
        return total, self.ir.fadd(self.ir.fsub(a, self.ir.fsub(total, part)), self.ir.fsub(b, part))

    def prefetch(self, lines: Any, step: Any, rate: Any) -> None:
        """Ask for line `step * rate / 256` of a list of addresses, so that memory works while the tile does."""
        entry = self.at(lines, self.ir.lshr(self.ir.mul(step, rate), _I64(8)), 8)
        line = self.ir.inttoptr(self.load(entry, _I64), ir.IntType(8).as_pointer())
        self.call("llvm.prefetch.p0", ir.VoidType(), line, _I32(0), _I32(2), _I32(1))


def _intrinsic(typed: Callable[..., Any], python: Callable[..., Any] | None = None) -> Any:
    def make() -> Any:
        from numba.extending import intrinsic

        return intrinsic(typed)

    return Deferred(make, python)


def instruction(emit: Callable[..., Any], *constants: Any, result: Any = "void") -> Any:
    """An intrinsic that takes one tuple of integers. `result` is one of numba's types, or its name."""

    def typed(_: Any, arguments: Any) -> Any:
        from numba import types

        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            e = Emitter(builder)
            values = zip(e.tools.unpack_tuple(builder, args[0]), signature.args[0], strict=True)
            integers = [context.cast(builder, value, kind, types.int64) for value, kind in values]
            return emit(e, *constants, *integers) or context.get_dummy_value()

        return (getattr(types, result) if isinstance(result, str) else result)(arguments), generate

    return _intrinsic(typed)


def _tile(e: Emitter, vectors: int, *args: Any) -> None:
    """C[i, :] += sum over r of A[r, i] * B[r, :], for LANES values of i."""
    a, a_step, a_across, b, b_step, count, c, c_step, lines, rate = args
    sums = [[e.variable(VECTOR(None)) for _ in range(vectors)] for _ in range(LANES)]
    with e.loop(count) as loop:
        e.prefetch(lines, loop.index, rate)
        right = [e.load(e.at(e.at(b, loop.index, b_step), v, 8 * LANES)) for v in range(vectors)]
        for i, row in enumerate(sums):
            left = e.broadcast(e.at(e.at(a, loop.index, a_step), i, a_across))
            for total, vector in zip(row, right, strict=True):
                e.ir.store(e.multiply_add(left, vector, e.ir.load(total)), total)
    for i, row in enumerate(sums):
        for v, total in enumerate(row):
            cell = e.at(e.at(c, i, c_step), v, 8 * LANES)
            e.store(e.ir.fadd(e.load(cell), e.ir.load(total)), cell)


def _exact_tile(e: Emitter, *args: Any) -> None:
    """The same for one vector, added to a double-double C, in four operations a product.

    Each sum starts from a bound on all its partial sums, so it never moves by a factor of two. The
    change that a product makes to it is then exact, and one more FMA recovers what was rounded off.
    """
    a, b, step, count, a_bound, b_bound, high, low, c_step, lines, rate = args
    name = f"llvm.fma.v{LANES}f64"
    starts = [e.ir.fmul(e.broadcast(e.at(a_bound, i, 8)), e.load(b_bound)) for i in range(LANES)]
    sums = [(e.variable(start), e.variable(VECTOR(None))) for start in starts]
    with e.loop(count) as loop:
        e.prefetch(lines, loop.index, rate)
        right = e.load(e.at(b, loop.index, step))
        for i, (total, lost) in enumerate(sums):
            left, before = e.broadcast(e.at(e.at(a, loop.index, step), i, 8)), e.ir.load(total)
            after = e.call(name, VECTOR, left, right, before)
            e.ir.store(e.ir.fadd(e.ir.load(lost), e.call(name, VECTOR, left, right, e.ir.fsub(before, after))), lost)
            e.ir.store(after, total)
    for i, (total, lost) in enumerate(sums):
        high_cell, low_cell = e.at(high, i, c_step), e.at(low, i, c_step)
        head, tail = e.two_sum(e.load(high_cell), e.ir.fsub(e.ir.load(total), starts[i]))
        head, tail = e.two_sum(head, e.ir.fadd(tail, e.ir.fadd(e.load(low_cell), e.ir.load(lost))))
        e.store(head, high_cell)
        e.store(tail, low_cell)


def _copy_rows(e: Emitter, size: int, *args: Any) -> None:
    """Shift and pack GROUP columns that lie side by side in each row."""
    source, step, count, shift, out, out_step = args
    centre = e.widened(shift, 8)
    with e.loop(count) as loop:
        e.store(e.ir.fsub(e.widened(e.at(source, loop.index, step), size), centre), e.at(out, loop.index, out_step))


def _copy_columns(e: Emitter, size: int, *args: Any) -> None:
    """Shift and pack GROUP contiguous columns, transposing a square at a time."""
    *columns, squares, shift, out, out_step = args
    centre = e.widened(shift, 8)
    with e.loop(squares) as loop:
        a, b, c, d = (e.widened(e.at(column, loop.index, GROUP * size), size) for column in columns)
        for r in range(GROUP):
            pairs, halves = [r % 2, 4 + r % 2, 2 + r % 2, 6 + r % 2], [0, 1, 4, 5] if r < 2 else [2, 3, 6, 7]
            row = e.shuffle(e.shuffle(a, b, pairs), e.shuffle(c, d, pairs), halves)
            e.store(e.ir.fsub(row, centre), e.at(out, e.at(_I64(r), loop.index, GROUP), out_step))


def _add_exactly(e: Emitter, high: Any, low: Any, row: Any, vectors: Any) -> None:
    """Add a row to a double-double one."""
    with e.loop(vectors) as loop:
        first, second, own = (e.at(start, loop.index, 8 * LANES) for start in (high, low, row))
        total, lost = e.two_sum(e.load(first), e.load(own))
        lost = e.ir.fadd(lost, e.load(second))
        e.store(head := e.ir.fadd(total, lost), first)
        e.store(e.ir.fsub(lost, e.ir.fsub(head, total)), second)


def _add_outer(e: Emitter, high: Any, across: Any, pair: Any, other: Any, step: Any, width: Any) -> None:
    """Add the lower triangle of the outer product of two double-double rows, without renormalising the sums."""
    name = f"llvm.fma.v{LANES}f64"
    with e.loop(width) as row:
        a, a_low = (e.broadcast(e.at(e.at(e.ir.add(pair, other), part, step), row.index, 8)) for part in (0, 1))
        with e.loop(e.ir.add(e.ir.udiv(row.index, _I64(LANES)), _I64(1))) as vector:
            b, b_low = (e.load(e.at(e.at(pair, part, step), vector.index, 8 * LANES)) for part in (0, 1))
            first = e.at(e.at(high, row.index, step), vector.index, 8 * LANES)
            second, product = e.ir.add(first, across), e.ir.fmul(a, b)
            rest = e.call(name, VECTOR, a, b, e.ir.fneg(product))
            rest = e.call(name, VECTOR, a, b_low, e.call(name, VECTOR, a_low, b, rest))
            total, lost = e.two_sum(e.load(first), product)
            e.store(total, first)
            e.store(e.ir.fadd(e.load(second), e.ir.fadd(lost, rest)), second)


def _fetch_row(e: Emitter, start: Any, size: Any) -> None:
    for end in (start, e.ir.add(start, size)):
        line = e.ir.inttoptr(end, ir.IntType(8).as_pointer())
        e.call("llvm.prefetch.p0", ir.VoidType(), line, _I32(0), _I32(3), _I32(1))


def _scale_rows(e: Emitter, *args: Any) -> None:
    """Each row of a buffer times its own number."""
    source, by, out, step, count, vectors = args
    with e.loop(count) as row:
        factor = e.broadcast(e.at(by, row.index, 8))
        with e.loop(vectors) as vector:
            offset = e.at(e.ir.mul(row.index, step), vector.index, 8 * LANES)
            e.store(e.ir.fmul(e.load(e.ir.add(source, offset)), factor), e.ir.add(out, offset))


def _dot(e: Emitter, left: Any, right: Any, count: Any) -> Any:
    total = e.variable(VECTOR(None))
    with e.loop(count) as loop:
        a, b = (e.load(e.at(row, loop.index, 8 * LANES)) for row in (left, right))
        e.ir.store(e.ir.fadd(e.ir.load(total), e.ir.fmul(a, b)), total)
    lanes = [e.ir.extract_element(e.ir.load(total), ir.IntType(32)(i)) for i in range(LANES)]
    return reduce(e.ir.fadd, map(e.ir.fadd, lanes[::2], lanes[1::2]))


def _add_product(e: Emitter, to: Any, by: Any, left: Any, right: Any, count: Any) -> None:
    """to += by[0] * left * right."""
    factor = e.broadcast(by)
    with e.loop(count) as loop:
        cell, a, b = (e.at(row, loop.index, 8 * LANES) for row in (to, left, right))
        e.store(e.ir.fadd(e.load(cell), e.ir.fmul(factor, e.ir.fmul(e.load(a), e.load(b)))), cell)


def _prefetch(e: Emitter, lines: Any, count: Any) -> None:
    with e.loop(count) as loop:
        e.prefetch(lines, loop.index, ir.IntType(64)(256))


prefetch = instruction(_prefetch)
dot = instruction(_dot, result="float64")
add_product = instruction(_add_product)
add_exactly = instruction(_add_exactly)
add_outer = instruction(_add_outer)
fetch_row = instruction(_fetch_row)
scale_rows = instruction(_scale_rows)
tile1, tile2, tile3 = (instruction(_tile, vectors) for vectors in (1, 2, 3))
exact_tile = instruction(_exact_tile)
copy_rows32, copy_rows64 = (instruction(_copy_rows, size) for size in (4, 8))
copy_columns32, copy_columns64 = (instruction(_copy_columns, size) for size in (4, 8))
load32 = instruction(lambda e, at: e.ir.fpext(e.load(at, ir.FloatType()), _F64), result="float64")
load64 = instruction(lambda e, at: e.load(at, _F64), result="float64")


def _fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    from numba import types

    return types.float64(*[types.float64] * 3), lambda context, builder, signature, args: builder.fma(*args)


def _address(_: Any, array: Any) -> Any:
    from numba import types

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ptrtoint(context.make_array(array)(context, builder, args[0]).data, _I64)

    return types.int64(array), generate


def _halves(a: Any) -> tuple[Any, Any]:
    """Two numbers of 26 bits that add up to a, so that their products are exact."""
    scaled = a * 134217729.0
    high = scaled - (scaled - a)
    return high, a - high


def _python_fma(a: Any, b: Any, c: Any) -> Any:
    """a * b + c with one rounding, on whole arrays, by Dekker's product and Knuth's sum."""
    (a_high, a_low), (b_high, b_low), product = _halves(a), _halves(b), a * b
    lost = ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low
    total = product + c
    part = total - product
    lost = lost + ((product - (total - part)) + (c - part))
    return total + np.where(np.isfinite(lost), lost, 0.0)


fma = _intrinsic(_fma, _python_fma)
address = _intrinsic(_address)
