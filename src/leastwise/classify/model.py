"""What all classifiers share."""

import os
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from leastwise.classify.judging.evaluation import Evaluation
from leastwise.classify.judging.tally import Judged, tally
from leastwise.classify.labels import class_values
from leastwise.data.table import Kind
from leastwise.errors import OptionError
from leastwise.linear.model import LinearModel, read_model
from leastwise.linear.prediction import Finish
from leastwise.numerics.extended import Floats, Indices
from leastwise.store.archive import Archive, checked, require, texts

if TYPE_CHECKING:
    import polars as pl

    from leastwise.data.outputs import Output
    from leastwise.display.plots import Plot


class Signature(NamedTuple):
    """Enough of the training rows to recognise them."""

    rows: int  # used, without counts
    class_weights: Floats  # each class's total of weights times counts
    mean_scores: Floats  # the weighted mean of each of the rule's sums


@dataclass(frozen=True, eq=False, repr=False)
class Classifier(LinearModel):
    labels: tuple[str, ...]
    signature: Signature

    probabilistic: ClassVar[bool]  # whether its strengths are probabilities

    @property
    def classes(self) -> NDArray[Any]:
        """In order. Of two, the second is the positive one."""
        return class_values(self.layout.design, self.labels)

    @abstractmethod
    def finisher(self) -> Finish:
        """Makes of a block's weighted sums a strength for each class. It pickles, and holds no more than it needs."""

    def _strengths(self, new: Any) -> Floats:
        return self._scores(new, self.finisher(), len(self.labels))

    def predict(self, new: Any, threshold: float | None = None) -> NDArray[Any]:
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

    def predictions(self, new: Any, *, threshold: float | None = None, keep: Sequence[str] = ()) -> "Output":
        """Frames of the class and each class's probability or score, to iterate over or `write(path)`."""
        cutoff, values = self.cutoff(threshold), [*self.classes.tolist(), None]
        word = "probability" if self.probabilistic else "score"
        target = self.layout.design.formula.targets[0]
        schema = {f"predicted_{target.column or target.name}": type(values[0])}

        def columns(strengths: Floats) -> list[Any]:
            import polars as pl

            return [pl.Series(values).gather(decide(strengths, cutoff)), *strengths.T]

        return self._output(
            new, schema | {f"{word}_{label}": float for label in self.labels}, columns, keep, self.finisher()
        )

    def _judged(self, cutoff: float | None) -> Judged:
        chooser = partial(decide, cutoff=cutoff)
        return Judged(self.layout, self.rule, self.finisher(), chooser, self.labels, self.probabilistic)

    def evaluate(
        self, data: Any, target: Any = None, threshold: float | None = None, *, weights: Any = None, counts: Any = None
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
        data: Any,
        path: str | os.PathLike[str] | None = None,
        target: Any = None,
        *,
        weights: Any = None,
        counts: Any = None,
    ) -> "Plot":
        """ROC, calibration and, for two numeric columns, the decision boundary, as a matplotlib figure.

        It is also written to `path`, if that is given. The other arguments are those of `evaluate`.
        """
        from leastwise.classify.judging.plot import draw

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

    def _coef_labels(self) -> list[str]:
        """The class that each column of `coef` is for."""
        return list(self.labels[-self.rule.matrix.shape[1] :])

    def _table(self, columns: dict[str, Floats]) -> "pl.DataFrame":
        import polars as pl

        own = self._coef_labels()
        labels = {"class": [label for label in own for _ in self.layout.names]} if len(own) > 1 else {}
        return pl.DataFrame({**labels, "term": self.terms * len(own), **{k: v.T.ravel() for k, v in columns.items()}})

    def table(self) -> "pl.DataFrame":
        """A row for each term (and class), with its estimate."""
        return self._table({"estimate": self.coef})

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"classes": self.classes}

    def _write(self, path: str | os.PathLike[str], kind: str, header: dict[str, Any], arrays: dict[str, Any]) -> None:
        rows, class_weights, mean_scores = self.signature
        own = {"class_weights": class_weights, "mean_scores": mean_scores}
        super()._write(path, kind, header | {"classes": self.labels, "rows": rows}, arrays | own)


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


def read_classifier(saved: Archive, outputs: int) -> dict[str, Any]:
    """The fields of a `Classifier`."""
    shared, labels = read_model(saved, outputs), texts(saved.header["classes"])
    require(len(set(labels)) == len(labels) > 1 and shared["shape"].design.labelled, "its classes are incomplete")
    class_values(shared["shape"].design, labels)
    sums = saved.array("class_weights", len(labels)), saved.array("mean_scores", outputs)
    return shared | {"labels": labels, "signature": Signature(checked(saved.header["rows"], int), *sums)}
