"""Tells copies of one observation from observations that happen to be equal. Tuning leaves copies out together."""

from typing import Any

import numpy as np

from leastwise.numerics.equal_rows import distinct
from leastwise.numerics.extended import Floats, Indices

_EXCESS = 3.0  # ties are natural up to this many times the odds that neighbouring rows share a target
_SAMPLED = 256  # points whose neighbours are looked at


def are_copies(x: Floats, y: Floats, counts: Floats) -> bool:
    """Whether there are observations with equal x and y, and too many for chance. `x` is standardised.

    Chance is judged by how often a target recurs at the nearest other x. So with a measured target, or a measured x,
    equal rows are copies. With classes or ratings at a few values of x, they are not.
    """
    from scipy.sparse import csr_array

    points, firsts = distinct(x)
    sizes = np.bincount(points, counts).astype(np.float64)
    if sizes.max() < 2:
        return False
    targets, kinds = distinct(y)
    cells = csr_array((counts, (points, targets)))  # the observations of each target at each point
    pairs, tied = sizes * (sizes - 1), cells.data @ (cells.data - 1)
    few_values = len(firsts) ** 2 <= sizes.sum() and 2 * len(kinds) <= cells.nnz
    if not tied or few_values:
        return False
    if len(firsts) == 1:
        return cells.nnz > 1
    chance = _shared_with_neighbours(x[firsts], cells / sizes[:, None], pairs)
    return bool(tied * (1 - chance) >= _EXCESS * chance * (pairs.sum() - tied))


def _shared_with_neighbours(points: Floats, shares: Any, pairs: Floats) -> float:
    """The chance that an observation has the same target as one at the nearest other point."""
    evenly = (np.arange(_SAMPLED) + 0.5) / _SAMPLED * pairs.sum()
    own, times = np.unique(np.searchsorted(pairs.cumsum(), evenly), return_counts=True)
    halves = np.einsum("ij,ij->i", points, points) / 2

    def nearest(point: int) -> int:
        distances = halves - points @ points[point]
        distances[point] = np.inf
        return int(distances.argmin())

    others: Indices = np.array([nearest(point) for point in own])
    shares = shares.tocsr()
    return float(np.average(shares[own].multiply(shares[others]).sum(axis=1), weights=times))
