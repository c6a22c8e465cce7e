"""The one-screen summary of a logistic fit."""

from typing import Any

import numpy as np

from leastwise.display.numbers import number, p_value
from leastwise.display.report import Grid, Report
from leastwise.errors import listing
from leastwise.linear.penalised.penalty import method_name
from leastwise.linear.penalised.result import penalty_note, sparse_grid
from leastwise.linear.summary import brief, design_notes, heading, term_rows

_MOST_TABLES, _MOST_COLUMNS, _MOST_ROWS = 3, 7, 24


def summarise(fit: Any, level: float, full: bool) -> Report:
    labels, shrinkage = fit.labels, fit.shrinkage
    method = "Logistic regression" if len(labels) == 2 else "Softmax regression"
    method += " with Firth's correction" * fit.firth + (
        f", {method_name(shrinkage.l1_ratio).lower()}" if shrinkage else ""
    )
    modelled = repr(labels[1]) if len(labels) == 2 else "each class"
    opening = [
        *heading(method, fit.layout, fit.n, fit.dropped),
        f"Coefficients are log odds of {modelled} against {labels[0]!r}.",
    ]
    shown = labels[1:] if full else labels[1 : 1 + (_MOST_COLUMNS if shrinkage else _MOST_TABLES)]
    deviance = f"deviance {number(fit.deviance)} (null {number(fit.null_deviance)})"
    if shrinkage:
        coefs = fit.rule.unshifted(fit.intercept)[:, : len(shown)]
        headings = list(shown) if len(labels) > 2 else ["estimate"]
        grids = [
            sparse_grid(
                "term", fit.terms, coefs, shrinkage.scales, fit.intercept, headings, None if full else _MOST_ROWS
            )
        ]
        statistics = [*shrinkage.path.lines(0, "log loss"), f"On the training rows: {deviance}"]
        closing = [penalty_note(shrinkage.standardize, False, fit.converged)]
    else:
        grids = [
            _coefficients(fit, k, label if len(labels) > 2 else "term", level, full) for k, label in enumerate(shown)
        ]
        statistics = [f"{deviance}; log-likelihood {number(fit.loglik)}, AIC {number(fit.aic)}, BIC {number(fit.bic)}"]
        ending = f"Converged in {fit.iterations} iterations." if fit.converged else "The fit did not converge."
        closing = [f"Standard errors: {fit.errors}. {ending}"]
    if len(shown) < len(labels) - 1:
        closing.append(f"{len(labels) - 1 - len(shown)} more classes are in fit.table() (--full).")
    if fit.aliased:
        closing.append(f"Not estimated, because aliased with other terms: {listing(fit.aliased)}.")
    return Report(
        [brief(opening, full), *grids, statistics, [*brief([*closing, *design_notes(fit.layout)], full), *fit.notes]]
    )


def _coefficients(fit: Any, k: int, title: str, level: float, full: bool) -> Grid:
    with np.errstate(over="ignore"):
        columns = [fit.coef, fit.std_error, fit.z, fit.p, fit.odds_ratio, *np.exp(fit.confidence_interval(level))]
    values = np.array([column.reshape(len(column), -1)[:, k] for column in columns]).T

    def row(i: int) -> list[str]:
        coef, error, z, p, *odds = values[i]
        if not np.isfinite(coef):
            word = "aliased" if fit.is_aliased[i] else "undetermined" if np.isnan(coef) else f"{coef:+}"
            return [fit.layout.names[i], word, *[""] * 6]
        return [
            fit.layout.names[i],
            number(coef),
            number(error, 4),
            number(z, 3),
            p_value(p),
            *(number(v, 4) for v in odds),
        ]

    tail = 50 * (1 - level)
    header = [title, "estimate", "std error", "z", "p", "odds ratio", f"{tail:g}%", f"{100 - tail:g}%"]
    return Grid(header, term_rows(fit.layout, row, full, len(fit.labels) - 1))
