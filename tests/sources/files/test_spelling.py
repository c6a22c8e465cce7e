"""A column means one thing in every file, in every piece and in every prediction."""

import sys
from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import leastwise as lw
from leastwise.errors import DataError
from leastwise.sources.spelling import zones_clash
from leastwise.store.migrations import upgrade_version_1


@pytest.fixture
def file(tmp_path):
    def save(lines, name="t.csv"):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(lines.replace(" / ", "\n") + "\n")
        return path

    return save


@pytest.fixture
def saved(tmp_path):
    def round_trip(fit):
        fit.save(tmp_path / "m.lw")
        return lw.load(tmp_path / "m.lw")

    return round_trip


GERMAN = "x\ty / 1.234,5\t2469 / 2.000,5\t4001 / 17,5\t35"


def test_a_file_takes_the_decimal_mark_of_its_folder_or_its_model(file, saved):
    first, second = file(GERMAN, "d/a.tsv"), file("x\ty / 1.234\t2468 / 3.500\t7000", "d/b.tsv")
    assert_allclose(lw.fit(first.parent, "y ~ x").coef, [0, 2], atol=1e-9)
    fit = saved(lw.fit(first, "y ~ x"))
    for new in (second, file("x / 1.234 / 3.500"), file("x / 1.234,0 / 3.500", "u.csv")):
        assert_allclose(fit.predict(new), [2468, 7000])


@pytest.mark.parametrize("own", ["x\tz / 1.234\t0.5", "x,z / 1.234,5", "x\tz / 1.234\t1 / 0.5\t1"])
def test_a_file_that_shows_its_own_mark_keeps_it(file, own):
    assert_allclose(lw.fit(file(GERMAN), "y ~ x").predict(file(own, "new.txt"))[0], 2.468)


def test_files_that_disagree_leave_a_third_in_doubt(file):
    file(GERMAN, "d/a.tsv"), file("x\ty / 1.5\t3", "d/b.tsv")
    with pytest.raises(DataError, match=r"line 2 of .*c\.tsv.*'1\.234' may have decimals or thousands"):
        lw.fit(file("x\ty / 1.234\t2468", "d/c.tsv").parent, "y ~ x")


@pytest.mark.parametrize("early", [range(1, 400), range(1001, 1400)])
def test_marks_that_begin_after_the_sample(file, small_pieces, early):
    rows = [f"{x:,}\t{2 * x}".replace(",", ".") for x in (*early, *range(2001, 2400))]
    path = file(" / ".join(["x\ty", *rows, "3.000,5\t6001"]))
    assert_allclose(lw.fit(path, "y ~ x").coef, [0, 2], atol=1e-9)
    with path.open("rb") as stream, pytest.raises(DataError, match=r"line 800 .*'3\.000,5'.*--decimal"):
        lw.fit(stream, "y ~ x")


@pytest.mark.parametrize("parts", [("TFTF", "FF"), ("FF", "TTT")])
def test_a_file_with_one_truth_value(file, parts):
    for name, letters in zip("ab", parts, strict=True):
        path = file(
            " / ".join(["ok,y", *(f"{letter},{3 + 2 * (letter == 'T')}" for letter in letters)]), f"d/{name}.csv"
        )
    fit = lw.fit(path.parent, "y ~ ok")
    assert fit.terms == ["Intercept", "ok[True]"]
    assert_allclose(fit.predict(file("ok / F")), [3])
    assert_allclose(fit.predict({"ok": [1, 0]}), [5, 3])
    assert_allclose(fit.predict({"ok": ["T", "false"]}), [5, 3])


@pytest.mark.parametrize("missing", ["drop", "indicator"])
@pytest.mark.parametrize(
    ("level", "other"), [("none", "low"), ("NA", "EU"), ("-", "+"), ("missing", "low"), ("1.50", "a"), ("T", "C")]
)
def test_a_level_alone_in_a_file_is_that_level(file, saved, level, other, missing):
    rows = pd.DataFrame({"g": [level, level, other, other, other], "x": [1, 2, 1, 2, 3], "y": [11, 12, 1, 2, 3]})
    if level == "1.50":
        rows = pd.concat([rows, rows.tail(2).assign(g="b")])
    whole = file(rows.to_csv(index=False))
    file(rows[:2].to_csv(index=False), "d/a.csv")
    for data in (rows, whole, file(rows[2:].to_csv(index=False), "d/b.csv").parent):
        fit = saved(lw.fit(data, "y ~ g + x", missing=missing))
        assert fit.n == len(rows)
        assert_allclose(fit.predict(file(f"g,x / {level},1", "new.csv")), [11])


def test_a_number_that_means_missing_however_it_is_written(file, saved):
    path = file("x,y / 1,2.0 / 2,4.0 / 3,8.0 / 4,-999.0 / 5,10.0 / 6,-999")
    with pytest.warns(lw.LeastwiseWarning, match="2 of 6 rows"):
        fit = saved(lw.fit(lw.read(path, na_values=-999), "x ~ y"))
    for new in (file("y / -999.00 / 2", "new.csv"), {"y": [-999, 2]}):
        assert np.isnan(fit.predict(new)).tolist() == [True, False]


def days(start, count=6):
    return {"t": [start + timedelta(day) for day in range(count)], "y": [1.0 + 2 * day for day in range(count)]}


@pytest.mark.parametrize("form", [dict, pd.DataFrame, pl.DataFrame, "csv"])
def test_local_times_do_not_meet_times_without_a_zone(file, saved, form):
    rows = days(datetime(2024, 1, 1, tzinfo=ZoneInfo("Asia/Tokyo")))
    fit = saved(lw.fit(file(pd.DataFrame(rows).to_csv(index=False)) if form == "csv" else form(rows), "y ~ t"))
    for new in ({"t": [datetime(2024, 1, 11)]}, {"t": ["2024-01-11 00:00"]}, file("t / 2024-01-11", "new.csv")):
        with pytest.raises(DataError, match="no time zone"):
            fit.predict(new)
    for new in ({"t": ["2024-01-10T15:00:00Z"]}, file("t / 2024-01-11T00:00:00+09:00", "new.csv")):
        assert_allclose(fit.predict(new), [21])


def test_one_file_with_and_without_offsets(file):
    with pytest.raises(DataError, match=r"line 3 .*no time zone"):
        lw.fit(file("t,y / 2024-01-01 10:00+09:00,1 / 2024-01-02 10:00,2 / 2024-01-03 10:00+09:00,4"), "y ~ t")


@pytest.mark.parametrize("start", [date(2024, 1, 1), datetime(2024, 1, 1)])
def test_what_evidently_means_the_same_day(file, saved, start):
    fit = saved(lw.fit(days(start), "y ~ t"))
    for day in (date(2024, 1, 11), datetime(2024, 1, 11), "2024-01-11", "2024-01-11T00:00:00"):
        assert_allclose(fit.predict({"t": [day, None]}), [21, np.nan])
        assert_allclose(fit.predict(file(f"t / {day}")), [21])
    with pytest.raises(DataError, match=r"row 1 .*'soon' is not a date"):
        fit.predict({"t": ["2024-01-11", "soon"]})


def test_the_order_of_day_and_month_is_kept(file, saved):
    first = file("t,y / 13/01/2024,13 / 14/01/2024,14 / 20/01/2024,20", "d/a.csv")
    second = file("t,y / 01/02/2024,32", "d/b.csv")
    fit = saved(lw.fit(first, "y ~ t"))
    for new in (second, {"t": ["01/02/2024"]}, file("t / 02/01/2024 / 01/13/2024")):
        assert_allclose(fit.predict(new)[0], 32)
    assert_allclose(lw.fit(first.parent, "y ~ t").coef, fit.coef)


def test_two_digit_years_stay_in_one_century(file, saved):
    def row(year):
        return f"15/06/{year % 100:02},{(date(year, 6, 15) - date(1970, 1, 1)).days}"

    fit = saved(lw.fit(file(" / ".join(["t,y", *map(row, range(1950, 2003))])), "y ~ t"))
    assert_allclose(fit.coef, [0, 1], atol=1e-8)
    assert_allclose(fit.predict(file("t / 15/06/45")), [(date(1945, 6, 15) - date(1970, 1, 1)).days])
    with pytest.raises(DataError, match="two centuries"):
        lw.fit(file(" / ".join(["t,y", *map(row, range(1925, 2024))])), "y ~ t")


def test_numerals_as_levels_meet_numbers(file, saved):
    path = file("g,y / 01,1 / 01,1 / 02,5 / 02,5")
    assert_allclose(saved(lw.fit(path, "y ~ C(g)")).predict({"g": [2, 1]}), [5, 1])
    assert_allclose(lw.fit(pd.read_csv(path), "y ~ C(g)").predict(path), [1, 1, 5, 5])
    assert_allclose(lw.fit(pd.read_csv(path).astype({"g": "category"}), "y ~ g").predict(path), [1, 1, 5, 5])
    assert lw.fit(path, "y ~ C(g, baseline=2)").terms == ["Intercept", "C(g)[01]"]


def test_versions_and_codes_stay_apart(file, small_pieces):
    file("v,y / 3.1,1 / 3.1,1", "d/a.csv")
    for data in (file("v,y / 3.10,5 / 3.10,5", "d/b.csv").parent, file("v,y / 3.1,1 / 3.10,5 / 3.1,1 / 3.10,5")):
        fit = lw.fit(data, "y ~ C(v)")
        assert fit.terms == ["Intercept", "C(v)[3.10]"]
        assert_allclose(fit.predict(file("v / 3.10", "new.csv")), [5])
    clustered = "v,x,y / 3.1,1,2 / 3.10,2,1 / 3.2,3,5 / 3.1,4,4 / 3.10,5,9 / 3.2,1,1"
    expected = lw.fit(file(clustered.replace("3.", "v")), "y ~ x", cluster="v").std_error
    assert_allclose(lw.fit(file(clustered), "y ~ x", cluster="v").std_error, expected)
    assert len(lw.fit(file("v,y" + " / 3.11,5" * 400 + " / 3.1,1 / 3.10,2"), "y ~ C(v)").terms) == 3
    with pytest.raises(DataError, match=r"line 402 .*'3\.1' has fewer decimals"):
        lw.fit(file("v,y" + " / 3.10,5" * 400 + " / 3.1,1"), "y ~ C(v)")
    file("y / 1 / 1", "h/zip=02134/a.csv")
    hive = file("y / 5 / 5", "h/zip=2134/a.csv").parents[1]
    assert lw.fit(hive, "y ~ C(zip)").terms == ["Intercept", "C(zip)[2134]"]
    assert_allclose(lw.fit(hive, "zip ~ 1").coef, [2134])


@pytest.mark.parametrize("cell", ["1.10", "12E3", "+4477001", "5%", "2024-01-01T09:00:00+09:00", "NA", "007"])
def test_kept_columns_keep_their_text(file, cell):
    fit = lw.fit({"x": [1, 2, 3], "y": [2, 4, 6]}, "y ~ x")
    kept = fit.predictions(file(f"id,x / {cell},1.50 / ,2"), keep=["id", "x"]).collect()
    assert kept.rows() == [(cell, "1.50", pytest.approx(3)), (None, "2", pytest.approx(4))]


def test_a_terminal_is_shown_escapes_as_text(file, capsys, monkeypatch):
    fit = lw.fit({"x": [1, 2, 3], "y": [2, 4, 6]}, "y ~ x")
    output = fit.predictions(file("i\x1bd,x / a\x1b[2Jb,1"), keep=["i\x1bd"])
    output.write(None)
    assert "a\x1b[2Jb" in capsys.readouterr().out
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    output.write(None)
    shown = capsys.readouterr().out
    assert "\x1b" not in shown
    assert r"a\x1b[2Jb" in shown


def test_a_version_1_model_reads_times_in_any_zone():
    header = {"design": {"clusters": [], "columns": {"t": ["datetime", 0.0, [], False]}}}
    upgrade_version_1("moments", header, {})
    assert not any(zones_clash(header["design"]["zones"]["t"], zone) for zone in ("", "Asia/Tokyo"))
