"""Which cluster each row is in, and how the clusters of two blocks match up.

Clusters that are numbered keep their numbers, so that a hundred thousand of them need no string each.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from leastwise.design.blocks import Block
from leastwise.design.formula import Factor
from leastwise.design.ids import WholeLabels, distinct
from leastwise.numerics.extended import Floats, Indices

# For each cluster, its level of each factor: as texts, or as a row of a matrix if all are whole numbers.
ClusterLabels = list[tuple[str, ...]] | Indices


def clusters_in(block: Block, factors: Sequence[Factor]) -> tuple[Any, ClusterLabels]:
    """A code for each row, and the labels of the combinations of levels that occur."""
    columns = [block.levels[factor] for factor in factors]
    numbers = [labels.numbers.take(codes) for codes, labels in columns if isinstance(labels, WholeLabels)]
    return _numbered(numbers) if len(numbers) == len(columns) else block.cells(factors)


def _numbered(columns: Sequence[Indices]) -> tuple[Any, Indices]:
    """For one column or two."""
    first, codes = distinct(columns[0])
    if len(columns) == 1:
        return codes, first[:, None]
    second, others = distinct(columns[1])
    pairs, codes = distinct(codes.astype(np.int64) * len(second) + others)
    return codes, np.column_stack([first[pairs // len(second)], second[pairs % len(second)]])


def as_texts(labels: ClusterLabels) -> list[tuple[str, ...]]:
    return labels if isinstance(labels, list) else list(zip(*(map(str, own) for own in labels.T.tolist()), strict=True))


def joined_labels(first: ClusterLabels, second: ClusterLabels) -> tuple[Any, ClusterLabels]:
    """The place of each of the first's labels, and then of the second's, among the labels of both."""
    if not isinstance(first, list) and not isinstance(second, list):
        return _numbered(list(np.concatenate([first, second]).T))
    index = dict(zip(as_texts(first), range(len(first)), strict=True))
    places = [index.setdefault(label, len(index)) for label in as_texts(second)]
    return np.r_[np.arange(len(first)), places], list(index)


def membership(codes: Any, clusters: int, by: Floats | None = None) -> Any:
    """The sparse matrix that sums rows by cluster, each times its entry of `by`."""
    from scipy.sparse import csc_array

    entries = np.ones(len(codes)) if by is None else by
    return csc_array((entries, codes, np.arange(len(codes) + 1, dtype=codes.dtype)), (clusters, len(codes)))
