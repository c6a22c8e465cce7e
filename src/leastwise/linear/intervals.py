"""Predictions as frames: with intervals, in the target's own units, and beside columns of the input."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from leastwise.data.blocks import Block, Encoder, row_weights
from leastwise.data.formula import column_factor, match_column, render
from leastwise.data.inputs import Inputs
from leastwise.data.layout import Layout
from leastwise.data.new_rows import for_rows, matched
from leastwise.errors import OptionError, choose, warn
from leastwise.linear.estimate import residuals
from leastwise.linear.prediction import Logarithm, apply
from leastwise.linear.robust import Sandwich, whitened
from leastwise.linear.solve import Solution
from leastwise.numerics.distributions import t_reach
from leastwise.numerics.extended import Floats

if TYPE_CHECKING:
    import polars as pl


class Spread(NamedTuple):
    sandwich: Sandwich | None
    variance: Floats  # of the residuals
    freedom: int
    smearing: Floats


class Options(NamedTuple):
    interval: str | None
    level: float
    scale: str
    residuals: bool
    keep: tuple[str, ...]


def _logarithms(layout: Layout, spread: Spread, options: Options) -> list[Logarithm | None]:
    """For each target, what to undo."""
    targets = layout.design.formula.targets
    if choose("scale", options.scale, ("model", "original")) == "model":
        return [None] * len(targets)
    logarithms = [Logarithm.of(target) for target in targets]
    for target, logarithm, smearing in zip(targets, logarithms, spread.smearing, strict=True):
        if logarithm is None and target.column is None:
            raise OptionError(f'scale="original" undoes log, log2, log10 and log1p, but the target is {target.name}.')
        if logarithm and np.isnan(smearing):
            raise OptionError(
                "Smearing needs the residuals, which a fit from a stream or moments lacks. Fit the files."
            )
    return logarithms


def _mean_variance(layout: Layout, solution: Solution, spread: Spread, block: Block) -> Floats:
    rows = whitened(layout, solution, block)
    if spread.sandwich is None:
        return rows.leverage()[:, None] * spread.variance
    whole = rows.times(np.ones(block.length))
    variances = np.column_stack([(whole * (whole @ meat)).sum(axis=1) for meat in spread.sandwich.meat])
    blind = np.square(whole @ spread.sandwich.blind).sum(axis=1) > 1e-12 * rows.leverage()
    return np.where(blind[:, None] | (variances < 0), np.nan, variances)


def frames(
    new: Any, trained: Layout, solution: Solution, spread: Spread, options: Options, weights: Any
) -> "Iterator[pl.DataFrame]":
    """At least one frame, and a row for each of the input's. What cannot be had is null."""
    import polars as pl

    interval = options.interval and choose("interval", options.interval, ("confidence", "prediction"))
    reach = t_reach(options.level, spread.freedom) if interval else 0.0
    logarithms = _logarithms(trained, spread, options)
    layout, judged = for_rows(trained, False), for_rows(trained, True)
    if weights is not None and not isinstance(weights, str):
        inputs = Inputs(new)
        weights, new = inputs.attach(weights, "weights", "weights", shadow=False)[0], inputs.source()
    source = matched(new, (judged if options.residuals else layout).design)
    weighing = None
    if interval == "prediction" and weights is not None:
        weighing = replace(layout.design, weights=column_factor(weights, source.schema), schema=source.schema)
    elif interval == "prediction" and trained.design.weights:
        warn("The fit is weighted, and these intervals are for new rows of weight 1. Give theirs as weights=.")

    def finish(block: Block, fitted: Floats) -> Floats:
        half = _mean_variance(layout, solution, spread, block) if interval else np.zeros_like(fitted)
        if interval == "prediction":
            own = row_weights(weighing, block.table)[0] if weighing else None
            with np.errstate(divide="ignore"):
                half = half + spread.variance / (1.0 if own is None else block.select(own)[:, None])
        columns = []
        for centre, width, logarithm, smearing in zip(
            fitted.T, reach * np.sqrt(half.T), logarithms, spread.smearing, strict=True
        ):
            limits = [centre - width, centre + width] if interval else []
            if logarithm:  # a new observation's limits are quantiles, which need no smearing
                limits = [logarithm.undo(limit, smearing if interval == "confidence" else 1.0) for limit in limits]
                centre = logarithm.undo(centre, smearing)
            columns += [centre, *limits]
        return np.column_stack(columns)

    targets = trained.design.formula.targets
    shown = [render(t.node.args[0], shown=True) if log else t.name for t, log in zip(targets, logarithms, strict=True)]
    kinds = ("predicted", "lower", "upper") if interval else ("predicted",)
    names = [f"{kind}_{name}" for name in shown for kind in kinds]
    keep = list(dict.fromkeys(match_column(name, source.schema) for name in options.keep))
    misses = [f"residual_{target.name}" for target in targets] if options.residuals else []
    if clash := set(keep) & {*names, *misses}:
        raise OptionError(f"The output has its own column {clash.pop()!r}, so that one cannot be kept.")

    request = (judged if options.residuals else layout).design.request
    extra = [*keep, *(weighing.weights.columns if weighing and weighing.weights else ())]
    request = request._replace(
        columns=tuple(dict.fromkeys([*request.columns, *extra])) or tuple(source.schema)[:1],
        labels=request.labels | (set(keep) - set(request.columns) - set(extra[len(keep) :])),
        rows=min(request.rows, max(1024, 2_000_000 // len(layout.keys))) if interval else request.rows,
    )
    schema = dict.fromkeys(keep, pl.String()) | dict.fromkeys(names + misses, pl.Float64())
    empty = True
    for table, values in apply(source, layout, solution, finish if interval or any(logarithms) else None, request):
        if misses:
            block = Encoder(judged.design, table).block()
            values = np.c_[values, block.spread(residuals(judged, solution, block)) + 0 * values[:, :1]]
        kept = [pl.Series([*labels, None], dtype=pl.String).gather(codes) for codes, labels in map(table.levels, keep)]
        numbers = [pl.Series(column, nan_to_null=True) for column in values.T]
        empty = False
        yield pl.DataFrame(dict(zip(schema, kept + numbers, strict=True)))
    if empty:
        yield pl.DataFrame(schema=schema)
