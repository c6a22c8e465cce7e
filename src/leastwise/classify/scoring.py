"""The result of `lw.linear_classifier`."""

import os
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np

from leastwise.classify.model import Classifier, read_classifier
from leastwise.data.blocks import Block
from leastwise.data.layout import Layout
from leastwise.data.new_rows import for_rows
from leastwise.display.numbers import number
from leastwise.display.report import Grid, Report
from leastwise.display.text import shortened
from leastwise.errors import listing
from leastwise.linear.penalised.result import penalty_note
from leastwise.linear.prediction import Finish, squeezed
from leastwise.linear.summary import brief, design_notes, heading, term_rows
from leastwise.numerics.extended import Floats, Indices
from leastwise.numerics.packing import Columns
from leastwise.numerics.product import product
from leastwise.store.archive import Archive, checked, texts

KIND = "linear-classifier"

_WIDEST_TIE = 1e-6  # scores are on the scale of the labels, so a larger gap is never taken for rounding
_MOST_CLASSES = 5


@dataclass(frozen=True, eq=False, repr=False)
class LinearClassifier(Classifier):
    """A least-squares classifier. With two classes `coef` is a vector; with more it has a column for every class.

    Example:
        >>> import leastwise as lw
        >>> fit = lw.linear_classifier([1, 2, 4, 5], [0, 0, 1, 1])
        >>> fit.decision_function([3, 4]).round(6).tolist()
        [0.0, 0.6]
    """

    alpha: float
    standardize: bool
    tuning: str  # how alpha was chosen, if it was not given
    unused: Indices  # the aliased terms
    slack: Floats  # what rounding may add to a score, for each unit of each shifted column

    probabilistic: ClassVar[bool] = False

    @property
    def aliased(self) -> list[str]:
        return [self.layout.names[i] for i in self.unused]

    @property
    def coef(self) -> Any:
        """NaN where aliased."""
        coef = self.rule.unshifted(self.intercept)
        coef[self.unused] = np.nan
        return squeezed(coef)

    def finisher(self) -> Finish:
        return partial(_settled, for_rows(self.layout, False), self.rule.shift, self.slack)

    def decision_function(self, new: Any) -> Floats:
        """The fitted ±1 label of each row or, with more than two classes, its fitted indicator of each."""
        scores = self._strengths(new)
        return scores[:, 1].copy() if len(self.labels) == 2 else scores

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {name: getattr(self, name) for name in ("aliased", "alpha", "standardize")}

    def summary(self, *, full: bool = False) -> Report:
        """What printing the fit shows. Unless `full`, it is cut to one screen."""
        layout, labels = self.layout, self.labels
        coef = self.coef.reshape(len(layout.names), -1)[:, : None if full else _MOST_CLASSES]

        def row(i: int) -> list[str]:
            return [layout.names[i], *("aliased" if np.isnan(value) else number(value) for value in coef[i])]

        if len(labels) == 2:
            header = ["estimate"]
            closing = [f"{labels[1]!r} is +1 and {labels[0]!r} is -1. A score of 0 or more predicts {labels[1]!r}."]
        else:
            header = [label if full else shortened(label, 12) for label in labels[: coef.shape[1]]]
            closing = ["Each class is fitted as 1 against 0 for the rest. The largest score is the prediction."]
            if hidden := len(labels) - len(header):
                closing.append(f"{hidden:,} more classes are in fit.table() (--full).")
        if layout.design.penalised:
            how = f"by {self.tuning}" if self.tuning else "as given"
            closing.append(f"Ridge with alpha {number(self.alpha, 4)}, {how}.")
            closing.append(penalty_note(self.standardize, False, True))
        if self.aliased:
            closing.append(f"Not estimated, because aliased with other terms: {listing(self.aliased)}.")
        return Report(
            [
                brief(heading("Least-squares classifier", layout, self.n, self.dropped), full),
                Grid(["term", *header], term_rows(layout, row, full), narrow=not full),
                [*brief([*closing, *design_notes(layout)], full), *self.notes],
            ]
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit to one file, at exactly this path. `lw.load` reads it."""
        header = {name: getattr(self, name) for name in ("alpha", "standardize", "tuning")}
        self._write(path, KIND, header, {"unused": self.unused, "slack": self.slack})


def read_linear_classifier(saved: Archive) -> LinearClassifier:
    header, classes = saved.header, len(texts(saved.header["classes"]))
    shared = read_classifier(saved, 1 if classes == 2 else classes)
    terms = len(shared["rule"].shift)
    return LinearClassifier(
        **shared,
        alpha=checked(header["alpha"], float),
        standardize=checked(header["standardize"], bool),
        tuning=checked(header["tuning"], str),
        unused=saved.indices("unused", terms),
        slack=saved.array("slack", terms),
    )


def _settled(layout: Layout, shift: Floats, slack: Floats, block: Block, sums: Floats) -> Floats:
    """A score for each class, in which ties that rounding broke are ties again."""
    paired = sums.shape[1] == 1
    goal = np.zeros_like(sums) if paired else sums.max(axis=1, keepdims=True)
    gaps = np.abs(sums - goal)
    rows = np.unique(np.flatnonzero((gaps > 0) & (gaps < _WIDEST_TIE)) // sums.shape[1])
    if len(rows):
        near = block.take(rows)
        dense = np.column_stack([np.empty((len(rows), 0)), *near.dense.panels]) - layout.block_shift(shift)[1:]
        sparse = near.sparse and near.sparse._replace(values=np.abs(near.sparse.values))
        sizes = Columns([np.abs(dense)] if dense.size else [], len(rows))
        blur = product(sizes, sparse, np.zeros(sizes.width), layout.for_block(slack[:, None], near))
        sums = sums.copy()
        sums[rows] = np.where(gaps[rows] <= np.minimum(blur, _WIDEST_TIE), goal[rows], sums[rows])
    return np.column_stack([0.0 - sums, sums]) if paired else sums
