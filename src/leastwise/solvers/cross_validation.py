"""Chooses alpha from the held-out error along a path."""

from collections.abc import Callable, Iterable
from typing import Annotated, NamedTuple

import numpy as np

from leastwise.dataset.dataset import Dataset
from leastwise.dataset.gather import gather
from leastwise.design.blocks import Block
from leastwise.design.folds import Folds
from leastwise.numerics.extended import Floats
from leastwise.numerics.jit import kernel, run_kernel
from leastwise.numerics.threads import ordered_map
from leastwise.solvers.copies import are_copies, by_position, searchable_rows, sets_of_copies
from leastwise.solvers.penalty import Penalty
from leastwise.solvers.problems import GramProblem, Problem
from leastwise.store.fields import Array, Named

RULES = ("min", "1se")

_OVERSHOOT = 5  # alphas in a row that are clearly worse than the best, after which the path ends
_CACHED_VALUES = 200_000
_MOST_TABULATED = 5_000_000  # values: a larger table is not one of frequencies at a few values of x
_THREADS_FROM, _THREADS_UP_TO = 40, 2_000  # columns: below, threads cost more than they save; above, too much memory


class HeldOutError(NamedTuple):
    """Held-out error, with a row for each target and a column for each alpha."""

    error: Annotated[Floats, Array("outputs", "alphas"), Named("cv_error")]
    std_error: Annotated[Floats, Array("outputs", "alphas"), Named("cv_std_error")]
    method: Annotated[str, Named("cv")]

    def chosen(self, rule: str) -> list[int]:
        """For each target: the least error or, by the one-standard-error rule, the largest alpha within reach of it."""
        error = np.nan_to_num(self.error, nan=np.inf, posinf=np.inf)
        best = error.argmin(axis=1)
        rows = np.arange(len(best))
        bound = error[rows, best] + np.nan_to_num(self.std_error[rows, best]) * (rule == "1se")
        return (error <= bound[:, None]).argmax(axis=1).tolist()


Split = Callable[[], tuple[Problem, Problem]]  # makes a training problem, which has its own scaling, and one to score


class FoldErrors(NamedTuple):
    """The held-out error of each fold along some of the path."""

    errors: Floats  # by fold, target and alpha
    weights: Floats  # each fold's total
    converged: bool = True


def cross_validate(stretches: Iterable[FoldErrors], describe: Callable[[int], str]) -> tuple[HeldOutError, bool]:
    """The held-out error as far along the path as it is worth going, and whether every fit converged.

    `stretches` yields the folds' errors for the next alphas: all at once where they are cheap, or one by one.
    `describe` names the method, given the number of folds.
    """
    parts, converged = [], True
    for errors, weights, met in stretches:
        parts.append(errors)
        errors, converged = np.concatenate(parts, axis=2), converged and met
        mean = np.average(errors, 0, weights)
        spread = np.sqrt(np.average((errors - mean) ** 2, 0, weights) / max(len(weights) - 1, 1))
        best = int(mean[0].argmin())
        if best < mean.shape[1] - 1 - _OVERSHOOT and (mean[0, -_OVERSHOOT:] > mean[0, best] + spread[0, best]).all():
            break
    return HeldOutError(mean, spread, describe(len(weights))), converged


def squared_errors(splits: Iterable[Split], alphas: Floats, penalty: Penalty, *, summed: bool = False) -> FoldErrors:
    """Fit each split's path by least squares, and score it. With `summed`, alpha is against RSS and not RSS/n."""

    def score(split: Split) -> tuple[list[Floats], float, bool]:
        train, test = split()
        errors, met = [], True
        for target, own in enumerate(alphas):
            slopes, converged = train.path(target, own / train.weight if summed else own, penalty)
            errors.append(test.errors(target, slopes, train.means))
            met &= converged
        return errors, test.weight, met

    scores = (ordered_map if _THREADS_FROM <= len(penalty.factors) <= _THREADS_UP_TO else map)(score, iter(splits))
    errors, weights, met = zip(*scores, strict=True)
    return FoldErrors(np.array(errors), np.array(weights), all(met))


def _counts_are_copies(dataset: Dataset, whole: GramProblem) -> bool:
    if not dataset.design.counts or dataset.census.rows * whole.width > _MOST_TABULATED:
        return bool(dataset.design.counts)
    held, spread = gather(dataset, dense=True), np.sqrt(whole.variances[: whole.width])
    standardised = (held.matrix - whole.means[: whole.width]) / np.where(spread > 0, spread, 1.0)
    return are_copies(standardised, held.targets, held.counts)


def leave_one_out(dataset: Dataset, whole: GramProblem, alphas: Floats, penalty: Penalty) -> HeldOutError:
    """A residual over one less its leverage is what a refit without the row would miss by. It takes one pass.

    A row's copies are left out with it.
    """
    layout, design, width, copied = dataset.layout, dataset.design, whole.width, _counts_are_copies(dataset, whole)
    n = dataset.census.rows if copied else dataset.census.n
    repeats = None  # by position: the weight that leaves with a row that is repeated outright
    if (held := searchable_rows(dataset)) and (sets := sets_of_copies(held)) is not None:
        repeats, n = by_position(held, np.bincount(sets, held.scale)[sets]), int(sets.max()) + 1
        dataset = Dataset(dataset.source, design, quiet=True)
        dataset.folds = Folds.numbering()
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

    def total(block: Block) -> Floats:
        matrix = layout.for_block(basis, block)
        matrix[0] = offset
        rows = block.times(shift, matrix)
        left = (rows * rows) @ gains
        left += constant
        leaving = repeats[block.folds] if repeats is not None else block.scale if copied else block.weights
        if leaving is not None:
            left *= leaving[:, None]
        scale = np.ones(block.length) if block.scale is None else np.require(block.scale, np.float64, ["C", "W"])
        sums = np.zeros((targets, 2, gains.shape[1]))
        for target, factor in enumerate(design.formula.targets):
            y = block.select(block.factors.numbers(factor)) - whole.means[width + target]
            run_kernel(_add_misses, left.size * 1.5e-6, rows @ rotated[target], y, left, scale, sums[target])
        return sums.transpose(1, 0, 2)

    sums = dataset.reduce(total, rows=max(1024, _CACHED_VALUES // max(gains.shape)))
    mean, square = sums / whole.weight
    return HeldOutError(mean, np.sqrt(np.maximum(square - mean**2, 0.0) / max(n - 1, 1)), "leave-one-out")


@kernel
def _add_misses(fitted: Floats, y: Floats, leverage: Floats, scale: Floats, sums: Floats) -> None:
    """For each alpha, add up the second and fourth powers of what the rows are missed by when left out."""
    for r in range(len(y)):
        for at in range(fitted.shape[1]):
            left = 1 - leverage[r, at]
            square = ((fitted[r, at] - y[r]) / (np.nan if left < 1e-12 else left)) ** 2
            sums[0, at] += scale[r] * square
            sums[1, at] += scale[r] * square * square
