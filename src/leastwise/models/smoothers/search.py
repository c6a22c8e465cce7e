"""The nearest rows: from SciPy's k-d tree in few dimensions, and from blocks of products in many."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from leastwise.numerics.extended import Floats, Indices
from leastwise.numerics.threads import ordered_map, serial_blas

T = TypeVar("T")

_BLOCK_PAIRS = 400_000  # about what the cache holds
_BLOCK_NEIGHBOURS = 50_000


def in_blocks(function: Callable[[slice], T], length: int, size: int) -> Iterator[T]:
    with serial_blas():
        yield from ordered_map(function, (slice(start, start + size) for start in range(0, length, size)))


class Nearness:
    """Nearness as q·x - |x|²/2: minus half the squared distance, but for a term that is the same for every x."""

    def __init__(self, points: Floats) -> None:
        self.columns = np.vstack([points.T, -0.5 * np.einsum("ij,ij->i", points, points)])
        self.block = min(max(_BLOCK_PAIRS // len(points), 8), 256)

    def nearness(self, queries: Floats) -> Floats:
        return np.column_stack([queries, np.ones(len(queries))]) @ self.columns


class NeighbourSearch:
    def __init__(self, points: Floats) -> None:
        from scipy.spatial import KDTree

        self.length, width = points.shape
        # A tree prunes only if there are many more points than corners.
        self.treed = width <= 6 or self.length >= 16 << width
        self.index: Any = (
            KDTree(points, 24, compact_nodes=False, balanced_tree=False) if self.treed else Nearness(points)
        )

    def each(self, queries: Floats, k: int, use: Callable[[Indices, Indices], T]) -> Iterator[tuple[Indices, T]]:
        """Block by block: some queries' positions, and what `use` makes of those and their nearest points, in order."""
        k = min(k, self.length)
        order = nearby_together(queries) if self.treed else np.arange(len(queries))

        def one(part: slice) -> tuple[Indices, T]:
            own = order[part]
            return own, use(own, np.ascontiguousarray(self._nearest(queries[own], k), np.int64))

        return in_blocks(one, len(queries), max(_BLOCK_NEIGHBOURS // k, 1) if self.treed else self.index.block)

    def _nearest(self, queries: Floats, k: int) -> Indices:
        if self.treed:
            return self.index.query(queries, k)[1].reshape(-1, k)
        nearness = self.index.nearness(queries)
        found = np.argpartition(nearness, -k)[:, -k:]
        return np.take_along_axis(found, np.argsort(-np.take_along_axis(nearness, found, 1)), 1)


def nearby_together(queries: Floats) -> Indices:
    """An order by cells of a grid, in which one query finds in the cache what the last one read."""
    columns = queries[:, :4]
    cells = int(2 ** (15 / columns.shape[1]))
    places = ((np.clip(columns, -2.5, 2.499) + 2.5) * (cells / 5)).astype(np.int64)
    return np.argsort((places @ cells ** np.arange(columns.shape[1])).astype(np.uint16), kind="stable")
