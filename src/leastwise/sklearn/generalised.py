"""Poisson, gamma and Tweedie regression, as scikit-learn's estimators."""

import warnings
from abc import abstractmethod
from typing import Any, Self

from sklearn import linear_model

from leastwise.errors import DataWarning, SeparationError
from leastwise.models.glm.fit import glm
from leastwise.sklearn.front import Front, refuse, shortest


class _Generalised(Front):
    alpha: float
    tol: float
    _get_loss: Any

    @abstractmethod
    def _family(self) -> dict[str, Any]:
        """The arguments of `lw.glm` that choose it."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        given = self._given(X, y, sample_weight, y_numeric=True)
        options: dict[str, Any] = {"intercept": given.intercept, "weights": given.weights, "standardize": False}
        options |= self._family() | {"tolerance": min(max(float(self.tol), 1e-11), 1e-4)}
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Separation", DataWarning)  # it is an error below
            warnings.filterwarnings("ignore", "The standard error", DataWarning)  # the namesake has none
            self.result_ = glm(given.data, given.y, alpha=self.alpha, **options)
        if self.result_.limits:
            raise SeparationError(f"{self.result_.notes[0]} Use an alpha above zero.")
        coef = self.result_.coef[:, None]
        if self.result_.aliased:
            (rows := given.dataset()).scatter(extended=True)
            coef = shortest(rows, coef)
        self._adopt(given, coef, True)
        self.n_iter_, self._base_loss = self.result_.iterations, self._get_loss()  # the namesake predicts with that
        return self


class PoissonRegressor(_Generalised, linear_model.PoissonRegressor):  # type: ignore[misc]
    """Poisson regression with a log link, and scikit-learn's default ridge penalty of alpha=1.

    Example:
        >>> from leastwise.sklearn import PoissonRegressor
        >>> PoissonRegressor(alpha=0).fit([[0], [1], [2]], [1, 2, 4]).predict([[3]]).round(6).tolist()
        [8.0]
    """

    def _family(self) -> dict[str, Any]:
        return {"family": "poisson"}


class GammaRegressor(_Generalised, linear_model.GammaRegressor):  # type: ignore[misc]
    """Gamma regression with a log link, and scikit-learn's default ridge penalty of alpha=1.

    Example:
        >>> from leastwise.sklearn import GammaRegressor
        >>> GammaRegressor(alpha=0).fit([[0], [1], [2]], [1, 3, 9]).predict([[3]]).round(6).tolist()
        [27.0]
    """

    def _family(self) -> dict[str, Any]:
        return {"family": "gamma"}


class TweedieRegressor(_Generalised, linear_model.TweedieRegressor):  # type: ignore[misc]
    """Regression whose variance is a power of the mean: 0 for the normal distribution, or from 1 on.

    Example:
        >>> from leastwise.sklearn import TweedieRegressor
        >>> TweedieRegressor(power=1.5, alpha=0).fit([[0], [0], [1]], [0, 2, 3]).predict([[2]]).round(6).tolist()
        [9.0]
    """

    def _family(self) -> dict[str, Any]:
        link = None if self.link == "auto" else self.link
        if self.power == 0:
            return {"family": "gaussian", "link": link}
        if self.power < 1:
            raise refuse(f"power={self.power!r}", "Give 0, or a number from 1.")
        return {"family": "tweedie", "link": link, "power": self.power}
