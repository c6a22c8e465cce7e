"""Clustered (CR1) covariances."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from leastwise.design.blocks import Block
from leastwise.design.design import Design
from leastwise.design.formula import Factor
from leastwise.errors import DataError
from leastwise.inference.sandwich import Errors, Sandwich, Scores, Scoring
from leastwise.numerics.extended import Floats
from leastwise.solvers.whitened import Summaries, WhitenedRows, assembled


@dataclass(frozen=True)
class ClusterSums:
    """The scores' sums by cluster."""

    labels: list[Any]
    sums: WhitenedRows

    @staticmethod
    def of(codes: Any, labels: list[Any], rows: WhitenedRows, by: Floats) -> "ClusterSums":
        from scipy.sparse import csc_array

        members = csc_array((by, codes, np.arange(len(codes) + 1)), (len(labels), len(codes)))
        leading = None if rows.leading is None else (members @ rows.leading).tocsr()
        return ClusterSums(labels, WhitenedRows(members @ rows.dense, leading))

    def __add__(self, other: "ClusterSums") -> "ClusterSums":
        index = dict(zip(self.labels, range(len(self.labels)), strict=True))
        codes = np.r_[np.arange(len(self.labels)), [index.setdefault(label, len(index)) for label in other.labels]]
        return ClusterSums.of(codes, list(index), self.sums.above(other.sums), np.ones(len(codes)))


def ways(design: Design) -> list[tuple[Factor, ...]]:
    """With two columns, the covariance is the sum of theirs less that of their intersection."""
    return [(factor,) for factor in design.clusters] + [design.clusters] * (len(design.clusters) - 1)


@dataclass(frozen=True)
class Clustered(Errors):
    """CR1: the errors of one cluster's rows may be correlated. The clusters are the design's."""

    kind = "CR1"
    allows_correlation = True

    def sandwich(self, scoring: Scoring) -> Sandwich:
        design = scoring.design
        targets = scoring.reduce(partial(_summarise, ways(design)), design.request.rows // 2)
        sizes = [len(sums.labels) for sums in targets[0]]
        for factor, size in zip(design.clusters, sizes, strict=False):
            if size < 2:
                raise DataError(f"Clustered errors need at least two clusters, but {factor.name!r} has one value.")
        adjustment = (scoring.n - 1) / scoring.freedom
        scales = [sign * size / (size - 1) * adjustment for sign, size in zip((1, 1, -1), sizes, strict=False)]
        grams = ([way.sums.gram(scale) for way, scale in zip(own, scales, strict=True)] for own in targets)
        named = " and ".join(f"{factor.name} ({size:,})" for factor, size in zip(design.clusters, sizes, strict=False))
        meats = [assembled(sum(others, first)) for first, *others in grams]
        return Sandwich.of(meats, self, f"CR1, clustered by {named}", min(sizes) - 1)


def _summarise(ways: list[tuple[Factor, ...]], block: Block, scores: Scores) -> Summaries:
    """For each target and each way of clustering, the scores' sums."""
    cells = [block.cells(way) for way in ways]
    residuals = np.ascontiguousarray(scores.residuals if block.counts is None else scores.residuals * block.counts)
    return Summaries(Summaries(ClusterSums.of(*own, scores.rows, by) for own in cells) for by in residuals)
