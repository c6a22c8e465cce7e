"""Advice for a column whose name needs backticks in a formula."""

import re

from leastwise.design.formula.syntax import LETTER, cite, quote
from leastwise.sources.table import Schema

_PIECE = re.compile(rf"""`(?:[^`\\]|\\.)*+`?|"(?:[^"\\]|\\.)*+"?|{LETTER}+|\S""", re.DOTALL)


_MOST_PIECES = 10


def unquoted_columns(text: str, schema: Schema) -> list[str]:
    """The columns that `text` spells out without the backticks they need, apart from those named by a number."""
    spans = [piece.span() for piece in _PIECE.finditer(text)]
    found = dict.fromkeys(
        run
        for i, (start, _) in enumerate(spans)
        for _, end in spans[i : i + _MOST_PIECES]
        if end - start < 200 and (run := text[start:end]) in schema
    )
    return [name for name in found if quote(name) != name and not re.fullmatch(r"[0-9.]+|[A-Za-z]+|\W", name)]


def backtick_advice(name: str) -> str:
    return f"To mean the column {cite(name)}, put it in backticks: {cite(quote(name))}."
