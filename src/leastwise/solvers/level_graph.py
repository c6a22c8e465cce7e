"""What the pattern of a panel says of its degrees of freedom: singletons, and groups of levels that never meet."""

from itertools import permutations
from typing import NamedTuple

import numpy as np

from leastwise.design.blocks import Mask
from leastwise.moments.level_sums import LevelSums
from leastwise.numerics.extended import Floats, Indices


class LevelGraph(NamedTuple):
    """Lists have an entry for each fixed effect."""

    alive: list[Mask]  # the levels that have rows, once singletons are gone
    singletons: Floats  # a row for each: its weight times the shifted columns
    groups: list[Indices]  # each level's connected group, for the two largest effects; zero for the others
    largest: list[int]  # those two, or the only one
    connected: int  # the number of groups
    nested: list[bool]  # in the clusters

    @staticmethod
    def of(sums: LevelSums) -> "LevelGraph":
        counts, removed, singletons = _without_singletons(sums)
        alive = [own > 0 for own in counts]
        largest = sorted(sorted(range(len(alive)), key=lambda f: -int(alive[f].sum()))[:2])
        groups, connected = [np.zeros(len(own), np.int64) for own in alive], 1
        if len(largest) == 2:
            f, g = largest
            groups[f], groups[g] = _groups(sums, f, g, removed)
            connected = int(np.count_nonzero(np.bincount(groups[g][alive[g]])))
        nested = [sums.is_nested(f, own) for f, own in enumerate(alive)]
        return LevelGraph(alive, singletons, groups, largest, connected, nested)

    @property
    def sizes(self) -> list[int]:
        return [int(np.count_nonzero(own)) for own in self.alive]

    @property
    def rank(self) -> int:
        """The parameters that the effects take: exact for two of them, and never too few for more."""
        return 1 + sum(size - 1 for size in self.sizes) - (self.connected - 1)

    @property
    def clustered_rank(self) -> int:
        """The same, less the effects that are nested in the clusters."""
        free = [size - 1 for size, nested in zip(self.sizes, self.nested, strict=True) if not nested]
        return 1 + sum(free) - (self.connected - 1) * (not all(self.nested[f] for f in self.largest))


def _without_singletons(sums: LevelSums) -> tuple[list[Floats], Indices, Floats]:
    """Remove a row that is alone in a level, until none is. Returns the counts that are left, and the rows' levels
    and sums.

    No row is needed for this. A lone row's sums are its level's, and so is the total of its other levels' codes.
    """
    effects, width = len(sums.counts), len(sums.scatter.keys)
    counts, lone = [own.copy() for own in sums.counts], [np.flatnonzero(own == 1) for own in sums.counts]
    levels, rows = [np.empty((effects, 0), np.int64)], [np.empty((0, width))]
    if not any(map(len, lone)):
        return counts, levels[0], rows[0]
    partners = {}
    for f, g in permutations(range(effects), 2):
        first, second, repeats, _ = sums.meetings[min(f, g), max(f, g)][0]
        ours, theirs = (first, second) if f < g else (second, first)
        partners[f, g] = np.zeros(len(counts[f]), np.int64)
        np.add.at(partners[f, g], ours, repeats.astype(np.int64) * theirs)
    left = [own[0].copy() for own in sums.sums]
    while any(map(len, lone)):
        for f in range(effects):
            found = np.unique(lone[f][counts[f][lone[f]] == 1])
            lone[f] = found[:0]
            levels.append(np.array([found if g == f else partners[f, g][found] for g in range(effects)]))
            rows.append(left[f][found])
            for g, own in enumerate(levels[-1]):
                np.subtract.at(counts[g], own, 1.0)
                np.subtract.at(left[g], own, rows[-1])
                lone[g] = np.concatenate([lone[g], own[counts[g][own] == 1]])
            for g, h in partners:
                np.subtract.at(partners[g, h], levels[-1][g], levels[-1][h])
    return counts, np.concatenate(levels, axis=1), np.concatenate(rows)


def _groups(sums: LevelSums, f: int, g: int, removed: Indices) -> tuple[Indices, Indices]:
    """The connected group of each level of two effects, without the rows whose levels are `removed`."""
    from scipy.sparse import coo_array, csr_array
    from scipy.sparse.csgraph import connected_components

    shape, second = (sums.sizes[f], sums.sizes[g]), sums.sizes[g]
    ties = sums.meetings[f, g][0]._replace(weights=None).matrix(shape)
    if removed.size:
        ties = ties - coo_array((np.ones(removed.shape[1]), (removed[f], removed[g])), shape).tocsr()
    # Each level of the first effect stands for one level of the second that it meets, which is tied to the rest.
    lengths = np.diff(ties.indptr)
    anchors = np.append(ties.indices, 0)[ties.indptr[:-1]] * (lengths > 0)
    ends, groups = [np.repeat(anchors, lengths), ties.indices], np.arange(second, dtype=np.int32)
    while True:  # a sample of the ties joins most levels, and then few ties are left that join anything
        apart = np.flatnonzero(ends[0] != ends[1])
        if not len(apart):
            return groups[anchors].astype(np.int64), groups.astype(np.int64)
        sample = apart[:: max(1, len(apart) // (8 * second)) | 1]
        links = csr_array((np.ones(len(sample)), (ends[0][sample], ends[1][sample])), (second, second))
        joined = connected_components(links, False)[1]
        groups, ends = joined[groups], [joined.take(own) for own in ends]
