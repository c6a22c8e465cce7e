"""Reports of lines and tables, as terminal text, HTML, Markdown or LaTeX. Users' text stays text in each."""

import html
import re
import textwrap
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from leastwise.display.numbers import number, p_value

WIDTH = 100

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "²": "$^2$"}
_LATEX |= {"<": "$<$", ">": "$>$", "|": "$|$", "[": "{[}", "]": "{]}", "*": "{*}"} | {c: f"\\{c}" for c in "&%$#_{}"}


def printable(text: str) -> str:
    """With control characters spelled out, so that they cannot act on a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or unicodedata.category(c) == "Zs" else repr(c)[1:-1] for c in text)


def _cells(text: str) -> int:
    """How wide a terminal draws it."""
    if text.isascii():
        return len(text)
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)


@dataclass(frozen=True)
class Grid:
    """A table whose first column is text and whose others are numbers."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]

    def _all(self) -> list[list[str]]:
        return [[printable(cell) for cell in row] for row in (self.header, *self.rows)]

    def text(self) -> str:
        rows = self._all()
        widths = [max(map(_cells, column)) for column in zip(*rows, strict=True)]
        gaps = [[" " * (width - _cells(cell)) for cell, width in zip(row, widths, strict=True)] for row in rows]
        return "\n".join(
            "  ".join([row[0] + gap[0], *map(str.__add__, gap[1:], row[1:])]).rstrip()
            for row, gap in zip(rows, gaps, strict=True)
        )

    def html(self) -> str:
        def line(row: list[str], tag: str) -> str:
            sides = ["left", *["right"] * (len(row) - 1)]
            cells = (f'<{tag} style="text-align:{s}">{_html(cell)}</{tag}>' for cell, s in zip(row, sides, strict=True))
            return f"<tr>{''.join(cells)}</tr>"

        header, *rows = self._all()
        body = "".join(line(row, "td") for row in rows)
        return f"<table><thead>{line(header, 'th')}</thead><tbody>{body}</tbody></table>"

    def markdown(self) -> str:
        header, *rows = ([_markdown(cell) for cell in row] for row in self._all())
        return "\n".join(f"| {' | '.join(row)} |" for row in (header, [":--", *["--:"] * (len(header) - 1)], *rows))

    def latex(self) -> str:
        header, *rows = (" & ".join(map(_latex, row)) + r" \\" for row in self._all())
        opening = rf"\begin{{tabular}}{{l{'r' * (len(self.header) - 1)}}}"
        return "\n".join([opening, r"\hline", header, r"\hline", *rows, r"\hline", r"\end{tabular}"])


def frame_grid(frame: Any, title: str) -> Grid:
    """A polars frame of a column of names and columns of numbers."""

    def cell(name: str, value: float) -> str:
        return p_value(value) if name == "p" else f"{value:,}" if isinstance(value, int) else number(value)

    names = frame.columns[1:]
    return Grid([title, *names], [[row[0], *map(cell, names, row[1:])] for row in frame.iter_rows()])


def _html(text: str) -> str:
    return html.escape(text).replace("$", "<span>$</span>")  # a notebook would typeset what lies between two


def _markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|~&$#])", r"\\\1", text)


def _latex(text: str) -> str:
    return "".join(_LATEX.get(c, c) for c in text)


@dataclass(frozen=True, repr=False)
class Report:
    """Paragraphs, each a table or a list of lines."""

    parts: Sequence[Grid | Sequence[str]]

    def __repr__(self) -> str:
        def wrapped(line: str) -> str:
            return textwrap.fill(printable(line), WIDTH, subsequent_indent="  ", break_on_hyphens=False)

        return "\n\n".join(p.text() if isinstance(p, Grid) else "\n".join(map(wrapped, p)) for p in self.parts if p)

    def _repr_html_(self) -> str:
        def paragraph(lines: Sequence[str]) -> str:
            return f"<p>{'<br>'.join(_html(printable(line)) for line in lines)}</p>"

        return "".join(p.html() if isinstance(p, Grid) else paragraph(p) for p in self.parts if p)

    def markdown(self) -> str:
        def paragraph(lines: Sequence[str]) -> str:
            return "  \n".join(_markdown(printable(line)) for line in lines)

        return "\n\n".join(p.markdown() if isinstance(p, Grid) else paragraph(p) for p in self.parts if p)

    def latex(self) -> str:
        def paragraph(lines: Sequence[str]) -> str:
            return " \\\\\n".join(_latex(printable(line)) for line in lines)

        return "\n\n".join(p.latex() if isinstance(p, Grid) else paragraph(p) for p in self.parts if p)
