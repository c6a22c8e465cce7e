"""The result of a penalised fit."""

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, cast

import numpy as np

from leastwise.dataset.matrix_layout import MatrixLayout
from leastwise.display.numbers import number
from leastwise.display.report import Grid
from leastwise.numerics.extended import Floats
from leastwise.results.linear import LinearModel
from leastwise.results.penalty_path import PenaltyPath, penalty_note, sparse_grid
from leastwise.results.prediction import squeezed
from leastwise.results.summary import MOST_TARGETS, more_lines
from leastwise.solvers.penalty import method_name
from leastwise.solvers.rule import Rule
from leastwise.sources.inputs import Data
from leastwise.sources.sparse_matrices import is_sparse
from leastwise.store.archive import require
from leastwise.store.fields import Array

if TYPE_CHECKING:
    import polars as pl

    from leastwise.display.plots import Plot


_MOST_ROWS = 24


@dataclass(frozen=True, eq=False, repr=False)
class PenalisedFit(LinearModel):
    """A ridge, lasso or elastic-net fit, with coefficients in the data's own units.

    With several targets, each has its own alpha, and `alpha`, `mse` and `r2` have an entry for each.

    Example:
        >>> import leastwise as lw
        >>> lw.lasso([1, 2, 3, 4], [3, 5, 6, 10]).cv.height
        100
    """

    rule: Rule
    l1_ratio: float
    standardize: bool
    nonnegative: bool
    tried: PenaltyPath
    scales: Annotated[Floats, Array(None)]  # the standard deviations of the columns, and then of the targets
    training_errors: Annotated[Floats, Array("targets")]
    converged: bool

    kind = "penalised"
    reported = ("alpha", "l1_ratio", "standardize", "nonnegative", "mse", "r2", "converged")

    @property
    def method(self) -> str:
        return method_name(self.l1_ratio) + f" (l1_ratio {self.l1_ratio:g})" * (0 < self.l1_ratio < 1)

    def predict(self, new: Data) -> Any:
        """Predictions for new rows, whose columns are matched by name. NaN where a row has a gap."""
        layout, rows = self.layout, cast(Any, new)
        plain = type(new) is np.ndarray or (is_sparse(new) and rows.format in ("csr", "csc"))
        if (
            isinstance(layout, MatrixLayout)
            and plain
            and rows.shape[1:] == (layout.width,)
            and rows.dtype.kind in "biuf"
        ):
            coef = self.rule.unshifted(self.intercept)  # a wide matrix's columns need no names
            with np.errstate(all="ignore"):
                values = rows @ coef[self.intercept :] + coef[0] * self.intercept
            if np.isfinite(values).all():
                return squeezed(values)
        return super().predict(new)

    def _each(self, values: Floats) -> Any:
        return float(values[0]) if len(values) == 1 else values.copy()

    @property
    def alpha(self) -> Any:
        return self._each(self.tried.alphas[np.arange(len(self.tried.chosen)), self.tried.chosen])

    @property
    def mse(self) -> Any:
        """The (weighted) mean squared error on the training rows."""
        return self._each(self.training_errors)

    @property
    def r2(self) -> Any:
        """On the training rows; uncentred without an intercept."""
        variances = self.scales[-len(self.training_errors) :] ** 2
        return self._each(1 - self.training_errors / np.where(variances > 0, variances, np.nan))

    @property
    def path(self) -> "pl.DataFrame":
        """A row for each alpha tried and each term that ever enters: alpha, term, estimate."""
        return self.tried.table(self.terms[self.intercept :], self.targets)

    @property
    def cv(self) -> "pl.DataFrame":
        """The held-out error for each alpha: alpha, mse, std_error, and the number of terms that are not zero."""
        return self.tried.curve_table(self.targets, "mse")

    def plot(self, path: str | os.PathLike[str] | None = None) -> "Plot":
        """The path and the held-out error, as a matplotlib figure that is also written to `path` if given."""
        from leastwise.results.path_plot import plot_path

        return plot_path(
            self.tried, self.terms[self.intercept :], self.scales, self.targets, "mean squared error"
        ).saved(path)

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"cv": self.cv if self.tried.curve else None}

    def _body(self, level: float, full: bool) -> list[Grid | list[str]]:
        """Unless `full`, only the terms that matter most."""
        parts: list[Grid | list[str]] = []
        coefs, targets, r2 = self.rule.unshifted(self.intercept), self.targets, np.atleast_1d(self.r2)
        room = None if full else _MOST_ROWS // min(len(targets), MOST_TARGETS)
        for target, name in enumerate(targets if full else targets[:MOST_TARGETS]):
            title = name if len(targets) > 1 else "term"
            parts.append(
                sparse_grid(title, self.terms, coefs[:, [target]], self.scales, self.intercept, ["estimate"], room)
            )
            fitted = f"{'R²' if self.intercept else 'uncentred R²'} {number(r2[target], 4)}"
            training = f"On the training rows: {fitted}, mean squared error {number(self.training_errors[target])}"
            parts.append([*self.tried.lines(target, "mean squared error"), training])
        return parts

    def _closing(self, full: bool) -> list[str]:
        hidden = more_lines(0 if full else len(self.targets) - MOST_TARGETS, "targets")
        return [penalty_note(self.standardize, self.nonnegative, self.converged), *hidden]

    def _check(self) -> None:
        super()._check()
        require(len(self.scales) == self.layout.size - self.intercept + len(self.targets), "its scales do not fit")
