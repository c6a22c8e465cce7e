"""Refits of a batch of replicates in one pass, in the coordinates in which the fit's design is orthonormal."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from leastwise.audit.simulation.draws import Scheme
from leastwise.inference.sandwich import BLIND
from leastwise.models.least_squares.diagnostics.fitted_rows import FittedBlock
from leastwise.numerics.extended import Floats
from leastwise.solvers.whitened import Summaries

_SINGULAR = 1e-11  # an eigenvalue of a replicate's Gram matrix; the fit's own are all one


def gram(rows: Floats, weights: Floats) -> Floats:
    scaled = rows * np.sqrt(weights)[:, None]
    return scaled.T @ scaled


@dataclass(frozen=True)
class Summing:
    """Makes of a block, for each share of the rows, its replicates' `Refits.of` arguments."""

    scheme: Scheme
    work: list[tuple[float, range]]

    def __call__(self, seen: FittedBlock) -> Summaries | None:
        return Summaries(self._sums(seen, *own) for own in self.work) if seen.block.length else None

    def _sums(self, seen: FittedBlock, share: float, replicates: range) -> Summaries:
        rows, found, grams = seen.rows.whole(), [], []
        for _, (copies, sums, squares) in self.scheme.samples(seen, replicates, share):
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
