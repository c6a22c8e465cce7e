"""Columns that rule an outcome out in some rows, so that their coefficients are infinite.

An outcome is a class or, for counts and shares, an end of the target's range. A row inside the range has both.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from leastwise.dataset.dataset import Dataset
from leastwise.design.blocks import Block, Mask
from leastwise.design.design import Design, Key
from leastwise.numerics.extended import Floats

Extremes = dict[Key, Floats]  # (4, outcomes): the greatest value and the least, negated, in the rows of each outcome,
# and the same in the rows that could still have each
Outcomes = Callable[[Block], Mask]  # which of them each row has


class Limit(NamedTuple):
    """Each outcome's score has the further term: infinity times its sign times (the column less the threshold)."""

    key: Key
    threshold: float
    signs: Floats
    round: int  # those of an earlier round go first


def _dense_columns(design: Design, block: Block) -> dict[Key, Any]:
    vectors = [column for panel in block.dense.panels for column in (panel.T if panel.ndim == 2 else [panel])]
    return dict(zip(design.dense_keys[1 : len(design.dense_keys) - len(design.formula.targets)], vectors, strict=False))


def allowed(limits: Sequence[Limit], design: Design, block: Block) -> Mask:
    """Which outcomes each row can have. It is none where a new row meets limits that contradict each other."""
    outcomes = len(limits[0].signs)
    mask = np.ones((block.length, outcomes), bool)
    dense, places = _dense_columns(design, block), {key: i for i, key in enumerate(block.keys)}
    for turn in range(limits[-1].round + 1):
        out, sparse = np.zeros_like(mask), np.zeros((2, len(places), outcomes))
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


def _extremes(limits: Sequence[Limit], design: Design, outcomes: Outcomes, block: Block) -> Extremes:
    observed = outcomes(block)
    possible = allowed(limits, design, block) if limits else np.ones_like(observed)
    possible &= (possible.sum(axis=1) > 1)[:, None]
    observed = observed & possible
    dense = _dense_columns(design, block)
    found = np.full((len(dense) + len(block.keys), 4, observed.shape[1]), -np.inf)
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


def find_limits(rows: Dataset, design: Design, outcomes: Outcomes) -> list[Limit]:
    """Rows that one limit decides may hide another, so the search goes on among the rest."""
    limits: list[Limit] = []
    movable = set(design.dense_keys) if design.formula.intercept else set()
    for turn in range(len(design.formula.terms) + 20):
        before = len(limits)
        for key, (high, low, could_high, could_low) in rows.reduce(
            partial(_extremes, tuple(limits), design, outcomes), _merge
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


def limited_scores(limits: Sequence[Limit], design: Design, block: Block, scores: Floats) -> Floats:
    """From finite scores against the first outcome: infinite ones where a limit rules either out, and NaN for both."""
    if not limits:
        return scores
    penalties = np.where(allowed(limits, design, block), 0.0, -np.inf)
    with np.errstate(invalid="ignore"):
        return scores + penalties[:, 1:] - penalties[:, :1]
