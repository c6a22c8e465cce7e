"""Penalties on many more columns than rows. scikit-learn keeps its default tolerance, which is far looser than ours."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import leastwise as lw
from benchmarks.families.penalties import contender
from benchmarks.harness import Row, Setting, Workload, race
from leastwise.design.folds import Folds

SHAPES = {"dense": (200, 50_000), "sparse": (2_000, 100_000)}


def problem(form: str, setting: Setting) -> tuple[Any, Any]:
    from scipy.sparse import random_array

    rng, (rows, columns) = np.random.default_rng(1), SHAPES[form]
    shape = rows, max(setting.rows(columns), 2 * rows)
    X = rng.standard_normal(shape) if form == "dense" else random_array(shape, density=0.005, format="csr", rng=rng)
    signal = X[:, : rows // 20] @ rng.standard_normal(rows // 20)
    return X, signal + 0.5 * signal.std() * rng.standard_normal(rows)


def wide(method: str, form: str, setting: Setting) -> Iterator[Row]:
    from sklearn import linear_model
    from sklearn.model_selection import PredefinedSplit

    X, y = problem(form, setting)
    rows, columns = X.shape
    ours = partial(lw.ridge if method.startswith("Ridge") else lw.lasso, X, y, standardize=False)
    if method == "Ridge":
        ours, model = partial(ours, alpha=1 / rows), linear_model.Ridge(1.0)
    elif method == "Lasso":
        alpha = 0.1 * np.abs((y - y.mean()) @ X).max() / rows
        ours, model = partial(ours, alpha=alpha), linear_model.Lasso(alpha)
    elif method == "RidgeCV":
        ours = partial(ours, folds="loo")
        model = linear_model.RidgeCV(ours().cv["alpha"].to_numpy() * rows)
    else:
        ours, folds = partial(ours, folds=5), PredefinedSplit(Folds(5).at(np.arange(rows)))
        model = linear_model.LassoCV(alphas=ours().cv["alpha"].to_numpy(), cv=folds)
    peer = contender("scikit-learn", lambda: model.fit(X, y), columns)
    title = f"{method}, {form} {rows:,} x {columns:,}"
    yield race(title, peer, contender("leastwise", ours, columns), 1, setting, digits=1.7)


WORKLOADS = [
    Workload(f"wide-{method.lower()}-{form}", partial(wide, method, form), ("scikit-learn",))
    for form in SHAPES
    for method in ("Ridge", "Lasso", "RidgeCV", "LassoCV")
    if (method, form) != ("LassoCV", "sparse")  # the peer takes too long to wait for
]
