"""The command as a whole process, start-up included. Files are read from the system's cache."""

import json
import statistics
import sys
import sysconfig
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks.datasets import PENGUINS, PENGUINS_FORMULA, regression_file
from benchmarks.harness import Answer, Contender, Row, Setting, Workload, duration, estimates, met, race
from benchmarks.process import Command, Finished, launch

LEASTWISE = Path(sysconfig.get_path("scripts")) / "leastwise"

POLARS_DS_SCRIPT = """
import json, sys
import polars as pl, polars_ds as pds
path = sys.argv[1]
table = pl.scan_csv(path) if path.endswith(".csv") else pl.scan_parquet(path)
terms = [name for name in table.collect_schema() if name != "y"]
report = table.select(pds.lin_reg_report(*terms, target="y", add_bias=True).struct.unnest()).collect()
print(json.dumps(report.select(terms="features", coef="beta", std_error="std_err").to_dict(as_series=False)))
"""

STATSMODELS_SCRIPT = """
import json, sys
import pandas as pd
from statsmodels.formula.api import ols
fit = ols(sys.argv[2], pd.read_csv(sys.argv[1])).fit()
print(json.dumps({"terms": fit.model.exog_names, "coef": list(fit.params), "std_error": list(fit.bse)}))
"""


def process(name: str, command: Command, peaks: list[float] | None = None) -> Contender:
    """A command that prints a fit as JSON. Each run adds its peak memory to `peaks`."""

    def run() -> Finished:
        finished = launch(command)
        if peaks is not None:
            peaks.append(finished.gigabytes)
        return finished

    def answer(finished: Finished) -> Answer:
        fit = json.loads(finished.output)
        return estimates(fit["terms"], fit["coef"], fit["std_error"])

    return Contender(name, run, answer, lambda finished: finished.seconds)


def within(title: str, run: Callable[[], Finished], limit: float, repeats: int) -> Row:
    seconds = statistics.median(run().seconds for _ in range(repeats))
    return Row(title, ours=duration(seconds), target=f"under {limit:g} s", result=met(seconds < limit))


def long_file(suffix: str, target: float, setting: Setting) -> Iterator[Row]:
    """The peer holds the rows several times over, so at a larger size it would be timed finding memory."""
    path = regression_file(setting.folder, setting.rows(4_000_000), 20, suffix)
    their_peaks: list[float] = []
    our_peaks: list[float] = []
    peer = process("polars-ds", [sys.executable, "-c", POLARS_DS_SCRIPT, path], their_peaks)
    ours = process("leastwise", [LEASTWISE, "fit", path, "y", "--json"], our_peaks)
    yield race(f"4,000,000 x 20, {path.stat().st_size / 1e9:.2g} GB", peer, ours, target, setting)
    theirs, mine = max(their_peaks[1:]), max(our_peaks[1:])  # the warm-up may have compiled kernels
    yield Row("peak memory", peer.name, f"{theirs:.2f} GB", f"{mine:.2f} GB", "", "under 0.7 GB", met(mine < 0.7))


def uncached(*words: str | Path) -> Finished:
    with tempfile.TemporaryDirectory() as empty:
        return launch([LEASTWISE, *words], {"NUMBA_CACHE_DIR": empty})


def penguins(setting: Setting) -> Iterator[Row]:
    """First runs, with nothing compiled. The peer's plain fit is the yardstick for all, and is compared with ours."""
    peer = process("statsmodels", [sys.executable, "-c", STATSMODELS_SCRIPT, PENGUINS, PENGUINS_FORMULA])
    fit, saved = ("fit", PENGUINS, PENGUINS_FORMULA), setting.folder / "penguins.lw"
    ours = process("leastwise", [])._replace(run=partial(uncached, *fit, "--json", "--save", saved))
    yield (plain := race("`fit`", peer, ours, 2, setting))
    theirs = statistics.median(peer.run().seconds for _ in range(setting.repeats))
    for title, target, words in [
        ("`fit --errors HC3`", 2, (*fit, "--errors", "HC3")),
        ("`fit --penalty lasso`", 2, (*fit, "--penalty", "lasso")),
        ("`fit --family gamma`", 2, (*fit, "--family", "gamma")),
        ("`fit` with two fixed effects", 2, ("fit", PENGUINS, "body_mass_g ~ flipper_length_mm | species + year")),
        ("`predict`", 2, ("predict", saved, PENGUINS)),
        ("`classify`", 1.5, ("classify", PENGUINS, "sex ~ body_mass_g + species")),
        ("`audit`", 1.5, ("audit", PENGUINS, PENGUINS_FORMULA)),
    ]:
        mine = statistics.median(uncached(*words).seconds for _ in range(setting.repeats))
        cells = duration(theirs), duration(mine), f"{theirs / mine:.2f}x", f"{target:g}x", met(theirs / mine >= target)
        yield Row(title, plain.peer, *cells)


def show_help(setting: Setting) -> Iterator[Row]:
    run = partial(launch, [LEASTWISE, "--help"])
    run()
    yield within("`leastwise --help`", run, 0.3, setting.repeats)


def first_large_run(setting: Setting) -> Iterator[Row]:
    run = partial(uncached, "fit", regression_file(setting.folder, 1_000_000, 20, "parquet"), "y")
    yield within("1,000,000 x 20, which compiles its kernels", run, 10, min(setting.repeats, 3))


WORKLOADS = [
    Workload("file-csv", partial(long_file, "csv", 1.5), ("polars-ds",)),
    Workload("file-parquet", partial(long_file, "parquet", 1.2), ("polars-ds",)),
    Workload("start-penguins", penguins, ("statsmodels", "pandas")),
    Workload("start-help", show_help),
    Workload("start-large", first_large_run),
]
