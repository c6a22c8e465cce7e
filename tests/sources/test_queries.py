"""DuckDB, SQLite, Delta and Iceberg, each through its real library."""

import shutil
import sqlite3
import sys
from contextlib import closing

import deltalake
import duckdb
import numpy as np
import pyarrow as pa
import pytest
import sqlalchemy

import leastwise as lw
from leastwise.sources import queries

FORMULA = "y ~ a + b + g"


@pytest.fixture
def duck(table):
    with duckdb.connect() as connection:
        connection.from_df(table).create("t")
        yield connection


@pytest.fixture
def lite(table):
    with closing(sqlite3.connect(":memory:")) as connection:
        table.to_sql("t", connection, index=False)
        yield connection


@pytest.mark.parametrize("options", [{}, {"cluster": "firm"}, {"errors": "Newey-West", "weights": "w"}])
def test_a_relation_is_run_for_each_pass(table, same, duck, options):
    fit = lw.fit(duck.table("t"), FORMULA, **options)
    same(fit, lw.fit(table, FORMULA, **options))
    np.testing.assert_allclose(fit.predict(duck.table("t")), fit.predict(table))


def test_types_of_duckdb(duck):
    query = """select sum(b) as "a ""sum"" ", avg(y) as y, g::enum('r', 'q', 'p', 'first') as g, list(b) as unused,
        sum(w::decimal(9, 2)) as w from t group by firm, g"""
    fit = lw.fit(duck.sql(query), 'y ~ g + w + `a "sum" `', errors="HC1")
    assert list(fit.terms[1:4]) == ["g[q]", "g[p]", "g[first]"]


def test_a_relation_whose_rows_change_is_refused(duck):
    with pytest.raises(lw.DataError, match="changed between two passes"):
        lw.fit(duck.sql("select y, random() as x from t"), "y ~ x", errors="HC1")


def test_a_query_that_fails_midway(duck):
    with pytest.raises(lw.DataError, match="DuckDB relation"):
        lw.fit(duck.sql("select y, g::int as x from t"), "y ~ x")


def test_any_arrow_stream(table, same, duck, monkeypatch):
    class Exporter:
        def __arrow_c_stream__(self, requested_schema=None):
            return pa.Table.from_pandas(table).to_reader(7).__arrow_c_stream__()

    monkeypatch.setattr(queries, "_STREAM_ROWS", 1024)
    same(lw.fit(Exporter(), FORMULA), lw.fit(table, FORMULA))
    same(lw.fit(duck.execute("from t"), FORMULA), lw.fit(table, FORMULA))


@pytest.mark.parametrize(
    "rows", [None, sqlite3.Row, lambda c, row: {d[0]: row[i] for i, d in enumerate(c.description)}]
)
def test_a_cursor(table, same, lite, rows):
    lite.row_factory = rows
    same(lw.fit(lite.execute("select * from t"), FORMULA), lw.fit(table, FORMULA))


def test_a_result_of_sqlalchemy(table, same, lite):
    with sqlalchemy.create_engine("sqlite://", creator=lambda: lite).connect() as connection:
        same(lw.fit(connection.exec_driver_sql("select * from t"), FORMULA), lw.fit(table, FORMULA))


def test_a_relation_is_no_target(duck):
    with pytest.raises(lw.DataError, match="one query"):
        lw.fit(duck.sql("select a from t"), duck.sql("select y from t"))


def test_columns_of_a_cursor_that_start_empty(table, lite):
    query = "select y, iif(rowid > 1500, g, null) as g, iif(rowid > 1100, b, null) as b from t"
    with pytest.warns(lw.DataWarning, match="dropped"):
        fit = lw.fit(lite.execute(query), "y ~ b + g")
    np.testing.assert_allclose(fit.coef, lw.fit(table[1500:], "y ~ b + g").coef)


def test_what_a_cursor_cannot_do(lite):
    with pytest.raises(lw.DataError, match="Execute a query"):
        lw.fit(lite.cursor(), FORMULA)
    with pytest.raises(lw.OptionError, match="second pass"):
        lw.fit(lite.execute("select * from t"), FORMULA, cluster="firm")
    with pytest.raises(lw.DataError, match="'b'"):
        lw.fit(lite.execute("select y, iif(rowid = 2000, 'n/a', b) as b from t"), "y ~ b")


@pytest.fixture(params=["delta", "iceberg"])
def lake(request, table, tmp_path):
    """A table's folder, and its library's object, after an overwrite and a deletion."""
    old, new = (pa.Table.from_pandas(rows) for rows in (table.assign(y=0.0), table))
    if request.param == "delta":
        for rows in old, new:
            deltalake.write_deltalake(tmp_path / "t", rows, mode="overwrite", partition_by="g")
        (handle := deltalake.DeltaTable(tmp_path / "t")).delete("firm = 3")
        return tmp_path / "t", handle
    catalogs = pytest.importorskip("pyiceberg.catalog.sql", reason="pyiceberg is late to support a new Python")
    with catalogs.SqlCatalog("c", uri="sqlite:///:memory:", warehouse=tmp_path.as_uri()) as catalog:
        catalog.create_namespace("n")
        handle = catalog.create_table("n.t", new.schema, location=(tmp_path / "t").as_uri())
        handle.append(old)
        handle.overwrite(new)
        handle.delete("firm = 3")
    return tmp_path / "t", handle


def test_a_lake_gives_its_live_rows_or_is_refused(table, same, lake, monkeypatch):
    folder, live = lake[0], table[table.firm != 3]
    for data in lake:
        same(lw.fit(data, FORMULA, cluster="firm"), lw.fit(live, FORMULA, cluster="firm"))
    assert lw.ridge(folder, FORMULA).n == len(live)
    with pytest.raises(lw.DataError, match="already counted"):
        lw.moments(folder, FORMULA) + lw.moments(folder, FORMULA)
    for part in f"{folder}/**/*.parquet", folder.parent, min(folder.rglob("*-*-*.parquet")).parent:
        with pytest.raises(lw.DataError, match="Give that folder itself"):
            lw.fit(part, FORMULA)
    if (folder / "metadata").exists():
        with pytest.raises(lw.DataError, match="places its files in"):
            lw.read(shutil.copytree(folder, folder.with_name("copy")))
    for module in "deltalake", "pyiceberg.table":
        monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(lw.DataError, match="Install the extra"):
        lw.read(folder)
