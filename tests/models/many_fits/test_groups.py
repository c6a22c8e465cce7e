"""`lw.fit_by` gives each group what `lw.fit` and exact arithmetic give on its rows."""

import datetime
from pathlib import Path

import exact
import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import leastwise as lw
from leastwise.cli import main
from leastwise.numerics import jit


def table(seed=0, n=400, groups=7):
    rng = np.random.default_rng(seed)
    frame = pl.DataFrame({"a": rng.normal(size=n), "b": rng.normal(size=n), "firm": rng.integers(0, groups, n) * 3})
    return frame.with_columns(
        y=pl.col("a") * pl.col("firm") - pl.col("b") + rng.normal(size=n),
        f=pl.Series(rng.choice(list("pqr"), n)),
        w=rng.uniform(0.1, 3, n),
        k=rng.integers(0, 4, n),
    )


def assert_like_separate_fits(fits, rows, formula, **options):
    for i, firm in enumerate(fits.groups):
        own = lw.fit(rows.filter(pl.col("firm") == firm), formula, **options)
        places = [fits.terms.index(term) for term in own.terms]
        for ours in ((fits.coef[i, places], fits.std_error[i, places]), (fits[firm].coef, fits[firm].std_error)):
            assert_allclose(ours, [own.coef, own.std_error], rtol=1e-10)
        assert_allclose([fits.r2[i], fits[firm].aic], [own.r2, own.aic], rtol=1e-10)
        assert np.isnan(np.delete(fits.coef[i], places)).all()


@pytest.mark.parametrize("formula", ["y ~ a + b", "y ~ a*f + I(b^2)", "y ~ a + f - 1", "y ~ a + offset(b)", "y ~ 1"])
@pytest.mark.parametrize("options", [{}, {"weights": "w", "counts": "k"}])
def test_a_group_is_a_fit_of_its_rows_however_they_arrive(formula, options):
    rows = table()
    pieces = iter(rows.sort("f").iter_slices(37))
    for data in (rows, pieces):
        fits = lw.fit_by(data, formula, by="firm", **options)
        assert fits.groups == list(range(0, 21, 3))
        assert_like_separate_fits(fits, rows, formula, **options)


@given(st.integers(0, 10**6), st.sampled_from([0, 1e6, 1e12]), st.sampled_from([1, 1e-6]), st.sampled_from([1, 1e9]))
def test_ten_digits_under_offsets_and_spikes(seed, offset, apart, spike):
    rng = np.random.default_rng(seed)
    X, groups = rng.normal(size=(36, 3)), rng.permutation(36) % 3
    X[:, 1] = X[:, 2] + apart * X[:, 1]
    y = X @ [1, 2, -1] + rng.normal(size=36) + offset
    X[:, 0] += offset * groups
    X[0, 0] *= spike
    fits = lw.fit_by(X, y, by=groups)
    for group in range(3):
        best = exact.least_squares(X[groups == group], y[groups == group])
        assert exact.correct_digits(fits.coef[group], best.coef, best.std_error) >= max(fits.digits, 10)
        assert_allclose(fits.std_error[group], np.array(best.std_error, float), rtol=1e-10)


def test_a_quadratic_in_unix_time():
    rows = table(groups=2).with_columns(t=1.76e9 + pl.int_range(400))
    assert_like_separate_fits(lw.fit_by(rows, "y ~ t + I(t^2)", by="firm"), rows, "y ~ t + I(t^2)")


def test_bad_groups_get_reasons_and_harm_no_other():
    rows = table(groups=3)
    bad = pl.concat(
        [
            rows[:2].with_columns(firm=pl.lit(100, pl.Int64)),
            rows[:9].with_columns(firm=pl.lit(101, pl.Int64), b=0.1 * pl.col("a") + 3),
            rows[:3].with_columns(firm=pl.lit(102, pl.Int64)),
            rows[:2].with_columns(firm=pl.lit(103, pl.Int64), a=pl.lit(None, pl.Float64)),
        ]
    )
    fits = lw.fit_by([rows, bad[:-2], bad[-2:]], "y ~ a + b", by="firm")
    assert fits.reasons[3:] == [
        "too few rows",
        "collinear or constant: b",
        "too few rows for standard errors",
        "no complete rows",
    ]
    assert_array_equal(fits.coef[:3], lw.fit_by(rows, "y ~ a + b", by="firm").coef)
    assert np.isnan(fits.coef[[3, 6]]).all()
    assert_allclose(fits.coef[4], lw.fit(bad[2:11], "y ~ a + b").coef)
    assert_allclose(fits.predict(bad[2:11]), fits[101].predict(bad[2:11]))
    with pytest.warns(lw.DataWarning, match="9 of the new rows break a relation"):
        fits.predict(bad[2:11].with_columns(b=1.0))
    assert np.isnan(fits.predict(bad[:2])).all()
    assert "1 group has NaN: too few rows." in str(fits)


def test_a_group_without_the_baseline_compares_with_its_first_level():
    rows = table(groups=2).filter((pl.col("firm") == 0) | (pl.col("f") != "p"))
    fits = lw.fit_by(rows, "y ~ a*f", by="firm")
    assert_like_separate_fits(fits, rows, "y ~ a*f")
    assert fits.reasons == [None, "no rows with f = p, so the baseline is q; collinear or constant: a:f[q]"]


def test_each_row_is_predicted_by_its_own_group():
    rows = table().with_columns(pl.col("a") + 1e9)
    fits = lw.fit_by(rows, "y ~ a + f + offset(b)", by="firm")
    expected = [fits[firm].predict(rows[i])[0] for i, firm in enumerate(rows["firm"][:20])]
    assert_allclose(fits.predict(rows[:20]), expected, rtol=1e-11)
    with pytest.warns(lw.DataWarning, match="never saw '1' in firm"):
        assert np.isnan(fits.predict(rows[:1].with_columns(firm=1))).all()


def test_groups_keep_their_types_and_share_one_basis(tmp_path):
    rows = table().with_columns(day=pl.date(2024, 1, 1 + pl.col("firm") % 2), big=pl.col("w") > 1)
    lw.fit_by(rows, "y ~ poly(a, 2)", by=["f", "day", "big"]).save(tmp_path / "fits.lw")
    fits = lw.load(tmp_path / "fits.lw")
    assert fits.groups[1] == ("p", datetime.date(2024, 1, 1), True)
    assert fits.table().columns[:6] == ["f", "day", "big", "term", "estimate", "std_error"]
    assert_allclose(
        fits.table()[3:6].select("estimate", "p", "upper"), fits[fits.groups[1]].table()["estimate", "p", "upper"]
    )
    whole = lw.fit(rows, "y ~ poly(a, 2)")
    assert str(fits[fits.groups[0]].layout.design.bases) == str(whole.layout.design.bases)
    with pytest.raises(KeyError, match="no group"):
        fits["p"]


def test_the_command_writes_the_table(penguins, tmp_path, capsys):
    words = ["fit", str(penguins), "body_mass_g ~ flipper_length_mm", "--by", "species"]
    assert main([*words, "-o", str(tmp_path / "fits.csv")]) == 0
    assert "3 groups by species" in capsys.readouterr().out
    own = lw.fit(penguins, words[2], where="species == 'Gentoo'")
    assert_allclose(pl.read_csv(tmp_path / "fits.csv")["estimate"][-2:], own.coef, rtol=1e-12)
    assert main(words) == 0
    assert capsys.readouterr().out.startswith("species,term,estimate")
    assert main([*words, "--errors", "HC1"]) != 0
    assert "--errors applies only" in capsys.readouterr().err


def test_a_saved_file_keeps_opening(penguins):
    saved = lw.load(Path(__file__).parents[2] / "fixtures" / "groups-v2.lw")
    assert_allclose(saved.predict(penguins), lw.fit_by(penguins, saved.formula, by="species").predict(penguins))


def test_small_jobs_give_the_same_without_kernels(monkeypatch):
    rows = table(n=60, groups=2)
    jobs = (lambda: lw.fit_by(rows, "y ~ a + f", by="firm", weights="w"), lambda: lw.rolling(rows, "y ~ a + f", 20))
    compiled = [job().std_error for job in jobs]
    monkeypatch.setattr(jit._Budget, "seconds", 1e9)
    monkeypatch.setattr(jit._Budget, "jobs", 99)
    monkeypatch.setattr(jit._Kernel, "made", None)
    for job, expected in zip(jobs, compiled, strict=True):
        assert_allclose(job().std_error, expected, rtol=1e-13)


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo", "dateutil/Europe/Paris", "+05:30"])
@pytest.mark.parametrize("step", ["D", "90min", "1ns"])
def test_groups_of_datetimes_stay_datetimes(zone, step):
    import pandas as pd

    times = pd.date_range("2024-01-01", periods=3, freq=step, tz=zone, unit="ns")
    rows = pd.DataFrame({"x": np.arange(12.0), "y": np.arange(12.0) ** 2, "at": times.repeat(4)})
    fits = lw.fit_by(rows, "y ~ x", by="at")
    assert fits.table()["at"].dt.epoch("ns").to_list() == times.repeat(2).asi8.tolist()
    assert lw.rolling(rows, "y ~ x", 3, by="at", time="at").table()["at"].dtype == pl.Datetime
    assert_allclose([fits[time].coef[1] for time in times], [3, 11, 19])
    if step != "1ns":
        assert_allclose([fits[group].coef[1] for group in fits.groups], [3, 11, 19])
