"""`lw.curve_fit`: checks the arguments, and puts the result together."""

from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from leastwise.errors import DataError, LimitError, OptionError, choose, listing, warn
from leastwise.nonlinear.curves.costs import Huber, Squared
from leastwise.nonlinear.curves.minimising import minimise
from leastwise.nonlinear.curves.problem import Problem
from leastwise.nonlinear.curves.result import COSTS, Curve
from leastwise.nonlinear.curves.rows import bind_model, gather
from leastwise.nonlinear.curves.uncertainty import uncertainty
from leastwise.numerics.extended import Floats

MAX_PARAMETERS = 200


def curve_fit(
    data: Any,
    model: str | Sequence[str] | Callable[..., Any],
    start: Mapping[str, float] | Sequence[float] | None = None,
    *,
    target: Any = None,
    cost: str | Callable[..., Any] = "squared",
    delta: float | None = None,
    bounds: Mapping[str, tuple[float | None, float | None]] | None = None,
    weights: Any = None,
) -> Curve:
    """Find the parameters of any curve that minimise the average cost of its errors.

    Args:
        data: Any source of rows. Those with a missing value are dropped and counted.
        model: An equation, a list of equations that share parameters, or a function such as `f(x, a, b)`.
        start: Each parameter's first guess. The result's terms have this order.
        target: For a function, the columns or the array to fit. For an equation, an array to call `y`.
        cost: "squared", "absolute", "huber", or a function of the residuals or of `(y, prediction)`.
        delta: Where Huber's cost turns linear, in the target's units. By default, 1.345 robust standard deviations.
        bounds: A parameter's lowest and highest value, either of which may be None.
        weights: A column or an array that multiplies each row's cost: for squared error, one over its variance.

    Example:
        >>> import leastwise as lw
        >>> rows = {"x": [0, 1, 2, 3], "y": [8.1, 3.9, 2.1, 0.9]}
        >>> lw.curve_fit(rows, "y = a*exp(-b*x)", start={"a": 1, "b": 1}).coef.round(2).tolist()
        [8.08, 0.71]
    """
    theta = _start(start)
    chosen = cost if callable(cost) else choose("cost", cost, COSTS)
    if delta is not None and not (chosen == "huber" and isinstance(delta, Real) and 0 < delta < np.inf):
        raise OptionError(f"delta={delta!r} must be a positive number, and applies only to the huber cost.")
    source, design, curve = bind_model(data, model, start, target, weights)
    low, high = _bounds({} if bounds is None else bounds, curve.terms, theta)
    rows, dropped = gather(source, design)
    if rows.y.size < len(theta):
        raise DataError(f"{rows.y.shape[1]} complete row(s) cannot determine {len(theta)} parameters. Give more rows.")
    with np.errstate(all="ignore"):
        problem, point = minimise(Problem(curve, rows, Squared(), low, high), theta, chosen, delta)
        errors, total = uncertainty(problem, point), problem.total(point.theta)
    fit = Curve(
        model=problem.model,
        design=design,
        coef=point.theta,
        root=errors.root,
        sums=np.array([errors.rss, errors.tss, errors.sigma]),
        flags=np.array([point.undetermined, point.held]),
        cost=chosen if isinstance(chosen, str) else "own",
        deltas=problem.cost.delta.ravel() if isinstance(problem.cost, Huber) else np.empty(0),
        mean_cost=total / float(rows.y.shape[1] if rows.weights is None else rows.weights.sum()),
        n=rows.y.shape[1],
        dropped=dropped,
        notes=tuple(source.notes),
        inputs=source.paths,
    )
    if fit.undetermined:
        warn(
            f"The data cannot determine {listing(fit.undetermined)}: other values fit as well. "
            "Simplify the model, put a number in place of a parameter, or try another start."
        )
    return fit


def _start(start: Any) -> Floats:
    try:
        theta = np.array(list(start.values()) if isinstance(start, Mapping) else start, float)
    except (TypeError, ValueError):
        theta = np.empty(0)
    if theta.ndim != 1 or not len(theta) or not np.isfinite(theta).all():
        raise OptionError('start needs a finite number for each parameter, as in start={"a": 1, "b": 0.1}.')
    if len(theta) > MAX_PARAMETERS:
        raise LimitError(f"The model has {len(theta):,} parameters, past the limit of {MAX_PARAMETERS}. Use fewer.")
    return theta


def _bounds(bounds: Any, terms: Sequence[str], theta: Floats) -> tuple[Floats, Floats]:
    low, high = np.full(len(terms), -np.inf), np.full(len(terms), np.inf)
    usage = 'Give bounds as in {"b": (0, None)}.'
    if not isinstance(bounds, Mapping):
        raise OptionError(f"bounds maps a parameter's name to its limits. {usage}")
    for name, pair in bounds.items():
        if name not in terms:
            raise OptionError(f"There is a bound on {name!r}, which is not a parameter. Those are {listing(terms)}.")
        j = terms.index(name)
        try:
            least, most = pair
            low[j], high[j] = -np.inf if least is None else least, np.inf if most is None else most
        except (TypeError, ValueError):
            raise OptionError(f"The bounds of {name!r} are not a pair of numbers. {usage}") from None
        if not low[j] < high[j]:
            raise OptionError(f"The lower bound of {name!r} must be below the upper. To fix it, write in its value.")
        if not low[j] <= theta[j] <= high[j]:
            raise OptionError(f"{name!r} starts at {theta[j]:g}, outside [{low[j]:g}, {high[j]:g}]. Start inside.")
    return low, high
