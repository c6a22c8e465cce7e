"""`Canceller`: takes an echo or a noise out of a signal as it arrives."""

import math
from functools import cache
from typing import Any

import numpy as np

from leastwise.errors import DataError, LimitError
from leastwise.numerics.extended import Floats
from leastwise.signal.filtered import Filtered
from leastwise.signal.inputs import pair, positive
from leastwise.signal.live.framing import OVERLAP, Framing, hop_at
from leastwise.signal.live.history import History
from leastwise.signal.live.room import Room
from leastwise.signal.live.synthesis import Synthesis

LOWEST_RATE, HIGHEST_RATE, MOST_REFERENCES = 4000, 96_000, 4

_DELAY = 0.02  # seconds


class Canceller:
    """Cancels whatever a reference predicts of the primary, live, with nothing to tune.

    It finds the echo's delay, follows clock drift and changes of path, and keeps learning while the near end talks.
    It only ever subtracts a filtered reference. Blocks may have any sizes, which change no sample of the result.

    Args:
        rate: Samples a second, from 4,000 to 96,000.

    Attributes:
        delay: The samples by which the results are late: at most 20 ms.

    Example:
        >>> import leastwise as lw, numpy as np
        >>> far = np.random.default_rng(0).normal(size=16_000)
        >>> microphone = 0.5 * np.r_[np.zeros(100), far[:-100]]
        >>> canceller = lw.signal.Canceller(16_000)
        >>> first = canceller.process(microphone[:8000], far[:8000])
        >>> canceller.process(microphone[8000:], far[8000:]).reduction > 30, canceller.delay
        (True, 320)
    """

    def __init__(self, rate: float) -> None:
        self.rate = positive(rate, "rate")
        if not LOWEST_RATE <= self.rate <= HIGHEST_RATE:
            raise LimitError(
                f"The live canceller is for sound, at {LOWEST_RATE:,} to {HIGHEST_RATE:,} samples a second, not "
                f"{self.rate:g}. Resample, or use denoise or an adaptive filter."
            )
        self.delay = int(_DELAY * self.rate)
        self._hop = hop_at(self.rate)
        self.reset()
        _load_kernels()

    def reset(self) -> None:
        """Forget the path and the samples that are held, for another call."""
        self._stages: _Stages | None = None
        self._held = np.zeros(self.delay)  # of the primary
        # The estimate of a hop is complete a frame after its start. The rest of the delay lets the reference lead.
        self._ready, self._lead = np.zeros(self._hop), self.delay - OVERLAP * self._hop
        self._waiting = np.zeros((0, 0))  # a row for each channel: less than a hop, and then the primary's lead
        self._last = np.zeros(1)  # the last sample of each reference

    def process(self, primary: Any, reference: Any) -> Filtered:
        """Take the next samples, and return as many, `delay` samples late. `reference` may have a column for each."""
        primary, reference = pair(primary, reference)
        if np.iscomplexobj(primary) or np.iscomplexobj(reference):
            raise DataError("The live canceller takes real signals. For complex ones, use an adaptive filter.")
        if not (count := len(primary)):
            return Filtered(np.zeros(0), np.zeros(0))
        hop, lead, stages = self._hop, self._lead, self._stages_for(primary, reference)
        waited = self._waiting.shape[1] - lead
        waiting = np.zeros((len(self._waiting), waited + count + lead))
        waiting[:, : waited + lead], waiting[0, waited + lead :] = self._waiting, primary
        waiting[1:, waited : waited + count], self._last = reference.T, reference[-1].copy()
        whole = (waited + count) // hop * hop
        estimates = [stages.estimate(waiting[:, start : start + hop].copy()) for start in range(0, whole, hop)]
        held, ready = np.concatenate([self._held, primary]), np.concatenate([self._ready, *estimates])
        self._held, self._waiting, self._ready = held[count:].copy(), waiting[:, whole:].copy(), ready[count:].copy()
        return Filtered(held[:count] - ready[:count], ready[:count])

    def flush(self) -> Filtered:
        """End the call: return the last `delay` samples, and reset."""
        last = self.process(self._held[::-1], np.tile(self._last, (self.delay, 1)))  # silence would pass for a mute
        self.reset()
        return last

    @property
    def echo_delay(self) -> float:
        """The seconds after the reference at which the echo is strongest. NaN until an echo has been found."""
        if not (self._stages and self._stages.room.has_echo):
            return math.nan
        leader = self._stages.room.leader
        reference, samples = leader.path.peak()
        return float(leader.lags[reference] + samples - self._lead) / self.rate

    @property
    def drift(self) -> float:
        """Parts per million by which the reference's clock is fast. NaN until an echo has been found."""
        return -1e6 * self._stages.room.leader.path.drift if self._stages and self._stages.room.has_echo else math.nan

    def __repr__(self) -> str:
        return f"Canceller(rate={self.rate:g}, delay={self.delay})"

    def _stages_for(self, primary: Floats, reference: Floats) -> "_Stages":
        references = reference.shape[1]
        if self._stages is None:
            if references > MOST_REFERENCES:
                raise LimitError(f"There are {references} references, past the limit of {MOST_REFERENCES}. Use fewer.")
            self._stages = _Stages(Framing(self.rate, references))
            self._waiting = np.full((1 + references, self._lead), primary[0])  # zeros would make a step of an offset
        if references != (before := len(self._waiting) - 1):
            raise DataError(f"The call has had {before} reference(s), not {references}. Give those, or call reset.")
        return self._stages


class _Stages:
    """From a hop of the signals to a hop of the echo."""

    def __init__(self, framing: Framing) -> None:
        self._framing = framing
        self._synthesis = Synthesis(framing)
        self._start()

    def _start(self) -> None:
        self._history = History(self._framing.rate, 1 + self._framing.references)
        self.room = Room(self._history, self._framing)

    def estimate(self, block: Floats) -> Floats:
        """Take a hop of every channel, and return the echo in the hop that the newest frame starts with."""
        if self._history.is_faint and not self.room.has_echo:
            self._start()
        echo = self.room.advance() if self._history.add(block) else None
        if echo is None or not np.isfinite(echo.sum()):
            self._start()
            self._history.add(0 * block)  # without the block, or a lone spike would set the new scale
            echo = self.room.advance()
        return self._synthesis.add(block[0], echo, *self._history.units)


@cache
def _load_kernels() -> None:
    """Now, and not in the middle of a call."""
    stages, rng = _Stages(Framing(LOWEST_RATE, 1)), np.random.default_rng(0)
    for _ in range(2 * OVERLAP):
        stages.estimate(rng.normal(size=(2, hop_at(LOWEST_RATE))))
