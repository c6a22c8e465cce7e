"""A seeded sample of the complete rows, in memory and in random order, with each row's fold."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leastwise.dataset.dataset import Dataset
from leastwise.design.blocks import Block
from leastwise.design.design import Design
from leastwise.design.folds import scrambled
from leastwise.numerics.extended import Floats, Indices
from leastwise.sources.source import MemorySource
from leastwise.sources.spelling import family
from leastwise.sources.table import Kind, Levels, Schema, Table, levels_of_numbers

MOST_ROWS, _MOST_VALUES = 500_000, 20_000_000
_TAIL = 0.002


class _Held(Table):
    def __init__(self, rows: "Sample", start: int, length: int) -> None:
        self.rows, self.start, self.length, self.part = rows, start, length, slice(start, start + length)

    def numbers(self, name: str) -> NDArray[Any]:
        return self.rows.numbers[name][self.part]

    def levels(self, name: str) -> Levels:
        if name not in self.rows.levels:
            return levels_of_numbers(self.numbers(name))
        codes, labels = self.rows.levels[name]
        return Levels(codes[self.part], labels)


@dataclass
class Sample(MemorySource):
    """A column that the design uses both as numbers and as levels is held as both."""

    schema: Schema
    numbers: Mapping[str, Floats]
    levels: Mapping[str, Levels]
    keys: NDArray[np.uint64]  # random, so that the rows with the least are a sample
    folds: Indices

    def __post_init__(self) -> None:
        self.length = len(self.keys)

    def slice(self, start: int, length: int) -> Table:
        return _Held(self, start, length)

    def take(self, rows: Any) -> "Sample":
        levels = {name: Levels(codes[rows], labels) for name, (codes, labels) in self.levels.items()}
        return Sample(
            self.schema,
            {name: own[rows] for name, own in self.numbers.items()},
            levels,
            self.keys[rows],
            self.folds[rows],
        )

    def joined(self, other: "Sample") -> "Sample":
        levels = {}
        for name, (codes, labels) in self.levels.items():
            index = {label: i for i, label in enumerate(labels)}
            recode = np.array(
                [*(index.setdefault(label, len(index)) for label in other.levels[name].labels), -1], np.int32
            )
            levels[name] = Levels(np.r_[codes, recode[other.levels[name].codes]], list(index))
        numbers = {name: np.r_[own, other.numbers[name]] for name, own in self.numbers.items()}
        return Sample(self.schema, numbers, levels, np.r_[self.keys, other.keys], np.r_[self.folds, other.folds])

    def first(self, count: int) -> "Sample":
        return self.take(np.argsort(self.keys)[:count])

    def known_to(self, training: "Sample", leave: set[str]) -> "Sample":
        """With the commonest training level in the place of any that training lacks, so that every row is scored."""
        levels = dict(self.levels)
        for name in levels.keys() - leave:
            codes, labels = levels[name]
            seen = np.bincount(training.levels[name].codes + 1, minlength=len(labels) + 1)
            levels[name] = Levels(np.where(seen[codes + 1] > 0, codes, seen.argmax() - 1).astype(np.int32), labels)
        return Sample(self.schema, self.numbers, levels, self.keys, self.folds)

    def within(self, training: "Sample", leave: set[str]) -> "Sample":
        """With each number held to its range in training, less the extremes, out to which a cubic would swing."""
        numbers = dict(self.numbers)
        for name in numbers.keys() - leave:
            low, high = np.nanquantile(training.numbers[name], [_TAIL, 1 - _TAIL], method="nearest")
            numbers[name] = np.clip(numbers[name], low, high) if low < high else numbers[name]
        return Sample(self.schema, numbers, self.levels, self.keys, self.folds)


def _of_block(design: Design, seed: int, block: Block) -> Sample:
    table, request = block.table, design.request
    coded = {factor.column for factor in (*design.categorical, *design.formula.targets[: design.labelled])}
    text = {name for name in request.columns if family(design.schema[name].kind) is Kind.TEXT}
    names = [name for name in request.columns if name not in text and name not in request.labels]
    numbers = {name: block.select(table.numbers(name)).astype(np.float64) for name in names}
    levels = {}
    for name in [name for name in request.columns if name in text or name in coded]:
        codes, labels = table.levels(name)
        levels[name] = Levels(block.select(codes), labels)
    keys = scrambled(block.select(np.arange(table.start, table.start + table.length)), seed + 1)
    assert block.folds is not None
    schema = {name: column._replace(sparse=False) for name, column in design.schema.items()}
    return Sample(schema, numbers, levels, keys, block.folds)


def draw_sample(rows: Dataset, seed: int) -> Sample:
    """In one pass over a dataset that has folds."""
    most = min(MOST_ROWS, _MOST_VALUES // len(rows.design.request.columns))

    def merge(first: Sample, second: Sample) -> Sample:
        both = first.joined(second)
        return both.first(most) if both.length > most else both

    return rows.reduce(partial(_of_block, rows.design, seed), merge).first(most)
