"""offset() in a formula for least squares."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import leastwise as lw


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    x, z, t, noise = rng.uniform(1, 2, (4, 60))
    return pl.DataFrame({"x": x, "z": z, "t": t, "g": ["a", "b", "c"] * 20, "y": 2 * x + z + np.log(t) + noise})


@pytest.mark.parametrize("terms", ["x", "x + g", "x + z"])
def test_an_offset_is_taken_from_the_target_and_added_to_predictions(rows, terms, tmp_path):
    lw.fit(rows, f"y ~ offset(z) + {terms} + offset(log(t))", errors="HC1").save(tmp_path / "fit.lw")
    fit, plain = lw.load(tmp_path / "fit.lw"), lw.fit(rows, f"I(y - z - log(t)) ~ {terms}", errors="HC1")
    offset = (rows["z"] + rows["t"].log()).to_numpy()
    assert fit.formula == f"y ~ {terms} + offset(z) + offset(log(t))"
    assert_allclose([fit.coef, fit.std_error], [plain.coef, plain.std_error])
    assert_allclose(fit.residuals(rows), plain.residuals(rows))
    assert_allclose(fit.predict(rows.drop("y")), plain.predict(rows) + offset)
    assert_allclose(fit.predict(rows, "prediction"), plain.predict(rows, "prediction").to_numpy() + offset[:, None])


def test_a_missing_offset_drops_its_row_and_an_infinite_one_is_named(rows):
    holed = rows.with_columns(t=rows["t"].clone().scatter(3, None))
    fit = lw.fit(holed, "y ~ x + offset(log(t))")
    assert (fit.n, fit.to_dict()["dropped_by"]) == (59, {"log(t)": 1})
    assert np.isnan(fit.predict(holed)).nonzero()[0].tolist() == [3]
    with pytest.raises(lw.DataError, match=r"log\(t\) is -inf in row"):
        lw.fit(holed.fill_null(0), "y ~ x + offset(log(t))")


@pytest.mark.parametrize("formula", ["y ~ offset(g)", "y ~ x - offset(z)", "y ~ x:offset(z)", "y ~ offset(x, z)"])
def test_a_misplaced_offset_is_refused(rows, formula):
    with pytest.raises(lw.FormulaError, match="offset"):
        lw.fit(rows, formula)


def test_other_estimators_do_not_ignore_it(rows):
    for estimator, data in ((lw.ridge, rows), (lw.knn, rows), (lw.moments, rows), (lw.fit, lw.moments(rows))):
        with pytest.raises(lw.FormulaError, match="offset"):
            estimator(data, "y ~ x + offset(z)")
