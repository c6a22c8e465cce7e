"""Plain least squares, for rare large artefacts such as eye blinks.

The weighted fit takes whatever is loud and brief for the wanted signal, and learns from the quiet between. Where the
loud events are the noise, and the reference hears the wanted signal in the quiet, that is the wrong way round.
"""

import numpy as np

from leastwise.signal.denoising.frames import Array, power
from leastwise.signal.denoising.weighted import Filter, WeightedRegression

SLOW = 4000  # hertz: below this rate a signal is not sound
_HINT = 0.05  # of the residual's power, which the references must still explain
_BETTER = 0.8  # the plain fit's held-out power over the weighted fit's, in all or in the events
_LOUD = 0.05  # the share of frames that count as events
_TIE = 0.03  # of the events' power, within which the shorter filter wins: longer ones take more of the wanted signal
_BLOCKS = 64
_RARE = 0.9  # the share of its gain that the plain fit must make in the events, in sound


def fit_plainly(problem: WeightedRegression, start: Filter, rows: Array) -> Filter:
    weights = np.outer(rows, np.ones(len(problem.frames.angles))) / (power(problem.left(0.0)).mean() + 1e-20)
    return problem.solve(start, (1e3 * weights).astype(np.float32))


def plain_filter(problem: WeightedRegression, weighted: Array, rate: float) -> tuple[Filter, Array] | None:
    """The plain filter and its held-out estimate, if that leaves clearly less than the estimate `weighted`."""
    rows, rival = problem.rows, problem.left(weighted)
    explained = power((rival * problem.gram.spectra.conj())[:, rows].sum(axis=1)) / (
        problem.gram.cells[:, rows].sum(axis=1) + 1e-30
    )
    if rows.sum() < _BLOCKS or explained.sum() <= _HINT * power(rival[rows]).sum():
        return None
    # Rare events may all miss the usual held-out fifth. So here each half of the samples is predicted from the other,
    # and the blocks are dealt out in order of loudness, which gives each half its share of events.
    count = min(_BLOCKS, rows.sum() // 8)
    blocks = np.arange(problem.length) * count // problem.length
    ranks = np.bincount(blocks, problem.primary**2 * problem.usable).argsort().argsort()
    even = ranks[blocks] % 2 == 0
    halves = [problem.frames.within(problem.usable & half) for half in (even, ~even)]
    levels = power(problem.left(0.0)).sum(axis=1) * rows
    events = levels >= np.quantile(levels[rows], 1 - _LOUD)
    emphasis, candidates = events * levels / (events @ levels.astype(float) ** 2), []  # the largest count most
    for side in (0, 2, 8, 32, 128, 512):
        if side <= min(problem.frames.size, problem.reach - 1):
            blank = problem.nothing().resized(side, side + 1)
            from_even, from_odd = (problem.estimate(fit_plainly(problem, blank, half)) for half in halves)
            trial = np.where(even, from_odd, from_even)
            candidates.append((power(problem.left(trial)).sum(axis=1) @ emphasis, blank, trial))
    least = min(share for share, *_ in candidates)
    _, blank, trial = next(one for one in candidates if one[0] <= least + _TIE)
    residual = problem.left(trial)
    ours, theirs, loud = power(residual[rows]).sum(axis=1), power(rival[rows]).sum(axis=1) + 1e-30, events[rows]
    if ours.sum() > theirs.sum() or min(ours.sum() / theirs.sum(), ours[loud].sum() / theirs[loud].sum()) > _BETTER:
        return None
    # In sound, what is loud and brief may be a voice that leaks into the reference. A knock is rarer than speech.
    if rate >= SLOW and (theirs - ours)[loud].sum() < _RARE * np.maximum(theirs - ours, 0).sum():
        return None
    return fit_plainly(problem, blank, rows), trial
