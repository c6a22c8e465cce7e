"""A Kalman filter over the echo's path, which finds for itself how loud the near end is and how fast the path moves."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import fft, ndimage

from leastwise.numerics.extended import Floats, Indices
from leastwise.numerics.jit import inner, kernel
from leastwise.signal.live.bands import (
    AVERAGE,
    EARLIER,
    LATEST,
    TINY,
    BandFilter,
    Bands,
    band_filter,
    by_band,
    by_group,
    correct,
    hear,
    loosen,
    predict,
    remember,
)
from leastwise.signal.live.clock import Clock, advance_clock, measure_lateness, new_clock, turns
from leastwise.signal.live.framing import Framing
from leastwise.signal.live.lanes import LANES
from leastwise.signal.live.prior import fitted_prior, typical_prior

_LARGEST_PRIOR = 1e18  # leaves room in float32
_CAUTION = np.float32(2.5)  # frames overlap, so each tells less than its noise suggests, by this factor
_RISE, _FALL = np.float32(0.85), np.float32(0.55)  # the memory of the noise's power, from frame to frame
_LOW_BANDS, _LOW_FALL = 2, np.float32(0.9)  # a rumble passes slowly through zero, which is no sign of quiet
_EXPLAINED = np.float32(5)  # an error's power beyond this many times the doubt is noise at once
_LEAKAGE = np.float32(1e-7)  # of the loudest band: what is fainter may be that band's, let through by the window
_SETTLED, _LONGEST_WAIT = 0.1, 4  # a group whose doubt matters less learns from one of at most this many frames
_REMEMBER_EVERY, _WANDER_EVERY = 3, 16  # frames
_LEAST_WANDER, _MOST_WANDER = 2e-4, 2.0  # the share of a weight's power by which it may move in a second
_WANDER_PACE, _WANDER_SECONDS = 120.0, 10.0  # how fast that share follows the evidence, and falls back without any
_HEED = 8.0  # a refit's prior grows by e to this times the shortfall, half of all bands' and half of its neighbours'
_WANDER_FLOOR = 0.005  # of a typical room, so that an echo can appear where there was none


class Estimate(NamedTuple):
    """What a filter made of its last frame, band by band.

    Frames overlap, so a loose filter's latest weights seem to predict even the voice. Only `foreseen` can judge it.
    """

    echo: Bands  # by the latest weights
    foreseen: Bands  # by weights that had seen little or none of it
    noise: Bands  # the power of what is not echo
    doubt: Bands  # the variance of the prediction


class _Progress(NamedTuple):
    totals: Any  # an array of one record, which the kernel changes in place
    waited: Indices  # the frames since each group last learnt
    shortfalls: Bands  # each band's, summed over the audible seconds
    floor: Bands  # of the weights' powers, as they wander
    radians: Bands
    emphasis: Bands
    seconds: float  # of a hop


_TOTALS = [("heard", np.int64), ("learnt", np.int64), ("wander", float), ("audible", float), ("audible_seconds", float)]


class PathFilter:
    """Its step falls by itself when the near end talks, since it takes its own recent errors as the noise."""

    def __init__(self, framing: Framing, prior: Bands, gain: float, clock: Clock) -> None:
        """`prior` has the weights' variances, and `gain` is about the echo's power over the reference's."""
        self.framing, self.gain, self._clock = framing, gain, clock
        self._bands = band_filter(framing, np.minimum(prior, _LARGEST_PRIOR).astype(np.float32))
        self.estimate = Estimate(*np.zeros((2, framing.bands), np.complex64), *np.full((2, framing.bands), TINY))
        totals, waited = np.array([(0, 0, _LEAST_WANDER, 0.0, 0.0)], _TOTALS), np.zeros_like(framing.taps)
        floor = by_group(typical_prior(framing) * np.float32(_WANDER_FLOOR * gain))
        self._progress = _Progress(
            totals, waited, np.zeros(framing.bands), floor, framing.radians, framing.emphasis, framing.seconds
        )

    def hear(self, references: Bands) -> None:
        """Take the references' spectra, by frame, channel and band, from before the time at which learning starts."""
        _hear(self._bands, self._progress, references)

    def follow(self, spectra: Bands, learns: bool) -> None:
        """Take the next frames: the primary's spectrum, and then the references'. Leaves the last one's `estimate`."""
        _follow(self._bands, self._progress, self._clock, self.estimate, spectra, learns)

    @property
    def audible(self) -> float:
        """The share of the bands in which the last frame could have shown an echo."""
        return float(self._progress.totals["audible"][0])

    @property
    def audible_seconds(self) -> float:
        return float(self._progress.totals["audible_seconds"][0])

    @property
    def lateness(self) -> float:
        """The seconds by which the clock delays the weights."""
        return float(self._clock["lateness"][0])

    @property
    def drift(self) -> float:
        return float(self._clock["drift"][0])

    def slip(self, samples: int) -> None:
        """Allow for the reference being read this many samples later from now on."""
        seconds, past = samples / self.framing.rate, self._bands.past
        turned = (past[:, :, 0] + 1j * past[:, :, 1]) * by_group(np.exp(-1j * seconds * self.framing.radians[None]))
        past[:, :, 0], past[:, :, 1] = turned.real, turned.imag
        self._clock["lateness"] -= seconds

    def peak(self) -> tuple[int, int]:
        """The reference whose echo has the highest peak, and the samples after it, as it is read, at which that is."""
        framing, responses = self.framing, fft.fftshift(fft.irfft(self._weights()), axes=1)
        tap, within = divmod(int(np.abs(responses).argmax()), framing.size)
        return tap % framing.references, int(framing.lags[tap]) * framing.hop + within - framing.size // 2

    def refitted(self, breadth: float) -> "PathFilter":
        """A new filter whose prior is `breadth` times the fitted one, and more in the bands that have fallen short.

        The weights alone would mislead: a broad prior lets them fit the voice, and a narrow one keeps them small.
        """
        shortfalls = self._progress.shortfalls / self.audible_seconds
        mean, nearby = shortfalls @ self.framing.emphasis, ndimage.uniform_filter1d(shortfalls, 3)
        prior = self._fitted_prior() * (breadth * np.exp(_HEED * (mean + nearby) / 2))
        return PathFilter(self.framing, prior, self.gain, new_clock(self.drift))

    def changed(self, kept: float, breadth: float) -> "PathFilter":
        """A new filter that starts from `kept` times these weights, with `breadth` times their powers as its prior."""
        path = PathFilter(self.framing, self._fitted_prior() * breadth, self.gain, self._clock.copy())
        path._bands.weights[:] = kept * self._bands.weights[LATEST]
        return path

    def _fitted_prior(self) -> Floats:
        """The weights' powers in this room."""
        bands = self._bands
        left = by_band(bands.cov[bands.diagonal, 0] / (bands.prior.astype(float) + TINY), self.framing.bands)
        known = np.clip(1 - left, 0, 1) * self.framing.used
        return fitted_prior(self.framing, np.square(np.abs(self._weights()), dtype=float), known)

    def _weights(self) -> Bands:
        latest = self._bands.weights[LATEST]
        return by_band(latest[:, :, 0] + 1j * latest[:, :, 1], self.framing.bands)


@kernel
def _hear(bands: BandFilter, progress: _Progress, references: Bands) -> None:
    for frame in references:
        hear(bands, progress.totals[0].heard, frame)
        progress.totals[0].heard += 1


@kernel
def _follow(bands: BandFilter, progress: _Progress, clock: Clock, last: Estimate, spectra: Bands, learns: bool) -> None:
    totals, count, seconds = progress.totals[0], len(last.echo), progress.seconds
    versions, learning = np.empty((3, count), np.complex64), np.zeros_like(progress.waited)
    for frame in spectra:
        hear(bands, totals.heard, frame[1:])
        totals.heard, totals.audible = totals.heard + 1, 0.0
        score = information = 0.0
        if frame[0, 1] != 0:  # a muted microphone would seem to prove, beyond doubt, that there is no echo
            if learns:
                _choose_groups(learning, progress.waited, last, progress.emphasis)
            predict(bands, totals.heard * (len(frame) - 1), learning, versions, last.doubt)
            turn = turns(clock, progress.radians)
            primary = frame[0] * turn  # advancing the primary is cheaper than delaying all the weights
            error = primary - versions[LATEST]
            _follow_noise(last.noise, last.doubt, primary, error, totals.learnt == 0)
            totals.audible = _estimate(last, versions, turn, progress.emphasis)
            if learns:
                correct(bands, learning, error, last.doubt, _CAUTION * last.noise)
                _wander(bands, progress, _shortfall(primary, versions, last.noise, progress))
                score, information = measure_lateness(
                    error, versions[LATEST], last.noise + last.doubt, progress.radians
                )
        advance_clock(clock, seconds, score, information)
        totals.audible_seconds += seconds * min(2 * totals.audible, 1.0)


@inner
def _estimate(last: Estimate, versions: Bands, turn: Bands, emphasis: Bands) -> float:
    """Write the estimates of the echo. Returns the share of the bands in which an echo could have shown.

    They are from before this frame is learnt. From after, they would hold part of its error, and so duck the near end.
    """
    audible = 0.0
    for k in range(len(turn)):
        prediction, doubt, variance = versions[LATEST, k], last.doubt[k], last.noise[k] + last.doubt[k]
        power = prediction.real**2 + prediction.imag**2
        last.echo[k], last.foreseen[k] = prediction * turn[k].conjugate(), versions[EARLIER, k] * turn[k].conjugate()
        audible += emphasis[k] * (power + doubt) / (power + variance)
    return audible


@inner
def _wander(bands: BandFilter, progress: _Progress, shortfall: float) -> None:
    """Let the weights move more freely if they have been falling short, and less if they have not."""
    totals = progress.totals[0]
    pull = _WANDER_PACE * shortfall - math.log(totals.wander / _LEAST_WANDER) / _WANDER_SECONDS
    totals.wander = min(max(totals.wander * math.exp(pull * progress.seconds), _LEAST_WANDER), _MOST_WANDER)
    totals.learnt += 1
    if totals.learnt % _REMEMBER_EVERY == 0:
        remember(bands)
    if totals.learnt % _WANDER_EVERY == 0:
        loosen(bands, totals.wander * _WANDER_EVERY * progress.seconds, progress.floor)


@inner
def _choose_groups(learning: Indices, waited: Indices, last: Estimate, emphasis: Bands) -> None:
    """Which groups learn from this frame. One with little doubt sits some out, and counts the next for them too."""
    for g in range(len(learning)):
        waited[g] += 1
        matters = np.float32(0)
        for k in range(g * LANES, min((g + 1) * LANES, len(emphasis))):
            matters += emphasis[k] * last.doubt[k] / (last.doubt[k] + last.noise[k])
        learning[g] = waited[g] if matters * waited[g] ** 2 > _SETTLED or waited[g] >= _LONGEST_WAIT else 0
        waited[g] -= learning[g]


@inner
def _follow_noise(noise: Bands, doubt: Bands, primary: Bands, error: Bands, first: bool) -> None:
    powers, last = error.real**2 + error.imag**2, len(error) - 1
    floor = TINY + _LEAKAGE * (primary.real**2 + primary.imag**2).max()
    for k in range(len(error)):
        nearby = np.float32(0.6) * powers[k] + np.float32(0.2) * (powers[max(k - 1, 0)] + powers[min(k + 1, last)])
        before = nearby / np.float32(2) if first else noise[k]
        fall = _LOW_FALL if k < _LOW_BANDS else _FALL
        smoothed = nearby + (_RISE if nearby > before else fall) * (before - nearby)
        noise[k] = max(smoothed, np.float32(0.75) * (nearby - _EXPLAINED * doubt[k]), floor)


@inner
def _shortfall(primary: Bands, versions: Bands, noise: Bands, progress: _Progress) -> float:
    """The correlation between the error and the effect of the weights' recent moves, however small those were.

    It is positive if they fell short, as when the path moves faster than the filter allows.
    """
    total, seconds = 0.0, progress.seconds * min(2 * progress.totals[0].audible, 1.0)
    for k in range(len(primary)):
        error, move = primary[k] - versions[EARLIER, k], versions[EARLIER, k] - versions[AVERAGE, k]
        size = np.float64(move.real**2 + move.imag**2) * (error.real**2 + error.imag**2 + noise[k])
        own = (error * move.conjugate()).real / (math.sqrt(size) + 1e-30)
        total += progress.emphasis[k] * own
        progress.shortfalls[k] += own * seconds
    return total
