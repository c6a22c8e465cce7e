"""Evaluates expressions: on any arrays, and as a factor's numbers or levels in a block of rows."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leastwise.design.formula.factors import Factor
from leastwise.design.formula.functions import BINARY, FUNCTIONS, UNARY, operator, standard_call, typed
from leastwise.design.formula.periods import first_day
from leastwise.design.formula.scaling import is_scaling, unlearnt
from leastwise.design.formula.syntax import COMPARISONS, CONSTANTS, SPELLINGS, Node, cite
from leastwise.errors import DataError, FormulaError, excerpt
from leastwise.sources.table import Column, Kind, Levels, Schema, Table, as_levels, label_of, levels_of_numbers

TINY_STEP = 1e-100  # an imaginary one, whose square vanishes against any number


def compute(node: Node, lookup: Callable[..., Any], encode: Callable[[str], float] | None = None) -> Any:
    """Evaluate `node`, without NumPy's warnings. Logicals are 0, 1 or NaN.

    `lookup` gives each name's float or complex value, a scalar or an array. Strings are refused unless
    `encode` turns them into numbers.
    """
    with np.errstate(all="ignore"):
        return compiled(node)(lambda name, **how: np.asarray(lookup(name, **how)), encode)


@lru_cache(maxsize=256)
def compiled(node: Node) -> Callable[[Any, Any], Any]:
    """`compute` as a function of `lookup`, which gives NumPy values, and `encode`. NumPy's warnings stay on."""
    text = node.value
    match node.kind:
        case "name":
            return lambda lookup, _: lookup(text)
        case "dates":  # a column of text under as.Date()
            return lambda lookup, _: lookup(text, as_dates=True)
        case "number" | "constant":
            number = np.float64(text if node.kind == "number" else CONSTANTS[SPELLINGS[text]])
            return lambda *_: number
        case "group":
            return compiled(node.args[0])
        case "unary":
            unary, only = operator(UNARY, text, node), compiled(node.args[0])
            return lambda lookup, encode: unary(only(lookup, encode))
        case "call":
            if is_scaling(call := standard_call(node)):
                raise unlearnt(call)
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


def evaluate(factor: Factor, table: Table, schema: Schema) -> NDArray[np.float64]:
    """The numbers of `factor.node`, with logicals as 0 and 1. It may be the table's own array: do not write to it."""
    node, kind = typed(factor.node, schema)
    if kind is Kind.TEXT:
        raise DataError(f"{cite(factor.name)} holds text where numbers are needed. Use a column of numbers.")
    return _values(node, table, schema)[0]


def evaluate_slope(factor: Factor, table: Table, schema: Schema, column: str) -> NDArray[np.float64]:
    """The derivative of `evaluate` by one column. It ignores jumps, and is infinite where the tangent is upright."""
    slopes = np.imag(_values(typed(factor.node, schema)[0], table, schema, column)[0]) / TINY_STEP
    return np.where(np.abs(slopes) > TINY_STEP**-0.3, np.inf, slopes)  # as for sqrt(x) at zero


def evaluate_levels(factor: Factor, table: Table, schema: Schema) -> Levels:
    """The levels of `factor.node`."""
    node, kind = typed(factor.node, schema)
    if factor.column is not None:
        levels, coded = table.levels(factor.column), schema[factor.column].codes
        if not coded:
            return levels
        known = {label_of(code): label for label, code in coded} | {label: label for label, _ in coded}
        return as_levels(levels.codes, [known.get(text, text) for text in levels.labels])  # new rows may give codes
    values, labels = _values(node, table, schema)
    if kind not in (Kind.BOOLEAN, Kind.TEXT):
        return levels_of_numbers(values)
    codes = np.where(np.isnan(values), -1, values).astype(np.int32)
    return Levels(codes, labels if kind is Kind.TEXT else ["False", "True"])


def _codes_of(table: Table, name: str, column: Column) -> NDArray[np.float64]:
    """The numbers of a labelled variable, which new rows may give as labels or as codes."""
    (rows, texts), codes = table.levels(name), dict(column.codes)
    try:
        return np.array([*(codes[text] if text in codes else float(text) for text in texts), np.nan])[rows]
    except ValueError as error:
        raise DataError(f"Column {name!r} has text that is none of its labels ({error}). Give its code.") from None


def _values(
    node: Node, table: Table, schema: Schema, stepped: str | None = None
) -> tuple[NDArray[np.float64], list[str]]:
    """Text takes part as codes into one list of labels, so that comparing it is comparing numbers.

    The column `stepped` is given an imaginary step.
    """
    labels: dict[str, int] = {}
    columns: dict[str, NDArray[np.float64]] = {}

    def encode(text: str) -> float:
        return labels.setdefault(label_of(text), len(labels))

    def lookup(name: str, as_dates: bool = False) -> NDArray[np.float64]:
        if as_dates:
            return _first_days(table, name)
        if name not in columns:
            if schema[name].codes:
                columns[name] = _codes_of(table, name, schema[name])
            elif schema[name].kind in (Kind.TEXT, Kind.CATEGORY):
                codes, own = table.levels(name)
                columns[name] = np.array([*map(encode, own), np.nan])[codes]
            else:
                columns[name] = np.asarray(table.numbers(name), dtype=np.float64)  # products of integers overflow
        return columns[name]

    def moved(name: str, as_dates: bool = False) -> Any:
        return lookup(name, as_dates) + 1j * TINY_STEP if name == stepped else lookup(name, as_dates)

    return compute(_as_stored(node, table, schema), moved, encode), list(labels)


def _as_stored(node: Node, table: Table, schema: Schema) -> Node:
    """With numbers rounded as a float32 column is, where they are compared with one. Or no row would equal 7.4."""
    if not node.args:
        return node
    args = [_as_stored(arg, table, schema) for arg in node.args]
    if (node.kind, node.value) == ("call", "%in%") or (len(node.ops) == 1 and node.ops[0] in COMPARISONS):
        names = [arg.value for arg in args if arg.kind == "name" and schema[arg.value].kind is Kind.NUMBER]
        if any(not schema[name].codes and table.numbers(name).dtype == np.float32 for name in names):
            args = list(map(_in_float32, args))
    return node._replace(args=tuple(args))


def _in_float32(node: Node) -> Node:
    if node.kind == "unary":
        return node._replace(args=(_in_float32(node.args[0]),))
    is_small = node.kind == "number" and abs(float(node.value)) < 1e38
    return node._replace(value=repr(float(np.float32(node.value)))) if is_small else node


def _first_days(table: Table, name: str) -> NDArray[np.float64]:
    codes, labels = table.levels(name)
    days = np.array([*map(first_day, labels), None], np.float64)[codes]
    if (unread := np.isnan(days) & (codes >= 0)).any():
        row = int(unread.argmax())
        raise DataError(
            f"Column {name!r}, {table.where(row)}: as.Date() cannot read {excerpt(labels[codes[row]])}. "
            "Write it as 1960-01, Jan 1960, 1960Q1 or 1960-01-31."
        )
    return days
