"""What a fit's plots show and the audit starts from: a survey of the rows, and how fragile the terms are."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from leastwise.display.numbers import p_value
from leastwise.display.text import named
from leastwise.errors import OptionError
from leastwise.models.least_squares.diagnostics.fitted_rows import FittedRows
from leastwise.models.least_squares.diagnostics.interest import interest, terms_of_interest
from leastwise.models.least_squares.diagnostics.overturn import Overturn, overturn_column
from leastwise.models.least_squares.diagnostics.survey import Survey, survey
from leastwise.models.least_squares.result import LeastSquares
from leastwise.numerics.distributions import t_reach
from leastwise.numerics.extended import Floats

_MOST_TERMS = 5
_VALUES_A_TERM = 5_000_000  # a table with more has only one term examined, and only as far as is needed
_FEW = 0.05  # of the observations
_FEWER = 5  # times fewer than Gaussian rows would need
_HANDFUL = 3
_CHANCE = 0.05
_LEAST_BUDGET = 250
_HEAVY = 10.0  # a kurtosis, where a Gaussian has 3
LEVEL = 0.95  # a term is significant if its interval of this coverage excludes zero


@dataclass(frozen=True, eq=False)
class Fragility:
    """What it takes to overturn one term."""

    term: str
    p: float
    searches: dict[str, Overturn]  # by goal
    concentrated: bool  # significant, but only thanks to unusually few rows
    fragile: bool  # and those rows stand apart from the others
    flip_share: float  # the smallest change to the target that flips the sign, over the residuals, in weighted norms
    trail: Floats  # as that of `Overturn`

    @property
    def significant(self) -> bool:
        return self.p < 1 - LEVEL

    def sentence(self) -> str:
        name, first = named([self.term]), next(iter(self.searches.values()))
        p = f"(p {p_value(self.p, True)})"
        deeds = {"significance": "ends its significance", "sign": "flips its sign"}
        deeds["opposite"] = "makes it significant the other way"
        found = [(own.count, deeds[goal]) for goal, own in self.searches.items() if own.found and own.count]
        removals = [f"{count:,} {'chosen rows' if count > 1 else 'row'} {deed}" for count, deed in found]
        removing = "removing " + ", and removing ".join(removals[:2])
        if not self.significant:
            return f"The data do not settle the sign of {name} {p}{f': {removing}' if found else ''}."
        if self.fragile:
            rows = first.listed(_HANDFUL)
            check = f"Check row{'s' * (first.count > 1)} {rows} (counting from 0) before relying on it."
            return f"The effect of {name} rests on very few rows: {removing}. {check}"
        if not first.found:
            return f"The effect of {name} held up: no set of up to {first.budget:,} rows was found that undoes it."
        if self.concentrated:
            return f"Few rows carry the evidence for {name}, though the others do not contradict them: {removing}."
        if self.p > 0.01:
            return f"The evidence for {name} is modest {p}: removing {removals[0]}, as is usual at that strength."
        return f"For {name} {p}, removing {removals[0]}, as is usual at that strength."

    def to_dict(self) -> dict[str, Any]:
        searches = {goal: own.to_dict() for goal, own in self.searches.items()}
        return {name: value for name, value in vars(self).items() if name != "trail"} | {
            "significant": self.significant,
            "searches": searches,
        }


def fragilities(fitted_rows: FittedRows, survey: Survey, place: int | None) -> list[Fragility]:
    """For this term or else for the significant ones of interest: slopes before dummies, and the weakest first.

    If no slope is significant, the strongest leads.
    """
    fit = fitted_rows.fit
    if not (fit.sigma > 0 and fit.df_residual > 1):
        return []
    room = _VALUES_A_TERM // (fit.n * (fit.rank + 1))
    if place is not None:
        return [_fragility(fitted_rows, place)]
    # A term that one far row props up has a large t, but not with errors that leave each row out in turn.
    strength, (sensitivities, _, loo_errors, _) = np.abs(fit.t), survey.sums.sensitivities
    left_out = fit.sigma * fit.solution.unit_errors[survey.tracked] * np.sqrt(loo_errors / sensitivities)
    strength[survey.tracked] = np.abs(fit.coef[survey.tracked]) / np.fmax(fit.std_error[survey.tracked], left_out)
    places = terms_of_interest(fit)
    places, ranks = places[np.isfinite(fit.t[places])], interest(fit)
    if not len(places):
        return []
    places = places[np.lexsort((strength[places], ranks[places]))]
    foremost, chosen = places[ranks[places] == ranks[places[0]]], places[fit.p[places] < 1 - LEVEL]
    chosen = chosen if np.isin(foremost, chosen).any() else np.r_[foremost[-1], chosen]
    return [
        _fragility(fitted_rows, place, None if room else _budget(fit, survey, place))
        for place in chosen[: min(max(room, 1), _MOST_TERMS)].tolist()
    ]


def _budget(fit: LeastSquares, survey: Survey, place: int) -> int:
    """On a long table the search is the slow part. It goes far only where heavy tails could hide a finding."""
    light = survey.tracked[fit.n * survey.sums.sensitivities[3] < _HEAVY]
    far = bool(place not in light or survey.sums.spread[1, 1] > _HEAVY * fit.n)
    return max(min(_few(fit, place), fit.n // 100) * far, min(_LEAST_BUDGET, fit.n // 10), 10)


def _fragility(fitted_rows: FittedRows, place: int, budget: int | None = None) -> Fragility:
    fit = fitted_rows.fit
    p, few = float(fit.p[place]), _few(fit, place)
    goals = ["significance"] * (p < 1 - LEVEL) + ["sign"] + ["opposite"] * bool(fit.std_error[place] > 0)
    searches = {goals[0]: (last := overturn_column(fitted_rows, place, goals[0], budget))}
    concentrated = bool(last.goal == "significance" and last.fit and fit.n - last.fit.n <= few)
    for goal in goals[1:]:
        if last.found and (budget is None or concentrated):  # each goal lies beyond the one before
            searches[goal] = last = overturn_column(fitted_rows, place, goal, budget)
    # A spline's column is no effect, and by design rests on the few rows under it.
    is_spline = any(f.spline for term, span in fit.layout.spans.items() if place in span for f in term)
    fragile = concentrated and not is_spline and any(_stand_apart(own) for own in searches.values())
    flip = abs(fit.coef[place]) / fit.solution.unit_errors[place] / fit.rss**0.5
    trail = (searches["sign"] if "sign" in searches and searches["sign"].found else searches[goals[0]]).trail
    return Fragility(fit.terms[place], p, searches, concentrated, fragile, float(flip), trail)


def _few(fit: LeastSquares, place: int) -> int:
    """The most observations that count as unusually few to end this term's significance.

    A Gaussian row adds to t a product of two normals over the root of n. Such products have an exponential tail,
    which gives the sum of the largest.
    """
    counts = np.unique(np.geomspace(1, max(1, _FEW * fit.n), 400).astype(int))
    falls = _FEWER * counts * np.maximum(np.log(fit.n / (_FEWER * counts)) - 1, 1.0) / fit.n**0.5
    return int(counts[falls < abs(fit.t[place]) - t_reach(LEVEL, fit.df_terms[place])].max(initial=0))


def _stand_apart(search: Overturn) -> bool:
    """Whether the removed rows are nearly all the evidence, or contradict the others.

    A small group, or a skewed column, puts much of the evidence in few rows even when the model is right.
    """
    fit, rest = search.original, search.fit
    if rest is None or not 0 < (removed := fit.n - rest.n) <= max(_HANDFUL, _FEW * fit.n):
        return False
    before, after = fit.terms.index(search.term), rest.terms.index(search.term)
    unit, wider = fit.solution.unit_errors[before] ** 2, rest.solution.unit_errors[after] ** 2
    if not rest.rss or (removed <= _HANDFUL and wider >= _FEWER * unit):
        return True
    # Hausman's statistic, with a bound on its tail, times the number of sets that could have been removed.
    moved = (fit.coef[before] - rest.coef[after]) ** 2 / max(wider - unit, 1e-12 * unit)
    sets = math.lgamma(fit.n + 1) - math.lgamma(removed + 1) - math.lgamma(rest.n + 1)
    return sets - rest.df_residual / 2 * math.log1p(moved / rest.rss) < math.log(_CHANCE)


@dataclass(frozen=True, eq=False, repr=False)
class Diagnosis:
    """Of the rows it keeps only the few thousand points that the plots show."""

    fit: LeastSquares
    terms: list[Fragility]  # those examined, weakest first
    survey: Survey
    inputs: tuple[Path, ...]

    @staticmethod
    def of(fitted_rows: FittedRows, place: int | None = None) -> "Diagnosis":
        """`place` is the term to try to overturn. By default, the weakest few of those that are significant."""
        if not fitted_rows.fit.terms:
            raise OptionError("This fit has only fixed effects, and no coefficient to examine. Add a term before '|'.")
        fit, found = fitted_rows.fit, survey(fitted_rows)
        inputs = (*fit.training.inputs, *(path.absolute() for path in fitted_rows.source.paths))
        return Diagnosis(fit, fragilities(fitted_rows, found, place), found, inputs)
