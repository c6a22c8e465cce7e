"""Whether one formula is a special case of another, judged from their terms alone."""

from collections.abc import Iterable
from itertools import product
from typing import NamedTuple

import numpy as np

from leastwise.design.bases import Spline
from leastwise.design.design import Design, Term, powers, term_name
from leastwise.design.formula import Factor, render
from leastwise.design.formula.factors import whole_number
from leastwise.design.formula.scaling import is_scaling
from leastwise.design.formula.syntax import ungroup
from leastwise.design.layout import Layout
from leastwise.errors import OptionError, listing
from leastwise.numerics.extended import Indices


class Atom(NamedTuple):
    """One function of the columns. A term spans products of these, whichever way it codes them."""

    subject: str
    shape: object  # a power, "levels", or a piece of a spline
    columns: frozenset[str]


def added_columns(small: Layout, large: Layout) -> Indices | None:
    """The columns of `large` whose coefficients are zero in `small`, or None if it is nested in some other way."""
    ours, theirs = small.design, large.design
    if _offsets(ours) != _offsets(theirs):
        raise OptionError("The fits have different offsets, so neither is a special case of the other. Use the same.")
    spanned = {cell for term in _terms(theirs) for cell in _cells(theirs, term)}
    if strays := [term for term in _terms(ours) if not all(_is_spanned(own, spanned) for own in _cells(ours, term))]:
        raise OptionError(
            f"The fits are not nested: the smaller has {listing([term_name(t) or 'Intercept' for t in strays])}, which "
            "the larger lacks. Add that to the larger, or compare their AIC."
        )
    if set(map(frozenset, ours.formula.absorbed)) != set(map(frozenset, theirs.formula.absorbed)):
        return None
    kept = {cell for term in _terms(ours) for cell in _cells(ours, term)}
    added = [0] * (large.intercept and frozenset() not in kept)
    remaining = set() if added else {frozenset[Atom]()} & spanned
    remaining.update(cell for term in theirs.formula.absorbed for cell in _cells(theirs, term))
    for term, span in large.spans.items():
        if len(term) == 1 and term[0].degree and not term[0].spline:  # a polynomial can lose its highest powers
            atoms = _atoms(theirs, term, term[0])[: len(span)]
            parts = [({frozenset(atom)}, [place]) for atom, place in zip(atoms, span, strict=True)]
        else:
            parts = [(_cells(theirs, term), list(span))]
        for cells, places in parts:
            if cells <= kept:
                remaining |= cells
            else:
                added += places
    return np.array(added, np.int64) if remaining == kept else None


def _offsets(design: Design) -> list[str]:
    return sorted(render(factor.node) for factor in design.formula.offsets)


def _terms(design: Design) -> Iterable[Term]:
    return [()] * design.formula.intercept + [*design.formula.terms, *design.formula.absorbed]


def _cells(design: Design, term: Term) -> set[frozenset[Atom]]:
    """The products that a term spans, together with the margins that R's coding leaves to earlier terms."""
    choices = product(*(_atoms(design, term, factor) for factor in term))
    return {frozenset(atom for own in choice for atom in own) for choice in choices}


def _atoms(design: Design, term: Term, factor: Factor) -> list[tuple[Atom, ...]]:
    """What one factor of a term spans. An empty entry is the constant."""
    node, columns, formula = factor.node, frozenset(factor.columns), design.formula
    if factor.categorical or term in formula.absorbed:
        return [(Atom(render(node), "levels", columns),), ()]
    basis, margin = design.bases.get(factor), set(term) - {factor}
    centred = basis is not None or is_scaling(node)
    has_margin = margin in map(set, formula.terms) if margin else formula.intercept or bool(formula.absorbed)
    shapes: list[object] = [*powers(factor)]
    if factor in design.flags or (centred and not has_margin):  # only the very same factor is known to span it
        return [(Atom(factor.text, shape, columns),) for shape in shapes]
    node = ungroup(node.args[0]) if is_scaling(node) else node
    if isinstance(basis, Spline):
        pieces = [basis] if basis.natural else [(basis.degree, knot) for knot in basis.knots[1:-1]]
        shapes = [*range(1, 2 if basis.natural else basis.degree + 1), *pieces]
    elif not factor.degree and node.ops == ("**",) and whole_number(node.args[1]) > 0:
        node, shapes = ungroup(node.args[0]), [whole_number(node.args[1])]
    atoms: list[tuple[Atom, ...]] = [(Atom(render(node), shape, columns),) for shape in shapes]
    return [*atoms, ()] if centred else atoms


def _is_spanned(cell: frozenset[Atom], spanned: set[frozenset[Atom]]) -> bool:
    """A column's levels span every function of that column."""

    def within(other: frozenset[Atom]) -> bool:
        levelled = {atom for atom in other if atom.shape == "levels" and atom.columns == {atom.subject.strip("`")}}
        free = {name for atom in levelled for name in atom.columns}
        return {atom for atom in cell if not atom.columns <= free} == other - levelled

    return cell in spanned or any(map(within, spanned))
