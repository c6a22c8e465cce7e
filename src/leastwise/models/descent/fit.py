"""`lw.descend`: least squares by gradient descent."""

from typing import Unpack

import numpy as np

from leastwise.dataset.prepare import LinearOptions, prepare
from leastwise.models.descent.epochs import CLOSE, Plan, run, within
from leastwise.models.descent.quadratic_cost import QuadraticCost
from leastwise.models.descent.result import Descent, modelled
from leastwise.solvers.refinement import least_squares
from leastwise.sources.inputs import Data, Values


def descend(
    data: Data,
    target: Values = None,
    batch_size: int | str | None = 1,
    *,
    step: float | None = None,
    epochs: int | None = None,
    standardize: bool = True,
    **options: Unpack[LinearOptions],
) -> Descent:
    """Fit a linear model by gradient descent on its squared error, taking the rows in their order.

    Args:
        data, target, options: As for `lw.fit`. A stream or `Moments` needs batch_size="all".
        batch_size: The rows behind each step: 1 (LMS), any other number, or "all".
        step: A constant step. By default it starts at a safe size, and is halved when noise stops the progress.
        epochs: The passes over the rows. By default, as many as it takes to converge.
        standardize: Whether to descend on standardised columns. Coefficients are in the data's units either way.

    Example:
        >>> import leastwise as lw
        >>> lw.descend([1, 2, 3, 4], [3, 5, 6, 10], batch_size="all").coef.round(6).tolist()
        [0.5, 2.2]
    """
    plan = Plan.of(batch_size, step, epochs)
    again = f'batch_size={plan.batch}, unlike batch_size="all",' if plan.batch else ""
    rows = prepare(data, target, **options, second_pass=again)
    solution, scatter, layout = least_squares(rows), rows.scatter(), rows.layout
    surface = QuadraticCost.of(scatter, layout, solution, standardize)
    point, curve = run(rows, layout, surface, np.zeros_like(surface.bottom), plan)
    return Descent(
        layout=layout,
        training=rows.training,
        rule=surface.rule(point),
        plan=plan,
        standardize=bool(standardize),
        converged=bool((surface.excess(point) <= within(surface, CLOSE)).all()),
        aliased=tuple(layout.names[i] for i in np.flatnonzero(solution.aliased)),
        curve=curve,
        moments=(layout, modelled(scatter, layout)),
    )
