"""Least squares from a scatter, with its whitener and the digits assured; and from a dataset, refined to ten digits."""

import math
from dataclasses import replace
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from leastwise.dataset.dataset import ENOUGH_DIGITS, Dataset
from leastwise.dataset.target_batches import narrowed
from leastwise.design.blocks import Block
from leastwise.design.exact_terms import dense_monomials, has_low_parts, shared_rounding
from leastwise.design.layout import Layout
from leastwise.moments.scatter import Scatter
from leastwise.moments.tally import out_of_range
from leastwise.numerics.extended import ROUNDING, Floats, Indices, add
from leastwise.numerics.factor import (
    BLUR,
    DOUBTFUL,
    LEFT,
    NEEDED,
    SHIFT,
    SIZE,
    SQUARES,
    VARIATION,
    Factorisation,
    System,
    factorise,
    factorise_quickly,
)
from leastwise.numerics.jit import run_kernel
from leastwise.numerics.packing import Columns
from leastwise.numerics.product import extended_product
from leastwise.numerics.regression import describe_columns, read_targets, whiten
from leastwise.numerics.threads import serial_blas
from leastwise.solvers.aliasing import columns_to_alias, terms_involved
from leastwise.store.fields import UNSAVED, Array, Places

_ABSORB_FROM = 500  # levels from which a factor's diagonal block is eliminated first
_TARGETS_AT_ONCE = 128  # for residuals, whose work grows with the square of this
_THREADED_FROM = 48  # columns from which BLAS might use threads
_LAPACK_FROM = 200  # columns from which a float64 factorisation is worth trying
_NO_DIAGONAL, _NO_NUMBERS, _NO_PLACES = np.empty((2, 0)), np.empty(0), np.empty(0, np.int64)


class Whitener(NamedTuple):
    """A matrix T, with a row for each term, such that T T' is the inverse of the shifted columns' Gram matrix.

    Its first columns have one entry each, `scale` in the row `absorbed`; the others are `root`.
    """

    root: Annotated[Floats, Array("parameters", "directions")]
    absorbed: Annotated[Indices, Places("absorbed", "parameters")] = _NO_PLACES
    scale: Annotated[Floats, Array("absorbed", finite=True)] = _NO_NUMBERS
    # The intercept's row of `root` for unshifted columns; empty without one. Softmax has one for each class in turn.
    offset: Annotated[Floats, Array(None)] = _NO_NUMBERS

    @property
    def rank(self) -> int:
        return len(self.absorbed) + self.root.shape[1]

    def unshifted(self) -> "Whitener":
        if not len(self.offset):
            return self
        root, intercepts = self.root.copy(), self.offset.reshape(-1, self.root.shape[1])
        root[:: len(root) // len(intercepts)] = intercepts
        return Whitener(root, self.absorbed, self.scale)

    def times(self, matrix: Floats) -> Floats:
        leading = len(self.absorbed)
        out = self.root @ matrix[leading:]
        out[self.absorbed] += self.scale[:, None] * matrix[:leading]
        return out

    def after(self, matrix: Floats) -> Floats:
        """matrix @ T."""
        return np.concatenate([matrix[:, self.absorbed] * self.scale, matrix @ self.root], axis=1)


class Solution(NamedTuple):
    """The least-squares fit of each target."""

    coef: Annotated[Floats, Array("terms", "targets")]  # NaN where aliased
    # In extended precision: the coefficients of the shifted columns, zero where aliased.
    centred: Annotated[Floats, Array(2, "terms", "targets", finite=True)]
    shift: Annotated[Floats, Array("terms", finite=True)]
    aliased: Annotated[NDArray[np.bool_], Array("terms", of="b")]
    whitener: Whitener
    unit_errors: Annotated[Floats, Array("terms")]  # the standard errors for a residual variance of one
    # A row times this is beyond one in size if its prediction depends on what was aliased.
    probe: Annotated[Floats, Array("terms")]
    variation: Annotated[Floats, Array("terms")]  # each column's sum of squares, about its mean with an intercept
    rss: Annotated[Floats, Array("targets", finite=True)]
    negligible: Annotated[Floats, Array("targets")]  # an RSS that the rounding of float64 inputs could leave
    ess: Annotated[Floats, Array("targets")]  # the sum of squares that the terms explain
    effects: Annotated[Floats, Array("directions", "targets", finite=True)]  # the targets in whitened coordinates
    pivots: Annotated[Indices, Places("directions", "terms")]  # the term that each column of the root brought in
    conditioning: float  # the relative error of the inverse
    digits: float
    # For each aliased column, which of the formula's terms explain it. The first entry is for the intercept.
    dependencies: Annotated[NDArray[np.bool_] | None, Array(None, None, of="b")] = None
    unresolved: Annotated[bool, UNSAVED] = False  # an RSS was called zero that may be larger than `negligible`


def solve(scatter: Scatter, layout: Layout) -> Solution:
    """The better of the factorisations that are worth trying. Its digits are zero if the rank is in doubt."""
    if len(scatter.keys) < _THREADED_FROM:
        return _solve(scatter, layout)
    with serial_blas():
        return _solve(scatter, layout)


def system_of(
    scatter: Scatter, layout: Layout, absorb: bool = True, last: Indices = _NO_PLACES
) -> tuple[System, Indices]:
    """The layout's columns that any row has, with `last` at their end, then the targets; and their places in it."""
    formula = layout.design.formula
    if not formula.intercept:
        scatter = scatter.about(np.zeros_like(scatter.shift))
    if plain := scatter.keys == layout.design.dense_keys and not layout.levels:
        order, leading, rounding = layout.natural_order, 0, layout.rounding
        columns = order if formula.intercept else order + 1
    else:
        targets = layout.design.dense_keys[len(layout.design.dense_keys) - len(formula.targets) :]
        places = scatter.positions([*layout.keys, *targets])
        order, leading = _order(layout, places, last) if absorb else (np.flatnonzero(places >= 0), 0)
        columns, rounding = places[order], layout.rounding[order]

    about = np.zeros((6, len(order)))
    if len(scatter.keys) > len(scatter.shift):
        about[SQUARES] = scatter.squares()[columns]
    described = (scatter.sums, scatter.shift, scatter.noise, columns, rounding, formula.intercept, about)
    if (wrong := run_kernel(describe_columns, 1e-5 * len(order), *described)) >= 0:
        raise out_of_range(repr([*layout.names, *(target.name for target in formula.targets)][order[wrong]]))
    if has_low_parts(layout.design):
        about = _with_shared_inputs(about, scatter.means()[columns], scatter.weight, layout, order)
    constant = leading if formula.intercept else -1
    matrix = (_NO_DIAGONAL, scatter.sums.copy()) if plain and formula.intercept else scatter.matrix(columns, leading)
    return System(*matrix, len(formula.targets), constant, scatter.rows, about), order


def _with_shared_inputs(about: Floats, means: Floats, weight: float, layout: Layout, order: Indices) -> Floats:
    """With the rows of `numerics.factor.SHARED`, for the powers and products among the predictors."""
    count = int(np.count_nonzero(order < layout.size))  # the targets are last
    keys, squares = [layout.keys[place] for place in order[:count]], about[SIZE] ** 2
    variation = about[VARIATION] if layout.intercept else squares - weight * means**2 + 4 * ROUNDING * squares
    about[BLUR, :count], shared = shared_rounding(
        layout.design, keys, about[BLUR, :count], means[:count], variation[:count], weight
    )
    return np.concatenate([about, np.pad(shared, ((0, 0), (0, len(order) - count)))])


def triangular_root(scatter: Scatter, layout: Layout) -> Floats:
    """The R of a QR factorisation of the weighted, shifted columns, with a row for each that is not aliased."""
    system, order = system_of(scatter, layout, absorb=False)
    count, factors = len(order) - system.targets, factorise(system)
    needed = np.flatnonzero(factors.state[:count] == NEEDED)
    root = np.zeros((len(needed), len(layout.keys)))
    root[:, order[:count]] = np.triu(factors.rows[0, :count, :count])[needed] / np.sqrt(
        factors.results[LEFT, needed, None]
    )
    return root


def _solve(scatter: Scatter, layout: Layout, last: Indices | None = None) -> Solution:
    """`last` are the columns to alias, where that has been decided."""
    system, order = system_of(scatter, layout, last=_NO_PLACES if last is None else last)
    factors, solution = factor_and_solve(system, order, layout.size, scatter.n, scatter.extended)
    if solution.whitener.rank < layout.size:
        relations = _relations(factors, system, order, layout.size)
        if last is None and layout.levels:
            wanted = columns_to_alias(scatter, layout, relations)
            if not solution.aliased[wanted].all():
                return _solve(scatter, layout, wanted)
        explained = order[system.diagonal.shape[1] + np.flatnonzero(factors.state != NEEDED)]
        solution = solution._replace(dependencies=terms_involved(layout, solution.aliased, explained, relations))
    if (computed := dense_monomials(layout.design)) and solution.digits:
        # The values of log(x) and its like are rounded, which no precision of the sums can undo.
        rounded = np.isin(order, [layout.index[key] for key, own in computed.items() if own.has_rounded_base])
        error = ROUNDING * system.about[SIZE, rounded] @ np.linalg.norm(solution.whitener.root[order[rounded]], axis=1)
        if error > 10**-solution.digits:
            solution = solution._replace(digits=max(math.floor(-10 * math.log10(2 * error)) / 10, 0.0))
    return solution


def _relations(factors: Factorisation, system: System, order: Indices, terms: int) -> Floats:
    """A row for each aliased column that any row has: each column's part in the combination that is zero."""
    columns = order[: -system.targets or None]
    relations = np.zeros((np.count_nonzero(factors.state != NEEDED), terms))
    relations[:, columns] = (factors.null_space() * np.sqrt(np.abs(system.about[SQUARES])))[:, : len(columns)]
    return relations


def solve_system(system: System, order: Indices, terms: int, n: int, extended: bool) -> Solution:
    """`order` has each column's place among the model's `terms`. The system's rows are overwritten."""
    return factor_and_solve(system, order, terms, n, extended)[1]


def factor_and_solve(
    system: System, order: Indices, terms: int, n: int, extended: bool
) -> tuple[Factorisation, Solution]:
    if system.rows.shape[1] >= _LAPACK_FROM and (quick := factorise_quickly(system)):
        solution = _read(quick, system, order, terms, n, False)
        if solution.digits >= ENOUGH_DIGITS:
            return quick, solution
    factors = factorise(system)
    return factors, _read(factors, system, order, terms, n, extended)


def _order(layout: Layout, places: Indices, last: Indices) -> tuple[Indices, int]:
    """The columns that any row has, in the order of elimination, and how many of them lead as a diagonal block."""
    present = np.flatnonzero(places >= 0)
    if len(last):
        present = np.r_[np.setdiff1d(present[present < layout.size], last), last, present[present >= layout.size]]
    if len(present) < _ABSORB_FROM:
        return present, 0
    spans = [span for term, span in layout.spans.items() if all(factor.categorical for factor in term)]
    largest = max(spans, key=len, default=range(0))
    # The last level stays behind, so that it is the one aliased if the levels add up to the intercept.
    own = present[(present >= largest.start) & (present < largest.stop) & ~np.isin(present, last)]
    if len(own) < _ABSORB_FROM:
        return present, 0
    first = np.r_[own[:-1], present[: layout.design.formula.intercept], own[-1]]
    return np.r_[first, present[~np.isin(present, first)]], len(own) - 1


def _read(factors: Factorisation, system: System, order: Indices, terms: int, n: int, final: bool) -> Solution:
    targets, leading, intercept = system.targets, system.diagonal.shape[1], system.constant >= 0
    states = factors.state.tolist()
    rank = states.count(NEEDED) - targets
    columns, absorbed = order[:-targets], order[:leading]
    root, effects, pivots = np.zeros((terms, rank)), np.empty((rank, targets)), np.empty(rank, np.int64)
    offset, scale, aliased, unit_errors = np.empty(rank), np.empty(0), np.empty(terms, bool), np.zeros(terms)
    conditioning = run_kernel(
        whiten,
        2e-6 * factors.rows[0].size,
        *factors,
        order,
        root,
        effects,
        pivots,
        offset,
        aliased,
        intercept,
        unit_errors,
    )
    about = system.about
    if leading or len(columns) < terms:  # otherwise the columns are in the model's order already
        about = np.zeros((len(about), terms))
        about[:, columns] = system.about[:, :-targets]
    if conditioning > 1e-15 and rank > 8:  # the trace bounds the largest eigenvalue, but may be rank times too gloomy
        noise = np.zeros(terms)
        noise[columns] = factors.noise[:-targets]
        conditioning = min(conditioning, 2 * _largest_eigenvalue(root * np.sqrt(noise)[:, None]))

    if leading:
        scale = system.diagonal[0] ** -0.5
        aliased[absorbed], unit_errors[absorbed] = False, np.hypot(unit_errors[absorbed], scale)
        conditioning += float((factors.noise[:leading] * scale**2).max())
    deficient = rank + leading < terms
    coefs, sums = np.zeros((3, terms, targets)), np.zeros((3, targets))
    if deficient:
        unit_errors[aliased] = coefs[0, aliased] = np.nan
    judged = (intercept, aliased, unit_errors, conditioning, n - leading - rank, final)
    error, unresolved = run_kernel(
        read_targets,
        5e-6 * terms * targets,
        factors.rows,
        factors.results,
        effects,
        system.about,
        order,
        *judged,
        coefs,
        sums,
    )
    sure = error < 1 and (final or DOUBTFUL not in states)
    return Solution(
        coef=coefs[0],
        centred=coefs[1:],
        shift=about[SHIFT, :terms],
        aliased=aliased,
        whitener=Whitener(root, absorbed, scale, offset if intercept else offset[:0]),
        unit_errors=unit_errors,
        probe=_probe(factors, system, columns, aliased) if deficient else np.zeros(terms),
        variation=about[VARIATION, :terms],
        rss=sums[0],
        negligible=sums[1],
        unresolved=unresolved,
        ess=sums[2],
        effects=effects,
        pivots=pivots,
        conditioning=conditioning,
        digits=math.floor(-10 * math.log10(error + 8 * ROUNDING)) / 10 if sure else 0.0,
    )


def _largest_eigenvalue(root: Floats) -> float:
    """Of root' root, from below, by a few steps of the power method."""
    vector = np.cos(np.arange(root.shape[1]) ** 2.0)
    for _ in range(6):
        vector = root @ (vector / math.sqrt(vector @ vector)) @ root
    return math.sqrt(vector @ vector)


def _probe(factors: Factorisation, system: System, columns: Indices, aliased: NDArray[np.bool_]) -> Floats:
    """A blend of the null vectors, each divided by what rounding could make of it in a row like the training rows."""
    null, about = factors.null_space()[:, : len(columns)], system.about[:, : len(columns)]
    tolerance = (
        np.abs(null) @ (1e-6 * np.sqrt(np.abs(about[VARIATION])) + 1e3 * about[BLUR]) / math.sqrt(system.most_rank)
    )
    probe = np.where(aliased, 1e6, 0.0)  # for cells that no training row had
    probe[columns] = (1 + np.cos(np.arange(len(null)) ** 2.0) / 2) / np.maximum(tolerance, 1e-130) @ null
    return probe / math.sqrt(max(len(null), 1))


def least_squares(rows: Dataset) -> Solution:
    """Read the rows as often as ten digits need: plainly, then in extended precision, then as residuals."""
    solution = rows.solved(lambda scatter: solve(scatter, rows.layout), skip_target_products=True)
    wanted = needs_refining(solution)
    # High powers are so nearly dependent that even extended sums lose digits, which the residuals bring back.
    wanted |= has_low_parts(rows.design) and rows.scatter().extended and 1e-13 < solution.conditioning < 1e-3
    if wanted and rows.source.repeatable:
        return _refined(rows, solution)
    return solution


def needs_refining(solution: Solution) -> bool:
    """Whether the columns are sound, and digits were lost only because the fit is nearly perfect."""
    doubtful = solution.digits < ENOUGH_DIGITS or solution.unresolved
    return doubtful and solution.conditioning < 10**-ENOUGH_DIGITS


def residuals(layout: Layout, solution: Solution, block: Block, extended: bool = False) -> Floats:
    """A column for each target, in extended precision if that is asked for or the terms would cancel."""
    targets, places, shift = solution.coef.shape[1], layout.places(block), layout.block_shift(solution.shift)
    largest = np.maximum(solution.ess, np.square(np.sqrt(np.abs(solution.variation)) @ np.abs(solution.centred[0])))
    extended = extended or not (largest < 1e8 * solution.rss).all()
    if targets <= _TARGETS_AT_ONCE or block.low:
        return _residuals(block, places, shift, solution.centred, extended)
    spans = [range(at, min(at + _TARGETS_AT_ONCE, targets)) for at in range(0, targets, _TARGETS_AT_ONCE)]
    parts = []
    for span, part in zip(spans, narrowed(block, targets, spans), strict=True):
        width, centred = part.dense.width, solution.centred[..., span.start : span.stop]
        own = np.r_[places[:width], places[block.dense.width :]]
        parts.append(_residuals(part, own, shift[:width].copy(), centred, extended))
    return np.hstack(parts)


def _residuals(block: Block, places: Indices, shift: Floats, centred: Floats, extended: bool) -> Floats:
    """`places` has each of the block's columns' place among the terms, or -1. `shift` is overwritten."""
    targets = centred.shape[2]
    high, low = (-np.where(places[:, None] < 0, 0.0, part[places]) for part in centred)
    high[block.dense.width - targets : block.dense.width] = np.eye(targets)
    if not extended:
        shift[-targets:], high[0] = -high[0], low[0]  # the targets' own offset would cancel too
        return block.times(shift, high)
    vectors = np.array([high, low]).transpose(2, 0, 1)
    return np.column_stack([block.extended_times(shift, vector) for vector in vectors])


def _refined(rows: Dataset, first: Solution) -> Solution:
    """For a nearly perfect fit, whose RSS is lost in the target's: fit the residuals, which are small."""

    layout = rows.layout

    def with_residuals(block: Block) -> Block:
        targets = residuals(layout, first, block, extended=True)
        predictors = block.dense.without_last(targets.shape[1])
        return replace(block, dense=Columns([*predictors, targets], block.length))

    return corrected(first, solve(rows.scatter_of(with_residuals), layout), layout)


def corrected(first: Solution, step: Solution, layout: Layout) -> Solution:
    """A solution, plus the fit to its residuals."""
    rss = np.where(step.rss > first.negligible, step.rss, 0.0)
    if (step.aliased != first.aliased).any() or (not rss.any() and first.digits >= ENOUGH_DIGITS):
        return first
    # The same rows give the same shifts, so the two solutions share their coordinates.
    centred = np.array(add(*first.centred, *step.centred))
    coef = np.where(first.aliased[:, None], np.nan, centred[0])
    if layout.design.formula.intercept:
        coef[0] = [_intercept(centred[:, :, target], first.shift) for target in range(coef.shape[1])]
    return first._replace(coef=coef, centred=centred, rss=rss, digits=step.digits)


def _intercept(centred: Floats, shift: Floats) -> float:
    """The prediction at zero."""
    zeros = Columns([np.zeros((1, len(shift) - 1))], 1)
    return float(extended_product(zeros, None, shift, centred)[0])
