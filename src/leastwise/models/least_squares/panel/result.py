"""The result of least squares with fixed effects, instruments or both."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, Self

import numpy as np

from leastwise.dataset.dataset import Dataset
from leastwise.design.blocks import Block
from leastwise.design.layout import Layout
from leastwise.display.numbers import number
from leastwise.display.report import Grid
from leastwise.errors import OptionError, listing
from leastwise.inference.anova import Standing
from leastwise.inference.estimates import ratio
from leastwise.inference.sandwich import Errors
from leastwise.models.least_squares.diagnostics.fitted_rows import Transformed
from leastwise.models.least_squares.model import Fit
from leastwise.models.least_squares.panel.effects import FixedEffects
from leastwise.models.least_squares.panel.effects_model import EffectsModel, fitted_with_effects
from leastwise.models.least_squares.panel.estimation import panel_fields
from leastwise.models.least_squares.panel.fitted_blocks import PanelBlocks
from leastwise.models.least_squares.panel.instruments import (
    FirstStage,
    SpecificationTest,
    endogeneity_test,
    overidentification_test,
)
from leastwise.numerics.extended import Floats
from leastwise.results.inferential import Inferential
from leastwise.results.prediction import Finish, Predictor
from leastwise.sources.source import Source
from leastwise.store.archive import require
from leastwise.store.fields import Array

if TYPE_CHECKING:
    import polars as pl

_FIRST_STAGE = ("endogenous", "instruments", "coef", "std_error", "f", "weak")  # in `to_dict`


@dataclass(frozen=True, eq=False, repr=False)
class PanelFit(EffectsModel, Fit, Transformed):
    """A `Fit` whose formula has fixed effects or instruments. `n` leaves out the singletons.

    Example:
        >>> import leastwise as lw
        >>> data = {"firm": list("aabbbc"), "x": [1, 2, 1, 2, 3, 9], "y": [2, 4, 11, 13, 16, 0]}
        >>> fit = lw.fit(data, "y ~ x | firm")
        >>> fit.coef.round(3).tolist(), fit.n_singletons, fit.fixed_effects()["estimate"].round(3).to_list()
        ([2.4], 1, [-0.6, 8.533])
    """

    total_squares: Annotated[Floats, Array("targets")]
    within_squares: Annotated[Floats, Array("targets")]  # what the effects leave of those; NaN without any
    absorbed_effects: FixedEffects | None
    first_stage: FirstStage | None  # None without instruments

    kind = "panel"
    reported = "r2_within"

    @classmethod
    def of(cls, rows: Dataset, errors: Errors) -> Self:
        return cls(**panel_fields(rows, errors))  # type: ignore[arg-type]

    @property
    def method(self) -> str:  # type: ignore[override]
        return "Two-stage least squares" if self.layout.design.formula.endogenous else "Least squares"

    @property
    def df_residual(self) -> int:
        return max(self.n - self.rank - self.df_absorbed, 0)

    @property
    def r2(self) -> Any:
        """The share of the variation explained, with the fixed effects. With instruments it can be negative."""
        return self._shaped(1 - ratio(self.solution.rss, self.total_squares))

    @property
    def r2_adjusted(self) -> Any:
        return 1 - (1 - self.r2) * (self.n - (self.intercept or self.df_absorbed > 0)) / (self.df_residual or np.nan)

    @property
    def r2_within(self) -> Any:
        """The share that the terms explain of the variation that the fixed effects leave."""
        explained = self.within_squares - self.solution.rss if self.first_stage else self.solution.ess
        return self._shaped(ratio(explained, self.within_squares))

    @property
    def aic(self) -> Any:
        return super().aic + 2 * self.df_absorbed

    @property
    def bic(self) -> Any:
        return super().bic + math.log(self.n) * self.df_absorbed

    def _instrumented(self) -> FirstStage:
        if not self.first_stage:
            raise OptionError("This fit has no instrumented estimate. Name instruments as in 'y ~ x | price ~ cost'.")
        return self.first_stage

    def anderson_rubin(self, level: float = 0.95, target: str | int | None = None) -> list[tuple[float, float]]:
        """A confidence set for the one endogenous coefficient, which holds however weak the instruments are.

        It is a list of intervals, whose limits may be infinite. It is empty if the instruments contradict each other.
        """
        stage, equation = self._instrumented(), self._equation(target)
        if len(stage.endogenous) > 1:
            raise OptionError(f"The Anderson-Rubin set is for one endogenous term, not {listing(stage.endogenous)}.")
        at = self.terms.index(stage.endogenous[0]), equation
        return stage.accepted(level, equation, float(self.estimates.coef[at]), float(self.estimates.std_error[at]))

    def overidentification(self, target: str | int | None = None) -> SpecificationTest | None:
        """Whether the instruments agree: Sargan's test or, with robust errors, Hansen's. None without a spare one."""
        return overidentification_test(self._instrumented(), self._equation(target), self.sandwich is None)

    def endogeneity(self, target: str | int | None = None) -> SpecificationTest | None:
        """Wu and Hausman's test of whether plain least squares would do, with the fit's kind of errors."""
        return endogeneity_test(self._instrumented(), self._equation(target))

    def anova(self, kind: str | Inferential | None = None, target: str | int | None = None) -> "pl.DataFrame":
        """As for any `Fit`, after the fixed effects. With instruments, every test is Wald's."""
        if self.first_stage and kind == "sequential":
            raise OptionError("With instruments, sums of squares do not add up term by term. Use kind='marginal'.")
        return super().anova(kind or ("marginal" if self.first_stage else None), target)

    def _standing(self, equation: int) -> Standing:
        standing = super()._standing(equation)
        return standing._replace(measure="", misfit=np.nan) if self.first_stage else standing

    def _row_facts(self, equation: int) -> dict[Hashable, float]:
        return {bool(self.intercept or self.absorbed_effects): self.total_squares[equation]}

    def to_dict(self) -> dict[str, Any]:
        found = super().to_dict()
        if stage := self.first_stage:
            found["first_stage"] = {name: getattr(stage, name) for name in _FIRST_STAGE}
        return found

    def fitted_blocks(self, source: Source) -> PanelBlocks:
        return PanelBlocks.of(self, source)

    def _predictor_of(self, layout: Layout) -> Predictor:
        if not (effects := self.absorbed_effects):
            return super()._predictor_of(layout)
        return self._effects_predictor(layout, effects)

    def _misses_of(self, layout: Layout) -> Finish:
        effects = self.absorbed_effects
        return (
            partial(_misses, partial(fitted_with_effects, layout, self.rule, effects))
            if effects
            else super()._misses_of(layout)
        )

    def measures(self, equation: int) -> dict[str, str]:
        found = self._effects_measures() | super().measures(equation)
        if self.absorbed_effects:
            found["R²"], found["within R²"] = (number(np.ravel(own)[equation], 4) for own in (self.r2, self.r2_within))
        if stage := self.first_stage:
            found["first-stage F"] = number(stage.f.min(), 4)
            del found["AIC"]
        return found

    def _body(self, level: float, full: bool) -> list[Grid | list[str]]:
        return super()._body(level, full) if self.terms else [*map(self._statistics, range(len(self.targets)))]

    def _explained_line(self, equation: int) -> str:
        within = f", within {number(np.ravel(self.r2_within)[equation], 4)}"
        return super()._explained_line(equation) + within * bool(self.absorbed_effects)

    def _statistics(self, equation: int) -> list[str]:
        first, sigma, *rest = super()._statistics(equation)
        if not ((stage := self.first_stage) and self.df_residual and self.solution.rss[equation] > 0):
            return [first, sigma, *rest]
        lines = [first, sigma, stage.strength_line()]
        if len(stage.endogenous) == 1:
            found = _written(self.anderson_rubin(target=equation))
            lines.append(
                f"Anderson-Rubin 95% set for {stage.endogenous[0]}{', which allows for that' * stage.weak}: {found}."
            )
        tests = {"Over-identification": self.overidentification(equation), "Endogeneity": self.endogeneity(equation)}
        return lines + [f"{name}: {test}." for name, test in tests.items() if test]

    def _check(self) -> None:
        super()._check()
        if self.first_stage:
            self.first_stage.check(len(self.targets))
            require(set(self.first_stage.endogenous) <= set(self.terms), "its endogenous terms are unknown")


def _misses(evaluate: partial[Floats], block: Block, fitted: Floats) -> Floats:
    values = evaluate(block)[:, :-1]
    targets = block.dense.last(values.shape[1]) + (0.0 if block.offset is None else block.offset[:, None])
    return np.where(np.isnan(fitted), np.nan, targets - values)


def _written(intervals: list[tuple[float, float]]) -> str:
    if not intervals:
        return "empty, so the instruments contradict each other"
    if math.isnan(intervals[0][0]):
        return "undefined, because the errors leave the instruments' covariance singular"
    if intervals == [(-math.inf, math.inf)]:
        return "the whole line"
    return " and ".join(
        f"up to {number(high, 4)}"
        if low == -math.inf
        else f"from {number(low, 4)} up"
        if high == math.inf
        else f"{number(low, 4)} to {number(high, 4)}"
        for low, high in intervals
    )
