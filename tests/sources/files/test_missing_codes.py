"""`na_values` outside text files."""

import polars as pl
import pytest

import leastwise as lw


def test_na_values_apply_to_typed_files_too(tmp_path):
    rows = pl.DataFrame({"x": [1, 2, -999, 4, 5, 6], "g": ["a", "b", "a", "?", "b", "a"], "y": [1.0, 3, 2, 5, 4, 9]})
    for name in ("one", "two"):
        rows.cast({"g": pl.Categorical}).write_parquet(tmp_path / f"{name}.parquet")
    with pytest.warns(lw.DataWarning, match="x in 2, g in 2"):
        assert lw.fit(lw.read(tmp_path, na_values=[-999, "?"]), "y ~ x + g").n == 8
