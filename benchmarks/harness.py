"""How a workload is described, timed and judged."""

import math
import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

PAUSE = 0.3  # idle BLAS, OpenMP and TBB threads spin for up to 0.2 s, and would take the next contender's cores
SHORTEST_RUN = 0.05  # a quicker call is repeated, so that waking from the pause does not decide its time
LONGEST_RUN = 4.0  # a peer that is slower than this is timed only once, after its warm-up

Answer = Mapping[str, float]


class Setting(NamedTuple):
    folder: Path  # for generated files
    repeats: int
    scale: float

    def rows(self, stated: int) -> int:
        return round(stated * self.scale)


class Row(NamedTuple):
    """A line of the table."""

    workload: str
    peer: str = ""
    theirs: str = ""
    ours: str = ""
    ratio: str = ""
    target: str = ""
    result: str = ""

    def __str__(self) -> str:
        return f"| {' | '.join(self)} |"


class Workload(NamedTuple):
    name: str
    run: Callable[[Setting], Iterable[Row]]
    needs: tuple[str, ...] = ()  # distributions that must be installed; `run` imports them


class Contender(NamedTuple):
    name: str
    run: Callable[[], Any]  # timed
    answer: Callable[[Any], Answer]  # not timed: named numbers from what `run` returned
    clock: Callable[[Any], float] | None = None  # for a run that times itself: its seconds


class DisagreementError(Exception):
    """Two answers differ, so their times cannot be compared."""


def race(title: str, peer: Contender, ours: Contender, target: float, setting: Setting, digits: float = 7) -> Row:
    """Warm both up, check that we give every number that the peer gives, then time them in turn."""
    start, first = time.perf_counter(), peer.run()
    repeats = 1 if time.perf_counter() - start > LONGEST_RUN else setting.repeats
    require_agreement(peer.answer(first), ours.answer(ours.run()), digits)
    del first
    runs = [(_seconds(peer), _seconds(ours)) for _ in range(repeats)]
    theirs, mine = map(statistics.median, zip(*runs, strict=True))
    ratio = theirs / mine
    return Row(
        title, peer.name, duration(theirs), duration(mine), f"{ratio:.2f}x", f"{target:g}x", met(ratio >= target)
    )


def require_agreement(expected: Answer, given: Answer, digits: float) -> None:
    """Like `fit.digits`, measure a coefficient against the larger of itself and its standard error."""
    if not expected:
        raise DisagreementError("there is no answer to compare with")
    for name, value in expected.items():
        size = max(abs(value), given.get(f"std_error of {name}", 0))
        if not abs(given.get(name, math.nan) - value) <= size * 10**-digits:
            raise DisagreementError(f"{name} is {given.get(name)}, which is not {value} to {digits} digits")


def estimates(terms: Iterable[str], coef: Iterable[float], std_error: Iterable[float] | None = None) -> Answer:
    """A regression's answer. Terms are matched by name, since each library has its own order."""
    names = [term.replace("[T.", "[").replace("__bias__", "Intercept") for term in terms]
    answer = dict(zip(names, coef, strict=True))
    if std_error is not None:
        answer |= {f"std_error of {name}": value for name, value in zip(names, std_error, strict=True)}
    return answer


def duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.1 else f"{seconds * 1e3:.3g} ms"


def met(reached: bool) -> str:
    return "met" if reached else "**missed**"


def _seconds(contender: Contender) -> float:
    time.sleep(PAUSE)
    if contender.clock:
        return contender.clock(contender.run())
    start, calls, elapsed = time.perf_counter(), 0, 0.0
    while elapsed < SHORTEST_RUN:
        contender.run()
        calls, elapsed = calls + 1, time.perf_counter() - start
    return elapsed / calls
