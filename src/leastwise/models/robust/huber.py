"""`lw.huber`, its standard errors, and its result."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import NamedTuple, Unpack

import numpy as np

from leastwise.design.blocks import Block
from leastwise.display.numbers import number
from leastwise.errors import OptionError, warn
from leastwise.inference.estimates import Estimates
from leastwise.inference.kinds import RegressionOptions
from leastwise.inference.residual_scores import Derivatives, residual_sandwich
from leastwise.inference.sandwich import Classical
from leastwise.models.robust.problem import RobustFit, RobustProblem, robust_problem
from leastwise.numerics.extended import Floats
from leastwise.solvers.huber import THRESHOLD, fit_huber, pearson_residuals
from leastwise.solvers.whitening import Whitening
from leastwise.sources.inputs import Data, Values

_NO_SCALE = "At least half the rows lie exactly on the fit, so the scale is zero and the standard errors are undefined."


@dataclass(frozen=True, eq=False, repr=False)
class HuberFit(RobustFit):
    """Huber's M-estimate.

    Example:
        >>> import leastwise as lw
        >>> lw.huber([1, 2, 3, 4, 5, 6], [3.1, 4.9, 70, 9.1, 10.9, 13]).n_downweighted
        1
    """

    threshold: float
    scale: float  # the median size of the residuals over 0.6745: for normal noise, its standard deviation
    n_downweighted: int  # observations more than `threshold` scales from the fit
    iterations: int

    kind, method, reported = "huber", "Huber regression", "threshold scale n_downweighted iterations"

    def measures(self, equation: int) -> dict[str, str]:
        return {"scale": number(self.scale, 4)}

    def _noise(self) -> Floats:
        """Of a new observation that is no outlier."""
        return np.array([self.scale**2])

    def _statistics(self, equation: int) -> list[str]:
        if not self.scale:
            return [_NO_SCALE]
        return [
            f"Scale {number(self.scale)}; {self.n_downweighted:,} of {self.n:,} lie beyond {self.threshold:g} scales, "
            "and count for less"
        ]


def huber(
    data: Data, target: Values, *, threshold: float = THRESHOLD, **options: Unpack[RegressionOptions]
) -> HuberFit:
    """Fit a linear model in which far rows count for less, as `rlm` in R's MASS does.

    Args:
        threshold: The loss is the square up to so many scales, and grows in a straight line beyond. The default, 1.345,
            keeps 95% of the efficiency of least squares on normal noise.

    The other arguments are those of `lw.fit`.

    Example:
        >>> import leastwise as lw
        >>> lw.huber([1, 2, 3, 4, 5, 6], [3.1, 4.9, 70, 9.1, 10.9, 13]).coef.round(1).tolist()
        [1.1, 2.0]
    """
    if not (isinstance(threshold, Real) and 0 < threshold < math.inf):
        raise OptionError(f"threshold={threshold!r} must be a number of scales above 0, such as 1.345.")
    with robust_problem(data, target, options, "classical") as problem:
        rows, whitening = problem.rows, problem.whitening
        line, scale, iterations = fit_huber(rows, whitening, problem.start, threshold)
        if scale and problem.freedom:
            estimates, beyond = _estimates(problem, _Clipping(whitening, line, threshold * scale))
        else:
            warn(_NO_SCALE)
            estimates, beyond, scale = problem.estimates([line], whitening, [math.nan], None), 0, 0.0
        fields = problem.total_squares, float(threshold), scale, beyond, iterations
        return HuberFit(rows.layout, rows.training, problem.rule([line]), estimates, *fields)


class _Clipping(NamedTuple):
    """The derivatives of Huber's loss at a line."""

    whitening: Whitening
    line: Floats
    bend: float
    mean_weight: float = 1.0

    def sums(self, block: Block) -> Floats:
        """The squares of the clipped residuals, and the number that were clipped."""
        sizes = np.abs(pearson_residuals(self.whitening, self.line, block))
        counts = np.ones(block.length) if block.counts is None else block.counts
        return np.array([counts @ np.square(np.minimum(sizes, self.bend)), counts @ (sizes > self.bend)])

    def slope(self, block: Block) -> Floats:
        clipped = pearson_residuals(self.whitening, self.line, block).clip(-self.bend, self.bend)
        return clipped if block.weights is None else clipped * np.sqrt(block.weights) / self.mean_weight

    def curvature(self, block: Block) -> Floats:
        within = np.abs(pearson_residuals(self.whitening, self.line, block)) <= self.bend
        return np.where(within, 1.0 if block.weights is None else block.weights / self.mean_weight, 0.0)


def _estimates(problem: RobustProblem, clipping: _Clipping) -> tuple[Estimates, int]:
    """With the number of observations past the bend."""
    (rows, errors, whitening, _), lines = problem, [clipping.line]
    n, weight = rows.census.n, rows.census.weight
    squares, beyond = rows.reduce(clipping.sums)
    within = 1 - beyond / n or math.nan
    correction = 1 + whitening.rank * (1 - within) / within / (n - 1)  # Huber's, for small samples
    variance = squares / problem.freedom * (correction / within) ** 2
    whitening, sandwich = whitening.turned(np.eye(whitening.rank) / math.sqrt(weight)), None
    if not isinstance(errors, Classical) and beyond < n:
        clipping = clipping._replace(mean_weight=weight / n)
        derivatives = Derivatives(clipping.slope, clipping.curvature)
        sandwich = residual_sandwich(rows, whitening, derivatives, problem.coef(lines)[:, 0], errors)
    return problem.estimates(lines, whitening, [variance], sandwich), int(beyond)
