"""Factors: the variables that a formula's targets and terms are made of."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from leastwise.design.formula.backticks import backtick_advice
from leastwise.design.formula.functions import bind, literal_label, require_numbers, standard_call, typed, usable
from leastwise.design.formula.scaling import learning_calls
from leastwise.design.formula.sets import is_list, is_membership, members
from leastwise.design.formula.syntax import (
    SPELLINGS,
    Node,
    cite,
    names_in,
    number,
    parse_expression,
    quote,
    render,
    ungroup,
)
from leastwise.errors import FormulaError, LimitError
from leastwise.sources.names import Names, match_column
from leastwise.sources.table import Kind, Schema

MAX_DEGREE = 50
MAX_DF = 500

_DECLARING = ("C", "factor", "as.factor", "relevel")
_BASELINE_KEYWORDS = ("baseline", "ref", "reference", "base")
_LEVELLED = (Kind.TEXT, Kind.CATEGORY, Kind.BOOLEAN)


class SplineOptions(NamedTuple):
    degree: int
    knots: tuple[float, ...] | None  # the inner ones
    bounds: tuple[float, ...] | None
    natural: bool = False  # straight beyond the bounds

    @property
    def least_df(self) -> int:
        """Its columns without any inner knot. Each knot adds one."""
        return 1 if self.natural else self.degree


@dataclass(frozen=True, slots=True)
class Factor:
    name: str  # as shown in terms
    text: str  # `parse_factor` gives this factor back from it
    node: Node  # what to evaluate: for C() and poly(), their first argument
    column: str | None  # set when `node` is a bare column
    columns: tuple[str, ...]  # all that `node` reads
    categorical: bool
    declared: bool = False  # wrapped in C() or its kin
    baseline: str | None = None
    degree: int = 0  # of poly(); for bs() and ns(), its number of columns
    raw: bool = False
    spline: SplineOptions | None = None

    @property
    def lacks(self) -> str:
        """What it would need in order not to depend on the whole column; empty if it does not."""
        return " and ".join(filter(None, (self.basis_lacks, "numbers for center= and scale=" * bool(self.scalings))))

    @property
    def scalings(self) -> list[Node]:
        """The calls to scale() and center() within it that are learnt from the rows."""
        return [] if self.column else learning_calls(self.node)

    @property
    def basis_lacks(self) -> str:
        """The part of `lacks` that concerns a polynomial or a spline."""
        if self.spline:
            return "" if self.spline.knots is not None and self.spline.bounds else "knots= and Boundary.knots="
        return "raw=True" if self.degree and not self.raw else ""

    def __hash__(self) -> int:
        return hash(self.text)


def parse_factor(text: str, schema: Schema) -> Factor:
    """The factor that `text` spells. Operators in it are arithmetic."""
    return checked(build_factor(parse_expression(text), Names(schema)), schema)


def column_factor(name: str, schema: Schema) -> Factor:
    """The factor for a column, whatever characters its name has."""
    return checked(bare_factor(match_column(name, schema), schema), schema)


def bare_factor(name: str, schema: Schema) -> Factor:
    """Unchecked, since a formula may yet remove an unusable column."""
    return Factor(name, quote(name), Node("name", name), name, (name,), schema[name].kind in _LEVELLED)


def checked(factor: Factor, schema: Schema) -> Factor:
    for name in factor.columns:
        usable(schema[name])
    return factor


def build_factor(node: Node, names: Names) -> Factor:
    node = ungroup(node)
    if node.kind in ("name", "constant"):
        return bare_factor(names.match(node.value), names.schema)
    if node.kind == "call" and node.value in _DECLARING:
        return _declared(node, names)
    if node.kind == "call" and node.value == "poly":
        return _polynomial(node, names)
    if node.kind == "call" and node.value in ("bs", "ns"):
        return _spline(node, names)
    whole, inner, kind = _expression(node, names)
    return _factor(render(whole, shown=True), whole, inner, kind in _LEVELLED)


def _factor(
    name: str,
    whole: Node,
    inner: Node,
    categorical: bool,
    *,
    declared: bool = False,
    baseline: str | None = None,
    degree: int = 0,
    raw: bool = False,
) -> Factor:
    column = inner.value if inner.kind == "name" else None
    return Factor(name, render(whole), inner, column, names_in(inner), categorical, declared, baseline, degree, raw)


def _resolve(node: Node, names: Names) -> Node:
    """One spelling for each column, constant and function, so that equal factors are merged."""
    if node.kind == "name":
        return Node("name", names.match(node.value))
    if node.kind == "constant":
        shadowed = node.value in names.schema and not node.value.startswith("np.")
        return Node("name", node.value) if shadowed else Node("constant", SPELLINGS[node.value])
    if is_membership(node):
        members(node)  # so that a level without its quotes is not reported as a missing column
        *before, right = node.args
        if is_list(right := ungroup(right)):
            right = right._replace(args=tuple(_resolve(value, names) for value in right.args))
        else:
            right = _resolve(right, names)
        return node._replace(args=(*(_resolve(child, names) for child in before), right))
    if node.kind == "call":
        node = standard_call(node)
    return node._replace(args=tuple([_resolve(child, names) for child in node.args]))


def _expression(node: Node, names: Names) -> tuple[Node, Node, Kind]:
    """The resolved expression, the same without its outer I() and parentheses, and its kind."""
    whole = inner = _resolve(node, names)
    _, kind = typed(whole, names.schema)
    while inner.kind == "group" or (inner.kind == "call" and inner.value == "I"):
        inner = inner.args[0]
    if not names_in(inner):
        meant = [part.value for part in (inner, *inner.args) if not part.args and part.value in names.schema]
        advice = backtick_advice(meant[0]) if meant else "Name one, in backticks if it has spaces or symbols."
        raise FormulaError(f"{cite(node)} reads no column. {advice}")
    return whole, inner, kind


def _declared(call: Node, names: Names) -> Factor:
    subject, baseline = call, None
    while subject.kind == "call" and subject.value in _DECLARING:  # as in relevel(factor(g), ref="b")
        subject, own = _declaration(subject)
        baseline = own if baseline is None else baseline
    whole, inner, kind = _expression(subject, names)
    if baseline is not None and kind is Kind.BOOLEAN:
        baseline = {"1": "True", "0": "False"}.get(baseline, baseline.title())
    options = () if baseline is None else (Node("keyword", "baseline", (Node("string", baseline),)),)
    spelled = Node("call", "C", (whole, *options))
    return _factor(f"C({render(whole, shown=True)})", spelled, inner, True, declared=True, baseline=baseline)


def _baseline_arguments(call: Node, *before: str) -> dict[str, Node]:
    args = [
        a._replace(value="baseline") if a.kind == "keyword" and a.value in _BASELINE_KEYWORDS else a for a in call.args
    ]
    return bind(call._replace(args=tuple(args)), (*before, "baseline"), len(before))


def _declaration(call: Node) -> tuple[Node, str | None]:
    """What a call to C() or its kin wraps, and the baseline that it names."""
    usage = 'Name the baseline level, as in C(g, baseline="b").'
    if call.value.endswith("factor") and sum(arg.kind != "keyword" for arg in call.args) > 1:
        raise FormulaError(f"A list of levels, as in {cite(call)}, is not supported. {usage}")
    given = _baseline_arguments(call, "x")
    choice = given.get("baseline")
    if choice and choice.kind in ("call", "name") and choice.value in ("Treatment", "contr.treatment", "treatment"):
        if choice.value != "Treatment" and choice.args:
            raise FormulaError(f"{cite(choice)} picks a level by its position, which is not supported. {usage}")
        choice = _baseline_arguments(choice).get("baseline")
    if choice is None:
        return ungroup(given["x"]), None
    if call.value == "relevel" and choice.kind == "number":
        raise FormulaError(f"In R, {cite(call)} picks a level by its position. Put the level's label in quotes.")
    if (label := literal_label(choice)) is None:
        raise FormulaError(
            f"{cite(choice)} in {cite(call)} is not a quoted level; only treatment coding exists. {usage}"
        )
    return ungroup(given["x"]), label


def _polynomial(call: Node, names: Names) -> Factor:
    given = bind(call, ("x", "degree", "raw"), 1)
    degree = whole_number(given.get("degree", number(1)))
    if degree < 1 or sum(arg.kind != "keyword" for arg in call.args) > 2:
        raise FormulaError(f"{cite(call)} needs one variable and a whole degree from 1, as in poly(x, 3, raw=True).")
    if degree > MAX_DEGREE:
        raise LimitError(f"The degree of {cite(call)} is past the limit of {MAX_DEGREE}. Use a lower one.")
    flag = render(given["raw"]).lower() if "raw" in given else "false"
    if flag not in ("true", "t", "1", "false", "f", "0"):
        raise FormulaError(f"In {cite(call)}, raw must be True or False.")
    raw = flag in ("true", "t", "1")
    whole, inner, kind = _expression(given["x"], names)
    require_numbers(call, [(inner, kind)])
    options = (Node("keyword", "raw", (Node("constant", "True"),)),) if raw else ()
    spelled = Node("call", "poly", (whole, number(degree), *options))
    return _factor(f"poly({render(whole, shown=True)}, {degree})", spelled, inner, False, degree=degree, raw=raw)


def _spline(call: Node, names: Names) -> Factor:
    synonyms = {"boundary": "Boundary.knots", "bounds": "Boundary.knots"}
    args = tuple(a._replace(value=synonyms.get(a.value, a.value)) if a.kind == "keyword" else a for a in call.args)
    natural = call.value == "ns"
    given = bind(call._replace(args=args), ("x", "df", "knots", *["degree"] * (not natural), "Boundary.knots"), 1)
    degree = whole_number(given.get("degree", number(3)))
    knots, bounds = (_numbers(call, given[name]) if name in given else None for name in ("knots", "Boundary.knots"))
    options = SplineOptions(degree, knots, bounds or None, natural)
    least = options.least_df
    df = whole_number(given["df"]) if "df" in given else least + len(knots or ())
    if not 1 <= least <= df or (knots is not None and df != least + len(knots)) or (bounds and len(bounds) != 2):
        sizes = "a df of one" if natural else "a whole degree from 1, a df of that"
        raise FormulaError(
            f"{cite(call)} needs {sizes} plus the number of knots, and two bounds if any, "
            f"as in {call.value}(x, df=5) or {call.value}(x, knots=c(1, 2), Boundary.knots=c(0, 9))."
        )
    if degree > MAX_DEGREE or df > MAX_DF:
        raise LimitError(f"{cite(call)} is past the limit of degree {MAX_DEGREE} and df {MAX_DF}. Use fewer.")
    whole, inner, kind = _expression(given.pop("x"), names)
    require_numbers(call, [(inner, kind)])
    spelled = Node("call", call.value, (whole, *(Node("keyword", name, (value,)) for name, value in given.items())))
    factor = _factor(render(spelled, shown=True), spelled, inner, False, degree=df)
    return replace(factor, spline=options._replace(knots=()) if df == least else options)


def _numbers(call: Node, node: Node) -> tuple[float, ...]:
    parts = node.args if node.kind == "call" and node.value == "c" else (node,)
    unsigned = [part.args[0] if part.kind == "unary" and part.value == "-" else part for part in parts]
    if any(part.kind != "number" for part in unsigned):
        raise FormulaError(f"{cite(node)} in {cite(call)} must be plain numbers, as in c(1, 2.5).")
    return tuple(sorted(float(render(part)) for part in parts))


def whole_number(node: Node) -> int:
    """The whole number that `node` spells, or else -1."""
    node = ungroup(node)
    return int(float(node.value)) if node.kind == "number" and float(node.value).is_integer() else -1
