"""`lw.overturn`: a few rows whose removal changes what the fit says of a term."""

import warnings
from dataclasses import dataclass
from functools import partial
from typing import Any, Unpack

import numpy as np
from numpy.typing import NDArray

from leastwise.display.numbers import number, p_value
from leastwise.display.report import Report, Summarises
from leastwise.errors import DataError, LeastwiseError, LeastwiseWarning, OptionError, choose
from leastwise.models.least_squares.diagnostics.fitted_rows import FittedRows, RowArrays, Transformed
from leastwise.models.least_squares.diagnostics.removal import Aim, screen
from leastwise.models.least_squares.result import LeastSquares
from leastwise.numerics.distributions import t_reach
from leastwise.numerics.extended import Floats, Indices
from leastwise.numerics.threads import serial_blas
from leastwise.sources.inputs import Data
from leastwise.sources.source import Request
from leastwise.sources.table import Table
from leastwise.sources.views import Subset

GOALS = {"sign": 0, "significance": -1, "opposite": 1}
_DEEDS = {
    "sign": "flips the sign of {}",
    "significance": "ends the significance of {}",
    "opposite": "makes {} significant with the opposite sign",
}
_ROUNDS = 12
_MOST_LISTED = 20
_TRAIL_POINTS = 16


@dataclass(frozen=True, eq=False, repr=False)
class Overturn(Summarises):
    term: str
    goal: str
    found: bool
    rows: Indices  # positions in the input, from 0, in the order found; empty if nothing was
    fit: LeastSquares | None  # without those rows
    original: LeastSquares
    budget: int
    trail: Floats  # rows removed, the estimate and its standard error along the way; approximate between the ends

    @property
    def count(self) -> int:
        """An upper bound on the fewest rows that will do."""
        return len(self.rows)

    def sentence(self) -> str:
        deed = _DEEDS[self.goal].format(repr(self.term))
        if not self.found:
            rows = f"{self.budget:,} row{'s' * (self.budget != 1)}"
            return f"No set of up to {rows} was found whose removal {deed}. One may still exist."
        if not self.count:
            return f"{self.term!r} is not significant as it is."
        share = f"{100 * self.count / self.original.n:.2g}%"
        bound = " That count is an upper bound: fewer may do." * (self.count > 1)
        return f"Removing {self.count:,} row{'s' * (self.count > 1)} of {self.original.n:,} ({share}) {deed}.{bound}"

    def listed(self, most: int | None) -> str:
        """The first rows, as text."""
        shown = self.rows[:most]
        return ", ".join(map(str, shown)) + ", ..." * (len(shown) < self.count)

    def _figures(self, fit: LeastSquares) -> dict[str, float]:
        place = fit.terms.index(self.term)
        return {"estimate": float(fit.coef[place]), "std_error": float(fit.std_error[place]), "p": float(fit.p[place])}

    def to_dict(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in ("term", "goal", "found", "rows", "count", "budget")}
        return own | {"before": self._figures(self.original), "after": self.fit and self._figures(self.fit)}

    def summary(self, *, full: bool = False) -> Report:
        lines = [self.sentence()]
        for name, fit in (("With all rows", self.original), ("Without those", self.fit if self.count else None)):
            if fit:
                estimate, error, p = self._figures(fit).values()
                lines.append(f"{name}: {number(estimate, 4)} (standard error {number(error, 4)}), p {p_value(p, True)}")
        if self.count:
            lines.append(f"Rows, counting from 0: {self.listed(None if full else _MOST_LISTED)}")
        return Report([lines])


def overturn(
    fit: LeastSquares,
    data: Data,
    term: str,
    goal: str = "sign",
    *,
    budget: int | None = None,
    level: float = 0.95,
    **again: Unpack[RowArrays],
) -> Overturn:
    """Search for a small set of rows whose removal changes a term's conclusion, and confirm it by an exact refit.

    Args:
        fit: The result of `lw.fit`. Its kind of standard error decides what is significant.
        data: Its rows. Pass `target`, `weights`, `counts` and `cluster` again where they were arrays.
        term: The coefficient's name.
        goal: "sign" flips it, "significance" ends that, and "opposite" makes it significant the other way.
        budget: The most rows to remove. By default a tenth of them, up to 1,000, and never under 10 or 1%.
        level: A term is significant if its interval of this coverage excludes zero.

    Example:
        >>> import leastwise as lw
        >>> data = {"x": [1, 2, 3, 4, 5, 20], "y": [9, 8, 8, 6, 5, 40]}
        >>> lw.overturn(lw.fit(data, "y ~ x"), data, "x").rows.tolist()
        [5]
    """
    fitted_rows = FittedRows.of(fit, data, again)
    return overturn_column(fitted_rows, fitted_rows.column(term), choose("goal", goal, GOALS), budget, level)


def overturn_column(
    fitted_rows: FittedRows, place: int, goal: str, budget: int | None = None, level: float = 0.95
) -> Overturn:
    fit, deleted = fitted_rows.fit, np.empty(0, np.int64)
    if budget is None:
        budget = max(10, min(fit.n // 10, 1000), fit.n // 100)
    elif isinstance(budget, bool) or not (isinstance(budget, int | np.integer) and budget > 0):
        raise OptionError(f"budget={budget!r} must be a whole number of rows, from 1.")
    t_reach(level, 1)
    term, budget = fit.terms[place], max(min(int(budget), fit.df_residual - 1), 0)
    if GOALS[goal] and not fit.std_error[place] > 0:
        raise DataError(f'{term!r} has no standard error, so it has no significance to change. Use goal="sign".')
    aim = Aim(float(np.copysign(1, fit.coef[place])), GOALS[goal], level)
    trail = [(0, fit.coef[place], fit.std_error[place])]
    start = margin = _margin(fit, term, aim)
    current: LeastSquares | None = fit
    approximate = bool(fit.sandwich and aim.side) or isinstance(fit, Transformed)  # the search, but never its proof
    for _ in range(_ROUNDS):
        if current is None or margin < 0 or len(deleted) >= budget:
            break
        own = FittedRows(current, _rest(fitted_rows, deleted), False) if len(deleted) else fitted_rows
        candidates, positions = screen(own, current.terms.index(term), aim, budget - len(deleted))
        with serial_blas():  # thousands of small products, for which threads only get in each other's way
            chosen, predicted = candidates.search(budget - len(deleted))
        for count in np.unique(np.geomspace(1, len(chosen), _TRAIL_POINTS).round()) if len(chosen) else ():
            if state := candidates.state(chosen[: int(count)]):
                trail.append((len(deleted) + count, state.estimate, state.std_error))
        complete = len(positions) + len(deleted) >= fit.n and not approximate
        if not len(chosen) or (predicted >= 0 and (complete or predicted > start / 2)):
            break
        if predicted >= 0:  # the rows that matter most may have changed, so look again from half way
            chosen = chosen[: max(1, len(chosen) // 2)]
            trail = [point for point in trail if point[0] <= len(deleted) + len(chosen)]
        current = refit_without(fitted_rows, deleted := np.r_[deleted, positions[chosen]])
        margin = _margin(current, term, aim)
    found = margin < 0
    if found and len(deleted) > 1 and (approximate or fit.rank > 100):
        deleted, current = _shortest(fitted_rows, deleted, current, partial(_margin, term=term, aim=aim))
    if found and current:
        at = current.terms.index(term)
        trail = [
            *(point for point in trail if point[0] < len(deleted)),
            (len(deleted), current.coef[at], current.std_error[at]),
        ]
    return Overturn(
        term, goal, found, deleted if found else deleted[:0], current if found else None, fit, budget, np.array(trail)
    )


def _margin(fit: LeastSquares | None, term: str, aim: Aim) -> float:
    if fit is None or term not in fit.terms:
        return np.inf
    at = fit.terms.index(term)
    margin = aim.sign * fit.coef[at] + (aim.reach(fit.df_terms[at]) * fit.std_error[at] if aim.side else 0.0)
    return float(np.nan_to_num(margin, nan=np.inf))


def _rest(fitted_rows: FittedRows, deleted: Indices) -> Subset:
    return Subset(fitted_rows.source, partial(_is_not_among, deleted), Request((), positions=True))


def refit_without(fitted_rows: FittedRows, deleted: Indices) -> LeastSquares | None:
    """None if the terms would no longer mean the same."""
    fit = fitted_rows.fit
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", LeastwiseWarning)  # the first fit has given them
            refit = fit.refit(_rest(fitted_rows, deleted))
    except LeastwiseError:
        return None
    same = all(refit.layout.levels[factor][0] == levels[0] for factor, levels in fit.layout.levels.items())
    return refit if same and set(refit.aliased) <= set(fit.aliased) else None


def _shortest(
    fitted_rows: FittedRows, deleted: Indices, fit: LeastSquares | None, margin: Any
) -> tuple[Indices, LeastSquares | None]:
    """By bisection, a shorter start of `deleted` that also does it."""
    failing, trying = 0, len(deleted) - 1
    while len(deleted) - failing > max(1, len(deleted) // 50):
        if margin(shorter := refit_without(fitted_rows, deleted[:trying])) < 0:
            deleted, fit = deleted[:trying], shorter
        else:
            failing = trying
        trying = (failing + len(deleted)) // 2
    return deleted, fit


def _is_not_among(deleted: Indices, table: Table) -> NDArray[np.bool_]:
    return np.isin(table.positions(), deleted, invert=True)
