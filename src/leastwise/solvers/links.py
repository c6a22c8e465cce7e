"""Links: how a row's score, the linear predictor, gives its mean."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from leastwise.numerics.extended import Floats


class Means(NamedTuple):
    """Outside the link's domain, the value is NaN."""

    value: Floats
    slope: Floats | float  # by the score
    bend: Floats | float  # the second derivative over the first
    complement: Floats | None = None  # one less the value, where working that out would cancel

    @property
    def rest(self) -> Floats:
        return 1 - self.value if self.complement is None else self.complement


class Link(NamedTuple):
    name: str
    score: Callable[[Any], Any]  # of means
    means: Callable[[Floats], Means]  # of scores
    ends: tuple[float, ...] = ()  # the means that it nears as the score falls for ever and, if any, as it rises
    reach: tuple[float, float] = (-math.inf, math.inf)  # the scores beyond which a variance leaves float64's range

    def __reduce__(self) -> tuple[Any, ...]:
        return _named, (self.name,)  # lambdas do not pickle

    def inverse(self, scores: Floats) -> Floats:
        with np.errstate(all="ignore"):
            means = self.means(scores).value
        for score, end in zip((-np.inf, np.inf), self.ends, strict=False):
            means = np.where(scores == score, end, means)
        return means


def _named(name: str) -> Link:
    return LINKS[name]


def _log(scores: Floats) -> Means:
    value = np.exp(scores)
    return Means(value, value, 1.0)


def _logit(scores: Floats) -> Means:
    odds = np.exp(np.minimum(scores, 700.0))
    rest = 1 / (1 + odds)
    value = odds * rest
    return Means(value, value * rest, rest - value, rest)


def _probit(scores: Floats) -> Means:
    from scipy.special import ndtr

    return Means(ndtr(scores), np.exp(-0.5 * scores**2) / math.sqrt(2 * math.pi), -scores, ndtr(-scores))


def _normal_quantile(share: Any) -> Any:
    from scipy.special import ndtri

    return ndtri(share)


def _cloglog(scores: Floats) -> Means:
    hazard = np.exp(np.minimum(scores, 700.0))
    rest = np.exp(-hazard)
    return Means(-np.expm1(-hazard), hazard * rest, 1 - hazard, rest)


def _inverse(scores: Floats) -> Means:
    value = 1 / scores
    return Means(value, -(value**2), -2 * value)


def _sqrt(scores: Floats) -> Means:
    return Means(np.where(scores > 0, scores**2, np.nan), 2 * scores, 1 / scores)


LINKS = {
    link.name: link
    for link in (
        Link("identity", np.positive, lambda scores: Means(scores, 1.0, 0.0)),
        Link("log", np.log, _log, (0.0,), (-200.0, 200.0)),
        Link("logit", lambda share: np.log(share) - np.log1p(-share), _logit, (0.0, 1.0), (-600.0, 600.0)),
        Link("probit", _normal_quantile, _probit, (0.0, 1.0), (-36.0, 36.0)),
        Link("cloglog", lambda share: np.log(-np.log1p(-share)), _cloglog, (0.0, 1.0), (-600.0, 6.4)),
        Link("inverse", np.reciprocal, _inverse),
        Link("sqrt", np.sqrt, _sqrt),
    )
}
