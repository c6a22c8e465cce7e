"""Costs of a prediction, with their first two derivatives by it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from leastwise.errors import OptionError
from leastwise.models.curves.forms import required
from leastwise.numerics.extended import Floats


class Squared:
    def value(self, y: Floats, fitted: Floats) -> Floats:
        return np.square(fitted - y)

    def derivatives(self, y: Floats, fitted: Floats) -> tuple[Floats, Any]:
        return 2 * (fitted - y), 2.0


@dataclass(frozen=True)
class Absolute:
    """Its corner is rounded over `width`, which the search takes towards zero."""

    width: Any = 0.0

    def value(self, y: Floats, fitted: Floats) -> Floats:
        return np.asarray(np.sqrt(np.square(fitted - y) + self.width**2))

    def derivatives(self, y: Floats, fitted: Floats) -> tuple[Floats, Any]:
        size = self.value(y, fitted)
        return (fitted - y) / size, np.square(self.width / size) / size


@dataclass(frozen=True)
class Huber:
    delta: Any

    def value(self, y: Floats, fitted: Floats) -> Floats:
        size = np.abs(fitted - y)
        inner = np.minimum(size, self.delta)
        return np.asarray(inner * (size - inner / 2))

    def derivatives(self, y: Floats, fitted: Floats) -> tuple[Floats, Any]:
        size = np.abs(fitted - y)
        # A trace of curvature keeps the step defined while every row is far out.
        bend = np.where(size <= self.delta, 1.0, 1e-4 * self.delta / size)
        return np.clip(fitted - y, -self.delta, self.delta), bend


@dataclass(frozen=True)
class UserCost:
    """The user's, of the residuals or of the targets and the predictions. `width` is the step of its differences."""

    function: Callable[..., Any]
    paired: bool
    width: Any = 0.0

    @staticmethod
    def of(function: Callable[..., Any]) -> "UserCost":
        return UserCost(function, len(required(function)) > 1)

    def value(self, y: Floats, fitted: Floats) -> Floats:
        given = [part[0] if len(y) == 1 else part.T for part in ((y, fitted) if self.paired else (y - fitted,))]
        try:
            costs = np.asarray(self.function(*given), float)
        except Exception as error:
            raise OptionError(f"The cost failed: {error!r}. It is called with arrays, so use NumPy in it.") from error
        if costs.shape != given[0].shape:
            raise OptionError(f"The cost returned shape {costs.shape}. Return one for each residual, not their sum.")
        return costs.T.reshape(y.shape)

    def derivatives(self, y: Floats, fitted: Floats) -> tuple[Floats, Any]:
        slope, bend = differences(self, y, fitted, self.width)
        return slope, np.abs(bend) + (1e-7 * np.abs(slope) / self.width + 1e-12 * np.abs(bend).mean() + 1e-300)


Cost = Squared | Absolute | Huber | UserCost


def differences(cost: Cost, y: Floats, fitted: Floats, width: Any) -> tuple[Floats, Floats]:
    """The slope and the curvature, averaged over `width`, or over less near the edge of the cost's domain."""
    centre = cost.value(y, fitted)
    for _ in range(8):
        above, below = cost.value(y, fitted + width), cost.value(y, fitted - width)
        slope, bend = (above - below) / (2 * width), (above + below - 2 * centre) / width**2
        if (finite := np.isfinite(bend)).all():
            break
        width = np.where(finite, width, width / 100)
    return np.nan_to_num(slope), np.nan_to_num(bend)


def is_smooth(cost: Cost, y: Floats, fitted: Floats, scale: Floats) -> bool:
    """Whether the curvature at these rows is the same over any short width, as it is not at a corner."""
    narrow, wide = (differences(cost, y, fitted, share * scale)[1] for share in (1e-3, 4e-3))
    return bool(np.abs(narrow - wide).sum() < 0.05 * np.abs(wide).sum() and (wide != 0).mean() > 0.5)


def spread(y: Floats, fitted: Floats, spent: int = 0) -> Floats:
    """For each target, a standard deviation that outliers do not sway, leaving out the `spent` least residuals."""
    sizes = np.abs(y - fitted)
    middle = np.quantile(sizes, min(0.5 + spent / (2 * y.size), 1), axis=1, keepdims=True)
    floor = 1e-14 * np.median(np.abs(y), axis=1, keepdims=True)
    middle = np.where(middle > 0, middle, 1e-6 * sizes.mean(axis=1, keepdims=True))
    return np.asarray(np.maximum(1.4826 * middle, floor + 1e-100))
