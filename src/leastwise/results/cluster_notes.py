"""What a summary says of clustered errors: too few clusters, degrees of freedom, and the bootstrap's p-values."""

from collections.abc import Callable, Sequence

import numpy as np

from leastwise.display.numbers import degrees, p_value
from leastwise.inference.clustered import FEW_CLUSTERS, TOO_FEW_CLUSTERS
from leastwise.inference.estimates import Estimates
from leastwise.inference.term_names import Parameters
from leastwise.numerics.extended import Floats

_MOST_NAMED = 4  # coefficients in one line, and columns of a term that are named one by one


def cluster_lines(estimates: Estimates, parameters: Parameters, equations: Sequence[str]) -> list[str]:
    sandwich, lines = estimates.sandwich, []
    assert sandwich
    if sandwich.term_freedom is not None and (listed := _listed(parameters, sandwich.term_freedom, degrees)):
        lines.append(f"Bell-McCaffrey degrees of freedom: {listed}.")
    for target, p in zip(equations, () if sandwich.p_bootstrap is None else sandwich.p_bootstrap.T, strict=False):
        heading = "Wild cluster bootstrap p" + f" for {target}" * (len(equations) > 1)
        lines.append(f"{heading}, from {sandwich.draws:,} draws: {_listed(parameters, p, p_value)}.")
    if sandwich.effective_clusters is None:
        return lines
    # Rounded as it is shown, so that ten equal clusters count as ten.
    effective = np.where((estimates.std_error > 0).any(axis=1), sandwich.effective_clusters.round(1), np.nan)
    hopeless, few = effective < TOO_FEW_CLUSTERS, effective < FEW_CLUSTERS
    if listed := _listed(parameters, np.where(hopeless, effective, np.nan), degrees):
        lines.append(f"Too few effective clusters to trust any clustered error: {listed}.")
    mended = sandwich.errors.needs_cluster_rows or sandwich.draws
    if not mended and (listed := _listed(parameters, np.where(few & ~hopeless, effective, np.nan), degrees)):
        lines.append(f'Too few effective clusters to trust CR1: {listed}. Use errors="CR2" or bootstrap=9999.')
    return lines


def _listed(parameters: Parameters, values: Floats, shown: Callable[[float], str]) -> str:
    """The values that are not NaN, by name. Terms of many columns come last, and give their range."""
    given, ranges = ~np.isnan(values), []
    for term, places in parameters.groups.items():
        own = [i for i in places if given[i]]
        if len(own) > _MOST_NAMED:
            ends = dict.fromkeys([shown(values[own].min()), shown(values[own].max())])
            ranges.append(f"{len(own):,} columns of {term} ({' to '.join(ends)})")
            given[own] = False
    in_terms = {i for places in parameters.groups.values() for i in places}
    order = sorted(np.flatnonzero(given).tolist(), key=lambda i: i not in in_terms)  # the intercept matters least
    parts = [f"{parameters.names[i]} ({shown(values[i])})" for i in order] + ranges
    return ", ".join(parts[:_MOST_NAMED]) + f" and {len(parts) - _MOST_NAMED:,} more" * (len(parts) > _MOST_NAMED)
