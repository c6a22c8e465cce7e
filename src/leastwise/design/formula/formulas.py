"""Whole formulas: targets on the left, and on the right the terms that R's algebra expands to."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from leastwise.design.formula.backticks import backtick_advice, unquoted_columns
from leastwise.design.formula.factors import Factor, bare_factor, build_factor, checked, whole_number
from leastwise.design.formula.sets import is_membership
from leastwise.design.formula.syntax import COMPARISONS, Node, cite, layers, names_in, parse_expression, render, ungroup
from leastwise.errors import FormulaError, LimitError
from leastwise.sources.names import Names
from leastwise.sources.table import Kind, Schema

MAX_PRODUCTS = 1_000_000
MAX_ORDER = 32

Term = frozenset[int]  # positions in `Expansion.factors`
Terms = dict[Term, None]  # a set that keeps its order

_ALGEBRA = {"+", "-", ":", "*", "/", "**", "%in%"}


class Expansion:
    """One right side's expansion, and what it learns on the way."""

    def __init__(self, names: Names, dot: Sequence[str]) -> None:
        self.names, self.dot = names, dot
        self.factors: dict[Factor, int] = {}  # in order of first appearance
        self.written: set[Factor] = set()  # those added by name
        self.offsets: list[Factor] = []
        self.intercept = True
        self.notes: list[str] = []
        self.allowance = MAX_PRODUCTS + len(dot)  # one `.` is free, however wide the table

    def single(self, factor: Factor) -> Term:
        return frozenset((self.factors.setdefault(factor, len(self.factors)),))

    def spell(self, terms: Sequence[Term]) -> list[tuple[Factor, ...]]:
        factors = list(self.factors)
        return [tuple([factors[index] for index in sorted(term)]) for term in terms]

    @cached_property
    def _dot_terms(self) -> Terms:
        return {self.single(bare_factor(name, self.names.schema)): None for name in self.dot}

    def expand(self, node: Node, adding: bool = True) -> Terms:
        """The terms of `node`. `adding` is false under an odd number of minus signs."""
        if node.kind == "group":
            return self.expand(node.args[0], adding)
        if node.kind == "dot":
            self._spend(len(self.dot), node)
            return dict(self._dot_terms)
        if node.kind == "number":
            self._set_intercept(node, adding)
            return {}
        if node.kind == "call" and node.value == "offset":
            self._add_offset(node, adding)
            return {}
        if node.kind == "unary" and node.value in ("+", "-"):
            return self._sum([(node.value, node.args[0])], adding)
        if node.ops and _ALGEBRA.issuperset(node.ops) and not is_membership(node):
            if node.ops[0] in ("+", "-"):
                return self._sum(list(zip(("+", *node.ops), node.args, strict=True)), adding)
            return self._power(node, adding) if node.ops[0] == "**" else self._product(node, adding)
        if "|" in node.ops and not all(map(self._is_logical, node.args)):
            raise FormulaError(
                f"'|' in {cite(node)} is not supported: there are no random effects. Put fixed effects at the end, "
                "without parentheses, as in 'y ~ x | g', or write a logical 'or' inside I()."
            )
        factor = build_factor(Node("call", "I", (node,)) if node.kind in ("chain", "unary") else node, self.names)
        if adding:
            self.written.add(factor)
        return {self.single(factor): None}

    def _is_logical(self, node: Node) -> bool:
        node = ungroup(node)
        if node.kind == "name":
            return self.names.schema[self.names.match(node.value)].kind is Kind.BOOLEAN
        negated = (node.kind, node.value) == ("unary", "!")
        return bool({*COMPARISONS, "&", "|"}.intersection(node.ops)) or negated or is_membership(node)

    def _add_offset(self, node: Node, adding: bool) -> None:
        factor = (
            build_factor(node.args[0], self.names) if [arg.kind != "keyword" for arg in node.args] == [True] else None
        )
        if factor is None or factor.categorical or factor.degree:
            raise FormulaError(f"{cite(node)} needs one column of numbers, as in offset(log(years)).")
        if not adding:
            raise FormulaError(f"{cite(node)} cannot be removed. To subtract it, write + offset(-({factor.text})).")
        if factor not in self.offsets:
            self.offsets.append(checked(factor, self.names.schema))

    def _set_intercept(self, node: Node, adding: bool) -> None:
        is_column = node.value in self.names.schema
        if node.value not in ("0", "1"):
            advice = backtick_advice(node.value) if is_column else "Put arithmetic inside I(), as in I(x/1000)."
            raise FormulaError(f"The number {node.value} cannot be a term. {advice}")
        if is_column:
            self.notes.append(f"{node.value} in the formula refers to the intercept. {backtick_advice(node.value)}")
        self.intercept = (node.value == "1") == adding

    def _sum(self, parts: list[tuple[str, Node]], adding: bool) -> Terms:
        terms: Terms = {}
        for sign, part in parts:
            if sign == "+":
                terms.update(self.expand(part, adding))
                continue
            removed, before = self.expand(part, not adding), len(terms)
            for term in removed:
                terms.pop(term, None)
            if removed and len(terms) == before:
                self.notes.append(
                    f"Removing {cite(part)} changes nothing, since it is not among the terms before it. "
                    "To subtract values, write I(a - b)."
                )
        return terms

    def _operand(self, part: Node, whole: Node, adding: bool) -> Terms:
        # R lets an empty operand erase the other one, so that 1*x is no term at all.
        if terms := self.expand(part, adding):
            return terms
        raise FormulaError(f"{cite(part)} gives no term to combine in {cite(whole)}. Put arithmetic inside I().")

    def _product(self, node: Node, adding: bool) -> Terms:
        left = self._operand(node.args[0], node, adding)
        for symbol, part in zip(node.ops, node.args[1:], strict=True):
            right = self._operand(part, node, adding)
            if symbol == ":":
                left = self._interact(left, right, node)
            elif symbol == "*":
                left = left | right | self._interact(left, right, node)
            elif symbol == "/":
                left |= self._interact(self._joined(left, node), right, node)
            else:
                left = self._interact(left, self._joined(right, node), node)
        return left

    def _power(self, node: Node, adding: bool) -> Terms:
        arithmetic = f"For a power of the values, write {cite(f'I({render(node, shown=True)})')}."
        exponent = whole_number(node.args[1])
        if exponent < 2:
            raise FormulaError(
                f"The power in {cite(node)} crosses terms, and must be a whole number from 2. {arithmetic}"
            )
        terms = base = self._operand(node.args[0], node, adding)
        if len(base) == 1:
            self.notes.append(f"In a formula, {cite(node)} is just {cite(node.args[0])}. {arithmetic}")
        for _ in range(exponent - 1):
            terms, previous = self._interact(base, terms, node), terms
            if list(terms) == list(previous):
                break
        return terms

    def _joined(self, terms: Terms, node: Node) -> Terms:
        self._spend(len(terms), node)
        return _bounded({Term().union(*terms): None}, node)

    def _interact(self, left: Terms, right: Terms, node: Node) -> Terms:
        self._spend(len(left) * len(right), node)
        return _bounded({a | b: None for a in left for b in right}, node)

    def _spend(self, products: int, node: Node) -> None:
        self.allowance -= products
        if self.allowance < 0:
            raise LimitError(
                f"Expanding {cite(node)} takes the formula past the limit of {MAX_PRODUCTS:,} products of terms. "
                "Cross fewer columns, or use a lower power."
            )


def _bounded(terms: Terms, node: Node) -> Terms:
    if max(map(len, terms)) > MAX_ORDER:
        raise LimitError(f"{cite(node)} has an interaction of more than {MAX_ORDER} factors. Cross fewer columns.")
    return terms


@dataclass(frozen=True, slots=True)
class Formula:
    targets: tuple[Factor, ...]
    terms: tuple[tuple[Factor, ...], ...]  # by degree, then as written
    intercept: bool = True
    dotted: frozenset[str] = frozenset()  # the columns that are factors only because of `.`
    notes: tuple[str, ...] = ()  # warnings for the caller to give
    offsets: tuple[Factor, ...] = ()  # each enters with a coefficient of one
    absorbed: tuple[tuple[Factor, ...], ...] = ()  # the fixed effects, which take the intercept's place
    endogenous: tuple[tuple[Factor, ...], ...] = ()  # those of `terms` that are instrumented
    instruments: tuple[tuple[Factor, ...], ...] = ()  # the excluded ones, which are not among `terms`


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
    instrumented = node.args[2:] if node.ops == ("~", "~") else ()
    if node.ops in (("~",), ("~", "~")):
        targets, node = _targets(node.args[0], names), node.args[1]
    elif node.kind == "unary" and node.value == "~":
        node = node.args[0]

    node, *after = node.args if "|" in node.ops else (node,)
    aside = {names.match(name) for part in (*after, *instrumented) for name in names_in(part) if _has_dot(node)}
    if instrumented:
        instrumented = (after.pop(), *instrumented)
    if len(after) > 1:
        raise FormulaError(
            f"There is a '|' too many, before {cite(after[1])}. Join fixed effects with +, and write instruments "
            "as in 'y ~ x | firm + year | price ~ cost'."
        )
    absorbed = _absorbed(after[0], names, targets) if after else ()

    expansion = Expansion(names, [name for name in _unread(dot, targets) if name not in aside])
    own_terms = [expansion.single(target) for target in targets]
    found = expansion.expand(node)
    for target, term in zip(targets, own_terms, strict=True):
        if term in found:
            del found[term]
            expansion.notes.append(f"The target {cite(target.name)} is also on the right side, and is left out there.")
    endogenous, instruments = _instrumented(expansion, instrumented, found, own_terms) if instrumented else ([], [])
    terms = [*endogenous, *expansion.spell(sorted(found, key=len))]
    terms.sort(key=len)

    used = dict.fromkeys(factor for term in (*terms, *instruments) for factor in term)
    by_name: dict[str, Factor] = {}
    for factor in (*targets, *used):
        if (other := by_name.setdefault(factor.name, checked(factor, names.schema))) != factor:
            raise FormulaError(
                f"{cite(other.text)} and {cite(factor.text)} would both be called {cite(factor.name)}. "
                "Use one of them throughout."
            )
    dotted = frozenset(factor.name for factor in used if factor not in expansion.written)
    notes = tuple(dict.fromkeys(expansion.notes))
    intercept, offsets = expansion.intercept and not absorbed, tuple(expansion.offsets)
    return Formula(
        targets, tuple(terms), intercept, dotted, notes, offsets, absorbed, tuple(endogenous), tuple(instruments)
    )


def _has_dot(node: Node) -> bool:
    return any(part.kind == "dot" for layer in layers(node) for part in layer)


def _absorbed(node: Node, names: Names, targets: Sequence[Factor]) -> tuple[tuple[Factor, ...], ...]:
    """The fixed effects. fixest's `a^b` is `a:b`, and its `0` stands for none."""
    if node == Node("number", "0"):
        return ()
    effects: dict[frozenset[Factor], tuple[Factor, ...]] = {}
    for part in node.args if set(node.ops) == {"+"} else (node,):
        factors = tuple(dict.fromkeys(_effect_factors(part, names)))
        if targets_among := set(factors).intersection(targets):
            raise FormulaError(f"The target {cite(targets_among.pop().name)} cannot be a fixed effect. Leave it out.")
        effects.setdefault(frozenset(factors), factors)
    return tuple(effects.values())


def _effect_factors(node: Node, names: Names) -> list[Factor]:
    if node.ops and set(node.ops) <= {":", "**"}:
        return [factor for part in node.args for factor in _effect_factors(part, names)]
    if node.kind in ("name", "constant", "call") and not (factor := build_factor(node, names)).degree:
        return [checked(factor, names.schema)]
    raise FormulaError(
        f"{cite(node)} cannot be a fixed effect. After '|', name columns joined by + or :, as in "
        "'y ~ x | firm + state:year'. Write a logical 'or' inside I()."
    )


def _instrumented(
    expansion: Expansion, parts: Sequence[Node], exogenous: Terms, targets: Sequence[Term]
) -> tuple[list[tuple[Factor, ...]], list[tuple[Factor, ...]]]:
    """The endogenous terms and the excluded instruments. The former are taken out of `exogenous`."""
    before = expansion.intercept, len(expansion.offsets)
    for part in parts:
        if "|" in part.ops or _has_dot(part):
            raise FormulaError(f"Cannot read {cite(part)}. Name the terms, in the order 'y ~ x | firm | price ~ cost'.")
    endogenous, instruments = map(expansion.expand, parts)
    if not endogenous or before != (expansion.intercept, len(expansion.offsets)):
        raise FormulaError("Name only terms around the second '~', as in 'y ~ x | price ~ cost'.")
    for term in (*endogenous, *instruments):
        if term in targets or (term in endogenous and term in instruments):
            name = cite(":".join(factor.name for factor in expansion.spell([term])[0]))
            role = "the target" if term in targets else "an instrument"
            raise FormulaError(f"{name} cannot be both {role} and among the instrumented terms. Remove one.")
    for term in endogenous:
        exogenous.pop(term, None)
    if not (excluded := [term for term in instruments if term not in exogenous]):
        raise FormulaError(
            f"There are too few instruments for {cite(parts[0])}: {cite(parts[1])} adds none to the other terms. "
            "Name one that is not itself a regressor."
        )
    return expansion.spell(sorted(endogenous, key=len)), expansion.spell(sorted(excluded, key=len))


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
