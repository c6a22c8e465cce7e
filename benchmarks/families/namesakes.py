"""The scikit-learn classes beside their namesakes, both with default parameters."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from benchmarks.datasets import correlated
from benchmarks.harness import Answer, Contender, Row, Setting, Workload, race


def answer(model: Any) -> Answer:
    """Against the largest coefficient, since scikit-learn's default tolerances leave the small ones rough."""
    return {str(j): value for j, value in enumerate(np.ravel(model.coef_) + 2 * np.abs(model.coef_).max())}


def namesakes(rows: int, columns: int, target: float, setting: Setting) -> Iterator[Row]:
    from sklearn import linear_model

    import leastwise.sklearn as ours

    rng, X = np.random.default_rng(1), correlated(setting.rows(rows), columns)
    y = X @ rng.standard_normal(columns) + columns**0.5 * rng.standard_normal(len(X))
    for name in ours.__all__:
        if name == "QuantileRegressor" and rows > 10_000:  # scikit-learn's linear programme would take hours
            continue
        labels = y > 0 if name in ("LogisticRegression", "RidgeClassifier") else y
        labels = np.exp(y / y.std()) if name in ("PoissonRegressor", "GammaRegressor") else labels
        peer, mine = (
            Contender("scikit-learn", partial(getattr(module, name)().fit, X, labels), answer)
            for module in (linear_model, ours)
        )
        yield race(f"{name}, {rows:,} x {columns}", peer, mine, target, setting, digits=1.5)


WORKLOADS = [
    Workload("sklearn-long", partial(namesakes, 500_000, 60, 3), ("scikit-learn",)),
    Workload("sklearn-small", partial(namesakes, 200, 5, 1), ("scikit-learn",)),
]
