"""The study that holds its rows, and when it is the one to use."""

from collections.abc import Callable, Sized
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any

import numpy as np

from leastwise.data.accumulate import out_of_range
from leastwise.data.blocks import Dropped
from leastwise.data.design import MAX_COLUMNS, MAX_WIDE_COLUMNS, Design
from leastwise.data.encoding import Encoder
from leastwise.data.folds import Folds
from leastwise.data.layout import Layout
from leastwise.data.source import MemorySource, Source
from leastwise.errors import LimitError
from leastwise.linear.model import Matrix
from leastwise.linear.penalised.gathering import Held, compressed, gather
from leastwise.linear.penalised.penalty import Penalty
from leastwise.linear.penalised.problem import Problem
from leastwise.linear.penalised.rows import Rows
from leastwise.linear.penalised.tuning import Curve, cross_validate
from leastwise.numerics.extended import Floats, Indices
from leastwise.numerics.regression import LARGEST

_NARROW = 300  # columns: up to here, a p x p matrix costs next to nothing
_NARROW_SPARSE = 1_000
_GLANCE = 20_000  # rows


def is_wide(rows: float, width: int, sparse: bool, one_out: bool) -> bool:
    """Whether the rows are less to work with than a p x p matrix."""
    return width > MAX_COLUMNS or width > max(rows, _NARROW) or (sparse and width > _NARROW_SPARSE and not one_out)


def looks_wide(source: Source, design: Design, one_out: bool) -> bool:
    """The same, judging the levels and the length by the first rows."""
    if hasattr(source, "supply"):
        return False
    dense, rows = len(design.dense_keys) - len(design.formula.targets) - 1, float(source.length or np.inf)
    width = dense + len(design.sparse_terms)
    unknown = (design.coded_terms and rows * len(design.coded_terms) > _NARROW) or (width > _NARROW and rows == np.inf)
    if unknown and width <= MAX_COLUMNS and source.repeatable and not source.distributed:
        if isinstance(source, MemorySource):
            table = source.slice(0, min(source.length, _GLANCE))
        elif (table := next(iter(source.tables(design.request)), None)) is None:  # type: ignore[assignment]
            return False
        share, encoder = source.share_read(table), Encoder(design, table)
        rows = source.length or (table.length / share if share else np.inf)
        width += sum(prod(len(encoder.levels(f).labels) for f in t if f.categorical) for t in design.coded_terms)
    roomy = source.in_memory or rows * (dense + 4 * len(design.coded_terms)) < 10 * width**2  # as ten folds' moments
    return is_wide(rows, width, roomy and width > 10 * dense, one_out)


def is_plain_and_wide(data: Any, one_out: bool, target: Any, *beside: Any) -> bool:
    """Whether it is a wide matrix of numbers, and nothing else that was given refers to its columns or has a name."""
    sparse = type(data).__module__.startswith("scipy.sparse")
    if not (sparse or type(data) is np.ndarray) or data.ndim != 2 or data.dtype.kind not in "biuf":
        return False
    rows, width = data.shape
    if not rows or width >= MAX_WIDE_COLUMNS or not is_wide(rows, width, sparse, one_out):
        return False
    unnamed = type(target) is np.ndarray or (isinstance(target, list) and not any(isinstance(v, str) for v in target))
    return unnamed and all(
        own is None or (isinstance(own, Sized) and not isinstance(own, str) and len(own) == rows) for own in beside
    )


@dataclass
class RowStudy:
    """A `Study` whose memory grows with the rows, and not with the square of the columns."""

    shape: Layout | Matrix
    design: Design  # for a `Matrix`, that of its targets, weights and groups alone
    held: Held
    whole: Rows
    dropped: Dropped
    folds: Folds | None

    @staticmethod
    def read(source: Source, design: Design, folds: Folds | None) -> "RowStudy":
        held, layout, dropped = gather(source, design, folds)
        intercept = design.formula.intercept
        whole = Rows(held.matrix, held.targets, held.scale, intercept)
        if not (fits := _in_range(whole)).all():
            names = [*layout.names[intercept:], *(target.name for target in design.formula.targets)]
            raise out_of_range(repr(names[int(fits.argmin())]))
        return RowStudy(layout, design, held, whole, dropped, folds)

    @staticmethod
    def of_matrix(data: Any, source: Source, design: Design, folds: Folds | None) -> "RowStudy | None":
        """`source` has a stand-in for the matrix. None if a value is missing or unusable, which takes names to tell."""
        held, _, dropped = gather(source, design, folds)
        sparse, intercept = not isinstance(data, np.ndarray), design.formula.intercept
        matrix = compressed(data) if sparse else np.ascontiguousarray(data, np.float64)
        if len(held.kept) != data.shape[0]:
            return None
        if not held.kept.all():
            if not np.isfinite(matrix.data if sparse else matrix).all():
                return None
            matrix = matrix[held.kept]
        whole = Rows(matrix, held.targets, held.scale, intercept)
        shape = Matrix(data.shape[1], held.targets.shape[1], intercept, sparse)
        return (
            RowStudy(shape, design, held._replace(matrix=matrix), whole, dropped, folds)
            if _in_range(whole).all()
            else None
        )

    @property
    def n(self) -> int:
        return int(self.held.counts.sum())

    @property
    def target_mean(self) -> float:
        return float(np.average(self.held.targets[:, 0], weights=self.held.scale))

    def curve(self, alphas: Floats, penalty: Penalty) -> tuple[Curve, bool]:
        if self.folds is None:
            return self._leave_one_out(alphas, penalty), True
        parts = [np.flatnonzero(self.held.folds == fold) for fold in np.unique(self.held.folds)]
        splits = (self._split(*both) for both in self.folds.splits(parts, np.append))
        return cross_validate(splits, alphas, penalty, partial(self.folds.describe, self.design))

    def _split(self, train: Indices, test: Indices) -> Callable[[], tuple[Problem, Problem]]:
        def problem(rows: Indices) -> Problem:
            held, rows = self.held, np.sort(rows)
            return Rows(held.matrix[rows], held.targets[rows], held.scale[rows], self.whole.intercept)

        return lambda: (problem(train), problem(test))

    def _leave_one_out(self, alphas: Floats, penalty: Penalty) -> Curve:
        counts, shares = self.held.counts, self.whole.columns.root**2
        if len(counts) > MAX_COLUMNS:
            raise LimitError(
                f'folds="loo" needs at most {MAX_COLUMNS:,} rows or columns, and there are {len(counts):,} and '
                f"{self.whole.width:,}. Give a number of folds."
            )
        sums = np.empty((2, *alphas.shape))
        for target, y in enumerate(self.whole.y):
            residuals, left = self.whole.dual(penalty).left_out(y, alphas[target])
            left = (left + (counts - 1)) / counts  # one of a row's copies is left out
            squares = (residuals / np.where(left < 1e-20, np.nan, left)) ** 2 / shares
            sums[:, target] = squares @ shares, squares**2 @ shares
        mean, square = sums
        return Curve(mean, np.sqrt(np.maximum(square - mean**2, 0.0) / max(self.n - 1, 1)), "leave-one-out")


def _in_range(whole: Rows) -> Any:
    return (whole.variances <= LARGEST**2) & (np.abs(whole.means) <= LARGEST)
