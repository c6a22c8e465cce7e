"""Reports of lines and tables, as terminal text, HTML, Markdown or LaTeX. Users' text stays text in each."""

import html
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from leastwise.display.latex import escaped, with_definitions
from leastwise.display.numbers import number, p_value
from leastwise.display.text import WIDTH, cells, printable, shortened_apart, wrapped


@dataclass(frozen=True)
class Grid:
    """A table whose first column is text and whose others are numbers."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    narrow: bool = False  # in a terminal, the first column is shortened to fit the width
    rules: Sequence[int] = ()  # the rows that have a line above them, in LaTeX and HTML
    marks: int = 0  # the most stars after a number; they stand aside, so that the digits stay in line

    def _all(self) -> list[list[str]]:
        return [[printable(cell) for cell in row] for row in (self.header, *self.rows)]

    def text(self) -> str:
        rows = self._all()
        if self.marks:
            rows = [[row[0], *(cell + " " * (self.marks - _overhang(cell)) for cell in row[1:])] for row in rows]
        widths = [max(map(cells, column)) for column in zip(*rows, strict=True)]
        if self.narrow and (excess := sum(widths) + 2 * len(widths[1:]) - WIDTH) > 0:
            widths[0] -= excess
            names = shortened_apart([row[0] for row in rows], widths[0])
            rows = [[name, *row[1:]] for name, row in zip(names, rows, strict=True)]
        gaps = [[" " * (width - cells(cell)) for cell, width in zip(row, widths, strict=True)] for row in rows]
        return "\n".join(
            "  ".join([row[0] + gap[0], *map(str.__add__, gap[1:], row[1:])]).rstrip()
            for row, gap in zip(rows, gaps, strict=True)
        )

    def html(self) -> str:
        def line(row: list[str], tag: str, ruled: bool = False) -> str:
            sides = ["left", *["center" if self.marks else "right"] * (len(row) - 1)]
            sides = [side + ";border-top:1px solid" * ruled for side in sides]
            tags = (f'<{tag} style="text-align:{s}">{_html(cell)}</{tag}>' for cell, s in zip(row, sides, strict=True))
            return f"<tr>{''.join(tags)}</tr>"

        header, *rows = self._all()
        body = "".join(line(row, "td", i in self.rules) for i, row in enumerate(rows))
        return f"<table><thead>{line(header, 'th')}</thead><tbody>{body}</tbody></table>"

    def markdown(self) -> str:
        header, *rows = ([_markdown(cell) for cell in row] for row in self._all())
        return "\n".join(f"| {' | '.join(row)} |" for row in (header, [":--", *["--:"] * (len(header) - 1)], *rows))

    def latex(self) -> str:
        header, *rows = (" & ".join(map(escaped, row)) + r" \\" for row in self._all())
        opening = rf"\begin{{tabular}}{{l{('c' if self.marks else 'r') * (len(self.header) - 1)}}}"
        rows = ["\\hline\n" * (i in (self.rules or (0,))) + row for i, row in enumerate(rows)]
        return with_definitions("\n".join([opening, r"\hline", header, *rows, r"\hline", r"\end{tabular}"]))


def _overhang(cell: str) -> int:
    """How far a number's stars or closing parenthesis reach past its digits."""
    found = re.search(r"\d(\*+|\))$", cell)
    return len(found[1]) if found else 0


def frame_grid(frame: Any, title: str) -> Grid:
    """A polars frame. If its first column holds the terms, the title stands in place of that one's name."""

    def cell(name: str, value: Any) -> str:
        if isinstance(value, float):
            return p_value(value) if name == "p" else number(value)
        return "" if value is None else f"{value:,}" if name.startswith("df") else str(value)

    names = frame.columns
    header = [title, *names[1:]] if names[0] == "term" else names
    return Grid(header, [list(map(cell, names, row)) for row in frame.iter_rows()])


def _html(text: str) -> str:
    # A notebook would typeset what lies between two dollars, or in \( \), \[ \] or \begin \end.
    return re.sub(r"[$\\]", r"<span>\g<0></span>", html.escape(text))


def _markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|~&$#])", r"\\\1", text)


@dataclass(frozen=True, repr=False)
class Report:
    """Paragraphs, each a table or a list of lines."""

    parts: Sequence[Grid | Sequence[str]]

    def __repr__(self) -> str:
        return "\n\n".join(p.text() if isinstance(p, Grid) else "\n".join(map(wrapped, p)) for p in self.parts if p)

    def _repr_html_(self) -> str:
        return self.html()

    def html(self) -> str:
        def paragraph(lines: Sequence[str]) -> str:
            return f"<p>{'<br>'.join(_html(printable(line)) for line in lines)}</p>"

        return "".join(p.html() if isinstance(p, Grid) else paragraph(p) for p in self.parts if p)

    def markdown(self) -> str:
        def paragraph(lines: Sequence[str]) -> str:
            return "  \n".join(_markdown(printable(line)) for line in lines)

        return "\n\n".join(p.markdown() if isinstance(p, Grid) else paragraph(p) for p in self.parts if p)

    def latex(self) -> str:
        def paragraph(lines: Sequence[str]) -> str:
            return with_definitions(" \\\\\n".join(escaped(printable(line)) for line in lines))

        return "\n\n".join(p.latex() if isinstance(p, Grid) else paragraph(p) for p in self.parts if p)


class Summarises(ABC):
    """A result that a terminal and a notebook show as its summary."""

    @abstractmethod
    def summary(self) -> Report: ...

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()
