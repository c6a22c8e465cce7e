"""The result of least squares: its statistics, its summary, and its residuals."""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Annotated, Any, Self

import numpy as np

from leastwise.dataset.dataset import ENOUGH_DIGITS, Dataset
from leastwise.design.blocks import Block
from leastwise.design.encoder import Encoder
from leastwise.design.formula.syntax import render
from leastwise.design.layout import Layout
from leastwise.design.new_rows import for_rows, matched
from leastwise.display.numbers import degrees, number, p_value
from leastwise.errors import PrecisionWarning, choose, warn
from leastwise.inference.anova import Standing, sequential
from leastwise.inference.estimates import Estimates, ratio, robust_errors
from leastwise.inference.hypotheses import Wald
from leastwise.inference.kinds import SavedSandwich
from leastwise.inference.sandwich import Classical, Errors, Scores, Scoring
from leastwise.numerics.distributions import f_tail
from leastwise.numerics.extended import Floats
from leastwise.results.inferential import Inferential
from leastwise.results.logarithms import Logarithm, to_undo
from leastwise.results.model import Model, PredictionOptions
from leastwise.results.prediction import Finish, Predictor, linear_predictor, squeezed
from leastwise.results.regression import Regression
from leastwise.solvers.aliasing import dependency_lines
from leastwise.solvers.least_squares import Solution, residuals
from leastwise.solvers.rule import Rule
from leastwise.solvers.whitened import whitened
from leastwise.solvers.wide_least_squares import least_squares_of_any_shape
from leastwise.sources.inputs import Data, Values
from leastwise.sources.source import Source
from leastwise.sources.table import Table
from leastwise.store.archive import require
from leastwise.store.fields import Array

if TYPE_CHECKING:
    import polars as pl

    from leastwise.results.output import Output

_MOST_JOINT_TERMS = 1_000  # past this, a robust F would take longer than the fit


@dataclass(frozen=True, eq=False, repr=False)
class LeastSquares(Regression):
    """All of a `Fit` but its plots, which are drawn from this. `r2` and its kin have an entry for each target."""

    solution: Solution
    log_weight: float  # the sum of the logarithms of the precision weights
    sandwich: SavedSandwich
    robust_errors: Annotated[Floats | None, Array("terms", "targets")]
    smearing: Annotated[Floats, Array("targets")]  # Duan's factor; NaN unless the target is a logarithm

    kind = "least-squares"
    method = "Least squares"
    prediction_options = ("interval", "level", "weights", "scale", "residuals")
    reported = "t rank df_model df_residual r2 r2_adjusted f_statistic f_p_value rss sigma mse loglik aic bic digits"

    @classmethod
    def of(cls, rows: Dataset, errors: Errors) -> Self:
        solution, log_weight = least_squares_of_any_shape(rows)
        layout, training = rows.layout, rows.training
        freedom, sandwich, robust = training.n - solution.whitener.rank, None, None
        if freedom and not isinstance(errors, Classical):
            score = partial(least_squares_scores, layout, solution)
            scoring = Scoring.over(rows, score, len(solution.pivots), solution.whitener.rank)
            sandwich = errors.sandwich(scoring.about(solution.coef, solution.whitener))
        if sandwich:
            units, variance = solution.unit_errors, solution.rss / freedom
            robust = robust_errors(layout.names, solution.whitener, units, variance, sandwich, _unit_dummies(layout))
        warn_of_digits(solution.digits)
        smearing = smearing_factors(rows, lambda factors: rows.reduce(partial(_smeared, layout, solution, factors)))
        return cls(layout, training, solution, log_weight, sandwich, robust, smearing)

    def refit(self, source: Source) -> Self:
        """The same model, with the same kind of errors, on other rows."""
        return self.of(Dataset(source, self.layout.design, quiet=True), self.estimates.errors)

    @cached_property
    def rule(self) -> Rule:  # type: ignore[override]
        return Rule.of(self.solution)

    @cached_property
    def estimates(self) -> Estimates:  # type: ignore[override]
        own, variance, errors = self.solution, self._variance, self._std_errors()
        return Estimates(
            own.coef, errors, own.aliased, own.whitener, variance, self.df_tests, self.sandwich, own.pivots
        )

    def _std_errors(self) -> Floats:
        if self.robust_errors is None:
            return self.solution.unit_errors[:, None] * np.sqrt(self._variance)
        return self.robust_errors * (self.solution.rss > 0)

    @property
    def std_error(self) -> Any:
        return self._shaped(self._std_errors())  # a loop of small fits would notice the rest of `estimates`

    @property
    def t(self) -> Any:
        return self.statistic

    @property
    def _variance(self) -> Floats:
        return self.solution.rss / (self.df_residual or np.nan)

    @cached_property
    def _f(self) -> Floats:
        if self.sandwich is None or not self.df_model:
            return ratio(self.solution.ess, self._variance * self.df_model)
        if self.df_model > _MOST_JOINT_TERMS:
            return np.full(len(self.targets), np.nan)
        slopes = np.flatnonzero(~self.solution.aliased)[self.intercept :]
        return np.array([self._wald(target).of_zeros(slopes) for target in range(len(self.targets))])

    @property
    def _f_freedom(self) -> float:
        return self.estimates.freedom_of(np.arange(self.intercept, self.layout.size))

    def _wald(self, target: int) -> Wald:
        return Wald(self.estimates, self.layout.names, target)

    @property
    def digits(self) -> float:
        """How many digits the arithmetic assures, for each coefficient against itself or its standard error."""
        return self.solution.digits

    @property
    def rank(self) -> int:
        return self.solution.whitener.rank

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
    def rss(self) -> Any:
        return self._shaped(self.solution.rss)

    @property
    def r2(self) -> Any:
        """The share of the variation explained: about the mean or, without an intercept, about zero."""
        return self._shaped(ratio(self.solution.ess, self.solution.ess + self.solution.rss))

    @property
    def r2_adjusted(self) -> Any:
        return 1 - (1 - self.r2) * (self.n - self.intercept) / (self.df_residual or np.nan)

    @property
    def f_statistic(self) -> Any:
        """For the hypothesis that all terms but the intercept are zero, with the fit's kind of errors."""
        return self._shaped(self._f)

    @property
    def f_p_value(self) -> Any:
        return self._shaped(f_tail(self._f, self.df_model, self._f_freedom))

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

    def anova(self, kind: str | Inferential | None = None, target: str | int | None = None) -> "pl.DataFrame":
        """The analysis of variance by term or, given another fit of the same rows, a test of the smaller.

        "sequential" adds the terms in order, as R's anova does, and is the default with classical errors.
        "marginal" tests each term that is in no interaction, given all others, with the fit's kind of errors.
        Nested fits get an F test if the larger has classical errors, and otherwise a Wald test with its errors.
        """
        if not isinstance(kind, Model):
            kind = choose("kind", kind or ("marginal" if self.sandwich else "sequential"), ("sequential", "marginal"))
        if kind == "sequential":
            return sequential(self.layout, self.solution, self._equation(target), self.df_residual)
        return super().anova(kind, target)

    def _standing(self, equation: int) -> Standing:
        rss = float(self.solution.rss[equation])
        facts = {**super()._standing(equation).facts, "log weight": self.log_weight, **self._row_facts(equation)}
        return Standing(self.n - self.df_residual, self.df_residual, facts, "rss", rss, float(self._variance[equation]))

    def _row_facts(self, equation: int) -> dict[Hashable, float]:
        """The sums of squares of the target, and of each column that is its own term."""
        own, layout = self.solution, self.layout
        plain = {span[0]: name for term, span in layout.spans.items() if (name := layout.design.bare(term))}
        squares: dict[Hashable, float] = {
            (name, self.intercept): own.variation[i] for i, name in plain.items() if not own.aliased[i]
        }
        return squares | {self.intercept: own.ess[equation] + own.rss[equation]}

    def vif(self) -> "pl.DataFrame":
        """Variance inflation factors: 1 / (1 - R²) of each column on the others."""
        import polars as pl

        factors = (self.solution.unit_errors * np.sqrt(np.abs(self.solution.variation))) ** 2
        factors[self.solution.aliased] = np.inf
        return pl.DataFrame({"term": self.terms, "vif": factors}).slice(int(self.intercept))

    def fitted(self, data: Data) -> Any:
        """The fitted values for the rows of `data`: one for each, so NaN where a predictor is missing."""
        return self.predict(data)

    def residuals(self, data: Data, target: Values = None) -> Any:
        """The target less the fitted values, unweighted, for each row. Pass `target` if it was an array."""
        layout = for_rows(self.layout, True)
        return squeezed(self._predictor_of(layout)._replace(finish=self._misses_of(layout)).array(data, target))

    def _predictor(self) -> Predictor:
        return self._predictor_of(for_rows(self.layout, False))

    def _predictor_of(self, layout: Layout) -> Predictor:
        return linear_predictor(layout, self.rule)

    def _misses_of(self, layout: Layout) -> Finish:
        """From a block that has its targets, and its predictions, to its residuals."""
        return partial(_misses, layout, self.solution)

    def _output(self, new: Data, options: PredictionOptions) -> "Output":
        """With the choices that only least squares has: the target's original scale, and the residuals."""
        targets, judged = self.layout.design.formula.targets, for_rows(self.layout, True)
        logarithms = to_undo(targets, self.smearing) if options.scale == "original" else [None] * len(targets)
        output = super()._output(new, options)
        if not (options.residuals or any(logarithms)):
            return output
        scales = zip(targets, logarithms, strict=True)
        shown = [render(target.node.args[0], shown=True) if logarithm else target.name for target, logarithm in scales]
        if len(set(shown)) < len(shown):  # as for y and log(y), both in y's units
            shown = [f"{name}_from_{target.name}" for name, target in zip(shown, targets, strict=True)]
        kinds = ("predicted", "lower", "upper") if options.interval else ("predicted",)
        names = [f"{kind}_{name}" for name in shown for kind in kinds]
        # A new observation's limits are quantiles, which need no smearing.
        smears = [kind == "predicted" or options.interval == "confidence" for kind in kinds]
        undone = [
            (log, factor if smear else 1.0)
            for log, factor in zip(logarithms, self.smearing, strict=True)
            for smear in smears
        ]
        misses = self._misses_of(judged) if options.residuals else None

        def columns(table: Table, values: Floats) -> list[Floats]:
            found = [log.undo(own, factor) if log else own for own, (log, factor) in zip(values.T, undone, strict=True)]
            if misses:
                block = Encoder(judged.design, table).block()
                found += list(block.spread(misses(block, block.select(values[:, :1]))).T)
            return found

        if misses:
            assert output.reads
            names, reads = names + [f"residual_{name}" for name in self.targets], judged.design.request
            reads = reads._replace(
                columns=tuple(dict.fromkeys([*reads.columns, *output.reads.columns])), rows=output.reads.rows
            )
            output = replace(output, source=matched(output.source, judged.design), reads=reads)
        return replace(output, schema=dict.fromkeys(names, float), columns=columns)

    def measures(self, equation: int) -> dict[str, str]:
        r2, sigma, aic = (np.ravel(values)[equation] for values in (self.r2, self.sigma, self.aic))
        return {
            "R²": number(r2, 4) + " (uncentred)" * (not self.intercept),
            "sigma": number(sigma, 4),
            "AIC": number(aic),
        }

    def _explained_line(self, equation: int) -> str:
        r2, adjusted = (number(np.ravel(values)[equation], 4) for values in (self.r2, self.r2_adjusted))
        centred = self.intercept or self.layout.design.formula.absorbed
        return f"{'R²' if centred else 'Uncentred R²'} {r2}, adjusted {adjusted}"

    def _statistics(self, equation: int) -> list[str]:
        def value(name: str) -> float:
            return float(np.ravel(getattr(self, name))[equation])

        def shown(name: str, digits: int = 6) -> str:
            return number(value(name), digits)

        first = self._explained_line(equation)
        if not np.isnan(value("f_statistic")):
            first += f"; F({self.df_model:,}, {degrees(self._f_freedom)}) = {shown('f_statistic', 4)}"
            first += f", p {p_value(value('f_p_value'), True)}"
        lines = [
            first,
            f"sigma {shown('sigma')} on {self.df_residual:,} degrees of freedom; mean squared error {shown('mse')}",
        ]
        if not self.df_residual:
            return [*lines, "There are as many coefficients as rows, so standard errors, t and p are undefined."]
        if value("rss") > 0:
            return [*lines, f"log-likelihood {shown('loglik')}, AIC {shown('aic')}, BIC {shown('bic')}"]
        if np.isnan(value("r2")):
            return [*lines, "The target is constant, so t, p and R² are undefined."]
        return [*lines, "The fit is perfect, so t and p are undefined."]

    def _closing(self, full: bool) -> list[str]:
        errors, *rest = super()._closing(full)
        explained = dependency_lines(self.layout, self.aliased, self.solution.dependencies)
        if explained:  # in the line that names them, which a short summary cuts to fit
            rest[-1] = " ".join([rest[-1], *explained])
        return [f"{errors} The arithmetic assures {int(self.digits)} digits.", *rest]

    def _design_notes(self) -> list[str]:
        logs = ", ".join(target.name for target in self.layout.design.formula.targets if Logarithm.of(target))
        note = f'Predictions are of {logs}; scale="original" (--scale original) undoes the logarithm.'
        return super()._design_notes() + [note] * bool(logs)

    def _check(self) -> None:
        solution, whitener, layout = self.solution, self.solution.whitener, self.layout
        pivots, absorbed, rank = solution.pivots, whitener.absorbed, self.rank
        require(max(rank, 1) <= self.n and len(whitener.offset) == len(pivots) * self.intercept, "its sizes differ")
        require((self.sandwich is None) == (self.robust_errors is None), "its standard errors are incomplete")
        super()._check()
        require(
            np.array_equal(np.sort(np.r_[pivots, absorbed]), np.flatnonzero(~solution.aliased)), "its columns differ"
        )
        require(not self.intercept or pivots[:1].tolist() == [0], "its intercept is missing")
        factors = [span for term, span in layout.spans.items() if all(factor.categorical for factor in term)]
        require(not len(absorbed) or any(np.isin(absorbed, span).all() for span in factors), "it absorbs no factor")
        require(0 <= solution.digits <= 16, "its digits are out of range")
        require(bool(np.isfinite(whitener.root).all() and np.isfinite(whitener.offset).all()), "its root is not finite")
        positive = np.r_[whitener.scale, whitener.root[pivots, np.arange(len(pivots))]]
        require(bool((positive > 0).all() and (solution.rss >= 0).all()), "a variance is negative")


def least_squares_scores(layout: Layout, solution: Solution, block: Block) -> Scores:
    errors = residuals(layout, solution, block).T
    rows = whitened(layout, solution.shift, solution.whitener, block)
    return Scores(rows, errors if block.weights is None else errors * np.sqrt(block.weights))


def _unit_dummies(layout: Layout) -> list[int]:
    """The dummies for the clusters themselves, with the intercept that stands for the first, beside other terms."""
    clustered = {factor.column for factor in layout.design.clusters}
    spans = [span for term, span in layout.spans.items() if all(f.categorical and f.column in clustered for f in term)]
    if not 0 < len(spans) < len(layout.spans):
        return []
    return [*range(layout.intercept), *(place for span in spans for place in span)]


def _misses(layout: Layout, solution: Solution, block: Block, fitted: Floats) -> Floats:
    """The residuals of the rows that have a prediction."""
    return np.where(np.isnan(fitted), np.nan, residuals(layout, solution, block))


def warn_of_digits(digits: float) -> None:
    if digits < ENOUGH_DIGITS:
        warn(
            f"The arithmetic assures only {digits:g} digits: the columns are nearly dependent, or the fit "
            "is nearly perfect. Drop columns, or use poly() without raw=True.",
            PrecisionWarning,
        )


def smearing_factors(rows: Dataset, total: Callable[[Floats], Floats]) -> Floats:
    """Duan's factor for each logarithmic target, the mean of its exponentiated residuals; NaN for the others.

    `total` adds up `smearing_sums` over the rows, given what turns each target into a natural logarithm.
    """
    logarithms = list(map(Logarithm.of, rows.design.formula.targets))
    if not (any(logarithms) and rows.source.repeatable):
        return np.array([np.nan] * len(logarithms))
    sums = total(np.array([logarithm.factor if logarithm else np.nan for logarithm in logarithms]))
    return np.asarray(sums[1:] / sums[0])


def smearing_sums(block: Block, logarithms: Floats) -> Floats:
    scale = np.ones(block.length) if block.scale is None else block.scale
    with np.errstate(over="ignore"):
        return np.r_[scale.sum(), scale @ np.exp(logarithms)]


def _smeared(layout: Layout, solution: Solution, factors: Floats, block: Block) -> Floats:
    return smearing_sums(block, factors * residuals(layout, solution, block))
