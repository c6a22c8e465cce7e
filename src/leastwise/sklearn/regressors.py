"""Least squares, ridge, lasso and elastic net, as scikit-learn's estimators."""

from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from sklearn import linear_model

from leastwise.dataset.dataset import Dataset
from leastwise.dataset.target_batches import TargetBatches
from leastwise.errors import OptionError
from leastwise.inference.sandwich import Classical
from leastwise.models.least_squares.model import Fit
from leastwise.models.penalised import fit_in_batches, fit_penalised
from leastwise.numerics.extended import Floats
from leastwise.sklearn.front import Front, Given, centred_root, refuse, shortest
from leastwise.sklearn.seen_rows import SeenRows
from leastwise.solvers.least_squares import Solution, solve
from leastwise.solvers.penalised import FromMoments, PenalisedProblem
from leastwise.solvers.penalty import Penalty
from leastwise.solvers.problems import GramProblem

_MOST_PICKLED = 10_000  # values of a whitener


class Shrinking(Front):
    def _shrink(self, problem: PenalisedProblem, l1_ratio: float, alpha: Any) -> Floats:
        """The coefficients for an alpha in leastwise's scaling, or for one for each target."""
        width = problem.layout.size - problem.layout.intercept
        penalty = Penalty(float(l1_ratio), np.ones(width), False, bool(getattr(self, "positive", False)))
        alphas, targets = np.ravel(alpha).astype(float), len(problem.whole.means) - width
        if len(alphas) not in (1, targets):
            raise OptionError(
                f"Number of targets and number of penalties do not correspond: {len(alphas)} != {targets}"
            )
        self.result_ = fit_penalised(problem, penalty, np.resize(alphas, (targets, 1)), "min")
        self._seen = SeenRows.of(problem.rows) if isinstance(problem, FromMoments) else None
        coef = self.result_.rule.unshifted(bool(self.fit_intercept))
        if self._seen and not (penalty.nonnegative or alphas.any()):
            coef = self._least_squares(self._seen.summed)
        return coef

    def _least_squares(self, rows: Dataset) -> Floats:
        self.result_ = Fit.of(rows, Classical())
        self._seen = SeenRows.of(rows)
        solution: Solution = self.result_.solution
        return shortest(self._seen.summed, solution.coef) if solution.aliased.any() else solution.coef


class LinearRegression(Shrinking, linear_model.LinearRegression):  # type: ignore[misc]
    """Ordinary least squares, with `summary()` and an exact `partial_fit`.

    Example:
        >>> from leastwise.sklearn import LinearRegression
        >>> model = LinearRegression().partial_fit([[1], [2]], [3, 5]).partial_fit([[3], [4]], [6, 10])
        >>> model.predict([[5]]).round(6).tolist()
        [11.5]
    """

    _without_whitener: Fit

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        given = self._given(X, y, sample_weight, multi_output=True, y_numeric=True)
        if given.wide or self.positive:
            return self._finish(given, self._shrink(given.problem(), 0, 0))
        return self._finish(given, self._least_squares(given.dataset()))

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add rows. The result is that of `fit` on all the rows so far."""
        given = self._continued(X, y, sample_weight, False)
        assert self._seen
        if self.positive:
            return self._finish(given, self._shrink(FromMoments(self._seen.summed), 0, 0))
        return self._finish(given, self._least_squares(self._seen.summed))

    def _finish(self, given: Given, coef: Floats) -> Self:
        tol = getattr(self, "tol", 0.0)  # which scikit-learn 1.7 added
        if tol > 1e-6 and isinstance(given.X, np.ndarray):
            raise refuse(f"tol={tol}", "It decides the rank from the data's own rounding. Leave tol out, or use Ridge.")
        self._adopt(given, coef, given.y.ndim == 1)
        return self

    def __getstate__(self) -> dict[str, Any]:
        """A large whitener is left out, since the sums that are kept give it again."""
        state = dict(super().__getstate__())
        if isinstance(fit := state.get("result_"), Fit) and fit.solution.whitener.root.size > _MOST_PICKLED:
            whitener = fit.solution.whitener._replace(root=np.empty((0, 0)))
            state["_without_whitener"] = replace(
                state.pop("result_"), solution=fit.solution._replace(whitener=whitener)
            )
        return state

    @cached_property
    def result_(self) -> Any:
        """A fit sets it. This completes the one that a pickle held."""
        fit = self._without_whitener  # an AttributeError before the first fit
        assert self._seen
        whitener = solve(self._seen.summed.scatter(), fit.layout).whitener
        return replace(fit, solution=fit.solution._replace(whitener=whitener))

    @property
    def singular_(self) -> Floats:
        """The singular values of the centred, weighted X."""
        if getattr(self, "_seen", None) is None:
            raise AttributeError("singular_ is known only after a fit with more rows than columns.")
        assert self._seen
        values = np.linalg.svd(centred_root(self._seen.summed), compute_uv=False)
        return np.pad(values, (0, min(self._seen.summed.scatter().rows, self.n_features_in_) - len(values)))

    @property
    def rank_(self) -> int:
        return int(np.count_nonzero(self.singular_))


class Ridge(Shrinking, linear_model.Ridge):  # type: ignore[misc]
    """Minimises |y - Xw|² + alpha |w|², with `summary()` and an exact `partial_fit`.

    Example:
        >>> from leastwise.sklearn import Ridge
        >>> Ridge(alpha=5).fit([[1], [2], [3], [4]], [3, 5, 6, 10]).coef_.round(6).tolist()
        [1.1]
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        given = self._given(X, y, sample_weight, multi_output=True, y_numeric=True)
        shared = given.y.ndim == 2 and not given.wide and np.ndim(self.alpha) == 0 and self.alpha > 0
        if not (shared and (batches := TargetBatches.of(given.dataset(True)))):
            return self._finish(given, self._shrink(given.problem(), 0, np.divide(self.alpha, given.weight)))
        penalty = Penalty(0.0, np.ones(given.X.shape[1]), False, bool(self.positive))
        alphas = np.array([self.alpha / given.weight])
        self.result_ = fit_in_batches(batches, lambda problem: fit_penalised(problem, penalty, alphas, "min"))
        self._seen = SeenRows.of(batches.rows)
        return self._finish(given, self.result_.rule.unshifted(given.intercept))

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add rows. The result is that of `fit` on all the rows so far."""
        given = self._continued(X, y, sample_weight, True)
        assert self._seen
        rows = self._seen.summed
        return self._finish(given, self._shrink(FromMoments(rows), 0, np.divide(self.alpha, rows.scatter().weight)))

    def _finish(self, given: Given, coef: Floats) -> Self:
        self._adopt(given, coef, coef.shape[1] == 1)
        self.n_iter_, self.solver_ = None, "leastwise"
        return self


class Sparsifying(Shrinking):
    def _fit_net(self, given: Given, problem: PenalisedProblem, l1_ratio: float, alpha: float) -> None:
        coef = self._shrink(problem, l1_ratio, alpha)
        self._adopt(given, coef, coef.shape[1] == 1)
        gaps = [
            self._gap(given, problem, coef, target, alpha * l1_ratio, alpha * (1 - l1_ratio))
            for target in range(coef.shape[1])
        ]
        self.dual_gap_ = gaps[0] if len(gaps) == 1 else np.array(gaps)
        self.n_iter_ = 1 if len(gaps) == 1 else [1] * len(gaps)  # passes over the rows

    def _gap(self, given: Given, problem: PenalisedProblem, coef: Floats, target: int, l1: float, l2: float) -> float:
        """How far the objective can lie above its minimum."""
        slopes, whole = coef[given.intercept :, target], problem.whole
        if isinstance(whole, GramProblem):
            negative_gradient = whole.cross(target) - whole.gram @ slopes
        else:
            misses = given.y.reshape(len(given.y), -1)[:, target] - given.X @ slopes - coef[0, target] * given.intercept
            negative_gradient = (misses if given.weights is None else misses * given.weights) @ given.X / given.weight
        negative_gradient = negative_gradient - l2 * slopes
        size = float(np.max(negative_gradient if getattr(self, "positive", False) else np.abs(negative_gradient)))
        if not l1:
            return float(negative_gradient @ negative_gradient / (2 * l2 or 1))
        share, squares = min(1.0, l1 / max(size, 1e-300)), self.result_.training_errors[target] + l2 * slopes @ slopes
        return max(
            float(l1 * np.abs(slopes).sum() - share * negative_gradient @ slopes + (1 - share) ** 2 * squares / 2), 0.0
        )


class _Net(Sparsifying):
    alpha: float
    l1_ratio: float
    precompute: Any

    def fit(self, X: Any, y: Any, sample_weight: Any = None, check_input: bool = True) -> Self:
        given = self._given(X, y, sample_weight, multi_output=True, y_numeric=True)
        refuse_gram(self.precompute)
        self._fit_net(given, given.problem(), self.l1_ratio, self.alpha)
        return self


def refuse_gram(precompute: Any) -> None:
    if not isinstance(precompute, bool | np.bool_ | str):
        raise refuse("a precomputed Gram matrix", "It makes its own in one pass, so leave out precompute.")


class ElasticNet(_Net, linear_model.ElasticNet):  # type: ignore[misc]
    """Minimises |y - Xw|²/2n + alpha (l1_ratio |w|₁ + (1 - l1_ratio) |w|²/2).

    Example:
        >>> from leastwise.sklearn import ElasticNet
        >>> ElasticNet().fit([[1], [2], [3], [4]], [3, 5, 6, 10]).coef_.round(4).tolist()
        [1.2857]
    """


class Lasso(_Net, linear_model.Lasso):  # type: ignore[misc]
    """Minimises |y - Xw|²/2n + alpha |w|₁.

    Example:
        >>> from leastwise.sklearn import Lasso
        >>> Lasso().fit([[1], [2], [3], [4]], [3, 5, 6, 10]).coef_.round(6).tolist()
        [1.4]
    """
