"""Curve fitting: NIST's certified sets, and the time of a decay with an offset."""

import json
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import optimize

import leastwise as lw
from benchmarks.datasets import REFERENCE
from benchmarks.harness import Contender, Row, Setting, Workload, estimates, met, race
from leastwise.design.formula import compute, parse_expression


def with_scipy(rows: dict[str, Any], truth: dict[str, Any], start: dict[str, float]) -> tuple[Any, Any]:
    model = parse_expression(truth["model"])

    def curve(_: Any, *theta: float) -> Any:
        return compute(model, (rows | dict(zip(start, theta, strict=True))).__getitem__)

    y = compute(parse_expression(truth["response"]), rows.__getitem__)
    coef, covariance = optimize.curve_fit(curve, np.arange(len(y)), y, list(start.values()))
    return coef, np.sqrt(covariance.diagonal())


def with_leastwise(rows: dict[str, Any], truth: dict[str, Any], start: dict[str, float]) -> tuple[Any, Any]:
    fit = lw.curve_fit(rows, f"{truth['response']} = {truth['model']}", start)
    return fit.coef, fit.std_error


def passes(folder: Path, solve: Callable[..., tuple[Any, Any]]) -> tuple[int, int]:
    """How many runs have six digits of every coefficient, and how many four of every standard error."""
    coefficients = errors = 0
    for name, truth in json.loads((folder / "certified.json").read_text()).items():
        columns = np.loadtxt(folder / f"{name}.csv", delimiter=",", skiprows=1, unpack=True)
        for key in ("start1", "start2"):
            start = dict(zip(truth["parameters"], map(float, truth[key]), strict=True))
            with suppress(RuntimeError, lw.LeastwiseError), warnings.catch_warnings(action="ignore"):
                coef, error = solve(dict(zip(truth["columns"], columns, strict=True)), truth, start)
                coefficients += np.allclose(coef, np.array(truth["coefficients"], float), 1e-6, 0)
                errors += name != "Lanczos1" and np.allclose(error, np.array(truth["standard_errors"], float), 1e-4, 0)
    return coefficients, errors


def certified(_: Setting) -> Iterator[Row]:
    folder = REFERENCE / "nist" / "nonlinear"
    if not folder.is_dir():
        yield Row("NIST nonlinear", result="skipped: set LEASTWISE_REFERENCE to the reference folder")
        return
    titles = ("coefficients to 6 digits", "standard errors to 4 digits, without Lanczos1")
    counts = zip(titles, passes(folder, with_scipy), passes(folder, with_leastwise), (54, 52), strict=True)
    for title, theirs, ours, runs in counts:
        shown = (f"{theirs} of {runs}", f"{ours} of {runs}")
        yield Row(f"NIST nonlinear, {title}", "SciPy curve_fit", *shown, "", str(runs), met(ours == runs))


def decay(rows: int, target: float, setting: Setting) -> Iterator[Row]:
    def curve(x: Any, a: float, b: float, c: float) -> Any:
        return a * np.exp(-b * x) + c

    rng, start = np.random.default_rng(1), {"a": 1, "b": 1, "c": 0}
    x = rng.uniform(0, 5, max(setting.rows(rows), 100))
    y = curve(x, 3, 0.7, 1) + rng.normal(0, 0.1, len(x))
    peer = Contender(
        "SciPy curve_fit",
        partial(optimize.curve_fit, curve, x, y, list(start.values())),
        lambda found: estimates(start, found[0], np.sqrt(found[1].diagonal())),
    )
    ours = Contender(
        "leastwise",
        partial(lw.curve_fit, {"x": x, "y": y}, "y = a*exp(-b*x) + c", start),
        lambda fit: estimates(fit.terms, fit.coef, fit.std_error),
    )
    yield race(f"Curve of 3 parameters, {rows:,} rows", peer, ours, target, setting, digits=4)


WORKLOADS = [
    Workload("curves-nist", certified),
    Workload("curves", partial(decay, 1_000_000, 1)),
    Workload("curves-100", partial(decay, 100, 1)),
]
