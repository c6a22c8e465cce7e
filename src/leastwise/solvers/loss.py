"""`Loss`: what one row costs, given its scores. Newton's method minimises the total of any of them."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from leastwise.design.blocks import Block
from leastwise.numerics.extended import Floats, Indices
from leastwise.numerics.softmax import Sums


class Sweep(NamedTuple):
    """One block's share of one evaluation. A row's scores are its shifted columns times the coefficients."""

    block: Block  # in the parameters' own columns; its last dense column is the target
    original: Block  # the same rows in the design's columns
    places: Indices  # the parameter of each sparse column, or -1
    shift: Floats
    coef: Floats  # a row for each dense column, and a column for each score, padded to whole vectors
    sparse_coef: Floats  # a row for each parameter, if there are sparse columns
    weights: Floats | None  # times counts; a row with a negative one is held out, and only scored
    held: int | None  # the fold of those rows
    hessian: bool  # whether that is wanted


class Loss(ABC):
    """A negative log-likelihood, or any other smooth and convex cost. It pickles."""

    @property
    @abstractmethod
    def scores(self) -> int:
        """How many each row has: one, except in softmax regression."""

    @abstractmethod
    def sums(self, sweep: Sweep) -> Sums:
        """A block's loss, gradient and Hessian. `Sums.totals` also tells whether the loss can fall for ever."""

    @abstractmethod
    def derivatives(self, block: Block, scores: Floats) -> tuple[Floats, Floats]:
        """For each row and score, and a weight of one: the loss's slope downhill, and its expected curvature."""
