"""Many files, and Dask on worker processes of this machine."""

import pickle
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import leastwise as lw
from benchmarks.datasets import as_frame, regression
from benchmarks.families.command import LEASTWISE
from benchmarks.families.least_squares import estimator, ours
from benchmarks.harness import Row, Setting, Workload, duration, met, race
from benchmarks.process import launch


def parts(setting: Setting, count: int) -> Path:
    """A folder of Parquet files of 1,000,000 x 10, each with other rows."""
    folder = setting.folder / f"parts-{count}x{setting.rows(1_000_000)}"
    folder.mkdir(exist_ok=True)
    frame = as_frame(*regression(setting.rows(1_000_000), 10))
    for index in range(count):
        if not (path := folder / f"{index}.parquet").exists():
            (frame + index / 100).write_parquet(folder / "_unfinished")
            (folder / "_unfinished").replace(path)
    return folder


def long_folder(setting: Setting) -> Iterator[Row]:
    folder, per_row = parts(setting, 100), {}
    for count, data in ((10, folder / "?.parquet"), (100, folder)):
        runs = [launch([LEASTWISE, "fit", data, "y", "--json"]) for _ in range(1 + min(setting.repeats, 3))][1:]
        seconds, peak = statistics.median(run.seconds for run in runs), max(run.gigabytes for run in runs)
        per_row[count] = seconds / count
        ours = f"{duration(seconds)}, {peak:.2f} GB"
        yield Row(f"{count},000,000 x 10 from Parquet", ours=ours, target="under 0.7 GB", result=met(peak < 0.7))
    growth = 10 * per_row[100] / per_row[10]
    yield Row("ten times the rows", ratio=f"{growth:.1f}x the time", target="at most 10x", result=met(growth <= 10))


def cluster(workers: int) -> Any:
    from distributed import Client

    return Client(n_workers=workers, threads_per_worker=1, dashboard_address=None, set_as_default=False)


def two_workers(setting: Setting) -> Iterator[Row]:
    files = f"{parts(setting, 100)}/[1-4]?.parquet"
    with cluster(1) as one, cluster(2) as two:
        alone = ours(files, "y", client=one)._replace(name="one worker")
        yield race("40,000,000 x 10 from Parquet", alone, ours(files, "y", client=two), 1.7, setting)


def dask_ml(setting: Setting) -> Iterator[Row]:
    import dask.array as da
    from dask_ml.linear_model import LinearRegression
    from distributed import wait

    X, y = regression(setting.rows(4_000_000), 20)
    with cluster(2) as client, client.as_current():
        X, y = client.persist([da.from_array(X, (len(X) // 8, -1)), da.from_array(y, len(X) // 8)])
        wait([X, y])
        peer = estimator("dask-ml", lambda: LinearRegression().fit(X, y))
        # Its defaults, a slight penalty and a loose tolerance, leave it about three digits.
        yield race("4,000,000 x 20 in the workers' memory", peer, ours(X, y, client=client), 20, setting, digits=2)


def traffic(_: Setting) -> Iterator[Row]:
    for columns in (10, 100):
        sent = len(pickle.dumps(next(iter(lw.moments(*regression(1000, columns)).patterns.scatters.values()))))
        yield Row(f"the summary of one part, {columns} columns", ours=f"{sent / 1e3:.3g} kB")


WORKLOADS = [
    Workload("scale-folder", long_folder),
    Workload("scale-workers", two_workers, ("distributed",)),
    Workload("scale-dask-ml", dask_ml, ("distributed", "dask-ml")),
    Workload("scale-traffic", traffic),
]
