"""The result of a generalised linear model with fixed effects."""

from dataclasses import dataclass

from leastwise.design.new_rows import for_rows
from leastwise.display.report import Grid
from leastwise.models.glm.result import GeneralisedLinear
from leastwise.models.least_squares.panel.effects import FixedEffects
from leastwise.models.least_squares.panel.effects_model import EffectsModel
from leastwise.results.prediction import Predictor


@dataclass(frozen=True, eq=False, repr=False)
class GeneralisedPanel(EffectsModel, GeneralisedLinear):
    """Its `fixed_effects()` are on the link's scale, and `n` leaves out the rows that were dropped."""

    absorbed_effects: FixedEffects
    n_uninformative: int  # rows that an infinite effect or coefficient would fit exactly, such as a level's zeros

    kind = "glm-panel"
    reported = "n_uninformative"

    @property
    def rank(self) -> int:
        """With the parameters that the fixed effects take."""
        return super().rank + self.df_absorbed

    def _scores(self) -> Predictor:
        return self._effects_predictor(for_rows(self.layout, False), self.absorbed_effects)

    def measures(self, equation: int) -> dict[str, str]:
        return self._effects_measures() | super().measures(equation)

    def _opening(self, full: bool) -> list[str]:
        title, rows, *rest = super()._opening(full)
        ends = "one outcome" if self.family == "binomial" else "zeros"
        dropped = f"; {self.n_uninformative:,} dropped from groups with only {ends}" * bool(self.n_uninformative)
        return [title, rows + dropped, *rest]

    def _body(self, level: float, full: bool) -> list[Grid | list[str]]:
        return super()._body(level, full) if self.terms else [self._fit_lines()]
