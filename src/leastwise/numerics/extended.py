"""Double-double arithmetic: a number is an unevaluated sum of a high and a low float64.

An extended array has a leading axis of length two, holding the high and the low parts.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from leastwise.numerics.jit import array_form, compiled_as, inner, kernel, spares_compiler
from leastwise.numerics.simd import fma

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]

ZERO: Any = np.int64(0)  # given a literal 0, numba would compile a second copy of the function it calls
ROUNDING = 2.0**-53
EXTENDED_ROUNDING = ROUNDING**2
_SLICED_ROWS = 4095  # at a time, so that the slices stay in the cache
ROW_SECONDS = 5e-5  # what Python takes for one extended operation on a row


@inner
def two_sum(a: Any, b: Any) -> tuple[Any, Any]:
    """The rounded sum, and exactly what the rounding lost."""
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


@inner
def add(a: Any, a_low: Any, b: Any, b_low: Any) -> tuple[Any, Any]:
    total, lost = two_sum(a, b)
    lost += a_low + b_low
    high = total + lost
    return high, lost - (high - total)


@inner
def multiply(a: float, a_low: float, b: float, b_low: float) -> tuple[float, float]:
    product = a * b
    return product, fma(a, b_low, fma(a_low, b, fma(a, b, -product)))


@inner
def add_product(c: float, c_low: float, a: float, a_low: float, b: float, b_low: float) -> tuple[float, float]:
    product, product_low = multiply(a, a_low, b, b_low)
    return add(c, c_low, product, product_low)


@inner
def divide(a: float, a_low: float, b: float, b_low: float) -> tuple[float, float]:
    quotient = a / b
    return two_sum(quotient, add_product(a, a_low, -quotient, 0.0, b, b_low)[0] / b)


def _add_each(to: Floats, i: int, source: Floats, k: int, start: int, stop: int, by: float, by_low: float) -> None:
    # Loops over slices that start at zero are the ones that LLVM vectorises.
    high, low = to[0, i, start:stop], to[1, i, start:stop]
    other, other_low = source[0, k, start:stop], source[1, k, start:stop]
    for j in range(stop - start):
        high[j], low[j] = add_product(high[j], low[j], by, by_low, other[j], other_low[j])


@compiled_as(_add_each)
def add_multiple(to: Floats, i: int, source: Floats, k: int, start: int, stop: int, by: float, by_low: float) -> None:
    """to[i, start:stop] += by * source[k, start:stop], in extended matrices."""
    if start < stop:
        to[:, i, start:stop] = add_product(*to[:, i, start:stop], by, by_low, *source[:, k, start:stop])  # type: ignore[call-arg]


@kernel
def add_recentred(total: Floats, rows: Indices, sums: Floats, move: Floats) -> None:
    """Add sums of products to `total[:, rows]`, as they would be with `move` added to the columns.

    `sums` has a column for the constant and each shifted variable, and the same rows first; further
    rows belong to variables that are not shifted. `move` is an extended matrix of one row.
    """
    width = sums.shape[2]
    for i in range(sums.shape[1]):
        add_multiple(total, rows[i], sums, i, ZERO, width, 1.0, 0.0)
        first, first_low = sums[0, i, 0], sums[1, i, 0]
        if i < width:
            by, by_low = move[0, 0, i], move[1, 0, i]
            add_multiple(total, rows[i], sums, ZERO, ZERO, width, by, by_low)
            first, first_low = add_product(first, first_low, by, by_low, sums[0, 0, 0], sums[1, 0, 0])
        add_multiple(total, rows[i], move, ZERO, ZERO, width, first, first_low)


def multiply_arrays(a: Floats, a_low: Floats, b: Floats, b_low: Floats) -> tuple[Floats, Floats]:
    """The products of two extended vectors."""
    if spares_compiler(1e-7 * len(a)):
        with array_form():
            return multiply(a, a_low, b, b_low)  # type: ignore[return-value, arg-type]
    out = np.empty((2, len(a)))
    a, a_low, b, b_low = (np.require(part, np.float64, ["C", "W"]) for part in (a, a_low, b, b_low))
    _multiply_arrays(a, a_low, b, b_low, out)
    return out[0], out[1]


@kernel
def _multiply_arrays(a: Floats, a_low: Floats, b: Floats, b_low: Floats, out: Floats) -> None:
    high, low = out[0], out[1]
    for i in range(len(a)):
        high[i], low[i] = multiply(a[i], a_low[i], b[i], b_low[i])


def cross_seconds(rows: int, columns: int) -> float:
    """About what `exact_cross` takes, and so several times what a kernel would."""
    return rows * columns * (columns + 100) * 3e-9


def exact_cross(left: Floats, right: Floats, weights: Floats | None) -> Floats:
    """left' W right as an extended matrix, by BLAS.

    Each column is cut into three slices, so short that the sums of their products are exact, and a remainder.
    """
    weigh: Any = multiply  # which takes arrays as it does numbers
    total, bits = np.zeros((2, left.shape[1], right.shape[1])), (53 - min(len(left), _SLICED_ROWS).bit_length()) // 2
    for start in range(0, len(left), _SLICED_ROWS):
        rows = slice(start, start + _SLICED_ROWS)
        high, low = (left[rows], 0.0) if weights is None else weigh(left[rows], 0.0, weights[rows, None], 0.0)
        products = _slices(high, low, bits).T @ _slices(right[rows], 0.0, bits)
        blocks = products.reshape(4, left.shape[1], 4, right.shape[1])
        for i, j in sorted(np.ndindex(4, 4), key=sum, reverse=True):
            total = np.array(add(total[0], total[1], blocks[i, :, j], 0.0))
    return total


def _slices(values: Floats, low: Floats | float, bits: int) -> Floats:
    """Four matrices side by side, which add up to values + low."""
    unit, parts = np.ldexp(1.0, np.frexp(np.abs(values).max(axis=0))[1]), []
    for _ in range(3):
        unit = np.ldexp(unit, -bits)
        part = np.rint(values / unit) * unit
        values, low = two_sum(values - part, low)
        parts.append(part)
    return np.hstack([*parts, values])
