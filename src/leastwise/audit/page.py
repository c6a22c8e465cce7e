"""An audit as one page that needs no other file, no script and no network."""

from base64 import b64encode
from typing import TYPE_CHECKING

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from matplotlib import rc_context

from leastwise.display.numbers import number, p_value
from leastwise.display.plots import panels
from leastwise.display.report import Grid
from leastwise.display.text import printable
from leastwise.models.least_squares.diagnostics.plots import Panel, chosen
from leastwise.models.least_squares.result import LeastSquares

if TYPE_CHECKING:
    from leastwise.audit.examine import Audit

_MOST_TERMS = 60
_MOST_SINGULAR = 12


def page(audit: "Audit") -> str:
    templates = Environment(
        loader=PackageLoader("leastwise.audit", ""),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: value if isinstance(value, Markup) else printable(str(value)),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    singular = [number(value, 3) for value in audit.checks["collinearity"].figures["singular_values"]]
    if len(singular) > _MOST_SINGULAR:
        singular[_MOST_SINGULAR // 2 : -_MOST_SINGULAR // 2] = ["…"]
    return templates.get_template("page.html").render(
        audit=audit,
        pictures=[_picture(draw, audit) for draw in chosen(audit)],
        coefficients=_coefficients(audit.fit),
        singular=singular,
        number=number,
    )


def _picture(draw: Panel, audit: "Audit") -> tuple[str, str, str]:
    """A plot's title, its SVG in base 64, and its caption."""
    figure, (axes,) = panels(1, size=(4.6, 3.5))
    caption = draw(axes, audit)
    with rc_context({"svg.fonttype": "none"}):  # the browser has fonts for every script
        return axes.get_title("left"), b64encode(figure.rendered("svg")).decode(), caption


def _coefficients(fit: LeastSquares) -> Grid:
    columns, p = np.array([fit.coef, fit.std_error, *fit.confidence_interval()]), fit.p
    rows = [
        [name, *(number(value, 4) for value in columns[:, i]), p_value(p[i])]
        for i, name in enumerate(fit.terms[:_MOST_TERMS])
    ]
    return Grid(["term", "estimate", "std error", "95% from", "to", "p"], rows)
