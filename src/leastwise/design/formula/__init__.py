"""The formula language: its grammar, its algebra of terms, and its evaluator."""

from leastwise.design.formula.factors import Factor, column_factor, parse_factor
from leastwise.design.formula.formulas import Formula, all_columns, parse_formula
from leastwise.design.formula.syntax import Node, names_in, parse_expression, quote, render
from leastwise.design.formula.values import compiled, compute, evaluate, evaluate_levels

__all__ = [
    "Factor",
    "Formula",
    "Node",
    "all_columns",
    "column_factor",
    "compiled",
    "compute",
    "evaluate",
    "evaluate_levels",
    "names_in",
    "parse_expression",
    "parse_factor",
    "parse_formula",
    "quote",
    "render",
]
