"""HC0 to HC3: errors that allow each row its own variance."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from leastwise.design.blocks import Block
from leastwise.inference.sandwich import Errors, Sandwich, Scores, Scoring, sharpened
from leastwise.solvers.whitened import Summaries, assembled

FULL_LEVERAGE = 1 - 1e-9  # past this, a row or a cluster determines an estimate by itself


@dataclass(frozen=True)
class HC(Errors):
    """HC1 scales by n over the degrees of freedom. HC2 and HC3 divide by one less the leverage, or its square."""

    number: int

    @property
    def kind(self) -> str:
        return f"HC{self.number}"

    @property
    def needs_leverage(self) -> bool:  # type: ignore[override]
        return self.number > 1

    def sandwich(self, scoring: Scoring) -> Sandwich:
        return sharpened(self._summed, scoring)

    def _summed(self, scoring: Scoring) -> Sandwich:
        scale = scoring.n / scoring.freedom if self.number == 1 else 1.0
        blind, *grams = scoring.reduce(partial(self._summarise, scale), 0)
        return Sandwich.of([assembled(gram) for gram in grams], self, self.kind, scoring.freedom, blind)

    def _summarise(self, scale: float, block: Block, scores: Scores) -> Summaries:
        (rows, residuals, leverage, _), blind = scores, []
        if self.needs_leverage:
            leverage = rows.squares() if leverage is None else leverage
            left = 1 - leverage
            if (full := leverage > FULL_LEVERAGE).any():
                blind, left[full] = [rows.take(full).whole()], 1.0
            residuals = residuals / (left if self.number == 3 else np.sqrt(left))
        residuals = residuals if block.counts is None else residuals * np.sqrt(block.counts)
        return Summaries([blind, *(rows.scaled(by).gram(scale) for by in residuals)])
