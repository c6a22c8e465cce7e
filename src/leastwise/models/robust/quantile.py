"""`lw.quantile_regression`, its standard errors, and its result."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Real
from statistics import NormalDist
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, Unpack

import numpy as np

from leastwise.design.blocks import Block
from leastwise.display.numbers import number
from leastwise.errors import OptionError
from leastwise.inference.estimates import Estimates
from leastwise.inference.kinds import RegressionOptions
from leastwise.inference.residual_scores import (
    Derivatives,
    inverse_information_root,
    joined_sandwich,
    residual_sandwich,
)
from leastwise.inference.sandwich import Classical
from leastwise.models.robust.problem import RobustFit, RobustProblem, robust_problem
from leastwise.numerics.extended import Floats
from leastwise.solvers.order_statistics import quantiles
from leastwise.solvers.quantile import fit_quantile
from leastwise.solvers.whitened import Summaries
from leastwise.solvers.whitening import Whitening
from leastwise.sources.inputs import Data, Values
from leastwise.store.archive import require
from leastwise.store.fields import Array

if TYPE_CHECKING:
    import polars as pl

# The kernel's standard deviation, in Hall and Sheather's windows. R's quantreg takes a whole one, which flattens the
# density: errors of a median are then half as large again as they should be at 100 rows.
KERNEL_WIDTH = 0.5
_NORMAL = NormalDist()
_NORMAL_QUARTILES = 1.34  # the distance between them
_FEW_BEYOND = 5  # rows for each coefficient on the thin side of a quantile, below which its errors are rough
_MANY_TIED = 0.05


@dataclass(frozen=True, eq=False, repr=False)
class QuantileFit(RobustFit):
    """A quantile regression. With several quantiles, `coef`, its kin and the predictions have a column for each.

    Example:
        >>> import leastwise as lw
        >>> fit = lw.quantile_regression({"y": [1, 2, 3, 4, 50]}, "y ~ 1", [0.25, 0.5])
        >>> fit.targets, fit.coef.round(6).tolist()
        (['y_q0.25', 'y_q0.5'], [[2.0, 3.0]])
    """

    quantiles: Annotated[Floats, Array("equations", finite=True)]
    losses: Annotated[Floats, Array("equations")]
    tied: Annotated[Floats, Array("equations")]  # how many observations lie on each line

    kind, method, reported = "quantile", "Quantile regression", "quantile loss"
    prediction_options = ("interval", "level")

    @property
    def quantile(self) -> Any:
        return self._shaped(self.quantiles)

    @property
    def loss(self) -> Any:
        """The weighted mean of the check loss. At the median, that is half the mean absolute residual."""
        return self._shaped(self.losses)

    @property
    def targets(self) -> list[str]:
        """With several quantiles, a name for each, such as `y_q0.9`."""
        (name,) = self.layout.targets
        return [f"{name}_q{own}" for own in self.quantiles.tolist()] if len(self.quantiles) > 1 else [name]

    def table(self, level: float = 0.95) -> "pl.DataFrame":
        """A row for each term (and quantile): estimate, std_error, t, p, and the confidence limits."""
        import polars as pl

        table = super().table(level)
        if len(self.quantiles) == 1:
            return table
        return table.drop("target").insert_column(0, pl.Series("quantile", self.quantiles.repeat(len(self.terms))))

    def measures(self, equation: int) -> dict[str, str]:
        return {"quantile": f"{self.quantiles[equation]:g}", "check loss": number(self.losses[equation], 4)}

    def _equation(self, target: str | float | None) -> int:
        """A quantile names its own equation."""
        known = self.quantiles.tolist()
        return known.index(target) if target in known else super()._equation(target)  # type: ignore[arg-type]

    def _noise(self) -> Floats:
        raise OptionError(
            'A quantile has only interval="confidence". For the range of new observations, fit quantile=[0.025, 0.975].'
        )

    def _statistics(self, equation: int) -> list[str]:
        quantile, rank, tied = self.quantiles[equation], self.estimates.whitener.rank, int(self.tied[equation])
        lines = [f"Quantile {quantile:g}; mean check loss {number(self.losses[equation])}"]
        if tied == self.n:
            lines.append("The fit is perfect, so standard errors, t and p are undefined.")
        elif (beyond := self.n * min(quantile, 1 - quantile)) < _FEW_BEYOND * rank:
            lines.append(f"Only about {beyond:.0f} rows lie beyond this quantile, so its standard errors are rough.")
        elif tied > 3 * rank + _MANY_TIED * self.n:
            lines.append(f"{tied:,} rows lie exactly on the fit. Its standard errors assume few ties, and are rough.")
        return lines

    def _check(self) -> None:
        require(len(self.layout.targets) == 1, "it has several targets")
        require(bool(((self.quantiles > 0) & (self.quantiles < 1)).all()), "a quantile is out of range")
        super()._check()


def quantile_regression(
    data: Data, target: Values, quantile: float | Sequence[float] = 0.5, **options: Unpack[RegressionOptions]
) -> QuantileFit:
    """Fit the median of the target, or other quantiles, as a linear function of the terms. The optimum is exact.

    Args:
        quantile: A number between 0 and 1, or several.

    The other arguments are those of `lw.fit`. `weights` multiply each row's loss. The default errors are "HC0",
    which allow for unequal spread.

    Example:
        >>> import leastwise as lw
        >>> lw.quantile_regression({"x": [1, 2, 3, 4, 5], "y": [3, 5, 70, 9, 11]}, "y ~ x").coef.round(6).tolist()
        [1.0, 2.0]
    """
    wanted = _checked(quantile)
    with robust_problem(data, target, options, "HC0") as problem:
        rows = problem.rows
        lines = [fit_quantile(rows, problem.whitening, problem.start, own) for own in wanted]
        densities, losses, tied = zip(*map(partial(_Density.of, problem), lines, wanted), strict=True)
        estimates = _estimates(problem, densities)
        fields = np.array(wanted), np.array(losses), np.array(tied)
        return QuantileFit(rows.layout, rows.training, problem.rule(lines), estimates, problem.total_squares, *fields)


def _checked(quantile: Any) -> list[float]:
    given = list(quantile) if np.ndim(quantile) == 1 else [quantile]
    if not (given and all(isinstance(own, Real) and 0 < round(float(own), 15) < 1 for own in given)):
        raise OptionError(f"quantile={quantile!r} must be a number between 0 and 1, such as 0.9, or a list of them.")
    wanted = [round(float(own), 15) for own in given]  # as for 3 * 0.1
    if len(set(wanted)) < len(wanted):
        raise OptionError(f"quantile={quantile!r} has the same quantile twice. Give each once.")
    return wanted


class _Density(NamedTuple):
    """Powell's estimate of the target's density at the line, for each row: a normal kernel on its residual.

    As in R's quantreg, a weight multiplies the row and its residual.
    """

    whitening: Whitening
    line: Floats
    quantile: float
    mean_weight: float
    tie: float  # a residual that is no larger is zero
    bandwidth: float = 0.0  # zero for a perfect fit

    @staticmethod
    def of(problem: RobustProblem, line: Floats, quantile: float) -> tuple["_Density", float, float]:
        """With the mean loss, and the number of observations on the line."""
        rows, n = problem.rows, problem.rows.census.n
        density = _Density(problem.whitening, line, quantile, rows.census.weight / n, 0.0)
        low, high = quantiles(rows, density.residuals, [0.25, 0.75])
        density = density._replace(tie=1e-9 * (high - low) + 16 * problem.whitening.rounding(line))
        total, squares, loss, tied = rows.reduce(density.sums)
        if tied == n or not problem.freedom:
            return density, 0.0, float(n)
        spread = math.sqrt(max(squares - total * (total / n), 0.0) / (n - 1)) or abs(total) / n
        if high - low > 2 * density.tie:
            spread = min(spread, (high - low) / _NORMAL_QUARTILES)
        return density._replace(bandwidth=spread * KERNEL_WIDTH * _hall_sheather(quantile, n)), loss / n, tied

    @property
    def peak(self) -> float:
        """The density that a residual of zero stands for."""
        return _NORMAL.pdf(0) / self.bandwidth if self.bandwidth else math.nan

    def weights(self, block: Block) -> Floats:
        return np.ones(block.length) if block.weights is None else block.weights / self.mean_weight

    def squared_weights(self, block: Block) -> Floats:
        return np.square(self.weights(block))

    def residuals(self, block: Block) -> Floats:
        residuals = self.whitening.residuals(self.line, block)
        return residuals if block.weights is None else residuals * self.weights(block)

    def sums(self, block: Block) -> Summaries:
        """Of the residuals, their squares, their losses and their ties."""
        residuals, counts = self.residuals(block), np.ones(block.length) if block.counts is None else block.counts
        sizes = np.abs(residuals)
        total = counts @ residuals
        loss = counts @ sizes / 2 + (self.quantile - 0.5) * total
        return Summaries([total, (counts * sizes) @ sizes, loss, counts[sizes <= self.tie].sum()])

    def heights(self, block: Block) -> Floats:
        """Each row's density, over the peak."""
        return np.exp(-0.5 * np.square(np.minimum(np.abs(self.residuals(block)) / self.bandwidth, 30.0)))

    def total_height(self, block: Block) -> float:
        return float(self.heights(block).sum() if block.counts is None else self.heights(block) @ block.counts)

    def curvature(self, block: Block) -> Floats:
        return self.heights(block) if block.weights is None else self.heights(block) * self.squared_weights(block)

    def slope(self, block: Block) -> Floats:
        """Over the peak, as the curvature is. A row on the line pulls neither way."""
        residuals = self.residuals(block)
        sides = self.quantile * (residuals > self.tie) + (self.quantile - 1) * (residuals < -self.tie)
        return np.asarray(sides * self.weights(block) / self.peak)

    def expected_slope(self, block: Block) -> Floats:
        """The root of its mean square, which is known. Where rows are independent, no more is needed."""
        return self.weights(block) * (math.sqrt(self.quantile * (1 - self.quantile)) / self.peak)


def _hall_sheather(quantile: float, n: int) -> float:
    """The width of their window, in standard deviations of the residuals."""
    z = _NORMAL.inv_cdf(quantile)
    reach = (_NORMAL.inv_cdf(0.975) ** 2 * 1.5 * _NORMAL.pdf(z) ** 2 / (2 * z**2 + 1) / n) ** (1 / 3)
    while reach >= min(quantile, 1 - quantile):
        reach /= 2
    return _NORMAL.inv_cdf(quantile + reach) - _NORMAL.inv_cdf(quantile - reach)


def _estimates(problem: RobustProblem, densities: Sequence[_Density]) -> Estimates:
    (rows, errors, whitening, _), n = problem, problem.rows.census.n
    lines, variances = (
        [own.line for own in densities],
        [own.quantile * (1 - own.quantile) / own.peak**2 for own in densities],
    )
    if not all(own.bandwidth for own in densities):
        return problem.estimates(lines, whitening, [math.nan] * len(lines), None)
    if isinstance(errors, Classical):  # every row has the same density
        root = inverse_information_root(rows, whitening, densities[0].squared_weights)
        heights = np.array([rows.reduce(own.total_height) / n for own in densities])
        return problem.estimates(lines, whitening.turned(root), (variances / heights**2).tolist(), None)
    whitening = whitening.turned(np.eye(whitening.rank) / math.sqrt(n))
    each = []
    for own, coef in zip(densities, problem.coef(lines).T, strict=True):
        derivatives = Derivatives(own.slope if errors.allows_correlation else own.expected_slope, own.curvature)
        each.append(residual_sandwich(rows, whitening, derivatives, coef, errors))
    return problem.estimates(lines, whitening, variances, joined_sandwich(each))
