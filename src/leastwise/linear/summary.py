"""The one-screen summary of a fit."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from leastwise.data.blocks import Dropped
from leastwise.data.layout import Layout
from leastwise.data.table import Kind
from leastwise.display.numbers import number, p_value
from leastwise.display.report import Grid, Report
from leastwise.display.text import WIDTH, shortened
from leastwise.errors import listing
from leastwise.linear.prediction import Logarithm

_MOST_ROWS = (24, 12, 6)  # of each table, with one, two and more targets
_MOST_TARGETS = len(_MOST_ROWS)
_LONGEST_LINE = 2 * WIDTH - 20
_UNITS = {Kind.DATE: "days since 1970", Kind.DATETIME: "seconds since 1970 (UTC)", Kind.DURATION: "seconds"}
_PER_TARGET = "coef std_error t p lower upper r2 r2_adjusted f_statistic f_p_value rss sigma mse loglik aic bic"


def summarise(values: Mapping[str, Any], layout: Layout, dropped: Dropped, notes: Sequence[str], full: bool) -> Report:
    targets = values["targets"]
    parts: list[Grid | list[str]] = [brief(heading("Least squares", layout, values["n"], dropped), full)]
    for i, name in enumerate(targets if full else targets[:_MOST_TARGETS]):
        own = {**values, **{key: values[key][..., i] for key in _PER_TARGET.split() if len(targets) > 1}}
        parts += [_coefficients(own, layout, name if len(targets) > 1 else "term", full), _statistics(own)]
    closing = [f"Standard errors: {values['errors']}. The arithmetic assures {int(values['digits'])} digits."]
    if len(targets) > _MOST_TARGETS and not full:
        closing.append(f"{len(targets) - _MOST_TARGETS:,} more targets are in fit.table() (--full).")
    if values["aliased"]:
        closing.append(f"Not estimated, because aliased with other terms: {listing(values['aliased'])}.")
    return Report([*parts, [*brief([*closing, *design_notes(layout)], full), *notes]])


def brief(lines: list[str], full: bool) -> list[str]:
    return lines if full else [shortened(line, _LONGEST_LINE) for line in lines]


def heading(method: str, layout: Layout, n: int, dropped: Dropped) -> list[str]:
    design = layout.design
    rows = f"{n:,} {'observations' if design.counts else 'rows'}"
    rows += "".join(f", {role} {f.name}" for f, role in ((design.weights, "weights"), (design.counts, "counts")) if f)
    if dropped.rows:
        rows += f"; {dropped.rows:,} dropped for missing values ({dropped.explained()})"
    if dropped.weightless:
        rows += f"; {dropped.weightless:,} with a weight or count of zero left out"
    return [shortened(f"{method}: {design.text}", _LONGEST_LINE), rows]


def term_rows(layout: Layout, row: Callable[[int], list[str]], full: bool, tables: int = 0) -> list[list[str]]:
    """A row for each column or, to fit one screen, for the first few of each term."""
    spans = [range(layout.design.formula.intercept), *layout.spans.values()]
    most, room = len(layout.names), _MOST_ROWS[min(tables or len(layout.design.formula.targets), _MOST_TARGETS) - 1]
    if not full and most > room:
        most = next((m for m in range(room, 1, -1) if sum(min(len(s), m + 1) for s in spans) <= room), 1)
    rows: list[list[str]] = []
    blank = [""] * (len(row(0)) - 1)
    for span in spans:
        if not full and len(rows) >= room and len(layout.names) - span.start > 1:
            return [*rows, [f"... {len(layout.names) - span.start:,} more (--full)", *blank]]
        rows += map(row, span if len(span) <= most + 1 else span[:most])
        if len(span) > most + 1:
            rows.append([f"... {len(span) - most:,} more (--full)", *blank])
    return rows


def _coefficients(values: Mapping[str, Any], layout: Layout, title: str, full: bool) -> Grid:
    def row(i: int) -> list[str]:
        coef, error, t, p, lower, upper = (values[key][i] for key in _PER_TARGET.split()[:6])
        if np.isnan(coef):
            return [layout.names[i], "aliased", *[""] * 5]
        return [
            layout.names[i],
            number(coef),
            number(error, 4),
            number(t, 3),
            p_value(p),
            number(lower, 4),
            number(upper, 4),
        ]

    tail = 50 * (1 - values["level"])
    header = [title, "estimate", "std error", "t", "p", f"{tail:g}%", f"{100 - tail:g}%"]
    return Grid(header, term_rows(layout, row, full), narrow=not full)


def _statistics(values: Mapping[str, Any]) -> list[str]:
    def shown(key: str, digits: int = 6) -> str:
        return number(float(values[key]), digits)

    first = f"{'R²' if values['intercept'] else 'Uncentred R²'} {shown('r2', 4)}, adjusted {shown('r2_adjusted', 4)}"
    if not np.isnan(values["f_statistic"]):
        first += f"; F({values['df_model']:,}, {values['df_tests']:,}) = {shown('f_statistic', 4)}"
        first += f", p {p_value(float(values['f_p_value']), True)}"
    lines = [
        first,
        f"sigma {shown('sigma')} on {values['df_residual']:,} degrees of freedom; mean squared error {shown('mse')}",
    ]
    if not values["df_residual"]:
        return [*lines, "There are as many coefficients as rows, so standard errors, t and p are undefined."]
    if values["rss"] > 0:
        return [*lines, f"log-likelihood {shown('loglik')}, AIC {shown('aic')}, BIC {shown('bic')}"]
    if np.isnan(values["r2"]):
        return [*lines, "The target is constant, so t, p and R² are undefined."]
    return [*lines, "The fit is perfect, so t and p are undefined."]


def design_notes(layout: Layout) -> list[str]:
    """What a reader needs in order to interpret the terms."""
    design = layout.design
    contrasted = {f for term, full in layout.full.items() for f in term if f.categorical and f not in full}
    baselines = [f"{factor.name} = {labels[0]}" for factor, labels in layout.levels.items() if factor in contrasted]
    notes = [f"Baselines: {', '.join(baselines)}."] if baselines else []
    if single := [factor.name for factor, labels in layout.levels.items() if len(labels) == 1 and factor in contrasted]:
        notes.append(f"No effect can be estimated for {listing(single)}: the rows used have only one level.")
    numeric = {c for f in (*design.formula.targets, *design.factors) if not f.categorical for c in f.columns}
    for kind, unit in _UNITS.items():
        if names := [name for name, column in design.schema.items() if column.kind is kind and name in numeric]:
            notes.append(f"In {unit}: {listing(names)}.")
    if design.flags:
        flagged = listing(factor.name for factor in design.flags.values())
        notes.append(f"Missing numbers were replaced by their mean, and flagged: {flagged}.")
    if design.skipped:
        notes.append(f"Left out of '.', because it only numbers the rows: {listing(design.skipped)}.")
    if logs := [target.name for target in design.formula.targets if Logarithm.of(target)]:
        notes.append(f'Predictions are of {", ".join(logs)}; scale="original" (--scale original) undoes the logarithm.')
    return notes
