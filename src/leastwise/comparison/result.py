"""The result of a comparison: its table, its verdict and its plot."""

import math
import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from leastwise.display.numbers import number
from leastwise.display.report import Grid, Report, Summarises
from leastwise.results.summary import brief

if TYPE_CHECKING:
    import polars as pl

    from leastwise.display.plots import Plot

_CLEAR = 2.5  # standard errors, since the best of several methods is picked
_WORTHWHILE = 0.01  # of the line's error
_MATERIAL = 0.05  # of the line's error: a gain that must be ruled out before the line is called enough
_ROUNDING = 1e-20  # of the target's variance


class Score(NamedTuple):
    method: str
    mse: float  # for classes, the Brier score: half the summed squared error of the probabilities
    std_error: float
    difference: float  # from the line's
    difference_std_error: float
    error_rate: float
    seconds: float  # for all folds
    trained_on: int


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Summarises):
    formula: str
    classifies: bool
    n: int
    n_dropped: int
    folding: str
    scores: tuple[Score, ...]  # the constant's, the line's, and the others'
    curve: tuple[tuple[str, int, float], ...]
    notes: tuple[str, ...]

    @property
    def loss(self) -> str:
        return "Brier score" if self.classifies else "mean squared error"

    def _winner(self) -> Score:
        constant, line, *others = self.scores
        least = max(_WORTHWHILE * line.mse, _ROUNDING * constant.mse)
        clear = [own for own in others if -own.difference > max(_CLEAR * own.difference_std_error, least)]
        # Beating a line that predicts nothing is not yet predicting.
        return min(
            (own for own in clear if own.mse < (1 - _WORTHWHILE) * constant.mse), key=lambda own: own.mse, default=line
        )

    def _unsettled_rival(self) -> Score | None:
        """The best method that is ahead of the line, and whose gain may be large for all that the data show."""
        constant, line, *others = self.scores
        if line.mse <= _ROUNDING * constant.mse:
            return None
        rivals = [
            score
            for score in others
            if -score.difference > _WORTHWHILE * line.mse
            and 2 * score.difference_std_error - score.difference > _MATERIAL * line.mse
        ]
        return min(rivals, key=lambda score: score.mse, default=None)

    @property
    def best(self) -> str:
        """The method with the least error among those that clearly beat the line, or else the line."""
        return self._winner().method

    @property
    def verdict(self) -> str:
        constant, line, winner = *self.scores[:2], self._winner()
        name = "logistic regression" if self.classifies else "the line"
        if winner is not line:
            gain, doubt = (100 * abs(value) / line.mse for value in (winner.difference, winner.difference_std_error))
            beats = "beat" if winner.method.endswith("s") else "beats"
            margin = f"a held-out {self.loss} {gain:.3g}% lower (standard error {doubt:.2g}%)"
            return f"{winner.method.capitalize()} {beats} {name}, with {margin}."
        if -constant.difference > max(_CLEAR * constant.difference_std_error, _WORTHWHILE * line.mse):
            return f"On held-out rows {name} does worse than the {constant.method}, and nothing does clearly better."
        if constant.difference < 2 * constant.difference_std_error:
            return f"Nothing clearly beats {name}, which itself does not clearly beat the {constant.method}."
        if rival := self._unsettled_rival():
            gain, doubt = (100 * value / line.mse for value in (-rival.difference, rival.difference_std_error))
            found = f"{gain:.2g}% lower (standard error {doubt:.2g}%)"
            return (
                f"The comparison is inconclusive: with {rival.method}, the held-out {self.loss} is {found}. "
                f"That neither clearly beats {name} nor rules out a real gain. More rows would settle it."
            )
        return f"Nothing clearly beats {name}: on these data, a linear model is enough."

    def table(self) -> "pl.DataFrame":
        """A row for each method: its held-out error, the difference from the line's, standard errors, and time."""
        import polars as pl

        frame = pl.DataFrame([score._asdict() for score in self.scores])
        return frame if self.classifies else frame.drop("error_rate")

    @property
    def learning_curve(self) -> "pl.DataFrame":
        """method, rows and mse; empty unless it was asked for."""
        import polars as pl

        return pl.DataFrame(list(self.curve), {"method": str, "rows": int, "mse": float}, orient="row")

    def to_dict(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in ("formula", "n", "n_dropped", "loss", "best", "verdict", "notes")}
        return own | {"table": self.table().to_dicts(), "learning_curve": self.learning_curve.to_dicts()}

    def summary(self, *, full: bool = False) -> Report:
        def row(own: Score) -> list[str]:
            against = (
                ["", ""] if own is self.scores[1] else [number(own.difference, 4), number(own.difference_std_error, 2)]
            )
            rate = [f"{own.error_rate:.1%}"] * self.classifies
            return [own.method, number(own.mse, 5), *against, *rate, f"{own.seconds:.2f}"]

        dropped = f" ({self.n_dropped:,} dropped for missing values)" * bool(self.n_dropped)
        opening = brief([f"Comparison: {self.formula}", f"{self.n:,} rows{dropped}; {self.folding}"], full)
        header = [
            "method",
            self.loss,
            f"less {self.scores[1].method}",
            "std error",
            *["wrong"] * self.classifies,
            "seconds",
        ]
        return Report([opening, Grid(header, list(map(row, self.scores))), [self.verdict], self.notes])

    def plot(self, path: str | os.PathLike[str] | None = None) -> "Plot":
        """The errors, and the learning curve if there is one, as a figure that is also written to `path` if given."""
        from leastwise.display.plots import BLUE, GREY, ORANGE, describe, panels

        figure, axes = panels(1 + bool(self.curve), size=(6.0, 4.0))
        scores, line = [own for own in self.scores if not math.isnan(own.mse)], self.scores[1]
        colours = [ORANGE if own is line else BLUE if own.method == self.best else GREY for own in scores]
        reach = [2 * own.difference_std_error for own in scores]
        axes[0].barh([own.method for own in scores], [own.mse for own in scores], 0.6, color=colours, xerr=reach)
        axes[0].axvline(line.mse, color=ORANGE, linestyle="--", linewidth=1)
        axes[0].set_xlim(0, min(axes[0].get_xlim()[1], 2.5 * line.mse or 1))
        for index, own in enumerate(scores):
            if own.mse > 2.5 * line.mse:
                axes[0].text(
                    0.99,
                    index,
                    f"{own.mse:.3g} →",
                    transform=axes[0].get_yaxis_transform(),
                    color="white",
                    ha="right",
                    va="center",
                )
        axes[0].invert_yaxis()
        axes[0].locator_params("x", nbins=5)
        describe(
            axes[0], "Held-out error. A whisker that ends left of the dashes is better than linear.", self.loss, ""
        )
        if self.curve:
            for own in scores:
                points = [point[1:] for point in self.curve if point[0] == own.method]
                axes[1].loglog(*zip(*points, strict=True), ".-", label=own.method, linewidth=3 if own is line else 1.2)
            axes[1].set_ylim(top=min(axes[1].get_ylim()[1], 5 * scores[0].mse))
            sizes = sorted({size for _, size, _ in self.curve})
            axes[1].set_xticks(sizes, [f"{size:,}" for size in sizes])
            axes[1].set_xticks([], minor=True)
            axes[1].legend(fontsize=8, frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
            describe(axes[1], "Error against the amount of data", "training rows", self.loss)
        return figure.saved(path)
