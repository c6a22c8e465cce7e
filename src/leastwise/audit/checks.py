"""Checks of the residuals and the design. A problem must be both beyond chance and large enough to matter."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from leastwise.display.numbers import number
from leastwise.display.text import named
from leastwise.inference.heteroskedastic import FULL_LEVERAGE
from leastwise.models.least_squares.diagnostics.diagnosis import LEVEL
from leastwise.models.least_squares.diagnostics.survey import COOK, LEVERAGE, POSITION, RESIDUAL, Survey
from leastwise.models.least_squares.result import LeastSquares
from leastwise.numerics.distributions import f_tail, normal_tails, t_tails

UNLIKELY = 0.001  # a departure counts only if chance would give it less often than this, and it is large as well
NAME = "collinearity"
_INFLATED = 10.0  # a variance inflation factor
_MOST_COLUMNS = 500
_MOST_GROUPS = 2  # in a sentence
_ERROR_RATIO = 1.2  # of a robust standard error to the classical one, or the reverse
_SPREAD_RATIO = 1.5  # of the residuals' size in one outer third of the fitted values to that in the other
_CURVED_SHARE = 0.02  # of the residual variance
_CORRELATION = 0.2
_COOK = 0.5
_MANY_LEVELS = 20  # among more, levels of one row are usual, and are seldom read
_FEWEST_SPARE = 5  # residual degrees of freedom
_NEW = 1e-9  # of an added column's sum of squares: less than this outside the design, and it adds nothing
_CURVE_FIRST = "The curve may be the cause, so mend that first and audit again."


@dataclass(frozen=True)
class Check:
    name: str
    status: Literal["fine", "problem", "skipped"]
    text: str  # what was found
    advice: str = ""  # what to do about a problem
    figures: Mapping[str, Any] = field(default_factory=dict)

    def sentence(self) -> str:
        return f"{self.text} {self.advice}".strip()


def collinearity(fit: LeastSquares) -> Check:
    solution, names = fit.solution, fit.terms
    places = np.setdiff1d(np.flatnonzero(~solution.aliased)[fit.intercept :], solution.whitener.absorbed)
    lengths = np.sqrt(np.abs(solution.variation))
    if len(places) > _MOST_COLUMNS:
        places = np.sort(places[np.argsort(-(solution.unit_errors * lengths)[places])[:_MOST_COLUMNS]])
    # This times its transpose inverts the columns' correlation matrix, so its singular values invert theirs.
    inverse = solution.whitener.root[places] * lengths[places, None]
    singular = 1 / np.linalg.svd(inverse, compute_uv=False)[::-1]
    inflation = np.square(inverse).sum(axis=1)
    condition = float(singular[0] / singular[-1]) if len(places) else 1.0

    reads = {i: {name for f in term for name in f.columns} for term, span in fit.layout.spans.items() for i in span}
    unsure = ~(fit.p[places] < 0.05) & (fit.sigma > 0)
    groups: list[list[str]] = []
    harmful: list[tuple[list[str], float]] = []
    for j in sorted(np.flatnonzero(inflation >= _INFLATED), key=lambda j: (not unsure[j], -inflation[j])):
        if any(names[places[j]] in group for group in groups):
            continue
        parts = np.abs(inverse @ inverse[j])  # in proportion to the coefficients of this column on the others
        members = places[parts >= min(np.delete(parts, j).max(initial=0.0) / 4, parts[j])]
        # Levels of one factor, or x and its square, are alike by construction, and are read together anyway.
        if not all(reads[i] & reads[places[j]] for i in members):
            groups.append([names[i] for i in members])
            harmful += [(groups[-1], float(inflation[j]) ** 0.5)] * bool(unsure[j])

    figures = {"condition_number": condition, "singular_values": singular, "collinear": groups, "aliased": fit.aliased}
    faults = [
        f"{named(group)} move almost together, so their separate effects are up to {number(by, 2)} times less certain."
        for group, by in harmful[:_MOST_GROUPS]
    ]
    if fit.aliased:
        faults.append(f"There is no estimate for {named(fit.aliased)}, which the other terms determine exactly.")
    if faults:
        advice = "Drop or combine such terms before reading their coefficients; predictions are not harmed."
        return Check(NAME, "problem", " ".join(faults), advice, figures)
    text = "No terms are hard to tell apart"
    if groups:
        text = f"{named(groups[0])} move almost together, but the data still tell them apart"
    return Check(NAME, "fine", f"{text} (condition number {number(condition, 3)}).", "", figures)


def run_checks(fit: LeastSquares, survey: Survey) -> list[Check]:
    own = {"outliers": _outliers, "curvature": _curvature, "variance": _variance, "autocorrelation": _autocorrelation}
    if fit.df_residual < _FEWEST_SPARE or not fit.sigma > 0:
        why = "There are too few rows to judge." if fit.df_residual < _FEWEST_SPARE else "There are no residuals."
        return [*(Check(name, "skipped", why) for name in own), collinearity(fit)]
    outliers, curvature, *noise = (check(name, fit, survey) for name, check in own.items())
    if curvature.status == "problem":
        noise = [replace(check, advice=_CURVE_FIRST) if check.advice else check for check in noise]
    return [outliers, curvature, *noise, collinearity(fit)]


def _outliers(name: str, fit: LeastSquares, survey: Survey) -> Check:
    points, freedom = survey.sketch.outermost, fit.df_residual
    points = points[:, np.argsort(-points[COOK], kind="stable")]
    studentised = points[RESIDUAL] * np.sqrt((freedom - 1) / np.maximum(freedom - points[RESIDUAL] ** 2, 1e-300))
    bad = (points[COOK] >= _COOK) & (fit.n * t_tails(studentised, freedom - 1) < UNLIKELY)
    rows, first = points[POSITION, bad].astype(int).tolist(), points[:, bad.argmax()]
    figures = {"rows": rows, "row": int(first[POSITION]), "cooks_distance": first[COOK], "leverage": first[LEVERAGE]}
    distance = f"Cook's distance {number(first[COOK], 2)}"
    if not rows and (lone := _lone(fit, survey)):
        rows = np.sort(points[POSITION, points[LEVERAGE] >= FULL_LEVERAGE]).astype(int).tolist()
        where = f"row{'s' * (len(rows) > 1)} {', '.join(map(str, rows[:5]))}{', ...' * (len(rows) > 5)}"
        text = f"The estimate of {named(lone)} hangs on a single row that no other can confirm"
        text += f" (see {where}, counting from 0)."
        return Check(name, "problem", text, "Get more rows like it, or do not rely on that.", figures | {"rows": rows})
    if not rows:
        return Check(name, "fine", f"No row is both a gross outlier and influential (largest {distance}).", "", figures)
    which = f"Row {rows[0]} (counting from 0) lies far from the fit and pulls it ({distance})"
    text = which + "".join(f", as does row {row}" for row in rows[1:3])
    return Check(name, "problem", f"{text}.", "Look for a mistake there, and report the fit with and without.", figures)


def _lone(fit: LeastSquares, survey: Survey) -> list[str]:
    """The significant terms that lean on a row of full leverage, whose residual is zero whatever its target."""
    if not (survey.sketch.outermost[LEVERAGE] >= FULL_LEVERAGE).any():
        return []
    leaning = survey.tracked[(survey.sums.sensitivities[3] > 0.5) & (fit.p[survey.tracked] < 1 - LEVEL)]
    crowds = [span for span in fit.layout.spans.values() if len(span) > _MANY_LEVELS]
    return [fit.layout.names[place] for place in leaning.tolist() if not any(place in span for span in crowds)]


def _curvature(name: str, fit: LeastSquares, survey: Survey) -> Check:
    """Ramsey's RESET with the fitted values' square and cube, and each numeric column's own square."""
    sums, freedom = survey.sums, fit.df_residual
    products, squares, noisy, totals, noisy_totals = sums.powers
    fresh = squares - np.square(sums.overlap).sum(axis=0)
    new = fresh > _NEW * squares
    gains = np.divide(products**2, fresh, out=np.zeros(len(new)), where=new)
    added = new.astype(int)
    across = sums.across - sums.overlap[:, 0] @ sums.overlap[:, 1]
    slope = across / fresh[0] if new[0] else 0.0
    rest = fresh[1] - slope * across
    cubic = rest > _NEW * squares[1]
    gains[1], added[1] = gains[0] + ((products[1] - slope * products[0]) ** 2 / rest if cubic else 0), added[0] + cubic
    if not (tried := np.flatnonzero(added)).size:
        return Check(name, "skipped", "The model has no line that could bend.")
    shares = np.minimum(gains / freedom, 1 - 1e-15)
    f = shares / (1 - shares) * (freedom - added) / np.maximum(added, 1)

    # Noise that is larger at the ends, or shared within clusters, would pass for a curve.
    mean, noise = totals / fit.n, sums.spread[0, 1]
    expected = np.maximum(squares - mean * totals, _NEW * squares + 1e-300) * noise / fit.n
    excess = np.maximum((noisy - 2 * mean * noisy_totals + mean**2 * noise) / expected, 1.0)
    if _allows_dependence(fit):
        excess *= np.fmax.reduce(fit.std_error / (fit.sigma * fit.solution.unit_errors), initial=1.0) ** 2
    p = np.minimum(f_tail(f[tried] / excess[tried], added[tried], freedom - 2) * len(tried), 1.0)
    bad = tried[(p < UNLIKELY) & (shares[tried] >= _CURVED_SHARE)]
    # A term's own square is the easier remedy, so it is named if it does nearly as well.
    best = max(bad if len(bad) else tried, key=lambda j: shares[j] * (1 + (j > 1 and len(bad) > 0)))
    term = fit.terms[survey.squared[best - 2]] if best > 1 else None
    reset = float(f[1]) if added[1] else np.nan
    figures = {"reset": reset, "share": float(shares[best]), "term": term, "p": float(p.min())}
    gain = f"{100 * shares[best]:.2g}%" if shares[best] < 0.99 else "nearly all"
    if not len(bad):
        text = "No curve stands out from chance." if p.min() >= UNLIKELY else "Any curve is too slight to matter."
        return Check(name, "fine", text, "", figures)
    where, remedy = (f" in {named([term])}", "its square") if term else ("", "squares or interactions")
    text = f"The relation is curved{where}: a curve would explain {gain} of what the fit misses."
    return Check(name, "problem", text, f"Add {remedy} to the formula, or try logarithms.", figures)


def _variance(name: str, fit: LeastSquares, survey: Survey) -> Check:
    """Koenker's Breusch-Pagan test along the fitted values, and along each term's squared pull.

    The second is the one direction in which unequal variance spoils that term's standard error.
    """
    from scipy.special import gammainc, gammaincc

    gram, (pulls, noisy, _, fourth), n = survey.sums.spread, survey.sums.sensitivities, fit.n
    (scatter, across), (_, fitted) = gram[1:, 1:] - np.outer(gram[0, 1:], gram[0, 1:]) / n
    scatter, noise = max(scatter, 1e-12 * n), gram[0, 1] / n
    statistic = n * across**2 / (scatter * fitted) if fitted > 1e-12 * n else 0.0
    sizes = np.sqrt(np.maximum(survey.sketch.bands(3)[2, [0, -1]], 1e-12))
    fan = float(sizes.max() / sizes.min())
    p_fan = float(normal_tails(np.sqrt(statistic)))

    # A few rows may carry a term, so the ratio of variances is given a gamma's skewed tails, not a normal's.
    ratios = noisy / pulls / noise
    shape = noise**2 * n / scatter / np.maximum(fourth / pulls**2 - 1 / n, 1e-9 / n)
    low = np.maximum(gammainc(shape, shape * ratios), normal_tails((1 - ratios) * np.sqrt(shape)) / 2)
    p = np.minimum(2 * np.where(ratios > 1, gammaincc(shape, shape * ratios), low) * len(ratios), 1.0)
    off = np.maximum(ratios, 1 / np.maximum(ratios, 1e-12)) ** 0.5
    bad = (p < UNLIKELY) & (off >= _ERROR_RATIO)
    worst = int(np.argmax(off * bad if bad.any() else off))
    term, ratio = fit.terms[survey.tracked[worst]], float(ratios[worst]) ** 0.5
    figures = {"breusch_pagan": statistic, "spread_ratio": fan, "term": term, "error_ratio": ratio}
    figures["p"] = min(p_fan, float(p.min()))

    if not (bad.any() or (p_fan < UNLIKELY and fan >= _SPREAD_RATIO)):
        even = "No change in the noise's size stands out from chance."
        slight = "The noise's size changes too little to matter."
        return Check(name, "fine", slight if min(p_fan, p.min()) < UNLIKELY else even, "", figures)
    if fit.sandwich:
        text = "The noise's size varies. The standard errors allow for that, though prediction intervals do not."
        return Check(name, "fine", text, "", figures)
    if bad.any():
        text = f"The noise's size varies, so the standard error of {named([term])} should be about "
        text += f"{number(ratio, 2)} times what is shown."
    else:
        side = "high" if sizes[1] > sizes[0] else "low"
        text = f"The noise is {number(fan, 2)} times as large at {side} fitted values as at the other end, so "
        text += "intervals are too narrow there."
    return Check(
        name, "problem", text, "Fit with HC3 errors, or with weights, or take the target's logarithm.", figures
    )


def _autocorrelation(name: str, fit: LeastSquares, survey: Survey) -> Check:
    steps, rises, falls = survey.order.totals
    if fit.layout.design.counts:
        return Check(name, "skipped", "Rows with counts have no order.")
    if not (rises and falls) and not fit.r2 > 0.99:  # a steady trend with little noise may only ever rise
        return Check(name, "skipped", "The rows are sorted by the target, so their order says nothing.")
    squares = survey.sums.spread[0, 1]
    correlation = float(1 - (steps + np.square(survey.order.ends[0]).sum()) / (2 * squares))
    p = float(normal_tails(correlation * np.sqrt(fit.df_residual)))
    figures = {"durbin_watson": float(steps / squares), "correlation": correlation, "p": p}
    size = f"(correlation {round(correlation, 2) + 0.0:.2f})"
    if p >= UNLIKELY or abs(correlation) < _CORRELATION:
        how = "no more than chance allows" if p >= UNLIKELY else "too little to matter"
        return Check(name, "fine", f"Neighbouring rows' errors are related {how} {size}.", "", figures)
    text = f"Neighbouring rows have {'similar' if correlation > 0 else 'opposite'} errors {size}"
    if _allows_dependence(fit):
        return Check(name, "fine", f"{text}. The standard errors are of a kind that allows for that.", "", figures)
    text += f", so the standard errors may be too {'small' if correlation > 0 else 'large'}."
    advice = "For rows in time order use Newey-West errors; for rows in groups, add the group or cluster by it."
    return Check(name, "problem", text, advice, figures)


def _allows_dependence(fit: LeastSquares) -> bool:
    return fit.estimates.errors.allows_correlation
