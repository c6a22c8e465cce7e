"""The expression tree, and its canonical text."""

import math
import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from leastwise.errors import excerpt

# Nearly all of Unicode, since `\w` would cut a name at a combining accent.
LETTER = r"(?:[A-Za-z0-9_.]|[^\x00-\x7f\s])"
NAME = re.compile(rf"(?!\.?[0-9]){LETTER}+")
ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "\\": "\\"}
COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")

# Each spelling of a constant, and the canonical one. `np.pi` keeps its meaning beside a column called `pi`.
SPELLINGS = {
    spelling: words.split()[0]
    for words in ("True TRUE true", "False FALSE false", "np.pi pi", "NA NaN np.nan", "Inf np.inf")
    for spelling in words.split()
}
CONSTANTS = {"True": 1.0, "False": 0.0, "np.pi": math.pi, "NA": math.nan, "Inf": math.inf}

_TIGHT = ("*", "/", "**", ":")
_ESCAPING = {mark: str.maketrans({mark: "\\" + mark} | {v: "\\" + k for k, v in ESCAPES.items()}) for mark in '`"'}


class Node(NamedTuple):
    """An expression.

    `value` is the text of a name, number, string or constant, a unary operator, or the name of a function or
    keyword. A group is a pair of parentheses. A chain is `args[0] ops[0] args[1] ops[1] ...`, with operators of one
    precedence applied from the left: it is flat, so that a sum of thousands of terms is not thousands deep.
    """

    kind: Literal["name", "number", "string", "constant", "dot", "group", "unary", "chain", "call", "keyword"]
    value: str = ""
    args: tuple["Node", ...] = ()
    ops: tuple[str, ...] = ()


def number(value: float) -> Node:
    return Node("number", repr(value).removesuffix(".0"))


def ungroup(node: Node) -> Node:
    while node.kind == "group":
        node = node.args[0]
    return node


def layers(node: Node) -> Iterator[list[Node]]:
    """The nodes at each depth, found without recursion."""
    layer = [node]
    while layer:
        yield layer
        layer = [child for parent in layer for child in parent.args]


def names_in(node: Node) -> tuple[str, ...]:
    """The distinct names that an expression reads, from left to right."""
    if node.kind == "name":
        return (node.value,)
    return tuple(dict.fromkeys(name for child in node.args for name in names_in(child)))


def quote(name: str) -> str:
    """A name as a formula must spell it."""
    return name if NAME.fullmatch(name) and name != "." and name not in SPELLINGS else _enclose(name, "`")


def _enclose(text: str, mark: str) -> str:
    return mark + text.translate(_ESCAPING[mark]) + mark


def render(node: Node, *, shown: bool = False) -> str:
    """Text that parses back to the same tree or, if `shown`, the plainer text of a term's name."""
    parts = [render(child, shown=shown) for child in node.args]
    match node.kind:
        case "name":
            return quote(node.value)
        case "string":
            return _enclose(node.value, '"')
        case "constant" if shown:
            return node.value.removeprefix("np.")
        case "group" | "call":
            return f"{node.value}({', '.join(parts)})"
        case "keyword":
            return f"{quote(node.value)}={parts[0]}"
        case "chain":
            joints = (op if op in _TIGHT else f" {op} " for op in node.ops)
            return parts[0] + "".join(joint + part for joint, part in zip(joints, parts[1:], strict=True))
    return node.value + "".join(parts)


def cite(part: Node | str) -> str:
    """A part of a formula, as a message shows it."""
    return excerpt(part if isinstance(part, str) else render(part, shown=True))
