"""Any model as columns of a table: one for each of its targets, classes or quantiles."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from leastwise.design.design import Term, term_name
from leastwise.design.formula import Factor
from leastwise.design.layout import Layout
from leastwise.display.numbers import number
from leastwise.numerics.extended import Floats
from leastwise.results.classifier import Classifier
from leastwise.results.inferential import Inferential
from leastwise.results.model import LinearModel

Tabled = Inferential | LinearModel  # the models that have coefficients

_REPORTED = {"alpha": "alpha", "r2": "R²"}  # what stands in for `measures`, by its name in `to_dict`


class Coefficient(NamedTuple):
    """A row of the table. The intercept and a curve's parameters belong to no term."""

    name: str
    term: Term = ()
    parts: tuple[int | str, ...] = ()  # for each of the term's factors, its level or its power

    @staticmethod
    def of(term: Term, parts: tuple[int | str, ...]) -> "Coefficient":
        return Coefficient(":".join(map(part_name, term, parts)), term, parts)

    @property
    def key(self) -> Hashable:
        """The same in every fit, however an interaction is ordered. A raw and an orthogonal polynomial differ."""
        if len(self.term) < 2 and not any(factor.categorical or factor.degree for factor in self.term):
            return self.name
        return frozenset((factor.name, factor.raw, part) for factor, part in zip(self.term, self.parts, strict=True))


def part_name(factor: Factor, part: int | str, name: str = "") -> str:
    return (name or factor.name) + f"[{part}]" * bool(factor.categorical or factor.degree)


def plain_name(factor: Factor) -> str:
    """Without its C()."""
    return factor.column if factor.declared and factor.column else factor.name


def effect_name(term: Term) -> str:
    """The same for C(firm) among the terms as for firm after the '|'."""
    return ":".join(map(plain_name, term))


def _coefficients(layout: Layout) -> list[Coefficient]:
    found, identities = [Coefficient(name) for name in layout.names], layout.design.identities
    for term, span in layout.spans.items():
        for place in span:
            parts = dict(layout.keys[place])
            found[place] = Coefficient(layout.names[place], term, tuple(parts[identities[f]] for f in term))
    return found


@dataclass(frozen=True, eq=False)
class FitColumn:
    heading: str
    fit: Tabled
    target: str
    equation: int
    coefficients: list[Coefficient]

    def _own(self, values: Any) -> Floats:
        size = len(self.coefficients)
        return np.asarray(values, float).reshape(size, -1)[:, self.equation] if size else np.empty(0)

    @cached_property
    def places(self) -> dict[Hashable, int]:
        return {coefficient.key: place for place, coefficient in enumerate(self.coefficients)}

    @cached_property
    def estimate(self) -> Floats:
        return self._own(self.fit.coef)

    @property
    def tested(self) -> Inferential | None:
        """The fit, if it has standard errors."""
        return self.fit if isinstance(self.fit, Inferential) and self.fit.errors != "none" else None

    @cached_property
    def std_error(self) -> Floats:
        return self._own(self.tested.std_error) if self.tested else self.estimate * np.nan

    @cached_property
    def p(self) -> Floats:
        return self._own(self.tested.p) if self.tested else self.estimate * np.nan

    def limits(self, level: float) -> list[Floats]:
        return list(map(self._own, self.tested.confidence_interval(level))) if self.tested else [self.std_error] * 2

    @property
    def spans(self) -> Mapping[Term, range]:
        return self.fit.layout.spans if isinstance(self.fit, LinearModel) else {}

    @property
    def absorbed(self) -> tuple[Term, ...]:
        return self.fit.layout.design.formula.absorbed

    @cached_property
    def baselines(self) -> dict[str, str]:
        """Of each factor whose levels are compared with one."""
        layout = self.fit.layout
        contrasted = (f for term in self.spans for f in term if f.categorical and f not in layout.full[term])
        return {factor.name: layout.levels[factor][0] for factor in contrasted}

    def measures(self) -> dict[str, str]:
        """How well it fits. The table has rows of its own for fixed effects."""
        fit = self.fit
        own = fit.measures(self.equation if len(fit.equations) > 1 else 0) if isinstance(fit, Inferential) else {}
        if not (own and self.tested):
            values = {name: np.ravel(value) for name, value in fit.to_dict().items() if name in _REPORTED}
            chosen = {name: value[min(self.equation, len(value) - 1)] for name, value in values.items()}
            own = {_REPORTED[name]: number(value, 4) for name, value in chosen.items() if value} | own
        effects = {f"{term_name(term)} effects" for term in self.absorbed}
        return {name: value for name, value in own.items() if name not in effects}


def columns_of(heading: str, fit: Tabled) -> list[FitColumn]:
    coefficients = _coefficients(fit.layout) if isinstance(fit, LinearModel) else list(map(Coefficient, fit.terms))
    if isinstance(fit, Classifier):
        targets = [f"{fit.targets[0]} = {label}" for label in fit.labels[-fit.rule.matrix.shape[1] :]]
    else:
        targets = list(fit.equations if isinstance(fit, Inferential) else fit.targets)
    return [FitColumn(heading, fit, target, equation, coefficients) for equation, target in enumerate(targets)]
