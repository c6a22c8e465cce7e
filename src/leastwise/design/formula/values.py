"""A factor's numbers or levels in a block of rows."""

import numpy as np
from numpy.typing import NDArray

from leastwise.design.formula.arithmetic import compute
from leastwise.design.formula.factors import Factor
from leastwise.design.formula.kinds import typed
from leastwise.design.formula.syntax import Node, cite
from leastwise.errors import DataError
from leastwise.sources.table import Kind, Levels, Schema, Table, label_of, levels_of_numbers


def evaluate(factor: Factor, table: Table, schema: Schema) -> NDArray[np.float64]:
    """The numbers of `factor.node`, with logicals as 0 and 1. It may be the table's own array: do not write to it."""
    node, kind = typed(factor.node, schema)
    if kind is Kind.TEXT:
        raise DataError(f"{cite(factor.name)} holds text where numbers are needed. Use a column of numbers.")
    return _values(node, table, schema)[0]


def evaluate_levels(factor: Factor, table: Table, schema: Schema) -> Levels:
    """The levels of `factor.node`."""
    node, kind = typed(factor.node, schema)
    if factor.column is not None:
        return table.levels(factor.column)
    values, labels = _values(node, table, schema)
    if kind not in (Kind.BOOLEAN, Kind.TEXT):
        return levels_of_numbers(values)
    codes = np.where(np.isnan(values), -1, values).astype(np.int32)
    return Levels(codes, labels if kind is Kind.TEXT else ["False", "True"])


def _values(node: Node, table: Table, schema: Schema) -> tuple[NDArray[np.float64], list[str]]:
    """Text takes part as codes into one list of labels, so that comparing it is comparing numbers."""
    labels: dict[str, int] = {}
    columns: dict[str, NDArray[np.float64]] = {}

    def encode(text: str) -> float:
        return labels.setdefault(label_of(text), len(labels))

    def lookup(name: str) -> NDArray[np.float64]:
        if name not in columns:
            if schema[name].kind in (Kind.TEXT, Kind.CATEGORY):
                codes, own = table.levels(name)
                columns[name] = np.array([*map(encode, own), np.nan])[codes]
            else:
                columns[name] = np.asarray(table.numbers(name), dtype=np.float64)  # products of integers overflow
        return columns[name]

    return compute(node, lookup, encode), list(labels)
