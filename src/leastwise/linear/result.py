"""The result of least squares, and what can be done with it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from leastwise.data.new_rows import for_rows, matched
from leastwise.display.report import Report, Summarises
from leastwise.errors import choose
from leastwise.linear import analysis, hypotheses, intervals, saving
from leastwise.linear.prediction import Rule, apply, collect, misses, squeezed
from leastwise.linear.statistics import Statistics
from leastwise.linear.summary import summarise
from leastwise.numerics.distributions import f_tail
from leastwise.store.archive import Archive

if TYPE_CHECKING:
    import polars as pl

    from leastwise.data.outputs import Output
    from leastwise.display.plots import Plot


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Statistics, Summarises):
    """A least-squares fit. It is immutable and holds no rows.

    Its numbers, such as `coef`, `std_error` and `r2`, are those of `Statistics`.

    Example:
        >>> import leastwise as lw
        >>> round(lw.fit([1, 2, 3, 4], [3, 5, 6, 10]).r2, 3)
        0.931
    """

    def test(self, *hypothesis: Any, value: Any = 0.0, target: str | int | None = None) -> hypotheses.WaldTest:
        """Test linear hypotheses jointly, with the fit's kind of errors.

        Each is an equation such as "a + 2*b = 1", or a term's name, meaning that all its columns are zero.
        Or give one matrix, to test `matrix @ coef == value`.
        """
        matrix, values, text = hypotheses.restrictions(hypothesis, value, self.layout, self.solution)
        f, df = self._wald(self._target(target)).of(matrix, values), len(matrix)
        return hypotheses.WaldTest(text, f, df, self.df_tests, float(f_tail(f, df, self.df_tests)))

    def anova(self, kind: str | None = None, target: str | int | None = None) -> "pl.DataFrame":
        """The analysis of variance by term.

        "sequential" adds the terms in order, as R's anova does, and is the default with classical errors.
        "marginal" tests each term that is in no interaction, given all others, with the fit's kind of errors.
        """
        which = self._target(target)
        kind = choose("kind", kind or ("marginal" if self.sandwich else "sequential"), ("sequential", "marginal"))
        if kind == "sequential":
            return analysis.sequential(self.layout, self.solution, which, self.df_residual)
        return analysis.marginal(self.layout, self.solution, self._wald(which).of_zeros, self.df_tests)

    def vif(self) -> "pl.DataFrame":
        """Variance inflation factors: 1 / (1 - R²) of each column on the others."""
        import polars as pl

        factors = (self.solution.unit_errors * np.sqrt(np.abs(self.solution.variation))) ** 2
        factors[self.solution.aliased] = np.inf
        return pl.DataFrame({"term": self.terms, "vif": factors}).slice(int(self.intercept))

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
        if interval is None and scale == "model" and weights is None:
            layout = for_rows(self.layout, False)
            source = matched(new, layout.design)
            return squeezed(
                collect(apply(source, layout, Rule.of(self.solution)), source.length, self.solution.coef.shape[1])
            )
        frame = self.predictions(new, interval, level, scale=scale, weights=weights).collect().fill_null(np.nan)
        if interval is None:
            return squeezed(frame.to_numpy(writable=True))
        if len(self.targets) == 1:
            frame.columns = ["prediction", "lower", "upper"]
        return frame

    def predictions(
        self,
        new: Any,
        interval: str | None = None,
        level: float = 0.95,
        *,
        scale: str = "model",
        weights: Any = None,
        residuals: bool = False,
        keep: Sequence[str] = (),
    ) -> "Output":
        """The same block by block, as frames whose columns are named after the target and its scale.

        Iterate over the result, or call its `write(path)`.
        `residuals` adds those, and `keep` names columns of the input to copy in front.
        """
        spread = intervals.Spread(self.sandwich, self._variance, self.df_tests, self.smearing)
        kept = (keep,) if isinstance(keep, str) else tuple(keep)
        interval = None if interval is None else choose("interval", interval, ("confidence", "prediction"))
        logarithms = intervals.to_undo(self.layout, self.smearing, scale)
        options = intervals.Options(interval, level, logarithms, residuals, kept)
        return intervals.frames(new, self.layout, self.solution, spread, options, weights)

    def fitted(self, data: Any) -> Any:
        """The fitted values for the rows of `data`: one for each, so NaN where a predictor is missing."""
        return self.predict(data)

    def residuals(self, data: Any, target: Any = None) -> Any:
        """The target less the fitted values, unweighted, for each row. Pass `target` if it was an array."""
        layout, solution = for_rows(self.layout, True), self.solution
        source = matched(data, layout.design, target)
        parts = apply(source, layout, Rule.of(solution), partial(misses, layout, solution))
        return squeezed(collect(parts, source.length, len(self.targets)))

    def plot(self, data: Any, path: str | os.PathLike[str] | None = None, target: Any = None, **again: Any) -> "Plot":
        """Draw the coefficients, residuals, Q-Q, leverage, and the estimate as rows are removed.

        Args:
            data: The fit's rows. Pass `target`, `weights`, `counts` and `cluster` again where they were arrays.
            path: A PNG, SVG or PDF file to write the matplotlib figure to.

        Example:
            >>> import leastwise as lw
            >>> data = {"x": [1, 2, 3, 4, 5], "y": [3, 5, 6, 10, 11]}
            >>> len(lw.fit(data, "y ~ x").plot(data).axes)
            5
        """
        from leastwise.audit.examine import examine  # the one upward import: these plots are the audit's

        return examine(self, data, target=target, **again).plot(path)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit to one file, at exactly this path. `lw.load` reads it."""
        saving.write_fit(path, vars(self))

    def summary(self, level: float = 0.95, *, full: bool = False) -> Report:
        """What printing the fit shows. It keeps to one screen unless `full`."""
        values = self.to_dict() | dict(zip(("lower", "upper"), self.confidence_interval(level), strict=True))
        return summarise(
            values | {"df_tests": self.df_tests, "level": level}, self.layout, self.dropped, self.notes, full
        )


def read_fit(saved: Archive) -> Fit:
    return Fit(**saving.read_fit(saved))
