"""Several fits in one table."""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from leastwise.display.numbers import number
from leastwise.display.report import Grid, Report
from leastwise.errors import OptionError
from leastwise.linear.result import Fit


def side_by_side(*fits: Fit | Sequence[Fit] | Mapping[str, Fit]) -> Report:
    """A column for each fit, with standard errors in parentheses. Print it, or call `.markdown()` or `.latex()`.

    Give the fits, a list of them, or a mapping from headings to fits.

    Example:
        >>> import leastwise as lw
        >>> rows = {"a": [1, 2, 3, 4, 5], "b": [2, 1, 2, 5, 3], "y": [3, 5, 6, 10, 11]}
        >>> table = lw.side_by_side({"short": lw.fit(rows, "y ~ a"), "long": lw.fit(rows, "y ~ a + b")})
        >>> table.markdown().splitlines()[0]
        '|  | short | long |'
    """
    given = fits[0] if len(fits) == 1 and isinstance(fits[0], Sequence | Mapping) else fits
    named = given if isinstance(given, Mapping) else {f"({i})": fit for i, fit in enumerate(given, 1)}
    models = [(str(name), fit) for name, fit in named.items() if isinstance(fit, Fit)]
    if not models or len(models) < len(named):
        raise OptionError("Give one or more least-squares fits, a list of them, or a mapping from headings to fits.")
    columns = [(name, _column(fit, target)) for name, fit in models for target in range(len(fit.targets))]
    terms: dict[Hashable, str] = {}
    for _, fit in models:
        for key, term in zip(_identities(fit), fit.terms, strict=True):
            terms.setdefault(key, term)
    rows = [["target", *(about["target"] for _, (_, about) in columns)]]
    for key, term in terms.items():
        rows += [
            [label, *(cells.get(key, ("", ""))[i] for _, (cells, _) in columns)] for i, label in enumerate((term, ""))
        ]
    rows += [[fact, *(about[fact] for _, (_, about) in columns)] for fact in list(columns[0][1][1])[1:]]
    notes = ["Standard errors are in parentheses."]
    if len({fit.n for _, fit in models}) > 1:
        notes.append("The fits use different rows, so their R² and AIC cannot be compared.")
    elif len({tuple(fit.targets) for _, fit in models}) > 1:
        notes.append("The fits have different targets, so their R² and AIC cannot be compared.")
    return Report([Grid(["", *(name for name, _ in columns)], rows), notes])


def _identities(fit: Fit) -> list[Hashable]:
    """a:b and b:a share a row. A raw and an orthogonal polynomial do not, though their columns are named alike."""
    return [(key, frozenset(term.split(":"))) for key, term in zip(fit.layout.keys, fit.terms, strict=True)]


def _column(fit: Fit, target: int) -> tuple[dict[Hashable, tuple[str, str]], dict[str, str]]:
    coef, errors = (np.reshape(values, (len(fit.terms), -1))[:, target] for values in (fit.coef, fit.std_error))
    cells = {
        key: ("aliased", "") if np.isnan(value) else (number(value, 4), f"({number(error, 4)})")
        for key, value, error in zip(_identities(fit), coef, errors, strict=True)
    }
    r2, sigma, aic = (np.ravel(values)[target] for values in (fit.r2, fit.sigma, fit.aic))
    return cells, {
        "target": fit.targets[target],
        "n": f"{fit.n:,}",
        "R²": number(r2, 4) + ("" if fit.intercept else " (uncentred)"),
        "sigma": number(sigma, 4),
        "AIC": number(aic),
        "errors": fit.errors,
    }
