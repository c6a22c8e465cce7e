"""Which of some dependent columns go without an estimate, and which terms explain them.

A numeric term that one factor's levels wholly explain goes first. Otherwise the formula's order decides: of the columns
in a dependency, the last one goes. A *relation* is a combination of the columns that is zero in every row.
"""

import numpy as np
from numpy.typing import NDArray

from leastwise.design.design import Term, term_name
from leastwise.design.layout import Layout
from leastwise.errors import listing
from leastwise.moments.scatter import Scatter
from leastwise.numerics.extended import Floats, Indices
from leastwise.numerics.factor import NEEDED, SQUARES, System, factorise
from leastwise.numerics.jit import run_kernel
from leastwise.numerics.regression import describe_columns

_NEGLIGIBLE = 1e-7  # a column's part in a relation, against the largest part
_MOST_NAMED = 4


def _parts(relations: Floats) -> Floats:
    """Each relation with a largest part of one, and without the parts that are only rounding."""
    parts = relations / (np.abs(relations).max(axis=1, keepdims=True, initial=0.0) + 1e-300)
    return parts * (np.abs(parts) > _NEGLIGIBLE)


def _is_explained(scatter: Scatter, layout: Layout, factor: Term, column: int) -> bool:
    """Whether a column is constant within each of a factor's levels, as far as the rounding of its inputs can tell."""
    keys = [key for key, _ in layout.design.columns_of(factor, layout.levels)]
    places = scatter.positions([*keys, layout.keys[column]])
    places = places[places >= 0]
    about, rounding = np.zeros((6, len(places))), np.r_[np.zeros(len(places) - 1), layout.rounding[column]]
    about[SQUARES] = scatter.squares()[places]
    run_kernel(
        describe_columns, 1e-5 * len(places), scatter.sums, scatter.shift, scatter.noise, places, rounding, False, about
    )
    system = System(*scatter.matrix(places, len(places) - 1), 0, -1, len(places), about)
    return bool(factorise(system).state[0] != NEEDED)


def columns_to_alias(scatter: Scatter, layout: Layout, relations: Floats) -> Indices:
    """One column for each relation, in the layout's order."""
    parts = _parts(relations)
    involved = np.count_nonzero(parts, axis=0) > 0
    factors = [term for term in layout.design.coded_terms if len(term) == 1 and involved[layout.spans[term]].any()]
    numeric = [j for term, span in layout.spans.items() if term not in layout.design.coded_terms for j in span]
    explained = [j for j in numeric if involved[j] and any(_is_explained(scatter, layout, f, j) for f in factors)]
    chosen = []
    for column in dict.fromkeys([*explained[::-1], *np.flatnonzero(involved)[::-1].tolist()]):
        if len(parts) and (own := parts[:, column]).any():  # Gaussian elimination, from the column that goes first
            pivot, rest = int(np.abs(own).argmax()), np.flatnonzero(own)
            reduced = parts[rest] - np.outer(own[rest] / own[pivot], parts[pivot])
            parts[rest] = reduced * (np.abs(reduced) > _NEGLIGIBLE)
            chosen.append(column)
    return np.sort(np.array(chosen, np.int64))


def terms_involved(
    layout: Layout, aliased: NDArray[np.bool_], columns: Indices, relations: Floats
) -> NDArray[np.bool_]:
    """For each aliased column: whether the intercept, and each term, helps to explain it. `columns` have relations."""
    parts = _parts(relations) != 0
    parts[np.arange(len(columns)), columns] = False
    spans = [range(layout.intercept), *layout.spans.values()]
    involved = np.zeros((layout.size, len(spans)), bool)
    involved[columns] = np.array([parts[:, span.start : span.stop].any(axis=1) for span in spans]).T
    return involved[aliased]


def dependency_lines(layout: Layout, aliased: list[str], involved: NDArray[np.bool_] | None) -> list[str]:
    """Sentences that say what explains the aliased columns."""
    terms, groups = list(map(term_name, layout.spans)), dict[tuple[str, ...], list[str]]()
    for name, own in zip(aliased, () if involved is None else involved, strict=False):
        groups.setdefault(tuple(term for term, used in zip(terms, own[1:], strict=False) if used), []).append(name)
    lines = []
    for causes, names in list(groups.items())[:_MOST_NAMED]:
        subject = f"{listing(names, _MOST_NAMED)} {'is' if len(names) == 1 else 'are'}"
        lines.append(
            f"{subject} explained by {listing(causes)}." if causes else f"{subject} constant in the rows used."
        )
    return lines
