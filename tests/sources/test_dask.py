import os
import sys

import dask.array as da
import dask.dataframe as dd
import numpy as np
import polars as pl
import pytest
from distributed import Client, LocalCluster

import leastwise as lw
from leastwise.cli import main
from leastwise.errors import ClusterError, DataError
from leastwise.sources.files import columnar
from leastwise.sources.source import Request

FORMULA = "y ~ a + log(b) + g"


def start(workers):
    return LocalCluster(n_workers=workers, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)


@pytest.fixture(scope="module")
def client():
    with start(2) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture(scope="module")
def folder(table, tmp_path_factory):
    folder = tmp_path_factory.mktemp("parts")
    for i in range(10):
        table[300 * i : 300 * i + 300].to_parquet(folder / f"{i}.parquet", index=False)
        table[300 * i : 300 * i + 300].to_csv(folder / f"{i}.csv", index=False)
    return folder


@pytest.mark.parametrize(
    "options", [{}, {"errors": "HC3", "weights": "w"}, {"errors": "Newey-West"}, {"cluster": ["firm", "b"]}]
)
def test_files_and_frames_on_workers(table, same, client, folder, options):
    expected = lw.fit(table, FORMULA, **options)
    for data in (f"{folder}/*.parquet", f"{folder}/*.csv", dd.from_pandas(table, 11)):
        same(lw.fit(data, FORMULA, client=client, **options), expected)


def test_the_rows_are_read_on_the_workers_with_one_thread(client, folder):
    def where(table):
        import threading

        return os.getpid(), threading.current_thread().name, table.start

    seen = list(lw.read(f"{folder}/*.csv", client=client).map(where, Request(("a",), positions=True)))
    assert [start for *_, start in seen] == list(range(0, 3000, 300))
    assert all(pid != os.getpid() and "Dask" in thread for pid, thread, _ in seen)


def test_one_file_is_shared_out_by_row_groups(table, same, client, tmp_path, monkeypatch):
    monkeypatch.setattr(columnar, "PIECE_CELLS", 5000)
    table.to_parquet(tmp_path / "t.parquet", row_group_size=400)
    source = lw.read(tmp_path / "t.parquet", client=client)
    assert source.lengths() == [1200, 1200, 600]
    same(lw.fit(source, "y ~ poly(a, 2) + g"), lw.fit(table, "y ~ poly(a, 2) + g"))


@pytest.mark.parametrize("remote", [False, True])
def test_arrays_beside_collections(table, same, client, remote):
    x, y, w = table[["a", "b"]].to_numpy(), table.y.to_numpy(), table.w.to_numpy()
    expected, client = lw.fit(x, y, weights=w, errors="HC1"), client if remote else None
    for target in (y, da.from_array(y, 700), da.from_array(y, 450), dd.from_pandas(table, 3).y):
        same(lw.fit(da.from_array(x, (700, 1)), target, weights=w, errors="HC1", client=client), expected)
    frame = dd.from_pandas(table, 4)
    frame, table = frame[frame.b > 2], table[table.b > 2]
    same(lw.fit(frame[["a", "g"]], frame.y, client=client), lw.fit(table[["a", "g"]], table.y))
    np.testing.assert_array_equal(expected.predict(da.from_array(x, 700)), expected.predict(x))
    with pytest.raises(DataError, match="2,999 in the target"):
        lw.fit(da.from_array(x, 700), y[1:], client=client)


def test_moments_and_predictions_from_the_command(table, same, client, folder, tmp_path):
    files, scheduler = f"{folder}/*.parquet", ["--scheduler", client.scheduler.address]
    assert main(["moments", files, "-o", f"{tmp_path}/m", *scheduler]) == 0
    same(lw.fit(tmp_path / "m", "y ~ a + g"), lw.fit(table, "y ~ a + g"))
    assert main(["fit", files, FORMULA, "--save", f"{tmp_path}/model", *scheduler]) == 0
    expected = lw.load(tmp_path / "model").predict(table)
    for output in (f"{tmp_path}/one.parquet", f"{tmp_path}/many/"):
        assert main(["predict", f"{tmp_path}/model", files, "-o", output, "--interval", "prediction", *scheduler]) == 0
        np.testing.assert_array_equal(pl.read_parquet(output)["predicted_y"], expected)
    assert main(["predict", f"{tmp_path}/model", files, "-o", f"{folder}/", *scheduler]) == 1


def test_a_corrupt_page_is_named(table, client, tmp_path):
    for name in "abc":
        table.to_parquet(tmp_path / f"{name}.parquet", write_page_checksum=True)
    with open(tmp_path / "b.parquet", "r+b") as file:
        file.seek(3000)
        file.write(bytes(64))
    with pytest.raises(DataError, match=r"b\.parquet"):
        lw.fit(tmp_path, FORMULA, client=client)


def test_a_killed_worker_changes_nothing(table, client, tmp_path):
    def die_once(rows):
        if 1500 in rows.index and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os._exit(1)
        return rows

    frame = dd.from_pandas(table, 12)
    fit = lw.fit(frame.map_partitions(die_once, meta=frame._meta), FORMULA, client=client)
    assert (tmp_path / "died").exists()
    assert (fit.n, fit.coef.tolist()) == (3000, lw.fit(frame, FORMULA, client=client).coef.tolist())


def test_a_scheduler_that_was_shut_down(folder):
    with start(0) as cluster, Client(address := cluster.scheduler_address, set_as_default=False) as client:
        cluster.close()
        for gone in (client, address):
            with pytest.raises(ClusterError, match="scheduler"):
                lw.fit(f"{folder}/*.parquet", FORMULA, client=gone)


def test_without_the_extra(folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(ClusterError, match=r"\[dask\]"):
        lw.fit(f"{folder}/*.parquet", FORMULA, client="tcp://127.0.0.1:1")


def test_a_file_that_changed_is_refused(table, client, tmp_path):
    table.to_parquet(tmp_path / "t.parquet")
    handle = lw.read(tmp_path / "t.parquet", client=client)
    table.assign(y=0.0).to_parquet(tmp_path / "t.parquet")
    with pytest.raises(DataError, match="changed after it was opened"):
        lw.fit(handle, FORMULA)
