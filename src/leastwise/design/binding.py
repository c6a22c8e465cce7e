"""Binds a formula, weights and roles to the columns of a schema."""

from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache
from itertools import chain
from math import prod
from typing import Literal

from leastwise.design.bases import Spline
from leastwise.design.design import Design, Role, powers
from leastwise.design.formula.factors import Factor, column_factor, parse_factor
from leastwise.design.formula.formulas import Formula, all_columns, parse_formula
from leastwise.design.levels import refuse_text
from leastwise.errors import DataError, FormulaError, LimitError, OptionError
from leastwise.sources.source import Source
from leastwise.sources.table import MAX_COLUMNS, MAX_WIDE_COLUMNS, Column, Kind, Schema

ColumnNames = tuple[str, ...]


Targets = Literal["numbers", "classes", "either", "optional"]


@lru_cache(maxsize=32)
def make_design(
    columns: tuple[tuple[str, Column], ...],
    target: Formula | str | ColumnNames | None,
    intercept: bool,
    weights: ColumnNames,
    counts: ColumnNames,
    roles: tuple[tuple[Role, ColumnNames], ...],
    keep_missing: bool,
    positional: int,
    penalised: bool,
    targets: Targets,
    where: str,
) -> Design:
    """The arguments are hashable, so that a loop of small fits shares one design."""
    schema = dict(columns)
    scales, groups = scale_factors(schema, weights, counts), role_factors(schema, roles)
    others = [factor for factor in chain(scales, *groups.values()) if factor]
    dot = unused_columns(schema, others)
    formula = target if isinstance(target, Formula) else formula_of(target, schema, dot)
    formula = replace(formula, intercept=formula.intercept and intercept)
    for role, terms in ((Role.ABSORBED, formula.absorbed), (Role.INSTRUMENT, formula.instruments)):
        if terms:
            groups[role] = tuple(dict.fromkeys(chain(*terms)))
            others += groups[role]
    encoded = formula.terms + formula.instruments
    labelled = targets == "classes" or (targets == "either" and [f.categorical for f in formula.targets] == [True])
    if labelled and len(formula.targets) != 1:
        raise FormulaError("This needs exactly one target, as in 'y ~ x'.")
    for factor in formula.targets:
        if (factor.declared and not labelled) or factor.degree:
            raise FormulaError(f"The target {factor.name!r} must be one column of numbers.")
    if not (formula.terms or formula.intercept or formula.absorbed):
        raise FormulaError("The model has no terms and no intercept. Add one or the other.")
    width = sum(prod(len(powers(factor)) for factor in term) for term in encoded) + len(formula.targets)
    if width > (limit := MAX_WIDE_COLUMNS if penalised else MAX_COLUMNS):
        raise LimitError(f"The design has {width:,} columns, past the limit of {limit:,}. Use fewer terms.")
    used = {
        name for factor in chain(others, formula.targets, formula.offsets, *formula.terms) for name in factor.columns
    }
    skipped = tuple(name for name, column in columns if column.counter and name not in used and formula.dotted)
    kept = {name: column for name, column in columns if name in used}
    return Design(
        formula,
        kept,
        scales[0],
        scales[1],
        groups,
        keep_missing,
        skipped,
        tuple(name for name in dot if name not in used),
        positional,
        bases={f: Spline.of(f) for term in encoded for f in term if f.spline and not f.basis_lacks},
        penalised=penalised,
        labelled=labelled,
        where=where,
    )


def scale_factors(schema: Schema, weights: ColumnNames, counts: ColumnNames) -> list[Factor | None]:
    for names, role in ((weights, "weights"), (counts, "counts")):
        if len(names) > 1:
            raise DataError(f"Expected one column of {role}, but got {len(names)}.")
    return [_column_or_expression(names[0], schema) if names else None for names in (weights, counts)]


def role_factors(schema: Schema, roles: Iterable[tuple[Role, ColumnNames]]) -> dict[Role, tuple[Factor, ...]]:
    found = {role: tuple(column_factor(name, schema) for name in names) for role, names in roles if names}
    if len(clusters := found.get(Role.CLUSTER, ())) > 2:
        raise OptionError(f"cluster names {len(clusters)} columns. Give one or two.")
    if len(times := found.get(Role.TIME, ())) > 1:
        raise OptionError(f"time names {len(times)} columns. Give one.")
    return found


def unused_columns(schema: Schema, factors: Iterable[Factor | None]) -> list[str]:
    """The columns that `.` may stand for, given the factors that are not terms."""
    aside = {name for factor in factors if factor for name in factor.columns}
    return [name for name, column in schema.items() if name not in aside and not column.counter]


def _column_or_expression(text: str, schema: Schema) -> Factor:
    try:
        return column_factor(text, schema)
    except FormulaError:
        if not any(symbol in text for symbol in "(`/*^"):
            raise
    return parse_factor(text, schema)


def formula_of(target: str | ColumnNames | None, schema: Schema, dot: list[str]) -> Formula:
    if target is None:
        return all_columns(None, schema, dot)
    if isinstance(target, str) and "~" in target and target not in schema:
        return parse_formula(target, schema, dot)
    targets = tuple(_column_or_expression(name, schema) for name in ((target,) if isinstance(target, str) else target))
    read = {name for factor in targets for name in factor.columns}
    return replace(all_columns(None, schema, [name for name in dot if name not in read]), targets=targets)


def require_numeric_targets(source: Source, design: Design) -> None:
    if not design.formula.targets:
        raise FormulaError("There is no target. Name a column, or put one on the left of the formula, as in 'y ~ x'.")
    for target in design.formula.targets:
        column = design.schema[target.column] if target.column else Column(Kind.NUMBER)
        if target.column and column.kind in (Kind.TEXT, Kind.CATEGORY) and not column.codes:
            refuse_text(source, target.column, "The target")
