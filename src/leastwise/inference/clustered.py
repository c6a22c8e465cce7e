"""Clustered covariances: CR1, CR2 and CR3, and the effective number of clusters behind each coefficient."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from leastwise.design.blocks import Block
from leastwise.design.design import Design
from leastwise.design.formula import Factor
from leastwise.errors import DataError, OptionError
from leastwise.inference.cluster_labels import ClusterLabels, clusters_in, joined_labels, membership
from leastwise.inference.cluster_rows import ClusterRows
from leastwise.inference.sandwich import (
    BLIND,
    MOST_VALUES,
    Errors,
    Sandwich,
    Scores,
    Scoring,
    is_graded,
    triangular_factor,
)
from leastwise.inference.wild_bootstrap import draws_made, wild_p_values
from leastwise.numerics.extended import Floats
from leastwise.solvers.whitened import Summaries, WhitenedRows, assembled

FEW_CLUSTERS = 10  # with fewer effective clusters, CR1 rejects a true hypothesis far too often
TOO_FEW_CLUSTERS = 4  # with fewer, no clustered error can be trusted

_BALANCED = 1e-12  # scores whose total is smaller than this, against their size, sum to zero but for rounding


@dataclass(frozen=True)
class ClusterSums:
    """The scores' sums by cluster."""

    labels: ClusterLabels
    sums: WhitenedRows
    targets: int = 1  # whose sums lie side by side
    more: int = 0  # further dense columns after them

    @staticmethod
    def of(codes: Any, labels: ClusterLabels, rows: WhitenedRows, by: Floats) -> "ClusterSums":
        members = membership(codes, len(labels), by)
        leading = None if rows.leading is None else (members @ rows.leading).tocsr()
        return ClusterSums(labels, WhitenedRows(members @ rows.dense, leading))

    @staticmethod
    def of_targets(
        codes: Any, labels: ClusterLabels, rows: WhitenedRows, residuals: Floats, more: Floats
    ) -> "ClusterSums":
        """Every target's sums side by side, and then those of `more` columns, so that labels are matched only once."""
        from scipy.sparse import hstack

        each = [ClusterSums.of(codes, labels, rows, by).sums for by in np.ascontiguousarray(residuals)]
        dense = np.hstack([*(own.dense for own in each), membership(codes, len(labels)) @ more])
        leading = None if rows.leading is None else hstack([own.leading for own in each], "csr")
        return ClusterSums(labels, WhitenedRows(dense, leading), len(each), more.shape[1])

    def __add__(self, other: "ClusterSums") -> "ClusterSums":
        codes, labels = joined_labels(self.labels, other.labels)
        first, second = np.split(codes, [len(self.labels)])
        if self.sums.leading is None and all((np.diff(places) == 1).all() for places in (first, second)):
            # As with sorted rows, or where both have every cluster.
            dense = np.zeros((len(labels), self.sums.dense.shape[1]))
            dense[first[0] : first[-1] + 1] = self.sums.dense
            dense[second[0] : second[-1] + 1] += other.sums.dense
            return replace(self, labels=labels, sums=WhitenedRows(dense))
        merged = ClusterSums.of(codes, labels, self.sums.above(other.sums), np.ones(len(codes)))
        return replace(self, labels=labels, sums=merged.sums)

    def separated(self) -> tuple[list[WhitenedRows], Floats]:
        """What `of_targets` put together."""
        (dense, leading), targets = self.sums, self.targets
        end, width = dense.shape[1] - self.more, 0 if leading is None else leading.shape[1] // targets
        each = [
            WhitenedRows(own, None if leading is None else leading[:, i * width : (i + 1) * width])
            for i, own in enumerate(np.split(dense[:, :end], targets, axis=1))
        ]
        return each, dense[:, end:]


def ways(design: Design) -> list[tuple[Factor, ...]]:
    """With two columns, the covariance is the sum of theirs less that of their intersection."""
    return [(factor,) for factor in design.clusters] + [design.clusters] * (len(design.clusters) - 1)


@dataclass(frozen=True)
class Clustered(Errors):
    """The errors of one cluster's rows may be correlated. The clusters are the design's.

    CR1 scales by G / (G - 1) times (n - 1) / (n - k). CR2 and CR3 multiply a cluster's residuals by the inverse root,
    or the inverse, of I - H. CR2 has no further scaling, and CR3 that of the jackknife, (G - 1) / G.
    """

    number: int = 1
    bootstrap: int = 0  # draws of the wild cluster bootstrap
    allows_correlation = True

    @property
    def kind(self) -> str:
        return f"CR{self.number}"

    @property
    def needs_cluster_rows(self) -> bool:  # type: ignore[override]
        return self.number > 1 or self.bootstrap > 0

    def sandwich(self, scoring: Scoring) -> Sandwich:
        if not self.needs_cluster_rows:
            return self._plain(scoring)
        asked = f"errors={self.kind!r}" if self.number > 1 else "bootstrap="
        if scoring.lacks or scoring.whitener is None:
            raise OptionError(f"{asked} is not defined for {scoring.lacks or 'this model'}. Use cluster= alone.")
        if len(scoring.design.clusters) > 1:
            raise OptionError(f"{asked} takes one column of clusters. Give the one that has fewer.")
        (held,) = scoring.in_whitened_rows().reduce(partial(_rows_of, scoring.design), scoring.design.request.rows // 2)
        held, skipped = held.finished()
        label = self._label(scoring.design, [len(held.labels)])
        loadings, lengths = scoring.loadings()
        loadings = loadings[:, skipped:]
        sandwich = self._plain(scoring) if self.number == 1 else self._adjusted(scoring, held, skipped, label)
        if not self.bootstrap:
            return sandwich
        assert scoring.coef is not None
        p = wild_p_values(held, loadings, scoring.coef[scoring.watched] / lengths[:, None], self.bootstrap)
        return sandwich._replace(p_bootstrap=scoring.spread(p), draws=draws_made(len(held.labels), self.bootstrap))

    def _label(self, design: Design, sizes: list[int]) -> str:
        named = list(zip(design.clusters, sizes, strict=False))
        for factor, size in named:
            if size < 2:
                raise DataError(f"Clustered errors need at least two clusters, but {factor.name!r} has one value.")
        return f"{self.kind}, clustered by " + " and ".join(f"{factor.name} ({size:,})" for factor, size in named)

    def _plain(self, scoring: Scoring) -> Sandwich:
        design, loadings = scoring.design, scoring.score_loadings()
        wanted = min(design.request.rows // 2, MOST_VALUES // (len(loadings) + 1))
        found = scoring.reduce(partial(_sums_of, ways(design), loadings), wanted)
        sizes = [len(way.labels) for way in found]
        label = self._label(design, sizes)
        sums, shares = zip(*(way.separated() for way in found), strict=True)
        adjustment = (scoring.n - 1) / scoring.freedom
        counted = [min(sizes)] * len(sizes) if design.formula.absorbed else sizes  # as fixest has it
        scales = [sign * size / (size - 1) * adjustment for sign, size in zip((1, 1, -1), counted, strict=False)]
        grams = ([way.gram(scale) for way, scale in zip(own, scales, strict=True)] for own in zip(*sums, strict=True))
        meats = [assembled(sum(others, first)) for first, *others in grams]
        sandwich = scoring.whitened(Sandwich.of(meats, Clustered(), label, min(sizes) - 1))
        if len(found) == 1 and scoring.root is None and all(map(_is_balanced, sums[0])):
            sandwich = _with_factor(sandwich, [own.dense for own in sums[0]], scales[0])
        if scoring.whitener is None:
            return sandwich
        return sandwich._replace(effective_clusters=scoring.spread(np.min([*map(_effective, shares[:2])], axis=0)))

    def _adjusted(self, scoring: Scoring, held: ClusterRows, skipped: int, label: str) -> Sandwich:
        from scipy.linalg import block_diag

        clusters, loadings = len(held.labels), scoring.loadings()[0][:, skipped:]
        adjusted, blind = held.adjusted(0.5 if self.number == 2 else 1.0)
        scale = 1.0 if self.number == 2 else (clusters - 1) / clusters
        sums = [held.sums(adjusted, residuals) for residuals in held.residuals]
        meats = [np.pad(scale * (own.T @ own), (skipped, 0)) for own in sums]
        directions = [block_diag(np.eye(skipped), blind)]
        sandwich = Sandwich.of(meats, replace(self, bootstrap=0), label, clusters - 1, directions)
        sandwich = sandwich if skipped or scoring.root is not None else _with_factor(sandwich, sums, scale)
        shares = held.sums(np.square(held.design @ loadings.T))
        sandwich = sandwich._replace(effective_clusters=scoring.spread(_effective(shares)))
        if self.number == 3:
            return sandwich
        seen = np.square(loadings @ blind.T).sum(axis=1) <= BLIND
        freedom = [held.satterthwaite(adjusted, own) if ok else np.nan for own, ok in zip(loadings, seen, strict=True)]
        return sandwich._replace(term_freedom=scoring.spread(np.array(freedom)))


def _sums_of(ways: list[tuple[Factor, ...]], loadings: Floats, block: Block, scores: Scores) -> Summaries:
    """For each way of clustering: the scores' sums, and each cluster's share of each coefficient's information."""
    residuals = scores.residuals if block.counts is None else scores.residuals * block.counts
    shares = scores.rows.times(loadings.T) if len(loadings) else np.empty((block.length, 0))
    np.square(shares, out=shares)
    for by in (scores.curvature, block.counts):
        if by is not None:
            shares *= by[:, None]
    sums = (
        ClusterSums.of_targets(
            *clusters_in(block, way), scores.rows, residuals, shares if len(way) == 1 else shares[:, :0]
        )
        for way in ways
    )
    return Summaries(sums)


def _rows_of(design: Design, block: Block, scores: Scores) -> Summaries:
    return Summaries([ClusterRows.of(*clusters_in(block, design.clusters), block, scores)])


def _effective(shares: Floats) -> Floats:
    """How many equal clusters would be as concentrated: Carter, Schnepel and Steigerwald's G*, without correlation."""
    with np.errstate(invalid="ignore"):
        return np.asarray(1 / np.square(shares / shares.sum(axis=0)).sum(axis=0))


def _is_balanced(sums: WhitenedRows) -> bool:
    """Otherwise, what a solver left undone could pass for a tiny variance where the true one is zero."""
    dense, leading = sums
    return leading is None and bool(np.linalg.norm(dense.sum(axis=0)) <= _BALANCED * np.linalg.norm(dense))


def _with_factor(sandwich: Sandwich, sums: list[Floats], scale: float) -> Sandwich:
    """Where the meat's small directions are lost in the rounding of its large ones, the sums still have them."""
    if not is_graded(sandwich.meat):
        return sandwich
    factor = np.zeros_like(sandwich.meat)
    for out, own in zip(factor, sums, strict=True):
        out[:, : min(own.shape)] = np.sqrt(scale) * triangular_factor(own).T
    return sandwich._replace(factor=factor)
