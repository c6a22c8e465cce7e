"""The value of an expression, whatever its names stand for."""

from collections.abc import Callable
from typing import Any

import numpy as np

from leastwise.data.formula.functions import BINARY, FUNCTIONS, UNARY, operator, standard_call
from leastwise.data.formula.syntax import CONSTANTS, SPELLINGS, Node, cite
from leastwise.errors import FormulaError


def compute(node: Node, lookup: Callable[[str], Any], encode: Callable[[str], float] | None = None) -> Any:
    """Evaluate `node`, without NumPy's warnings. Logicals are 0, 1 or NaN.

    `lookup` gives each name's float or complex value, a scalar or an array. Strings are refused unless
    `encode` turns them into numbers.
    """

    def value(node: Node) -> Any:
        match node.kind:
            case "name":
                return np.asarray(lookup(node.value))
            case "number":
                return np.float64(node.value)
            case "constant":
                return np.float64(CONSTANTS[SPELLINGS[node.value]])
            case "string" if encode:
                return np.float64(encode(node.value))
            case "group":
                return value(node.args[0])
            case "unary":
                return operator(UNARY, node.value, node)(value(node.args[0]))
            case "call":
                call = standard_call(node)
                return FUNCTIONS[call.value].apply(*map(value, call.args))
            case "chain":
                result = value(node.args[0])
                for symbol, operand in zip(node.ops, node.args[1:], strict=True):
                    result = operator(BINARY, symbol, node)(result, value(operand))
                return result
        raise FormulaError(f"{cite(node)} is not a number. Put a name with spaces or symbols in backticks.")

    with np.errstate(all="ignore"):
        return value(node)
