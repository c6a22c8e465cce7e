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
from leastwise.numerics.extended import Floats
from leastwise.numerics.packing import Columns
from leastwise.solvers.whitened import Summaries, WhitenedRows

BLIND = 1e-12  # an estimate with more than this share in a blind direction has no standard error
NO_VARIANCE = 1e-22  # of the classical variance: what the residuals' rounding leaves where the scores cancel
MOST_VALUES = 8_000_000  # in a block's whitened rows, which are dense even if the design is sparse
_CACHED_VALUES = 400_000  # the whitened rows are written out, so they should stay in cache


class Scores(NamedTuple):
    """The slope of each row's loss by the parameters: for each target, its row times its residual.

    Both carry the root of the row's precision weight, and neither its count.
    """

    rows: WhitenedRows
    residuals: Floats  # a row for each target
    leverage: Floats | None = None  # by default each row's squared length, as it is for whitened rows


Summarise = Callable[[Block, Scores], Summaries]


class Scoring(NamedTuple):
    """How to reach a fitted model's scores."""

    reduce: Callable[[Summarise, int], Summaries]  # merges the blocks' summaries; the number is a block length to try
    design: Design
    n: int
    freedom: float  # n less the parameters

    @staticmethod
    def over(rows: Dataset, score: Callable[[Block], Scores], width: int, rank: int) -> "Scoring":
        """By a pass over a dataset. `width` is the number of dense columns in the scores."""

        def reduce(summarise: Summarise, wanted: int) -> Summaries:
            roomy = min(max(wanted, 8 * rows.layout.size), MOST_VALUES // (width + 1))
            return rows.reduce(
                partial(_summarised, score, summarise), rows=max(2048, _CACHED_VALUES // (width + 1), roomy)
            )

        return Scoring(reduce, rows.design, rows.census.n, rows.census.n - rank)

    @staticmethod
    def of_held(rows: Dataset, held: Gathered, scores: Scores, freedom: float) -> "Scoring":
        """From the scores of all the rows, for a model that holds them in memory."""
        block = Block(NO_TABLE, Columns([], len(held.counts)), counts=held.counts, levels=held.levels)
        return Scoring(lambda summarise, _: summarise(block, scores), rows.design, rows.census.n, freedom)


def _summarised(score: Callable[[Block], Scores], summarise: Summarise, block: Block) -> Summaries:
    return summarise(block, score(block))


class Errors(ABC):
    """A kind of standard error. To add one, subclass this and name it in `inference.kinds`."""

    lags: int | None = None
    needs_leverage = False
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

    @staticmethod
    def of(meats: list[Floats], errors: Errors, label: str, freedom: float, blind: Sequence[Floats] = ()) -> "Sandwich":
        """From a matrix for each target, and blocks of blind rows."""
        directions = np.concatenate([np.empty((0, len(meats[0]))), *blind]).T.copy()
        return Sandwich(np.array(meats) if len(meats) > 1 else meats[0][None], directions, errors, label, int(freedom))

    def whitened(self, root: Floats) -> "Sandwich":
        """For scores that were given in other coordinates, and which `root` whitens."""
        return self._replace(meat=root.T @ self.meat @ root, blind=root.T @ self.blind)
