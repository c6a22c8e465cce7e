"""What groups and windows have in common: their columns, and the statistics of many fits."""

import math

import numpy as np

from leastwise.design.blocks import Block
from leastwise.design.design import Design
from leastwise.design.exact_terms import input_powers
from leastwise.design.layout import Layout
from leastwise.display.numbers import number
from leastwise.errors import DataError, FormulaError, LimitError
from leastwise.inference.estimates import ratio
from leastwise.numerics.batch import ERROR, ESS, RSS, Answers, Variables
from leastwise.numerics.extended import ROUNDING, Floats, Indices
from leastwise.numerics.outer_sums import Observations

MOST_COLUMNS = 200
MOST_BYTES = 8 * 2**30
_NONE = np.empty(0)


def require_one_target(design: Design, function: str) -> None:
    if len(design.formula.targets) != 1:
        raise FormulaError(f"{function} takes one target. Call it once for each.")


def require_room(width: int, floats: float, remedy: str) -> None:
    if width > MOST_COLUMNS:
        raise LimitError(f"Many fits take up to {MOST_COLUMNS} columns, counting levels, and this has {width:,}.")
    if 8 * floats > MOST_BYTES:
        raise LimitError(f"These fits need {floats / 2**27:.0f} GB, past the limit of {MOST_BYTES >> 30}. {remedy}")


def block_rows(design: Design) -> int:
    """Few enough that a block's memory is reused for the next, even with a column for each level."""
    return max(8192, 3_600_000 // (len(design.dense_keys) + 30 * len(design.coded_terms) + len(design.sparse_terms)))


def observations(block: Block) -> Observations:
    """All of a block's columns in full: the dense ones, and then a column for each level."""
    require_room(block.dense.width + len(block.keys), 0, "")
    values = block.dense.shifted(np.zeros(block.dense.width))
    if block.sparse:
        values = np.concatenate([values, block.sparse.to_scipy().toarray()], axis=1)
    low = np.zeros_like(values if block.low else values[:0])
    if block.low:
        low[:, block.low.columns] = block.low.dense
        if block.low.sparse:
            low[:, block.dense.width :] = block.low.sparse.to_scipy().toarray()
    scale, counts = (_NONE if own is None else np.array(own, np.float64) for own in (block.scale, block.counts))
    return Observations(values, low, scale, counts)


def variables_of(layout: Layout) -> Variables:
    """The terms in the order that aliases what `lw.fit` would on the same rows.

    Factors come before numbers. Their levels are reversed, so that where the baseline is absent the next one serves.
    """
    coded, spans = layout.design.coded_terms, layout.spans
    terms = sorted(spans, key=lambda term: not (term in coded and len(term) == 1))
    order = [place for term in terms for place in spans[term][:: -1 if term in coded else 1]]
    rounding = np.r_[0.0, layout.rounding[order], 0.0]
    powers = np.ascontiguousarray(np.pad(input_powers(layout)[:, order], ((0, 0), (1, 1))))
    return Variables(np.array([layout.intercept - 1, *order], np.int64), rounding, powers)


def shifted_columns(design: Design, count: int) -> Indices:
    """The first `count` after the constant. Without an intercept, a shift would change the model."""
    return np.arange(1, count if design.formula.intercept else 1)


def explained_share(answers: Answers) -> Floats:
    return ratio(answers.statistics[:, ESS], answers.statistics[:, ESS] + answers.statistics[:, RSS])


def fewest_digits(answers: Answers) -> float:
    """Those that the arithmetic assures in the worst of the fits."""
    error = float(np.fmax.reduce(answers.statistics[:, ERROR], initial=0.0))
    return max(math.floor(-10 * math.log10(error + 8 * ROUNDING)) / 10, 0.0)


def require_range(values: Floats) -> None:
    """Of sums of squares."""
    if np.fmax.reduce(values, axis=None, initial=0.0) > 1e280:
        raise DataError("A column's values are too large to square. Rescale it to below 1e120.")


SPREAD = ("lowest", "quartile 1", "median", "quartile 3", "highest")


def spread_cells(values: Floats) -> list[str]:
    """How many fits have an estimate, and its SPREAD among them."""
    known = values[~np.isnan(values)]
    quantiles = np.quantile(known, np.linspace(0, 1, 5)) if len(known) else [np.nan] * 5
    return [f"{len(known):,}", *(number(float(value), 4) for value in quantiles)]
