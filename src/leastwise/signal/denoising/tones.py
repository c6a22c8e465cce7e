"""Steady tones of the wanted signal, which are kept out of the fit.

A broadband reference has a little of every frequency, and a long filter can raise that to mimic part of a tone. This
works on held-out samples too, so they cannot warn of it.
"""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft, ndimage

from leastwise.signal.denoising.frames import Array, power
from leastwise.signal.denoising.length import choose_length
from leastwise.signal.denoising.weighted import Filter, WeightedRegression

_TOWERING = 25  # times the median power around it: noise alone gets there in one bin of a million
_SURROUNDINGS = 128  # bins, which is far more than a filter smears a tone over
_BESIDE = 0.1  # of the greatest power among those: a lesser peak may be that smear, and waits for the next turn
_NOTABLE = 0.01  # of the residual's power: fainter tones stay in the last fit, since taking them out costs accuracy
_DEAF = 0.15  # where a reference dips this far, a peak is noise that it missed
_TURNS = 12
_MOST = 128  # tones in a turn


def fit_between_tones(problem: WeightedRegression, start: Filter) -> tuple[WeightedRegression, Filter]:
    """The problem with the tones out of its primary, and the filter of the best length."""
    notched, fir = _notched(problem, start, problem.gram.references)
    fir = choose_length(notched, fir)
    # Noise that the first filter was too short for may have hidden more tones.
    again, refitted = _notched(notched, fir, problem.gram.references)
    if again is not notched:
        notched, fir = again, choose_length(again, refitted)
    if notched is problem:
        return problem, fir
    residual = problem.primary - problem.estimate(fir)
    tones = residual - (notched.primary - notched.estimate(fir))
    if tones.var() > _NOTABLE * residual.var():
        problem = problem.of(problem.primary - tones, problem.references)
    return problem, fir


def _notched(problem: WeightedRegression, fir: Filter, originals: Array) -> tuple[WeightedRegression, Filter]:
    """With the tones' frequencies out of the primary and the references alike, which leaves the path as it was.
    It goes in turns, since a loud tone hides faint ones."""
    for _ in range(_TURNS):
        residual = (problem.primary - problem.estimate(fir)) * problem.usable
        if not len(frequencies := _foreign_frequencies(residual, originals)):
            break
        waves = _waves(residual, frequencies)
        share = waves @ residual / (waves @ waves + 1e-30)  # close tones would be counted twice
        before, after = problem.frames.spectra(np.array([residual, residual - share * waves]))
        if problem.gain(before, after, problem.rows) < 0:
            break  # they are absent from the pauses, so they are peaks of a noise that the filter missed
        signals = (problem.primary, *problem.gram.references)
        own, *heard = (share * _waves(one * problem.usable, frequencies) for one in signals)
        margins = (0, 0), (problem.reach, problem.reach)
        problem = problem.of(problem.primary - own, problem.references - np.pad(heard, margins))
        fir = problem.fit(fir, problem.training, rounds=2)
    return problem, fir


def _foreign_frequencies(residual: Array, references: Array) -> Array:
    """Of the steady tones that are in the residual and in no reference, in cycles a sample."""
    window, size = np.hanning(len(residual)).astype(np.float32), fft.next_fast_len(len(residual), real=True)
    levels = power(fft.rfft(residual * window, size)) + 1e-30
    found = (levels > _TOWERING * _medians(levels, _SURROUNDINGS)) & (levels == ndimage.maximum_filter1d(levels, 5))
    found &= levels > _BESIDE * ndimage.maximum_filter1d(levels, _SURROUNDINGS)
    for reference in references if found.any() else ():
        heard = power(fft.rfft(reference * window, size))
        found &= ndimage.maximum_filter1d(heard, 5) <= _TOWERING * _medians(heard, _SURROUNDINGS)
        found &= _medians(heard, _SURROUNDINGS // 4) >= _DEAF * _medians(heard, 4 * _SURROUNDINGS)
    bins = np.flatnonzero(found)[np.argsort(-levels[found])[:_MOST]]
    below, at, above = np.log(np.pad(levels, 1, "reflect")[bins + np.arange(3)[:, None]])
    return (bins + (above - below) / (2 * (2 * at - above - below) + 1e-9)) / size


def _medians(levels: Array, width: int) -> Array:
    """A running median, in steps of a quarter of its width."""
    step = width // 4
    padded = np.pad(levels, ((width - step) // 2, (width + step) // 2), "reflect")
    return np.repeat(np.median(sliding_window_view(padded, width)[::step], axis=1), step)[: len(levels)]


def _waves(samples: Array, frequencies: Array) -> Array:
    """The samples' part at these frequencies, in cycles a sample. Each wave's envelope is a parabola, so that it can
    swell and turn. Working in blocks takes two matrix products, however many waves there are."""
    width = math.isqrt(len(samples))
    blocks = np.pad(samples, (0, -len(samples) % width)).reshape(-1, width)
    within = np.exp(2j * np.pi * np.outer(np.arange(width), frequencies))
    starts = np.exp(2j * np.pi * np.outer(np.arange(len(blocks)) * width, frequencies))
    shapes = np.linalg.qr(np.vander(np.linspace(-1, 1, len(blocks)), 3))[0]
    envelopes = shapes @ (shapes.T @ (blocks @ within.conj() / starts)) * 2 / width
    return ((envelopes * starts) @ within.T).real.ravel()[: len(samples)].astype(np.float32)
