"""The plots of a least-squares fit. Each function draws one, and returns what healthy looks like."""

import textwrap
from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator
from scipy.special import ndtri

from leastwise.display.plots import BLUE, GREY, ORANGE, Plot, describe, label, panels
from leastwise.display.text import shortened_apart
from leastwise.models.least_squares.diagnostics.diagnosis import LEVEL, Diagnosis
from leastwise.models.least_squares.diagnostics.interest import slopes, terms_of_interest
from leastwise.models.least_squares.diagnostics.survey import (
    COOK,
    FITTED,
    LEVERAGE,
    POSITION,
    RESIDUAL,
    SAMPLED,
)
from leastwise.numerics.distributions import t_reach
from leastwise.numerics.extended import Floats

Panel = Callable[[Any, Diagnosis], str]

_MOST_TERMS = 20
_GUIDE = {"color": GREY, "linestyle": "--", "linewidth": 1}
_RESIDUAL = "standardised residual"


def chosen(diagnosis: Diagnosis) -> list[Panel]:
    """Those that have something to show."""
    residuals: list[Panel] = [against_fitted, normal_quantiles, leverage] if diagnosis.fit.sigma > 0 else []
    return [coefficients, *residuals, *([removal] if diagnosis.terms else [])]


def figure(diagnosis: Diagnosis) -> Plot:
    drawers = chosen(diagnosis)
    whole, axes = panels(len(drawers), 3 if len(drawers) > 4 else 2, (5.0, 4.5))
    for draw, own in zip(drawers, axes, strict=True):
        caption = textwrap.fill(draw(own, diagnosis), 64)
        own.annotate(caption, (0.5, 0), (0, -8), own.xaxis.label, "offset points", ha="center", va="top", size=8.5)
    return whole


def coefficients(axes: Any, diagnosis: Diagnosis) -> str:
    fit, every = diagnosis.fit, slopes(diagnosis.fit)
    wanted = every if len(every) <= _MOST_TERMS else terms_of_interest(fit)
    places = np.sort(wanted[np.argsort(-np.abs(fit.t[wanted]), kind="stable")[:_MOST_TERMS]])
    numeric = np.isin(places, fit.layout.dense[1:])
    scales = np.where(numeric, np.sqrt(np.abs(fit.solution.variation[places]) / diagnosis.survey.sums.weight), 1.0)
    lower, upper = (limit[places] * scales for limit in fit.confidence_interval(LEVEL))
    colours, at = np.where(fit.p[places] < 1 - LEVEL, BLUE, GREY), np.arange(len(places))
    axes.axvline(0, **_GUIDE)
    axes.hlines(at, lower, upper, colours, linewidth=2)
    axes.scatter(fit.coef[places] * scales, at, 24, colours, zorder=3)
    names = shortened_apart([fit.layout.names[place] for place in places], 24)
    axes.set_yticks(at, map(label, names), fontsize=9)
    axes.set_ylim(len(places) - 0.4, -0.6)
    axes.xaxis.set_major_locator(MaxNLocator(5))
    title = "Coefficients" if len(places) == len(every) else f"{len(places)} of {len(every):,} terms"
    describe(axes, f"{title}, 95% intervals", f"change in {label(fit.targets[0], 28)}", "")
    units = " A numeric term is shown per standard deviation." * bool(numeric.any())
    return f"Healthy: the terms you rely on have intervals well clear of zero.{units}"


def _scatter(axes: Any, diagnosis: Diagnosis, by: int) -> tuple[Floats, str]:
    """Draw the residuals against another measure, and say which rows those are."""
    points = diagnosis.survey.sketch.points()
    many = points.shape[1] > 500
    style = {"alpha": 0.35 if many else 0.65, "linewidths": 0, "rasterized": many}
    axes.axhline(0, **_GUIDE)
    axes.scatter(points[by], points[RESIDUAL], 9 if many else 18, BLUE, **style)
    axes.xaxis.set_major_locator(MaxNLocator(5))
    sampled = diagnosis.survey.sketch.sample.shape[1] >= SAMPLED and points.shape[1] < diagnosis.fit.n
    return points, " The dots are a sample, plus the most extreme rows." * sampled


def against_fitted(axes: Any, diagnosis: Diagnosis) -> str:
    _, which = _scatter(axes, diagnosis, FITTED)
    fitted, mean, square = diagnosis.survey.sketch.bands(int(np.clip(diagnosis.fit.n**0.5 / 2.5, 3, 40)))
    spread = np.sqrt(np.maximum(square - mean**2, 0))
    axes.plot(fitted, mean, color=ORANGE, linewidth=2)
    axes.plot(fitted, np.c_[mean - spread, mean + spread], color=ORANGE, linewidth=0.8)
    describe(axes, "Residuals against fitted values", f"fitted {label(diagnosis.fit.targets[0], 28)}", _RESIDUAL)
    return f"Healthy: a level band of even width. The lines are the mean and spread of all rows.{which}"


def normal_quantiles(axes: Any, diagnosis: Diagnosis) -> str:
    shares, residuals = diagnosis.survey.sketch.quantiles()
    expected = ndtri(shares)
    axes.plot(expected[[0, -1]], expected[[0, -1]], **_GUIDE)
    axes.scatter(expected, residuals, 12, BLUE, linewidths=0, rasterized=len(shares) > 500)
    describe(axes, "Q-Q: residuals against a bell curve", "normal quantile", _RESIDUAL)
    return "Healthy: dots along the line. Stray ends mean outliers or skew, which matter less the more rows there are."


def leverage(axes: Any, diagnosis: Diagnosis) -> str:
    points, which = _scatter(axes, diagnosis, LEVERAGE)
    axes.set_xlim(0, 1.15 * points[LEVERAGE].max() or 1)
    axes.set_ylim(axes.get_ylim())
    grid = np.linspace(0, min(axes.get_xlim()[1], 1), 200)[1:]
    limit = np.sqrt(0.5 * (diagnosis.fit.n - diagnosis.fit.df_residual) * (1 - grid) / grid)
    axes.plot(grid, np.c_[limit, -limit], color=ORANGE, linewidth=1)
    curves = " Past a curve, Cook's distance is over 0.5." * bool(limit[-1] < max(np.abs(axes.get_ylim())))
    worst = points[:, points[COOK].argmax()]
    spot = worst[LEVERAGE], worst[RESIDUAL]
    axes.scatter(*spot, 60, facecolors="none", edgecolors=ORANGE)
    side = -1 if worst[LEVERAGE] > points[LEVERAGE].max() / 2 else 1
    style = {"textcoords": "offset points", "ha": "left" if side > 0 else "right", "va": "center", "size": 9}
    axes.annotate(f"row {worst[POSITION]:.0f}", spot, (7 * side, 0), **style)
    describe(axes, "Leverage", "leverage: how unusual the row's terms are", _RESIDUAL)
    return f"Healthy: no dot far out in a right-hand corner. The ringed row moves the fit most.{curves}{which}"


def removal(axes: Any, diagnosis: Diagnosis) -> str:
    own = next((own for own in diagnosis.terms if own.fragile), diagnosis.terms[0])
    removed, estimate, error = own.trail.T
    reach = t_reach(LEVEL, diagnosis.fit.df_terms[diagnosis.fit.terms.index(own.term)]) * error
    axes.axhline(0, **_GUIDE)
    axes.fill_between(removed, estimate - reach, estimate + reach, color=BLUE, alpha=0.18, linewidth=0)
    axes.plot(removed, estimate, color=BLUE, marker="o", markersize=3)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    describe(axes, "The estimate as the worst rows go", "rows removed", label(own.term, 30))
    return "Healthy: a gentle drift, with the 95% band clear of zero for long. A cliff means that a few rows decide."
