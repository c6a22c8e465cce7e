"""The Wald statistic of linear restrictions on the coefficients."""

from collections.abc import Sequence

import numpy as np

from leastwise.errors import OptionError, listing
from leastwise.inference.estimates import Estimates
from leastwise.inference.sandwich import BLIND, NO_VARIANCE
from leastwise.numerics.extended import Floats, Indices
from leastwise.solvers.whitened import coordinates

_MANY = 200  # restrictions from which it pays to work with the columns that are left


class Wald:
    """F statistics for one target. NaN where the covariance is singular, as with more restrictions than clusters."""

    def __init__(self, estimates: Estimates, names: Sequence[str], target: int) -> None:
        self.estimates, self.names, self.target = estimates, names, target
        self.variance, self.sandwich = float(estimates.variance[target]), estimates.sandwich
        self.coef = np.where(estimates.unknown, 0.0, estimates.coef[:, target])

    def of(self, matrix: Floats, values: Floats) -> float:
        """For `matrix @ coef == values`."""
        from scipy.linalg import solve_triangular

        touched = matrix.any(axis=0)
        if (touched & self.estimates.unknown).any():
            aliased = listing(np.array(self.names)[touched & self.estimates.unknown].tolist())
            raise OptionError(
                f"The hypothesis involves {aliased}, which is aliased or has no finite, free estimate. Leave it out."
            )
        single = np.count_nonzero(matrix) == touched.sum() == matrix.any(axis=1).sum() == len(matrix)
        if single and not values.any() and self._is_most(np.flatnonzero(touched)):
            return self.of_zeros(np.flatnonzero(touched))
        whitened = self.estimates.whitener.unshifted().after(matrix)
        basis, triangle = np.linalg.qr(whitened.T)
        sizes = np.abs(whitened).max(axis=1, initial=0.0)
        if not 0 < len(matrix) <= len(basis) or (np.abs(triangle.diagonal()) <= 1e-14 * sizes).any():
            raise OptionError("The hypotheses repeat or contradict one another, or restrict nothing. Give each once.")
        gaps = solve_triangular(triangle, matrix @ self.coef - values, trans="T", check_finite=False)
        if self.sandwich is None:
            return self._classical(gaps) / len(matrix)
        meat = self.sandwich.meat[self.target]
        return self._robust(gaps, basis.T @ meat @ basis, basis.T @ self.sandwich.blind, meat) / len(matrix)

    def of_zeros(self, columns: Indices) -> float:
        """For the hypothesis that these coefficients are zero."""
        if not self._is_most(columns):
            return self.of((columns[:, None] == np.arange(len(self.coef))) * 1.0, np.zeros(len(columns)))
        others = np.setdiff1d(np.flatnonzero(~self.estimates.unknown), columns)
        coef = self.coef.copy()
        coef[others] = 0.0
        assert self.estimates.pivots is not None
        free, fitted = coordinates(self.estimates.whitener, self.estimates.pivots, others, coef)

        def rest(vectors: Floats) -> Floats:
            return vectors - free @ (free.T @ vectors)

        if self.sandwich is None:
            return self._classical(rest(fitted)) / len(columns)
        meat = self.sandwich.meat[self.target]
        # The free directions get any variance that keeps the matrix regular: the gaps have no part in them.
        spread = rest(rest(meat).T) + meat.diagonal().mean() * free @ free.T
        return self._robust(rest(fitted), spread, rest(self.sandwich.blind), meat) / len(columns)

    def _is_most(self, columns: Indices) -> bool:
        """Never with the intercept among them, since only with it free do shifted columns give the same test."""
        most = len(columns) > max(_MANY, np.count_nonzero(~self.estimates.unknown) / 2)
        return bool(
            most and self.estimates.pivots is not None and not (len(self.estimates.whitener.offset) and columns[0] == 0)
        )

    def _classical(self, gaps: Floats) -> float:
        return float(gaps @ gaps / self.variance) if self.variance > 0 else np.nan

    def _robust(self, gaps: Floats, spread: Floats, blind: Floats, meat: Floats) -> float:
        from scipy.linalg import lapack

        if not self.variance > 0 or np.square(blind).sum() > BLIND:
            return np.nan
        size = float(np.linalg.norm(spread, 1))
        factor, failed = lapack.dpotrf(spread)
        noise = max(1e-12 * size, 1e-14 * meat.diagonal().max(), NO_VARIANCE * self.variance)
        if failed or not lapack.dpocon(factor, size)[0] * size > noise:
            return np.nan
        return float(gaps @ lapack.dpotrs(factor, gaps)[0])
