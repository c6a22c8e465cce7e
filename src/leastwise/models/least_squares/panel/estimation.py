"""From a dataset whose formula has fixed effects or instruments, to its fit."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from leastwise.dataset.dataset import ENOUGH_DIGITS, Dataset
from leastwise.design.blocks import Block
from leastwise.design.design import Key, term_name
from leastwise.design.ids import Codes
from leastwise.design.layout import Layout
from leastwise.errors import DataError, listing
from leastwise.inference.estimates import robust_errors
from leastwise.inference.sandwich import Classical, Errors
from leastwise.models.least_squares.panel.effects import FixedEffects
from leastwise.models.least_squares.panel.instruments import first_stage
from leastwise.models.least_squares.panel.scores import PanelRows
from leastwise.models.least_squares.result import smearing_factors, smearing_sums, warn_of_digits
from leastwise.numerics.extended import Floats
from leastwise.solvers.absorbing import between_squares
from leastwise.solvers.least_squares import Solution
from leastwise.solvers.level_graph import LevelGraph
from leastwise.solvers.products import Products
from leastwise.solvers.rule import Rule
from leastwise.solvers.two_stage import TwoStage
from leastwise.solvers.within import Centring, Combiner, Within, read_level_sums


class Stage(NamedTuple):
    """The solution from one reading of the rows."""

    rows: PanelRows
    products: Products
    solution: Solution
    stages: TwoStage | None

    @staticmethod
    def of(rows: Dataset) -> "Stage":
        """From plain sums or, if those assure too few digits, from extended ones."""
        stage = read_stage(rows, not rows.source.repeatable)
        if stage.solution.digits >= ENOUGH_DIGITS or stage.products.extended:
            return stage
        del stage  # its sums by level may be large
        return read_stage(rows, True)

    @property
    def rule(self) -> Rule:
        """About the shifts that the columns were centred with."""
        shift = np.append(self.rows.centring.shift, 0.0)[self.products.places(self.layout.keys)]
        return Rule.of(self.solution)._replace(shift=shift)

    @property
    def layout(self) -> Layout:
        return self.rows.rows.layout

    @property
    def misses(self) -> Floats:
        """The matrix that makes the residuals from the centred columns."""
        return self.products.misses(self.layout.keys, _target_keys(self.layout), self.solution)

    @property
    def regressors(self) -> Floats:
        """The same for the regressors or, with instruments, their predictions."""
        keys = self.layout.keys
        return (
            self.stages.predicted(self.products, keys) if self.stages else self.products.placed(keys, np.eye(len(keys)))
        )


def _target_keys(layout: Layout) -> tuple[Key, ...]:
    return layout.design.dense_keys[-len(layout.targets) :]


def _instrument_columns(layout: Layout) -> tuple[list[Key], list[str]]:
    """The keys and names of the excluded instruments, coded as they would be after the exogenous terms."""
    design, formula = layout.design, layout.design.formula
    terms = [*(term for term in formula.terms if term not in formula.endogenous), *formula.instruments]
    own = Layout(replace(design, formula=replace(formula, terms=tuple(terms), instruments=())), layout.levels)
    places = [i for term in formula.instruments for i in own.spans[term] if own.keys[i] not in layout.index]
    return [own.keys[i] for i in places], [own.names[i] for i in places]


def read_stage(rows: Dataset, extended: bool) -> Stage:
    design, formula = rows.design, rows.design.formula
    if formula.absorbed:
        sums = read_level_sums(rows, extended)
        graph, layout = LevelGraph.of(sums), rows.layout
        if not all(graph.sizes):
            names = listing(map(term_name, formula.absorbed))
            raise DataError(
                f"No row is left: each is alone in its level of {names}, or becomes so once those that are have gone. "
                "A fixed effect needs several rows for each level; leave out one that identifies the rows."
            )
        within = Within.of(sums)
        panel = PanelRows(rows, within.centring, within, graph)
        certain = sum(graph.sizes[f] for f in graph.largest) - graph.connected * (len(graph.largest) - 1)
        products = within.products._replace(n=max(panel.n - certain, 1))
    else:
        scatter, layout = rows.scatter(extended=extended), rows.layout
        products = Products.of(scatter if formula.intercept else scatter.about(0 * scatter.shift), design)
        panel = PanelRows(rows, Centring(design, products.keys, products.shift))
    if not formula.endogenous:
        return Stage(panel, products, products.regression(layout.keys, _target_keys(layout)), None)
    endogenous = [layout.keys[i] for term in formula.endogenous for i in layout.spans[term]]
    stages = TwoStage.of(products, layout.keys, endogenous, _instrument_columns(layout)[0], _target_keys(layout))
    return Stage(panel, products, stages.solution, stages)


def _require_instruments(stages: TwoStage, layout: Layout) -> None:
    if (lacking := stages.wanted_rank - stages.solution.whitener.rank) <= 0:
        return
    endogenous, given = [layout.names[i] for i in stages.endogenous], _instrument_columns(layout)[1]
    idle = [name for name, aliased in zip(given, stages.first.aliased[stages.exogenous :], strict=True) if aliased]
    others = "the other terms" + " and the fixed effects" * bool(layout.design.formula.absorbed)
    if len(given) < len(endogenous):
        why = f"there {'is' if len(given) == 1 else 'are'} only {len(given)}, for {len(endogenous)} columns"
    else:
        why = f"{others} explain {listing(idle)}" if idle else "they do not move each of those columns apart"
    raise DataError(
        f"There are too few instruments for {listing(endogenous)}: {why}. Add at least {lacking} more after the "
        "second '~', or treat fewer terms as endogenous."
    )


def _variation(stage: Stage) -> tuple[Floats, Floats]:
    """The targets' sums of squares: about their mean, and about the fixed effects."""
    within, graph, layout = stage.rows.within, stage.rows.graph, stage.layout
    sums, places = (within.total if within else stage.products).sums[0], stage.products.places(_target_keys(layout))
    lone = graph.singletons if graph else np.empty((0, len(sums)))
    squares = sums[places, places] - between_squares(lone[:, places], lone[:, 0])
    if within or layout.intercept:
        totals = sums[0] - lone.sum(axis=0)
        squares -= totals[places] * (totals[places] / totals[0])
    left = stage.products.sums[0, places, places] * ~within.explained[places] if within else np.nan * squares
    return squares, left


def fixed_effects_of(stage: Stage) -> FixedEffects | None:
    within, graph, layout, products = stage.rows.within, stage.rows.graph, stage.layout, stage.products
    if not (within and graph):
        return None
    names, explanations = [term_name(term) for term in layout.design.formula.absorbed], [""] * layout.size
    for i in np.flatnonzero(stage.solution.aliased):
        if layout.keys[i] in products.keys and within.explained[products.keys.index(layout.keys[i])]:
            explanations[i] = " and ".join(names[f] for f in within.explainers(layout.keys[i]))
    outputs = np.hstack([stage.misses, -products.placed(layout.keys, stage.solution.probe[:, None])])
    offsets = np.r_[within.centring.shift[products.places(_target_keys(layout))], 0.0]
    return FixedEffects.of(within, graph, outputs, offsets, explanations)


def _smeared(combine: Combiner, factors: Floats, block: Block, codes: list[Codes]) -> Floats:
    return smearing_sums(block, factors * combine(block, codes))


def panel_fields(dataset: Dataset, errors: Errors) -> dict[str, object]:
    """The fields of a `PanelFit`."""
    stage = Stage.of(dataset)
    (rows, products, solution, stages), layout, misses = stage, dataset.layout, stage.misses
    if stages:
        _require_instruments(stages, layout)
    freedom, sandwich, robust = rows.n - rows.absorbed() - solution.whitener.rank, None, None
    if freedom > 0 and not isinstance(errors, Classical):
        sandwich = rows.sandwich(errors, solution, stage.regressors, misses)
    if sandwich:
        robust = robust_errors(layout.names, solution.whitener, solution.unit_errors, solution.rss / freedom, sandwich)
    warn_of_digits(solution.digits)

    def smeared(factors: Floats) -> Floats:
        return np.asarray(rows.reduce(partial(_smeared, rows.centring.combining(misses), factors), len(factors)))

    lone = rows.graph.singletons[:, 0] if rows.graph else np.empty(0)
    log_weight = (rows.within.sums.scatter if rows.within else dataset.scatter()).log_weight
    total, within = _variation(stage)
    return {
        "layout": layout,
        "training": dataset.training._replace(n=rows.n),
        "solution": solution._replace(shift=stage.rule.shift),
        "log_weight": log_weight - float(np.log(lone).sum()),
        "sandwich": sandwich,
        "robust_errors": robust,
        "smearing": smearing_factors(dataset, smeared),
        "total_squares": total,
        "within_squares": within,
        "absorbed_effects": fixed_effects_of(stage),
        "first_stage": stages
        and first_stage(rows, products, stages, layout.names, _instrument_columns(layout)[1], errors),
    }
