"""Terms that the data cannot tell apart. A factor is judged as a whole, so that its baseline does not matter."""

from typing import NamedTuple

import numpy as np

from leastwise.audit.check import UNLIKELY, Check
from leastwise.design.design import Term, term_name
from leastwise.display.numbers import number
from leastwise.display.text import named
from leastwise.models.least_squares.diagnostics.interest import CONTROL, interest
from leastwise.models.least_squares.result import LeastSquares
from leastwise.numerics.distributions import f_tail
from leastwise.numerics.extended import Floats, Indices

NAME = "collinearity"
_INFLATED = 10.0  # a variance inflation factor
_MOST_COLUMNS = 500
_MOST_GROUPS = 2  # in a sentence


class _Span(NamedTuple):
    """A term, and its columns among those that are judged."""

    term: Term
    columns: Indices
    is_control: bool

    @property
    def reads(self) -> set[str]:
        return {name for factor in self.term for name in factor.columns}


def collinearity(fit: LeastSquares) -> Check:
    solution = fit.solution
    places = np.setdiff1d(np.flatnonzero(~solution.aliased)[fit.intercept :], solution.whitener.absorbed)
    lengths, ranks = np.sqrt(np.abs(solution.variation)), interest(fit)
    if len(places) > _MOST_COLUMNS:
        order = np.lexsort((-(solution.unit_errors * lengths)[places], ranks[places] == CONTROL))
        places = np.sort(places[order[:_MOST_COLUMNS]])
    # This times its transpose inverts the columns' correlation matrix, so its singular values invert theirs.
    root = solution.whitener.root[places] * lengths[places, None]
    singular = 1 / np.linalg.svd(root, compute_uv=False)[::-1]
    spans = [
        _Span(term, columns, ranks[span[0]] == CONTROL)
        for term, span in fit.layout.spans.items()
        if len(columns := np.flatnonzero((places >= span.start) & (places < span.stop)))
    ]
    # A slope that interacts with a factor is the slope at the baseline, and changes with it.
    interacting = {f for span in spans if len(span.term) > 1 and _has_levels(span.term) for f in span.term}
    judged = [span for span in spans if not span.is_control and interacting.isdisjoint(span.term)]
    inflations = [_inflation(root, span.columns) for span in judged]

    groups: list[list[str]] = []
    faults: list[str] = []
    inflated = [(span, by) for span, by in zip(judged, inflations, strict=True) if by >= _INFLATED]
    for unsure, by, span in sorted(
        ((not _is_significant(fit, places, root, span, by), by, span) for span, by in inflated),
        key=lambda found: (not found[0], -found[1]),
    ):
        if any(term_name(span.term) in group for group in groups):
            continue
        partners = _partners(root, span, spans)
        # x and its square are alike by construction. Fixed effects are there to take variation out of the other terms.
        if any(not (other.reads & span.reads or other.is_control) for other in partners):
            groups.append([term_name(other.term) for other in spans if other is span or _among(other, partners)])
            text = f"{named(groups[-1])} move almost together, so their separate effects are up to "
            faults += [f"{text}{number(by**0.5, 2)} times less certain."] * unsure

    condition = float(singular[0] / singular[-1]) if len(places) else 1.0
    figures = {"condition_number": condition, "singular_values": singular, "collinear": groups, "aliased": fit.aliased}
    figures["inflation"] = {term_name(span.term): by for span, by in zip(judged, inflations, strict=True)}
    faults = faults[:_MOST_GROUPS]
    aliased = np.flatnonzero(solution.aliased)
    if len(wanted := aliased[ranks[aliased] < CONTROL]):
        lost = [fit.terms[place] for place in wanted]
        faults.append(f"There is no estimate for {named(lost)}, which the other terms or effects determine exactly.")
    elif confounded := _confounded_with_controls(fit):
        faults.append(
            f"The effect of {named(confounded)} cannot be told from the dummies: it has an estimate only because "
            f"{named(fit.aliased, 2)} was left out."
        )
    if faults:
        advice = "Drop or combine such terms before reading their coefficients; predictions are not harmed."
        return Check(NAME, "problem", " ".join(faults), advice, figures)
    text = "No terms are hard to tell apart."
    if groups:
        text = f"{named(groups[0])} move almost together, but the data still tell them apart."
    return Check(NAME, "fine", text, "", figures)


def _confounded_with_controls(fit: LeastSquares) -> list[str]:
    """The terms of interest that take part in a dependency for which a control's dummy was aliased."""
    solution = fit.solution
    if not solution.aliased.any():
        return []
    parts = np.abs(solution.probe) * np.sqrt(np.abs(solution.variation))
    involved = (parts > 1e-6 * parts.max()) & ~solution.aliased & (interest(fit) < CONTROL)
    return [fit.terms[place] for place in np.flatnonzero(involved) if place >= fit.intercept]


def _has_levels(term: Term) -> bool:
    return any(factor.categorical for factor in term)


def _among(span: _Span, spans: list[_Span]) -> bool:
    return any(span is other for other in spans)


def _inflation(root: Floats, columns: Indices) -> float:
    """Fox and Monette's generalised variance inflation factor, to the power of one over the number of columns."""
    if len(columns) == 1:
        return float(np.square(root[columns]).sum())
    correlations = np.linalg.pinv(root)[:, columns]
    volumes = (np.linalg.svd(own, compute_uv=False) for own in (root[columns], correlations))
    return float(np.exp(2 * sum(np.log(np.maximum(sizes, 1e-300)).mean() for sizes in volumes)))


def _is_significant(fit: LeastSquares, places: Indices, root: Floats, span: _Span, inflation: float) -> bool:
    """By the fit's own test for one column, and by the classical F test for several."""
    level = 0.05 if inflation < _INFLATED**2 else UNLIKELY  # one near-copy in twenty is significant by chance
    own = places[span.columns]
    if len(own) == 1 or not fit.sigma > 0:
        return bool(fit.p[own[0]] < level or not fit.sigma > 0)
    scaled = fit.coef[own] * np.sqrt(np.abs(fit.solution.variation[own])) / fit.sigma
    whitened = np.linalg.lstsq(root[span.columns], scaled)[0]
    return bool(f_tail(whitened @ whitened / len(own), len(own), fit.df_residual) < level)


def _partners(root: Floats, span: _Span, spans: list[_Span]) -> list[_Span]:
    """The terms without which this one would be much better determined."""
    basis = np.linalg.qr(root[span.columns].T)[0]
    others = [other for other in spans if other is not span]
    # The squared cosine is the share of this term's variance that would go with the other term.
    shares = np.array([np.square(np.linalg.qr(root[other.columns].T)[0].T @ basis).sum() for other in others])
    odds = shares / np.maximum(len(span.columns) - shares, 1e-12)
    return [other for other, own in zip(others, odds, strict=True) if own >= min(odds.max() / 4, 1.0)]
