"""One guess about the echo: a filter with its own prior, lag and starting time, which can learn from the past."""

import math
from enum import Enum

import numpy as np

from leastwise.numerics.extended import Indices
from leastwise.signal.live.evidence import ChangeDetector
from leastwise.signal.live.history import History
from leastwise.signal.live.path import PathFilter

_CATCH_UP = 24  # the most frames that it learns from in one frame's time, which keeps every block quick
_LONGEST_LAG = 1.0  # seconds
_FIRST_REFIT = 0.06  # seconds of audible echo


class Reason(Enum):
    """Why a candidate was started."""

    LEVEL = "the signals' levels suggest another gain"
    LAG = "the echo is at another lag"
    LOST = "an echo is plainly there, and is not being cancelled, as when a loudspeaker comes on"
    CHANGE = "the path has changed"
    REFIT = "the decay and the gains are better known"


class Candidate:
    """A filter that learns from the signals after time `start`, with each reference read `lags` samples late.

    Attributes:
        made: The time at which it was made.
        learns: False while it is only kept in case its path comes back.
        spectra: Of its last frame: the primary's, and then the references'.
        proof: Its recent advantage over cancelling nothing, where an echo would be audible.
        next_refit: The seconds of audible echo after which its prior is to be fitted again.
    """

    def __init__(self, reason: Reason, path: PathFilter, history: History, start: int, lags: Indices) -> None:
        self.reason, self.path, self.lags, self._history, framing = reason, path, lags, history, path.framing
        self.made, self.learns, self.proof, self.changes = history.now, True, 0.0, ChangeDetector()
        self.next_refit = math.inf if reason is Reason.CHANGE else _FIRST_REFIT  # a change keeps the room's prior
        self.start = self._reached = history.now - (history.now - max(start, 0)) // framing.hop * framing.hop
        before = history.spectra(self.start, framing.lags[-1] + 1, lags, framing)
        path.hear(np.ascontiguousarray(before[:, 1:]))
        self.spectra = before[-1]

    @property
    def is_ready(self) -> bool:
        return self._reached == self._history.now

    def catch_up(self) -> None:
        """Learn from the frames that it has not seen, or from the first of them if they are many."""
        path, framing = self.path, self.path.framing
        if not (count := min((self._history.now - self._reached) // framing.hop, _CATCH_UP)):
            return
        self._reached += count * framing.hop
        spectra = self._history.spectra(self._reached, count, self.lags, framing)
        path.follow(spectra, self.learns)
        self.spectra = spectra[-1]
        late = path.lateness * framing.rate  # drift must not carry the echo away from the taps
        if abs(late) >= 1 and (
            samples := int(min(max(late, -self.lags.min()), _LONGEST_LAG * framing.rate - self.lags.max()))
        ):
            path.slip(samples)
            self.lags = self.lags + samples
