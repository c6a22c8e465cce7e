"""Rows that are repeated outright tune as the same rows do once."""

import numpy as np
import polars as pl
import pytest
from scipy.sparse import csr_array

import leastwise as lw
from leastwise.numerics import equal_rows


def noisy(rows, width):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, width))
    return x, x[:, 0] + rng.normal(size=rows)


@pytest.mark.parametrize(("method", "folds"), [(lw.ridge, 10), (lw.lasso, 10), (lw.ridge, "loo")])
@pytest.mark.parametrize(("width", "form"), [(30, np.asarray), (400, np.asarray), (1_200, csr_array)])
def test_repeating_every_row_changes_no_held_out_error(method, folds, width, form):
    x, y = noisy(60, width)
    once, thrice = (
        method(form(np.tile(x, (k, 1))), np.tile(y, k), [1, 0.3, 0.1], folds=folds).cv["mse"] for k in (1, 3)
    )
    np.testing.assert_allclose(thrice, once, rtol=1e-6)


def test_copies_in_a_file_with_levels_and_gaps_share_a_fold(tmp_path):
    x, y = noisy(80, 20)
    table = pl.DataFrame(x).with_columns(y=y, g=np.tile(list("abcd"), 20))
    gap = table[:1].with_columns(y=pl.lit(None, pl.Float64))
    pl.concat([gap, table, table]).write_csv(tmp_path / "twice.csv")
    once, twice = (lw.ridge(own, "y ~ .", [1, 0.1]).cv["mse"] for own in (table, tmp_path / "twice.csv"))
    np.testing.assert_allclose(twice, once, rtol=1e-9)


def test_logistic_regression_tunes_alike_on_copies():
    x, y = noisy(80, 20)
    once, thrice = (lw.logistic(np.tile(x, (k, 1)), np.tile(y > 0, k), [1, 0.1, 0.001]).alpha for k in (1, 3))
    assert thrice == once > 0.001


def test_equal_rows_are_numbered_alike_without_the_compiler(monkeypatch):
    rows = np.random.default_rng(0).integers(-1, 2, (50, 3)) * 1.0
    compiled = equal_rows.distinct(rows)
    monkeypatch.setattr(equal_rows, "spares_compiler", lambda _: True)
    np.testing.assert_equal(equal_rows.distinct(rows), compiled)


def test_a_comparison_keeps_copies_together_and_learns_a_scaling():
    x, y = noisy(40, 1)
    once, twice = (
        lw.compare({"x": np.tile(x[:, 0], k), "y": np.tile(y, k)}, "y ~ scale(x)", methods=["splines"]) for k in (1, 2)
    )
    assert twice.scores[1].mse == pytest.approx(once.scores[1].mse)
