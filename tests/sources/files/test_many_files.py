import io
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import leastwise as lw
from leastwise.errors import DataError, OptionError

FORMULA = "y ~ a + log(b) + g"


def pieces(table, count=12):
    return [table.iloc[rows] for rows in np.array_split(np.arange(len(table)), count)]


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_files_that_differ_in_order_types_case_and_levels(table, same, tmp_path, suffix):
    for i, piece in enumerate(pieces(table)):
        piece = piece[piece.columns[::-1]].astype({"b": float}).rename(columns={"a": "A"}) if i % 2 else piece
        getattr(piece, f"to_{suffix}")(tmp_path / f"part.{i}.{suffix}", index=False)
    (tmp_path / "_SUCCESS").touch()
    (tmp_path / "README.md").write_text("notes")
    expected = lw.fit(table, FORMULA, errors="Newey-West")  # which needs part.2 before part.10
    for data in (tmp_path, f"{tmp_path}/*.{suffix}", f"{tmp_path}/**/part*"):
        same(lw.fit(data, FORMULA, errors="Newey-West"), expected)
    np.testing.assert_allclose(expected.predict(tmp_path), expected.predict(table), rtol=1e-13)
    same(lw.fit(sorted(tmp_path.glob("part*")), "y"), lw.fit(table, "y"))


def test_hive_partitions_are_columns(table, same, tmp_path):
    table = table.assign(g=table.g.replace({"p": "p / q=1", "r": None}))
    pl.from_pandas(table).write_parquet(tmp_path / "polars", partition_by=["g", "b"])
    table.dropna().to_parquet(tmp_path / "arrow", partition_cols=["g", "b"], index=False)
    with pytest.warns(lw.LeastwiseWarning, match="dropped"):
        same(lw.fit(tmp_path / "polars", FORMULA), lw.fit(table, FORMULA))
    for data in (tmp_path / "arrow", f"{tmp_path}/arrow/*/*/*.parquet"):
        same(lw.fit(data, FORMULA), lw.fit(table.dropna(), FORMULA))


@pytest.mark.parametrize("damage", [lambda data: data[: len(data) // 2], lambda data: b""])
def test_a_damaged_file_is_named(table, tmp_path, damage):
    for i, piece in enumerate(pieces(table, 4)):
        piece.to_parquet(tmp_path / f"{i}.parquet")
    (tmp_path / "2.parquet").write_bytes(damage((tmp_path / "2.parquet").read_bytes()))
    with pytest.raises(DataError, match=r"2\.parquet"):
        lw.fit(tmp_path, FORMULA)


def test_files_that_disagree_are_named(tmp_path):
    (tmp_path / "1.csv").write_text("x,g,t,y\n1,,2024-01-05,3\n2,,2024-01-06,5\n")
    (tmp_path / "2.csv").write_text("x,g,t,z,y\n3,p,7,1,4\n4,q,8,2,8\n5,p,9,2,9\n6,q,9,3,9\n")
    with pytest.warns(lw.LeastwiseWarning, match="dropped"):
        assert lw.fit(tmp_path, "y ~ x + g").terms == ["Intercept", "x", "g[q]"]
    with pytest.raises(lw.LeastwiseError, match=r"'z' is not in .*1\.csv"):
        lw.fit(tmp_path, "y ~ z")
    with pytest.raises(lw.LeastwiseError, match=r"'t' has type date in .*1\.csv.*number in .*2\.csv"):
        lw.fit(tmp_path, "y ~ t")
    with pytest.raises(DataError, match="same file"):
        lw.fit([tmp_path / "1.csv", tmp_path], "y ~ x")
    with pytest.raises(DataError, match="No file of data matches"):
        lw.fit(f"{tmp_path}/*.parquet", "y ~ x")


@pytest.mark.parametrize("convert", [lambda piece: piece, pl.from_pandas, pa.Table.from_pandas])
def test_iterators_and_lists_of_tables(table, same, convert):
    same(lw.fit(map(convert, pieces(table)), FORMULA, weights="w"), lw.fit(table, FORMULA, weights="w"))
    same(lw.fit([convert(p) for p in pieces(table)], FORMULA, cluster="firm"), lw.fit(table, FORMULA, cluster="firm"))


def test_a_stream_whose_text_column_starts_empty():
    text = "g,y\n,1\n,2\np,3\nq,5\np,4\nq,7\n,1\n,1\n"
    with pytest.warns(lw.LeastwiseWarning, match="4 of 8 rows"):
        assert lw.fit(pd.read_csv(io.StringIO(text), chunksize=2), "y ~ g").coef.tolist() == [3.5, 2.5]
    with pytest.raises(DataError, match="'x' has type text in table 1"):
        lw.fit(iter([{"x": [1, 2], "y": [1, 2]}, {"x": ["?", "3"], "y": [1, 2]}]), "y ~ x")


@pytest.mark.parametrize(
    "options", [{"errors": "HC3"}, {"cluster": "firm"}, {"missing": "indicator"}, {"target": "y ~ poly(a, 2)"}]
)
def test_a_second_pass_is_refused_before_the_stream_is_touched(table, options):
    stream = iter(pieces(table))
    with pytest.raises(OptionError, match="second pass"):
        lw.fit(stream, **{"target": FORMULA} | options)
    assert len(list(stream)) == 12


def test_standard_input(table):
    command = [sys.executable, "-m", "leastwise", "fit", "-", FORMULA]
    done = subprocess.run(command, input=table.to_csv(index=False), capture_output=True, text=True, check=True)
    assert done.stdout.splitlines()[:9] == str(lw.fit(table, FORMULA)).splitlines()[:9]


def test_memory_mapped_arrays(table, same, tmp_path):
    np.save(tmp_path / "x.npy", x := table[["a", "b"]].to_numpy())
    same(lw.fit(np.load(tmp_path / "x.npy", mmap_mode="r"), table.y.to_numpy()), lw.fit(x, table.y.to_numpy()))


@pytest.mark.parametrize("formula", ["y ~ b + I(b) + g", "y ~ b + g + C(g)", "y ~ b + poly(b, 1, raw=True) + g"])
def test_one_column_spelled_twice_is_aliased(table, formula):
    fit = lw.fit(pieces(table), formula)
    assert fit.aliased
    np.testing.assert_allclose(fit.predict(table), lw.fit(table, "y ~ b + g").predict(table), rtol=1e-12)


@pytest.mark.parametrize("method", [lw.fit, lw.moments])
def test_too_many_combinations_name_the_interaction(method):
    rows = np.arange(30_000)
    data = {"y": np.sin(rows), "plane": rows % 1001, "port": rows % 100}
    with pytest.raises(
        lw.LeastwiseError, match=r"'C\(plane\):C\(port\)' \(1,001 by 100 .*: y ~ C\(plane\) \+ C\(port\)$"
    ):
        method(data, "y ~ C(plane) * C(port)")
