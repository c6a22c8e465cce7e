"""A Kalman filter over two numbers that all bands share: how late the echo has become, and how fast that grows."""

from typing import Any

import numpy as np

from leastwise.numerics.jit import inner
from leastwise.signal.live.bands import Bands

Clock = Any  # an array of one record, which kernels can change in place

_DRIFT = 125e-6**2  # the variance of the drift, before anything is known
_JITTER, _CREEP = 3e-11, 4e-12  # the variances that the lateness, in seconds, and the drift gain in a second
_MOST_LATENESS = 2e-9  # its greatest variance
_CAUTION = 3.0  # frames overlap, so each tells less than it seems to, by this factor
_FIELDS = [(name, float) for name in ("lateness", "drift", "lateness_var", "covariance", "drift_var")]


def new_clock(drift: float) -> Clock:
    return np.array([(0.0, drift, 0.0, 0.0, _DRIFT)], _FIELDS)


@inner
def turns(clock: Clock, radians: Bands) -> Bands:
    """What each of these evenly spaced bands is multiplied by when its signal is advanced by the lateness."""
    turn, step, phase = np.empty(len(radians), np.complex64), np.exp(1j * clock[0].lateness * radians[1]), 1 + 0j
    for k in range(len(turn)):
        turn[k], phase = phase, phase * step
    return turn


@inner
def measure_lateness(error: Bands, estimate: Bands, variance: Bands, radians: Bands) -> tuple[float, float]:
    """The score and the information for a delay of the estimate, which would turn each band by its frequency."""
    score = information = 0.0
    for k in range(len(error)):
        weight = radians[k] / np.float64(variance[k])
        score -= (error[k] * estimate[k].conjugate()).imag * weight
        information += (estimate[k].real ** 2 + estimate[k].imag ** 2) * weight * radians[k]
    return score, information


@inner
def advance_clock(clock: Clock, seconds: float, score: float, information: float) -> None:
    own = clock[0]
    late = min(own.lateness_var + seconds * (2 * own.covariance + seconds * own.drift_var + _JITTER), _MOST_LATENESS)
    drift = min(own.drift_var + seconds * _CREEP, _DRIFT)
    both, total = min(own.covariance + seconds * own.drift_var, (late * drift) ** 0.5), late * information + _CAUTION
    own.lateness_var, own.covariance = late * _CAUTION / total, both * _CAUTION / total
    own.drift_var = drift - both**2 * information / total
    own.drift += both / total * score
    own.lateness += late / total * score + own.drift * seconds
