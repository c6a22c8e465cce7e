import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array

import leastwise as lw
from leastwise.design import design
from leastwise.design.binding import make_design
from leastwise.errors import ConvergenceWarning
from leastwise.sources.source import Request


def sample(n=200, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, 3))
    return x, 1 + x @ [2, -1, 0.5] + rng.normal(size=n), rng.uniform(0.5, 2, n)


def lstsq(x, y):
    return np.linalg.lstsq(np.c_[np.ones(len(x)), x], y)[0]


@pytest.fixture
def birds(penguins):
    return pl.read_csv(penguins, null_values="NA")


@pytest.mark.parametrize("batch", [1, 7, 200])
def test_lms_and_batches_are_the_textbook_recursion(batch):
    x, y, w = sample()
    rows, coef, errors = np.c_[np.ones(200), x], np.zeros(4), [np.average(y**2, weights=w)]
    for _ in range(3):
        for part in (slice(i, i + batch) for i in range(0, 200, batch)):
            coef += 0.02 / batch * (w[part] / w.mean() * (y[part] - rows[part] @ coef)) @ rows[part]
        errors.append(np.average((y - rows @ coef) ** 2, weights=w))
    fit = lw.descend(x, y, batch, step=0.02, epochs=3, standardize=False, weights=w)
    assert_allclose(fit.coef, coef, rtol=1e-11)
    assert_allclose(fit.history["mse"], errors, rtol=1e-11)


def test_larger_batches_lead_to_least_squares():
    x, y, _ = sample(1000)
    fits = [lw.descend(x, y, batch, step=0.1, epochs=300) for batch in (1, 10, 100, "all")]
    gaps = [fit.history["excess"][-1] for fit in fits]
    assert gaps == sorted(gaps, reverse=True)
    assert_allclose(fits[-1].coef, lstsq(x, y), rtol=1e-10)


@pytest.mark.parametrize("batch", [1, 32, "all"])
def test_defaults_converge_on_raw_penguins(penguins, birds, batch):
    fit, exact, whole = lw.descend(penguins, "body_mass_g", batch), lw.fit(penguins, "body_mass_g"), birds.drop_nulls()
    mse = np.mean((whole["body_mass_g"].to_numpy() - fit.predict(whole)) ** 2)
    assert (fit.converged, fit.terms, fit.n_dropped) == (True, exact.terms, 11)
    assert_allclose([fit.mse, fit.optimum], [mse, exact.mse])
    assert mse <= exact.mse * 1.0001
    assert (abs(fit.coef - exact.coef) < (1e-6 if batch == "all" else 0.2) * exact.std_error).all()


@pytest.mark.parametrize("batch", [1, 7])
def test_blocks_and_sources_leave_no_trace(penguins, birds, batch, monkeypatch):
    whole = lw.descend(penguins, "body_mass_g", batch, epochs=5)
    monkeypatch.setattr(design.Design, "request", property(lambda self: Request(tuple(self.schema), rows=20)))
    make_design.cache_clear()
    assert_allclose(lw.descend(birds, "body_mass_g", batch, epochs=5).coef, whole.coef, rtol=1e-9)


def test_units_sparsity_and_several_targets():
    x, y, _ = sample()
    plain = lw.descend(x, y, epochs=4, step=0.01)
    for other in (x * [1e-9, 1, 1e9] + [0, 1e6, 0], csr_array(x)):
        both = lw.descend(other, np.c_[y, 1e6 * y], epochs=4, step=0.01)
        assert_allclose(both.predict(other), plain.predict(x)[:, None] * [1, 1e6], rtol=1e-6)
        assert both.history.height == 10


@pytest.mark.parametrize("batch", [1, "all"])
def test_degenerate_designs(batch):
    x, y, _ = sample()
    twice = lw.descend(np.c_[x, x[:, 0], np.ones(200)], y, batch)
    assert twice.aliased == ("x3", "x4")
    assert_allclose(twice.coef, [*lstsq(x, y), 0, 0], atol=0.02)
    assert_allclose(lw.descend(x, x @ [1, 2, 3], batch, intercept=False).coef, [1, 2, 3], atol=1e-4)
    assert_allclose(lw.descend(x, np.full(200, 0.1), batch).coef, [0.1, 0, 0, 0], atol=1e-12)


def test_a_full_batch_needs_only_moments():
    x, y, _ = sample()
    frame = pl.DataFrame(x).with_columns(y=y)
    for data in (lw.moments(frame), frame.iter_slices(30)):
        assert_allclose(lw.descend(data, "y", "all").coef, lstsq(x, y), rtol=1e-7)
    with pytest.raises(lw.LeastwiseError, match='batch_size="all"'):
        lw.descend(frame.iter_slices(30), "y")


@pytest.mark.parametrize("batch", [1, 10, "all"])
def test_divergence_names_a_step_that_works(batch):
    x, y, _ = sample()
    with pytest.raises(lw.LeastwiseError, match="diverges") as error:
        lw.descend(x, y, batch, step=5)
    fit = lw.descend(x, y, batch, step=float(re.search(r"step=(\S+) is safe", str(error.value))[1]), epochs=20)
    assert fit.mse < 1.5 * fit.optimum


def test_stopping_short_warns(monkeypatch):
    monkeypatch.setattr("leastwise.models.descent.epochs._WORK", 1)
    with pytest.warns(ConvergenceWarning, match="Leave out step"):
        assert not lw.descend(*sample()[:2], step=0.1).converged


def test_updates_continue_the_recursion():
    x, y, _ = sample()
    options = {"step": 0.02, "epochs": 1, "standardize": False}
    first = lw.descend(x[:80], y[:80], **options)
    fit = first.update(x[80:199], y[80:199]).update(x[199], y[199:])
    assert_allclose(fit.coef, lw.descend(x, y, **options).coef, rtol=1e-11)
    assert (first.n, fit.n, fit.epochs) == (80, 200, 3)


def test_weighted_updates_approach_the_fit_of_all_rows():
    x, y, w = sample(4000)
    fit = lw.descend(x[:20], y[:20], weights=w[:20])
    for part in np.array_split(np.arange(20, 4000), 40):
        fit = fit.update(x[part], y[part], weights=w[part])
    assert_allclose(fit.optimum, np.average((y - lw.fit(x, y, weights=w).predict(x)) ** 2, weights=w))
    assert fit.mse < 1.002 * fit.optimum


def test_a_saved_descent_predicts_and_learns_new_levels(birds, tmp_path):
    first = lw.descend(birds[:200].drop_nulls(), "body_mass_g ~ species + sex + bill_length_mm", "all")
    first.save(tmp_path / "d.lw")
    loaded = lw.load(tmp_path / "d.lw")
    assert_array_equal(loaded.predict(birds[:200]), first.predict(birds[:200]))
    assert loaded.history.equals(first.history)
    assert str(loaded) == str(first)
    assert_allclose(loaded.update(birds[200:]).predict(birds), lw.fit(birds, first.formula).predict(birds), rtol=1e-7)
    assert_array_equal(first.plot(tmp_path / "d.png").axes[0].lines[0].get_ydata(), first.history["mse"])


@pytest.mark.parametrize("option", ["batch_size", "step", "epochs"])
@pytest.mark.parametrize("value", [0, -1, "many", np.nan, np.inf, True])
def test_bad_options(option, value):
    with pytest.raises(lw.LeastwiseError, match=option):
        lw.descend([1, 2, 3], [1, 2, 4], **{option: value})


@pytest.mark.parametrize("batch", [1, 32, "all"])
@pytest.mark.parametrize("right", ["species * flipper_length_mm", "0 + species * year + sex"])
def test_nearly_dependent_columns_converge(penguins, right, batch):
    rows = pl.read_csv(penguins, null_values="NA").drop_nulls()
    fit, exact = lw.descend(rows, f"body_mass_g ~ {right}", batch), lw.fit(rows, f"body_mass_g ~ {right}")
    assert fit.converged
    assert len(fit.history) < 1000
    assert np.mean((fit.predict(rows) - exact.predict(rows)) ** 2) <= 1.01e-4 * fit.optimum


def test_the_version_one_file_opens(penguins):
    old = lw.load(Path(__file__).parents[1] / "fixtures" / "descent-v1.lw")
    np.testing.assert_allclose(old.predict(penguins), lw.fit(penguins, old.formula).predict(penguins), rtol=1e-6)
