"""Tells copies of one observation from observations that happen to be equal. Tuning leaves copies out together."""

from typing import Any

import numpy as np

from leastwise.dataset.dataset import Dataset
from leastwise.dataset.gather import Gathered, gather
from leastwise.design.folds import Folds
from leastwise.design.formula import evaluate
from leastwise.numerics.equal_rows import distinct
from leastwise.numerics.extended import Floats, Indices
from leastwise.sources.source import Request

_EXCESS = 3.0  # ties are natural up to this many times the odds that neighbouring rows share a target
_NATURAL_SHARE = 0.1  # of the rows: with classes, this many may be equal to others merely by rounding
_SAMPLED = 256  # points whose neighbours are looked at
_MOST_SEARCHED = 5_000_000  # values: rows that are repeated outright are looked for only in a table that can be held
_BYTES_A_VALUE = 4  # of a file whose length is not known
_PROJECTIONS = 24  # that stand in for sparse columns


def split_with_copies(dataset: Dataset, count: int, seed: int = 0, forward: bool = False) -> None:
    """Plan a dataset's folds, so that rows which are repeated outright share one."""
    dataset.split(count, seed, forward)
    plan = dataset.folds
    if not plan or plan.groups is not None or forward:
        return
    if (held := searchable_rows(dataset)) and (sets := sets_of_copies(held)) is not None:
        dataset.folds = plan._replace(originals=by_position(held, sets))


def searchable_rows(dataset: Dataset) -> Gathered | None:
    """The rows, with their positions for folds, if they can be read again and are few enough to hold."""
    source, design = dataset.source, dataset.design
    width = len(design.dense_keys) + len(design.sparse_terms)
    values = source.most_rows * width if source.most_rows else source.stored_bytes / _BYTES_A_VALUE
    if not (source.repeatable and 0 < values <= _MOST_SEARCHED) or _targets_all_differ(dataset):
        return None
    numbered = Dataset(source, design, quiet=True)
    numbered.folds = Folds.numbering()
    return gather(numbered)


def _targets_all_differ(dataset: Dataset) -> bool:
    """Whether a look at one column in memory shows that no row is repeated."""
    design, targets = dataset.design, dataset.design.formula.targets
    if not (dataset.source.in_memory and targets) or design.labelled or targets[0].categorical:
        return False
    parts = dataset.source.map(lambda table: evaluate(targets[0], table, design.schema), Request(targets[0].columns))
    ordered = np.sort(np.concatenate([np.empty(0), *parts]))
    return bool((ordered[1:] != ordered[:-1]).all())


def by_position(held: Gathered, values: Any) -> Any:
    """From a value for each of `searchable_rows`, one for each position up to their last."""
    spread = np.zeros(held.folds[-1] + 1, values.dtype)
    spread[held.folds] = values
    return spread


def sets_of_copies(held: Gathered) -> Indices | None:
    """A number that each row shares with its copies, in order of appearance. None if no row is a copy of another."""
    x, y = held.matrix, held.targets
    if not x.shape[1] or (kinds := len(distinct(y)[1])) == len(y):
        return None
    if not isinstance(x, np.ndarray):
        x = x @ np.random.default_rng(0).standard_normal((x.shape[1], _PROJECTIONS))
    sets, firsts = distinct(np.c_[distinct(x)[0], y])
    if len(y) - len(firsts) <= (_NATURAL_SHARE * len(y) if kinds**2 <= len(y) else 0):
        return None
    with np.errstate(all="ignore"):
        standardised = np.nan_to_num((x - x.mean(axis=0)) / x.std(axis=0), posinf=0.0, neginf=0.0)
    return sets if are_copies(standardised, y, held.counts) else None


def are_copies(x: Floats, y: Floats, counts: Floats) -> bool:
    """Whether there are observations with equal x and y, and too many for chance. `x` is standardised.

    Chance is judged by how often a target recurs at the nearest other x. So with a measured target, or a measured x,
    equal rows are copies. With classes or ratings at a few values of x, they are not.
    """
    points, firsts = distinct(x)
    sizes = np.bincount(points, counts).astype(np.float64)
    if sizes.max() < 2:
        return False
    from scipy.sparse import csr_array

    targets, kinds = distinct(y)
    cells = csr_array((counts, (points, targets)))  # the observations of each target at each point
    pairs, tied = sizes * (sizes - 1), cells.data @ (cells.data - 1)
    few_values = len(firsts) ** 2 <= sizes.sum() and 2 * len(kinds) <= cells.nnz
    if not tied or few_values:
        return False
    if len(firsts) == 1:
        return cells.nnz > 1
    chance = _shared_with_neighbours(x[firsts], cells / sizes[:, None], pairs)
    return bool(tied * (1 - chance) >= _EXCESS * chance * (pairs.sum() - tied))


def _shared_with_neighbours(points: Floats, shares: Any, pairs: Floats) -> float:
    """The chance that an observation has the same target as one at the nearest other point."""
    evenly = (np.arange(_SAMPLED) + 0.5) / _SAMPLED * pairs.sum()
    own, times = np.unique(np.searchsorted(pairs.cumsum(), evenly), return_counts=True)
    halves = np.einsum("ij,ij->i", points, points) / 2

    def nearest(point: int) -> int:
        distances = halves - points @ points[point]
        distances[point] = np.inf
        return int(distances.argmin())

    others: Indices = np.array([nearest(point) for point in own])
    shares = shares.tocsr()
    return float(np.average(shares[own].multiply(shares[others]).sum(axis=1), weights=times))
