from itertools import combinations

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import stats

import leastwise as lw
from leastwise.errors import DataError, OptionError

FORMULA = "body_mass_g ~ species + flipper_length_mm + sex"


@pytest.fixture(scope="module")
def birds(penguins):
    frame = pd.read_csv(penguins)
    return frame.assign(w=np.resize([0.5, 2, 1, 0, 3], len(frame)), c=np.resize([1, 3, 2], len(frame)))


@pytest.mark.parametrize("weights", [None, "w"])
def test_influence_against_statsmodels(birds, penguins, weights):
    used = birds.dropna().query("w > 0" if weights else "c > 0")
    found = lw.influence(lw.fit(birds, FORMULA, weights=weights), birds if weights else penguins).to_pandas()
    model = smf.wls(FORMULA, used, weights=used.w if weights else 1).fit().model
    peer = sm.OLS(model.wendog, model.wexog).fit().get_influence()
    assert found.dropna().row.tolist() == used.index.tolist()
    found, root = found.dropna(), np.sqrt(model.weights)
    expected = {"leverage": peer.hat_matrix_diag, "studentised": peer.resid_studentized_external}
    expected |= {"cooks_distance": peer.cooks_distance[0], "loo_residual": peer.resid_press / root}
    expected |= {
        f"dfbetas_{name.replace('[T.', '[')}": own for name, own in zip(model.exog_names, peer.dfbetas.T, strict=True)
    }
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, rtol=1e-8, atol=1e-11)


def test_the_top_rows_counts_aliasing_and_a_leverage_of_one(birds):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(300_000, 3)), rng.standard_t(3, 300_000)
    x[:, 2] = x[:, 0] + x[:, 1]
    fit = lw.fit(x, y)
    whole = lw.influence(fit, x, target=y)
    assert whole["leverage"].sum() == pytest.approx(3)
    assert lw.influence(fit, x, target=y, top=7).equals(whole.sort("cooks_distance", descending=True).head(7))
    repeated = birds.loc[birds.index.repeat(birds.c)]
    once = lw.influence(lw.fit(birds, FORMULA, counts="c"), birds).drop("row").to_numpy()
    np.testing.assert_allclose(
        once.repeat(birds.c, 0), lw.influence(lw.fit(repeated, FORMULA), repeated).drop("row"), 1e-7
    )
    lone = {"x": [1, 2, 3, 4, 5, 6], "solo": [0, 0, 0, 0, 0, 1], "y": [3, 5, 4, 8, 9, 20]}
    row = lw.influence(lw.fit(lone, "y"), lone, top=1).row(0, named=True)
    assert (row["row"], row["leverage"], np.isnan(row["cooks_distance"])) == (5, pytest.approx(1), True)


def test_other_rows_are_refused(birds):
    fit = lw.fit(birds, FORMULA)
    for other in (birds[:100], birds.assign(body_mass_g=birds.body_mass_g + 9)):
        with pytest.raises(DataError, match="not the rows"):
            lw.influence(fit, other)
    with pytest.raises(OptionError, match="target="):
        lw.influence(lw.fit([1, 2, 4], [1, 3, 2]), [1, 2, 4])
    with pytest.raises(OptionError, match=r"species\[Gentoo\]"):
        lw.overturn(fit, birds, "species")


@pytest.mark.parametrize("options", [{}, {"weights": "w", "counts": "c"}])
@pytest.mark.parametrize("term", [None, "sex[male]"])
def test_the_worst_perturbation_by_refitting_and_against_random_ones(birds, options, term):
    fit, counts = lw.fit(birds, FORMULA, **options), birds.c if options else 1

    def moved(z):
        change = lw.fit(birds.assign(body_mass_g=birds.body_mass_g + z), FORMULA, **options).coef - fit.coef
        return change, abs(change[fit.terms.index(term)]) if term else np.linalg.norm(change)

    worst = lw.worst_perturbation(fit, birds, 50, term)
    assert (counts * worst.z**2).sum() == pytest.approx(2500)
    assert moved(worst.z) == (pytest.approx(worst.change), pytest.approx(worst.shift))
    for noise in np.random.default_rng(0).normal(size=(20, len(birds))):
        z = worst.z + noise * (worst.z != 0) / 5
        assert moved(50 * z / (counts * z**2).sum() ** 0.5)[1] < worst.shift
    if term:
        flip = lw.worst_perturbation(fit, birds, term=term)
        assert moved(flip.z)[0][-1] == pytest.approx(-fit.coef[-1])
        assert "flips the sign" in str(flip)


@pytest.mark.parametrize("width", [4, 320])
def test_the_worked_example(width):
    rng = np.random.default_rng(1)
    x, y = rng.normal(size=(400, width)) + 3, rng.normal(size=400)
    fit, (u, s, vt) = lw.fit(x, y), np.linalg.svd(np.c_[np.ones(400), x], full_matrices=False)
    worst = lw.worst_perturbation(fit, x, 2, target=y)
    assert (worst.shift, abs(worst.z @ u[:, -1])) == pytest.approx((2 / s[-1], 2))
    flip = abs(fit.coef[1]) / np.linalg.norm(vt[:, 1] / s)
    assert lw.worst_perturbation(fit, x, 2, "x0", target=y).flip == pytest.approx(flip)


def test_the_microcredit_trial(reference):
    trial = pd.read_csv(reference / "microcredit" / "data_profit.csv")
    trial["profit"] *= pd.read_csv(reference / "microcredit" / "data_profit_ppp.csv").x[0]
    fit = lw.fit(trial, "profit ~ treatment")
    sign, opposite = (lw.overturn(fit, trial, "treatment", goal) for goal in ("sign", "opposite"))
    assert (sign.rows.tolist(), round(sign.fit.coef[1], 2)) == ([4835], 0.40)
    assert opposite.count <= 9
    assert smf.ols("profit ~ treatment", trial.drop(opposite.rows)).fit().tvalues.treatment > 1.96
    assert "upper bound" in str(opposite)
    assert lw.overturn(fit, trial, "treatment", "significance").count == 0


def reached(fit, term, sign, goal):
    at = fit.terms.index(term)
    t, bar = sign * fit.t[at], stats.t.ppf(0.975, fit.df_tests)
    return {"sign": t < 0, "significance": t < bar, "opposite": t < -bar}[goal]


@pytest.mark.parametrize("goal", ["sign", "significance", "opposite"])
@pytest.mark.parametrize(
    "options", [{}, {"errors": "HC3", "weights": "w"}, {"cluster": "firm", "counts": "c"}, {"errors": "Newey-West"}]
)
def test_every_answer_is_a_refit_and_rows_keep_their_positions(goal, options):
    rng = np.random.default_rng(5)
    frame = pd.DataFrame({"x": rng.normal(size=9000), "g": rng.choice(list("pqr"), 9000), "firm": np.arange(9000) % 60})
    frame = frame.assign(
        y=0.05 * frame.x + rng.standard_t(4, 9000), w=rng.uniform(0.5, 2, 9000), c=rng.integers(0, 3, 9000)
    )
    frame.loc[::50, "x"] = np.nan
    fit = lw.fit(frame, "y ~ x + g", **options)
    found = lw.overturn(fit, frame, "x", goal)
    refit = lw.fit(frame.drop(found.rows), "y ~ x + g", **options)
    assert found.found
    assert reached(refit, "x", 1, goal)
    np.testing.assert_allclose(found.fit.std_error, refit.std_error, rtol=1e-9)
    assert lw.overturn(fit, dd.from_pandas(frame, 3), "x", goal).rows.tolist() == found.rows.tolist()


@pytest.mark.parametrize("copies", [2, 5, 12])
def test_rows_that_mask_each_other(copies):
    rng = np.random.default_rng(copies)
    x = np.r_[rng.normal(size=3000), np.full(copies, 300) + rng.normal(size=copies) / 10]
    y = np.r_[rng.normal(size=3000) - x[:3000] / 2, np.full(copies, 300.0)]
    assert sorted(lw.overturn(lw.fit(x, y), x, "x0", target=y).rows) == list(range(3000, 3000 + copies))


def test_small_tables_against_trying_every_set():
    extra = []
    for seed in range(25):
        rng = np.random.default_rng(seed)
        x, y = np.c_[np.ones(14), rng.standard_t(2, (14, 2))], rng.standard_t(2, 14)
        fit = lw.fit(x[:, 1:], y)
        sets = (list(rows) for size in range(1, 5) for rows in combinations(range(14), size))
        flips = (
            rows for rows in sets if np.linalg.lstsq(np.delete(x, rows, 0), np.delete(y, rows))[0][1] * fit.coef[1] < 0
        )
        if best := next(flips, None):
            extra.append(lw.overturn(fit, x[:, 1:], "x0", target=y).count - len(best))
    assert min(extra) == 0
    assert np.mean(extra) < 0.25


def test_nothing_found_says_so(birds):
    found = lw.overturn(lw.fit(birds, FORMULA), birds, "sex[male]", budget=5)
    assert (found.found, found.fit, found.count) == (False, None, 0)
    assert "No set of up to 5 rows" in str(found)


def test_a_factor_with_many_levels():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=4000), "g": rng.integers(0, 600, 4000)})
    frame["y"] = 0.06 * frame.x + rng.normal(size=4000)
    found = lw.overturn(lw.fit(frame, "y ~ x + C(g)"), frame, "x")
    assert 0 < found.count < 100
    assert reached(lw.fit(frame.drop(found.rows), "y ~ x + C(g)"), "x", 1, "sign")
