"""`lw.simulate`: how the estimate varies over repeated samples, and what it found."""

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from leastwise.audit.simulation.draws import Scheme
from leastwise.audit.simulation.refits import Refits, Summing, standard_errors
from leastwise.design.design import Role
from leastwise.display.numbers import UNDEFINED, number
from leastwise.display.report import Grid, Report, Summarises
from leastwise.errors import DataError, LimitError, OptionError, listing
from leastwise.inference.newey_west import NeweyWest
from leastwise.models.least_squares.diagnostics.fitted_rows import FittedRows, RowArrays
from leastwise.models.least_squares.result import LeastSquares
from leastwise.numerics.distributions import t_reach
from leastwise.numerics.extended import Floats, Indices
from leastwise.sources.inputs import Data
from leastwise.sources.source import skipping_none

if TYPE_CHECKING:
    import polars as pl

    from leastwise.display.plots import Plot

_MOST_SHOWN = 12
_WAYS = {"gaussian": "with Gaussian noise", "wild": "by the wild bootstrap", "rows": "by resampling"}
_COLUMNS = ("coef", "bias", "spread", "std_error", "coverage", "skewness", "used")
METHODS = ("gaussian", "wild", "rows")
MAX_TERMS = 1_000
MAX_ESTIMATES = 20_000_000  # replicates times terms
_BATCH_VALUES = 3_000_000  # in what one pass sums for its replicates
_EASY_VALUES = 2_000_000  # in a design, past which the default number of replicates falls


def mean(values: Floats) -> Floats:
    """Of each column's defined entries; NaN if it has none."""
    with np.errstate(invalid="ignore"):
        return np.nansum(values, axis=0) / (~np.isnan(values)).sum(axis=0)


@dataclass(frozen=True, eq=False, repr=False)
class Simulation(Summarises):
    """The result of `lw.simulate`. Arrays have a column for each term, with NaN where it has no estimate.

    Example:
        >>> import leastwise as lw
        >>> data = {"x": [1, 2, 3, 4], "y": [3, 5, 6, 10]}
        >>> lw.simulate(lw.fit(data, "y ~ x"), data, replicates=50).estimates.shape
        (50, 2)
    """

    fit: LeastSquares
    method: str
    seed: int
    level: float
    changes: Floats  # a row for each replicate: its coefficients less the fit's
    std_errors: Floats  # a row for each replicate: its own, of the fit's kind
    reach: Floats  # how many standard errors each replicate's intervals reach
    sizes: Indices  # of the samples, on average; the last is the fit's
    rmse: Floats  # a row for each size

    def __post_init__(self) -> None:
        for values in (self.changes, self.std_errors, self.reach, self.sizes, self.rmse):
            values.flags.writeable = False

    @property
    def terms(self) -> list[str]:
        return self.fit.terms

    @property
    def replicates(self) -> int:
        return len(self.changes)

    @property
    def estimates(self) -> Floats:
        return self.fit.coef + self.changes

    @property
    def used(self) -> Indices:
        """How many replicates determine each term."""
        return (~np.isnan(self.changes)).sum(axis=0)

    @property
    def bias(self) -> Floats:
        return mean(self.changes)

    @property
    def spread(self) -> Floats:
        """The standard deviation of the estimates."""
        unit, used = self.fit.solution.unit_errors, self.used  # a square in the term's own units might overflow
        return unit * np.sqrt(
            mean(((self.changes - self.bias) / unit) ** 2) * used / np.where(used > 1, used - 1, np.nan)
        )

    @property
    def standardised(self) -> Floats:
        """The estimates, with a mean of zero and a spread of one."""
        spread = self.spread
        return (self.changes - self.bias) / np.where(spread > 0, spread, np.nan)

    @property
    def skewness(self) -> Floats:
        return mean(self.standardised**3)

    @property
    def coverage(self) -> Floats:
        """The share of the replicates' intervals that hold the fit's coefficient."""
        return mean(np.heaviside(self.std_errors * self.reach[:, None] - np.abs(self.changes), 1.0))

    def _columns(self) -> dict[str, Any]:
        return {name: getattr(self.fit if name in ("coef", "std_error") else self, name) for name in _COLUMNS}

    def table(self) -> "pl.DataFrame":
        """A row for each term."""
        import polars as pl

        return pl.DataFrame({"term": self.terms} | self._columns())

    def by_size(self) -> "pl.DataFrame":
        """The root mean squared error, with a row for each size of sample and term."""
        import polars as pl

        sizes = self.sizes.repeat(len(self.terms))
        return pl.DataFrame({"n": sizes, "term": self.terms * len(self.sizes), "rmse": self.rmse.ravel()})

    def to_dict(self) -> dict[str, Any]:
        names = ("method", "replicates", "seed", "level", "terms", "sizes", "rmse")
        return {name: getattr(self, name) for name in names} | {"errors": self.fit.errors} | self._columns()

    def summary(self, *, full: bool = False) -> Report:
        """What printing the result shows: the terms with the lowest coverage, if there are many."""
        fit, own, clusters = self.fit, self._columns(), self.fit.layout.design.clusters
        way = _WAYS[self.method] + (f" over {clusters[0].name}" if clusters and self.method != "gaussian" else "")
        head = [f"{self.replicates:,} replicates {way}, seed {self.seed}", f"Standard errors: {fit.errors}"]
        coverage, rows = own["coverage"], []
        for i in np.sort(np.argsort(coverage, kind="stable")[: None if full else _MOST_SHOWN]):
            share = UNDEFINED if np.isnan(coverage[i]) else f"{coverage[i]:.1%}"
            rows.append([self.terms[i], *(number(own[name][i], 4) for name in _COLUMNS[:4]), share])
        chance = 2 / self.replicates**0.5
        points = 100 * chance * (self.level * (1 - self.level)) ** 0.5
        lines = [
            f"Coverage should be {100 * self.level:g}%. Chance alone moves it by up to about"
            f" {points:.1f} points, and the bias by {chance:.0%} of the spread."
        ]
        if len(self.sizes) > 1 and (known := (self.rmse > 0).all(axis=0)).any():
            power = np.median(np.polyfit(np.log(self.sizes), np.log(self.rmse[:, known]), 1)[0])
            lines.append(
                f"From {self.sizes[0]:,} rows to {fit.n:,}, the error goes as n^{power:.2f}; theory has n^-0.5."
            )
        if (short := (self.used < self.replicates) & ~fit.solution.aliased).any():
            lines.append(f"Some replicates do not determine {listing(np.array(self.terms)[short].tolist())}.")
        if isinstance(fit.estimates.errors, NeweyWest) or (clusters and self.method == "gaussian"):
            lines.append("The simulated noise is independent from row to row, which the data's may not be.")
        if len(rows) < len(self.terms):
            lines.append(
                f"These are the {len(rows)} of {len(self.terms):,} terms with the lowest coverage; see table()."
            )
        return Report([head, Grid(["term", *_COLUMNS[:5]], rows, narrow=True), lines])

    def plot(self, path: str | os.PathLike[str] | None = None, term: str | None = None) -> "Plot":
        """One term's estimates against a Gaussian, and its error against sample size. By default the first slope."""
        from leastwise.audit.simulation.plot import draw

        choices = [name for name, spread in zip(self.terms, self.spread, strict=True) if spread > 0]
        if not choices or (term is not None and term not in choices):
            raise OptionError(f"There are no estimates of term={term!r} that vary. Choose from {listing(choices)}.")
        place = self.terms.index(term or choices[min(self.fit.intercept, len(choices) - 1)])
        estimates = self.estimates[:, place]
        truth, error = self.fit.coef[place], self.fit.std_error[place]
        return draw(
            self.terms[place], estimates[~np.isnan(estimates)], truth, error, self.sizes, self.rmse[:, place]
        ).saved(path)


def _check(fit: LeastSquares, method: str, replicates: Any, seed: Any) -> None:
    if method not in METHODS:
        raise OptionError(f"method={method!r} is not known. Choose from {listing(METHODS)}.")
    for name, value, least in (("replicates", replicates, 2), ("seed", seed, 0)):
        if not isinstance(value, int | np.integer) or value < least:
            raise OptionError(f"{name}={value!r:.40} must be a whole number from {least}.")
    if fit.rank > MAX_TERMS:
        raise LimitError(f"A simulation takes up to {MAX_TERMS:,} terms, and this fit has {fit.rank:,}. Fit fewer.")
    if int(replicates) * len(fit.terms) > MAX_ESTIMATES:
        raise LimitError(f"replicates={replicates:,} is past this fit's limit of {MAX_ESTIMATES // len(fit.terms):,}.")
    if not (fit.rank and fit.df_residual and fit.rss):
        raise DataError("The fit has no residuals or no estimate, so there is nothing to simulate. Give more rows.")
    if fit.layout.design.formula.endogenous:
        raise OptionError("A simulation cannot repeat a fit with instruments. See fit.anderson_rubin() instead.")
    if fit.layout.design.formula.absorbed:
        raise OptionError("A simulation cannot absorb fixed effects in each replicate. Write them as + C(g).")
    if (kind := fit.estimates.errors.kind) in ("CR2", "CR3"):
        raise OptionError(f"A simulation cannot repeat {kind} errors in each replicate. Fit with cluster= alone.")
    if Role.TIME in fit.layout.design.roles:
        raise OptionError(
            f"A simulation cannot repeat errors that follow time= ({fit.errors}). Sort a single series by time and "
            "leave out time=, or cluster a panel by its periods."
        )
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

    fitted_rows = FittedRows.of(fit, data, again)
    method = ("wild" if fit.sandwich else "gaussian") if method is None else method
    if replicates is None:
        replicates = 100 * int(np.clip(10 * _EASY_VALUES // max(fit.n * fit.rank, fit.rank**3, 1), 2, 10))
    _check(fit, method, replicates, seed)
    t_reach(level, 1)  # refuses a bad level before any pass
    scale = fit.sigma if method == "gaussian" else (fit.n / fit.df_residual) ** 0.5
    scheme = Scheme(method, int(seed), scale, method != "gaussian" and bool(fit.layout.design.clusters))
    places = np.flatnonzero(~fit.solution.aliased)
    units = fit.solution.unit_errors[places]
    loadings = fitted_rows.loadings(places.tolist()) / units
    shares, fewer = [1.0, *_shares(fit, scheme.by_cluster)], min(replicates, max(50, replicates // 4))

    changes: list[list[Any]] = [[] for _ in shares]
    errors, freedoms, batch = [], [], _batch(fit, len(shares) + 1)
    for start in range(0, replicates, batch):
        own, few = range(start, min(start + batch, replicates)), range(start, min(start + batch, fewer))
        work = [(1.0, own), *((share, few) for share in shares[1:] if few)]
        refits = [
            Refits.of(loadings, *sums) for sums in fitted_rows.reduce(Summing(scheme, work), skipping_none()) or ()
        ]
        for found, refit in zip(changes, refits, strict=False):
            found.append(refit.changes(loadings))
        error, freedom = standard_errors(fitted_rows, scheme, own, refits[0], loadings)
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
