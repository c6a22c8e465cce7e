"""Generalised linear models with fixed effects, by iteratively reweighted least squares.

Each step is the weighted panel fit that `lw.fit` makes, so the effects are solved for on their levels alone.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from leastwise.dataset.dataset import Dataset
from leastwise.dataset.remade import Remade
from leastwise.design.blocks import Block, Mask
from leastwise.design.design import term_name
from leastwise.design.ids import Codes, level_codes
from leastwise.design.layout import Layout
from leastwise.errors import ConvergenceWarning, DataError, warn
from leastwise.inference.estimates import Estimates
from leastwise.inference.sandwich import Errors
from leastwise.models.glm.informative import filtered, informative_rows
from leastwise.models.glm.last_pass import Closeness, default_errors, error_scale, family_fields
from leastwise.models.glm.panel_result import GeneralisedPanel
from leastwise.models.glm.theta import best_theta, has_settled, theta_slope
from leastwise.models.least_squares.panel.effects import FixedEffects
from leastwise.models.least_squares.panel.estimation import Stage, fixed_effects_of, read_stage
from leastwise.numerics.extended import Floats
from leastwise.numerics.packing import Columns
from leastwise.solvers.deviance import Deviance, RowTerms, total
from leastwise.solvers.families import Gaussian, NegativeBinomial, Poisson
from leastwise.solvers.rule import Rule

LARGE_GROUP = 30  # observations for each effect, from which the bias is at most a few percent

_MOST_STEPS = 200
_PLAIN_DIGITS = 8  # if plain sums assure fewer in the first step, every step takes extended ones
_TOLERANCE = 1e-6  # of any row's score in the last step, where that squares the error
# A row is separated if its score runs this far outwards, while all those that could not do so stay this still.
_RUNNING, _STILL = 0.1, 1e-5


class Scorer(NamedTuple):
    """Gives each row's score, less any offset. It pickles."""

    layout: Layout
    rule: Rule
    effects: FixedEffects

    def codes(self, block: Block) -> list[Codes]:
        return level_codes(self.effects.indexes, self.layout.design.formula.absorbed, block.levels)

    def of(self, block: Block, codes: Sequence[Codes] = ()) -> Floats:
        layout, rule, scores = self.layout, self.rule, np.zeros(block.length)
        if layout.size:
            scores = block.times(layout.block_shift(rule.shift), layout.for_block(rule.matrix, block))[:, 0]
        for span, own in zip(self.effects.spans, codes or self.codes(block), strict=True):
            scores += self.effects.level_values[span, 0].copy().take(own)
        return scores

    def halfway(self, other: "Scorer") -> "Scorer":
        """Every pass over the same rows gives the same shifts and the same order of levels."""
        values = (self.effects.level_values + other.effects.level_values) / 2
        rule = self.rule._replace(matrix=(self.rule.matrix + other.rule.matrix) / 2)
        return Scorer(self.layout, rule, self.effects._replace(level_values=values))


def _refuse_bias(loss: Deviance, group_sizes: Floats) -> None:
    """Only Poisson's model and the linear one let the effects be taken out and leave no noise behind."""
    family, smallest = loss.family, int(group_sizes.argmin())
    exact = isinstance(family, Poisson | Gaussian) and loss.is_canonical
    if not exact and group_sizes[smallest] < LARGE_GROUP:
        raise DataError(
            f"The levels of {term_name(loss.design.formula.absorbed[smallest])!r} have {group_sizes[smallest]:.3g} "
            f"observations each, on average. With fewer than {LARGE_GROUP}, fixed effects bias the estimates of a "
            f"{family.name} model with a {loss.link.name} link, however many there are (the incidental "
            'parameter problem). Use family="poisson" or lw.fit, which have no such bias, or larger groups.'
        )


def _working(loss: Deviance, scorer: Scorer | None, block: Block) -> Block:
    """The weighted least-squares problem of the next step. The first starts between the targets and their mean."""
    if scorer:
        scores = scorer.of(block)
    else:
        scores = loss.link.score((loss.target(block) + loss.link.inverse(loss.constant + _offset(block))) / 2)
        scores = np.where(np.isfinite(scores), scores - _offset(block), loss.constant)
    terms = loss.terms(block, scores)
    curvature = np.maximum(terms.curvature, 1e-100 * loss.units.curvature)
    predictors = block.dense.without_last(len(loss.design.formula.targets))
    dense = Columns([*predictors, scores + terms.slope / curvature], block.length)
    weights = curvature if block.weights is None else curvature * block.weights
    return replace(block, dense=dense, weights=weights)


def _with_one_target(layout: Layout) -> Layout:
    """A step has one working target, even where the model's is cbind(successes, failures)."""
    design, formula = layout.design, layout.design.formula
    return Layout(replace(design, formula=replace(formula, targets=formula.targets[:1])), layout.levels)


def _offset(block: Block) -> Floats | float:
    return 0.0 if block.offset is None else block.offset


class Step(NamedTuple):
    """What a pass finds of the change from one fit to the next."""

    loss_before: float
    loss_after: float
    longest: float  # the most that a score moves
    longest_inward: float  # the same, but for rows at an end of the range that move towards it

    @staticmethod
    def of(loss: Deviance, before: Scorer, after: Scorer, block: Block) -> "Step":
        codes = after.codes(block)
        old, new = before.of(block, codes), after.of(block, codes)
        losses = [total(block.scale, loss.terms(block, own).loss) for own in (old, new)]
        moves, outward = np.abs(new - old) / loss.units.score, _outward(loss, block, new - old) > 0
        return Step(losses[0], losses[1], float(moves.max()), float(moves.max(initial=0.0, where=~outward)))

    def plus(self, other: "Step") -> "Step":
        return Step(*np.add(self[:2], other[:2]), *np.maximum(self[2:], other[2:]))


def _outward(loss: Deviance, block: Block, moves: Floats) -> Floats:
    """How far each row's score moves towards an end of the range at which its target lies."""
    outcomes = loss.outcomes(block)
    return moves * (outcomes[:, 1].astype(float) - outcomes[:, 0]) * bool(loss.link.ends)


def _not_separated(loss: Deviance, before: Scorer, after: Scorer, block: Block) -> Mask:
    return _outward(loss, block, after.of(block) - before.of(block)) < _RUNNING


def _level_totals(loss: Deviance, scorer: Scorer, effect: int, block: Block) -> Floats:
    """Of the targets and of the means."""
    codes, weights = scorer.codes(block), 1.0 if block.scale is None else block.scale
    size, means = len(scorer.effects.indexes[effect]), loss.link.inverse(scorer.of(block, codes) + _offset(block))
    return np.array([np.bincount(codes[effect], weights * own, size) for own in (loss.target(block), means)])


def _balanced(rows: Dataset, loss: Deviance, scorer: Scorer) -> Scorer:
    """Poisson's effects of one factor have a closed form, given all else. Using it spares several steps."""
    largest = int(np.argmax(scorer.effects.sizes))
    targets, means = rows.reduce(partial(_level_totals, loss, scorer, largest))
    values, known = scorer.effects.level_values.copy(), (means > 0) & (means < np.inf)
    values[scorer.effects.spans[largest], 0] += np.log(np.divide(targets, means, np.ones(len(means)), where=known))
    return scorer._replace(effects=scorer.effects._replace(level_values=values))


def _terms(loss: Deviance, scorer: Scorer, block: Block) -> RowTerms:
    return loss.terms(block, scorer.of(block))


def _theta_slope(loss: Deviance, scorer: Scorer, theta: float, block: Block) -> float:
    return theta_slope(loss, block, _terms(loss, scorer, block), theta)


def _closeness(loss: Deviance, scorer: Scorer, block: Block) -> Closeness:
    return Closeness.of(loss, block, _terms(loss, scorer, block))


class Search(NamedTuple):
    loss: Deviance  # with the last theta
    stage: Stage  # of the last step
    scorer: Scorer
    steps: int
    converged: bool
    unseparated: Callable[[Block], Mask] | None = None  # if it stopped because other rows are running away


def _only_effects_move(step: Step, stage: Stage, before: Scorer, loss: Deviance) -> bool:
    """Among very many levels a few are always a step behind. They change neither a coefficient nor its error."""
    census, solution = stage.rows.rows.census, stage.solution
    mean_square_move = 2 * (step.loss_before - step.loss_after) / census.weight / loss.units.loss
    yardsticks = np.fmax(np.abs(solution.coef[:, 0]), solution.unit_errors * (step.loss_after / census.n) ** 0.5)
    moved = np.abs(stage.rule.matrix - before.rule.matrix)[:, 0] > _TOLERANCE * yardsticks
    return step.longest < _TOLERANCE**0.5 and abs(mean_square_move) < 10 * _TOLERANCE**2 and not moved.any()


def _search(rows: Dataset, loss: Deviance) -> Search:
    canonical, free = loss.is_canonical, loss.family == NegativeBinomial()
    tolerance, scorer, theta, settled = _TOLERANCE if canonical else _TOLERANCE / 100, None, math.inf, not free
    layout = _with_one_target(rows.layout)
    stage = read_stage(first := Remade(rows, partial(_working, loss, None), layout), False)
    if extended := stage.solution.digits < _PLAIN_DIGITS:
        stage = read_stage(first, True)
    for steps in range(1, _MOST_STEPS + 1):
        if scorer:
            stage = read_stage(Remade(rows, partial(_working, loss, scorer), layout), extended)
        effects = fixed_effects_of(stage)
        assert effects
        before, scorer = scorer, Scorer(rows.layout, stage.rule, effects)
        if before:
            step = full = rows.reduce(partial(Step.of, loss, before, scorer), Step.plus)
            if settled and (step.longest < tolerance or (canonical and _only_effects_move(step, stage, before, loss))):
                return Search(loss, stage, scorer, steps, True)
            if step.longest_inward < _STILL and step.longest > _RUNNING:
                return Search(loss, stage, scorer, steps, False, partial(_not_separated, loss, before, scorer))
            slack = 1e-12 * (step.loss_before + rows.census.weight * loss.units.loss)
            while not step.loss_after <= step.loss_before + slack and step.longest > tolerance:
                scorer = scorer.halfway(before)
                step = rows.reduce(partial(Step.of, loss, before, scorer), Step.plus)
            if not math.isfinite(full.loss_before):
                raise DataError(
                    f"The {loss.link.name} link gives means outside the family's range here. Use the default."
                )
            if free and step.longest < 1:
                last, theta = theta, best_theta(rows, partial(_theta_slope, loss, scorer), loss.typical, theta)
                loss, settled = replace(loss, family=NegativeBinomial(theta)), has_settled(theta, last)
        if canonical and isinstance(loss.family, Poisson):
            scorer = _balanced(rows, loss, scorer)
    warn(
        f"The fit did not converge in {_MOST_STEPS} iterations. Leave out a term or a fixed effect.", ConvergenceWarning
    )
    assert scorer
    return Search(loss, stage, scorer, _MOST_STEPS, False)


def fit_with_effects(
    everything: Dataset, loss_of: Callable[[Dataset], Deviance], asked: Errors | None
) -> GeneralisedPanel:
    """Rows that carry no information are dropped: those that the effects or the terms would fit exactly."""
    rows, first, singletons, steps = everything, loss_of(everything), 0, 0
    while True:
        rows, alone, group_sizes = informative_rows(rows, first)
        _refuse_bias(first, group_sizes)
        search = _search(rows, replace(first if rows is everything else loss_of(rows), expected=True))
        singletons, steps = singletons + alone, steps + search.steps
        if not search.unseparated:
            break
        before, rows = rows.census.n, filtered(rows, search.unseparated)
        warn(
            f"Separation: the terms and the fixed effects predict {before - rows.census.n:,} rows exactly, so those "
            "were dropped. A term that only they determine would be infinite, and is not estimated."
        )
    (loss, stage, scorer), layout, solution = search[:3], rows.layout, search.stage.solution
    rank, closeness = solution.whitener.rank + stage.rows.absorbed(), rows.reduce(partial(_closeness, loss, scorer))
    errors = asked or default_errors(rows, loss, rank)
    sandwich = stage.rows.sandwich(errors, solution, stage.regressors, stage.misses) if rows.census.n > rank else None
    variance, freedom = error_scale(loss.family, closeness, rank)
    return GeneralisedPanel(
        layout=layout,
        training=rows.training,
        rule=scorer.rule,
        limits=(),
        infinite_part=np.where(solution.aliased, np.nan, 0.0)[:, None],
        is_aliased=solution.aliased,
        unpenalised=Estimates.of(
            layout.names, solution.coef, solution.whitener, np.array([variance]), freedom, sandwich
        ),
        shrinkage=None,
        iterations=steps,
        converged=search.converged,
        **family_fields(rows, loss, closeness, rank, first.family == NegativeBinomial()),
        absorbed_effects=scorer.effects._replace(n_singletons=singletons),
        n_uninformative=everything.census.n - rows.census.n - singletons,
    )
