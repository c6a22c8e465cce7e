"""Chooses among guesses about the echo.

A Kalman filter is only as good as its prior, and the echo's delay, level and decay are unknown at first, and may
change. So when the evidence suggests another prior, a rival filter starts from that, and catches up on the recent past.
Both are then applied, and the one that predicts better stays. A false alarm costs little but time.
"""

import math

import numpy as np

from leastwise.numerics.extended import Indices
from leastwise.signal.live.bands import Bands
from leastwise.signal.live.candidate import Candidate, Reason
from leastwise.signal.live.clock import new_clock
from leastwise.signal.live.evidence import Blend, ChangeDetector, advantage
from leastwise.signal.live.framing import Framing
from leastwise.signal.live.gain import GainMeter
from leastwise.signal.live.history import History
from leastwise.signal.live.lag import LagFinder
from leastwise.signal.live.path import PathFilter
from leastwise.signal.live.prior import typical_prior

# Of a prior over its estimate. Too narrow a one costs more than too broad a one.
_BREADTH, _FITTED_BREADTH, _CHANGED_BREADTH = 8.0, 3.0, 4.5
_MARGIN = 0.009  # seconds of response that are kept before the first arrival
_EARLIEST, _LATEST = 0.001, 0.025  # seconds into the response at which an arrival needs no other lag
_RETRY = 2.0  # seconds before lags that lost to a working leader are tried again
_PROTECTED, _TRIAL = 0.4, 0.5  # seconds before a rival may be replaced, and before the loser is dropped
_LAST_REFIT, _LAST_UNPROVEN = 1.7, 0.3  # seconds of audible echo; each refit waits for twice as much as the last
_FURTHEST_REPLAY = 5.5  # seconds; with the lag and the response, it must be within the history
_LEFT_OUT = 0.07  # of the frames that a refit could learn from
_PROVEN = 0.12  # an advantage over the primary that shows an echo to have been found
_ADVANTAGE_PACE, _WINNING = 0.05, 0.01  # how fast a rival's advantage is averaged, and how much of it wins
_WORST_FRAME = -0.5  # of that advantage: a long mute must not hold back the old path when the echo returns
_UNDERSTATED = 3.5  # a change is caught before the slope shows its whole size
_LOUDEST_CHANGE = 1e4  # the most that one change may multiply the path by
_FURTHEST_CHANGE, _STRADDLING = 40, 2  # frames: how far back a change is placed, and those that hold both paths


class Room:
    """The leading candidate, and at times a rival."""

    def __init__(self, history: History, framing: Framing) -> None:
        self._history, self._framing = history, framing
        self._finder, self._meter = LagFinder(framing.rate, framing.size, framing.references), GainMeter()
        self.leader = self._fresh(Reason.LEVEL, 0, np.zeros(framing.references, np.int64))
        self._rival: Candidate | None = None
        self._towards_rival, self._worth_taking = Blend(framing.bands, 0.5), Blend(framing.bands, 1.0, favour=1.3)
        self._advantage = 0.0  # the rival's recent advantage over the leader
        self._tried: tuple[Indices, float] = self.leader.lags, -math.inf  # the last lags on trial, and when
        self._changed, self._slope = 0, 0.0  # the time of the last change of path, and its size as it then seemed

    @property
    def has_echo(self) -> bool:
        return self.leader.proof >= _PROVEN

    def advance(self) -> Bands:
        """After each hop. Returns the spectrum of the echo in the newest frame."""
        self.leader.catch_up()
        primary = self.leader.spectra[0]
        self._meter.add(self.leader.spectra, self._history.now)
        self._reconsider()
        self._settle()
        return self._echo(primary) if primary[1] else primary  # if muted, there is nothing to cancel or to judge by

    def _echo(self, primary: Bands) -> Bands:
        """Score the candidates, and take the blend of them, and the share of that, which has lately left the least."""
        leader, emphasis = self.leader, self._framing.emphasis
        rival = self._rival if self._rival and self._rival.is_ready else None
        echo, foreseen, noise, _ = leader.path.estimate
        if rival:
            noise = np.minimum(noise, rival.path.estimate.noise)
        error, pace = primary - foreseen, 2 * self._framing.seconds * leader.path.audible
        leader.changes.add(error, leader.path.estimate)
        gained = advantage(primary, error, noise, emphasis)
        leader.proof += pace * (gained - leader.proof)
        if rival:
            other = rival.path.estimate
            other_error, correction = primary - other.foreseen, other.foreseen - foreseen
            ahead = advantage(error, other_error, noise, emphasis)
            rival.proof += pace * (gained + ahead - rival.proof) * rival.learns
            self._advantage += _ADVANTAGE_PACE * (max(ahead, _WORST_FRAME) - self._advantage)
            shares = self._towards_rival.shares(error, correction, noise)
            echo, foreseen = echo + shares * (other.echo - echo), foreseen + shares * correction
        return echo * self._worth_taking.shares(primary, foreseen, noise)

    def _reconsider(self) -> None:
        """Start a candidate if there is a reason to."""
        leader, rival, now, rate = self.leader, self._rival, self._history.now, self._framing.rate
        arrivals = self._arrivals()
        protected = rival.reason if rival and now - rival.made < _PROTECTED * rate else None
        if arrivals and (lags := self._better_lags(arrivals)) is not None:
            self._challenge(self._fresh(Reason.LAG, max(self._since(1.5, lags), self._changed), lags))
        elif protected in (Reason.LAG, Reason.LOST):
            return
        elif self._misjudges_level():
            self._challenge(self._fresh(Reason.LEVEL, self._since(0.5, leader.lags), leader.lags))
        elif arrivals and leader.proof < _PROVEN / 2 and now - leader.made > 2 * rate:
            self._challenge(self._fresh(Reason.LOST, self._since(0.1, leader.lags), leader.lags))
        elif protected is Reason.LEVEL or (protected is Reason.CHANGE and not self._understated_change()):
            return
        elif (slope := leader.changes.slope()) > 0 or (slope and not self._awaits_return()):
            self._follow_change(slope)
        elif leader.next_refit < min(leader.path.audible_seconds, _LAST_REFIT if self.has_echo else _LAST_UNPROVEN):
            self._refit()

    def _misjudges_level(self) -> bool:
        """Whether the newest first guess at the echo's gain is far from what the signals' levels now suggest."""
        if self.has_echo or self.leader.reason is Reason.CHANGE:
            return False
        guess = self._rival if self._rival and self._rival.reason is Reason.LEVEL else self.leader
        return not guess.path.gain / 2 <= self._meter.gain <= 2 * guess.path.gain

    def _understated_change(self) -> bool:
        """Whether the echo has turned out to be far louder than the rival allowed for."""
        return self.leader.changes.slope() > 2 * max(self._slope, 1.0)

    def _awaits_return(self) -> bool:
        """Whether the echo has fallen silent, as when the loudspeaker is muted, and its old path is being kept."""
        return self._rival is not None and not self._rival.learns and not self.has_echo

    def _arrivals(self) -> dict[int, int]:
        """Now and then, the lag of each reference's first arrival, where that is clear."""
        frames, within = divmod(self._history.now, self._framing.size)
        if within:
            return {}
        self._finder.add(self._history.read(self._finder.size))
        return {} if frames % (12 if self.has_echo else 4) else self._finder.arrivals()

    def _better_lags(self, arrivals: dict[int, int]) -> Indices | None:
        """Lags to try, if some reference's echo does not start within the leader's first taps."""
        now, rate, lags = self._history.now, self._framing.rate, self.leader.lags.copy()
        for reference, arrival in arrivals.items():
            if not _EARLIEST * rate <= arrival - lags[reference] <= _LATEST * rate:
                lags[reference] = max(arrival - round(_MARGIN * rate), 0)
        (tried, then), wait = self._tried, (_RETRY if self.has_echo else _TRIAL) * rate
        repeats = np.abs(tried - lags).max() < _MARGIN * rate and now < then + wait
        if repeats or np.array_equal(lags, self.leader.lags):
            return None
        self._tried = lags, now
        return lags

    def _since(self, seconds: float, lags: Indices) -> int:
        """The time this long ago or, if that is later, shortly before the echo of the reference's onset."""
        now, framing = self._history.now, self._framing
        onset = min(self._meter.onset + int(lags.min()), now)
        return max(now - round(seconds * framing.rate), onset - 4 * framing.size)

    def _fresh(self, reason: Reason, start: int, lags: Indices) -> Candidate:
        """One that knows nothing but the gain and, unless that was wrong, the drift."""
        gain, drift = self._meter.gain, 0.0 if reason is Reason.LEVEL else self.leader.path.drift
        path = PathFilter(self._framing, typical_prior(self._framing) * (_BREADTH * gain), gain, new_clock(drift))
        return Candidate(reason, path, self._history, start, lags)

    def _follow_change(self, slope: float) -> None:
        leader, now, self._slope = self.leader, self._history.now, slope
        if now - self._changed > self._framing.rate:  # the delay may have jumped
            self._changed = now
            self._finder.forget()
        whole = slope if 0 < slope < 1 else _UNDERSTATED * slope
        most = min(max(1 + whole, 0.0), _LOUDEST_CHANGE)  # the old path's factor in the new one
        path = leader.path.changed(min(most, 1 + slope), _CHANGED_BREADTH * abs(1 - most**2))
        frames = 1 if slope > 0 else min(max(leader.changes.frames - _STRADDLING, 1), _FURTHEST_CHANGE)
        self._challenge(Candidate(Reason.CHANGE, path, self._history, now - frames * self._framing.hop, leader.lags))

    def _refit(self) -> None:
        """Learn again, from a prior that is fitted to the room.

        The oldest frames are left out. Their echo may be of sound that was never recorded, or their offset misjudged,
        and a filter that is sure of a wrong path takes its own errors for noise ever after.
        """
        leader, known, age = self.leader, self.leader.path, self._history.now - self.leader.start
        leader.next_refit = 2 * known.audible_seconds
        if age < _FURTHEST_REPLAY * self._framing.rate:
            path, start = known.refitted(_FITTED_BREADTH), leader.start + round(_LEFT_OUT * age)
            self._challenge(refit := Candidate(Reason.REFIT, path, self._history, start, leader.lags))
            refit.next_refit = leader.next_refit

    def _challenge(self, rival: Candidate) -> None:
        rival.proof = self.leader.proof if rival.reason is Reason.REFIT else 0.0
        self._rival, self._advantage = rival, 0.0
        self._towards_rival.forget()

    def _settle(self) -> None:
        """Let the rival learn, and decide between the two once that can be done."""
        if not (rival := self._rival):
            return
        rival.catch_up()
        if not rival.is_ready:
            return
        leader, is_new = self.leader, rival.made > self.leader.made
        age = self._history.now - max(rival.made, leader.made)
        if is_new and rival.reason in (Reason.REFIT, Reason.LEVEL):  # the leader knows nothing that it does not
            self.leader, self._rival = rival, None
        elif self._advantage > _WINNING:
            leader.learns, rival.learns = not (is_new and rival.reason is Reason.CHANGE), True
            self.leader, self._rival, self._advantage, rival.changes = rival, leader, -self._advantage, ChangeDetector()
            self._towards_rival.reverse()
        elif age > _TRIAL * self._framing.rate and not self._awaits_return():
            self._rival = None
