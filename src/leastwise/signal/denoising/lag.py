"""Finds how late a reference is, to a few samples, whatever its clock does."""

import numpy as np

from leastwise.signal.correlations import correlate
from leastwise.signal.denoising.frames import Array, Frames, flattened

MOST_DRIFT = 330e-6  # a little over what is promised
_CLEAR = 9  # robust standard deviations by which a peak must stand out
_LOYALTY = 0.2  # the handicap of the farthest lag: of a periodic signal's equal peaks, the nearest wins


def find_lag(primary: Array, reference: Array, frames: Frames) -> int | None:
    """The lag at the middle of `primary`, if one stands out. The reference has the range to search at each end."""
    length = len(primary)
    most = (len(reference) - length) // 2
    ours, theirs = (frames.joined(flattened(frames.spectra(one)), len(one))[:, None] for one in (primary, reference))
    # Drift smears a long correlation. So short ones are squared, and added along every line that drift could draw.
    block = max(-(-length // 16), min(length, 2048))
    width = 1 + 2 * int(block * MOST_DRIFT / 2)
    bins = (2 * most + 1) // width
    starts = np.arange(0, length, block)
    energies = np.empty((len(starts), bins))
    for energy, start in zip(energies, starts, strict=True):
        sums = correlate(ours[start : start + block], theirs[start : start + block + 2 * most], -2 * most, 2 * most + 1)
        energy[:] = (sums[::-1, 0, 0][: bins * width] ** 2).reshape(bins, width).sum(axis=1)
    steps = int(length * MOST_DRIFT / width / 2) + 1
    places = (starts + block / 2) / length * 2 - 1
    totals = np.zeros(bins)
    for step in range(-steps, steps + 1):
        line = sum(np.roll(energy, -round(step * place)) for energy, place in zip(energies, places, strict=True))
        totals = np.maximum(totals, line)
    lags, heights = np.arange(bins) * width + width // 2 - most, np.sqrt(totals)
    best = np.argmax(heights * (1 - _LOYALTY * np.abs(lags) / most))
    others = heights[heights > 1e-3 * heights[best]]  # not those at which the signals do not even overlap
    if not len(others):
        return None
    middle, upper = np.quantile(others, [0.5, 0.84])
    return int(lags[best]) if heights[best] > middle + _CLEAR * (upper - middle) else None
