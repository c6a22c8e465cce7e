"""`where=`: keeps the rows of any source for which a formula expression is true."""

from functools import partial

from leastwise.design.blocks import Mask
from leastwise.design.formula import Factor, evaluate, parse_factor
from leastwise.design.formula.functions import typed
from leastwise.design.formula.scaling import unlearnt
from leastwise.errors import FormulaError, excerpt
from leastwise.sources.source import Request, Source
from leastwise.sources.table import Kind, Schema, Table
from leastwise.sources.views import Subset


def where_rows(source: Source, test: str) -> Source:
    """A row for which the test has no answer, because a value is missing, is left out."""
    if not test:
        return source
    schema = source.schema
    factor = parse_factor(test, schema)
    if factor.declared or factor.degree or typed(factor.node, schema)[1] is not Kind.BOOLEAN:
        raise FormulaError(f"where={excerpt(test)} is not true or false. Write a test, as in 'year >= 2000'.")
    if factor.scalings:
        raise unlearnt(factor.scalings[0])
    own = {name: schema[name] for name in factor.columns}
    text = frozenset(name for name, column in own.items() if column.kind in (Kind.TEXT, Kind.CATEGORY))
    return Subset(source, partial(_passes, factor, own), Request(factor.columns, text))


def _passes(test: Factor, schema: Schema, table: Table) -> Mask:
    return evaluate(test, table, schema) == 1
