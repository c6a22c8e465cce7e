"""Chooses alpha from the held-out error along a path."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from leastwise.data.encoding import Encoder
from leastwise.data.layout import Layout
from leastwise.data.source import Source
from leastwise.data.table import Table
from leastwise.linear.penalised.penalty import Penalty
from leastwise.linear.penalised.problem import Problem, Squares
from leastwise.numerics.extended import Floats
from leastwise.numerics.jit import kernel
from leastwise.numerics.product import product
from leastwise.numerics.threads import ordered_map

RULES = ("min", "1se")

_CACHED_VALUES = 200_000
_THREADS_FROM, _THREADS_UP_TO = 40, 2_000  # columns: below, threads cost more than they save; above, too much memory


class Curve(NamedTuple):
    """Held-out error, with a row for each target and a column for each alpha."""

    error: Floats
    std_error: Floats
    method: str

    @staticmethod
    def of_folds(errors: Floats, weights: Floats, method: str) -> "Curve":
        """From each fold's mean error, on the first axis, and its total weight."""
        mean = np.average(errors, 0, weights)
        return Curve(mean, np.sqrt(np.average((errors - mean) ** 2, 0, weights) / max(len(weights) - 1, 1)), method)

    def chosen(self, rule: str) -> list[int]:
        """For each target: the least error or, by the one-standard-error rule, the largest alpha within reach of it."""
        error = np.nan_to_num(self.error, nan=np.inf, posinf=np.inf)
        best = error.argmin(axis=1)
        rows = np.arange(len(best))
        bound = error[rows, best] + np.nan_to_num(self.std_error[rows, best]) * (rule == "1se")
        return (error <= bound[:, None]).argmax(axis=1).tolist()


def cross_validate(
    splits: Iterator[Callable[[], tuple[Problem, Problem]]],
    alphas: Floats,
    penalty: Penalty,
    name: Callable[[int], str],
) -> tuple[Curve, bool]:
    """Each split makes a training problem, which has its own scaling, and one to score. `name` describes them."""

    def score(split: Callable[[], tuple[Problem, Problem]]) -> tuple[list[Floats], float, bool]:
        train, test = split()
        errors, met = [], True
        for target, own in enumerate(alphas):
            slopes, converged = train.path(target, own, penalty)
            errors.append(test.errors(target, slopes, train.means))
            met &= converged
        return errors, test.weight, met

    scores = (ordered_map if _THREADS_FROM <= len(penalty.factors) <= _THREADS_UP_TO else map)(score, splits)
    errors, weights, met = zip(*scores, strict=True)
    return Curve.of_folds(np.array(errors), np.array(weights), name(len(weights))), all(met)


def leave_one_out(
    source: Source, layout: Layout, whole: Squares, alphas: Floats, penalty: Penalty, n: int, complete: bool
) -> Curve:
    """A residual over one less its leverage is what a refit without the row would miss by. It takes one pass."""
    design, width = layout.design, whole.width
    intercept, targets = design.formula.intercept, len(alphas)
    spectrum = whole.spectrum(alphas[0], penalty)
    gains = spectrum.gains(alphas[0])
    rotated = [gains * (whole.cross(target) @ spectrum.basis)[:, None] for target in range(targets)]
    gains /= whole.weight
    basis = np.concatenate([np.zeros((int(intercept), len(gains))), spectrum.basis])
    means = np.concatenate([np.zeros(int(intercept)), whole.means[:width]])
    shift = layout.block_shift(means)
    coded = np.ones(len(means), bool)
    coded[layout.dense[layout.dense >= 0]] = False
    offset, constant = -means[coded] @ basis[coded], intercept / whole.weight

    def total(table: Table) -> Floats:
        encoder = Encoder(design, table)
        block = (complete and encoder.unchecked()) or encoder.block()
        matrix = layout.for_block(basis, block)
        matrix[0] = offset
        rows = product(block.dense, block.sparse, shift, matrix)
        left = (rows * rows) @ gains
        left += constant
        if block.weights is not None:
            left *= block.weights[:, None]
        scale = np.ones(block.length) if block.scale is None else np.require(block.scale, np.float64, ["C", "W"])
        sums = np.zeros((targets, 2, gains.shape[1]))
        for target, factor in enumerate(design.formula.targets):
            y = block.select(encoder.numbers(factor)) - whole.means[width + target]
            _add_misses(rows @ rotated[target], y, left, scale, sums[target])
        return sums.transpose(1, 0, 2)

    sums = source.reduce(total, design.request._replace(rows=max(1024, _CACHED_VALUES // max(gains.shape))))
    assert sums is not None
    mean, square = sums / whole.weight
    return Curve(mean, np.sqrt(np.maximum(square - mean**2, 0.0) / max(n - 1, 1)), "leave-one-out")


@kernel
def _add_misses(fitted: Floats, y: Floats, leverage: Floats, scale: Floats, sums: Floats) -> None:
    """For each alpha, add up the second and fourth powers of what the rows are missed by when left out."""
    for r in range(len(y)):
        for at in range(fitted.shape[1]):
            left = 1 - leverage[r, at]
            square = ((fitted[r, at] - y[r]) / (np.nan if left < 1e-12 else left)) ** 2
            sums[0, at] += scale[r] * square
            sums[1, at] += scale[r] * square * square
