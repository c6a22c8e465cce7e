"""`Rule`: the coefficients of a linear model, in the form that predicts without cancelling."""

from typing import Annotated, NamedTuple

import numpy as np

from leastwise.dataset.matrix_layout import MatrixLayout
from leastwise.design.layout import Layout
from leastwise.numerics.extended import Floats
from leastwise.solvers.least_squares import Solution
from leastwise.store.fields import Array


class Rule(NamedTuple):
    """Predictions are (columns - shift) @ matrix. Only dense columns are shifted, and only with an intercept."""

    shift: Annotated[Floats, Array("terms", finite=True)]
    matrix: Annotated[Floats, Array("terms", "outputs", finite=True)]
    probe: Annotated[Floats | None, Array("terms")] = None  # where terms are aliased: see `Solution.probe`

    @staticmethod
    def of(solution: Solution) -> "Rule":
        return Rule(solution.shift, solution.centred[0], solution.probe if solution.aliased.any() else None)

    @staticmethod
    def about(means: Floats, matrix: Floats, layout: Layout) -> "Rule":
        """From coefficients for columns that are all shifted. Those of a wide plain matrix do not stay so."""
        dense = np.zeros(len(means) + 1, bool)
        if not isinstance(layout, MatrixLayout):
            dense[layout.dense] = True
        shift, matrix = means * dense[:-1], matrix.copy()
        matrix[0] -= (means - shift) @ matrix
        return Rule(shift, matrix)

    def unshifted(self, intercept: bool) -> Floats:
        coef = self.matrix + 0.0
        coef[:1] -= self.shift @ self.matrix * intercept
        return coef
