"""`lw.rolling` gives each row what `lw.fit` and exact arithmetic give on its window."""

import datetime

import exact
import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import leastwise as lw
from leastwise.cli import main

pytestmark = pytest.mark.filterwarnings("ignore:.*were dropped")


def series(n=150):
    rng = np.random.default_rng(3)
    frame = pl.DataFrame({name: rng.normal(size=n) for name in "aby"})
    return frame.with_row_index("row").with_columns(
        b=pl.when(pl.col("row").is_between(60, 100)).then(0.7).otherwise("b"),
        y=pl.when(pl.col("row") % 11 != 5).then(pl.col("y") + pl.col("a")),
        firm=pl.Series(rng.choice(["p", "q"], n)),
        day=pl.date(2024, 1, 1) + pl.duration(days=pl.Series(rng.integers(0, 120, n))),
        moment=pl.datetime(2024, 3, 30) + pl.duration(milliseconds=pl.Series(rng.integers(0, 300, n) * 100_100)),
        t=rng.integers(0, 300, n) / 10,
        w=rng.uniform(0.5, 2, n),
        k=rng.integers(1, 4, n),
    )


def assert_windows(fits, rows, window_of, formula="y ~ a + b", **options):
    """`window_of` gives a row's test of the others."""
    checked = 0
    for row in rows.gather_every(3).iter_rows(named=True):
        own, i = rows.filter(window_of(row)).drop_nulls(), row["row"]
        if fits.n[i] and len(own) > len(fits.terms):
            fit, checked = lw.fit(own, formula, **options), checked + 1
            assert fits.n[i] == fit.n
            assert_allclose([fits.coef[i], fits.std_error[i]], [fit.coef, fit.std_error], rtol=1e-10)
            assert fits.r2[i] == pytest.approx(fit.r2, rel=1e-10)
    assert checked > 35


@pytest.mark.parametrize("formula", ["y ~ a + b", "y ~ a*firm + I(b^2)", "y ~ a + b - 1"])
@pytest.mark.parametrize("options", [{}, {"weights": "w", "counts": "k"}])
def test_windows_of_rows_with_gaps_and_a_constant_stretch(formula, options):
    rows = series()
    fits = lw.rolling(iter(rows.iter_slices(6)), formula, 25, **options)
    assert np.isnan(fits.coef[:24]).all()
    assert fits.n[24:].all()
    assert_windows(fits, rows, lambda row: pl.col("row").is_between(row["row"] - 24, row["row"]), formula, **options)


@pytest.mark.parametrize(
    ("window", "time", "oldest"),
    [
        ("30d", "day", lambda day: day - datetime.timedelta(29)),
        (datetime.timedelta(weeks=4), "day", lambda day: day - datetime.timedelta(27)),
        ("1 month", "day", lambda day: pl.lit(day).dt.offset_by("-1mo").dt.offset_by("1d")),
        ("7007 s", "moment", lambda moment: moment - datetime.timedelta(seconds=7006)),
        ("7.3 units", "t", lambda t: t - 7.25),
        ("expanding", "t", lambda t: 0),
    ],
)
def test_windows_of_time_within_groups_on_unsorted_rows(window, time, oldest):
    rows = series()
    fits = lw.rolling(rows, "y ~ a + b", window, by="firm", time=time)
    assert_windows(
        fits, rows, lambda row: (pl.col("firm") == row["firm"]) & pl.col(time).is_between(oldest(row[time]), row[time])
    )
    assert fits.table()[:, :2].equals(rows["firm", time])


def test_periods_as_text_order_the_rows_and_a_row_without_one_has_no_fit():
    rows = series(60).with_columns(month=pl.Series([f"{2000 + i // 12}-{i % 12 + 1:02}" for i in range(60)]))
    rows = pl.concat([rows, rows[:1].with_columns(month=pl.lit(None, pl.String))])
    fits = lw.rolling(rows.reverse(), "y ~ a", 12, time="month", min_rows=5)
    assert_allclose(fits.coef[:0:-1], lw.rolling(rows[:60], "y ~ a", 12, min_rows=5).coef, rtol=1e-13)
    assert fits.n[::-1][[3, 4, 60]].tolist() == [0, 5, 0]


@given(st.integers(0, 10**6), st.sampled_from([0, 1e6, 1e12]), st.integers(0, 2), st.integers(6, 11))
def test_ten_digits_under_offsets_and_around_a_spike(seed, offset, spiked, window):
    values = np.random.default_rng(seed).normal(size=(24, 3)) + offset
    values[10, spiked] += 1e9
    X, y = values[:, :2], values[:, 2]
    fits = lw.rolling(X, y, window)
    for stop in range(window, 25, 2):
        best = exact.least_squares(X[stop - window : stop], y[stop - window : stop])
        assert exact.correct_digits(fits.coef[stop - 1], best.coef, best.std_error) >= max(fits.digits, 10)
        assert_allclose(fits.std_error[stop - 1], np.array(best.std_error, float), rtol=1e-10)


@pytest.mark.parametrize("window", [250, None])
def test_later_rows_change_no_bit(window):
    values = np.random.default_rng(0).normal(size=(100_000, 3))
    whole, part = (lw.rolling(values[:n, :2], values[:n, 2], window) for n in (100_000, 70_001))
    assert_array_equal(whole.coef[:70_001], part.coef)
    last = values[-(window or 0) :]
    assert_allclose(whole.coef[-1], np.linalg.lstsq(np.c_[np.ones(len(last)), last[:, :2]], last[:, 2])[0], rtol=1e-10)


@pytest.mark.parametrize(
    ("formula", "options", "cause"),
    [
        ("y ~ poly(a, 2)", {}, "later rows"),
        ("scale(y) ~ a", {}, "later rows"),
        ("y ~ I(center(a)^2)", {}, "later rows"),
        ("y ~ bs(a, df=5)", {}, "later rows"),
        ("y ~ a", {"missing": "indicator"}, "later rows"),
        ("y ~ a", {"window": "30d"}, "needs time="),
        ("y ~ a", {"window": "30d", "time": "t"}, "holds no dates"),
        ("y ~ a", {"window": "3m", "time": "day"}, "not understood"),
        ("y ~ a", {"window": 0}, "holds nothing"),
        ("y ~ a + b", {"window": 2}, "too short"),
        ("y ~ a", {"window": 1000}, "No window"),
        ("y ~ day", {"window": 20}, "not in order of 'day'"),
    ],
)
def test_refusals(formula, options, cause):
    with pytest.raises(lw.LeastwiseError, match=cause):
        lw.rolling(series(), formula, **options)


def test_the_command_writes_a_row_for_each_row(tmp_path):
    series().write_csv(data := tmp_path / "rows.csv")
    out, picture = tmp_path / "out.parquet", tmp_path / "out.png"
    words = ["fit", data, "y ~ a", "--window", "30d", "--time", "day", "--by", "firm", "-o", out, "--plot", picture]
    assert main(list(map(str, words))) == 0
    assert_allclose(pl.read_parquet(out)["a"], lw.rolling(series(), "y ~ a", "30d", "firm", "day").coef[:, 1])
    assert picture.stat().st_size > 10_000


@pytest.mark.parametrize("zone", ["America/New_York", "Asia/Tokyo", "dateutil/Europe/Paris", "+05:30", "-03:30"])
@pytest.mark.parametrize(("step", "window", "held"), [("D", "30d", 30), ("MS", "6mo", 6), ("ME", "1y", 12)])
def test_days_and_months_follow_the_calendar_of_the_zone(zone, step, window, held):
    import pandas as pd

    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(330, 2)), columns=["x", "y"])
    rows["day"] = pd.date_range("2001-01-01", periods=330, freq=step).tz_localize(zone)
    zoned = lw.rolling(rows, "y ~ x", window, time="day")
    plain = lw.rolling(rows.assign(day=rows["day"].dt.tz_localize(None)), "y ~ x", window, time="day")
    assert np.median(zoned.n) == held
    assert_array_equal(zoned.n, plain.n)


def test_a_window_may_start_in_an_hour_that_the_clocks_skip_or_repeat():
    hours = pl.datetime_range(datetime.date(2023, 3, 1), datetime.date(2023, 12, 1), "1h", time_zone="UTC", eager=True)
    x, y = np.random.default_rng(0).normal(size=(2, len(hours)))
    rows = pl.DataFrame({"x": x, "y": y, "at": hours.dt.convert_time_zone("America/New_York")})
    assert set(lw.rolling(rows, "y ~ x", "1d", time="at").n[24:]) == {23, 24, 25}
    assert set(lw.rolling(rows, "y ~ x", "24h", time="at").n[24:]) == {24}
