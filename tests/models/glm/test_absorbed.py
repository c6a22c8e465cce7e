"""Generalised linear models with fixed effects, against the same models with dummies."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import leastwise as lw


@pytest.fixture(scope="module")
def rows():
    rng, n = np.random.default_rng(0), 600
    frame = pd.DataFrame({"firm": np.arange(n) // 6, "year": np.arange(n) % 6, "town": rng.choice(list("abcd"), n)})
    effect = rng.normal(size=100)[frame.firm]
    frame["x"], frame["w"], frame["g"] = rng.normal(size=n) + effect, rng.uniform(1, 3, n), rng.choice(list("pq"), n)
    frame["cost"] = rng.gamma(3, np.exp(0.4 * frame.x + effect) / 3)
    frame["y"] = rng.poisson(frame.cost * frame.w / 2)
    return frame


@pytest.mark.parametrize("options", [{}, {"errors": "classical", "weights": "w"}, {"errors": "HC3"}], ids=str)
def test_poisson_effects_are_dummies_without_the_groups_of_zeros(rows, options, tmp_path):
    kept = rows[rows.groupby("firm").y.transform("sum") > 0]
    lw.glm(rows, "y ~ x + g + offset(log(w)) | firm + year", "poisson", **options).save(tmp_path / "fit.lw")
    fit = lw.load(tmp_path / "fit.lw")
    dummies = lw.glm(kept, "y ~ x + g + C(firm) + C(year) + offset(log(w))", "poisson", **options)
    assert (fit.n, fit.n_uninformative, fit.df_residual) == (len(kept), 600 - len(kept), dummies.df_residual)
    assert f"{600 - len(kept)} dropped from groups with only zeros" in str(fit)
    assert_allclose([fit.coef, fit.std_error], [dummies.coef[1:3], dummies.std_error[1:3]], rtol=1e-6)
    for name in ("deviance", "null_deviance", "aic", "dispersion"):
        assert getattr(fit, name) == pytest.approx(getattr(dummies, name))
    assert_allclose(fit.predict(kept), dummies.predict(kept), rtol=1e-7)
    assert_allclose(fit.fixed_effects()["estimate"][-5:], dummies.coef[-5:], atol=1e-8)


def test_clustered_errors_match_fixest(rows):
    fit = lw.glm(rows, "y ~ x | firm + year", "poisson", cluster="firm")
    assert_allclose([*fit.coef, *fit.std_error], [0.418637229, 0.05664559529], rtol=1e-6)


def test_a_singleton_may_leave_a_group_of_zeros(rows):
    more = pd.DataFrame({"firm": 999, "year": [0, 1, 77], "y": [0, 0, 5], "x": [1.0, 2.0, 3.0]})
    fit, base = (lw.glm(own, "y ~ x | firm + year", "poisson") for own in (pd.concat([rows, more]), rows))
    assert (fit.n_singletons, fit.n_uninformative) == (1, base.n_uninformative + 2)
    assert_allclose([fit.coef, fit.std_error], [base.coef, base.std_error])


def test_rows_that_a_term_separates_are_dropped(rows):
    marked = rows.assign(ban=1.0 * ((rows.y == 0) & (rows.index % 7 == 0)))
    with pytest.warns(lw.DataWarning, match="Separation"):
        fit = lw.glm(marked, "y ~ x + ban | firm", "poisson")
    rest = lw.glm(marked, "y ~ x | firm", "poisson", where="ban == 0")
    assert (fit.aliased, fit.n) == (["ban"], rest.n)
    assert_allclose([fit.coef[0], fit.std_error[0]], [*rest.coef, *rest.std_error], rtol=1e-6)


@pytest.mark.parametrize(
    ("target", "family", "link"),
    [("(y > 1)", "binomial", "probit"), ("cost", "gamma", None), ("y", "negative-binomial", None)],
)
def test_other_families_need_large_groups(rows, target, family, link):
    with pytest.raises(lw.DataError, match=r"'firm' have 6 observations.*incidental"):
        lw.glm(rows, f"{target} ~ x | firm", family, link)
    fit, dummies = (lw.glm(rows, f"{target} ~ x {own}", family, link) for own in ("| town + year", "+ town + C(year)"))
    assert_allclose(
        [*fit.coef, *fit.std_error, fit.aic], [dummies.coef[1], dummies.std_error[1], dummies.aic], rtol=1e-6
    )


def test_effects_alone_give_the_groups_means(rows):
    fit = lw.glm(rows, "y ~ 1 | town", "poisson")
    assert_allclose(fit.predict(rows), rows.groupby("town").y.transform("mean"))
    assert "town (4 levels)" in str(fit)


def test_huge_flows_converge(rows):
    fit, scaled = (lw.glm(rows, f"I({unit}*cost^3) ~ I(x + 1e6) | firm + year", "poisson") for unit in (1, 1e15))
    assert_allclose([fit.coef, fit.std_error], [scaled.coef, scaled.std_error], rtol=1e-6)


def test_nothing_left_is_an_error(rows):
    with pytest.raises(lw.DataError, match="No row is left"):
        lw.glm(rows, "y ~ x | firm:year", "poisson")


def test_a_short_panel_logit_is_refused_with_the_reason(rows):
    with pytest.raises(lw.DataError, match="incidental"):
        lw.logistic(rows, "g ~ x | firm")
    assert lw.logistic(rows, "g ~ x | town").coef[0] == pytest.approx(lw.logistic(rows, "g ~ x + town").coef[1])


def test_the_square_of_a_timestamp_is_fitted_as_that_of_a_small_number(rows):
    seconds = np.round(30 * rows.x)
    near, far = (lw.glm(rows.assign(t=seconds + zero), "y ~ t + I(t**2) | year", "poisson") for zero in (0, 1.7e9))
    assert_allclose([far.coef[-1], far.std_error[-1]], [near.coef[-1], near.std_error[-1]], rtol=1e-6)


def test_successes_and_failures_take_effects_as_they_take_dummies(rows, tmp_path):
    trials = rows.assign(won=np.minimum(rows.y, 3), lost=rows.firm % 4)
    lw.glm(trials, "cbind(won, lost) ~ x + g | year", "binomial").save(tmp_path / "fit.lw")
    fit, dummies = lw.load(tmp_path / "fit.lw"), lw.glm(trials, "cbind(won, lost) ~ x + g + C(year)", "binomial")
    assert_allclose([fit.coef, fit.std_error], [dummies.coef[1:3], dummies.std_error[1:3]], rtol=1e-6)
    assert_allclose(fit.predict(trials), dummies.predict(trials), rtol=1e-6)
    assert fit.fixed_effects().height == 6
    assert "cbind(won, lost)" in str(fit)


def test_effects_alone_give_each_level_its_mean_and_an_empty_table(rows):
    fit = lw.glm(rows, "y ~ 1 | year", "poisson")
    assert_allclose(np.exp(fit.fixed_effects()["estimate"]), rows.groupby("year").y.mean())
    assert fit.table().height == len(fit.to_dict()["coef"]) == len(fit.std_error) == 0
