"""The formula language: its grammar, its algebra of terms, and its evaluator."""

from leastwise.data.formula.arithmetic import compiled, compute
from leastwise.data.formula.factors import Factor, column_factor, parse_factor
from leastwise.data.formula.formulas import Formula, all_columns, parse_formula
from leastwise.data.formula.names import Names, match_column
from leastwise.data.formula.parser import parse_expression
from leastwise.data.formula.syntax import Node, names_in, quote, render
from leastwise.data.formula.values import evaluate, evaluate_levels

__all__ = [
    "Factor",
    "Formula",
    "Names",
    "Node",
    "all_columns",
    "column_factor",
    "compiled",
    "compute",
    "evaluate",
    "evaluate_levels",
    "match_column",
    "names_in",
    "parse_expression",
    "parse_factor",
    "parse_formula",
    "quote",
    "render",
]
