"""The pass that averages a model's answers over rows, by group and at chosen values."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np

from leastwise.dataset.dataset import Dataset
from leastwise.dataset.read import read
from leastwise.design.blocks import Block
from leastwise.design.design import Design, Role
from leastwise.design.formula import Factor, column_factor, names_in, parse_expression
from leastwise.design.layout import Layout
from leastwise.design.levels import ordered_levels
from leastwise.design.new_rows import Unseen, for_rows, matched, report_unseen, unseen_levels
from leastwise.design.where import where_rows
from leastwise.errors import DataError, LimitError, OptionError, listing, warn
from leastwise.inference.derived import delta_errors, depends_on_aliasing
from leastwise.numerics.extended import Floats
from leastwise.results.effects.questions import Question, Slope, labels_for, model_column, model_columns
from leastwise.results.effects.responses import Grouping, Response, Totals
from leastwise.results.effects.scenarios import Scenario, Settings
from leastwise.sources.inputs import Data, Inputs, Values
from leastwise.sources.source import Source

MOST_NUMBERS = 100_000_000  # in the gradients of all the answers
_WEIGHTS = "(weights)"
Group = tuple[str, ...]


class Population(NamedTuple):
    """The rows to average over, and the values to hold columns at."""

    rows: Dataset
    by: tuple[Factor, ...]
    at: dict[str, list[str]]
    weighted: bool

    @staticmethod
    def of(
        fitted: Layout,
        data: Data | None,
        by: str | Sequence[str] | None,
        at: Mapping[str, Any] | None,
        weights: Values = None,
        where: str | None = None,
        client: Any = None,
    ) -> "Population":
        """Rows that the fit would have dropped are dropped, as far as the data has the columns to tell."""
        layout, names = for_rows(fitted, False), [by] if isinstance(by, str) else list(by or ())
        if not isinstance(at or {}, Mapping):
            raise OptionError(f'at={at!r} must give values by column, as in at={{"age": [30, 60]}}.')
        chosen = {(own := model_column(n, layout)): labels_for(own, given, layout) for n, given in (at or {}).items()}
        if data is None:
            if lacking := [name for name in model_columns(layout) if name not in chosen]:
                raise OptionError(f"Give the rows to average over or, with at=, a value for {listing(lacking)}.")
            data = {name: np.asarray(given, object).ravel()[:1].tolist() for name, given in (at or {}).items()}
        source = Inputs(data if client is None else read(data, client=client)).source()
        arrays = {} if isinstance(weights, str | None) else {"weights": (weights, [_WEIGHTS])}
        weighing = _WEIGHTS if arrays else weights
        design = _readable(fitted, source)
        if where is None and fitted.design.where and _has(source, names_in(parse_expression(fitted.design.where))):
            where = fitted.design.where
        source = where_rows(matched(source, design, others=arrays), where or "")
        groups = tuple(dict.fromkeys(column_factor(name, source.schema) for name in names))
        if both := [factor.name for factor in groups if factor.name in chosen]:
            raise OptionError(f"{listing(both)} is in both by and at. Leave it out of one.")
        added = [*groups, *([column_factor(str(weighing), source.schema)] if weighing else [])]
        design = replace(
            design,
            schema={**{name: source.schema[name] for factor in added for name in factor.columns}, **design.schema},
            roles={**design.roles, Role.FOLD_GROUP: groups},
            weights=added[-1] if weighing else design.weights,
        )
        return Population(Dataset(source, design, quiet=True), groups, chosen, bool(weighing))

    @property
    def settings(self) -> list[Settings]:
        return [dict(zip(self.at, labels, strict=True)) for labels in product(*self.at.values())]

    def in_order(self, groups: Sequence[Group]) -> list[int]:
        ranks = [
            {label: i for i, label in enumerate(ordered_levels(self.rows.design, factor, set(labels)))}
            for factor, labels in zip(self.by, zip(*groups, strict=True), strict=True)
        ]
        return sorted(range(len(groups)), key=lambda i: [own[x] for own, x in zip(ranks, groups[i], strict=True)])


def _has(source: Source, columns: Sequence[str]) -> bool:
    return {name.casefold() for name in columns} <= {name.casefold() for name in source.schema}


def _readable(fitted: Layout, source: Source) -> Design:
    """The fit's design, without the parts that the terms do not need and the source does not have."""

    def held(*factors: Factor | None) -> bool:
        return _has(source, [name for factor in factors if factor for name in factor.columns])

    whole, formula = fitted.design, fitted.design.formula
    if not held(whole.counts):
        warn("The fit had counts, and these rows do not, so each counts once. To weigh them, give weights=.")
    judged = held(*formula.targets)
    design = for_rows(fitted, judged).design
    return replace(
        design,
        formula=replace(design.formula, absorbed=tuple(term for term in formula.absorbed if held(*term))),
        weights=whole.weights if held(whole.weights) else None,
        counts=whole.counts if held(whole.counts) else None,
        roles={role: factors for role, factors in whole.roles.items() if held(*factors)},
        labelled=whole.labelled and judged,
    )


class _Sums(NamedTuple):
    """The arrays begin with the axes (groups, settings, answers)."""

    groups: list[Group]
    arrays: tuple[Floats, ...]  # the weights, and the values and gradients of `Totals`; none without any group
    unseen: Unseen

    def __add__(self, other: Any) -> "_Sums":
        unseen = self.unseen + other.unseen
        if not (self.groups and other.groups):
            return (self if self.groups else other)._replace(unseen=unseen)
        index = {group: i for i, group in enumerate(dict.fromkeys([*self.groups, *other.groups]))}
        _check_size(len(index) * self.arrays[-1][0].size)
        arrays = tuple(np.zeros((len(index), *own.shape[1:])) for own in self.arrays)
        for total, ours, theirs in zip(arrays, self.arrays, other.arrays, strict=True):
            total[: len(ours)] = ours
            total[[index[group] for group in other.groups]] += theirs
        return _Sums(list(index), arrays, unseen)


def _check_size(numbers: int) -> None:
    if numbers > MOST_NUMBERS:
        raise LimitError(
            f"The effects' gradients would hold more than {MOST_NUMBERS:,} numbers. Ask for fewer columns=, or fewer "
            "groups in by or values in at."
        )


@np.errstate(all="ignore")
def _block_sums(
    response: Response,
    questions: Sequence[Question],
    by: Sequence[Factor],
    settings: Sequence[Settings],
    weighted: bool,
    block: Block,
) -> _Sums:
    unseen, strange = unseen_levels(response.layout, block)
    if response.effects:
        scores, new_effects, _ = response.effects.of_table(block.table)
        strange |= np.isnan(block.select(scores[:, 0]))
        unseen.update(new_effects)
    if strange.all():
        return _Sums([], (), unseen)
    order = np.flatnonzero(~strange)
    groups: list[Group] = [()]
    starts = np.zeros(1, np.int64)
    if by:
        codes, cells = block.cells(by)
        order = order[np.argsort(codes[order].astype(np.min_scalar_type(len(cells))), kind="stable")]
        starts = np.flatnonzero(np.diff(codes[order], prepend=-1))
        groups = [cells[code] for code in codes[order[starts]]]
    answers = len(groups) * len(settings) * sum(len(question.names) for question in questions)
    _check_size(answers * len(response.outputs) * len(response.estimates.coef))
    scale = block.scale if weighted else block.counts
    grouping = Grouping(starts, np.ones(len(order)) if scale is None else scale[order])
    whole = not by and len(order) == block.table.length
    rows = Scenario.of(
        response.layout.design, block, None if whole else block.select(np.arange(block.table.length))[order]
    )
    found = [_answers(response, questions, rows.given(own), grouping) for own in settings]
    arrays = (np.moveaxis(np.array([[answer[i] for answer in own] for own in found]), 2, 0) for i in range(3))
    return _Sums(groups, tuple(arrays), unseen)


def _answers(
    response: Response, questions: Sequence[Question], rows: Scenario, grouping: Grouping
) -> list[tuple[Floats, Floats, Floats]]:
    evaluated, design, ones = response.on(rows, grouping), rows.design, np.ones(rows.table.length)
    weight, answers = grouping.sums(ones), []
    for question in questions:
        if isinstance(question, Slope):
            having = grouping
            if design.keep_missing and not design.schema[question.column].codes:  # a missing value has no slope
                having = grouping._replace(weights=grouping.weights * ~np.isnan(rows.table.numbers(question.column)))
            answers.append((having.sums(ones), *evaluated.slopes(question.column, having)))
            continue
        for start in range(0, len(question.values), 64):  # each scenario holds its columns
            highs = [rows.given({question.subject: value}) for value in question.values[start : start + 64]]
            if question.baseline is None:
                answers += [(weight, *evaluated.predictions(high)) for high in highs]
            else:
                changes = evaluated.change(rows.given({question.subject: question.baseline}), highs)
                answers += [(weight, *change) for change in changes]
    return answers


class Averages(NamedTuple):
    """The arrays have the axes (groups, settings, answers, outputs)."""

    groups: list[Group]
    values: Floats
    errors: Floats
    freedoms: Floats


def averages(response: Response, questions: Sequence[Question], population: Population, n: int) -> Averages:
    """One pass. `n` is the number of rows in the fit."""
    rows, estimates = population.rows, response.estimates
    if len(rows.design.formula.absorbed) < len(response.layout.design.formula.absorbed) and response.effects:
        raise DataError(
            'The rows lack a column of the fixed effects, which the mean needs. Add it, or use scale="link".'
        )
    work = partial(_block_sums, response, questions, population.by, population.settings, population.weighted)
    most = 4_000_000 // len(response.outputs) ** 2  # each class's probability has a slope by each score
    sums = rows.reduce(work, rows=response.rows or max(256, min(most, rows.design.request.rows, 65_536)))
    report_unseen(Counter(sums.unseen), "Rows with such a level are left out of the averages.")
    if not sums.groups:
        raise DataError("Every row has a level that the fit never saw. Give rows like the fit's.")
    order = population.in_order(sums.groups)
    weights, values, gradients = (own[order] for own in sums.arrays)
    with np.errstate(all="ignore"):
        gradients /= weights[..., None, None]
        values = response.finished(Totals(values / weights[..., None], gradients))
        flat = gradients.reshape(prod(gradients.shape[:-1]), -1)
        errors = delta_errors(estimates, estimates.whitener.after(flat)).reshape(values.shape)
    freedoms = np.full(values.shape, float(estimates.freedom))
    if (estimates.term_freedom != estimates.freedom).any():
        freedoms[:] = np.reshape([estimates.freedom_of(own != 0) for own in flat], gradients.shape[:-1])
    names = np.array([name for question in questions for name in question.names])

    def report(which: Any, problem: str) -> None:
        if which.any():
            warn(problem.format(listing(names[which.any(axis=(0, 1, 3))].tolist())))

    lost = ~np.isfinite(values)
    if response.infinite is not None:
        lost |= gradients[..., response.infinite].any(axis=-1)
    report(lost, "{} has no finite effect: a term or its slope is infinite or undefined in some of the rows.")
    if response.probe is not None:
        arbitrary = depends_on_aliasing(flat, response.probe, estimates, n).reshape(gradients.shape[:-1]) & ~lost
        report(arbitrary, "The data cannot determine the effect of {}, which rests on a term without an estimate.")
        lost |= arbitrary
    if response.effects:
        warn('Effects on the mean have no standard errors, because the fixed effects have none. Try scale="link".')
        errors[:] = np.nan
    else:
        report(np.isnan(errors) & ~lost, "The effect of {} has no standard error, as a term behind it has none.")
    values[lost] = errors[lost] = np.nan
    return Averages([sums.groups[i] for i in order], values, errors, freedoms)
