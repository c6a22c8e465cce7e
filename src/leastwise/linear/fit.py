"""`lw.fit`: ordinary and weighted least squares."""

from typing import Any

from leastwise.data.binding import bind, require_numeric_targets
from leastwise.data.design import Design
from leastwise.data.learning import learn
from leastwise.data.scatter import Scatter
from leastwise.data.source import Source
from leastwise.errors import PrecisionWarning, choose, warn
from leastwise.linear import robust
from leastwise.linear.estimate import estimate
from leastwise.linear.losses import target_mean, warn_of_loss
from leastwise.linear.prediction import smearing
from leastwise.linear.reduced_rank import check_rank, reduce_rank
from leastwise.linear.result import Fit
from leastwise.linear.solve import ENOUGH_DIGITS


def fit(
    data: Any,
    target: Any = None,
    intercept: bool = True,
    weights: Any = None,
    counts: Any = None,
    errors: str = "classical",
    cluster: Any = None,
    *,
    lags: int | None = None,
    missing: str = "drop",
    rank: int | None = None,
    client: Any = None,
) -> Any:
    """Fit a linear model by least squares, and return a `Fit`.

    Args:
        data: An array, a sparse matrix, a pandas, polars or Arrow table, a path, folder or glob, an iterator
            of tables, a Dask collection, or `Moments`.
        target: A formula, a column's name (meaning `name ~ .`), a list of names, or an array.
        intercept: Whether the model has one. A formula can also remove it, with `- 1`.
        weights: Precision weights, as an array or a column's name. A zero deletes its row.
        counts: How often each row is repeated.
        errors: "classical", "HC0" to "HC3", or "Newey-West".
        cluster: One or two arrays or column names, for clustered (CR1) errors.
        lags: For Newey-West; by default floor(4 (n/100)^(2/9)).
        missing: "drop" leaves out incomplete rows; "indicator" keeps those that have a target.
        rank: With several targets, limit the rank of the coefficients. The result is then a `ReducedRank`.
        client: A Dask client or scheduler address, whose workers then read the files.

    Example:
        >>> import leastwise as lw
        >>> fit = lw.fit({"x": [1, 2, 3, 4], "y": [3, 5, 6, 10]}, "y ~ x")
        >>> fit.terms, fit.coef.round(6).tolist()
        (['Intercept', 'x'], [0.5, 2.2])
    """
    kind = errors if errors == "classical" else choose("errors", errors, robust.KINDS)
    robust.check_options(kind, lags, cluster is not None)
    second_pass = "cluster" if cluster is not None else f"errors={kind}" if kind != "classical" else ""
    if rank is not None:
        check_rank(rank, second_pass)
    source, design = bind(
        data,
        target,
        intercept=intercept,
        weights=weights,
        counts=counts,
        cluster=cluster,
        missing=missing,
        client=client,
        second_pass=second_pass,
    )
    require_numeric_targets(source, design)
    result, scatter = fit_design(source, learn(source, design), kind, lags)
    if result.dropped.rows:
        warn_of_loss(design, result.dropped, scatter.n, target_mean(design, scatter))
    return result if rank is None else reduce_rank(result, scatter, rank)


def fit_design(source: Source, design: Design, kind: str, lags: int | None) -> tuple[Fit, Scatter]:
    layout, scatter, dropped, solution = estimate(source, design)

    freedom = scatter.n - len(solution.pivots) - len(solution.whitener.absorbed)
    wanted = freedom and (design.clusters or kind != "classical")
    sandwich = robust.sandwich(source, layout, solution, kind, lags, scatter.n, freedom) if wanted else None
    result = Fit(
        layout,
        solution,
        scatter.n,
        scatter.log_weight,
        dropped,
        sandwich,
        robust.standard_errors(layout, solution, sandwich) if sandwich else None,
        smearing(source, layout, solution),
        tuple(source.notes),
        tuple(path.absolute() for path in source.paths),
    )
    if solution.digits < ENOUGH_DIGITS:
        warn(
            f"The arithmetic assures only {solution.digits:g} digits: the columns are nearly dependent, or the fit is "
            "nearly perfect. Centre or drop columns, or use poly() without raw=True.",
            PrecisionWarning,
        )
    return result, scatter
