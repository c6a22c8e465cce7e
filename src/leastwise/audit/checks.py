"""Runs the checks of an audit, and holds the two that judge the residuals' shape: curvature and unequal variance."""

import re
from dataclasses import replace

import numpy as np

from leastwise.audit.check import UNLIKELY, Check, joined
from leastwise.audit.collinearity import collinearity
from leastwise.audit.dependence import GroupedScores, autocorrelation, clusters
from leastwise.audit.long_tails import long_tails_remark
from leastwise.audit.missing_codes import Tails, column_tails, missing_codes
from leastwise.audit.outliers import outliers
from leastwise.design.formula import quote
from leastwise.display.numbers import number
from leastwise.display.text import named
from leastwise.models.least_squares.diagnostics.fitted_rows import FittedRows
from leastwise.models.least_squares.diagnostics.interest import terms_of_interest
from leastwise.models.least_squares.diagnostics.survey import MOST_TRACKED, Survey
from leastwise.models.least_squares.panel.result import PanelFit
from leastwise.models.least_squares.result import LeastSquares
from leastwise.numerics.distributions import f_tail, normal_tails
from leastwise.numerics.extended import Indices

# Each check's name, and what a verdict calls it. Causes come before their symptoms.
SUBJECTS = {
    "missing_codes": "codes for missing values",
    "outliers": "influential rows",
    "curvature": "curvature",
    "instruments": "weak or conflicting instruments",
    "clusters": "clustering",
    "variance": "unequal variance",
    "autocorrelation": "autocorrelation",
    "collinearity": "collinearity",
}
_ERROR_RATIO = 1.2  # of a robust standard error to the classical one, or the reverse
_SPREAD_RATIO = 1.5  # of the residuals' size in one outer third of the fitted values to that in the other
_CURVED_SHARE, _CROSSED_SHARE = 0.02, 0.05  # of the residual variance: for a square, and for a cube or a product
_DOMINANT = 0.2  # a share of the residual variance so large that it is a cause, and no symptom
_FEWEST_SPARE = 5  # residual degrees of freedom
_NEW = 1e-9  # of an added column's sum of squares: less than this outside the design, and it adds nothing


def can_be_judged(fit: LeastSquares) -> bool:
    return bool(fit.df_residual >= _FEWEST_SPARE and fit.sigma > 0)


def run_checks(fitted_rows: FittedRows, survey: Survey, place: int | None = None) -> dict[str, Check]:
    """`place` is a term that the user named. It joins those of interest."""
    fit, design = fitted_rows.fit, fitted_rows.fit.layout.design
    if not can_be_judged(fit):
        why = "There are too few rows to judge." if fit.df_residual < _FEWEST_SPARE else "There are no residuals."
        skipped = {name: Check(name, "skipped", why) for name in SUBJECTS if name != "instruments"}
        return skipped | {"collinearity": collinearity(fit)}
    places = terms_of_interest(fit)[:MOST_TRACKED]
    places = places if place is None else np.r_[place, places[places != place]]
    tails, grouped = column_tails(fitted_rows), GroupedScores.of(fitted_rows, places)
    other_models = _other_models(fitted_rows, tails)
    grouping = clusters(fitted_rows, grouped, places)
    far_rows = outliers(fitted_rows, survey, places)
    if not (far_rows.remark or any(remedy.startswith("use lw.") for remedy in other_models)):
        far_rows = replace(far_rows, remark=long_tails_remark(fit, survey.sketch))
    found = [
        far_rows,
        _curvature(fit, survey, places, other_models, grouping.figures.get("ratio", 1.0)),
        *_instruments(fit),
        grouping,
        _variance(fit, survey, places, other_models),
        autocorrelation(fit, survey, grouped),
        collinearity(fit),
    ]
    codes = missing_codes(design, tails, any(check.status == "problem" for check in found[:2]))
    return _causes_first({check.name: check for check in (codes, *found)})


def _causes_first(checks: dict[str, Check]) -> dict[str, Check]:
    """One fault fails several checks. Its symptoms must not be given as separate problems with their own remedies."""

    def failed(name: str) -> bool:
        return checks[name].status == "problem"

    def defer(names: list[str], cause: str) -> None:
        for name in filter(failed, names):
            text = f"Not judged, since {cause} could explain what it found. Mend that first, and audit again."
            checks[name] = replace(checks[name], status="skipped", text=text, advice="")

    if failed("missing_codes"):
        defer(["outliers", "curvature", "variance", "autocorrelation"], "the code for missing values")
        defer(["collinearity"] * (not checks["collinearity"].figures["aliased"]), "the code for missing values")
    if checks["clusters"].figures.get("column"):  # clustered errors allow for unequal variance too
        defer(["variance", "autocorrelation"], "the correlation within groups")
    elif failed("autocorrelation") and checks["autocorrelation"].figures.get("column"):
        defer(["variance"], "the correlation within groups")
    rows = checks["outliers"].figures.get("rows", [])
    by_outliers, by_curve = checks["outliers"].figures.get("share", 0.0), checks["curvature"].figures.get("most", 0.0)
    if failed("outliers") and failed("curvature"):  # the one that explains more, for what it costs, is the cause
        if by_outliers > by_curve * (0.9 if len(rows) <= 3 else 1.2):
            defer(["curvature"], "the outliers")
        elif by_curve > 1.2 * by_outliers > 0:
            defer(["outliers"], "the curve")
    if failed("outliers"):
        defer(["variance"] * (by_outliers >= _DOMINANT), "the outliers")
        defer(["autocorrelation"] * bool(by_outliers >= 0.1 and (np.diff(sorted(rows)) == 1).any()), "the outliers")
    if failed("curvature") and by_curve >= _DOMINANT:
        defer(["variance"], "the curve")
    if failed("outliers") and failed("curvature"):
        advice = f"{checks['curvature'].advice} It may be only the outliers that bend it, so look at them first."
        checks["curvature"] = replace(checks["curvature"], advice=advice)
    cause = "The curve" if failed("curvature") else "The outliers" if failed("outliers") else ""
    for name in filter(failed, ["variance", "autocorrelation"] if cause else []):
        advice = f"{checks[name].advice} {cause} may be the cause, though, so mend that first."
        checks[name] = replace(checks[name], advice=advice)
    return checks


def _instruments(fit: LeastSquares) -> list[Check]:
    """Nothing for a fit that has none."""
    if not (isinstance(fit, PanelFit) and (stage := fit.first_stage)):
        return []
    name, agreement = "instruments", fit.overidentification()
    figures = {"f": stage.f, "p": agreement.p_value if agreement else None}
    if stage.weak:
        advice = "Rely on fit.anderson_rubin(), not on the standard error." if len(stage.endogenous) == 1 else ""
        return [Check(name, "problem", stage.strength_line(), advice or "Find stronger ones.", figures)]
    if agreement and agreement.p_value < UNLIKELY:
        text = f"The instruments give estimates that disagree: {agreement}."
        return [Check(name, "problem", text, "One may affect the target directly. Fit with each alone.", figures)]
    return [Check(name, "fine", stage.strength_line(), "", figures, "No check can show that an instrument is valid.")]


def _other_models(fitted_rows: FittedRows, tails: dict[str, Tails]) -> list[str]:
    """Remedies that suit the target's values, unless it has been transformed already."""
    name = fitted_rows.fit.layout.design.formula.targets[0].column or ""
    is_logarithm = re.match(r"(?i)log|ln|l_", name) or (name[:1] == "l" and name[1:] in fitted_rows.source.schema)
    if name not in tails or is_logarithm or (lowest := tails[name].low.values[0]) < 0:
        return []
    if tails[name].is_binary:
        return ["use lw.logistic"]
    poisson = "use lw.glm(family='poisson')"
    return [poisson] if lowest == 0 else ["take the target's logarithm", *[poisson] * tails[name].is_count]


def _curve_remedy(fit: LeastSquares, parts: tuple[int, ...]) -> str:
    """`parts` are the terms whose product the fit lacks, if that is known."""
    if not parts:
        return "Add squares or interactions"
    layout, place = fit.layout, parts[0]
    if len(set(parts)) > 1:
        return f"Add {':'.join(term[0].text for term, span in layout.spans.items() if set(parts) & set(span))}"
    factor, *interacting = next(term for term, span in layout.spans.items() if place in span)
    if interacting or len(factor.columns) != 1:
        return "Add its square"
    column = quote(factor.columns[0])
    if (
        len(parts) > 2
        or factor.degree
        or sum(factor.columns[0] in other.columns for other in layout.design.factors) > 1
    ):
        return f"Give {column} a freer curve, such as bs({column}, df={max(6, factor.degree + 3)})"
    return f"Add I({factor.text}^2)" if factor.column else f"Write poly({factor.text}, 2) in its place"


def _curvature(fit: LeastSquares, survey: Survey, places: Indices, other_models: list[str], too_small: float) -> Check:
    """Ramsey's RESET with the fitted values' square and cube; and the columns' own squares, cubes and products.

    `too_small` is how many times too small the standard errors are, for groups that they ignore.
    """
    name, sums, freedom = "curvature", survey.sums, fit.df_residual
    formula = fit.layout.design.formula
    if formula.endogenous:
        return Check(name, "skipped", "With instruments, the residuals may be related to the terms.")
    products, squares, noisy, totals, noisy_totals = sums.powers
    # Fixed effects would take at least an added column's mean. They take more, so the test errs towards no curve.
    overlap = np.vstack([sums.overlap, totals / fit.n**0.5]) if formula.absorbed else sums.overlap
    fresh = squares - np.square(overlap).sum(axis=0)
    new = fresh > _NEW * squares
    gains = np.divide(products**2, fresh, out=np.zeros(len(new)), where=new)
    added = new.astype(int)
    across = sums.across - overlap[:, 0] @ overlap[:, 1]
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
    excess[shares >= _DOMINANT] = np.minimum(excess[shares >= _DOMINANT], 3.0)
    if fit.estimates.errors.allows_correlation:
        excess *= np.fmax.reduce((fit.std_error / (fit.sigma * fit.solution.unit_errors))[places], initial=1.0) ** 2
    p = np.minimum(f_tail(f[tried] / excess[tried] / too_small**2, added[tried], freedom - 2) * len(tried), 1.0)
    is_square = np.array([True, True, *(len(parts) == 2 and parts[0] == parts[1] for parts in survey.added)])
    bad = tried[(p < UNLIKELY) & (shares >= np.where(is_square, _CURVED_SHARE, _CROSSED_SHARE))[tried]]
    # What names a term is the easier remedy, and a square the easiest, so they win if they do nearly as well.
    ease = np.r_[1.0, 1.0, np.where(is_square[2:], 2.0, 1.5)]
    best = bad[np.argmax((shares * ease)[bad])] if len(bad) else tried[np.argmax((shares * is_square)[tried])]
    parts = survey.added[best - 2] if best > 1 else ()
    terms = [fit.terms[place] for place in dict.fromkeys(parts)]
    reset = float(f[1]) if added[1] else np.nan
    figures = {"reset": reset, "share": float(shares[best]), "term": ":".join(terms) or None, "p": float(p.min())}
    figures["most"] = float(shares.max())
    gain = f"{100 * shares[best]:.2g}%" if shares[best] < 0.99 else "nearly all"
    if not len(bad):
        text = "No curve stands out from chance." if p.min() >= UNLIKELY else "Any curve is too slight to matter."
        return Check(name, "fine", text, "", figures)
    where = f" in {named(terms)}" if terms else ""
    text = f"The relation is curved{where}: a curve would explain {gain} of what the fit misses."
    if len(terms) > 1:
        text = f"{named(terms)} interact: their product would explain {gain} of what the fit misses."
    return Check(name, "problem", text, f"{', or '.join([_curve_remedy(fit, parts), *other_models])}.", figures)


def _variance(fit: LeastSquares, survey: Survey, places: Indices, other_models: list[str]) -> Check:
    """Koenker's Breusch-Pagan test along the fitted values, and along each term's squared sensitivity.

    The second is the one direction in which unequal variance spoils that term's standard error.
    """
    from scipy.special import gammainc, gammaincc

    name, gram, n = "variance", survey.sums.spread, fit.n
    if not len(survey.tracked):
        return Check(name, "skipped", "The model has no term whose standard error could suffer.")
    wanted = np.isin(survey.tracked, places)
    wanted |= not wanted.any()
    sensitivities, noisy, _, fourth = survey.sums.sensitivities[:, wanted]
    (scatter, across), (_, fitted) = gram[1:, 1:] - np.outer(gram[0, 1:], gram[0, 1:]) / n
    scatter, noise = max(scatter, 1e-12 * n), gram[0, 1] / n
    statistic = n * across**2 / (scatter * fitted) if fitted > 1e-12 * n else 0.0
    sizes = np.sqrt(np.maximum(survey.sketch.bands(3)[2, [0, -1]], 1e-12))
    fan = float(sizes.max() / sizes.min())
    p_fan = float(normal_tails(np.sqrt(statistic)))

    # A few rows may carry a term, so the ratio of variances is given a gamma's skewed tails, not a normal's.
    ratios = noisy / sensitivities / noise
    shape = noise**2 * n / scatter / np.maximum(fourth / sensitivities**2 - 1 / n, 1e-9 / n)
    low = np.maximum(gammainc(shape, shape * ratios), normal_tails((1 - ratios) * np.sqrt(shape)) / 2)
    p = np.minimum(2 * np.where(ratios > 1, gammaincc(shape, shape * ratios), low) * len(ratios), 1.0)
    off = np.maximum(ratios, 1 / np.maximum(ratios, 1e-12)) ** 0.5
    bad = (p < UNLIKELY) & (off >= _ERROR_RATIO)
    worst = int(np.argmax(off * bad if bad.any() else off))
    term, ratio = fit.terms[survey.tracked[wanted][worst]], float(ratios[worst]) ** 0.5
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
    # A logarithm or a Poisson model helps only where the noise grows with the mean.
    grows = sizes[1] > _ERROR_RATIO * sizes[0] or "use lw.logistic" in other_models
    remedies = ["Fit with errors='HC3'", *(other_models if grows else [])]
    return Check(name, "problem", text, f"{joined(remedies, 'or')}.", figures)
