"""The command that makes and merges saved moments."""

from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

import leastwise as lw
from leastwise.cli.options import Flag, Reading, check_outputs, files_of, show_moments, source
from leastwise.cli.terminal import complain
from leastwise.errors import OptionError


def moments(
    *data: str,
    output: Annotated[Path, Parameter(alias="-o")],
    formula: str | None = None,
    weights: str | None = None,
    counts: str | None = None,
    where: str | None = None,
    json: Flag = False,
    reading: Reading = None,
) -> None:
    """Read data once into moments, and merge saved ones. `leastwise fit` takes the result as its data.

    Args:
        data: Files, folders or globs of rows or of saved moments, or - for CSV on standard input.
        output: The file to write. It may be saved moments among the inputs, which are then brought up to date.
        formula: The terms to keep, as in '~ y + log(a) + b*g'. By default those of the saved moments, or every column.
        weights: A column of precision weights.
        counts: A column that says how often each row is repeated.
        where: Use only the rows that pass a test, such as 'year >= 2000'.
        json: Print the count, means and covariance as JSON.
    """
    from leastwise.moments.summary import PRIVACY
    from leastwise.sources.files.folders import find
    from leastwise.store.archive import is_archive, require_replaceable

    if not data:
        raise OptionError("Name at least one file of rows or of saved moments.")
    found = {pattern: [file.path for file in find(pattern)] for pattern in data}
    saved = [pattern for pattern in data if any(map(is_archive, found[pattern]))]
    tables = [pattern for pattern in data if pattern not in saved and pattern != "-"]
    inputs = [path for pattern in tables for path in found[pattern]]
    check_outputs([*inputs, *files_of("-", None)] if "-" in data else inputs, output=output)
    require_replaceable(output)
    merging = len(saved) == len(data)
    parts = (
        [lw.moments(lw.read(saved), *((formula, weights, counts) if merging else ()), where=where if merging else None)]
        if saved
        else []
    )
    if parts and not merging:  # new rows are read as the old ones were
        design: Any = parts[0].design
        formula, where = formula or design.text, where or design.where or None
        weights, counts = (
            weights or (design.weights and design.weights.name),
            counts or (design.counts and design.counts.name),
        )
    for rows in filter(None, [tables, ["-"] * ("-" in data)]):
        parts.append(lw.moments(source(rows, reading), formula, weights, counts, where=where))
    total = sum(parts[1:], parts[0])
    total.save(output)
    show_moments(total, json)
    complain("note", PRIVACY)
