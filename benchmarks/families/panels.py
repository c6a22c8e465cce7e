"""Fixed effects and instruments, against pyfixest and, where R has it, fixest.

Workers are seen for ten years each. In "mixed" a worker has a random firm each year. In "chain", row i is at firm i
modulo their number. In "sticky", 5% of workers move each year, mostly to a firm nearby, and firms' sizes are skewed.
"""

import json
import shutil
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import leastwise as lw
from benchmarks.datasets import names
from benchmarks.harness import (
    Answer,
    Contender,
    Row,
    Setting,
    Workload,
    duration,
    estimates,
    met,
    race,
    require_agreement,
)
from benchmarks.process import launch

YEARS, COLUMNS = 10, 10
TERMS = " + ".join(names(COLUMNS))
THREE_EFFECTS = f"y ~ {TERMS} | worker + firm + year"

FIXEST = """
suppressMessages(library(fixest)); setFixest_notes(FALSE); setFixest_nthreads(parallel::detectCores())
given <- commandArgs(TRUE); rows <- readRDS(given[1])
vcov <- if (startsWith(given[3], "~")) as.formula(given[3]) else given[3]
run <- function(rows) get(given[4])(as.formula(given[2]), rows, vcov = vcov, fixef.tol = 1e-8)
invisible(try(run(head(rows, 1000)), silent = TRUE)); invisible(gc())
start <- Sys.time(); fit <- run(rows); seconds <- as.numeric(Sys.time() - start, units = "secs")
terms <- gsub("^fit_|[()]", "", names(coef(fit)))
cat(seconds, sprintf("%s %.17g %.17g", terms, coef(fit), se(fit)), sep = "\\n")
"""


def panel(kind: str, workers: int, firms: int, repeats: int = 1, part: int = 0) -> pl.DataFrame:
    """`repeats` rows for each worker and year. Parts have other workers, and the same firms."""
    shared, rng = np.random.default_rng(0), np.random.default_rng([1, part])
    firm_effect, year_effect, sizes = shared.normal(size=firms), shared.normal(size=YEARS), shared.lognormal(size=firms)
    if kind == "sticky":
        jobs = np.empty((workers, YEARS), int)
        jobs[:, 0] = rng.choice(firms, workers, p=sizes / sizes.sum())
        for year in range(1, YEARS):
            nearby = (jobs[:, year - 1] + rng.integers(1, 11, workers) * rng.choice([-1, 1], workers)) % firms
            offer = np.where(rng.random(workers) < 0.99, nearby, rng.integers(0, firms, workers))
            jobs[:, year] = np.where(rng.random(workers) < 0.05, offer, jobs[:, year - 1])
    else:
        jobs = rng.integers(0, firms, workers * YEARS) if kind == "mixed" else np.arange(workers * YEARS) % firms
    firm, (worker, year) = jobs.repeat(repeats), np.divmod(np.arange(workers * YEARS).repeat(repeats), YEARS)
    effects = rng.normal(size=workers)[worker] + firm_effect[firm] + year_effect[year]
    X = rng.standard_normal((COLUMNS, len(firm))) + effects / 2
    y = shared.normal(size=COLUMNS) @ X + effects + rng.standard_normal(len(firm))
    ids = {"worker": worker + part * workers, "firm": firm, "year": 2010 + year}
    return pl.DataFrame({"y": y, **dict(zip(names(COLUMNS), X, strict=True)), **ids})


def instrumented(rows: int) -> pl.DataFrame:
    rng = np.random.default_rng(0)
    X, (z, shock, noise) = rng.standard_normal((COLUMNS, rows)), rng.standard_normal((3, rows))
    X[0] += z + shock
    return pl.DataFrame({"y": X.sum(axis=0) + shock + noise, "z": z, **dict(zip(names(COLUMNS), X, strict=True))})


def ours(frame: Any, formula: str, errors: str | None = None, cluster: str | None = None) -> Contender:
    def run() -> tuple[Any, Any]:
        return (fit := lw.fit(frame, formula, errors=errors, cluster=cluster)), fit.std_error

    def answer(found: tuple[Any, Any]) -> Answer:
        """The peers count the effects' parameters as if all levels were connected."""
        fit, std_error = found
        lost = 1 + sum(size - 1 for size in fit.n_levels.values()) - fit.df_absorbed if fit.n_levels else 0
        return estimates(fit.terms, fit.coef, std_error * (1 - lost / fit.df_residual) ** -0.5)

    return Contender("leastwise", run, answer)


def pyfixest(frame: Any, formula: str, errors: str | None, cluster: str | None, sparse: bool) -> Contender:
    """`sparse` chooses the solver that is its quickest on poorly connected panels."""
    import pyfixest as pf

    options = {"demeaner": pf.LsmrDemeaner()} if sparse else {}
    vcov = {"CRV1": cluster} if cluster else errors or "iid"
    run = partial(pf.feols, formula, frame, vcov=vcov, lean=True, copy_data=False, store_data=False, **options)
    return Contender("pyfixest", run, lambda fit: estimates(fit.coef().index, fit.coef(), fit.se()))


def fixest(
    frame: pl.DataFrame, formula: str, errors: str | None, cluster: str | None, folder: Path, estimator: str = "feols"
) -> Contender | None:
    """None without R, or without fixest in it. It times itself, once the rows are in memory."""
    rscript, saved, text = shutil.which("Rscript"), folder / "panel.rds", folder / "panel.csv"
    if not rscript or subprocess.run([rscript, "-e", "library(fixest)"], capture_output=True).returncode:
        return None
    frame.write_csv(text)
    (folder / "fixest.R").write_text(FIXEST)
    convert = "given <- commandArgs(TRUE); saveRDS(read.csv(given[1]), given[2], compress = FALSE)"
    launch([rscript, "-e", convert, text, saved])
    command = [
        rscript,
        folder / "fixest.R",
        saved,
        formula,
        f"~{cluster}" if cluster else "hetero" if errors else "iid",
        estimator,
    ]

    def answer(lines: list[str]) -> Answer:
        terms, coef, std_error = zip(*map(str.split, lines[1:]), strict=True)
        return estimates(terms, map(float, coef), map(float, std_error))

    return Contender("fixest", lambda: launch(command).output.splitlines(), answer, lambda lines: float(lines[0]))


def races(
    title: str,
    frame: pl.DataFrame,
    formula: str,
    target: float,
    setting: Setting,
    errors: str | None = None,
    cluster: str | None = None,
    sparse: bool = False,
) -> Iterator[Row]:
    """All read one pandas frame, or R's like of it."""
    rows = frame.to_pandas()
    mine = ours(rows, formula, errors, cluster)
    for peer in (
        pyfixest(rows, formula, errors, cluster, sparse),
        fixest(frame, formula, errors, cluster, setting.folder),
    ):
        if peer:
            yield race(title, peer, mine, target, setting, digits=6)


def sized(kind: str, rows: int) -> pl.DataFrame:
    return panel(kind, rows // YEARS, max(43 * rows // 10_000, 7))


def two_effects(setting: Setting) -> Iterator[Row]:
    frame, formula = sized("mixed", setting.rows(1_000_000)), f"y ~ {TERMS} | worker + year"
    yield from races("1,000,000 x 10, worker and year", frame, formula, 4, setting)
    named = frame.with_columns(worker=pl.format("w{}", "worker"))
    yield from races("the same with text ids", named, formula, 1, setting)
    yield from races("1,000 x 10, worker and year", sized("mixed", 1_000), formula, 1, setting)


def three_effects(setting: Setting) -> Iterator[Row]:
    frame = sized("mixed", setting.rows(1_000_000))
    yield from races("1,000,000 x 10, worker, firm and year: mixed", frame, THREE_EFFECTS, 2.5, setting)
    yield from races("the same, clustered by worker", frame, THREE_EFFECTS, 2.5, setting, cluster="worker")


def poorly_connected(kind: str, setting: Setting) -> Iterator[Row]:
    frame = sized(kind, setting.rows(1_000_000))
    yield from races(f"1,000,000 x 10, worker, firm and year: {kind}", frame, THREE_EFFECTS, 5, setting, sparse=True)


def one_instrument(setting: Setting) -> Iterator[Row]:
    formula = f"y ~ {' + '.join(names(COLUMNS)[1:])} | x0 ~ z"
    yield from races(
        "1,000,000 x 10, one instrument, HC1", instrumented(setting.rows(1_000_000)), formula, 5, setting, "HC1"
    )


def ten_times(setting: Setting) -> Iterator[Row]:
    few, many = (ours(sized("mixed", setting.rows(rows)), THREE_EFFECTS) for rows in (1_000_000, 10_000_000))
    row = race("", many._replace(answer=lambda _: {"": 1.0}), few._replace(answer=lambda _: {"": 1.0}), 0, setting)
    yield Row("mixed, with ten times the rows and levels", ours=row.theirs, ratio=f"{row.ratio} the time")


def from_parquet(setting: Setting) -> Iterator[Row]:
    """Each of a million workers has ten rows a year. The slopes are checked against those that made the rows."""
    workers, firms = setting.rows(10_000), setting.rows(50_000)
    (folder := setting.folder / f"sticky-{workers}").mkdir(exist_ok=True)
    for part in range(100):
        if not (path := folder / f"{part}.parquet").exists():
            panel("sticky", workers, firms, 10, part).write_parquet(folder / "_unfinished", compression="lz4")
            (folder / "_unfinished").replace(path)
    done = launch([sys.executable, "-m", "leastwise", "fit", folder, THREE_EFFECTS, "--json"])
    found, shared = json.loads(done.output), np.random.default_rng(0)
    shared.normal(size=firms + YEARS), shared.lognormal(size=firms)
    truth = estimates(names(COLUMNS), 1 + shared.normal(size=COLUMNS) / 1e3)
    require_agreement(truth, estimates(found["terms"], 1 + np.array(found["coef"]) / 1e3), 5)
    spent = f"{duration(done.seconds)}, {done.gigabytes:.2f} GB"
    yield Row("100,000,000 x 10 from Parquet: sticky", ours=spent, target="under 2 GB", result=met(done.gigabytes < 2))


WORKLOADS = [
    Workload("panel-two", two_effects, ("pyfixest",)),
    Workload("panel-three", three_effects, ("pyfixest",)),
    Workload("panel-chain", partial(poorly_connected, "chain"), ("pyfixest",)),
    Workload("panel-sticky", partial(poorly_connected, "sticky"), ("pyfixest",)),
    Workload("panel-instrument", one_instrument, ("pyfixest",)),
    Workload("panel-growth", ten_times),
    Workload("panel-parquet", from_parquet),
]
