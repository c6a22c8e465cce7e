"""Tuned penalties, on columns with a correlation of 0.7 between neighbours."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import leastwise as lw
from benchmarks.datasets import Floats, correlated, names
from benchmarks.harness import Contender, Row, Setting, Workload, estimates, race
from leastwise.design.folds import Folds


def problem(rows: int, columns: int) -> tuple[Floats, Floats]:
    rng = np.random.default_rng(1)
    X = correlated(rows, columns)
    return X, X[:, ::5] @ rng.standard_normal(columns // 5) + 3 * rng.standard_normal(rows)


def contender(name: str, run: Any, columns: int) -> Contender:
    def answer(fit: Any) -> Any:
        coef = fit.coef if name == "leastwise" else [fit.intercept_, *fit.coef_]
        # Against the largest coefficient, since scikit-learn's default tolerance leaves the small ones rough.
        return estimates(["Intercept", *names(columns)], np.add(coef, np.abs(coef).max()))

    return Contender(name, run, answer)


def lasso(rows: int, columns: int, target: float, setting: Setting) -> Iterator[Row]:
    from sklearn.linear_model import LassoCV
    from sklearn.model_selection import PredefinedSplit

    X, y = problem(setting.rows(rows), columns)
    ours = partial(lw.lasso, X, y, standardize=False)
    model = LassoCV(alphas=ours().cv["alpha"].to_numpy(), cv=PredefinedSplit(Folds(10).at(np.arange(len(y)))))
    peer = contender("scikit-learn", lambda: model.fit(X, y), columns)
    title = f"{rows:,} x {columns}, 100 alphas, 10 folds"
    yield race(title, peer, contender("leastwise", ours, columns), target, setting, digits=1.7)


def ridge(rows: int, columns: int, target: float, setting: Setting) -> Iterator[Row]:
    from sklearn.linear_model import RidgeCV

    X, y = problem(setting.rows(rows), columns)
    ours = partial(lw.ridge, X, y, standardize=False, folds="loo")
    model = RidgeCV(ours().cv["alpha"].to_numpy() * len(y))
    peer = contender("scikit-learn", lambda: model.fit(X, y), columns)
    title = f"{rows:,} x {columns}, 100 alphas, leave-one-out"
    yield race(title, peer, contender("leastwise", ours, columns), target, setting, digits=6)


WORKLOADS = [
    Workload("penalty-lasso", partial(lasso, 500_000, 100, 20), ("scikit-learn",)),
    Workload("penalty-ridge", partial(ridge, 500_000, 100, 20), ("scikit-learn",)),
    Workload("penalty-lasso-442", partial(lasso, 442, 10, 1), ("scikit-learn",)),
    Workload("penalty-ridge-442", partial(ridge, 442, 10, 1), ("scikit-learn",)),
]
