"""Binds a model to a source, and gathers the rows that every step of the search reads."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from leastwise.data.binding import bind, require_numeric_targets
from leastwise.data.blocks import NOTHING_DROPPED, Block, Dropped
from leastwise.data.design import Design
from leastwise.data.encoding import Encoder
from leastwise.data.formula import Formula, column_factor, parse_factor
from leastwise.data.inputs import Inputs
from leastwise.data.levels import refuse_text
from leastwise.data.source import Source
from leastwise.data.table import Table
from leastwise.errors import DataError, LimitError, OptionError, warn
from leastwise.nonlinear.curves.equations import parse_equations, starting_names
from leastwise.nonlinear.curves.functions import Model, bind_function
from leastwise.numerics.extended import Floats

MAX_VALUES = 200_000_000


class Rows(NamedTuple):
    """Each input and each target is a row of its array."""

    x: Floats
    y: Floats
    weights: Floats | None

    def take(self, index: Any) -> "Rows":
        return Rows(self.x[:, index], self.y[:, index], None if self.weights is None else self.weights[index])


def bind_model(
    data: Any, model: str | Sequence[str] | Callable[..., Any], start: Any, target: Any, weights: Any
) -> tuple[Source, Design, Model]:
    inputs = Inputs(data)
    base = inputs.base
    if hasattr(base, "formula_for"):
        raise DataError("A curve needs the rows themselves, and moments hold none. Give the data.")
    named = isinstance(target, str) or (isinstance(target, list | tuple) and all(isinstance(t, str) for t in target))
    if target is not None and named and not callable(model):
        raise OptionError("An equation names its own target, on the left. Leave target out.")
    if target is not None and not named:
        target = inputs.attach(target, "the target", "y")
    if weights is not None and not isinstance(weights, str):
        weights = inputs.attach(weights, "weights", "weights", ["(weights)"])[0]
    source = inputs.source()
    schema, bound = source.schema, None
    scale = None if weights is None else (column_factor if weights in schema else parse_factor)(weights, schema)
    texts = [model] if isinstance(model, str) else model
    if callable(model):
        if not target:
            raise OptionError("A function needs target=, a column's name or an array of the values to fit.")
        targets = bind(source, target)[1].formula.targets
        aside = {name for factor in (*targets, scale) if factor for name in factor.columns}
        others = [name for name, column in schema.items() if name not in aside and not column.counter]
        bound = bind_function(model, start, targets, others, schema)
    elif not isinstance(texts, list | tuple) or not texts or not all(isinstance(text, str) for text in texts):
        raise OptionError(
            "The model must be an equation such as 'y = a*exp(-b*x)', a list of them, or a function. "
            "Pass an array of y as target=."
        )
    curve = bound or parse_equations(texts, starting_names(start), schema)  # type: ignore[arg-type]
    if not bound and (hidden := [name for name in curve.terms if name in schema]):
        warn(f"{hidden[0]!r} is both a column and in start. It is fitted as a parameter; rename it to use the column.")
    for factor in curve.inputs:
        if factor.categorical:
            refuse_text(source, factor.columns[0], "Column")
    used = {name for factor in (*curve.targets, *curve.inputs, scale) if factor for name in factor.columns}
    formula = Formula(curve.targets, tuple((factor,) for factor in curve.inputs))
    kept = {name: column for name, column in schema.items() if name in used}
    design = Design(formula, kept, scale, positional=len(base.schema) if base.positional else 0)
    require_numeric_targets(source, design)
    if any(factor.declared or factor.degree for factor in curve.targets):
        raise OptionError("A curve's target must be one column of numbers, as in y or log(y).")
    return source, design, curve


def complete(design: Design, table: Table) -> tuple[Block, Floats]:
    """The rows without gaps: their inputs, followed by their targets."""
    encoder = Encoder(design, table)
    block, factors = encoder.block(), (*design.factors, *design.formula.targets)
    columns = np.empty((len(factors), block.length))
    for own, factor in zip(columns, factors, strict=True):
        own[:] = block.select(encoder.numbers(factor))
    return block, columns


def gather(source: Source, design: Design) -> tuple[Rows, Dropped]:
    def one(table: Table) -> tuple[Floats, Dropped]:
        block, columns = complete(design, table)
        return columns if block.weights is None else np.vstack([columns, block.weights]), block.dropped

    def require_room(values: int) -> None:
        if values > MAX_VALUES:
            raise LimitError(f"A curve's columns are held in memory, up to {MAX_VALUES:,} values. Fit a sample.")

    first, last = len(design.factors), len(design.factors) + len(design.formula.targets)
    require_room((source.length or 0) * last)
    parts, dropped, size = [], NOTHING_DROPPED, 0
    for columns, lost in source.map(one, design.request):
        parts.append(columns)
        dropped, size = dropped + lost, size + columns.size
        require_room(size)
    if not size:
        why = f" Values are missing: {dropped.explained()}." if dropped.rows else ""
        raise DataError(f"There are no rows to fit.{why} Give complete rows with a positive weight.")
    held = np.concatenate(parts, axis=1)
    held.flags.writeable = False  # the user's function is handed views of it
    return Rows(held[:first], held[first:last], held[last] if design.weights else None), dropped
