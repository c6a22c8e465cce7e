"""Which terms to try to overturn, and whether what it took is less than sound data would need."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from leastwise.audit.finding import named
from leastwise.audit.overturn import Overturn, overturn_column
from leastwise.audit.subject import Subject
from leastwise.audit.survey import Survey, slopes
from leastwise.display.numbers import p_value
from leastwise.numerics.distributions import t_reach

LEVEL = 0.95

_MOST_TERMS = 5
_VALUES_A_TERM = 5_000_000  # a table with more has only one term examined, and only as far as is needed
_FEW = 0.05  # of the observations
_FEWER = 5  # times fewer than Gaussian rows would need


@dataclass(frozen=True, eq=False)
class Fragility:
    """What it takes to overturn one term."""

    term: str
    p: float
    searches: dict[str, Overturn]  # by goal
    fragile: bool  # significant, but only thanks to unusually few rows
    flip_share: float  # the smallest change to the target that flips the sign, over the residuals, in weighted norms

    @property
    def significant(self) -> bool:
        return self.p < 1 - LEVEL

    def sentence(self) -> str:
        name, first = named([self.term]), next(iter(self.searches.values()))
        p = f"(p {p_value(self.p, True)})"
        deeds = {"significance": "ends its significance", "sign": "flips its sign"}
        deeds["opposite"] = "makes it significant the other way"
        found = [(own.count, deeds[goal]) for goal, own in self.searches.items() if own.found and own.count]
        removals = [f"{count:,} row{'s' * (count > 1)} {deed}" for count, deed in found]
        removing = "removing " + ", and removing ".join(removals[:2])
        if not self.significant:
            return f"The data do not settle the sign of {name} {p}{f': {removing}' if found else ''}."
        if self.fragile:
            return f"The effect of {name} rests on very few rows: {removing}. Check those rows before relying on it."
        if not first.found:
            return f"The effect of {name} held up: no set of up to {first.budget:,} rows was found that undoes it."
        if self.p > 0.01:
            return f"The evidence for {name} is modest {p}: removing {removals[0]}, as is usual at that strength."
        return f"For {name}, removing {removals[0]}, which is no cause for alarm at its strength {p}."

    def to_dict(self) -> dict[str, Any]:
        searches = {goal: own.to_dict() for goal, own in self.searches.items()}
        return vars(self) | {"significant": self.significant, "searches": searches}


def fragilities(subject: Subject, survey: Survey, place: int | None) -> list[Fragility]:
    """For this term or else for the significant ones, weakest first. Failing those, for the strongest."""
    fit = subject.fit
    if not (fit.sigma > 0 and fit.df_residual > 1):
        return []
    room = _VALUES_A_TERM // (fit.n * (len(fit.solution.pivots) + 1))
    if place is not None:
        return [_fragility(subject, place, True)]
    # A term that one far row props up has a large t, but not with errors that leave each row out in turn.
    strength, (pulls, _, missed, _) = np.abs(fit.t), survey.sums.pulls
    left_out = fit.sigma * fit.solution.unit_errors[survey.watched] * np.sqrt(missed / pulls)
    strength[survey.watched] = np.abs(fit.coef[survey.watched]) / np.fmax(fit.std_error[survey.watched], left_out)
    places = slopes(fit)
    places = places[np.argsort(strength[places], kind="stable")]
    chosen = places[fit.p[places] < 1 - LEVEL][: min(max(room, 1), _MOST_TERMS)]
    chosen = chosen if len(chosen) else places[np.isfinite(fit.t[places])][-1:]
    return [_fragility(subject, int(own), room > 0) for own in chosen]


def _fragility(subject: Subject, place: int, thorough: bool) -> Fragility:
    fit = subject.fit
    p, fragile = float(fit.p[place]), False
    goals = ["significance"] * (p < 1 - LEVEL) + ["sign"] + ["opposite"] * bool(fit.std_error[place] > 0)
    searches = {goals[0]: (last := overturn_column(subject, place, goals[0]))}
    if last.goal == "significance" and last.fit:
        removed = fit.n - last.fit.n
        gap = abs(fit.t[place]) - t_reach(LEVEL, fit.df_tests)
        fragile = removed <= max(1, _FEW * fit.n) and _usual_fall(_FEWER * removed, fit.n) < gap
    for goal in goals[1:]:
        if last.found and (thorough or fragile):  # each goal lies beyond the one before
            searches[goal] = last = overturn_column(subject, place, goal)
    flip = abs(fit.coef[place]) / fit.solution.unit_errors[place] / fit.rss**0.5
    return Fragility(fit.terms[place], p, searches, bool(fragile), float(flip))


def _usual_fall(count: int, n: int) -> float:
    """About how far t falls when the worst `count` of n Gaussian rows go.

    A row adds to t a product of two normals over the root of n, and such products have an exponential tail.
    """
    count = min(count, n // 2)
    return float(count * max(np.log(n / count) - 1, 1.0) / n**0.5)
