"""`lw.kernel_regression`: a mean or a line about each new row, weighted by nearness."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Unpack

import numpy as np

from leastwise.dataset.prepare import RowOptions
from leastwise.display.numbers import number
from leastwise.display.report import Grid
from leastwise.errors import LimitError, OptionError
from leastwise.models.smoothers.search import Nearness, in_blocks
from leastwise.models.smoothers.smoother import MAX_VALUES, Features, Smoother, read_features, whole_number
from leastwise.numerics.elementary import exp
from leastwise.numerics.extended import Floats
from leastwise.numerics.jit import kernel
from leastwise.sources.inputs import Data, Values
from leastwise.store.archive import require
from leastwise.store.fields import Array

_NARROWEST, _WIDEST = 1e-6, 1e100
_LEFT_OUT = (500, 5_000)  # the fewest rows and the most
_TUNING_PAIRS = 15_000_000  # of rows, for each bandwidth tried


@dataclass(frozen=True, eq=False, repr=False)
class KernelRegression(Smoother):
    """What `lw.kernel_regression` returns. It holds the training rows.

    Example:
        >>> import leastwise as lw
        >>> lw.kernel_regression([1, 2, 3], [1, 4, 9], bandwidth=0.5).bandwidth
        0.5
    """

    bandwidth: float  # in standard deviations
    degree: int
    points: Annotated[Floats, Array("points", "slopes", finite=True)]
    values: Annotated[Floats, Array("points", "targets", finite=True)]
    scale: Annotated[Floats, Array("points", finite=True)]  # each row's weight times its count

    kind = "kernel-regression"
    method = "Kernel regression"
    holds_rows = True
    reported = "bandwidth degree"

    def _smooth(self, x: Floats) -> Floats:
        def one(part: slice) -> Floats:
            nearness = self.local.products.nearness(x[part])
            weights = np.empty_like(nearness)
            weigh(nearness, nearness.max(axis=1), self.bandwidth, weights)
            return self.local.fitted(x[part], weights)

        return np.concatenate(list(in_blocks(one, len(x), self.local.block)))

    def _body(self, level: float, full: bool) -> list[Grid | list[str]]:
        shape = f"Local {'linear' if self.degree else 'constant'}, with a Gaussian kernel"
        return [[f"{shape} of {number(self.bandwidth, 4)} standard deviations.", *self._tuning("the bandwidth")]]

    @cached_property
    def local(self) -> "Local":
        return Local(self.points, self.values, self.scale, self.degree)

    def _check(self) -> None:
        super()._check()
        require(_NARROWEST <= self.bandwidth <= _WIDEST and self.degree < 2, "its bandwidth or degree is out of range")
        require(self.scale.min() > 0 and np.abs(self.points).max() < 1e9, "a weight or a row is out of range")


def kernel_regression(
    data: Data,
    target: Values = None,
    bandwidth: float | None = None,
    *,
    degree: int = 0,
    seed: int = 0,
    **options: Unpack[RowOptions],
) -> KernelRegression:
    """Estimate E[y | x] from all the rows, each weighted by a Gaussian of its distance.

    `data`, `target` and the row options are as in `lw.fit`.

    Args:
        bandwidth: In standard deviations of each column; by default, the one with the least leave-one-out error.
        degree: 0 for a local mean (Nadaraya-Watson), or 1 for a local line, which has less bias at the edges.
        seed: Picks the rows to leave out, in a large table.

    Example:
        >>> import leastwise as lw
        >>> lw.kernel_regression([1, 2, 3, 4], [3, 5, 7, 9], 1.0, degree=1).predict([1.5]).round(6).tolist()
        [4.0]
    """
    real = isinstance(bandwidth, int | float | np.integer | np.floating) and not isinstance(bandwidth, bool)
    if bandwidth is not None and not (real and _NARROWEST <= bandwidth <= _WIDEST):
        raise OptionError(
            f"bandwidth={bandwidth!r:.40} must be one positive number of standard deviations, from {_NARROWEST:g} to "
            f"{_WIDEST:g}. Leave it out to have it chosen."
        )
    degree, seed = whole_number("degree", degree, 0), whole_number("seed", seed, 0)
    if degree > 1:
        raise OptionError(f"degree={degree} must be 0, for a local mean, or 1, for a local line.")
    rows = read_features(data, target, "numbers", options)
    rows = rows if bandwidth else rows.with_copies_merged()
    scale = rows.weights * rows.counts
    local, error = Local(rows.x, rows.y, scale, degree), np.nan
    if bandwidth is None and rows.units > 1:
        bandwidth, error = _tuned(rows, local, seed)
    held: dict[str, Any] = {"points": rows.x, "values": rows.y, "scale": scale}
    fit = KernelRegression(
        **rows.shared(), **held, held_out_error=error, bandwidth=float(bandwidth or 1), degree=degree
    )
    vars(fit)["local"] = local  # so that it is not built again
    return fit


def _tuned(rows: Features, local: "Local", seed: int) -> tuple[float, float]:
    """The best bandwidth and its error: by octaves, since the error may have several dips, and then more finely."""
    affordable = _TUNING_PAIRS / len(rows.x) / (1 + len(local.terms) / 50)
    left = rows.sample(int(np.clip(affordable, *_LEFT_OUT)), seed)
    scale, staying = (rows.weights * rows.counts)[left], (1 - rows.leaving / rows.counts)[left]
    errors: dict[float, float] = {}  # by the bandwidth's base 2 logarithm

    def best_with(*powers: float) -> float:
        def one(part: slice) -> Floats:
            own, out = left[part], np.empty(len(powers))
            x, gone, each = rows.x[own], staying[part] == 0, np.arange(len(own))
            nearness = local.products.nearness(x)
            nearness[each[gone], own[gone]] = -np.inf
            nearest, weights = nearness.max(axis=1), np.empty_like(nearness)
            for i, power in enumerate(powers):
                weigh(nearness, nearest, 2.0**power, weights)
                weights[each, own] *= staying[part]
                out[i] = scale[part] @ ((local.fitted(x, weights) - rows.y[own]) ** 2).sum(axis=1)
            return out

        totals = np.sum(list(in_blocks(one, len(left), local.block)), axis=0) / scale.sum()
        errors.update(zip(powers, totals.tolist(), strict=True))
        return min(errors, key=lambda power: (errors[power], -power))

    best = best_with(5, *range(2, -6, -1))
    while best == min(errors) and 2.0 ** (best - 2) > _NARROWEST:
        best = best_with(best - 1)
    for step in (0.5, 0.25):
        best = best_with(best - step, best + step)
    return 2.0**best, errors[best]


MAX_LINEAR_FEATURES = 100
_FLOOR = -300.0  # the log of the least weight: it counts for nothing, and keeps products from slow subnormals
_RIDGE = 1e-12  # above the rounding of the local covariances, which levels make singular
_MOST_VARIANCE = 9.0  # of a local line's correction, in variances of the noise


class Local:
    """A local fit is a function of weighted sums of the rows' products, so one matrix product gives a block's."""

    def __init__(self, x: Floats, y: Floats, scale: Floats, degree: int) -> None:
        self.products, self.width, self.degree = Nearness(x), x.shape[1], degree
        self.centre = y.mean(axis=0)
        y = y - self.centre
        self.pairs = np.triu_indices(self.width)
        size = 1 + y.shape[1] + degree * (self.width * (1 + y.shape[1]) + len(self.pairs[0]))
        if degree and (self.width > MAX_LINEAR_FEATURES or size * len(x) > MAX_VALUES):
            raise LimitError(
                f"Local lines on {len(x):,} rows of {self.width:,} columns are past the limit of "
                f"{MAX_LINEAR_FEATURES} columns or {MAX_VALUES:,} products. Use degree=0, or fewer rows or terms."
            )
        self.terms = np.empty((size, len(x)))
        self.terms[0], self.terms[1 : (start := 1 + y.shape[1])] = scale, y.T * scale
        if degree:
            columns = self.products.columns[:-1]
            scaled = columns * scale
            for part, by in [(scaled, 1.0), *((scaled, own) for own in y.T)]:
                np.multiply(part, by, out=self.terms[start : (start := start + len(part))])
            for j, column in enumerate(columns):
                np.multiply(scaled[j:], column, out=self.terms[start : (start := start + self.width - j)])
        self.block = max(self.products.block, min(size // 4, 64))  # many terms need many queries to keep BLAS busy

    def fitted(self, queries: Floats, weights: Floats) -> Floats:
        sums, targets = weights @ self.terms.T, len(self.centre)
        moments = sums[:, 1:] / sums[:, :1]
        means = moments[:, :targets]
        if self.degree:
            means = means + self._correction(queries, means, moments[:, targets:], sums[:, 0])
        return means + self.centre

    def _correction(self, queries: Floats, means: Floats, moments: Floats, mass: Floats) -> Floats:
        """The local slopes times the way from the local centre to the query."""
        width, (rows, columns) = self.width, self.pairs
        centre, cross, second = np.split(moments, [width, width * (1 + means.shape[1])], axis=1)
        cross = cross.reshape(len(queries), -1, width) - means[:, :, None] * centre[:, None, :]
        covariance = np.empty((len(queries), width, width))
        covariance[:, rows, columns] = covariance[:, columns, rows] = second
        diagonal = np.einsum("ijj->ij", covariance)
        diagonal += _RIDGE * (diagonal + 1e-6)
        covariance -= centre[:, :, None] * centre[:, None, :]
        way = queries - centre
        lever = np.linalg.solve(covariance, way[:, :, None])[:, :, 0]
        # Where too few rows bear on the line, it would carry their noise far: it fades to the local mean instead.
        variance = np.abs(np.einsum("ij,ij->i", lever, way)) / mass
        return np.einsum("itj,ij->it", cross, lever) / np.maximum(variance / _MOST_VARIANCE, 1)[:, None]


@kernel
def weigh(nearness: Floats, nearest: Floats, bandwidth: float, out: Floats) -> None:
    """Weights relative to that of the nearest row, so that they never all vanish."""
    rate, half = 1 / bandwidth**2, nearness.shape[1] // 2
    for i in range(len(nearness)):
        left, right, top = nearness[i, :half], nearness[i, half:], nearest[i]
        to_left, to_right = out[i, :half], out[i, half:]
        for j in range(half):  # two at a time, since each step of one exp waits for the last
            a, b = (left[j] - top) * rate, (right[j] - top) * rate
            to_left[j], to_right[j] = exp(max(a, _FLOOR)), exp(max(b, _FLOOR))
        # The odd one out.
        to_right[-1] = np.exp(max((right[-1] - top) * rate, _FLOOR))
