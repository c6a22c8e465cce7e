"""`lw.curve_fit`: checks the arguments, finds the minimum, and works out the standard errors there."""

from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Any, Unpack

import numpy as np

from leastwise.dataset.dataset import Dataset
from leastwise.dataset.gather import Gathered
from leastwise.dataset.prepare import Arguments
from leastwise.errors import DataError, LimitError, OptionError, choose, listing, warn
from leastwise.inference.estimates import Estimates
from leastwise.inference.kinds import ErrorOptions, choose_errors
from leastwise.inference.newey_west import DriscollKraay
from leastwise.inference.sandwich import Classical, Errors, Scores, Scoring
from leastwise.models.curves.costs import Huber, Squared, differences, is_smooth, spread
from leastwise.models.curves.problem import CurveProblem, CurveRows, bind_curve, gather_curve
from leastwise.models.curves.result import COSTS, Curve
from leastwise.models.curves.search import Iterate, minimise
from leastwise.numerics.extended import Floats
from leastwise.solvers.least_squares import Whitener
from leastwise.solvers.whitened import WhitenedRows
from leastwise.sources.inputs import Data, Values

MAX_PARAMETERS = 200


def _root(covariance: Floats) -> Floats:
    if not np.isfinite(covariance).all():
        return np.full_like(covariance, np.nan)
    values, vectors = np.linalg.eigh(covariance)
    return np.asarray(vectors * np.sqrt(np.maximum(values, 0)))


def _influences(problem: CurveProblem, fitted: Floats, slopes: Floats) -> tuple[Floats, Floats]:
    """For any cost: how far each row moves the whitened parameters, and its leverage.

    A corner's curvature is taken over a window of residuals, as Powell does.
    """
    cost, (_, y, weights), rank = problem.cost, problem.rows, len(slopes)
    scale = spread(y, fitted, rank)
    window = 2.5 * y.shape[1] ** (-1 / 3) * scale
    slope, bend = differences(cost, y, fitted, 1e-3 * scale)
    if isinstance(cost, Huber):
        bend = differences(cost, y, fitted, window / 4)[1]
    elif not is_smooth(cost, y, fitted, scale):
        # The rows that the curve passes through lie on the corner by design, and say little of the density there.
        through = np.abs(y - fitted) < 1e-5 * scale
        bend = differences(cost, y, fitted, window)[1] * np.where(through, 1 / 8, 1)
        slope = np.where(through, np.sqrt(np.square(slope).sum() / max((~through).sum(), 1)), slope)
    weights = np.ones(1) if weights is None else weights
    scores = (slopes * (slope * weights)).sum(axis=1)
    bread = (slopes * (bend * weights)).reshape(rank, -1) @ slopes.reshape(rank, -1).T
    if not np.isfinite(bread).all() or np.linalg.matrix_rank(bread) < rank:
        return scores.T * np.nan, np.zeros(y.shape[1])
    return np.linalg.solve(bread, scores).T, (np.square(slopes) * weights).sum(axis=(0, 1))


def uncertainty(
    problem: CurveProblem, point: Iterate, rows: Dataset, held: Gathered, errors: Errors
) -> tuple[Estimates, Floats]:
    """The estimates; and for each target its residual and total sums of squares, and its sigma."""
    (x, y, weights), whitening, n = problem.rows, point.whitening, rows.census.n
    targets, rank, squared = len(y), whitening.shape[1], isinstance(problem.cost, Squared)
    is_plain = squared and targets == 1 and isinstance(errors, Classical)
    if is_plain:  # the search knows the sum of squares already
        rss = np.array([point.total])
    else:
        fitted, roots = problem.fitted(point.theta), 1.0 if weights is None else np.sqrt(weights)
        residuals = (y - fitted) * roots
        products = residuals @ residuals.T
        rss = products.diagonal().copy()
    freedom, sandwich = np.array([n - rank or np.nan] * targets, float), None
    variance = rss[:1] / freedom[:1]
    if rank and not is_plain:
        slopes = np.tensordot(whitening.T, problem.model.slopes(x, point.theta), 1)
        weighted = slopes * roots
        freedom = n - np.square(weighted).sum(axis=(0, 2))  # each target pays for its share of the parameters
        freedom[freedom < 1e-6] = np.nan
        variance = rss.sum(keepdims=True) / freedom.sum()
        if isinstance(errors, Classical):  # the targets' errors may differ in size, and be correlated
            mixed = products / np.sqrt(np.outer(freedom, freedom)) @ weighted
            whitening, variance = whitening @ _root(mixed.reshape(rank, -1) @ weighted.reshape(rank, -1).T), np.ones(1)
        elif n * targets > rank:
            lacks = "" if squared and targets == 1 else "several curves at once, or a cost other than squared error"
            if not lacks:
                copies = np.sqrt(held.counts)  # the problem's weights include them
                scores = Scores(WhitenedRows((weighted[:, 0] / copies).T), residuals / copies)
            else:
                if squared:
                    influences = (weighted * residuals).sum(axis=1).T / held.counts[:, None]
                    leverage = np.square(weighted).sum(axis=(0, 1)) / held.counts
                else:
                    influences, leverage = _influences(problem, fitted, slopes)
                scores = Scores(WhitenedRows(influences), np.ones((1, len(influences))), leverage)
            scoring = Scoring.of_held(rows, held, scores, n - rank / targets)
            sandwich = errors.sandwich(scoring.about(point.theta[:, None], Whitener(whitening), lacks=lacks))
            if sandwich and not (rows.design.clusters or isinstance(errors, DriscollKraay)):
                sandwich = sandwich._replace(freedom=n * targets - rank)
    coef, unknown = point.theta[:, None], point.undetermined | point.held
    estimates = Estimates.of(
        problem.model.terms, coef, Whitener(whitening), variance, float(n * targets - rank), sandwich, unknown
    )
    return estimates, np.array([rss, problem.variation, np.sqrt(rss / freedom)])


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
        total = point.total if chosen == "squared" else problem.total(point.theta)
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
    low, high = np.array([-np.inf] * len(terms)), np.array([np.inf] * len(terms))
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
