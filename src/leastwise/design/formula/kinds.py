"""What kind of value an expression has, and whether its parts go together."""

from datetime import UTC, datetime

from leastwise.design.formula.functions import BINARY, UNARY, operator
from leastwise.design.formula.syntax import COMPARISONS, Node, cite, number, ungroup
from leastwise.errors import DataError, FormulaError
from leastwise.sources.table import Column, Kind, Schema, label_of

Typed = tuple[Node, Kind]

_UNITS = {Kind.DATE: 86400, Kind.DATETIME: 1, Kind.DURATION: 1}  # in seconds
_MISSING = Node("constant", "NA")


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
        return node, Kind.TEXT if kind is Kind.CATEGORY else kind
    if node.kind == "dot":
        raise FormulaError(
            "'.' stands for whole terms, so it cannot be in an expression or a target. Name the columns."
        )
    if node.kind == "string":
        return node, Kind.TEXT
    if node.kind in ("number", "constant"):
        return node, Kind.BOOLEAN if node.value in ("True", "False") else Kind.NUMBER
    parts = [typed(child, schema) for child in node.args]
    if node.kind == "group" or node.value == "I":
        return parts[0]
    if node.kind == "unary":
        operator(UNARY, node.value, node)
    for symbol in node.ops:
        operator(BINARY, symbol, node)
    if node.ops and node.ops[0] in COMPARISONS:
        parts, kind = _compared(node, *parts), Kind.BOOLEAN
    elif node.value == "ifelse":
        require_numbers(node, parts[:1])
        kind = _shared_kind(node, parts[1:])
    else:
        require_numbers(node, parts)
        kind = _arithmetic_kind(node, parts)
    return node._replace(args=tuple(child for child, _ in parts)), kind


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


def _compared(whole: Node, left: Typed, right: Typed) -> list[Typed]:
    parts = [_converted(left, right[1]), _converted(right, left[1])]
    texts = sum(kind is Kind.TEXT for _, kind in parts)
    if texts == 1:
        raise FormulaError(
            f"{cite(whole)} compares text with a number. Write numbers, True and False without quotes, "
            "and quote a column with backticks."
        )
    if texts and whole.ops[0] not in ("==", "!="):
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
