"""Shapes whose time or memory could grow with a square: very many columns, and very many levels."""

import pickle
import timeit
import tracemalloc
import warnings
from collections.abc import Iterator
from functools import partial

import numpy as np
import polars as pl

import leastwise as lw
from benchmarks.datasets import names, regression
from benchmarks.harness import Row, Setting, Workload, duration, estimates, met, require_agreement


def columns(setting: Setting) -> Iterator[Row]:
    for stated in (5_000, 11_000):
        values = np.random.default_rng(1).standard_normal((50, max(setting.rows(stated), 1_000) + 1))
        run = partial(lw.fit, X := values[:, 1:], y := values[:, 0])
        with warnings.catch_warnings(action="ignore", category=lw.LeastwiseWarning):
            run()  # so that the compiler's memory is not counted
            tracemalloc.start()
            fit = run()
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        expected = np.linalg.solve(np.c_[np.ones(50), X[:, :49]], y)
        require_agreement(estimates(names(50), expected), estimates(names(50), fit.coef[:50]), 7)
        title = f"Memory allocated by least squares, 50 x {stated:,}"
        yield Row(title, ours=f"{peak / 1e6:.0f} MB", target="under 500 MB", result=met(peak < 5e8))


def levels(setting: Setting) -> Iterator[Row]:
    """With one factor, the lasso shrinks each level's mean towards the intercept by a known amount."""
    for stated in (100, 300, 900, 3_000):
        rng, rows, count = np.random.default_rng(1), max(setting.rows(50_000), 100), max(setting.rows(stated), 5)
        codes = rng.permutation(rows) % count
        y = rng.standard_normal(count)[codes] + rng.standard_normal(rows)
        run = partial(lw.lasso, pl.DataFrame({"g": codes.astype(str), "y": y}), "y ~ g")
        fit, shares = run(), np.bincount(codes) / rows
        gaps = np.bincount(codes, y) / (rows * shares) - fit.coef[0]
        expected = np.sign(gaps) * np.maximum(np.abs(gaps) - fit.alpha * np.sqrt((1 - shares) / shares), 0)
        terms = [f"g[{level}]" for level in range(count)]
        require_agreement(estimates(terms, 10 + expected), estimates(fit.terms, 10 + fit.coef), 7)
        seconds = float(np.median(timeit.repeat(run, number=1, repeat=setting.repeats)))
        title = f"Cross-validated lasso, 50,000 rows and {stated:,} levels"
        yield Row(title, ours=duration(seconds), target="under 2 s", result=met(seconds < 2))


def pickled(setting: Setting) -> Iterator[Row]:
    from leastwise.sklearn import LinearRegression

    X, y = regression(max(setting.rows(3_000), 1_500), 1_000)
    stored = pickle.dumps(LinearRegression().fit(X, y))
    expected = np.linalg.lstsq(np.c_[np.ones(len(y)), X], y)[0][1:]
    require_agreement(estimates(names(1_000), expected), estimates(names(1_000), pickle.loads(stored).coef_), 6)
    title, size = "A pickled LinearRegression of 1,000 columns", len(stored) / 1e6
    yield Row(title, ours=f"{size:.1f} MB", target="under 9 MB: one extended triangle", result=met(size < 9))


WORKLOADS = [
    Workload("growth-columns", columns),
    Workload("growth-levels", levels),
    Workload("growth-pickle", pickled, ("scikit-learn",)),
]
