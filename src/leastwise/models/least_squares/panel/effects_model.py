"""What every model with fixed effects has, whatever its loss."""

from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from leastwise.design.blocks import Block
from leastwise.design.design import term_name
from leastwise.design.formula import Factor
from leastwise.design.layout import Layout
from leastwise.design.new_rows import knowing
from leastwise.errors import OptionError, listing
from leastwise.models.least_squares.panel.effects import FixedEffects
from leastwise.numerics.extended import Floats
from leastwise.results.inferential import Variances
from leastwise.results.prediction import Predictor
from leastwise.results.regression import Regression
from leastwise.solvers.rule import Rule
from leastwise.sources.spelling import MISSING_TEXT
from leastwise.store.archive import require

if TYPE_CHECKING:
    import polars as pl

_UNDETERMINED = (
    "The fit does not determine {:,} of the new rows: they join levels that none of its rows connect, or break a "
    "relation that made terms aliased. Their predictions rest on an arbitrary choice."
)


class EffectsModel(Regression):
    """A subclass has `absorbed_effects` as a field."""

    absorbed_effects: FixedEffects | None
    reported = "n_singletons n_levels"

    @property
    def n_singletons(self) -> int:
        """Rows left out because they were alone in a level, and so say nothing of the coefficients."""
        return self.absorbed_effects.n_singletons if self.absorbed_effects else 0

    @property
    def n_levels(self) -> dict[str, int]:
        """Of each fixed effect."""
        sizes = self.absorbed_effects.sizes if self.absorbed_effects else []
        return dict(zip(map(term_name, self.layout.design.formula.absorbed), sizes, strict=True))

    @property
    def df_absorbed(self) -> int:
        """The parameters that the fixed effects take."""
        return self.absorbed_effects.effects_rank if self.absorbed_effects else 0

    def fixed_effects(self) -> "pl.DataFrame":
        """A row for each level (and target): factor, level and estimate.

        A prediction is the sum of a row's effects and its terms. The first factor takes the place of the intercept,
        and the first level of each other one is zero.
        """
        if not self.absorbed_effects:
            raise OptionError("This fit has no fixed effects. Name them after '|', as in 'y ~ x | firm'.")
        return self.absorbed_effects.table(self.layout.design, self.targets, -self.rule.shift @ self.rule.matrix)

    def _variances(self) -> Variances:
        if self.absorbed_effects:
            raise OptionError(
                "Predictions with fixed effects have no intervals, because the effects have no standard errors. "
                "For intervals, write the factor as + C(g)."
            )
        return super()._variances()

    def _opening(self, full: bool) -> list[str]:
        title, rows, *rest = super()._opening(full)
        if not (effects := self.absorbed_effects):
            return [title, rows, *rest]
        if lone := self.n_singletons:
            rows += f"; {lone:,} singleton{'s' * (lone > 1)} dropped"
        line = "Fixed effects: " + ", ".join(
            f"{name} ({size:,} level{'s' * (size > 1)})" for name, size in self.n_levels.items()
        )
        if effects.connected > 1:
            names = " and ".join(list(self.n_levels)[f] for f in effects.largest_effects)
            line += f"; {names} form {effects.connected:,} disconnected groups"
        return [title, rows, *rest, line]

    def _aliased_lines(self) -> list[str]:
        reasons = self.absorbed_effects.explanations if self.absorbed_effects else [""] * len(self.terms)
        groups: dict[str, list[str]] = {}
        for i in np.flatnonzero(self.estimates.unknown):
            others = "other terms" + " and the fixed effects" * bool(self.absorbed_effects)
            groups.setdefault(f"the fixed effects of {reasons[i]}" if reasons[i] else others, []).append(self.terms[i])
        return [f"Not estimated, because aliased with {why}: {listing(names)}." for why, names in groups.items()]

    @cached_property
    def _written_levels(self) -> dict[Factor, list[str]]:
        """The effects' levels, where some could be mistaken: NA for a gap, or 01 for another level than 1."""
        indexes = self.absorbed_effects.indexes if self.absorbed_effects else ()
        return {
            factor: column.labels
            for term, index in zip(self.layout.design.formula.absorbed, indexes, strict=True)
            if any(text in MISSING_TEXT or text[:1].isdigit() for text in index.words())
            for factor, column in zip(term, index.columns(), strict=True)
        }

    def _effects_predictor(self, layout: Layout, effects: FixedEffects) -> Predictor:
        layout = knowing(layout, self._written_levels)
        evaluate, unseen = (
            partial(fitted_with_effects, layout, self.rule, effects),
            partial(effects.unseen, layout.design),
        )
        return Predictor(layout, evaluate, len(self.targets), doubt=_UNDETERMINED, unseen=unseen)

    def _effects_measures(self) -> dict[str, str]:
        return {f"{name} effects": f"{size:,}" for name, size in self.n_levels.items()}

    def _check(self) -> None:
        effects, terms = self.absorbed_effects, self.layout.design.formula.absorbed
        if self.terms:
            super()._check()
        require(
            [len(index.singles) for index in (effects.indexes if effects else ())] == [*map(len, terms)],
            "its effects differ",
        )
        if effects:
            groups, largest = effects.level_groups, effects.largest_effects.tolist()
            require(effects.level_values.shape[1] == len(self.targets) + 1 and all(effects.sizes), "its effects differ")
            require(len(effects.explanations) == len(self.terms), "its explanations differ")
            require(bool(((groups >= -1) & (groups < len(groups))).all()), "its groups are out of range")
            require(0 < len(largest) <= 2 and set(largest) <= set(range(len(terms))), "its largest effects are unknown")


def fitted_with_effects(layout: Layout, rule: Rule, effects: FixedEffects, block: Block) -> Floats:
    """With a last column for the probe."""
    matrix = np.column_stack([rule.matrix, np.zeros(layout.size) if rule.probe is None else rule.probe])
    values = effects.of_rows(layout.design, block)
    if layout.size:
        values += block.times(layout.block_shift(rule.shift), layout.for_block(matrix, block))
    if block.offset is not None:
        values[:, :-1] += block.offset[:, None]
    return values
