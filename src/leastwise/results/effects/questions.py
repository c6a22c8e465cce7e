"""What can be asked of a model about a column, and the questions that a formula's columns call for."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from leastwise.design.design import MISSING_LEVEL
from leastwise.design.formula import Factor
from leastwise.design.formula.syntax import layers
from leastwise.design.layout import Layout
from leastwise.errors import OptionError, listing
from leastwise.results.effects.scenarios import number_of
from leastwise.sources.names import Names
from leastwise.sources.table import Kind, label_of

_DECIMAL = re.compile(r"[-+]?\d*\.\d+")
OTHER_TEXT = "\0"  # stands for any text that the formula does not name


class Slope(NamedTuple):
    column: str

    @property
    def names(self) -> list[str]:
        return [self.column]


class Change(NamedTuple):
    """The predictions with a column or a factor at each of some values, less those at a baseline if there is one."""

    subject: str | Factor
    baseline: str | None
    values: Sequence[str]
    names: list[str]


Question = Slope | Change


def model_columns(layout: Layout) -> list[str]:
    """The columns that the terms and offsets read, in the formula's order."""
    return list(dict.fromkeys(name for factor in model_factors(layout) for name in factor.columns))


def model_factors(layout: Layout) -> list[Factor]:
    return [*layout.design.factors, *layout.design.formula.offsets]


def model_column(name: object, layout: Layout) -> str:
    """As the fit spells it."""
    known = model_columns(layout)
    if not isinstance(name, str) or name.casefold() not in {own.casefold() for own in known}:
        raise OptionError(f"The fit's terms use no column {name!r}. Choose from {listing(known)}.")
    return Names({own: layout.design.schema[own] for own in known}).match(name)


def levels_of(column: str, layout: Layout) -> Sequence[str]:
    """Those that the model tells apart, with the baseline first. Empty if it takes the column as a number."""
    for factor, labels in layout.levels.items():
        if factor.column == column and factor in layout.design.factors:
            return labels
    kind = layout.design.schema[column].kind
    if kind is Kind.BOOLEAN:
        return ["False", "True"]
    if kind not in (Kind.TEXT, Kind.CATEGORY) or layout.design.schema[column].codes:
        return []
    nodes = (node for factor in model_factors(layout) for layer in layers(factor.node) for node in layer)
    compared = (node.args for node in nodes if node.ops and any(own[:2] == ("name", column) for own in node.args))
    texts = (own for args in compared for arg in args for layer in layers(arg) for own in layer if own.kind == "string")
    named = list(dict.fromkeys(label_of(own.value) for own in texts))
    return [OTHER_TEXT, *named] if named else []


def labels_for(column: str, values: Any, layout: Layout) -> list[str]:
    """One value or several that a user gives a column, each checked and written as a label."""
    given = [values] if isinstance(values, str) or not isinstance(values, Iterable) else list(values)
    levels, kind = levels_of(column, layout), layout.design.schema[column]
    if not given:
        raise OptionError(f"No value is given for {column!r}. Give one or more.")
    labels = list(map(label_of, given))
    if kind.kind is Kind.NUMBER:  # as from a command line, where 2.50 is the level 2.5
        labels = [label_of(float(own)) if _DECIMAL.fullmatch(own) and own not in levels else own for own in labels]
    if levels:
        synonyms = {label_of(code): label for label, code in kind.codes}
        if kind.kind is Kind.BOOLEAN:
            synonyms = {"0": "False", "1": "True", "false": "False", "true": "True"}
        labels = [label if label in levels else synonyms.get(label, label) for label in labels]
        if OTHER_TEXT not in levels and (strange := [label for label in labels if label not in levels]):
            raise OptionError(f"The fit never saw {listing(strange)} in {column}. Choose from {listing(levels)}.")
    elif kind.kind not in (Kind.TEXT, Kind.CATEGORY) or kind.codes:
        try:
            finite = all(np.isfinite(number_of(label, kind)) for label in labels)
        except ValueError:
            finite = False
        if not finite:
            raise OptionError(
                f"Column {column!r} holds {kind.kind}s, and cannot be {listing(labels)}. Give such values."
            )
    return labels


def questions_about(columns: Iterable[str] | None, between: Mapping[str, Any], layout: Layout) -> list[Question]:
    """By default, about all that the terms use or, with `between`, about its columns alone."""
    pairs = {(own := model_column(name, layout)): labels_for(own, pair, layout) for name, pair in between.items()}
    if columns is None:
        columns = pairs or dict.fromkeys(name for factor in layout.design.factors for name in factor.columns)
    questions: list[Question] = []
    for column in dict.fromkeys([*(model_column(name, layout) for name in columns), *pairs]):
        if column in pairs:
            low, *highs = pairs[column]
            if not highs:
                raise OptionError(f"between needs two values of {column!r}, as in between={{{column!r}: (0, 1)}}.")
            questions.append(Change(column, low, highs, [f"{column}[{high} vs {low}]" for high in highs]))
        elif levels := levels_of(column, layout):
            questions.append(_from_baseline(column, column, levels))
        else:
            factors = [factor for factor in model_factors(layout) if column in factor.columns]
            if any(not factor.categorical for factor in factors):
                questions.append(Slope(column))
            # A slope cannot see the jump of a term such as I(age >= 65), so that gets a contrast of its own.
            jumps = [_from_baseline(f, f.name, layout.levels[f]) for f in factors if f.categorical]
            questions += [jump for jump in jumps if jump not in questions]
    if not any(question.names for question in questions):
        raise OptionError("There is no column whose effect could be given. Name one, or add a term to the formula.")
    return questions


def _from_baseline(subject: str | Factor, name: str, levels: Sequence[str]) -> Change:
    others = [label for label in levels[1:] if label != MISSING_LEVEL]
    return Change(subject, levels[0], others, [f"{name}[{label}]" for label in others])
