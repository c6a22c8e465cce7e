"""Shapes of data that the other families do not use, each beside the peer that a user would pick."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import leastwise as lw
from benchmarks.datasets import Floats, as_frame, names, regression
from benchmarks.harness import Answer, Contender, Row, Setting, Workload, race

Case = tuple[str, str, Callable[[], Any], Callable[[], Any]]  # a title, the peer's name, its run, and ours
METHODS = ("fit", "ridge", "lasso", "logistic", "linear_classifier")


def methods(method: str, rows: int) -> tuple[Callable[..., Any], Any]:
    """Ours, and the scikit-learn model that solves the same problem."""
    from sklearn import linear_model

    return {
        "fit": (lw.fit, linear_model.LinearRegression()),
        "ridge": (partial(lw.ridge, alpha=0.1, standardize=False), linear_model.Ridge(0.1 * rows)),
        "lasso": (partial(lw.lasso, alpha=0.1, standardize=False), linear_model.Lasso(0.1)),
        "logistic": (lw.logistic, linear_model.LogisticRegression(C=np.inf)),
        "linear_classifier": (lw.linear_classifier, linear_model.RidgeClassifier(1e-9)),
    }[method]


def target(method: str, y: Floats) -> Any:
    """For a classifier, two classes that overlap."""
    if method not in METHODS[3:]:
        return y
    noisy = y + y.std() * np.random.default_rng(1).standard_normal(len(y))
    return (noisy > np.median(noisy)).astype(int)


def both(method: str, X: Any, y: Floats, prepare: Callable[..., Any] = lambda *given: given) -> Case:
    """`prepare` is what scikit-learn needs done to the data first."""
    (ours, model), y = methods(method, len(y)), target(method, y)
    return method, "scikit-learn", lambda: model.fit(*prepare(X, y)), lambda: ours(X, y)


def arrays(form: str, setting: Setting) -> Iterator[Case]:
    X, y = regression(setting.rows(200_000), 20)
    X = np.repeat(X, 2, axis=1)[:, ::2] if form == "strided" else (4 * X).astype(form)
    for method in ("fit", "logistic") if form != "float32" else METHODS:
        yield both(method, X, y)


def frames(rows: int, columns: int, setting: Setting) -> Iterator[Case]:
    import pandas as pd

    X, y = regression(max(setting.rows(rows), 4 * columns), columns)
    for method in ("fit", "ridge"):
        yield both(method, pd.DataFrame(X, columns=names(columns)), y)


def gaps(setting: Setting) -> Iterator[Case]:
    X, y = regression(setting.rows(200_000), 20)
    X[np.random.default_rng(1).random(X.shape) < 0.03] = np.nan
    for method in ("fit", "logistic"):
        yield both(method, X, y, lambda X, y: (X[kept := ~np.isnan(X).any(axis=1)], y[kept]))


def targets(setting: Setting) -> Iterator[Case]:
    for rows, columns, count in ((50_000, 20, 50), (5_000, 20, 1_000), (500, 5, 2_000), (500, 5, 6_000)):
        X, y = regression(max(setting.rows(rows), 4 * columns), columns)
        Y = y[:, None] + np.random.default_rng(1).standard_normal((len(y), count))
        for method in ("fit", "ridge"):
            yield f"{method}, {rows:,} x {columns} and {count:,} targets", *both(method, X, Y)[1:]


def collinear(setting: Setting) -> Iterator[Case]:
    X, y = regression(setting.rows(200_000), 20)
    X = np.column_stack([X, X[:, :5] + X[:, 5:10]])
    yield (
        "fit",
        "scikit-learn",
        lambda: methods("fit", 0)[1].fit(X, y).predict(X[:9]),
        lambda: lw.fit(X, y).predict(X[:9]),
    )


def categories(formula: str, setting: Setting) -> Iterator[Case]:
    import pandas as pd
    from glum import GeneralizedLinearRegressor

    rng, (X, y) = np.random.default_rng(1), regression(setting.rows(200_000), 1)
    text = {name: rng.choice([f"{name}{i}" for i in range(size)], len(y)) for name, size in (("a", 20), ("b", 10))}
    frame = pd.DataFrame({**text, "x": X[:, 0], "y": y})
    peer = GeneralizedLinearRegressor(family="normal", alpha=0, drop_first=True, formula=formula)
    yield (
        formula,
        "glum",
        lambda: peer.fit(frame.astype(dict.fromkeys(text, "category"))).predict(frame[:9]),
        lambda: lw.fit(frame, formula).predict(frame[:9]),
    )


def files(setting: Setting) -> Iterator[Case]:
    count = max(setting.rows(2_000), 2)
    frame, model = as_frame(*regression(100 * count, 5)), methods("fit", 0)[1]
    for suffix in ("csv", "parquet"):
        folder = setting.folder / f"{count}-{suffix}-files"
        folder.mkdir(exist_ok=True)
        for i, part in enumerate(frame.iter_slices(100)):
            getattr(part, f"write_{suffix}")(folder / f"{i:05}.{suffix}")

        def peer(folder: Path = folder, suffix: str = suffix) -> Any:
            rows = getattr(pl, f"read_{suffix}")(folder / f"*.{suffix}")
            return model.fit(rows.drop("y").to_numpy(), rows["y"].to_numpy())

        yield f"2,000 {suffix} files of 100 rows", "polars, scikit-learn", peer, partial(lw.fit, folder, "y")
    hive = setting.folder / f"{count}-csv-folders"
    for i, part in enumerate(frame.iter_slices(100)):
        (hive / f"k={i}").mkdir(parents=True, exist_ok=True)
        part.write_csv(hive / f"k={i}" / "0.csv")

    def partitioned() -> Any:
        rows = pl.scan_csv(hive / "*" / "*.csv", include_file_paths="k").collect()
        rows = rows.with_columns(pl.col("k").str.extract(r"k=(\d+)").cast(pl.Float64))
        return model.fit(rows.drop("y").to_numpy(), rows["y"].to_numpy())

    yield "2,000 csv files in key=value folders", "polars, scikit-learn", partitioned, partial(lw.fit, hive, "y")


def predictions(setting: Setting) -> Iterator[Case]:
    import pandas as pd

    X, y = regression(1_000, 10)
    frame, many = pd.DataFrame(X, columns=names(10)), regression(setting.rows(10_000_000), 5)[0]
    row = dict(zip(frame, X[0].tolist(), strict=True))
    for method in ("fit", "logistic"):
        for title, data, new in (
            ("an array", X, X[:1]),
            ("a frame", frame, frame[:1]),
            ("ten million", X[:, :5], many),
        ):
            model, fit = (run() for run in both(method, data, y)[2:])
            title = f"{method}, {title} rows" if new is many else f"{method}, one row in {title}"
            name = "predict" if method == "fit" else "predict_proba"
            yield title, "scikit-learn", partial(getattr(model, name), new), partial(getattr(fit, name), new)
    model, fit = (run() for run in both("fit", frame, y)[2:])
    yield "fit, one row in a dict", "scikit-learn", lambda: model.predict(pd.DataFrame([row])), lambda: fit.predict(row)


def loop(setting: Setting) -> Iterator[Case]:
    count = max(setting.rows(1_000), 1)
    X, y = regression(100 * count, 3)
    for method in METHODS:
        ours, model = methods(method, 100)
        groups = list(zip(np.split(X, count), np.split(target(method, y), count), strict=True))

        def each(fit: Callable[..., Any], groups: list[Any] = groups) -> Any:
            return [fit(*group) for group in groups][-1]

        yield f"{method}, 1,000 fits of 100 x 3", "scikit-learn", partial(each, model.fit), partial(each, ours)


def answer(found: Any) -> Answer:
    """Predictions or slopes, against the largest, since the peers' default tolerances leave the small ones rough."""
    if isinstance(found, np.ndarray):
        values = found[:9]
    elif hasattr(found, "coef_"):
        values = found.coef_.T
    else:
        values = found.coef[1:]
    values = np.ravel(values) / np.abs(values).max()
    return {str(j): 2 + value for j, value in enumerate(values)}


def races(cases: Callable[[Setting], Iterator[Case]], setting: Setting) -> Iterator[Row]:
    once = setting._replace(repeats=1 if cases is loop else min(setting.repeats, 2))  # there are many
    with warnings.catch_warnings(action="ignore", category=lw.LeastwiseWarning):
        for title, name, peer, ours in cases(setting):
            yield race(title, Contender(name, peer, answer), Contender("leastwise", ours, answer), 1, once, digits=2)


CASES: dict[str, Callable[[Setting], Iterator[Case]]] = {
    **{form: partial(arrays, form) for form in ("float32", "int32", "strided")},
    "pandas-long": partial(frames, 200_000, 20),
    "pandas-wide": partial(frames, 2_000, 500),
    "missing": gaps,
    "targets": targets,
    "collinear": collinear,
    "text": partial(categories, "y ~ x + a + b"),
    "interactions": partial(categories, "y ~ x + a * b"),
    "files": files,
    "predict": predictions,
    "loop": loop,
}

WORKLOADS = [
    Workload(f"shapes-{name}", partial(races, cases), ("scikit-learn", "pandas", "glum"))
    for name, cases in CASES.items()
]
