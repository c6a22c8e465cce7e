"""The command that makes and merges saved moments."""

from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

import leastwise as lw
from leastwise.cli.options import Flag, Reading, Showing, check_outputs, files_of, source
from leastwise.cli.terminal import complain
from leastwise.errors import OptionError


def moments(
    *data: str,
    output: Annotated[Path, Parameter(alias="-o")],
    formula: str | None = None,
    weights: str | None = None,
    counts: str | None = None,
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
        json: Print the count, means and covariance as JSON.
    """
    from leastwise.data.files.finding import find
    from leastwise.data.moments.kept import PRIVACY
    from leastwise.store.archive import is_archive

    if not data:
        raise OptionError("Name at least one file of rows or of saved moments.")
    found = {pattern: [file.path for file in find(pattern)] for pattern in data}
    saved = [pattern for pattern in data if any(map(is_archive, found[pattern]))]
    tables = [pattern for pattern in data if pattern not in saved and pattern != "-"]
    inputs = [path for pattern in tables for path in found[pattern]]
    check_outputs([*inputs, *files_of("-", None)] if "-" in data else inputs, output=output)
    merging = len(saved) == len(data)
    parts = [lw.moments(lw.read(saved), *((formula, weights, counts) if merging else ()))] if saved else []
    if parts and not merging:  # new rows are read as the old ones were
        design: Any = parts[0].design
        formula = formula or design.text
        weights, counts = (
            weights or (design.weights and design.weights.name),
            counts or (design.counts and design.counts.name),
        )
    for rows in filter(None, [tables, ["-"] * ("-" in data)]):
        parts.append(lw.moments(source(rows, reading), formula, weights, counts))
    total = sum(parts[1:], parts[0])
    total.save(output)
    Showing(json=json).show(total)
    complain("note", PRIVACY)
