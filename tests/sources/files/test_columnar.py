import pickle
from datetime import date, datetime
from decimal import Decimal

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import leastwise as lw
from leastwise.errors import DataError
from leastwise.sources.files import open_file
from leastwise.sources.source import Request
from leastwise.sources.table import Kind

FRAME = pl.DataFrame({"^x.*$": [1.5, None], "x.y": ["a", "b"], "day": [date(1970, 1, 3), None], "list": [[1], [2]]})
WRITERS = {
    "t [1].PARQUET": pl.DataFrame.write_parquet,
    "t.arrow": pl.DataFrame.write_ipc,
    "t.arrows": pl.DataFrame.write_ipc_stream,
}


@pytest.mark.parametrize("name", WRITERS)
def test_values_and_kinds(tmp_path, columns, name):
    WRITERS[name](FRAME, tmp_path / name)
    source = pickle.loads(pickle.dumps(open_file(tmp_path / name)))
    assert [column.kind for column in source.schema.values()] == [Kind.NUMBER, Kind.TEXT, Kind.DATE, Kind.UNUSABLE]
    assert columns(source, ["day", "x.y", "^x.*$"]) == {"day": [2, None], "x.y": ["a", "b"], "^x.*$": [1.5, None]}


@pytest.mark.parametrize("group", [100, 10_000])
def test_blocks_do_not_follow_row_groups(tmp_path, columns, group):
    pq.write_table(pa.table({"x": range(5000)}), tmp_path / "t.parquet", row_group_size=group)
    source = open_file(tmp_path / "t.parquet")
    tables = list(source.tables(Request(("x",), rows=2000)))
    assert [table.length for table in tables] == [2000, 2000, 1000]
    assert tables[1].where(0).startswith("row 2001 of")
    assert columns(source) == {"x": list(range(5000))}


@pytest.mark.parametrize("suffix", ["parquet", "feather"])
def test_declared_order_of_levels(tmp_path, columns, suffix):
    path, order = tmp_path / f"t.{suffix}", ("z", "c", "b", "a")
    getattr(pd.DataFrame({"g": pd.Categorical(list("bca"), order)}, index=[0, 5, 7]), f"to_{suffix}")(path)
    source = open_file(path)
    assert source.schema["g"].order == order
    assert source.schema["__index_level_0__"].counter
    assert columns(source)["g"] == list("bca")

    frame = pl.DataFrame({"g": list("bca"), "h": list("bca")}, {"g": pl.Enum(order), "h": pl.Categorical})
    (frame.write_parquet if suffix == "parquet" else frame.write_ipc)(path)
    source = open_file(path)
    assert (source.schema["g"].order, source.schema["h"].order) == (order, ())
    assert columns(source) == {"g": list("bca"), "h": list("bca")}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("kept", [0, 3, 200, -50])
def test_a_truncated_file_is_named(tmp_path, read, name, kept):
    WRITERS[name](FRAME.drop("list"), tmp_path / name)
    with pytest.raises(DataError, match=name[-6:]):
        read((tmp_path / name).read_bytes()[:kept], name=name)


@pytest.mark.parametrize("index", ["firm", ["g", "w"]])
def test_parquet_from_pandas_is_read_as_the_frame(table, same, tmp_path, index):
    months = pd.period_range("1960-01", periods=len(table), freq="M")
    frame = table.astype({"b": "category"}).assign(month=months).set_index(index)
    frame.to_parquet(tmp_path / "t.parquet")
    for data in tmp_path / "t.parquet", pa.Table.from_pandas(frame):
        same(lw.fit(data, "y ~ ."), lw.fit(frame, "y ~ ."))


def test_types_that_polars_lacks(tmp_path, columns):
    arrays = {
        "t": pa.array([3600], pa.timestamp("ms", "+05:30")),
        "d": pa.array([Decimal("1.5")], pa.decimal256(50, 2)),
    }
    pq.write_table(pa.table(arrays), tmp_path / "t.parquet")
    assert columns(source := open_file(tmp_path / "t.parquet")) == {"t": [3.6], "d": [1.5]}
    assert source.schema["t"].zone == "+05:30"
    pq.write_table(pa.table({"t": [datetime(9999, 12, 31)]}), tmp_path / "t.pq", use_deprecated_int96_timestamps=True)
    assert columns(open_file(tmp_path / "t.pq")) == {"t": [253_402_214_400]}


def test_integers_of_128_bits_name_the_polars_that_they_need(tmp_path, monkeypatch):
    pl.DataFrame({"wide": pl.Series([2**100], dtype=pl.Int128)}).write_ipc(tmp_path / "t.arrow")
    monkeypatch.delattr(pl.LazyFrame, "collect_batches", raising=False)
    with pytest.raises(DataError, match=r"polars 1\.34"):
        open_file(tmp_path / "t.arrow")


@pytest.mark.skipif(not hasattr(pl, "UInt128"), reason="it needs polars 1.34")
@pytest.mark.parametrize("name", ["t [1].PARQUET", "t.arrow"])
def test_integers_of_128_bits(tmp_path, columns, name):
    WRITERS[name](pl.DataFrame({"x": [1.5], "wide": pl.Series([2**100 + 1], dtype=pl.Int128)}), tmp_path / name)
    assert columns(open_file(tmp_path / name), labels=["wide"]) == {"x": [1.5], "wide": [str(2**100 + 1)]}
