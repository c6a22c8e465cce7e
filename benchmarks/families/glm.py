"""Poisson and gamma regression to the optimum, and Poisson with three fixed effects."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import leastwise as lw
from benchmarks.datasets import Floats, correlated, names
from benchmarks.families.logistic import answer
from benchmarks.families.panels import COLUMNS, THREE_EFFECTS, fixest, sized
from benchmarks.harness import Contender, Row, Setting, Workload, estimates, race


def problem(rows: int, columns: int, family: str) -> tuple[Floats, Floats]:
    rng, X = np.random.default_rng(1), correlated(rows, columns)
    mean = np.exp(0.5 + X @ rng.standard_normal(columns) / columns**0.5 / 2)
    return X, rng.poisson(mean).astype(float) if family == "poisson" else rng.gamma(2, mean / 2)


def ours(X: Floats, y: Floats, family: str) -> Contender:
    """With the family's default errors, which for Poisson are robust."""
    return Contender(
        "leastwise", lambda: ((fit := lw.glm(X, y, family)).coef, fit.std_error), lambda found: answer(found[0])
    )


def long(family: str, setting: Setting) -> Iterator[Row]:
    from glum import GeneralizedLinearRegressor
    from sklearn.linear_model import GammaRegressor, PoissonRegressor

    X, y = problem(setting.rows(1_000_000), 50, family)
    stock = PoissonRegressor if family == "poisson" else GammaRegressor
    for name, model in (
        ("glum", GeneralizedLinearRegressor(family=family, alpha=0, gradient_tol=1e-7)),
        ("scikit-learn Newton", stock(alpha=0, solver="newton-cholesky", tol=1e-7)),
    ):
        peer = Contender(name, partial(model.fit, X, y), lambda fit: answer(np.r_[fit.intercept_, fit.coef_]))
        yield race(f"1,000,000 x 50, {family}", peer, ours(X, y, family), 5, setting, digits=6)


def small(setting: Setting) -> Iterator[Row]:
    import statsmodels.api as sm

    def run(X: Floats, y: Floats, family: Any) -> tuple[Floats, Floats]:
        fit = sm.GLM(y, sm.add_constant(X), family).fit(tol=1e-10)
        return fit.params, fit.bse

    for name, family in (("poisson", sm.families.Poisson()), ("gamma", sm.families.Gamma(sm.families.links.Log()))):
        X, y = problem(300, 5, name)
        peer = Contender("statsmodels", partial(run, X, y, family), lambda found: answer(found[0]))
        yield race(f"300 x 5, {name}", peer, ours(X, y, name), 1, setting, digits=6)


def three_effects(setting: Setting) -> Iterator[Row]:
    """The mixed panel. Its own noise makes the counts overdispersed, and a few workers have only zeros."""
    import pyfixest as pf

    frame = sized("mixed", setting.rows(1_000_000))
    scores = (frame["y"] / frame["y"].std()).to_numpy()
    frame = frame.with_columns(y=np.random.default_rng(1).poisson(np.exp(scores)))
    rows = frame.to_pandas()

    def run() -> tuple[list[str], Floats, Floats]:
        fit = lw.glm(rows, THREE_EFFECTS, "poisson")
        return fit.terms, fit.coef, fit.std_error

    mine = Contender("leastwise", run, lambda found: estimates(*found))
    peer = fixest(frame, THREE_EFFECTS, "HC1", None, setting.folder, "fepois") or Contender(
        "pyfixest",
        partial(pf.fepois, THREE_EFFECTS, rows, vcov="hetero"),
        lambda fit: estimates(names(COLUMNS), fit.coef()),
    )
    yield race("1,000,000 x 10, Poisson, worker, firm and year: mixed", peer, mine, 2, setting, digits=6)


WORKLOADS = [
    Workload("glm-poisson", partial(long, "poisson"), ("glum",)),
    Workload("glm-gamma", partial(long, "gamma"), ("glum",)),
    Workload("glm-small", small, ("statsmodels",)),
    Workload("glm-effects", three_effects, ("pyfixest",)),
]
