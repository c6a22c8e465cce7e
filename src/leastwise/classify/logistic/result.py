"""The result of logistic regression."""

import math
import os
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from leastwise.classify.logistic.limits import Limit, probabilities
from leastwise.classify.model import Classifier, read_classifier
from leastwise.data.blocks import Mask
from leastwise.data.new_rows import for_rows
from leastwise.display.report import Report
from leastwise.errors import OptionError
from leastwise.linear.penalised.result import Path
from leastwise.linear.prediction import Finish, squeezed
from leastwise.numerics.distributions import normal_reach, normal_tails
from leastwise.numerics.extended import Floats
from leastwise.store.archive import Archive, checked, require, texts

if TYPE_CHECKING:
    import polars as pl

    from leastwise.display.plots import Plot

KIND = "logistic"
_PLAIN = {"errors": str, "firth": bool, "loglik": float, "iterations": int, "converged": bool}


class Shrinkage(NamedTuple):
    l1_ratio: float
    standardize: bool
    path: Path  # with a row for each class after the first
    scales: Floats  # the columns' standard deviations


@dataclass(frozen=True, eq=False, repr=False)
class Logistic(Classifier):
    """Coefficients are log odds against the first class, with a column for each other class if there are several.

    What is undefined, such as a standard error under a penalty, is NaN.

    Example:
        >>> import leastwise as lw
        >>> lw.logistic([0, 0, 1, 1, 1, 1], [0, 1, 0, 1, 1, 1]).odds_ratio.round(6).tolist()
        [1.0, 3.0]
    """

    limits: tuple[Limit, ...]
    beyond: Floats  # added to the rule's coefficients: zero, an infinity, or NaN
    is_aliased: Mask
    covariance_matrix: Floats | None
    errors: str
    firth: bool
    shrinkage: Shrinkage | None
    loglik: float
    iterations: int
    converged: bool

    probabilistic: ClassVar[bool] = True

    def finisher(self) -> Finish:
        return partial(probabilities, self.limits, for_rows(self.layout, False).design)

    def predict_proba(self, new: Any) -> Floats:
        """A column for each of `classes`. NaN where a row has a gap or a new level."""
        return self._strengths(new)

    @property
    def coef(self) -> Any:
        return squeezed(self.rule.unshifted(self.intercept) + self.beyond)

    @property
    def aliased(self) -> list[str]:
        return [self.layout.names[i] for i in np.flatnonzero(self.is_aliased)]

    def covariance(self) -> Floats:
        """Of the coefficients, class by class."""
        unknown = self.beyond.T.ravel() != 0
        if self.covariance_matrix is None:
            raise OptionError("A penalised fit has no standard errors. Fit without alpha, or with firth=True.")
        return np.where(unknown | unknown[:, None], np.nan, self.covariance_matrix)

    @property
    def std_error(self) -> Any:
        if self.covariance_matrix is None:
            return squeezed(np.full(self.beyond.shape, np.nan))
        variances = self.covariance_matrix.diagonal().reshape(self.beyond.shape[::-1]).T
        return squeezed(np.sqrt(np.where((self.beyond == 0) & (variances > 0), variances, np.nan)))

    @property
    def z(self) -> Any:
        return self.coef / self.std_error

    @property
    def p(self) -> Any:
        """Two-sided p-values of Wald tests."""
        return normal_tails(self.z)

    def confidence_interval(self, level: float = 0.95) -> tuple[Any, Any]:
        """Wald limits of the coefficients. Their exponentials are those of the odds ratios."""
        reach = normal_reach(level) * self.std_error
        return self.coef - reach, self.coef + reach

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
            .path.table(self.terms[self.intercept :], self._coef_labels())
            .rename({"target": "class"}, strict=False)
        )

    @property
    def cv(self) -> "pl.DataFrame":
        """Under a penalty: the held-out log loss for each alpha."""
        path = self._shrinkage().path
        whole = path._replace(slopes=np.abs(path.slopes).max(axis=0, keepdims=True).repeat(len(path.alphas), 0))
        return (
            whole.curve_table(self._coef_labels(), "log_loss").drop("target", strict=False).head(path.alphas.shape[1])
        )

    def plot_path(self, path: str | os.PathLike[str] | None = None) -> "Plot":
        """Under a penalty: the coefficients and the held-out log loss against alpha."""
        from leastwise.linear.penalised.plot import plot_path

        own = self._shrinkage()
        return plot_path(own.path, self.terms[self.intercept :], own.scales, self._coef_labels(), "log loss").saved(
            path
        )

    def table(self, level: float = 0.95) -> "pl.DataFrame":
        """A row for each term (and class): estimate, std_error, z, p, the confidence limits, and odds_ratio."""
        lower, upper = self.confidence_interval(level)
        tests = {"std_error": self.std_error, "z": self.z, "p": self.p, "lower": lower, "upper": upper}
        return self._table({"estimate": self.coef, **({} if self.shrinkage else tests), "odds_ratio": self.odds_ratio})

    def to_dict(self) -> dict[str, Any]:
        names = "std_error z p odds_ratio errors aliased loglik deviance null_deviance aic bic alpha firth converged"
        infinite = [name for name, own in zip(self.terms, self.beyond, strict=True) if np.isinf(own).any()]
        return super().to_dict() | {name: getattr(self, name) for name in names.split()} | {"infinite": infinite}

    def summary(self, level: float = 0.95, *, full: bool = False) -> Report:
        """What printing the fit shows. It keeps to one screen unless `full`."""
        from leastwise.classify.logistic.summary import summarise

        return summarise(self, level, full)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit to one file, at exactly this path. `lw.load` reads it."""
        header = {name: getattr(self, name) for name in _PLAIN}
        header["limits"] = [
            [sorted(key), threshold, signs.tolist(), turn] for key, threshold, signs, turn in self.limits
        ]
        arrays = {"beyond": self.beyond, "aliased": self.is_aliased}
        if self.shrinkage:
            more, stored = self.shrinkage.path.stored()
            header |= more | {"l1_ratio": self.shrinkage.l1_ratio, "standardize": self.shrinkage.standardize}
            arrays |= stored | {"scales": self.shrinkage.scales}
        elif self.covariance_matrix is not None:
            arrays["covariance"] = self.covariance_matrix
        self._write(path, KIND, header, arrays)


def read_logistic(saved: Archive) -> Logistic:
    header = saved.header
    free = len(texts(header["classes"])) - 1
    shared = read_classifier(saved, free)
    design, p = shared["shape"].design, len(shared["rule"].shift)
    limits = tuple(
        Limit(frozenset(map(tuple, key)), checked(threshold, float), np.array(signs, float), checked(turn, int))
        for key, threshold, signs, turn in header["limits"]
    )
    require(all(own.signs.shape == (free + 1,) and own.round < 10_000 for own in limits), "a limit does not fit")
    shrinkage, width = None, p - design.formula.intercept
    if design.penalised:
        kind = checked(header["l1_ratio"], float), checked(header["standardize"], bool)
        shrinkage = Shrinkage(*kind, Path.read(saved, free, width), saved.array("scales", width))
    return Logistic(
        **shared,
        **{name: checked(header[name], kind) for name, kind in _PLAIN.items()},
        limits=limits,
        beyond=saved.array("beyond", p, free),
        is_aliased=saved.array("aliased", p, of="b"),
        covariance_matrix=None if shrinkage else saved.array("covariance", p * free, p * free),
        shrinkage=shrinkage,
    )
