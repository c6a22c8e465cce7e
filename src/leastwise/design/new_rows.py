"""New rows for a fitted model: their columns matched by name, and the levels that the model never saw."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from leastwise.design.blocks import Block, Mask
from leastwise.design.design import Design
from leastwise.design.formula import Factor
from leastwise.design.layout import Layout
from leastwise.design.levels import refuse_text
from leastwise.errors import DataError, FormulaError, listing, warn
from leastwise.sources.arrays import as_array
from leastwise.sources.conformed import Conformed, Conversion, zone_problem
from leastwise.sources.inputs import Inputs, view
from leastwise.sources.names import Names
from leastwise.sources.parts import Part
from leastwise.sources.source import Source
from leastwise.sources.spelling import family, read_as
from leastwise.sources.table import Kind


@lru_cache(maxsize=32)
def for_rows(layout: Layout, targets: bool) -> Layout:
    """The same columns, from a design that reads the predictors alone, or the targets too."""
    design = layout.design
    formula = design.formula if targets else replace(design.formula, targets=())
    design = replace(design, formula=formula, weights=None, counts=None, roles={})
    return knowing(Layout(design, layout.levels), layout.levels)


def knowing(layout: Layout, levels: Mapping[Factor, Sequence[str]]) -> Layout:
    """A layout that reads new rows by these levels: NA may be one of them, and 1 may stand for 01."""
    known = {factor.column: tuple(labels) for factor, labels in levels.items() if factor.column}
    columns = layout.design.schema.items()
    schema = {name: own._replace(levels=known[name]) if name in known else own for name, own in columns}
    return Layout(replace(layout.design, schema=schema), layout.levels) if known else layout


def matched(
    data: Any, design: Design, target: Any = None, others: Mapping[str, tuple[Any, list[str]]] | None = None
) -> Source:
    """New rows as the design read its own: under its names, in any order or letter case, and by its spellings.

    `others` has further arrays by their roles, each with the names that it had in the fit.
    """
    wanted = list(design.request.columns)
    targets = [name for factor in design.formula.targets for name in factor.columns]
    predictors = [name for name in wanted if name not in targets]
    data = as_array(data, "the new rows") if isinstance(data, list | tuple) and design.positional > 1 else data
    if isinstance(data, np.ndarray) and design.positional > 1 and data.shape == (design.positional,):
        data = np.asarray(data)[None]  # one row
    inputs = Inputs(data)
    if target is not None:
        inputs.attach(target, "the target", "y", targets)
    for role, (values, own_names) in (others or {}).items():
        inputs.attach(values, role, role, own_names)
    source, given = inputs.source(), inputs.base
    if given.positional and design.positional and len(given.schema) != design.positional:
        raise DataError(f"The fit was made on {design.positional} columns, but the new rows have {len(given.schema)}.")
    if given.positional and not design.positional and not all(name in given.schema for name in predictors):
        raise DataError(
            f"The fit matches columns by name, and an array has none. Give a table with {listing(predictors)}."
        )
    names = Names(source.schema)
    try:
        own = {name: name if name in source.schema else names.match(name) for name in wanted}
    except FormulaError as error:
        raise DataError(f"The new rows lack a column that the fit needs. {error}") from None
    differing = (name for name, theirs in own.items() if source.schema[theirs] != design.schema[name])
    changed = {name: design.schema[name] for name in differing if _needs_change(source, design, name, own[name])}
    if changed:
        columns = {**source.schema, **{name: source.schema[theirs] for name, theirs in own.items()}, **changed}
        return Conformed(source, columns, own, ("the new rows", "the fit"))
    renamed = {name: (None, theirs) for name, theirs in own.items() if name != theirs}
    return view(source, renamed, {}) if renamed else source


def _needs_change(source: Source, design: Design, name: str, theirs: str) -> bool:
    """Whether a column has to be read otherwise than it would be alone. One that cannot be is refused."""
    column, trained = source.schema[theirs], design.schema[name]
    if column.kind is Kind.UNUSABLE:
        raise DataError(column.problem)
    change = Conversion(theirs, read_as(column, trained), trained)
    if problem := zone_problem(name, trained, "the fit", change.given, "the new rows"):
        raise DataError(problem)
    if column.codes or trained.codes:  # a labelled variable serves as levels and as numbers
        return change.given != column
    if change.possible or name in design.request.labels or family(trained.kind) is Kind.TEXT:
        return change.needed or change.given != column
    if family(column.kind) is Kind.TEXT and trained.kind is Kind.NUMBER:
        refuse_text(source, theirs, "Column")
    if source.in_memory and Part.holding(source, "").is_blank(theirs):  # None alone has no type
        return True
    raise DataError(f"Column {name!r} held {trained.kind}s in the fit, but holds {column.kind}s here. Convert it.")


Unseen = Counter[tuple[str, str]]  # rows, by factor and level


def unseen_levels(layout: Layout, block: Block) -> tuple[Unseen, Mask]:
    """The levels that the model never saw, and which of the block's rows have one."""
    unseen: Unseen = Counter()
    strange = np.zeros(block.length, bool)
    for factor, trained in layout.level_sets.items():
        codes, labels = block.factors.levels(factor)
        new = np.array([label not in trained for label in labels], bool)
        if new.any():
            codes = block.select(codes)
            rows = np.bincount(codes, minlength=len(labels)) * new
            unseen.update({(factor.name, labels[i]): int(rows[i]) for i in np.flatnonzero(rows)})
            strange |= new[codes]
    return unseen, strange


def report_unseen(unseen: Unseen, outcome: str) -> None:
    for name in dict.fromkeys(name for name, _ in unseen):
        labels = [label for factor, label in unseen if factor == name]
        warn(f"The fit never saw {listing(labels)} in {name}. {outcome}")
