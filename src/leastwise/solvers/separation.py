"""Says which terms separate the outcomes, and which coefficients are therefore infinite."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from leastwise.design.design import CONSTANT, Term, term_name
from leastwise.design.layout import Layout
from leastwise.errors import listing
from leastwise.numerics.extended import Floats
from leastwise.solvers.least_squares import Solution
from leastwise.solvers.limits import Limit
from leastwise.solvers.loss import Objective
from leastwise.solvers.maximum import Maximisation, Maximum, pinned
from leastwise.solvers.newton import Ending

_MOST_WORK = 1e10  # rows times squared parameters, times the refits that narrow down the terms


def _terms_of(layout: Layout, limit: Limit) -> tuple[Term, str]:
    """A limit's term, and its column's name. It may be a baseline, which has no coefficient."""
    design, parts = layout.design, dict(limit.key)
    term = next(term for term in layout.spans if {design.identities[factor] for factor in term} == set(parts))
    levels = {f: [str(parts[design.identities[f]])] for f in term if f.categorical}
    return term, dict(design.columns_of(term, levels)).get(limit.key, term_name(term))


def describe_limit(layout: Layout, outcomes: Sequence[str], limit: Limit) -> str:
    term, name = _terms_of(layout, limit)
    above = limit.signs.max() > 0
    kept = [own for own, sign in zip(outcomes, limit.signs, strict=True) if (sign > 0 if above else sign < 0)]
    only = ", ".join(kept[:3]) + f" and {len(kept) - 3:,} more" * (len(kept) > 3)
    if above and all(factor.categorical for factor in term):
        return f"rows with {name} have only {only}"
    return f"rows with {name} {'>' if above else '<'} {limit.threshold:g} have only {only}"


def describe_culprits(maximum: Maximum[Any], original: Maximisation[Any]) -> str:
    """Of a search that ended in separation: the terms to blame, as in "separated by ..."."""
    names = [term_name(term) for term in _culprits(maximum, original)]
    return listing(names) if len(names) == 1 else f"a combination of {listing(names)}"


def infinite_parts(maximum: Maximum[Any], solution: Solution) -> Floats:
    """What to add to the finite coefficients: zero, an infinity, or NaN where the limit is not determined."""
    setup = maximum.setup
    objective, layout = setup.objective, setup.rows.layout
    spreads = np.r_[[1.0] * setup.intercept, np.sqrt(setup.squares.variances[: setup.squares.width])]
    out = np.zeros((len(layout.keys), objective.loss.scores))
    for turn in range(objective.loss.limits[-1].round, -1, -1):
        own = [limit for limit in objective.loss.limits if limit.round == turn]
        up, down = np.zeros((2, *out.shape), bool)
        for limit, direction in zip(own, _directions(setup, solution, own, spreads), strict=True):
            pushes = np.outer(direction, limit.signs[1:] - limit.signs[0])
            up, down = up | (pushes > 0), down | (pushes < 0)
        out = np.select([up & down, up, down], [np.nan, np.inf, -np.inf], out)
    for direction in () if maximum.loose is None else maximum.loose:
        coef = _unshifted(objective, direction.reshape(out.shape[1], -1))
        sizes = np.abs(coef) * spreads[:, None]
        out[(sizes > 1e-7 * sizes.max()) & (out == 0)] = np.nan
    return out


def _unshifted(objective: Objective[Any], theta: Floats) -> Floats:
    coef = objective.matrix(theta).copy()
    coef[0] -= objective.shift @ coef
    return coef


def _directions(setup: Maximisation[Any], solution: Solution, limits: Sequence[Limit], spreads: Floats) -> Floats:
    """For each limit, the coefficients that make its column less its threshold."""
    layout, scatter = setup.rows.layout, setup.rows.scatter()
    out = np.zeros((len(limits), len(layout.keys)))
    for row, limit in zip(out, limits, strict=True):
        if limit.key in layout.index and not solution.aliased[layout.index[limit.key]]:
            row[layout.index[limit.key]] = 1.0
        else:  # a baseline is the intercept less the other levels
            own = scatter if setup.intercept else scatter.about(np.zeros_like(scatter.shift))
            others = [key for key in layout.keys if key not in (CONSTANT, limit.key)]
            dense = [key for key in others if key in layout.design.dense_keys]
            part = own.select([CONSTANT, limit.key, *dense], [key for key in others if key not in dense])
            cross = (part.sums[0, :, 1] + part.shift[1] * part.sums[0, :, 0])[part.positions(layout.keys)]
            whitened = solution.whitener.after(cross[None])
            row[:] = solution.whitener.unshifted().times(whitened.T)[:, 0]
            row *= np.abs(row) * spreads > 1e-7 * (np.abs(row) * spreads).max()
        row[0] -= limit.threshold
    return out


def _culprits(maximum: Maximum[Any], original: Maximisation[Any]) -> list[Term]:
    """A few terms that separate by themselves, found by refitting where that is affordable."""
    setup, layout = maximum.setup, original.rows.layout
    limited = list(dict.fromkeys(_terms_of(layout, limit)[0] for limit in setup.objective.loss.limits))
    if not len(setup.live):
        return limited
    slopes = setup.objective.matrix(maximum.outcome.step)[setup.intercept :]
    sizes = np.r_[[0.0] * setup.intercept, np.abs(slopes).max(axis=1) * np.sqrt(setup.squares.variances[: len(slopes)])]
    weight = {term: sizes[span].max(initial=0) for term, span in layout.spans.items()}
    ranked = sorted(weight, key=weight.__getitem__, reverse=True)
    plausible = [term for term in ranked if weight[term] > 1e-4 * weight[ranked[0]]]
    tries = int(min(24, _MOST_WORK / (original.rows.scatter().rows * (len(original.live) + 10) ** 2)))

    def separate(terms: list[Term]) -> bool:
        columns = [*range(setup.intercept), *(j for term in terms for j in layout.spans[term])]
        own = replace(setup, live=original.live[np.isin(original.live % len(layout.keys), columns)])
        own = pinned(own)[0] if limited else own
        return own.search(own.level_start(), hessian_cost=0.0).ending is Ending.SEPARATED

    if setup.objective.basis is None:
        for count in range(1, min(tries // 2, len(plausible)) + 1):
            if count == len(plausible) or separate(plausible[:count]):
                plausible = plausible[:count]
                for term in plausible[-2::-1]:
                    if separate(rest := [other for other in plausible if other != term]):
                        plausible = rest
                break
    return list(dict.fromkeys([*plausible, *limited]))
