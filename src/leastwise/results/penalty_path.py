"""The fits along a path of penalties, and how summaries show them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, NamedTuple

import numpy as np

from leastwise.display.numbers import number
from leastwise.display.report import Grid
from leastwise.errors import OptionError
from leastwise.numerics.extended import Floats, Indices
from leastwise.solvers.cross_validation import HeldOutError
from leastwise.store.fields import Array, Named, Places

if TYPE_CHECKING:
    import polars as pl


class PenaltyPath(NamedTuple):
    """The fits that were tried. The first axis is the targets, and the second the alphas."""

    alphas: Annotated[Floats, Array("outputs", "alphas")]
    # The columns that are not zero throughout, counted without the intercept, and their coefficients.
    entered: Annotated[Indices, Places("entered", "slopes")]
    slopes: Annotated[Floats, Array("outputs", "alphas", "entered")]
    chosen: Annotated[Indices, Places("outputs", "alphas")]
    curve: Annotated[HeldOutError | None, Named("cv")]  # None where alpha was given
    rule: str

    def table(self, terms: list[str], targets: Sequence[str]) -> "pl.DataFrame":
        """A row for each alpha and each term that ever enters."""
        import polars as pl

        target, alpha, term = np.indices(self.slopes.shape).reshape(3, -1)
        columns = {"target": pl.Series(targets).gather(target)} if len(targets) > 1 else {}
        names = pl.Series(terms, dtype=pl.String).gather(self.entered[term])
        return pl.DataFrame(
            {**columns, "alpha": self.alphas[target, alpha], "term": names, "estimate": self.slopes.ravel()}
        )

    def curve_table(self, targets: Sequence[str], loss: str) -> "pl.DataFrame":
        import polars as pl

        if self.curve is None:
            raise OptionError('alpha was given, so there was no cross-validation. Fit with alpha="cv".')
        columns = {"target": np.repeat(targets, self.alphas.shape[1])} if len(targets) > 1 else {}
        numbers = (self.alphas, self.curve.error, self.curve.std_error, np.count_nonzero(self.slopes, axis=2))
        return pl.DataFrame(
            columns | dict(zip(("alpha", loss, "std_error", "nonzero"), map(np.ravel, numbers), strict=True))
        )

    def lines(self, target: int, loss: str) -> list[str]:
        """How alpha came about."""
        at = int(self.chosen[target])
        alpha = f"alpha {number(self.alphas[target, at], 4)}"
        if self.curve is None:
            return [f"{alpha}, as given"]
        error, spread = number(self.curve.error[target, at]), number(self.curve.std_error[target, at], 3)
        lines = [
            f"{alpha}, by {self.curve.method}{' and the one-standard-error rule' * (self.rule == '1se')}",
            f"held-out {loss} {error} (standard error {spread})",
        ]
        ends = {0: "the largest tried: the terms predict little or nothing"}
        ends[self.alphas.shape[1] - 1] = "the smallest tried: a penalty gains little or nothing here"
        return [*lines, f"That alpha is {ends[at]}."] if at in ends else lines


def sparse_grid(
    title: str, terms: list[str], coefs: Floats, scales: Floats, intercept: bool, headings: list[str], room: int | None
) -> Grid:
    """Every term if there is room, and otherwise those with the largest standardised coefficients, in their order."""
    sizes = np.r_[[np.inf] * intercept, np.abs(coefs[intercept:]).max(axis=1) * scales[: len(terms) - intercept]]
    shown = np.arange(len(terms))
    if room is not None and len(terms) > room:
        shown = np.sort(np.argsort(-sizes, kind="stable")[: min(room, np.count_nonzero(sizes))])
    rows = [[terms[i], *map(number, coefs[i])] for i in shown]
    if hidden := len(terms) - len(shown):
        zeros = len(terms) - np.count_nonzero(sizes)
        counts = [f"{count:,} {word}" for count, word in ((hidden - zeros, "smaller"), (zeros, "zero")) if count]
        rows.append([f"... {' and '.join(counts)} (--full)", *[""] * len(headings)])
    return Grid([title, *headings], rows)


def penalty_note(standardize: bool, nonnegative: bool, converged: bool) -> str:
    note = f"The penalty is on {'standardised' if standardize else 'unscaled'}{', non-negative' * nonnegative} terms."
    return f"{note} A penalised fit has no standard errors.{'' if converged else ' It did not converge.'}"
