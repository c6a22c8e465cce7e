"""The command that prints saved models."""

from pathlib import Path
from typing import Literal

import leastwise as lw
from leastwise.cli.options import Flag, Showing, check_outputs, refuse, show_moments
from leastwise.cli.terminal import say, say_json
from leastwise.display.report import Report, frame_grid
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
        more: Further models to set beside it. With --anova, one other fit to test it against.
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
    if showing.anova and len(more) == 1:
        refuse("a table, not to --anova", keep=keep, drop=drop, label=label, stars=stars, plot=plot)
        return _show_nested(model, more[0], format, showing)
    if showing.anova or showing.vif or showing.hypothesis or showing.estimate or showing.effects:
        raise OptionError(
            "--anova, --vif, --test and their kin apply to one model, shown as text or JSON. Show it alone."
        )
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


def _show_nested(first: Path, second: Path, format: str, showing: Showing) -> None:
    from leastwise.results.inferential import Inferential

    refuse("one model", vif=showing.vif, test=showing.hypothesis, estimate=showing.estimate, effects=showing.effects)
    refuse("a side-by-side table", format=format != "text")
    small, large = lw.load(first), lw.load(second)
    if not (isinstance(small, Inferential) and isinstance(large, Inferential)):
        raise OptionError("--anova compares two fits that have standard errors. Leave it out.")
    table = small.anova(large)
    say_json({"anova": table}) if showing.json else say(Report([frame_grid(table, "model")]))
