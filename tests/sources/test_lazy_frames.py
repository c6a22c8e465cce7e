"""A lazy frame computes only the columns that a formula needs."""

import numpy as np
import polars as pl
import pytest

import leastwise as lw

FRAME = pl.DataFrame(np.random.default_rng(0).uniform(1, 2, (30, 5)), ["y", "X", "pi", "a weight", "z"], orient="row")


@pytest.mark.parametrize("formula", ["y ~ x", "log(y) ~ X + I(pi*z)", "y ~ poly(z, 2)"])
@pytest.mark.parametrize("weights", [None, "a weight", "I(1/z)"])
def test_an_unused_column_is_not_computed(formula, weights):
    lazy = FRAME.lazy().with_columns(broken=(pl.col("z") * 1e9).cast(pl.Int8))
    assert (lw.fit(lazy, formula, weights=weights).coef == lw.fit(FRAME, formula, weights=weights).coef).all()


@pytest.mark.parametrize("target", ["y", "y ~ .", "y ~ . - z"])
def test_a_dot_keeps_every_column(target):
    assert lw.fit(FRAME.lazy(), target).terms == lw.fit(FRAME, target).terms


def test_a_misspelt_name_is_matched_against_every_column():
    with pytest.raises(lw.LeastwiseError, match="a weight"):
        lw.fit(FRAME.lazy(), "y ~ `a wieght`")
