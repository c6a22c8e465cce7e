"""Robust standard errors: the choice among their kinds, HC0 to HC3, and what each kind leaves undefined."""

import numpy as np

from leastwise.data.blocks import Block
from leastwise.data.encoding import Encoder
from leastwise.data.layout import Layout
from leastwise.data.source import Source
from leastwise.errors import OptionError, listing, warn
from leastwise.linear.clusters import clustered
from leastwise.linear.newey_west import MAX_LAGS, newey_west
from leastwise.linear.sandwich import BLIND, NO_VARIANCE, Sandwich, over_rows
from leastwise.linear.solve import Solution
from leastwise.linear.whitened import Parts, Rows, assembled
from leastwise.numerics.extended import ROUNDING, Floats

KINDS = ("classical", "HC0", "HC1", "HC2", "HC3", "Newey-West")

_FULL_LEVERAGE = 1 - 1e-9


def check_options(kind: str, lags: int | None, has_cluster: bool) -> None:
    if has_cluster and kind not in ("classical", "HC1"):
        raise OptionError(f"Clustered errors are CR1, and do not combine with errors={kind!r}. Give one or the other.")
    if lags is not None and kind != "Newey-West":
        raise OptionError('lags applies only to errors="Newey-West".')
    if lags is not None and not (isinstance(lags, int | np.integer) and 0 <= lags <= MAX_LAGS):
        raise OptionError(f"lags={lags!r} must be a whole number from 0 to {MAX_LAGS:,}.")


def sandwich(
    source: Source, layout: Layout, solution: Solution, kind: str, lags: int | None, n: int, freedom: int
) -> Sandwich:
    if layout.design.clusters:
        return clustered(source, layout, solution, n, freedom)
    if kind == "Newey-West":
        return newey_west(source, layout, solution, lags, n, freedom)
    return _heteroskedastic(source, layout, solution, kind, n, freedom)


def _heteroskedastic(source: Source, layout: Layout, solution: Solution, kind: str, n: int, freedom: int) -> Sandwich:
    scale = n / freedom if kind == "HC1" else 1.0

    def summarise(_: Encoder, block: Block, rows: Rows, errors: Floats) -> Parts:
        blind = []
        if kind in ("HC2", "HC3"):
            leverage = rows.squares()
            left = 1 - leverage
            if (full := leverage > _FULL_LEVERAGE).any():
                blind, left[full] = [rows.take(full).whole()], 1.0
            errors = errors / (left if kind == "HC3" else np.sqrt(left))
        errors = errors if block.counts is None else errors * np.sqrt(block.counts)
        return Parts([blind, *(rows.scaled(by).gram(scale) for by in errors)])

    blind, *grams = over_rows(source, layout, solution, summarise)
    return Sandwich.of([assembled(gram) for gram in grams], kind, freedom, blind)


def standard_errors(layout: Layout, solution: Solution, covariance: Sandwich) -> Floats:
    whitener = solution.whitener.unshifted()
    # Rows of length one: the variances themselves may lie outside the range of float64.
    units = np.where(solution.aliased, 1.0, solution.unit_errors)
    unit = whitener._replace(root=whitener.root / units[:, None], scale=whitener.scale / units[whitener.absorbed])
    leading = len(unit.absorbed)
    variances = np.empty(solution.coef.shape)
    for own, meat in zip(variances.T, covariance.meat, strict=True):
        own[:] = np.einsum("ij,ij->i", unit.root @ meat[leading:, leading:], unit.root)
        across = np.einsum("ij,ij->i", meat[:leading, leading:], unit.root[unit.absorbed])
        own[unit.absorbed] += unit.scale * (2 * across + unit.scale * meat.diagonal()[:leading])
    sizes = np.sqrt(np.abs(covariance.meat.diagonal(axis1=1, axis2=2))).T
    rounding = 32 * ROUNDING * unit._replace(root=np.abs(unit.root)).times(sizes) ** 2
    # Left as it is, the rounding of a variance of zero would pass for overwhelming evidence.
    zero = np.abs(variances) <= np.maximum(rounding, NO_VARIANCE * solution.rss / max(covariance.freedom, 1))
    variances[zero] = 0.0
    blind = np.square(unit.times(covariance.blind)).sum(axis=1) > BLIND
    for which, why in (
        (blind, "undefined: a row with a leverage of one determines the estimate, and has no residual. Drop that row"),
        ((variances < 0).any(axis=1), "undefined: two-way clustering gives a negative variance. Cluster by one column"),
        (
            (zero & (solution.rss > 0)).any(axis=1) & ~solution.aliased & ~blind,
            "zero, so t and p are undefined: its rows lie in one cluster, or are fitted exactly. Use classical errors",
        ),
    ):
        if which.any():
            warn(f"The standard error of {listing(np.array(layout.names)[which].tolist())} is {why}.")
    return np.sqrt(np.where(blind[:, None] | (variances < 0), np.nan, variances)) * solution.unit_errors[:, None]
