"""Rows that lie far from the fit and move it: one at a time, or a few together."""

from typing import NamedTuple

import numpy as np

from leastwise.audit.check import UNLIKELY, Check, joined
from leastwise.display.numbers import number
from leastwise.display.text import named
from leastwise.inference.heteroskedastic import FULL_LEVERAGE
from leastwise.models.least_squares.diagnostics.diagnosis import LEVEL
from leastwise.models.least_squares.diagnostics.fitted_rows import FittedRows
from leastwise.models.least_squares.diagnostics.overturn import refit_without
from leastwise.models.least_squares.diagnostics.survey import (
    COOK,
    LEVERAGE,
    OUTERMOST,
    POSITION,
    RESIDUAL,
    Survey,
    Suspects,
)
from leastwise.models.least_squares.result import LeastSquares
from leastwise.numerics.distributions import t_tails
from leastwise.numerics.extended import Floats, Indices
from leastwise.numerics.threads import serial_blas

NAME = "outliers"
_COOK = 0.5
# In standard errors, the move that counts for up to so many rows. Trimming any long tail moves a fit somewhat.
_SHIFTS = {3: 2.0, 10: 3.0, 3 * OUTERMOST: 8.0}
_MOST_LISTED = 10
_MANY_LEVELS = 20  # among more, levels of one row are usual, and are seldom read
_RIDGE = 1e-7  # lets rows that a term needs be tested: they come out as no outliers
_RESISTED = 0.3  # the joint leverage past which rows would move a robust fit too


def outliers(fitted_rows: FittedRows, survey: Survey, places: Indices) -> Check:
    """`places` are the terms of interest."""
    fit, freedom = fitted_rows.fit, fitted_rows.fit.df_residual
    if fit.layout.design.formula.endogenous:
        return Check(NAME, "skipped", "With instruments, only the search for rows to remove looks at single rows.")
    points = survey.sketch.outermost[:, np.argsort(-survey.sketch.outermost[COOK], kind="stable")]
    studentised = points[RESIDUAL] * np.sqrt((freedom - 1) / np.maximum(freedom - points[RESIDUAL] ** 2, 1e-300))
    bad = (points[COOK] >= _COOK) & (fit.n * t_tails(studentised, freedom - 1) < UNLIKELY)
    first, distance = points[:, bad.argmax()], f"Cook's distance {number(points[COOK, bad.argmax()], 2)}"
    figures = {"row": int(first[POSITION]), "cooks_distance": first[COOK], "leverage": first[LEVERAGE], "rows": []}

    found = _largest_shift(fitted_rows, survey.suspects, places)
    if found:
        rows, place, change, shift = found
        figures |= {"rows": rows, "term": fit.terms[place], "shift": shift, "share": _share(fit, survey, rows)}
        some, estimate = len(rows) > 1, fit.coef[place]
        more = [f"{len(rows) - _MOST_LISTED} more"] * (len(rows) > _MOST_LISTED)
        text = f"{'Rows' if some else 'Row'} {joined([*map(str, rows[:_MOST_LISTED]), *more])} (counting from 0) "
        text += f"{'lie' if some else 'lies'} far from the fit, and {'move' if some else 'moves'} "
        text += f"{named([fit.terms[place]])} by {shift:.1f} standard errors: it is {number(estimate, 3)} with "
        text += f"{'them' if some else 'that row'} and {number(estimate - change, 3)} without."
        return Check(NAME, "problem", text, _advice(fit, survey, rows), figures)
    if rows := points[POSITION, bad].astype(int).tolist():
        text = f"Row {rows[0]} (counting from 0) lies far from the fit and moves it ({distance})"
        text += "".join(f", as does row {row}" for row in rows[1:3])
        figures |= {"rows": rows, "share": _share(fit, survey, rows)}
        return Check(NAME, "problem", f"{text}.", _advice(fit, survey, rows), figures)
    if lone := _resting_on_one_row(fit, survey):
        rows = np.sort(points[POSITION, points[LEVERAGE] >= FULL_LEVERAGE]).astype(int).tolist()
        where = f"row{'s' * (len(rows) > 1)} {', '.join(map(str, rows[:5]))}{', ...' * (len(rows) > 5)}"
        text = f"The estimate of {named(lone)} hangs on a single row that no other can confirm"
        text += f" (see {where}, counting from 0)."
        return Check(NAME, "problem", text, "Get more rows like it, or do not rely on that.", figures | {"rows": rows})
    text = f"No outliers were found that move a term by several standard errors (largest {distance})."
    remark = f"Row {figures['row']} (counting from 0) weighs heavily ({distance}), though it may be no outlier."
    return Check(NAME, "fine", text, "", figures, remark if first[COOK] >= _COOK else "")


def _advice(fit: LeastSquares, survey: Survey, positions: list[int]) -> str:
    """The robust fits resist a wild target, but not wild predictors, and they take no fixed effects."""
    rows = survey.suspects.rows.take(np.flatnonzero(np.isin(survey.suspects.positions, positions))).whole()
    helps = not fit.layout.design.formula.absorbed and np.linalg.eigvalsh(rows @ rows.T).max(initial=0) < _RESISTED
    robust = ", or use lw.huber or lw.quantile_regression" if helps else ""
    return f"Look for a mistake there. If there is none, report the fit with and without{robust}."


def _share(fit: LeastSquares, survey: Survey, positions: list[int]) -> float:
    """Of the residual sum of squares, what would go with these rows."""
    at = np.flatnonzero(np.isin(survey.suspects.positions, positions))
    rows, errors = survey.suspects.rows.take(at).whole(), survey.suspects.errors[at]
    return float(_deleted_residuals(rows @ rows.T, errors) @ errors / fit.df_residual)


def _deleted_residuals(hat: Floats, errors: Floats) -> Floats:
    """Of some rows, from a fit without them all."""
    return np.linalg.solve((1 + _RIDGE) * np.eye(len(hat)) - hat, errors).astype(np.float64)


def _gross(fit: LeastSquares, hat: Floats, errors: Floats) -> Indices:
    """Outliers can hide each other. So leave out every suspect, and put back the least strange until none is left
    that chance would explain."""
    inverse, left_out = np.linalg.inv((1 + _RIDGE) * np.eye(len(hat)) - hat), np.ones(len(hat), bool)
    for count in range(len(hat), 0, -1):
        deleted, freedom = inverse @ errors, fit.df_residual - count
        noise = max(fit.df_residual - float(deleted @ errors), 1e-12) / freedom
        sizes = np.full(len(hat), np.inf)
        sizes[left_out] = np.abs(deleted[left_out]) / np.sqrt(noise * np.abs(inverse.diagonal()[left_out]))
        least = int(sizes.argmin())
        # Leaving out the farthest rows of a short table makes its noise look small, so the bar is higher there.
        if t_tails(sizes[least], freedom) * fit.n < UNLIKELY * min(1, freedom / (10 * count)):
            break
        inverse -= np.outer(inverse[least], inverse[least] / inverse[least, least])  # a sweep puts the row back
        left_out[least] = False
    return np.flatnonzero(left_out)


class _Shift(NamedTuple):
    rows: list[int]
    place: int  # of the term that they move
    change: float
    size: float  # in standard errors


def _largest_shift(fitted_rows: FittedRows, suspects: Suspects, places: Indices) -> _Shift | None:
    """The outliers that move a term most, if they move it enough to matter."""
    fit = fitted_rows.fit
    suspects = suspects.worst(min(max(1, fit.df_residual // 8), OUTERMOST))
    rows, errors = suspects.rows.whole(), suspects.errors
    with serial_blas():  # many small products, for which threads only get in each other's way
        hat = rows @ rows.T
        gross = _gross(fit, hat, errors)
    if not (len(gross) and len(places)):
        return None

    def deleted(at: Indices) -> Floats:
        return _deleted_residuals(hat[np.ix_(at, at)], errors[at])

    # In classical standard errors: each row's part in each term's move.
    sensitivities = rows @ fitted_rows.loadings(places.tolist()) / fit.solution.unit_errors[places]
    parts = sensitivities[gross] * deleted(gross)[:, None]
    # A robust error grows with the very rows in question, so their share of it is taken out.
    classical = fit.sigma * fit.solution.unit_errors[places]
    scales = np.sqrt(np.fmax((fit.std_error[places] / classical) ** 2 - np.square(parts).sum(axis=0), 1.0))
    for most in sorted(_SHIFTS, reverse=True):
        largest = np.argsort(-np.abs(parts), axis=0)[:most]
        totals = np.take_along_axis(parts, largest, axis=0).sum(axis=0)
        worst = int(np.argmax(np.abs(totals) / scales))
        shares = parts[largest[:, worst], worst] * np.sign(totals[worst])
        culprits = np.sort(gross[largest[shares >= 0.15 * shares.max(), worst]])
        moved = float(sensitivities[culprits, worst] @ deleted(culprits))
        size, needed = abs(moved) / scales[worst], _SHIFTS[min(n for n in _SHIFTS if n >= len(culprits))]
        if size >= needed and abs(parts[:, worst].sum()) > abs(moved) / 2:  # unless others push the other way
            positions = sorted(suspects.positions[culprits].tolist())
            shift = _Shift(positions, int(places[worst]), moved * float(classical[worst]), float(size))
            return _confirmed(fitted_rows, shift, needed) if fit.layout.design.formula.absorbed else shift
    return None


def _confirmed(fitted_rows: FittedRows, shift: _Shift, needed: float) -> _Shift | None:
    """By a refit. Fixed effects move too when a row goes, which the update of the other terms leaves out."""
    fit, refit = fitted_rows.fit, refit_without(fitted_rows, np.array(shift.rows))
    if refit is None or (term := fit.terms[shift.place]) not in refit.terms:
        return None
    change = float(fit.coef[shift.place] - refit.coef[refit.terms.index(term)])
    size = shift.size * abs(change / shift.change)
    return shift._replace(change=change, size=size) if size >= needed else None


def _resting_on_one_row(fit: LeastSquares, survey: Survey) -> list[str]:
    """The significant terms that lean on a row of full leverage, whose residual is zero whatever its target."""
    if not (survey.sketch.outermost[LEVERAGE] >= FULL_LEVERAGE).any():
        return []
    leaning = survey.tracked[(survey.sums.sensitivities[3] > 0.5) & (fit.p[survey.tracked] < 1 - LEVEL)]
    crowds = [span for span in fit.layout.spans.values() if len(span) > _MANY_LEVELS]
    return [fit.layout.names[place] for place in leaning.tolist() if not any(place in span for span in crowds)]
