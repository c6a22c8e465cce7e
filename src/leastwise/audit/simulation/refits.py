"""Refits of a batch of replicates in one pass, in whitened coordinates, and each one's own standard errors."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from leastwise.audit.simulation.draws import Draw, Scheme
from leastwise.inference.clustered import ClusterSums, ways
from leastwise.inference.heteroskedastic import FULL_LEVERAGE, HC
from leastwise.inference.newey_west import NeweyWest, stretches
from leastwise.inference.sandwich import BLIND, Classical, Errors
from leastwise.models.least_squares.diagnostics.fitted_rows import FittedBlock, FittedRows
from leastwise.numerics.extended import Floats
from leastwise.solvers.whitened import Summaries, WhitenedRows, assembled
from leastwise.sources.source import merge_in_order, skipping_none

_SINGULAR = 1e-11  # an eigenvalue of a replicate's Gram matrix; the fit's own are all one


def gram(rows: Floats, weights: Floats) -> Floats:
    scaled = rows * np.sqrt(weights)[:, None]
    return scaled.T @ scaled


@dataclass(frozen=True)
class Summing:
    """Makes of a block, for each share of the rows, its replicates' `Refits.of` arguments."""

    scheme: Scheme
    work: list[tuple[float, range]]

    def __call__(self, fitted_block: FittedBlock) -> Summaries | None:
        return Summaries(self._sums(fitted_block, *own) for own in self.work) if fitted_block.block.length else None

    def _sums(self, fitted_block: FittedBlock, share: float, replicates: range) -> Summaries:
        rows, found, grams = fitted_block.rows.whole(), [], []
        for _, (copies, sums, squares) in self.scheme.samples(fitted_block, replicates, share):
            found.append((copies.sum(axis=1), squares.sum(axis=1), sums @ rows))
            if share < 1 or self.scheme.method == "rows":
                for own in copies:
                    kept = np.flatnonzero(own > 0)
                    grams.append(gram(rows.take(kept, axis=0), own[kept]))
        return Summaries([*map(np.concatenate, zip(*found, strict=True)), np.array(grams)])


class Refits(NamedTuple):
    """Each array has a row for each replicate."""

    n: Floats
    freedom: Floats  # NaN where there is none
    rss: Floats
    moves: Floats  # of the whitened coefficients
    inverses: Floats | None  # of the Gram matrices; None where the design is the fit's own
    blind: Any  # the terms that the replicate's rows do not determine

    @staticmethod
    def of(loadings: Floats, n: Floats, squares: Floats, scores: Floats, grams: Floats) -> "Refits":
        """`loadings` has a column of length one for each term."""
        moves, inverses, blind, rank = scores, None, np.zeros(scores.shape, bool), scores.shape[1]
        if len(grams):
            values, vectors = np.linalg.eigh(grams)
            null = values <= _SINGULAR
            inverses = (vectors / np.where(null, np.inf, values)[:, None]) @ vectors.transpose(0, 2, 1)
            blind = np.square(loadings.T @ (vectors * null[:, None])).sum(axis=2) > BLIND
            moves, rank = np.einsum("rij,rj->ri", inverses, scores), (~null).sum(axis=1)
        rss = np.maximum(squares - np.einsum("ri,ri->r", moves, scores), 0.0)
        return Refits(n, np.where(n > rank, n - rank, np.nan), rss, moves, inverses, blind)

    def changes(self, loadings: Floats) -> Floats:
        return np.where(self.blind, np.nan, self.moves @ loadings)


@dataclass(frozen=True)
class _Meats:
    scheme: Scheme
    replicates: range
    refits: Refits
    errors: Errors

    def __call__(self, fitted_block: FittedBlock) -> Summaries | None:
        if not fitted_block.block.length:
            return None
        rows, lags = fitted_block.rows.whole(), self.errors.lags
        if fitted_block.design.clusters:
            return self._clustered(fitted_block, rows)
        if lags is None:
            return self._heteroskedastic(fitted_block, rows)
        scores = (
            WhitenedRows(rows).scaled(sample.sums - fitted) for _, sample, fitted in self._each(fitted_block, rows)
        )
        return Summaries(merge_in_order(stretches(own, None, lags)) for own in scores)

    def _each(self, fitted_block: FittedBlock, rows: Floats) -> Iterator[tuple[int, Draw, Floats]]:
        """A replicate's place in the batch, its sample, and how far its fitted values moved."""
        for own, samples in self.scheme.samples(fitted_block, self.replicates):
            start = own.start - self.replicates.start
            for i, fitted in enumerate(self.refits.moves[start : start + len(own)] @ rows.T):
                yield start + i, Draw(*(values[i] for values in samples)), fitted

    def _heteroskedastic(self, fitted_block: FittedBlock, rows: Floats) -> Summaries:
        meats, blind = np.zeros((2, len(self.replicates), rows.shape[1], rows.shape[1]))
        inverses, leverage = self.refits.inverses, fitted_block.rows.squares()
        for r, (copies, sums, squares), fitted in self._each(fitted_block, rows):
            weights = np.maximum(squares - fitted * (2 * sums - copies * fitted), 0.0)
            if self.errors.needs_leverage:
                if inverses is not None:
                    leverage = WhitenedRows(rows).forms(inverses[r]) * (copies > 0)
                full = leverage > FULL_LEVERAGE
                blind[r] = rows[full].T @ rows[full]
                weights /= np.where(full, 1.0, 1 - leverage) ** (1 + (self.errors == HC(3)))
            meats[r] = gram(rows, weights)
        return Summaries([meats, blind])

    def _clustered(self, fitted_block: FittedBlock, rows: Floats) -> Summaries:
        cells = [fitted_block.block.cells(way) for way in ways(fitted_block.design)]
        found = [np.empty((len(labels), len(self.replicates), rows.shape[1])) for _, labels in cells]
        for r, (copies, sums, _), fitted in self._each(fitted_block, rows):
            # Each copy of a cluster that was drawn several times is a cluster of its own.
            errors = (sums - copies * fitted) / np.sqrt(np.maximum(copies / fitted_block.counts, 1.0))
            for out, (codes, labels) in zip(found, cells, strict=True):
                out[:, r] = ClusterSums.of(codes, labels, WhitenedRows(rows), errors).sums.dense
        return Summaries(
            ClusterSums(own[1], WhitenedRows(out.reshape(len(out), -1))) for out, own in zip(found, cells, strict=True)
        )

    def across_clusters(self, sums: Summaries) -> tuple[Floats, Floats]:
        """The meats, and the degrees of freedom of tests."""
        refits, meats, sizes = self.refits, np.zeros(1), []
        for sign, groups in zip((1, 1, -1), sums, strict=False):
            size = np.full(len(self.replicates), float(len(groups.labels)))
            if self.scheme.method == "rows":
                size = self.scheme.cluster_copies(self.scheme.cluster_keys(groups.labels), self.replicates).sum(axis=1)
            sizes.append(np.where(size > 1, size - 1, np.nan))
            scores = groups.sums.dense.reshape(len(groups.labels), *refits.moves.shape).transpose(1, 0, 2)
            scale = sign * size / sizes[-1] * (refits.n - 1) / refits.freedom
            meats = meats + scale[:, None, None] * (scores.transpose(0, 2, 1) @ scores)
        return meats, np.min(sizes, axis=0)


def standard_errors(
    fitted_rows: FittedRows, scheme: Scheme, replicates: range, refits: Refits, loadings: Floats
) -> tuple[Floats, Floats]:
    """In the units of the loadings; and the degrees of freedom of each replicate's intervals."""
    kind, freedom = fitted_rows.fit.estimates.errors, refits.freedom
    bread = loadings if refits.inverses is None else refits.inverses @ loadings
    unknown: Any = refits.blind
    if isinstance(kind, Classical):
        variances = (bread * loadings).sum(axis=-2) * (refits.rss / freedom)[:, None]
    else:
        work = _Meats(scheme, replicates, refits, kind)
        found = fitted_rows.reduce(work, skipping_none())
        assert found is not None
        if fitted_rows.fit.layout.design.clusters:
            meats, freedom = work.across_clusters(found)
        elif isinstance(kind, NeweyWest):
            meats = np.array([assembled(stretch.meat) for stretch in found])
        else:
            meats = found[0] * (refits.n / freedom)[:, None, None] if kind == HC(1) else found[0]
            unknown = unknown | ((bread * (found[1] @ bread)).sum(axis=1) > BLIND)
        variances = (bread * (meats @ bread)).sum(axis=1)
    return np.sqrt(np.where(unknown | (variances < 0), np.nan, variances)), freedom
