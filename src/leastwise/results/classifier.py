"""What all classifiers share."""

import os
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from leastwise.design.classes import class_values
from leastwise.design.design import Design
from leastwise.design.new_rows import matched
from leastwise.errors import OptionError
from leastwise.numerics.extended import Floats, Indices
from leastwise.results.evaluation.confusion import Judged, tally
from leastwise.results.evaluation.result import Evaluation
from leastwise.results.model import LinearModel, PredictionOptions
from leastwise.results.prediction import Finish, Predictor
from leastwise.solvers.rule import Rule
from leastwise.sources.inputs import Data, Values
from leastwise.sources.table import Kind, Table
from leastwise.store.archive import require
from leastwise.store.fields import Array, Named

if TYPE_CHECKING:
    from leastwise.display.plots import Plot
    from leastwise.results.output import Output


class Signature(NamedTuple):
    """Enough of the training rows to recognise them."""

    rows: int  # used, without counts
    class_weights: Annotated[Floats, Array("classes")]  # each class's total of weights times counts
    mean_scores: Annotated[Floats, Array("outputs")]  # the weighted mean of each of the rule's sums


@dataclass(frozen=True, eq=False, repr=False)
class Classifier(LinearModel):
    """A model of each class's strength: its probability, or a score."""

    rule: Rule
    labels: Annotated[tuple[str, ...], Named("classes")]
    signature: Signature

    probabilistic: ClassVar[bool]  # whether its strengths are probabilities
    reported = "classes"
    prediction_options: ClassVar[tuple[str, ...]] = ("threshold",)

    @property
    def classes(self) -> NDArray[Any]:
        """In order. Of two, the second is the positive one."""
        return class_values(self.layout.design, self.labels)

    @abstractmethod
    def finisher(self) -> Finish:
        """Makes of a block's weighted sums a strength for each class. It pickles, and holds no more than it needs."""

    def _predictor(self) -> Predictor:
        return super()._predictor()._replace(finish=self.finisher(), width=len(self.labels))

    def _strengths(self, new: Data) -> Floats:
        return self._predictor().array(new)

    def predict(self, new: Data, threshold: float | None = None) -> NDArray[Any]:
        """The class of each new row; None, or NaN among numbers, where it has a gap or a new level.

        With two classes, the positive one is chosen from a strength of `threshold` on.
        """
        return classes_at(decide(self._strengths(new), self.cutoff(threshold)), self.classes)

    def cutoff(self, threshold: float | None) -> float | None:
        """The threshold, or its default: a probability of one half, or a score of zero. None for more classes."""
        if len(self.labels) > 2:
            if threshold is not None:
                raise OptionError("A threshold is for two classes. With more, the strongest is chosen.")
            return None
        if threshold is None:
            return 0.5 if self.probabilistic else 0.0
        low, high = (0, 1) if self.probabilistic else (-np.inf, np.inf)
        if not (isinstance(threshold, int | float | np.number) and low <= threshold <= high):
            raise OptionError(f"threshold={threshold!r} must be a number{' from 0 to 1' * self.probabilistic}.")
        return float(threshold)

    def _output(self, new: Data, options: PredictionOptions) -> "Output":
        word = "probability" if self.probabilistic else "score"
        return class_output(
            new, self._predictor(), self.layout.design, self.labels, word, self.cutoff(options.threshold), options.keep
        )

    def _judged(self, cutoff: float | None) -> Judged:
        chooser = partial(decide, cutoff=cutoff)
        return Judged(self.layout, self.rule, self.finisher(), chooser, self.labels, self.probabilistic)

    def evaluate(
        self,
        data: Data,
        target: Values = None,
        threshold: float | None = None,
        *,
        weights: Values = None,
        counts: Values = None,
    ) -> Evaluation:
        """Accuracy, precision, recall, the confusion table, log loss and AUC on these rows, in one pass.

        `target` holds the true classes, if the data does not. The fit's columns of weights and counts apply if the
        data has them; `weights` and `counts` give others, as arrays or names.

        Example:
            >>> import leastwise as lw
            >>> fit = lw.linear_classifier("examples/penguins.csv", "sex ~ body_mass_g + bill_depth_mm")
            >>> judged = fit.evaluate("examples/penguins.csv")
            >>> judged.rows, round(judged.auc, 2)
            ('training', 0.96)
        """
        judged = self._judged(cutoff := self.cutoff(threshold))
        return Evaluation.of(judged, *tally(judged, data, target, weights, counts), cutoff, self.signature)

    def plot(
        self,
        data: Data,
        path: str | os.PathLike[str] | None = None,
        target: Values = None,
        *,
        weights: Values = None,
        counts: Values = None,
    ) -> "Plot":
        """ROC, calibration and, for two numeric columns, the decision boundary, as a matplotlib figure.

        It is also written to `path`, if that is given. The other arguments are those of `evaluate`.
        """
        from leastwise.results.evaluation.plot import draw

        if not isinstance(path, str | os.PathLike | None):
            raise OptionError("The second argument of plot is a file to write. Give the classes as target=.")
        design, cutoff = self.layout.design, self.cutoff(None)
        features = tuple(dict.fromkeys(name for factor in design.factors for name in factor.columns))
        plane = len(features) == 2 and all(design.schema[name].kind is Kind.NUMBER for name in features)
        plane = plane and not any(factor.declared for factor in design.factors)
        judged = self._judged(cutoff)._replace(drawn=True, features=features if plane else ())
        total, read = tally(judged, data, target, weights, counts)
        result = Evaluation.of(judged, total, read, cutoff, self.signature)
        return draw(judged, total, result, self._strengths).saved(path)

    def _equations(self) -> tuple[str, Sequence[str]]:
        return "class", self.labels[-self.rule.matrix.shape[1] :]

    def _check(self) -> None:
        super()._check()
        count = len(self.signature.class_weights)
        require(len(set(self.labels)) == len(self.labels) == count > 1, "its classes are incomplete")
        require(self.layout.design.labelled and len(self.classes) == count, "its target holds no classes")


def classes_at(codes: Indices, classes: NDArray[Any]) -> NDArray[Any]:
    """A code of -1 gives None, or NaN among numbers."""
    if (codes < 0).any():
        classes = np.append(classes, np.nan) if classes.dtype.kind in "if" else np.array([*classes.tolist(), None])
    return classes[codes]


def decide(strengths: Floats, cutoff: float | None) -> Indices:
    """Each row's class, or -1."""
    codes = strengths.argmax(axis=1) if cutoff is None else (strengths[:, 1] >= cutoff).astype(np.int64)
    codes[np.isnan(strengths[:, -1])] = -1
    return codes


def class_output(
    new: Data,
    predictor: Predictor,
    design: Design,
    labels: Sequence[str],
    word: str,
    cutoff: float | None,
    keep: Sequence[str],
) -> "Output":
    """Frames of each row's class, and then of each class's strength, which `word` names."""
    import polars as pl

    from leastwise.results.output import Output

    values, target = [*class_values(design, labels).tolist(), None], design.formula.targets[0]
    schema = {f"predicted_{target.column or target.name}": type(values[0])} | {
        f"{word}_{label}": float for label in labels
    }

    def columns(_: Table, strengths: Floats) -> list[Any]:
        return [pl.Series(values).gather(decide(strengths[:, : len(labels)], cutoff)), *strengths.T]

    return Output(matched(new, predictor.layout.design), predictor, schema, columns, keep=keep)
