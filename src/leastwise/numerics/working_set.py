"""The elastic net's path on wide data: on the few columns that matter, checked against all the others."""

import math
from typing import Any

import numpy as np

from leastwise.numerics.centred import Centred
from leastwise.numerics.coordinate import Costs, descend
from leastwise.numerics.extended import ROUNDING, Floats, Indices
from leastwise.numerics.jit import inner, kernel

MOST_ROUNDS = 2_000

# CSC's three arrays, weighted; the columns' offsets; and whether it is the Gram matrix, and not the rows
_Compressed = tuple[Indices, Indices, Floats, Floats, bool]
_STRETCH = 6  # alphas that share a pass over a dense matrix, which costs little more than a pass for one
_FEWEST = 100
_GRAM_DENSE, _GRAM_SPARSE = 400, 300  # the most columns for which a Gram matrix pays


def descend_on_rows(
    columns: Centred, y: Floats, alphas: Floats, costs: Costs, tolerance: float, start: Floats
) -> tuple[Floats, bool]:
    """As `coordinate.descend`, for sparse columns that are not constant. Sweeps take turns with Newton steps."""
    matrix = columns.matrix
    values = matrix.data * columns.root[matrix.indices]
    packed = matrix.indptr.astype(np.uint64), matrix.indices.astype(np.uint32), values, columns.offsets, False
    return _descend(packed, columns.variances, y, alphas, costs, tolerance, start)


def descend_on_sparse_gram(
    products: Any, offsets: Floats, cross: Floats, alphas: Floats, costs: Costs, tolerance: float
) -> tuple[Floats, bool]:
    """The same where the Gram matrix is `products`, which is CSC, less the outer product of `offsets`."""
    packed = products.indptr.astype(np.uint64), products.indices.astype(np.uint32), products.data, offsets, True
    return _descend(packed, products.diagonal() - offsets**2, cross, alphas, costs, tolerance, np.zeros(len(cross)))


def _descend(
    packed: _Compressed, variances: Floats, y: Floats, alphas: Floats, costs: Costs, tolerance: float, start: Floats
) -> tuple[Floats, bool]:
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
# With a Gram matrix, the vector's products with the columns are kept in its place.
@inner
def _add(packed: _Compressed, j: int, by: float, vector: Floats) -> None:
    starts, rows, values, offsets, _ = packed
    for k in range(starts[j], starts[j + 1]):
        vector[rows[k]] += by * values[k]
    vector[-1] += by * offsets[j]


@inner
def _dot(packed: _Compressed, j: int, vector: Floats) -> float:
    starts, rows, values, offsets, is_gram = packed
    total = -offsets[j] * vector[-1]
    if is_gram:
        return float(total + vector[j])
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
        if packed[4]:
            for i in range(count):
                gain -= change[i] * image[active[i]] / 2
        else:
            for i in range(len(y)):
                gain -= image[i] ** 2 / 2
        for i in range(count):
            gain += change[i] * (pull[i] - l2[active[i]] * change[i] / 2)
        if gain > 0:
            for i in range(count):
                b[active[i]] += change[i]
            break
    return False


def working_path(columns: Centred, y: Floats, alphas: Floats, costs: Costs, tolerance: float) -> tuple[Floats, bool]:
    """What `descend` gives for the Gram matrix of all the columns."""
    columns, spread = columns if columns.dense else columns.compressed(), np.sqrt(columns.variances)
    slack = np.where(spread > 0, tolerance * spread, np.inf)
    per_cost = (spread > 0) / np.maximum(costs.l1, 1e-100 * spread + 1e-200)

    def strengths(residuals: Floats) -> Floats:
        pulls = columns.pulls(residuals)
        return pulls if costs.nonnegative else np.abs(pulls, out=pulls)

    coefs, current, strength = np.zeros((len(alphas), len(spread))), np.zeros(len(spread)), strengths(y)
    held, at, all_met = np.zeros(0, np.int64), 0, True
    while at < len(alphas):
        count = int(np.count_nonzero(current))
        stretch = alphas[at : at + (_STRETCH if columns.dense or count < _GRAM_SPARSE // 2 else 1)]
        reach = strength * per_cost  # the alpha at which each would enter, if the residuals stayed as they are
        reach[held] = 0.0
        near = np.flatnonzero(reach > 0.85 * stretch[-1])
        if len(near) > (room := max(_FEWEST, count)):
            near = near[np.argpartition(-reach[near], room)[:room]]
        held = np.sort(np.concatenate([held, near]))
        own = columns.take(held)
        found, met = _solve(own, held, y, stretch, costs, tolerance, current[held])
        after = strengths(y - own.times(found))
        for alpha, row, strength in zip(stretch, found, after, strict=True):
            current[held] = row
            wanting = strength > alpha * costs.l1 + slack
            wanting[held] = False
            if wanting.any():
                break
            coefs[at, held], at, all_met = row, at + 1, all_met and met
        if alpha != stretch[0] or not wanting.any():  # only after progress, so that it cannot cycle
            held = held[current[held] != 0]
    return coefs, all_met


def _solve(
    own: Centred, held: Indices, y: Floats, alphas: Floats, costs: Costs, tolerance: float, start: Floats
) -> tuple[Floats, bool]:
    costs = Costs(costs.l1[held], costs.l2[held], costs.nonnegative)
    if len(held) <= (_GRAM_DENSE if own.dense else _GRAM_SPARSE):
        return descend(own.gram(), own.pulls(y), alphas, costs, tolerance, start)
    return descend_on_rows(own.compressed(), y, alphas, costs, tolerance, start)
