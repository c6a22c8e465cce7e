"""Leverage and Cook's distance beside statsmodels, and the whole audit beside our own fit."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import leastwise as lw
from benchmarks.datasets import Floats, regression
from benchmarks.harness import Answer, Contender, Row, Setting, Workload, estimates, race

MOST_FITS = 30  # the audit may take as long as this many


def measures(found: tuple[Floats, Floats]) -> Answer:
    """Of each measure, a thousand rows spread over the table."""
    rows = np.linspace(0, len(found[0]) - 1, 1000).astype(int)
    named = zip(("leverage", "Cook's distance"), found, strict=True)
    return {f"{name} of row {row}": values[row] for name, values in named for row in rows}


def influence(setting: Setting) -> Iterator[Row]:
    import statsmodels.api as sm

    X, y = regression(setting.rows(1_000_000), 20)
    with_constant = sm.add_constant(X)

    def theirs() -> tuple[Floats, Floats]:
        found = sm.OLS(y, with_constant).fit().get_influence()
        return found.hat_matrix_diag, found.cooks_distance[0]

    def ours() -> tuple[Floats, Floats]:
        found = lw.influence(lw.fit(X, y), X, target=y, dfbetas=False)
        return found["leverage"].to_numpy(), found["cooks_distance"].to_numpy()

    contenders = Contender("statsmodels", theirs, measures), Contender("leastwise", ours, measures)
    yield race("Fit, leverage and Cook's distance, 1,000,000 x 20", *contenders, 10, setting, digits=8)


def whole(setting: Setting) -> Iterator[Row]:
    X, y = regression(setting.rows(1_000_000), 20)

    def fits() -> Any:
        return [lw.fit(X, y) for _ in range(MOST_FITS)][-1]

    def audit() -> Any:
        return lw.examine(lw.fit(X, y), X, target=y).to_dict()["fit"]

    peer = Contender(f"{MOST_FITS} of our fits", fits, lambda fit: estimates(fit.terms, fit.coef))
    ours = Contender("leastwise", audit, lambda fit: estimates(fit["terms"], fit["coef"]))
    yield race("Fit and whole audit, not drawn, 1,000,000 x 20", peer, ours, 1, setting)


WORKLOADS = [Workload("audit-influence", influence, ("statsmodels",)), Workload("audit-whole", whole)]
