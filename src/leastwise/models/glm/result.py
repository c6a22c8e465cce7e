"""The result of a generalised linear model."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from numpy.typing import ArrayLike

from leastwise.design.blocks import Block
from leastwise.display.numbers import number
from leastwise.errors import OptionError
from leastwise.inference.anova import Standing
from leastwise.numerics.extended import Floats
from leastwise.results.effects.responses import LinearResponse
from leastwise.results.likelihood import LikelihoodModel
from leastwise.results.model import PredictionOptions
from leastwise.results.prediction import Finish, Predictor
from leastwise.results.regression import Regression
from leastwise.solvers.families import FAMILIES, Family, NegativeBinomial, Tweedie
from leastwise.solvers.limits import limited_scores
from leastwise.solvers.links import LINKS, Link
from leastwise.sources.inputs import Data
from leastwise.store.archive import require
from leastwise.store.fields import Named

if TYPE_CHECKING:
    from leastwise.results.output import Output

_OVERDISPERSED = 1.5


@dataclass(frozen=True, eq=False, repr=False)
class GeneralisedLinear(LikelihoodModel):
    """Coefficients are on the link's scale, and predictions are means. What is undefined is NaN.

    Example:
        >>> import leastwise as lw
        >>> fit = lw.glm({"died": [1, 6], "lived": [9, 4], "dose": [0, 1]}, "cbind(died, lived) ~ dose", "binomial")
        >>> fit.predict({"dose": [0, 1]}).round(6).tolist()
        [0.1, 0.6]
    """

    family: str
    link: str
    power: float | None  # of a Tweedie family
    theta: float | None  # of a negative binomial one, whose variance is mean + mean² / theta
    estimates_theta: bool
    labels: Annotated[tuple[str, ...], Named("classes")]  # if the target holds two; the second is the success
    dispersion: float  # Pearson's statistic over its degrees of freedom

    kind = "glm"
    loss_name = "deviance"
    prediction_options = ("interval", "level")
    reported = "family link statistic dispersion theta power pseudo_r2 df_residual"

    @property
    def _family(self) -> Family:
        return (
            Tweedie(self.power)
            if self.power
            else NegativeBinomial(self.theta)
            if self.theta
            else FAMILIES[self.family]()
        )

    @property
    def method(self) -> str:
        return self._with_penalty(f"{self._family.title} regression, {self.link} link")

    @property
    def formula(self) -> str:
        texts = [target.text for target in self.layout.design.formula.targets]
        right = self.layout.formula.removeprefix(" + ".join(texts))
        return self.layout.formula if len(texts) == 1 else f"cbind({', '.join(texts)}){right}"

    @property
    def targets(self) -> list[str]:
        """For cbind(successes, failures), what it predicts is the share of successes."""
        first, *others = self.layout.targets
        return [f"{first}_share" if others else first]

    @property
    def _ratio(self) -> str:
        return {"log": self._family.ratio, "logit": "odds ratio"}.get(self.link, "")

    @property
    def ratio(self) -> Any:
        """What one more unit of each term multiplies the mean by or, under a logit link, the odds."""
        if not self._ratio:
            raise OptionError(f"Coefficients are ratios only under a log or logit link, and this one is {self.link}.")
        return self._ratios()

    @property
    def odds_ratio(self) -> Any:
        if self.link != "logit":
            raise OptionError(f"Coefficients are log odds only under a logit link, and this one is {self.link}.")
        return self._ratios()

    @property
    def df_residual(self) -> int:
        return self.n - self.rank

    @property
    def _estimated(self) -> int:
        return self.rank + (self._family.dispersed or self.estimates_theta)

    def inverse_link(self, scores: ArrayLike) -> Floats:
        """The means that these values of the `linear_predictor` give."""
        return LINKS[self.link].inverse(np.asarray(scores, float))

    def inverse_link_slope(self, scores: ArrayLike) -> Floats:
        """The slope of the mean by the linear predictor, at these values of that."""
        values = np.asarray(scores, float)
        with np.errstate(all="ignore"):
            return LINKS[self.link].means(values).slope * np.ones(values.shape)

    def response(self, scale: str = "response") -> LinearResponse:
        return self._linked(self.link, scale)

    def _standing(self, equation: int) -> Standing:
        standing = super()._standing(equation)
        if self.estimates_theta:  # deviances under different thetas do not compare
            facts = Regression._standing(self, equation).facts
            return standing._replace(facts=facts, measure="minus_2_loglik", misfit=-2 * self.loglik)
        return standing._replace(dispersion=self.dispersion if self._family.dispersed else None)

    def _predictor(self) -> Predictor:
        scores = self._scores()
        limited = partial(limited_scores, self.limits, scores.layout.design)
        return scores._replace(finish=partial(_means, LINKS[self.link], limited, None))

    def _output(self, new: Data, options: PredictionOptions) -> "Output":
        if options.interval == "prediction":
            raise OptionError('This model has limits only for the mean. Use interval="confidence".')
        if options.interval:
            self._require_errors()
        output = super()._output(new, options)
        if not options.interval:
            return output
        limited = partial(limited_scores, self.limits, output.predictor.layout.design)
        finish = partial(_means, LINKS[self.link], limited, output.predictor.finish)
        return replace(output, predictor=output.predictor._replace(finish=finish))

    def _opening(self, full: bool) -> list[str]:
        modelled = [f"The mean is the probability of {label!r}." for label in self.labels[1:]]
        return [*super()._opening(full), *modelled]

    def _fit_lines(self) -> list[str]:
        spread = f"dispersion {number(self.dispersion, 4)} (Pearson) on {self.df_residual:,} degrees of freedom"
        if self.theta is not None:
            spread = f"theta {number(self.theta, 5)}{', as given' * (not self.estimates_theta)}; {spread}"
        first = [self._deviances()] if math.isnan(self.loglik) else super()._fit_lines()
        return [*first, f"{spread}; pseudo-R² {number(self.pseudo_r2, 4)} (deviance)"]

    def _closing(self, full: bool) -> list[str]:
        first, *rest = super()._closing(full)
        notes = []
        if self.theta == math.inf:
            notes.append("The counts vary no more than Poisson's, so this is the Poisson fit.")
        if self.unpenalised and self.unpenalised.sandwich and self.family == "poisson":
            notes.append("These errors are robust: they hold even if the variance is not the mean.")
        elif self.errors == "classical" and not self._family.dispersed and self.dispersion > _OVERDISPERSED:
            notes.append('They assume a dispersion of 1, and so are probably too small. errors="HC1" allows for more.')
        return [first, *notes, *rest]

    def _check(self) -> None:
        require(self.family in FAMILIES and self.link in FAMILIES[self.family].links, "its family is unknown")
        super()._check()


def _means(link: Link, limited: Finish, with_limits: Finish | None, block: Block, scores: Floats) -> Floats:
    """A block's means, and their lower and upper limits if `with_limits` gives those of the scores."""
    scores = limited(block, scores)
    if with_limits is None:
        return link.inverse(scores)
    scores = with_limits(block, scores)
    scores[np.isinf(scores[:, 0]), 1:] = np.nan  # a certainty that separation gives has no limits
    if link.name in ("inverse", "sqrt"):  # a limit must not cross zero, where these turn back
        scores = np.where(scores * scores[:, :1] < 0, np.copysign(1e-320, scores[:, :1]), scores)
    means = link.inverse(scores)
    means[:, 1:].sort(axis=1)
    return means
