"""Two-stage least squares and its diagnostics, against their definitions written out with matrices."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import leastwise as lw

ERRORS = [
    {},
    {"errors": "HC1"},
    {"cluster": "firm"},
    {"errors": "HC0", "weights": "w"},
    {"errors": "HC1", "counts": "k"},
]


def market(strength=1.0, seed=0, n=300):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(n, 5)), columns=["a", "z1", "z2", "z3", "shock"])
    frame["firm"], frame["w"], frame["k"] = rng.permutation(n) % 40, rng.uniform(0.5, 2, n), rng.integers(1, 3, n)
    frame["p"] = strength * (frame.z1 + frame.z2 / 2) + frame.a + frame.shock + rng.normal(size=n)
    frame["q"] = frame.z1 / 2 - frame.z3 - frame.shock + rng.normal(size=n)
    frame["y"] = 2 * frame.p - frame.q + frame.shock + rng.normal(size=n) * np.exp(frame.z1 / 2)
    return frame


def matrix(frame, *names):
    return np.c_[np.ones(len(frame)), frame[list(names)]]


def left(X, values):
    return values - X @ np.linalg.lstsq(X, values)[0]


@pytest.mark.parametrize("options", [{}, {"errors": "HC0"}, {"errors": "HC3"}, {"cluster": "firm"}])
def test_the_covariance(options):
    frame = market()
    fit, X, y = (
        lw.fit(frame, "y ~ a | p + q ~ z1 + z2 + z3", **options),
        matrix(frame, "p", "q", "a"),
        frame.y.to_numpy(),
    )
    predicted = X - left(matrix(frame, "a", "z1", "z2", "z3"), X)
    bread = np.linalg.inv(predicted.T @ predicted)
    residuals = y - X @ (coef := bread @ predicted.T @ y)
    scores = predicted * residuals[:, None]
    if options.get("errors") == "HC3":
        scores /= 1 - np.einsum("ij,ij->i", predicted @ bread, predicted)[:, None]
    if "cluster" in options:
        scores = pd.DataFrame(scores).groupby(frame.firm).sum().to_numpy() * (40 / 39 * 299 / 296) ** 0.5
    assert_allclose(fit.coef, coef, rtol=1e-11)
    assert_allclose(fit.covariance(), bread @ scores.T @ scores @ bread if options else bread * fit.sigma**2, rtol=1e-9)
    assert_allclose(fit.residuals(frame), residuals, atol=1e-11)
    assert fit.r2 == pytest.approx(1 - residuals.var() / y.var())


@pytest.mark.parametrize("options", ERRORS)
@pytest.mark.parametrize("effects", ["", "| firm"])
def test_diagnostics_are_the_regressions_that_define_them(options, effects):
    frame = market()
    fit = lw.fit(frame, f"y ~ a {effects} | p ~ z1 + z2", **options)
    first = lw.fit(frame, f"p ~ a + z1 + z2 {effects}", **options)
    assert_allclose(
        [fit.first_stage.coef[:, 0], fit.first_stage.std_error[:, 0]], [first.coef[-2:], first.std_error[-2:]]
    )
    plain = lw.fit(frame, first.formula, **{key: options[key] for key in options if key in ("weights", "counts")})
    products = np.linalg.inv(plain.covariance()[-2:, -2:])
    effective = first.coef[-2:] @ products @ first.coef[-2:] / np.trace(first.covariance()[-2:, -2:] @ products)
    assert fit.first_stage.f == pytest.approx([effective])
    control = lw.fit(frame.assign(v=first.residuals(frame)), f"y ~ p + a + v {effects}", **options)
    assert fit.endogeneity().p_value == pytest.approx(control.p[-1])
    ((low, high),) = fit.anderson_rubin(0.9)
    for limit in (low, high):
        reduced = lw.fit(frame.assign(u=frame.y - limit * frame.p), f"u ~ a + z1 + z2 {effects}", **options)
        assert reduced.test("z1", "z2").p_value == pytest.approx(0.1)


@pytest.mark.parametrize("options", [{"errors": "HC1"}, {"cluster": "firm"}])
def test_hansens_statistic_is_that_of_two_step_gmm(options):
    frame = market()
    fit = lw.fit(frame, "y ~ a | p + q ~ z1 + z2 + z3", **options)
    X, Z, y = matrix(frame, "p", "q", "a"), matrix(frame, "a", "z1", "z2", "z3"), frame.y.to_numpy()
    scores = pd.DataFrame(Z * fit.residuals(frame)[:, None])
    scores = (scores.groupby(frame.firm).sum() if "cluster" in options else scores).to_numpy()
    root = np.linalg.inv(np.linalg.cholesky(scores.T @ scores))
    assert fit.overidentification().statistic == pytest.approx(np.square(left(root @ Z.T @ X, root @ Z.T @ y)).sum())


@pytest.mark.parametrize("options", ERRORS[:3])
def test_sanderson_and_windmeijer(options):
    frame = market()
    partial = lw.fit(frame, "p ~ a | q ~ z1 + z2 + z3").residuals(frame)
    joint = lw.fit(frame.assign(e=partial), "e ~ a + z1 + z2 + z3", **options).test("z1", "z2", "z3").f_statistic
    fit = lw.fit(frame, "y ~ a | p + q ~ z1 + z2 + z3", **options)
    assert fit.first_stage.f[0] == pytest.approx(joint * 3 / 2)
    assert "Sanderson-Windmeijer" in str(fit)
    with pytest.raises(lw.OptionError, match="one endogenous"):
        fit.anderson_rubin()


@pytest.mark.parametrize("options", ERRORS[:2])
def test_every_shape_of_the_anderson_rubin_set(options):
    shapes = set()
    for seed in range(12):
        frame = market(0.1, seed)
        fit = lw.fit(frame, "y ~ a | p ~ z2", **options)
        found = fit.anderson_rubin()
        shapes.add((len(found), int(np.isinf(found).sum())))
        assert ("are weak" in " ".join(str(fit).split())) == (fit.first_stage.f[0] < 10)
        for value in (-300, -5, 0, 2, 4, 300):
            p = lw.fit(frame.assign(u=frame.y - value * frame.p), "u ~ a + z2", **options).p[-1]
            assert any(low <= value <= high for low, high in found) == (p >= 0.05)
    assert shapes >= {(1, 2), (2, 2)}
    frame = market().eval("y = y + 5 * z2")
    assert lw.fit(frame, "y ~ a | p ~ z1 + z2", **options).anderson_rubin() == []


def test_levels_may_be_endogenous_or_instruments():
    frame = market().assign(high=lambda own: own.p > 0, band=lambda own: np.digitize(own.z1, [-1, 0, 1]))
    written = frame.assign(h=1.0 * frame.high, **{f"b{i}": 1.0 * (frame.band == i) for i in (1, 2, 3)})
    fit, other = lw.fit(frame, "y ~ a | high ~ C(band)"), lw.fit(written, "y ~ a | h ~ b1 + b2 + b3")
    assert_allclose([fit.coef, fit.std_error], [other.coef, other.std_error], rtol=1e-10)
    assert fit.first_stage.table()["term"].to_list() == ["C(band)[1]", "C(band)[2]", "C(band)[3]"]
    assert_allclose(fit.predict(frame[["a", "high"]]), other.predict(written))


def test_several_targets_a_stream_and_saving(tmp_path):
    frame = market()
    fit = lw.fit(iter([frame[:100], frame[100:]]), "y + q ~ a - 1 | p ~ z1 + z2")
    fit.save(tmp_path / "fit.lw")
    loaded, alone = lw.load(tmp_path / "fit.lw"), lw.fit(frame, "q ~ 0 + a | p ~ z1 + z2")
    assert str(loaded) == str(fit)
    assert_allclose(loaded.std_error[:, 1], alone.std_error)
    assert loaded.overidentification("q").p_value == pytest.approx(alone.overidentification().p_value)
    assert loaded.endogeneity("q").p_value == pytest.approx(alone.endogeneity().p_value)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ a | p + q ~ z1", "only 1, for 2"),
        ("y ~ a | p ~ a", "adds none"),
        ("y ~ a | p ~ I(2 * a)", "explain 'I"),
        ("y ~ a | firm | p ~ sqrt(firm)", "fixed effects explain"),
        ("y ~ a | p + q ~ z1 + I(3 * z1)", "explain 'I"),
    ],
)
def test_too_few_instruments(formula, message):
    with pytest.raises(lw.LeastwiseError, match=f"too few instruments.*{message}"):
        lw.fit(market(), formula)
