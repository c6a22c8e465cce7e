"""The value of an expression, whatever its names stand for."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from leastwise.design.formula.functions import BINARY, FUNCTIONS, UNARY, operator, standard_call
from leastwise.design.formula.syntax import CONSTANTS, SPELLINGS, Node, cite
from leastwise.errors import FormulaError


def compute(node: Node, lookup: Callable[[str], Any], encode: Callable[[str], float] | None = None) -> Any:
    """Evaluate `node`, without NumPy's warnings. Logicals are 0, 1 or NaN.

    `lookup` gives each name's float or complex value, a scalar or an array. Strings are refused unless
    `encode` turns them into numbers.
    """
    with np.errstate(all="ignore"):
        return compiled(node)(lambda name: np.asarray(lookup(name)), encode)


@lru_cache(maxsize=256)
def compiled(node: Node) -> Callable[[Any, Any], Any]:
    """`compute` as a function of `lookup`, which gives NumPy values, and `encode`. NumPy's warnings stay on."""
    text = node.value
    match node.kind:
        case "name":
            return lambda lookup, _: lookup(text)
        case "number" | "constant":
            number = np.float64(text if node.kind == "number" else CONSTANTS[SPELLINGS[text]])
            return lambda *_: number
        case "group":
            return compiled(node.args[0])
        case "unary":
            unary, only = operator(UNARY, text, node), compiled(node.args[0])
            return lambda lookup, encode: unary(only(lookup, encode))
        case "call":
            call = standard_call(node)
            function, args = FUNCTIONS[call.value].apply, list(map(compiled, call.args))
            return lambda lookup, encode: function(*[arg(lookup, encode) for arg in args])
        case "chain":
            first, *others = map(compiled, node.args)
            steps = [(operator(BINARY, symbol, node), other) for symbol, other in zip(node.ops, others, strict=True)]

            def chain(lookup: Any, encode: Any) -> Any:
                result = first(lookup, encode)
                for binary, operand in steps:
                    result = binary(result, operand(lookup, encode))
                return result

            return chain

    def other(_: Any, encode: Any) -> Any:
        if node.kind == "string" and encode:
            return np.float64(encode(text))
        raise FormulaError(f"{cite(node)} is not a number. Put a name with spaces or symbols in backticks.")

    return other
