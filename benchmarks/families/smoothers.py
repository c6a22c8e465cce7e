"""Nearest neighbours and kernel regression, from the raw rows to the predictions."""

from collections.abc import Iterator

import numpy as np

import leastwise as lw
from benchmarks.datasets import Floats
from benchmarks.harness import Answer, Contender, Row, Setting, Workload, race


def problem(rows: int, queries: int) -> tuple[Floats, Floats, Floats]:
    """Standardised already, so that the peers measure the same distances without that work."""
    rng = np.random.default_rng(1)
    X = rng.standard_normal((rows, 3))
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    y = 10 + np.sin(X[:, 0]) + X[:, 1] * X[:, 2] + 0.3 * rng.standard_normal(rows)
    return X, y, rng.standard_normal((queries, 3))


def answer(predictions: Floats) -> Answer:
    return {f"row {row}": value for row, value in enumerate(predictions)}


def neighbours(setting: Setting) -> Iterator[Row]:
    from sklearn.neighbors import KNeighborsRegressor

    X, y, new = problem(setting.rows(200_000), setting.rows(50_000))
    peer = Contender("scikit-learn", lambda: KNeighborsRegressor(20, n_jobs=-1).fit(X, y).predict(new), answer)
    ours = Contender("leastwise", lambda: lw.knn(X, y, k=20).predict(new), answer)
    yield race("200,000 x 3, 50,000 queries, k = 20", peer, ours, 2, setting)


def kernel(setting: Setting) -> Iterator[Row]:
    from statsmodels.nonparametric.kernel_regression import KernelReg

    X, y, new = problem(setting.rows(20_000), setting.rows(2_000))
    for degree, (code, name) in enumerate([("lc", "local constant"), ("ll", "local linear")]):

        def theirs(code: str = code) -> Floats:
            return KernelReg(y, X, "ccc", code, bw=[0.5] * 3).fit(new)[0]

        def ours(degree: int = degree) -> Floats:
            return lw.kernel_regression(X, y, 0.5, degree=degree).predict(new)

        contenders = Contender("statsmodels", theirs, answer), Contender("leastwise", ours, answer)
        yield race(f"20,000 x 3, 2,000 queries, {name}", *contenders, 20, setting)


WORKLOADS = [Workload("knn", neighbours, ("scikit-learn",)), Workload("kernel-regression", kernel, ("statsmodels",))]
