"""Collects a dataset's rows in memory, for methods that hold them."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from leastwise.dataset.dataset import Dataset
from leastwise.design.blocks import Block, compact
from leastwise.design.formula.factors import Factor
from leastwise.design.layout import Layout
from leastwise.numerics.extended import Floats, Indices
from leastwise.sources.table import Levels


class Gathered(NamedTuple):
    """The complete rows."""

    matrix: Any  # the layout's columns less the intercept: a C-ordered array, or canonical CSR or CSC
    targets: Floats  # a column for each; for classes, one of codes into `classes`
    weights: Floats
    counts: Floats
    folds: Indices
    classes: list[str]  # those that occur, in no order
    levels: dict[Factor, Levels]  # of the factors that have a role

    @property
    def scale(self) -> Floats:
        """What each row's products are multiplied by."""
        return self.weights * self.counts

    def take(self, rows: Indices) -> "Gathered":
        levels = {factor: Levels(codes[rows], labels) for factor, (codes, labels) in self.levels.items()}
        return Gathered(*(values[rows] for values in self[:5]), self.classes, levels)  # type: ignore[call-arg, arg-type]


def gather(rows: Dataset, *, dense: bool = False, check_size: Callable[[int, int], None] | None = None) -> Gathered:
    """The matrix is sparse where that is smaller, unless `dense`.

    `check_size` is told how many rows and columns there are so far, and may refuse them before the memory is spent.
    """
    design, blocks, length = rows.design, [], 0
    check = check_size or (lambda rows, columns: None)
    width = len(design.dense_keys) - 1 - len(design.formula.targets)
    check(rows.source.length or 0, width + len(design.sparse_terms))
    for block in rows.map(Block.detached):
        blocks.append(block)
        check(length := length + block.length, width)
    layout = rows.layout
    columns = layout.size - layout.intercept
    check(length, columns)
    if not dense and (design.sparse_terms or 2 * width < columns):
        from scipy.sparse import vstack

        matrix = compressed(vstack([_sparse_rows(layout, block) for block in blocks], "csr"))
    else:
        matrix, start = np.zeros((length, columns)), 0
        for block in blocks:
            layout.fill(matrix[start : (start := start + block.length)], block)
    targets, classes = np.concatenate([block.dense.last(len(design.formula.targets)) for block in blocks]), list[str]()
    if design.labelled:
        codes, classes = _joined([Levels(b.dense.panels[-1].astype(np.int32), list(b.classes)) for b in blocks])
        targets = codes[:, None].astype(np.float64)

    def column(name: str, default: float) -> Any:
        parts = [getattr(block, name) for block in blocks]
        return np.full(length, default) if parts[0] is None else np.concatenate(parts)

    levels = {factor: _joined([block.levels[factor] for block in blocks]) for factor in design.groupings}
    return Gathered(matrix, targets, column("weights", 1.0), column("counts", 1.0), column("folds", 0), classes, levels)


def _joined(parts: Sequence[Levels]) -> Levels:
    """The blocks' levels as one column, with only the labels that occur."""
    index: dict[str, int] = {}
    columns = []
    for codes, labels in parts:
        codes, present = compact(codes, len(labels))
        columns.append(np.array([index.setdefault(labels[i], len(index)) for i in present], np.int32)[codes])
    return Levels(np.concatenate(columns), list(index))


def _sparse_rows(layout: Layout, block: Block) -> Any:
    from scipy.sparse import csr_array, hstack

    parts = [csr_array(block.dense.shifted(np.zeros(block.dense.width)))]
    rows = hstack([*parts, block.sparse.to_scipy()] if block.sparse else parts, "csr")
    places = (layout.places(block) - layout.intercept)[rows.indices]
    kept = places >= 0  # not the constant, a target or a baseline
    starts = np.r_[0, kept.cumsum()][rows.indptr]
    return csr_array((rows.data[kept], places[kept], starts), (block.length, layout.size - layout.intercept))


def compressed(matrix: Any) -> Any:
    """As canonical CSR or CSC of floats. The original stays as it is."""
    own = (matrix if matrix.format == "csc" else matrix.tocsr()).astype(np.float64, copy=False)
    if not own.has_canonical_format:
        own = own.copy()
        own.sum_duplicates()
    return own
