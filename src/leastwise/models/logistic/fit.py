"""`lw.logistic`."""

import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

import numpy as np

from leastwise.dataset.cache import cached
from leastwise.dataset.prepare import prepare
from leastwise.design.classes import classes_of
from leastwise.design.design import Role
from leastwise.design.folds import Folds
from leastwise.errors import ConvergenceWarning, LimitError, OptionError, choose, listing, warn
from leastwise.inference.estimates import Estimates
from leastwise.inference.kinds import RegressionOptions, choose_errors
from leastwise.inference.loss_scores import inverse_hessian_root, loss_sandwich
from leastwise.inference.sandwich import Errors
from leastwise.models.logistic.maximum import ClassCensus, Maximisation, Maximum, maximise, maximise_firth
from leastwise.models.logistic.penalised import shrink
from leastwise.models.logistic.result import Logistic, Shrinkage, parameter_names
from leastwise.models.logistic.separation import describe_limit, infinite_parts, refusal
from leastwise.numerics.extended import Floats
from leastwise.results.classifier import Signature
from leastwise.solvers.cross_validation import RULES
from leastwise.solvers.least_squares import Solution, solve
from leastwise.solvers.newton import Ending
from leastwise.solvers.penalty import Alpha, Penalty, checked_alphas, checked_ratio, factors_for
from leastwise.solvers.rule import Rule
from leastwise.sources.inputs import Data, Values
from leastwise.sources.source import Source
from leastwise.sources.table import MAX_COLUMNS


def logistic(
    data: Data,
    target: Values,
    alpha: Alpha = 0,
    l1_ratio: float = 0,
    firth: bool = False,
    *,
    positive: object = None,
    standardize: bool = True,
    folds: int = 10,
    penalty_factors: Mapping[str, float] | Sequence[float] | None = None,
    rule: str = "min",
    groups: Values = None,
    forward: bool = False,
    seed: int = 0,
    tolerance: float = 1e-9,
    **options: Unpack[RegressionOptions],
) -> Logistic:
    """Logistic regression by maximum likelihood, or softmax regression for more than two classes.

    Args:
        alpha: A penalty on the mean log loss: a number, "cv", or a list to choose from. By default there is none.
        l1_ratio: The penalty's kind, from 0 (ridge) to 1 (lasso).
        firth: For two classes: Firth's correction, which reduces bias and gives finite estimates under separation.
        positive: Of two classes, the one whose probability is modelled. By default it is the second in order.
        tolerance: Under a penalty, the change in the scores at which the iteration stops.

    The other arguments are those of `lw.fit` and, under a penalty, of `lw.elastic_net`.

    Example:
        >>> import leastwise as lw
        >>> fit = lw.logistic([1, 2, 3, 4, 5, 6], ["no", "no", "yes", "no", "yes", "yes"])
        >>> fit.coef.round(3).tolist(), fit.predict([0, 9]).tolist()
        ([-4.249, 1.214], ['no', 'yes'])
    """
    alphas, l1_ratio, rule = checked_alphas(alpha), checked_ratio(l1_ratio), choose("rule", rule, RULES)
    penalised, tuned = alphas is None or bool(alphas.any()), alphas is None or len(alphas) > 1
    errors, roles, robust, rest = choose_errors(options)
    Folds.check(folds, seed, groups is not None, forward)
    if (penalised or firth) and robust:
        raise OptionError("Robust and clustered errors are for plain maximum likelihood. Leave out one or the other.")
    if not (isinstance(tolerance, float) and 1e-13 <= tolerance < 1):
        raise OptionError(f"tolerance={tolerance!r} must lie between 1e-13 and 1.")
    if penalised and firth:
        raise OptionError("Give a penalty or firth=True, not both.")
    if not penalised and (l1_ratio or penalty_factors is not None or groups is not None or forward):
        raise OptionError('l1_ratio, penalty_factors, groups and forward belong to a penalty. Add alpha="cv".')
    roles[Role.FOLD_GROUP] = groups
    dataset = prepare(data, target, **rest, roles=roles, targets="classes", penalised=penalised)
    if tuned:
        dataset.split(folds, seed, forward)
    with cached(dataset) as rows:
        layout, census = rows.layout, rows.reduce(ClassCensus.of, ClassCensus.plus)
        classes = classes_of(rows.design, census.rows, positive)
        _check_size(layout.size, len(classes), firth, errors)
        if penalised:
            setup = Maximisation.of(rows, census, classes, None)
            setup = replace(setup, objective=replace(setup.objective, forward=forward))
            penalty = Penalty(l1_ratio, factors_for(penalty_factors, layout), bool(standardize))
            outcome, path = shrink(setup, penalty, alphas, rows.folds, rule, tolerance)
            scales = np.sqrt(setup.squares.variances[: len(penalty.factors)])
            return _result(
                Maximum(setup, outcome), None, shrinkage=Shrinkage(l1_ratio, bool(standardize), path, scales)
            )
        # For the aliased terms and the whitening: this fit, to the classes' codes, means nothing.
        solution = rows.solved(partial(solve, layout=layout), enough=4)
        setup = Maximisation.of(rows, census, classes, solution)
        maximum = Maximum(setup, maximise_firth(setup)) if firth else maximise(setup)
        if maximum.outcome.ending is Ending.SEPARATED:
            given = {"positive": positive} | {name: rest.get(name) for name in ("weights", "counts", "where")}
            given["missing"] = "indicator" if rows.design.keep_missing else None
            raise refusal(maximum, setup, *_spelled(data, target, rows.source, rest.get("intercept", True), given))
        return _result(maximum, solution, errors, firth=bool(firth))


def _check_size(columns: int, classes: int, firth: bool, errors: Errors) -> None:
    if classes > 2 and (firth or errors.needs_leverage):
        option, remedy = ("firth=True", 'alpha="cv" (--penalty ridge)') if firth else (f"errors={errors.kind!r}", "HC1")
        raise OptionError(f"{option} is for two classes, and there are {classes}. Use {remedy}.")
    if columns * (classes - 1) > MAX_COLUMNS:
        raise LimitError(
            f"{columns:,} columns and {classes} classes make more than the limit of {MAX_COLUMNS:,} coefficients. "
            "Use fewer terms or classes."
        )


def _spelled(data: Data, target: Any, source: Source, intercept: bool, options: dict[str, Any]) -> tuple[str, str]:
    """The user's call and command, with {} for a further option."""
    path = os.fspath(data) if isinstance(data, str | os.PathLike) else None
    path = path or (marks[0].name if len(marks := source.marks()) == 1 else None)
    named = isinstance(target, str)
    python = [
        repr(path) if path else "data",
        repr(target) if named else "target",
        *["intercept=False"] * (not intercept),
    ]
    shell = [path or "DATA", target if named else "TARGET", *["--no-intercept"] * (not intercept)]
    for name, value in options.items():
        if value is not None:
            python.append(f"{name}={value!r}" if np.isscalar(value) else f"{name}={name}")
            shell += [f"--{name}", str(value) if np.isscalar(value) else "COLUMN"]
    return f"lw.logistic({', '.join(python)}, {{}})", f"leastwise classify {shlex.join(shell)} {{}}"


def _separated(maximum: Maximum, solution: Solution) -> tuple[Floats, str]:
    """The infinite part of each coefficient, and a note that says why, which is also given as a warning."""
    layout, loss = maximum.setup.rows.layout, maximum.setup.objective.loss
    parts = infinite_parts(maximum, solution)
    facts = [describe_limit(layout, loss.classes, limit) for limit in loss.limits]
    infinite = [name for name, own in zip(layout.names, parts, strict=True) if np.isinf(own).any()]
    more = f", and so on for {len(facts) - 4:,} more" if len(facts) > 4 else ""
    note = f"Separation: {'; '.join(facts[:4])}{more}. Infinite: {listing(infinite)}. The others are at their limits."
    remedy = 'alpha="cv" (--penalty ridge)' + " or firth=True (--firth)" * (loss.scores == 1)
    warn(f"{note} For finite estimates, use {remedy}.")
    return parts, note


def _estimates(maximum: Maximum, coef: Floats, rank: int, errors: Errors) -> Estimates:
    """The coefficients follow one another class by class, as one equation."""
    setup, outcome = maximum.setup, maximum.outcome
    objective, layout = setup.objective, setup.rows.layout
    assert outcome.value.hessian is not None
    root = inverse_hessian_root(objective, setup.live, outcome.value.hessian)
    sandwich = loss_sandwich(setup.rows, objective, outcome.theta, root, errors, rank)
    names = parameter_names(layout, objective.loss.classes)
    return Estimates.of(names, coef.T.reshape(-1, 1), objective.whitener(root), np.ones(1), np.inf, sandwich)


def _result(
    maximum: Maximum,
    solution: Solution | None,
    errors: Errors | None = None,
    firth: bool = False,
    shrinkage: Shrinkage | None = None,
) -> Logistic:
    setup, outcome = maximum.setup, maximum.outcome
    rows, objective, training = setup.rows, setup.objective, setup.rows.training
    if outcome.ending is not Ending.CONVERGED:
        remedy = 'use alpha="cv" (--penalty ridge)' if solution else "penalise every term, or use a larger alpha"
        warn(
            f"The fit did not converge in {outcome.iterations} iterations. The classes may be separated: {remedy}.",
            ConvergenceWarning,
        )
    rule = Rule(objective.shift, np.ascontiguousarray(objective.matrix(outcome.theta)))
    infinite_part, aliased, estimates = np.zeros_like(rule.matrix), np.zeros(len(rule.shift), bool), None
    if solution and errors:
        if objective.loss.limits:
            infinite_part, note = _separated(maximum, solution)
            training = training._replace(notes=(note, *training.notes))
        if (aliased := solution.aliased).any():
            infinite_part[aliased], probe = np.nan, solution.probe.copy()
            probe[0] += (objective.shift - solution.shift) @ probe
            rule = rule._replace(probe=probe)
        rank = objective.loss.scores * int(np.count_nonzero(~aliased))
        estimates = _estimates(maximum, rule.unshifted(setup.intercept) + infinite_part, rank, errors)
    return Logistic(
        layout=rows.layout,
        training=training,
        rule=rule,
        labels=objective.loss.classes,
        signature=Signature(rows.census.rows, setup.class_weights, setup.mean_row() @ rule.matrix),
        limits=tuple(objective.loss.limits),
        infinite_part=infinite_part,
        is_aliased=aliased,
        unpenalised=estimates,
        firth=firth,
        shrinkage=shrinkage,
        loglik=-outcome.value.loss,
        iterations=outcome.iterations,
        converged=outcome.ending is Ending.CONVERGED,
    )
