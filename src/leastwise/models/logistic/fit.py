"""`lw.logistic`."""

import operator
import os
import re
import shlex
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, Unpack

import numpy as np

from leastwise.dataset.dataset import Dataset
from leastwise.dataset.prepare import prepare
from leastwise.design.blocks import Block
from leastwise.design.classes import classes_of
from leastwise.design.design import Design, Role
from leastwise.design.formula import evaluate
from leastwise.errors import FormulaError, LimitError, OptionError, SeparationError
from leastwise.inference.estimates import Estimates
from leastwise.inference.heteroskedastic import HC
from leastwise.inference.kinds import choose_errors
from leastwise.inference.loss_scores import loss_estimates
from leastwise.inference.sandwich import Errors
from leastwise.models.glm.fit import fit_family
from leastwise.models.likelihood import RIDGE, LikelihoodOptions, Posed, Tuning, posed, refuse_robust, result_fields
from leastwise.models.logistic.firth import maximise_firth
from leastwise.models.logistic.result import Logistic
from leastwise.models.logistic.softmax import ClassCensus, Softmax
from leastwise.numerics.extended import Floats
from leastwise.results.classifier import Signature
from leastwise.results.likelihood import Shrinkage, parameter_names
from leastwise.solvers.deviance import Deviance, total
from leastwise.solvers.families import Binomial
from leastwise.solvers.links import LINKS
from leastwise.solvers.maximum import Maximum, maximise
from leastwise.solvers.newton import Ending
from leastwise.solvers.penalty import Alpha
from leastwise.solvers.separation import describe_culprits
from leastwise.sources.inputs import Data, Values
from leastwise.sources.source import Request, Source
from leastwise.sources.table import MAX_COLUMNS, Table

_PAIRED = re.compile(r"\s*cbind\s*\(.*,.*~", re.DOTALL)


def logistic(
    data: Data,
    target: Values,
    alpha: Alpha = 0,
    l1_ratio: float = 0,
    firth: bool = False,
    *,
    positive: object = None,
    **options: Unpack[LikelihoodOptions],
) -> Logistic:
    """Logistic regression by maximum likelihood, or softmax regression for more than two classes.

    For shares from 0 to 1, cbind(successes, failures) or fixed effects, the result is that of a binomial `lw.glm`.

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
    tuning, rest = Tuning.of(alpha, l1_ratio, options)
    errors, roles, robust, rest = choose_errors(rest)
    refuse_robust(robust * (tuning.penalised or bool(firth)))
    if tuning.penalised and firth:
        raise OptionError("Give a penalty or firth=True, not both.")
    paired, asked = isinstance(target, str) and _PAIRED.match(target), bool(robust or options.get("errors"))
    rest |= {"roles": roles | {Role.FOLD_GROUP: tuning.groups}, "penalised": tuning.penalised, "offsets": "linked"}
    dataset = prepare(data, target, **rest, targets="numbers" if paired else "classes", takes=(Role.ABSORBED,))
    shares = not paired and _holds_shares(dataset, target)
    if paired or shares or dataset.design.formula.absorbed:
        if firth or positive is not None:
            raise OptionError("firth and positive are for classes, without fixed effects. Leave them out.")
        dataset = Dataset(dataset.source, replace(dataset.design, labelled=False)) if shares else dataset
        return fit_family(dataset, Binomial(), LINKS["logit"], tuning, errors if asked else None)  # type: ignore[return-value]
    errors = HC(1) if dataset.design.weights and not (asked or firth) else errors
    with posed(dataset, tuning, partial(_loss, positive, firth, errors)) as problem:
        setup, census = problem.setup, problem.setup.rows.census
        if tuning.penalised:
            fits = problem.shrink()
            return _result(problem, Maximum(setup, fits.outcome), errors, shrinkage=problem.shrinkage(fits))
        maximum = Maximum(setup, maximise_firth(setup, census.weight / census.n)) if firth else maximise(setup)
        if maximum.outcome.ending is Ending.SEPARATED:
            given = {"positive": positive} | {name: rest.get(name) for name in ("weights", "counts", "where")}
            given["missing"] = "indicator" if dataset.design.keep_missing else None
            spelled = _spelled(data, target, dataset.source, rest.get("intercept", True), given)
            raise _refusal(problem, maximum, *spelled)
        return _result(problem, maximum, errors, firth=bool(firth))


def _holds_shares(rows: Dataset, given: Values) -> bool:
    """Whether the target has a fraction between 0 and 1: anywhere in memory, or else in the first rows of a file."""
    if type(given) is np.ndarray and given.dtype.kind in "fi":
        return _has_fraction(given)
    source, target = rows.source, rows.design.formula.targets[0]
    if target.categorical or not source.repeatable:
        return False
    look, request = partial(_has_shares, rows.design), Request(target.columns, rows=1 << 22)
    if source.in_memory:
        return bool(source.reduce(look, request, operator.or_))
    return any(islice(source.map(look, request._replace(rows=1 << 16)), 1))


def _has_shares(design: Design, table: Table) -> bool:
    return _has_fraction(evaluate(design.formula.targets[0], table, design.schema))


def _has_fraction(y: Floats) -> bool:
    return bool(np.count_nonzero((y > 0) & (y < 1)))


def _two_class_deviance(rows: Dataset, classes: tuple[str, ...]) -> Deviance:
    """The same loss as a generalised linear model's, which knows the intercept that goes with an offset."""
    return Deviance.of(rows, Binomial(), LINKS["logit"], classes)


def _loss(positive: object, firth: bool, errors: Errors, rows: Dataset) -> Softmax:
    census = rows.reduce(ClassCensus.of, ClassCensus.plus)
    classes = classes_of(rows.design, census.rows, positive)
    _check_size(rows.layout.size, len(classes), firth, errors)
    weights = census.weights_of(classes)
    constant = np.log(weights[1:] / weights[0])
    if rows.design.formula.offsets:
        if len(classes) > 2:
            raise FormulaError(f"offset() is for two classes, and there are {len(classes)}. Leave it out.")
        constant = _two_class_deviance(rows, classes).constant
    return Softmax(design=rows.design, constant=constant, classes=classes, census=census)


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


def _refusal(problem: Posed[Softmax], maximum: Maximum[Softmax], call: str, command: str) -> SeparationError:
    """`call` and `command` are the user's own, each with {} where the remedy goes."""
    loss = problem.setup.loss
    remedies = [('alpha="cv"', "--penalty ridge"), ("firth=True", "--firth")][: 1 + (loss.scores == 1)]
    calls = " or ".join(call.replace("{}", python) for python, _ in remedies)
    commands = " or ".join(command.replace("{}", flag) for _, flag in remedies)
    return SeparationError(
        f"The classes of {loss.design.formula.targets[0].name!r} are separated by "
        f"{describe_culprits(maximum, problem.setup)}, so the likelihood has no maximum and the coefficients would be "
        f"infinite. Use {calls}; as a command, {commands}."
    )


def _result(
    problem: Posed[Softmax],
    maximum: Maximum[Softmax],
    errors: Errors,
    firth: bool = False,
    shrinkage: Shrinkage | None = None,
) -> Logistic:
    setup, rows, loss = maximum.setup, maximum.setup.rows, maximum.setup.loss

    def estimate(coef: Floats) -> Estimates:
        names, mean_weight = parameter_names(rows.layout, loss.classes), rows.census.weight / rows.census.n
        return loss_estimates(maximum, names, coef, errors, problem.rank, mean_weight, np.inf)

    remedy, weights = RIDGE + " or firth=True (--firth)" * (loss.scores == 1), loss.census.weights_of(loss.classes)
    fields = result_fields(maximum, problem.solution, estimate, remedy, "The classes may be separated")
    mean_scores = setup.mean_row() @ fields["rule"].matrix
    null = float(-2 * weights @ np.log(weights / weights.sum() if setup.intercept else weights * 0 + 1 / len(weights)))
    if rows.design.formula.offsets:
        null = _two_class_deviance(rows, loss.classes).null_deviance(rows)
        mean_scores += rows.reduce(_total_offset) / rows.census.weight
    return Logistic(
        **fields,
        shrinkage=shrinkage,
        loglik=-maximum.outcome.value.loss,
        deviance=2 * maximum.outcome.value.loss,
        null_deviance=null,
        labels=loss.classes,
        signature=Signature(rows.census.rows, weights, mean_scores),
        firth=firth,
    )


def _total_offset(block: Block) -> float:
    assert block.offset is not None
    return total(block.scale, block.offset)
