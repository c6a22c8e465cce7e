"""Spares polars the columns of a lazy frame that a formula does not read."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import polars as pl

from leastwise.design.formula import Node, parse_expression
from leastwise.design.formula.syntax import layers
from leastwise.errors import FormulaError
from leastwise.sources.names import Names
from leastwise.sources.table import Column, Kind


def narrowed(frame: pl.LazyFrame, formula: str, others: Sequence[Any]) -> pl.LazyFrame:
    """Only the columns that a formula reads, and those among `others`, so that polars need not compute the rest."""
    texts = [text for text in others if isinstance(text, str)]
    with suppress(FormulaError, pl.exceptions.PolarsError, OSError):  # reported when the whole frame is bound
        schema, node = dict.fromkeys(frame.collect_schema(), Column(Kind.NUMBER)), parse_expression(formula)
        nodes = [node, *(Node("name", text) if text in schema else parse_expression(text) for text in texts)]
        leaves = [leaf for node in nodes for layer in layers(node) for leaf in layer]
        if node.ops == ("~",) and formula not in schema and all(leaf.kind != "dot" for leaf in leaves):
            names = Names(schema)
            wanted = {names.match(leaf.value) if leaf.kind == "name" else leaf.value for leaf in leaves}
            return frame.select(pl.nth([at for at, name in enumerate(schema) if name in wanted]))
    return frame
