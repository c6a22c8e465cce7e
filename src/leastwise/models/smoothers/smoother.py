"""What the smoothers share: standardised features from any source, and a model that predicts from them."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from leastwise.dataset.dataset import Training
from leastwise.dataset.gather import gather
from leastwise.dataset.prepare import RowOptions, prepare
from leastwise.design.binding import Targets
from leastwise.design.blocks import Block
from leastwise.design.classes import class_values, classes_of
from leastwise.design.layout import Layout
from leastwise.design.levels import check_levels
from leastwise.design.new_rows import for_rows
from leastwise.display.numbers import number
from leastwise.errors import FormulaError, LimitError, OptionError, listing, warn
from leastwise.moments.tally import out_of_range
from leastwise.numerics.equal_rows import distinct
from leastwise.numerics.extended import Floats, Indices
from leastwise.numerics.regression import LARGEST, SMALLEST
from leastwise.results.classifier import class_output, classes_at, decide
from leastwise.results.model import Model, PredictionOptions
from leastwise.results.prediction import Predictor, squeezed
from leastwise.solvers.copies import are_copies
from leastwise.sources.inputs import Data, Values
from leastwise.store.archive import require
from leastwise.store.atomic import StrPath
from leastwise.store.fields import Array, Named

if TYPE_CHECKING:
    from leastwise.results.output import Output

MAX_FEATURES = 5_000
MAX_VALUES = 250_000_000
_FARTHEST = 1e7  # standard deviations: from much further, rounding would make all rows equally near


class Standardiser(NamedTuple):
    """Rows are (columns - centre) * factor. A constant column has a factor of zero."""

    centre: Annotated[Floats, Array("slopes", finite=True)]
    factor: Annotated[Floats, Array("slopes", finite=True)]

    @staticmethod
    def of(columns: Floats, counts: Floats | None, name: str) -> "Standardiser":
        shares = np.full(len(columns), 1 / len(columns)) if counts is None else counts / counts.sum()
        with np.errstate(all="ignore"):
            moved = columns - columns[0]  # so that a constant column is exactly zero
            mean = np.einsum("i,ij->j", shares, moved)
            moved -= mean
            spread = np.sqrt(np.einsum("i,ij,ij->j", shares, moved, moved))
            if not (spread <= LARGEST).all() or any(moved[:, j].any() for j in np.flatnonzero(spread < SMALLEST)):
                raise out_of_range(name)
            return Standardiser(columns[0] + mean, np.where(spread > 0, 1 / spread, 0.0))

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
    scaling: Standardiser
    x: Floats
    y: Floats  # a column for each target, or 0 and 1 for each class
    weights: Floats  # they average one
    counts: Floats
    labels: tuple[str, ...]
    training: Training
    copied: bool = False  # each row's count is of copies of one observation, and not of separate ones

    @property
    def leaving(self) -> Floats:
        """How many of each row's observations are left out when one of them is scored."""
        return self.counts if self.copied else np.ones(len(self.counts))

    @property
    def units(self) -> int:
        """How many observations there are, with copies counted once."""
        return len(self.x) if self.copied else self.n

    def with_copies_merged(self) -> "Features":
        """For tuning. It predicts as the rows themselves do."""
        if not are_copies(self.x, self.y, self.counts):
            return self
        codes, firsts = distinct(np.column_stack([self.x, self.y]))
        counts = np.bincount(codes, self.counts).astype(np.float64)
        weights = np.bincount(codes, self.counts * self.weights) / counts
        return self._replace(x=self.x[firsts], y=self.y[firsts], weights=weights, counts=counts, copied=True)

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
    scaling = Standardiser.of(x, counts, "a column")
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


@dataclass(frozen=True, eq=False, repr=False)
class Smoother(Model):
    labels: Annotated[tuple[str, ...], Named("classes")]  # none if the target holds numbers
    scaling: Standardiser
    held_out_error: float  # that of the chosen setting; NaN if there was nothing to choose

    reported = "held_out_error"
    holds_rows: ClassVar[bool] = False

    @property
    def classes(self) -> NDArray[Any] | None:
        """In order; None if the target holds numbers."""
        return class_values(self.layout.design, self.labels) if self.labels else None

    @abstractmethod
    def _smooth(self, x: Floats) -> Floats:
        """A column for each target or class."""

    def _predictor(self) -> Predictor:
        layout, new_level = for_rows(self.layout, False), "Such a row is taken to have none of the known levels."
        return Predictor(layout, partial(self._at_block, layout), len(self.labels or self.targets), new_level=new_level)

    def _at_block(self, layout: Layout, block: Block) -> Floats:
        return self._smooth(self.scaling.features(layout, block))

    def predict(self, new: Data) -> NDArray[Any]:
        """The mean, or the likeliest class, for new rows, whose columns are matched by name.

        A row with a gap gets NaN, or None among text.
        """
        if (classes := self.classes) is None:
            return squeezed(self._predictor().array(new))
        return classes_at(decide(self._predictor().array(new), None), classes)

    def predict_proba(self, new: Data) -> Floats:
        """A column for each of `classes`."""
        if not self.labels:
            raise OptionError(
                f"The target {self.targets[0]!r} was taken as numbers, so there are no probabilities. "
                "For classes, give lw.knn or lw.mlp a target such as C(y)."
            )
        return self._predictor().array(new)

    def _tuning(self, what: str) -> list[str]:
        if np.isnan(self.held_out_error):
            return []
        measure = "Brier score" if self.labels else "mean squared error"
        return [f"Leave-one-out chose {what}, with a {measure} of {number(self.held_out_error, 4)}."]

    def _output(self, new: Data, options: PredictionOptions) -> "Output":
        if not self.labels:
            return super()._output(new, options)
        return class_output(new, self._predictor(), self.layout.design, self.labels, "probability", None, options.keep)

    def _opening(self, full: bool) -> list[str]:
        classes = f"Classes: {listing(self.labels, len(self.labels) if full else 8)}."
        return super()._opening(full) + [classes] * bool(self.labels)

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | ({"classes": self.classes} if self.labels else {})

    def save(self, path: StrPath) -> None:
        """Write one file for `lw.load`, with a warning if it holds the training rows."""
        super().save(path)
        if self.holds_rows:
            warn(
                f"{str(path)!r} holds the training rows, which this method predicts from. "
                "Share it as you would the data."
            )

    def _check(self) -> None:
        super()._check()
        labels = self.labels
        require(
            len(set(labels)) == len(labels) != 1 and self.layout.design.labelled == bool(labels), "its classes differ"
        )
        require(len(self.scaling.centre) > 0 and (self.classes is None) != bool(labels), "it has no terms")
