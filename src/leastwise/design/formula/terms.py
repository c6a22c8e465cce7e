"""The algebra that expands a formula's right side into terms, in R's order."""

from collections.abc import Sequence
from functools import cached_property

from leastwise.design.formula.backticks import backtick_advice
from leastwise.design.formula.factors import Factor, bare_factor, build_factor, whole_number
from leastwise.design.formula.syntax import Node, cite, render
from leastwise.errors import FormulaError, LimitError
from leastwise.sources.names import Names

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
        if node.kind == "unary" and node.value in ("+", "-"):
            return self._sum([(node.value, node.args[0])], adding)
        if node.ops and _ALGEBRA.issuperset(node.ops):
            if node.ops[0] in ("+", "-"):
                return self._sum(list(zip(("+", *node.ops), node.args, strict=True)), adding)
            return self._power(node, adding) if node.ops[0] == "**" else self._product(node, adding)
        if "|" in node.ops:
            raise FormulaError(
                f"'|' in {cite(node)} is not supported: there are no random effects, absorbed effects or instruments. "
                "Add a group as + C(g), or write a logical 'or' inside I()."
            )
        factor = build_factor(Node("call", "I", (node,)) if node.kind in ("chain", "unary") else node, self.names)
        if adding:
            self.written.add(factor)
        return {self.single(factor): None}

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
