"""Models that have standard errors: their tables, tests and intervals."""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from leastwise.design.blocks import Block
from leastwise.design.design import Design
from leastwise.design.encoder import row_weights
from leastwise.design.formula.factors import column_factor
from leastwise.design.new_rows import matched
from leastwise.errors import OptionError, choose, listing, warn
from leastwise.inference.anova import Standing, marginal, nested, require_same_rows
from leastwise.inference.derived import Estimate, delta_errors, depends_on_aliasing, value_and_gradient
from leastwise.inference.estimates import Estimates
from leastwise.inference.hypotheses import Wald, WaldTest, restrictions
from leastwise.inference.sandwich import Sandwich
from leastwise.inference.term_names import Parameters, place_of
from leastwise.numerics.distributions import f_tail, t_reach
from leastwise.numerics.extended import Floats, Indices
from leastwise.results.cluster_notes import cluster_lines
from leastwise.results.effects.responses import Response
from leastwise.results.model import Model, PredictionOptions, equation_of, term_table
from leastwise.results.prediction import Predictor, squeezed
from leastwise.sources.inputs import Data, Inputs, Values
from leastwise.sources.source import Source
from leastwise.store.archive import require
from leastwise.store.atomic import StrPath

if TYPE_CHECKING:
    import polars as pl

    from leastwise.display.plots import Plot
    from leastwise.results.output import Output

_SETTINGS = ("quantile", "threshold", "power", "cost")
Variances = Callable[[Block], Floats]  # of a block's fitted values, with a column for each


def limits(
    variances: Variances, reach: float, noise: Floats | None, weighing: Design | None, block: Block, fitted: Floats
) -> Floats:
    """For each column of `fitted`: itself, and its lower and upper limits, `reach` standard errors away.

    `noise` is the variance of a new observation of weight one, if the limits are for that and not for the mean.
    """
    total = variances(block)
    if noise is not None:
        weights = row_weights(weighing, block.table)[0] if weighing else None
        with np.errstate(divide="ignore", invalid="ignore"):
            total = total + noise / (1.0 if weights is None else block.select(weights)[:, None])
    width = reach * np.sqrt(total)
    return np.stack([fitted, fitted - width, fitted + width], axis=2).reshape(len(fitted), -1)


def weighted_rows(new: Data, design: Design, weights: Values) -> tuple[Source, Design | None]:
    """The new rows, and a design that reads their precision weights if they have any."""
    if weights is None:
        return matched(new, design), None
    if not isinstance(weights, str):
        inputs = Inputs(new)
        weights, new = inputs.attach(weights, "weights", "weights", ["(weights)"])[0], inputs.source()
    source = matched(new, design)
    factor = column_factor(weights, source.schema)
    return source, replace(design, weights=factor, schema={name: source.schema[name] for name in factor.columns})


class Inferential(Model):
    """A subclass has `estimates`, as a field or a property. `_variances` gives it intervals on predictions.

    With several targets, `coef` and its kin have a column for each. What is undefined is NaN.
    """

    estimates: Estimates
    reported = "terms coef std_error p errors"
    prediction_options: ClassVar[tuple[str, ...]] = ("interval", "level", "weights")

    @property
    @abstractmethod
    def terms(self) -> list[str]: ...

    def _shaped(self, values: Floats) -> Any:
        """A copy, without the targets' axis if there is only one."""
        if values.shape[-1] > 1:
            return values.copy()
        return float(values[0]) if values.ndim == 1 else values[..., 0].copy()

    @property
    def coef(self) -> Any:
        return self._shaped(self.estimates.coef)

    @property
    def std_error(self) -> Any:
        return self._shaped(self.estimates.std_error)

    @property
    def statistic(self) -> Any:
        """Each coefficient over its standard error: t, or z where the model has no variance to estimate."""
        return self._shaped(self.estimates.statistic)

    @property
    def p(self) -> Any:
        """Two-sided p-values."""
        return self._shaped(self.estimates.p)

    @property
    def errors(self) -> str:
        """The kind of standard error."""
        return self.estimates.label

    @property
    def effective_clusters(self) -> Any:
        """How many equal clusters would give each coefficient as even a footing. None unless errors are clustered.

        Example:
            >>> import leastwise as lw
            >>> rows = {"g": [1, 1, 2, 2, 3, 3], "x": [-1, 1, -1, 1, -1, 1], "y": [1, 2, 2, 5, 3, 4]}
            >>> lw.fit(rows, "y ~ x", cluster="g").effective_clusters.round(6).tolist()
            [3.0, 3.0]
        """
        sandwich = self._clustered
        if sandwich is None:
            return None
        return self._like_coef(np.nan if sandwich.effective_clusters is None else sandwich.effective_clusters[:, None])

    @property
    def df_terms(self) -> Any:
        """The degrees of freedom of each coefficient's p-value and interval: with CR2, Bell and McCaffrey's."""
        return self._like_coef(self.estimates.term_freedom[:, None])

    @property
    def p_bootstrap(self) -> Any:
        """Two-sided p-values from the wild cluster bootstrap. None unless the fit was given `bootstrap=`."""
        sandwich = self._clustered
        return None if sandwich is None or sandwich.p_bootstrap is None else self._like_coef(sandwich.p_bootstrap)

    @property
    def _clustered(self) -> Sandwich | None:
        return self.estimates.sandwich if self.layout.design.clusters else None

    def _like_coef(self, values: Floats | float) -> Any:
        return self._shaped(
            np.where(self.estimates.unknown[:, None], np.nan, values + np.zeros(self.estimates.coef.shape))
        )

    def _cluster_columns(self) -> dict[str, Floats]:
        """Those that CR2 and the bootstrap add to the table."""
        sandwich, columns = self._clustered, {}
        if sandwich and sandwich.term_freedom is not None:
            columns["df"] = sandwich.term_freedom[:, None] + np.zeros(self.estimates.coef.shape)
        if sandwich and sandwich.p_bootstrap is not None:
            columns["p_bootstrap"] = sandwich.p_bootstrap
        return columns

    def to_dict(self) -> dict[str, Any]:
        names = ("effective_clusters", "df_terms", "p_bootstrap") if self._clustered else ()
        return super().to_dict() | {name: getattr(self, name) for name in names}

    def _design_notes(self) -> list[str]:
        lines = cluster_lines(self.estimates, self._parameters(), self.equations) if self._clustered else []
        return [*lines, *super()._design_notes()]

    def confidence_interval(self, level: float = 0.95) -> tuple[Any, Any]:
        """The lower and the upper limits of the coefficients."""
        lower, upper = self.estimates.limits(level)
        return self._shaped(lower), self._shaped(upper)

    def covariance(self, target: str | int | None = None) -> Floats:
        """The coefficients' covariance matrix."""
        return self.estimates.covariance(self._equation(target))

    def table(self, level: float = 0.95) -> "pl.DataFrame":
        """A row for each term (and target): estimate, std_error, t or z, p, and the confidence limits."""
        return term_table(self.terms, "target", self.equations, self.estimates.columns(level) | self._cluster_columns())

    @property
    def equations(self) -> Sequence[str]:
        """The targets that have coefficients of their own, and so are tested one at a time."""
        return self.targets[: self.estimates.coef.shape[1]]

    def _equation(self, target: str | int | None) -> int:
        return equation_of(target, self.equations)

    def _parameters(self) -> Parameters:
        return Parameters(self.terms, {})

    def identities(self) -> dict[Hashable, str]:
        """Each parameter's name, under a key that the same parameter has in other fits."""
        return {name: name for name in self._parameters().names}

    def measures(self, equation: int) -> dict[str, str]:
        """How well it fits, as a table of several fits shows that."""
        return {}

    def test(self, *hypothesis: Any, value: ArrayLike = 0.0, target: str | int | None = None) -> WaldTest:
        """Test linear hypotheses jointly, with the fit's kind of errors.

        Each is an equation such as "a + 2*b = 1", or a term's name, meaning that all its columns are zero.
        Or give one matrix, to test `matrix @ coef == value`.
        """
        estimates, parameters = self.estimates, self._parameters()
        matrix, values, text = restrictions(hypothesis, value, parameters)
        f, df = Wald(estimates, parameters.names, self._equation(target)).of(matrix, values), len(matrix)
        freedom = estimates.freedom_of(np.flatnonzero(matrix.any(axis=0)))
        return WaldTest(text, f, df, freedom, float(f_tail(f, df, freedom)))

    __iter__ = None  # or `__getitem__` would make it pass for a sequence

    def __getitem__(self, term: str | tuple[str, str | int]) -> Estimate:
        """One row of the table. With several targets, name one as in `fit["x", "y2"]`.

        Example:
            >>> import leastwise as lw
            >>> round(lw.fit({"x": [1, 2, 3, 4], "y": [1, 4, 9, 16]}, "y ~ I(x**2)")["I(x^2)"].estimate, 6)
            1.0
        """
        name, target = term if isinstance(term, tuple) and len(term) == 2 else (term, None)
        equation, estimates, parameters = self._equation(target), self.estimates, self._parameters()
        i = place_of(name, parameters)
        value, error = estimates.coef[i, equation], estimates.std_error[i, equation]
        return Estimate.of(parameters.names[i], value, error, estimates.term_freedom[i], 0.95)

    def estimate(self, expression: str, level: float = 0.95, *, target: str | int | None = None) -> Estimate:
        """Any smooth expression of the coefficients, each named by its term, with an error by the delta method.

        Example:
            >>> import leastwise as lw
            >>> fit = lw.fit({"x": [0, 1, 2, 3, 4], "y": [0, 3, 5, 3, 0]}, "y ~ x + I(x^2)")
            >>> round(fit.estimate("-x / (2 * I(x^2))").estimate, 6)
            2.0
        """
        equation, estimates, probe = self._equation(target), self.estimates, self._probe()
        value, gradient = value_and_gradient(expression, self._parameters(), estimates, equation)
        if probe is not None and depends_on_aliasing(gradient, probe, estimates, self.n):
            warn(f"{expression!r} is arbitrary: it takes the aliased terms as zero, and other values fit as well.")
        involved = np.flatnonzero(gradient)
        if len(involved) == 1:
            error = abs(gradient[involved[0]]) * estimates.std_error[involved[0], equation]
        else:
            error = delta_errors(estimates, estimates.whitener.unshifted().after(gradient[None]))[0, equation]
        return Estimate.of(expression, value, error, estimates.freedom_of(involved), level)

    def _probe(self) -> Floats | None:
        """Where some parameters are aliased, a blend of the changes in them that leave the fit as it is."""
        return None

    def anova(self, kind: "str | Inferential | None" = None, target: str | int | None = None) -> "pl.DataFrame":
        """Given another fit of the same rows, a test of the smaller against the larger. Otherwise, one of each term.

        Nested fits get an F test or a likelihood ratio if the larger has classical errors, and otherwise a Wald test
        with its errors. "marginal" is a Wald test of each term that is in no interaction, given all the others.

        Example:
            >>> import leastwise as lw
            >>> data = {"x": [0, 1, 2, 3, 4], "y": [0, 3, 5, 3, 0]}
            >>> round(lw.fit(data, "y ~ x").anova(lw.fit(data, "y ~ x + I(x^2)"))["f"][1], 2)
            71.11
        """
        if isinstance(kind, Model):
            return self._against(kind, target)
        choose("kind", kind or "marginal", ("marginal",))
        parameters = self._parameters()
        if self.terms and not parameters.groups:
            raise OptionError("This fit has no terms to test one by one. Give anova another fit, or use test().")
        return marginal(self.layout, parameters, Wald(self.estimates, parameters.names, self._equation(target)))

    def _against(self, other: Model, target: str | int | None) -> "pl.DataFrame":
        if not isinstance(other, Inferential) or (other.method, other.targets) != (self.method, self.targets):
            kinds = " and ".join(f"{fit.method} for {listing(fit.targets)}" for fit in (self, other))
            raise OptionError(f"Nested fits must be of one kind and one target, but these are {kinds}. Refit one.")
        if other._settings() != self._settings():
            raise OptionError(f"The fits have {self._settings()} and {other._settings()}. Refit one like the other.")
        if self.n != other.n:
            raise OptionError(
                f"The fits are of different rows, {self.n:,} and {other.n:,}. Fit both to one table, without the rows "
                "that either would drop."
            )
        equation = self._equation(target)
        other._equation(target)
        small, large = sorted((self, other), key=lambda fit: fit._standing(equation).parameters)
        ours, theirs, restriction = small._standing(equation), large._standing(equation), large._restriction(small)
        require_same_rows(ours, theirs)
        if not (df := theirs.parameters - ours.parameters):
            raise OptionError("The fits have as many parameters, so there is nothing to test. Add a term to one.")
        wald, estimates = None, large.estimates
        if estimates.sandwich or np.isnan(ours.misfit + theirs.misfit):
            if restriction is None or len(restriction[0]) != df:
                raise OptionError(
                    f"With {large.errors} errors, this is a Wald test of the terms that the larger fit adds, and each "
                    "needs an estimate. Write the larger as the smaller plus some terms, or use classical errors."
                )
            places, values = restriction
            matrix = 1.0 * (places[:, None] == np.arange(len(estimates.coef)))
            wald = Wald(estimates, large._parameters().names, equation).of(matrix, values), estimates.freedom_of(places)
        return nested([small.formula, large.formula], ours, theirs, wald)

    def _settings(self) -> str:
        """Those in which nested fits must agree."""
        values = self.to_dict()
        return ", ".join(f"{name}={values[name]}" for name in _SETTINGS if values.get(name) is not None)

    def _standing(self, equation: int) -> Standing:
        """A subclass adds what it minimised, and what else it knows of its rows."""
        rank, dropped = self.estimates.whitener.rank, self.training.dropped
        facts: dict[Hashable, float] = {"weighted": float(self.layout.design.weights is not None)}
        if not self.layout.design.labelled:
            facts["dropped", dropped.rows, self.layout.design.where] = dropped.target_sum
        return Standing(rank, self.n - rank, facts)

    @abstractmethod
    def _restriction(self, smaller: Any) -> tuple[Indices, Floats] | None:
        """The parameters, and their values, that make it the smaller fit; None if that is nested in another way.

        A fit that is not nested in this one is an error.
        """

    @abstractmethod
    def response(self, scale: str = "response") -> Response:
        """What `lw.marginal_effects` evaluates."""

    def plot_predictions(
        self,
        data: Data,
        along: str,
        path: StrPath | None = None,
        *,
        by: str | Sequence[str] | None = None,
        at: Mapping[str, Any] | None = None,
        values: Any = None,
        scale: str = "response",
        level: float = 0.95,
        weights: Values = None,
        where: str | None = None,
    ) -> "Plot":
        """Draw the average prediction as one column runs over its range or its levels, with a confidence band.

        Args:
            data: The rows to average over. Their other columns stay as they are.
            along: The column on the horizontal axis.
            path: A PNG, SVG or PDF file to write the matplotlib figure to.
            by: Columns whose groups each get a line.
            at: Values to hold other columns at, such as {"age": [30, 60]}. Each combination gets a line.
            values: The points along the column, in place of even steps over its range.

        The other arguments are those of `lw.marginal_effects`.

        Example:
            >>> import leastwise as lw
            >>> data = {"x": [1, 2, 3, 4, 5], "y": [3, 5, 6, 10, 11]}
            >>> lw.fit(data, "y ~ log(x)").plot_predictions(data, "x").axes[0].get_xlabel()
            'x'
        """
        from leastwise.results.effects.averages import Population
        from leastwise.results.effects.plot import plot_along
        from leastwise.results.effects.questions import model_column

        response = self.response(choose("scale", scale, ("response", "link")))
        column, population = (
            model_column(along, response.layout),
            Population.of(self.layout, data, by, at, weights, where),
        )
        return plot_along(response, population, column, values, level, self.n).saved(path, population.rows.source.paths)

    def predict(
        self,
        new: Data,
        interval: str | None = None,
        level: float = 0.95,
        *,
        scale: str = "model",
        weights: Values = None,
    ) -> Any:
        """Predictions for new rows, whose columns are matched by name. NaN where a row has a gap or a new level.

        With an `interval`, the result is a polars frame of prediction, lower and upper, and otherwise an array.
        The options are those of `predictions`.
        """
        if interval is None and scale == "model" and weights is None:
            return squeezed(self._predictor().array(new))
        frame = self.predictions(new, interval, level, scale=scale, weights=weights).collect().fill_null(np.nan)
        if interval is None:
            return squeezed(frame.to_numpy(writable=True))
        if len(self.targets) == 1:
            frame.columns = ["prediction", "lower", "upper"]
        return frame

    @abstractmethod
    def _variances(self) -> Variances: ...

    def _noise(self) -> Floats:
        """The variance of a new observation of weight one, for each target."""
        return self.estimates.variance

    def _output(self, new: Data, options: PredictionOptions) -> "Output":
        from leastwise.results.output import Output

        predictor, fresh = self._predictor(), options.interval == "prediction"
        if options.weights is not None and not fresh:
            raise OptionError('Weights of new rows matter only to interval="prediction". Ask for that, or drop them.')
        if fresh and options.weights is None and self.layout.design.weights:
            warn("The fit is weighted, and these intervals are for new rows of weight 1. Give theirs as weights=.")
        source, weighing = weighted_rows(new, predictor.layout.design, options.weights)
        if options.interval:
            reach, noise = t_reach(options.level, self.estimates.freedom), self._noise() if fresh else None
            finish = partial(limits, self._variances(), reach, noise, weighing)
            predictor = predictor._replace(
                finish=finish, width=3 * predictor.width, rows=self._interval_rows(predictor)
            )
        request, kinds = predictor.request, ("predicted", "lower", "upper") if options.interval else ("predicted",)
        reads = request._replace(
            columns=tuple(dict.fromkeys([*request.columns, *(weighing.schema if weighing else ())]))
        )
        schema = {f"{kind}_{name}": float for name in self.targets for kind in kinds}
        return Output(source, predictor, schema, reads=reads, keep=options.keep)

    def _interval_rows(self, predictor: Predictor) -> int:
        """A block length at which the rows' gradients fit in memory."""
        sandwich = self.estimates.sandwich
        width = self.estimates.whitener.root.shape[1] + (sandwich.blind.shape[1] if sandwich else 0) + 1
        return predictor.rows or min(predictor.request.rows, max(1024, 2_000_000 // width))

    def _closing(self, full: bool) -> list[str]:
        return [f"Standard errors: {self.errors}."]

    def _check(self) -> None:
        super()._check()
        whitener = self.estimates.whitener
        require(len(self.estimates.coef) == len(whitener.root) == len(self._parameters().names), "its sizes differ")
        require(not len(whitener.offset) % max(whitener.root.shape[1], 1), "its intercept does not fit")
        whitener.unshifted()
