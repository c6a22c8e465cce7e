"""Rows that lie far from the fit and move it: one at a time, or a few together."""

import numpy as np

from leastwise.audit.check import UNLIKELY, Check, joined
from leastwise.display.numbers import number
from leastwise.display.text import named
from leastwise.inference.heteroskedastic import FULL_LEVERAGE
from leastwise.models.least_squares.diagnostics.diagnosis import LEVEL
from leastwise.models.least_squares.diagnostics.fitted_rows import FittedRows
from leastwise.models.least_squares.diagnostics.survey import COOK, LEVERAGE, POSITION, RESIDUAL, Survey, Suspects
from leastwise.models.least_squares.result import LeastSquares
from leastwise.numerics.distributions import t_tails
from leastwise.numerics.extended import Floats, Indices

NAME = "outliers"
_COOK = 0.5
_SHIFT, _SHIFT_OF_MANY = 2.0, 3.0  # standard errors, for up to three rows and for more
_MOST_ROWS = 10  # more than this are a heavy tail, not a few odd rows
_MANY_LEVELS = 20  # among more, levels of one row are usual, and are seldom read
_RIDGE = 1e-9  # lets rows that a term needs be tested: they come out as no outliers
_ADVICE = "Look for a mistake there. If there is none, report the fit with and without, or use lw.huber."


def outliers(fitted_rows: FittedRows, survey: Survey, places: Indices) -> Check:
    """`places` are the terms of interest."""
    fit, freedom = fitted_rows.fit, fitted_rows.fit.df_residual
    points = survey.sketch.outermost[:, np.argsort(-survey.sketch.outermost[COOK], kind="stable")]
    studentised = points[RESIDUAL] * np.sqrt((freedom - 1) / np.maximum(freedom - points[RESIDUAL] ** 2, 1e-300))
    bad = (points[COOK] >= _COOK) & (fit.n * t_tails(studentised, freedom - 1) < UNLIKELY)
    first, distance = points[:, bad.argmax()], f"Cook's distance {number(points[COOK, bad.argmax()], 2)}"
    figures = {"row": int(first[POSITION]), "cooks_distance": first[COOK], "leverage": first[LEVERAGE], "rows": []}

    rows, place, change, shift = _largest_shift(fitted_rows, survey.suspects, places)
    if shift >= (_SHIFT if len(rows) <= 3 else _SHIFT_OF_MANY):
        figures |= {"rows": rows, "term": fit.terms[place], "shift": shift, "share": _share(fit, survey, rows)}
        some, estimate = len(rows) > 1, fit.coef[place]
        text = f"{'Rows' if some else 'Row'} {joined(list(map(str, rows)))} (counting from 0) "
        text += f"{'lie' if some else 'lies'} far from the fit, and {'move' if some else 'moves'} "
        text += f"{named([fit.terms[place]])} by {shift:.1f} standard errors: it is {number(estimate, 3)} with "
        text += f"{'them' if some else 'that row'} and {number(estimate - change, 3)} without."
        return Check(NAME, "problem", text, _ADVICE, figures)
    if rows := points[POSITION, bad].astype(int).tolist():
        text = f"Row {rows[0]} (counting from 0) lies far from the fit and moves it ({distance})"
        text += "".join(f", as does row {row}" for row in rows[1:3])
        return Check(NAME, "problem", f"{text}.", _ADVICE, figures | {"rows": rows, "share": _share(fit, survey, rows)})
    if lone := _resting_on_one_row(fit, survey):
        rows = np.sort(points[POSITION, points[LEVERAGE] >= FULL_LEVERAGE]).astype(int).tolist()
        where = f"row{'s' * (len(rows) > 1)} {', '.join(map(str, rows[:5]))}{', ...' * (len(rows) > 5)}"
        text = f"The estimate of {named(lone)} hangs on a single row that no other can confirm"
        text += f" (see {where}, counting from 0)."
        return Check(NAME, "problem", text, "Get more rows like it, or do not rely on that.", figures | {"rows": rows})
    text = f"No outliers were found that move a term by several standard errors (largest {distance})."
    remark = f"Row {figures['row']} (counting from 0) weighs heavily ({distance}), though it may be no outlier."
    return Check(NAME, "fine", text, "", figures, remark if first[COOK] >= _COOK else "")


def _share(fit: LeastSquares, survey: Survey, positions: list[int]) -> float:
    """Of the residual sum of squares, what would go with these rows."""
    at = np.flatnonzero(np.isin(survey.suspects.positions, positions))
    rows, errors = survey.suspects.rows.take(at).whole(), survey.suspects.errors[at]
    return float(_deleted_residuals(rows @ rows.T, errors)[0] @ errors / fit.df_residual)


def _deleted_residuals(hat: Floats, errors: Floats) -> tuple[Floats, Floats]:
    """Of some rows, from a fit without them all; and the variance of each, for noise of variance one."""
    inverse = np.linalg.inv((1 + _RIDGE) * np.eye(len(hat)) - hat)
    return inverse @ errors, inverse.diagonal()


def _gross(fit: LeastSquares, hat: Floats, errors: Floats) -> Indices:
    """Outliers can hide each other. So leave out every suspect, and put back the least strange until none is left
    that chance would explain."""
    left_out = np.arange(len(errors))
    while len(left_out):
        deleted, variances = _deleted_residuals(hat[np.ix_(left_out, left_out)], errors[left_out])
        freedom = fit.df_residual - len(left_out)
        noise = max(fit.df_residual - deleted @ errors[left_out], 1e-12) / freedom
        sizes = np.abs(deleted) / np.sqrt(noise * np.abs(variances))
        # The rows were picked for being far, so the bound is on the number of sets of this size.
        if t_tails(sizes.min(), freedom) * fit.n < UNLIKELY * min(1, freedom / (10 * len(left_out))):
            break
        left_out = np.delete(left_out, sizes.argmin())
    return left_out


def _largest_shift(fitted_rows: FittedRows, suspects: Suspects, places: Indices) -> tuple[list[int], int, float, float]:
    """The outliers that move a term most, that term, the move, and the move in standard errors."""
    fit = fitted_rows.fit
    suspects = suspects.worst(max(1, fit.df_residual // 8))
    rows, errors = suspects.rows.whole(), suspects.errors
    hat = rows @ rows.T
    gross = _gross(fit, hat, errors)
    if not (len(gross) and len(places)):
        return [], 0, 0.0, 0.0
    # In classical standard errors: each row's part in each term's move.
    sensitivities = rows @ fitted_rows.loadings(places.tolist()) / fit.solution.unit_errors[places]
    parts = sensitivities[gross] * _deleted_residuals(hat[np.ix_(gross, gross)], errors[gross])[0][:, None]
    largest = np.argsort(-np.abs(parts), axis=0)[:_MOST_ROWS]
    totals = np.take_along_axis(parts, largest, axis=0).sum(axis=0)
    # A robust error grows with the very rows in question, so their share of it is taken out.
    classical = fit.sigma * fit.solution.unit_errors[places]
    robust = (fit.std_error[places] / classical) ** 2 - np.square(parts).sum(axis=0)
    scales = np.sqrt(np.fmax(robust, 1.0))
    worst = int(np.argmax(np.abs(totals) / scales))
    shares = parts[largest[:, worst], worst] * np.sign(totals[worst])
    culprits = np.sort(gross[largest[shares >= 0.15 * shares.max(), worst]])
    moved = sensitivities[culprits, worst] @ _deleted_residuals(hat[np.ix_(culprits, culprits)], errors[culprits])[0]
    shift = abs(moved) / scales[worst] * (abs(totals[worst]) > abs(moved) / 2)  # unless others push the other way
    positions = sorted(suspects.positions[culprits].tolist())
    return positions, int(places[worst]), float(moved * classical[worst]), float(shift)


def _resting_on_one_row(fit: LeastSquares, survey: Survey) -> list[str]:
    """The significant terms that lean on a row of full leverage, whose residual is zero whatever its target."""
    if not (survey.sketch.outermost[LEVERAGE] >= FULL_LEVERAGE).any():
        return []
    leaning = survey.tracked[(survey.sums.sensitivities[3] > 0.5) & (fit.p[survey.tracked] < 1 - LEVEL)]
    crowds = [span for span in fit.layout.spans.values() if len(span) > _MANY_LEVELS]
    return [fit.layout.names[place] for place in leaning.tolist() if not any(place in span for span in crowds)]
