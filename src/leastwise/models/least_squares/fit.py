"""`lw.fit`: ordinary and weighted least squares."""

from typing import Any, TypedDict, Unpack, overload

from leastwise.dataset.prepare import prepare
from leastwise.design.design import Role
from leastwise.errors import OptionError
from leastwise.inference.kinds import choose_errors
from leastwise.models.least_squares.model import Fit
from leastwise.models.least_squares.reduced_rank import ReducedRank, check_rank, reduce_rank
from leastwise.sources.inputs import Data, Values


class _Options(TypedDict, total=False):
    lags: int | None
    time: Values
    bootstrap: int | None
    missing: str
    where: str | None
    client: Any


@overload
def fit(
    data: Data,
    target: Values = None,
    intercept: bool = True,
    weights: Values = None,
    counts: Values = None,
    errors: str | None = None,
    cluster: Values = None,
    *,
    rank: None = None,
    **options: Unpack[_Options],
) -> Fit: ...


@overload
def fit(
    data: Data,
    target: Values = None,
    intercept: bool = True,
    weights: Values = None,
    counts: Values = None,
    errors: str | None = None,
    cluster: Values = None,
    *,
    rank: int,
    **options: Unpack[_Options],
) -> ReducedRank: ...


def fit(
    data: Data,
    target: Values = None,
    intercept: bool = True,
    weights: Values = None,
    counts: Values = None,
    errors: str | None = None,
    cluster: Values = None,
    *,
    rank: int | None = None,
    **options: Unpack[_Options],
) -> Fit | ReducedRank:
    """Fit a linear model by least squares, and return a `Fit`.

    Args:
        data: An array, a sparse matrix, a pandas, polars or Arrow table, a path, folder or glob, an iterator
            of tables, a Dask collection, or `Moments`.
        target: A formula, a column's name (meaning `name ~ .`), a list of names, or an array. With fixed
            effects or instruments, as in "y ~ x | firm + year | price ~ cost", the result is a `PanelFit`.
        intercept: Whether the model has one. A formula can also remove it, with `- 1`.
        weights: Precision weights, as an array or a column's name. A zero deletes its row.
        counts: How often each row is repeated.
        errors: "classical", "HC0" to "HC3", "CR1" to "CR3", "Newey-West" or "Driscoll-Kraay".
        cluster: One or two arrays or column names, for clustered errors. They are CR1 unless `errors` says otherwise.
        bootstrap: With clusters, a number of draws, such as 9999, for the wild bootstrap's `p_bootstrap`.
        time: The column that orders the rows for Newey-West, or gives the periods for Driscoll-Kraay.
        lags: For those two; by default floor(4 (n/100)^(2/9)), for n rows or periods.
        missing: "drop" leaves out incomplete rows; "indicator" keeps those that have a target.
        where: A test such as "year >= 2000 & region == 'north'". Only the rows that pass it are used.
        rank: With several targets, limit the rank of the coefficients. The result is then a `ReducedRank`.
        client: A Dask client or scheduler address, whose workers then read the files.

    Example:
        >>> import leastwise as lw
        >>> fit = lw.fit({"x": [1, 2, 3, 4], "y": [3, 5, 6, 10]}, "y ~ x")
        >>> fit.terms, fit.coef.round(6).tolist()
        (['Intercept', 'x'], [0.5, 2.2])
    """
    kind, roles, second_pass, rest = choose_errors({"errors": errors, "cluster": cluster, **options})
    if rank is not None:
        check_rank(rank, second_pass)
    rest.update(offsets="subtracted", takes=(Role.ABSORBED, Role.INSTRUMENT))
    rows = prepare(
        data, target, intercept=intercept, weights=weights, counts=counts, roles=roles, second_pass=second_pass, **rest
    )
    if rows.design.formula.absorbed or rows.design.formula.endogenous:
        from leastwise.models.least_squares.panel.result import PanelFit

        if rank is not None:
            raise OptionError("rank= does not combine with fixed effects or instruments. Leave it out.")
        return PanelFit.of(rows, kind)
    if rank is None:
        return Fit.of(rows, kind)
    rows.scatter(skip_target_products=True)  # of all the targets at once, and not in batches
    return reduce_rank(Fit.of(rows, kind), rows.scatter(), rank)
