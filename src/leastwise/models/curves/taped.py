"""The usual curve, when many are fitted in a loop: one equation of plain arithmetic, few rows, and squared error."""

from functools import lru_cache

import numpy as np

from leastwise.design.formula import Node, compute, names_in
from leastwise.models.curves.forms import Equations
from leastwise.models.curves.problem import SAMPLE, CurveProblem
from leastwise.numerics import tape
from leastwise.numerics.extended import Floats, Indices
from leastwise.numerics.jit import spares_compiler

_BINARY = {"+": tape.ADD, "-": tape.SUBTRACT, "*": tape.MULTIPLY, "/": tape.DIVIDE, "**": tape.POWER}
_UNARY = {"-": tape.NEGATE, "exp": tape.EXP, "log": tape.LOG, "sqrt": tape.SQRT}
_UNARY |= {"sin": tape.SIN, "cos": tape.COS, "tanh": tape.TANH}
_UNKNOWN = -1
_MOST_VALUES = 20 * SAMPLE  # rows times nodes


@lru_cache(maxsize=32)
def _recorded(model: Equations) -> tuple[Indices, Floats] | None:
    """The tape and its constants; None if the equation has an operation that a tape lacks."""
    steps: list[tuple[int, int, int]] = []
    constants: list[float] = []

    def added(operation: int, left: int, right: int | None = None) -> int:
        steps.append((operation, left, left if right is None else right))
        return len(steps) - 1

    def record(node: Node) -> int:
        if not names_in(node):
            constants.append(float(compute(node, float)))
            return added(tape.CONSTANT, len(constants) - 1)
        if node.kind == "name":
            place = int(node.value) - len(model.terms)
            return added(tape.INPUT, place) if place >= 0 else added(tape.PARAMETER, int(node.value))
        if node.kind == "group":
            return record(node.args[0])
        if node.kind in ("unary", "call") and len(node.args) == 1:
            return added(_UNARY.get(node.value, _UNKNOWN), record(node.args[0]))
        if node.kind != "chain":
            return added(_UNKNOWN, 0)
        last = record(node.args[0])
        for symbol, operand in zip(node.ops, node.args[1:], strict=True):
            last = added(_BINARY.get(symbol, _UNKNOWN), last, record(operand))
        return last

    record(model.sides[0])
    return None if any(step[0] == _UNKNOWN for step in steps) else (np.array(steps, np.int64), np.array(constants))


def taped_minimum(problem: CurveProblem, start: Floats) -> tuple[Floats, float, Floats, float] | None:
    """The parameters, the total, the whitening and the condition. None if the general search has to do it."""
    model, (x, y, weights) = problem.model, problem.rows
    if spares_compiler(0) or problem.bounded or len(y) > 1 or not isinstance(model, Equations):
        return None
    if not (recorded := _recorded(model)) or y.size * len(recorded[0]) > _MOST_VALUES:
        return None
    theta, whitening = start.copy(), np.zeros((len(start), len(start)))
    roots = np.ones(y.size) if weights is None else np.sqrt(weights)
    total, condition = tape.minimise_tape(*recorded, x, y[0], roots, theta, whitening)
    return (theta, total, whitening, condition) if condition < np.inf else None
