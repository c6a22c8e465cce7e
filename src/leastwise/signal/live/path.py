"""A Kalman filter over the echo's path, which it holds as weights on the reference's last few spectra."""

from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage

from leastwise.numerics.jit import inlined, kernel
from leastwise.signal.live.bands import TINY, BandFilter, Bands

OVERLAP = 4  # frames that cover each sample

_DECAYS = ((0.5, 0.03), (0.5, 0.09))  # a typical room: shares of its energy, and the seconds in which they fall by e
_LATE_SECONDS, _LATE_HERTZ = 0.22, 4000  # the air and the walls leave little that is both later and higher
_WANDER_EVERY = 8  # frames
_WANDER_FLOOR = 0.01  # so that an echo can appear where there was none


class Style(NamedTuple):
    """How a path is framed and followed."""

    taps: int  # the frames that it spans
    taper: float  # the window is a sine to this power
    caution: float  # frames overlap, so each tells less than its noise suggests, by this factor
    memory: float  # of the noise's power, from frame to frame
    wander: float  # the share of a weight's power by which it may move in a second


class Framing:
    """Cuts signals into overlapping frames. Weights have a row for each tap and reference, and a column for a band."""

    def __init__(self, rate: float, hop: int, references: int, style: Style) -> None:
        self.rate, self.hop, self.references, self.style = rate, hop, references, style
        self.size, self.seconds = OVERLAP * hop, hop / rate
        self.window = (np.sin(np.pi * (np.arange(self.size) + 0.5) / self.size) ** style.taper).astype(np.float32)
        hertz = fft.rfftfreq(self.size, 1 / rate).astype(np.float32)
        self.radians = 2 * np.pi * hertz
        self.emphasis = 1 / (hertz + 500) / np.sum(1 / (hertz + 500))  # how much each band counts in a judgement
        lags = np.repeat(np.arange(style.taps) * self.seconds, references)[:, None]
        decay = sum(share * np.exp(-lags / seconds) * self.seconds / seconds for share, seconds in _DECAYS)
        self.widths = np.where(lags[:, 0] < _LATE_SECONDS, len(hertz), np.sum(hertz <= _LATE_HERTZ))
        self.typical = (decay * np.ones(len(hertz))).astype(np.float32)  # the weights' powers, at a gain of one
        overlap = np.r_[0, np.correlate(self.window, self.window, "full")] / (self.window @ self.window)
        self._overlap = overlap.astype(np.float32).reshape(2 * OVERLAP, hop)

    def spectrum(self, samples: Bands) -> Bands:
        return fft.rfft(samples * self.window)

    def response(self, weights: Bands) -> Bands:
        """Each reference's impulse response, last sample first. Unlike the weights, it can be applied without delay."""
        return _overlap_add(fft.irfft(weights).reshape(-1, self.references, OVERLAP, self.hop), self._overlap)

    def turn(self, seconds: float) -> Bands:
        """What a spectrum is multiplied by when its signal comes a little later."""
        angles = self.radians * np.float32(-seconds)
        return np.cos(angles) + 1j * np.sin(angles)


@kernel
def _overlap_add(pieces: Bands, overlap: Bands) -> Bands:
    taps, references, _, hop = pieces.shape
    response = np.zeros((references, taps * hop), np.float32)
    for channel in range(references):
        for tap in range(taps):
            for part in range(max(OVERLAP - tap, 0), min(2 * OVERLAP, taps + OVERLAP - tap)):
                place, piece = response[channel, (tap + part - OVERLAP) * hop :], pieces[tap, channel, part % OVERLAP]
                for n in range(hop):
                    place[n] += piece[n] * overlap[part, n]
    return response[:, ::-1].copy()


@kernel
def split_convolution(signals: Bands, response: Bands, early: int) -> Bands:
    """The signals through the first `early` samples of a response, and through the rest, wherever they cover it."""
    length = response.shape[1]
    parts = np.zeros((2, signals.shape[1] - length + 1), np.float32)
    for channel in range(len(signals)):
        _add_correlation(parts[0], signals[channel, length - early :], response[channel, length - early :])
        _add_correlation(parts[1], signals[channel], response[channel, : length - early])
    return parts


def _add_correlation(total: Bands, signal: Bands, weights: Bands) -> None:
    """Four outputs at a time, so that each weight is loaded once for them all."""
    last = len(total) - 1
    for start in range(0, len(total), 4):
        x0, x1 = signal[start:], signal[min(start + 1, last) :]
        x2, x3 = signal[min(start + 2, last) :], signal[min(start + 3, last) :]
        a = b = c = d = np.float32(0)
        for n in range(len(weights)):
            a, b, c, d = a + weights[n] * x0[n], b + weights[n] * x1[n], c + weights[n] * x2[n], d + weights[n] * x3[n]
        sums = a, b, c, d
        for n in range(min(4, len(total) - start)):
            total[start + n] += sums[n]


inlined(_add_correlation, "reassoc", "contract")


class DriftTracker:
    """A Kalman filter over two numbers that all bands share: how late the echo has become, and how fast that grows."""

    _DRIFT = 125e-6**2  # the variance of the drift, before anything is known
    _JITTER, _CREEP = 4e-11, 4e-12  # the variances that the lateness and the drift gain in a second
    _MOST_LATENESS = 4e-9

    def __init__(self, drift: float = 0.0) -> None:
        self.drift = drift
        self._cov = 0.0, 0.0, self._DRIFT

    def advance(self, seconds: float, slope: float, information: float) -> float:
        """By how many seconds to delay the path, given a frame's score and information for that."""
        late, both, drift = self._cov
        late = min(late + seconds * (2 * both + seconds * drift + self._JITTER), self._MOST_LATENESS)
        both, drift = both + seconds * drift, min(drift + seconds * self._CREEP, self._DRIFT)
        both, total = min(both, (late * drift) ** 0.5), late * information + OVERLAP
        kept = OVERLAP / total
        self._cov = late * kept, both * kept, drift - both**2 * information / total
        self.drift += both / total * slope
        return late / total * slope + self.drift * seconds


class PathFilter:
    """Its step falls by itself when the near end talks, since it takes its own recent errors as the noise."""

    def __init__(self, framing: Framing, prior: Bands, gain: float, clock: DriftTracker) -> None:
        """`prior` has the weights' variances, and `gain` is about the echo's power over the reference's."""
        self.framing, self.prior, self.gain, self.clock = framing, prior, gain, clock
        self.bands = BandFilter(prior, framing.widths)
        self.spectra = np.zeros_like(self.bands.weights)  # the reference's, newest first
        self.noise = np.full(prior.shape[1], TINY)
        self.audible = 0.0  # the share of the bands in which the last frame could have shown an echo
        self.lateness = 0.0  # the seconds by which the clock has delayed the weights
        self._frames, self._owed = 0, 0.0

    def hear(self, reference: Bands) -> None:
        """Take the references' next spectra."""
        self.spectra[len(reference) :] = self.spectra[: -len(reference)]
        self.spectra[: len(reference)] = reference

    def learn(self, primary: Bands) -> Bands:
        """Take the primary's next spectrum, and return what was left of it before learning."""
        framing, style = self.framing, self.framing.style
        estimate, doubt = self.bands.predict(self.spectra)
        error = primary - estimate
        if not primary[1]:  # a muted microphone would seem to prove, beyond doubt, that there is no echo
            return error
        slope, information, self.audible = _weigh(
            error, estimate, doubt, self.noise, style.memory, framing.radians, framing.emphasis
        )
        self.bands.correct(error, doubt, style.caution * self.noise)
        self._owed += self.clock.advance(framing.seconds, slope, information)
        if abs(self._owed) > 1e-6:  # seconds; less is not worth a pass over the weights
            self.bands.weights *= framing.turn(self._owed)
            self.lateness, self._owed = self.lateness + self._owed, 0.0
        self._frames += 1
        if self._frames % _WANDER_EVERY == 0:
            powers = _blurred_powers(self.bands.weights) + _WANDER_FLOOR * self.gain * framing.typical
            self.bands.loosen(powers * (_WANDER_EVERY * framing.seconds * style.wander))
        return error

    def slip(self, samples: int) -> None:
        """Allow for the reference being read this many samples later from now on."""
        turn = self.framing.turn(samples / self.framing.rate)
        self.spectra *= turn
        self.bands.weights *= turn.conj()
        self.lateness -= samples / self.framing.rate

    def unsettle(self, kept: float, doubt: float) -> None:
        """The path has changed: keep a share of the weights, and add this share of their powers as variance."""
        powers = _blurred_powers(self.bands.weights)
        self.bands.shrink(kept)
        self.bands.loosen(powers * doubt)

    def fitted_prior(self) -> Bands:
        """The weights' powers in this room, as a decay over the taps times a gain in each band.

        Each is the power of the weights over the number of them that the signals have determined (MacKay's rule).
        """
        powers = np.abs(self.bands.weights).astype(float) ** 2
        known = np.clip(1 - self.bands.variances / (self.prior.astype(float) + TINY), 0, 1)
        decay = typical = self.framing.typical[:, :1]
        for _ in range(2):
            found, count = ndimage.uniform_filter1d(np.array([(powers / decay).sum(axis=0), known.sum(axis=0)]), 15)
            gains = (np.abs(found) + 0.3 * found.sum() / (count.sum() + 1e-3)) / (count + 0.3) + TINY
            decay = ((powers / gains).sum(axis=1)[:, None] + 2 * typical) / (known.sum(axis=1)[:, None] + 2)
            decay += 0.02 * np.minimum(typical, 10 * decay)
        return np.minimum(decay * gains, 1e13).astype(np.float32)


@kernel
def _blurred_powers(weights: Bands) -> Bands:
    """Each weight's power, averaged with its four neighbours'."""
    taps, bands = weights.shape
    powers, blurred = np.zeros((taps + 2, bands + 2), np.float32), np.empty((taps, bands), np.float32)
    for i in range(taps):
        for k in range(bands):
            powers[i + 1, k + 1] = weights[i, k].real ** 2 + weights[i, k].imag ** 2
    for i in range(taps):
        for k in range(bands):
            around = powers[i, k + 1] + powers[i + 2, k + 1] + powers[i + 1, k] + powers[i + 1, k + 2]
            blurred[i, k] = (2 * powers[i + 1, k + 1] + around) * (1 / 6)
    return blurred


@kernel
def _weigh(
    error: Bands, estimate: Bands, doubt: Bands, noise: Bands, memory: float, radians: Bands, emphasis: Bands
) -> tuple[float, float, float]:
    """Update the noise's power. Returns the score and the information for a delay, and how audible an echo would be."""
    bands, slope, information, audible = len(error), 0.0, 0.0, 0.0
    powers = error.real**2 + error.imag**2
    for k in range(bands):
        nearby = (powers[max(k - 1, 0)] + 2 * powers[k] + powers[min(k + 1, bands - 1)]) / 4
        noise[k] = memory * noise[k] + (1 - memory) * nearby + TINY
        echo, total = estimate[k].real ** 2 + estimate[k].imag ** 2, np.float64(noise[k]) + doubt[k]
        weight = radians[k] / total
        slope -= (error[k] * estimate[k].conjugate()).imag * weight
        information += echo * weight * radians[k]
        audible += emphasis[k] * (echo + doubt[k]) / (echo + total)
    return slope, information, audible
