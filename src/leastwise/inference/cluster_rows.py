"""Each cluster's moments, held as a few rows, and what CR2, CR3 and the bootstrap make of them.

Rotating the rows of one cluster changes none of its sums of products. So a cluster that has more rows than columns is
replaced by its triangular factor, and memory grows with neither the rows of large clusters nor the square of the
columns of small ones.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from leastwise.design.blocks import Block
from leastwise.errors import LimitError
from leastwise.inference.cluster_labels import ClusterLabels, joined_labels, membership
from leastwise.inference.heteroskedastic import FULL_LEVERAGE
from leastwise.inference.sandwich import Scores, triangular_factor
from leastwise.numerics.extended import ROUNDING, Floats, Indices
from leastwise.solvers.whitened import WhitenedRows

MOST_HELD = 250_000_000  # numbers, or 2 GB
_BATCH = 500_000  # numbers in the clusters that are worked on at once
_SMALL_LEVERAGE = 0.02  # of a whole cluster: below this, a power series is quicker than eigenvalues


def _equal_sized(codes: Indices, width: int, longer_than: int = 0) -> Iterator[Indices]:
    """Batches of clusters of one size. Each has a row for each cluster, which lists that cluster's rows."""
    sizes, order = np.bincount(codes), np.argsort(codes, kind="stable")
    starts = sizes.cumsum() - sizes
    for size in np.unique(sizes[sizes > longer_than]):
        firsts, step = starts[sizes == size], max(1, _BATCH // (size * max(width, 1)))
        for start in range(0, len(firsts), step):
            yield order[firsts[start : start + step, None] + np.arange(size)]


def _require_room(rows: int, columns: int) -> None:
    if rows * columns > MOST_HELD:
        raise LimitError(
            f"CR2, CR3 and the bootstrap would hold {rows:,} rows of {columns:,} columns, past the limit of "
            f"{MOST_HELD:,} numbers. Use fewer terms, or cluster= alone, which is accurate with many clusters."
        )


class Adjusted(NamedTuple):
    """For each cluster, (I - H) to some negative power times its rows, with H its block of the hat matrix."""

    rows: Floats
    blind: Floats  # a row for each direction that one cluster alone determines


class ClusterRows(NamedTuple):
    """Whitened rows, whose last `targets` dense columns are the residuals."""

    labels: ClusterLabels
    codes: Indices
    rows: WhitenedRows
    targets: int

    @staticmethod
    def of(codes: Any, labels: ClusterLabels, block: Block, scores: Scores) -> "ClusterRows":
        rows, residuals = scores.rows, scores.residuals
        if scores.curvature is not None:
            roots = np.sqrt(np.maximum(scores.curvature, 1e-200))
            rows, residuals = rows.scaled(roots), residuals / roots
        both = WhitenedRows(np.hstack([rows.dense, residuals.T]), rows.leading)
        both = both if block.counts is None else both.scaled(np.sqrt(block.counts))
        return ClusterRows(labels, codes, both, len(residuals)).shortened(4)

    def __add__(self, other: "ClusterRows") -> "ClusterRows":  # type: ignore[override]
        _require_room(len(self.codes) + len(other.codes), self.rows.dense.shape[1])
        places, labels = joined_labels(self.labels, other.labels)
        codes = np.concatenate([places[self.codes], places[len(self.labels) :][other.codes]])
        return ClusterRows(labels, codes, self.rows.above(other.rows), self.targets).shortened(4)

    def shortened(self, slack: int) -> "ClusterRows":
        """With a triangular factor for each cluster that has over `slack` times as many rows as columns."""
        dense, width = self.rows.dense, self.rows.dense.shape[1]
        long = np.bincount(self.codes) > slack * width
        if self.rows.leading is not None or not long.any():
            return self
        short = ~long[self.codes]
        parts, codes = [dense[short]], [self.codes[short]]
        for batch in _equal_sized(self.codes, width, slack * width):
            parts.append(triangular_factor(dense[batch]).reshape(-1, width))
            codes.append(self.codes[batch[:, 0]].repeat(width))
        return self._replace(codes=np.concatenate(codes), rows=WhitenedRows(np.concatenate(parts)))

    def finished(self) -> tuple["ClusterRows", int]:
        """With dense columns only, and the number of leading ones that were left out.

        Those are the columns of a factor whose levels each lie in one cluster. Within every cluster they are orthogonal
        to the other columns and to the residuals, so they change nothing for the other coefficients.
        """
        dense, leading = self.rows
        if leading is None:
            return self.shortened(1), 0
        clusters_of_levels = ((membership(self.codes, len(self.labels)) @ abs(leading)) != 0).sum(axis=0)
        if clusters_of_levels.max() <= 1:
            return self._replace(rows=WhitenedRows(dense)).shortened(1), leading.shape[1]
        _require_room(len(dense), dense.shape[1] + leading.shape[1])
        return self._replace(rows=WhitenedRows(self.rows.whole())).shortened(1), 0

    @property
    def design(self) -> Floats:
        return self.rows.dense[:, : -self.targets]

    @property
    def residuals(self) -> Floats:
        return self.rows.dense[:, -self.targets :].T

    def sums(self, rows: Floats, by: Floats | None = None) -> Floats:
        """For each cluster, the sum of these rows, each times its entry of `by`."""
        return np.asarray(membership(self.codes, len(self.labels), by) @ rows)

    def adjusted(self, power: float) -> Adjusted:
        design = self.design
        out, blind = np.empty(design.shape), [np.empty((0, design.shape[1]))]
        leverages = np.bincount(self.codes, np.einsum("ij,ij->i", design, design))
        for batch in _equal_sized(self.codes, design.shape[1]):
            own = leverages[self.codes[batch[:, 0]]]
            small = own < _SMALL_LEVERAGE
            if small.any():
                out[batch[small]] = _by_series(design[batch[small]], power, own[small].max())
            if not small.all():
                out[batch[~small]], directions = _by_eigenvalues(design[batch[~small]], power)
                blind.append(directions)
        return Adjusted(out, np.concatenate(blind))

    def satterthwaite(self, adjusted: Floats, loading: Floats) -> float:
        """Bell and McCaffrey's degrees of freedom for the CR2 variance of one whitened combination of coefficients.

        With errors of one variance, CR2 is a quadratic form whose matrix has the eigenvalues of D - W W'. D is diagonal
        and holds each cluster's squared weights, and W has their products with its rows.
        """
        weights = adjusted @ loading
        products = self.sums(self.design, weights)
        lengths = np.einsum("ij,ij->i", products, products)
        diagonal = np.bincount(self.codes, weights**2) - lengths
        gram = products @ products.T if len(products) < len(loading) else products.T @ products
        squares = diagonal @ diagonal + max(np.square(gram).sum() - lengths @ lengths, 0.0)
        return float(np.clip(diagonal.sum() ** 2 / squares, 1, len(self.labels) - 1)) if squares > 0 else np.nan


def _by_series(rows: Floats, power: float, leverage: float) -> Floats:
    """The binomial series, by Horner's rule. No eigenvalue of a cluster's hat matrix exceeds `leverage`."""
    hat = rows @ rows.transpose(0, 2, 1)
    total = rows
    for order in range(int(np.log(ROUNDING) / np.log(max(leverage, ROUNDING))), 0, -1):
        total = hat @ total
        total *= (power + order - 1) / order
        total += rows
    return total


def _by_eigenvalues(rows: Floats, power: float) -> Adjusted:
    """Directions with a leverage of one are left out, as by a pseudo-inverse."""
    leverages, vectors = np.linalg.eigh(rows @ rows.transpose(0, 2, 1))
    rotated, full = vectors.transpose(0, 2, 1) @ rows, leverages > FULL_LEVERAGE
    factors = np.where(full, np.inf, 1 - leverages) ** -power
    return Adjusted(vectors @ (rotated * factors[:, :, None]), rotated[full])
