"""The result of logistic regression."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from leastwise.design.blocks import Block
from leastwise.design.design import term_name
from leastwise.design.new_rows import for_rows
from leastwise.errors import OptionError
from leastwise.inference.anova import Standing
from leastwise.inference.estimates import Estimates
from leastwise.inference.term_names import Parameters
from leastwise.models.logistic.softmax import probabilities
from leastwise.numerics.distributions import t_reach
from leastwise.numerics.extended import Floats
from leastwise.results.classifier import Classifier
from leastwise.results.effects.responses import LinearResponse
from leastwise.results.inferential import Inferential, Variances
from leastwise.results.likelihood import LikelihoodModel, parameter_names
from leastwise.results.model import PredictionOptions
from leastwise.results.prediction import Finish, Predictor
from leastwise.results.regression import Regression
from leastwise.solvers.least_squares import Whitener
from leastwise.solvers.whitened import WhitenedRows, whitened
from leastwise.sources.inputs import Data
from leastwise.store.archive import require

if TYPE_CHECKING:
    from leastwise.results.output import Output


_MOST_TABLES, _MOST_COLUMNS = 3, 7


@dataclass(frozen=True, eq=False, repr=False)
class Logistic(Classifier, LikelihoodModel):
    """Coefficients are log odds against the first class, with a column for each other class if there are several.

    What is undefined, such as a standard error under a penalty, is NaN.

    Example:
        >>> import leastwise as lw
        >>> lw.logistic([0, 0, 1, 1, 1, 1], [0, 1, 0, 1, 1, 1]).odds_ratio.round(6).tolist()
        [1.0, 3.0]
    """

    firth: bool

    kind = "logistic"
    probabilistic = True
    prediction_options = ("threshold", "interval", "level")
    reported = "z odds_ratio firth"
    loss_name = "log loss"
    _ratio = "odds ratio"

    @property
    def method(self) -> str:
        method = (
            ("Logistic" if len(self.labels) == 2 else "Softmax")
            + " regression"
            + " with Firth's correction" * self.firth
        )
        return self._with_penalty(method)

    def identities(self) -> dict[Hashable, str]:
        return super().identities() if len(self.labels) == 2 else Inferential.identities(self)

    def _check(self) -> None:
        require(self.rule.matrix.shape[1] == len(self.labels) - 1, "its classes differ")
        super()._check()

    def _parameters(self) -> Parameters:
        """With several classes, one coefficient is named as in "Gentoo:mass", and "mass" stands for all of them."""
        layout, unknown = self.layout, self.estimates.unknown
        spans = {term_name(term): span for term, span in layout.spans.items()}
        if len(self.labels) > 2:
            spans |= {name: range(i, i + 1) for i, name in enumerate(layout.names)}
        firsts = range(0, len(unknown), layout.size)
        groups = {name: [f + i for f in firsts for i in span if not unknown[f + i]] for name, span in spans.items()}
        return Parameters(parameter_names(layout, self.labels), groups, layout.design.schema)

    def response(self, scale: str = "response") -> LinearResponse:
        response = self._linked("logit", scale)
        classes = self.labels[len(self.labels) == 2 :]
        return response if scale == "link" else replace(response, heading="class", outputs=classes)

    def _standing(self, equation: int) -> Standing:
        """Firth's fits do not minimise the deviance."""
        return Regression._standing(self, equation) if self.firth else super()._standing(equation)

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
    def z(self) -> Any:
        return self.statistic

    @property
    def odds_ratio(self) -> Any:
        return self._ratios()

    def _opening(self, full: bool) -> list[str]:
        modelled = repr(self.labels[1]) if len(self.labels) == 2 else "each class"
        return [*super()._opening(full), f"Coefficients are log odds of {modelled} against {self.labels[0]!r}."]

    def _shown(self, full: bool) -> Sequence[str]:
        """The classes that the summary has room for."""
        return self.labels[1 : None if full else 1 + (_MOST_COLUMNS if self.shrinkage else _MOST_TABLES)]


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
