"""Clustered (CR1) covariances."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from leastwise.data.blocks import Block
from leastwise.data.design import Design
from leastwise.data.encoding import Encoder
from leastwise.data.formula import Factor
from leastwise.data.layout import Layout
from leastwise.data.source import Source
from leastwise.errors import DataError
from leastwise.linear.sandwich import Sandwich, over_rows
from leastwise.linear.solve import Solution
from leastwise.linear.whitened import Parts, Rows, assembled
from leastwise.numerics.extended import Floats


@dataclass(frozen=True)
class Groups:
    """The scores' sums by cluster."""

    labels: list[Any]
    sums: Rows

    @staticmethod
    def of(codes: Any, labels: list[Any], rows: Rows, by: Floats) -> "Groups":
        from scipy.sparse import csc_array

        members = csc_array((by, codes, np.arange(len(codes) + 1)), (len(labels), len(codes)))
        leading = None if rows.leading is None else (members @ rows.leading).tocsr()
        return Groups(labels, Rows(members @ rows.dense, leading))

    def __add__(self, other: "Groups") -> "Groups":
        index = dict(zip(self.labels, range(len(self.labels)), strict=True))
        codes = np.r_[np.arange(len(self.labels)), [index.setdefault(label, len(index)) for label in other.labels]]
        return Groups.of(codes, list(index), self.sums.above(other.sums), np.ones(len(codes)))


def ways(design: Design) -> list[tuple[Factor, ...]]:
    """With two columns, the covariance is the sum of theirs less that of their intersection."""
    return [(factor,) for factor in design.clusters] + [design.clusters] * (len(design.clusters) - 1)


def cluster_meat(design: Design, sums: Sequence[Groups], n: int, freedom: int) -> tuple[Floats, str, int]:
    """From the sums for each way: the meat, its name, and the degrees of freedom of tests."""
    sizes = [len(groups.labels) for groups in sums]
    for factor, size in zip(design.clusters, sizes, strict=False):
        if size < 2:
            raise DataError(f"Clustered errors need at least two clusters, but {factor.name!r} has one value.")
    scales = [sign * size / (size - 1) * (n - 1) / freedom for sign, size in zip((1, 1, -1), sizes, strict=False)]
    first, *others = (groups.sums.gram(scale) for groups, scale in zip(sums, scales, strict=True))
    named = " and ".join(f"{factor.name} ({size:,})" for factor, size in zip(design.clusters, sizes, strict=False))
    return assembled(sum(others, first)), f"CR1, clustered by {named}", min(sizes) - 1


def clustered(source: Source, layout: Layout, solution: Solution, n: int, freedom: int) -> Sandwich:
    def summarise(encoder: Encoder, block: Block, rows: Rows, errors: Floats) -> Parts:
        cells = [encoder.cells(way, block) for way in ways(encoder.design)]
        errors = np.ascontiguousarray(errors if block.counts is None else errors * block.counts)
        return Parts(Parts(Groups.of(codes, labels, rows, by) for codes, labels in cells) for by in errors)

    targets = over_rows(source, layout, solution, summarise, layout.design.request.rows // 2)
    found = [cluster_meat(layout.design, sums, n, freedom) for sums in targets]
    return Sandwich.of([meat for meat, _, _ in found], *found[0][1:])
