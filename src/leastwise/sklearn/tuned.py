"""The estimators that choose their own penalty."""

from functools import partial
from typing import Any, Self

import numpy as np
from sklearn import linear_model
from sklearn.model_selection import GridSearchCV, check_cv

from leastwise.design.folds import Folds
from leastwise.errors import ConvergenceWarning, OptionError, warn
from leastwise.sklearn.front import Given, refuse
from leastwise.sklearn.regressors import Ridge, Shrinking, Sparsifying, refuse_gram
from leastwise.solvers.cross_validation import Split, squared_errors
from leastwise.solvers.penalised import FromMoments, PenalisedProblem, gram_splits
from leastwise.solvers.penalty import Penalty
from leastwise.solvers.problems import Problem
from leastwise.sources.source import merge_in_order

_SQUARED = "neg_mean_squared_error"


def _problems(given: Given, cv: Any, params: dict[str, Any]) -> tuple[PenalisedProblem, list[Split]]:
    """All the rows, and each split's training and test problem. Where the tests tile the rows, that takes one pass."""
    if unknown := set(params) - {"groups"}:
        raise refuse(f"the argument {unknown.pop()}", "Only groups is passed on, to the splitter.")
    splits = list(check_cv(cv).split(given.X, given.y, params.get("groups")))
    tested = np.bincount(np.concatenate([test for _, test in splits]), minlength=len(given.y))
    tiled = (tested == 1).all() and all(len(train) + len(test) == len(tested) for train, test in splits)
    if given.wide or not tiled or len(splits) < 2:
        return given.problem(), [partial(_split, given, *both) for both in splits]
    folds = [FromMoments(given.take(test).dataset(True)) for _, test in splits]
    parts, layout = [fold.rows.scatter() for fold in folds], folds[0].layout
    total = merge_in_order(parts)
    assert total
    return FromMoments(given.dataset(True).knowing(total)), list(gram_splits(layout, Folds(0), parts))


def _split(given: Given, train: Any, test: Any) -> tuple[Problem, Problem]:
    return given.take(train).problem().whole, given.take(test).problem().whole


class RidgeCV(Shrinking, linear_model.RidgeCV):  # type: ignore[misc]
    """Ridge with the best of `alphas`, by leave-one-out unless `cv` is given.

    Example:
        >>> from leastwise.sklearn import RidgeCV
        >>> RidgeCV().fit([[1], [2], [3], [4]], [3, 5, 6, 10]).alpha_
        0.1
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        given = self._given(X, y, sample_weight, multi_output=True, y_numeric=True)
        alphas = np.ravel(self.alphas).astype(float)
        if self.store_cv_results:
            raise refuse("store_cv_results=True", "It keeps no result for each row. Leave that out.")
        if not ((alphas > 0) if self.cv is None else (alphas >= 0)).all():
            raise OptionError(f"alphas must be > 0.0, and one is {alphas.min()}.")
        if self.cv is not None and self.alpha_per_target:
            raise OptionError("cv!=None and alpha_per_target=True are incompatible.")
        problem, scores = self._by_one(given, alphas) if self.cv is None else self._by_folds(given, alphas, params)
        scores = scores if self.alpha_per_target else scores.mean(axis=0, keepdims=True)
        best = np.fmax(scores, -np.inf).argmax(axis=1)
        self.alpha_ = alphas[best] if len(best) > 1 else float(alphas[best[0]])
        best_scores = scores[np.arange(len(best)), best]
        self.best_score_ = best_scores if self.alpha_per_target and given.y.ndim == 2 else float(best_scores[0])
        coef = self._shrink(problem, 0, alphas[best] / given.weight)
        self._adopt(given, coef, coef.shape[1] == 1)
        return self

    def _penalty(self) -> Penalty:
        return Penalty(0.0, np.ones(self.n_features_in_), False)

    def _by_one(self, given: Given, alphas: Any) -> tuple[PenalisedProblem, Any]:
        if self.scoring not in (None, _SQUARED):
            raise refuse(f"scoring={self.scoring!r} with leave-one-out", "Give cv=5, or leave scoring out.")
        problem, targets = given.problem(True), given.y.size // len(given.y)
        errors = problem.held_out(np.tile(alphas / given.weight, (targets, 1)), self._penalty())[0].error
        return problem, -errors * (1.0 if self.scoring else given.weight / len(given.y))

    def _by_folds(self, given: Given, alphas: Any, params: dict[str, Any]) -> tuple[PenalisedProblem, Any]:
        if self.scoring not in (None, "r2", _SQUARED) or not given.intercept or given.weights is not None:
            search = GridSearchCV(
                Ridge(fit_intercept=given.intercept), {"alpha": alphas}, cv=self.cv, scoring=self.scoring, refit=False
            )
            search.fit(
                given.X, given.y, **params, **({} if given.weights is None else {"sample_weight": given.weights})
            )
            return given.problem(), search.cv_results_["mean_test_score"][None]
        problem, splits = _problems(given, self.cv, params)

        targets, made = given.y.size // len(given.y), [split() for split in splits]
        ready = [partial(tuple, pair) for pair in made]
        errors = squared_errors(ready, np.tile(alphas, (targets, 1)), self._penalty(), summed=True).errors  # type: ignore[arg-type]
        variances = np.array([test.variances[self.n_features_in_ :, None] for _, test in made])
        scores = -errors if self.scoring == _SQUARED else 1 - errors / np.where(variances > 0, variances, np.nan)
        return problem, scores.mean(axis=0)


class _NetCV(Sparsifying):
    alphas: Any
    cv: Any
    eps: float
    positive: bool
    precompute: Any

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        given = self._given(X, y, sample_weight, y_numeric=True)
        refuse_gram(self.precompute)
        ratios = np.ravel(getattr(self, "l1_ratio", 1.0)).astype(float)
        problem, splits = _problems(given, self.cv, params)
        penalties = [Penalty(ratio, np.ones(given.X.shape[1]), False, bool(self.positive)) for ratio in ratios]
        grids = np.array([self._grid(problem, penalty) for penalty in penalties])
        scored = [squared_errors(splits, grid[None], penalty) for grid, penalty in zip(grids, penalties, strict=True)]
        errors = np.array([own.errors[:, 0].T for own in scored])
        if not all(own.converged for own in scored):
            warn("The optimality conditions were not met in a fold. Use larger alphas.", ConvergenceWarning)
        which, at = np.unravel_index(errors.mean(axis=2).argmin(), grids.shape)
        self.alpha_, self.mse_path_ = float(grids[which, at]), np.squeeze(errors)
        self.alphas_ = grids if len(ratios) > 1 and np.ndim(self.alphas) == 0 else grids[0]
        if isinstance(self, linear_model.ElasticNetCV):
            self.l1_ratio_ = float(ratios[which])
        self._fit_net(given, problem, ratios[which], self.alpha_)
        return self

    def _wanted(self) -> Any:
        """The alphas, or how many. Until scikit-learn 1.9, that number may be `n_alphas`."""
        if not (self.alphas is None or isinstance(self.alphas, str)):  # "warn" is the default of some releases
            return self.alphas
        count = getattr(self, "n_alphas", 100)
        return 100 if count == "deprecated" else count

    def _grid(self, problem: PenalisedProblem, penalty: Penalty) -> Any:
        if np.ndim(alphas := self._wanted()):
            if np.min(alphas) < 0:
                raise OptionError(f"alphas must be >= 0.0, and one is {np.min(alphas)}.")
            return np.sort(alphas)[::-1].astype(float)
        if not penalty.l1_ratio:
            raise OptionError("Automatic alpha grid generation is not supported for l1_ratio=0. Give alphas.")
        negative_gradient = problem.whole.negative_gradient(0, penalty)
        top = float(np.max(negative_gradient if self.positive else np.abs(negative_gradient))) / penalty.l1_ratio
        return np.geomspace(top, top * self.eps, alphas) if top > 1e-15 else np.full(alphas, 1e-15)


class ElasticNetCV(_NetCV, linear_model.ElasticNetCV):  # type: ignore[misc]
    """The elastic net, with alpha and l1_ratio chosen by cross-validation.

    Example:
        >>> from leastwise.sklearn import ElasticNetCV
        >>> ElasticNetCV(cv=2).fit([[1], [2], [3], [4]], [3, 5, 6, 10]).mse_path_.shape
        (100, 2)
    """


class LassoCV(_NetCV, linear_model.LassoCV):  # type: ignore[misc]
    """The lasso, with alpha chosen by cross-validation.

    Example:
        >>> from leastwise.sklearn import LassoCV
        >>> LassoCV(cv=2).fit([[1], [2], [3], [4]], [3, 5, 6, 10]).alphas_[0].item()
        2.75
    """
