"""Several fits in one table."""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from leastwise.display.numbers import number
from leastwise.display.report import Grid, Report
from leastwise.errors import OptionError
from leastwise.results.inferential import Inferential


def side_by_side(*fits: Inferential | Sequence[Inferential] | Mapping[str, Inferential]) -> Report:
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
    models = [(str(name), fit) for name, fit in named.items() if isinstance(fit, Inferential)]
    if not models or len(models) < len(named):
        raise OptionError(
            "Give one or more fits with standard errors, such as least-squares fits, "
            "a list of them, or a mapping from headings to fits."
        )
    columns = [(name, _column(fit, target)) for name, fit in models for target in range(len(fit.equations))]
    terms: dict[Hashable, str] = {}
    for _, fit in models:
        for key, term in fit.identities().items():
            terms.setdefault(key, term)
    rows = [["target", *(about["target"] for _, (_, about) in columns)]]
    for key, term in terms.items():
        rows += [
            [label, *(cells.get(key, ("", ""))[i] for _, (cells, _) in columns)] for i, label in enumerate((term, ""))
        ]
    facts = dict.fromkeys(fact for _, (_, about) in columns for fact in about if fact not in ("target", "errors"))
    rows += [[fact, *(about.get(fact, "") for _, (_, about) in columns)] for fact in (*facts, "errors")]
    notes = ["Standard errors are in parentheses."]
    if len({fit.n for _, fit in models}) > 1:
        notes.append("The fits use different rows, so their R² and AIC cannot be compared.")
    elif len({tuple(fit.targets) for _, fit in models}) > 1:
        notes.append("The fits have different targets, so their R² and AIC cannot be compared.")
    return Report([Grid(["", *(name for name, _ in columns)], rows), notes])


def _column(fit: Inferential, equation: int) -> tuple[dict[Hashable, tuple[str, str]], dict[str, str]]:
    """The cells of each term, and the facts under them."""
    estimates = fit.estimates
    cells = {
        key: ("aliased", "") if np.isnan(value) else (number(value, 4), f"({number(error, 4)})")
        for key, value, error in zip(
            fit.identities(), estimates.coef[:, equation], estimates.std_error[:, equation], strict=True
        )
    }
    return cells, {"target": fit.equations[equation], "n": f"{fit.n:,}", **fit.measures(equation), "errors": fit.errors}
