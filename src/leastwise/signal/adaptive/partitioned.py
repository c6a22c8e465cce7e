"""NLMS in the frequency domain, with the filter cut into partitions of one block each."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from leastwise.errors import OptionError
from leastwise.numerics.extended import Floats
from leastwise.numerics.jit import kernel
from leastwise.signal.adaptive.interface import AdaptiveFilter
from leastwise.signal.adaptive.levels import (
    COUNT,
    ESTIMATE,
    FADE,
    FIRST_REFERENCE,
    IMPLAUSIBLE,
    PEAK,
    PRIMARY,
    TINY,
    noise_level,
    square,
    vectorised,
)
from leastwise.signal.inputs import Samples, positive, whole

_SMOOTHING = 0.7  # of spectra, from block to block
_FLOOR = 1e-3  # of the mean over frequencies: fainter ones hold mostly what leaks from the others
_PROPORTIONATE = 0.75  # of the step, which goes to the partitions as their weights are large
_LEAST_NOISE = 0.05  # of the primary. It keeps the step large enough to notice a noise that starts late,
_RECENT = 1 - 1 / 512  # and the estimate's power fades this quickly, so that the step then grows at once


class BlockNLMS(AdaptiveFilter):
    """NLMS for long filters and coloured references: each frequency has its own step.

    The weights change once every `block` samples, but the output is not delayed.

    >>> import leastwise as lw, numpy as np
    >>> reference = np.random.default_rng(0).normal(size=20_000)
    >>> adaptive = lw.signal.BlockNLMS(256)
    >>> _ = adaptive.process(np.r_[np.zeros(100), reference[:-100] / 2], reference)
    >>> adaptive.weights[100].round(3).item()
    0.5
    """

    _OPTIONS = ("step", "block")

    def __init__(self, taps: int, step: float = 0.5, *, block: int | None = None) -> None:
        self.step = positive(step, "step")
        if self.step > 1:
            raise OptionError(f"BlockNLMS may diverge with step={step:g}. Keep it at 1 or below; step=0.5 is safe.")
        # Short blocks follow a drifting path, and long ones save work. This is a power of two near 4 sqrt(taps).
        usual = min(max(4 << (whole(taps, "taps").bit_length() // 2), 32), 4096)
        self.block = usual if block is None else whole(block, "block", 1, 2**16)
        super().__init__(taps, guarded=True)

    def _start(self, references: int) -> None:
        super()._start(references)
        partitions, bins = -(-self.taps // self.block), self.block + 1
        self._frame: Samples = np.zeros((references, 2 * self.block))  # the last block, and this one so far
        self._primary: Samples = np.zeros(self.block)
        self._spectra: Samples = np.zeros((references, partitions, bins), np.complex128)  # of frames, the newest first
        self._response: Samples = np.zeros_like(self._spectra)
        self._power: Samples = np.zeros((references, bins))
        self._error_power: Samples = np.zeros(bins)
        self._taper = np.abs(np.arange(-self.block, self.block)) / self.block
        self._filled = 0  # samples of this block
        self._recent = 0.0  # the estimate's power

    def _resume(self) -> None:
        block, (references, partitions, _) = self.block, self._spectra.shape
        past = np.pad(self._past, ((0, 0), (partitions * block - self.taps + 1, block)))
        frames = sliding_window_view(past, 2 * block, axis=1)[:, ::-block]
        self._frame[:], self._spectra[:], self._filled = frames[:, 0], self._forward(frames), 0
        taps = np.pad(self._weights[:, ::-1], ((0, 0), (0, partitions * block - self.taps)))
        self._response = self._forward(taps.reshape(references, partitions, block))

    def _make_complex(self) -> None:
        super()._make_complex()
        self._frame, self._primary = self._frame.astype(np.complex128), self._primary.astype(np.complex128)
        self._spectra, self._response, self._power, self._error_power = (
            np.concatenate([half, half[..., -2:0:-1].conj()], axis=-1)
            for half in (self._spectra, self._response, self._power, self._error_power)
        )

    def _forward(self, values: Samples) -> Samples:
        return (np.fft.fft if self._frame.dtype.kind == "c" else np.fft.rfft)(values, 2 * self.block)

    def _inverse(self, spectra: Samples) -> Samples:
        return (np.fft.ifft if self._frame.dtype.kind == "c" else np.fft.irfft)(spectra, 2 * self.block)

    def _run(self, primary: Samples, history: Samples, estimate: Samples) -> None:
        block, done = self.block, 0
        while done < len(primary):
            count = min(block - self._filled, len(primary) - done)
            new = slice(self._filled, self._filled + count)
            self._filled = new.stop % block
            self._primary[new] = primary[done : done + count]
            self._frame[:, block:][:, new] = history[:, self.taps - 1 + done :][:, :count]
            # The filter is causal, so the zeros that stand for the rest of the block change nothing before them.
            self._spectra[:, 0] = self._forward(self._frame)
            guess = self._inverse(_respond(self._spectra, self._response))[block:]
            plausible, peak = _screen(self._primary[: new.stop], guess, self._levels[PEAK])
            estimate[done : done + count], done = guess[new], done + count
            if new.stop == block:
                if not plausible:
                    self._weights[:], self._response[:], guess[:] = 0, 0, 0
                self._levels[PEAK] = peak
                self._learn(guess)
                self._spectra[:, 1:] = self._spectra[:, :-1]
                self._frame[:, :block], self._frame[:, block:] = self._frame[:, block:], 0

    def _learn(self, guess: Samples) -> None:
        block, (references, partitions, _) = self.block, self._spectra.shape
        error = np.zeros(2 * block, guess.dtype)
        error[block:] = self._primary - guess - self._intercept
        if rate := self._offsets.intercept_rate:
            self._intercept += (1 - (1 - rate) ** block) * error[block:].mean()
        directions, power = _directions(self._spectra, self._response)
        if not power.any():
            return
        scales, relative = _follow(self._levels, self._power, power, self._frame, guess, error)
        # The error is cut off at the block's ends, which spreads a loud frequency over its neighbours.
        relative = np.maximum(relative, self._forward(self._inverse(relative) * self._taper).real)
        noise = self._noise(guess)
        _scale(directions, self._forward(error), self._error_power, relative, noise, self.step * scales)

        taps = self._inverse(directions)[..., :block].reshape(references, -1)
        taps[:, self.taps :] = 0
        taps[:, : self.taps] += self._weights[:, ::-1]
        self._weights[:, ::-1] = taps[:, : self.taps]
        self._response = self._forward(taps.reshape(references, partitions, block))

    def _noise(self, guess: Samples) -> float:
        """How much of the primary's sum of squares may be noise, given this block's estimate."""
        count, primary, kept = self._levels[COUNT], self._levels[PRIMARY], _RECENT**self.block
        self._recent = kept * self._recent + (1 - kept) * np.vdot(guess, guess).real / self.block
        noise = max(noise_level(self._levels, self._weights.size / (count + 1)), 2 * count * self._recent)
        return float(min(noise + _LEAST_NOISE * primary, primary))


@kernel
def _respond(spectra: Samples, response: Samples) -> Samples:
    total = np.zeros(spectra.shape[2], np.complex128)
    for c, p in np.ndindex(*spectra.shape[:2]):
        for k in range(len(total)):
            total[k] += spectra[c, p, k] * response[c, p, k]
    return total


@kernel
def _screen(primary: Samples, guess: Samples, peak: float) -> tuple[bool, float]:
    """Zero the estimate from where it is implausible. Returns whether it never was, and the primary's new peak."""
    plausible = True
    for n in range(len(primary)):
        peak = max(peak, square(primary[n]))
        plausible = plausible and square(guess[n]) <= IMPLAUSIBLE * peak
        guess[n] *= plausible
    return plausible, peak


@kernel
def _directions(spectra: Samples, response: Samples) -> tuple[Samples, Floats]:
    """Each partition's direction of descent, and each reference's power along those, by frequency.

    Most of a path lies in a few partitions. They have most to learn when it moves, and get a larger share of the step.
    """
    references, partitions, bins = spectra.shape
    directions, power, sizes = np.empty_like(spectra), np.zeros((references, bins)), np.empty(partitions)
    for c in range(references):
        for p in range(partitions):
            sizes[p] = _energy(response[c, p]) ** 0.5 + TINY
        usual = sizes.mean()
        for p in range(partitions):
            share = 1 - _PROPORTIONATE + _PROPORTIONATE * (sizes[p] / usual)
            for k in range(bins):
                directions[c, p, k] = share * spectra[c, p, k].conjugate()
                power[c, k] += share * square(spectra[c, p, k]) / 2  # a frame is twice as long as the error
    return directions, power


@kernel
def _follow(
    levels: Floats, smoothed: Floats, power: Floats, frame: Samples, guess: Samples, error: Samples
) -> tuple[Floats, Floats]:
    """Take in a block. Returns one over each reference's level, and their power in those units, by frequency."""
    block, scales, relative = len(guess), np.zeros(len(power)), np.zeros(power.shape[1])
    for level in range(COUNT, len(levels)):
        levels[level] *= FADE**block
    levels[COUNT] += block
    for n in range(block):
        levels[PRIMARY] += square(guess[n] + error[block + n]) + TINY
    levels[ESTIMATE] += _energy(guess)
    for c in range(len(power)):
        levels[FIRST_REFERENCE + c] += _energy(frame[c, block:])
        scales[c] = 1 / levels[FIRST_REFERENCE + c] if levels[FIRST_REFERENCE + c] > TINY else 0.0
        for k in range(len(relative)):
            smoothed[c, k] = max(power[c, k], _SMOOTHING * smoothed[c, k] + (1 - _SMOOTHING) * power[c, k])
            relative[k] += smoothed[c, k] * scales[c]
    return scales, relative


@kernel
def _scale(directions: Samples, error: Samples, smoothed: Floats, power: Floats, noise: float, steps: Floats) -> None:
    """Turn the directions into steps. As in NLMS, a large error slows them: here only where it is large."""
    references, partitions, bins = directions.shape
    floor = _FLOOR * power.mean() + TINY
    for k in range(bins):
        smoothed[k] = _SMOOTHING * smoothed[k] + (1 - _SMOOTHING) * square(error[k])
        error[k] *= 1 / (power[k] + floor + 2 * references * partitions * smoothed[k] / noise)
    for c, p in np.ndindex(references, partitions):
        for k in range(bins):
            directions[c, p, k] *= steps[c] * error[k]


@vectorised
def _energy(values: Samples) -> float:
    total = 0.0
    for k in range(len(values)):
        total += square(values[k])
    return total
