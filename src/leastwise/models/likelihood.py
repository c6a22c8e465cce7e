"""The steps that `lw.logistic` and `lw.glm` share, from their options to the fields of their results."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, Generic, NamedTuple

import numpy as np

from leastwise.dataset.cache import Change, cached
from leastwise.dataset.dataset import Dataset
from leastwise.design.folds import Folds
from leastwise.errors import ConvergenceWarning, DataError, OptionError, choose, listing, warn
from leastwise.inference.estimates import Estimates
from leastwise.inference.kinds import RegressionOptions
from leastwise.numerics.extended import Floats
from leastwise.results.likelihood import Shrinkage
from leastwise.results.penalty_path import PenaltyPath
from leastwise.solvers.copies import split_with_copies
from leastwise.solvers.cross_validation import RULES
from leastwise.solvers.least_squares import Solution, solve
from leastwise.solvers.loss import L
from leastwise.solvers.loss_path import Coverage, PathFits, shrink
from leastwise.solvers.maximum import Maximisation, Maximum
from leastwise.solvers.newton import Ending
from leastwise.solvers.penalty import Alpha, Penalty, checked_alphas, checked_ratio, factors_for
from leastwise.solvers.rule import Rule
from leastwise.solvers.separation import describe_limit, infinite_parts
from leastwise.sources.inputs import Values

_DEALS = 8  # of the rows into folds, before a rare outcome is given up on
RIDGE = 'alpha="cv" (--penalty ridge)'


class LikelihoodOptions(RegressionOptions, total=False):
    """Those of `lw.fit` and, under a penalty, of `lw.elastic_net`."""

    standardize: bool
    folds: int
    penalty_factors: Mapping[str, float] | Sequence[float] | None
    rule: str
    groups: Values
    forward: bool
    seed: int
    tolerance: float


class Tuning(NamedTuple):
    """The penalty, if any, and how its strength is chosen."""

    alphas: Floats | None  # None leaves them to the data
    l1_ratio: float
    standardize: bool = True
    folds: int = 10
    penalty_factors: Mapping[str, float] | Sequence[float] | None = None
    rule: str = "min"
    groups: Values = None
    forward: bool = False
    seed: int = 0
    tolerance: float = 1e-9

    @staticmethod
    def of(alpha: Alpha, l1_ratio: float, options: Mapping[str, Any]) -> tuple["Tuning", dict[str, Any]]:
        """And the options that are not about the penalty."""
        rest = dict(options)
        given = {name: rest.pop(name) for name in Tuning._fields[2:] if name in rest}
        own = Tuning(checked_alphas(alpha), checked_ratio(l1_ratio), **given)
        Folds.check(own.folds, own.seed, own.groups is not None, own.forward)
        if not (isinstance(own.tolerance, float) and 1e-13 <= own.tolerance < 1):
            raise OptionError(f"tolerance={own.tolerance!r} must lie between 1e-13 and 1.")
        if not own.penalised and (l1_ratio or own.penalty_factors is not None or own.groups is not None or own.forward):
            raise OptionError('l1_ratio, penalty_factors, groups and forward belong to a penalty. Add alpha="cv".')
        return own._replace(rule=choose("rule", own.rule, RULES), standardize=bool(own.standardize)), rest

    @property
    def penalised(self) -> bool:
        return self.alphas is None or bool(self.alphas[0])

    @property
    def tuned(self) -> bool:
        return self.alphas is None or len(self.alphas) > 1


def refuse_robust(option: str) -> None:
    """`option` is the one that asks for robust or clustered errors, if any does."""
    if option:
        raise OptionError("Robust and clustered errors are for plain maximum likelihood. Leave out one or the other.")


class Posed(NamedTuple, Generic[L]):
    """A likelihood over rows that are kept between passes."""

    setup: Maximisation[L]
    tuning: Tuning
    solution: Solution | None  # without a penalty: for the aliased terms and the whitening. Its fit means nothing
    coverage: Coverage | None  # under cross-validation

    @property
    def rank(self) -> int:
        """The number of coefficients that are not aliased."""
        aliased = int(np.count_nonzero(self.solution.aliased)) if self.solution else 0
        return self.setup.loss.scores * (self.setup.rows.layout.size - aliased)

    def shrink(self) -> PathFits:
        tuning = self.tuning
        factors = factors_for(tuning.penalty_factors, self.setup.rows.layout)
        penalty = Penalty(tuning.l1_ratio, factors, tuning.standardize)
        return shrink(self.setup, penalty, tuning.alphas, self.coverage, tuning.rule, tuning.tolerance)

    def shrinkage(self, fits: PathFits, unit: float = 1.0) -> Shrinkage:
        """Each score stands for a target, and all share one curve. `unit` is what its losses are multiplied by."""
        tuning, squares, curve, each = self.tuning, self.setup.squares, fits.curve, (len(fits.slopes), 1)
        if curve:
            curve = curve._replace(
                error=np.tile(unit * curve.error, each), std_error=np.tile(unit * curve.std_error, each)
            )
        entered, chosen = np.flatnonzero(fits.slopes.any(axis=(0, 1))), np.full(each[0], fits.chosen)
        path = PenaltyPath(np.tile(fits.alphas, each), entered, fits.slopes[..., entered], chosen, curve, tuning.rule)
        return Shrinkage(tuning.l1_ratio, tuning.standardize, path, np.sqrt(squares.variances[: squares.width]))


@contextmanager
def posed(
    dataset: Dataset, tuning: Tuning, loss_of: Callable[[Dataset], L], change: Change | None = None
) -> Iterator[Posed[L]]:
    """If all the rows of a rare outcome fall into one fold, the rows are dealt again."""
    for deal in range(1, _DEALS + 1):
        if tuning.tuned:
            split_with_copies(dataset, tuning.folds, tuning.seed + deal - 1, tuning.forward)
        with cached(dataset, change) as rows:
            layout, loss = rows.layout, loss_of(rows)
            solution = None if tuning.penalised else rows.solved(partial(solve, layout=layout), enough=4)
            setup = Maximisation.of(rows, loss, solution)
            if tuning.forward:
                setup = replace(setup, objective=replace(setup.objective, forward=True))
            coverage = rows.folds and Coverage.of(setup, rows.folds)
            unseen = coverage.rows[:, coverage.unseen].sum(axis=0) if coverage else ()
            if max(unseen, default=0) < 2 or tuning.forward or not dataset.source.repeatable or deal == _DEALS:
                if coverage and len(unseen):
                    _report_unseen(coverage, loss.outcome_names)
                yield Posed(setup, tuning, solution, coverage)
                return
        dataset = Dataset(dataset.source, dataset.design, quiet=True)


def _report_unseen(coverage: Coverage, outcomes: Sequence[str]) -> None:
    """Alpha is chosen on the outcomes that the folds can see, if there are two."""
    rarest, count = coverage.unseen[0], len(coverage.unseen)
    rows = int(coverage.rows[:, rarest].sum())
    fact = f"No fold can both train on {outcomes[rarest]} and be scored on it ({rows:,} row{'s' * (rows != 1)} in all)"
    if len(outcomes) - count < 2:
        raise DataError(f"{fact}, so alpha cannot be chosen. Give it as a number.")
    warn(f"{fact}, so that class is kept near its base rate." + f" The same holds for {count - 1} more." * (count > 1))


def _separated(maximum: Maximum[Any], solution: Solution, remedy: str) -> tuple[Floats, str]:
    """The infinite part of each coefficient, and a note that says why, which is also given as a warning."""
    layout, loss = maximum.setup.rows.layout, maximum.setup.loss
    parts = infinite_parts(maximum, solution)
    facts = [describe_limit(layout, loss.outcome_names, limit) for limit in loss.limits]
    infinite = [name for name, own in zip(layout.names, parts, strict=True) if np.isinf(own).any()]
    more = f", and so on for {len(facts) - 4:,} more" if len(facts) > 4 else ""
    note = f"Separation: {'; '.join(facts[:4])}{more}. Infinite: {listing(infinite)}. The others are at their limits."
    warn(f"{note} For finite estimates, use {remedy}.")
    return parts, note


def result_fields(
    maximum: Maximum[Any],
    solution: Solution | None,
    estimate: Callable[[Floats], Estimates] | None,
    remedy: str,
    doubt: str,
) -> dict[str, Any]:
    """Those of a `LikelihoodModel`, but for its log-likelihood and shrinkage.

    Args:
        solution: None under a penalty.
        estimate: Gives the coefficients their standard errors.
        remedy: What makes infinite coefficients finite.
        doubt: What it may mean if the fit did not converge.
    """
    setup, outcome = maximum.setup, maximum.outcome
    objective, training = setup.objective, setup.rows.training
    if outcome.ending is not Ending.CONVERGED:
        advice = f"use {RIDGE}" if solution else "penalise every term, or use a larger alpha"
        warn(f"The fit did not converge in {outcome.iterations} iterations. {doubt}: {advice}.", ConvergenceWarning)
    rule = Rule(objective.shift, np.ascontiguousarray(objective.matrix(outcome.theta)))
    infinite_part, aliased = np.zeros(rule.matrix.shape), np.zeros(len(rule.shift), bool)
    if solution:
        if setup.loss.limits:
            infinite_part, note = _separated(maximum, solution, remedy)
            training = training._replace(notes=(note, *training.notes))
        if (aliased := solution.aliased).any():
            infinite_part[aliased], probe = np.nan, solution.probe.copy()
            probe[0] += (objective.shift - solution.shift) @ probe
            rule = rule._replace(probe=probe)
    return {
        "layout": setup.rows.layout,
        "training": training,
        "rule": rule,
        "limits": tuple(setup.loss.limits),
        "infinite_part": infinite_part,
        "is_aliased": aliased,
        "unpenalised": solution and estimate and estimate(rule.unshifted(setup.intercept) + infinite_part),
        "iterations": outcome.iterations,
        "converged": outcome.ending is Ending.CONVERGED,
    }
