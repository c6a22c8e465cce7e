"""Quantile regression, as scikit-learn's estimator."""

import warnings
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn import linear_model

from leastwise.errors import DataWarning
from leastwise.inference.estimates import Estimates
from leastwise.models.robust.quantile import QuantileFit, quantile_regression
from leastwise.numerics.extended import Floats
from leastwise.sklearn.front import Front, Given
from leastwise.solvers.check_loss import typical_size
from leastwise.solvers.least_squares import Whitener
from leastwise.solvers.quantile import fit_quantile
from leastwise.solvers.rule import Rule
from leastwise.solvers.whitening import Whitening

_NEGLIGIBLE = (
    1e-12  # of the largest term or a typical target: what rounding leaves of a slope that the penalty holds at zero
)


class QuantileRegressor(Front, linear_model.QuantileRegressor):  # type: ignore[misc]
    """The least mean check loss plus `alpha` times the sum of the slopes' sizes. As in scikit-learn, alpha is 1.

    Example:
        >>> from leastwise.sklearn import QuantileRegressor
        >>> QuantileRegressor(alpha=0).fit([[1], [2], [3], [4], [5]], [3, 5, 70, 9, 11]).coef_.round(6).tolist()
        [2.0]
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        given = self._given(X, y, sample_weight, y_numeric=True)
        if self.alpha:
            self.result_ = _penalised(given, self.quantile, self.alpha)
        else:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "The standard error", DataWarning)  # the namesake has none
                self.result_ = quantile_regression(
                    given.data, given.y, self.quantile, intercept=given.intercept, weights=given.weights
                )
        self._adopt(given, np.nan_to_num(self.result_.coef)[:, None], True)
        self.n_iter_ = 1
        return self


def _penalised_coef(given: Given, quantile: float, alpha: float, weights: Floats) -> Floats:
    """The penalty on a slope is the check loss of two more rows, with one and minus one in its column."""
    X, width, first = given.X.astype(np.float64, copy=False), given.X.shape[1], int(given.intercept)
    constant, centre = np.ones((len(weights), first)), np.zeros(width)
    if sparse.issparse(X):
        unit = sparse.eye_array(width, width + first, k=first)
        matrix = sparse.vstack([sparse.hstack([constant, X]), unit, -unit], "csr")
    else:
        unit, centre = np.eye(width, width + first, first), first * (weights @ X) / given.weight
        matrix = np.block([[constant, X - centre], [unit], [-unit]])
    level = first * np.median(given.y)
    targets = np.r_[given.y - level, np.zeros(2 * width)]
    weights = np.r_[weights, np.full(2 * width, alpha * given.weight)]
    whitening, start = Whitening.of(rows := Given(matrix, targets, weights, False).dataset())
    coef = fit_quantile(rows, whitening, start.centred[0, :, 0], quantile)
    sizes = np.abs(coef) * whitening.spreads
    coef[first:][sizes[first:] <= _NEGLIGIBLE * max(sizes.max(), typical_size(targets))] = 0.0
    coef[:first] += level - centre @ coef[first:]
    return coef


def _penalised(given: Given, quantile: float, alpha: float) -> QuantileFit:
    """It has no standard errors."""
    rows, weights = given.dataset(), np.ones(len(given.y)) if given.weights is None else given.weights
    layout, coef = rows.layout, _penalised_coef(given, quantile, alpha, weights)
    residuals = given.y - given.X @ coef[layout.intercept :] - coef[0] * layout.intercept
    loss = np.average(residuals * (quantile - (residuals < 0)), weights=weights)
    estimates = Estimates.of(layout.names, coef[:, None], Whitener(np.empty((layout.size, 0))), np.array([np.nan]), 0)
    training = rows.training._replace(notes=(f"Under the L1 penalty, alpha={alpha:g}, there are no standard errors.",))
    rule = Rule(np.zeros(layout.size), coef[:, None])
    squares = float(weights @ np.square(given.y - layout.intercept * np.average(given.y, weights=weights)))
    return QuantileFit(layout, training, rule, estimates, squares, np.array([quantile]), np.array([loss]), np.zeros(1))
