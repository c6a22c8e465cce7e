"""Reads the rows into the problems that a penalised fit needs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from operator import add
from typing import Protocol

import numpy as np

from leastwise.data.accumulate import accumulate, extended_at_once
from leastwise.data.blocks import Dropped
from leastwise.data.design import Design
from leastwise.data.folds import Folds, accumulate_folds
from leastwise.data.layout import Layout
from leastwise.data.scatter import Scatter
from leastwise.data.source import Source
from leastwise.errors import PrecisionWarning, warn
from leastwise.linear.estimate import lay_out
from leastwise.linear.losses import target_mean
from leastwise.linear.model import Matrix
from leastwise.linear.penalised.penalty import Penalty
from leastwise.linear.penalised.problem import Problem, Squares, exact_ridge, is_off_centre
from leastwise.linear.penalised.tuning import Curve, cross_validate, leave_one_out
from leastwise.numerics.extended import Floats, Indices

_ENOUGH_DIGITS = 7


class Study(Protocol):
    @property
    def shape(self) -> Layout | Matrix: ...

    @property
    def design(self) -> Design: ...

    @property
    def whole(self) -> Problem: ...

    @property
    def n(self) -> int: ...

    @property
    def dropped(self) -> Dropped: ...

    @property
    def target_mean(self) -> float: ...

    def curve(self, alphas: Floats, penalty: Penalty) -> tuple[Curve, bool]:
        """The held-out error, by its folds or else by leaving one out, and whether every fit converged."""


@dataclass
class MomentStudy:
    """From one pass, with a p x p matrix for each fold."""

    source: Source
    shape: Layout
    scatter: Scatter
    whole: Squares
    dropped: Dropped
    folds: Folds | None
    parts: list[Scatter]

    @staticmethod
    def read(source: Source, design: Design, folds: Folds | None, exactly: bool = False) -> "MomentStudy":
        extended, parts = exactly or extended_at_once(source, design), list[Scatter]()
        if folds:
            scatter, parts, dropped = accumulate_folds(source, design, folds, extended)
        else:
            scatter, dropped = accumulate(source, design, extended, apart=True)
        if not extended and source.repeatable and is_off_centre(scatter, design):
            return MomentStudy.read(source, design, folds, True)
        layout = lay_out(design, scatter, source, dropped.rows)
        return MomentStudy(source, layout, scatter, Squares.of(scatter, layout), dropped, folds, parts)

    @property
    def design(self) -> Design:
        return self.shape.design

    @property
    def n(self) -> int:
        return self.scatter.n

    @property
    def target_mean(self) -> float:
        return target_mean(self.shape.design, self.scatter)

    def curve(self, alphas: Floats, penalty: Penalty) -> tuple[Curve, bool]:
        if self.folds is None:
            return leave_one_out(
                self.source, self.shape, self.whole, alphas, penalty, self.n, not self.dropped.rows
            ), True
        return cross_validate(
            self._splits(self.folds), alphas, penalty, partial(self.folds.describe, self.shape.design)
        )

    def _splits(self, folds: Folds) -> Iterator[Callable[[], tuple[Problem, Problem]]]:
        def problems(train: Scatter, test: Scatter) -> tuple[Problem, Problem]:
            return Squares.of(train, self.shape), Squares.of(test, self.shape)

        return (partial(problems, train, test) for train, test in folds.splits(self.parts, add))

    def ridge(self, targets: Indices, alpha: float, penalty: Penalty) -> Floats:
        """A row of slopes for each of these targets, as accurately as they can be had."""
        diagonal = alpha * penalty.costs(self.whole.variances[: self.whole.width]).l2
        solution = exact_ridge(*self._only(targets), diagonal)
        if solution.digits < _ENOUGH_DIGITS and not self.scatter.extended:
            self.scatter, _ = accumulate(self.source, self.shape.design, True)
            return self.ridge(targets, alpha, penalty)
        if solution.digits < _ENOUGH_DIGITS and solution.conditioning > 10.0**-_ENOUGH_DIGITS:
            warn(f"The arithmetic assures only {solution.digits:g} digits. Use a larger alpha.", PrecisionWarning)
        return np.where(solution.aliased, 0.0, solution.coef.T)[:, self.shape.design.formula.intercept :]

    def _only(self, targets: Indices) -> tuple[Scatter, Layout]:
        """Without the other targets, which a solve would pay for."""
        design, scatter = self.design, self.scatter
        every = design.formula.targets
        if len(targets) == len(every):
            return scatter, self.shape
        own = replace(design, formula=replace(design.formula, targets=tuple(every[t] for t in targets)))
        keys, first = design.dense_keys, len(design.dense_keys) - len(every)
        part = scatter.select([*keys[:first], *(keys[first + t] for t in targets)], scatter.sparse_keys)
        return replace(part, keys=(*own.dense_keys, *scatter.sparse_keys)), Layout(own, self.shape.levels)
