"""`lw.compare`: the contenders, each tuned, trained and scored on the same folds."""

import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from operator import or_
from typing import Any, NamedTuple

import numpy as np

from leastwise.comparison.result import Comparison, Score
from leastwise.comparison.sample import Sample, draw_sample
from leastwise.dataset.prepare import Arguments, bind, dataset_of
from leastwise.design.classes import classes_of
from leastwise.design.design import MISSING_LEVEL, Design, Role
from leastwise.design.folds import Folds
from leastwise.design.formula import evaluate, evaluate_levels, render
from leastwise.design.levels import check_levels
from leastwise.errors import (
    DataError,
    FormulaError,
    LeastwiseError,
    LeastwiseWarning,
    OptionError,
    SeparationError,
    listing,
)
from leastwise.models.least_squares.fit import fit
from leastwise.models.linear_classifier import LinearClassifier, linear_classifier
from leastwise.models.logistic.fit import logistic
from leastwise.models.logistic.result import Logistic
from leastwise.models.penalised import ridge
from leastwise.models.smoothers.conditional_mean import conditional_mean
from leastwise.models.smoothers.kernel import kernel_regression
from leastwise.models.smoothers.neighbours import knn
from leastwise.models.smoothers.network import mlp
from leastwise.numerics.extended import Floats
from leastwise.solvers.copies import split_with_copies
from leastwise.sources.inputs import Data, Values
from leastwise.sources.source import watcher
from leastwise.sources.table import label_of

SLOW_ROWS = 10_000

_FEWEST_VALUES = 10  # of a column that is worth a spline
MOST_SCORED = 30_000
_FEWEST_ROWS = 10
_CURVE_POINTS, _CURVE_FOLDS, _CURVE_SCORED = 6, 3, 2_000


class Method(NamedTuple):
    name: str
    fit: Callable[[Sample], Any]
    slow: bool = False  # it trains on at most SLOW_ROWS
    clamped: bool = False  # it would stray beyond the training range, and is not asked to


def _with_splines(design: Design, rows: Sample) -> str:
    """The formula with a spline for each numeric main effect that has enough values."""
    table, df, terms = rows.slice(0, min(rows.length, SLOW_ROWS)), 4 if rows.length < 300 else 6, []
    for factor, *others in design.formula.terms:
        plain = not (others or factor.categorical or factor.degree)
        if plain and len(np.unique(evaluate(factor, table, design.schema))) >= _FEWEST_VALUES:
            factor = replace(factor, text=f"bs({render(factor.node)}, df={df})")
        terms.append((factor, *others))
    return replace(design, formula=replace(design.formula, terms=tuple(terms), intercept=True)).text


def _is_discrete(design: Design, rows: Sample) -> bool:
    """Whether the rows fall into few enough cells for their means to be worth trying."""
    columns = {name for factor in design.factors for name in factor.columns}
    head = slice(SLOW_ROWS)
    values = [rows.levels[name].codes[head] if name in rows.levels else rows.numbers[name][head] for name in columns]
    return np.unique(np.nan_to_num(values, nan=np.inf), axis=1).shape[1] <= len(values[0]) / 5


def _logistic(rows: Sample, formula: str, missing: str) -> Any:
    try:
        if not (plain := logistic(rows, formula, missing=missing)).limits:
            return plain
    except SeparationError:
        pass
    return logistic(rows.take(slice(5 * SLOW_ROWS)), formula, "cv", folds=5, missing=missing)


def methods_for(design: Design, rows: Sample, seed: int) -> list[Method]:
    """The first ignores the predictors, and the second is the line that the others are set against."""
    missing = "indicator" if design.keep_missing else "drop"
    if design.labelled and not (target := design.formula.targets[0]).categorical:
        design = replace(design, formula=replace(design.formula, targets=(replace(target, text=f"C({target.text})"),)))
    formula, curved, constant = design.text, _with_splines(design, rows), f"{design.formula.targets[0].text} ~ 1"

    def method(name: str, estimator: Any, text: str = formula, slow: bool = False, **options: Any) -> Method:
        return Method(name, lambda own: estimator(own, text, missing=missing, **options), slow, text is curved)

    flexible = [method("nearest neighbours", knn, slow=True), method("neural network", mlp, slow=True, seed=seed)]
    if design.labelled:
        tuned = partial(logistic, alpha="cv", folds=5, seed=seed)
        return [
            method("class shares", logistic, constant),
            method("logistic", _logistic),
            method("ridge logistic", tuned, slow=True),
            method("least-squares classifier", linear_classifier),
            *[method("splines", tuned, curved, slow=True)] * ("bs(" in curved and curved != formula),
            *flexible,
        ]
    return [
        method("mean", fit, constant),
        method("linear", fit),
        method("ridge", ridge, seed=seed),
        *[method("splines", ridge, curved, seed=seed)] * ("bs(" in curved and curved != formula),
        *[method("conditional mean", conditional_mean)] * _is_discrete(design, rows),
        flexible[0],
        method("kernel regression", kernel_regression, slow=True),
        flexible[1],
    ]


class Trial(NamedTuple):
    losses: Floats  # for each held-out row: its squared error, and for classes also whether it was missed
    seconds: float
    trained_on: int
    penalised: bool


def compare(
    data: Data,
    target: Values,
    *,
    folds: int = 5,
    groups: Values = None,
    forward: bool = False,
    learning_curve: bool = False,
    methods: Sequence[str] | None = None,
    missing: str = "drop",
    seed: int = 0,
    where: str | None = None,
    client: Any = None,
) -> Comparison:
    """Whether a linear model is enough: its held-out error beside that of more flexible methods.

    A target of text, categories or booleans, or written C(y), or with only two values, compares classifiers.

    Args:
        folds: How many. `groups`, `forward` and `seed` choose them as in `lw.elastic_net`.
        learning_curve: Also measure the error against the number of training rows.
        methods: The names of those to try beside the constant and the line; by default, all.

    Example:
        >>> import leastwise as lw, numpy as np
        >>> x = np.linspace(-1, 1, 200)
        >>> lw.compare(x, x**2, methods=["splines"]).best
        'splines'
    """
    Folds.check(folds, seed, groups is not None, forward)
    given = Arguments(missing=missing, where=where, client=client, roles={Role.FOLD_GROUP: groups})
    source, design = bind(data, target, given, targets="classes")
    if not design.formula.terms:
        raise FormulaError("There is nothing to predict from. Name at least one term.")
    if not design.formula.targets[0].categorical:
        design = replace(design, labelled=False)
    dataset = dataset_of(source, design)
    design = replace(design, schema=dataset.design.schema)  # which has what scale() learnt
    split_with_copies(dataset, folds, seed, forward)
    rows, plan = draw_sample(dataset, seed), dataset.folds
    assert plan
    n, dropped = dataset.census.n, dataset.census.dropped
    design = _checked(design, rows)

    contenders = _chosen(methods_for(design, rows, seed), methods)
    present = [frozenset([fold]) for fold in np.unique(rows.folds).tolist()]
    splits = [
        (np.isin(rows.folds, list(train)), np.isin(rows.folds, list(test))) for train, test in plan.splits(present, or_)
    ]
    report, trials, notes = watcher.get(), dict[str, list[Trial]](), []
    token = watcher.set(None)  # one bar for the whole, and not one for each fit
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", LeastwiseWarning)
            for done, method in enumerate(contenders):
                try:
                    trials[method.name] = [
                        _trial(method, design, rows, *split, MOST_SCORED // len(splits)) for split in splits
                    ]
                except LeastwiseError as error:
                    if done < 2:
                        raise
                    notes.append(f"Not tried: {method.name}. {error}")
                if report:
                    report((done + 1) / (len(contenders) + learning_curve))
            working = [method for method in contenders if method.name in trials]
            curve = _learning_curve(working, design, rows, splits[-_CURVE_FOLDS:]) if learning_curve else ()
    finally:
        watcher.reset(token)

    line = trials[contenders[1].name]
    scored = sum(len(trial.losses) for trial in line)
    if rows.length < n:
        notes.append(f"All methods use a seeded sample of {rows.length:,} of the {n:,} rows.")
    if slow := [name for name, own in trials.items() if own[-1].trained_on < line[-1].trained_on]:
        notes.append(f"Trained on a seeded sample of {SLOW_ROWS:,} rows, to save time: {listing(slow)}.")
    if scored < sum(int(test.sum()) for _, test in splits):
        notes.append(f"All are scored on the same seeded sample of {scored:,} held-out rows.")
    if any(trial.penalised for trial in line):
        notes.append("The classes are separated, so the logistic fit has a ridge penalty, tuned in its training rows.")
    scores = tuple(_score(name, own, line) for name, own in trials.items())
    folding = plan.describe(design, len(splits))
    return Comparison(
        design.text, design.labelled, n, dropped.rows, folding, scores, tuple(curve), (*notes, *source.notes)
    )


def _checked(design: Design, rows: Sample) -> Design:
    """The design, as one of classes if the target has two values. Text that is not levels is refused as in a fit."""
    if rows.length < _FEWEST_ROWS:
        raise DataError(f"A comparison needs at least {_FEWEST_ROWS} complete rows, and there are {rows.length}.")
    table, target = rows.slice(0, rows.length), design.formula.targets[0]

    def present(factor: Any) -> list[str]:
        codes, labels = evaluate_levels(factor, table, design.schema)
        return [labels[code] for code in np.unique(codes[codes >= 0]) if labels[code] != MISSING_LEVEL]

    checked = [*design.categorical, *[target] * target.categorical]
    check_levels(rows, design, {factor: present(factor) for factor in checked}, rows.length)
    if design.labelled:
        classes_of(design, present(target))
        return design
    distinct = len(np.unique(evaluate(target, table, design.schema)))
    if distinct == 1:
        raise DataError(f"The target {target.name!r} is constant, so there is nothing to predict.")
    return replace(design, labelled=distinct == 2)


def _chosen(known: list[Method], wanted: Any) -> list[Method]:
    names = [method.name for method in known]
    wanted = names if wanted is None else [wanted] if np.isscalar(wanted) else list(wanted)
    if unknown := [name for name in wanted if name not in names]:
        raise OptionError(f"methods names {listing(map(str, unknown))}. For these data, choose from {listing(names)}.")
    return known[:2] + [method for method in known[2:] if method.name in wanted]


def _trial(
    method: Method, design: Design, rows: Sample, train: Any, test: Any, scored: int, most: int | None = None
) -> Trial:
    target = design.formula.targets[0]
    training = rows.take(np.flatnonzero(train)[: min(most or rows.length, SLOW_ROWS if method.slow else rows.length)])
    held = rows.take(np.flatnonzero(test)[:scored])
    table, new = held.slice(0, held.length), held.known_to(training, set(target.columns))
    if method.clamped:
        new, training = (own.within(training, set(target.columns)) for own in (new, training))
    started = time.perf_counter()
    model = method.fit(training)
    if design.labelled:
        codes, labels = evaluate_levels(target, table, design.schema)
        classes = np.array([label_of(value) for value in model.classes.tolist()])
        truth = np.array(labels)[codes, None] == classes
        if not isinstance(model, LinearClassifier):
            chances = np.nan_to_num(model.predict_proba(new), nan=1 / len(classes))
            squared = np.square(chances - truth).sum(axis=1) + ~truth.any(axis=1)
            right = truth[np.arange(len(truth)), chances.argmax(axis=1)]
        else:
            squared, right = (
                np.full(len(truth), np.nan),
                (truth & (model.predict(new)[:, None] == model.classes)).any(axis=1),
            )
        losses = np.c_[squared / 2, ~right]
    else:
        fallback = evaluate(target, training.slice(0, training.length), design.schema).mean()
        losses = np.square(np.nan_to_num(model.predict(new), nan=fallback) - evaluate(target, table, design.schema))[
            :, None
        ]
    return Trial(
        losses, time.perf_counter() - started, training.length, isinstance(model, Logistic) and model.alpha > 0
    )


def _spread(parts: list[Floats]) -> float:
    """The standard error of their mean: the larger of that among rows and that among folds."""
    whole, means = np.concatenate(parts), np.array([part.mean() for part in parts])
    return max((float(own.std(ddof=1)) / len(own) ** 0.5 for own in (whole, means) if len(own) > 1), default=np.nan)


def _score(name: str, trials: list[Trial], line: list[Trial]) -> Score:
    means = np.concatenate([trial.losses for trial in trials]).mean(axis=0)
    differences = [trial.losses[:, 0] - other.losses[:, 0] for trial, other in zip(trials, line, strict=True)]
    return Score(
        name,
        float(means[0]),
        _spread([trial.losses[:, 0] for trial in trials]),
        float(np.concatenate(differences).mean()),
        _spread(differences),
        float(means[1]) if len(means) > 1 else np.nan,
        sum(trial.seconds for trial in trials),
        trials[-1].trained_on,
    )


def _learning_curve(methods: list[Method], design: Design, rows: Sample, splits: Any) -> list[tuple[str, int, float]]:
    largest = min(SLOW_ROWS, *(int(train.sum()) for train, _ in splits))
    points = []
    for method in methods:
        for size in np.unique(np.geomspace(min(20, largest), largest, _CURVE_POINTS).astype(int)).tolist():
            try:
                trials = [_trial(method, design, rows, train, test, _CURVE_SCORED, size) for train, test in splits]
            except LeastwiseError:  # too few rows for this method
                continue
            points.append((method.name, size, float(np.concatenate([trial.losses[:, 0] for trial in trials]).mean())))
    return points
