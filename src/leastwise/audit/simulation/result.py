"""What a simulation found."""

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from leastwise.display.numbers import UNDEFINED, number
from leastwise.display.report import Grid, Report, Summarises
from leastwise.errors import OptionError, listing
from leastwise.inference.newey_west import NeweyWest
from leastwise.models.least_squares.result import LeastSquares
from leastwise.numerics.extended import Floats, Indices

if TYPE_CHECKING:
    import polars as pl

    from leastwise.display.plots import Plot

_MOST_SHOWN = 12
_WAYS = {"gaussian": "with Gaussian noise", "wild": "by the wild bootstrap", "rows": "by resampling"}
_COLUMNS = ("coef", "bias", "spread", "std_error", "coverage", "skewness", "used")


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
