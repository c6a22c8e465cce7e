"""The two sides of a test such as `x %in% c(1, 5:9)`."""

from leastwise.design.formula.syntax import Node, cite, names_in, number, render, ungroup
from leastwise.errors import FormulaError, LimitError

MAX_MEMBERS = 10_000


def is_membership(node: Node) -> bool:
    """Whether `%in%` is followed by values. Followed by terms, it nests one term in another."""
    if node.ops[-1:] != ("%in%",):
        return False
    right = ungroup(node.args[-1])
    return is_list(right) or not (names_in(right) or right.kind == "dot")


def is_list(node: Node) -> bool:
    return node.kind == "call" and node.value == "c"


def subject_of(test: Node) -> Node:
    """What stands before the last operator, as `day %% 7` does in `day %% 7 %in% c(0, 6)`."""
    return test.args[0] if len(test.ops) == 1 else test._replace(args=test.args[:-1], ops=test.ops[:-1])


def members(test: Node) -> list[Node]:
    """The values, with each range written out."""
    right = ungroup(test.args[-1])
    listed = right.args if is_list(right) else (right,)
    if not listed or names_in(right) or any(part.kind == "keyword" for part in listed):
        raise FormulaError(f'{cite(test)} needs plain values, with text in quotes, as in g %in% c("a", "b").')
    values: list[Node] = []
    for part in listed:
        values += map(number, _range(part)[: MAX_MEMBERS + 1]) if part.ops == (":",) else [part]
        if len(values) > MAX_MEMBERS:
            raise LimitError(f"{cite(test)} has more than {MAX_MEMBERS:,} values. Compare with < and > instead.")
    return values


def _range(node: Node) -> range:
    ends = [render(ungroup(end)) for end in node.args]
    if not all(end.removeprefix("-").isdecimal() for end in ends):
        raise FormulaError(f"The range {cite(node)} needs two whole numbers, as in 2001:2005.")
    low, high = sorted(map(int, ends))
    return range(low, high + 1)
