"""Binds the arguments of an estimator to a source and a design."""

from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from leastwise.data.arrays import MatrixSource
from leastwise.data.design import MAX_COLUMNS, MAX_WIDE_COLUMNS, Design, powers
from leastwise.data.formula import (
    Factor,
    Formula,
    all_columns,
    column_factor,
    names_in,
    parse_expression,
    parse_factor,
    parse_formula,
    render,
)
from leastwise.data.formula.syntax import layers
from leastwise.data.inputs import Inputs
from leastwise.data.levels import refuse_text
from leastwise.data.source import Source
from leastwise.data.sparse_matrices import refuse_wide
from leastwise.data.splines import Spline
from leastwise.data.table import Column, Kind, Schema
from leastwise.data.views import View
from leastwise.errors import DataError, FormulaError, LimitError, OptionError, choose, warn

Names = tuple[str, ...]


def bind(
    data: Any,
    target: Any,
    *,
    intercept: bool = True,
    weights: Any = None,
    counts: Any = None,
    cluster: Any = None,
    missing: str = "drop",
    client: Any = None,
    second_pass: str = "",
    penalised: bool = False,
    labelled: bool = False,
) -> tuple[Source, Design]:
    """`second_pass` names what will read the rows again, so that a stream is refused before it is touched."""
    if not isinstance(intercept, int | np.bool_):
        raise OptionError(f"intercept takes True or False, not a {type(intercept).__name__}. Pass weights by keyword.")
    if weights is counts is cluster is None and missing == "drop" and _are_plain(data, target):
        return _paired(data, target), _plain_design(data.shape[1], bool(intercept), penalised, labelled)
    if isinstance(target, int | np.integer):  # pandas numbers the columns that have no names
        target = str(target)
    refuse_wide(data, penalised)
    if type(data).__name__ == "LazyFrame" and isinstance(target, str):
        from leastwise.data.frames import narrowed

        data = narrowed(data, target, [weights, counts, *(cluster if isinstance(cluster, list | tuple) else [cluster])])
    inputs = Inputs(data, client)
    if not inputs.base.repeatable:
        require_repeatable(inputs.base, second_pass, 'missing="indicator"' * (missing == "indicator"), _whole(target))
    if hasattr(inputs.base, "formula_for"):
        target, weights, counts = _for_moments(inputs.base, target, weights, counts)
    if not inputs.base.schema and target is not None and inputs.base.length in (0, None):
        raise DataError("The table is empty: it has no columns.")
    if not isinstance(target, str | None) and (not _is_names(target) or (labelled and len(target) > 1)):
        target = inputs.attach(target, "the target", "y")
    if isinstance(cluster, list | tuple) and len(cluster) <= 3 and all(hasattr(one, "__len__") for one in cluster):
        clusters = tuple(name for one in cluster for name in _names(inputs, one, "cluster"))
    else:
        clusters = _names(inputs, cluster, "cluster")
    if len(clusters) > 2:
        raise OptionError(f"cluster names {len(clusters)} columns. Give one or two.")
    scales = _names(inputs, weights, "weights"), _names(inputs, counts, "counts")
    source = inputs.source()
    design = _design(
        tuple(source.schema.items()),
        target if isinstance(target, str | None) else tuple(target),
        bool(intercept),
        *scales,
        clusters,
        missing != "drop" and choose("missing", missing, ("drop", "indicator")) == "indicator",
        getattr(inputs.base, "width", len(inputs.base.schema)) if source.positional else 0,
        penalised,
        labelled,
    )
    for note in design.formula.notes:
        warn(note)
    return source, design


def _are_plain(X: Any, y: Any) -> bool:
    """Whether these are a float64 matrix and vector. The general route would take a sixth of a small fit's time."""
    arrays = type(X) is type(y) is np.ndarray and X.dtype == y.dtype == np.float64
    return bool(arrays and X.ndim == 2 and y.shape == X.shape[:1] and 0 < X.shape[1] < 1_000)


def _paired(X: Any, y: Any) -> Source:
    return View(MatrixSource(X, "x"), {"y": (MatrixSource(y[:, None], "y"), "y0")}, {"y": "the target"})


@lru_cache(maxsize=32)
def _plain_design(width: int, intercept: bool, penalised: bool, labelled: bool) -> Design:
    columns = tuple(_paired(np.empty((0, width)), np.empty(0)).schema.items())
    return _design(columns, ("y",), intercept, (), (), (), False, width, penalised, labelled)


def _whole(target: Any) -> str:
    """A term of a formula that depends on a whole column, if there is one."""
    with suppress(FormulaError):
        for layer in layers(parse_expression(target)) if isinstance(target, str) else ():
            for node in layer:
                if node.kind == "call" and node.value in ("poly", "bs"):
                    factor = parse_factor(render(node), dict.fromkeys(names_in(node), Column(Kind.NUMBER)))
                    if factor.lacks:
                        return f"{factor.name} without {factor.lacks}"
    return ""


def _for_moments(source: Any, target: Any, weights: Any, counts: Any) -> tuple[str, str | None, str | None]:
    """The formula, and the weights and counts that the moments were made with."""
    if not isinstance(target, str | None) and not _is_names(target):
        raise OptionError("Moments hold no rows to pair an array with. Name the target, as in 'y ~ a + b'.")
    design = source.moments.design
    for role, given, own in (("weights", weights, design.weights), ("counts", counts, design.counts)):
        if given is not None and not (own and isinstance(given, str) and given == own.name):
            raise OptionError(f"Moments keep the {role} that they were made with. Give these to lw.moments.")
    return source.formula_for(target), design.weights and design.weights.name, design.counts and design.counts.name


def _is_names(value: Any) -> bool:
    return isinstance(value, list | tuple) and bool(value) and all(isinstance(name, str) for name in value)


def _names(inputs: Inputs, value: Any, role: str) -> Names:
    if value is None:
        return ()
    return (value,) if isinstance(value, str) else tuple(inputs.attach(value, role, role, shadow=False))


@lru_cache(maxsize=32)
def _design(
    columns: tuple[tuple[str, Column], ...],
    target: str | Names | None,
    intercept: bool,
    weights: Names,
    counts: Names,
    clusters: Names,
    keep_missing: bool,
    positional: int,
    penalised: bool,
    labelled: bool,
) -> Design:
    schema = dict(columns)
    scales = [_scale(names, schema, role) for names, role in ((weights, "weights"), (counts, "counts"))]
    groups = tuple(column_factor(name, schema) for name in clusters)
    aside = {name for factor in (*scales, *groups) if factor for name in factor.columns}
    dot = [name for name, column in columns if name not in aside and not column.counter]
    formula = _formula(target, schema, dot)
    formula = replace(formula, intercept=formula.intercept and intercept)
    if labelled and len(formula.targets) != 1:
        raise FormulaError("This needs exactly one target, as in 'y ~ x'.")
    for factor in formula.targets:
        if (factor.declared and not labelled) or factor.degree:
            raise FormulaError(f"The target {factor.name!r} must be one column of numbers.")
    if not formula.terms and not formula.intercept:
        raise FormulaError("The model has no terms and no intercept. Add one or the other.")
    width = sum(prod(len(powers(factor)) for factor in term) for term in formula.terms) + len(formula.targets)
    if width > (limit := MAX_WIDE_COLUMNS if penalised else MAX_COLUMNS):
        raise LimitError(f"The design has {width:,} columns, past the limit of {limit:,}. Use fewer terms.")
    used = aside.union(*(factor.columns for term in (formula.targets, *formula.terms) for factor in term))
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
        bases={f: Spline.of(f) for term in formula.terms for f in term if f.spline and not f.lacks},
        penalised=penalised,
        labelled=labelled,
    )


def _scale(names: Names, schema: Schema, role: str) -> Factor | None:
    if len(names) > 1:
        raise DataError(f"Expected one column of {role}, but got {len(names)}.")
    return _column_or_expression(names[0], schema) if names else None


def _column_or_expression(text: str, schema: Schema) -> Factor:
    try:
        return column_factor(text, schema)
    except FormulaError:
        if not any(symbol in text for symbol in "(`/*^"):
            raise
    return parse_factor(text, schema)


def _formula(target: str | Names | None, schema: Schema, dot: list[str]) -> Formula:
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
        if target.column and design.schema[target.column].kind in (Kind.TEXT, Kind.CATEGORY):
            refuse_text(source, target.column, "The target")


def require_repeatable(source: Source, *needs: str) -> None:
    if not source.repeatable and (need := next(filter(None, needs), "")):
        raise OptionError(f"{need} needs a second pass over the rows, and {source.why_once}, or leave that out.")
