"""Whether a robust fit would be much more precise than least squares, though no single row moves that."""

import numpy as np

from leastwise.models.least_squares.diagnostics.survey import Sketch
from leastwise.models.least_squares.result import LeastSquares
from leastwise.solvers.huber import NORMAL_MEDIAN, THRESHOLD

_FEWEST_SPARE = 50  # residual degrees of freedom
_WORTHWHILE = 0.75  # Huber's standard errors, over those of least squares
_SMALLEST_SCALE = 0.05  # of sigma: below it, the sketch's bins are too coarse to tell how much would be gained


def long_tails_remark(fit: LeastSquares, sketch: Sketch) -> str:
    """Empty if there is little to gain, or if the robust fits do not take such a formula."""
    formula = fit.layout.design.formula
    if fit.df_residual < _FEWEST_SPARE or formula.absorbed or formula.endogenous:
        return ""
    (shares, residuals), counts = sketch.quantiles(), sketch.residuals[0][sketch.residuals[0] > 0]
    sizes = np.abs(residuals - np.interp(0.5, shares, residuals))
    scale = float(np.quantile(sizes, 0.5, weights=counts, method="inverted_cdf")) / NORMAL_MEDIAN
    bend = THRESHOLD * max(scale, _SMALLEST_SCALE)
    clipped = np.average(np.minimum(sizes, bend) ** 2, weights=counts) ** 0.5
    if clipped / np.average(sizes <= bend, weights=counts) > _WORTHWHILE:
        return ""
    return (
        "The residuals have long tails, so lw.huber or lw.quantile_regression would be more precise, if typical rows "
        "matter more than the mean."
    )
