"""Stata, SPSS and SAS files give the fit of the frame that they were written from."""

import sys
from datetime import date, datetime

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import leastwise as lw
from leastwise.sources.files import open_file, statistical
from leastwise.sources.table import Kind

WRITERS = {"dta": pyreadstat.write_dta, "sav": pyreadstat.write_sav, "xpt": pyreadstat.write_xport}
SURVEY = pd.DataFrame(
    np.random.default_rng(0).integers([1, 18, 0], [4, 100, 2], (2500, 3)), columns=["school", "age", "union"]
)
SURVEY["y"] = SURVEY.school**2 + SURVEY.age / 10 + np.random.default_rng(1).normal(size=2500)
LABELS = {"school": {1: "none", 2: "high", 3: "college"}, "age": {99: "99 or more"}, "union": {0: "out", 1: "in"}}


@pytest.fixture(autouse=True)
def short_pieces(monkeypatch):
    monkeypatch.setattr(statistical, "BLOCK_CELLS", 1)


@pytest.fixture(params=["dta", "sav"])
def survey(request, tmp_path):
    WRITERS[request.param](SURVEY, path := tmp_path / f"t.{request.param}", variable_value_labels=LABELS)
    return path


@pytest.mark.parametrize("suffix", WRITERS)
def test_the_fit_of_the_frame(table, same, tmp_path, suffix):
    rows = table.assign(b=table.b.where(table.index % 50 > 0), g=table.g.where(table.index % 70 > 0))
    WRITERS[suffix](rows, path := tmp_path / f"t.{suffix}")
    same(lw.fit(path, "y ~ a + b + g", cluster="firm"), lw.fit(rows, "y ~ a + b + g", cluster="firm"))
    assert lw.fit(lw.read(path, na_values=8), "y ~ firm").n == (table.firm != 8).sum()


@pytest.mark.parametrize("suffix", WRITERS)
def test_dates(tmp_path, columns, suffix):
    WRITERS[suffix](pd.DataFrame({"d": [date(1970, 1, 3)], "t": [datetime(1970, 1, 1, 1)]}), tmp_path / f"t.{suffix}")
    source = open_file(tmp_path / f"t.{suffix}")
    assert [column.kind for column in source.schema.values()] == [Kind.DATE, Kind.DATETIME]
    assert columns(source) == {"d": [2], "t": [3600]}


def test_a_column_is_levels_only_if_every_value_has_a_label(survey):
    fit = lw.fit(survey, "y ~ school + age")
    assert list(fit.terms[1:]) == ["school[high]", "school[college]", "age"]
    np.testing.assert_allclose(fit.coef, lw.fit(SURVEY, "y ~ C(school) + age").coef, rtol=1e-10)


@pytest.mark.parametrize("formula", ["y ~ I(school)", "y ~ as.numeric(school) + I(school > 2)", "union ~ log(school)"])
def test_codes_are_numbers(survey, same, formula):
    same(lw.fit(survey, formula, weights="school"), lw.fit(SURVEY, formula, weights="school"))


def test_rows_are_chosen_by_label_or_code(survey):
    for test in "school == 'high'", "school == 2":
        assert lw.fit(survey, "y ~ age", where=test).n == (SURVEY.school == 2).sum()
    with pytest.raises(lw.FormulaError, match="college"):
        lw.fit(survey, "y ~ age", where="school == 'hihg'")


@pytest.mark.parametrize("term", ["school", "I(school)"])
def test_a_saved_model_predicts_from_labels_or_codes(survey, tmp_path, term):
    lw.fit(survey, f"y ~ {term}").save(tmp_path / "m")
    fit, expected = lw.load(tmp_path / "m"), lw.fit(SURVEY, f"y ~ {'C(school)' if term == 'school' else term}")
    np.testing.assert_allclose(fit.predict(survey), expected.predict(SURVEY))
    for new in [3, 1], ["college", "none"]:
        np.testing.assert_allclose(fit.predict({"school": new}), expected.predict({"school": [3, 1]}))


def test_codes_that_share_a_label_stay_apart(tmp_path):
    pyreadstat.write_sav(SURVEY, tmp_path / "t.sav", variable_value_labels={"school": {1: "a", 2: "b", 3: "b"}})
    assert list(lw.fit(tmp_path / "t.sav", "y ~ school").terms[1:]) == ["school[b (2)]", "school[b (3)]"]


def test_their_own_missing_values(tmp_path, columns):
    pyreadstat.write_sav(pd.DataFrame({"x": [1, 98, 99]}), tmp_path / "t.sav", missing_ranges={"x": [98, 99]})
    pyreadstat.write_dta(
        pd.DataFrame({"x": [1.0, "a", "z"]}), tmp_path / "t.dta", missing_user_values={"x": ["a", "z"]}
    )
    assert columns(open_file(tmp_path / "t.sav")) == columns(open_file(tmp_path / "t.dta")) == {"x": [1, None, None]}


def test_a_cut_file_is_named(survey):
    survey.write_bytes(survey.read_bytes()[:20_000])
    with pytest.raises(lw.DataError, match=survey.name):
        lw.fit(survey, "y ~ age")


def test_without_the_extra(survey, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    with pytest.raises(lw.DataError, match=r"leastwise\[stats\]"):
        lw.read(survey)
