"""A model written as equations, such as y = a*exp(-b*x)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import numpy as np

from leastwise.design.formula import Factor, Node, compiled, names_in, parse_expression, parse_factor, quote, render
from leastwise.design.formula.syntax import cite
from leastwise.errors import FormulaError, listing
from leastwise.models.curves.derivatives import complex_steps, difference
from leastwise.numerics.extended import Floats
from leastwise.sources.names import Names
from leastwise.sources.table import Column, Kind, Schema

_TOGETHER = 1500  # values up to which one walk of the tree for all parameters beats a walk for each


@dataclass(frozen=True, eq=False)
class Equations:
    """`x` has a row for each input, values have one for each target, and slopes have values for each parameter."""

    texts: tuple[str, ...]
    terms: tuple[str, ...]
    targets: tuple[Factor, ...]
    inputs: tuple[Factor, ...]
    sides: tuple[Node, ...]  # their names are positions in the parameters followed by the inputs
    exact = True
    rowwise = True

    def _compute(self, x: Floats, theta: Sequence[Any], out: Any, part: Any = np.asarray) -> Any:
        known = [*theta, *x]
        with np.errstate(all="ignore"):
            for i, side in enumerate(self.sides):
                out[..., i, :] = part(compiled(side)(lambda name: known[int(name)], None))
        return out

    def values(self, x: Floats, theta: Floats) -> Floats:
        return np.asarray(self._compute(x, list(theta), np.empty((len(self.sides), x.shape[1]))))

    def slopes(self, x: Floats, theta: Floats) -> Floats:
        steps, out = complex_steps(theta), np.empty((len(theta), len(self.sides), x.shape[1]))
        if out.size <= _TOGETHER:
            self._compute(x, list(theta[:, None, None] + steps[:, None] * _imaginary_unit(len(theta))), out, np.imag)
        else:
            for j, step in enumerate(steps):
                self._compute(x, [*theta[:j], theta[j] + 1j * step, *theta[j + 1 :]], out[j], np.imag)
        out /= steps[:, None, None]
        if not np.isfinite(out).all():  # complex arithmetic has no way through an infinity, as in exp(-b/0)
            centre = self.values(x, theta)
            for j, own in enumerate(out):
                if (lost := ~np.isfinite(own)).any():
                    own[lost] = difference(lambda at: self.values(x, at), theta, j, centre)[lost]
        return out


@cache
def _imaginary_unit(size: int) -> Any:
    return 1j * np.eye(size)[..., None]


def numeric(name: str, schema: Schema) -> Factor:
    """A column as a number: a logical one counts as 0 and 1."""
    text = quote(name)
    return parse_factor(f"as.numeric({text})" if schema[name].kind is Kind.BOOLEAN else text, schema)


def parse_equations(texts: Sequence[str], terms: Sequence[str], schema: Schema) -> Equations:
    return _parsed(tuple(texts), tuple(terms), tuple(schema.items()))


@lru_cache(maxsize=32)  # one curve is often fitted to many groups
def _parsed(texts: tuple[str, ...], terms: tuple[str, ...], columns: tuple[tuple[str, Column], ...]) -> Equations:
    schema = dict(columns)
    names, places = Names(schema), {name: j for j, name in enumerate(terms)}
    inputs: dict[Factor, int] = {}

    def place(factor: Factor) -> Node:
        return Node("name", str(len(terms) + inputs.setdefault(factor, len(inputs))))

    def resolve(node: Node) -> Node:
        if node.kind in ("name", "constant") and node.value in places:
            return Node("name", str(places[node.value]))
        if node.kind == "name" or (node.kind == "constant" and node.value in schema):
            return place(numeric(_column(node.value, names), schema))
        if any(child.kind == "string" for child in node.args):  # as in (species == "Gentoo")
            return place(parse_factor(f"as.numeric({render(node)})", schema))
        return node._replace(args=tuple(map(resolve, node.args)))

    targets, sides = [], []
    for text in texts:
        node = parse_expression(text)
        if node.ops not in (("=",), ("~",)):
            raise FormulaError(f"{cite(text)} is not an equation. Put the target on the left, as in 'y = a*exp(-b*x)'.")
        if misplaced := [name for name in names_in(node.args[0]) if name in places]:
            raise FormulaError(f"The left side of {cite(text)} has the parameter {listing(misplaced)}. Move it right.")
        targets.append(parse_factor(render(node.args[0]), schema))
        sides.append(resolve(node.args[1]))
    used = {name for side in sides for name in names_in(side)}
    if idle := [name for name, j in places.items() if str(j) not in used]:
        raise FormulaError(f"start has {listing(idle)}, which the model does not use. Check the spelling.")
    if len(set(targets)) < len(targets):
        raise FormulaError("Two equations have the same left side. Give one for each target.")
    return Equations(texts, terms, tuple(targets), tuple(inputs), tuple(sides))


def _column(name: str, names: Names) -> str:
    if name == "x" and list(names.schema)[:1] == ["x0"] and not {"x", "x1"} & names.schema.keys():
        return "x0"  # a lone array
    try:
        return names.match(name)
    except FormulaError as error:
        raise FormulaError(f"{error} If {name!r} is a parameter, give it a starting value.") from None


def starting_names(start: Any) -> list[str]:
    if not isinstance(start, Mapping):
        raise FormulaError('An equation\'s parameters need names. Give start as in {"a": 1, "b": 0.1}.')
    return list(start)
