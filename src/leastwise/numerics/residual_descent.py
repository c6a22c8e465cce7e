"""Coordinate descent that keeps residuals, for when so many columns are in play that their Gram matrix is too large."""

import math

import numpy as np

from leastwise.numerics.centred import Centred
from leastwise.numerics.coordinate import Costs
from leastwise.numerics.extended import ROUNDING, Floats, Indices
from leastwise.numerics.jit import inner, kernel

MOST_ROUNDS = 2_000

_Compressed = tuple[Indices, Indices, Floats, Floats]  # CSC's three arrays, weighted, and the columns' offsets


def descend_on_rows(
    columns: Centred, y: Floats, alphas: Floats, costs: Costs, tolerance: float, start: Floats
) -> tuple[Floats, bool]:
    """As `coordinate.descend`, for sparse columns that are not constant. Sweeps take turns with Newton steps."""
    matrix, variances = columns.matrix, columns.variances
    values = matrix.data * columns.root[matrix.indices]
    packed = matrix.indptr.astype(np.uint64), matrix.indices.astype(np.uint32), values, columns.offsets
    coefs, b, all_met = np.empty((len(alphas), len(start))), start.copy(), True
    for at, alpha in enumerate(alphas):
        l1, l2, met = alpha * costs.l1, alpha * costs.l2, False
        for turn in range(MOST_ROUNDS):
            limit = tolerance + 8 * ROUNDING * float(np.abs(b) @ np.sqrt(variances))
            if met := _round(packed, variances, y, l1, l2, costs.nonnegative, limit, min(20 + 10 * turn, 500), b):
                break
        coefs[at], all_met = b, all_met and met
    return coefs, all_met


# A vector over the rows is kept without its centring, which would touch every row. One more entry holds that instead.
@inner
def _add(packed: _Compressed, j: int, by: float, vector: Floats) -> None:
    starts, rows, values, offsets = packed
    for k in range(starts[j], starts[j + 1]):
        vector[rows[k]] += by * values[k]
    vector[-1] += by * offsets[j]


@inner
def _dot(packed: _Compressed, j: int, vector: Floats) -> float:
    starts, rows, values, offsets = packed
    total = -offsets[j] * vector[-1]
    for k in range(starts[j], starts[j + 1]):
        total += values[k] * vector[rows[k]]
    return float(total)


@inner
def _newton(
    packed: _Compressed, active: Indices, diagonal: Floats, l2: Floats, pull: Floats, image: Floats, steps: int
) -> Floats:
    """Preconditioned conjugate gradients, to a few digits. It uses up `pull`."""
    count = len(active)
    step, direction, bent = np.zeros(count), np.zeros(count), np.zeros(count)
    first = size = 0.0
    for turn in range(steps):
        before, size = size, 0.0
        for i in range(count):
            size += pull[i] ** 2 / diagonal[i]
        first = first if turn else size
        if size <= 1e-5 * first:
            break
        image.fill(0.0)
        for i in range(count):
            direction[i] = pull[i] / diagonal[i] + (size / before * direction[i] if turn else 0.0)
            _add(packed, active[i], direction[i], image)
        curvature = length = 0.0
        for i in range(count):
            bent[i] = _dot(packed, active[i], image) + l2[active[i]] * direction[i]
            curvature += bent[i] * direction[i]
            length += diagonal[i] * direction[i] ** 2
        by = size / max(curvature, 1e-12 * length)
        for i in range(count):
            step[i] += by * direction[i]
            pull[i] -= by * bent[i]
        if curvature <= 1e-12 * length:  # the columns are dependent along it
            break
    return step


@kernel
def _round(
    packed: _Compressed,
    variances: Floats,
    y: Floats,
    l1: Floats,
    l2: Floats,
    nonnegative: bool,
    limit: float,
    steps: int,
    b: Floats,
) -> bool:
    """Some sweeps and a Newton step; whether `b` met the conditions as it was."""
    residual, image = np.zeros(len(y) + 1), np.zeros(len(y) + 1)
    for i in range(len(y)):
        residual[i] = y[i]
    for j in range(len(b)):
        if b[j] != 0.0:
            _add(packed, j, -b[j], residual)
    for sweep in range(3 + steps // 8):
        moved = False
        for j in range(len(b)):
            whole, curvature = _dot(packed, j, residual) + variances[j] * b[j], variances[j] + l2[j]
            excess = (whole if nonnegative else abs(whole)) - l1[j]
            best = math.copysign(excess, whole) / curvature if excess > 0 else 0.0
            if ((best - b[j]) * curvature) ** 2 > limit**2 * variances[j] or best == 0.0 != b[j]:
                _add(packed, j, b[j] - best, residual)
                b[j], moved = best, True
        if not moved:
            return sweep == 0
    active, pull, diagonal, count = np.empty(len(b), np.int64), np.zeros(len(b)), np.zeros(len(b)), 0
    for j in range(len(b)):
        if b[j] != 0.0:
            pull[count] = _dot(packed, j, residual) - math.copysign(l1[j], b[j]) - l2[j] * b[j]
            active[count], diagonal[count], count = j, variances[j] + l2[j], count + 1
    step, change = _newton(packed, active[:count], diagonal, l2, pull.copy(), image, steps), np.zeros(count)
    for halvings in range(30):  # a coefficient stops at zero, so the whole step may not descend
        image.fill(0.0)
        for i in range(count):
            j, change[i] = active[i], step[i] * 0.5**halvings
            if (nonnegative or l1[j] > 0) and b[j] * (b[j] + change[i]) < 0:
                change[i] = -b[j]
            _add(packed, j, change[i], image)
        gain = image[-1] ** 2 / 2
        for i in range(len(y)):
            gain -= image[i] ** 2 / 2
        for i in range(count):
            gain += change[i] * (pull[i] - l2[active[i]] * change[i] / 2)
        if gain > 0:
            for i in range(count):
                b[active[i]] += change[i]
            break
    return False
