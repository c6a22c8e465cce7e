"""The functions and operators of formulas, and the kinds of value that each takes and gives."""

import difflib
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from leastwise.design.formula.periods import first_day
from leastwise.design.formula.scaling import SCALINGS, arithmetic, is_scaling, scaling_call
from leastwise.design.formula.sets import is_membership, members, subject_of
from leastwise.design.formula.syntax import COMPARISONS, Node, cite, number, ungroup
from leastwise.errors import DataError, FormulaError, listing
from leastwise.sources.table import Column, Kind, Schema, label_of

Operation = Callable[..., Any]
_TRIGONOMETRIC = ("sin", "cos", "tan", "sinh", "cosh", "tanh")
_PLAIN = ("log2", "log10", "log1p", "exp", "expm1", "sqrt", "square", *_TRIGONOMETRIC)
Typed = tuple[Node, Kind]
_UNITS = {Kind.DATE: 86400, Kind.DATETIME: 1, Kind.DURATION: 1}  # in seconds
_MISSING = Node("constant", "NA")


def _stepwise(function: Operation) -> Operation:
    """A function that is constant between jumps, and so ignores a complex step."""
    return lambda *args: function(*map(np.real, args))


def _comparison(test: Operation) -> Operation:
    return _stepwise(lambda a, b: np.where(np.isnan(a) | np.isnan(b), np.nan, test(a, b)))


def _ifelse(test: Any, yes: Any, no: Any) -> Any:
    return np.where(np.isnan(test), np.nan, np.where(np.real(test) != 0, yes, no))


def _not(a: Any) -> Any:
    return _ifelse(a, 0.0, 1.0)


def _and(a: Any, b: Any) -> Any:
    a, b = _ifelse(a, 1.0, 0.0), _ifelse(b, 1.0, 0.0)
    return np.where((a == 0) | (b == 0), 0.0, a * b)  # as in R, false and missing is false


@_stepwise
def _floor_divide(a: Any, b: Any) -> Any:
    return np.where(np.isinf(a), a / b, np.floor_divide(a, b))  # NumPy would pass an infinity off as missing


def _remainder(a: Any, b: Any) -> Any:
    return a - _floor_divide(a, b) * b if np.iscomplexobj(a) or np.iscomplexobj(b) else np.mod(a, b)


def _abs(x: Any) -> Any:
    return x * np.sign(x.real) if np.iscomplexobj(x) else np.abs(x)


def _atan2(y: Any, x: Any) -> Any:
    angle = np.arctan2(y.real, x.real)
    if np.iscomplexobj(x) or np.iscomplexobj(y):
        return angle + 1j * (x.real * y.imag - y.real * x.imag) / (x.real**2 + y.real**2)
    return angle


def _log(x: Any, base: Any = None) -> Any:
    if base is None:
        return np.log(x)
    if np.ndim(base) == 0 and base in (2, 10):  # the quotient would make log(1000, 10) less than 3
        return np.log2(x) if base == 2 else np.log10(x)
    return np.log(x) / np.log(base)


def _round(x: Any, digits: Any = 0.0) -> Any:
    """The nearer candidate, else the even one, as in R. `np.round` takes 0.15, which is stored as less, up to 0.2."""
    scale = 10.0 ** np.maximum(np.floor(digits + 0.5), -308)
    steps = np.floor(x * scale)
    down, up = steps / scale, np.ceil(x * scale) / scale
    nearer = np.where((x - down < up - x) | ((x - down == up - x) & (steps % 2 == 0)), down, up)
    return np.where((np.abs(steps) >= 2.0**52) | np.isinf(scale), x, nearer)


@_stepwise
def _among(x: Any, *values: Any) -> Any:
    """As in R, the answer is never missing: a gap is among the values only if NA is."""
    return (np.isin(x, values) | (np.isnan(x) & np.isnan(values).any())).astype(np.float64)


def _misplaced_date(_: Any) -> Any:
    raise FormulaError("as.Date() cannot be used here. Compute it as a column first.")


UNARY: dict[str, Operation] = {"+": np.positive, "-": np.negative, "!": _not}
BINARY: dict[str, Operation] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "**": np.power,
    "%%": _remainder,
    "%/%": _floor_divide,
    "==": _comparison(np.equal),
    "!=": _comparison(np.not_equal),
    "<": _comparison(np.less),
    "<=": _comparison(np.less_equal),
    ">": _comparison(np.greater),
    ">=": _comparison(np.greater_equal),
    "&": _and,
    "|": lambda a, b: _not(_and(_not(a), _not(b))),
}


class Function(NamedTuple):
    apply: Operation
    parameters: tuple[str, ...] = ("x",)  # empty for any number of them
    required: int = 1


FUNCTIONS = {
    **{name: Function(getattr(np, name)) for name in _PLAIN},
    **{f"a{name}": Function(getattr(np, f"arc{name}")) for name in _TRIGONOMETRIC},
    **{name: Function(_stepwise(getattr(np, name))) for name in ("sign", "floor", "trunc")},
    "ceiling": Function(_stepwise(np.ceil)),
    "I": Function(lambda x: x),
    "as.numeric": Function(lambda x: x),
    "as.Date": Function(_misplaced_date),  # `typed` puts the conversion in its place
    "abs": Function(_abs),
    "log": Function(_log, ("x", "base")),
    "round": Function(_stepwise(_round), ("x", "digits")),
    "atan2": Function(_atan2, ("y", "x"), 2),
    "power": Function(np.power, ("x", "y"), 2),
    "ifelse": Function(_ifelse, ("test", "yes", "no"), 3),
    "pmin": Function(lambda *args: reduce(np.minimum, args), ()),
    "pmax": Function(lambda *args: reduce(np.maximum, args), ()),
    "%in%": Function(_among, ()),  # `typed` makes this call of the operator
}
_ALIASES = {
    **{f"arc{name}": f"a{name}" for name in (*_TRIGONOMETRIC, "tan2")},
    **dict.fromkeys(("absolute", "fabs"), "abs"),
    **dict.fromkeys(("around", "rint"), "round"),
    "ceil": "ceiling",
    "pow": "power",
    "where": "ifelse",
    "minimum": "pmin",
    "maximum": "pmax",
    "as.double": "as.numeric",
    "centre": "center",
}

_REMEDIES = {
    name: remedy
    for names, remedy in {
        "offset": "An offset stands alone on the right side, as in y ~ x + offset(z).",
        "C factor as.factor relevel poly bs ns": "It must be a whole term, not part of an expression.",
        "cbind": "It can only be the whole left side, as in cbind(y1, y2) ~ x.",
        "min max": "For the smaller or larger value in each row, use pmin() or pmax().",
        "mean median sd std var sum standardize": "It needs the whole column. Use center(x) or scale(x), "
        "or write in the numbers.",
        "cr rcs s te lo": "For a smooth curve, use ns(x, df=4), bs() or poly().",
        "c": 'It lists knots, or the values after %in%, as in g %in% c("a", "b").',
        "logit qlogis": "Write log(p/(1 - p)).",
        "cut": "Use comparisons, such as I(x > 10), or C(floor(x/10)).",
        "interaction": "Write a:b.",
        "as.character ordered": "Use C() to treat a column as levels.",
        "as.integer int": "Use as.numeric() or trunc().",
        "ln": "The natural logarithm is log().",
        "Q": "Put the column's name in backticks.",
    }.items()
    for name in names.split()
}


def bind(call: Node, parameters: Sequence[str], required: int) -> dict[str, Node]:
    """A call's arguments by parameter, in the parameters' order. As in R, keywords are placed first."""
    usage = f"{call.value}() takes {listing(parameters)}."
    given: dict[str, Node] = {}
    for arg in call.args:
        if arg.kind == "keyword":
            if arg.value not in parameters or arg.value in given:
                advice = "To compare, write ==." if call.value in ("I", "ifelse") else usage
                raise FormulaError(f"The argument {cite(arg.value)} in {cite(call)} is unknown or repeated. {advice}")
            given[arg.value] = arg.args[0]
    if len(call.args) > len(parameters):
        raise FormulaError(f"{cite(call)} has too many arguments. {usage}")
    free = [name for name in parameters if name not in given]
    given.update(zip(free, (arg for arg in call.args if arg.kind != "keyword"), strict=False))
    if lacking := [name for name in parameters[:required] if name not in given]:
        raise FormulaError(f"{cite(call)} lacks the argument {listing(lacking)}. {usage}")
    return {name: given[name] for name in parameters if name in given}


def standard_call(call: Node) -> Node:
    """A call under its name in `FUNCTIONS`, with its arguments by position."""
    name = call.value.removeprefix("np.").removeprefix("numpy.")
    name = _ALIASES.get(name, name)
    if name in SCALINGS:
        return scaling_call(name, bind(call, SCALINGS[name], 1))
    if name not in FUNCTIONS:
        usual = f"Did you mean {meant}()?" if (meant := _misspelt(name)) else "Compute it as a column first."
        raise FormulaError(
            f"The function {cite(call.value)} is not supported in {cite(call)}. {_REMEDIES.get(name, usual)}"
        )
    _, parameters, required = FUNCTIONS[name]
    if parameters:
        return Node("call", name, tuple(bind(call, parameters, required).values()))
    if not call.args or any(arg.kind == "keyword" for arg in call.args):
        raise FormulaError(f"{cite(call)} needs one or more values and no keywords, as in {name}(x, 0).")
    return Node("call", name, call.args)


def _misspelt(name: str) -> str | None:
    """The function that differs from `name` only in case, in the order of its letters, or by a fifth of them."""
    names = (*FUNCTIONS, *SCALINGS, "C", "factor", "as.factor", "relevel", "poly", "bs", "ns", "offset", "cbind")
    known, wanted = {own.lower(): own for own in names}, name[:100].lower()
    shuffled = [own for own in known if own[0] == wanted[:1] and sorted(own) == sorted(wanted)]
    close = shuffled or difflib.get_close_matches(wanted, known, 1, 0.8)
    return known[close[0]] if close else None


def operator(table: dict[str, Operation], symbol: str, node: Node) -> Operation:
    """The operation for a symbol that the grammar knows, unless it has no meaning in arithmetic."""
    if symbol not in table:
        remedy = {":": "Multiply with *.", "%in%": 'Write g %in% c("a", "b").', "=": "To compare, write ==."}
        advice = remedy.get(symbol, "It belongs between the target and the terms.")
        raise FormulaError(f"{symbol!r} cannot be used inside the expression {cite(node)}. {advice}")
    return table[symbol]


def usable(column: Column) -> Column:
    if column.kind is Kind.UNUSABLE:
        raise DataError(column.problem)
    return column


def typed(node: Node, schema: Schema) -> Typed:
    """A resolved expression with its dates turned into numbers, and its kind. A category counts as text."""
    if node.kind == "name":
        if node.value not in schema:
            raise DataError(f"The data has no column {cite(node.value)}. Add it, under that name.")
        kind = usable(schema[node.value]).kind
        if schema[node.value].codes:  # in an expression, a labelled variable is its codes
            return node, Kind.NUMBER
        return node, Kind.TEXT if kind is Kind.CATEGORY else kind
    if node.kind == "dot":
        raise FormulaError(
            "'.' stands for whole terms, so it cannot be in an expression or a target. Name the columns."
        )
    if node.kind == "string":
        return node, Kind.TEXT
    if node.kind in ("number", "constant"):
        return node, Kind.BOOLEAN if node.value in ("True", "False") else Kind.NUMBER
    if is_membership(node):
        return _membership(node, schema), Kind.BOOLEAN
    if is_scaling(node):
        require_numbers(node, [subject := typed(node.args[0], schema)])
        return arithmetic(node, subject[0], schema), Kind.NUMBER
    parts = [typed(child, schema) for child in node.args]
    if node.kind == "group" or node.value == "I":
        return parts[0]
    if node.kind == "call" and node.value == "as.Date":
        return _as_date(node, *parts[0]), Kind.DATE
    if node.kind == "unary":
        operator(UNARY, node.value, node)
    for symbol in node.ops:
        operator(BINARY, symbol, node)
    if node.ops and node.ops[0] in COMPARISONS:
        left, right = parts
        parts, kind = _compared(node, _coded(left, right, schema), _coded(right, left, schema)), Kind.BOOLEAN
    elif node.value == "ifelse":
        require_numbers(node, parts[:1])
        kind = _shared_kind(node, parts[1:])
    else:
        require_numbers(node, parts)
        kind = _arithmetic_kind(node, parts)
    return node._replace(args=tuple(child for child, _ in parts)), kind


def _membership(node: Node, schema: Schema) -> Node:
    """Each value is read as it would be after ==."""
    subject, values = typed(subject_of(node), schema), []
    for member in members(node):
        value = _coded(typed(member, schema), subject, schema)
        values.append(member if member == _MISSING else _compared(node, subject, value)[1][0])
    return Node("call", "%in%", (subject[0], *values))


def _as_date(call: Node, value: Node, kind: Kind) -> Node:
    if kind is Kind.DATE:
        return value
    if kind is Kind.DATETIME:
        return Node("chain", "", (value, number(_UNITS[Kind.DATE])), ("%/%",))
    if kind is Kind.TEXT and value.kind == "name":
        return Node("dates", value.value)
    if value.kind == "string" and (day := first_day(value.value)) is not None:
        return number(day)
    raise FormulaError(f"{cite(call)} needs a column of datetimes, or of text such as 1960-01, 1960Q1 or 1960-01-31.")


def require_numbers(whole: Node, parts: list[Typed]) -> None:
    for part, kind in parts:
        if kind is not Kind.TEXT:
            continue
        if part.kind == "name":
            raise FormulaError(
                f"Column {cite(part.value)} holds text, but {cite(whole)} needs numbers. "
                "Use it as a term by itself, or compare it with a level by ==."
            )
        raise FormulaError(f"{cite(part)} is text, but {cite(whole)} needs numbers. Quote a column with backticks.")


def _arithmetic_kind(node: Node, parts: list[Typed]) -> Kind:
    symbol = node.ops[0] if node.ops else node.value
    if symbol in ("!", "&", "|"):
        return Kind.BOOLEAN
    if symbol in ("pmin", "pmax"):
        kind = _shared_kind(node, parts)
        return Kind.NUMBER if kind is Kind.BOOLEAN else kind
    if symbol not in ("+", "-"):
        return Kind.NUMBER
    _require_one_unit(node, parts)
    signs = ("+", *node.ops) if node.ops else (symbol,)
    for instant in (Kind.DATE, Kind.DATETIME):  # a date plus days is a date; the gap between two dates is not
        if sum(1 if sign == "+" else -1 for sign, (_, kind) in zip(signs, parts, strict=True) if kind is instant) == 1:
            return instant
    return Kind.NUMBER


def _require_one_unit(whole: Node, parts: list[Typed]) -> None:
    if len({_UNITS[kind] for _, kind in parts if kind in _UNITS}) > 1:
        raise FormulaError(
            f"{cite(whole)} mixes a date, counted in days, with a time, counted in seconds. Multiply the date by 86400."
        )


def _shared_kind(whole: Node, parts: list[Typed]) -> Kind:
    """The kind of a value that may come from any of `parts`."""
    kinds = {kind for part, kind in parts if part != _MISSING}
    if len(kinds) == 1:
        return kinds.pop()
    require_numbers(whole, parts)
    _require_one_unit(whole, parts)
    return Kind.NUMBER


def _coded(part: Typed, other: Typed, schema: Schema) -> Typed:
    """A label that is compared with a labelled variable, as its code."""
    node, name = part[0], other[0].value
    if node.kind != "string" or other[0].kind != "name" or not (codes := dict(schema[name].codes)):
        return part
    if (label := label_of(node.value)) not in codes:
        raise FormulaError(f"{cite(name)} has no label {cite(label)}. Choose from {listing(codes)}.")
    return number(codes[label]), Kind.NUMBER


def _compared(whole: Node, left: Typed, right: Typed) -> list[Typed]:
    parts = [_converted(left, right[1]), _converted(right, left[1])]
    texts = sum(kind is Kind.TEXT for _, kind in parts)
    if texts == 1:
        raise FormulaError(
            f"{cite(whole)} compares text with a number. Write numbers, True and False without quotes, "
            "and quote a column with backticks."
        )
    if texts and whole.ops[-1] not in ("==", "!=", "%in%"):
        raise FormulaError(f"{cite(whole)} puts text in order. Text can be compared only by == and !=.")
    _require_one_unit(whole, parts)
    return parts


def _converted(part: Typed, other: Kind) -> Typed:
    """A literal, as the kind of value that it is compared with."""
    node = part[0]
    if node.kind == "string" and other in (Kind.DATE, Kind.DATETIME):
        try:
            moment = datetime.fromisoformat(node.value.strip())
        except ValueError:
            raise FormulaError(f'{cite(node.value)} is not a date. Write "2024-01-31" or "2024-01-31 14:30".') from None
        return number(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() / _UNITS[other]), other
    if other is Kind.TEXT and node.kind != "string" and (label := literal_label(node)) is not None:
        return Node("string", label), other
    return part


def literal_label(node: Node) -> str | None:
    """The level that a string, a number or a logical constant names."""
    node = ungroup(node)
    if node.kind == "unary" and node.value == "-" and node.args[0].kind == "number":
        return label_of(-float(node.args[0].value))
    if node.kind == "number":
        return label_of(float(node.value))
    if node.kind == "string":
        return label_of(node.value)
    return node.value.title() if node.kind == "constant" and node.value.lower() in ("true", "false") else None
