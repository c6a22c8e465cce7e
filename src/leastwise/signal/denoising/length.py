"""Chooses how far a filter reaches each way, by its error on stretches that it was not fitted on."""

import numpy as np

from leastwise.signal.denoising.frames import Array, Frames, power, power_of_two
from leastwise.signal.denoising.weighted import Filter, WeightedRegression

_FOLDS = 5
_TIE = 0.004  # dB within which the shorter filter wins
_PRICE = 0.1  # dB that a far longer filter must gain, since it can gain a little by mimicking a gliding tone
_UNSETTLED = 0.1  # dB
_WORTHWHILE = 0.05  # dB that a filter must gain to be used at all
_CLEAR = 6  # standard errors by which a single band must gain


def held_out(length: int, frames: Frames) -> Array:
    """Marks a fifth of the samples, in stretches at uneven intervals, which no rhythm can fall in step with."""
    stretch = frames.hop * min(6, max(3, length // (40 * frames.hop)))
    slots = np.random.default_rng(0).integers(_FOLDS, size=length // (_FOLDS * stretch) + 1)
    return np.repeat((slots[:, None] == np.arange(_FOLDS)).ravel(), stretch)[:length]


def _longest(problem: WeightedRegression) -> int:
    """Each way. There must be several samples for each coefficient."""
    return power_of_two(problem.reach, 1, min(problem.reach, problem.usable.sum() / 8 / len(problem.references)))


def first_fit(problem: WeightedRegression, rows: Array | bool = True) -> Filter:
    """A filter of middling length, to start from."""
    side = min(2 * problem.frames.size, max(_longest(problem) // 4, 1))
    return problem.fit(problem.nothing().resized(side, side), problem.training & rows, rounds=3)


class _Search:
    """The best filter so far, and its residual."""

    def __init__(self, problem: WeightedRegression, start: Filter) -> None:
        self.problem, self.longest, self.tried = problem, _longest(problem), {(start.ahead, start.behind)}
        self.best = problem.fit(start, problem.training, rounds=2)
        self.residual = problem.residual(self.best)

    def moves(self, ahead: float, behind: float, tie: float = _TIE) -> bool:
        """Try these multiples of the best lengths so far."""
        problem, best = self.problem, self.best
        sides = min(int(best.ahead * ahead), self.longest), max(min(int(best.behind * behind), self.longest), 1)
        if sides in self.tried:
            return False
        self.tried.add(sides)
        fir = problem.solve(best.resized(*sides), problem.weights(self.residual, problem.training))
        residual = problem.residual(fir)
        gain = problem.gain(self.residual, residual, problem.testing)
        if gain < (tie if fir.taps.size > best.taps.size else -tie):
            return False
        if gain > _UNSETTLED:  # renew the weights, or the next length to be tried would get the credit for that
            fir = problem.fit(fir, problem.training, rounds=2)
            residual = problem.residual(fir)
        self.best, self.residual = fir, residual
        return True

    def repeats(self, ahead: float, behind: float) -> bool:
        moved = False
        while self.moves(ahead, behind):
            moved = True
        return moved


def choose_length(problem: WeightedRegression, start: Filter) -> Filter:
    """The best filter on the training frames; one of zeros if none helps."""
    if not (problem.testing.any() and problem.training.any()):
        return problem.nothing()
    search = _Search(problem, start if max(start.ahead, start.behind) <= _longest(problem) else first_fit(problem))
    if not search.moves(4, 4):
        search.moves(1 / 16, 1 / 16, _PRICE)
        search.repeats(1 / 4, 1 / 4)
    for shorter, longer in (((1 / 4, 1), (2, 1)), ((1, 1 / 4), (1, 2))):
        if not search.repeats(*shorter):
            search.repeats(*longer)
    gain = problem.gain(problem.left(0.0), search.residual, problem.testing)
    chance = 12 / np.sqrt(search.residual[problem.testing].size)
    useful = gain > max(_WORTHWHILE, chance) or (gain > 0 and _helps_a_band(problem, search.residual))
    return search.best if useful else problem.nothing()


def _helps_a_band(problem: WeightedRegression, residual: Array) -> bool:
    """Whether some frequency is clearly quieter in the held-out frames. A narrow band hardly moves the mean of all."""
    before, after = (power(one[problem.testing]) for one in (problem.left(0.0), residual))
    gains = (before - after) / (before + after + problem.least)
    doubt = np.sqrt((gains.var(axis=0) + 0.01) / len(gains))
    return len(gains) >= 16 and bool((gains.mean(axis=0) > _CLEAR * doubt).any())
