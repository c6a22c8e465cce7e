"""The log loss of predicted probabilities, checked and summed while each block of rows is in the cache."""

import math
from typing import Any

import numpy as np

from leastwise.errors import DataError, OptionError, listing
from leastwise.info.inputs import (
    Array,
    both_outcomes,
    check_distributions,
    coded,
    label_array,
    log_softmax,
    numbers,
    outcomes_last,
    unit,
)
from leastwise.numerics.indexes import require_paired
from leastwise.numerics.threads import ordered_map

_BLOCK_VALUES = 1 << 18
_THREADED_FROM = 1 << 22


def log_loss(
    labels: Any,
    probabilities: Any,
    base: float | None = None,
    axis: int = -1,
    *,
    classes: Any = None,
    weights: Any = None,
    logits: bool = False,
) -> float:
    """The mean of -log(the probability given to the true class): infinite if one of those is zero.

    Args:
        labels: Column numbers from 0; other labels, whose sorted order is that of the columns; or one-hot rows.
        probabilities: A row for each label and a column for each class, or a vector for the second of two classes.
        axis: The one that runs over the classes.
        classes: The label of each column, such as `fit.classes`.
        weights: Of the rows.
        logits: Whether `probabilities` holds logits, or log-odds if it is a vector.

    Example:
        >>> import leastwise as lw
        >>> round(lw.info.log_loss([1, 2, 0], [[0.3, 0.5, 0.2], [0, 0, 1], [0.4, 0.5, 0.1]]), 6)
        0.536479
    """
    name, nats = "the predictions", unit(base)
    if axis in (-1, 1):
        require_paired({"the labels": labels, name: probabilities, "the weights": weights})
    p, truth = outcomes_last(numbers(probabilities, name), axis, name), label_array(labels, "the labels")
    if p.ndim not in (1, 2) or truth.ndim not in (1, 2):
        raise DataError(f"The labels have shape {truth.shape} and {name} {p.shape}. Give a row of each for every case.")
    p, truth = (own[:, 0] if own.shape[1:] == (1,) else own for own in (p, outcomes_last(truth, axis, "the labels")))
    width = 2 if p.ndim == 1 else p.shape[1]
    if len(truth) != len(p):
        raise DataError(f"There are {len(truth):,} labels, but {len(p):,} rows of predictions. Give one for each row.")
    if truth.ndim == 2:
        truth = numbers(truth, "one-hot labels")
        if truth.shape[1] != width:
            raise DataError(f"The one-hot labels have {truth.shape[1]} columns, but {name} are for {width} classes.")
    else:
        names = list(getattr(probabilities, "columns", ())) if p.ndim == 2 and axis in (1, -1) else []
        truth = _columns(truth, width, classes, names, _declared(labels))
    scale = None if weights is None else _shares(weights, len(p))
    step = max(_BLOCK_VALUES // width, 1)

    def total(start: int) -> float:
        rows = slice(start, start + step)
        losses = _losses(truth[rows], p[rows], logits, start)
        return float(losses.sum() if scale is None else np.where(scale[rows] > 0, losses, 0.0) @ scale[rows])

    run = ordered_map if p.size >= _THREADED_FROM else map
    mean = math.fsum(run(total, iter(range(0, len(p), step)))) / (len(p) if scale is None else float(scale.sum()))
    return max(mean, 0.0) / nats + 0.0


def _losses(truth: Array, p: Array, logits: bool, start: int) -> Array:
    name, logged = "the predictions", logits or p.ndim == 1
    if p.ndim == 1:
        p = both_outcomes(p, logits, name, start)[1]
    elif logits:
        p = log_softmax(p, name, start)
    else:
        check_distributions(p, name, start)
    with np.errstate(divide="ignore"):
        if truth.ndim == 1:
            flat = p.flags.c_contiguous
            chosen = p.take(np.arange(0, p.size, p.shape[1]) + truth) if flat else p[np.arange(len(p)), truth]
            return -(chosen if logged else np.log(chosen, dtype=np.float64))
        check_distributions(truth, "the one-hot labels", start)
        rows, columns = np.nonzero(truth)
        chosen = p[rows, columns]
        return -np.bincount(rows, truth[rows, columns] * (chosen if logged else np.log(chosen, dtype=np.float64)))


def _declared(labels: Any) -> list[Any]:
    """The categories of a pandas categorical or a polars enum."""
    categories = getattr(getattr(labels, "dtype", None), "categories", None)
    return list(categories.to_list()) if categories is not None and hasattr(categories, "to_list") else []


def _columns(labels: Array, width: int, classes: Any, names: list[Any], declared: list[Any]) -> Array:
    """The column that each label stands for."""
    plain = classes is None and not names and not declared
    if plain and labels.dtype.kind in "bi" and labels.min() >= 0 and labels.max() < width:
        return labels.astype(np.int64, copy=False)
    distinct, codes = coded(labels, "the labels")
    if classes is not None:
        given = label_array(classes, "classes")
        if given.shape != (width,) or len(coded(given, "classes")[0]) != width:
            raise OptionError(f"classes must list {width} distinct labels, one for each column of the predictions.")
        order = given.tolist()
    elif set(names) >= set(distinct):
        order = names
    elif declared and [label for label in declared if label in set(distinct)] != distinct:
        raise DataError(
            f"The labels declare the order {listing(declared)}, which is not the sorted one. "
            "Say which the columns follow, with classes=[...]."
        )
    elif len(declared) == width:
        order = declared
    elif set(distinct) <= set(range(width)):
        order = list(range(width))
    elif len(distinct) == width:
        order = distinct
    else:
        raise DataError(
            f"The labels are {listing(distinct)}, but the predictions are for {width} classes. "
            "Name the label of each column, with classes=[...]."
        )
    place = {label: i for i, label in enumerate(order)}
    if unknown := [label for label in distinct if label not in place]:
        raise DataError(f"The labels hold {listing(unknown)}, but the classes are {listing(order)}.")
    return np.array([place[label] for label in distinct])[codes]


def _shares(weights: Any, rows: int) -> Array:
    scale = numbers(weights, "weights").astype(np.float64)
    if scale.shape != (rows,) or not (scale.min() >= 0 and 0 < scale.max() < np.inf):
        raise DataError(f"weights must be {rows:,} finite numbers, none negative and not all zero.")
    return scale / scale.max()
