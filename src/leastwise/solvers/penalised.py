"""A penalised least-squares problem and its folds: as moments for long data, and as rows for wide data."""

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any, Protocol

import numpy as np

from leastwise.dataset.dataset import Dataset, Summed
from leastwise.dataset.gather import Gathered, compressed, gather
from leastwise.dataset.matrix_layout import MatrixLayout
from leastwise.design.design import Design
from leastwise.design.encoder import Encoder
from leastwise.design.folds import Folds
from leastwise.design.layout import Layout
from leastwise.errors import LimitError, PrecisionWarning, warn
from leastwise.moments.scatter import Scatter
from leastwise.moments.tally import out_of_range
from leastwise.numerics.extended import Floats, Indices
from leastwise.numerics.regression import LARGEST
from leastwise.solvers.copies import sets_of_copies
from leastwise.solvers.cross_validation import HeldOutError, Split, cross_validate, leave_one_out, squared_errors
from leastwise.solvers.least_squares import triangular_root
from leastwise.solvers.penalty import Penalty
from leastwise.solvers.problems import GramProblem, Problem, RowProblem, exact_ridge, is_off_centre
from leastwise.solvers.sparse_gram import SparseGramProblem, has_sparse_gram
from leastwise.sources.inputs import Data, Values
from leastwise.sources.source import MemorySource, Source
from leastwise.sources.sparse_matrices import is_sparse
from leastwise.sources.table import MAX_COLUMNS, MAX_WIDE_COLUMNS

_ENOUGH_DIGITS = 7
_NARROW = 300  # columns: up to here, a p x p matrix costs next to nothing
_NARROW_SPARSE = 1_000
_MOST_CODED_TERMS = 3  # with more, the pairs of levels can far outnumber the rows' own entries
_GLANCE = 20_000  # rows


class PenalisedProblem(Protocol):
    @property
    def rows(self) -> Dataset: ...

    @property
    def layout(self) -> Layout: ...

    @property
    def whole(self) -> Problem: ...

    def held_out(self, alphas: Floats, penalty: Penalty) -> tuple[HeldOutError, bool]:
        """The held-out error, by its folds or else by leaving one out, and whether every fit converged."""


class FromMoments:
    """From one pass, with a p x p matrix for each fold."""

    def __init__(self, rows: Dataset) -> None:
        scatter = rows.scatter(skip_target_products=not rows.folds)
        if rows.source.repeatable and is_off_centre(scatter, rows.design):
            scatter = rows.scatter(extended=True)
        self.rows, self.layout, self.whole = rows, rows.layout, GramProblem.of(scatter, rows.layout)

    def held_out(self, alphas: Floats, penalty: Penalty) -> tuple[HeldOutError, bool]:
        if (folds := self.rows.folds) is None:
            return leave_one_out(self.rows, self.whole, alphas, penalty), True
        errors = squared_errors(gram_splits(self.layout, folds, self.rows.fold_scatters()), alphas, penalty)
        return cross_validate([errors], partial(folds.describe, self.layout.design))

    def ridge(self, targets: Indices, alpha: float, penalty: Penalty) -> Floats:
        """A row of slopes for each of these targets, as accurately as they can be had."""
        diagonal = alpha * penalty.costs(self.whole.variances[: self.whole.width]).l2
        solution = self.rows.solved(
            lambda scatter: exact_ridge(*self._only(scatter, targets), diagonal), _ENOUGH_DIGITS
        )
        if solution.digits < _ENOUGH_DIGITS and solution.conditioning > 10.0**-_ENOUGH_DIGITS:
            warn(f"The arithmetic assures only {solution.digits:g} digits. Use a larger alpha.", PrecisionWarning)
        slopes = np.where(solution.aliased, 0.0, solution.coef.T)[:, self.layout.intercept :]
        varying = self.whole.variances[: self.whole.width] > 0
        lost = solution.aliased[self.layout.intercept :] & varying & (diagonal > 0)
        return self._cheapest(slopes, diagonal) if lost.any() else slopes

    def _cheapest(self, slopes: Floats, diagonal: Floats) -> Floats:
        """Of all slopes that fit as these do, those with the least penalty.

        A penalty below the rounding of the columns cannot keep dependent ones from being aliased, but it still decides.
        """
        first, spread = int(self.layout.intercept), np.sqrt(self.whole.variances[: self.whole.width])
        live, roots = spread > 0, np.sqrt(diagonal / diagonal.max())
        triangle = triangular_root(self.rows.scatter(extended=True), self.layout)[first:, first:]
        basis = np.linalg.qr((triangle[:, live] / spread[live]).T, "complete")[0]
        null = np.zeros((len(spread), len(basis) - len(triangle)))
        null[live] = basis[:, len(triangle) :] / spread[live, None]
        return slopes - (null @ np.linalg.lstsq(null * roots[:, None], (slopes * roots).T)[0]).T

    def _only(self, scatter: Scatter, targets: Indices) -> tuple[Scatter, Layout]:
        """Without the other targets, which a solve would pay for."""
        design = self.layout.design
        every = design.formula.targets
        if len(targets) == len(every):
            return scatter, self.layout
        own = replace(design, formula=replace(design.formula, targets=tuple(every[t] for t in targets)))
        keys, first = design.dense_keys, len(design.dense_keys) - len(every)
        part = scatter.select([*keys[:first], *(keys[first + t] for t in targets)], scatter.sparse_keys)
        return replace(part, keys=(*own.dense_keys, *scatter.sparse_keys)), Layout(own, self.layout.levels)


class FromSparseMoments:
    """For the lasso on many levels. Its time and memory grow with the pairs of levels that meet."""

    def __init__(self, rows: Dataset) -> None:
        self.rows, self.layout, self.whole = rows, rows.layout, SparseGramProblem.of(rows.scatter(), rows.layout)
        _check_range(self)

    def held_out(self, alphas: Floats, penalty: Penalty) -> tuple[HeldOutError, bool]:
        folds = self.rows.folds
        assert folds
        splits = gram_splits(self.layout, folds, self.rows.fold_scatters(), SparseGramProblem.of)
        return cross_validate([squared_errors(splits, alphas, penalty)], partial(folds.describe, self.layout.design))


def gram_splits(
    layout: Layout,
    folds: Folds,
    scatters: Sequence[Scatter],
    pose: Callable[[Scatter, Layout], Problem] = GramProblem.of,
) -> Iterator[Split]:
    """From the scatter of each fold."""

    def problems(train: Scatter, test: Scatter) -> tuple[Problem, Problem]:
        return pose(train, layout), pose(test, layout)

    return (partial(problems, train, test) for train, test in folds.splits(scatters, operator.add))


class FromRows:
    """Its memory grows with the rows, and not with the square of the columns."""

    def __init__(self, rows: Dataset, layout: Layout, held: Gathered) -> None:
        """For a `MatrixLayout`, `rows` has the targets, weights and groups alone."""
        self.rows, self.layout, self.held = rows, layout, held
        self.whole = RowProblem(held.matrix, held.targets, held.scale, layout.intercept)

    def held_out(self, alphas: Floats, penalty: Penalty) -> tuple[HeldOutError, bool]:
        if (folds := self.rows.folds) is None:
            return self._leave_one_out(alphas, penalty), True
        parts = [np.flatnonzero(self.held.folds == fold) for fold in np.unique(self.held.folds)]
        splits = (partial(self._split, *both) for both in folds.splits(parts, np.append))
        return cross_validate([squared_errors(splits, alphas, penalty)], partial(folds.describe, self.rows.design))

    def _split(self, *sides: Indices) -> tuple[Problem, Problem]:
        parts = (self.held.take(np.sort(rows)) for rows in sides)
        train, test = (RowProblem(part.matrix, part.targets, part.scale, self.layout.intercept) for part in parts)
        return train, test

    def _leave_one_out(self, alphas: Floats, penalty: Penalty) -> HeldOutError:
        """Wide rows are never equal by chance, so a row's count is of copies, which are left out with it."""
        if (sets := sets_of_copies(self.held)) is not None:
            once = self.held.take(np.unique(sets, return_index=True)[1])
            weights = np.bincount(sets, self.held.scale).astype(np.float64)
            merged = once._replace(weights=weights, counts=np.ones(len(once.counts)))
            return FromRows(self.rows, self.layout, merged)._leave_one_out(alphas, penalty)
        counts, shares = self.held.counts, self.whole.columns.root**2
        if len(counts) > MAX_COLUMNS:
            raise LimitError(
                f'folds="loo" needs at most {MAX_COLUMNS:,} rows or columns, and there are {len(counts):,} and '
                f"{self.whole.width:,}. Give a number of folds."
            )
        sums = np.empty((2, *alphas.shape))
        for target, y in enumerate(self.whole.y):
            residuals, left = self.whole.dual(penalty).left_out(y, alphas[target])
            squares = (residuals / np.where(left < 1e-20, np.nan, left)) ** 2 / shares
            sums[:, target] = squares @ shares, squares**2 @ shares
        mean, square = sums
        return HeldOutError(mean, np.sqrt(np.maximum(square - mean**2, 0.0) / max(len(counts) - 1, 1)), "leave-one-out")


def pose_problem(
    data: Data, target: Values, opened: Callable[[Data], Dataset], one_out: bool, options: Mapping[str, Any]
) -> PenalisedProblem:
    """Choose between moments and rows. `opened` prepares data with these `options`, and plans its folds."""
    return matrix_problem(data, target, opened, one_out, options) or dataset_problem(opened(data), one_out)


def matrix_problem(
    data: Data, target: Values, opened: Callable[[Data], Dataset], one_out: bool, options: Mapping[str, Any]
) -> PenalisedProblem | None:
    """None unless the data are a wide matrix of numbers."""
    return _from_matrix(data, opened) if _is_plain_and_wide(data, target, one_out, options) else None


def dataset_problem(rows: Dataset, one_out: bool, is_ridge: bool = True) -> PenalisedProblem:
    """Ridge has a closed form that needs the whole Gram matrix. Other penalties can use its zeros."""
    if isinstance(rows, Summed):
        return FromMoments(rows)
    design, wide = rows.design, looks_wide(rows.source, rows.design, one_out)
    few_terms = len(design.coded_terms) <= _MOST_CODED_TERMS and len(design.dense_keys) <= _NARROW
    may_be_sparse = bool(design.coded_terms) and few_terms and not (is_ridge or design.sparse_terms)
    may_be_sparse &= rows.source.repeatable or not wide
    if may_be_sparse or not wide:
        may_grow = design.coded_terms and rows.source.repeatable  # later rows may show more levels
        if not may_grow or rows.fits_in_scatter(skip_target_products=not rows.folds):
            if may_be_sparse and has_sparse_gram(scatter := rows.scatter()) and not is_off_centre(scatter, design):
                return FromSparseMoments(rows)
            if not wide:
                return FromMoments(rows)
    held = gather(rows)
    problem = FromRows(rows, rows.layout, held)
    _check_range(problem)
    return problem


def _check_range(problem: PenalisedProblem) -> None:
    if not (fits := _in_range(problem.whole)).all():
        layout = problem.layout
        raise out_of_range(repr([*layout.names[layout.intercept :], *layout.targets][int(fits.argmin())]))


def _from_matrix(data: Any, opened: Callable[[Data], Dataset]) -> FromRows | None:
    """A wide matrix is used as it stands, since naming its columns would take longer than the fit.

    Its rows' numbers stand in for it while the other arguments are read. None if a value is missing or unusable,
    which takes names to tell.
    """
    sparse = is_sparse(data)
    matrix = compressed(data) if sparse else np.ascontiguousarray(data, np.float64)
    rows = opened(np.arange(data.shape[0], dtype=np.float64))
    held = gather(rows)
    if len(held.matrix) < data.shape[0]:
        if not np.isfinite(matrix.data if sparse else matrix).all():
            return None
        matrix = matrix[held.matrix[:, 0].astype(np.int64)]
    layout = MatrixLayout(data.shape[1], held.targets.shape[1], rows.design.formula.intercept, sparse)
    problem = FromRows(rows, layout, held._replace(matrix=matrix))
    if not _in_range(problem.whole).all():
        return None
    plan = rows.folds
    if plan and plan.groups is None and not plan.length and (sets := sets_of_copies(problem.held)) is not None:
        problem.held = problem.held._replace(folds=plan.at(sets))
    return problem


def is_wide(rows: float, width: int, sparse: bool, one_out: bool) -> bool:
    """Whether the rows are less to work with than a p x p matrix."""
    return width > MAX_COLUMNS or width > max(rows, _NARROW) or (sparse and width > _NARROW_SPARSE and not one_out)


def looks_wide(source: Source, design: Design, one_out: bool) -> bool:
    """The same, judging the levels and the length by the first rows."""
    dense, rows = len(design.dense_keys) - len(design.formula.targets) - 1, float(source.most_rows or np.inf)
    width = dense + len(design.sparse_terms)
    unknown = (design.coded_terms and rows * len(design.coded_terms) > _NARROW) or (width > _NARROW and rows == np.inf)
    if unknown and width <= MAX_COLUMNS and source.repeatable and not source.distributed:
        if isinstance(source, MemorySource):
            table = source.slice(0, min(source.length, _GLANCE))
        elif (table := next(iter(source.tables(design.request)), None)) is None:  # type: ignore[assignment]
            return False
        share, encoder = source.share_read(table), Encoder(design, table)
        rows = source.most_rows or (table.length / share if share else np.inf)
        width += sum(prod(len(encoder.levels(f).labels) for f in t if f.categorical) for t in design.coded_terms)
    roomy = source.in_memory or rows * (dense + 4 * len(design.coded_terms)) < 10 * width**2  # as ten folds' moments
    return is_wide(rows, width, roomy and width > 10 * dense, one_out)


def _is_plain_and_wide(data: Any, target: Any, one_out: bool, options: Mapping[str, Any]) -> bool:
    """Whether it is a wide matrix of numbers, and nothing else that was given refers to its columns or has a name."""
    sparse = is_sparse(data)
    if not (sparse or type(data) is np.ndarray) or data.ndim != 2 or data.dtype.kind not in "biuf":
        return False
    rows, width = data.shape
    if not rows or width >= MAX_WIDE_COLUMNS or not is_wide(rows, width, sparse, one_out):
        return False
    if options.get("missing", "drop") != "drop" or options.get("where") is not None:
        return False
    unnamed = type(target) is np.ndarray or (isinstance(target, list) and not any(isinstance(v, str) for v in target))
    beside = (options.get(name) for name in ("weights", "counts", "groups"))
    return unnamed and all(
        own is None or (isinstance(own, Sized) and not isinstance(own, str) and len(own) == rows) for own in beside
    )


def _in_range(whole: Problem) -> Any:
    return (whole.variances <= LARGEST**2) & (np.abs(whole.means) <= LARGEST)
