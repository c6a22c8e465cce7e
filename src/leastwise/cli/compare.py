"""The command that asks whether a linear model is enough."""

from pathlib import Path

import leastwise as lw
from leastwise.cli.options import (
    Flag,
    Printing,
    Reading,
    Selecting,
    Surplus,
    check_outputs,
    files_of,
    keywords,
    refuse_surplus,
    source,
)


def compare(
    data: str,
    target: str,
    /,
    *surplus: Surplus,
    folds: int = 5,
    groups: str | None = None,
    forward: Flag = False,
    learning_curve: Flag = False,
    method: tuple[str, ...] = (),
    seed: int = 0,
    plot: Path | None = None,
    selecting: Selecting | None = None,
    printing: Printing | None = None,
    reading: Reading = None,
) -> None:
    """Set a linear model's held-out error beside that of more flexible methods.

    Args:
        data: A file, a folder, a quoted glob, or - for CSV on standard input.
        target: A formula, or a column of numbers or classes to explain by all the others.
        folds: How many folds (default 5).
        groups: A column whose rows stay together in a fold.
        forward: For time series: score each stretch of rows by a fit to the rows before it.
        learning_curve: Also measure the error against the number of training rows, for --plot or --json.
        method: Try only this one beside the line, such as splines. Repeat it for more.
        seed: The seed of the folds and samples (default 0).
        plot: Draw the comparison into this PNG, SVG or PDF file.
    """
    refuse_surplus(surplus, "compare 'parts/*.csv' 'y ~ a + b'")
    rows = source(data, reading)
    check_outputs(files_of(data, rows), plot=plot)
    result = lw.compare(
        rows,
        target,
        folds=folds,
        groups=groups,
        forward=forward,
        learning_curve=learning_curve,
        methods=method or None,
        seed=seed,
        **keywords(selecting),
    )
    if plot:
        result.plot(plot)
    (printing or Printing()).print(result)
