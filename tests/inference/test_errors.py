"""Robust, autocorrelated and clustered standard errors."""

from fractions import Fraction

import exact
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import leastwise as lw

HC = ["HC0", "HC1", "HC2", "HC3"]
OPTIONS = [{"errors": kind} for kind in HC] + [{"errors": "Newey-West", "lags": lags} for lags in (0, 3, 120)]


def peer_covariance(peer, frame, errors=None, lags=None, cluster=None):
    if cluster:
        groups = np.column_stack([pd.factorize(frame[name])[0] for name in cluster]).squeeze()
        return peer.get_robustcov_results("cluster", groups=groups, use_t=True)
    if lags is not None:
        return peer.get_robustcov_results("HAC", maxlags=lags, use_correction=False, use_t=True)
    return peer.get_robustcov_results(errors, use_t=True)


def assert_matches(fit, peer, at):
    wanted = peer.cov_params()[np.ix_(at, at)]
    sizes = np.outer(peer.bse[at], peer.bse[at])
    assert_allclose(fit.covariance() / sizes, wanted / sizes, atol=1e-8)
    assert_allclose(fit.std_error, peer.bse[at], rtol=1e-8)


@pytest.mark.parametrize("rows", [1000, 17])
@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("options", [*OPTIONS, {"cluster": ["flipper"]}, {"cluster": ["flipper", "depth"]}], ids=str)
def test_penguins_match_statsmodels(birds, order, blocks_of, options, weights, rows):
    blocks_of(rows)
    formula = "mass ~ sex * bill + species"
    fit = lw.fit(birds, formula, weights=weights, **options)
    plain = smf.wls(formula, birds, weights=birds.w if weights else 1.0).fit()
    peer = peer_covariance(plain, birds, **options)
    at = order(fit, peer)
    assert_matches(fit, peer, at)
    assert_allclose(fit.p, peer.pvalues[at], rtol=1e-6)
    assert_allclose(np.transpose(fit.confidence_interval(0.9)), peer.conf_int(0.1)[at], rtol=1e-7)
    assert_allclose([fit.f_statistic, fit.f_p_value], [peer.fvalue, peer.f_pvalue], rtol=1e-6)


@pytest.fixture(scope="module")
def panel_peer(panel):
    return smf.wls("y ~ x + firm + kind", panel, weights=panel.w).fit()


@pytest.mark.parametrize("options", [*OPTIONS[1:], {"cluster": ["town"]}], ids=str)
def test_an_absorbed_factor(panel, panel_peer, order, blocks_of, options):
    blocks_of(400)
    fit = lw.fit(panel, "y ~ x + firm + kind", weights="w", **options)
    assert len(fit.solution.whitener.absorbed) > 500
    assert_matches(fit, peer_covariance(panel_peer, panel, **options), order(fit, panel_peer))


@pytest.mark.filterwarnings("ignore:The standard error of", "ignore:invalid value")
@pytest.mark.parametrize("cluster", [["firm"], ["firm", "day"], ["town", "day"]])
def test_fixed_effects_with_clusters(panel, panel_peer, order, blocks_of, cluster):
    blocks_of(400)
    fit = lw.fit(panel, "y ~ x + firm + kind", weights="w", cluster=cluster)
    peer = peer_covariance(panel_peer, panel, cluster=cluster)
    assert_allclose(fit.std_error, peer.bse[order(fit, peer)], rtol=1e-6)


def test_flights_with_gaps_and_thousands_of_clusters(flights, order):
    formula, some = "arr_delay ~ dep_delay + distance + origin", flights[:100_000]
    complete = some.dropna(subset=["arr_delay", "dep_delay", "tailnum"])
    fit = lw.fit(some, formula, cluster="tailnum")
    peer = peer_covariance(smf.ols(formula, complete).fit(), complete, cluster=["tailnum"])
    assert_matches(fit, peer, order(fit, peer))
    assert fit.df_tests == complete.tailnum.nunique() - 1


@pytest.mark.parametrize("noise", [1, 1e-6])
def test_hc3_with_a_large_offset_is_exact(noise):
    random = np.random.default_rng(2)
    X = np.c_[1.76e9 + 10 * np.arange(40), random.normal(size=40) * 1e-7]
    y = 1e6 + X[:, 0] / 7 + noise * random.normal(size=40)
    truth, rows = exact.least_squares(X, y), np.vectorize(Fraction)(np.c_[np.ones(40), X])
    pulls = rows @ np.array(truth.inverse)
    misses = (np.vectorize(Fraction)(y) - rows @ np.array(truth.coef)) / (1 - (pulls * rows).sum(axis=1))
    wanted = [exact.sqrt(value) for value in ((pulls * misses[:, None]) ** 2).sum(axis=0)]
    assert exact.correct_digits(lw.fit(X, y, errors="HC3").std_error, wanted) > 10


def test_clusters_and_a_missing_value():
    rows = {"g": list("ppqqrrss"), "x": [1, 2, 3, 4, 5, 6, 7, 8], "y": [3, 5, None, 8, 9, 10, 15, 13]}
    with pytest.warns(lw.LeastwiseWarning, match="1 of 8 rows"):
        fit = lw.fit(rows, "y", cluster="g")
    assert_allclose([fit.coef, fit.std_error], [[1.58695652174, 1.57246376812], [0.07706160693, 0.07086875343]], 1e-9)
    assert fit.df_tests == 3


def test_leverage_of_one():
    rows = {"x": [1, 2, 3, 4, 5, 6], "solo": [0, 0, 0, 0, 0, 1], "y": [3, 5, 4, 8, 9, 20]}
    with pytest.warns(lw.LeastwiseWarning, match="'solo' is undefined"):
        fit = lw.fit(rows, "y", errors="HC3")
    assert_allclose(fit.std_error, [0.81394103, 0.2, np.nan], rtol=1e-8)
    assert np.isnan(fit.test("solo").p_value)
    assert fit.test("x").f_statistic == pytest.approx((1.5 / 0.2) ** 2)
    assert np.isnan(fit.predict(rows, "confidence")["lower"].to_numpy()).tolist() == [False] * 5 + [True]


def test_a_variance_of_zero_is_not_evidence(birds):
    with pytest.warns(lw.LeastwiseWarning, match="one cluster"):
        fit = lw.fit(birds, "mass ~ species", cluster="species")
    assert np.isnan([*fit.p, fit.f_statistic]).all()


def test_more_terms_than_clusters_have_no_joint_test(birds):
    assert np.isnan(lw.fit(birds, "mass ~ bill + depth + flipper", cluster="island").f_statistic)


@pytest.mark.parametrize("options", [OPTIONS[3], OPTIONS[5], {"cluster": ["flipper", "depth"]}], ids=str)
def test_several_targets_and_an_aliased_column(birds, options):
    both = lw.fit(birds, "mass + log(depth) ~ bill + I(2*bill) + sex", **options)
    for errors, target in zip(both.std_error.T, both.targets, strict=True):
        alone = lw.fit(birds, f"{target} ~ bill + sex", **options)
        assert_allclose(errors, np.insert(alone.std_error, 2, np.nan), rtol=1e-9)


def test_clusters_as_arrays(birds):
    named = lw.fit(birds, "mass ~ bill", cluster=["flipper", "island"])
    given = lw.fit(birds.bill.to_numpy(), birds.mass, cluster=[birds.flipper.to_numpy(), birds.island.tolist()])
    assert_allclose(given.std_error, named.std_error, rtol=1e-12)


def test_default_lags(birds):
    assert lw.fit(birds, "mass ~ bill", errors="newey-west").errors == "Newey-West, 5 lags"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"errors": "HC4"}, "HC3"),
        ({"errors": "HC3", "cluster": "island"}, "one or the other"),
        ({"lags": 2}, "Newey-West"),
        ({"errors": "Newey-West", "lags": -1}, "whole number"),
        ({"errors": "Newey-West", "lags": 10_001}, "10,000"),
        ({"errors": "Newey-West", "lags": 333}, "333 rows"),
        ({"cluster": ["island", "sex", "year"]}, "two"),
        ({"cluster": np.ones(333)}, "at least two clusters"),
    ],
)
def test_bad_options(birds, options, message):
    with pytest.raises(lw.LeastwiseError, match=message):
        lw.fit(birds, "mass ~ bill", **options)
