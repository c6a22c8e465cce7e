"""Approximate inverses of the sparse, singular matrix that ties the levels of a poorly connected panel together."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from leastwise.numerics.extended import Floats

Inverse = Callable[[Floats], Floats]

NEGLIGIBLE = 1e-13  # of a level's weight: what rounding may leave of its diagonal, if nothing ties it to the others
_RIDGE = 1e-11  # of each level's weight, which makes the matrix definite
_MOST_FILL = 50_000_000  # entries of a factor
_COARSEST = 300


def reciprocal(diagonal: Floats, weights: Floats) -> Floats:
    """Zero for a level that nothing ties to the others."""
    return np.divide(1.0, diagonal, out=np.zeros(len(diagonal)), where=diagonal > NEGLIGIBLE * weights)


def factored(matrix: Any, weights: Floats, work: float) -> Inverse | None:
    """All but the exact inverse; None if it might take more multiplications than `work`, or fill the memory.

    The fill is bounded by the envelope in Cuthill and McKee's order, with the few crowded rows last.
    """
    from scipy.sparse import diags_array
    from scipy.sparse.csgraph import reverse_cuthill_mckee
    from scipy.sparse.linalg import splu

    matrix = (matrix + diags_array(_RIDGE * weights + (weights == 0))).tocsr()
    crowded = np.diff(matrix.indptr) > max(100, len(weights) // 4)
    order = np.flatnonzero(~crowded)
    order = order[reverse_cuthill_mckee(matrix[order][:, order], True)] if len(order) else order
    order = np.r_[order, np.flatnonzero(crowded)]
    ordered = matrix[order][:, order]
    starts = np.minimum.reduceat(ordered.indices, ordered.indptr[:-1])
    heights = np.bincount(starts, minlength=len(order)).cumsum() - np.arange(len(order), dtype=float)
    if heights @ heights > work + 100 * matrix.nnz or heights.sum() > _MOST_FILL:
        return None
    narrow = heights @ heights < 1000 * matrix.nnz  # otherwise minimum degree repays the time that it takes
    factor = splu(
        ordered.tocsc(),
        "NATURAL" if narrow else "MMD_AT_PLUS_A",
        diag_pivot_thresh=0.0,
        options={"SymmetricMode": True},
    )
    back = np.argsort(order)
    return lambda values: factor.solve(values[order])[back]


def multilevel(matrix: Any, weights: Floats) -> Inverse:
    """The diagonal's inverse, plus the same for groups of closely tied levels, for groups of groups, and so on.

    It needs no more memory than the matrix, and carries information across the panel in one step.
    """
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import connected_components

    size, inverse = len(weights), reciprocal(matrix.diagonal(), weights)
    if size <= _COARSEST:
        root = inverse_root(matrix.toarray(), weights)
        return partial(np.matmul, root @ root.T)
    # Each level joins the neighbour to which it has the strongest tie. Those without any form one idle group.
    rows = np.repeat(np.arange(size), np.diff(matrix.indptr))
    ties = -matrix.data * np.sqrt(inverse)[matrix.indices] * (inverse[rows] > 0)
    strongest = np.zeros(size)
    np.maximum.at(strongest, rows, ties)
    best, partner = (ties == strongest[rows]) & (ties > 0), np.arange(size)
    partner[rows[best]] = matrix.indices[best]
    partner[inverse == 0] = np.argmin(inverse)
    count, groups = connected_components(csr_array((np.ones(size), partner, np.arange(size + 1)), (size, size)), False)
    if count > 0.8 * size:
        return partial(np.multiply, inverse[:, None])
    spread = csr_array((1.0 * (inverse > 0), groups, np.arange(size + 1)), (size, count))
    gather = spread.T.tocsr()
    coarse = multilevel(gather @ matrix @ spread, gather @ weights)
    return lambda values: inverse[:, None] * values + spread @ coarse(gather @ values)


def inverse_root(matrix: Floats, weights: Floats) -> Floats:
    """A matrix R, with a column for each direction of a dense matrix's range: R R' is a generalised inverse."""
    scale = np.sqrt(reciprocal(weights, weights))
    values, vectors = np.linalg.eigh(matrix * scale * scale[:, None])
    kept = values > 10 * NEGLIGIBLE
    return np.asarray(scale[:, None] * vectors[:, kept] / np.sqrt(values[kept]))
