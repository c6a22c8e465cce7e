import re
import runpy
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from scipy import stats

import leastwise as lw
from leastwise.audit.simulation import draws
from leastwise.audit.simulation import simulate as run
from leastwise.models.least_squares.diagnostics.fitted_rows import FittedRows


def table(n=120):
    rng = np.random.default_rng(1)
    x, z = rng.normal(size=(2, n))
    columns = {"x": x, "z": z, "w": rng.uniform(0.5, 2, n), "c": rng.integers(1, 5, n), "g": rng.integers(0, 20, n)}
    return pl.DataFrame(columns | {"h": rng.integers(0, 15, n), "y": 1 + 2 * x + x * rng.normal(size=n)})


KINDS = [{}, *({"errors": f"HC{k}"} for k in range(4)), {"cluster": "g"}]
CASES = [(method, kind) for method in run.METHODS for kind in KINDS]
CASES += [("wild", {"errors": "Newey-West", "lags": 3}), ("wild", {"cluster": ["g", "h"]})]


@pytest.mark.parametrize(("method", "kind"), CASES)
def test_replicates_are_refits(method, kind):
    data = table()
    fit = lw.fit(data, "y ~ x + z", weights="w", **kind)
    found = lw.simulate(fit, data, method, replicates=5, seed=3)
    scale = fit.sigma if method == "gaussian" else (120 / 117) ** 0.5
    scheme = draws.Scheme(method, 3, scale, "cluster" in kind and method != "gaussian")
    ((_, sample),) = FittedRows.of(fit, data, {}).reduce(lambda seen: list(scheme.samples(seen, range(5))))
    design, roots = sm.add_constant(data["x", "z"].to_numpy()), np.sqrt(data["w"].to_numpy())
    for r, (copies, sums) in enumerate(zip(sample.copies.astype(int), sample.sums, strict=True)):
        rows, copy = np.arange(120).repeat(copies), np.concatenate([np.arange(k) for k in copies])
        x = (design * roots[:, None])[rows]
        options = {"cov_type": kind.get("errors", "nonrobust")}
        if "lags" in kind:
            options = {"cov_type": "HAC", "cov_kwds": {"maxlags": 3}}
        if "cluster" in kind:
            groups = data[kind["cluster"]].to_numpy()[rows]
            options = {
                "cov_type": "cluster",
                "cov_kwds": {"groups": groups + 100 * copy if groups.ndim == 1 else groups},
            }
        peer = sm.OLS(x @ fit.coef + sums[rows] / copies[rows], x).fit(use_t=True, **options)
        np.testing.assert_allclose(found.estimates[r], peer.params, rtol=1e-9)
        np.testing.assert_allclose(found.std_errors[r] ** 2, peer.cov_params().diagonal(), rtol=1e-9)
        np.testing.assert_allclose(found.reach[r] * peer.bse, peer.conf_int()[:, 1] - peer.params, rtol=1e-8)


@pytest.mark.parametrize("options", [{}, {"weights": "w", "counts": "c"}])
def test_gaussian_theory(options):
    data = table(6)
    fit = lw.fit(data, "y ~ x + z + I(2*x)", **options)
    found = lw.simulate(fit, data, replicates=20_000, level=0.9)
    assert np.isnan(found.coverage[3])
    np.testing.assert_allclose(found.coverage[:3], 0.9, atol=0.008)
    np.testing.assert_allclose(found.spread, fit.std_error, rtol=0.02)
    assert (abs(found.bias / found.spread)[:3] < 0.025).all()
    assert stats.kstest(found.changes[:, 1] / found.std_errors[:, 1], stats.t(fit.df_residual).cdf).pvalue > 0.001


@pytest.mark.parametrize("method", ["wild", "rows"])
@pytest.mark.parametrize("options", [{"errors": "HC1"}, {"errors": "HC1", "counts": "c"}, {"cluster": "g"}])
def test_bootstraps_give_the_sandwich(method, options):
    data = table(600)
    fit = lw.fit(data, "y ~ x", **options)
    np.testing.assert_allclose(lw.simulate(fit, data, method).spread, fit.std_error, rtol=0.1)


def test_classical_intervals_fail_under_unequal_variance():
    data = table(2000)
    found = lw.simulate(lw.fit(data, "y ~ x"), data, "wild")
    assert found.coverage[1] == pytest.approx(2 * stats.norm.cdf(1.96 / 3**0.5) - 1, abs=0.05)


@pytest.mark.parametrize("method", run.METHODS)
@pytest.mark.parametrize(("n", "counts"), [(2000, None), (30, "many")])
def test_error_shrinks_as_root_n(method, n, counts):
    data = table(n).with_columns(many=pl.col("c") * 1000)
    found = lw.simulate(lw.fit(data, "y ~ x", counts=counts), data, method)
    assert len(found.sizes) > 3
    np.testing.assert_allclose(found.rmse * np.sqrt(found.sizes / found.fit.n)[:, None] / found.spread, 1, atol=0.2)


@pytest.mark.parametrize(
    ("method", "kind"),
    [("gaussian", {"errors": "Newey-West"}), ("wild", {"cluster": "g"}), ("rows", {"errors": "HC3"})],
)
def test_storage_and_batches_change_nothing(method, kind, tmp_path, monkeypatch):
    import dask.dataframe as dd

    data = table(600).with_columns(x=pl.when(pl.int_range(600) % 300 >= 150).then("x"))
    with pytest.warns(lw.LeastwiseWarning, match="dropped"):
        fit = lw.fit(data, "y ~ x + z", **kind)
    for part in range(4):
        data.slice(150 * part, 150).write_csv(tmp_path / f"{part}.csv")
    expected = lw.simulate(fit, data, method, replicates=12)
    monkeypatch.setattr(run, "_BATCH_VALUES", 400)
    for source in (tmp_path / "*.csv", dd.from_pandas(data.to_pandas(), npartitions=5)):
        found = lw.simulate(fit, source, method, replicates=12)
        for name in ("estimates", "std_errors", "rmse"):
            np.testing.assert_allclose(getattr(found, name), getattr(expected, name), rtol=1e-8)
    assert not np.allclose(lw.simulate(fit, data, method, replicates=12, seed=1).changes, expected.changes)


def test_a_rare_level_and_the_outputs(tmp_path):
    data = table().with_columns(k=pl.Series(["a"] * 119 + ["$b$"]).cast(pl.Enum(["a", "$b$"])))
    found = lw.simulate(lw.fit(data, "y ~ x + k"), data, "rows")
    assert found.used.tolist() == [1000, 1000, pytest.approx(1000 * (1 - np.exp(-1)), abs=50)]
    assert "do not determine" in str(found)
    assert found.table()["bias"].to_list() == found.to_dict()["bias"].tolist()
    assert found.by_size().height == found.rmse.size
    found.plot(tmp_path / "plot.png", term="k[$b$]")
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(ValueError, match="read-only"):
        found.changes[0] = 0


@pytest.mark.parametrize(
    "bad", [{"method": "x"}, {"replicates": 1}, {"replicates": 10**9}, {"seed": -1}, {"level": 95}]
)
def test_bad_options(bad):
    with pytest.raises(lw.LeastwiseError, match=next(iter(bad))):
        lw.simulate(lw.fit(table(), "y ~ x"), table(), **bad)


def test_the_example_approaches_a_gaussian(tmp_path, capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples/consistency.py"))["main"](tmp_path / "plot.png")
    first, second, third = map(float, re.findall(r"skewness (\S+)", capsys.readouterr().out))
    assert first > second > 0.3 > abs(third)
