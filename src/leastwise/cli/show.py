"""The command that prints saved models."""

from pathlib import Path
from typing import Literal

import leastwise as lw
from leastwise.cli.options import Flag, Showing, check_outputs, refuse, show_moments
from leastwise.cli.terminal import say, say_json
from leastwise.errors import OptionError, excerpt


def show(
    model: Path,
    /,
    *more: Path,
    format: Literal["text", "markdown", "latex", "html"] = "text",
    keep: tuple[str, ...] = (),
    drop: tuple[str, ...] = (),
    label: tuple[str, ...] = (),
    stars: Flag = False,
    plot: Path | None = None,
    showing: Showing | None = None,
) -> None:
    """Print a saved model's summary, or several side by side.

    Args:
        model: A file written by --save.
        more: Further models to set beside it.
        format: Print the side-by-side table as text (default), markdown, latex or html.
        keep: Show only this term in the table; * stands for any text. Repeat it for more.
        drop: Leave this term out of the table. Repeat it for more.
        label: Rename a term, as in 'educ=Years of school'. Repeat it for more.
        stars: Mark p-values below 0.05, 0.01 and 0.001.
        plot: Draw the table's terms with their intervals into this .png, .svg or .pdf file.
    """
    showing, paths = showing or Showing(), [model, *more]
    if not (more or keep or drop or label or stars or plot) and format == "text":
        loaded = lw.load(model)
        return show_moments(loaded, showing.json) if isinstance(loaded, lw.Moments) else showing.show_model(loaded)
    if showing.anova or showing.vif or showing.hypothesis:
        raise OptionError("--anova, --vif and --test apply to one model, shown as text or JSON. Show it alone.")
    check_outputs(paths, plot=plot)
    unique = len({path.stem for path in paths}) == len(paths)
    fits = {path.stem if unique else str(path): lw.load(path) for path in paths}
    if showing.json:
        refuse("a table, not to --json", keep=keep, drop=drop, label=label, stars=stars, plot=plot)
        return say_json({name: fit.to_dict() for name, fit in fits.items()})
    kept = keep or ("*" if showing.full else None)
    table = lw.side_by_side(fits, keep=kept, drop=drop, labels=dict(map(_renaming, label)), stars=stars)
    if plot:
        table.plot(plot, level=showing.level)
    return say(table if format == "text" else getattr(table, format)())


def _renaming(text: str) -> tuple[str, str]:
    """Split at the first = outside brackets, since a term such as ns(x, df=3) has its own."""
    depth = 0
    for place, character in enumerate(text):
        depth += (character in "([") - (character in ")]")
        if character == "=" and not depth:
            return text[:place].strip(), text[place + 1 :].strip()
    raise OptionError(f"--label {excerpt(text)} needs a name and a label, as in 'educ=Years of school'.")
