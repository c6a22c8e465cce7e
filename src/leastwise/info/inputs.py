"""Checks probabilities, logits and labels, and takes logarithms without loss."""

import math
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leastwise.errors import DataError, OptionError

Array = NDArray[Any]


def unit(base: Any) -> float:
    """The nats in one unit of this base."""
    if base is None:
        return 1.0
    if not isinstance(base, Real) or not 1 < float(base) < math.inf:
        raise OptionError(f"base={base!r:.40} must be a number above 1, such as 2 for bits.")
    return math.log(base)


def _array(values: Any, name: str) -> Array:
    if np.ma.is_masked(values):
        raise DataError(f"There are masked values in {name}. Drop or fill them.")
    try:
        return np.asarray(values)
    except ValueError:
        raise DataError(f"The rows of {name} differ in length. Give a rectangular array.") from None


def numbers(values: Any, name: str) -> Array:
    """Real numbers, in their own type."""
    array = _array(values, name)
    if not array.size:
        raise DataError(f"There are no values in {name}.")
    if array.dtype.kind in "biuf":
        return array
    try:
        if array.dtype.kind == "O":
            return array.astype(np.float64)
    except (TypeError, ValueError):
        pass
    raise DataError(f"Expected real numbers in {name}, but got {array.ravel()[:3].tolist()!r:.80}.")


def outcomes_last(values: Array, axis: Any, name: str) -> Array:
    if not isinstance(axis, int | np.integer | None) or (axis and not -values.ndim <= axis < values.ndim):
        raise OptionError(f"axis={axis!r} is not an axis of {name}, whose shape is {values.shape}.")
    if axis is None:
        return values.ravel()
    return values if axis == -1 or values.ndim < 2 else np.moveaxis(values, axis, -1)


def _first(bad: Array, start: int) -> tuple[tuple[int, ...], str]:
    """Where the first culprit lies, and how to say so, if these are the rows from `start` on."""
    at = tuple(map(int, np.unravel_index(bad.argmax(), bad.shape)))
    return at, f" at {[at[0] + start, *at[1:]]}" if at else ""


def check_chances(p: Array, name: str, start: int = 0) -> None:
    """Each value is the probability of an event of its own."""
    if not (p.min() >= 0 and p.max() <= 1):
        at, where = _first(~((p >= 0) & (p <= 1)), start)
        raise DataError(f"There is {p[at]:g} in {name}{where}. A probability lies from 0 to 1, and is never negative.")


def check_distributions(p: Array, name: str, start: int = 0) -> None:
    """The last axis holds a distribution, to within the rounding of its type."""
    if not p.min() >= 0:
        at, where = _first(~(p >= 0), start)
        raise DataError(f"There is {p[at]:g} in {name}{where}. A probability is never negative or missing.")
    tolerance = 1e-6 if p.dtype.kind != "f" or p.itemsize >= 8 else float(np.finfo(p.dtype).eps) ** 0.75
    with np.errstate(all="ignore"):
        sums = p @ np.ones(p.shape[-1])
    if not (sums.min() >= 1 - tolerance and sums.max() <= 1 + tolerance):
        at, where = _first(~(np.abs(sums - 1) <= tolerance), start)
        raise DataError(
            f"The values of {name}{where} sum to {sums[at]:.9g}, not to 1. Divide them by their sum, or check the axis."
        )


def log_softmax(logits: Array, name: str, start: int = 0) -> Array:
    """The logarithms of the probabilities. That of a near certainty keeps its digits."""
    top = logits.max(axis=-1, keepdims=True).astype(np.float64)
    leading = logits == top
    leaders = leading.sum(axis=-1, keepdims=True)
    if (bad := np.isnan(top) | (top == -np.inf) | ((top == np.inf) & (leaders > 1))).any():
        raise DataError(
            f"The logits of {name}{_first(bad[..., 0], start)[1]} give no distribution. "
            "They need no NaN, at most one +inf, and a value above -inf."
        )
    with np.errstate(all="ignore"):
        gaps = np.where(leading, 0.0, logits - top)
        return gaps - np.log1p((np.exp(gaps) - leading).sum(axis=-1, keepdims=True) + (leaders - 1))


def both_outcomes(values: Array, logits: bool, name: str, start: int = 0) -> tuple[Array, Array]:
    """From an event's probability or log-odds: the probabilities of its absence and of itself, and their logarithms."""
    values = values.astype(np.float64)
    if logits:
        logs = log_softmax(np.stack([np.zeros_like(values), values], axis=-1), name, start)
        return np.exp(logs), logs
    check_chances(values, name, start)
    with np.errstate(divide="ignore"):
        return np.stack([1 - values, values], axis=-1), np.stack([np.log1p(-values), np.log(values)], axis=-1)


def distribution(given: Any, name: str, axis: int | None, logits: bool) -> tuple[Array, Array]:
    """Probabilities along the last axis, and their logarithms. A lone number is a coin's."""
    values = numbers(given, name)
    if not values.ndim:
        return both_outcomes(values, logits, name)
    values = outcomes_last(values, axis, name)
    if logits:
        logs = log_softmax(values, name)
        return np.exp(logs), logs
    check_distributions(values, name)
    values = values.astype(np.float64, copy=False)
    with np.errstate(divide="ignore"):
        return values, np.log(values)


def label_array(values: Any, name: str) -> Array:
    array = _array(values, name)
    if array.dtype.kind == "U" and isinstance(values, list | tuple):  # NumPy would spell a NaN among them as text
        return np.array(values, object)
    return array


def coded(labels: Array, name: str) -> tuple[list[Any], Array]:
    """The distinct labels in order, and each row's place among them."""
    if labels.ndim != 1 or not len(labels):
        raise DataError(f"Expected one column of labels in {name}, but its shape is {labels.shape}.")
    if (
        labels.dtype.kind in "iu"
        and (low := int(labels.min())) + 2**31 >= 0
        and (int(labels.max()) <= min(low + 4 * len(labels), 2**31))
    ):  # counting beats sorting
        steps = np.subtract(labels, low, dtype=np.int64, casting="unsafe")
        present = np.bincount(steps) > 0
        return (np.flatnonzero(present) + low).tolist(), steps if present.all() else (present.cumsum() - 1)[steps]
    try:
        if labels.dtype.kind == "O":
            rows = labels.tolist()
            distinct = sorted(set(rows))
            codes = np.fromiter(map({label: i for i, label in enumerate(distinct)}.__getitem__, rows), np.int64)
        else:
            found = np.unique(labels)
            distinct, codes = found.tolist(), found.searchsorted(labels)
        if all(label is not None and label == label for label in distinct):
            return distinct, codes
    except TypeError:
        pass
    raise DataError(f"There are missing values, or a mix of types, in {name}. Drop those rows, or make them a label.")
