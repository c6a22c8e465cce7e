"""Families of generalised linear models: how a target's variance depends on its mean.

To add one, subclass `Family` and name it in `FAMILIES`.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from leastwise.design.blocks import Mask
from leastwise.numerics.extended import Floats
from leastwise.solvers.links import Means

_TINY = 1e-300  # keeps a logarithm finite where it is multiplied by zero


class FitTotals(NamedTuple):
    """What a log-likelihood is worked out from."""

    deviance: float
    saturated: float  # the weighted total of `Family.saturated`
    weight: float
    n: int
    log_weight: float  # the total of the weights' logarithms


@dataclass(frozen=True)
class Family(ABC):
    """Its methods take a block's targets and means, and give a value for each row of weight one."""

    name: ClassVar[str]
    links: ClassVar[tuple[str, ...]]  # the default first
    canonical: ClassVar[str] = ""  # the link under which the curvature does not depend on the target
    even: ClassVar[str] = ""  # the link under which the expected curvature is one in every row
    ratio: ClassVar[str] = "mean ratio"  # what the exponential of a coefficient is, under a log link
    dispersed: ClassVar[bool] = False  # whether the variance has a factor to estimate
    range: ClassVar[str] = "numbers from 0"
    ends: ClassVar[tuple[float, ...]] = (0.0,)  # the ends of that range that a target can take, but no mean

    @property
    def title(self) -> str:
        return self.name.capitalize()

    def holds(self, y: Floats) -> Mask:
        return y >= 0

    def allows(self, means: Means) -> bool:
        return bool(means.value.min() > 0)

    def is_convex(self, link: str) -> bool:
        """Whether every row's loss is convex in its score."""
        return link == "log"

    def misses(self, y: Floats, means: Means) -> Floats:
        return y - means.value

    @abstractmethod
    def variance(self, means: Means) -> Floats | float: ...

    @abstractmethod
    def variance_slope(self, means: Means) -> Floats | float:
        """By the mean."""

    @abstractmethod
    def loss(self, y: Floats, means: Means) -> Floats:
        """Half the deviance."""

    def saturated(self, y: Floats, trials: Floats | float) -> Floats:
        """The log-likelihood where the mean is the target itself, less any part that depends on the dispersion."""
        return np.zeros(len(y))

    def loglik(self, totals: FitTotals) -> float:
        return totals.saturated - totals.deviance / 2


def _entropy(y: Floats, mean: Floats) -> Floats:
    """y log(y / mean), which is zero where y is."""
    return y * np.log(np.maximum(y / mean, _TINY))


def _log_near_one(ratio: Floats, less_one: Floats) -> Floats:
    return np.where(ratio > 0.5, np.log1p(less_one), np.log(np.maximum(ratio, _TINY)))


def _log_factorial(y: Floats) -> Floats:
    from scipy.special import gammaln

    return np.asarray(gammaln(y + 1))


class Gaussian(Family):
    name, links, canonical = "gaussian", ("identity", "log", "inverse"), "identity"
    even, dispersed, range, ends = "identity", True, "any numbers", ()

    def holds(self, y: Floats) -> Mask:
        return np.ones(len(y), bool)

    def allows(self, means: Means) -> bool:
        return True

    def is_convex(self, link: str) -> bool:
        return link == "identity"

    def variance(self, means: Means) -> float:
        return 1.0

    def variance_slope(self, means: Means) -> float:
        return 0.0

    def loss(self, y: Floats, means: Means) -> Floats:
        return (y - means.value) ** 2 / 2

    def loglik(self, totals: FitTotals) -> float:
        return float(totals.log_weight - totals.n * (np.log(2 * np.pi * totals.deviance / totals.n) + 1)) / 2


class Binomial(Family):
    """The target is the share of a row's trials that are successes."""

    name, links, canonical, ratio = "binomial", ("logit", "probit", "cloglog", "log"), "logit", "risk ratio"
    range, ends = "two classes, shares from 0 to 1, or cbind(successes, failures)", (0.0, 1.0)

    def holds(self, y: Floats) -> Mask:
        return (y >= 0) & (y <= 1)

    def allows(self, means: Means) -> bool:
        return bool(means.rest.min() > 0)

    def is_convex(self, link: str) -> bool:
        return link != "log"  # a success is only linear in that score

    def misses(self, y: Floats, means: Means) -> Floats:
        return y * means.rest - (1 - y) * means.value

    def variance(self, means: Means) -> Floats:
        return means.value * means.rest

    def variance_slope(self, means: Means) -> Floats:
        return means.rest - means.value

    def loss(self, y: Floats, means: Means) -> Floats:
        return _entropy(y, means.value) + _entropy(1 - y, means.rest)

    def saturated(self, y: Floats, trials: Floats | float) -> Floats:
        ones = np.ones(1)
        ways = _log_factorial(trials * ones) - _log_factorial(trials * y) - _log_factorial(trials * (1 - y))
        return ways / trials + _entropy(y, ones) + _entropy(1 - y, ones)


class Poisson(Family):
    name, links, canonical, ratio = "poisson", ("log", "identity", "sqrt"), "log", "rate ratio"

    def is_convex(self, link: str) -> bool:
        return link != "identity"  # a zero is only linear in that score

    def variance(self, means: Means) -> Floats:
        return means.value

    def variance_slope(self, means: Means) -> float:
        return 1.0

    def loss(self, y: Floats, means: Means) -> Floats:
        return _entropy(y, means.value) - (y - means.value)

    def saturated(self, y: Floats, trials: Floats | float) -> Floats:
        return _entropy(y, np.ones(1)) - y - _log_factorial(y)


@dataclass(frozen=True)
class NegativeBinomial(Family):
    """The variance is mean + mean² / theta. An infinite theta gives Poisson's."""

    theta: float = math.inf

    name, links, ratio = "negative-binomial", Poisson.links, Poisson.ratio

    @property
    def title(self) -> str:
        return "Negative binomial"

    def variance(self, means: Means) -> Floats:
        return means.value * (1 + means.value / self.theta)

    def variance_slope(self, means: Means) -> Floats:
        return 1 + 2 * means.value / self.theta

    def loss(self, y: Floats, means: Means) -> Floats:
        """Arranged so that nothing cancels, whether theta is far below the counts or far above them."""
        mean, theta = means.value, self.theta
        if math.isinf(theta):
            return Poisson().loss(y, means)
        growth, excess = (y + theta) / (mean + theta), (y - mean) / (mean + theta)
        return y * _log_near_one(y / mean / growth, excess * theta / mean / growth) - theta * _log_near_one(
            growth, excess
        )

    def saturated(self, y: Floats, trials: Floats | float) -> Floats:
        if math.isinf(theta := self.theta):
            return Poisson().saturated(y, trials)
        ways = _log_factorial(y + theta - 1) - math.lgamma(theta) - _log_factorial(y)
        return ways + _entropy(y, y + theta) - theta * np.log1p(y / theta)

    def theta_slope(self, y: Floats, means: Floats) -> Floats:
        """Of each row's log-likelihood by theta."""
        from scipy.special import digamma

        theta = self.theta
        return np.asarray(digamma(y + theta) - digamma(theta) - np.log1p(means / theta) + (means - y) / (means + theta))


class Gamma(Family):
    name, links, canonical = "gamma", ("log", "inverse", "identity"), "inverse"
    even, dispersed, range, ends = "log", True, "numbers above 0", ()

    def holds(self, y: Floats) -> Mask:
        return y > 0

    def variance(self, means: Means) -> Floats:
        return means.value**2

    def variance_slope(self, means: Means) -> Floats:
        return 2 * means.value

    def loss(self, y: Floats, means: Means) -> Floats:
        ratio = y / means.value
        return ratio - 1 - np.log(ratio)

    def saturated(self, y: Floats, trials: Floats | float) -> Floats:
        return -np.log(y)

    def loglik(self, totals: FitTotals) -> float:
        """As in R, the dispersion here is the mean deviance."""
        shape = totals.weight / max(totals.deviance, _TINY)
        return totals.saturated + totals.weight * (shape * math.log(shape) - shape - math.lgamma(shape) - 0.5)


@dataclass(frozen=True)
class Tweedie(Family):
    """The variance is a power of the mean, from 1 on. Below a power of 2, the target may be zero."""

    power: float = 1.5

    name, links, dispersed = "tweedie", ("log", "identity", "sqrt", "inverse"), True
    range = "numbers above 0, or from 0 if the power is below 2"

    @property
    def title(self) -> str:
        return f"Tweedie (power {self.power:g})"

    def holds(self, y: Floats) -> Mask:
        return y >= 0 if self.power < 2 else y > 0

    def is_convex(self, link: str) -> bool:
        return link == "log" and self.power <= 2

    def variance(self, means: Means) -> Floats:
        return means.value**self.power

    def variance_slope(self, means: Means) -> Floats:
        return self.power * means.value ** (self.power - 1)

    def loss(self, y: Floats, means: Means) -> Floats:
        if self.power in (1, 2):
            return (Poisson() if self.power == 1 else Gamma()).loss(y, means)
        one, two, ratio = 1 - self.power, 2 - self.power, y / means.value
        return means.value**two * ((ratio**two - ratio) / one - (ratio - 1)) / two

    def loglik(self, totals: FitTotals) -> float:
        """The density has no closed form, and R gives none."""
        return math.nan


_ALL: tuple[type[Family], ...] = (Gaussian, Binomial, Poisson, NegativeBinomial, Gamma, Tweedie)
FAMILIES = {family.name: family for family in _ALL}
