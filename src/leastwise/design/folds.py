"""Folds for cross-validation. A row's fold depends on its position or its group, which may be its copies."""

import hashlib
import heapq
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

import numpy as np

from leastwise.design.blocks import Block
from leastwise.design.design import Design, Role
from leastwise.design.formula import Factor, evaluate_levels
from leastwise.design.time_order import require_time_order
from leastwise.errors import DataError, OptionError
from leastwise.numerics.extended import Indices
from leastwise.sources.source import Request, Source, merge_in_order, require_repeatable
from leastwise.sources.table import Table

T = TypeVar("T")

MAX_FOLDS = 1_000


def scrambled(positions: Indices, seed: int) -> Any:
    """64 well-mixed bits for each position: the finaliser of SplitMix64."""
    bits = (positions.astype(np.uint64) + np.uint64(seed * 0x632BE59BD9B4E019 % 2**64)) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ bits >> np.uint64(shift)) * np.uint64(factor)
    return bits ^ bits >> np.uint64(31)


class Folds(NamedTuple):
    count: int  # type: ignore[assignment]
    seed: int = 0
    groups: Mapping[str, int] | None = None  # the fold of each level of the design's fold group
    length: int = (
        0  # for forward chaining: the rows that are cut into `count` stretches, of which the first only trains
    )
    originals: Indices | None = None  # where rows are repeated: by position, a number that a row's copies share

    @staticmethod
    def numbering() -> "Folds":
        """Each row is a fold of its own, whose number is the row's position."""
        return Folds(2**31, length=2**31)

    @staticmethod
    def check(folds: Any, seed: Any, grouped: bool, forward: bool) -> None:
        if not isinstance(folds, int | np.integer) or not 2 <= folds <= MAX_FOLDS:
            raise OptionError(
                f"folds={folds!r:.40} must be a whole number from 2 to {MAX_FOLDS:,}. For your own, use groups=."
            )
        if not isinstance(seed, int | np.integer) or seed < 0:
            raise OptionError(f"seed={seed!r} must be a whole number from 0.")
        if grouped and forward:
            raise OptionError("Folds go by groups or forward in time, not both. Leave one out.")

    @staticmethod
    def plan(source: Source, design: Design, count: int, seed: int = 0, forward: bool = False) -> "Folds":
        """By groups if the design has a fold group. That, and forward chaining, may take a quick pass."""
        count, seed = int(count), int(seed)
        groups = design.roles.get(Role.FOLD_GROUP, ())
        if len(groups) > 1:
            raise OptionError("groups takes one column.")
        if groups:
            require_repeatable(source, "groups")
            return Folds(count, seed, _dealt(_sizes(source, design, groups[0]), count, seed))
        if not forward:
            return Folds(count, seed)
        require_repeatable(source, "Forward chaining")
        require_time_order(source, design, "Forward chaining", "Sort them by {name!r}, with the earliest first.")
        first = design.request.columns[:1]
        length = source.length or source.reduce(attrgetter("length"), Request(first, frozenset(first)))
        return Folds(count + 1, seed, length=length or 1)

    def describe(self, design: Design, scored: int) -> str:
        way = f" by {design.roles[Role.FOLD_GROUP][0].name}" if self.groups is not None else ""
        return f"{scored}-fold {'forward-chaining ' * bool(self.length)}cross-validation{way}"

    def request(self, design: Design) -> Request:
        return design.request._replace(positions=True)

    def at(self, positions: Indices) -> Indices:
        if self.length:
            return positions * self.count // self.length
        if self.originals is not None:
            positions = self.originals[positions]
        # Each run of `count` rows is dealt round the folds from a random start, so their sizes differ by one at most.
        runs = positions // self.count
        first = int(runs.min(initial=2**62))
        starts = scrambled(np.arange(first, runs.max(initial=first) + 1), self.seed) % np.uint64(self.count)
        return (positions + starts.astype(np.int64)[runs - first]) % self.count

    def of_rows(self, design: Design, block: Block) -> Indices:
        """The fold of each of a block's rows."""
        if self.groups is None:
            return self.at(block.select(np.arange(block.table.start, block.table.start + block.table.length)))
        codes, labels = block.levels[design.roles[Role.FOLD_GROUP][0]]
        return np.array([self.groups.get(label, 0) for label in labels], np.int64)[codes]

    def splits(self, parts: Sequence[T], merge: Callable[[T, T], T]) -> Iterator[tuple[T, T]]:
        """From what each fold that has rows holds: what trains, and what is scored, for each in turn."""
        if len(parts) < 2:
            raise DataError("Cross-validation needs at least two rows or groups. Give more, or choose alpha yourself.")
        if not self.length:
            yield from _without_each(parts, merge, [])
            return
        past = parts[0]
        for part in parts[1:]:
            yield past, part
            past = merge(past, part)


def _without_each(parts: Sequence[T], merge: Callable[[T, T], T], outside: list[T]) -> Iterator[tuple[T, T]]:
    """By halving: subtracting a fold from the total would cancel."""
    if len(parts) == 1:
        yield outside[0], parts[0]
        return
    half = len(parts) // 2
    for own, others in ((parts[:half], parts[half:]), (parts[half:], parts[:half])):
        rest = merge_in_order([*others, *outside], merge)
        assert rest is not None
        yield from _without_each(own, merge, [rest])


def _sizes(source: Source, design: Design, factor: Factor) -> Counter[str]:
    def count(table: Table) -> Counter[str]:
        codes, labels = evaluate_levels(factor, table, design.schema)
        return Counter(dict(zip(labels, np.bincount(codes + 1, minlength=len(labels) + 1)[1:].tolist(), strict=True)))

    return +(source.reduce(count, Request(factor.columns, frozenset(factor.columns))) or Counter())


def _dealt(sizes: Counter[str], count: int, seed: int) -> dict[str, int]:
    """The largest groups first, each to the fold that has the fewest rows."""

    def order(label: str) -> tuple[int, bytes]:
        return -sizes[label], hashlib.sha256(f"{seed} {label}".encode(errors="replace")).digest()

    folds, dealt = [(0, fold) for fold in range(count)], {}
    for label in sorted(sizes, key=order):
        rows, dealt[label] = folds[0]
        heapq.heapreplace(folds, (rows + sizes[label], dealt[label]))
    return dealt
