"""Two-stage least squares, as two solves of one matrix of products."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from leastwise.design.design import Key
from leastwise.numerics.extended import Floats, Indices
from leastwise.numerics.factor import ERROR, factorise
from leastwise.numerics.level_rows import crossed, in_parts, plus
from leastwise.solvers.least_squares import Solution
from leastwise.solvers.products import Products


class TwoStage(NamedTuple):
    """The first stage regresses the endogenous columns, and then the targets, on all the instruments."""

    solution: Solution  # its whitener is that of the predicted regressors, and its RSS that of the real residuals
    first: Solution
    instruments: list[Key]  # the first stage's regressors
    exogenous: int  # how many of those are also the model's
    explained: list[Key]  # its targets
    endogenous: Indices  # the places of the leading ones among the model's regressors
    unexplained: Floats  # the products of its residuals
    wanted_rank: int  # of the regressors themselves

    @staticmethod
    def of(
        products: Products,
        regressors: Sequence[Key],
        endogenous: Sequence[Key],
        excluded: Sequence[Key],
        targets: Sequence[Key],
    ) -> "TwoStage":
        exogenous, plain = (
            [key for key in regressors if key not in endogenous],
            products.regression(regressors, targets),
        )
        places = np.array([i for i, key in enumerate(regressors) if key in endogenous and key in products.keys], int)
        instruments, explained = [*exogenous, *excluded], [*(regressors[i] for i in places), *targets]
        factors, count = factorise(products.system(instruments, explained)[0]), len(explained)
        upper = np.triu(factors.rows[:, -count:, -count:])
        unexplained = upper + np.triu(upper, 1).transpose(0, 2, 1)

        sums, noise, own = products.sums.copy(), products.noise.copy(), products.places(explained)
        sums[:, own[:, None], own] = plus(sums[:, own[:, None], own], -unexplained)
        noise[own] += factors.results[ERROR, -count:]
        projected, last = products._replace(sums=sums, noise=noise), own[len(places) :]
        # The projection leaves out the residuals' part that the instruments miss, which depends on the coefficients.
        fitted, sums[:, last, last] = sums[:, last, last], products.sums[:, last, last]
        slopes = projected.regression(regressors, targets).centred[:, places]
        weights = np.concatenate([-slopes, in_parts(np.eye(len(targets)), 2)], axis=1)
        missed = crossed(weights, crossed(unexplained, weights)).diagonal(axis1=1, axis2=2)
        sums[:, last, last] = plus(fitted, missed)
        solution, first = projected.regression(regressors, targets), products.regression(instruments, explained)
        solution = solution._replace(digits=min(solution.digits, 16.0 * bool(first.digits or products.extended)))
        return TwoStage(
            solution, first, instruments, len(exogenous), explained, places, unexplained[0], plain.whitener.rank
        )

    @property
    def excluded(self) -> Indices:
        """The first stage's whitened columns that the excluded instruments bring in."""
        return np.flatnonzero(self.first.pivots >= self.exogenous)

    def predicted(self, products: Products, regressors: Sequence[Key]) -> Floats:
        """The matrix that makes the predicted regressors from the shifted columns."""
        matrix = products.placed(regressors, np.eye(len(regressors)))
        matrix[:, self.endogenous] -= products.misses(self.instruments, self.explained, self.first)[
            :, : len(self.endogenous)
        ]
        return matrix
