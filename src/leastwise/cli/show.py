"""The command that prints saved models."""

from pathlib import Path
from typing import Literal

import leastwise as lw
from leastwise.cli.options import Showing, show_moments
from leastwise.cli.terminal import say, say_json
from leastwise.errors import OptionError


def show(
    model: Path, /, *more: Path, format: Literal["text", "markdown", "latex"] = "text", showing: Showing | None = None
) -> None:
    """Print a saved model's summary, or several side by side.

    Args:
        model: A file written by --save.
        more: Further models to set beside it.
        format: Print the side-by-side table as text (default), markdown or latex.
    """
    showing, paths = showing or Showing(), [model, *more]
    if not more and format == "text":
        loaded = lw.load(model)
        return show_moments(loaded, showing.json) if isinstance(loaded, lw.Moments) else showing.show_model(loaded)
    if showing.anova or showing.vif or showing.hypothesis:
        raise OptionError("--anova, --vif and --test apply to one model, shown as text or JSON. Show it alone.")
    unique = len({path.stem for path in paths}) == len(paths)
    fits = {path.stem if unique else str(path): lw.load(path) for path in paths}
    if showing.json:
        return say_json({name: fit.to_dict() for name, fit in fits.items()})
    table = lw.side_by_side(fits)
    return say(table if format == "text" else getattr(table, format)())
