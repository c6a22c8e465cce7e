"""`marginal_effects`: how much the prediction changes with each of the original columns, on average."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np

from leastwise.errors import OptionError, choose
from leastwise.inference.derived import estimate_columns
from leastwise.numerics.distributions import t_reach
from leastwise.results.effects.averages import Population, averages
from leastwise.results.effects.questions import questions_about
from leastwise.results.inferential import Inferential
from leastwise.results.model import Model
from leastwise.sources.inputs import Data, Values
from leastwise.sources.table import Column, Kind

if TYPE_CHECKING:
    import polars as pl


def marginal_effects(
    fit: Model,
    data: Data | None = None,
    columns: str | Sequence[str] | None = None,
    *,
    by: str | Sequence[str] | None = None,
    at: Mapping[str, Any] | None = None,
    between: Mapping[str, Sequence[Any]] | None = None,
    scale: str = "response",
    level: float = 0.95,
    weights: Values = None,
    where: str | None = None,
    client: Any = None,
) -> "pl.DataFrame":
    """The average slope of the prediction along each numeric column, and its change from each baseline level.

    The result has a row for each: term, estimate, std_error, statistic, p, lower and upper. The errors are of the
    fit's own kind. The rows are read once.

    Args:
        fit: Any model that has standard errors.
        data: The rows to average over, from any source. Not needed if `at` sets every column.
        columns: Those whose effects are wanted. By default, all that the terms use.
        by: Columns whose groups each get their own averages.
        at: Values to hold columns at, such as {"age": [30, 60]}. Each combination gets its own averages.
        between: For the change between two values in place of a slope, such as {"age": (30, 60)}.
        scale: "response" for the mean or the probability, or "link" for the linear predictor.
        level: The limits' coverage.
        weights: A column or an array that weighs the rows in the average. The fit's counts always do.
        where: A test that chooses the rows. By default, the fit's own; "" takes all.
        client: A Dask client, whose workers then read the files.

    Example:
        >>> import leastwise as lw
        >>> data = {"x": [0, 1, 2, 3, 4], "y": [0, 1, 4, 9, 16]}
        >>> lw.marginal_effects(lw.fit(data, "y ~ x + I(x^2)"), data)["estimate"].round(6).to_list()
        [4.0]
    """
    import polars as pl

    if not isinstance(fit, Inferential):
        raise OptionError(
            f"Marginal effects need a fit with standard errors, and {type(fit).__name__} is not one. "
            "Use lw.fit, lw.glm or their kin, without a penalty."
        )
    t_reach(level, np.inf)  # refuses a bad level before the long work
    if not isinstance(between or {}, Mapping):
        raise OptionError(f'between={between!r} must give two values by column, as in between={{"age": (30, 60)}}.')
    response = fit.response(choose("scale", scale, ("response", "link")))
    questions = questions_about([columns] if isinstance(columns, str) else columns, between or {}, response.layout)
    population = Population.of(fit.layout, data, by, at, weights, where, client)
    found = averages(response, questions, population, fit.n)
    numbers = estimate_columns(found.values.ravel(), found.errors.ravel(), found.freedoms.ravel(), level)

    group, setting, answer, output = np.indices(found.values.shape).reshape(4, -1)
    schema, labels = population.rows.design.schema, {}
    for names, cells, which in (
        ([factor.name for factor in population.by], found.groups, group),
        (list(population.at), list(product(*population.at.values())), setting),
    ):
        for name, own in zip(names, zip(*cells, strict=True), strict=True):
            labels[name] = _typed(own, schema[name]).gather(which)
    own_labels = {"term": pl.Series([name for question in questions for name in question.names]).gather(answer)}
    if len(response.outputs) > 1:
        own_labels[response.heading] = pl.Series(list(response.outputs)).gather(output)
    taken = {*own_labels, *numbers}
    labels = {f"{name}_value" if name in taken else name: own for name, own in labels.items()}
    return pl.DataFrame({**labels, **own_labels, **numbers})


def _typed(labels: Sequence[str], column: Column) -> "pl.Series":
    """Labels as values of their column's own kind."""
    import polars as pl

    texts = pl.Series(labels, dtype=pl.String)
    if column.kind is Kind.BOOLEAN:
        return texts == "True"
    if column.kind in (Kind.DATE, Kind.DATETIME):
        return pl.Series(np.array(labels, "datetime64[D]" if column.kind is Kind.DATE else "datetime64[us]"))
    if column.kind is Kind.NUMBER and not column.codes:
        for dtype in (pl.Int64, pl.Float64):
            if not (numbers := texts.cast(dtype, strict=False)).null_count():
                return numbers
    return texts
