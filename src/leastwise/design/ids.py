"""Factors with millions of levels: their ids, read without a string for each, and numbered across blocks."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from leastwise.design.design import Term
from leastwise.design.formula import Factor
from leastwise.numerics.extended import Indices
from leastwise.sources.table import Levels, Table

Codes = NDArray[np.int32]

_WHOLE = re.compile(r"0|-?[1-9][0-9]{0,17}")
_FIRST_TEXT = -(2**63)  # texts are keyed upwards from here, far below any number of 18 digits
_LAST_TEXT = -(2**62)


class WholeLabels(Sequence[str]):
    """The labels of ascending whole numbers. Each is written out only when it is asked for."""

    def __init__(self, numbers: Indices) -> None:
        self.numbers = numbers

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, at: Any) -> Any:
        return WholeLabels(self.numbers[at]) if isinstance(at, slice) else str(self.numbers[at])

    def __iter__(self) -> Iterator[str]:
        return map(str, self.numbers.tolist())


def whole_levels(codes: Codes, numbers: Indices) -> Levels:
    return Levels(codes, cast(list[str], WholeLabels(numbers)))


def whole_numbers(labels: Sequence[str]) -> Indices | None:
    """The numbers behind labels that have not been written out."""
    return labels.numbers if isinstance(labels, WholeLabels) else None


def some_labels(labels: Sequence[str], places: Indices) -> list[str]:
    numbers = whole_numbers(labels)
    return [labels[i] for i in places.tolist()] if numbers is None else cast(list[str], WholeLabels(numbers[places]))


def distinct(keys: Indices) -> tuple[Indices, Codes]:
    """The distinct keys in ascending order, and each key's place among them."""
    low, high = (int(keys.min()), int(keys.max())) if len(keys) else (0, 0)
    if high - low > 32 * len(keys):
        found, places = np.unique(keys, return_inverse=True)
        return found, places.astype(np.int32)
    offsets, present = keys - low, np.zeros(high - low + 1, bool)
    present[offsets] = True
    found = np.flatnonzero(present)
    if len(found) == len(present):
        return found + low, offsets.astype(np.int32)
    place = np.empty(len(present), np.int32)
    place[found] = np.arange(len(found))
    return found + low, place.take(offsets)


def id_levels(table: Table, name: str) -> Levels:
    """`Table.levels` for a column of numbers, and far quicker if they are whole."""
    values = table.numbers(name)
    gaps = np.isnan(values)
    known = values[~gaps] if gaps.any() else values
    if not len(known) or max(-float(known.min()), float(known.max())) >= 2**53:
        return table.levels(name)
    whole = known.astype(np.int64, copy=False)
    if known.dtype.kind == "f" and (whole != known).any():
        return table.levels(name)
    numbers, codes = distinct(whole)
    if known is not values:
        codes, own = np.full(len(values), -1, np.int32), codes
        codes[~gaps] = own
    return whole_levels(codes, numbers)


class Numbering:
    """Gives integer keys the codes 0, 1, 2, ... as they are met."""

    def __init__(self) -> None:
        self.ascending, self.codes = np.empty(0, np.int64), np.empty(0, np.int32)

    def __len__(self) -> int:
        return len(self.codes)

    @property
    def keys(self) -> Indices:
        """The key of each code."""
        keys = np.empty(len(self), np.int64)
        keys[self.codes] = self.ascending
        return keys

    def find(self, keys: Indices) -> Codes:
        """-1 for a key that has not been met."""
        if not len(self) or not len(keys):
            return np.full(len(keys), -1, np.int32)
        if int(self.ascending[-1]) - int(self.ascending[0]) == len(self) - 1:  # no gaps, so no search
            at = np.clip(keys, self.ascending[0], self.ascending[-1]) - self.ascending[0]
        else:
            at = np.minimum(np.searchsorted(self.ascending, keys), len(self) - 1)
        return np.where(self.ascending[at] == keys, self.codes[at], np.int32(-1))

    def add(self, keys: Indices) -> Codes:
        """The codes of distinct keys, new or not."""
        codes = self.find(keys)
        if len(new := np.flatnonzero(codes < 0)):
            codes[new] = np.arange(len(self), len(self) + len(new))
            new = new[np.argsort(keys[new], kind="stable")]
            at = np.searchsorted(self.ascending, keys[new])
            self.ascending, self.codes = np.insert(self.ascending, at, keys[new]), np.insert(self.codes, at, codes[new])
        return codes


class LevelIndex:
    """Numbers the levels of a factor, or the combinations of several, as blocks bring them.

    A label is keyed by the whole number that it spells or, failing that, by its place in a list of texts. So 3 and
    "3" are one level, as they are everywhere else.
    """

    def __init__(self, factors: int) -> None:
        self.texts: dict[str, int] = {}
        self.singles = [Numbering() for _ in range(factors)]
        self.joints = [Numbering() for _ in range(factors - 1)]  # of the first two factors, the first three, ...

    @staticmethod
    def in_order(columns: Sequence[Levels]) -> "LevelIndex":
        """The index that has these `columns`."""
        index = LevelIndex(len(columns))
        codes, last = index.add(columns), (index.joints or index.singles)[-1]
        rows = np.full(len(index), -1, np.int32)
        rows[codes] = np.arange(len(codes))
        last.codes = rows[last.codes]
        return index

    def __len__(self) -> int:
        return len((self.joints or self.singles)[-1])

    def _keys(self, labels: Sequence[str], adding: bool) -> Indices:
        if isinstance(labels, WholeLabels):
            return labels.numbers
        texts = self.texts
        keys = list(map(texts.get, labels))
        for i in [i for i, key in enumerate(keys) if key is None]:
            label = labels[i]
            key = keys[i] = int(label) if _WHOLE.fullmatch(label) else _FIRST_TEXT + len(texts)
            if adding:
                texts[label] = key
        return np.array(keys, np.int64)

    def _codes(self, columns: Sequence[Levels], adding: bool) -> Codes:
        number, codes = Numbering.add if adding else Numbering.find, np.empty(0, np.int32)
        for i, (column, single) in enumerate(zip(columns, self.singles, strict=True)):
            own = number(single, self._keys(column.labels, adding)).take(column.codes)
            if i:
                keys, places = distinct(codes.astype(np.int64) << 32 | own)  # negative if either is unknown
                own = number(self.joints[i - 1], keys).take(places)
            codes = own
        return codes

    def add(self, columns: Sequence[Levels]) -> Codes:
        """A code for each row. A lone factor's labels all become levels, even those that no row has."""
        return self._codes(columns, True)

    def find(self, columns: Sequence[Levels]) -> Codes:
        """The same, with -1 for a level that has not been met."""
        return self._codes(columns, False)

    def words(self) -> Iterator[str]:
        """The labels that are not whole numbers as they are usually written."""
        return (text for text, key in self.texts.items() if key <= _LAST_TEXT)

    def columns(self) -> list[Levels]:
        """A row for each of its levels, in order."""
        parts = [np.arange(len(self))]
        for joint in reversed(self.joints):
            keys = joint.keys[parts[0]]
            parts[:1] = keys >> 32, keys & 0xFFFFFFFF
        return [self._column(single.keys[part]) for single, part in zip(self.singles, parts, strict=True)]

    def _column(self, keys: Indices) -> Levels:
        keys, codes = distinct(keys)
        if not len(keys) or keys[0] > _LAST_TEXT:
            return whole_levels(codes, keys)
        texts = list(self.texts)
        return Levels(codes, [texts[key - _FIRST_TEXT] if key <= _LAST_TEXT else str(key) for key in keys.tolist()])


def level_codes(indexes: Sequence[LevelIndex], terms: Sequence[Term], levels: Mapping[Factor, Levels]) -> list[Codes]:
    """For each term, each row's level, or -1 for one that has not been met."""
    return [index.find([levels[factor] for factor in term]) for index, term in zip(indexes, terms, strict=True)]
