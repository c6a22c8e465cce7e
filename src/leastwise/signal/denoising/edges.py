"""Continues a reference beyond its ends, where a filter needs samples that were never recorded."""

import numpy as np
from scipy.linalg import lapack

from leastwise.signal.denoising.frames import Array

_SPAN, _ORDER = 4096, 128


def continue_ends(values: Array, first: int, last: int) -> None:
    """Put linear predictions, which fade out, before `first` and from `last` on."""
    for known, unknown in ((values[first:last], values[last:]), (values[first:last][::-1], values[:first][::-1])):
        known, unknown = known[-_SPAN:], unknown[:_SPAN]
        if len(unknown) and (scale := np.abs(known).max(initial=0)):
            fade = np.minimum(np.linspace(2, 0, _SPAN), 1)[: len(unknown)]
            unknown[:] = _predicted(known / scale, len(unknown)) * fade * scale


def _predicted(known: Array, count: int) -> Array:
    """By Burg's predictor, which keeps a hum going. `known` peaks at 1, and a prediction ends if it passes 2."""
    forward = backward = known
    errors, least = np.ones(1), 1e-9 * float(forward @ forward)
    for _ in range(min(_ORDER, len(known) // 16)):
        forward, backward = forward[1:], backward[:-1]
        if forward @ forward < 10 * least:  # further stages would fit rounding, and could blow up
            break
        reflection = -2 * (forward @ backward) / (forward @ forward + backward @ backward + least)
        forward, backward = forward + reflection * backward, backward + reflection * forward
        errors = np.append(errors, 0) + reflection * np.append(errors, 0)[::-1]
    order = len(errors) - 1
    pushes = np.append(-np.convolve(known[-order - 1 :], errors)[order + 1 :], np.zeros(count))[:count]
    values = lapack.dtbtrs(np.tile(errors, (count, 1)).T, pushes, uplo="L")[0]
    return np.where(np.logical_and.accumulate(np.abs(values) < 2), values, 0)
