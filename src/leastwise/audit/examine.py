"""`lw.examine`: whether to believe a fit, in a few sentences."""

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Unpack

from leastwise.audit.check import Check, joined
from leastwise.audit.checks import SUBJECTS, can_be_judged, run_checks
from leastwise.display.numbers import number, p_value
from leastwise.display.report import Grid, Report, Summarises
from leastwise.display.text import named
from leastwise.models.least_squares.diagnostics.diagnosis import LEVEL, Diagnosis, Fragility
from leastwise.models.least_squares.diagnostics.fitted_rows import FittedRows, RowArrays
from leastwise.models.least_squares.diagnostics.interest import terms_of_interest
from leastwise.models.least_squares.result import LeastSquares
from leastwise.results.summary import brief
from leastwise.sources.inputs import Data
from leastwise.store.atomic import replacing

if TYPE_CHECKING:
    from leastwise.display.plots import Plot

_MUCH_DROPPED = 0.1
_MOST_ROWS_NAMED = 10


@dataclass(frozen=True, eq=False, repr=False)
class Audit(Diagnosis, Summarises):
    """The result of `lw.examine`: a diagnosis, and the checks of the fit's assumptions."""

    checks: dict[str, Check]

    @property
    def problems(self) -> list[str]:
        """A sentence or two for each, with what to do about it."""
        found = [check.sentence() for check in self.checks.values() if check.status == "problem"]
        fragile = [term for term in self.terms if term.fragile]
        if not fragile or self.checks["missing_codes"].status == "problem":  # the rows with the code are the few
            return found
        others = f" The same goes for {named([term.term for term in fragile[1:]])}." if fragile[1:] else ""
        return [fragile[0].sentence() + others, *found]

    @property
    def status(self) -> str:
        """One of "sound", "caution" and, if the residuals could not be checked, "unknown"."""
        return "caution" if self.problems else "sound" if can_be_judged(self.fit) else "unknown"

    @property
    def verdict(self) -> list[str]:
        """A headline, the problems, and then what else a reader should know."""
        fit, problems = self.fit, self.problems
        passed, skipped = (
            [SUBJECTS[name] for name, check in self.checks.items() if check.status == status]
            for status in ("fine", "skipped")
        )
        # How a term bears the removal of rows is no comfort while its estimate or its p-value is in doubt.
        notes = [term.sentence() for term in self.terms[:1] if not (term.fragile or (problems and term.significant))]
        notes += [check.remark for check in self.checks.values() if check.remark and not problems]
        if problems:
            headline = f"Treat this fit with caution: {len(problems)} problem{'s' * (len(problems) > 1)} found."
        elif can_be_judged(fit):
            headline = f"This fit passed the checks for {joined(passed)}."
            unchecked = [*skipped, "omitted causes", "how the rows were chosen"]
            notes.insert(0, f"Not checked: {joined(unchecked)}.")
        else:
            headline = "This fit cannot be judged."
        if not can_be_judged(fit):
            exact = "The terms give the target exactly. Make sure that none of them was computed from it."
            few = f"{fit.n:,} rows are too few to check {fit.rank:,} coefficients. Get more rows, or use fewer terms."
            notes = [exact if fit.df_residual and not fit.rss else few]
        if (share := fit.n_dropped / (fit.n + fit.n_dropped)) >= _MUCH_DROPPED:
            notes.append(f"{share:.0%} of the rows were left out for missing values, and may differ from the rest.")
        return [headline, *problems, *notes]

    def scope(self) -> str:
        """What was fitted."""
        fit = self.fit
        dropped = f" ({fit.n_dropped:,} more dropped)" * (fit.n_dropped > 0)
        return f"{fit.n:,} rows{dropped}, R² {number(fit.r2, 3)}, standard errors: {fit.errors}"

    def removals(self, full: bool = False) -> tuple[Grid, list[str]]:
        """A table of the rows it takes to overturn each term, and its notes."""

        def cell(own: Fragility, goal: str) -> str:
            search = own.searches.get(goal)
            return "-" if search is None else f"{search.count:,}" if search.found else "not found"

        goals = {"significance": "not significant", "sign": "sign flips", "opposite": "significant, opposite"}
        rows = [[own.term, p_value(own.p), *(cell(own, goal) for goal in goals)] for own in self.terms]
        firsts = [next(iter(own.searches.values())) for own in self.terms]
        notes = [
            "Each count was confirmed by a refit, and is an upper bound: fewer rows may do. The search went up to "
            f"{first.budget:,} rows; where it found none, a set may still exist. A dash was not tried."
            for first in firsts[:1]
        ]
        for own, first in zip(self.terms, firsts, strict=True):
            if first.count and (full or own.concentrated or len(self.terms) == 1):
                shown = first.listed(None if full else _MOST_ROWS_NAMED)
                notes.append(f"The rows for {named([own.term])}, counting from 0: {shown}")
        significant = int((self.fit.p[terms_of_interest(self.fit)] < 1 - LEVEL).sum())
        if (rest := significant - sum(own.significant for own in self.terms)) > 0:
            notes.append(f"Significant terms not examined: {rest:,}. Name one to examine it.")
        return Grid(["term", "p", *goals.values()], rows, narrow=True), notes

    def summary(self, *, full: bool = False) -> Report:
        headline, *rest = self.verdict
        checks = [
            f"{name.replace('_', ' ')}: {check.text}"
            for name, check in self.checks.items()
            if check.status != "problem"
        ]
        grid, notes = self.removals(full)
        removals: list[Any] = [["How many rows must go to change a conclusion:"], grid, notes] if self.terms else []
        verdict = [headline, *(f"- {line}" for line in rest)]
        return Report([verdict, brief([self.fit.formula, self.scope()], full), checks, *removals])

    def to_dict(self) -> dict[str, Any]:
        return {
            "status": self.status,
            "verdict": self.verdict,
            "problems": self.problems,
            "checks": {name: dict(vars(check)) for name, check in self.checks.items()},
            "terms": [own.to_dict() for own in self.terms],
            "fit": self.fit.to_dict(),
        }

    def plot(self, path: str | os.PathLike[str] | None = None) -> "Plot":
        """The page's plots as one matplotlib figure, also written to `path` if there is one."""
        from leastwise.models.least_squares.diagnostics.plots import figure

        return figure(self).saved(path, self.inputs)

    def html(self, path: str | os.PathLike[str] | None = None) -> str:
        """One self-contained page, also written to `path` if there is one."""
        from leastwise.audit.page import page

        text = page(self)
        if path is not None:
            with replacing(path, inputs=self.inputs) as file:
                file.write(text.encode())
        return text


def examine(fit: LeastSquares, data: Data, term: str | None = None, **again: Unpack[RowArrays]) -> Audit:
    """Say whether to believe a fit: check its assumptions, and find how few rows would overturn its conclusions.

    Args:
        fit: The result of `lw.fit`.
        data: Its rows. Pass `target`, `weights`, `counts` and `cluster` again where they were arrays.
        term: The coefficient to try to overturn. By default, the weakest few of those that are significant.

    Example:
        >>> import leastwise as lw
        >>> data = {"x": range(1, 11), "y": [1.1, 3.9, 9.2, 15.8, 25.1, 36.2, 48.9, 64.1, 80.8, 100.1]}
        >>> lw.examine(lw.fit(data, "y ~ x"), data).checks["curvature"].status
        'problem'
    """
    fitted_rows = FittedRows.of(fit, data, again)
    place = None if term is None else fitted_rows.column(term)
    found = Diagnosis.of(fitted_rows, place)
    return Audit(**vars(found), checks=run_checks(fitted_rows, found.survey, place))
