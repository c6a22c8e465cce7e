"""A table gives one fit and one set of predictions, however it is spelt, cut and stored."""

from datetime import date, timedelta
from itertools import pairwise, product

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose

import leastwise as lw

FORMULA = "y ~ x + day + ok + g + C(code)"
LEVELS = [("none", "low"), ("NA", "EU"), ("-", "+"), ("F", "M"), ("missing", "7a")]
ROWS = 36


class Case:
    """A seeded table, sorted so that a short run of its rows shows little of how a column is spelt."""

    def __init__(self, seed):
        rng = np.random.default_rng(seed)
        self.comma, self.separator = seed % 2, "\t;|"[seed % 3]
        self.day_layout = ["%d/%m/%Y", "%m/%d/%Y", "%Y-%m-%d", "%d/%m/%y"][seed % 4]
        self.truth = [("F", "T"), ("false", "true")][seed % 3 == 2]
        x = rng.integers(1000, 9000, ROWS) + 0.5 * (np.arange(ROWS) == rng.integers(ROWS))
        days = [date(int(rng.integers(1955, 2000)), int(rng.integers(1, 13)), int(rng.integers(1, 13))) for _ in x]
        days[rng.integers(ROWS)] = date(1980, 1, 1) + timedelta(20)
        self.table = pd.DataFrame(
            {
                "x": x,
                "day": days,
                "ok": np.arange(ROWS) >= 20,
                "g": np.array(LEVELS[seed % len(LEVELS)])[np.arange(ROWS) // 9 % 2],
                "code": rng.permutation(np.arange(ROWS) % 3),
                "y": rng.integers(-999, 999, ROWS),
            }
        )
        cuts = [0, *np.sort(rng.choice(np.arange(1, ROWS), rng.integers(2, 7), replace=False)), ROWS]
        self.parts = [self.table[start:stop] for start, stop in pairwise(cuts)]
        rows = self.table
        elapsed = [(day - date(1970, 1, 1)).days for day in days]
        matrix = np.column_stack([x, elapsed, rows.ok, rows.g == rows.g[0], rows.code == 1, rows.code == 2, x * 0 + 1])
        coef = np.linalg.lstsq(matrix, rows.y)[0]
        self.slopes, self.fitted = coef[:2], matrix @ coef

    def write(self, rows, path):
        if path.suffix != ".csv":
            writer = {".parquet": "to_parquet", ".xlsx": "to_excel"}[path.suffix]
            getattr(rows, writer)(path, index=False)
            return path
        amounts = [f"{x:,.1f}".removesuffix(".0") for x in rows.x]
        rows.assign(
            x=[text.translate(str.maketrans(".,", ",.")) for text in amounts] if self.comma else amounts,
            day=[day.strftime(self.day_layout) for day in rows.day],
            ok=[self.truth[value] for value in rows.ok],
            code=[f"{code:02}" for code in rows.code],
        ).to_csv(path, sep=self.separator, index=False)
        return path

    def folder(self, path, suffix):
        for number, part in enumerate(self.parts):
            self.write(part, path / f"{number}.{suffix}")
        return path

    def check(self, data, **options):
        fit = lw.fit(data, FORMULA, **options)
        assert fit.n == ROWS
        assert_allclose(fit.coef[1:3], self.slopes, rtol=1e-8)
        for new in (data, self.table):
            assert_allclose(fit.predict(new), self.fitted, atol=1e-7)
        return fit


@pytest.mark.parametrize(("seed", "suffix"), [*product(range(12), ["csv"]), *product(range(5), ["parquet", "xlsx"])])
def test_files(tmp_path, seed, suffix):
    case = Case(seed)
    case.check(case.folder(tmp_path, suffix))


@pytest.mark.parametrize("seed", range(12))
def test_pieces_of_one_file(tmp_path, small_pieces, seed):
    case = Case(seed)
    case.day_layout = case.day_layout.replace("%y", "%Y")  # which the first piece alone would put in another century
    case.check(case.write(case.table, tmp_path / "t.csv"))


@pytest.mark.parametrize("seed", range(5))
def test_a_saved_model_one_row_at_a_time(tmp_path, seed):
    case = Case(seed)
    case.check(case.write(case.table, tmp_path / "t.csv")).save(tmp_path / "m.lw")
    fit = lw.load(tmp_path / "m.lw")
    for at in range(0, ROWS, 5):
        row = case.table[at : at + 1]
        for new in (row, row.to_dict("list"), *(case.write(row, tmp_path / f"r.{end}") for end in ("csv", "xlsx"))):
            assert_allclose(fit.predict(new), case.fitted[at : at + 1], atol=1e-7)


def test_dask(tmp_path):
    cluster = LocalCluster(n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with cluster, Client(cluster, set_as_default=False) as client:
        for seed in range(4):
            case = Case(seed)
            (tmp_path / str(seed)).mkdir()
            case.check(lw.read(case.folder(tmp_path / str(seed), "csv"), client=client))
    frame = case.table.assign(day=pd.to_datetime(case.table.day))
    fit = lw.fit(tmp_path / str(seed), FORMULA)
    assert_allclose(fit.predict(dd.from_pandas(frame, npartitions=5)), case.fitted, atol=1e-7)
    assert_allclose(lw.fit(dd.from_pandas(frame, npartitions=5), FORMULA).predict(case.table), case.fitted, atol=1e-7)
