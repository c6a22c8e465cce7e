"""`Fit`: the result of least squares, with its plots."""

import os
from typing import TYPE_CHECKING, Any

from leastwise.models.least_squares.result import LeastSquares
from leastwise.sources.inputs import Data, Values

if TYPE_CHECKING:
    from leastwise.display.plots import Plot


class Fit(LeastSquares):
    """A least-squares fit. It is immutable and holds no rows.

    Example:
        >>> import leastwise as lw
        >>> round(lw.fit([1, 2, 3, 4], [3, 5, 6, 10]).r2, 3)
        0.931
    """

    def plot(
        self, data: Data, path: str | os.PathLike[str] | None = None, target: Values = None, **again: Any
    ) -> "Plot":
        """Draw the coefficients, residuals, Q-Q, leverage, and the estimate as rows are removed.

        Args:
            data: The fit's rows. Pass `target`, `weights`, `counts` and `cluster` again where they were arrays.
            path: A PNG, SVG or PDF file to write the matplotlib figure to.

        Example:
            >>> import leastwise as lw
            >>> data = {"x": [1, 2, 3, 4, 5], "y": [3, 5, 6, 10, 11]}
            >>> len(lw.fit(data, "y ~ x").plot(data).axes)
            5
        """
        from leastwise.models.least_squares.diagnostics.diagnosis import Diagnosis
        from leastwise.models.least_squares.diagnostics.fitted_rows import FittedRows
        from leastwise.models.least_squares.diagnostics.plots import figure

        diagnosis = Diagnosis.of(FittedRows.of(self, data, {"target": target, **again}))  # type: ignore[typeddict-item]
        return figure(diagnosis).saved(path, diagnosis.inputs)
