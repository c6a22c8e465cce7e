"""What every estimator promises. A new one joins with a line in ESTIMATORS."""

import json
import pickle
from dataclasses import dataclass, field

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from distributed import Client
from numpy.testing import assert_allclose, assert_array_equal

import leastwise as lw
from leastwise.cli import main
from leastwise.results.inferential import Inferential

pytestmark = pytest.mark.filterwarnings("ignore:.*holds the training rows")


@dataclass(frozen=True)
class Estimator:
    """`refuses` lists what has no meaning for it, and must be a clear error. `lacks` lists what it cannot promise."""

    function: str
    formula: str = "y ~ a + b + g"
    options: dict = field(default_factory=dict)
    refuses: str = "moments"
    lacks: str = ""
    tolerance: float = 1e-7

    def __call__(self, data, **options):
        return getattr(lw, self.function)(data, self.formula, **self.options, **options)


ESTIMATORS = {
    "fit": Estimator("fit", refuses=""),
    "fit-robust": Estimator("fit", options={"errors": "HC3"}, refuses="moments stream"),
    "fixed-effects": Estimator("fit", "y ~ a + b | g + yes", lacks="intervals"),
    "instruments": Estimator("fit", "y ~ b + g | visits ~ a"),
    "reduced-rank": Estimator("fit", "y + b ~ a + g", {"rank": 1}, refuses=""),
    "fit-by": Estimator("fit_by", "y ~ a + g", {"by": "yes"}),
    "ridge": Estimator("ridge", options={"alpha": 0.1}, refuses=""),
    "lasso-tuned": Estimator("lasso", lacks="copies"),
    "elastic-net": Estimator("elastic_net", options={"alpha": 0.05}, refuses=""),
    "descend": Estimator("descend", options={"batch_size": "all"}, refuses="", tolerance=1e-6),
    "descend-rows": Estimator("descend", options={"epochs": 3}, refuses="moments stream", lacks="copies"),
    "logistic": Estimator("logistic", "yes ~ a + b + g"),
    "softmax": Estimator("logistic", "g ~ a + b"),
    "logistic-ridge": Estimator("logistic", "yes ~ a + b + g", {"alpha": 0.01}, tolerance=1e-6),
    "poisson": Estimator("glm", "visits ~ a + g + offset(b/4)", {"family": "poisson"}),
    "probit-trials": Estimator("glm", "cbind(visits, abs(b)) ~ a + g", {"family": "binomial", "link": "probit"}),
    "gamma": Estimator("glm", "exp(y/4) ~ a + b + g", {"family": "gamma"}),
    "poisson-effects": Estimator("glm", "visits ~ a + b | g + yes", {"family": "poisson"}, lacks="intervals"),
    "poisson-lasso": Estimator("glm", "visits ~ a + b + g", {"family": "poisson", "alpha": 0.01, "l1_ratio": 1}),
    "median": Estimator("quantile_regression"),
    "quartiles": Estimator("quantile_regression", options={"quantile": [0.25, 0.75]}),
    "huber": Estimator("huber"),
    "linear-classifier": Estimator("linear_classifier", "yes ~ a + b + g", refuses=""),
    "curve": Estimator("curve_fit", "y = c + d*exp(e*a)", {"start": {"c": 1, "d": 1, "e": 0.5}}, "moments indicator"),
    "conditional-mean": Estimator("conditional_mean", "y ~ g + yes"),
    "knn": Estimator("knn", options={"k": 7}),
    "kernel": Estimator("kernel_regression", options={"bandwidth": 0.7}),
    "mlp": Estimator("mlp", options={"hidden": 4}, lacks="copies", tolerance=1e-4),
}


@pytest.fixture(params=ESTIMATORS)
def estimator(request):
    return ESTIMATORS[request.param]


@pytest.fixture(scope="module")
def rows():
    rng, n = np.random.default_rng(13), 240
    frame = pd.DataFrame({"a": rng.normal(size=n), "b": rng.normal(size=n), "g": rng.choice(["p", "q", "r"], n)})
    frame["y"] = 1 + 2 * np.exp(0.5 * frame.a) - 0.3 * frame.b + (frame.g == "q") + rng.normal(size=n)
    frame["yes"] = np.where(frame.a + rng.logistic(size=n) > 0, "yes", "no")
    frame["visits"] = rng.poisson(np.exp(0.5 + 0.3 * frame.a))
    frame["w"], frame["copies"] = rng.uniform(0.5, 2, n), rng.integers(1, 4, n)
    frame["year"], frame["firm"] = rng.integers(1995, 2010, n), rng.integers(0, 30, n)
    return frame


@pytest.fixture(scope="module")
def client():
    with Client(
        processes=False, n_workers=1, threads_per_worker=2, dashboard_address=None, set_as_default=False
    ) as own:
        yield own


def numbers(model, new):
    """All that a model says of new rows, and its standard errors."""
    predicted = model.predictions(new).collect().select(pl.selectors.float()).to_numpy().ravel()
    return np.r_[predicted, np.ravel(model.std_error) if isinstance(model, Inferential) else []]


def assert_alike(estimator, ours, expected, new):
    assert ours.n == expected.n
    assert_allclose(numbers(ours, new), numbers(expected, new), rtol=estimator.tolerance, atol=estimator.tolerance)


def saved(rows, path):
    frame = pl.from_pandas(rows)
    frame.write_parquet(path) if path.suffix == ".parquet" else frame.write_csv(path)
    return path


def halves(rows, folder):
    saved(rows[:100], folder / "part1.csv"), saved(rows[100:], folder / "part2.csv")
    return folder


SOURCES = {
    "polars": lambda rows, _: pl.from_pandas(rows),
    "lazy": lambda rows, _: pl.from_pandas(rows).lazy(),
    "arrow": lambda rows, _: pa.Table.from_pandas(rows),
    "dict": lambda rows, _: {name: column.to_numpy() for name, column in rows.items()},
    "tables": lambda rows, _: [rows[:70], rows[70:]],
    "csv": lambda rows, folder: saved(rows, folder / "rows.csv"),
    "parquet": lambda rows, folder: saved(rows, folder / "rows.parquet"),
    "folder": halves,
    "stream": lambda rows, _: iter([rows[:70], rows[70:]]),
    "dask": lambda rows, _: dd.from_pandas(rows, 3),
    "moments": lambda rows, _: lw.moments(rows, "~ y + a + b + g + yes + visits"),
}


@pytest.mark.parametrize("source", SOURCES)
def test_every_source_gives_the_same_fit(estimator, rows, source, tmp_path):
    data = SOURCES[source](rows, tmp_path)
    if source in estimator.refuses.split():
        with pytest.raises(lw.LeastwiseError, match=source):
            estimator(data)
    else:
        assert_alike(estimator, estimator(data), estimator(rows), rows)


@pytest.mark.parametrize("source", ["dict", "lazy", "csv", "stream", "dask"])
def test_where_is_filtering_beforehand(estimator, rows, source, tmp_path):
    if source not in estimator.refuses.split():
        fit = estimator(SOURCES[source](rows, tmp_path), where="year >= 2000 & (g != 'p' | b > -1)")
        assert_alike(estimator, fit, estimator(rows.query("year >= 2000 and (g != 'p' or b > -1)")), rows)
        assert "where year >= 2000" in str(fit)


@pytest.mark.parametrize(
    ("test", "cause"), [("year > 3000", "true of none"), ("year", "true or false"), ("yaer > 1", "year")]
)
def test_a_useless_where_is_explained(estimator, rows, test, cause):
    with pytest.raises(lw.LeastwiseError, match=cause):
        estimator(rows, where=test)


def test_workers_read_the_files(estimator, rows, client, tmp_path):
    fit = estimator(halves(rows, tmp_path), client=client, where="year > 1996")
    assert_alike(estimator, fit, estimator(rows[rows.year > 1996]), rows)


def test_counts_are_repeated_rows(estimator, rows):
    counted, repeated = estimator(rows, counts="copies"), estimator(rows.loc[rows.index.repeat(rows.copies)])
    assert counted.n == rows.copies.sum()
    if "copies" not in estimator.lacks:  # folds and batches go by rows
        assert_alike(estimator, counted, repeated, rows)


def test_weights_count_by_name_or_as_an_array(estimator, rows):
    named = estimator(rows, weights="w")
    assert_alike(estimator, named, estimator(rows, weights=rows.w.to_numpy()), rows)
    assert not np.allclose(numbers(named, rows), numbers(estimator(rows), rows), equal_nan=True)


def test_lost_rows_are_counted_and_warned_of(estimator, rows):
    holed = rows.assign(a=rows.a.where(rows.index % 2 == 0), g=rows.g.where(rows.index % 2 == 0))
    with pytest.warns(lw.DataWarning, match="120 of 240 rows") as caught:
        fit = estimator(holed)
    assert (len(caught), fit.n, fit.n_dropped) == (1, 120, 120)
    assert pl.Series(fit.predictions(holed).collect()[:, 0]).null_count() == 120


@pytest.mark.filterwarnings("ignore:.*thin", "ignore:Separation")
def test_an_indicator_keeps_incomplete_rows(estimator, rows):
    holed = rows.assign(a=rows.a.where(rows.index % 4 > 0))
    if "indicator" in estimator.refuses:
        with pytest.raises(lw.OptionError, match="missing"):
            estimator(holed, missing="indicator")
    else:
        assert estimator(holed, missing="indicator").n == len(rows)


def test_the_readers_notes_reach_the_summary_and_the_file(estimator, rows, tmp_path):
    path = tmp_path / "percent.csv"
    rows.assign(a=[f"{100 * a:.2f}%" for a in rows.a], y=[f"{100 * y:.2f}%" for y in rows.y]).to_csv(path, index=False)
    fit = estimator(path)
    fit.save(tmp_path / "model.lw")
    assert any("%" in note for note in fit.notes)
    assert all(note[:40] in str(lw.load(tmp_path / "model.lw")) for note in fit.notes)


def test_saving_and_pickling_lose_nothing(estimator, rows, tmp_path):
    fit = estimator(rows, weights="w", where="year > 1996")
    fit.save(tmp_path / "model.lw")
    for copy in (lw.load(tmp_path / "model.lw"), pickle.loads(pickle.dumps(fit))):
        assert type(copy) is type(fit)
        assert str(copy.summary(full=True)) == str(fit.summary(full=True))
        assert copy.table().equals(fit.table())
        assert_array_equal(numbers(copy, rows), numbers(fit, rows))


def test_the_command_shows_and_applies_it(estimator, rows, tmp_path, capsys):
    (fit := estimator(rows)).save(model := tmp_path / "model.lw")
    assert main(["show", str(model), "--json"]) == 0
    assert json.loads(capsys.readouterr().out).keys() >= fit.to_dict().keys() >= {"formula", "n", "n_dropped"}
    assert (
        main(["predict", str(model), str(saved(rows, tmp_path / "rows.csv")), "-o", str(tmp_path / "out.parquet")]) == 0
    )
    assert pl.read_parquet(tmp_path / "out.parquet").equals(fit.predictions(rows).collect())
    assert len(fit.predict(rows)) == len(rows)


ERRORS = [{"errors": "HC0"}, {"errors": "HC1"}, {"errors": "Newey-West", "lags": 3}, {"cluster": "firm"}]


@pytest.mark.parametrize("errors", ERRORS, ids=str)
def test_standard_errors_come_with_tests_and_intervals(estimator, rows, errors, tmp_path):
    plain = estimator(rows)
    if not isinstance(plain, Inferential) or np.isnan(plain.std_error).all():
        with pytest.raises(lw.OptionError):
            plain.predictions(rows, "confidence")
        return
    options = {name: value for name, value in estimator.options.items() if name != "errors"}
    getattr(lw, estimator.function)(rows, estimator.formula, **options, **errors).save(tmp_path / "model.lw")
    fit = lw.load(tmp_path / "model.lw")
    assert errors.get("errors", "clustered by firm") in fit.errors
    assert 0.5 < np.median(fit.std_error / plain.std_error) < 2
    last = np.eye(np.size(fit.coef) // len(fit.equations))[-1]
    assert fit.test(last, target=fit.equations[-1]).p_value == pytest.approx(np.ravel(fit.p)[-1], rel=1e-6)
    if "intervals" in estimator.lacks:
        return
    limits = fit.predictions(rows, "confidence").collect()
    lower, upper = (limits.select(pl.selectors.starts_with(side)).to_numpy() for side in ("lower", "upper"))
    assert lower.size
    assert (lower < upper).all()


@pytest.mark.filterwarnings("ignore:Effects on the mean")
def test_standard_errors_come_with_answers(estimator, rows, tmp_path):
    estimator(rows).save(tmp_path / "model.lw")
    fit = lw.load(tmp_path / "model.lw")
    if not isinstance(fit, Inferential) or np.isnan(fit.std_error).all():
        with pytest.raises(lw.OptionError, match="standard errors"):
            lw.marginal_effects(fit, rows)
        return
    name, last = list(fit.identities().values())[-1], fit.table().row(-1, named=True)
    for found in (fit[name, len(fit.equations) - 1], fit.estimate(f"`{name}`", target=len(fit.equations) - 1)):
        assert_allclose([found.estimate, found.std_error, found.p], [last["estimate"], last["std_error"], last["p"]])
    column = "a" if "a" in fit.layout.design.factors[0].columns else "b"
    effects = lw.marginal_effects(fit, dd.from_pandas(rows, 3), column)
    above, below = (
        fit.predictions(rows.assign(**{column: rows[column] + step})).collect().select(pl.selectors.float())
        for step in (1e-5, -1e-5)
    )
    assert_allclose(effects["estimate"], (above - below).mean().row(0)[-len(effects) :] / np.float64(2e-5), rtol=1e-6)
    assert (effects["std_error"].to_numpy() > 0).all() != (fit.kind == "glm-panel")
    with pytest.raises(lw.OptionError, match="different rows"):
        fit.anova(estimator(rows[1:]))
