"""`lw.moments`: one pass over any rows, kept for later."""

from dataclasses import replace
from functools import partial
from typing import Any

from leastwise.dataset.prepare import Arguments, bind
from leastwise.dataset.read import open_data
from leastwise.design.design import MISSING_LEVEL, Design
from leastwise.design.levels import check_levels, levels_in
from leastwise.errors import FormulaError, OptionError
from leastwise.moments.origins import Origin, distinct
from leastwise.moments.patterns import Patterns
from leastwise.moments.source import MomentsSource
from leastwise.moments.summary import Moments
from leastwise.moments.tally import check_width
from leastwise.sources.inputs import Data, Values


def moments(
    data: Data,
    formula: Values = None,
    weights: Values = None,
    counts: Values = None,
    *,
    where: str | None = None,
    client: Any = None,
) -> Moments:
    """Read the rows once into a summary that merges with `+`, saves, and fits any sub-model without them.

    Args:
        data: Rows from any source, or saved moments, which are merged.
        formula: The terms to keep, with or without a target, as in "~ y + log(a) + b*g"; by default every column.
            An array is taken as a target.
        weights: Precision weights, as an array or a column's name.
        counts: How often each row is repeated.
        where: A test such as "year >= 2000". Only the rows that pass it are counted.
        client: A Dask client or scheduler address, whose workers then read the files.

    Example:
        >>> import leastwise as lw
        >>> m = lw.moments({"x": [1, 2], "y": [3, 5]}) + lw.moments({"x": [3, 4], "y": [6, 10]})
        >>> m.count, m.means.tolist(), lw.fit(m, "y ~ x").coef.round(6).tolist()
        (4, [2.5, 6.0], [0.5, 2.2])
    """
    source = open_data(data, client)
    if isinstance(source, MomentsSource):
        if any(option is not None for option in (formula, weights, counts, where)):
            raise OptionError("These are moments already, with terms and weights of their own. Choose in the fit.")
        return source.moments
    source, design = bind(source, formula, Arguments(weights, counts, where=where), targets="optional")
    if whole := next(iter(design.lacking), None):
        raise FormulaError(f"{whole.name} depends on all the rows, so its moments could not merge. Add {whole.lacks}.")
    marks = source.marks()
    origins = distinct(map(Origin.of, marks))
    patterns = source.reduce(partial(Patterns.of, design), design.request, partial(_merge, design)) or Patterns({})
    if design.categorical:  # ids are judged in the fit, which sees all the rows
        undotted = replace(design, formula=replace(design.formula, dotted=frozenset()))
        keys = {key for scatter in patterns.scatters.values() for key in scatter.sparse_keys}
        found = levels_in(design, keys, baselines=False)
        check_levels(
            source,
            undotted,
            {f: [v for v in own if v != MISSING_LEVEL] for f, own in found.items() if own != [MISSING_LEVEL] and own},
            0,
        )
    if not (patterns.scatters or patterns.dropped.rows):  # files without rows are all alike, and cannot count twice
        return Moments(design, patterns)
    return Moments(design, patterns, origins, not marks)


def _merge(design: Design, first: Patterns, second: Patterns) -> Patterns:
    both = first + second
    for scatter in both.scatters.values():
        check_width(design, scatter)
    return both
