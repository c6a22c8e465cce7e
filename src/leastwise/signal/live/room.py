"""The whole echo, half a second of it: learnt in long frames, and applied as an impulse response without delay.

A Kalman filter is only as good as its prior, and the echo's delay, level and decay are unknown at first, and may
change. So when the evidence suggests another prior, a rival filter starts from that, and catches up on the recent past.
Both are then applied, and the one that predicts better stays. A false alarm costs little but time.
"""

import copy
import math
from enum import Enum

import numpy as np

from leastwise.signal.live.bands import Bands
from leastwise.signal.live.evidence import Blend, ChangeDetector, advantage
from leastwise.signal.live.history import History
from leastwise.signal.live.lag import LagFinder
from leastwise.signal.live.path import OVERLAP, DriftTracker, Framing, PathFilter, Style, split_convolution

STYLE = Style(taps=26, taper=1.0, caution=3.0, memory=0.65, wander=1e-3)
BREADTH = 8.0  # a first prior over the gain: too narrow a prior costs more than too broad a one
EARLY_HOPS = 12  # short hops of the response that count as early

_FITTED_BREADTH = 4.0  # the same for a fitted prior
_LEAD = 0.008  # seconds of response that are kept before the first arrival
_CATCH_UP = 32  # the most frames that a rival learns from in one frame's time, which keeps every block quick
_PROTECTED, _TRIAL = 0.4, 0.5  # seconds before a rival may be replaced, and before the loser is dropped
_FIRST_REFIT, _LAST_REFIT = 0.25, 3.0  # seconds of audible echo; each refit waits for twice as much as the last
_FURTHEST_REPLAY = 5.5  # seconds; with the lag and the response, it must be within the history
_PROVEN = 0.1  # an advantage over the primary that shows an echo to have been found
_UNDERSTATED = 4.0  # a change is caught before the slope shows its whole size
_BACK = 3  # frames by which a change precedes its detection
_SLIGHT, _REST = 0.25, 1.2  # a path that is never still gets a rival for a slight slope only once in these seconds
_YOUNG = 0.3  # seconds in which a candidate's errors are its own ignorance, and no sign of a change


class Reason(Enum):
    """Why a candidate was started."""

    LEVEL = "the signals' levels suggest another gain"
    LAG = "the echo is at another lag"
    LOST = "an echo is plainly there, and is not being cancelled, as when a loudspeaker comes on"
    CHANGE = "the path has changed"
    REFIT = "the decay and the gains are better known"


class Candidate:
    """A filter that learns from the signals after `start`, with the reference read `lag` samples late."""

    def __init__(self, reason: Reason, path: PathFilter, history: History, start: int, lag: int) -> None:
        self.reason, self.path, self.history, self.lag, framing = reason, path, history, lag, path.framing
        self.made = history.now
        self.start = self.reached = history.now - (history.now - max(start, 0)) // framing.hop * framing.hop
        for end in range(self.start - (STYLE.taps - 1) * framing.hop, self.start + 1, framing.hop):
            path.hear(framing.spectrum(history.references(end - lag, framing.size)))
        self.audible_seconds, self.next_refit = 0.0, _FIRST_REFIT
        self.proof = 0.0  # its advantage over the primary, where an echo would be audible
        self.changes = ChangeDetector(memory=0.915, sureness=8.0, least=0.1)
        self.response = np.zeros((framing.references, STYLE.taps * framing.hop), np.float32)
        self.echo = np.zeros((2, framing.hop), np.float32)  # its early and late parts, over the last short frame

    def catch_up(self) -> None:
        path, framing, history = self.path, self.path.framing, self.history
        for _ in range(min((history.now - self.reached) // framing.hop, _CATCH_UP)):
            self.reached += framing.hop
            path.hear(framing.spectrum(history.references(self.reached - self.lag, framing.size)))
            path.learn(framing.spectrum(history.primary(self.reached, framing.size)))
            self.audible_seconds += framing.seconds * min(2 * path.audible, 1.0)
            if samples := max(int(path.lateness * framing.rate), -self.lag):  # drift must not carry the echo away
                samples = min(samples, round(framing.rate) - self.lag)
                path.slip(samples)
                self.lag += samples
        settled = self.audible_seconds > 1 and history.now % (2 * framing.hop) and self.response[0, -1]
        if self.reached == history.now and not settled:  # later, the weights move slowly, and every other frame will do
            self.response = framing.response(path.bands.weights)

    @property
    def is_ready(self) -> bool:
        return self.history.now - self.reached < self.path.framing.hop

    def predicted(self, count: int) -> Bands:
        """The early and the late echo in the last `count` samples."""
        early, length = EARLY_HOPS * self.path.framing.hop // OVERLAP, self.response.shape[1]
        signals = self.history.references(self.history.now - self.lag, count + length - 1)
        return split_convolution(np.ascontiguousarray(signals), self.response, early)


class Room:
    """The leading candidate, and at times a rival."""

    def __init__(self, history: History, short: Framing) -> None:
        self._history, self._short = history, short
        self._framing = Framing(short.rate, short.size, short.references, STYLE)
        self._lags = LagFinder(self._framing)
        self._envelope = self._product = self._square = 0.0
        self.leader = self._fresh(Reason.LEVEL, 0.0, 0.0, 0, 0.0)
        self._rival: Candidate | None = None
        self._blend = Blend(len(short.radians), memory=0.95, reach=8, start=0.5)
        self._rested = 0  # the time from which a slight change gets a rival
        self._lead = 0.0  # the rival's recent advantage over the leader

    @property
    def has_echo(self) -> bool:
        return self.leader.proof >= _PROVEN

    def advance(self) -> Bands:
        """After each short hop. Returns the last short frame of the leader's early and late echo, and the rival's."""
        history, hop = self._history, self._short.hop
        if history.now % self._framing.hop == 0:
            self.leader.catch_up()
            self._reconsider()
            self._settle()
        candidates = [self.leader, self._rival] if self._rival and self._rival.is_ready else [self.leader]
        for candidate in candidates:
            candidate.echo = np.concatenate([candidate.echo[:, hop:], candidate.predicted(hop)], axis=1)
        if self._rival and len(candidates) == 1:
            self._rival.echo = self.leader.echo
        return np.concatenate([self.leader.echo, *(rival.echo[:1] + rival.echo[1:] for rival in candidates[1:])])

    def judge(self, primary: Bands, echoes: Bands, noise: Bands) -> Bands:
        """Score the candidates on the spectra of what `advance` gave, and return the error of their best blend.

        Their own errors could not judge them: frames overlap, so a loose filter seems to predict even the voice.
        """
        leader, emphasis, estimate = self.leader, self._short.emphasis, echoes[0] + echoes[1]
        error, pace = primary - estimate, 2 * self._short.seconds * leader.path.audible
        leader.changes.add(error, estimate, noise)
        gained = advantage(primary, error, noise, emphasis)
        leader.proof += pace * (gained - leader.proof)
        if self._rival is None or len(echoes) < 3:
            return error
        other = primary - echoes[2]
        self._rival.changes.add(other, echoes[2], noise)
        lead = advantage(error, other, noise, emphasis)
        self._rival.proof += pace * (gained + lead - self._rival.proof)
        self._lead += 0.03 * (lead - self._lead)
        return error - self._blend(error, error - other, noise)

    def _gain(self, primary: Bands) -> float:
        """The primary's power over the reference's, at the times when the reference is loud. Voices inflate it."""
        reference = self.leader.path.spectra[: self._framing.references]
        self._envelope = max(0.85 * self._envelope, float(np.vdot(reference, reference).real))
        if self._envelope > 1e-30:
            self._product = 0.99 * self._product + self._envelope * float(np.vdot(primary, primary).real)
            self._square = 0.99 * self._square + self._envelope**2
        return min(self._product / self._square, 1e12) if self._square else 0.0

    def _reconsider(self) -> None:
        """Start a candidate if there is a reason to."""
        history, framing, leader, rival = self._history, self._framing, self.leader, self._rival
        now, rate, size, drift = history.now, framing.rate, framing.size, leader.path.clock.drift
        spectra = framing.spectrum(np.vstack([history.primary(now, size), history.references(now, size)]))
        self._lags.add(spectra)
        gain, slope = self._gain(spectra[0]), leader.changes.slope()
        arrival = None if now // framing.hop % (12 if self.has_echo else 3) else self._lags.lag()
        protected = rival.reason if rival and now - rival.made < _PROTECTED * rate else None
        if arrival is not None and (lag := self._better_lag(arrival)) is not None:
            self._challenge(self._fresh(Reason.LAG, gain, 1.5, lag, drift))
        elif protected in (Reason.LAG, Reason.LOST):
            return
        elif leader.proof < _PROVEN and not leader.path.gain / 4 <= gain <= 4 * leader.path.gain:
            self.leader, self._rival = self._fresh(Reason.LEVEL, gain, 0.55, leader.lag, 0.0), None
            self.leader.echo = leader.echo
            self.leader.catch_up()
        elif slope > 1 or (arrival is not None and leader.proof < _PROVEN / 2 and now - leader.made > 2 * rate):
            self._challenge(self._fresh(Reason.LOST, gain, 0.1, leader.lag, drift))
        elif protected is Reason.CHANGE:
            return
        elif slope and now - leader.start > _YOUNG * rate and (abs(slope) > _SLIGHT or now >= self._rested):
            self._rested = now + round(_REST * rate)
            kept = max(1 + _UNDERSTATED * slope, 0.0) if slope < 0 else 1 + slope
            prior = leader.path.fitted_prior() * (_FITTED_BREADTH * abs(1 - kept**2))
            path = PathFilter(framing, prior, leader.path.gain, copy.copy(leader.path.clock))
            path.bands.weights[:] = kept * leader.path.bands.weights
            self._challenge(Candidate(Reason.CHANGE, path, history, now - _BACK * framing.hop, leader.lag))
        elif (
            leader.next_refit < min(leader.audible_seconds, _LAST_REFIT)
            and now - leader.start < _FURTHEST_REPLAY * rate
        ):
            path = PathFilter(
                framing, leader.path.fitted_prior() * _FITTED_BREADTH, leader.path.gain, DriftTracker(drift)
            )
            refit = Candidate(Reason.REFIT, path, history, leader.start, leader.lag)
            refit.next_refit = leader.next_refit = 2 * leader.audible_seconds
            self._challenge(refit)

    def _better_lag(self, arrival: int) -> int | None:
        """A lag to try, if the echo starts outside the leader's early part."""
        leader, rival, rate = self.leader, self._rival, self._framing.rate
        lag = max(arrival - round(_LEAD * rate), 0)
        tried = rival is not None and rival.reason is Reason.LAG and abs(rival.lag - lag) < _LEAD * rate
        return None if tried or lag == leader.lag or 0.001 * rate <= arrival - leader.lag <= 0.025 * rate else lag

    def _fresh(self, reason: Reason, gain: float, replay: float, lag: int, drift: float) -> Candidate:
        """One that knows nothing but the gain, and learns from the last `replay` seconds."""
        framing, history = self._framing, self._history
        path = PathFilter(framing, framing.typical * (BREADTH * gain), gain, DriftTracker(drift))
        return Candidate(reason, path, history, history.now - math.ceil(replay * framing.rate), lag)

    def _challenge(self, rival: Candidate) -> None:
        rival.echo, rival.proof = (
            self.leader.echo,
            0.0 if rival.reason in (Reason.LAG, Reason.LOST) else self.leader.proof,
        )
        self._rival, self._lead = rival, 0.0
        self._blend.forget()

    def _settle(self) -> None:
        if not (rival := self._rival):
            return
        rival.catch_up()
        if not rival.is_ready:
            return
        if rival.reason is Reason.REFIT and rival.made > self.leader.made:  # it has seen all that the leader has
            self.leader, self._rival = rival, None
        elif self._lead > 0.02:
            self.leader, self._rival, self._lead = rival, self.leader, -self._lead
            self._blend.reverse()
        elif self._history.now - max(rival.made, self.leader.made) > _TRIAL * self._framing.rate:
            self._rival = None
