"""Powers and products of columns, to twice the precision of float64.

The square of a Unix time has 19 digits, and all that tells it from a straight line lies in the last few. So a block
carries, beside each such column, the low part that rounding took from it.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np

from leastwise.design.design import Design, Key, Term, powers
from leastwise.design.formula import Factor, Node, evaluate, names_in
from leastwise.design.formula.factors import MAX_DEGREE, whole_number
from leastwise.design.formula.syntax import ungroup
from leastwise.design.layout import Layout
from leastwise.numerics.extended import Floats, multiply_arrays
from leastwise.sources.table import Table


class Monomial(NamedTuple):
    """A constant times whole powers of some bases. A base is a column, or an expression such as log(x)."""

    scale: Fraction
    bases: Counter[Node]

    def times(self, other: "Monomial") -> "Monomial":
        return Monomial(self.scale * other.scale, self.bases + other.bases)

    def power(self, exponent: int) -> "Monomial":
        return Monomial(self.scale**exponent, Counter({base: own * exponent for base, own in self.bases.items()}))

    @property
    def is_rounded(self) -> bool:
        """Whether float64 may round it, given its bases."""
        return 1 < self.bases.total() <= MAX_DEGREE and 1e-100 < abs(self.scale) < 1e100

    @property
    def has_rounded_base(self) -> bool:
        return any(base.kind != "name" for base in self.bases)


def _monomial(node: Node) -> Monomial:
    node = ungroup(node)
    if node.kind == "number" and 1e-100 < float(node.value) < 1e100:
        return Monomial(Fraction(float(node.value)), Counter())
    if node.kind == "call" and node.value in ("I", "as.numeric", "square"):
        return _monomial(node.args[0]).power(1 + (node.value == "square"))
    if node.kind == "unary" and node.value == "-":
        return _monomial(node.args[0]).times(Monomial(Fraction(-1), Counter()))
    is_power = node.ops == ("**",) or (node.kind == "call" and node.value == "power")
    if is_power and 1 <= (exponent := whole_number(node.args[1])) <= MAX_DEGREE:
        inner = _monomial(node.args[0])
        if 1e-100 < abs(inner.scale) < 1e100 and inner.scale.denominator.bit_length() < 4096:
            return inner.power(exponent)
    if node.ops and set(node.ops) <= {"*", "/"}:
        whole, *others = map(_monomial, node.args)
        if not any(symbol == "/" and other.bases for symbol, other in zip(node.ops, others, strict=True)):
            for symbol, other in zip(node.ops, others, strict=True):
                whole = whole.times(other if symbol == "*" else other.power(-1))
            return whole
    return Monomial(Fraction(1), Counter([node]))


@lru_cache(maxsize=64)
def monomials(design: Design) -> dict[Term, list[Monomial]]:
    """For each computed term, its columns in the encoder's order. Splines and orthogonal polynomials are left out."""
    found: dict[Term, list[Monomial]] = {}
    for term in design.formula.terms:
        numeric = [factor for factor in term if not factor.categorical]
        computed = len(numeric) > 1 or any(factor.degree or not factor.column for factor in numeric)
        if computed and not any(factor in design.bases or factor in design.flags for factor in numeric):
            found[term] = []
            for degrees in product(*map(powers, numeric)):
                whole = Monomial(Fraction(1), Counter())
                for factor, degree in zip(numeric, degrees, strict=True):
                    whole = whole.times(_monomial(factor.node).power(degree))
                found[term].append(whole)
    return found


@lru_cache(maxsize=64)
def dense_monomials(design: Design) -> dict[Key, Monomial]:
    """The same by key, for the terms without levels."""
    return {
        design.key(term, degrees): monomial
        for term, own in monomials(design).items()
        if term not in design.coded_terms
        for degrees, monomial in zip(product(*map(powers, term)), own, strict=True)
    }


def input_powers(layout: Layout) -> Floats:
    """A row for each input of the rounded products: its power in each of the model's columns."""
    return _powers_in(layout.design, layout.keys)


def _powers_in(design: Design, keys: Sequence[Key]) -> Floats:
    found = dense_monomials(design)
    bases = list(dict.fromkeys(base for own in found.values() if own.is_rounded for base in own.bases))
    exponents = {key: own.bases for key, own in found.items() if own.bases.keys() <= set(bases)}
    plain = (term for term in design.formula.terms if design.bare(term) and term[0].node in bases)
    exponents |= {design.key(term, (1,)): Counter([term[0].node]) for term in plain}
    powers = [[exponents.get(key, Counter())[base] for key in keys] for base in bases]
    return np.array(powers, np.float64).reshape(len(bases), len(keys))


def shared_rounding(
    design: Design, keys: Sequence[Key], blur: Floats, means: Floats, variation: Floats, weight: float
) -> tuple[Floats, Floats]:
    """Rounding t moves t and t² together, and mostly in a way that the fit can follow. So it cannot alias them.

    `blur` is how far rounding may move each column, and `variation` is its sum of squares about its mean. The result is
    the part of the blur that is a column's own, and a row for each input with the part that the columns share.
    """
    powers, rounding = _powers_in(design, keys), np.array([*map(design.rounding, keys)])
    own = np.where(powers.any(axis=0), rounding * powers.sum(axis=0) * np.sqrt(np.abs(variation)), blur)
    return own, rounding * powers * means * weight**0.5


@lru_cache(maxsize=64)
def has_low_parts(design: Design) -> bool:
    return any(monomial.is_rounded for own in monomials(design).values() for monomial in own)


def low_parts(design: Design, table: Table) -> Callable[[Monomial, Floats], Floats | None]:
    """What to add to a monomial's rounded values in this table to make them exact; None if that is nothing."""
    known: dict[tuple[Node, int], tuple[Floats, Floats]] = {}

    def raised(base: Node, exponent: int) -> tuple[Floats, Floats]:
        if (base, exponent) not in known:
            if exponent == 1:
                factor = replace(_ANY_FACTOR, node=base, columns=names_in(base))
                values = np.broadcast_to(evaluate(factor, table, design.schema), table.length)
                known[base, 1] = values, np.zeros(table.length)
            else:
                known[base, exponent] = multiply_arrays(*raised(base, exponent - 1), *raised(base, 1))
        return known[base, exponent]

    def low_part(monomial: Monomial, rounded: Floats) -> Floats | None:
        if not monomial.is_rounded:
            return None
        parts = [raised(base, exponent) for base, exponent in monomial.bases.items()]
        if (scale := monomial.scale) != 1:
            parts.append(
                (np.full(table.length, float(scale)), np.full(table.length, float(scale - Fraction(float(scale)))))
            )
        high, low = parts[0]
        for other in parts[1:]:
            high, low = multiply_arrays(high, low, *other)
        with np.errstate(all="ignore"):
            low = (high - rounded) + low
        low[~np.isfinite(low)] = 0.0  # in a row that is dropped, or whose gap was filled
        return low if low.any() else None

    return low_part


_ANY_FACTOR = Factor("", "", Node("name"), None, (), False)
