"""Analysis of variance tables."""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from leastwise.design.design import term_name
from leastwise.design.layout import Layout
from leastwise.errors import OptionError
from leastwise.inference.hypotheses import Wald
from leastwise.inference.term_names import Parameters
from leastwise.numerics.distributions import f_tail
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


def marginal(layout: Layout, parameters: Parameters, wald: Wald) -> "pl.DataFrame":
    """A Wald test of each term that no interaction contains: a test of one that it does would depend on the coding."""
    import polars as pl

    interactions = [set(term) for term in layout.spans if len(term) > 1]
    rows = []
    for term in layout.spans:
        columns = np.array(parameters.groups.get(term_name(term), ()), np.int64)
        if len(columns) and not any(set(term) < other for other in interactions):
            f, freedom = wald.of_zeros(columns), wald.estimates.freedom_of(columns)
            rows.append((term_name(term), len(columns), f, float(f_tail(f, len(columns), freedom))))
    return pl.DataFrame(rows, {"term": pl.String, "df": pl.Int64, "f": pl.Float64, "p": pl.Float64}, orient="row")


class Standing(NamedTuple):
    """What a comparison of nested fits needs to know of each."""

    parameters: int  # those that were estimated, with any fixed effects
    df_residual: int
    facts: Mapping[Hashable, float]  # any two fits of the same rows agree in those that they share
    measure: str = ""  # the name of the misfit
    misfit: float = math.nan  # what was minimised; NaN if its fall has no known distribution
    dispersion: float | None = None  # what its fall is divided by, for an F test; None for a likelihood ratio


def require_same_rows(small: Standing, large: Standing) -> None:
    shared = small.facts.keys() & large.facts.keys()
    alike = all(np.isclose(small.facts[key], large.facts[key], rtol=1e-7, atol=0, equal_nan=True) for key in shared)
    if not alike or large.misfit > small.misfit + 1e-6 * abs(small.misfit) + 1e-20:
        raise OptionError(
            "The fits have as many rows, but not the same rows, values or weights. Fit both to one table, "
            "without the rows that either would drop."
        )


def nested(
    formulas: Sequence[str], small: Standing, large: Standing, wald: tuple[float, float] | None
) -> "pl.DataFrame":
    """A row for each fit, with the test in the second. `wald` is an F and its freedom, if misfits give no test."""
    import polars as pl

    df, fall = large.parameters - small.parameters, max(small.misfit - large.misfit, 0.0)
    if wald:
        test, (f, freedom) = "Wald", wald
    elif large.dispersion is None:
        test, f, freedom = "likelihood ratio", fall / df, math.inf
    else:
        test, f, freedom = "F", fall / df / (large.dispersion or math.nan), large.df_residual
    misfits = {large.measure: [small.misfit, large.misfit]} if large.measure else {}
    statistic = {"chi2": [None, df * f]} if math.isinf(freedom) else {"f": [None, f]}
    tests = {"test": [None, test], "df": [None, df], **statistic, "p": [None, float(f_tail(f, df, freedom))]}
    return pl.DataFrame({"model": formulas, "df_residual": [small.df_residual, large.df_residual], **misfits, **tests})
