"""The log loss of two or more classes, in which columns that rule a class out have infinite coefficients."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from leastwise.design.blocks import Block, Mask
from leastwise.design.classes import class_codes, class_places
from leastwise.design.design import Design
from leastwise.numerics.elementary import exp
from leastwise.numerics.extended import Floats
from leastwise.numerics.jit import kernel, spares_compiler
from leastwise.numerics.softmax import Sums, softmax_sums
from leastwise.solvers.limits import Limit, allowed
from leastwise.solvers.loss import Loss, Sweep, Units


def probabilities(limits: Sequence[Limit], design: Design, block: Block, scores: Floats) -> Floats:
    """From the finite scores of the classes after the first."""
    if scores.shape[1] == 1 and not limits and not spares_compiler(5e-8 * len(scores)):
        _two_classes(np.ascontiguousarray(scores[:, 0]), both := np.empty((len(scores), 2)))
        return both
    whole = np.zeros((scores.shape[1] + 1, len(scores)))
    whole[1:] = scores.T
    if limits:
        whole[~allowed(limits, design, block).T] -= np.inf
    with np.errstate(invalid="ignore"):
        whole -= whole.max(axis=0)
        whole = np.exp(whole, out=whole)
        whole /= whole.sum(axis=0)
    return whole.T


@kernel
def _two_classes(scores: Floats, out: Floats) -> None:
    flat = out.reshape(-1)
    for r in range(len(scores)):
        odds = exp(-abs(scores[r]))
        likely, unlikely = 1 / (1 + odds), odds / (1 + odds)
        flat[2 * r] = unlikely if scores[r] > 0 else likely
        flat[2 * r + 1] = likely if scores[r] > 0 else unlikely


class ClassCensus(NamedTuple):
    rows: Counter[str]  # by class
    weights: dict[str, float]
    coding: tuple[str, ...]  # the label of each code, if all the blocks agree on that

    @staticmethod
    def of(block: Block) -> "ClassCensus":
        codes = block.dense.panels[-1].astype(np.int64)
        rows = np.bincount(codes)
        present = np.flatnonzero(rows)
        labels = [block.classes[code] for code in present.tolist()]
        weights = rows if block.scale is None else np.bincount(codes, block.scale)
        counted = (dict(zip(labels, values[present].tolist(), strict=True)) for values in (rows, weights))
        return ClassCensus(Counter(next(counted)), next(counted), tuple(block.classes))

    def plus(self, other: "ClassCensus") -> "ClassCensus":
        weights = {
            label: self.weights.get(label, 0) + other.weights.get(label, 0) for label in self.weights | other.weights
        }
        return ClassCensus(self.rows + other.rows, weights, self.coding if self.coding == other.coding else ())

    def weights_of(self, classes: Sequence[str]) -> Floats:
        return np.array([self.weights[label] for label in classes], float)


@dataclass(frozen=True, eq=False, kw_only=True)
class Softmax(Loss):
    census: ClassCensus

    @property
    def scores(self) -> int:
        return len(self.classes) - 1

    @cached_property
    def units(self) -> Units:
        shares = (weights := self.census.weights_of(self.classes)) / weights.sum()
        return Units(curvature=float((shares * (1 - shares)).max()))

    @property
    def link_slope(self) -> float:
        coding = self.census.coding if self.scores == 1 else ()
        return ((coding == self.classes) - (coding[::-1] == self.classes)) / self.units.curvature

    def sums(self, sweep: Sweep) -> Sums:
        block, weights, recode = sweep.block, sweep.weights, class_places(sweep.original, self.classes)
        mask = allowed(self.limits, self.design, sweep.original) if self.limits else None
        if sweep.held is not None and sweep.held in self.untrained:  # their loss is infinite whatever the parameters
            assert weights is not None
            weights = weights * ~np.isin(class_codes(sweep.original, self.classes), self.untrained[sweep.held])
        rows = block.dense, block.sparse, sweep.places, recode, weights, sweep.original.offset, mask
        return softmax_sums(*rows, sweep.shift, sweep.coef, sweep.sparse_coef, sweep.hessian)

    def chances(self, block: Block, scores: Floats) -> Floats:
        """Of the classes after the first."""
        scores = scores if block.offset is None else scores + block.offset[:, None]
        return probabilities(self.limits, self.design, block, scores)[:, 1:]

    def derivatives(self, block: Block, scores: Floats) -> tuple[Floats, Floats]:
        chances = self.chances(block, scores)
        return self.outcomes(block)[:, 1:] - chances, chances * (1 - chances)

    def outcomes(self, block: Block) -> Mask:
        return np.equal.outer(class_codes(block, self.classes), np.arange(len(self.classes)))

    @property
    def outcome_names(self) -> Sequence[str]:
        return [repr(label) for label in self.classes]

    def importance(self, block: Block) -> Floats:
        """Every class gets an equal part of a sample."""
        rows = np.array([self.census.rows[label] for label in self.classes])
        return (rows.mean() / rows)[class_codes(block, self.classes)]
