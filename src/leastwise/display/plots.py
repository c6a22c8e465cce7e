"""What all plots share. They are matplotlib figures that need no pyplot and no screen."""

import io
import os
import textwrap
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from leastwise.display.text import printable
from leastwise.errors import OptionError
from leastwise.store.atomic import replacing

BLUE, ORANGE, GREEN, PINK, GREY = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#6B6B6B"
COLOURS = (BLUE, ORANGE, GREEN, PINK, "#E69F00", "#56B4E9", "#000000", "#882255")  # distinct to colour-blind readers


class Plot(Figure):
    """A figure that a notebook shows by itself."""

    def rendered(self, kind: str = "png") -> bytes:
        buffer = io.BytesIO()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            self.savefig(buffer, format=kind, dpi=130)
        return buffer.getvalue()

    def _repr_png_(self) -> bytes:
        return self.rendered()

    def saved(self, path: str | os.PathLike[str] | None, inputs: Iterable[Path] = ()) -> "Plot":
        """Itself, after it is written to `path` if there is one. That may not be among `inputs`."""
        if path is not None:
            kind = Path(path).suffix.lower().removeprefix(".")
            if kind not in ("png", "svg", "pdf"):
                raise OptionError(f"Cannot draw into {os.fspath(path)!r}. End its name in .png, .svg or .pdf.")
            with replacing(path, inputs=inputs) as file:
                file.write(self.rendered(kind))
        return self


def panels(count: int = 1, columns: int = 2, size: tuple[float, float] = (5.2, 3.8)) -> tuple[Plot, list[Any]]:
    """A figure and its axes, each of this size in inches."""
    columns = min(count, columns)
    rows = -(-count // columns)
    figure = Plot(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
    axes = [figure.add_subplot(rows, columns, index + 1) for index in range(count)]
    for own in axes:
        own.spines[["top", "right"]].set_visible(False)
        own.set_prop_cycle(color=COLOURS)
        own.grid(alpha=0.2)
        own.set_axisbelow(True)
    return figure, axes


def label(text: object, most: int = 40) -> str:
    """Users' text as a label: short, never typeset as mathematics, and never hidden from a legend."""
    shown = printable(str(text))
    shown = shown if len(shown) <= most else f"{shown[: most - 1]}…"
    return " " * shown.startswith("_") + shown.replace("$", r"\$")


def describe(axes: Any, title: str, x: str, y: str) -> None:
    """Name a panel and its axes. Pass users' text through `label` first."""
    axes.set_title(textwrap.fill(title, 56), loc="left", fontsize=11)
    axes.set(xlabel=x, ylabel=y)
