"""A saved or pickled fit is the same fit."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

import leastwise as lw

pytestmark = pytest.mark.filterwarnings("ignore::leastwise.LeastwiseWarning")


def table(n=1500):
    random = np.random.default_rng(0)
    x, z, noise = random.normal(size=(3, n))
    columns = {
        "x": x,
        "z": z.astype(np.float32),
        "gappy": np.where(z > 1, np.nan, noise**2),
        "unit `price`": x**3,
        "flag": z > 0,
        "g": random.choice(["a", 'é "q"', "[c]", None], n),
        "size": pd.Categorical(random.choice(["S", "M", "L"], n), ["S", "M", "L", "XL"]),
        "firm": [f"f{i % 520}" for i in range(n)],
        "when": pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(n), "h"),
        "k": random.integers(0, 4, n),
        "solo": np.arange(n) == 0,
        "y": np.exp(x + noise),
    }
    return pd.DataFrame(columns)


TABLE = table()
X, Y = TABLE[["x", "z"]].to_numpy(), TABLE.y.to_numpy()
CASES = {
    "dot": (TABLE, "y ~ . - firm", {}),
    "interactions": (TABLE, "y ~ x*g + size:z + C(k, ref=2) + I(x > 0) - 1", {}),
    "transforms": (TABLE, "log(y) ~ poly(x, 3) + poly(z, 2, raw=True) + when", {"counts": "k"}),
    "indicator": (TABLE, "y ~ gappy*g + log(gappy) + x", {"missing": "indicator"}),
    "aliased": (TABLE, "y ~ x + I(2*x)", {"weights": "k", "errors": "Newey-West"}),
    "absorbed": (TABLE, "y ~ x + firm", {"errors": "HC1"}),
    "absorbed alone": (TABLE, "y ~ firm - 1", {}),
    "blind": (TABLE, "y ~ x + solo", {"errors": "HC3"}),
    "targets": (TABLE, "y + log(y) ~ x", {"cluster": ["firm", "g"]}),
    "mean": (TABLE, "y ~ 1", {}),
    "logical target": (TABLE, "flag ~ x", {}),
    "no freedom": (TABLE[:2], "y ~ x", {"errors": "HC0"}),
    "constant": (X, np.ones(len(X)), {"errors": "HC0"}),
    "huge": (X * 1e100, Y * 1e-100, {}),
    "arrays": (X, Y, {"weights": Y, "cluster": TABLE.k.to_numpy()}),
    "sparse": (scipy.sparse.csr_array(X * (X > 0)), Y, {}),
}


def reloaded(fit, path):
    fit.save(path)
    return lw.load(path)


@pytest.mark.parametrize("copy", [reloaded, lambda fit, _: pickle.loads(pickle.dumps(fit))], ids=["file", "pickle"])
@pytest.mark.parametrize("case", CASES)
def test_every_bit_comes_back(tmp_path, case, copy):
    data, target, options = CASES[case]
    fit = lw.fit(data, target, **options)
    again = copy(fit, tmp_path / "model")
    assert_equal(again.to_dict(), fit.to_dict())
    assert str(again) == str(fit)
    assert_array_equal(again.predict(data), fit.predict(data))
    assert_array_equal(*(one.predict(data, "prediction", scale="original") for one in (again, fit)))
    assert again.anova(target=0).equals(fit.anova(target=0))
    assert again.vif().equals(fit.vif())
    fit.save(tmp_path / "model")
    again.save(tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == (tmp_path / "model").read_bytes()
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize("rows", [30, 1500])
def test_no_rows_are_kept(tmp_path, rows):
    fit = lw.fit(TABLE[:rows], "y ~ x + poly(gappy, 2)", cluster="firm")
    fit.save(path := tmp_path / "model")
    content = path.read_bytes() + pickle.dumps(fit)
    assert len(content) < 16_000
    for value in TABLE[["x", "y", "gappy"]][:rows].dropna().to_numpy().ravel():
        assert value.tobytes() not in content
        assert repr(float(value)).encode() not in content


def test_saving_never_overwrites_the_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE.to_csv("rows.csv")
    fit, before = lw.fit("rows.csv", "y ~ x"), (tmp_path / "rows.csv").read_bytes()
    with pytest.raises(lw.LeastwiseError, match="overwrite"):
        fit.save(tmp_path / "rows.csv")
    assert (tmp_path / "rows.csv").read_bytes() == before
    fit.save("model")
    assert b"rows.csv" not in (tmp_path / "model").read_bytes()


def test_version_1_always_opens(fixtures, penguins):
    """Never write these fixtures again: they stand for the files that users have."""
    fit = lw.load(fixtures / "version-1.lw")
    assert (fit.n, fit.errors, fit.targets) == (342, "HC3", ["log(body_mass_g)"])
    new = pl.read_csv(fixtures / "version-1-predictions.csv")
    found = fit.predict(new, "prediction", scale="original")
    assert_allclose(found, new.select(found.columns), rtol=1e-13)  # another CPU may round otherwise

    rows = pd.read_csv(penguins).fillna({"sex": "unknown"}).dropna()
    formula = "np.log(body_mass_g) ~ flipper_length_mm + I((flipper_length_mm - 200)**2) + species*bill_depth_mm + sex"
    peer = smf.ols(formula, rows).fit(cov_type="HC3")
    assert_allclose(fit.predict(rows.replace({"unknown": None})), peer.fittedvalues, rtol=1e-10)
    assert fit.std_error[fit.terms.index("sex[male]")] == pytest.approx(peer.bse["sex[T.male]"], rel=1e-8)


def test_text_that_could_not_be_loaded_is_not_saved(tmp_path):
    fit = lw.fit(TABLE.assign(g=pd.Series(["a", "b\udc80"] * 750, dtype=object)), "y ~ g")
    with pytest.raises(lw.LeastwiseError, match="Unicode"):
        fit.save(tmp_path / "model")
    assert not list(tmp_path.iterdir())
