import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st

import leastwise as lw
from leastwise.design import whole_columns as quantiles
from leastwise.sources.inputs import as_source
from leastwise.sources.source import Request

FIXED = "bs(flipper_length_mm, knots=c(190, 205.5), Boundary.knots=c(170, 235))"


@pytest.fixture(scope="module")
def birds(penguins):
    return pd.read_csv(penguins).dropna()


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("bs(flipper_length_mm, df=6)", None),
        ("bs(log(bill_length_mm), df=4, degree=1) * sex", "bs(np.log(bill_length_mm), df=4, degree=1) * sex"),
        ("bs(bill_depth_mm)", "bs(bill_depth_mm, df=3)"),
        (FIXED, "bs(flipper_length_mm, knots=[190, 205.5], lower_bound=170, upper_bound=235)"),
    ],
)
def test_against_statsmodels(birds, ours, theirs, tmp_path):
    fit, peer = lw.fit(birds, f"body_mass_g ~ {ours}"), smf.ols(f"body_mass_g ~ {theirs or ours}", birds).fit()
    np.testing.assert_allclose(np.sort(fit.coef), np.sort(peer.params), rtol=1e-8)
    fit.save(tmp_path / "m")
    np.testing.assert_allclose(lw.load(tmp_path / "m").predict(birds[:9]), peer.fittedvalues[:9], rtol=1e-10)


def test_the_end_pieces_continue_and_gaps_stay_gaps():
    x = np.linspace(-1, 1, 30)
    fit = lw.fit({"x": x, "y": x**3 - x}, "y ~ bs(x, df=6)")
    np.testing.assert_allclose(fit.predict({"x": [-3, 2, None]}), [-24, 6, np.nan])


def test_streams_and_moments_need_fixed_knots(birds):
    whole = lw.fit(birds, formula := f"body_mass_g ~ {FIXED}")
    for data in (iter([birds[:99], birds[99:]]), lw.moments(birds[:99], formula) + lw.moments(birds[99:], formula)):
        np.testing.assert_allclose(lw.fit(data, formula).coef, whole.coef, rtol=1e-10)
    for call, data in ((lw.fit, iter([birds])), (lw.moments, birds)):
        with pytest.raises(lw.LeastwiseError, match="knots="):
            call(data, "body_mass_g ~ bs(year, df=5)")


def test_every_linear_method_and_heavy_ties(birds):
    tied = birds.assign(x=np.maximum(birds.flipper_length_mm - 205, 0))
    assert not lw.fit(tied, "body_mass_g ~ bs(x, df=5)").aliased
    assert lw.lasso(birds, "body_mass_g ~ bs(flipper_length_mm, df=5)").r2 > 0.75
    peer = smf.logit("I(1 * (sex == 'male')) ~ bs(body_mass_g, df=4)", birds).fit(disp=0)
    np.testing.assert_allclose(lw.logistic(birds, "sex ~ bs(body_mass_g, df=4)").coef, peer.params, rtol=1e-7)


@pytest.mark.parametrize(
    "term",
    [
        "bs(year, df=2)",
        "bs(sex, df=4)",
        "bs(year, knots=5)",
        "bs(year, knots=c(sex))",
        "bs(year, df=9999)",
        "bs(0 * year)",
    ],
)
def test_bad_splines(birds, term):
    with pytest.raises(lw.LeastwiseError):
        lw.fit(birds, f"body_mass_g ~ {term}")


@settings(max_examples=40)
@given(seed=st.integers(0, 2**32), offset=st.sampled_from([0, 1e9]), counted=st.booleans())
def test_quantiles_are_exact_however_few_the_bins(seed, offset, counted):
    rng = np.random.default_rng(seed)
    x, counts = np.round(rng.standard_cauchy(900), rng.integers(0, 9)) + offset, rng.integers(1, 2 + 3 * counted, 900)
    source, shares = as_source({"x": x, "n": counts * 1.0}), [0, 0.25, 0.61, 1]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(quantiles, "MOST_BINS", 32)
        found = quantiles.quantiles(
            source, Request(("x", "n"), rows=200), lambda t: (t.numbers("x"), t.numbers("n")), shares
        )
    np.testing.assert_allclose(found, np.quantile(x.repeat(counts), shares), rtol=1e-12)
