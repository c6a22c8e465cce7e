"""Whole formulas: targets on the left, terms on the right."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from leastwise.design.formula.backticks import backtick_advice, unquoted_columns
from leastwise.design.formula.factors import Factor, bare_factor, build_factor, checked
from leastwise.design.formula.parser import parse_expression
from leastwise.design.formula.syntax import Node, cite, names_in, ungroup
from leastwise.design.formula.terms import Expansion
from leastwise.errors import FormulaError
from leastwise.sources.names import Names
from leastwise.sources.table import Schema


@dataclass(frozen=True, slots=True)
class Formula:
    targets: tuple[Factor, ...]
    terms: tuple[tuple[Factor, ...], ...]  # by degree, then as written
    intercept: bool = True
    dotted: frozenset[str] = frozenset()  # the columns that are factors only because of `.`
    notes: tuple[str, ...] = ()  # warnings for the caller to give


def parse_formula(text: str, schema: Schema, dot: Sequence[str]) -> Formula:
    """The formula that `text` spells. `.` stands for the columns in `dot` that the targets do not read."""
    try:
        formula = _formula(parse_expression(text), Names(schema), dot)
    except FormulaError as error:
        if isinstance(text, str) and (meant := unquoted_columns(text, schema)):
            raise FormulaError(f"{error} {backtick_advice(max(meant, key=len))}") from None
        raise
    misread = [
        f"{cite(name)} is read as an expression. {backtick_advice(name)}" for name in unquoted_columns(text, schema)
    ]
    return replace(formula, notes=(*misread, *formula.notes))


def all_columns(target: Factor | None, schema: Schema, dot: Sequence[str]) -> Formula:
    """The formula `target ~ .`."""
    targets = (target,) if target else ()
    columns = _unread(dot, targets)
    terms = tuple([(checked(bare_factor(name, schema), schema),) for name in columns])
    return Formula(targets, terms, dotted=frozenset(columns))


def _unread(dot: Sequence[str], targets: Sequence[Factor]) -> list[str]:
    read = {name for target in targets for name in target.columns}
    return [name for name in dict.fromkeys(dot) if name not in read]


def _formula(node: Node, names: Names, dot: Sequence[str]) -> Formula:
    targets: tuple[Factor, ...] = ()
    if node.ops == ("=",):
        raise FormulaError(f"{cite(node)} has '=' where a formula has '~', as in 'y ~ x'. To compare, write ==.")
    if node.ops == ("~",):
        targets, node = _targets(node.args[0], names), node.args[1]
    elif node.kind == "unary" and node.value == "~":
        node = node.args[0]

    expansion = Expansion(names, _unread(dot, targets))
    own_terms = [expansion.single(target) for target in targets]
    found = expansion.expand(node)
    for target, term in zip(targets, own_terms, strict=True):
        if term in found:
            del found[term]
            expansion.notes.append(f"The target {cite(target.name)} is also on the right side, and is left out there.")
    terms = expansion.spell(sorted(found, key=len))

    used = dict.fromkeys(factor for term in terms for factor in term)
    by_name: dict[str, Factor] = {}
    for factor in (*targets, *used):
        if (other := by_name.setdefault(factor.name, checked(factor, names.schema))) != factor:
            raise FormulaError(
                f"{cite(other.text)} and {cite(factor.text)} would both be called {cite(factor.name)}. "
                "Use one of them throughout."
            )
    dotted = frozenset(factor.name for factor in used if factor not in expansion.written)
    return Formula(targets, tuple(terms), expansion.intercept, dotted, tuple(dict.fromkeys(expansion.notes)))


def _targets(node: Node, names: Names) -> tuple[Factor, ...]:
    parts: tuple[Node, ...] = (node,)
    if (inner := ungroup(node)).kind == "call" and inner.value == "cbind":
        parts = inner.args
        if not parts or any(part.kind == "keyword" for part in parts):
            raise FormulaError(f"{cite(node)} needs one or more targets and no keywords, as in cbind(y1, y2).")
    elif set(node.ops) == {"+"} and all(names_in(part) or part.value in names.schema for part in node.args):
        parts = node.args  # but y + 1 is arithmetic
    targets: dict[Factor, None] = {}
    for part in parts:
        target = build_factor(part, names)
        if target.degree:
            raise FormulaError(f"{cite(part)} cannot be a target. For a power of the target, write I(y**2).")
        if target in targets:
            raise FormulaError(f"The target {cite(target.name)} is given twice. Remove one, or write a sum inside I().")
        targets[target] = None
    return tuple(targets)
