"""A column with no values, or a file with no rows, says nothing about types."""

import pandas as pd
import pytest

import leastwise as lw

FORMULA = "y ~ a * g + flag:g + flag + day + b"


@pytest.fixture
def mixed(table):
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(table.firm, "D")
    return table.assign(a=table.a - 1e6, flag=table.w > 1, day=days)[:900]


@pytest.mark.filterwarnings("ignore::leastwise.LeastwiseWarning")
@pytest.mark.parametrize("blank", [("g", "a"), ("flag", "g"), ("day", "flag")])
@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (1, 2, 0)])
def test_days_on_which_a_column_is_empty(mixed, same, tmp_path, blank, order):
    days = [mixed[:300].assign(**{blank[0]: None}), mixed[300:600].assign(**{blank[1]: None}), mixed[600:]]
    for i, day in enumerate(days):
        day.to_csv(tmp_path / f"{i}.csv", index=False)
    pd.concat([pd.read_csv(tmp_path / f"{i}.csv", dtype=str) for i in range(3)]).to_csv(tmp_path / "all", index=False)
    sum(lw.moments(tmp_path / f"{i}.csv", FORMULA) for i in order).save(tmp_path / "sum")
    for formula in (FORMULA, "y ~ b", "y ~ a * g", "y ~ flag", "y ~ day"):
        same(lw.fit(tmp_path / "sum", formula), lw.fit(tmp_path / "all", formula))


def test_files_without_rows(mixed, same, tmp_path):
    paths = [tmp_path / f"{i}.csv" for i in range(3)]
    for path, rows in zip(paths, (mixed[:0], mixed, mixed[:0]), strict=True):
        rows.to_csv(path, index=False)
    for total in (lw.moments(paths), sum(map(lw.moments, paths))):
        same(lw.fit(total, "y ~ g + flag + day"), lw.fit(paths[1], "y ~ g + flag + day"))


def test_dask_objects_after_an_empty_partition(mixed, same):
    dask, frames = pytest.importorskip("dask"), pytest.importorskip("dask.dataframe")
    rows = mixed.astype({"g": object, "flag": object}).assign(chunks=mixed.index)
    with dask.config.set({"dataframe.convert-string": False, "scheduler": "sync"}):
        parts = frames.from_pandas(rows, npartitions=3)
        same(lw.fit(parts[parts["chunks"] > 400], FORMULA), lw.fit(rows[401:], FORMULA))
