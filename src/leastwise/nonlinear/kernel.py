"""`lw.kernel_regression`: a mean or a line about each new row, weighted by nearness."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from leastwise.display.numbers import number
from leastwise.display.report import Grid
from leastwise.errors import OptionError
from leastwise.nonlinear.features import Rows, finite, read_rows, whole_number
from leastwise.nonlinear.local import Local, weigh
from leastwise.nonlinear.model import Smoother, read_smoother
from leastwise.nonlinear.search import in_blocks
from leastwise.numerics.extended import Floats
from leastwise.store.archive import Archive, checked, require
from leastwise.store.atomic import StrPath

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
    points: Floats
    values: Floats
    scale: Floats  # each row's weight times its count
    local: Local

    kind = "kernel-regression"
    method = "Kernel regression"
    reported = ("bandwidth", "degree", "held_out_error")

    def _smooth(self, x: Floats) -> Floats:
        def one(part: slice) -> Floats:
            nearness = self.local.products.nearness(x[part])
            weights = np.empty_like(nearness)
            weigh(nearness, nearness.max(axis=1), self.bandwidth, weights)
            return self.local.fitted(x[part], weights)

        return np.concatenate(list(in_blocks(one, len(x), self.local.block)))

    def _described(self, full: bool) -> list[Grid | list[str]]:
        shape = f"Local {'linear' if self.degree else 'constant'}, with a Gaussian kernel"
        return [[f"{shape} of {number(self.bandwidth, 4)} standard deviations.", *self._tuning("the bandwidth")]]

    def _saved(self) -> tuple[dict[str, Any], dict[str, Any]]:
        rows = {"points": self.points, "values": self.values, "scale": self.scale}
        return {"bandwidth": self.bandwidth, "degree": self.degree}, super()._saved()[1] | rows

    def save(self, path: StrPath) -> None:
        """Write one file for `lw.load`, and warn that it holds the training rows."""
        super().save(path)
        self._say_rows_are_saved(path)


def kernel_regression(
    data: Any,
    target: Any = None,
    bandwidth: float | None = None,
    *,
    degree: int = 0,
    weights: Any = None,
    counts: Any = None,
    missing: str = "drop",
    seed: int = 0,
) -> KernelRegression:
    """Estimate E[y | x] from all the rows, each weighted by a Gaussian of its distance.

    `data`, `target`, `weights`, `counts` and `missing` are as in `lw.fit`.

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
    rows = read_rows(data, target, classes=False, weights=weights, counts=counts, missing=missing)
    scale = rows.weights * rows.counts
    local, error = Local(rows.x, rows.y, scale, degree), np.nan
    if bandwidth is None and rows.n > 1:
        bandwidth, error = _tuned(rows, local, seed)
    held: dict[str, Any] = {"points": rows.x, "values": rows.y, "scale": scale, "local": local}
    return KernelRegression(
        **rows.shared(), **held, held_out_error=error, bandwidth=float(bandwidth or 1), degree=degree
    )


def _tuned(rows: Rows, local: Local, seed: int) -> tuple[float, float]:
    """The best bandwidth and its error: by octaves, since the error may have several dips, and then more finely."""
    affordable = _TUNING_PAIRS / len(rows.x) / (1 + len(local.terms) / 50)
    left = rows.sample(int(np.clip(affordable, *_LEFT_OUT)), seed)
    scale = (rows.weights * rows.counts)[left]
    errors: dict[float, float] = {}  # by the bandwidth's base 2 logarithm

    def best_with(*powers: float) -> float:
        def one(part: slice) -> Floats:
            own, out = left[part], np.empty(len(powers))
            x, counts, each = rows.x[own], rows.counts[own], np.arange(len(own))
            nearness = local.products.nearness(x)
            nearness[each[counts == 1], own[counts == 1]] = -np.inf
            nearest, weights = nearness.max(axis=1), np.empty_like(nearness)
            for i, power in enumerate(powers):
                weigh(nearness, nearest, 2.0**power, weights)
                weights[each, own] *= 1 - 1 / counts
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


def read_kernel_regression(saved: Archive) -> KernelRegression:
    fields, width, outputs = read_smoother(saved)
    bandwidth, degree = checked(saved.header["bandwidth"], float), checked(saved.header["degree"], int)
    points = finite(saved, "points", None, width)
    values, scale = finite(saved, "values", len(points), outputs), finite(saved, "scale", len(points))
    require(_NARROWEST <= bandwidth <= _WIDEST and degree < 2, "its bandwidth or degree is out of range")
    require(scale.min() > 0 and np.abs(points).max() < 1e9, "a weight or a row is out of range")
    held: dict[str, Any] = {"points": points, "values": values, "scale": scale}
    return KernelRegression(
        **fields, **held, bandwidth=bandwidth, degree=degree, local=Local(points, values, scale, degree)
    )
