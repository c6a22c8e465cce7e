"""A fit with fixed effects does all that the same fit with dummies does."""

from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import leastwise as lw
from leastwise.moments import level_sums

FORMULA, DUMMIES = "y ~ x + g | unit + year", "y ~ x + g + C(unit) + C(year)"
SHARED = ["x", "g[q]", "g[r]"]


@pytest.fixture(scope="module")
def panel():
    rng, n = np.random.default_rng(0), 400
    frame = pd.DataFrame({"unit": rng.integers(0, 30, n) * 1001, "year": rng.integers(2000, 2006, n)})
    frame["g"], frame["w"], frame["k"] = rng.choice(list("pqr"), n), rng.uniform(0.5, 2, n), rng.integers(1, 4, n)
    frame["x"], frame["state"] = rng.normal(size=n) + frame.unit / 9000, frame.unit % 12
    frame["y"] = frame.x + (frame.g == "q") + np.sin(frame.unit) + frame.year / 3 + rng.normal(size=n)
    return frame


def shared(fit, values):
    return values[[fit.terms.index(term) for term in SHARED]]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"weights": "w", "counts": "k"},
        {"errors": "HC1", "weights": "w"},
        {"errors": "HC2", "counts": "k"},
        {"errors": "HC3", "weights": "w"},
        {"errors": "Newey-West", "lags": 3},
        {"cluster": "k"},
        {"cluster": "state", "errors": "CR2", "weights": "w"},
        {"cluster": "unit", "errors": "CR3"},
        {"where": "year > 2001"},
    ],
)
@pytest.mark.filterwarnings("ignore:The standard error of")
def test_it_agrees_with_dummies(panel, options):
    fit, dummies = (lw.fit(panel, formula, **options) for formula in (FORMULA, DUMMIES))
    assert fit.terms == SHARED
    for name in ("coef", "std_error", "p"):
        assert_allclose(getattr(fit, name), shared(dummies, getattr(dummies, name)), rtol=1e-8)
    for name in ("n", "df_residual", "r2", "r2_adjusted", "sigma", "loglik", "aic", "bic"):
        assert getattr(fit, name) == pytest.approx(getattr(dummies, name), rel=1e-10)


@pytest.mark.filterwarnings("ignore:The standard error of")
def test_the_bootstrap_agrees_with_dummies(panel):
    fit, dummies = (lw.fit(panel, formula, cluster="state", bootstrap=4999) for formula in (FORMULA, DUMMIES))
    assert_allclose(fit.p_bootstrap, shared(dummies, dummies.p_bootstrap), atol=1e-3)


def test_effects_predictions_and_residuals(panel):
    formula = "log(y) + w ~ x + g + offset(k) {}"
    fit, dummies = (lw.fit(panel, formula.format(rest)) for rest in ("| unit + year", "+ C(unit) + C(year)"))
    assert_allclose(fit.predict(panel), dummies.predict(panel), rtol=1e-11)
    assert_allclose(fit.residuals(panel), dummies.residuals(panel), atol=1e-10)
    ours, theirs = (own.predictions(panel, scale="original", residuals=True).collect() for own in (fit, dummies))
    assert_allclose(ours.to_numpy(), theirs.to_numpy(), rtol=1e-8)
    effects, coef = fit.fixed_effects().filter(target="w"), dict(zip(dummies.terms, dummies.coef[:, 1], strict=True))
    assert effects["level"].to_list() == [*map(str, sorted(set(panel.unit))), *map(str, range(2000, 2006))]
    wanted = [coef.get(f"C({f})[{level}]", 0) + coef["Intercept"] * (f == "unit") for _, f, level, _ in effects.rows()]
    assert_allclose(effects["estimate"], wanted, atol=1e-10)


@pytest.mark.parametrize(
    "ids", [lambda unit: unit, lambda unit: "u" + unit.astype(str), lambda unit: unit + 0.5, lambda unit: unit + 2**60]
)
def test_ids_of_any_kind_are_saved_and_loaded(panel, ids, tmp_path):
    frame, expected = panel.assign(unit=ids(panel.unit)), lw.fit(panel, "y ~ x + C(unit) + g:C(year)").predict(panel)
    fit = lw.fit(frame, "y ~ x | unit + g:year")
    fit.save(tmp_path / "fit.lw")
    loaded = lw.load(tmp_path / "fit.lw")
    assert_allclose(loaded.predict(pl.from_pandas(frame)), expected, rtol=1e-11)
    assert str(loaded) == str(fit)
    assert loaded.fixed_effects().equals(fit.fixed_effects())


def test_a_saved_fit_still_opens():
    fit = lw.load(Path(__file__).parents[2] / "fixtures" / "panel-v2.lw")
    assert fit.formula == "y ~ 1 | g + t | x ~ z"
    assert fit.predict({"g": ["a"], "t": [2], "x": [10]}) == pytest.approx([20.7776256])


def test_new_levels_and_singletons_give_nan(panel):
    fit = lw.fit(pd.concat([panel, panel[:1].assign(unit=5)]), FORMULA)
    assert (fit.n, fit.n_singletons, fit.n_levels) == (400, 1, {"unit": 30, "year": 6})
    with pytest.warns(lw.DataWarning, match="never saw") as caught:
        found = fit.predict(panel[:4].assign(unit=[5, 7, 0, None]))
    assert ["'7' in unit." in str(caught[0].message), "'5' in unit, except" in str(caught[1].message)] == [True, True]
    assert np.isnan(found).tolist() == [True, True, False, True]


def test_rows_that_join_disconnected_groups_are_flagged(panel):
    frame = panel.assign(year=panel.year + 10 * (panel.unit % 2))
    fit = lw.fit(frame, FORMULA)
    assert "2 disconnected groups" in str(fit)
    assert fit.fixed_effects().filter(estimate=0)["level"].to_list() == ["2000", "2010"]
    with pytest.warns(lw.DataWarning, match="does not determine 1 of"):
        fit.predict(frame[:2].assign(unit=0, year=[2001, 2011]))


@pytest.mark.filterwarnings("ignore:.*dropped for missing")
@pytest.mark.parametrize("kind", ["csv", "parquet", "stream", "dask"])
def test_every_source(panel, kind, tmp_path):
    frame = panel.sort_values("g").assign(
        unit=lambda own: own.unit.mask(own.index % 37 == 0), name=lambda own: "s" + own.state.astype(str)
    )
    formula, parts = "y ~ x + g | unit + name:year", [frame[start : start + 90] for start in range(0, 400, 90)]
    options = {"weights": "w"} | ({} if kind == "stream" else {"cluster": "name"})
    for i, part in enumerate(parts if kind in ("csv", "parquet") else ()):
        getattr(part, f"to_{kind}")(tmp_path / f"{i}.{kind}", index=False)
    if kind == "dask":
        data = pytest.importorskip("dask.dataframe").from_pandas(frame, npartitions=5, sort=False)
    else:
        data = iter(parts) if kind == "stream" else tmp_path
    fit, whole = lw.fit(data, formula, **options), lw.fit(frame, formula, **options)
    assert (fit.n, fit.n_dropped, fit.n_levels) == (whole.n, 11, whole.n_levels)
    assert_allclose([fit.coef, fit.std_error], [whole.coef, whole.std_error], rtol=1e-10)
    assert_allclose(fit.fixed_effects()["estimate"], whole.fixed_effects()["estimate"], atol=1e-8)


@pytest.mark.filterwarnings("ignore:.*dropped for missing")
def test_dot_and_indicators(panel):
    frame = panel[["y", "x", "unit"]].assign(x=panel.x.mask(panel.index % 9 == 0))
    assert lw.fit(frame, "y ~ . | unit").terms == ["x"]
    fit, dummies = (lw.fit(frame, formula, missing="indicator") for formula in ("y ~ x | unit", "y ~ x + C(unit)"))
    assert_allclose(fit.coef, dummies.coef[[1, -1]], rtol=1e-10)


def test_a_logical_or_is_no_fixed_effect(panel):
    assert lw.fit(panel, "y ~ (x > 1 | k == 2)").coef == pytest.approx(lw.fit(panel, "y ~ I(x > 1 | k == 2)").coef)


def test_the_audit_sees_within_the_effects(panel):
    assert lw.examine(lw.fit(panel, FORMULA), panel).status == "sound"
    bent = panel.assign(y=panel.y + panel.x**2)
    assert lw.examine(lw.fit(bent, FORMULA), bent).checks["curvature"].status == "problem"


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda rows: lw.fit(rows, "y ~ x | w"), "alone in its level of 'w'"),
        (lambda rows: lw.fit(rows, "y ~ x | y"), "cannot be a fixed effect"),
        (lambda rows: lw.fit(rows, "y + w ~ x | unit", rank=1), "rank="),
        (lambda rows: lw.fit(rows, FORMULA).predict(rows, "confidence"), "no intervals"),
        (lambda rows: lw.fit(rows, FORMULA, cluster="k", errors="CR2"), "not nested"),
        (lambda rows: lw.fit(iter([rows]), FORMULA, cluster="k"), "second pass"),
        (lambda rows: lw.simulate(lw.fit(rows, FORMULA), rows), "fixed effects"),
        (lambda rows: lw.ridge(rows, FORMULA), r"C\(g\)"),
        (lambda rows: lw.fit(lw.moments(rows, "y ~ x + unit"), "y ~ x | unit"), "need the rows"),
    ],
)
def test_refusals(panel, attempt, message):
    with pytest.raises(lw.LeastwiseError, match=message):
        attempt(panel)


@pytest.mark.parametrize("limit", ["MAX_SUMS", "MAX_PAIRS"])
def test_limits(panel, limit, monkeypatch):
    monkeypatch.setattr(level_sums, limit, 100)
    with pytest.raises(lw.LimitError, match="'unit'"):
        lw.fit(panel, FORMULA)


def test_influence_and_overturn(panel):
    frame = pd.concat([panel[:1].assign(unit=5), panel], ignore_index=True)
    fit, dummies = lw.fit(frame, FORMULA, weights="w"), lw.fit(panel, DUMMIES, weights="w")
    ours, theirs = lw.influence(fit, frame), lw.influence(dummies, panel, dfbetas=SHARED)
    assert np.isnan(ours.row(0)[1:]).all()
    assert_allclose(ours.to_numpy()[1:, 1:], theirs.to_numpy()[:, 1:], rtol=1e-7, atol=1e-12)
    found = lw.overturn(fit, frame, "g[r]")
    assert lw.fit(frame.drop(found.rows), FORMULA, weights="w").coef[2] * fit.coef[2] < 0
    assert found.count <= lw.overturn(dummies, panel, "g[r]").count + 1
    with pytest.raises(lw.DataError, match="not the rows"):
        lw.influence(fit, frame.assign(y=frame.y[::-1].to_numpy()))


def test_too_many_dummies_are_pointed_to_the_bar():
    rows = {"id": np.arange(26_000) // 2, "x": np.arange(26_000) % 7, "y": np.arange(26_000) % 5}
    with pytest.raises(lw.LimitError, match=r"y ~ x \| id"):
        lw.fit(rows, "y ~ x + C(id)")


@pytest.mark.parametrize("unit", [1e-200, 1e-30, 1e100])
@pytest.mark.parametrize("formula", [FORMULA, "y ~ x | unit:g + year:state"])
def test_the_scale_of_the_weights_changes_nothing(panel, unit, formula):
    plain, fit = (lw.fit(panel.assign(w=panel.w * by), formula, weights="w", errors="HC1") for by in (1, unit))
    assert_allclose([*fit.coef, *fit.std_error, fit.r2], [*plain.coef, *plain.std_error, plain.r2], rtol=1e-10)


def test_levels_in_text_files_keep_their_meaning(tmp_path):
    (tmp_path / "rows.csv").write_text("v,x,y\n01,1,2\n1,2,1\n01,3,5\n1,4,4\n")
    assert lw.fit(tmp_path / "rows.csv", "y ~ x | v").n_levels == {"v": 2}
    fit = lw.fit({"v": ["NA", "b", "NA", "b", "NA"], "x": [1, 2, 3, 4, 5], "y": [2, 1, 5, 4, 9]}, "y ~ x | v")
    (tmp_path / "new.csv").write_text("v,x\nNA,1\n")
    assert fit.predict(tmp_path / "new.csv") == pytest.approx([29 / 15])
