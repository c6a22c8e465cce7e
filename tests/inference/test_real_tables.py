"""Missing values, ids, awkward names and codes, many levels, and sparse matrices."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import leastwise as lw


@pytest.fixture
def csv(tmp_path):
    def write(text):
        (path := tmp_path / "table.csv").write_text(text.replace(" / ", "\n") + "\n")
        return path

    return write


def test_missing_and_infinite(csv):
    text = "x,y / 1,3 / 2,5 / 3,{} / 4,8 / 5,9 / 6,10"
    with pytest.warns(lw.LeastwiseWarning, match="1 of 6 rows"):
        fit = lw.fit(csv(text.format("")), "y")
    assert_allclose(fit.coef, [85 / 43, 60 / 43], rtol=1e-14)
    assert (fit.n, fit.n_dropped) == (5, 1)
    with pytest.raises(lw.LeastwiseError, match=r"'y' is -inf in (row|line) 4"):
        lw.fit(csv(text.format("-inf")), "y")


def test_na_and_none_as_names(csv):
    fit = lw.fit(csv("region,y / EU,1 / EU,3 / NA,10 / NA,12 / AS,5 / AS,7"), "y")
    assert fit.terms == ["Intercept", "region[EU]", "region[NA]"]
    assert_allclose(fit.coef, [6, -4, 5])
    with pytest.warns(lw.LeastwiseWarning, match="pool in 1"):
        fit = lw.fit(csv("pool,y / Large,1 / Large,3 / NA,10 / None,5 / None,7"), "y")
    assert fit.terms == ["Intercept", "pool[None]"]


def test_awkward_names(birds):
    frame = birds[["bill", "depth", "flipper", "mass"]].set_axis(["unit price", "2024", "a-b", "y"], axis=1)
    wanted = smf.ols("mass ~ bill + depth + flipper", birds).fit().params
    for formula in ("y ~ .", "y ~ `unit price` + `2024` + `a-b`"):
        assert_allclose(lw.fit(frame, formula).coef, wanted)
    with pytest.warns(lw.LeastwiseWarning) as caught:
        lw.fit(frame.assign(a=birds.w, b=birds.k), "y ~ a-b")
    assert any("`a-b`" in str(warning.message) for warning in caught)


def test_losing_many_rows_is_said(birds, blocks_of):
    blocks_of(40)
    heavy = birds.mass > 5000
    with pytest.warns(lw.LeastwiseWarning) as caught:
        lw.fit(birds.assign(bill=birds.bill.mask(heavy)), "mass ~ bill + depth")
    (message,) = (str(warning.message) for warning in caught)
    assert f"bill in {heavy.sum()}" in message
    assert f"{birds.mass[~heavy].mean():.4g} in the rows kept and {birds.mass[heavy].mean():.4g}" in message
    assert lw.fit(birds.assign(bill=birds.bill.mask(birds.index < 16)), "mass ~ bill").n_dropped == 16  # no warning


@pytest.mark.parametrize("errors", ["classical", "HC3"])
def test_indicators_keep_the_rows(birds, blocks_of, errors):
    blocks_of(40)
    gappy = birds.assign(bill=birds.bill.mask(birds.k == 0), sex=birds.sex.mask(birds.k == 1))
    filled = gappy.assign(bill=gappy.bill.fillna(gappy.bill.mean()), flag=gappy.bill.isna(), sex=gappy.sex.fillna("z"))
    fit = lw.fit(gappy, "mass ~ bill + sex + depth", missing="indicator", errors=errors)
    peer = smf.ols("mass ~ bill + flag + sex + depth", filled).fit(cov_type=errors.replace("classical", "nonrobust"))
    assert fit.n == len(birds)
    assert_allclose([sorted(fit.coef), sorted(fit.std_error)], [sorted(peer.params), sorted(peer.bse)])
    assert_allclose(fit.predict(gappy[100:130]), peer.fittedvalues[100:130])
    # The fit met no gap in depth, so it has no flag for one: the mean stands in.
    wanted = peer.predict(filled[:1].assign(depth=birds.depth.mean()))
    assert_allclose(fit.predict(gappy[:1].assign(depth=np.nan)), wanted)


def test_one_error_names_every_id(birds):
    frame = birds[["bill", "mass"]].assign(tag=[f"t{i}" for i in birds.index], **{"ring no": birds.w.map("r{}".format)})
    with pytest.raises(lw.LeastwiseError, match="'tag', 'ring no'") as caught:
        lw.fit(frame, "mass ~ .")
    assert lw.fit(frame, str(caught.value).split("Use: ")[1]).terms == ["Intercept", "bill"]


@pytest.mark.parametrize("label", ["", "rownames"])
def test_a_row_counter_is_left_out_with_a_note(birds, tmp_path, label):
    birds[["bill", "mass"]].to_csv(path := tmp_path / "counted.csv", index_label=label)
    for data in (path, pd.read_csv(path)):
        fit = lw.fit(data, "mass")
        assert fit.terms == ["Intercept", "bill"]
        assert "Left out of '.'" in str(fit)


def test_thousands_of_aircraft(flights):
    fit = lw.fit(flights, "arr_delay ~ dep_delay + tailnum")
    rows = flights[["arr_delay", "dep_delay", "tailnum"]].dropna()
    within = rows.iloc[:, :2] - rows.groupby("tailnum").transform("mean")
    peer = sm.OLS(within.arr_delay, within.dep_delay).fit()
    assert fit.df_residual == len(rows) - rows.tailnum.nunique() - 1
    assert_allclose([fit.coef[1], fit.rss], [peer.params.iloc[0], peer.ssr], rtol=1e-10)


@pytest.mark.parametrize("form", ["csr", "csc", "coo"])
@pytest.mark.parametrize("errors", ["classical", "HC3"])
def test_sparse_matches_statsmodels(blocks_of, form, errors):
    blocks_of(150)
    random = np.random.default_rng(3)
    X = scipy.sparse.random_array((600, 12), density=0.1, format=form, random_state=random)
    y, w = X @ np.arange(12.0) + random.normal(size=600), random.uniform(1, 2, 600)
    fit = lw.fit(X, y, weights=w, errors=errors)
    peer = sm.WLS(y, sm.add_constant(X.toarray()), w).fit(cov_type=errors.replace("classical", "nonrobust"), use_t=True)
    assert_allclose([fit.coef, fit.std_error], [peer.params, peer.bse], rtol=1e-9)
    assert_allclose(fit.residuals(X, y), peer.resid, atol=1e-10)
    for new in (X, X.toarray()):
        assert_allclose(fit.predict(new, "confidence").drop("prediction"), peer.get_prediction().conf_int(), atol=1e-9)
    assert_allclose(lw.fit(X.toarray(), y, weights=w).predict(X), peer.fittedvalues, atol=1e-10)


def test_sparse_is_never_made_dense():
    random = np.random.default_rng(4)
    X = scipy.sparse.random_array((200_000, 200), density=0.005, format="csr", random_state=random)
    y = random.normal(size=200_000)
    lw.fit(X[:5000], y[:5000], errors="HC1").predict(X[:10])  # compiling takes memory too
    tracemalloc.start()
    try:
        lw.fit(X, y, errors="HC1").predict(X)
        assert tracemalloc.get_traced_memory()[1] < 8 * 200_000 * 200 / 4
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("columns", [12_001, 10**9])
def test_a_sparse_matrix_past_the_limit(columns):
    with pytest.raises(lw.LeastwiseError, match="12,000"):
        lw.fit(scipy.sparse.coo_array((10, columns)), np.arange(10.0))
