"""Commands that read data and estimate something."""

from pathlib import Path
from typing import Any, Literal

import leastwise as lw
from leastwise.cli.options import (
    Penalising,
    Reading,
    Showing,
    Surplus,
    check_outputs,
    files_of,
    refuse,
    refuse_surplus,
    source,
)
from leastwise.errors import OptionError


def fit(
    data: str,
    target: str,
    /,
    *surplus: Surplus,
    intercept: bool = True,
    weights: str | None = None,
    counts: str | None = None,
    errors: str = "classical",
    lags: int | None = None,
    cluster: tuple[str, ...] = (),
    missing: Literal["drop", "indicator"] = "drop",
    rank: int | None = None,
    save: Path | None = None,
    plot: Path | None = None,
    penalising: Penalising | None = None,
    showing: Showing | None = None,
    reading: Reading = None,
) -> None:
    """Fit a linear model by least squares, with or without a penalty, and print its summary.

    Args:
        data: A CSV, TSV, Excel, Parquet or Arrow file; a folder or a quoted glob; saved moments; or - for CSV on
            standard input.
        target: A formula such as 'y ~ a + log(b)', or a column to explain by all the others.
        intercept: Whether the model has an intercept (default: it has).
        weights: A column of precision weights.
        counts: A column that says how often each row is repeated.
        errors: classical (default), HC0, HC1, HC2, HC3 or Newey-West.
        lags: The lags of Newey-West errors.
        cluster: A column to cluster the errors by. Give it twice for two.
        missing: Drop incomplete rows (default), or keep them with an indicator.
        rank: With several targets, the highest rank of the coefficients.
        save: Write the model to this file.
        plot: Draw the fit's plots into this PNG, SVG or PDF file.
    """
    refuse_surplus(surplus, "fit 'parts/*.csv' 'y ~ a + b'")
    refuse("a fit without --rank", plot=plot if rank is not None else None)
    penalty = (penalising or Penalising()).arguments()
    rows = source(data, reading)
    check_outputs(files_of(data, rows), save=save, plot=plot)
    if plot and not (penalty or rows.repeatable):
        raise OptionError(f"--plot needs a second pass over the rows, and {rows.why_once}.")
    shared: dict[str, Any] = {"intercept": intercept, "weights": weights, "counts": counts, "missing": missing}
    result: Any
    if penalty:
        refuse("a fit without a penalty", errors=errors != "classical", lags=lags, cluster=cluster, rank=rank)
        result = lw.elastic_net(rows, target, **shared, **penalty)
    else:
        result = lw.fit(rows, target, **shared, errors=errors, cluster=cluster or None, lags=lags, rank=rank)
    if plot:
        result.plot(plot) if penalty else result.plot(rows, plot)
    if save:
        result.save(save)
    (showing or Showing()).show(result)
