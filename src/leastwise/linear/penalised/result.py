"""The result of a penalised fit."""

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from leastwise.display.numbers import number
from leastwise.display.report import Grid, Report
from leastwise.errors import OptionError
from leastwise.linear.model import LinearModel, Matrix, read_model
from leastwise.linear.penalised.penalty import method_name
from leastwise.linear.penalised.tuning import Curve
from leastwise.numerics.extended import Floats, Indices
from leastwise.store.archive import Archive, checked, require

if TYPE_CHECKING:
    import polars as pl

    from leastwise.display.plots import Plot

KIND = "penalised"

_MOST_ROWS = 24


class Path(NamedTuple):
    """The fits that were tried. The first axis is the targets, and the second the alphas."""

    alphas: Floats
    entered: Indices  # the columns that are not zero throughout, counted without the intercept
    slopes: Floats  # of those
    chosen: Indices
    curve: Curve | None  # None where alpha was given
    rule: str

    def stored(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """As a header and arrays."""
        arrays = {name: getattr(self, name) for name in ("alphas", "entered", "slopes", "chosen")}
        arrays |= {"cv_error": self.curve.error, "cv_std_error": self.curve.std_error} if self.curve else {}
        return {"cv": self.curve and self.curve.method, "rule": self.rule}, arrays

    @staticmethod
    def read(saved: Archive, targets: int, width: int) -> "Path":
        alphas, entered = saved.array("alphas", targets, None), saved.indices("entered", width)
        chosen, curve = saved.indices("chosen", alphas.shape[1]), None
        require(len(chosen) == targets, "its path does not fit its targets")
        if method := saved.header["cv"]:
            errors = (saved.array(name, *alphas.shape) for name in ("cv_error", "cv_std_error"))
            curve = Curve(next(errors), next(errors), checked(method, str))
        slopes = saved.array("slopes", *alphas.shape, len(entered))
        return Path(alphas, entered, slopes, chosen, curve, checked(saved.header["rule"], str))

    def table(self, terms: list[str], targets: list[str]) -> "pl.DataFrame":
        """A row for each alpha and each term that ever enters."""
        import polars as pl

        target, alpha, term = np.indices(self.slopes.shape).reshape(3, -1)
        columns = {"target": pl.Series(targets).gather(target)} if len(targets) > 1 else {}
        names = pl.Series(terms, dtype=pl.String).gather(self.entered[term])
        return pl.DataFrame(
            {**columns, "alpha": self.alphas[target, alpha], "term": names, "estimate": self.slopes.ravel()}
        )

    def curve_table(self, targets: list[str], loss: str) -> "pl.DataFrame":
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


@dataclass(frozen=True, eq=False, repr=False)
class PenalisedFit(LinearModel):
    """A ridge, lasso or elastic-net fit, with coefficients in the data's own units.

    With several targets, each has its own alpha, and `alpha`, `mse` and `r2` have an entry for each.

    Example:
        >>> import leastwise as lw
        >>> lw.lasso([1, 2, 3, 4], [3, 5, 6, 10]).cv.height
        100
    """

    l1_ratio: float
    standardize: bool
    nonnegative: bool
    tried: Path
    scales: Floats  # the standard deviations of the columns, and then of the targets
    training_errors: Floats
    converged: bool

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
        from leastwise.linear.penalised.plot import plot_path

        return plot_path(
            self.tried, self.terms[self.intercept :], self.scales, self.targets, "mean squared error"
        ).saved(path)

    def to_dict(self) -> dict[str, Any]:
        names = ("alpha", "l1_ratio", "standardize", "nonnegative", "mse", "r2", "converged")
        own = {name: getattr(self, name) for name in names}
        return super().to_dict() | own | {"cv": self.cv if self.tried.curve else None}

    def summary(self, *, full: bool = False) -> Report:
        """What printing the fit shows. Unless `full`, only the terms that matter most."""
        method = method_name(self.l1_ratio) + f" (l1_ratio {self.l1_ratio:g})" * (0 < self.l1_ratio < 1)
        opening, ending = self._framing(method, full)
        parts: list[Grid | list[str]] = [opening]
        coefs, targets = self.rule.unshifted(self.intercept), self.targets
        r2 = np.atleast_1d(self.r2)
        for target, name in enumerate(targets if full else targets[:3]):
            room = None if full else _MOST_ROWS // min(len(targets), 3)
            parts.append(
                sparse_grid(
                    name if len(targets) > 1 else "term",
                    self.terms,
                    coefs[:, [target]],
                    self.scales,
                    self.intercept,
                    ["estimate"],
                    room,
                )
            )
            fitted = f"{'R²' if self.intercept else 'uncentred R²'} {number(r2[target], 4)}"
            training = f"On the training rows: {fitted}, mean squared error {number(self.training_errors[target])}"
            parts.append([*self.tried.lines(target, "mean squared error"), training])
        closing = [penalty_note(self.standardize, self.nonnegative, self.converged)]
        if len(targets) > 3 and not full:
            closing.append(f"{len(targets) - 3:,} more targets are in fit.table() (--full).")
        return Report([*parts, [*closing, *ending, *self.notes]])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit to one file, at exactly this path. `lw.load` reads it."""
        header, arrays = self.tried.stored()
        header |= {name: getattr(self, name) for name in ("l1_ratio", "standardize", "nonnegative", "converged")}
        self._write(path, KIND, header, arrays | {"scales": self.scales, "training_errors": self.training_errors})


def read_penalised(saved: Archive) -> PenalisedFit:
    shared, header = read_model(saved, plain=True), saved.header
    p, targets = shared["rule"].matrix.shape
    shape = shared["shape"]
    width = shape.width if isinstance(shape, Matrix) else p - shape.design.formula.intercept
    return PenalisedFit(
        **shared,
        **{name: checked(header[name], bool) for name in ("standardize", "nonnegative", "converged")},
        l1_ratio=checked(header["l1_ratio"], float),
        tried=Path.read(saved, targets, width),
        scales=saved.array("scales", width + targets),
        training_errors=saved.array("training_errors", targets),
    )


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
