"""The contenders. Each is tuned on its training rows alone."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from leastwise.comparison.sample import Sample
from leastwise.design.design import Design
from leastwise.design.formula import evaluate, render
from leastwise.errors import SeparationError
from leastwise.models.least_squares.fit import fit
from leastwise.models.linear_classifier import linear_classifier
from leastwise.models.logistic.fit import logistic
from leastwise.models.penalised.fit import ridge
from leastwise.models.smoothers.conditional_mean import conditional_mean
from leastwise.models.smoothers.kernel import kernel_regression
from leastwise.models.smoothers.neighbours import knn
from leastwise.models.smoothers.network import mlp

SLOW_ROWS = 10_000

_FEWEST_VALUES = 10  # of a column that is worth a spline


class Method(NamedTuple):
    name: str
    fit: Callable[[Sample], Any]
    slow: bool = False  # it trains on at most SLOW_ROWS
    clamped: bool = False  # it would stray beyond the training range, and is not asked to


def _with_splines(design: Design, rows: Sample) -> str:
    """The formula with a spline for each numeric main effect that has enough values."""
    table, df, terms = rows.slice(0, min(rows.length, SLOW_ROWS)), 4 if rows.length < 300 else 6, []
    for factor, *others in design.formula.terms:
        plain = not (others or factor.categorical or factor.degree)
        if plain and len(np.unique(evaluate(factor, table, design.schema))) >= _FEWEST_VALUES:
            factor = replace(factor, text=f"bs({render(factor.node)}, df={df})")
        terms.append((factor, *others))
    return replace(design, formula=replace(design.formula, terms=tuple(terms), intercept=True)).text


def _is_discrete(design: Design, rows: Sample) -> bool:
    """Whether the rows fall into few enough cells for their means to be worth trying."""
    columns = {name for factor in design.factors for name in factor.columns}
    head = slice(SLOW_ROWS)
    values = [rows.levels[name].codes[head] if name in rows.levels else rows.numbers[name][head] for name in columns]
    return np.unique(np.nan_to_num(values, nan=np.inf), axis=1).shape[1] <= len(values[0]) / 5


def _logistic(rows: Sample, formula: str, missing: str) -> Any:
    try:
        if not (plain := logistic(rows, formula, missing=missing)).limits:
            return plain
    except SeparationError:
        pass
    return logistic(rows.take(slice(5 * SLOW_ROWS)), formula, "cv", folds=5, missing=missing)


def methods_for(design: Design, rows: Sample, seed: int) -> list[Method]:
    """The first ignores the predictors, and the second is the line that the others are set against."""
    missing = "indicator" if design.keep_missing else "drop"
    if design.labelled and not (target := design.formula.targets[0]).categorical:
        design = replace(design, formula=replace(design.formula, targets=(replace(target, text=f"C({target.text})"),)))
    formula, curved, constant = design.text, _with_splines(design, rows), f"{design.formula.targets[0].text} ~ 1"

    def method(name: str, estimator: Any, text: str = formula, slow: bool = False, **options: Any) -> Method:
        return Method(name, lambda own: estimator(own, text, missing=missing, **options), slow, text is curved)

    flexible = [method("nearest neighbours", knn, slow=True), method("neural network", mlp, slow=True, seed=seed)]
    if design.labelled:
        tuned = partial(logistic, alpha="cv", folds=5, seed=seed)
        return [
            method("class shares", logistic, constant),
            method("logistic", _logistic),
            method("ridge logistic", tuned, slow=True),
            method("least-squares classifier", linear_classifier),
            *[method("splines", tuned, curved, slow=True)] * ("bs(" in curved and curved != formula),
            *flexible,
        ]
    return [
        method("mean", fit, constant),
        method("linear", fit),
        method("ridge", ridge, seed=seed),
        *[method("splines", ridge, curved, seed=seed)] * ("bs(" in curved and curved != formula),
        *[method("conditional mean", conditional_mean)] * _is_discrete(design, rows),
        flexible[0],
        method("kernel regression", kernel_regression, slow=True),
        flexible[1],
    ]
