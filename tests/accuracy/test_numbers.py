"""Ordinary inputs on which a regression easily goes wrong without saying so."""

from fractions import Fraction

import exact
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import leastwise as lw

# Where the input is degenerate a fit may say so, but it may not lose digits.
degenerate = pytest.mark.filterwarnings("ignore::leastwise.errors.DataWarning")


@pytest.fixture(params=["polars", "pandas", "csv", "parquet"])
def table(request, tmp_path):
    """Hand the same columns over in each kind of source."""

    def build(**columns):
        if request.param == "pandas":
            return pd.DataFrame(columns)
        frame, path = pl.DataFrame(columns), tmp_path / f"table.{request.param}"
        if request.param == "polars":
            return frame
        getattr(frame, f"write_{request.param}")(path)
        return path

    return build


def test_mixed_units(table):
    data = table(
        revenue=np.array([12, 35, 18, 52, 27, 44, 61]) * 1_000_000,
        rate=[0.02, 0.07, 0.05, 0.01, 0.09, 0.04, 0.06],
        y=[5.1, 11.6, 7.7, 7.3, 12.6, 9.3, 13.2],
    )
    assert_allclose(lw.fit(data, "y").coef, [1.74750464805, 9.15884588782e-8, 93.4174741264], rtol=1e-11)


@pytest.mark.parametrize("as_datetime", [False, True])
def test_a_large_offset(table, as_datetime):
    t = 1_760_000_000 + 10 * np.arange(6)
    if as_datetime:
        t = t.astype("datetime64[s]").astype("datetime64[us]")
    fit = lw.fit(table(t=t, y=[3, 5, 4, 8, 9, 10]), "y ~ t")
    assert_allclose(fit.coef, [20 / 7 - 1_760_000_000 * 51 / 350, 51 / 350], rtol=1e-13)
    assert_allclose(fit.std_error[0], 43838070, atol=0.5)
    assert_allclose(fit.std_error[1], 0.02490799396, rtol=1e-9)
    assert ("second" in str(fit)) == as_datetime


@pytest.mark.parametrize("formula", ["y ~ x + I(x**2) + I(x**3)", "y ~ poly(x, 3, raw=True)"])
def test_a_cubic_in_years(table, formula):
    fit = lw.fit(table(x=np.arange(2001, 2013), y=[3, 5, 4, 8, 9, 10, 15, 14, 19, 23, 24, 30]), formula)
    truth = [Fraction(-92550947812, 3003), Fraction(417644431, 9009), Fraction(-69803, 3003), Fraction(5, 1287)]
    assert exact.correct_digits(fit.coef, truth) >= 10


def float32_plane():
    i = np.arange(200_000)
    a, b = (5000 + i % 97).astype(np.float32), (3000 + 7 * i % 89).astype(np.float32)
    return a, b, 3 * a - 2 * b + 5


@degenerate
def test_float32_columns(table):
    a, b, y = float32_plane()
    assert_allclose(lw.fit(table(a=a, b=b, y=y), "y").coef, [5, 3, -2], rtol=1e-10)


@degenerate
@pytest.mark.parametrize("order", "CF")
def test_float32_arrays(order):
    a, b, y = float32_plane()
    assert_allclose(lw.fit(np.array(np.c_[a, b], order=order), y).coef, [5, 3, -2], rtol=1e-10)


@pytest.mark.parametrize("formula", ["y ~ x:z", "y ~ I(x * z)"])
def test_int32_products_do_not_overflow(table, formula):
    data = table(
        x=np.int32([20000, 35000, 48000, 56000, 64000, 75000]),
        z=np.int32([70000, 52000, 61000, 45000, 83000, 58000]),
        y=np.int32([5, 13, 22, 32, 40, 57]),
    )
    assert_allclose(lw.fit(data, formula).coef, [-4.12784769509, 1.05710357976e-8], rtol=1e-11)


@degenerate
def test_a_sum_of_two_columns_is_aliased(table):
    data = table(
        a=[0.1, 0.7, 1.3, 2.9, 3.1, 4.3],
        b=[1.2, 0.4, 2.2, 0.6, 1.7, 0.8],
        total=[1.3, 1.1, 3.5, 3.5, 4.8, 5.1],
        y=[3, 5, 4, 8, 9, 10],
    )
    fit = lw.fit(data, "y")
    assert (fit.aliased, fit.df_residual) == (["total"], 3)
    assert_allclose(fit.coef, [3.67503472207, 1.69616788713, -0.591694222161, np.nan], rtol=1e-11)
    assert np.isnan(fit.std_error).tolist() == [False, False, False, True]
    assert "aliased" in str(fit).lower()


@degenerate
@pytest.mark.parametrize("rows", [30, 300_007])
@pytest.mark.parametrize(("dtype", "offset"), [("float64", 0), ("float64", 1e11), ("float32", 0), ("float32", 1e3)])
def test_a_sum_is_aliased_whatever_its_rounding(rows, dtype, offset):
    rng = np.random.default_rng(0)
    a, b = (rng.normal(size=(2, rows)) + offset).astype(dtype)
    y = rng.normal(size=rows)
    fit, truth = lw.fit(np.c_[a, b, a + b], y), exact.least_squares(np.c_[a, b], y)
    assert fit.aliased == ["x2"]
    assert exact.correct_digits(fit.coef[:3], truth.coef, truth.std_error) >= 10


@degenerate
def test_a_constant_response(table):
    fit = lw.fit(table(x=np.arange(1, 51), y=np.full(50, 0.7)), "y ~ x")
    assert fit.coef.tolist() == [0.7, 0]
    assert np.isnan(fit.table().select("t", "p").to_numpy()).all()
    assert np.isnan(fit.r2)
    assert "constant" in str(fit).lower()


@degenerate
def test_no_residual_freedom(table):
    fit = lw.fit(table(x=[2, 4], y=[5, 11]), "y ~ x")
    assert_allclose(fit.coef, [-1, 3], rtol=1e-14)
    assert fit.df_residual == 0
    assert np.isnan(fit.std_error).all()
    assert np.isnan(fit.table().select("std_error", "t", "p", "lower", "upper").to_numpy()).all()
