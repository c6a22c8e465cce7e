"""A curve's predictions and slopes for altered rows, and whether one curve is a special case of another."""

from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np

from leastwise.errors import OptionError, listing
from leastwise.models.curves.forms import CurveModel, Equations, difference
from leastwise.numerics.extended import Floats
from leastwise.results.effects.responses import Evaluated, Grouping, Response, Totals
from leastwise.results.effects.scenarios import Scenario

_MOST_FIXED = 8  # parameters that the larger of two curves may add


@dataclass(frozen=True, kw_only=True)
class CurveResponse(Response):
    model: CurveModel

    def on(self, rows: Scenario, grouping: Grouping) -> Evaluated:
        return _Along(self.model, self.estimates.coef[:, 0], rows, grouping)


@dataclass(frozen=True)
class _Along(Evaluated):
    model: CurveModel
    theta: Floats
    rows: Scenario
    grouping: Grouping

    def _inputs(self, rows: Scenario) -> Floats:
        return np.array([rows.numbers(factor) for factor in self.model.inputs], np.float64)

    def predictions(self, rows: Scenario) -> Totals:
        x, sums = self._inputs(rows), self.grouping.sums
        return Totals(sums(self.model.values(x, self.theta)), sums(self.model.slopes(x, self.theta)).swapaxes(1, 2))

    def slopes(self, column: str, grouping: Grouping) -> Totals:
        direction = np.array([self.rows.slope(factor, column) for factor in self.model.inputs])
        along = partial(_slopes, self.model, self._inputs(self.rows), direction)
        centre = along(self.theta)
        gradients = [grouping.sums(difference(along, self.theta, j, centre)) for j in range(len(self.theta))]
        return Totals(grouping.sums(centre), np.stack(gradients, axis=2))


def _slopes(model: CurveModel, x: Floats, direction: Floats, theta: Floats) -> Floats:
    """Of the curve, as its inputs move in a direction."""
    if isinstance(model, Equations):
        return model.slopes_along(x, direction, theta)
    size = np.array([np.abs(x[direction != 0]).mean() if direction.any() else 1.0])
    return difference(lambda at: model.values(x + (at - size) * direction, theta), size, 0, model.values(x, theta))


@np.errstate(all="ignore")
def fixed_parameters(small: CurveModel, theta: Floats, large: CurveModel) -> tuple[list[int], Floats]:
    """The places of the parameters that `large` adds, and the values, each 0 or 1, at which it is `small`."""
    added = [j for j, name in enumerate(large.terms) if name not in small.terms]
    if set(small.terms) <= set(large.terms) and set(small.inputs) <= set(large.inputs) and len(added) <= _MOST_FIXED:
        sizes = np.geomspace(1e-6, 1e9, 400)  # so that some rows fall where the curve has its shape
        x = sizes * np.random.default_rng(0).uniform(-0.5, 2, (len(large.inputs), len(sizes)))
        expected = small.values(x[[large.inputs.index(factor) for factor in small.inputs]], theta)
        whole = np.array([theta[small.terms.index(name)] if name in small.terms else 0.0 for name in large.terms])
        for values in product((0.0, 1.0), repeat=len(added)):
            whole[added] = values
            found = large.values(x, whole)
            both = np.isfinite(expected) & np.isfinite(found)
            if both.sum() > 20 and np.allclose(found[both], expected[both], 1e-9, 0):
                return added, np.array(values)
    raise OptionError(
        f"The curves are not nested, as far as can be told: the larger must have {listing(small.terms)}, "
        f"and become the smaller when its others, at most {_MOST_FIXED}, are 0 or 1. Write it in that way."
    )
