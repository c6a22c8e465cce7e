"""The command that applies a saved model."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

import leastwise as lw
from leastwise.cli.options import Flag, Reading, Surplus, files_of, refuse_surplus, source
from leastwise.cli.terminal import progress
from leastwise.errors import OptionError


def predict(
    model: Path,
    data: str,
    /,
    *surplus: Surplus,
    output: Annotated[str | None, Parameter(alias="-o")] = None,
    interval: Literal["confidence", "prediction"] | None = None,
    level: float | None = None,
    scale: Literal["model", "original"] | None = None,
    weights: str | None = None,
    residuals: Flag = False,
    threshold: float | None = None,
    keep: tuple[str, ...] = (),
    reading: Reading = None,
) -> None:
    """Apply a saved model: one output row for each input row, in order.

    Args:
        model: A file written by --save.
        data: The rows to predict. Columns are matched by name.
        output: A CSV, TSV, Excel, Parquet or Arrow file; by default, CSV on standard output.
            A name that ends in a slash is a folder of Parquet files, which Dask workers write themselves.
        interval: Add limits for the mean (confidence) or for a new observation (prediction).
        level: The coverage of the interval (default 0.95).
        scale: With original, a model of log(y) predicts in y's own units.
        weights: A column with the new rows' precision weights, for prediction intervals.
        residuals: Add the target less the prediction.
        threshold: For two classes, the probability from which the positive one is predicted (default 0.5).
        keep: A column of the input, such as an id, to copy as text. Repeat it for more.
    """
    refuse_surplus(surplus, "predict model.lw 'parts/*.csv' -o predictions.csv")
    fit, rows = lw.load(model), source(data, reading)
    if isinstance(fit, lw.Moments):
        raise OptionError(f"{str(model)!r} holds moments, not a model. Make one with: leastwise fit ... --save MODEL")
    given = {"interval": interval, "level": level, "scale": scale, "weights": weights, "residuals": residuals or None}
    given = {name: value for name, value in (given | {"threshold": threshold}).items() if value is not None}
    frames = fit.predictions(rows, keep=keep, **given)
    with progress(output is not None or not sys.stdout.isatty()):
        replace(frames, inputs=[model, *map(Path, files_of(data, rows))]).write(output)
