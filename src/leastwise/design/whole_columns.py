"""Learns what a design needs of whole columns before the fit: exact quantiles, bases, means and spreads."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from leastwise.design.bases import Quadrature, Spline, quadrature, shares
from leastwise.design.design import Design, flag_of
from leastwise.design.encoder import row_weights
from leastwise.design.formula import Factor, Node, evaluate, evaluate_levels, names_in, parse_factor, render
from leastwise.design.formula.scaling import asked, learning_calls
from leastwise.design.formula.syntax import cite
from leastwise.errors import DataError
from leastwise.numerics.extended import Floats, Indices
from leastwise.sources.source import Request, Source, require_repeatable
from leastwise.sources.table import Table

MOST_BINS = 1 << 16

CountedNumbers = Callable[[Table], tuple[Floats, Floats]]  # finite numbers, and how often each counts


def _ordered(bits: Indices) -> Indices:
    """Between a float's bits and an integer that sorts as the float does, either way."""
    return bits ^ (bits >> 63 & np.int64(2**63 - 1))


class _Bins(NamedTuple):
    """Counts of the values, less the last `shift` of their bits."""

    keys: Indices
    counts: Floats
    shift: int

    @staticmethod
    def of(keys: Indices, counts: Floats, shift: int = 0) -> "_Bins":
        if len(counts) and counts.min() == counts.max():
            keys = np.sort(keys)
        else:
            keys, counts = keys[order := np.argsort(keys, kind="stable")], counts[order]
        further = 0
        if len(keys) > MOST_BINS:
            differences = np.bincount(np.frexp((keys[1:] ^ keys[:-1]).view(np.uint64).astype(float))[1], minlength=66)
            further = int(np.count_nonzero(differences[:0:-1].cumsum() >= MOST_BINS))
        keys = keys >> further
        starts = np.flatnonzero(np.r_[True, keys[1:] != keys[:-1]][: len(keys)])
        return _Bins(keys[starts], np.add.reduceat(counts, starts), shift + further)

    def merged(self, other: "_Bins") -> "_Bins":
        shift = max(self.shift, other.shift)
        keys = np.r_[self.keys >> shift - self.shift, other.keys >> shift - other.shift]
        return _Bins.of(keys, np.r_[self.counts, other.counts], shift)


def _binned(values: CountedNumbers, within: _Bins | None, table: Table) -> _Bins:
    numbers, counts = values(table)
    keys = _ordered((numbers + 0.0).view(np.int64))
    inside = slice(None) if within is None else np.isin(keys >> within.shift, within.keys)
    return _Bins.of(keys[inside], counts[inside])


def quantiles(source: Source, request: Request, values: CountedNumbers, shares: Sequence[float]) -> Floats | None:
    """R's default quantiles; None without values. Past MOST_BINS distinct values, further passes narrow them down."""
    bins = source.reduce(partial(_binned, values, None), request, _Bins.merged)
    if bins is None or not len(bins.keys):
        return None
    places = np.array(shares) * (bins.counts.sum() - 1)
    ranks = np.r_[np.floor(places), np.ceil(places)]
    while True:
        at = np.searchsorted(bins.counts.cumsum(), ranks, "right")
        if not bins.shift:
            low, high = _ordered(bins.keys[at]).view(np.float64).reshape(2, -1)
            return low + (high - low) * (places % 1)
        wanted = np.zeros(len(bins.keys), bool)
        wanted[at] = True
        ranks = ranks - (bins.counts * ~wanted).cumsum()[at]
        bins = source.reduce(partial(_binned, values, bins._replace(keys=bins.keys[wanted])), request, _Bins.merged)
        assert bins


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


def _scaling(call: Node, rule: Quadrature) -> tuple[str, float, float]:
    """As in R, the spread is the root mean square about the centre, with n - 1: by default, the standard deviation."""
    (centre, spread), count = asked(call), float(rule.weights.sum())
    if not count:
        raise DataError(f"{cite(call)} has no value to learn from, since every row lacks one. Leave it out.")
    middle = float(np.average(rule.points, weights=rule.weights)) if centre is None else centre - rule.origin
    if spread is None:
        gaps = (rule.points - middle) * np.sqrt(rule.weights / max(count - 1, 1))
        if not (spread := math.hypot(*gaps)):
            raise DataError(f"{cite(call)} needs at least two distinct values. Leave it out.")
    return render(call), rule.origin + middle if centre is None else centre, spread


def _with_scalings(source: Source, design: Design) -> Design:
    """One pass, which learns each scale() and center() that has no unlearnt one inside it."""
    waiting = set(design.unlearnt_scalings)
    calls = [call for call in design.unlearnt_scalings if waiting.isdisjoint(learning_calls(call.args[0]))]
    subjects = [parse_factor(f"as.numeric({render(call.args[0])})", design.schema) for call in calls]
    weighing = replace(design, keep_missing=False)  # which would read the targets, and they may be scaled themselves

    def summarise(table: Table) -> list[Quadrature]:
        kept, rules = _repeats(weighing, table), []
        for subject in subjects:
            x = evaluate(subject, table, design.schema)
            known = np.isfinite(x) & (kept > 0)
            rules.append(quadrature(x[known], kept[known], 1))
        return rules

    def merge(first: list[Quadrature], second: list[Quadrature]) -> list[Quadrature]:
        return [p + q for p, q in zip(first, second, strict=True)]

    if (rules := source.reduce(summarise, design.request, merge)) is None:
        raise DataError(f"There are no rows to learn {cite(calls[0])} from. Check the data, and any where=.")
    schema = dict(design.schema)
    for call, rule in zip(calls, rules, strict=True):
        column = schema[name := names_in(call)[0]]
        schema[name] = column._replace(scalings=(*column.scalings, _scaling(call, rule)))
    return replace(design, schema=schema)


def learn(source: Source, design: Design) -> Design:
    """Fill in what depends on whole columns: scalings, orthogonal polynomials, splines' knots and stand-in means."""
    if design.learnt:
        return design
    needs = (f"{factor.name} without {factor.lacks}" for factor in design.lacking)
    require_repeatable(source, 'missing="indicator"' * design.keep_missing, *needs)
    while design.unlearnt_scalings:
        design = _with_scalings(source, design)
    polynomials = {f for f in design.factors if f.basis_lacks and not f.spline}
    wanted = [f for f in design.factors if not f.categorical and (design.keep_missing or f in polynomials)]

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
    bases = {**design.bases, **{f: _spline(source, design, f) for f in design.factors if f.spline and f.basis_lacks}}
    fills, flags = {}, {}
    for factor, (rule, gaps) in zip(wanted, found or (), strict=False):
        if factor in polynomials:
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
