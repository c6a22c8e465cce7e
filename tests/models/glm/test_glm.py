"""Generalised linear models against R and statsmodels."""

from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from distributed import Client
from numpy.testing import assert_allclose
from sklearn.linear_model import TweedieRegressor

import leastwise as lw
from leastwise.design.folds import Folds
from leastwise.numerics import row_sums
from leastwise.solvers import loss_path

# Milicer and Szczotka (1966), as in R's MASS.
MENARCHE = {
    "age": np.r_[9.21, 10.21, np.arange(10.58, 15.9, 0.25), 17.58],
    "girls": [376, 200, 93, 120, 90, 88, 105, 111, 100, 93, 100, 108, 99, 106, 105, 117, 98, 97, 120, 102, 122,
              111, 94, 114, 1049],
    "reached": [0, 0, 0, 2, 2, 5, 10, 17, 16, 29, 39, 51, 47, 67, 81, 88, 79, 90, 113, 95, 117, 107, 92, 112, 1049],
}  # fmt: skip
LINKS = {"log": "Log", "identity": "Identity", "sqrt": "Sqrt", "inverse": "InversePower", "logit": "Logit"}


@pytest.fixture(scope="module")
def rows():
    rng, n = np.random.default_rng(0), 300
    frame = pd.DataFrame({"x": rng.uniform(-1, 1, n), "g": rng.choice(list("abc"), n), "w": rng.uniform(0.5, 2, n)})
    mean = np.exp(1.5 + 0.4 * frame.x + 0.3 * (frame.g == "b"))
    frame["cost"], frame["share"] = rng.gamma(3, mean / 3), rng.beta(mean, 12)
    frame["visits"], frame["firm"] = rng.poisson(frame.cost), rng.integers(0, 25, n)
    return frame


def matrix(rows):
    return np.c_[np.ones(len(rows)), rows.x, rows.g == "b", rows.g == "c"]


@pytest.mark.parametrize(
    ("link", "in_r"),
    [
        ("logit", [1.631968348, 0.05895317462, 26.70345164, 114.7552543]),
        ("probit", [0.9078230691, 0.02955340233, 22.88743251, 110.9392352]),
        ("cloglog", [0.9530122925, 0.03133097787, 118.8207723, 206.8725750]),
    ],
)
def test_successes_out_of_trials_match_r(link, in_r):
    fit = lw.glm(MENARCHE, "cbind(reached, girls - reached) ~ age", "binomial", link)
    assert_allclose([fit.coef[1], fit.std_error[1], fit.deviance, fit.aic], in_r, rtol=1e-7)
    assert (fit.errors, fit.null_deviance) == ("classical", pytest.approx(3693.883575))
    assert fit.formula == "cbind(reached, girls - reached) ~ age"


@pytest.mark.parametrize("options", [{}, {"alpha": 0.05, "l1_ratio": 0.5}], ids=str)
def test_trials_are_counted_rows(options):
    girls, reached = np.array(MENARCHE["girls"]), np.array(MENARCHE["reached"])
    wide = {"age": np.r_[MENARCHE["age"], 99], "s": np.r_[reached, 0], "f": np.r_[girls - reached, 0]}
    fit = lw.logistic(wide, "cbind(s, f) ~ age", **options)
    long = lw.logistic(
        np.tile(MENARCHE["age"], 2), np.repeat([1, 0], 25), counts=np.r_[reached, girls - reached], **options
    )
    assert fit.n == 25
    assert_allclose([fit.coef, fit.std_error, fit.odds_ratio], [long.coef, long.std_error, long.odds_ratio], rtol=1e-6)


@pytest.mark.filterwarnings("ignore:.*does not respect the domain", "ignore:divide by zero:RuntimeWarning:statsmodels")
@pytest.mark.parametrize(
    ("family", "peer", "target", "links"),
    [
        ("gaussian", sm.families.Gaussian, "cost", "identity log inverse"),
        ("binomial", sm.families.Binomial, "share", "logit log"),
        ("poisson", sm.families.Poisson, "visits", "log identity sqrt"),
        ("gamma", sm.families.Gamma, "cost", "log inverse identity"),
        ("tweedie", lambda link: sm.families.Tweedie(link, 1.5), "visits", "log sqrt"),
    ],
)
@pytest.mark.parametrize("compiled", [False, True])
def test_every_family_and_link_matches_statsmodels(rows, family, peer, target, links, compiled, monkeypatch):
    monkeypatch.setattr(row_sums, "spares_compiler", lambda _: not compiled)
    weights, offset = rows.w / rows.w.mean(), rows.w / 50
    for link in links.split():
        fit = lw.glm(rows, f"{target} ~ x + g + offset(w/50)", family, link, weights=weights, errors="classical")
        own = peer(getattr(sm.families.links, LINKS[link])())
        model = sm.GLM(rows[target], matrix(rows), own, offset, var_weights=weights)
        found = model.fit(tol=1e-13, tol_criterion="params")
        assert_allclose([fit.coef, fit.std_error], [found.params, found.bse], rtol=1e-6)
        assert_allclose([fit.deviance, fit.dispersion], [found.deviance, found.pearson_chi2 / 296], rtol=1e-7)
        null = sm.GLM(rows[target], np.ones(300), own, offset, var_weights=weights).fit(tol=1e-13)
        assert fit.null_deviance == pytest.approx(null.deviance)
        limits = found.get_prediction(matrix(rows), offset=offset.to_numpy()).conf_int()
        assert_allclose(fit.predict(rows, "confidence").to_numpy(), np.c_[found.mu, np.sort(limits)], rtol=5e-3)
        assert_allclose(fit.inverse_link(scores := fit.linear_predictor(rows)), found.mu, rtol=1e-7)
        assert_allclose(fit.inverse_link_slope(scores), own.link.inverse_deriv(scores))


def test_aic_counts_the_dispersion_as_r_does(rows):
    fit = lw.glm(MENARCHE, "age ~ reached", "gamma", weights="girls")
    assert_allclose([fit.aic, fit.dispersion], [15670.93297, 2.86104853])
    plain = lw.fit(rows, "cost ~ x", weights="w")
    fit = lw.glm(rows, "cost ~ x", weights="w")
    assert_allclose([fit.aic, *fit.p], [plain.aic, *plain.p])


def test_counts_and_shares_get_robust_errors(rows):
    for fit, y, family in (
        (lw.glm(rows, "visits ~ x + g", "poisson"), rows.visits, sm.families.Poisson()),
        (lw.logistic(rows, "share ~ x + g"), rows.share, sm.families.Binomial()),
    ):
        peer = sm.GLM(y, matrix(rows), family).fit(tol=1e-13, cov_type="HC0")
        assert_allclose([*fit.std_error, fit.aic], [*peer.bse * (300 / 296) ** 0.5, peer.aic], rtol=1e-7)
        assert "Standard errors: HC1" in str(fit)
    peer = sm.GLM(rows.visits, matrix(rows), sm.families.Poisson()).fit(
        cov_type="cluster", cov_kwds={"groups": rows.firm}
    )
    assert_allclose(lw.glm(rows, "visits ~ x + g", "poisson", cluster="firm").std_error, peer.bse, rtol=1e-6)


def test_theta_is_estimated(rows):
    fit = lw.glm(rows, "visits ~ x + g", "negative-binomial")
    peer = sm.NegativeBinomial(rows.visits, matrix(rows)).fit([*fit.coef, 0.3], "newton", disp=0, tol=1e-12)
    assert_allclose([*fit.coef, 1 / fit.theta, fit.aic], [*peer.params, peer.aic], rtol=1e-7)
    given = lw.glm(rows, "visits ~ x + g", "negative-binomial", theta=fit.theta)
    assert_allclose([*given.std_error, given.aic + 2], [*fit.std_error, fit.aic], rtol=1e-7)
    even = lw.glm([1, 2, 3, 4, 5, 6], [4, 5, 5, 6, 5, 7], "negative-binomial")
    assert even.theta == np.inf
    assert "this is the Poisson fit" in str(even)


@pytest.mark.parametrize("family", ["poisson", "negative-binomial", "gamma", "tweedie", "gaussian"])
@pytest.mark.parametrize("errors", [None, "classical"])
def test_units_offsets_and_the_scale_of_weights_change_nothing(rows, family, errors):
    base = lw.glm(rows, "cost ~ x + g", family, "log", weights="w", errors=errors)
    fixed = family == "negative-binomial" or (family, errors) == ("poisson", "classical")
    for unit in (1e-12, 1e12):
        moved = rows.assign(x=(rows.x + 1e6) * unit, cost=rows.cost * (1 if fixed else unit), w=rows.w * unit)
        fit = lw.glm(moved, "cost ~ x + g", family, "log", weights="w", errors=errors)
        assert_allclose(fit.statistic[1:], base.statistic[1:], rtol=1e-6)


@pytest.mark.parametrize("family", ["poisson", "gamma", "gaussian", "tweedie"])
def test_a_saturated_fit_converges(family):
    fit = lw.glm({"g": list("abc"), "y": [1e-3, 7, 3e4]}, "y ~ g", family)
    assert fit.converged
    assert_allclose(fit.predict({"g": list("abc")}), [1e-3, 7, 3e4], rtol=1e-7)


@pytest.mark.parametrize("family", ["poisson", "gamma", "binomial"])
def test_long_data_is_fitted_from_a_sample(family):
    rng = np.random.default_rng(0)
    x, offset = rng.normal(size=(100_000, 18)), rng.normal(size=100_000) / 3
    mean = np.exp(x[:, :4].sum(axis=1) / 3 + offset)
    y = {"poisson": rng.poisson(mean), "gamma": rng.gamma(2, mean), "binomial": rng.binomial(1, mean / (1 + mean))}[
        family
    ]
    fit = lw.glm(
        {**{f"x{j}": x[:, j] for j in range(18)}, "z": offset, "y": y},
        "y ~ . - z + offset(z)",
        family,
        errors="classical",
    )
    x = np.c_[np.ones(len(x)), x]
    mean = fit.inverse_link(x @ fit.coef + offset)
    curvature = {"poisson": mean, "gamma": 1.0, "binomial": mean * (1 - mean)}[family]
    covariance = np.linalg.inv((x.T * curvature) @ x)
    assert np.abs(covariance @ ((y - mean) / (mean if family == "gamma" else 1) @ x)).max() < 1e-8
    assert_allclose(fit.std_error**2, covariance.diagonal() * (fit.dispersion if family == "gamma" else 1), rtol=1e-6)


@pytest.mark.parametrize("family", ["poisson", "negative-binomial", "tweedie"])
@pytest.mark.parametrize("level", ["a", "c"])
def test_a_level_of_zeros_is_named(rows, family, level):
    zeroed = rows.assign(visits=rows.visits * (rows.g != level))
    with pytest.warns(lw.DataWarning, match=rf"rows with g\[{level}\] have only zeros"):
        fit = lw.glm(zeroed, "visits ~ x + g", family)
    rest = lw.glm(zeroed[zeroed.g != level], "visits ~ x + g", family)
    assert fit.coef[3 if level == "c" else 0] == -np.inf
    assert_allclose([fit.coef[1], fit.deviance], [rest.coef[1], rest.deviance], rtol=1e-7)
    assert not fit.predict(rows[rows.g == level]).any()


def test_separation_by_a_combination_is_refused(rows):
    split = rows.assign(z=rows.x + (rows.visits == 0))
    with pytest.raises(lw.SeparationError, match=r"zeros.*combination of '[xz]', '[xz]'"):
        lw.glm(split, "visits ~ x + z + w", "poisson")
    with pytest.raises(lw.SeparationError, match="by 'x'"):
        lw.glm(rows, "(x > 0.2) ~ x + w", "binomial", "probit")


@pytest.mark.parametrize(
    ("formula", "family", "value"),
    [("y ~ x", "poisson", -1), ("y ~ x", "gamma", 0), ("y ~ x", "binomial", 2), ("cbind(x, y) ~ 1", "binomial", -1)],
)
def test_a_target_out_of_range_names_its_row(formula, family, value, tmp_path):
    (path := tmp_path / "rows.csv").write_text(f"x,y\n1,1\n2,\n3,{value}\n" + "4,0.5\n" * 30)
    with pytest.raises(lw.DataError, match=f"'y' is {value} in line 4"):
        lw.glm(path, formula, family)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"family": "poison"}, "poisson"),
        ({"family": "gamma", "link": "logit"}, "no logit link"),
        ({"family": "gamma", "power": 2}, "tweedie"),
        ({"family": "tweedie", "power": 0.5}, "from 1"),
        ({"alpha": 1, "errors": "HC1"}, "maximum likelihood"),
    ],
)
def test_options_are_checked(rows, options, cause):
    with pytest.raises(lw.OptionError, match=cause):
        lw.glm(rows, "cost ~ x", **options)


@pytest.mark.parametrize("held", [False, True])
@pytest.mark.parametrize(("family", "power"), [("poisson", 1), ("gamma", 2), ("tweedie", 1.5)])
def test_cross_validation_scores_what_scikit_learn_fits(rows, family, power, held, monkeypatch):
    from sklearn.metrics import mean_tweedie_deviance

    monkeypatch.setattr(loss_path, "is_worth_holding", lambda _: held)
    x, y, fold = matrix(rows)[:, 1:], rows.cost.to_numpy(), Folds(3).at(np.arange(300))
    fit = lw.glm(x, y, family, alpha=[5, 0.01], folds=3, standardize=False)
    peer, predicted = TweedieRegressor(power=power, alpha=0.01, solver="newton-cholesky", tol=1e-12), np.empty(300)
    for k in range(3):
        predicted[fold == k] = peer.fit(x[fold != k], y[fold != k]).predict(x[fold == k])
    assert fit.cv["deviance"][1] == pytest.approx(mean_tweedie_deviance(y, predicted, power=power), rel=1e-4)
    assert_allclose(fit.coef, [peer.fit(x, y).intercept_, *peer.coef_], rtol=1e-6)


def test_the_lasso_meets_its_conditions(rows):
    x, y = np.c_[matrix(rows)[:, 1:], rows.w], rows.visits.to_numpy()
    fit = lw.glm(x, y, "poisson", alpha=0.3, l1_ratio=1)
    gradient, active = (y - fit.predict(x)) @ x / 300 / x.std(axis=0), fit.coef[1:] != 0
    assert 0 < active.sum() < 4
    assert_allclose(gradient[active], 0.3 * np.sign(fit.coef[1:][active]))
    assert (np.abs(gradient[~active]) < 0.3).all()


def _logged(part, path):
    with path.open("a") as log:
        log.write("read\n")
    return part


@pytest.mark.parametrize("workers", [False, True])
def test_dask_reads_each_part_once(rows, workers, tmp_path):
    numeric, log = rows[["x", "visits"]], tmp_path / "log"
    frame = dd.from_pandas(numeric, 3).map_partitions(_logged, log, meta=numeric[:0])
    with Client(processes=False, n_workers=1, dashboard_address=None, set_as_default=False) as client:
        fit = lw.glm(frame, "visits ~ x", "poisson", errors="HC3", client=client if workers else None)
    assert_allclose(fit.std_error, lw.glm(rows, "visits ~ x", "poisson", errors="HC3").std_error)
    assert len(log.read_text().split()) == 3


@pytest.mark.parametrize("seed", range(6))
def test_heavy_tails_need_no_start(seed):
    rng = np.random.default_rng(seed)
    x = np.c_[np.ones(400), rng.standard_cauchy((400, 2))]
    y = rng.poisson(rng.gamma(0.5, np.exp(np.clip(x @ [8 * (seed % 2), 2, -1], -12, 20))))
    fit = lw.glm(x[:, 1:], y, "negative-binomial")
    mean = np.exp(np.minimum(x @ fit.coef, 600))
    slopes = (y - mean) / (1 + mean / fit.theta)
    assert (np.abs(slopes @ x) < 1e-7 * (np.abs(slopes) @ np.abs(x))).all()


@pytest.mark.parametrize("kind", ["glm", "glm-panel"])
def test_a_saved_file_still_opens(kind):
    fit = lw.load(Path(__file__).parents[2] / "fixtures" / f"{kind}-v2.lw")
    assert_allclose(fit.predict({"x": [0, 1], "g": ["a", "b"], "t": [5, 2]}), [5, 24])
