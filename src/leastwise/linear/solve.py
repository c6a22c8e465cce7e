"""Least squares from a scatter: the coefficients, the whitening of the columns, and the digits assured."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from leastwise.data.accumulate import LARGEST, SMALLEST, out_of_range
from leastwise.data.design import CONSTANT
from leastwise.data.layout import Layout
from leastwise.data.scatter import Scatter
from leastwise.numerics.extended import ROUNDING, Floats, Indices, add
from leastwise.numerics.factor import Factorisation, System, factorise, factorise_quickly

ENOUGH_DIGITS = 10.0
_ABSORB_FROM = 500  # levels from which a factor's diagonal block is eliminated first
_LAPACK_FROM = 200  # columns from which a float64 factorisation is worth trying


class Whitener(NamedTuple):
    """A matrix T, with a row for each term, such that T T' is the inverse of the shifted columns' Gram matrix.

    Its first columns have one entry each, `scale` in the row `absorbed`; the others are `root`.
    """

    root: Floats
    absorbed: Indices
    scale: Floats
    offset: Floats  # the intercept's row of `root`, for unshifted columns; empty without an intercept

    def unshifted(self) -> "Whitener":
        return self._replace(root=np.concatenate([self.offset[None], self.root[1:]])) if len(self.offset) else self

    def times(self, matrix: Floats) -> Floats:
        leading = len(self.absorbed)
        out = self.root @ matrix[leading:]
        out[self.absorbed] += self.scale[:, None] * matrix[:leading]
        return out

    def after(self, matrix: Floats) -> Floats:
        """matrix @ T."""
        return np.concatenate([matrix[:, self.absorbed] * self.scale, matrix @ self.root], axis=1)

    def norms(self) -> Floats:
        """The square roots of the inverse's diagonal."""
        squares = np.einsum("ij,ij->i", self.root, self.root)
        if len(self.absorbed):
            squares[self.absorbed] += self.scale**2
        return np.sqrt(squares)


@dataclass(frozen=True)
class Solution:
    """Arrays have a row for each term and a column for each target."""

    coef: Floats  # NaN where aliased
    centred: Floats  # extended: the coefficients of the shifted columns, zero where aliased
    shift: Floats
    aliased: NDArray[np.bool_]
    whitener: Whitener
    unit_errors: Floats  # the standard errors for a residual variance of one
    probe: Floats  # a row times this is beyond one in size if its prediction depends on what was aliased
    variation: Floats  # each column's sum of squares, about its mean if there is an intercept
    rss: Floats
    negligible: Floats  # an RSS that the rounding of float64 inputs could leave
    unresolved: bool  # an RSS was called zero that may be larger than that
    ess: Floats  # the sum of squares that the terms explain
    effects: Floats  # the targets in whitened coordinates: a row for each column of the root
    pivots: Indices  # the term that each of those columns brought in
    conditioning: float  # the relative error of the inverse
    digits: float


def solve(scatter: Scatter, layout: Layout) -> Solution:
    """The better of the factorisations that are worth trying. Its digits are zero if the rank is in doubt."""
    design = layout.design
    if not design.formula.intercept:
        scatter = scatter.about(np.zeros_like(scatter.shift))
    keys = [*layout.keys, *design.dense_keys[-len(design.formula.targets) :]]
    places = scatter.positions(keys)
    order, leading = _order(layout, places)
    columns = places[order]

    shift, squares, totals = scatter.shifts()[columns], scatter.squares()[columns], scatter.sums[0, columns, 0]
    weight = scatter.weight
    sizes = np.sqrt(squares / weight) + np.abs(shift)
    if not (sizes.min() >= SMALLEST and sizes.max() <= LARGEST):
        wrong = ~(sizes <= LARGEST) | ((sizes < SMALLEST) & ((totals != 0) | (shift != 0)))
        if wrong.any():
            names = [*layout.names, *(target.name for target in design.formula.targets)]
            raise out_of_range(repr(names[order[wrong.argmax()]]))
    sizes *= math.sqrt(weight)
    targets = len(design.formula.targets)
    system = System(
        *scatter.matrix(columns, leading),
        targets,
        shift,
        scatter.noise[columns],
        sizes,
        layout.rounding[order] * sizes,
        scatter.rows,
    )
    constant = leading if layout.keys[0] == CONSTANT else -1
    variation = squares - totals * (totals / weight) if constant >= 0 else squares

    if len(order) - leading >= _LAPACK_FROM and (quick := factorise_quickly(system, constant)):
        solution = _read(quick, system, order, layout, variation, scatter.n, False)
        if solution.digits >= ENOUGH_DIGITS:
            return solution
    return _read(factorise(system, constant), system, order, layout, variation, scatter.n, scatter.extended)


def _order(layout: Layout, places: Indices) -> tuple[Indices, int]:
    """The columns that any row has, in the order of elimination, and how many of them lead as a diagonal block."""
    present = np.flatnonzero(places >= 0)
    if len(present) < _ABSORB_FROM:
        return present, 0
    spans = [span for term, span in layout.spans.items() if all(factor.categorical for factor in term)]
    largest = max(spans, key=len, default=range(0))
    # The last level stays behind, so that it is the one aliased if the levels add up to the intercept.
    own = present[(present >= largest.start) & (present < largest.stop)]
    if len(own) < _ABSORB_FROM:
        return present, 0
    first = np.r_[own[:-1], present[: layout.design.formula.intercept], own[-1]]
    return np.r_[first, np.setdiff1d(present, first)], len(own) - 1


def _read(
    factors: Factorisation, system: System, order: Indices, layout: Layout, variation: Floats, n: int, final: bool
) -> Solution:
    """With `final`, the arithmetic is the best there is, and what it cannot tell from zero is zero."""
    terms, targets, leading = len(layout.keys), system.targets, system.diagonal.shape[1]
    intercept = layout.design.formula.intercept
    count, columns = len(factors.left) - targets, order[:-targets]
    lower = np.tril(factors.rows[0, :count, :-targets], leading - 1)
    lower.reshape(-1)[leading :: leading + count + 1] = 1.0
    used = np.flatnonzero(~factors.aliased[:count])
    roots, pivots = np.sqrt(factors.left[used]), columns[leading + used]

    root = np.zeros((terms, len(used)))
    root[columns] = lower[used].T / roots
    scale = system.diagonal[0] ** -0.5
    whitener = Whitener(root, columns[:leading], scale, factors.offset[used] / roots if intercept else scale[:0])
    aliased = np.ones(terms, bool)
    aliased[columns[:leading]] = aliased[pivots] = False
    centred = np.zeros((2, terms, targets))
    centred[:, columns] = -factors.rows[:, count:, :-targets].transpose(0, 2, 1)
    coef = centred[0].copy()
    if intercept:
        coef[0] = -factors.offset[count:]
        centred[:, 0] = add(centred[0, 0], centred[1, 0], system.shift[-targets:], 0.0)
    shift, noise, spread = np.zeros((3, terms))
    shift[columns], noise[columns], spread[columns] = (
        system.shift[:-targets],
        factors.noise[:-targets],
        variation[:-targets],
    )

    rss, doubt = factors.left[count:].copy(), factors.error[count:]
    zero = rss <= doubt
    freedom = n - leading - len(used)
    negligible, unresolved = np.zeros(targets), False
    if zero.any():
        sizes = np.abs(centred[0].T[:, columns]) @ system.sizes[:-targets] + system.sizes[-targets:]
        negligible = np.square(2 * ROUNDING * sizes) * zero
        unresolved = bool((np.abs(rss) > negligible)[zero].any())
        rss[zero] = 0.0
    effects = factors.rows[0, used, -targets:] / roots[:, None]
    # Where it can be, a sum of squares: TSS - RSS would cancel for a weak fit.
    ess = np.maximum(variation[-targets:] - rss, 0.0) if leading else np.square(effects[intercept:]).sum(axis=0)

    # A coefficient is off by at most its unit error times sqrt(conditioning * doubt).
    conditioning = _conditioning(whitener, noise)
    unit_errors = whitener.unshifted().norms()
    slack = np.sqrt(doubt) * math.sqrt(conditioning)
    if zero.any():
        coef[(np.abs(coef) <= unit_errors[:, None] * slack) & zero] = 0.0
        centred[:, intercept:][:, coef[intercept:] == 0] = 0.0
    coef += 0.0  # no negative zeros
    unit_errors[aliased] = coef[aliased] = np.nan
    with np.errstate(all="ignore"):
        signal = np.fmin.reduce(np.abs(coef) / unit_errors[:, None], initial=np.inf)
        signal = np.maximum(signal, np.sqrt(np.maximum(rss, doubt) / max(freedom, 1)))
        cancellation = np.where(zero, 0.0 if final else np.sign(doubt), doubt / rss)
        error = max(np.fmax(slack / signal, cancellation).max(), conditioning) + 8 * ROUNDING
    digits = 0.0 if factors.doubtful and not final else max(0.0, math.floor(-10 * math.log10(error)) / 10)

    probe = np.zeros(terms)
    if aliased.any():
        probe = _probe(lower, factors, system, columns, spread[columns] / n, aliased, n)
    return Solution(
        coef,
        centred,
        shift,
        aliased,
        whitener,
        unit_errors,
        probe,
        spread,
        rss,
        negligible,
        unresolved,
        ess,
        effects,
        pivots,
        conditioning,
        digits,
    )


def _conditioning(whitener: Whitener, noise: Floats) -> float:
    """The largest eigenvalue of the inverse with each column scaled by its noise, from above."""
    scaled = whitener.root * np.sqrt(noise)[:, None]
    largest = trace = float(np.vdot(scaled, scaled))
    if trace > 1e-15 and min(scaled.shape) > 8:  # the trace is a bound, but up to the rank too gloomy
        vector = np.cos(np.arange(scaled.shape[1]) ** 2.0)
        for _ in range(6):
            vector = scaled @ (vector / np.linalg.norm(vector)) @ scaled
        largest = min(trace, 2 * float(np.linalg.norm(vector)))
    if len(whitener.absorbed):
        largest += float((noise[whitener.absorbed] * whitener.scale**2).max())
    return largest


def _probe(
    lower: Floats,
    factors: Factorisation,
    system: System,
    columns: Indices,
    variances: Floats,
    aliased: NDArray[np.bool_],
    n: int,
) -> Floats:
    """A blend of the null vectors, each divided by what rounding could make of it in a row like the training rows."""
    null = lower[factors.aliased[: len(lower)]]
    tolerance = np.abs(null) @ (
        1e-6 * np.sqrt(np.abs(variances)) + 1e3 * system.rounding[: len(columns)] / math.sqrt(n)
    )
    probe = np.where(aliased, 1e6, 0.0)  # for cells that no training row had
    probe[columns] = (1 + np.cos(np.arange(len(null)) ** 2.0) / 2) / np.maximum(tolerance, 1e-130) @ null
    return probe / math.sqrt(max(len(null), 1))
