"""`Regression`: a linear model that has standard errors."""

from collections.abc import Hashable
from functools import partial
from typing import Any

import numpy as np

from leastwise.design.blocks import Block
from leastwise.design.design import term_name
from leastwise.design.layout import Layout
from leastwise.design.new_rows import for_rows
from leastwise.display.report import Grid
from leastwise.inference.estimates import Estimates
from leastwise.inference.nesting import added_columns
from leastwise.inference.term_names import Parameters
from leastwise.numerics.extended import Floats, Indices
from leastwise.results.effects.responses import LinearResponse
from leastwise.results.inferential import Inferential, Variances
from leastwise.results.model import LinearModel
from leastwise.results.summary import (
    MOST_TARGETS,
    aliased_lines,
    estimate_cells,
    estimate_header,
    more_lines,
    term_rows,
)
from leastwise.solvers.whitened import whitened


def linear_variances(layout: Layout, shift: Floats, estimates: Estimates, block: Block) -> Floats:
    """For a linear model, the gradient of a prediction is the row itself."""
    return estimates.variances(whitened(layout, shift, estimates.whitener, block))


class Regression(Inferential, LinearModel):
    """A linear model with standard errors, and one estimate for each of the layout's columns."""

    reported = "aliased"

    @property
    def terms(self) -> list[str]:
        return list(self.layout.names)

    @property
    def aliased(self) -> list[str]:
        """The terms that the others determine, and which therefore have no estimate."""
        return [self.layout.names[i] for i in np.flatnonzero(self.estimates.unknown)]

    def _parameters(self) -> Parameters:
        unknown, spans = self.estimates.unknown, self.layout.spans
        groups = {term_name(term): [i for i in span if not unknown[i]] for term, span in spans.items()}
        return Parameters(self.layout.names, groups, self.layout.design.schema)

    def _probe(self) -> Floats | None:
        if (probe := self.rule.probe) is None or not self.intercept:
            return probe
        return np.r_[probe[0] - self.rule.shift @ probe, probe[1:]]

    def _restriction(self, smaller: Any) -> tuple[Indices, Floats] | None:
        if (added := added_columns(smaller.layout, self.layout)) is None:
            return None
        unknown = self.estimates.unknown
        places = np.add.outer(np.arange(0, len(unknown), self.layout.size), added).ravel()  # in each class
        places = places[~unknown[places]]
        return places, np.zeros(len(places))

    def response(self, scale: str = "response") -> LinearResponse:
        layout, (heading, outputs) = for_rows(self.layout, False), self._equations()
        return LinearResponse(layout, self.estimates, heading, outputs, probe=self.rule.probe, rule=self.rule)

    def identities(self) -> dict[Hashable, str]:
        """a:b and b:a are the same. A raw and an orthogonal polynomial are not, though they are named alike."""
        return {(key, frozenset(name.split(":"))): name for key, name in zip(self.layout.keys, self.terms, strict=True)}

    def _variances(self) -> Variances:
        return partial(linear_variances, for_rows(self.layout, False), self.rule.shift, self.estimates)

    def _coefficients(self, equation: int, level: float, full: bool) -> Grid:
        names, unknown = self.layout.names, self.estimates.unknown
        values = np.array([column[:, equation] for column in self.estimates.columns(level).values()]).T

        def row(i: int) -> list[str]:
            return [names[i], "aliased", *[""] * 5] if unknown[i] else [names[i], *estimate_cells(*values[i])]

        header = estimate_header(self.targets[equation] if len(self.targets) > 1 else "term", self.estimates, level)
        return Grid(header, term_rows(self.layout, row, full), narrow=not full)

    def _body(self, level: float, full: bool) -> list[Grid | list[str]]:
        shown = range(len(self.targets))[: None if full else MOST_TARGETS]
        return [part for i in shown for part in (self._coefficients(i, level, full), self._statistics(i))]

    def _statistics(self, equation: int) -> list[str]:
        """The lines under a table of coefficients."""
        return []

    def _closing(self, full: bool) -> list[str]:
        hidden = 0 if full else len(self.targets) - MOST_TARGETS
        return [*super()._closing(full), *more_lines(hidden, "targets"), *self._aliased_lines()]

    def _aliased_lines(self) -> list[str]:
        return aliased_lines(self.aliased)
