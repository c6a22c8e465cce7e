"""The command that says whether to believe a fit."""

from pathlib import Path
from typing import Any, Literal

import leastwise as lw
from leastwise.cli.options import Flag, Reading, Surplus, check_outputs, files_of, refuse_surplus, source
from leastwise.cli.terminal import say, say_json


def audit(
    data: str,
    target: str,
    /,
    *surplus: Surplus,
    html: Path | None = None,
    term: str | None = None,
    json: Flag = False,
    full: Flag = False,
    intercept: bool = True,
    weights: str | None = None,
    counts: str | None = None,
    errors: str = "classical",
    lags: int | None = None,
    cluster: tuple[str, ...] = (),
    missing: Literal["drop", "indicator"] = "drop",
    reading: Reading = None,
) -> None:
    """Fit by least squares, and say in a few sentences whether to believe the result.

    Args:
        data: A CSV, TSV, Excel, Parquet or Arrow file; or a folder or a quoted glob.
        target: A formula such as 'y ~ a + log(b)', or a column to explain by all the others.
        html: Write a self-contained page, with plots, to this file.
        term: The coefficient to try to overturn. By default, the weakest few of those that are significant.
        json: Print the result as JSON, at full precision.
        full: Print the whole formula, and every row that was found, however many screens it takes.
        intercept: Whether the model has an intercept (default: it has).
        weights: A column of precision weights.
        counts: A column that says how often each row is repeated.
        errors: classical (default), HC0, HC1, HC2, HC3 or Newey-West.
        lags: The lags of Newey-West errors.
        cluster: A column to cluster the errors by. Give it twice for two.
        missing: Drop incomplete rows (default), or keep them with an indicator.
    """
    from leastwise.data.binding import require_repeatable

    refuse_surplus(surplus, "audit 'parts/*.csv' 'y ~ a + b'")
    rows = source(data, reading)
    require_repeatable(rows, "An audit")
    check_outputs(files_of(data, rows), html=html)
    shared: dict[str, Any] = {"intercept": intercept, "weights": weights, "counts": counts, "missing": missing}
    result = lw.examine(lw.fit(rows, target, **shared, errors=errors, cluster=cluster or None, lags=lags), rows, term)
    if html:
        result.html(html)
    say_json(result.to_dict()) if json else say(result.summary(full=full))
