"""What every kind of standard error shares: a model supplies scores, and an `Errors` makes a sandwich of them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from leastwise.dataset.dataset import Dataset
from leastwise.dataset.gather import Gathered
from leastwise.design.blocks import NO_TABLE, Block
from leastwise.design.design import Design
from leastwise.numerics.extended import Floats, Indices
from leastwise.numerics.packing import Columns
from leastwise.solvers.least_squares import Whitener
from leastwise.solvers.whitened import Summaries, WhitenedRows
from leastwise.sources.source import Source

BLIND = 1e-12  # an estimate with more than this share in a blind direction has no standard error
NO_VARIANCE = 1e-22  # of the classical variance: what the residuals' rounding leaves where the scores cancel
MOST_VALUES = 8_000_000  # in a block's whitened rows, which are dense even if the design is sparse
_CACHED_VALUES = 400_000  # the whitened rows are written out, so they should stay in cache
_MANY_COLUMNS = 500  # a term with so many is a nuisance, and its coefficients get no statistics of their own
_GRADED = 1e-7  # a direction of the meat that is so much smaller than the largest has lost half its digits


class Scores(NamedTuple):
    """The slope of each row's loss by the parameters: for each target, its row times its residual.

    Both carry the root of the row's precision weight, and neither its count.
    """

    rows: WhitenedRows
    residuals: Floats  # a row for each target
    leverage: Floats | None = None  # by default each row's squared length, as it is for whitened rows
    curvature: Floats | None = None  # the information is the sum of this times each row's products; by default one


Summarise = Callable[[Block, Scores], Summaries]


class Scoring(NamedTuple):
    """How to reach a fitted model's scores."""

    reduce: Callable[[Summarise, int], Summaries]  # merges the blocks' summaries; the number is a block length to try
    design: Design
    n: int
    freedom: float  # n less the parameters
    source: Source | None = None
    # `about` gives the rest.
    coef: Floats | None = None
    whitener: Whitener | None = None
    root: Floats | None = None
    lacks: str = ""
    nuisance: Sequence[range] = ()  # the layout's terms that have very many columns

    @staticmethod
    def over(rows: Dataset, score: Callable[[Block], Scores], width: int, rank: int) -> "Scoring":
        """By a pass over a dataset. `width` is the number of dense columns in the scores."""

        def reduce(summarise: Summarise, wanted: int) -> Summaries:
            roomy = min(max(wanted, 8 * rows.layout.size), MOST_VALUES // (width + 1))
            return rows.reduce(
                partial(_summarised, score, summarise), rows=max(2048, _CACHED_VALUES // (width + 1), roomy)
            )

        nuisance = [span for span in rows.layout.spans.values() if len(span) >= _MANY_COLUMNS]
        return Scoring(reduce, rows.design, rows.census.n, rows.census.n - rank, rows.source, nuisance=nuisance)

    @staticmethod
    def of_held(rows: Dataset, held: Gathered, scores: Scores, freedom: float) -> "Scoring":
        """From the scores of all the rows, for a model that holds them in memory."""
        block = Block(NO_TABLE, Columns([], len(held.counts)), counts=held.counts, levels=held.levels)
        return Scoring(lambda summarise, _: summarise(block, scores), rows.design, rows.census.n, freedom, rows.source)

    def about(self, coef: Floats, whitener: Whitener, root: Floats | None = None, lacks: str = "") -> "Scoring":
        """With the estimates, which the effective number of clusters, CR2, CR3 and the bootstrap need.

        Args:
            coef: As `Estimates` has them, with their `whitener`.
            root: What whitens the scores' rows, if they are not whitened. The sandwich then comes back whitened.
            lacks: Names the model if its rows' products are not its information, so that only CR1 is defined.
        """
        return self._replace(coef=coef, whitener=whitener, root=root, lacks=lacks)

    @property
    def watched(self) -> Indices:
        """The parameters that get statistics of their own: all that have an estimate, but for huge factors."""
        assert self.coef is not None
        assert self.whitener is not None
        watched = np.asarray(np.isfinite(self.coef).all(axis=1) & self.whitener.unshifted().root.any(axis=1))
        watched[self.whitener.absorbed] = False
        for span in self.nuisance:
            watched[span.start : span.stop] = False
        return np.flatnonzero(watched)

    def spread(self, values: Floats) -> Floats:
        """From a row for each watched parameter, a row for every parameter."""
        assert self.coef is not None
        out = np.full((len(self.coef), *values.shape[1:]), np.nan)
        out[self.watched] = values
        return out

    def loadings(self) -> tuple[Floats, Floats]:
        """The watched parameters' rows of the whitener, scaled to length one; and their lengths."""
        assert self.whitener is not None
        rows = self.whitener.unshifted().root[self.watched]
        lengths = np.hypot.reduce(rows, axis=1, initial=0.0)  # the squares themselves may overflow
        return np.pad(rows / lengths[:, None], ((0, 0), (len(self.whitener.absorbed), 0))), lengths

    def score_loadings(self) -> Floats:
        """The same rows, for the scores' own coordinates; none without `about`."""
        if self.whitener is None:
            return np.empty((0, 0))
        return self.loadings()[0] if self.root is None else self.loadings()[0] @ self.root.T

    def in_whitened_rows(self) -> "Scoring":
        return self if self.root is None else self.transformed(self.root)

    def transformed(self, matrix: Floats) -> "Scoring":
        """With the scores' rows times a matrix that whitens them."""

        def reduce(summarise: Summarise, wanted: int) -> Summaries:
            return self.reduce(partial(_transformed, matrix, summarise), min(wanted, MOST_VALUES // (len(matrix) + 1)))

        return self._replace(reduce=reduce, root=None)

    def whitened(self, sandwich: "Sandwich") -> "Sandwich":
        return sandwich if self.root is None else sandwich.whitened(self.root)


def _transformed(matrix: Floats, summarise: Summarise, block: Block, scores: Scores) -> Summaries:
    return summarise(block, scores._replace(rows=WhitenedRows(scores.rows.times(matrix))))


def _summarised(score: Callable[[Block], Scores], summarise: Summarise, block: Block) -> Summaries:
    return summarise(block, score(block))


class Errors(ABC):
    """A kind of standard error. To add one, subclass this and name it in `inference.kinds`."""

    lags: int | None = None
    needs_leverage = False
    needs_cluster_rows = False  # each cluster's information, and not only its scores
    allows_correlation = False  # between the errors of different rows

    @property
    @abstractmethod
    def kind(self) -> str:
        """As `errors=` names it."""

    @abstractmethod
    def sandwich(self, scoring: Scoring) -> "Sandwich | None":
        """None if the model's own covariance stands."""


@dataclass(frozen=True)
class Classical(Errors):
    """The errors of all rows are independent, and have the variance that the model gives them."""

    kind = "classical"

    def sandwich(self, scoring: Scoring) -> None:
        return None


class Sandwich(NamedTuple):
    """For each target, the covariance of the coefficients is T meat T', with T the whitener."""

    meat: Floats
    blind: Floats  # a column for each direction in which the residuals can show no variance
    errors: Errors  # that gives the same again
    label: str  # for people to read
    freedom: int  # of the t and F tests
    factor: Floats | None = None  # F with meat = F F', where the meat itself has rounded its small directions away
    # The rest have a row for each parameter, and NaN where it has no such statistic.
    effective_clusters: Floats | None = None
    term_freedom: Floats | None = None  # Bell and McCaffrey's, which take the place of `freedom`
    p_bootstrap: Floats | None = None  # with a column for each target
    draws: int = 0  # of the bootstrap

    @staticmethod
    def of(meats: list[Floats], errors: Errors, label: str, freedom: float, blind: Sequence[Floats] = ()) -> "Sandwich":
        """From a matrix for each target, and blocks of blind rows."""
        directions = np.concatenate([np.empty((0, len(meats[0]))), *blind]).T.copy()
        return Sandwich(np.array(meats) if len(meats) > 1 else meats[0][None], directions, errors, label, int(freedom))

    def whitened(self, root: Floats) -> "Sandwich":
        """For scores that were given in other coordinates, and which `root` whitens."""
        factor = None if self.factor is None else triangular_factor(self.factor.mT @ root).mT
        return self._replace(meat=root.T @ self.meat @ root, blind=root.T @ self.blind, factor=factor)


def triangular_factor(rows: Floats) -> Floats:
    """The R of a QR factorisation, which has the rows' sums of products. They may be a stack of matrices."""
    return np.asarray(np.linalg.qr(rows, "r"))


def is_graded(meats: Floats) -> bool:
    """Whether some direction has far less variance than another, as when two groups' noise differs a millionfold."""
    if not 1 < meats.shape[1] < _MANY_COLUMNS or not np.isfinite(meats).all():
        return False
    values = np.linalg.eigvalsh(meats)
    return bool((values[:, 0] < _GRADED * values[:, -1]).any())


def sharpened(summed: Callable[[Scoring], Sandwich], scoring: Scoring) -> Sandwich:
    """The sandwich that `summed` makes and, if its meat is graded, a factor that keeps the small directions.

    That takes another pass, along the meat's own axes, where the small sums no longer share an entry with the large.
    """
    sandwich = scoring.whitened(summed(scoring))
    if not is_graded(sandwich.meat):
        return sandwich
    factors = []
    for target, axes in enumerate(np.linalg.eigh(sandwich.meat)[1]):
        meat = summed(scoring.transformed(axes if scoring.root is None else scoring.root @ axes)).meat[target]
        sizes = np.sqrt(np.abs(meat.diagonal())) + 1e-150
        values, vectors = np.linalg.eigh(meat / sizes / sizes[:, None])
        factors.append(axes @ (sizes[:, None] * vectors * np.sqrt(np.maximum(values, 0.0))))
    return sandwich._replace(factor=np.array(factors))
