"""Learns what a design needs of whole columns, before the fit."""

from dataclasses import replace
from typing import Any

import numpy as np

from leastwise.design.design import Design, flag_of
from leastwise.design.encoder import row_weights
from leastwise.design.formula import (
    Factor,
    evaluate,
    evaluate_levels,
)
from leastwise.design.polynomials import Quadrature, quadrature
from leastwise.design.quantiles import quantiles
from leastwise.design.splines import Spline, shares
from leastwise.errors import DataError
from leastwise.numerics.extended import Floats
from leastwise.sources.source import Source, require_repeatable
from leastwise.sources.table import Table


def _repeats(design: Design, table: Table) -> Floats:
    """How often each row counts towards what is learnt of whole columns."""
    weights, counts = row_weights(design, table)
    kept = np.ones(table.length) if counts is None else np.nan_to_num(counts)
    kept = kept if weights is None else kept * (weights > 0)
    for target in design.formula.targets if design.keep_missing else ():
        if design.labelled:
            kept = kept * (evaluate_levels(target, table, design.schema).codes >= 0)
        else:
            kept = kept * ~np.isnan(evaluate(target, table, design.schema))
    return kept


def _spline(source: Source, design: Design, factor: Factor) -> Spline:
    def values(table: Table) -> tuple[Floats, Floats]:
        x, kept = evaluate(factor, table, design.schema), _repeats(design, table)
        assert factor.spline
        low, high = factor.spline.bounds or (-np.inf, np.inf)
        known = np.isfinite(x) & (kept > 0) & (x >= low) & (x <= high)
        return x[known], kept[known]

    return Spline.of(factor, quantiles(source, design.request, values, shares(factor).tolist()))


def learn(source: Source, design: Design) -> Design:
    """Fill in what depends on whole columns: orthogonal polynomials, splines' knots and stand-in means."""
    if design.learnt:
        return design
    needs = (f"{factor.name} without {factor.lacks}" for factor in design.factors if factor.lacks)
    require_repeatable(source, 'missing="indicator"' * design.keep_missing, *needs)
    wanted = [f for f in design.factors if not f.categorical and (design.keep_missing or (f.lacks and not f.spline))]

    def summarise(table: Table) -> list[tuple[Quadrature, int]]:
        kept, parts = _repeats(design, table), []
        for factor in wanted:
            x = evaluate(factor, table, design.schema)
            known, degree = np.isfinite(x) & (kept > 0), 0 if factor.spline else factor.degree
            parts.append((quadrature(x[known], kept[known], degree), int((np.isnan(x) & (kept > 0)).sum())))
        return parts

    def merge(first: list[Any], second: list[Any]) -> list[tuple[Quadrature, int]]:
        return [(p + q, m + n) for (p, m), (q, n) in zip(first, second, strict=True)]

    found = source.reduce(summarise, design.request, merge) if wanted else None
    bases = {**design.bases, **{f: _spline(source, design, f) for f in design.factors if f.spline and f.lacks}}
    fills, flags = {}, {}
    for factor, (rule, gaps) in zip(wanted, found or (), strict=False):
        if factor.lacks and not factor.spline:
            if (basis := rule.basis()) is None:
                raise DataError(f"{factor.name} needs more than {factor.degree} distinct values. Use a lower degree.")
            bases[factor] = basis
        if design.keep_missing:
            fills[factor] = (
                rule.origin + float(np.average(rule.points, weights=rule.weights)) if len(rule.points) else 0.0
            )
            if gaps:
                flags[flag_of(factor)] = factor
    terms = sorted([*design.formula.terms, *((flag,) for flag in flags)], key=len)
    return replace(design, formula=replace(design.formula, terms=tuple(terms)), bases=bases, fills=fills, flags=flags)
