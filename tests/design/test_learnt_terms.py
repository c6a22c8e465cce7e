"""scale(), center(), ns() and %in%."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import leastwise as lw
from leastwise.dataset.prepare import prepare

pytestmark = pytest.mark.filterwarnings("ignore::leastwise.LeastwiseWarning")

# From lm() in R, with splines::ns.
R = {
    "y ~ ns(x, df=4)": [7.2892580972, -3.0762252557, -11.09502805, 0.05858455077, -3.0253000818],
    "y ~ ns(x, 7)": [
        7.3638809157,
        2.8255555808,
        -0.86913693115,
        -4.243422005,
        -9.1860328791,
        -5.3686592597,
        -0.57934592719,
        -2.9032093997,
    ],
    "y ~ ns(x)": [9.7464972197, -11.857954728],
    "y ~ ns(x, 2):z": [6.3801538557, -0.40105215102, -0.63762061512],
    "y ~ ns(x, knots=c(8, 12), Boundary.knots=c(4, 20))": [8.7621171048, -10.053216157, -4.3398594737, -8.5277560587],
    "y ~ ns(x, df=3, Boundary.knots=c(4, 20))": [8.6611265997, -10.753002886, -5.01978389, -8.7351040119],
    "y ~ ns(pmax(z, 6), 3)": [4.514120216, 2.722858351, 1.4646890014, 1.6381794959],
    "scale(y) ~ scale(x)*scale(log(z))": [0.031035421736, -0.6836767864, 0.27924945018, 0.012972558239],
    "y ~ scale(x, scale=FALSE) + scale(z, center=FALSE)": [2.8082852697, -0.4359546052, 2.7926330354],
    "y ~ scale(x, 3) + scale(z, TRUE, 2)": [9.6659347684, -5.339195842, 0.79894102464],
    "y ~ I(scale(x)^2) + scale(scale(z)^3)": [4.6470344354, 0.6459559317, 0.56367009792],
    "y ~ ns(scale(z), 2)": [3.9341171492, 2.6883208684, 2.0951916366],
    "y ~ I(g %in% c('a', 'c')) + I(z %in% c(1, 4:6))": [5.1503185667, 0.62847991991, -0.83882818508],
}
R_PREDICTIONS = [1.4037457225, 8.9744046445, 26.468861664]
NEW = {"x": [-5, 9, 40], "z": [2, 30, 5], "g": ["a", "b", "c"]}


@pytest.fixture
def rows():
    i = np.arange(1, 41)
    x, z = i * 7 % 23 + i / 10, i * 5 % 11 + 1
    y, g = np.sin(x / 4) * 5 + z / 3 + i * 3 % 7, ["abcd"[k % 4] for k in i]
    x[2], g[5] = np.nan, None
    return pl.DataFrame({"x": x, "z": z, "g": g, "y": y}, nan_to_null=True)


@pytest.mark.parametrize("formula", R)
def test_coefficients_are_those_of_r_and_survive_saving(rows, formula, tmp_path):
    fit = lw.fit(rows, formula)
    assert_allclose(fit.coef, R[formula], rtol=1e-8, atol=1e-12)
    fit.save(tmp_path / "fit.lw")
    again = lw.load(tmp_path / "fit.lw")
    assert again.terms == fit.terms
    assert_allclose(again.predict(rows[10:13]), fit.predict(rows)[10:13], rtol=1e-12)


def test_a_natural_spline_goes_straight_on(rows):
    assert_allclose(lw.fit(rows, "y ~ ns(x, df=4)").predict(NEW), R_PREDICTIONS, rtol=1e-9)


@pytest.mark.parametrize("estimator", [lw.fit, lw.ridge, lw.glm])
def test_new_rows_get_the_training_numbers(rows, estimator):
    mean, spread = rows["x"].mean(), rows["x"].std()
    written = estimator(rows, f"y ~ I(((x - {mean})/{spread})^2) + I(z - {rows['z'].mean()}):g")
    assert_allclose(estimator(rows, "y ~ I(scale(x)^2) + center(z):g").predict(NEW), written.predict(NEW), rtol=1e-8)


def test_files_counts_and_where_agree_with_the_rows_that_they_stand_for(rows, tmp_path):
    formula = "scale(y) ~ scale(x) + ns(z, 2) + offset(center(z)/9)"
    for k, part in enumerate(rows.iter_slices(15)):
        part.write_csv(tmp_path / f"{k}.csv")
    repeated = rows[np.repeat(np.arange(40), rows["z"])].filter(pl.col("g").is_in(["a", "b"]))
    fit = lw.fit(tmp_path / "*.csv", formula, counts="z", where="g %in% c('a', 'b')")
    assert_allclose(fit.coef, lw.fit(repeated, formula).coef, rtol=1e-10)


def test_scaling_keeps_its_digits_under_an_offset(rows):
    far = rows.with_columns(pl.col("z") + 10**12)
    assert_allclose(lw.fit(far, "y ~ scale(z)").coef[1], lw.fit(rows, "y ~ scale(z)").coef[1], rtol=1e-12)


def test_scaling_with_fixed_effects_instruments_and_gaps(rows):
    for scaled, plain in (("y ~ scale(x) | g", "y ~ x | g"), ("y ~ 1 | scale(x) ~ scale(z)", "y ~ 1 | x ~ z")):
        assert lw.fit(rows, scaled).coef[-1] == pytest.approx(lw.fit(rows, plain).coef[-1] * rows["x"].std())
    filled, plain = (lw.fit(rows, text, missing="indicator") for text in ("scale(y) ~ scale(x)", "y ~ x"))
    assert_allclose(filled.statistic[1:], plain.statistic[1:])


LEARNING = ["y ~ scale(x)", "center(y) ~ x", "y ~ I(scale(x)^2)", "y ~ ns(x, 3)", "y ~ poly(center(x), 2, raw=True)"]


@pytest.mark.parametrize("formula", [*LEARNING, "y ~ x + offset(scale(z))", "y ~ C(scale(z) > 0)"])
def test_a_window_learns_nothing_from_later_rows(rows, formula):
    assert len(prepare(rows, formula, offsets="subtracted").design.lacking) == 1
    with pytest.raises(lw.LeastwiseError, match=r"later rows|offset\(\) is for"):
        lw.rolling(rows, formula, window=10)


def test_a_window_takes_what_is_written_out_and_groups_share_a_scaling(rows):
    formula = "y ~ scale(z, 5, 2)"
    assert_allclose(lw.rolling(rows, formula, window=10).coef[-1], lw.fit(rows[-10:], formula).coef)
    own = lw.fit(rows, "y ~ z", where="g == 'a'").coef[1]
    assert lw.fit_by(rows, "y ~ scale(z)", by="g")["a"].coef[1] == pytest.approx(own * rows["z"].std())


@pytest.mark.parametrize("formula", LEARNING)
def test_streams_and_moments_refuse_to_learn(rows, formula):
    stream = rows.iter_slices(10)
    with pytest.raises(lw.LeastwiseError, match=r"without .*=.* needs a second pass"):
        lw.fit(stream, formula)
    with pytest.raises(lw.LeastwiseError, match="moments hold no rows"):
        lw.fit(lw.moments(rows), formula)
    with pytest.raises(lw.LeastwiseError, match="could not merge"):
        lw.moments(rows, formula)


def test_streams_and_moments_take_what_is_written_out(rows):
    formula = "y ~ scale(z, center=-3, scale=2) + ns(x, knots=9, Boundary.knots=c(4, 20)) + g %in% c('a', 'd')"
    merged = lw.moments(rows[:20], formula) + lw.moments(rows[20:], formula)
    for source in (rows.iter_slices(10), merged):
        assert_allclose(lw.fit(source, formula).coef, lw.fit(rows, formula).coef, rtol=1e-10)


@pytest.mark.parametrize(
    ("test", "n"),
    [
        ("g %in% c('a', 'c')", 19),
        ("!(g %in% 'a')", 30),
        ("g %in% c('a', NA)", 11),
        ("z %% 2 %in% 0 & z %in% -1:4", 7),
        ("x %in% c(NA, 7.1)", 2),
    ],
)
def test_where_takes_a_set(rows, test, n):
    assert lw.fit(rows, "y ~ 1", where=test).n == n


def test_a_set_of_dates_and_a_set_in_a_curve(rows):
    dated = rows.with_columns(day=pl.col("z").cast(pl.Date))
    assert lw.fit(dated, "y ~ 1", where="day %in% c('1970-01-02', '1970-01-03')").n == (rows["z"] <= 2).sum()
    curve = lw.curve_fit(rows, "y = a + b*(g %in% c('a', 'c'))", start={"a": 1, "b": 1})
    assert_allclose(curve.coef, lw.fit(rows, "y ~ g %in% c('a', 'c')").coef, rtol=1e-6)


@pytest.mark.parametrize(
    ("right", "message"),
    [
        ("scale(g)", "holds text"),
        ("scale(0*z)", "two distinct values"),
        ("I(x*scale(2))", "reads no column"),
        ("scale(x, scale=0)", "positive number"),
        ("scale(x, center=z)", "TRUE, FALSE or a number"),
        ("ns(x, df=0)", "a df of one"),
        ("ns(x, degree=2)", "unknown"),
        ("log(ns(x, 2))", "whole term"),
        ("g %in% c(a, b)", "text in quotes"),
        ("z %in% c('a')", "text with a number"),
        ("z %in% 1:1e9", "10,000"),
        ("z %in% 0.5:3", "whole numbers"),
        ("scael(x)", r"Did you mean scale\(\)"),
        ("Log(x)", r"Did you mean log\(\)"),
        ("sqr(x)", r"Did you mean sqrt\(\)"),
        *[(f"{name}(x)", "Compute it as a column") for name in ("lag", "rank", "cumsum", "diff", "expit", "year")],
    ],
)
def test_mistakes_are_named(rows, right, message):
    with pytest.raises(lw.LeastwiseError, match=message):
        lw.fit(rows, f"y ~ {right}")


def test_a_curve_learns_a_scaling(rows):
    curve = lw.curve_fit(rows, "y = a + b*scale(x)", start={"a": 1, "b": 1})
    assert_allclose(curve.predict(NEW), lw.fit(rows, "y ~ x").predict(NEW), rtol=1e-6)


def test_where_learns_nothing(rows):
    with pytest.raises(lw.LeastwiseError, match="write in the numbers"):
        lw.fit(rows, "y ~ x", where="abs(scale(x)) < 2")
