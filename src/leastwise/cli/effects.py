"""The command that gives a saved model's marginal effects."""

from pathlib import Path
from typing import Literal

import leastwise as lw
from leastwise.cli.options import Flag, Reading, Surplus, check_outputs, files_of, refuse_surplus, source
from leastwise.cli.terminal import say, say_json
from leastwise.display.report import Report, frame_grid
from leastwise.errors import OptionError


def effects(
    model: Path,
    data: str,
    /,
    *surplus: Surplus,
    column: tuple[str, ...] = (),
    by: tuple[str, ...] = (),
    at: tuple[str, ...] = (),
    between: tuple[str, ...] = (),
    scale: Literal["response", "link"] = "response",
    level: float = 0.95,
    weights: str | None = None,
    where: str | None = None,
    plot: Path | None = None,
    json: Flag = False,
    reading: Reading = None,
) -> None:
    """Print how much a saved model's prediction changes with each column, on average.

    Args:
        model: A file written by --save.
        data: The rows to average over.
        column: A column whose effect is wanted. Repeat it for more. By default, all that the terms use.
        by: A column whose groups each get their own averages. Repeat it for more.
        at: Values to hold a column at, as in age=30,60. Repeat it for more columns.
        between: For the change between two values in place of a slope, as in age=30,60.
        scale: response (default) for the mean or the probability, or link for the linear predictor.
        level: The coverage of the limits (default 0.95).
        weights: A column that weighs the rows in the average.
        where: Use only the rows that pass a test. By default, the model's own.
        plot: Draw the predictions along the one --column into this PNG, SVG or PDF file.
        json: Print the result as JSON, at full precision.
    """
    from leastwise.results.inferential import Inferential

    refuse_surplus(surplus, "effects model.lw 'parts/*.csv'")
    fit, rows, held = lw.load(model), source(data, reading), _values("at", at)
    if not isinstance(fit, Inferential):
        raise OptionError(f"{str(model)!r} holds no fit with standard errors. Save one that has no penalty.")
    check_outputs([model, *files_of(data, rows)], plot=plot)
    if plot and (len(column) != 1 or not rows.repeatable):
        raise OptionError("--plot runs along one column, and reads the rows again. Give one --column, and a file.")
    pairs = _values("between", between)
    found = lw.marginal_effects(
        fit, rows, column or None, by=by, at=held, between=pairs, scale=scale, level=level, weights=weights, where=where
    )
    if plot:
        fit.plot_predictions(
            rows, column[0], plot, by=by, at=held, scale=scale, level=level, weights=weights, where=where
        )
    closing = [f"Standard errors: {fit.errors}."]
    say_json({"effects": found}) if json else say(Report([frame_grid(found, "term"), closing]))


def _values(option: str, texts: tuple[str, ...]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for text in texts:
        name, equals, values = text.partition("=")
        if not equals:
            raise OptionError(f"--{option} takes a column, an equals sign and values, as in --{option} age=30,60.")
        found.setdefault(name.strip(), []).extend(value.strip() for value in values.split(","))
    return found
