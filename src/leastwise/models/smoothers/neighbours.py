"""`lw.knn`: the mean of the nearest rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Unpack

import numpy as np

from leastwise.dataset.prepare import RowOptions
from leastwise.display.report import Grid
from leastwise.errors import OptionError
from leastwise.models.smoothers.pools import Pool
from leastwise.models.smoothers.search import NeighbourSearch, nearby_together
from leastwise.models.smoothers.smoother import Features, Smoother, read_features, whole_number
from leastwise.numerics.equal_rows import distinct
from leastwise.numerics.extended import Floats, Indices
from leastwise.numerics.jit import kernel
from leastwise.sources.inputs import Data, Values
from leastwise.store.archive import require
from leastwise.store.fields import Array

_MOST_LEFT_OUT = 5_000
_LARGEST_K = 1_000


@dataclass(frozen=True, eq=False, repr=False)
class Neighbours(Smoother):
    """What `lw.knn` returns. It holds the training rows, with equal ones merged.

    Example:
        >>> import leastwise as lw
        >>> lw.knn([1, 2, 3, 7, 8, 9], ["a", "a", "a", "b", "b", "b"], k=4).predict_proba([0]).tolist()
        [[0.75, 0.25]]
    """

    k: int
    points: Annotated[Floats, Array("points", "slopes", finite=True)]
    # For each point: its count, its mean weight and its mean targets, side by side for the cache.
    records: Annotated[Floats, Array("points", None, finite=True)]

    kind = "knn"
    method = "Nearest neighbours"
    holds_rows = True
    reported = "k"

    def _smooth(self, x: Floats) -> Floats:
        out = np.empty((len(x), self.records.shape[1] - 2))
        for own, means in self.search.each(x, self.k, lambda _, nearest: _average(nearest, self.records, self.k)):
            out[own] = means
        return out

    def _body(self, level: float, full: bool) -> list[Grid | list[str]]:
        return [[f"k = {self.k:,}, on standardised columns.", *self._tuning("k")]]

    @cached_property
    def search(self) -> NeighbourSearch:
        return NeighbourSearch(self.points)

    def _check(self) -> None:
        super()._check()
        require(self.records.shape[1] == 2 + len(self.labels or self.targets), "its records do not fit its targets")
        require(
            bool((self.records[:, :2] > 0).all()) and 0 < self.k <= self.n, "k, a count or a weight is out of range"
        )
        require(np.abs(self.points).max() < 1e9, "its rows are not standardised")


def knn(
    data: Data, target: Values = None, k: int | None = None, *, seed: int = 0, **options: Unpack[RowOptions]
) -> Neighbours:
    """Estimate E[y | x] by the mean of the k nearest rows; for a target of classes, by their shares.

    `data`, `target` and the row options are as in `lw.fit`. Distances are between standardised columns.

    Args:
        k: The number of neighbours; by default, the one with the least leave-one-out squared error.
        weights: They weigh the neighbours' mean, and do not change which rows are neighbours.
        seed: Picks the rows to leave out, where there are more than 5,000.

    Example:
        >>> import leastwise as lw
        >>> lw.knn([1, 2, 3, 4], [1, 4, 9, 16], k=2).predict([2.4]).tolist()
        [6.5]
    """
    k, seed = None if k is None else whole_number("k", k, 1), whole_number("seed", seed, 0)
    rows = read_features(data, target, "either", options)
    if k and k > rows.n:
        raise OptionError(f"k={k:,} is more than the {rows.n:,} rows used. Choose fewer, or leave k out.")
    rows = rows if k else rows.with_copies_merged()
    # Equal rows become one point, so that the order of the rows never decides which of them count.
    codes, firsts = distinct(rows.x)
    pool = Pool(rows.counts, rows.counts * rows.weights, rows.y, np.zeros_like(rows.y)).merged(codes, firsts)
    order = nearby_together(rows.x.take(firsts, 0))
    points = rows.x.take(firsts[order], 0)
    records = np.column_stack([pool.counts, pool.weights / pool.counts, pool.means]).take(order, 0)
    search, error = NeighbourSearch(points), np.nan
    if k is None and rows.units > 1:
        tried, errors = _leave_one_out(rows, order.argsort()[codes], records, search, seed)
        k = int(tried[errors.argmin()])
        error = float(errors.min()) / (2 if rows.labels else 1)  # for classes, as Brier's
    fit = Neighbours(**rows.shared(), held_out_error=error, k=k or 1, points=points, records=records)
    vars(fit)["search"] = search  # so that it is not built again
    return fit


def _leave_one_out(
    rows: Features, codes: Indices, records: Floats, search: NeighbourSearch, seed: int
) -> tuple[Floats, Floats]:
    """Values of k, and the mean squared error of each, all from one query. With copies, k goes up by their mean."""
    steps = int(min(rows.units - 1, max(50, 3 * rows.units**0.5), _LARGEST_K))
    tried = np.round(np.arange(1, steps + 1) * (rows.n / rows.units))
    left = rows.sample(_MOST_LEFT_OUT, seed)
    own, y = codes[left], rows.y[left]
    weights, counts, leaving = rows.weights[left], rows.counts[left], rows.leaving[left]

    def errors(part: Indices, nearest: Indices) -> Floats:
        return _errors(nearest, records, tried, own[part], y[part], weights[part], counts[part], leaving[part])

    reach = int(min(tried[-1], 2 * steps)) + 1  # in points, some of which have fewer copies than the mean
    total = np.sum([part for _, part in search.each(rows.x[left], reach, errors)], axis=0)
    return tried, total / (weights * counts).sum()


@kernel
def _average(nearest: Indices, records: Floats, k: int) -> Floats:
    """The last point's rows share the places that are left."""
    out = np.zeros((len(nearest), records.shape[1] - 2))
    for i in range(len(nearest)):
        room, total = float(k), 0.0
        for point in nearest[i]:
            taken = min(records[point, 0], room)
            room -= taken
            total += taken * records[point, 1]
            for t in range(out.shape[1]):
                out[i, t] += taken * records[point, 1] * records[point, t + 2]
        for t in range(out.shape[1]):
            out[i, t] /= total
    return out


@kernel
def _errors(
    nearest: Indices,
    records: Floats,
    tried: Floats,
    own: Indices,
    y: Floats,
    weights: Floats,
    counts: Floats,
    leaving: Floats,
) -> Floats:
    out, sums, misses = np.zeros(len(tried)), np.empty(y.shape[1]), np.empty(y.shape[1])
    for i in range(len(nearest)):
        sums[:], at, taken, total = 0.0, 0, 0.0, 0.0
        for j in range(-1, nearest.shape[1]):  # first what is left of the row's own point
            point = own[i] if j < 0 else nearest[i, j]
            count, weight, boost = records[point, 0], records[point, 1], 1.0
            if point == own[i]:
                if j >= 0 or count <= leaving[i]:
                    continue
                rest = max(count * weight - leaving[i] * weights[i], 1e-16 * weight)
                boost = count / (count - leaving[i])  # the left-out row misses itself by nothing
                count -= leaving[i]
                weight = rest / count
            for t in range(len(sums)):
                misses[t] = boost * records[point, 1] * (records[point, t + 2] - y[i, t])
            while count > 0 and at < len(tried):
                step = min(count, tried[at] - taken)
                count, taken, total = count - step, taken + step, total + step * weight
                for t in range(len(sums)):
                    sums[t] += step * misses[t]
                    if taken == tried[at]:
                        out[at] += weights[i] * counts[i] * (sums[t] / total) ** 2
                at += taken == tried[at]
        for rest_at in range(at, len(tried)):  # the neighbours ran out
            for t in range(len(sums)):
                out[rest_at] += weights[i] * counts[i] * (sums[t] / total) ** 2
    return out
