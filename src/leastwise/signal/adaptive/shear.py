"""The vector instruction at the heart of recursive least squares."""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from leastwise.numerics.simd import _VECTOR, LANES, _Emitter


def _shear(_: Any, back: Any, forth: Any, places: Any) -> Any:
    """a, b = a + back * b, b + forth * a, where `places` holds their addresses and the number of vectors."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        e, name = _Emitter(builder), f"llvm.fmuladd.v{LANES}f64"
        factors = [e.broadcast(builder.ptrtoint(e.variable(value), cgutils.intp_t)) for value in args[:2]]
        *rows, count = cgutils.unpack_tuple(builder, args[2])
        with cgutils.for_range(builder, count) as loop:
            cells = [e.at(row, loop.index, 8 * LANES) for row in rows]
            values = [e.load(cell) for cell in cells]
            for cell, factor, own, other in zip(cells, factors, values, values[::-1], strict=True):
                e.store(e.call(name, _VECTOR, factor, other, own), cell)
        return context.get_dummy_value()

    return types.void(types.float64, types.float64, types.UniTuple(types.int64, 3)), generate


shear = intrinsic(_shear)
