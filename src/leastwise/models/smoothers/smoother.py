"""`Smoother`: a model that works on standardised features, and gives a mean or each class's probability."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from leastwise.design.blocks import Block
from leastwise.design.classes import class_values
from leastwise.design.layout import Layout
from leastwise.design.new_rows import for_rows
from leastwise.display.numbers import number
from leastwise.errors import OptionError, listing, warn
from leastwise.models.smoothers.features import Scaling
from leastwise.numerics.extended import Floats
from leastwise.results.classifier import class_output, classes_at, decide
from leastwise.results.model import Model, PredictionOptions
from leastwise.results.prediction import Predictor, squeezed
from leastwise.sources.inputs import Data
from leastwise.store.archive import require
from leastwise.store.atomic import StrPath
from leastwise.store.fields import Named

if TYPE_CHECKING:
    from leastwise.results.output import Output


@dataclass(frozen=True, eq=False, repr=False)
class Smoother(Model):
    labels: Annotated[tuple[str, ...], Named("classes")]  # none if the target holds numbers
    scaling: Scaling
    held_out_error: float  # that of the chosen setting; NaN if there was nothing to choose

    reported: ClassVar[tuple[str, ...]] = ("held_out_error",)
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
