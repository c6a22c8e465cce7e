"""NLMS in the frequency domain, with the filter cut into partitions of one block each."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from leastwise.errors import OptionError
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
)
from leastwise.signal.inputs import Samples, positive, whole

_SMOOTHING = 0.7  # of spectra, from block to block
_FLOOR = 1e-3  # of the mean over frequencies: fainter ones hold mostly what leaks from the others
_PROPORTIONATE = 0.75  # of the step, which goes to the partitions as their weights are large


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
        self._filled = 0  # samples of this block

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
        return (np.fft.fft if np.iscomplexobj(self._frame) else np.fft.rfft)(values, 2 * self.block)

    def _inverse(self, spectra: Samples) -> Samples:
        return (np.fft.ifft if np.iscomplexobj(self._frame) else np.fft.irfft)(spectra, 2 * self.block)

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
            guess = self._inverse((self._spectra * self._response).sum(axis=(0, 1)))[block:]
            peaks = np.maximum(np.maximum.accumulate(square(self._primary)), self._levels[PEAK])
            failed = np.logical_or.accumulate(square(guess) > IMPLAUSIBLE * peaks)
            guess[failed] = 0
            estimate[done : done + count], done = guess[new], done + count
            if new.stop == block:
                if failed[-1]:
                    self._weights[:], self._response[:], guess[:] = 0, 0, 0
                error = self._primary - self._intercept - guess
                self._intercept += (1 - (1 - self._offsets.intercept_rate) ** block) * error.mean()
                if self._spectra.any():
                    self._learn(error + guess, error)
                self._levels[PEAK] = peaks[-1]
                self._spectra[:, 1:] = self._spectra[:, :-1]
                self._frame[:, :block], self._frame[:, block:] = self._frame[:, block:], 0

    def _learn(self, primary: Samples, error: Samples) -> None:
        block, levels, (references, partitions, _) = self.block, self._levels, self._spectra.shape
        levels[COUNT:] *= FADE**block
        levels[COUNT] += block
        levels[PRIMARY] += square(primary).sum() + TINY
        levels[ESTIMATE] += square(primary - error).sum()
        levels[FIRST_REFERENCE:] += square(self._frame[:, block:]).sum(axis=1)
        scales = (levels[FIRST_REFERENCE:, None] > TINY) / (levels[FIRST_REFERENCE:, None] + TINY)

        # Most of a path lies in a few partitions, and those have most to learn when it moves.
        sizes = np.sqrt(square(self._response).sum(axis=2, keepdims=True)) + TINY
        shares = 1 - _PROPORTIONATE + _PROPORTIONATE * partitions * (sizes / sizes.sum(axis=1, keepdims=True))
        directions = shares * self._spectra.conj()
        spectrum = self._forward(np.concatenate([np.zeros(block), error]))
        power = (directions * self._spectra).real.sum(axis=1) / 2  # a frame is twice as long as the error
        self._power = np.maximum(power, _SMOOTHING * self._power + (1 - _SMOOTHING) * power)
        self._error_power = _SMOOTHING * self._error_power + (1 - _SMOOTHING) * square(spectrum)
        relative = (self._power * scales).sum(axis=0)
        # The error is cut off at the block's ends, which spreads a loud frequency over its neighbours.
        taper = np.abs(np.arange(-block, block)) / block
        relative = np.maximum(relative, self._forward(self._inverse(relative) * taper).real)
        # As in NLMS, a large error slows the step: here only at the frequencies where it is large.
        unexplained = self._error_power / noise_level(levels, self._weights.size / (levels[COUNT] + 1))
        relative += _FLOOR * relative.mean() + 2 * references * partitions * unexplained + TINY
        gradient = directions * (self.step * spectrum / relative * scales)[:, None]

        taps = self._inverse(gradient)[..., :block].reshape(references, -1)
        taps[:, self.taps :] = 0
        taps[:, : self.taps] += self._weights[:, ::-1]
        self._weights[:, ::-1] = taps[:, : self.taps]
        self._response = self._forward(taps.reshape(references, partitions, block))
