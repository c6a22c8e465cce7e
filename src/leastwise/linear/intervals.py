"""Predictions as frames: with intervals, in the target's own units, and beside columns of the input."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from leastwise.data.blocks import Block
from leastwise.data.design import Design
from leastwise.data.encoding import Encoder, row_weights
from leastwise.data.formula import Factor, column_factor, render
from leastwise.data.inputs import Inputs
from leastwise.data.layout import Layout
from leastwise.data.new_rows import for_rows, matched
from leastwise.data.source import Request
from leastwise.data.table import Table
from leastwise.errors import OptionError, choose, warn
from leastwise.linear.prediction import Finish, Logarithm, Rule, apply, misses
from leastwise.linear.sandwich import BLIND, Sandwich
from leastwise.linear.solve import Solution
from leastwise.linear.whitened import whitened
from leastwise.numerics.distributions import t_reach
from leastwise.numerics.extended import Floats

if TYPE_CHECKING:
    from leastwise.data.outputs import Output, Present


class Spread(NamedTuple):
    sandwich: Sandwich | None
    variance: Floats  # of the residuals
    freedom: int
    smearing: Floats


class Options(NamedTuple):
    interval: str | None
    level: float
    logarithms: list[Logarithm | None]
    residuals: bool
    keep: tuple[str, ...]


def to_undo(layout: Layout, smearings: Floats, scale: str) -> list[Logarithm | None]:
    """For each target, what to undo."""
    targets = layout.design.formula.targets
    if choose("scale", scale, ("model", "original")) == "model":
        return [None] * len(targets)
    logarithms = [Logarithm.of(target) for target in targets]
    for target, logarithm, smearing in zip(targets, logarithms, smearings, strict=True):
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
        return rows.squares()[:, None] * spread.variance
    variances = np.column_stack([rows.forms(meat) for meat in spread.sandwich.meat]) * (spread.variance > 0)
    blind = np.square(rows.times(spread.sandwich.blind)).sum(axis=1) > BLIND * rows.squares()
    return np.where(blind[:, None] | (variances < 0), np.nan, variances)


def _limits(
    layout: Layout, solution: Solution, spread: Spread, options: Options, weighing: Design | None
) -> Finish | None:
    """What makes of a block's predictions, for each target, the prediction and its limits on the chosen scale."""
    interval, logarithms = options.interval, options.logarithms
    reach = t_reach(options.level, spread.freedom) if interval else 0.0

    def finish(block: Block, fitted: Floats) -> Floats:
        variances = _mean_variance(layout, solution, spread, block) if interval else np.zeros_like(fitted)
        if interval == "prediction":
            own = row_weights(weighing, block.table)[0] if weighing else None
            with np.errstate(divide="ignore", invalid="ignore"):
                variances = variances + spread.variance / (1.0 if own is None else block.select(own)[:, None])
        columns = []
        for centre, width, logarithm, smearing in zip(
            fitted.T, reach * np.sqrt(variances.T), logarithms, spread.smearing, strict=True
        ):
            limits = [centre - width, centre + width] if interval else []
            if logarithm:  # a new observation's limits are quantiles, which need no smearing
                limits = [logarithm.undo(limit, smearing if interval == "confidence" else 1.0) for limit in limits]
                centre = logarithm.undo(centre, smearing)
            columns += [centre, *limits]
        return np.column_stack(columns)

    return finish if interval or any(logarithms) else None


def _headings(targets: Sequence[Factor], options: Options) -> list[str]:
    scales = zip(targets, options.logarithms, strict=True)
    shown = [render(target.node.args[0], shown=True) if logarithm else target.name for target, logarithm in scales]
    if len(set(shown)) < len(shown):  # as for y and log(y), both in y's units
        shown = [f"{name}_from_{target.name}" for name, target in zip(shown, targets, strict=True)]
    kinds = ("predicted", "lower", "upper") if options.interval else ("predicted",)
    names = [f"{kind}_{name}" for name in shown for kind in kinds]
    return names + [f"residual_{target.name}" for target in targets if options.residuals]


def frames(new: Any, trained: Layout, solution: Solution, spread: Spread, options: Options, weights: Any) -> "Output":
    from leastwise.data.outputs import Output

    layout, judged = for_rows(trained, False), for_rows(trained, options.residuals)
    if weights is not None and options.interval != "prediction":
        raise OptionError('The new rows\' weights matter only to interval="prediction". Ask for that, or drop them.')
    if weights is not None and not isinstance(weights, str):
        inputs = Inputs(new)
        weights, new = inputs.attach(weights, "weights", "weights", ["(weights)"])[0], inputs.source()
    source, weighing, numeric = matched(new, judged.design), None, tuple[str, ...]()
    if weights is not None:
        factor = column_factor(weights, source.schema)
        numeric = factor.columns
        weighing = replace(layout.design, weights=factor, schema={name: source.schema[name] for name in numeric})
    elif options.interval == "prediction" and trained.design.weights:
        warn("The fit is weighted, and these intervals are for new rows of weight 1. Give theirs as weights=.")

    names = _headings(trained.design.formula.targets, options)
    request = judged.design.request
    width = len(solution.pivots) + (spread.sandwich.blind.shape[1] if spread.sandwich else 0) + 1
    request = request._replace(
        columns=tuple(dict.fromkeys([*request.columns, *numeric])),
        rows=min(request.rows, max(1024, 2_000_000 // width)) if options.interval else request.rows,
    )
    finish = _limits(layout, solution, spread, options, weighing)

    def run(request: Request, present: "Present") -> Iterator[Any]:
        def columns(table: Table, values: Floats) -> Any:
            if options.residuals:
                block = Encoder(judged.design, table).block()
                values = np.c_[values, block.spread(misses(judged, solution, block, block.select(values[:, :1])))]
            return present(table, list(values.T))

        return apply(source, layout, Rule.of(solution), finish, request, columns)

    return Output(source, request, dict.fromkeys(names, float), run, options.keep)
