"""`lw.side_by_side`: the table, with its stars, its rows of facts and its notes."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING

from leastwise.display.numbers import number
from leastwise.display.report import Grid, Report
from leastwise.display.text import named
from leastwise.errors import OptionError
from leastwise.results.model import Model
from leastwise.results.side_by_side.choice import Patterns, Relabelling, all_rows, effects_of, selected, shown_rows
from leastwise.results.side_by_side.columns import Coefficient, FitColumn, Tabled, columns_of, plain_name
from leastwise.store.atomic import StrPath

if TYPE_CHECKING:
    from leastwise.display.plots import Plot

_STARS = (0.05, 0.01, 0.001)
_DIGITS = 4


@dataclass(frozen=True, repr=False)
class SideBySide(Report):
    """A table of fits. Print it, or call `markdown()`, `latex()`, `html()` or `plot()`."""

    columns: Sequence[FitColumn]
    rows: Sequence[Coefficient]
    labels: Relabelling

    def plot(self, path: StrPath | None = None, *, terms: Patterns = None, level: float = 0.95) -> "Plot":
        """Estimates with their confidence intervals, in a colour for each fit.

        The levels of a single term run from left to right, with the baseline at zero, as in an event study.

        Args:
            path: Also write it to this .png, .svg or .pdf file.
            terms: What to draw, named as for `keep`. By default, the table's rows without the intercept.
            level: The intervals' coverage.
        """
        from leastwise.results.side_by_side.plot import plot_coefficients, without_intercept

        rows = without_intercept(self.rows) if terms is None else selected("terms", terms, all_rows(self.columns))
        inputs = [source for column in self.columns for source in column.fit.training.inputs]
        return plot_coefficients(self.columns, rows, self.labels, level).saved(path, inputs)


def side_by_side(
    *fits: Model | Iterable[Model] | Mapping[str, Model],
    keep: Patterns = None,
    drop: Patterns = None,
    labels: Mapping[str, str] | None = None,
    stars: bool | Sequence[float] = False,
) -> SideBySide:
    """A column for each fit, with standard errors in parentheses, and rows for fixed effects, n and the fit.

    Args:
        fits: Models that have coefficients, a list of them, or a mapping from headings to them.
        keep: Show only these terms or coefficients, in this order. In a name, * stands for any text. By default all
            are shown, except that dummies for fixed effects take one row.
        drop: Leave these out.
        labels: New names for coefficients, factors, targets and the rows under the coefficients.
        stars: Mark p-values below 0.05, 0.01 and 0.001, or below the levels given.

    Example:
        >>> import leastwise as lw
        >>> rows = {"a": [1, 2, 3, 4, 5], "b": [2, 1, 2, 5, 3], "y": [3, 5, 6, 10, 11]}
        >>> fits = {"short": lw.fit(rows, "y ~ a"), "long": lw.fit(rows, "y ~ a + b")}
        >>> lw.side_by_side(fits, keep="a", labels={"a": "Age"}).markdown().splitlines()[3]
        '| Age | 2.100 | 1.843 |'
    """
    columns = [column for heading, fit in _headed(fits) for column in columns_of(heading, fit)]
    shown, names, cuts = shown_rows(columns, keep, drop), Relabelling(labels), _cuts(stars)
    top = [[names.name("target"), *(names.name(column.target) for column in columns)]]
    if len({column.fit.method for column in columns}) > 1:
        top.append([names.name("model"), *(column.fit.method.replace(" regression", "") for column in columns)])
    body = []
    for row in shown:
        estimates, errors = zip(*(_cells(column, row, cuts) for column in columns), strict=True)
        body += [[names.coefficient(row), *estimates], *[["", *errors]] * any(errors)]
    grid = Grid(
        ["", *(column.heading for column in columns)],
        [*top, *body, *_facts(columns, shown, names)],
        rules=(len(top), len(top) + len(body)),
        marks=len(cuts),
    )
    return SideBySide([grid, _notes(columns, shown, cuts)], columns, shown, names)


def _headed(fits: Sequence[object]) -> list[tuple[str, Tabled]]:
    first = fits[0] if len(fits) == 1 else None
    given = first if isinstance(first, Iterable) and not isinstance(first, Model | str) else fits
    pairs = given.items() if isinstance(given, Mapping) else ((f"({i})", fit) for i, fit in enumerate(given, 1))
    found = []
    for heading, fit in pairs:
        if not isinstance(fit, Tabled):
            raise OptionError(
                f"{heading} is a {type(fit).__name__}, which has no single set of coefficients. Give fits, a list of "
                "them, or a mapping from headings to fits, and give keep, drop, labels and stars by keyword."
            )
        found.append((str(heading), fit))
    if not found:
        raise OptionError("There are no fits. Give one or more, a list of them, or a mapping from headings to fits.")
    return found


def _cuts(stars: bool | Sequence[float]) -> list[float]:
    """The p-value below which each further star is given."""
    cuts = (
        list(stars) if isinstance(stars, Iterable) else list(_STARS) * bool(stars) if stars in (0, 1, None) else [stars]
    )
    if not all(isinstance(cut, Real) and 0 < cut < 1 for cut in cuts):
        raise OptionError("stars takes True, False or p-values between 0 and 1, as in stars=(0.1, 0.05, 0.01).")
    return sorted(set(cuts), reverse=True)


def _figure(value: float) -> str:
    """With its last zeros, which tell how many digits are shown."""
    text = f"{value:#.{_DIGITS}g}"
    return text.removesuffix(".") if value and math.isfinite(value) and "e+" not in text else number(value, _DIGITS)


def _cells(column: FitColumn, row: Coefficient, cuts: Sequence[float]) -> tuple[str, str]:
    if (place := column.places.get(row.key)) is None:
        return "", ""
    if math.isnan(estimate := column.estimate[place]):
        return "aliased", ""
    stars = "*" * sum(bool(column.p[place] < cut) for cut in cuts)
    return _figure(estimate) + stars, f"({_figure(column.std_error[place])})" * bool(column.tested)


def _facts(columns: Sequence[FitColumn], shown: Sequence[Coefficient], names: Relabelling) -> list[list[str]]:
    """The rows under the coefficients."""
    effects = {frozenset(map(plain_name, t)): t for column in columns for t in effects_of(column, shown)}
    held = [
        {
            frozenset(map(plain_name, term))
            for term in (*column.absorbed, *(t for t in column.spans if any(f.categorical for f in t)))
        }
        for column in columns
    ]
    rows = [[names.effect(term), *("yes" if key in own else "no" for own in held)] for key, term in effects.items()]
    measures = [column.measures() for column in columns]
    if effects:  # beside R², these only lengthen a panel's table
        measures = [{k: v for k, v in own.items() if "R²" not in own or k not in ("sigma", "AIC")} for own in measures]
    facts = {
        "n": [f"{column.fit.n:,}" for column in columns],
        **{name: [own.get(name, "") for own in measures] for found in measures for name in found},
        "errors": [column.tested.errors if column.tested else "none" for column in columns],
    }
    return [*rows, *([names.name(name), *cells] for name, cells in facts.items())]


def _notes(columns: Sequence[FitColumn], shown: Sequence[Coefficient], cuts: Sequence[float]) -> list[str]:
    notes = []
    if any(column.tested for column in columns):
        legend = ", ".join(f"{'*' * count} p < {cut:g}" for count, cut in enumerate(cuts, 1))
        notes.append("Standard errors are in parentheses." + f" {legend}." * bool(cuts))
    if len({column.fit.n for column in columns}) > 1:
        notes.append("The fits use different rows, so their R² and AIC cannot be compared.")
    elif len({tuple(column.fit.layout.targets) for column in columns}) > 1:
        notes.append("The fits have different targets, so their R² and AIC cannot be compared.")
    factors = dict.fromkeys(factor.name for row in shown for factor in row.term if factor.categorical)
    if unlike := [name for name in factors if len(_baselines(columns, name)) > 1]:
        notes.append(f"The fits do not share a baseline for {named(unlike)}, so those coefficients differ in meaning.")
    return notes


def _baselines(columns: Sequence[FitColumn], name: str) -> set[str | None]:
    """Those of a factor, in the fits that have it. None stands for a coefficient for every level."""
    return {c.baselines.get(name) for c in columns if any(factor.name == name for term in c.spans for factor in term)}
