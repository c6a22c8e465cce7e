"""Precision weights and counts."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import leastwise as lw

FORMULA = "mass ~ bill + species"
ZEROS = {"x": [1, 2, 3, 4, 5, 6, 7, 8], "y": [3, 5, 4, 8, 9, 40, -9, 70], "w": [1, 2, 1, 3, 1, 0, 0, 0]}
KINDS = [{"errors": kind} for kind in ("classical", "HC0", "HC1", "HC2", "HC3", "Newey-West")]
KINDS += [{"errors": "Newey-West", "lags": 2}, {"cluster": "island"}, {"cluster": ["flipper", "bill"]}]
NUMBERS = ["coef", "std_error", "p", "n", "df_residual", "r2", "r2_adjusted", "f_statistic", "sigma", "aic", "bic"]


def assert_same(ours, theirs):
    for name in NUMBERS:
        assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-8, err_msg=name)


@pytest.mark.parametrize("formula", [FORMULA, "mass ~ bill + depth - 1"])
def test_weights_match_statsmodels(birds, order, formula):
    fit, peer = lw.fit(birds, formula, weights="w"), smf.wls(formula, birds, weights=birds.w).fit()
    at = order(fit, peer)
    assert_allclose(fit.covariance(), peer.cov_params().iloc[at, at], rtol=1e-9)
    assert_allclose([fit.coef, fit.p], [peer.params.iloc[at], peer.pvalues.iloc[at]], rtol=1e-8)
    assert_allclose(
        [fit.r2, fit.r2_adjusted, fit.f_statistic, fit.loglik, fit.sigma**2],
        [peer.rsquared, peer.rsquared_adj, peer.fvalue, peer.llf, peer.scale],
        rtol=1e-10,
    )


def test_zero_weights_delete_rows():
    fit = lw.fit(ZEROS, "y", weights="w")
    assert (fit.terms, fit.n, fit.n_dropped, fit.df_residual) == (["Intercept", "x"], 5, 0, 3)
    assert_allclose(fit.coef, [150 / 103, 158 / 103], rtol=1e-14)
    assert_allclose(fit.std_error, [1.237956085, 0.3670536409], rtol=1e-9)
    assert_allclose(lw.fit(ZEROS, "y", weights="w", errors="HC3").std_error, [0.8151589630, 0.2422546315], rtol=1e-9)


@pytest.mark.parametrize("options", KINDS, ids=str)
def test_a_zero_weight_takes_its_level_cluster_and_gaps_along(birds, options):
    kept = (birds.species != "Adelie") & (birds.k > 0)
    spoilt = birds.assign(w=birds.w * kept, mass=birds.mass.where(birds.k > 0))
    assert_same(lw.fit(spoilt, FORMULA, weights="w", **options), lw.fit(birds[kept], FORMULA, weights="w", **options))


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("options", KINDS, ids=str)
def test_counts_are_repeated_rows(birds, blocks_of, options, weights):
    formula = "log(mass) ~ poly(bill, 2) + sex"
    repeated = lw.fit(birds.loc[birds.index.repeat(birds.k)], formula, weights=weights, **options)
    blocks_of(50)
    fit = lw.fit(birds, formula, weights=weights, counts="k", **options)
    assert_same(fit, repeated)
    assert_allclose(fit.predict(birds, scale="original"), repeated.predict(birds, scale="original"))


@pytest.mark.parametrize("unit", [1e-100, 1e100])
@pytest.mark.parametrize("options", KINDS, ids=str)
def test_the_unit_of_the_weights_does_not_matter(birds, options, unit):
    plain, scaled = (lw.fit(birds, FORMULA, weights=birds.w.to_numpy() * by, **options) for by in (1, unit))
    assert_allclose(np.r_[scaled.std_error, scaled.f_statistic], np.r_[plain.std_error, plain.f_statistic], rtol=1e-9)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": [1, 1, -1, 1, 1, 1, 1, 1]}, "row 2.*negative"),
        ({"weights": [1, 1, np.inf, 1, 1, 1, 1, 1]}, "row 2.*finite"),
        ({"counts": [1, 1, -1, 1, 1, 1, 1, 1]}, "row 2.*negative"),
        ({"counts": [1, 1, 0.5, 1, 1, 1, 1, 1]}, "whole numbers"),
        ({"weights": [0] * 8}, "zero"),
        ({"weights": [1, 2]}, "weights"),
        ({"weights": list("abcdefgh")}, "text|numbers"),
        ({"weights": "weight"}, "weight"),
    ],
)
def test_bad_weights(options, message):
    with pytest.raises(lw.LeastwiseError, match=message):
        lw.fit(ZEROS, "y ~ x", **options)


def test_counts_past_64_bits_are_refused():
    x = np.arange(10_000_000, dtype=np.float32)
    with pytest.raises(lw.LeastwiseError, match=r"counts total 1e\+19"):
        lw.fit(x, x % 7, counts=np.broadcast_to(1e12, len(x)))
