"""The result of least squares."""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from leastwise.data.blocks import Dropped
from leastwise.data.layout import Layout
from leastwise.data.new_rows import for_rows, matched
from leastwise.display.report import Report
from leastwise.errors import OptionError, choose, listing
from leastwise.linear import analysis, hypotheses, intervals, saving
from leastwise.linear.estimate import residuals
from leastwise.linear.prediction import apply, collect
from leastwise.linear.robust import Sandwich
from leastwise.linear.solve import Solution
from leastwise.linear.summary import summarise
from leastwise.numerics import distributions
from leastwise.numerics.extended import Floats

if TYPE_CHECKING:
    import polars as pl

_MOST_JOINT_TERMS = 1_000  # past this, a robust F would take longer than the fit


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A least-squares fit. It is immutable and holds no rows.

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

    @cached_property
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

    @cached_property
    def _variance(self) -> Floats:
        return self.solution.rss / (self.df_residual or np.nan)

    @cached_property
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
        return np.array([self._joint(slopes, target) for target in range(len(self.targets))])

    def _wald(self, matrix: Floats, values: Floats, target: int) -> float:
        spread = self.sandwich if self.sandwich and self.solution.rss[target] else float(self._variance[target])
        return hypotheses.wald(matrix, values, self.layout, self.solution, target, spread)

    def _joint(self, columns: Any, target: int) -> float:
        matrix = np.zeros((len(columns), len(self.layout.names)))
        matrix[np.arange(len(columns)), columns] = 1.0
        return self._wald(matrix, np.zeros(len(columns)), target)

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
        matrix = whitener.times(whitener.times(meat).T)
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

    def test(self, *hypothesis: Any, value: Any = 0.0, target: str | int | None = None) -> hypotheses.WaldTest:
        """Test linear hypotheses jointly, with the fit's kind of errors.

        Each is an equation such as "a + 2*b = 1", or a term's name, meaning that all its columns are zero.
        Or give one matrix, to test `matrix @ coef == value`.
        """
        if all(isinstance(one, str) for one in hypothesis):
            (matrix, values), text = (
                hypotheses.restrictions(hypothesis, self.layout, self.solution),
                ", ".join(hypothesis),
            )
        elif len(hypothesis) == 1 and np.ndim(hypothesis[0]) == 1 and isinstance(hypothesis[0][0], str):
            return self.test(*hypothesis[0], target=target)
        else:
            matrix, values, text = (
                np.atleast_2d(np.asarray(hypothesis[0], float)),
                np.ravel(value),
                "matrix @ coef = value",
            )
            if (
                len(hypothesis) > 1
                or matrix.shape[1:] != (len(self.layout.names),)
                or len(values) not in (1, len(matrix))
            ):
                raise OptionError(f"Give one matrix with {len(self.layout.names)} columns, and a value for each row.")
        f = self._wald(matrix, values, self._target(target))
        return hypotheses.WaldTest(
            text, f, len(matrix), self.df_tests, float(distributions.f_tail(f, len(matrix), self.df_tests))
        )

    def anova(self, kind: str | None = None, target: str | int | None = None) -> "pl.DataFrame":
        """The analysis of variance by term.

        "sequential" adds the terms in order, as R's anova does, and is the default with classical errors.
        "marginal" tests each term that is in no interaction, given all others, with the fit's kind of errors.
        """
        which = self._target(target)
        if (
            choose("kind", kind or ("marginal" if self.sandwich else "sequential"), ("sequential", "marginal"))
            == "sequential"
        ):
            return analysis.sequential(self.layout, self.solution, which, self.df_residual)
        return analysis.marginal(self.layout, self.solution, lambda columns: self._joint(columns, which), self.df_tests)

    def vif(self) -> "pl.DataFrame":
        """Variance inflation factors: 1 / (1 - R²) of each column on the others."""
        import polars as pl

        factors = (self.solution.unit_errors * np.sqrt(np.abs(self.solution.variation))) ** 2
        return pl.DataFrame({"term": self.terms, "vif": np.where(self.solution.aliased, np.inf, factors)})[
            self.intercept :
        ]

    def predict(
        self, new: Any, interval: str | None = None, level: float = 0.95, *, scale: str = "model", weights: Any = None
    ) -> Any:
        """Predictions for new rows, whose columns are matched by name. NaN where a row has a gap or a new level.

        Args:
            new: Rows from any source.
            interval: "confidence" (for the mean) or "prediction" (for a new observation). With either, the
                result is a polars frame of prediction, lower and upper, and otherwise an array.
            level: The interval's coverage.
            scale: "original" gives a fit of log(y) in y's own units, with Duan's smearing.
            weights: The new rows' precision weights, for the prediction interval of a weighted fit.
        """
        if interval is None and scale == "model":
            layout = for_rows(self.layout, False)
            source = matched(new, layout.design)
            return _squeezed(collect(apply(source, layout, self.solution), source.length, self.solution.coef.shape[1]))
        import polars as pl

        frame = pl.concat(self.predictions(new, interval, level, scale=scale, weights=weights)).fill_null(np.nan)
        if interval is None:
            return _squeezed(frame.to_numpy(writable=True))
        return (
            frame.rename(dict(zip(frame.columns, ("prediction", "lower", "upper"), strict=True)))
            if len(self.targets) == 1
            else frame
        )

    def predictions(
        self,
        new: Any,
        interval: str | None = None,
        level: float = 0.95,
        *,
        scale: str = "model",
        weights: Any = None,
        residuals: bool = False,
        keep: tuple[str, ...] = (),
    ) -> "Iterator[pl.DataFrame]":
        """The same block by block, as frames whose columns are named after the target and its scale.

        `residuals` adds those, and `keep` names columns of the input to copy in front.
        """
        spread = intervals.Spread(self.sandwich, self._variance, self.df_tests, self.smearing)
        options = intervals.Options(interval, level, scale, residuals, keep)
        return intervals.frames(new, self.layout, self.solution, spread, options, weights)

    def fitted(self, data: Any) -> Any:
        """The fitted values for the rows of `data`: one for each, so NaN where a predictor is missing."""
        return self.predict(data)

    def residuals(self, data: Any, target: Any = None) -> Any:
        """The target less the fitted values, unweighted, for each row. Pass `target` if it was an array."""
        layout = for_rows(self.layout, True)
        source = matched(data, layout.design, target)
        parts = apply(
            source, layout, self.solution, lambda block, fitted: residuals(layout, self.solution, block) + 0 * fitted
        )
        return _squeezed(collect(parts, source.length, len(self.targets)))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit to one file, at exactly this path. `lw.load` reads it."""
        saving.write_fit(path, vars(self))

    def to_dict(self) -> dict[str, Any]:
        """The result under its attributes' names."""
        names = (
            "formula targets terms coef std_error t p errors aliased intercept n n_dropped rank df_model df_residual "
            "r2 r2_adjusted f_statistic f_p_value rss sigma mse loglik aic bic digits"
        )
        return {name: getattr(self, name) for name in names.split()} | {"dropped_by": dict(self.dropped.causes)}

    def summary(self, level: float = 0.95, *, full: bool = False) -> Report:
        """What printing the fit shows. It keeps to one screen unless `full`."""
        values = self.to_dict() | dict(zip(("lower", "upper"), self.confidence_interval(level), strict=True))
        return summarise(
            values | {"df_tests": self.df_tests, "level": level}, self.layout, self.dropped, self.notes, full
        )

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


def _ratio(top: Floats, bottom: Floats) -> Floats:
    return np.divide(top, bottom, out=np.full(top.shape, np.nan), where=bottom > 0)


def _squeezed(values: Floats) -> Floats:
    return values[:, 0] if values.shape[1] == 1 else values
