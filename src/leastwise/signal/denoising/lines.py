"""Spectral lines, such as mains hum: finds them, follows their frequency, and estimates each harmonic's waveform.

A harmonic is turned down to zero frequency, frame by frame. What remains is its slowly changing amplitude and phase,
the envelope, which is smoothed as much as held-out frames say.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import fft, linalg, ndimage
from scipy.interpolate import CubicSpline

from leastwise.signal.denoising.frames import Array, Frames, power, power_of_two

_HOP = 0.08  # seconds, and at least four cycles
_WINDOW = 32  # frames over which the frequency is taken as steady
_RANGE = 0.02  # of the nominal frequency, either way
_LOCKED = 0.25  # hertz within which a line must keep to a multiple of the mains, or to its reference
_MOST_HARMONICS = 100
_GUIDES = 12  # the lowest harmonics, from which the frequency is judged
_STEADY = 256  # beyond this span, the envelope is a constant
_SPANS = 2.0 ** np.arange(9, -2, -1)  # of the smoothers to choose from, in frames
_FOLDS = 4
_CLEAR = 2  # a harmonic's power over that of the noise in its frames, if it is to give the phase
_EVIDENT, _WORTHWHILE = 12.0, 5.0  # gains in log-likelihood: for a line to be there, and for each harmonic


class Line(NamedTuple):
    """A line that was removed."""

    frequency: float  # its mean, in hertz
    amplitude: float  # its root mean square times the root of two, in the primary's units


class Hum(NamedTuple):
    estimate: Array
    trial: Array  # the same, each moment from frames that do not include it
    lines: dict[float, Line]  # by nominal frequency


def _peaks(levels: Array) -> Array:
    """The loudest bins of a spectrum that tower over their surroundings."""
    surroundings = ndimage.median_filter(levels, 33, mode="mirror") + 1e-30
    found = (levels > 300 * surroundings) & (levels == ndimage.maximum_filter1d(levels, 17))
    found[:16] = found[-4:] = False
    bins = np.flatnonzero(found & (levels > 1e-6 * levels.max()))
    return bins[np.argsort(-levels[bins])[:16]]


def reference_lines(references: Array, rate: float) -> list[float]:
    """The frequencies of the references' steady lines, in hertz."""
    frames = Frames(power_of_two(4 * rate, 8, references.shape[1] / 4))
    levels = power(frames.spectra(references)[:, 1:-2]).sum(axis=1)
    bins = np.unique(np.concatenate([_peaks(own) for own in levels]))
    return [float(one * rate / frames.size) for one in bins[np.diff(bins, prepend=-9) > 2]]


def _hop(rate: float, nominal: float) -> int:
    return round(max(math.ceil(_HOP * nominal), 4) * rate / nominal)


def shortest(rate: float, nominal: float) -> int:
    """The fewest samples in which a line can be followed."""
    return 2 * _FOLDS * _hop(rate, nominal)


def find_hum(samples: Array, usable: Array, rate: float, nominal: float, mains: bool) -> Hum | None:
    """The mains near `nominal` hertz with its harmonics, or else a reference's single line at it, if there is one."""
    if len(samples) < shortest(rate, nominal):
        return None
    hop = _hop(rate, nominal)
    count = int(np.clip(0.495 * rate // nominal, 1, _MOST_HARMONICS if mains else 1))
    guides, locked = min(count, _GUIDES), _LOCKED * min(hop / rate, _HOP)
    signal = _Demodulator(samples, usable, hop)

    def harmonics(count: int) -> dict[int, _Envelope]:
        """By order. What turns against the mains is some other tone, and stays."""
        fits = enumerate((_Envelope.of(one, signal.cover) for one in signal.envelopes(phase, count)), 1)
        return {order: fit for order, fit in fits if fit.gain > _WORTHWHILE and abs(fit.turning) < locked}

    phase = 2 * np.pi * nominal / rate * signal.times
    reach = min(_RANGE * nominal * hop / rate, 0.25) if mains else locked
    phase += signal.spread(_wandering(signal.envelopes(phase, guides), signal.cover, reach))
    fits = harmonics(guides)
    if sum(fit.gain - _WORTHWHILE for fit in fits.values()) < _EVIDENT + 0.04 * len(signal.cover):
        return None  # less than following the loudest noise would gain
    if not any(fit.gain > _EVIDENT for order, fit in fits.items() if order <= 3):
        return None  # higher up, the ranges of the harmonics are so wide that many a note falls in one
    for wanted in (guides, count):  # the harmonic that tells the phase best steadies itself and the others
        if merits := {order: order**2 * fit.clarity for order, fit in fits.items() if fit.clarity > _CLEAR}:
            best = max(merits, key=lambda order: merits[order])
            phase += signal.spread(np.unwrap(np.angle(fits[best].smooth)) / best)
        fits = harmonics(wanted)

    frequency = float(phase[-1] - phase[0]) / (len(phase) - 1) * rate / (2 * np.pi)
    hum, turn = Hum(np.zeros(len(samples)), np.zeros(len(samples)), {}), np.exp(1j * phase)
    for order, fit in fits.items():
        carrier, amplitude = turn**order, 2 * math.sqrt(power(fit.smooth).mean())
        hum.estimate[:] += 2 * (signal.spread(fit.smooth) * carrier).real
        hum.trial[:] += 2 * (signal.spread(fit.held_out) * carrier).real
        hum.lines[order * nominal] = Line(order * frequency + fit.turning * rate / hop, amplitude)
    return hum


class _Demodulator:
    """Half-overlapping Hann frames, whose length is a whole number of cycles, so that harmonics do not mix."""

    def __init__(self, samples: Array, usable: Array, hop: int) -> None:
        self.hop, self.times = hop, np.arange(len(samples), dtype=np.float64)
        count = len(samples) // hop
        self.first = (len(samples) - count * hop) // 2
        self.centres = self.first + hop * np.arange(1, count) - 0.5
        self.rise = np.sin(np.pi / 2 * (np.arange(hop) + 0.5) / hop) ** 2 / hop
        self.cover = (self._means(usable.astype(np.float64)) > 0.95).astype(np.float64)
        self.samples = samples - self.spread(self._means(samples))  # a wandering baseline would leak into them

    def _means(self, values: Array) -> Array:
        halves = values[self.first :][: (len(self.centres) + 1) * self.hop].reshape(-1, self.hop)
        return halves[:-1] @ self.rise + halves[1:] @ self.rise[::-1]

    def envelopes(self, phase: Array, count: int) -> Array:
        """Harmonics by frames."""
        turn, turned, rows = np.exp(-1j * phase), self.samples.astype(np.complex128), []
        for _ in range(count):
            turned *= turn
            rows.append(self._means(turned))
        return np.array(rows)

    def spread(self, values: Array) -> Array:
        """From frames to samples."""
        return CubicSpline(self.centres, values)(self.times)


def _weights(residual: Array, cover: Array) -> Array:
    """The inverse of each frame's noise, so that a heartbeat or a syllable has little say."""
    cells = ndimage.uniform_filter1d(power(residual), 3)
    cells += np.quantile(cells, 0.3, axis=-1, keepdims=True) + 1e-12 * cells.max() + 1e-30
    return cover / cells


def _wandering(envelopes: Array, cover: Array, reach: float) -> Array:
    """The phase that the line gains on its nominal frequency, frame by frame. `reach` is in cycles a frame."""
    count, size = envelopes.shape[1], 16 * _WINDOW
    width = min(_WINDOW, count)
    starts = np.linspace(0, count - width, 2 * count // width - 1).round().astype(int)
    weighted = envelopes * _weights(envelopes, cover)
    offsets = np.arange(-int(reach * size), int(reach * size) + 1)
    scores = np.zeros((len(starts), len(offsets)))
    for order, row in enumerate(weighted, 1):
        levels = power(fft.fft(row[starts[:, None] + np.arange(width)] * np.hanning(width + 2)[1:-1], size))
        levels /= np.median(levels, axis=1, keepdims=True) + 1e-300
        scores += np.log1p(levels / 4)[:, offsets * order % size] * (np.abs(offsets * order) < size / 2) / order**0.5
    # Viterbi's best path, at a price for each change of frequency and a small one for leaving the nominal.
    scores -= 0.2 * np.abs(offsets) / offsets.max()
    moves, totals, choices = 0.25 * np.abs(offsets[:, None] - offsets), scores[0], []
    for row in scores[1:]:
        choices.append((totals - moves).argmax(axis=1))
        totals = row + (totals - moves).max(axis=1)
    path = [int(totals.argmax())]
    for choice in reversed(choices):
        path.append(choice[path[-1]])
    speeds = np.interp(np.arange(count), starts + (width - 1) / 2, offsets[path[::-1]]) / size
    return 2 * np.pi * np.cumsum(ndimage.gaussian_filter1d(speeds, _WINDOW / 2, mode="nearest"))


class _Envelope(NamedTuple):
    smooth: Array
    held_out: Array
    gain: float  # in the log-likelihood of held-out frames
    clarity: float  # the typical ratio of its power to that of the noise

    @property
    def turning(self) -> float:
        """In cycles a frame."""
        return float(np.angle(np.vdot(self.smooth[:-1], self.smooth[1:]))) / (2 * np.pi)

    @staticmethod
    def of(values: Array, cover: Array) -> "_Envelope":
        if not cover.any():
            return _Envelope(0 * values, 0 * values, 0.0, 0.0)
        # A running median ignores a heartbeat, and keeps the step where a hum is switched on.
        typical = ndimage.median_filter(values.real, 15) + 1j * ndimage.median_filter(values.imag, 15)
        weights = _weights(values - typical, cover)
        folds = np.arange(len(values)) // (1 + (len(values) > 32)) % _FOLDS
        best = _Envelope(0 * values, 0 * values, -math.inf, 0.0)
        for span in _SPANS[(_SPANS > _STEADY) | (len(values) >= _SPANS)]:
            held_out = np.choose(folds, [_smoothed(values, weights * (folds != k), span) for k in range(_FOLDS)])
            left = power(values - held_out)
            # Each cell against its own size, so that the gain is near a count of frames times a log ratio.
            gain = float(cover @ np.log((1 + weights * power(values)) / (1 + weights * left))) * 2
            if gain > best.gain + 1:
                clarity = float(np.median(power(held_out)) / (np.median(left) + 1e-30))
                best = _Envelope(_smoothed(values, weights, span), held_out, gain, clarity)
        return best


def _smoothed(values: Array, weights: Array, span: float) -> Array:
    """Whittaker's smoother: weighted least squares with a penalty on second differences."""
    weights = weights / (weights.mean() + 1e-300) + 1e-6
    if span > _STEADY:
        return np.full(len(values), weights @ values / weights.sum())
    ones = np.full(len(values) - 2, float(span) ** 4)
    bands = [np.convolve(ones, own) for own in ([1, 4, 1], [-2, -2, 0], [1, 0, 0])]
    bands[0] += weights
    return linalg.solveh_banded(np.array(bands), weights * values, lower=True, check_finite=False)
