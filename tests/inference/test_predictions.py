"""Intervals, residuals, logarithmic targets, and new rows that differ from the old."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import leastwise as lw


@pytest.mark.parametrize("errors", ["classical", "HC1"])
@pytest.mark.parametrize("right", ["x * kind", "x + firm"])
def test_intervals_match_statsmodels(panel, blocks_of, right, errors):
    fit, new = lw.fit(panel, f"y ~ {right}", weights="w", errors=errors), panel[:200].assign(x=panel.x[:200] + 3)
    model = smf.wls(f"y ~ {right}", panel, weights=panel.w)
    peer = model.fit("qr", cov_type=errors.replace("classical", "nonrobust"), use_t=True)
    wanted = peer.get_prediction(new, weights=new.w).summary_frame(0.2).to_numpy()
    blocks_of(64)
    assert_allclose(fit.predict(new, "confidence", 0.8), wanted[:, [0, 2, 3]], atol=1e-8)
    for weights in ("w", new.w.to_numpy()):
        assert_allclose(fit.predict(new, "prediction", 0.8, weights=weights), wanted[:, [0, 4, 5]], atol=1e-8)
    with pytest.warns(lw.LeastwiseWarning, match="weight 1"):
        fit.predict(new, "prediction")


def test_residuals_and_fitted_values_keep_their_rows(birds):
    gappy = birds.assign(bill=birds.bill.where(birds.index != 3), mass=birds.mass.where(birds.index != 7))
    fit, peer = lw.fit(gappy, "mass ~ bill + sex"), smf.ols("mass ~ bill + sex", gappy).fit()
    assert_allclose(fit.residuals(gappy), peer.resid.reindex(gappy.index), atol=1e-8)
    assert_allclose(fit.fitted(gappy), peer.predict(gappy), rtol=1e-11)


def test_residuals_of_arrays(birds):
    X, y = birds[["bill", "depth"]].to_numpy(), birds.mass.to_numpy()
    fit = lw.fit(X, y)
    assert_allclose(fit.residuals(X, y), smf.ols("mass ~ bill + depth", birds).fit().resid, atol=1e-8)
    with pytest.raises(lw.LeastwiseError):
        fit.residuals(X)


@pytest.mark.parametrize(
    ("name", "undo"), [("log", np.exp), ("log2", np.exp2), ("log10", lambda x: 10**x), ("log1p", np.exp)]
)
def test_smearing(birds, name, undo):
    fit = lw.fit(birds, f"{name}(depth) ~ bill + sex")
    peer, offset = smf.ols(f"np.{name}(depth) ~ bill + sex", birds).fit(), name == "log1p"
    assert next(iter(fit.predictions(birds))).columns == [f"predicted_{name}(depth)"]
    assert next(iter(fit.predictions(birds, scale="original"))).columns == ["predicted_depth"]
    assert_allclose(fit.predict(birds), peer.fittedvalues)
    assert_allclose(fit.predict(birds, scale="original"), undo(peer.fittedvalues) * undo(peer.resid).mean() - offset)
    limits = fit.predict(birds, "prediction", scale="original").drop("prediction")
    assert_allclose(limits, undo(peer.get_prediction().conf_int(obs=True)) - offset)


def test_a_new_level_is_never_the_baseline():
    fit = lw.fit({"g": list("aabbcc"), "x": [1, 2, 3, 4, 5, 6], "y": [3, 5, 14, 18, 29, 30]}, "y")
    new = {"g": ["a", "zz"], "x": [2, 2]}
    with pytest.warns(lw.LeastwiseWarning, match="zz"):
        assert_allclose(fit.predict(new), [31 / 6, np.nan])
    with pytest.warns(lw.LeastwiseWarning, match="zz"):
        assert np.isnan(fit.predict(new, "prediction").row(1)).all()


def test_columns_in_another_order():
    fit = lw.fit({"a": [1, 2, 3, 4, 5], "b": [10, 40, 20, 50, 30], "y": [33, 125, 67, 159, 101]}, "y")
    assert_allclose(fit.predict({"b": [60, 10], "a": [6, 1]}), [193, 33])
    assert_allclose(fit.predict({"B": [60], "A": [6]}), [193])


def test_polynomials_keep_their_basis(birds):
    fit = lw.fit(birds, "mass ~ poly(bill, 3)")
    new = np.array([30.0, 45, 62])
    assert_allclose(fit.predict({"bill": new}), np.polynomial.Polynomial.fit(birds.bill, birds.mass, 3)(new))


@pytest.mark.parametrize(
    ("new", "options", "message"),
    [
        ({"depth": [1]}, {}, "bill"),
        ({"bill": ["long"]}, {}, "long"),
        ({"bill": [np.inf]}, {}, "inf"),
        (np.ones((2, 1)), {}, "by name"),
        ({"bill": [1]}, {"interval": "credible"}, "confidence"),
        ({"bill": [1]}, {"interval": "confidence", "level": 95}, "level"),
        ({"bill": [1]}, {"scale": "original"}, "sqrt"),
    ],
)
def test_bad_requests(birds, new, options, message):
    with pytest.raises(lw.LeastwiseError, match=message):
        lw.fit(birds, "sqrt(mass) ~ bill").predict(new, **options)
