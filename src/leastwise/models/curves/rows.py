"""Binds a curve to a dataset, and gathers the rows that every step of the search reads."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from leastwise.dataset.dataset import Dataset
from leastwise.dataset.gather import Gathered, gather
from leastwise.dataset.prepare import Arguments, bind
from leastwise.design.formula import Factor, Formula
from leastwise.design.levels import refuse_text
from leastwise.errors import LimitError, OptionError, warn
from leastwise.models.curves.equations import parse_equations, starting_names
from leastwise.models.curves.functions import CurveModel, bind_function
from leastwise.numerics.extended import Floats
from leastwise.sources.inputs import Data, Values
from leastwise.sources.table import Schema

MAX_VALUES = 200_000_000


class CurveRows(NamedTuple):
    """Each input and each target is a row of its array."""

    x: Floats
    y: Floats
    weights: Floats | None

    def take(self, index: Any) -> "CurveRows":
        return CurveRows(self.x[:, index], self.y[:, index], None if self.weights is None else self.weights[index])

    @staticmethod
    def of(held: Gathered, weighted: bool) -> "CurveRows":
        x, y = np.ascontiguousarray(held.matrix.T), np.ascontiguousarray(held.targets.T)
        x.flags.writeable = y.flags.writeable = False  # the user's function is handed views of them
        return CurveRows(x, y, held.scale if weighted else None)


def bind_curve(
    data: Data, model: str | Sequence[str] | Callable[..., Any], start: Any, target: Values, given: Arguments
) -> tuple[Dataset, CurveModel]:
    """The dataset's terms are the curve's inputs."""
    named = isinstance(target, str) or (isinstance(target, list | tuple) and all(isinstance(t, str) for t in target))
    texts, curves = [model] if isinstance(model, str) else model, list[CurveModel]()
    if callable(texts):
        if target is None:
            raise OptionError("A function needs target=, a column's name or an array of the values to fit.")
    elif not isinstance(texts, list | tuple) or not texts or not all(isinstance(text, str) for text in texts):
        raise OptionError(
            "The model must be an equation such as 'y = a*exp(-b*x)', a list of them, or a function. "
            "Pass an array of y as target=."
        )
    elif named:
        raise OptionError("An equation names its own target, on the left. Leave target out.")
    if given.missing != "drop":
        raise OptionError("A curve has no term for an indicator of missing values. Leave out missing.")

    def formula(schema: Schema, targets: tuple[Factor, ...], others: list[str]) -> Formula:
        if callable(texts):
            curves.append(bind_function(texts, start, targets, others, schema))
        else:
            curves.append(parse_equations(texts, starting_names(start), schema))
            if hidden := [name for name in curves[0].terms if name in schema]:
                warn(
                    f"{hidden[0]!r} is both a column and in start. It is fitted as a parameter; "
                    "rename it to use the column."
                )
        return Formula(curves[0].targets, tuple((factor,) for factor in curves[0].inputs))

    source, design = bind(data, target, given, make_formula=formula)
    for factor in design.categorical:
        refuse_text(source, factor.columns[0], "Column")
    return Dataset(source, design), curves[0]


def gather_curve(rows: Dataset, repeated: bool = False) -> Gathered:
    """With `repeated`, each row stands as often as it counts."""

    def check_size(length: int, inputs: int) -> None:
        if length * (inputs + len(rows.design.formula.targets)) > MAX_VALUES:
            raise LimitError(f"A curve's columns are held in memory, up to {MAX_VALUES:,} values. Fit a sample.")

    held = gather(rows, dense=True, check_size=check_size)
    if not (repeated and rows.design.counts):
        return held
    check_size(rows.census.n, held.matrix.shape[1])
    return held.take(np.arange(len(held.counts)).repeat(held.counts.astype(np.int64)))._replace(
        counts=np.ones(rows.census.n)
    )
