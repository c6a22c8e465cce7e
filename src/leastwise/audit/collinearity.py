"""The check of conditioning: the design's singular values, and the terms that the data cannot tell apart."""

import numpy as np

from leastwise.audit.finding import Check
from leastwise.display.numbers import number
from leastwise.display.text import named
from leastwise.models.least_squares.result import LeastSquares

NAME = "collinearity"

_INFLATED = 10.0  # a variance inflation factor
_MOST_COLUMNS = 500
_MOST_GROUPS = 2  # in a sentence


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
