"""`lw.curve_fit`: checks the arguments, and puts the result together."""

from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Any, Unpack

import numpy as np

from leastwise.dataset.prepare import Arguments
from leastwise.errors import DataError, LimitError, OptionError, choose, listing, warn
from leastwise.inference.kinds import ErrorOptions, choose_errors
from leastwise.inference.sandwich import Classical
from leastwise.models.curves.costs import Huber, Squared
from leastwise.models.curves.minimum import minimise
from leastwise.models.curves.problem import CurveProblem
from leastwise.models.curves.result import COSTS, Curve
from leastwise.models.curves.rows import CurveRows, bind_curve, gather_curve
from leastwise.models.curves.uncertainty import uncertainty
from leastwise.numerics.extended import Floats
from leastwise.sources.inputs import Data, Values

MAX_PARAMETERS = 200


def curve_fit(
    data: Data,
    model: str | Sequence[str] | Callable[..., Any],
    start: Mapping[str, float] | Sequence[float] | None = None,
    *,
    target: Values = None,
    cost: str | Callable[..., Any] = "squared",
    delta: float | None = None,
    bounds: Mapping[str, tuple[float | None, float | None]] | None = None,
    **options: Unpack[ErrorOptions],
) -> Curve:
    """Find the parameters of any curve that minimise the average cost of its errors.

    Args:
        data: Data source of rows. Those with a missing value are dropped and counted.
        model: An equation, a list of equations that share parameters, or a function such as `f(x, a, b)`.
        start: Each parameter's first guess. The result's terms have this order.
        target: For a function, the columns or the array to fit. For an equation, an array to call `y`.
        cost: "squared", "absolute", "huber", or a function of the residuals or of `(y, prediction)`.
        delta: Where Huber's cost turns linear, in the target's units. By default, 1.345 robust standard deviations.
        bounds: A parameter's lowest and highest value, either of which may be None.
        weights: A column or an array that multiplies each row's cost: for squared error, one over its variance.
        options: The others are as in `lw.fit`. For a cost other than squared error, the errors are HC1 by default.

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
    errors, roles, _, rest = choose_errors(options, "classical" if chosen == "squared" else "HC1")
    if isinstance(errors, Classical) and chosen != "squared":
        raise OptionError("Classical errors are for squared error. Leave out errors, or choose a robust kind.")
    dataset, curve = bind_curve(data, model, start, target, Arguments(**rest, roles=roles))
    if errors.needs_leverage and len(curve.targets) > 1:
        raise OptionError(f"errors={errors.kind!r} is for one target, and there are {len(curve.targets)}. Use HC1.")
    low, high = _bounds({} if bounds is None else bounds, curve.terms, theta)
    held = gather_curve(dataset, repeated=chosen != "squared")  # medians of residuals must see each copy
    rows = CurveRows.of(held, bool(dataset.design.weights or dataset.design.counts))
    if dataset.census.n * len(rows.y) < len(theta):
        raise DataError(f"{rows.y.shape[1]} complete row(s) cannot determine {len(theta)} parameters. Give more rows.")
    with np.errstate(all="ignore"):
        problem, point = minimise(CurveProblem(curve, rows, Squared(), low, high), theta, chosen, delta)
        estimates, sums = uncertainty(problem, point, dataset, held, errors)
        total = problem.total(point.theta)
    fit = Curve(
        layout=dataset.layout,
        training=dataset.training,
        model=problem.model,
        estimates=estimates,
        sums=sums,
        flags=np.array([point.undetermined, point.held]),
        cost=chosen if isinstance(chosen, str) else "own",
        deltas=problem.cost.delta.ravel() if isinstance(problem.cost, Huber) else np.empty(0),
        mean_cost=total / dataset.census.weight,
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
