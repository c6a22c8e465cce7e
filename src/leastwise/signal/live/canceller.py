"""`Canceller`: takes an echo or a noise out of a signal as it arrives."""

import math
from typing import Any

import numpy as np
from scipy import fft

from leastwise.errors import DataError, LimitError
from leastwise.numerics.extended import Floats
from leastwise.signal.filtered import Filtered
from leastwise.signal.inputs import pair, positive
from leastwise.signal.live.bands import Bands
from leastwise.signal.live.evidence import Blend, ChangeDetector
from leastwise.signal.live.history import History
from leastwise.signal.live.path import OVERLAP, DriftTracker, Framing, PathFilter, Style
from leastwise.signal.live.room import BREADTH, Room

LOWEST_RATE, HIGHEST_RATE, MOST_REFERENCES = 4000, 96_000, 4

_DELAY, _HOP = 0.02, 0.0045  # seconds
_STYLE = Style(taps=16, taper=1.5, caution=2.0, memory=0.8, wander=3e-3)
_REPLAY = 30  # frames that the early filter learns from again when it starts afresh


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
        self._hop = next(size for size in range(round(_HOP * self.rate), 0, -1) if fft.next_fast_len(size) == size)
        self.reset()

    def reset(self) -> None:
        """Forget the path and the samples that are held, for another call."""
        self._stages: _Stages | None = None
        self._held = np.zeros(self.delay)  # of the primary
        # The estimate of a hop is complete a frame after its start. The rest of the delay lets the reference lead.
        self._ready, self._lead = np.zeros(self._hop), self.delay - OVERLAP * self._hop
        self._waiting = np.zeros((0, 0))  # less than a hop, with a row for each channel

    def process(self, primary: Any, reference: Any) -> Filtered:
        """Take the next samples, and return as many, `delay` samples late. `reference` may have a column for each."""
        primary, reference = pair(primary, reference)
        if np.iscomplexobj(primary) or np.iscomplexobj(reference):
            raise DataError("The live canceller takes real signals. For complex ones, use an adaptive filter.")
        count, hop, stages = len(primary), self._hop, self._stages_for(reference.shape[1])
        held = np.concatenate([self._held, primary])
        arrived = np.vstack([held[self.delay - self._lead :][:count], reference.T])
        waiting, estimates = np.hstack([self._waiting, arrived]), [self._ready]
        whole = waiting.shape[1] // hop * hop
        estimates += [stages.estimate(waiting[:, start : start + hop].copy()) for start in range(0, whole, hop)]
        ready = np.concatenate(estimates)
        self._held, self._waiting, self._ready = held[count:].copy(), waiting[:, whole:].copy(), ready[count:].copy()
        return Filtered(held[:count] - ready[:count], ready[:count])

    def flush(self) -> Filtered:
        """End the call: return the last `delay` samples, and reset."""
        last = self.process(np.full(self.delay, self._held[-1]), np.zeros((self.delay, max(len(self._waiting) - 1, 1))))
        self.reset()
        return last

    @property
    def lag(self) -> float:
        """The seconds after the reference at which the echo is strongest. NaN until an echo has been found."""
        if not (self._stages and self._stages.room.has_echo):
            return math.nan
        leader = self._stages.room.leader
        return (leader.lag + int(np.abs(leader.response[:, ::-1]).max(axis=0).argmax()) - self._lead) / self.rate

    @property
    def drift(self) -> float:
        """By how many parts in a million that lag grows with time. NaN until an echo has been found."""
        return (
            1e6 * self._stages.room.leader.path.clock.drift if self._stages and self._stages.room.has_echo else math.nan
        )

    def __repr__(self) -> str:
        return f"Canceller(rate={self.rate:g}, delay={self.delay})"

    def _stages_for(self, references: int) -> "_Stages":
        if self._stages is None:
            if references > MOST_REFERENCES:
                raise LimitError(f"There are {references} references, past the limit of {MOST_REFERENCES}. Use fewer.")
            self._stages = _Stages(Framing(self.rate, self._hop, references, _STYLE))
            self._waiting = np.zeros((1 + references, 0))
        if references != (before := len(self._waiting) - 1):
            raise DataError(f"The call has had {before} reference(s), not {references}. Give those, or call reset.")
        return self._stages


class _Stages:
    """The room's estimate of the whole echo, and a second of its early part, in short frames that learn sooner.

    Each band takes the blend of the two, and the share of that, which has lately left the least.
    """

    def __init__(self, framing: Framing) -> None:
        self._framing = framing
        self._synthesis = framing.window / np.tile((framing.window**2).reshape(OVERLAP, -1).sum(axis=0), OVERLAP)
        self._primary = np.zeros((1 + OVERLAP, framing.hop))  # its last hops, as they were given
        self._start()

    def _start(self) -> None:
        framing, bands = self._framing, len(self._framing.radians)
        self._history = History(framing.rate, 1 + framing.references)
        self.room = Room(self._history, framing)
        self._early, self._lag = PathFilter(framing, 0 * framing.typical, 0.0, DriftTracker()), 0
        self._changes = ChangeDetector(memory=0.835, sureness=8.0, least=0.1)
        self._towards_early = Blend(bands, memory=0.97, reach=4, start=0.5)
        self._worth_taking = Blend(bands, memory=0.95, reach=4, start=1.0, favour=1.3)
        self._frame_limiter, self._hop_limiter = _Limiter(0.2, 0.0), _Limiter(0.12, 0.25)
        self._sum = np.zeros(framing.size)  # of the frames' estimates

    def estimate(self, block: Floats) -> Floats:
        """Take a hop of every channel, and return the echo in the hop that the newest frame starts with."""
        if not self._history.add(block):
            self._start()
            self._history.add(block)
        framing, history, hop = self._framing, self._history, self._framing.hop
        self._primary = np.concatenate([self._primary[1:], block[:1]])
        echoes = self.room.advance()
        self._follow_room()
        primary, references = history.primary(history.now, framing.size), self._references(history.now)
        spectra = framing.spectrum(np.concatenate([primary[None], references, echoes]))
        echo = self._echo(spectra[0], spectra[1 : 1 + len(references)], spectra[1 + len(references) :])
        self._sum += fft.irfft(self._frame_limiter(spectra[0], echo)) * self._synthesis
        # A frame's estimate can spread into a quiet that begins or ends within it. Next to a mute, none is taken.
        scale = history.scale if self._primary[:3].any(axis=1).all() else 0.0
        done = self._hop_limiter(self._primary[1], self._sum[:hop] * scale)
        self._sum = np.concatenate([self._sum[hop:], np.zeros(hop)])
        return done

    def _echo(self, primary: Bands, references: Bands, echoes: Bands) -> Bands:
        early, target = self._early, primary - echoes[1] * bool(primary[1])
        early.hear(references)
        early_error = early.learn(target)
        if not primary[1]:  # muted: there is nothing to cancel, or to judge by
            return primary
        error = self.room.judge(primary, echoes, early.noise)
        self._changes.add(early_error, target - early_error, early.noise)
        if slope := self._changes.slope():
            kept = min(max(1 + slope, 0.0), 2.0)
            early.unsettle(kept, 3 * min(abs(1 - kept**2), 1.0))
            for judge in (self._changes, self._towards_early, self._worth_taking):
                judge.forget()
        echo = primary - error + self._towards_early(error, error - early_error, early.noise)
        return self._worth_taking(primary, echo, early.noise)

    def _references(self, end: int) -> Bands:
        return self._history.references(end - self._lag, self._framing.size)

    def _follow_room(self) -> None:
        """Keep the early filter at the leader's lag and gain."""
        framing, leader, history = self._framing, self.room.leader, self._history
        moved, self._lag, gain = leader.lag - self._lag, leader.lag, leader.path.gain
        if gain == self._early.gain and abs(moved) < framing.hop / 4:
            if moved:
                self._early.slip(moved)
            return
        self._early = PathFilter(
            framing, framing.typical * (BREADTH * gain), gain, DriftTracker(leader.path.clock.drift)
        )
        count = _REPLAY * framing.hop + framing.size
        target = history.primary(history.now, count) - leader.predicted(count)[1]
        for before in range((_REPLAY + _STYLE.taps) * framing.hop, 0, -framing.hop):
            self._early.hear(framing.spectrum(self._references(history.now - before)))
            if before <= _REPLAY * framing.hop:
                self._early.learn(framing.spectrum(target[-before - framing.size : -before]))


class _Limiter:
    """Subtracts no more of an estimate than keeps the result from being louder than the primary.

    A voice can by chance be louder without the echo than with it, so there is some allowance, which can be saved up.
    """

    def __init__(self, allowance: float, most_saved: float) -> None:
        """Both are shares of the primary's energy in one call."""
        self._allowance, self._most_saved, self._saved = allowance, most_saved, 0.0

    def __call__(self, primary: Bands, echo: Bands) -> Bands:
        own, match, energy = (float(np.vdot(a, b).real) for a, b in ((primary, primary), (primary, echo), (echo, echo)))
        room, growth = self._allowance * own + min(self._saved, self._most_saved * own), energy - 2 * match
        self._saved = max(room - growth, 0.0)
        if growth <= room or not energy:
            return echo
        root = math.hypot(match, math.sqrt(energy) * math.sqrt(room))  # of the quadratic for the share to take
        return echo * ((match + root) / energy if match >= 0 else room / (root - match))
