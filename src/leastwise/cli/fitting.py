"""Commands that read data and estimate something."""

from pathlib import Path
from typing import Literal

import leastwise as lw
from leastwise.cli.options import Reading, Showing, source
from leastwise.store.atomic import refuse_overwriting


def fit(
    data: str,
    target: str,
    /,
    *,
    intercept: bool = True,
    weights: str | None = None,
    counts: str | None = None,
    errors: str = "classical",
    lags: int | None = None,
    cluster: tuple[str, ...] = (),
    missing: Literal["drop", "indicator"] = "drop",
    save: Path | None = None,
    showing: Showing | None = None,
    reading: Reading = None,
) -> None:
    """Fit a linear model by least squares, and print its summary.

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
        save: Write the model to this file.
    """
    rows = source(data, reading)
    if save:
        refuse_overwriting(save, rows.paths)
    result = lw.fit(rows, target, intercept, weights, counts, errors, cluster or None, lags=lags, missing=missing)
    if save:
        result.save(save)
    (showing or Showing()).show(result)
