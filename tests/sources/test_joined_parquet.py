"""Many tiny Parquet files give the rows, and the errors, that they would one by one."""

import numpy as np
import polars as pl
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

import leastwise as lw
from leastwise.sources.files.columnar import ColumnarSource
from leastwise.sources.files.formats import Format
from leastwise.sources.files.joined_parquet import JoinedParquet

WRITERS = {"polars": pl.DataFrame.write_parquet, "pyarrow": lambda part, path: pq.write_table(part.to_arrow(), path)}


def written(folder, write=pl.DataFrame.write_parquet):
    """Files of 1, 4, 7, ... rows, and the rows of each."""
    rng, parts = np.random.default_rng(0), {}
    for i in range(40):
        x, y = rng.normal(size=(2, 1 + 3 * i))
        part = pl.DataFrame({"^x.*$": x, "k": rng.integers(9, size=len(x)), "g": np.where(x > 1, "é", "b"), "y": y})
        parts[folder / f"{i:02}.parquet"] = part
        write(part, folder / f"{i:02}.parquet")
    return parts


def joined(parts):
    paths = list(parts)
    return JoinedParquet(ColumnarSource(paths[0], Format.PARQUET), paths, paths[0].parent)


@pytest.mark.parametrize("writer", WRITERS)
def test_the_rows_are_those_of_the_files(tmp_path, writer):
    parts = written(tmp_path, WRITERS[writer])
    assert joined(parts).lengths == [part.height for part in parts.values()]
    assert_allclose(lw.fit(tmp_path, "y").coef, lw.fit(pl.concat(parts.values()), "y").coef, rtol=1e-12)


def test_a_file_with_other_types_is_read_alone(tmp_path):
    parts, odd = written(tmp_path), tmp_path / "20.parquet"
    parts[odd].with_columns(pl.col("k").cast(pl.Float32)).write_parquet(odd)
    assert not joined(parts).alike
    assert_allclose(lw.fit(tmp_path, "y").coef, lw.fit(pl.concat(parts.values()), "y").coef, rtol=1e-12)


def test_a_bad_value_is_placed_in_its_file(tmp_path):
    parts, odd = written(tmp_path), tmp_path / "20.parquet"
    parts[odd][2, "y"] = np.inf
    parts[odd].write_parquet(odd)
    with pytest.raises(lw.DataError, match=r"row 3 of .*20\.parquet"):
        lw.fit(tmp_path, "y")


def test_a_damaged_page_is_named(tmp_path):
    written(tmp_path)
    content = (odd := tmp_path / "20.parquet").read_bytes()
    odd.write_bytes(content[:14] + bytes(200) + content[214:])
    with pytest.raises(lw.DataError, match=r"20\.parquet"):
        lw.fit(tmp_path, "y")


def test_checksums_are_verified(tmp_path):
    options = {"write_page_checksum": True, "compression": "none"}
    parts = written(tmp_path, lambda part, path: pq.write_table(part.to_arrow(), path, **options))
    odd = tmp_path / "20.parquet"
    odd.write_bytes(odd.read_bytes().replace(parts[odd]["y"].to_numpy()[3].tobytes(), bytes(8), 1))
    with pytest.raises(lw.DataError, match=r"20\.parquet"):
        lw.fit(tmp_path, "y")
