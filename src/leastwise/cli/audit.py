"""The command that says whether to believe a fit."""

from pathlib import Path

import leastwise as lw
from leastwise.cli.options import (
    Inferring,
    Printing,
    Reading,
    Surplus,
    Weighing,
    check_outputs,
    files_of,
    keywords,
    refuse_surplus,
    source,
)


def audit(
    data: str,
    target: str,
    /,
    *surplus: Surplus,
    html: Path | None = None,
    term: str | None = None,
    intercept: bool = True,
    weighing: Weighing | None = None,
    inferring: Inferring | None = None,
    printing: Printing | None = None,
    reading: Reading = None,
) -> None:
    """Fit by least squares, and say in a few sentences whether to believe the result.

    Args:
        data: A CSV, TSV, Excel, Parquet or Arrow file; or a folder or a quoted glob.
        target: A formula such as 'y ~ a + log(b)', or a column to explain by all the others.
        html: Write a self-contained page, with plots, to this file.
        term: The coefficient to try to overturn. By default, the weakest few of those that are significant.
        intercept: Whether the model has an intercept (default: it has).
    """
    from leastwise.sources.source import require_repeatable

    refuse_surplus(surplus, "audit 'parts/*.csv' 'y ~ a + b'")
    rows = source(data, reading)
    require_repeatable(rows, "An audit")
    check_outputs(files_of(data, rows), html=html)
    result = lw.examine(lw.fit(rows, target, intercept, **keywords(weighing, inferring)), rows, term)
    if html:
        result.html(html)
    (printing or Printing()).print(result)
