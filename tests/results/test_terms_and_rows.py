"""Every linear model gives a term by name, and nested fits must be of the same rows."""

import numpy as np
import polars as pl
import pytest

import leastwise as lw

ROWS = pl.DataFrame(np.random.default_rng(0).normal(size=(80, 3)), schema=["x", "z", "y"])


@pytest.mark.parametrize("estimator", [lw.huber, lw.quantile_regression])
def test_robust_fits_of_as_many_other_rows_are_not_compared(estimator, tmp_path):
    estimator(ROWS[:40], "y ~ x").save(tmp_path / "small.lw")
    small, large = lw.load(tmp_path / "small.lw"), estimator(ROWS[:40].reverse(), "y ~ x + z")
    assert small.anova(large)["p"][1] == pytest.approx(large["z"].p)
    with pytest.raises(lw.OptionError, match="not the same rows"):
        small.anova(estimator(ROWS[40:], "y ~ x + z"))


def test_a_penalised_fit_gives_a_term_without_an_error():
    fit = lw.ridge(ROWS, "y + z ~ x + I(x^2)", alpha=0.1)
    term = fit["I(x**2)", "z"]
    assert term.estimate == fit.coef[2, 1]
    assert np.isnan([term.std_error, term.p, term.lower]).all()
    with pytest.raises(lw.OptionError, match="which target"):
        fit["x"]
    with pytest.raises(lw.LeastwiseError, match="width"):
        fit["width", "z"]
