"""`scale()` and `center()`: what a call asks for, and the arithmetic that it stands for once that is known.

What a fit learns for a call is kept with the first column that the call reads, in `Column.scalings`. So the factor
stays as it was written, and any rows that are read under the fit's schema get the fit's own numbers.
"""

from collections.abc import Mapping
from typing import NamedTuple

from leastwise.design.formula.syntax import SPELLINGS, Node, cite, layers, names_in, number, render
from leastwise.errors import FormulaError
from leastwise.sources.table import Schema

SCALINGS = {"scale": ("x", "center", "scale"), "center": ("x",)}  # with their parameters


class CentreAndSpread(NamedTuple):
    """It gives (x - centre) / spread. None stands for what must be learnt from the rows."""

    centre: float | None
    spread: float | None


def is_scaling(node: Node) -> bool:
    return node.kind == "call" and node.value in SCALINGS


def scaling_call(name: str, given: Mapping[str, Node]) -> Node:
    """One spelling for each scaling: its options go by keyword, and those that are TRUE are left out."""
    options = []
    for option in SCALINGS[name][1:]:
        value = given.get(option, Node("constant", "True"))
        text = SPELLINGS.get(written := render(value), {"T": "True", "F": "False"}.get(written, written))
        unsigned = value.args[0] if (value.kind, value.value, option) == ("unary", "-", "center") else value
        if text not in ("True", "False") and (unsigned.kind != "number" or (option, text) == ("scale", "0")):
            wanted = "a number" if option == "center" else "a positive number"
            raise FormulaError(f"In scale(), {option}={cite(value)} must be TRUE, FALSE or {wanted}.")
        if text != "True":
            options.append(Node("keyword", option, (Node("constant", text) if text == "False" else value,)))
    return Node("call", name, (given["x"], *options))


def asked(call: Node) -> CentreAndSpread:
    """What the call itself says."""
    given = {"scale": "False"} if call.value == "center" else {a.value: render(a.args[0]) for a in call.args[1:]}
    centre, spread = (
        None if name not in given else neutral if given[name] == "False" else float(given[name])
        for name, neutral in (("center", 0.0), ("scale", 1.0))
    )
    return CentreAndSpread(centre, spread)


def known(call: Node, schema: Schema) -> CentreAndSpread:
    """What the call says, or what has been learnt for it."""
    text = render(call)
    learnt = (
        CentreAndSpread(centre, spread) for own, centre, spread in schema[names_in(call)[0]].scalings if own == text
    )
    return next(learnt, asked(call))


def learning_calls(node: Node) -> list[Node]:
    """The calls within an expression that depend on whole columns."""
    return [part for layer in layers(node) for part in layer if is_scaling(part) and None in asked(part)]


def arithmetic(call: Node, subject: Node, schema: Schema) -> Node:
    """The scaling of `subject` as a difference and a quotient; the call itself while its numbers are unknown."""
    if not names_in(call):
        raise FormulaError(f"{cite(call)} reads no column. Name one, as in scale(x).")
    centre, spread = known(call, schema)
    if centre is None or spread is None:
        return call
    return Node("chain", "", (Node("chain", "", (subject, number(centre)), ("-",)), number(spread)), ("/",))


def unlearnt(call: Node) -> FormulaError:
    return FormulaError(
        f"{cite(call)} is learnt from a whole column, which is done only for a model's terms and targets. "
        "Here, write in the numbers, as in (x - 10)/2."
    )
