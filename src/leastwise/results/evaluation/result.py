"""What `fit.evaluate` returns."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from leastwise.design.design import Design
from leastwise.display.numbers import number
from leastwise.display.report import Grid, Report, Summarises
from leastwise.display.text import shortened
from leastwise.errors import listing
from leastwise.numerics.extended import Floats
from leastwise.results.evaluation.confusion import Confusion, Judged

if TYPE_CHECKING:
    import polars as pl

_MOST_CLASSES = 7  # in a printed confusion table
_MOST_ROWS = 24


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation(Summarises):
    """How a classifier did on some rows. What is undefined is NaN.

    With two classes, `precision`, `recall` and `auc` are the positive one's. With more, they are plain means over the
    classes that have rows, each against the rest.

    Example:
        >>> import leastwise as lw
        >>> judged = lw.linear_classifier([1, 2, 4, 5], [0, 0, 1, 1]).evaluate([0, 2, 6], [0, 1, 1])
        >>> judged.training, judged.recall, judged.confusion.tolist()
        (False, 0.5, [[1.0, 0.0], [1.0, 1.0]])
    """

    classes: tuple[str, ...]
    unseen: tuple[str, ...]  # classes that the rows have and the fit never saw
    confusion: Floats  # weights: a row for each true class, then each unseen one; a column for each predicted
    threshold: float | None
    training: bool | None  # None where other weights than the fit's leave it open
    n: int
    n_dropped: int
    weighted: bool
    log_loss: float | None  # in nats; None without probabilities
    aucs: Floats  # of each class
    auc_error: float  # zero, unless there were so many distinct scores that they were binned

    def __post_init__(self) -> None:
        self.confusion.flags.writeable = self.aucs.flags.writeable = False

    @staticmethod
    def of(
        judged: Judged, total: Confusion, read: Design, threshold: float | None, signature: tuple[int, Floats, Floats]
    ) -> "Evaluation":
        labels, fitted = judged.labels, judged.layout.design
        unseen = tuple(sorted(set(total.confusion) - set(labels)))
        confusion = np.array([total.confusion.get(label, np.zeros(len(labels))) for label in labels + unseen])
        rows, class_weights, mean_scores = signature
        weight = confusion.sum()
        training: bool | None = rows == total.rows and not unseen
        if training and not (
            np.allclose(confusion.sum(axis=1), class_weights, 1e-8, 0)
            and (np.abs(total.sums[0] - mean_scores * weight) <= 1e-7 * total.sums[1] + 1e-12 * weight).all()
        ):
            alike = (bool(read.weights), bool(read.counts)) == (bool(fitted.weights), bool(fitted.counts))
            training = False if alike else None
        aucs, errors = np.array([ranking.auc() for ranking in total.rankings]).T
        return Evaluation(
            labels,
            unseen,
            confusion,
            threshold,
            training,
            total.n,
            total.left_out,
            read.weights is not None,
            float(total.loss / weight) + 0.0 if judged.probabilistic else None,
            np.resize(aucs, len(labels)),
            float(errors.max()),
        )

    @property
    def rows(self) -> str:
        """Which rows these are: "training", "new" or "unknown"."""
        return "unknown" if self.training is None else "training" if self.training else "new"

    @property
    def accuracy(self) -> float:
        return min(float(self.confusion.trace() / self.confusion.sum()), 1.0)

    def _by_class(self) -> dict[str, Floats]:
        right, weights = self.confusion.diagonal(), self.confusion.sum(axis=1)[: len(self.classes)]
        with np.errstate(invalid="ignore"):
            precision, recall = right / self.confusion.sum(axis=0), right / weights
        return {"weight": weights, "precision": precision, "recall": recall, "auc": self.aucs}

    def _overall(self, name: str) -> float:
        columns = self._by_class()
        if len(self.classes) == 2:
            return float(columns[name][1])
        values = columns[name][columns["weight"] > 0]
        # A class that is never predicted must not raise the mean by dropping out of it.
        return float(values.mean() if name == "auc" else np.nansum(values) / (len(values) + len(self.unseen)))

    @property
    def precision(self) -> float:
        return self._overall("precision")

    @property
    def recall(self) -> float:
        return self._overall("recall")

    @property
    def auc(self) -> float:
        return self._overall("auc")

    def table(self) -> "pl.DataFrame":
        """A row for each class: its weight (its rows, if unweighted), precision, recall and AUC against the rest."""
        import polars as pl

        return pl.DataFrame({"class": self.classes, **self._by_class()})

    def to_dict(self) -> dict[str, Any]:
        """The result under its attributes' names."""
        names = "rows training n n_dropped weighted classes unseen threshold accuracy precision recall log_loss auc"
        return {name: getattr(self, name) for name in [*names.split(), "auc_error", "confusion"]}

    def summary(self, *, full: bool = False) -> Report:
        """What printing it shows. Unless `full`, it is cut to one screen."""
        paired = len(self.classes) == 2
        title = f"On {self.n:,} {'weighted ' * self.weighted}{f'{self.rows} ' * (self.training is not None)}rows"
        title += f"; {self.n_dropped:,} left out for a missing value or a new level" * bool(self.n_dropped)
        figures = {"accuracy": self.accuracy, "log loss": self.log_loss, "AUC" if paired else "mean AUC": self.auc}
        lines = [title, ", ".join(f"{name} {number(v, 4)}" for name, v in figures.items() if v is not None)]
        rates = f"precision {number(self.precision, 4)}, recall {number(self.recall, 4)}"
        if self.threshold is None:
            lines.append(f"Mean over the classes: {rates}")
        else:
            lines.append(f"For {self.classes[1]!r} at a threshold of {self.threshold:g}: {rates}")

        def weight(value: float) -> str:
            return number(value) if self.weighted else f"{value:,.0f}"

        def short(label: str, most: int) -> str:
            return label if full else shortened(label, most)

        parts: list[Grid | list[str]] = [lines]
        closing = []
        if full or len(self.confusion) <= _MOST_CLASSES:
            named = zip(self.classes + self.unseen, self.confusion, strict=True)
            header = ["true \\ predicted", *(short(label, 60 // len(self.classes)) for label in self.classes)]
            parts.append(Grid(header, [[short(label, 20), *map(weight, row)] for label, row in named]))
        else:
            closing.append("The whole tables are in .confusion and .table() (--full).")
        if not paired:
            rows = [
                [short(label, 30), weight(size), *(number(value, 4) for value in values)]
                for label, size, *values in zip(self.classes, *self._by_class().values(), strict=True)
            ]
            header = ["class", "weight" if self.weighted else "rows", "precision", "recall", "AUC"]
            parts.append(Grid(header, rows[: None if full else _MOST_ROWS]))
        if self.unseen:
            closing.append(f"The fit never saw {listing(self.unseen)}. Those rows count as errors.")
        if self.auc_error:
            closing.append(f"The scores were binned, so the AUC may be out by {self.auc_error:.1e}.")
        if self.training:
            closing.append("The fit has seen these rows, so expect less on new ones.")
        elif self.training is None:
            closing.append("These may be the training rows. Give the fit's own weights and counts to tell.")
        return Report([*parts, closing])
