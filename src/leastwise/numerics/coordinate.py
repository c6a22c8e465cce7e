"""The one coordinate descent: b'Gb/2 - c'b + alpha * sum(l1 |b| + l2 b²/2), from a Gram matrix G."""

import math
from typing import NamedTuple

import numpy as np

from leastwise.numerics.extended import ROUNDING, Floats, Indices
from leastwise.numerics.jit import compiled_as, inner, kernel, run_kernel

MOST_SWEEPS = 20_000


class Costs(NamedTuple):
    """What each coefficient is charged, for an alpha of one."""

    l1: Floats
    l2: Floats
    nonnegative: bool = False


def descend(
    gram: Floats, cross: Floats, alphas: Floats, costs: Costs, tolerance: float, start: Floats | None = None
) -> tuple[Floats, bool]:
    """A row of coefficients for each alpha, and whether all met the optimality conditions.

    Those hold when no coefficient's subgradient, divided by the root of its diagonal entry, is beyond `tolerance`.
    A column whose diagonal entry is zero keeps a coefficient of zero.
    """
    size = len(cross)
    coefs = np.zeros((len(alphas), size))
    coefs[0] = 0.0 if start is None else start
    gram, cross, alphas, l1, l2 = (np.require(a, np.float64, ["C", "W"]) for a in (gram, cross, alphas, *costs[:2]))
    work, active = np.empty((3, size)), np.empty(size, np.int64)
    step, met = max(1, 10**7 // (size**2 + 1)), True  # return to Python often enough for Ctrl-C
    for first in range(0, len(alphas), step):
        last = min(first + step, len(alphas))
        met &= run_kernel(
            _path,
            2e-6 * len(alphas) * (size + 4) ** 2,
            gram,
            cross,
            alphas,
            l1,
            l2,
            costs.nonnegative,
            float(tolerance),
            first,
            last,
            coefs,
            work,
            active,
        )
    return coefs, met


def _subtract_each(target: Floats, by: float, source: Floats) -> None:
    for i in range(len(target)):
        target[i] -= by * source[i]


@compiled_as(_subtract_each)
def _subtract(target: Floats, by: float, source: Floats) -> None:
    target -= by * source


@inner
def _refresh(gram: Floats, cross: Floats, b: Floats, downhill: Floats) -> float:
    """downhill = c - Gb. Returns how far rounding may put it off, on the scale of the tolerance."""
    size = 0.0
    for j in range(len(b)):
        downhill[j] = cross[j]
    for j in range(len(b)):
        if b[j] != 0.0:
            _subtract(downhill, b[j], gram[j])
            size += abs(b[j]) * math.sqrt(gram[j, j])
    return 8 * ROUNDING * size


@inner
def _sweep(
    gram: Floats, alpha: float, l1: Floats, l2: Floats, nonnegative: bool, limit: float, b: Floats, downhill: Floats
) -> int:
    """Move each coefficient that violates its condition, and count them."""
    moved = 0
    for j in range(len(b)):
        if gram[j, j] > 0:
            whole, curvature = downhill[j] + gram[j, j] * b[j], gram[j, j] + alpha * l2[j]
            excess = (whole if nonnegative else abs(whole)) - alpha * l1[j]
            best = math.copysign(excess, whole) / curvature if excess > 0 else 0.0
            if ((best - b[j]) * curvature) ** 2 > limit**2 * gram[j, j] or best == 0.0 != b[j]:
                _subtract(downhill, best - b[j], gram[j])
                b[j], moved = best, moved + 1
    return moved


@inner
def _jump(
    gram: Floats, alpha: float, l1: Floats, l2: Floats, signed: bool, b: Floats, work: Floats, active: Indices
) -> bool:
    """A Newton step on the coefficients that are not zero, cut short where one would change sign; whether it was.

    Correlated columns would take descent thousands of sweeps. Where they are dependent, the step runs along the
    dependence until a coefficient reaches zero.
    """
    downhill, step, count = work[0], work[1], 0
    for j in range(len(b)):
        if b[j] != 0.0:
            active[count], step[count] = j, downhill[j] - alpha * (math.copysign(l1[j], b[j]) + l2[j] * b[j])
            count += 1
    upper = np.empty((count, count))
    for i in range(count):
        for k in range(i, count):
            upper[i, k] = gram[active[i], active[k]]
        own = upper[i, i] = upper[i, i] + alpha * l2[active[i]]
        for k in range(i):
            by = upper[k, i] / upper[k, k]
            _subtract(upper[i, i:], by, upper[k, i:])
            step[i] -= by * step[k]
        upper[i, i] = max(upper[i, i], 1e-14 * own)
    share, blocking = 1.0, -1
    for i in range(count - 1, -1, -1):
        for k in range(i + 1, count):
            step[i] -= upper[i, k] * step[k]
        step[i] /= upper[i, i]
        j = active[i]
        if (signed or alpha * l1[j] > 0) and b[j] * (b[j] + share * step[i]) < 0:
            share, blocking = -b[j] / step[i], j
    descent = curvature = 0.0
    for i in range(count):
        j = active[i]
        descent += step[i] * (downhill[j] - alpha * (math.copysign(l1[j], b[j]) + l2[j] * b[j]))
        curvature += alpha * l2[j] * step[i] ** 2
        for k in range(count):
            curvature += step[i] * gram[j, active[k]] * step[k]
    if not descent > share * curvature / 2:  # rounding has spoilt the step
        return False
    for i in range(count):
        j = active[i]
        change = -b[j] if j == blocking else share * step[i]
        _subtract(downhill, change, gram[j])
        b[j] += change
    return blocking >= 0


@kernel
def _path(
    gram: Floats,
    cross: Floats,
    alphas: Floats,
    l1: Floats,
    l2: Floats,
    nonnegative: bool,
    tolerance: float,
    first: int,
    last: int,
    coefs: Floats,
    work: Floats,
    active: Indices,
) -> bool:
    downhill, all_met = work[0], True
    for at in range(first, last):
        b, alpha = coefs[at], alphas[at]
        # The lasso's path is straight between its knots, so the last two points mostly give the next.
        ahead = (alpha - alphas[at - 1]) / (alphas[at - 1] - alphas[at - 2]) if at > 1 else 0.0
        for j in range(len(b) if at else 0):
            guess = coefs[at - 1, j] + (ahead * (coefs[at - 1, j] - coefs[at - 2, j]) if 0 < ahead < 4 else 0.0)
            b[j] = guess if guess * coefs[at - 1, j] > 0 else 0.0
        limit, fresh, since, met = tolerance + _refresh(gram, cross, b, downhill), True, 0, False
        for sweep in range(MOST_SWEEPS):
            moved = _sweep(gram, alpha, l1, l2, nonnegative, limit, b, downhill)
            met, fresh, since = fresh and not moved, not moved, since + 1
            if met:
                break
            count = 0
            for j in range(len(b)):
                count += b[j] != 0.0
            if moved and since > 2 + count * count // (8 * len(b)):  # the sweeps have now cost as much as a jump
                since, fresh = 0, True
                for _ in range(4 + sweep // 16):  # too few, and the sweeps only undo them
                    if not _jump(gram, alpha, l1, l2, nonnegative, b, work, active):
                        break
            if fresh:
                limit = tolerance + _refresh(gram, cross, b, downhill)
        all_met &= met
    return all_met
