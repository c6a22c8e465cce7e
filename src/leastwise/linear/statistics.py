"""The coefficients of a least-squares fit, their errors, and the statistics of the whole."""

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from leastwise.data.blocks import Dropped
from leastwise.data.layout import Layout
from leastwise.errors import OptionError, listing
from leastwise.linear.sandwich import Sandwich
from leastwise.linear.solve import Solution
from leastwise.linear.wald import Wald
from leastwise.numerics import distributions
from leastwise.numerics.extended import Floats

if TYPE_CHECKING:
    import polars as pl

_MOST_JOINT_TERMS = 1_000  # past this, a robust F would take longer than the fit


@dataclass(frozen=True, eq=False, repr=False)
class Statistics:
    """A fit's state, and the numbers that follow from it without any rows.

    With several targets, `coef` and its kin have a column for each, and `r2` and its kin an entry for each.
    What is undefined is NaN.
    """

    layout: Layout
    solution: Solution
    n: int  # observations used, with counts
    log_weight: float
    dropped: Dropped
    sandwich: Sandwich | None
    robust_errors: Floats | None
    smearing: Floats
    notes: tuple[str, ...]
    inputs: tuple[Path, ...] = ()  # the files that it was read from, which `save` will not overwrite

    def _shaped(self, values: Floats) -> Any:
        """Without the targets' axis if there is only one."""
        if values.shape[-1] > 1:
            return values.copy()
        return float(values[0]) if values.ndim == 1 else values[..., 0].copy()

    @property
    def formula(self) -> str:
        return self.layout.design.text

    @property
    def targets(self) -> list[str]:
        """What the fit predicts, and so on which scale: `log(y)` for a fit of log(y)."""
        return [target.name for target in self.layout.design.formula.targets]

    @property
    def terms(self) -> list[str]:
        return list(self.layout.names)

    @property
    def aliased(self) -> list[str]:
        """The terms that the others determine, and which therefore have no estimate."""
        return [self.layout.names[i] for i in np.flatnonzero(self.solution.aliased)]

    @property
    def intercept(self) -> bool:
        return self.layout.design.formula.intercept

    @property
    def errors(self) -> str:
        """The kind of standard error."""
        return self.sandwich.label if self.sandwich else "classical"

    @property
    def digits(self) -> float:
        """How many digits the arithmetic assures, for each coefficient against itself or its standard error."""
        return self.solution.digits

    @property
    def n_dropped(self) -> int:
        """Observations left out for a missing value."""
        return self.dropped.rows

    @property
    def rank(self) -> int:
        return len(self.solution.pivots) + len(self.solution.whitener.absorbed)

    @property
    def df_residual(self) -> int:
        return self.n - self.rank

    @property
    def df_model(self) -> int:
        return self.rank - self.intercept

    @property
    def df_tests(self) -> int:
        """The degrees of freedom of tests and intervals: with clusters, their number less one."""
        return self.sandwich.freedom if self.sandwich else self.df_residual

    @property
    def _variance(self) -> Floats:
        return self.solution.rss / (self.df_residual or np.nan)

    @property
    def _errors(self) -> Floats:
        if self.robust_errors is not None:
            return self.robust_errors * (self.solution.rss > 0)
        return self.solution.unit_errors[:, None] * np.sqrt(self._variance)

    @cached_property
    def _t(self) -> Floats:
        return _ratio(self.solution.coef, self._errors)

    @cached_property
    def _f(self) -> Floats:
        if self.sandwich is None or not self.df_model:
            return _ratio(self.solution.ess, self._variance * self.df_model)
        if self.df_model > _MOST_JOINT_TERMS:
            return np.full(len(self.targets), np.nan)
        slopes = np.flatnonzero(~self.solution.aliased)[self.intercept :]
        return np.array([self._wald(target).of_zeros(slopes) for target in range(len(self.targets))])

    def _wald(self, target: int) -> Wald:
        return Wald(self.layout, self.solution, target, float(self._variance[target]), self.sandwich)

    def _target(self, target: str | int | None) -> int:
        names = self.targets
        if target in names:
            return names.index(str(target))
        if (target is None and len(names) == 1) or target in range(len(names)):
            return int(target or 0)
        raise OptionError(f"Say which target is meant: target= takes one of {listing(names)}.")

    @property
    def coef(self) -> Any:
        return self._shaped(self.solution.coef)

    @property
    def std_error(self) -> Any:
        return self._shaped(self._errors)

    @property
    def t(self) -> Any:
        return self._shaped(self._t)

    @property
    def p(self) -> Any:
        """Two-sided p-values."""
        return self._shaped(distributions.t_tails(self._t, self.df_tests))

    def confidence_interval(self, level: float = 0.95) -> tuple[Any, Any]:
        """The lower and the upper limits of the coefficients."""
        reach = distributions.t_reach(level, self.df_tests) * self._errors
        return self._shaped(self.solution.coef - reach), self._shaped(self.solution.coef + reach)

    @property
    def rss(self) -> Any:
        return self._shaped(self.solution.rss)

    @property
    def r2(self) -> Any:
        """The share of the variation explained: about the mean or, without an intercept, about zero."""
        return self._shaped(_ratio(self.solution.ess, self.solution.ess + self.solution.rss))

    @property
    def r2_adjusted(self) -> Any:
        return 1 - (1 - self.r2) * (self.n - self.intercept) / (self.df_residual or np.nan)

    @property
    def f_statistic(self) -> Any:
        """For the hypothesis that all terms but the intercept are zero, with the fit's kind of errors."""
        return self._shaped(self._f)

    @property
    def f_p_value(self) -> Any:
        return self._shaped(distributions.f_tail(self._f, self.df_model, self.df_tests))

    @property
    def sigma(self) -> Any:
        """The residual standard error, sqrt(RSS / df_residual)."""
        return self._shaped(np.sqrt(self._variance))

    @property
    def mse(self) -> Any:
        """RSS / n: the mean squared error, and the maximum-likelihood estimate of the noise's variance."""
        return self._shaped(self.solution.rss / self.n)

    @property
    def loglik(self) -> Any:
        """The Gaussian log-likelihood at its maximum."""
        with np.errstate(divide="ignore"):
            return self._shaped((self.log_weight - self.n * (np.log(2 * np.pi * self.solution.rss / self.n) + 1)) / 2)

    @property
    def aic(self) -> Any:
        """As in R, the noise's variance counts as a parameter."""
        return 2 * (self.rank + 1) - 2 * self.loglik

    @property
    def bic(self) -> Any:
        return math.log(self.n) * (self.rank + 1) - 2 * self.loglik

    def covariance(self, target: str | int | None = None) -> Floats:
        """The coefficients' covariance matrix."""
        which, whitener = self._target(target), self.solution.whitener.unshifted()
        meat = self.sandwich.meat[which] if self.sandwich else np.eye(self.rank) * self._variance[which]
        matrix = whitener.times(whitener.times(meat).T) * (self.solution.rss[which] > 0)
        undefined = np.isnan(self._errors[:, which])
        matrix[undefined] = matrix[:, undefined] = np.nan
        return matrix

    def table(self, level: float = 0.95) -> "pl.DataFrame":
        """A row for each term (and target): estimate, std_error, t, p, and the confidence limits."""
        import polars as pl

        values = (self.coef, self.std_error, self.t, self.p, *self.confidence_interval(level))
        targets = self.targets
        labels = {"target": [name for name in targets for _ in self.layout.names]} if len(targets) > 1 else {}
        names = ("estimate", "std_error", "t", "p", "lower", "upper")
        numbers = {name: column.T.ravel() for name, column in zip(names, values, strict=True)}
        return pl.DataFrame({**labels, "term": self.terms * len(targets), **numbers})

    def to_dict(self) -> dict[str, Any]:
        """The result under its attributes' names."""
        names = (
            "formula targets terms coef std_error t p errors aliased intercept n n_dropped rank df_model df_residual "
            "r2 r2_adjusted f_statistic f_p_value rss sigma mse loglik aic bic digits"
        )
        return {name: getattr(self, name) for name in names.split()} | {"dropped_by": dict(self.dropped.causes)}


def _ratio(top: Floats, bottom: Floats) -> Floats:
    return np.divide(top, bottom, out=np.full(top.shape, np.nan), where=bottom > 0)
