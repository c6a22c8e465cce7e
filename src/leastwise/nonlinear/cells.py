"""The pass that pools the targets in each cell: each combination of the predictors' values."""

from typing import NamedTuple

import numpy as np

from leastwise.data.accumulate import out_of_range
from leastwise.data.blocks import Block, Dropped
from leastwise.data.design import Design
from leastwise.data.encoding import Encoder
from leastwise.data.formula import Factor
from leastwise.data.table import Table
from leastwise.errors import LimitError
from leastwise.nonlinear.features import targets_of
from leastwise.nonlinear.grouping import Pool, distinct
from leastwise.numerics.extended import Floats
from leastwise.numerics.regression import LARGEST

MAX_CELLS = 1_000_000

Labels = dict[int, list[str]]  # for each categorical factor, by its place among the factors


class Cells(NamedTuple):
    keys: Floats  # a column for each factor: its values, or codes into its labels
    labels: Labels
    pool: Pool
    dropped: Dropped

    @staticmethod
    def of(design: Design, table: Table) -> "Cells":
        encoder = Encoder(design, table)
        block = encoder.block()
        y, ones = targets_of(encoder, block), np.ones(block.length)
        counts, scale = (ones if own is None else own.astype(np.float64) for own in (block.counts, block.scale))
        if max(np.abs(y).max(initial=0), scale.max(initial=0)) > LARGEST:
            raise out_of_range("the target or of the weights")
        return Cells(*keys_of(encoder, block), Pool(counts, scale, y, np.zeros_like(y)), block.dropped).pooled()

    def pooled(self) -> "Cells":
        codes, firsts = distinct(self.keys)
        if len(firsts) > MAX_CELLS:
            raise LimitError(
                f"The predictors have more than the limit of {MAX_CELLS:,} combinations of values. "
                "For columns that are not discrete, use lw.knn or lw.kernel_regression."
            )
        return self._replace(keys=self.keys[firsts], pool=self.pool.merged(codes, firsts))

    def __add__(self, other: "Cells") -> "Cells":  # type: ignore[override]
        labels = {j: list(dict.fromkeys([*own, *other.labels[j]])) for j, own in self.labels.items()}
        keys = np.concatenate([self.keys, recoded(other.keys, other.labels, labels)])
        pool = Pool(*map(np.concatenate, zip(self.pool, other.pool, strict=True)))
        return Cells(keys, labels, pool, self.dropped + other.dropped).pooled()

    def used(self, place: int) -> set[str]:
        return {self.labels[place][int(code)] for code in np.unique(self.keys[:, place])}


def keys_of(encoder: Encoder, block: Block) -> tuple[Floats, Labels]:
    factors: tuple[Factor, ...] = encoder.design.factors
    keys, labels = np.empty((block.length, len(factors))), {}
    for j, factor in enumerate(factors):
        if factor.categorical:
            codes, labels[j] = encoder.levels(factor)
        keys[:, j] = block.select(codes if factor.categorical else encoder.numbers(factor))
    return keys, labels


def recoded(keys: Floats, old: Labels, new: Labels) -> Floats:
    """The keys with codes into other labels; -1 for a label that those lack."""
    keys = keys.copy()
    for j, labels in old.items():
        place = {label: code for code, label in enumerate(new[j])}
        keys[:, j] = np.array([place.get(label, -1) for label in labels])[keys[:, j].astype(np.int64)]
    return keys
