"""The estimators that choose their own penalty."""

from collections.abc import Iterator
from operator import add
from typing import Any, Self

import numpy as np
from sklearn import linear_model
from sklearn.model_selection import GridSearchCV, check_cv

from leastwise.data.folds import Folds
from leastwise.data.source import merge_in_order
from leastwise.errors import ConvergenceWarning, OptionError, warn
from leastwise.linear.penalised.penalty import Penalty
from leastwise.linear.penalised.problem import Problem, Squares
from leastwise.linear.penalised.study import MomentStudy, Study
from leastwise.sklearn.front import Given, Summed, refuse
from leastwise.sklearn.regressors import Ridge, Shrinking, Sparsifying, refuse_gram

_SQUARED = "neg_mean_squared_error"


def _studied(given: Given, cv: Any, params: dict[str, Any]) -> tuple[Study, list[tuple[Problem, Problem]]]:
    """All the rows, and each split's training and test problem. Where the tests tile the rows, that takes one pass."""
    if unknown := set(params) - {"groups"}:
        raise refuse(f"the argument {unknown.pop()}", "Only groups is passed on, to the splitter.")
    splits = list(check_cv(cv).split(given.X, given.y, params.get("groups")))
    tested = np.bincount(np.concatenate([test for _, test in splits]), minlength=len(given.y))
    tiled = (tested == 1).all() and all(len(train) + len(test) == len(tested) for train, test in splits)
    if given.wide or not tiled or len(splits) < 2:
        return given.study(), [
            (given.take(train).study().whole, given.take(test).study().whole) for train, test in splits
        ]
    bound = [given.take(test).bound(True) for _, test in splits]
    studies = [MomentStudy.read(source, design, None) for source, design in bound]
    parts, layout = [study.scatter for study in studies], studies[0].shape
    total = merge_in_order(parts)
    assert total
    whole = MomentStudy.read(Summed(layout.design, total), layout.design, None)
    whole.source = given.bound(True)[0]
    return whole, [(Squares.of(train, layout), Squares.of(test, layout)) for train, test in Folds(0).splits(parts, add)]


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
        study, scores = self._by_one(given, alphas) if self.cv is None else self._by_folds(given, alphas, params)
        scores = scores if self.alpha_per_target else scores.mean(axis=0, keepdims=True)
        best = np.fmax(scores, -np.inf).argmax(axis=1)
        self.alpha_ = alphas[best] if len(best) > 1 else float(alphas[best[0]])
        best_scores = scores[np.arange(len(best)), best]
        self.best_score_ = best_scores if self.alpha_per_target and given.y.ndim == 2 else float(best_scores[0])
        coef = self._shrink(study, 0, alphas[best] / given.weight)
        self._adopt(given, coef, coef.shape[1] == 1)
        return self

    def _penalty(self) -> Penalty:
        return Penalty(0.0, np.ones(self.n_features_in_), False)

    def _by_one(self, given: Given, alphas: Any) -> tuple[Study, Any]:
        if self.scoring not in (None, _SQUARED):
            raise refuse(f"scoring={self.scoring!r} with leave-one-out", "Give cv=5, or leave scoring out.")
        study, targets = given.study(True), given.y.size // len(given.y)
        errors = study.curve(np.tile(alphas / given.weight, (targets, 1)), self._penalty())[0].error
        return study, -errors * (1.0 if self.scoring else given.weight / len(given.y))

    def _by_folds(self, given: Given, alphas: Any, params: dict[str, Any]) -> tuple[Study, Any]:
        if self.scoring not in (None, "r2", _SQUARED) or not given.intercept or given.weights is not None:
            search = GridSearchCV(
                Ridge(fit_intercept=given.intercept), {"alpha": alphas}, cv=self.cv, scoring=self.scoring, refit=False
            )
            search.fit(
                given.X, given.y, **params, **({} if given.weights is None else {"sample_weight": given.weights})
            )
            return given.study(), search.cv_results_["mean_test_score"][None]
        study, splits = _studied(given, self.cv, params)

        def scores(train: Problem, test: Problem) -> Iterator[Any]:
            for target, variance in enumerate(test.variances[self.n_features_in_ :]):
                errors = test.errors(target, train.path(target, alphas / train.weight, self._penalty())[0], train.means)
                yield -errors if self.scoring == _SQUARED else 1 - errors / (variance or np.nan)

        return study, np.mean([list(scores(*split)) for split in splits], axis=0)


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
        study, splits = _studied(given, self.cv, params)
        penalties = [Penalty(ratio, np.ones(given.X.shape[1]), False, bool(self.positive)) for ratio in ratios]
        grids = np.array([self._grid(study, penalty) for penalty in penalties])
        errors = np.empty((*grids.shape, len(splits)))
        for own, grid, penalty in zip(errors, grids, penalties, strict=True):
            for fold, (train, test) in enumerate(splits):
                slopes, converged = train.path(0, grid, penalty)
                own[:, fold] = test.errors(0, slopes, train.means)
                if not converged:
                    warn("The optimality conditions were not met in a fold. Use larger alphas.", ConvergenceWarning)
        which, at = np.unravel_index(errors.mean(axis=2).argmin(), grids.shape)
        self.alpha_, self.mse_path_ = float(grids[which, at]), np.squeeze(errors)
        self.alphas_ = grids if len(ratios) > 1 and np.ndim(self.alphas) == 0 else grids[0]
        if hasattr(self, "l1_ratio"):
            self.l1_ratio_ = float(ratios[which])
        self._fit_net(given, study, ratios[which], self.alpha_)
        return self

    def _grid(self, study: Study, penalty: Penalty) -> Any:
        if np.ndim(self.alphas):
            if np.min(self.alphas) < 0:
                raise OptionError(f"alphas must be >= 0.0, and one is {np.min(self.alphas)}.")
            return np.sort(self.alphas)[::-1].astype(float)
        if not penalty.l1_ratio:
            raise OptionError("Automatic alpha grid generation is not supported for l1_ratio=0. Give alphas.")
        pull = study.whole.pull(0, penalty)
        top = float(np.max(pull if self.positive else np.abs(pull))) / penalty.l1_ratio
        return np.geomspace(top, top * self.eps, self.alphas) if top > 1e-15 else np.full(self.alphas, 1e-15)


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
