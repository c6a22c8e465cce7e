"""`lw.simulate`: how the estimate varies over repeated samples."""

from typing import Any, Unpack

import numpy as np

from leastwise.audit.simulation.draws import Scheme
from leastwise.audit.simulation.refits import Refits, Summing
from leastwise.audit.simulation.result import Simulation, mean
from leastwise.audit.simulation.variances import standard_errors
from leastwise.errors import DataError, LimitError, OptionError, listing
from leastwise.models.least_squares.diagnostics.fitted_rows import FittedRows, RowArrays
from leastwise.models.least_squares.result import LeastSquares
from leastwise.numerics.distributions import t_reach
from leastwise.sources.inputs import Data
from leastwise.sources.source import skipping_none

METHODS = ("gaussian", "wild", "rows")
MAX_TERMS = 1_000
MAX_ESTIMATES = 20_000_000  # replicates times terms

_BATCH_VALUES = 3_000_000  # in what one pass sums for its replicates
_EASY_VALUES = 2_000_000  # in a design, past which the default number of replicates falls


def _check(fit: LeastSquares, method: str, replicates: Any, seed: Any) -> None:
    if method not in METHODS:
        raise OptionError(f"method={method!r} is not known. Choose from {listing(METHODS)}.")
    for name, value, least in (("replicates", replicates, 2), ("seed", seed, 0)):
        if not isinstance(value, int | np.integer) or value < least:
            raise OptionError(f"{name}={value!r:.40} must be a whole number from {least}.")
    if fit.rank > MAX_TERMS:
        raise LimitError(
            f"A simulation takes up to {MAX_TERMS:,} terms, and this fit has {fit.rank:,}. LeastSquares fewer."
        )
    if int(replicates) * len(fit.terms) > MAX_ESTIMATES:
        raise LimitError(f"replicates={replicates:,} is past this fit's limit of {MAX_ESTIMATES // len(fit.terms):,}.")
    if not (fit.rank and fit.df_residual and fit.rss):
        raise DataError("The fit has no residuals or no estimate, so there is nothing to simulate. Give more rows.")
    if method == "rows" and (fit.estimates.errors.lags is not None or len(fit.layout.design.clusters) > 1):
        raise OptionError(f'Resampling would break what the fit\'s errors ({fit.errors}) rest on. Use method="wild".')
    if fit.estimates.errors.lags is not None and fit.layout.design.counts:
        raise OptionError("Newey-West errors cannot be simulated with counts. Repeat the rows, and fit those.")


def _shares(fit: LeastSquares, by_cluster: bool) -> list[float]:
    """Up to five smaller samples, of at least four rows a term and eight clusters."""
    room = min(fit.n / max(4 * fit.rank, 10), (fit.df_tests + 1) / 8 if by_cluster else np.inf, 1024)
    halvings = int(np.log2(max(room, 1)))
    step = 1 + (halvings > 5)
    return [0.5**k for k in range(step, halvings + 1, step)]


def _batch(fit: LeastSquares, sizes: int) -> int:
    clusters = len(fit.layout.design.clusters)
    kept = 3 * fit.n if clusters > 1 else fit.df_tests + 1 if clusters else 2 * (fit.estimates.errors.lags or 0)
    return max(1, _BATCH_VALUES // (fit.rank * (sizes * fit.rank + kept)))


def simulate(
    fit: LeastSquares,
    data: Data,
    method: str | None = None,
    *,
    replicates: int | None = None,
    seed: int = 0,
    level: float = 0.95,
    **again: Unpack[RowArrays],
) -> Simulation:
    """Take the fit as the truth, draw new samples and refit each: the bias, spread and coverage of the estimate,
    and its error against the size of the sample.

    Args:
        fit: The result of `lw.fit`.
        data: Its rows. Pass `target`, `weights`, `counts` and `cluster` again where they were arrays.
        method: "gaussian" adds new noise to the fitted values, "wild" gives the residuals random signs, and "rows"
            resamples; those two go by cluster if the fit does. By default "gaussian" if the fit's standard errors
            are classical, and otherwise "wild".
        replicates: By default 1,000, falling to 200 on large tables.
        seed: The same seed gives the same draws, however the rows are stored.
        level: Of the intervals whose coverage is measured.

    Example:
        >>> import leastwise as lw
        >>> data = {"x": [1, 2, 3, 4, 5, 6], "y": [3, 5, 6, 10, 9, 14]}
        >>> bool(abs(lw.simulate(lw.fit(data, "y ~ x"), data).coverage[1] - 0.95) < 0.02)
        True
    """
    from scipy.special import stdtrit

    subject = FittedRows.of(fit, data, again)
    method = ("wild" if fit.sandwich else "gaussian") if method is None else method
    if replicates is None:
        replicates = 100 * int(np.clip(10 * _EASY_VALUES // max(fit.n * fit.rank, fit.rank**3, 1), 2, 10))
    _check(fit, method, replicates, seed)
    t_reach(level, 1)  # refuses a bad level before any pass
    scale = fit.sigma if method == "gaussian" else (fit.n / fit.df_residual) ** 0.5
    scheme = Scheme(method, int(seed), scale, method != "gaussian" and bool(fit.layout.design.clusters))
    places = np.flatnonzero(~fit.solution.aliased)
    units = fit.solution.unit_errors[places]
    loadings = subject.loadings(places.tolist()) / units
    shares, fewer = [1.0, *_shares(fit, scheme.by_cluster)], min(replicates, max(50, replicates // 4))

    changes: list[list[Any]] = [[] for _ in shares]
    errors, freedoms, batch = [], [], _batch(fit, len(shares) + 1)
    for start in range(0, replicates, batch):
        own, few = range(start, min(start + batch, replicates)), range(start, min(start + batch, fewer))
        work = [(1.0, own), *((share, few) for share in shares[1:] if few)]
        refits = [Refits.of(loadings, *sums) for sums in subject.reduce(Summing(scheme, work), skipping_none()) or ()]
        for found, refit in zip(changes, refits, strict=False):
            found.append(refit.changes(loadings))
        error, freedom = standard_errors(subject, scheme, own, refits[0], loadings)
        errors.append(error)
        freedoms.append(freedom)

    def widened(values: Any) -> Any:
        out = np.full((len(values), len(fit.terms)), np.nan)
        out[:, places] = values * units
        return out

    moved = [np.concatenate(found) for found in changes]
    return Simulation(
        fit,
        method,
        int(seed),
        float(level),
        widened(moved[0]),
        widened(np.concatenate(errors)),
        -stdtrit(np.concatenate(freedoms), (1 - level) / 2),
        np.rint(fit.n * np.array(shares[::-1])).astype(np.int64),
        widened(np.sqrt([mean(own**2) for own in moved[::-1]])),
    )
