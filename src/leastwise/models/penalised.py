"""`lw.ridge`, `lw.lasso` and `lw.elastic_net`, and their result."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any, Unpack, cast

import numpy as np

from leastwise.dataset.dataset import Dataset
from leastwise.dataset.matrix_layout import MatrixLayout
from leastwise.dataset.prepare import LinearOptions, prepare
from leastwise.dataset.target_batches import TargetBatches
from leastwise.design.design import Role
from leastwise.design.folds import Folds
from leastwise.display.numbers import number
from leastwise.display.report import Grid
from leastwise.errors import ConvergenceWarning, OptionError, choose, warn
from leastwise.numerics.extended import Floats
from leastwise.results.model import LinearModel
from leastwise.results.penalty_path import PenaltyPath, penalty_note, sparse_grid
from leastwise.results.prediction import squeezed
from leastwise.results.summary import MOST_TARGETS, more_lines
from leastwise.solvers.copies import split_with_copies
from leastwise.solvers.cross_validation import RULES, HeldOutError
from leastwise.solvers.penalised import FromMoments, PenalisedProblem, dataset_problem, looks_wide, matrix_problem
from leastwise.solvers.penalty import Alpha, Penalty, checked_alphas, checked_ratio, factors_for, method_name
from leastwise.solvers.problems import GramProblem
from leastwise.solvers.rule import Rule
from leastwise.sources.inputs import Data, Values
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
    reported = "alpha l1_ratio standardize nonnegative mse r2 converged"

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


class PenaltyOptions(LinearOptions, total=False):
    penalty_factors: Mapping[str, float] | Sequence[float] | None
    nonnegative: bool
    rule: str
    groups: Values
    forward: bool
    seed: int


def ridge(
    data: Data,
    target: Values = None,
    alpha: Alpha = "cv",
    standardize: bool = True,
    folds: int | str = 10,
    **options: Unpack[PenaltyOptions],
) -> PenalisedFit:
    """Least squares with the penalty alpha |b|²/2. The arguments are those of `elastic_net`.

    Example:
        >>> import leastwise as lw
        >>> lw.ridge([1, 2, 3, 4], [3, 5, 6, 10], alpha=1).coef.round(6).tolist()
        [3.25, 1.1]
    """
    return elastic_net(data, target, alpha, standardize, folds, l1_ratio=0, **options)


def lasso(
    data: Data,
    target: Values = None,
    alpha: Alpha = "cv",
    standardize: bool = True,
    folds: int = 10,
    **options: Unpack[PenaltyOptions],
) -> PenalisedFit:
    """Least squares with the penalty alpha |b|₁, which sets coefficients to zero. See `elastic_net`.

    Example:
        >>> import leastwise as lw
        >>> lw.lasso([1, 2, 3, 4], [3, 5, 6, 10], alpha=3).coef.tolist()
        [6.0, 0.0]
    """
    return elastic_net(data, target, alpha, standardize, folds, l1_ratio=1, **options)


def elastic_net(
    data: Data,
    target: Values = None,
    alpha: Alpha = "cv",
    standardize: bool = True,
    folds: int | str = 10,
    *,
    l1_ratio: float = 0.5,
    penalty_factors: Mapping[str, float] | Sequence[float] | None = None,
    nonnegative: bool = False,
    rule: str = "min",
    groups: Values = None,
    forward: bool = False,
    seed: int = 0,
    **options: Unpack[LinearOptions],
) -> PenalisedFit:
    """Minimise RSS/2n + alpha (l1_ratio |b|₁ + (1 - l1_ratio) |b|²/2). The intercept is never penalised.

    `data`, `target`, `intercept`, `weights`, `counts`, `missing`, `where` and `client` are as in `lw.fit`.

    Args:
        alpha: A number; "cv" to choose among 100 by cross-validation; or a list to choose from.
        standardize: Penalise each coefficient times its column's standard deviation.
        folds: How many or, for ridge, "loo" to leave out one row at a time.
        l1_ratio: From 0, which is ridge, to 1, which is the lasso.
        penalty_factors: Multiples of the penalty, as a mapping from terms. Zero leaves a term unpenalised.
        nonnegative: Hold every coefficient but the intercept at or above zero.
        rule: "min" takes the least held-out error, and "1se" the largest alpha within a standard error of that.
        groups: A column or array. Rows that share its value share a fold.
        forward: For time series: score each stretch of rows by a fit to the rows before it.
        seed: Of the folds.

    Example:
        >>> import leastwise as lw
        >>> fit = lw.elastic_net("examples/penguins.csv", "body_mass_g ~ .", rule="1se")
        >>> fit.cv.columns, round(fit.r2, 1)
        (['alpha', 'mse', 'std_error', 'nonzero'], 0.9)
    """
    alphas, l1_ratio, rule = checked_alphas(alpha), checked_ratio(l1_ratio), choose("rule", rule, RULES)
    tuned = alphas is None or len(alphas) > 1
    one_out = isinstance(folds, str) and folds.lower() == "loo"
    if one_out and (l1_ratio or nonnegative or groups is not None or forward):
        raise OptionError('folds="loo" is for plain ridge, which has a closed form. Give a number of folds.')
    Folds.check(2 if one_out else folds, seed, groups is not None, forward)
    again = 'folds="loo"' if one_out else "groups" if groups is not None else "Forward chaining" * forward

    def opened(table: Data) -> Dataset:
        rows = prepare(
            table, target, **options, roles={Role.FOLD_GROUP: groups}, second_pass=again * tuned, penalised=True
        )
        if tuned and not one_out:
            split_with_copies(rows, int(folds), seed, forward)
        return rows

    def solved(problem: PenalisedProblem) -> PenalisedFit:
        factors = factors_for(penalty_factors, problem.layout)
        return fit_penalised(problem, Penalty(l1_ratio, factors, bool(standardize), bool(nonnegative)), alphas, rule)

    if problem := matrix_problem(data, target, opened, one_out, {**options, "groups": groups}):
        return solved(problem)
    rows = opened(data)
    if (batches := TargetBatches.of(rows)) and not looks_wide(rows.source, rows.design, one_out):
        return fit_in_batches(batches, solved)
    return solved(dataset_problem(rows, one_out, is_ridge=not l1_ratio))


def fit_in_batches(batches: TargetBatches, solved: Callable[[PenalisedProblem], PenalisedFit]) -> PenalisedFit:
    """One fit from those of each batch of targets."""
    parts, rows = batches.each(lambda batch: solved(FromMoments(batch))), batches.rows
    first, paths, width = parts[0], [part.tried for part in parts], rows.layout.size - rows.layout.intercept
    shift, matrix = first.rule.shift, np.hstack([part.rule.matrix for part in parts])
    matrix[0] += np.concatenate([(shift - part.rule.shift) @ part.rule.matrix for part in parts])
    alphas, chosen = np.concatenate([own.alphas for own in paths]), np.concatenate([own.chosen for own in paths])
    entered = np.unique(np.concatenate([own.entered for own in paths]))
    slopes, start = np.zeros((*alphas.shape, len(entered))), 0
    for own in paths:
        slopes[start : (start := start + len(own.alphas)), :, np.searchsorted(entered, own.entered)] = own.slopes
    curve = None
    if curves := [own.curve for own in paths if own.curve]:
        errors, std_errors, methods = zip(*curves, strict=True)
        curve = HeldOutError(np.concatenate(errors), np.concatenate(std_errors), methods[0])
    return replace(
        first,
        layout=rows.layout,
        training=rows.training,
        rule=Rule(shift, matrix),
        tried=PenaltyPath(alphas, entered, slopes, chosen, curve, first.tried.rule),
        scales=np.concatenate([first.scales[:width], *(part.scales[width:] for part in parts)]),
        training_errors=np.concatenate([part.training_errors for part in parts]),
        converged=all(part.converged for part in parts),
    )


def fit_penalised(problem: PenalisedProblem, penalty: Penalty, given: Floats | None, rule: str) -> PenalisedFit:
    """At the alphas that are given, or at a range of them. Where there are several, the held-out error chooses."""
    whole, width, layout, training = problem.whole, len(penalty.factors), problem.layout, problem.rows.training
    targets = range(len(whole.means) - width)
    if given is None:
        alphas = np.array(
            [penalty.alphas(whole.variances[:width], whole.negative_gradient(t, penalty), training.n) for t in targets]
        )
    else:
        alphas = np.array(np.broadcast_to(given, (len(targets), given.shape[-1])))
    curve, converged = problem.held_out(alphas, penalty) if alphas.shape[1] > 1 else (None, True)
    chosen = curve.chosen(rule) if curve else [0 for _ in targets]

    exact = problem.ridge if penalty.is_ridge and isinstance(problem, FromMoments) else None
    if curve or not exact:
        paths, met = zip(*(whole.path(target, alphas[target], penalty) for target in targets), strict=True)
        slopes = np.stack(paths) if len(paths) > 1 else paths[0][None]  # a wide path is too large to copy lightly
        converged &= all(met)
    else:
        slopes = np.empty((len(targets), 1, width))
    if exact:
        best = alphas[targets, chosen]
        for alpha in set(best.tolist()):  # targets with one alpha share a solve
            (own,) = (best == alpha).nonzero()
            slopes[own, np.array(chosen)[own]] = exact(own, alpha, penalty)
    if not converged:
        warn(
            "The optimality conditions were not met: the columns are nearly dependent. Use a larger alpha.",
            ConvergenceWarning,
        )

    final = slopes[targets, chosen]
    matrix, shift = final.T, whole.means[:width]
    if layout.intercept:
        matrix, shift = np.concatenate([whole.means[None, width:], matrix]), np.concatenate([[0.0], shift])
    if isinstance(whole, GramProblem):
        errors = whole.errors(np.arange(len(targets)), final, whole.means)
    else:
        errors = np.concatenate([whole.errors(t, final[t : t + 1], whole.means) for t in targets])
    entered = np.flatnonzero(slopes.any(axis=(0, 1)))
    return PenalisedFit(
        layout=layout,
        training=training,
        rule=Rule.about(shift, matrix, layout),
        l1_ratio=penalty.l1_ratio,
        standardize=penalty.standardize,
        nonnegative=penalty.nonnegative,
        tried=PenaltyPath(
            alphas, entered, slopes if len(entered) == width else slopes[..., entered], np.array(chosen), curve, rule
        ),
        scales=np.sqrt(whole.variances),
        training_errors=errors,
        converged=bool(converged),
    )
