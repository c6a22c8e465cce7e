"""What the robust fits share: their rows, their start from least squares, and the fields of their results."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from leastwise.dataset.cache import cached
from leastwise.dataset.dataset import Dataset
from leastwise.dataset.prepare import prepare
from leastwise.errors import FormulaError, listing
from leastwise.inference.anova import Standing
from leastwise.inference.estimates import Estimates
from leastwise.inference.kinds import choose_errors
from leastwise.inference.sandwich import Errors, Sandwich
from leastwise.numerics.extended import Floats
from leastwise.numerics.threads import serial_blas
from leastwise.results.regression import Regression
from leastwise.solvers.least_squares import Solution
from leastwise.solvers.rule import Rule
from leastwise.solvers.whitening import Whitening
from leastwise.sources.inputs import Data, Values


@dataclass(frozen=True, eq=False, repr=False)
class RobustFit(Regression):
    """What quantile and Huber fits both keep."""

    rule: Rule
    estimates: Estimates
    total_squares: float  # of the target, by which fits of other rows are told apart

    def _standing(self, equation: int) -> Standing:
        standing = super()._standing(equation)
        return standing._replace(facts={**standing.facts, self.intercept: self.total_squares})


class RobustProblem(NamedTuple):
    rows: Dataset  # kept for many passes
    errors: Errors
    whitening: Whitening
    least_squares: Solution

    @property
    def start(self) -> Floats:
        return self.least_squares.centred[0, :, 0]

    @property
    def freedom(self) -> int:
        return self.rows.census.n - self.whitening.rank

    @property
    def total_squares(self) -> float:
        return float(self.least_squares.ess[0] + self.least_squares.rss[0])

    def rule(self, lines: Sequence[Floats]) -> Rule:
        return Rule.of(self.least_squares)._replace(matrix=np.column_stack(lines))

    def coef(self, lines: Sequence[Floats]) -> Floats:
        """A column for each line, with NaN where a term is aliased."""
        coef = self.rule(lines).unshifted(self.rows.layout.intercept)
        return np.where(self.least_squares.aliased[:, None], np.nan, coef)

    def estimates(
        self, lines: Sequence[Floats], whitening: Whitening, variances: Sequence[float], sandwich: Sandwich | None
    ) -> Estimates:
        """The covariance is that of `whitening`, times each variance or about the sandwich's meat."""
        names, whitener = self.rows.layout.names, whitening.whitener()
        return Estimates.of(names, self.coef(lines), whitener, np.array(variances), self.freedom, sandwich)


@contextmanager
def robust_problem(data: Data, target: Values, options: Mapping[str, Any], errors: str) -> Iterator[RobustProblem]:
    """The source is read once, so a stream serves for every kind of error. `errors` is the default kind."""
    kind, roles, _, rest = choose_errors(options, errors)
    dataset = prepare(data, target, roles=roles, offsets="subtracted", **rest)
    if len(targets := dataset.design.formula.targets) > 1:
        raise FormulaError(f"A robust fit takes one target, not {listing(t.name for t in targets)}. Fit each in turn.")
    with cached(dataset) as rows, serial_blas():
        yield RobustProblem(rows, kind, *Whitening.of(rows))
