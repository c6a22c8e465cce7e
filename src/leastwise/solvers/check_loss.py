"""The exact minimum of the check loss over rows in memory: an interior point comes close, and the simplex finishes.

A residual r costs quantile * r above the line, and (quantile - 1) * r below it. That is a linear programme, and some
optimum passes through as many rows as there are columns: its *basis*.
"""

import numpy as np

from leastwise.errors import ConvergenceWarning, warn
from leastwise.numerics.extended import Floats, Indices

_MOST_ITERATIONS = 60
# Tied rows would stall the simplex, so the targets are jittered by these shares of a typical one. The answer is not.
_COARSE_JITTER, _FINE_JITTER = 1e-7, 1e-13
_FLAT = 1e-13  # of the sums that make a slope: a smaller one is zero
_PARALLEL = 1e-10  # the cosine below which an edge leaves a row's residual as it is
_REFRESH = 40  # pivots after which the basis is inverted afresh


def typical_size(values: Floats) -> float:
    """The median size or, if most are zero, that of the others."""
    sizes = np.abs(values[values != 0])
    return float(np.partition(sizes, len(sizes) // 2)[len(sizes) // 2]) if len(sizes) else 0.0


def minimise_check_loss(rows: Floats, targets: Floats, quantile: float) -> Floats:
    """The coefficients. Rows and targets carry their weights, and the columns should be roughly orthonormal.

    Of several optima it gives the one with the least first coefficient, whatever the order of the rows.
    """
    lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows))
    if not lengths.all():
        rows, targets, lengths = rows[lengths > 0], targets[lengths > 0], lengths[lengths > 0]
    unit = typical_size(targets / lengths)
    if not unit:
        return np.zeros(rows.shape[1])
    columns, targets = np.ascontiguousarray(rows.T), targets / unit
    jitter = lengths * np.random.default_rng(0).uniform(-1, 1, len(targets))
    near, closeness = _interior_point(columns, targets + _COARSE_JITTER * jitter, quantile)
    # Rows of no cost, one along each axis, complete the basis where the others do not.
    count = len(columns)
    columns, left = np.hstack([columns, np.eye(count)]), np.concatenate([targets - near @ columns, np.zeros(count)])
    jittered = left + _FINE_JITTER * np.concatenate([jitter, np.zeros(count)])
    basis = _simplex(columns, jittered, lengths, quantile, _first_basis(columns, lengths, closeness))
    return np.asarray((near + np.linalg.solve(columns[:, basis].T, left[basis])) * unit)


def _interior_point(columns: Floats, targets: Floats, quantile: float) -> tuple[Floats, Floats]:
    """Mehrotra's predictor and corrector. It gives the coefficients, and a number that is large for rows on the line.

    A residual is `over` less `under`. The dual variable `share` ends as one above the line and zero below, and `rest`
    is one less that. The central path has share * under = rest * over = gap in every row, and the gap falls to zero.
    """
    count, length = columns.shape
    # The start is on the central path, where a far outlier is already settled and so costs no iterations.
    start = typical_size(targets)
    small = start + 2 * start * (start / (np.hypot(targets, 2 * start) + np.abs(targets)))
    over, under = small + np.maximum(targets, 0), small + np.maximum(-targets, 0)
    share, rest = start / under, start / over
    wanted, coef, infeasible = (1 - quantile) * columns.sum(axis=1), np.zeros(count), 1.0
    scaled = np.empty_like(columns)
    for _ in range(_MOST_ITERATIONS):
        below, above = under / share, over / rest
        closeness, gap = 1 / (below + above), (share @ under + rest @ over) / (2 * length)
        if infeasible < 1e-3 and gap < 1e-3 * start:
            undecided = np.count_nonzero(share * rest > 0.02)
            if undecided <= count or gap < 1e-14 * start:
                break
        np.multiply(columns, np.sqrt(closeness), out=scaled)
        normal = scaled @ scaled.T
        normal.flat[:: count + 1] += 1e-13 * normal.diagonal() + 1e-30 * normal.trace()
        inverse, lacking = np.linalg.inv(normal), wanted - columns @ share

        residuals = over - under
        change = closeness * (residuals - inverse @ (columns @ (closeness * residuals) - lacking) @ columns)
        up, down = change / share, change / rest
        primal, dual = _reach(-up.min(), down.max()), _reach(1 + up.max(), 1 - down.min())
        to_under, to_over = -under * (1 + up), -over * (1 - down)
        moved = primal * change
        hoped = ((share + moved) @ (under + dual * to_under) + (rest - moved) @ (over + dual * to_over)) / (2 * length)

        aim = gap * (hoped / gap) ** 3
        to_under, to_over = (aim - change * to_under) / share - under, (aim + change * to_over) / rest - over
        pull = to_under - to_over
        step = inverse @ (columns @ (closeness * pull) - lacking)
        change = closeness * (pull - step @ columns)
        to_under -= below * change
        to_over += above * change
        primal = _reach(-(change / share).min(), (change / rest).max())
        dual = _reach(-(to_under / under).min(), -(to_over / over).min())
        change *= primal
        share, rest, under, over = share + change, rest - change, under + dual * to_under, over + dual * to_over
        coef, infeasible = coef + dual * step, infeasible * (1 - primal)
    return coef, closeness


def _reach(*rates: float) -> float:
    """How much of a step keeps positive the variables that it shrinks at these relative rates."""
    return 0.999 / max(*rates, 0.999)


def _first_basis(columns: Floats, lengths: Floats, closeness: Floats) -> Indices:
    """Independent rows, the closest to the line first."""
    from scipy.linalg import qr

    count, length = len(columns), len(lengths)
    merit = np.sqrt(closeness) * lengths
    best = np.argpartition(-merit, min(3 * count, length - 1))[: 3 * count]
    sizes = np.clip(merit[best] / np.sort(merit[best])[-min(count, length)], 1e-3, 1.0)
    candidates = np.hstack([columns[:, best] * (sizes / lengths[best]), 1e-8 * np.eye(count)])
    order = qr(candidates, mode="r", pivoting=True, check_finite=False)[1]
    return np.concatenate([best, length + np.arange(count)])[order[:count]]


def _simplex(columns: Floats, targets: Floats, lengths: Floats, quantile: float, basis: Indices) -> Indices:
    """Barrodale and Roberts's method: free one row of the basis, and follow that edge for as long as the loss falls."""
    count = len(columns)
    costs, lengths = np.concatenate([np.ones(len(lengths)), np.zeros(count)]), np.append(lengths, [np.inf] * count)
    edges = np.linalg.inv(columns[:, basis])  # row j raises the line by one at basis[j], and not at the others
    residuals = targets - targets[basis] @ edges @ columns
    slopes = np.where(residuals > 0, quantile, quantile - 1) * costs
    sizes, tilt = np.abs(columns).sum(axis=1), 0.01 * np.cos(np.arange(count) ** 2.0)
    tilt[0], flat_moves = 1.0, 20 * count
    for pivot in range(1, 1000 + 200 * count):
        residuals[basis] = slopes[basis] = 0.0
        pull, norms = edges @ (columns @ slopes), np.sqrt(np.einsum("ij,ij->i", edges, edges))
        rates = np.array([(1 - quantile) * costs[basis] - pull, quantile * costs[basis] + pull])  # up, and down
        flat = _FLAT * (np.abs(edges) @ sizes)
        gains = np.where(rates < -flat, rates / norms, 0.0)
        if not gains.any():  # an optimum, but another may be lower
            gains = np.where(rates <= flat, np.outer([1, -1], edges @ tilt / norms), 0.0)
            if gains.min() > -1e-9 or not (flat_moves := flat_moves - 1):
                return basis
        down, leaving = divmod(int(gains.argmin()), count)
        rises = (-edges[leaving] if down else edges[leaving]) @ columns
        met = np.flatnonzero((rises * slopes > 0) & (np.abs(rises) > _PARALLEL * norms[leaving] * lengths))
        if not len(met):
            return basis
        met = met[np.argsort(residuals[met] / rises[met])]
        passed = np.searchsorted(np.abs(rises[met]).cumsum()[:-1], -rates[down, leaving] - flat[leaving])
        entering = met[passed]
        residuals -= residuals[entering] / rises[entering] * rises
        slopes[met[:passed]] = np.where(slopes[met[:passed]] > 0, quantile - 1, quantile)
        slopes[basis[leaving]] = (quantile if down else quantile - 1) * costs[basis[leaving]]
        basis[leaving] = entering
        if pivot % _REFRESH:
            shares = edges @ columns[:, entering]
            edge = edges[leaving] / shares[leaving]
            edges -= np.outer(shares, edge)
            edges[leaving] = edge
        else:
            edges = np.linalg.inv(columns[:, basis])
    warn("The quantile fit stopped just short of its optimum. Drop nearly dependent columns.", ConvergenceWarning)
    return basis
