"""The log loss of two or more classes, in which columns that rule a class out have infinite coefficients."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from leastwise.dataset.dataset import Dataset
from leastwise.design.blocks import Block, Mask
from leastwise.design.classes import class_codes, class_places
from leastwise.design.design import Design, Key
from leastwise.numerics.elementary import exp
from leastwise.numerics.extended import Floats, Indices
from leastwise.numerics.jit import kernel
from leastwise.numerics.softmax import Sums, softmax_sums
from leastwise.solvers.loss import Loss, Sweep

Extremes = dict[Key, Floats]  # (4, classes): the greatest value and the least, negated, in the rows of each class,
# and the same in the rows that could still be of each class


class Limit(NamedTuple):
    """Each class's score has the further term: infinity times its sign times (the column less the threshold)."""

    key: Key
    threshold: float
    signs: Floats
    round: int  # those of an earlier round go first


def _dense_columns(design: Design, block: Block) -> dict[Key, Any]:
    vectors = [column for panel in block.dense.panels for column in (panel.T if panel.ndim == 2 else [panel])]
    return dict(zip(design.dense_keys[1 : len(design.dense_keys) - len(design.formula.targets)], vectors, strict=False))


def allowed(limits: Sequence[Limit], design: Design, block: Block) -> Mask:
    """Which classes each row can have. It is none where a new row meets limits that contradict each other."""
    classes = len(limits[0].signs)
    mask = np.ones((block.length, classes), bool)
    dense, places = _dense_columns(design, block), {key: i for i, key in enumerate(block.keys)}
    for turn in range(limits[-1].round + 1):
        out, sparse = np.zeros_like(mask), np.zeros((2, len(places), classes))
        for key, threshold, signs, _ in (limit for limit in limits if limit.round == turn):
            losers = signs < signs.max(), signs > signs.min()
            if key in dense:
                out |= np.outer(dense[key] > threshold, losers[0]) | np.outer(dense[key] < threshold, losers[1])
            elif key in places:
                sparse[:, places[key]] = losers
        if block.sparse and sparse.any():
            for side, lost in zip((block.sparse.values > 0, block.sparse.values < 0), sparse, strict=True):
                out |= block.sparse._replace(values=side.astype(float)).to_scipy() @ lost > 0
        narrowed = mask & ~out
        mask = np.where(
            (mask.sum(axis=1) > 1)[:, None] & (narrowed.sum(axis=1) >= min(turn, 1))[:, None], narrowed, mask
        )
    return mask


def probabilities(limits: Sequence[Limit], design: Design, block: Block, scores: Floats) -> Floats:
    """From the finite scores of the classes after the first."""
    if scores.shape[1] == 1 and not limits:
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


def _extremes(limits: Sequence[Limit], design: Design, classes: tuple[str, ...], block: Block) -> Extremes:
    possible = allowed(limits, design, block) if limits else np.ones((block.length, len(classes)), bool)
    possible &= (possible.sum(axis=1) > 1)[:, None]
    observed = possible & (class_codes(block, classes)[:, None] == np.arange(len(classes)))
    dense = _dense_columns(design, block)
    found = np.full((len(dense) + len(block.keys), 4, len(classes)), -np.inf)
    for at, mask in ((0, observed), (2, possible))[: 1 + bool(limits)]:
        for k in np.flatnonzero(mask.any(axis=0)):
            rows = np.flatnonzero(mask[:, k])
            for j, column in enumerate(dense.values()):
                values = column.take(rows) if column.flags.c_contiguous else column[rows]
                found[j, at : at + 2, k] = values.max(), -values.min()
        if block.sparse:  # only signs matter, since the threshold is zero
            for side, signed in enumerate((block.sparse.values > 0, block.sparse.values < 0)):
                found[len(dense) :, at + side] = (
                    block.sparse._replace(values=signed.astype(float)).to_scipy().T @ mask > 0
                )
    if not limits:
        found[:, 2:] = found[:, :2].max(axis=2, keepdims=True)
    return dict(zip([*dense, *block.keys], found, strict=True))


def _merge(first: Extremes, second: Extremes) -> Extremes:
    return first | {key: np.maximum(first[key], own) if key in first else own for key, own in second.items()}


def find_limits(rows: Dataset, design: Design, classes: tuple[str, ...]) -> list[Limit]:
    """Rows that one limit decides may hide another, so the search goes on among the rest."""
    limits: list[Limit] = []
    movable = set(design.dense_keys) if design.formula.intercept else set()
    for turn in range(len(design.formula.terms) + 20):
        before = len(limits)
        for key, (high, low, could_high, could_low) in rows.reduce(
            partial(_extremes, tuple(limits), design, classes), _merge
        ).items():
            low, could_low, present = -low, -could_low, np.isfinite(high)
            shared = [float(low[present].max()), float(high[present].min())] if key in movable and present.any() else []
            for threshold in [0.0, *(shared if shared and shared[0] <= shared[1] else [])]:
                above, below = high > threshold, low < threshold
                signs = above.astype(float) - below
                useful = (could_high > threshold) & (signs < signs.max()) | (could_low < threshold) & (
                    signs > signs.min()
                )
                if useful.any() and not (above & below).any():
                    limits.append(Limit(key, threshold, signs, turn))
                    break
        if len(limits) == before:
            break
    return limits


@dataclass(frozen=True, eq=False)
class Softmax(Loss):
    design: Design
    classes: tuple[str, ...]
    limits: Sequence[Limit] = ()
    untrained: Mapping[int, Indices] = field(default_factory=dict)  # the classes that a fold's training rows lack

    @property
    def scores(self) -> int:
        return len(self.classes) - 1

    def sums(self, sweep: Sweep) -> Sums:
        block, weights, recode = sweep.block, sweep.weights, class_places(sweep.original, self.classes)
        mask = allowed(self.limits, self.design, sweep.original) if self.limits else None
        if sweep.held is not None and sweep.held in self.untrained:  # their loss is infinite whatever the parameters
            assert weights is not None
            weights = weights * ~np.isin(class_codes(sweep.original, self.classes), self.untrained[sweep.held])
        rows = block.dense, block.sparse, sweep.places, recode, weights, mask
        return softmax_sums(*rows, sweep.shift, sweep.coef, sweep.sparse_coef, sweep.hessian)

    def derivatives(self, block: Block, scores: Floats) -> tuple[Floats, Floats]:
        chances = probabilities(self.limits, self.design, block, scores)[:, 1:]
        own = class_codes(block, self.classes)[:, None] == np.arange(1, len(self.classes))
        return own - chances, chances * (1 - chances)
