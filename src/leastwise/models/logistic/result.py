"""The result of logistic regression."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import numpy as np

from leastwise.design.blocks import Block, Mask
from leastwise.design.design import term_name
from leastwise.design.layout import Layout
from leastwise.design.new_rows import for_rows
from leastwise.display.numbers import number
from leastwise.display.report import Grid
from leastwise.errors import OptionError
from leastwise.inference.estimates import Estimates
from leastwise.inference.hypotheses import Parameters
from leastwise.models.logistic.softmax import Limit, probabilities
from leastwise.numerics.distributions import t_reach
from leastwise.numerics.extended import Floats
from leastwise.results.classifier import Classifier
from leastwise.results.inferential import Inferential, Variances
from leastwise.results.model import PredictionOptions, term_table
from leastwise.results.penalty_path import PenaltyPath, penalty_note, sparse_grid
from leastwise.results.prediction import Finish, Predictor, squeezed
from leastwise.results.summary import aliased_lines, estimate_cells, estimate_header, more_lines, term_rows
from leastwise.solvers.least_squares import Whitener
from leastwise.solvers.penalty import method_name
from leastwise.solvers.whitened import WhitenedRows, whitened
from leastwise.sources.inputs import Data
from leastwise.store.archive import Archive, checked, require
from leastwise.store.fields import Array, Codec, Named, Sizes

if TYPE_CHECKING:
    import polars as pl

    from leastwise.display.plots import Plot
    from leastwise.results.output import Output


_MOST_TABLES, _MOST_COLUMNS, _MOST_ROWS = 3, 7, 24


class _LimitsCodec(Codec):
    def write(self, name: str, value: Sequence[Limit], archive: Archive) -> None:
        archive.header[name] = [[sorted(key), threshold, signs.tolist(), turn] for key, threshold, signs, turn in value]

    def read(self, name: str, archive: Archive, sizes: Sizes) -> tuple[Limit, ...]:
        limits = tuple(
            Limit(frozenset(map(tuple, key)), checked(threshold, float), np.array(signs, float), checked(turn, int))
            for key, threshold, signs, turn in archive.header[name]
        )
        require(
            all(own.signs.shape == (sizes["classes"],) and own.round < 10_000 for own in limits), "a limit does not fit"
        )
        return limits


class Shrinkage(NamedTuple):
    l1_ratio: float
    standardize: bool
    path: PenaltyPath  # with a row for each class after the first
    scales: Annotated[Floats, Array("slopes")]  # the columns' standard deviations


@dataclass(frozen=True, eq=False, repr=False)
class Logistic(Classifier, Inferential):
    """Coefficients are log odds against the first class, with a column for each other class if there are several.

    What is undefined, such as a standard error under a penalty, is NaN.

    Example:
        >>> import leastwise as lw
        >>> lw.logistic([0, 0, 1, 1, 1, 1], [0, 1, 0, 1, 1, 1]).odds_ratio.round(6).tolist()
        [1.0, 3.0]
    """

    limits: Annotated[tuple[Limit, ...], _LimitsCodec()]
    # Added to the rule's coefficients: zero, an infinity, or NaN.
    infinite_part: Annotated[Floats, Array("terms", "outputs"), Named("beyond")]
    is_aliased: Annotated[Mask, Array("terms", of="b"), Named("aliased")]
    unpenalised: Annotated[Estimates | None, Named("estimates")]
    firth: bool
    shrinkage: Shrinkage | None
    loglik: float
    iterations: int
    converged: bool

    kind = "logistic"
    probabilistic = True
    prediction_options = ("threshold", "interval", "level")
    reported = "z odds_ratio aliased loglik deviance null_deviance aic bic alpha firth converged"

    @property
    def method(self) -> str:
        method = (
            ("Logistic" if len(self.labels) == 2 else "Softmax")
            + " regression"
            + " with Firth's correction" * self.firth
        )
        return f"{method}, {method_name(self.shrinkage.l1_ratio).lower()}" if self.shrinkage else method

    @property
    def estimates(self) -> Estimates:  # type: ignore[override]
        """Of the coefficients, class by class."""
        if self.unpenalised:
            return self.unpenalised
        coef = self.rule.unshifted(self.intercept).T.reshape(-1, 1)
        return Estimates(coef, coef * np.nan, np.ones(len(coef), bool), Whitener(coef[:, :0]), np.ones(1), np.inf)

    def _require_errors(self) -> None:
        if self.shrinkage:
            raise OptionError("A penalised fit has no standard errors. Fit without alpha, or with firth=True.")

    def _equation(self, target: str | int | None) -> int:
        self._require_errors()
        return super()._equation(target)

    def _shaped(self, values: Floats) -> Any:
        return squeezed(values.reshape(-1, self.layout.size).T.copy())

    def _parameters(self) -> Parameters:
        """With several classes, one coefficient is named as in "Gentoo:mass", and "mass" stands for all of them."""
        layout, unknown = self.layout, self.estimates.unknown
        spans = {term_name(term): span for term, span in layout.spans.items()}
        if len(self.labels) > 2:
            spans |= {name: range(i, i + 1) for i, name in enumerate(layout.names)}
        firsts = range(0, len(unknown), layout.size)
        groups = {name: [f + i for f in firsts for i in span if not unknown[f + i]] for name, span in spans.items()}
        return Parameters(parameter_names(layout, self.labels), groups)

    @property
    def errors(self) -> str:
        return "none" if self.shrinkage else self.estimates.label

    def measures(self, equation: int) -> dict[str, str]:
        return {"deviance": number(self.deviance), "AIC": number(self.aic)}

    def predict(  # type: ignore[override]
        self, new: Data, threshold: float | None = None, *, interval: str | None = None, level: float = 0.95
    ) -> Any:
        """The class of each new row; None, or NaN among numbers, where it has a gap or a new level.

        With two classes, the positive one is chosen from a probability of `threshold` on. With interval="confidence",
        the result is a polars frame of probabilities and their limits: for two classes, prediction, lower and upper.
        """
        if interval is None:
            return super().predict(new, threshold)
        frame = self.predictions(new, interval, level, threshold=threshold).collect()[:, 1:].fill_null(np.nan)
        if len(self.labels) > 2:
            return frame
        frame = frame[:, 1::2]
        frame.columns = ["prediction", "lower", "upper"]
        return frame

    def _variances(self) -> Variances:
        return partial(_log_odds_variances, self._predictor(), self.rule.shift, self.estimates)

    def _output(self, new: Data, options: PredictionOptions) -> "Output":
        output = super()._output(new, options)
        if options.interval is None:
            return output
        if options.interval != "confidence":
            raise OptionError(
                'A class has no prediction interval. For limits on its probability, use interval="confidence".'
            )
        self._require_errors()
        finish = partial(_with_limits, self.finisher(), self._variances(), t_reach(options.level, np.inf))
        rows = max(256, self._interval_rows(output.predictor) // len(self.labels))
        predictor = output.predictor._replace(finish=finish, width=3 * len(self.labels), rows=rows)
        limits = {f"{side}_{label}": float for side in ("lower", "upper") for label in self.labels}
        return replace(output, predictor=predictor, schema={**output.schema, **limits})

    def finisher(self) -> Finish:
        return partial(probabilities, self.limits, for_rows(self.layout, False).design)

    def predict_proba(self, new: Data) -> Floats:
        """A column for each of `classes`. NaN where a row has a gap or a new level."""
        return self._strengths(new)

    @property
    def coef(self) -> Any:
        return squeezed(self.rule.unshifted(self.intercept) + self.infinite_part)

    @property
    def aliased(self) -> list[str]:
        return [self.layout.names[i] for i in np.flatnonzero(self.is_aliased)]

    @property
    def z(self) -> Any:
        return self.statistic

    @property
    def odds_ratio(self) -> Any:
        with np.errstate(over="ignore"):
            return np.exp(self.coef)

    @property
    def rank(self) -> int:
        """The number of coefficients that are not aliased."""
        return int(np.count_nonzero(~self.is_aliased)) * (len(self.labels) - 1)

    @property
    def deviance(self) -> float:
        return -2 * self.loglik

    @property
    def null_deviance(self) -> float:
        """Of the intercept alone or, without one, of equal probabilities."""
        weights = self.signature.class_weights
        return float(
            -2 * weights @ np.log(weights / weights.sum() if self.intercept else weights * 0 + 1 / len(weights))
        )

    @property
    def aic(self) -> float:
        return math.nan if self.shrinkage else self.deviance + 2 * self.rank

    @property
    def bic(self) -> float:
        return math.nan if self.shrinkage else self.deviance + math.log(self.n) * self.rank

    @property
    def alpha(self) -> float:
        return float(self.shrinkage.path.alphas[0, self.shrinkage.path.chosen[0]]) if self.shrinkage else 0.0

    def _shrinkage(self) -> Shrinkage:
        if self.shrinkage is None:
            raise OptionError('This fit has no penalty, and so no path. Fit with alpha="cv".')
        return self.shrinkage

    @property
    def path(self) -> "pl.DataFrame":
        """Under a penalty: a row for each alpha tried and each term that ever enters."""
        return (
            self._shrinkage()
            .path.table(self.terms[self.intercept :], self._equations()[1])
            .rename({"target": "class"}, strict=False)
        )

    @property
    def cv(self) -> "pl.DataFrame":
        """Under a penalty: the held-out log loss for each alpha."""
        path = self._shrinkage().path
        whole = path._replace(slopes=np.abs(path.slopes).max(axis=0, keepdims=True).repeat(len(path.alphas), 0))
        return (
            whole.curve_table(self._equations()[1], "log_loss").drop("target", strict=False).head(path.alphas.shape[1])
        )

    def plot_path(self, path: str | os.PathLike[str] | None = None) -> "Plot":
        """Under a penalty: the coefficients and the held-out log loss against alpha."""
        from leastwise.results.path_plot import plot_path

        own = self._shrinkage()
        return plot_path(own.path, self.terms[self.intercept :], own.scales, self._equations()[1], "log loss").saved(
            path
        )

    def table(self, level: float = 0.95) -> "pl.DataFrame":
        """A row for each term (and class): estimate, std_error, z, p, the confidence limits, and odds_ratio."""
        columns = {"estimate": self.coef} if self.shrinkage else self.estimates.columns(level)
        return term_table(self.terms, *self._equations(), columns | {"odds_ratio": self.odds_ratio})

    def to_dict(self) -> dict[str, Any]:
        infinite = [name for name, own in zip(self.terms, self.infinite_part, strict=True) if np.isinf(own).any()]
        return super().to_dict() | {"infinite": infinite}

    def _opening(self, full: bool) -> list[str]:
        modelled = repr(self.labels[1]) if len(self.labels) == 2 else "each class"
        return [*super()._opening(full), f"Coefficients are log odds of {modelled} against {self.labels[0]!r}."]

    def _shown(self, full: bool) -> Sequence[str]:
        """The classes that the summary has room for."""
        return self.labels[1 : None if full else 1 + (_MOST_COLUMNS if self.shrinkage else _MOST_TABLES)]

    def _body(self, level: float, full: bool) -> list[Grid | list[str]]:
        shown, several = self._shown(full), len(self.labels) > 2
        deviance = f"deviance {number(self.deviance)} (null {number(self.null_deviance)})"
        if shrinkage := self.shrinkage:
            coefs, headings = (
                self.rule.unshifted(self.intercept)[:, : len(shown)],
                list(shown) if several else ["estimate"],
            )
            grid = sparse_grid(
                "term", self.terms, coefs, shrinkage.scales, self.intercept, headings, None if full else _MOST_ROWS
            )
            return [grid, [*shrinkage.path.lines(0, "log loss"), f"On the training rows: {deviance}"]]
        grids = [self._coefficients(k, label if several else "term", level, full) for k, label in enumerate(shown)]
        return [
            *grids,
            [f"{deviance}; log-likelihood {number(self.loglik)}, AIC {number(self.aic)}, BIC {number(self.bic)}"],
        ]

    def _coefficients(self, k: int, title: str, level: float, full: bool) -> Grid:
        names = self.layout.names
        values = np.hstack(list(self.estimates.columns(level).values()))[k * len(names) :]
        with np.errstate(over="ignore"):
            values = np.c_[values[:, :4], np.exp(values[:, [0, 4, 5]])]

        def row(i: int) -> list[str]:
            if np.isfinite(coef := values[i, 0]):
                return [names[i], *estimate_cells(*values[i])]
            word = "aliased" if self.is_aliased[i] else "undetermined" if np.isnan(coef) else f"{coef:+}"
            return [names[i], word, *[""] * 6]

        header = estimate_header(title, self.estimates, level, "odds ratio")
        return Grid(header, term_rows(self.layout, row, full, len(self.labels) - 1))

    def _closing(self, full: bool) -> list[str]:
        ending = f"Converged in {self.iterations} iterations." if self.converged else "The fit did not converge."
        first = f"Standard errors: {self.errors}. {ending}"
        if self.shrinkage:
            first = penalty_note(self.shrinkage.standardize, False, self.converged)
        return [
            first,
            *more_lines(len(self.labels) - 1 - len(self._shown(full)), "classes"),
            *aliased_lines(self.aliased),
        ]

    def _check(self) -> None:
        require(self.rule.matrix.shape[1] == len(self.labels) - 1, "its classes differ")
        require((self.shrinkage is None) != (self.unpenalised is None), "it has neither errors nor a penalty")
        super()._check()


def parameter_names(layout: Layout, classes: Sequence[str]) -> list[str]:
    return layout.names if len(classes) == 2 else [f"{label}:{name}" for label in classes[1:] for name in layout.names]


def _log_odds_variances(predictor: Predictor, shift: Floats, estimates: Estimates, block: Block) -> Floats:
    """Of each class's log odds against all the others, by the delta method. With two classes that is exact."""
    assert predictor.finish
    layout, chances = predictor.layout, predictor.finish(block, predictor.evaluate(block)[:, : predictor.width - 1])
    roots = np.split(estimates.whitener.root, predictor.width - 1)
    scores = [whitened(layout, shift, Whitener(root), block).dense for root in roots]
    if len(scores) == 1:
        return estimates.variances(WhitenedRows(scores[0])).repeat(2, axis=1)
    gradients, columns = np.array([0 * scores[0], *scores]), []
    for k, own in enumerate(gradients):
        others = chances * (np.arange(len(gradients)) != k)
        with np.errstate(invalid="ignore"):
            rest = np.einsum("ik,kij->ij", others / others.sum(axis=1, keepdims=True), gradients)
        columns.append(estimates.variances(WhitenedRows(own - rest)))
    return np.hstack(columns)


def _with_limits(finish: Finish, variances: Variances, reach: float, block: Block, scores: Floats) -> Floats:
    """The probabilities, their lower limits and their upper ones. A certainty that separation gives has none."""
    from scipy.special import expit

    chances, widths = finish(block, scores), reach * np.sqrt(variances(block))
    others = chances @ (1 - np.eye(chances.shape[1]))  # one less the class's own would cancel
    with np.errstate(divide="ignore"):
        odds = np.log(chances) - np.log(others)
    odds[np.isinf(odds)] = np.nan
    return np.hstack([chances, expit(odds - widths), expit(odds + widths)])
