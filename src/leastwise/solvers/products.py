"""`Products`: a full matrix of sums of products, in which any columns can be regressed on any others."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from leastwise.design.design import CONSTANT, Design, Key
from leastwise.design.exact_terms import has_low_parts, shared_rounding
from leastwise.moments.scatter import Scatter
from leastwise.moments.tally import out_of_range
from leastwise.numerics.extended import ROUNDING, Floats, Indices
from leastwise.numerics.factor import BLUR, NOISE, SHARED, SHIFT, SIZE, SQUARES, VARIATION, System
from leastwise.numerics.regression import LARGEST, SMALLEST
from leastwise.solvers.least_squares import Solution, solve_system


class Products(NamedTuple):
    """Unlike a scatter's, these may be of columns that fixed effects have left, or that instruments predict."""

    keys: tuple[Key, ...]  # the first is the constant
    shift: Floats
    sums: Floats  # (2, columns, columns)
    noise: Floats  # entry (i, j) is good to sqrt(noise[i] * noise[j])
    size: Floats  # each column's norm as it was given, to which the rounding of its inputs is in proportion
    rounding: Floats
    n: int  # the rows, with counts, less the directions that have been taken out
    extended: bool
    blur: Floats  # how far that rounding may move each column; then the rows of `numerics.factor.SHARED`, if any

    @staticmethod
    def of(scatter: Scatter, design: Design) -> "Products":
        sums, shift = scatter.matrix(np.arange(len(scatter.keys)))[1], scatter.shifts()
        with np.errstate(all="ignore"):
            typical = np.sqrt(sums[0].diagonal() / scatter.weight) + np.abs(shift)
        if (wrong := ~(typical <= LARGEST) | ((typical < SMALLEST) & ((sums[0, 0] != 0) | (shift != 0)))).any():
            raise out_of_range(repr(":".join(sorted(name for name, _ in scatter.keys[wrong.argmax()]))))
        size, rounding = typical * np.sqrt(scatter.weight), np.array([design.rounding(key) for key in scatter.keys])
        blur = (size * rounding)[None]
        if has_low_parts(design):
            squares, gaps = sums[0].diagonal(), sums[0, 0] / scatter.weight
            variation = squares * (1 + 4 * ROUNDING) - gaps * sums[0, 0]
            blur = np.vstack(shared_rounding(design, scatter.keys, blur[0], shift + gaps, variation, scatter.weight))
        return Products(scatter.keys, shift, sums, scatter.noise, size, rounding, scatter.n, scatter.extended, blur)

    def places(self, keys: Sequence[Key]) -> Indices:
        """-1 for a column that no row has."""
        index = {key: i for i, key in enumerate(self.keys)}
        return np.array([index.get(key, -1) for key in keys], np.int64)

    def system(self, regressors: Sequence[Key], targets: Sequence[Key]) -> tuple[System, Indices]:
        """With each of its columns' places among those asked for. A constant, if there is one, comes first."""
        places = self.places([*regressors, *targets])
        order = np.flatnonzero(places >= 0)
        columns, constant = places[order], CONSTANT in regressors[:1]
        rows = self.sums.take(columns, 1).take(columns, 2)
        about = np.zeros((SHARED + len(self.blur) - 1, len(order)))
        about[SHIFT], about[NOISE], about[SIZE] = self.shift[columns], self.noise[columns], self.size[columns]
        about[SQUARES] = about[VARIATION] = np.maximum(rows[0].diagonal(), 0.0)
        about[[BLUR, *range(SHARED, len(about))], : -len(targets)] = self.blur[:, columns[: -len(targets)]]
        if constant:
            about[VARIATION] -= rows[0, 0] * (rows[0, 0] / rows[0, 0, 0])
        return System(np.empty((2, 0)), rows, len(targets), 0 if constant else -1, self.n, about), order

    def regression(self, regressors: Sequence[Key], targets: Sequence[Key]) -> Solution:
        return solve_system(*self.system(regressors, targets), len(regressors), self.n, self.extended)

    def misses(self, regressors: Sequence[Key], targets: Sequence[Key], solution: Solution) -> Floats:
        """The matrix that makes a regression's residuals from the shifted columns."""
        high, low = solution.centred.copy()
        own = self.places(targets)
        if CONSTANT in regressors[:1]:
            high[0] = high[0] - self.shift[own] + low[0]
        matrix = -self.placed(regressors, high)
        matrix[own, np.arange(len(own))] += 1.0
        return matrix

    def placed(self, keys: Sequence[Key], rows: Floats) -> Floats:
        """From a row for each of these columns, a row for each of its own."""
        matrix = np.zeros((len(self.keys) + 1, rows.shape[1]))
        matrix[self.places(keys)] = rows
        return matrix[:-1]
