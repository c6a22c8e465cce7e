"""Checks signals and the options of filters."""

import math
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leastwise.errors import DataError, OptionError

Samples = NDArray[Any]  # float64 or complex128

LARGEST = 1e100  # leaves room for sums of squares
_THREADED = 4096  # numbers, from which BLAS may spend longer on waking its threads than on their sum


def numbers(values: Any, name: str, gaps: bool = False) -> Samples:
    """A contiguous, finite array. Integers keep their values. With `gaps`, it may hold NaN."""
    if np.ma.is_masked(values):
        raise DataError(f"There are masked values in {name}. Fill them.")
    try:
        array = np.asarray(values)
        if array.dtype.kind not in "biufcO":
            raise TypeError
        array = np.asarray(array, np.complex128 if array.dtype.kind == "c" else np.float64, order="C")
    except (TypeError, ValueError, OverflowError):
        raise DataError(f"Expected a rectangular array of numbers as {name}, but got {values!r:.60}.") from None
    known = np.where(np.isnan(array), 0, array) if gaps and np.isnan(array).any() else array
    parts = known.reshape(-1).view(np.float64)
    energy = np.vdot(parts, parts) if len(parts) < _THREADED else np.einsum("i,i", parts, parts)
    if not (energy <= LARGEST**2 or np.abs(parts).max() <= LARGEST):  # the first is quicker
        at = np.unravel_index(np.argmin(np.abs(known) <= LARGEST), array.shape)
        remedy = f"Rescale it to below {LARGEST:g}." if np.isfinite(array[at]) else "Replace it with a finite number."
        raise DataError(f"There is {array[at]:g} in {name} at {list(map(int, at))}. {remedy}")
    return array


def channels(values: Any, name: str, gaps: bool = False) -> Samples:
    """A row for each sample and a column for each channel."""
    array = numbers(values, name, gaps)
    if array.ndim > 2 or array.shape[1:] == (0,):
        raise DataError(f"The shape of {name} is {array.shape}. Give a row for each sample, a column for each channel.")
    return array if array.ndim == 2 else array.reshape(-1, 1)


def single(values: Any, name: str) -> Samples:
    """One channel, as a vector."""
    array = channels(values, name)
    if array.shape[1] != 1:
        raise DataError(f"The shape of {name} is {array.shape}. Give one channel, with a row for each sample.")
    return array[:, 0]


def pair(primary: Any, reference: Any) -> tuple[Samples, Samples]:
    """The primary as a vector, and as many rows of references."""
    primary, reference = single(primary, "the primary"), channels(reference, "the reference")
    if len(primary) != len(reference):
        remedy = "Transpose the reference." if len(primary) == reference.shape[1] > 1 else "Cut them to one length."
        raise DataError(f"The primary has {len(primary):,} samples and the reference {len(reference):,}. {remedy}")
    return primary, reference


def whole(value: Any, name: str, least: int = 1, most: float = math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
        span = f"from {least:,} to {most:,}" if most < math.inf else f"of at least {least:,}"
        raise OptionError(f"{name}={value!r:.40} must be a whole number {span}.")
    return int(value)


def positive(value: Any, name: str) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise OptionError(f"{name}={value!r:.40} must be a finite number above 0.")
    return float(value)
