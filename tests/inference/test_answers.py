"""Terms by name, expressions of them, and nested fits."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import leastwise as lw


@pytest.fixture(scope="module")
def work():
    rng, n = np.random.default_rng(8), 300
    frame = pd.DataFrame({"a": rng.normal(size=n), "b": rng.uniform(1, 9, n), "g": rng.choice(["p", "q", "r"], n)})
    frame["k"], frame["firm"], frame["body mass"] = rng.integers(1, 5, n), rng.integers(0, 20, n), rng.normal(size=n)
    frame["y"] = 5 + frame.a - 0.1 * frame.a**2 + 0.1 * frame.b + rng.normal(size=n)
    frame["yes"], frame["count"] = 1 * (frame.a + rng.logistic(size=n) > 0), rng.poisson(np.exp(1 + 0.2 * frame.a))
    return frame


@pytest.mark.parametrize(
    ("spelt", "printed"),
    [
        ("I(a^2)", "I(a**2)"),
        ("I( a ** 2 )", "I(a**2)"),
        ("np.log(b)", "log(b)"),
        ("g[q]:a", "a:g[q]"),
        ("C(g)[T.q] : a", "a:g[q]"),
        ("factor(k)[2]", "C(k)[2]"),
        ("k[2]", "C(k)[2]"),
        ("`body mass`:np.log(b)", "log(b):body mass"),
        ("(Intercept)", "Intercept"),
    ],
)
def test_a_term_is_found_however_it_is_spelt(work, spelt, printed):
    fit = lw.fit(work, "y ~ a*g + I(a^2) + np.log(b)*`body mass` + factor(k)")
    i = [name.replace("`", "") for name in fit.terms].index(printed)
    for found in (fit[spelt], fit.estimate(spelt)):
        assert_allclose([found.estimate, found.std_error, found.p], [fit.coef[i], fit.std_error[i], fit.p[i]])
        assert found.lower == pytest.approx(fit.confidence_interval()[0][i])
    assert fit.test(f"{spelt} = 0").p_value == pytest.approx(fit.p[i])


def test_expressions_agree_with_the_delta_method(work):
    fit = lw.fit(work, "y ~ a + I(a^2)", cluster="firm")
    (_, a, square), found = fit.coef, fit.estimate("-a / (2*I(a^2))", level=0.9)
    gradient = np.array([0, -1 / (2 * square), a / (2 * square**2)])
    assert_allclose([found.estimate, found.std_error**2], [-a / (2 * square), gradient @ fit.covariance() @ gradient])
    assert found.upper == pytest.approx(found.estimate + 1.729132812 * found.std_error)  # t with 19 degrees of freedom
    assert fit.estimate("Intercept + 2*a - 7").p == pytest.approx(fit.test("Intercept + 2*a = 7").p_value)


def test_classes_targets_and_curves_have_their_names(work):
    softmax, both = lw.logistic(work, "g ~ a + I(a^2)"), lw.fit(work, "y + b ~ a")
    assert softmax.estimate("r:I(a^2) - q:I(a^2)").estimate == pytest.approx(softmax.coef[2, 1] - softmax.coef[2, 0])
    assert both["a", "b"].std_error == both.estimate("a", target="b").std_error == both.std_error[1, 1]
    curve = lw.curve_fit(work, "y = c*exp(d*a)", {"c": 1, "d": 0.1})
    assert curve.estimate("log(2)/d").std_error == pytest.approx(np.log(2) * curve["d"].std_error / curve.coef[1] ** 2)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("I(b^2)", "I.b"),
        ("a:b", "a:b"),
        ("g", "whole term"),
        ("a > b", "comparison"),
        ("log(-a)", "finite"),
        ("a - a", "change"),
        ("aa", "aa"),
        ("", "Cannot read"),
    ],
)
def test_a_bad_expression_is_explained(work, text, cause):
    with pytest.raises(lw.LeastwiseError, match=cause):
        lw.fit(work, "y ~ a + b + g").estimate(text)


def test_an_aliased_combination_is_never_a_silent_number(work):
    fit = lw.fit(work.assign(twice=2 * work.a + 3), "y ~ a + b + twice")
    assert np.isnan(fit["twice"].estimate)
    with pytest.raises(lw.OptionError, match="aliased"):
        fit.estimate("a + twice")
    with pytest.warns(lw.LeastwiseWarning, match="arbitrary"):
        fit.estimate("a + b")
    assert fit.estimate("2*b").estimate == 2 * fit.coef[2]


@pytest.mark.parametrize(
    ("small", "large", "dummies"),
    [
        ("a", "a*g + b", "a*g + b"),
        ("a - 1", "a + b", "a + b"),
        ("a + I(a**2)", "poly(a, 3)", "a + I(a**2) + I(a**3)"),
        ("b", "bs(b, df=5)", "bs(b, df=5)"),
        ("a + b", "scale(a) + ns(b, 3)", "a + cr(b, df=3, constraints='center')"),
        ("a + k", "a + C(k)", "a + C(k)"),
        ("a", "a + b | firm", "a + b + C(firm)"),
    ],
)
def test_nested_least_squares_agrees_with_statsmodels(work, small, large, dummies):
    expected = sm.stats.anova_lm(*(smf.ols(f"y ~ {right}", work).fit() for right in (small, dummies)))
    first, second = lw.fit(work, f"y ~ {small}"), lw.fit(work, f"y ~ {large}")
    found = first.anova(second)
    assert found.equals(second.anova(first))
    assert_allclose(found.select("df_residual", "rss", "df", "f", "p").row(1), expected.iloc[1, [0, 1, 2, 4, 5]])


def test_likelihoods_get_their_ratio_and_dispersed_families_an_f(work):
    small, large = (smf.logit(formula, work).fit(disp=0) for formula in ("yes ~ a", "yes ~ a + g"))
    found = lw.logistic(work, "yes ~ a").anova(lw.logistic(work, "yes ~ a + g"))
    assert found.select("test", "df").row(1) == ("likelihood ratio", 2)
    assert found["chi2"][1] == pytest.approx(2 * (large.llf - small.llf))
    gamma = sm.families.Gamma(sm.families.links.Log())
    small, large = (smf.glm(formula, work, family=gamma).fit(tol=1e-13) for formula in ("y ~ a", "y ~ a + b"))
    found = lw.glm(work, "y ~ a", "gamma").anova(lw.glm(work, "y ~ a + b", "gamma"))
    assert found["f"][1] == pytest.approx((small.deviance - large.deviance) / large.scale)


def test_robust_errors_give_a_wald_test(work):
    large = lw.glm(work, "count ~ a*g", "poisson", cluster="firm")
    found = large.anova(lw.glm(work, "count ~ a", "poisson"))
    assert found["test"][1] == "Wald"
    assert found["p"][1] == pytest.approx(large.test("g", "g:a").p_value)
    assert large.anova("marginal")["p"][0] == pytest.approx(large.test("a:g").p_value)
    cubic = lw.fit(work, "y ~ poly(a, 3)", errors="HC3")
    assert cubic.anova(lw.fit(work, "y ~ a + I(a^2)"))["p"][1] == pytest.approx(cubic.p[3])


def test_nested_curves_get_an_f(work):
    line = lw.curve_fit(work, "y = c + d*a", {"c": 1, "d": 1})
    bent = lw.curve_fit(work, "y = c + d*a + e*a^2", {"c": 1, "d": 1, "e": 0})
    assert line.anova(bent)["p"][1] == pytest.approx(lw.fit(work, "y ~ a + I(a^2)").p[2])
    with pytest.raises(lw.OptionError, match="not nested"):
        line.anova(lw.curve_fit(work, "y = c*exp(d*a) + e*b", {"c": 1, "d": 0.1, "e": 0}))


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (lambda rows: lw.fit(rows, "y ~ a + b"), "different rows"),
        (lambda rows: lw.fit(rows[:-1], "y ~ a + b"), "not the same rows"),
        (lambda rows: lw.fit(rows[1:], "y ~ a + b", weights="k"), "not the same rows"),
        (lambda rows: lw.fit(rows[1:], "y ~ b + g"), "not nested"),
        (lambda rows: lw.fit(rows[1:], "y ~ a:b + g"), "not nested"),
        (lambda rows: lw.fit(rows[1:], "y ~ I(a)"), "nothing to test"),
        (lambda rows: lw.fit(rows[1:], "log(y) ~ a + b"), "one target"),
        (lambda rows: lw.ridge(rows[1:], "y ~ a + b", alpha=1), "one kind"),
    ],
)
def test_fits_that_do_not_compare_are_refused(work, other, cause):
    with pytest.raises(lw.OptionError, match=cause):
        lw.fit(work[1:], "y ~ a").anova(other(work))
