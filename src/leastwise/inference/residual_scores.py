"""Standard errors of every kind for a line that minimises some function of its residuals."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from leastwise.dataset.dataset import Dataset
from leastwise.design.blocks import Block
from leastwise.inference.sandwich import Errors, Sandwich, Scores, Scoring
from leastwise.numerics.extended import Floats
from leastwise.solvers.whitened import WhitenedRows
from leastwise.solvers.whitening import Whitening

_LEAST_CURVATURE = 1e-12  # so that a level with no row near the line gets a huge error, and not a failure


class Derivatives(NamedTuple):
    """Of each row's loss by its residual, with its weight and without its count."""

    slope: Callable[[Block], Floats]
    curvature: Callable[[Block], Floats]  # as expected, and in units that make it about one near the line


def _information(whitening: Whitening, curvature: Callable[[Block], Floats], block: Block) -> Floats:
    rows, by = whitening.rows(block), curvature(block)
    rows *= np.sqrt(by if block.counts is None else by * block.counts)[:, None]
    return rows.T @ rows


def inverse_information_root(rows: Dataset, whitening: Whitening, curvature: Callable[[Block], Floats]) -> Floats:
    """R such that R R' is the inverse of the whitened rows' sum of products, each times its curvature."""
    values, vectors = np.linalg.eigh(whitening.total(rows, partial(_information, whitening, curvature)))
    return np.asarray(vectors / np.sqrt(np.maximum(values, _LEAST_CURVATURE * values[-1])))


def _scores(whitening: Whitening, derivatives: Derivatives, errors: Errors, block: Block) -> Scores:
    rows, slopes = WhitenedRows(whitening.rows(block)), derivatives.slope(block)[None]
    if not (errors.needs_leverage or errors.allows_correlation):
        return Scores(rows, slopes)
    curvature = np.maximum(derivatives.curvature(block), _LEAST_CURVATURE)
    return Scores(rows, slopes, rows.squares() * curvature if errors.needs_leverage else None, curvature)


def residual_sandwich(
    rows: Dataset, whitening: Whitening, derivatives: Derivatives, coef: Floats, errors: Errors
) -> Sandwich:
    """In the coordinates of `whitening`, which several fits to the same rows can therefore share."""
    root = inverse_information_root(rows, whitening, derivatives.curvature)
    own = whitening.turned(root)
    scoring = Scoring.over(rows, partial(_scores, own, derivatives, errors), own.rank, own.rank)
    sandwich = errors.sandwich(scoring.about(coef[:, None], own.whitener()))
    assert sandwich
    return sandwich.whitened(root.T)


def joined_sandwich(each: Sequence[Sandwich]) -> Sandwich:
    """One sandwich with an equation for each. Where they differ in their degrees of freedom, it has the least."""
    if len(each) == 1:
        return each[0]

    def joined(name: str, join: Callable[[list[Floats]], Floats]) -> Floats | None:
        parts = [getattr(sandwich, name) for sandwich in each]
        return None if any(part is None for part in parts) else join(parts)

    return each[0]._replace(
        meat=np.concatenate([sandwich.meat for sandwich in each]),
        blind=np.hstack([sandwich.blind for sandwich in each]),
        factor=joined("factor", np.concatenate),
        effective_clusters=joined("effective_clusters", np.minimum.reduce),
        term_freedom=joined("term_freedom", np.minimum.reduce),
        p_bootstrap=joined("p_bootstrap", np.hstack),
    )
