"""Logistic and softmax regression to the optimum, on columns with a correlation of 0.7 between neighbours."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import leastwise as lw
from benchmarks.datasets import Floats, correlated
from benchmarks.harness import Answer, Contender, Row, Setting, Workload, race


def problem(rows: int, columns: int, classes: int) -> tuple[Floats, Floats]:
    rng = np.random.default_rng(1)
    X = correlated(rows, columns)
    scores = X @ rng.standard_normal((columns, classes)) / columns**0.5
    return X, (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)


def answer(coef: Floats) -> Answer:
    """Offset by one, so that agreement is absolute."""
    return {str(index): 1 + abs(value) for index, value in enumerate(np.ravel(coef))}


def ours(X: Floats, y: Floats) -> Contender:
    return Contender(
        "leastwise", lambda: ((fit := lw.logistic(X, y)).coef, fit.std_error), lambda found: answer(found[0])
    )


def against_first_class(model: Any) -> Answer:
    coef = np.c_[model.intercept_, model.coef_]
    return answer((coef if len(coef) == 1 else coef[1:] - coef[0]).T)


def long(rows: int, classes: int, solver: str, target: float, setting: Setting) -> Iterator[Row]:
    from sklearn.linear_model import LogisticRegression as Stock
    from sklearnex.linear_model import LogisticRegression as Intel

    X, y = problem(setting.rows(rows), 50, classes)
    for name, model in (
        ("intelex", Intel(C=1e12, tol=1e-9, max_iter=1000, solver=solver)),
        ("scikit-learn Newton", Stock(C=np.inf, tol=1e-8, solver="newton-cholesky")),
    ):
        peer = Contender(name, partial(model.fit, X, y), against_first_class)
        yield race(f"{rows:,} x 50, {classes} classes", peer, ours(X, y), target, setting, digits=5)


def small(setting: Setting) -> Iterator[Row]:
    import statsmodels.api as sm

    X, y = problem(300, 5, 2)

    def run() -> tuple[Floats, Floats]:
        fit = sm.Logit(y, sm.add_constant(X)).fit(disp=0)
        return fit.params, fit.bse

    yield race("300 x 5", Contender("statsmodels", run, lambda found: answer(found[0])), ours(X, y), 1, setting)


WORKLOADS = [
    Workload("logistic-binary", partial(long, 1_000_000, 2, "lbfgs", 5), ("scikit-learn-intelex",)),
    Workload("logistic-softmax", partial(long, 200_000, 10, "lbfgs", 2), ("scikit-learn-intelex",)),
    Workload("logistic-small", small, ("statsmodels",)),
]
