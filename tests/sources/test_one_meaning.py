"""Values that would be misread, and rows that would be mispaired or counted twice, by less common routes."""

import gzip

import numpy as np
import pandas as pd
import polars as pl
import pytest

import leastwise as lw
from leastwise.cli import main


@pytest.mark.filterwarnings("ignore:.*dropped for missing")
@pytest.mark.parametrize("where", ["a.parquet", "a.arrow", "*.parquet"])
def test_na_values_apply_to_typed_files(tmp_path, where):
    x = pl.Series([1, 2, 3, 4, -99.9, 6, 7, 8], dtype=pl.Float32)
    table = pl.DataFrame(
        {"x": x, "g": list("ababa?ab"), "id": [1, 1, 2, 2, 1, 1, -9, 2], "y": [2, 4, 6, 8, 0, 0, 0, -9]}
    )
    table.write_ipc(tmp_path / "a.arrow")
    for name in "ab":
        table.write_parquet(tmp_path / f"{name}.parquet")
    fit = lw.fit(lw.read(tmp_path / where, na_values=[-99.9, "?", "-9.0"]), "y ~ x + g", cluster="id")
    assert fit.n == (8 if "*" in where else 4)
    np.testing.assert_allclose(fit.coef, [0, 2, 0], atol=1e-12)
    fit.save(tmp_path / "model.lw")
    for new in (table, lw.read(tmp_path / "a.arrow", na_values="?")):
        np.testing.assert_allclose(lw.load(tmp_path / "model.lw").predict(new), [2, 4, 6, 8, np.nan, np.nan, 14, 16])


def test_moments_that_read_a_point_differently_do_not_add(tmp_path):
    first, second = tmp_path / "a.tsv", tmp_path / "b.tsv"
    first.write_text("x\ty\n2.500\t5000\n3.100\t6200\n")
    second.write_text("x\ty\n1.234,5\t2469\n10,5\t21\n")
    for one, other in ((first, second), (second, first)):
        with pytest.raises(lw.LeastwiseError, match=r"'x'.*decimal commas"):
            lw.moments(one) + lw.moments(other)
    both = lw.moments(lw.read(first, decimal=",")) + lw.moments(second)
    assert lw.fit(both, "y ~ x").coef[1] == pytest.approx(2)


def test_a_file_beside_its_compressed_copy_is_refused(tmp_path):
    (tmp_path / "a.csv").write_text("x,y\n1,2\n2,4\n3,7\n")
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress((tmp_path / "a.csv").read_bytes()))
    with pytest.raises(lw.LeastwiseError, match="count twice"):
        lw.fit(tmp_path, "y ~ x")
    assert lw.fit(tmp_path / "*.csv", "y ~ x").n == 3


@pytest.mark.parametrize("measure", ["mutual_information", "log_loss", "kl_divergence", "cross_entropy"])
def test_information_measures_refuse_series_in_different_orders(measure):
    first = pd.Series([1, 0, 0], index=list("abc"))
    second = pd.Series([0.7, 0.2, 0.1], index=list("abc"))
    assert getattr(lw.info, measure)(first, second) > 0
    with pytest.raises(lw.LeastwiseError, match="different orders"):
        getattr(lw.info, measure)(first, second[::-1])


@pytest.mark.parametrize(("zone", "offset"), [("Asia/Tokyo", "+09:00"), ("+05:30", "+05:30")])
def test_kept_times_stay_in_their_zone(tmp_path, capsys, zone, offset):
    times = pd.to_datetime(["2024-03-01 09:00", None, "2024-03-02 23:30"]).tz_localize(zone)
    pd.DataFrame({"t": times, "x": [1, 2, 4]}).to_parquet(tmp_path / "new.parquet")
    lw.fit({"x": [1, 2, 3], "y": [2, 4, 7]}, "y ~ x").save(tmp_path / "model.lw")
    main(["predict", str(tmp_path / "model.lw"), str(tmp_path / "new.parquet"), "--keep", "t"])
    kept = [line.split(",")[0] for line in capsys.readouterr().out.splitlines()[1:]]
    assert kept == [f"2024-03-01T09:00:00{offset}", "", f"2024-03-02T23:30:00{offset}"]


@pytest.mark.parametrize(
    ("formula", "first", "second", "fault"),
    [
        ("y ~ v", ["13/01/55", "13/01/58"], ["13/01/75", "13/01/98"], "century"),
        ("y ~ C(v)", ["3.10", "3.11"], ["3.1", "3.2"], "3.10 was read as 3.1"),
        ("y ~ v", ["3.10", "3.11"], ["3.1", "3.2"], ""),
        ("y ~ v", ["13/01/95", "13/01/98"], ["13/01/03", "13/01/08"], ""),
    ],
)
def test_moments_add_only_where_they_match_the_files_together(tmp_path, formula, first, second, fault):
    paths = [tmp_path / "a.csv", tmp_path / "b.csv"]
    for path, cells in zip(paths, (first, second), strict=True):
        path.write_text(f"v,y\n{cells[0]},1\n{cells[1]},3\n")
    parts = [lw.moments(path, formula) for path in paths]
    if fault:
        with pytest.raises(lw.LeastwiseError, match=fault):
            sum(parts)
    else:
        np.testing.assert_allclose(lw.fit(sum(parts), formula).coef, lw.fit(paths, formula).coef)


def test_folder_names_keep_their_zeros_as_effects_and_clusters(tmp_path):
    for name, start in (("0501", 0), ("501", 10), ("77", 20)):
        (folder := tmp_path / f"zip={name}").mkdir()
        pl.DataFrame({"x": [1, 2, 3], "y": [start + 2, start + 5, start + 6]}).write_parquet(folder / "a.parquet")
    fit = lw.fit(tmp_path, "y ~ x | zip")
    assert sorted(fit.fixed_effects()["level"]) == ["0501", "501", "77"]
    np.testing.assert_allclose(fit.predict(tmp_path).reshape(3, 3)[:, 1], np.array([20, 0, 10]) + 13 / 3)
    assert "zip (3)" in str(lw.fit(tmp_path, "y ~ 1", cluster="zip"))


@pytest.mark.filterwarnings("ignore:.*dropped for missing")
def test_na_values_apply_to_a_delta_table(tmp_path):
    pl.DataFrame({"x": [1, 2, 3, -9], "y": [2, 4, 6, 1]}).write_delta(tmp_path / "table")
    fit = lw.fit(lw.read(tmp_path / "table", na_values=-9), "y ~ x")
    assert (fit.n, fit.coef[1]) == (3, pytest.approx(2))
