"""Turns any source into a matrix of standardised features, with a column for each level of a category."""

from typing import Annotated, Any, NamedTuple

import numpy as np

from leastwise.dataset.gather import gather
from leastwise.dataset.prepare import RowOptions, prepare
from leastwise.dataset.training import Training
from leastwise.design.binding import Targets
from leastwise.design.blocks import Block
from leastwise.design.classes import classes_of
from leastwise.design.layout import Layout
from leastwise.design.levels import check_levels
from leastwise.errors import FormulaError, LimitError, OptionError
from leastwise.moments.tally import out_of_range
from leastwise.numerics.extended import Floats, Indices
from leastwise.numerics.regression import LARGEST, SMALLEST
from leastwise.sources.inputs import Data, Values
from leastwise.store.fields import Array

MAX_FEATURES = 5_000
MAX_VALUES = 250_000_000
_FARTHEST = 1e7  # standard deviations: from much further, rounding would make all rows equally near


class Scaling(NamedTuple):
    """Rows are (columns - centre) * factor. A constant column has a factor of zero."""

    centre: Annotated[Floats, Array("slopes", finite=True)]
    factor: Annotated[Floats, Array("slopes", finite=True)]

    @staticmethod
    def of(columns: Floats, counts: Floats | None, name: str) -> "Scaling":
        shares = np.full(len(columns), 1 / len(columns)) if counts is None else counts / counts.sum()
        with np.errstate(all="ignore"):
            moved = columns - columns[0]  # so that a constant column is exactly zero
            mean = np.einsum("i,ij->j", shares, moved)
            moved -= mean
            spread = np.sqrt(np.einsum("i,ij,ij->j", shares, moved, moved))
            if not (spread <= LARGEST).all() or any(moved[:, j].any() for j in np.flatnonzero(spread < SMALLEST)):
                raise out_of_range(name)
            return Scaling(columns[0] + mean, np.where(spread > 0, 1 / spread, 0.0))

    def features(self, layout: Layout, block: Block) -> Floats:
        values = np.zeros((block.length, len(self.centre)))
        layout.fill(values, block)
        with np.errstate(all="ignore"):
            values -= self.centre
            values *= self.factor
        if values.size and not -_FARTHEST <= values.min() <= values.max() <= _FARTHEST:
            np.nan_to_num(values, copy=False)
            values /= np.maximum(np.abs(values).max(axis=1, keepdims=True) / _FARTHEST, 1)
        return values


class Features(NamedTuple):
    """The complete rows, in memory."""

    layout: Layout
    scaling: Scaling
    x: Floats
    y: Floats  # a column for each target, or 0 and 1 for each class
    weights: Floats  # they average one
    counts: Floats
    labels: tuple[str, ...]
    training: Training

    @property
    def n(self) -> int:
        return self.training.n

    def shared(self) -> dict[str, Any]:
        """The fields that every smoother has."""
        return {name: getattr(self, name) for name in ("layout", "training", "labels", "scaling")}

    def sample(self, most: int, seed: int) -> Indices:
        total = len(self.x)
        return np.arange(total) if total <= most else np.sort(np.random.default_rng(seed).choice(total, most, False))


def whole_number(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise OptionError(f"{name}={value!r:.40} must be a whole number from {least}.")
    return int(value)


def read_features(data: Data, target: Values, targets: Targets, options: RowOptions) -> Features:
    rows = prepare(data, target, **options, targets=targets, penalised=True)
    design = rows.design
    if not design.formula.terms:
        raise FormulaError("There is no column to predict from. Put one on the right of the formula, as in 'y ~ x'.")
    held = gather(rows, dense=True, check_size=check_size)
    x, y, counts, labels = held.matrix, held.targets, held.counts, tuple[str, ...]()
    scaling = Scaling.of(x, counts, "a column")
    # Two levels are then √2 apart, which is the root mean square distance of two standardised numbers.
    scaling.factor[
        [all(isinstance(part, str) for _, part in key) for key in rows.layout.keys[rows.layout.intercept :]]
    ] = 1.0
    x -= scaling.centre
    x *= scaling.factor
    if design.labelled:
        check_levels(rows.source, design, {design.formula.targets[0]: sorted(held.classes)}, 0)
        labels = classes_of(design, held.classes)
        check_size(len(y), len(labels))
        y = np.eye(len(labels))[[labels.index(label) for label in held.classes]][y[:, 0].astype(np.int64)]
    if max(y.max(), -y.min()) > LARGEST:
        raise out_of_range("the target")
    weights = held.weights / held.weights.max()
    return Features(
        rows.layout, scaling, x, y, weights / np.average(weights, weights=counts), counts, labels, rows.training
    )


def check_size(rows: int, columns: int) -> None:
    if columns > MAX_FEATURES:
        raise LimitError(
            f"There are {columns:,} columns, with one for each level, past this method's limit of {MAX_FEATURES:,}. "
            "Use fewer terms, or lw.ridge."
        )
    if rows * columns > MAX_VALUES:
        raise LimitError(
            f"This method holds its rows in memory, and {rows:,} rows of {columns:,} columns are past the limit of "
            f"{MAX_VALUES:,} values. Use a sample of the rows, or fewer terms."
        )
