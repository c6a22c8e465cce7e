"""A float32 column is compared with numbers as they would be stored in it."""

import numpy as np
import polars as pl
import pytest

import leastwise as lw


@pytest.mark.parametrize("test", ["x == 7.4", "x %in% c(7.4, -0.1)", "x <= 7.4", "-0.1 != x & y > 0", "x > 7.4"])
def test_the_same_rows_pass_in_either_precision(test):
    rows = pl.DataFrame({"x": np.tile([7.4, -0.1, 8, 9.3], 5), "y": np.arange(20.0)})
    assert lw.fit(rows.cast({"x": pl.Float32}), "y ~ 1", where=test).n == lw.fit(rows, "y ~ 1", where=test).n
