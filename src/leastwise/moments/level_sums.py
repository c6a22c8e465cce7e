"""All that fixed effects need of the rows: their scatter, their sums by level, and the pairs of levels that meet."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from leastwise.design.blocks import Block
from leastwise.design.design import Design, Term, term_name
from leastwise.design.ids import Codes, LevelIndex
from leastwise.errors import LimitError
from leastwise.moments.scatter import Scatter
from leastwise.moments.tally import check_width, out_of_range
from leastwise.numerics.extended import Floats, Indices, two_sum
from leastwise.numerics.level_rows import add_rows, in_parts, plus, sum_rows
from leastwise.numerics.sparse import SparseRows

MAX_SUMS = 250_000_000  # levels times columns
MAX_PAIRS = 250_000_000

_UNMET, _SEVERAL = -1, -2  # in the place of a level's cluster
_LONGEST_SUM = 128  # rows of a level that a block adds up one after another; rounding grows with this
_FEWEST_PENDING = 4_000_000  # pairs that may wait before repeats among them are joined


class Meetings(NamedTuple):
    """Pairs of levels of two factors that share rows. A pair may be listed more than once."""

    first: Codes
    second: Codes
    counts: Floats  # of the rows
    weights: Floats | None  # their total, in parts; None where that is the count

    @staticmethod
    def joined(pieces: Sequence["Meetings"], shape: tuple[int, int]) -> "Meetings":
        """With each pair once, in order."""
        from scipy.sparse import coo_array

        first, second, counts = (np.concatenate([piece[i] for piece in pieces]) for i in range(3))
        if pieces[0].weights is None and 4 * shape[0] * shape[1] <= len(counts):  # counting beats sorting
            cells = np.flatnonzero(table := np.bincount(first.astype(np.int64) * shape[1] + second, counts))
            rows, columns = np.divmod(cells.astype(np.int32), shape[1])
            return Meetings(rows, columns, table[cells].astype(float), None)
        matrix = coo_array((counts, (first, second)), shape).tocsr()
        rows = np.repeat(np.arange(shape[0], dtype=np.int32), np.diff(matrix.indptr))
        joined = Meetings(rows, matrix.indices.astype(np.int32, copy=False), matrix.data, None)
        if pieces[0].weights is None:
            return joined
        weights = np.concatenate([piece.weights for piece in pieces], axis=1)
        if len(weights) == 1:
            return joined._replace(weights=coo_array((weights[0], (first, second)), shape).tocsr().data[None])
        places = np.searchsorted(rows.astype(np.int64) << 32 | joined.second, first.astype(np.int64) << 32 | second)
        totals = np.zeros((2, len(rows), 1))
        add_rows(totals, places, weights, in_parts(np.ones((1, 1)), 2), np.zeros(len(places)))
        return joined._replace(weights=totals[:, :, 0])

    def matrix(self, shape: tuple[int, int]) -> Any:
        """The weights of pairs that are `joined`, as a CSR matrix."""
        from scipy.sparse import csr_array

        starts = np.searchsorted(self.first, np.arange(shape[0] + 1, dtype=np.int32)).astype(np.int32)
        return csr_array((self.counts if self.weights is None else self.weights[0], self.second, starts), shape)


@dataclass(eq=False)
class LevelSums:
    """The columns are the scatter's. Lists have an entry for each fixed effect, and `indexes` the clusters after.

    Levels may have no rows. Arrays may have room for more levels than there are, until `finish`.
    """

    design: Design
    scatter: Scatter
    shift: Floats  # of the dense columns in `sums`
    indexes: list[LevelIndex]
    sums: list[Floats]  # (parts, levels, columns), weighted
    counts: list[Floats]  # the rows of each level
    meetings: dict[tuple[int, int], list[Meetings]]
    homes: dict[tuple[int, int], Codes]  # for an effect and a column of clusters: each level's one cluster
    roundings: list[int]  # the most additions behind one of the sums

    @staticmethod
    def of(design: Design, extended: bool, compact: bool, block: Block) -> "LevelSums":
        """`compact` joins repeated pairs at once, which pays where the rows are too many to hold."""
        if (scatter := Scatter.of(block, design.dense_keys, extended)) is None:
            raise out_of_range("a column or of the weights")
        check_width(design, scatter)
        effects, terms = len(design.formula.absorbed), _indexed(design)
        indexes = [LevelIndex(len(term)) for term in terms]
        codes = [index.add([block.levels[f] for f in term]) for index, term in zip(indexes, terms, strict=True)]
        sizes = [len(index) for index in indexes[:effects]]
        _check_sums(design, sizes, len(scatter.keys))
        counts = [np.bincount(own, block.counts, size).astype(float) for own, size in zip(codes, sizes, strict=False)]
        longest = [min(int(own.max()), block.length) for own in counts]
        repeats, weights = np.ones(block.length) if block.counts is None else block.counts, _weights(block, extended)
        sums, roundings = _sums_by_level(block, scatter.shift, weights, codes[:effects], sizes, longest)
        meetings = {}
        for f, g in combinations(range(effects), 2):
            own = Meetings(codes[f], codes[g], repeats, None if block.weights is None else weights)
            few = compact or 4 * sizes[f] * sizes[g] <= block.length
            meetings[f, g] = [Meetings.joined([own], (sizes[f], sizes[g])) if few else own]
        homes = {
            (f, c): _homes(codes[f], codes[c], sizes[f]) for f in range(effects) for c in range(effects, len(terms))
        }
        return LevelSums(design, scatter, scatter.shift, indexes, sums, counts, meetings, homes, roundings)

    @property
    def sizes(self) -> list[int]:
        return [len(index) for index in self.indexes[: len(self.sums)]]

    def __add__(self, other: "LevelSums") -> "LevelSums":
        mutable = deepcopy((self.indexes, self.sums, self.counts, self.meetings, self.homes, self.roundings))
        return LevelSums(self.design, self.scatter, self.shift, *mutable).include(other)

    def include(self, other: "LevelSums") -> "LevelSums":
        """Add other rows in place, at a cost that follows their size alone."""
        self.scatter += other.scatter
        check_width(self.design, self.scatter)
        places = [ours.add(theirs.columns()) for ours, theirs in zip(self.indexes, other.indexes, strict=True)]
        sizes, width, columns = self.sizes, len(self.scatter.keys), self.scatter.positions(other.scatter.keys)
        _check_sums(self.design, sizes, width)
        for f, (size, own) in enumerate(zip(sizes, places, strict=False)):
            self.sums[f], self.counts[f] = _with_room(self.sums[f], size, width), _grown(self.counts[f], size, 0)
            theirs = _moved(other.sums[f][:, : len(own)], other.shift, self.shift, columns, width)
            rows = _run(own)
            if len(theirs) == 1:
                self.sums[f][:, rows] += theirs
            else:
                self.sums[f][:, rows] = plus(self.sums[f][:, rows], theirs)
            self.counts[f][rows] += other.counts[f]
            self.roundings[f] = max(self.roundings[f], other.roundings[f]) + 1
        for (f, c), found in other.homes.items():
            homes = self.homes[f, c] = _grown(self.homes[f, c], sizes[f], _UNMET)
            old, new = homes[places[f]], np.where(found < 0, found, places[c][np.maximum(found, 0)])
            homes[places[f]] = np.where((old == new) | (new == _UNMET), old, np.where(old == _UNMET, new, _SEVERAL))
        for (f, g), pieces in self.meetings.items():
            pieces += [
                m._replace(first=places[f].take(m.first), second=places[g].take(m.second)) for m in other.meetings[f, g]
            ]
            if sum(len(piece.first) for piece in pieces[1:]) > max(len(pieces[0].first) // 2, _FEWEST_PENDING):
                self.join((f, g))
        return self

    def join(self, pair: tuple[int, int]) -> None:
        """Leave one list of the pairs of two effects."""
        f, g = pair
        self.meetings[pair][:] = [Meetings.joined(self.meetings[pair], (self.sizes[f], self.sizes[g]))]
        if sum(len(pieces[0].first) for pieces in self.meetings.values()) > MAX_PAIRS:
            names = " and ".join(repr(term_name(self.design.formula.absorbed[i])) for i in pair)
            raise LimitError(
                f"More than {MAX_PAIRS:,} pairs of levels share a row, which is the limit; {names} passed it. "
                "Write a factor that has few levels before the '|', as + C(year)."
            )

    def is_nested(self, effect: int, alive: Any) -> bool:
        """Whether each of these levels lies within one cluster, for some column of clusters."""
        return any(f == effect and (homes[alive] >= 0).all() for (f, _), homes in self.homes.items())


def _indexed(design: Design) -> list[Term]:
    return [*design.formula.absorbed, *((factor,) for factor in design.clusters)]


def _check_sums(design: Design, sizes: list[int], columns: int) -> None:
    if sum(sizes) * columns > MAX_SUMS:
        largest = term_name(design.formula.absorbed[sizes.index(max(sizes))])
        raise LimitError(
            f"The fixed effects have at least {sum(sizes):,} levels, most of them in {largest!r}, and the model has "
            f"{columns:,} columns. Their product is past the limit of {MAX_SUMS:,}. Use fewer terms, or move a factor "
            "that has many levels after the '|'."
        )


def _weights(block: Block, extended: bool) -> Floats:
    """Each row's, in parts. They are the very numbers that the scatter multiplies by."""
    scale = block.scale
    return in_parts(np.ones(block.length) if scale is None else scale, 1 + extended)


def _sums_by_level(
    block: Block, shift: Floats, weights: Floats, codes: list[Codes], sizes: list[int], longest: list[int]
) -> tuple[list[Floats], list[int]]:
    """With the most additions behind any sum. `longest` bounds the rows of a level."""
    dense, length = block.dense, block.length
    if len(weights) == 2:
        return _extended_sums(block, shift, weights, codes, sizes), longest
    # A level's rows are dealt out among lanes, which are then added up, so that no one sum is long.
    lanes = [max(1, min(most // _LONGEST_SUM, length // (8 * size))) for most, size in zip(longest, sizes, strict=True)]
    dealt = [own if count == 1 else _dealt(own, count) for own, count in zip(codes, lanes, strict=True)]
    sizes = [size * count for size, count in zip(sizes, lanes, strict=True)]
    found = sum_rows(dense, shift, block.scale, dealt, sizes)
    for f, own in enumerate(found if block.sparse else ()):
        assert block.sparse
        found[f] = np.hstack([own, _sparse_sums(block.sparse, block.scale, dealt[f], sizes[f])])
    sums = [
        own if count == 1 else own.reshape(-1, count, own.shape[1]).transpose(0, 2, 1).copy().sum(axis=2)
        for own, count in zip(found, lanes, strict=True)
    ]
    return [own[None] for own in sums], [
        most if count == 1 else int(np.bincount(own).max()) + 16
        for own, most, count in zip(dealt, longest, lanes, strict=True)
    ]


def _dealt(codes: Codes, lanes: int) -> Codes:
    """In stretches of rows: a cycle might keep step with the levels' own."""
    stretch = np.repeat(np.arange(lanes, dtype=np.int32), -(-len(codes) // lanes))[: len(codes)]
    return codes * np.int32(lanes) + stretch


def _extended_sums(block: Block, shift: Floats, weights: Floats, codes: list[Codes], sizes: list[int]) -> list[Floats]:
    """The rows are written out, a few at a time."""
    width = block.dense.width + len(block.keys)
    sums, step = [np.zeros((2, size, width)) for size in sizes], max(64, 200_000 // width)
    for start in range(0, block.length, step):
        rows = slice(start, start + step)
        values = exactly_shifted(block, np.pad(shift, (0, len(block.keys))), rows)
        for total, own in zip(sums, codes, strict=True):
            add_rows(total, own[rows], weights[:, rows], values, np.arange(values.shape[1]))
    return sums


def exactly_shifted(block: Block, shift: Floats, rows: slice = slice(None)) -> Floats:
    """Consecutive rows of [1, dense, sparse] - shift, extended."""
    width = block.dense.width
    plain = block.dense.shifted(np.zeros(width), rows.start or 0, rows.stop)
    values = np.array(two_sum(np.hstack([plain, _written_out(block.sparse, rows)]) if block.sparse else plain, -shift))
    if block.low:
        values[1][:, block.low.columns] += block.low.dense[rows]
        if block.low.sparse:
            values[1, :, width:] += _written_out(block.low.sparse, rows)
        return np.array(two_sum(*values))
    return values


def _written_out(sparse: SparseRows, rows: slice) -> Floats:
    return np.asarray(sparse.to_scipy()[rows].toarray())


def _sparse_sums(sparse: SparseRows, weights: Floats | None, codes: Codes, size: int) -> Floats:
    lengths = np.diff(sparse.starts)
    cells = np.repeat(codes.astype(np.int64) * sparse.width, lengths) + sparse.columns
    values = sparse.values if weights is None else sparse.values * np.repeat(weights, lengths)
    return np.bincount(cells, values, size * sparse.width).astype(float, copy=False).reshape(size, sparse.width)


def _homes(codes: Codes, clusters: Codes, size: int) -> Codes:
    homes = np.full(size, _UNMET, np.int32)
    homes[codes] = clusters
    homes[np.bincount(codes, homes.take(codes) != clusters, size) > 0] = _SEVERAL
    return homes


def _run(places: Codes) -> Any:
    """As a slice if they are consecutive, as they are for sorted rows."""
    return slice(places[0], places[-1] + 1) if (np.diff(places) == 1).all() else places


def _grown(values: Any, size: int, fill: int) -> Any:
    return values if len(values) == size else np.pad(values, (0, size - len(values)), constant_values=fill)


def _with_room(sums: Floats, levels: int, width: int) -> Floats:
    parts, held, columns = sums.shape
    if held >= levels and columns == width:
        return sums
    roomy = np.zeros((parts, held if held >= levels else max(levels, 2 * held), width))
    roomy[:, :held, :columns] = sums
    return roomy


def _moved(sums: Floats, old: Floats, new: Floats, columns: Indices, width: int) -> Floats:
    """Sums about another shift, with their columns in these places among `width`."""
    parts, levels, _ = sums.shape
    if len(columns) == width and (columns == np.arange(width)).all():
        moved = sums.copy()
    else:
        moved = np.zeros((parts, levels, width))
        moved[:, :, columns] = sums
    move = np.pad(two_sum(old, -new), ((0, 0), (0, width - len(old))))
    if parts == 1:
        moved += sums[:, :, :1] * move[0]
    else:
        add_rows(moved, np.arange(levels), sums[:, :, 0], move[:, None], np.zeros(levels))
    return moved
