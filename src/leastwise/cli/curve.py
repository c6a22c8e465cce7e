"""The command that fits a curve."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

import leastwise as lw
from leastwise.cli.options import (
    Inferring,
    Reading,
    Showing,
    Weighing,
    check_outputs,
    files_of,
    keywords,
    pairs,
    source,
)
from leastwise.errors import OptionError


def curve(
    data: str,
    equation: str,
    /,
    *more: Annotated[str, Parameter(help="Further equations, for other targets, which may share parameters.")],
    start: tuple[str, ...] = (),
    lower: tuple[str, ...] = (),
    upper: tuple[str, ...] = (),
    cost: Literal["squared", "absolute", "huber"] = "squared",
    delta: float | None = None,
    save: Path | None = None,
    plot: Path | None = None,
    weighing: Weighing | None = None,
    inferring: Inferring | None = None,
    showing: Showing | None = None,
    reading: Reading = None,
) -> None:
    """Fit the parameters of any equation, and print its summary.

    Args:
        data: A CSV, TSV, Excel, Parquet or Arrow file; a folder or a quoted glob; or - for CSV on standard input.
        equation: Such as 'y = a*exp(-b*x)', in quotes.
        start: A parameter and its first guess, as in a=1. Repeat it for each.
        lower: A parameter's lowest value, as in b=0. Repeat it for more.
        upper: A parameter's highest value.
        cost: Minimise squared error (default), or absolute error or Huber's cost, which resist outliers.
        delta: Where Huber's cost turns linear, in the target's units. By default, the residuals decide.
        save: Write the model to this file.
        plot: Draw the curve and its residuals into this PNG, SVG or PDF file.
    """
    if more and not all("=" in text[1:-1] or "~" in text[1:-1] for text in (equation, *more)):
        raise OptionError(
            f"curve takes the data and equations, but got {2 + len(more)} arguments that are not all such. Put a glob "
            "or an equation in quotes, as in: leastwise curve 'parts/*.csv' 'y = a*exp(-b*x)'"
        )
    if not start:
        raise OptionError("Give each parameter a first guess, as in --start a=1 --start b=0.1.")
    first, least, most = pairs("start", start), pairs("lower", lower), pairs("upper", upper)
    rows = source(data, reading)
    if plot and not rows.repeatable:
        raise OptionError(f"--plot needs a second pass over the rows, and {rows.why_once}.")
    check_outputs(files_of(data, rows), save=save, plot=plot)
    bounds = {name: (least.get(name), most.get(name)) for name in least | most}
    fit = lw.curve_fit(
        rows, [equation, *more], first, cost=cost, delta=delta, bounds=bounds, **keywords(weighing, inferring)
    )
    if plot:
        fit.plot(rows, plot)
    if save:
        fit.save(save)
    (showing or Showing()).show_model(fit, rows)
