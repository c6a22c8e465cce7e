"""Vector instructions on complex float32 numbers, which work on LANES bands of frequency at once.

A *cell* is the real parts of LANES bands, then their imaginary parts. The arguments are addresses and counts, as in
numerics.simd.
"""

from typing import Any

from llvmlite import ir

from leastwise.numerics.simd import Emitter, instruction

LANES = 16
CELL_BYTES = 8 * LANES

_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_ZERO = _VECTOR(None), _VECTOR(None)

Cell = tuple[Any, Any]


def _load(e: Emitter, cells: Any, index: Any = 0) -> Cell:
    start = e.at(cells, index, CELL_BYTES)
    return e.load(start, _VECTOR), e.load(e.at(start, 1, CELL_BYTES // 2), _VECTOR)


def _store(e: Emitter, value: Cell, cells: Any, index: Any = 0) -> None:
    for part, vector in enumerate(value):
        e.store(vector, e.at(e.at(cells, index, CELL_BYTES), part, CELL_BYTES // 2))


def _conjugate(e: Emitter, a: Cell) -> Cell:
    return a[0], e.ir.fneg(a[1])


def _plus_product(e: Emitter, total: Cell, a: Cell, b: Cell) -> Cell:
    real = e.multiply_add(e.ir.fneg(a[1]), b[1], e.multiply_add(a[0], b[0], total[0]))
    return real, e.multiply_add(a[1], b[0], e.multiply_add(a[0], b[1], total[1]))


class _Sum:
    """A running sum of products. Its four parts are kept apart, so that no addition waits for another."""

    def __init__(self, e: Emitter) -> None:
        self._e, self._parts = e, [e.variable(_VECTOR(None)) for _ in range(4)]

    def add(self, a: Cell, b: Cell) -> None:
        for part, (i, j) in zip(self._parts, ((0, 0), (1, 1), (0, 1), (1, 0)), strict=True):
            self._e.ir.store(self._e.multiply_add(a[i], b[j], self._e.ir.load(part)), part)

    def total(self) -> Cell:
        a, b, c, d = map(self._e.ir.load, self._parts)
        return self._e.ir.fsub(a, b), self._e.ir.fadd(c, d)


def _dot(e: Emitter, result: Any, left: Any, right: Any, count: Any) -> None:
    """result = sum(left * right)."""
    products = _Sum(e)
    with e.loop(count) as loop:
        products.add(_load(e, left, loop.index), _load(e, right, loop.index))
    _store(e, products.total(), result)


def _multiply(e: Emitter, adds: bool, result: Any, cells: Any, factor: Any, count: Any) -> None:
    """result = cells * factor, or result += that. The factor is one cell."""
    by = _load(e, factor)
    with e.loop(count) as loop:
        before = _load(e, result, loop.index) if adds else _ZERO
        _store(e, _plus_product(e, before, _load(e, cells, loop.index), by), result, loop.index)


def _gather(e: Emitter, result: Any, cells: Any, places: Any, count: Any) -> None:
    """result = cells[places]."""
    with e.loop(count) as loop:
        _store(e, _load(e, cells, e.load(e.at(places, loop.index, 8), ir.IntType(64))), result, loop.index)


def _downdate_and_multiply(e: Emitter, matrix: Any, less: Any, result: Any, vector: Any, count: Any) -> None:
    """matrix -= outer(less, conj(less)), then result = matrix @ conj(vector), in one pass over the matrix.

    The matrix is Hermitian, and is held as the rows of its lower triangle.
    """
    start = e.variable(matrix)
    with e.loop(count) as rows:
        i, row, products = rows.index, e.ir.load(start), _Sum(e)
        (real, imaginary), own = _load(e, less, i), _conjugate(e, _load(e, vector, i))

        def downdated(j: Any) -> Cell:
            minus = e.ir.fneg(real), e.ir.fneg(imaginary)
            return _plus_product(e, _load(e, row, j), minus, _conjugate(e, _load(e, less, j)))

        with e.loop(i) as columns:
            j = columns.index
            _store(e, entry := downdated(j), row, j)
            products.add(entry, _conjugate(e, _load(e, vector, j)))
            _store(e, _plus_product(e, _load(e, result, j), _conjugate(e, entry), own), result, j)
        _store(e, diagonal := (downdated(i)[0], _ZERO[1]), row, i)
        products.add(diagonal, own)
        _store(e, products.total(), result, i)
        e.ir.store(e.at(e.at(row, i, CELL_BYTES), 1, CELL_BYTES), start)


dot, gather, downdate_and_multiply = instruction(_dot), instruction(_gather), instruction(_downdate_and_multiply)
multiply, add_multiple = instruction(_multiply, False), instruction(_multiply, True)
