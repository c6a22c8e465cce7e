"""`leastwise fit` with --by or --window."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

import leastwise as lw
from leastwise.cli.options import Inferring, Showing, check_outputs, files_of, refuse, refuse_errors
from leastwise.cli.terminal import say, say_json


@Parameter(name="*", group="Many fits")
@dataclass(frozen=True, kw_only=True)
class Repeating:
    by: tuple[str, ...] = ()
    """Fit each group of this column's values by itself. Repeat it for up to three columns."""
    window: str | None = None
    """Fit each row's window: a number of rows, a span of --time such as 30d, or expanding."""
    min_rows: int | None = None
    """The fewest complete rows that give a window a fit."""
    output: Annotated[Path | None, Parameter(alias="-o")] = None
    """Write the table of fits to this file, and print a summary. By default the table is CSV on standard output."""

    def is_wanted(self) -> bool:
        if self.window is None:
            refuse("a fit with --window", min_rows=self.min_rows)
            refuse("a fit with --by or --window", output=None if self.by else self.output)
        return bool(self.by) or self.window is not None


def fit_many(
    data: str,
    rows: Any,
    target: str,
    shared: dict[str, Any],
    repeating: Repeating,
    inferring: Inferring,
    showing: Showing,
    save: Path | None,
    plot: Path | None,
) -> None:
    from leastwise.results.output import write_frames

    by, window, output, inputs = list(repeating.by) or None, repeating.window, repeating.output, files_of(data, rows)
    refuse_errors("a single fit", inferring if window is None else replace(inferring, time=None))
    refuse("a single fit", **{k: v for k, v in vars(showing).items() if k not in ("level", "full", "json")})
    check_outputs(inputs, save=save, plot=plot, output=output)
    fits: Any
    if window is None:
        refuse("a single fit, or windows", plot=plot)
        fits = lw.fit_by(rows, target, by=by, **shared)
        table = fits.table(showing.level)
    else:
        refuse("a single fit, or groups", save=save)
        fits = lw.rolling(rows, target, window, by, inferring.time, min_rows=repeating.min_rows, **shared)
        table = fits.table()
    if plot:
        fits.plot(plot, showing.level)
    if save:
        fits.save(save)
    if output or not showing.json:
        write_frames([table.fill_nan(None)], output, list(map(Path, inputs)))
    if showing.json:
        say_json(fits.to_dict())
    elif output:
        say(str(fits.summary(full=showing.full)))
