"""exp and log as plain arithmetic, so that a kernel's loops over them run on vectors. Both are good to two ulps."""

import math

import numpy as np

from leastwise.numerics.jit import inner
from leastwise.numerics.simd import fma

_ROUNDER = 1.5 * 2.0**52  # adding it leaves the nearest whole number in the low bits
_LN2_HIGH, _LN2_LOW = 0.6931471805599453, 2.3190468138462996e-17
_EXP_SERIES = tuple(1 / math.factorial(k) for k in range(13, -1, -1))
_LOG_SERIES = tuple(2 / k for k in range(21, 0, -2))
_ROOT_HALF = int(np.float64(0.5**0.5).view(np.int64))


@inner
def exp(x: float) -> float:
    """For x up to 709. It is zero below -708."""
    rounded = fma(x, 1 / _LN2_HIGH, _ROUNDER)
    whole = rounded - _ROUNDER
    rest = fma(-whole, _LN2_LOW, fma(-whole, _LN2_HIGH, x))
    total = 0.0
    for coefficient in _EXP_SERIES:
        total = fma(total, rest, coefficient)
    power = np.int64((np.float64(rounded).view(np.int64) + 1023) << 52).view(np.float64)
    return 0.0 if x < -708.0 else total * power


@inner
def log(x: float) -> float:
    """For x from 1 on."""
    bits = np.float64(x).view(np.int64)
    exponent = np.int64(np.uint64(bits - _ROOT_HALF) >> np.uint64(52))
    near_one = np.int64(bits - (exponent << 52)).view(np.float64)
    ratio = (near_one - 1) / (near_one + 1)
    total = 0.0
    for coefficient in _LOG_SERIES:
        total = fma(total, ratio * ratio, coefficient)
    whole = np.int64(exponent + np.float64(_ROUNDER).view(np.int64)).view(np.float64) - _ROUNDER
    return fma(whole, _LN2_HIGH, ratio * total)
