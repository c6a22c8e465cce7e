"""Analysis of variance tables."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from leastwise.design.design import term_name
from leastwise.design.layout import Layout
from leastwise.numerics.distributions import f_tail
from leastwise.numerics.extended import Indices
from leastwise.solvers.least_squares import Solution
from leastwise.solvers.whitened import coordinates

if TYPE_CHECKING:
    import polars as pl


def sequential(layout: Layout, solution: Solution, target: int, freedom: int) -> "pl.DataFrame":
    """What each term explains beyond those before it."""
    import polars as pl

    squares = np.zeros(len(layout.names))
    squares[solution.pivots] = solution.effects[:, target] ** 2
    absorbed, intercept = solution.whitener.absorbed, layout.design.formula.intercept
    for span in layout.spans.values():
        if len(absorbed) and absorbed[0] in span:  # eliminated first, so what precedes it must be taken again
            before = np.flatnonzero(~solution.aliased[: span.start])
            coef = solution.centred[0, :, target].copy()
            coef[:intercept] = 0.0
            basis, fitted = coordinates(solution.whitener, solution.pivots, before, coef)
            effects = basis.T @ fitted
            later = squares[span.stop :].sum()
            squares[: span.stop] = 0.0
            squares[before] = effects**2
            squares[span.start] = max(np.square(fitted - basis @ effects).sum() - later, 0.0)
    rows: list[tuple[str, Any, float]] = []
    for term, span in layout.spans.items():
        own = slice(span.start, span.stop)
        if df := np.count_nonzero(~solution.aliased[own]):
            rows.append((term_name(term), df, squares[own].sum()))
    names, dfs, sums = map(np.array, zip(*rows, ("Residuals", freedom, solution.rss[target]), strict=True))
    means = sums / np.where(dfs > 0, dfs, np.nan)
    f = np.r_[means[:-1] / (means[-1] or np.nan), np.nan]
    return pl.DataFrame(
        {"term": names, "df": dfs, "sum_sq": sums, "mean_sq": means, "f": f, "p": f_tail(f, dfs, freedom)}
    )


def marginal(
    layout: Layout, solution: Solution, joint: Callable[[Indices], float], freedom: Callable[[Indices], float]
) -> "pl.DataFrame":
    """A Wald test of each term that no interaction contains: a test of one that it does would depend on the coding."""
    import polars as pl

    interactions = [set(term) for term in layout.spans if len(term) > 1]
    rows = []
    for term, span in layout.spans.items():
        columns = span.start + np.flatnonzero(~solution.aliased[span.start : span.stop])
        if len(columns) and not any(set(term) < other for other in interactions):
            f = joint(columns)
            rows.append((term_name(term), len(columns), f, float(f_tail(f, len(columns), freedom(columns)))))
    return pl.DataFrame(rows, {"term": pl.String, "df": pl.Int64, "f": pl.Float64, "p": pl.Float64}, orient="row")
