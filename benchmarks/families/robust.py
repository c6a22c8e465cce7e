"""Median regression and Huber's fit, with standard errors, on long tables and on short ones."""

import shutil
import subprocess
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import leastwise as lw
from benchmarks.datasets import Floats, correlated, names
from benchmarks.harness import Answer, Contender, Row, Setting, Workload, estimates, race
from benchmarks.process import launch

QUANTREG = """
suppressMessages(library(quantreg)); given <- commandArgs(TRUE); n <- as.numeric(given[2])
rows <- matrix(readBin(given[1], "double", file.size(given[1]) / 8), n); X <- rows[, -1]; y <- rows[, 1]
set.seed(1); invisible(gc()); start <- Sys.time(); fit <- suppressWarnings(rq.fit(X, y, 0.5, method = "pfn"))
cat(format(c(as.numeric(Sys.time() - start, units = "secs"), fit$coefficients), digits = 17))
"""


def problem(rows: int, columns: int) -> tuple[Floats, Floats]:
    """The noise has Student's t distribution, with three degrees of freedom."""
    rng, X = np.random.default_rng(1), correlated(rows, columns)
    return X, 1 + X @ rng.standard_normal(columns) + rng.standard_t(3, rows)


def answer(coef: Floats) -> Answer:
    return estimates(["Intercept", *names(len(coef) - 1)], coef)


def ours(estimator: Any, X: Floats, y: Floats, **options: float) -> Contender:
    return Contender("leastwise", partial(estimator, X, y, **options), lambda fit: answer(fit.coef))


def quantreg(X: Floats, y: Floats, folder: Path) -> Contender | None:
    """None without R, or without quantreg in it. It times itself, once the rows are in memory, and gives no errors."""
    rscript, script, saved = shutil.which("Rscript"), folder / "quantreg.R", folder / "median.bin"
    if not rscript or subprocess.run([rscript, "-e", "library(quantreg)"], capture_output=True).returncode:
        return None
    script.write_text(QUANTREG)
    np.c_[y, np.ones(len(y)), X].T.tofile(saved)

    def run() -> Floats:
        return np.array(launch([rscript, script, saved, str(len(y))]).output.split(), float)

    return Contender("quantreg pfn", run, lambda found: answer(found[1:]), lambda found: float(found[0]))


def statsmodels_median(X: Floats, y: Floats) -> Contender:
    """It stops short of six digits. Its answer is taken as the line through the rows that it has all but reached."""
    import statsmodels.api as sm

    def vertex(fit: Any) -> Answer:
        nearest = np.abs(fit.resid).argsort()[: len(fit.params)]
        return answer(np.linalg.solve(fit.model.exog[nearest], y[nearest]))

    return Contender("statsmodels", lambda: sm.QuantReg(y, sm.add_constant(X)).fit(0.5), vertex)


def finished(model: Any, X: Floats, y: Floats) -> Floats:
    """scikit-learn's Huber fit stops at about five digits. Newton's method, untimed, takes it to its own optimum."""
    X, coef, bend = np.c_[np.ones(len(y)), X], np.r_[model.intercept_, model.coef_], model.epsilon * model.scale_
    for _ in range(2):
        within = X[np.abs(residuals := y - X @ coef) <= bend]
        coef += np.linalg.solve(within.T @ within, residuals.clip(-bend, bend) @ X)
    return coef


def median(setting: Setting) -> Iterator[Row]:
    X, y = problem(setting.rows(1_000_000), 10)
    peer = quantreg(X, y, setting.folder)
    title = "1,000,000 x 10, median"
    if peer:
        yield race(title, peer, ours(lw.quantile_regression, X, y), 3, setting, digits=6)
    else:
        yield Row(title, "quantreg pfn", result="skipped: needs R with quantreg")


def huber(setting: Setting) -> Iterator[Row]:
    """scikit-learn estimates the scale in another way. So ours is given the threshold that bends the loss where
    scikit-learn's does, and still finds the scale for itself."""
    from sklearn.linear_model import HuberRegressor

    X, y = problem(setting.rows(1_000_000), 10)
    model = HuberRegressor(alpha=0).fit(X, y)
    coef = finished(model, X, y)
    threshold = model.epsilon * model.scale_ * 0.6745 / np.median(np.abs(y - coef[0] - X @ coef[1:]))
    peer = Contender("scikit-learn", partial(model.fit, X, y), lambda fit: answer(finished(fit, X, y)))
    yield race("1,000,000 x 10, Huber", peer, ours(lw.huber, X, y, threshold=threshold), 8, setting, digits=6)


def small(setting: Setting) -> Iterator[Row]:
    import statsmodels.api as sm

    X, y = problem(300, 5)
    yield race("300 x 5, median", statsmodels_median(X, y), ours(lw.quantile_regression, X, y), 1, setting, digits=6)

    def run() -> tuple[Floats, Floats]:
        fit = sm.RLM(y, sm.add_constant(X)).fit()
        return fit.params, fit.bse

    peer = Contender("statsmodels", run, lambda found: answer(found[0]))
    threshold = 1.345 * 0.6745 / 0.6744897501960817  # it does not round the normal's quartile, as MASS does
    yield race("300 x 5, Huber", peer, ours(lw.huber, X, y, threshold=threshold), 1, setting, digits=6)


WORKLOADS = [
    Workload("robust-median", median),
    Workload("robust-huber", huber),
    Workload("robust-small", small, ("statsmodels",)),
]
