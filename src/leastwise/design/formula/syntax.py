"""The syntax tree of a formula: reading it from text, and writing it out again."""

import math
import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from leastwise.errors import FormulaError, LimitError, excerpt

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
MAX_LENGTH = 1_000_000
MAX_DEPTH = 100
_LEVELS = (("=",), ("~",), ("|",), ("&",), (), COMPARISONS, ("+", "-"), ("*", "/"), ("%%", "%/%", "%in%"), (":",))
_INFIX = {op: level for level, ops in enumerate(_LEVELS, 1) for op in ops} | {"**": 12}
_PREFIX = {"~": 2, "!": 5, "+": 11, "-": 11}
_UNCHAINED = {"=", "~", *COMPARISONS}
_TOKEN = re.compile(
    r"(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?L?)"
    rf"|(?P<word>{NAME.pattern})"
    r"""|(?P<quoted>`(?:[^`\\]|\\.)*+`|"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+')"""
    r"|(?P<symbol>%[a-z/*]{0,8}%|\*\*|[=!<>]=|<-|&&|\|\||//|\S)",
    re.DOTALL,
)
_REMEDIES = {
    "%": "Write %% for a remainder.",
    "//": "Write %/% for whole division.",
    "&&": "Write &.",
    "||": "Write |.",
    "<-": "Write '< -' to compare with a negative number.",
    "in": 'Write g %in% c("a", "b").',
    "[": 'List values with c(), as in g %in% c("a", "b"), and put a name with symbols in backticks.',
    "$": "Name the column alone.",
    ")": "Check the parentheses, and that each operator has its operands.",
    ",": "Join terms with +.",
    **dict.fromkeys("`'\"", "This quote is never closed."),
}


class Node(NamedTuple):
    """An expression.

    `value` is the text of a name, number, string or constant, a unary operator, or the name of a function or
    keyword. A group is a pair of parentheses. A chain is `args[0] ops[0] args[1] ops[1] ...`, with operators of one
    precedence applied from the left: it is flat, so that a sum of thousands of terms is not thousands deep.
    "dates" is a column of text that `as.Date` converts; the parser never makes one.
    """

    kind: Literal["name", "number", "string", "constant", "dot", "group", "unary", "chain", "call", "keyword", "dates"]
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


class _Token(NamedTuple):
    kind: str
    text: str
    start: int


def parse_expression(text: str) -> Node:
    """The tree of an expression, an equation or a formula."""
    if not isinstance(text, str):
        raise FormulaError(f"A formula must be text, such as 'y ~ x', not {type(text).__name__}.")
    if len(text) > MAX_LENGTH:
        raise LimitError(f"The formula has {len(text):,} characters; the limit is {MAX_LENGTH:,}. Use '.' for columns.")
    if not text.strip():
        raise FormulaError("The formula is empty. Write one such as 'y ~ x'.")
    parser = _Parser(text)
    node = parser.expression(0, 1)
    parser.expect("")
    # Left operands deepen the tree without deepening the parser's own recursion.
    _check_depth(sum(1 for _ in layers(node)))
    return node


def _check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise LimitError(f"The formula is nested more than {MAX_DEPTH} deep. Compute part of it as a column first.")


class _Parser:
    def __init__(self, text: str) -> None:
        self.text = text
        self.matches = _TOKEN.finditer(text)
        self.next = self._scan()

    def _scan(self) -> _Token:
        if found := next(self.matches, None):
            return _Token(found.lastgroup or "", "**" if found[0] == "^" else found[0], found.start())
        return _Token("end", "", len(self.text))

    def take(self) -> _Token:
        token, self.next = self.next, self._scan()
        return token

    def expect(self, text: str) -> None:
        if self.next.text != text:
            raise self.unexpected(self.next, "A ')' is missing.")
        self.take()

    def unexpected(self, token: _Token, at_end: str) -> FormulaError:
        if token.kind == "end":
            return FormulaError(f"The formula {cite(self.text)} ends too soon. {at_end}")
        if token.text in _INFIX:
            return self.error(token, "An operand is missing before it.")
        usual = "Check for a missing operator, and put a name with spaces or symbols in backticks."
        return self.error(token, _REMEDIES.get(token.text, usual))

    def error(self, token: _Token, remedy: str) -> FormulaError:
        return FormulaError(
            f"Cannot read {cite(token.text)} at character {token.start + 1} of {cite(self.text)}. {remedy}"
        )

    def expression(self, floor: int, depth: int) -> Node:
        """The longest expression whose operators bind more tightly than `floor`."""
        _check_depth(depth)
        node = self.operand(depth)
        while (level := _INFIX.get(self.next.text, 0)) > floor:
            args, ops = [node], list[str]()
            while _INFIX.get(self.next.text) == level:
                token = self.take()
                instruments = ops == ["~"] and "|" in args[-1].ops  # as in y ~ x | price ~ cost
                if ops and token.text in _UNCHAINED and not instruments:
                    joined = "Join comparisons with &, as in a < x & x < b."
                    raise self.error(token, joined if token.text in COMPARISONS else "There can be only one.")
                ops.append(token.text)
                args.append(self.expression(level - (token.text == "**"), depth + 1))  # powers group to the right
            node = Node("chain", "", tuple(args), tuple(ops))
        return node

    def operand(self, depth: int) -> Node:
        token = self.take()
        kind, text, _ = token
        if kind == "number":
            if math.isinf(value := float(text.removesuffix("L"))):
                raise self.error(token, "The number is too large for a float64.")
            return number(value)
        if kind == "quoted":
            return Node("name" if text[0] == "`" else "string", self.unescape(token))
        if kind == "word" and self.next.text == "(":
            return Node("call", text, self.arguments(depth + 1))
        if kind == "word":
            return Node("dot" if text == "." else "constant" if text in SPELLINGS else "name", text)
        if text in _PREFIX:
            return Node("unary", text, (self.expression(_PREFIX[text], depth + 1),))
        if text == "(":
            inner = self.expression(0, depth + 1)
            self.expect(")")
            return Node("group", "", (inner,))
        raise self.unexpected(token, "Add the term that should follow.")

    def arguments(self, depth: int) -> tuple[Node, ...]:
        self.expect("(")
        args: list[Node] = []
        while self.next.text != ")":
            if args:
                self.expect(",")
            node = self.expression(0, depth)
            if node.ops == ("=",) and node.args[0].kind == "name":
                node = Node("keyword", node.args[0].value, node.args[1:])
            args.append(node)
        self.take()
        return tuple(args)

    def unescape(self, token: _Token) -> str:
        def replace(found: re.Match[str]) -> str:
            if found[1] not in ESCAPES and found[1] not in "`'\"":
                raise self.error(token, "Write two backslashes for one.")
            return ESCAPES.get(found[1], found[1])

        return re.sub(r"(?s)\\(.)", replace, token.text[1:-1])
