"""`lw.descend`: least squares by gradient descent."""

from typing import Any

import numpy as np

from leastwise.data.binding import bind, require_numeric_targets
from leastwise.data.learning import learn
from leastwise.linear.descent.bowl import Bowl
from leastwise.linear.descent.result import Descent, modelled
from leastwise.linear.descent.run import CLOSE, Plan, run, within
from leastwise.linear.estimate import estimate
from leastwise.linear.losses import target_mean, warn_of_loss


def descend(
    data: Any,
    target: Any = None,
    batch_size: int | str | None = 1,
    *,
    step: float | None = None,
    epochs: int | None = None,
    standardize: bool = True,
    intercept: bool = True,
    weights: Any = None,
    missing: str = "drop",
) -> Descent:
    """Fit a linear model by gradient descent on its squared error, taking the rows in their order.

    Args:
        data, target, intercept, weights, missing: As for `lw.fit`. A stream or `Moments` needs batch_size="all".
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
    source, design = bind(data, target, intercept=intercept, weights=weights, missing=missing, second_pass=again)
    require_numeric_targets(source, design)
    layout, scatter, dropped, solution = estimate(source, learn(source, design))
    if dropped.rows:
        warn_of_loss(design, dropped, scatter.n, target_mean(design, scatter))
    bowl = Bowl.of(scatter, layout, solution, standardize)
    point, curve = run(source, layout, bowl, np.zeros_like(bowl.bottom), plan, scatter.rows, not dropped.rows)
    return Descent(
        shape=layout,
        rule=bowl.rule(point),
        n=scatter.n,
        dropped=dropped,
        notes=tuple(source.notes),
        inputs=tuple(path.absolute() for path in source.paths),
        plan=plan,
        standardize=bool(standardize),
        converged=bool((bowl.excess(point) <= within(bowl, CLOSE)).all()),
        aliased=tuple(layout.names[i] for i in np.flatnonzero(solution.aliased)),
        curve=curve,
        scatter=modelled(scatter, layout),
    )
