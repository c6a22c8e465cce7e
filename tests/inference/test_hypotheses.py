"""Wald tests, the analysis of variance, variance inflation, and fits side by side."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from statsmodels.stats.anova import anova_lm
from statsmodels.stats.outliers_influence import variance_inflation_factor

import leastwise as lw

FORMULA = "mass ~ species + bill + depth"  # in the order that statsmodels gives the terms


@pytest.fixture(scope="module")
def fit(birds):
    return lw.fit(birds, FORMULA)


@pytest.mark.parametrize("errors", ["classical", "HC3"])
@pytest.mark.parametrize(
    ("text", "matrix", "value"),
    [
        ("bill", [[0, 0, 0, 1, 0]], [0]),
        ("bill = depth", [[0, 0, 0, 1, -1]], [0]),
        ("2*(bill - 5) == depth/4 + 1e1", [[0, 0, 0, 2, -0.25]], [20]),
        ("species", [[0, 1, 0, 0, 0], [0, 0, 1, 0, 0]], [0, 0]),
        ("species[Gentoo] - `species[Chinstrap]` = 2000", [[0, -1, 1, 0, 0]], [2000]),
        ("bill = depth = 100", [[0, 0, 0, 1, 0], [0, 0, 0, 0, 1]], [100, 100]),
        ("Intercept = -2000, bill = 50", [[1, 0, 0, 0, 0], [0, 0, 0, 1, 0]], [-2000, 50]),
    ],
)
def test_wald_matches_statsmodels(birds, text, matrix, value, errors):
    fit = lw.fit(birds, FORMULA, errors=errors)
    peer = smf.ols(FORMULA, birds).fit(cov_type=errors.replace("classical", "nonrobust")).f_test((matrix, value))
    for found in (fit.test(text), fit.test([text]), fit.test(matrix, value=value)):
        assert_allclose([found.f_statistic, found.p_value], [peer.fvalue, peer.pvalue], rtol=1e-7)
        assert (found.df, found.df_residual) == (peer.df_num, peer.df_denom)


@pytest.mark.parametrize("name", ["unit price", "2024", "a-b", "a,b", "x=1", "term_0", "é", "pi"])
def test_awkward_names(birds, name):
    fit = lw.fit({name: birds.bill, "a": birds.depth, "y": birds.mass}, "y")
    assert fit.test(f"`{name}` = 0").f_statistic == pytest.approx(fit.t[1] ** 2)


@pytest.mark.parametrize("term", ["I(bill**2)", "log(depth)", "sex[male]:bill", "poly(year, 2)[2]"])
def test_terms_as_they_are_printed(birds, term):
    fit = lw.fit(birds, "mass ~ sex*bill + I(bill**2) + log(depth) + poly(year, 2)")
    assert fit.test(term).f_statistic == pytest.approx(fit.t[fit.terms.index(term)] ** 2)


@pytest.mark.parametrize(
    ("hypothesis", "message"),
    [
        ("bil = 0", "'bill'"),
        ("term_1 = 0", "Cannot read"),
        ("bill * depth = 1", "not linear"),
        ("abs(bill) = 1", "not linear"),
        ("bill = 1, bill = 2", "contradict"),
        ("1 = 1", "nothing"),
        ("species = 1", "whole term"),
        ("bill > 0", "inequality"),
        ("bill >= 0", "inequality"),
        ("bill != 0", "inequality"),
        ("", "Cannot read"),
        ([], "restrict nothing"),
        ([[1, 0]], "5 columns"),
        (None, "5 columns"),
    ],
)
def test_bad_hypotheses(fit, hypothesis, message):
    with pytest.raises(lw.LeastwiseError, match=message):
        fit.test(hypothesis)


def test_an_aliased_term_cannot_be_tested(birds):
    with pytest.raises(lw.LeastwiseError, match="aliased"):
        lw.fit(birds.assign(twice=2 * birds.bill), "mass ~ bill + twice").test("twice = 1")


def nested(frame, terms, constant="1"):
    """The drop in RSS and in freedom as each term joins, and what is left."""
    fits = [
        smf.wls(" + ".join([f"y ~ {constant}", *terms[:i]]), frame, weights=frame.w) for i in range(1, 1 + len(terms))
    ]
    start = frame.y - np.average(frame.y, weights=frame.w) * (constant == "1")
    rss = [frame.w @ start**2, *(model.fit(method="qr").ssr for model in fits), 0]
    return -np.diff(rss)


@pytest.mark.parametrize(
    ("terms", "constant"), [(["x", "kind", "x:kind"], "1"), (["x", "firm", "z"], "1"), (["x", "firm"], "0")]
)
def test_sequential_anova_is_the_drop_in_rss(panel, terms, constant):
    table = lw.fit(panel, " + ".join([f"y ~ {constant}", *terms]), weights="w").anova()
    assert table["term"].to_list() == [*terms, "Residuals"]
    assert table["df"].sum() == len(panel) - int(constant)
    assert_allclose(table["sum_sq"], nested(panel, terms, constant), rtol=1e-8)


def test_anova_matches_statsmodels(birds, fit):
    peer = smf.ols(FORMULA, birds).fit()
    assert_allclose(fit.anova().drop("term").to_numpy(), anova_lm(peer), rtol=1e-8)
    for errors, robust in (("classical", None), ("HC3", "hc3")):
        ours = lw.fit(birds, FORMULA, errors=errors).anova("marginal")
        assert_allclose(ours.drop("term").to_numpy(), anova_lm(peer, typ=2, robust=robust).iloc[:-1, 1:], rtol=1e-7)


@pytest.mark.parametrize("errors", ["classical", "HC1"])
def test_a_joint_test_of_an_absorbed_factor(panel, errors):
    fit = lw.fit(panel, "y ~ x + firm", errors=errors)
    peer = smf.ols("y ~ x + firm", panel).fit("qr", cov_type=errors.replace("classical", "nonrobust"))
    assert fit.test("firm").f_statistic == pytest.approx(peer.f_test(np.eye(511)[1:-1]).fvalue, rel=1e-7)
    assert fit.f_statistic == pytest.approx(peer.fvalue, rel=1e-7)


def test_vif(birds, fit, panel):
    design = smf.ols(FORMULA, birds).exog
    assert_allclose(fit.vif()["vif"], [variance_inflation_factor(design, j) for j in range(1, 5)], rtol=1e-9)
    within = panel.x - panel.groupby("firm").x.transform("mean")
    assert lw.fit(panel, "y ~ x + firm").vif()["vif"][0] == pytest.approx(panel.x.var() / within.var())


def test_side_by_side(birds, fit):
    table = lw.side_by_side({"a_1 & b": lw.fit(birds[:200], "mass ~ bill", errors="HC1"), "c|d": fit})
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in table.markdown().splitlines()]
    at = next(i for i, row in enumerate(rows) if row[0] == "depth")
    assert rows[at][1] == ""
    assert float(rows[at][2]) == pytest.approx(fit.coef[4], rel=1e-3)
    assert float(rows[at + 1][2].strip("()")) == pytest.approx(fit.std_error[4], rel=1e-3)
    assert ["errors", "HC1", "classical"] in rows
    assert r"c\|d" in table.markdown()
    assert r"a\_1 \& b" in table.latex()
    assert "different rows" in str(table)


@pytest.mark.parametrize("fits", [(), ([],), ("model.lw",), (3,)])
def test_side_by_side_wants_fits(fits):
    with pytest.raises(lw.LeastwiseError, match="fits"):
        lw.side_by_side(*fits)


def test_side_by_side_aligns_an_interaction_written_both_ways(birds):
    table = lw.side_by_side(lw.fit(birds, "mass ~ bill * sex"), lw.fit(birds, "mass ~ sex * bill"))
    ((_, first, second),) = (line.split() for line in str(table).splitlines() if ":" in line)
    assert first == second


def test_side_by_side_keeps_different_columns_apart(birds):
    rights = ("poly(bill, 2)", "poly(bill, 2, raw=True)", "bill")
    table = lw.side_by_side([lw.fit(birds, f"mass ~ {right}") for right in rights])
    assert sum("bill" in line for line in str(table).splitlines()) == 5
