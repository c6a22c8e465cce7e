"""Average marginal effects of a logit, with their standard errors. The fits themselves are not timed."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import leastwise as lw
from benchmarks.datasets import correlated
from benchmarks.harness import Answer, Contender, Row, Setting, Workload, race


def answer(terms: Any, estimates: Any, errors: Any) -> Answer:
    return {
        f"{name} of {term.removesuffix('[True]').removesuffix('[T.True]')}": float(value)
        for name, values in (("effect", estimates), ("error", errors))
        for term, value in zip(terms, values, strict=True)
    }


def of_frame(frame: Any) -> Answer:
    return answer(frame["term"], frame["estimate"], frame["std_error"])


def logit(with_level: bool, setting: Setting) -> Iterator[Row]:
    import pandas as pd
    import statsmodels.formula.api as smf

    rng, X = np.random.default_rng(1), correlated(setting.rows(1_000_000), 5)
    rows = pd.DataFrame(X, columns=list("abcde")).assign(member=rng.random(len(X)) < 0.4)
    rows["y"] = 1 * (X @ [0.5, -0.4, 0.3, 0.6, -0.5] + 0.5 * rows.member + rng.logistic(size=len(X)) > 0)
    formula = f"y ~ {'member + ' * with_level}a + b + c + d + e"
    fit, theirs = lw.logistic(rows, formula), smf.logit(formula, rows).fit(disp=0, tol=1e-12)
    ours = Contender("leastwise", lambda: lw.marginal_effects(fit, rows), of_frame)
    peer = Contender(
        "statsmodels",
        lambda: theirs.get_margeff(dummy=with_level),
        lambda found: answer(theirs.params.index[1:], found.margeff, found.margeff_se),
    )
    yield race(f"1,000,000 rows, 5 slopes{' and a contrast' * with_level}", peer, ours, 10, setting, digits=6)


WORKLOADS = [
    Workload("marginal-slopes", partial(logit, False), ("statsmodels",)),
    Workload("marginal-contrasts", partial(logit, True), ("statsmodels",)),
]
