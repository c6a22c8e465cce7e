"""`lw.logistic`."""

import os
import shlex
from dataclasses import replace
from typing import Any

import numpy as np

from leastwise.classify.labels import classes_of
from leastwise.classify.logistic import scores, separation
from leastwise.classify.logistic.maximum import Maximum, Setup, maximise
from leastwise.classify.logistic.newton import Ending
from leastwise.classify.logistic.result import Logistic, Shrinkage
from leastwise.classify.logistic.rows import factored, replay_of, survey
from leastwise.classify.logistic.shrinking import shrink
from leastwise.classify.model import Signature
from leastwise.data.binding import bind
from leastwise.data.design import MAX_COLUMNS
from leastwise.data.folds import Folds
from leastwise.data.learning import learn
from leastwise.data.source import Source
from leastwise.errors import ConvergenceWarning, LimitError, OptionError, choose, listing, warn
from leastwise.linear import robust
from leastwise.linear.losses import warn_of_loss
from leastwise.linear.penalised.penalty import Penalty, checked_alphas, checked_ratio, factors_for
from leastwise.linear.penalised.tuning import RULES
from leastwise.linear.prediction import Rule
from leastwise.linear.solve import Solution


def logistic(
    data: Any,
    target: Any,
    alpha: Any = 0,
    l1_ratio: float = 0,
    firth: bool = False,
    *,
    positive: Any = None,
    intercept: bool = True,
    weights: Any = None,
    counts: Any = None,
    errors: str = "classical",
    cluster: Any = None,
    missing: str = "drop",
    standardize: bool = True,
    folds: int = 10,
    penalty_factors: Any = None,
    rule: str = "min",
    groups: Any = None,
    forward: bool = False,
    seed: int = 0,
    tolerance: float = 1e-9,
    client: Any = None,
) -> Logistic:
    """Logistic regression by maximum likelihood, or softmax regression for more than two classes.

    Args:
        alpha: A penalty on the mean log loss: a number, "cv", or a list to choose from. By default there is none.
        l1_ratio: The penalty's kind, from 0 (ridge) to 1 (lasso).
        firth: For two classes: Firth's correction, which reduces bias and gives finite estimates under separation.
        positive: Of two classes, the one whose probability is modelled. By default it is the second in order.
        errors: "classical", or "HC0" to "HC3".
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
    kind = choose("errors", errors, scores.KINDS)
    robust.check_options(kind, None, cluster is not None)
    Folds.check(folds, seed, groups is not None, forward)
    if (penalised or firth) and (kind != "classical" or cluster is not None):
        raise OptionError("Robust and clustered errors are for plain maximum likelihood. Leave out one or the other.")
    if not (isinstance(tolerance, float) and 1e-13 <= tolerance < 1):
        raise OptionError(f"tolerance={tolerance!r} must lie between 1e-13 and 1.")
    if penalised and firth:
        raise OptionError("Give a penalty or firth=True, not both.")
    if not penalised and (l1_ratio or penalty_factors is not None or groups is not None or forward):
        raise OptionError('l1_ratio, penalty_factors, groups and forward belong to a penalty. Add alpha="cv".')
    source, design = bind(
        data,
        target,
        intercept=intercept,
        weights=weights,
        counts=counts,
        cluster=groups if tuned else cluster,
        missing=missing,
        client=client,
        penalised=penalised,
        labelled=True,
    )
    design = learn(source, design)
    plan = Folds.plan(source, design, folds, seed, forward) if tuned else None
    with replay_of(source, design, plan) as rows:
        found = survey(rows, design, plan)
        classes = classes_of(design, found.census.rows, positive)
        _check_size(len(found.layout.keys), len(classes), firth, kind)
        warn_of_loss(design, found.census.tally.dropped, found.scatter.n)
        if penalised:
            setup, layout = Setup.of(rows, found, classes, None), found.layout
            setup = replace(setup, likelihood=replace(setup.likelihood, forward=forward))
            factors = factors_for(penalty_factors, len(layout.keys) - setup.intercept, lambda: layout)
            outcome, path = shrink(setup, Penalty(l1_ratio, factors, bool(standardize)), alphas, plan, rule, tolerance)
            scales = np.sqrt(setup.squares.variances[: len(factors)])
            return _result(
                source, Maximum(setup, outcome), None, shrinkage=Shrinkage(l1_ratio, bool(standardize), path, scales)
            )
        solution = factored(rows, found)
        setup = Setup.of(rows, found, classes, solution)
        maximum = Maximum(setup, scores.firth(setup)) if firth else maximise(setup)
        if maximum.outcome.ending is Ending.SEPARATED:
            given = {
                "positive": positive,
                "weights": weights,
                "counts": counts,
                "missing": (missing != "drop" and missing) or None,
            }
            raise separation.refusal(maximum, setup, *_spelled(data, target, source, intercept, given))
        return _result(source, maximum, solution, firth=bool(firth), **_inference(maximum, solution, kind))


def _check_size(columns: int, classes: int, firth: bool, kind: str) -> None:
    if classes > 2 and (firth or kind in ("HC2", "HC3")):
        option, remedy = ("firth=True", 'alpha="cv" (--penalty ridge)') if firth else (f"errors={kind!r}", "HC1")
        raise OptionError(f"{option} is for two classes, and there are {classes}. Use {remedy}.")
    if columns * (classes - 1) > MAX_COLUMNS:
        raise LimitError(
            f"{columns:,} columns and {classes} classes make more than the limit of {MAX_COLUMNS:,} coefficients. "
            "Use fewer terms or classes."
        )


def _spelled(data: Any, target: Any, source: Source, intercept: bool, options: dict[str, Any]) -> tuple[str, str]:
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


def _inference(maximum: Maximum, solution: Solution, kind: str) -> dict[str, Any]:
    setup, outcome = maximum.setup, maximum.outcome
    likelihood, layout = setup.likelihood, setup.found.layout
    free, width = outcome.theta.shape
    assert outcome.value.hessian is not None
    root = scores.embedded_root(setup, outcome.value.hessian)

    def in_users_units(matrix: Any) -> Any:
        own = matrix.reshape(free, width, -1)
        own = own.copy() if likelihood.basis is None else likelihood.basis @ own
        own[:, 0] -= likelihood.shift @ own
        return own.reshape(free * len(layout.keys), -1)

    if kind != "classical" or layout.design.clusters:
        rank = free * int(np.count_nonzero(~solution.aliased))
        own, kind = scores.robust_covariance(setup, outcome.theta, root, kind, setup.found.scatter.n, rank)
        covariance = in_users_units(in_users_units(own).T)
    else:
        covariance = (own := in_users_units(root)) @ own.T
    beyond, notes = np.zeros((len(layout.keys), free)), []
    if likelihood.limits:
        beyond = separation.infinite_parts(maximum, solution)
        facts = [separation.describe(layout, likelihood.classes, limit) for limit in likelihood.limits]
        infinite = [name for name, own in zip(layout.names, beyond, strict=True) if np.isinf(own).any()]
        more = f", and so on for {len(facts) - 4:,} more" if len(facts) > 4 else ""
        notes.append(
            f"Separation: {'; '.join(facts[:4])}{more}. Infinite: {listing(infinite)}. The others are at their limits."
        )
        remedy = 'alpha="cv" (--penalty ridge)' + " or firth=True (--firth)" * (free == 1)
        warn(f"{notes[0]} For finite estimates, use {remedy}.")
    beyond[solution.aliased] = np.nan
    return {"beyond": beyond, "covariance_matrix": covariance, "errors": kind, "notes": notes}


def _result(source: Source, maximum: Maximum, solution: Solution | None, **fields: Any) -> Logistic:
    setup, outcome = maximum.setup, maximum.outcome
    likelihood, found = setup.likelihood, setup.found
    if outcome.ending is not Ending.CONVERGED:
        remedy = 'use alpha="cv" (--penalty ridge)' if solution else "penalise every term, or use a larger alpha"
        warn(
            f"The fit did not converge in {outcome.iterations} iterations. The classes may be separated: {remedy}.",
            ConvergenceWarning,
        )
    matrix = np.ascontiguousarray(likelihood.matrix(outcome.theta))
    probe = None
    if solution and solution.aliased.any():
        probe = solution.probe.copy()
        probe[0] += (likelihood.shift - solution.shift) @ probe
    defaults: dict[str, Any] = {
        "beyond": np.zeros_like(matrix),
        "covariance_matrix": None,
        "errors": "none",
        "firth": False,
        "shrinkage": None,
    }
    return Logistic(
        notes=(*fields.pop("notes", ()), *source.notes),
        **defaults | fields,
        shape=found.layout,
        rule=Rule(likelihood.shift, matrix, probe),
        n=found.scatter.n,
        dropped=found.census.tally.dropped,
        inputs=tuple(source.paths),
        labels=likelihood.classes,
        signature=Signature(found.scatter.rows, setup.class_weights, setup.mean_row() @ matrix),
        limits=tuple(likelihood.limits),
        is_aliased=solution.aliased if solution else np.zeros(len(matrix), bool),
        loglik=-outcome.value.loss,
        iterations=outcome.iterations,
        converged=outcome.ending is Ending.CONVERGED,
    )
