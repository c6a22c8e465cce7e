"""Least squares for an arithmetic expression, wholly inside a kernel: on few rows, calls into NumPy are all the cost.

A *tape* has a row for each node of the expression, after its operands: the operation, and two places. Those of a leaf
are among the parameters, the inputs or the constants. The search is Levenberg-Marquardt, with Moré's trust region.
"""

import math

import numpy as np

from leastwise.numerics.extended import ROUNDING, Floats, Indices
from leastwise.numerics.jit import inner, kernel

PARAMETER, INPUT, CONSTANT, ADD, SUBTRACT, MULTIPLY, DIVIDE, POWER, NEGATE, EXP, LOG, SQRT, SIN, COS, TANH = range(15)

_MOST_STEPS = 100
_GOAL = 1e-9  # the Newton step that may be left, in standard errors
_WORST_CONDITION = 1e5


@inner
def _dot(a: Floats, b: Floats) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@inner
def _operate(operation: int, a: float, b: float) -> tuple[float, float, float]:
    """The value, and its derivatives by each operand."""
    if operation <= SUBTRACT:
        return (a + b, 1.0, 1.0) if operation == ADD else (a - b, 1.0, -1.0)
    if operation <= DIVIDE:
        return (a * b, b, a) if operation == MULTIPLY else (a / b, 1 / b, -a / b / b)
    if operation == POWER:
        value = a**b
        return value, b * a ** (b - 1), value * math.log(a) if value else 0.0
    if operation == NEGATE:
        return -a, -1.0, 0.0
    if operation == EXP:
        value = math.exp(a)
        return value, value, 0.0
    if operation <= SQRT:
        return (math.log(a), 1 / a, 0.0) if operation == LOG else (math.sqrt(a), 0.5 / math.sqrt(a), 0.0)
    if operation <= COS:
        return (math.sin(a), math.cos(a), 0.0) if operation == SIN else (math.cos(a), -math.sin(a), 0.0)
    return math.tanh(a), 1 / math.cosh(a) ** 2, 0.0


@inner
def _evaluate(tape: Indices, constants: Floats, x: Floats, theta: Floats, nodes: Floats) -> None:
    """Fill `nodes[:3]` with each node's values and their derivatives by its operands."""
    for k in range(len(tape)):
        operation, left, right = tape[k, 0], tape[k, 1], tape[k, 2]
        for i in range(nodes.shape[2]):
            if operation == INPUT:
                nodes[0, k, i] = x[left, i]
            elif operation <= CONSTANT:
                nodes[0, k, i] = theta[left] if operation == PARAMETER else constants[left]
            else:
                nodes[0, k, i], nodes[1, k, i], nodes[2, k, i] = _operate(
                    operation, nodes[0, left, i], nodes[0, right, i]
                )


@inner
def _differentiate(tape: Indices, nodes: Floats, roots: Floats, slopes: Floats) -> None:
    """The chain rule, from the last node back: `nodes[3]` is the weighted curve's derivative by each node."""
    slopes.fill(0.0)
    for i in range(len(roots)):
        nodes[3, -1, i] = roots[i]
    for k in range(len(tape) - 1, -1, -1):
        operation, left, right = tape[k, 0], tape[k, 1], tape[k, 2]
        for i in range(len(roots)):
            if operation == PARAMETER:
                slopes[left, i] += nodes[3, k, i]
            elif operation > CONSTANT:  # a lone operand is both the left and the right one
                nodes[3, right, i] = nodes[3, k, i] * nodes[2, k, i]
                nodes[3, left, i] = nodes[3, k, i] * nodes[1, k, i]


@inner
def _triangulate(columns: Floats, upper: Floats) -> None:
    """The R of a QR factorisation, by modified Gram-Schmidt. It uses up the columns."""
    for j in range(len(columns)):
        upper[j, j] = math.sqrt(_dot(columns[j], columns[j]))
        for k in range(j + 1, len(columns)):
            upper[j, k] = _dot(columns[j], columns[k]) / upper[j, j]
            by = upper[j, k] / upper[j, j]
            for i in range(columns.shape[1]):
                columns[k, i] -= by * columns[j, i]


@inner
def _invert(upper: Floats, inverse: Floats) -> None:
    for k in range(len(inverse)):
        for j in range(k, -1, -1):
            total = 1.0 if j == k else 0.0
            for i in range(j + 1, k + 1):
                total -= upper[j, i] * inverse[i, k]
            inverse[j, k] = total / upper[j, j]


@inner
def _damped_step(upper: Floats, scale: Floats, damping: float, step: Floats) -> tuple[float, float]:
    """Minimise |R step - r|² + damping |scale step|². Returns the scaled length, and how fast damping shortens it."""
    size = len(step)
    columns, damped, inverse = np.zeros((size + 1, 2 * size)), np.zeros(upper.shape), np.zeros((size, size))
    for j in range(size):
        columns[j, size + j] = math.sqrt(damping) * scale[j]
        for k in range(j, size + 1):
            columns[k, j] = upper[j, k]
    _triangulate(columns, damped)
    _invert(damped, inverse)
    length = rate = 0.0
    for j in range(size):
        step[j] = 0.0
        for k in range(j, size):
            step[j] += inverse[j, k] * damped[k, size]
        length += (scale[j] * step[j]) ** 2
    for k in range(size):
        along = 0.0
        for j in range(k + 1):
            along += inverse[j, k] * scale[j] ** 2 * step[j]
        rate += along**2 / length
    return math.sqrt(length), rate


@inner
def _step_within(upper: Floats, scale: Floats, radius: float, step: Floats) -> tuple[float, float, float]:
    """The best step of about that scaled length at most. Returns |R step|², the damping and the length."""
    damping = moved = promised = 0.0
    for _ in range(12):  # Newton's method on the reciprocal of the length
        moved, rate = _damped_step(upper, scale, damping, step)
        if moved <= 1.1 * radius:
            break
        damping += (moved - radius) / radius / rate
    for j in range(len(step)):
        promised += _dot(upper[j, : len(step)], step) ** 2
    return promised, damping, moved


@inner
def _judge(
    total: float, reached: float, promised: float, damping: float, moved: float, radius: float
) -> tuple[bool, float]:
    """Whether to take a step, and the next radius, by how much of the promised gain it brought."""
    if not reached < 100 * total:
        return False, 0.1 * min(radius, 10 * moved)
    gain, slope = total - reached, promised + damping * moved**2
    if promised < 1e-9 * total and gain > -1e-9 * total:  # too near for the totals to tell
        return True, max(radius, 2 * moved)
    ratio = gain / (slope + damping * moved**2)
    if ratio <= 0.25:
        return ratio >= 1e-4, max(slope / (2 * slope - min(gain, 0.0)), 0.1) * min(radius, 10 * moved)
    return True, 2 * moved if ratio >= 0.75 or damping == 0 else radius


@kernel
def minimise_tape(
    tape: Indices, constants: Floats, x: Floats, y: Floats, roots: Floats, theta: Floats, whitening: Floats
) -> tuple[float, float]:
    """Move `theta` to the minimum, and fill `whitening` with the inverse of R there. `roots` are the weights' roots.

    Returns the sum of squares and a bound on the condition number. That is infinite unless the minimum was reached, and
    every parameter clearly matters there.
    """
    size, length = len(theta), len(y)
    nodes, columns = np.zeros((4, len(tape), length)), np.zeros((size + 1, length))
    upper = np.zeros((size + 1, size + 1))
    scale, norms, step, trial = np.zeros(size), np.zeros(size), np.zeros(size), np.zeros(size)
    total, radius, damping, moved, promised, targets = math.inf, 0.0, 0.0, 0.0, 0.0, 0.0
    for i in range(length):
        targets += (roots[i] * y[i]) ** 2
    for turn in range(_MOST_STEPS):
        for j in range(size):
            trial[j] = theta[j] + step[j]
        _evaluate(tape, constants, x, trial, nodes)
        reached = 0.0
        for i in range(length):
            reached += (roots[i] * (y[i] - nodes[0, -1, i])) ** 2
        accepted = True
        if turn:
            accepted, radius = _judge(total, reached, promised, damping, moved, radius)
        if accepted:
            total = reached
            _differentiate(tape, nodes, roots, columns)
            for i in range(length):
                columns[size, i] = roots[i] * (y[i] - nodes[0, -1, i])
            reach, least, left, condition = 0.0, math.inf, 0.0, 0.0
            for j in range(size):
                theta[j], norms[j] = trial[j], math.sqrt(_dot(columns[j], columns[j]))
                scale[j], reach = max(scale[j], norms[j]), math.hypot(reach, norms[j] * theta[j])
                least = min(least, norms[j] * abs(theta[j]))
            _triangulate(columns, upper)
            _invert(upper, whitening)
            for j in range(size):
                left += upper[j, size] ** 2
                condition += size * norms[j] ** 2 * _dot(whitening[j], whitening[j])
            if not (condition < 1e24 and 1e-200 < total < 1e200):
                break
            if math.sqrt(left) - 16 * ROUNDING * (reach + math.sqrt(targets)) <= _GOAL * math.sqrt(total / length):
                clear = condition < _WORST_CONDITION**2 and least > 1e-7 * max(reach, math.sqrt(total))
                return total, math.sqrt(condition) if clear else math.inf
            if not turn:
                radius = 100 * reach if reach else 100.0
        promised, damping, moved = _step_within(upper, scale, radius, step)
        if not turn:
            radius = min(radius, moved)
    return total, math.inf
