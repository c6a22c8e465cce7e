"""Reduced-rank regression: the least-squares fit of several targets whose slopes have at most a given rank."""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from leastwise.display.numbers import number
from leastwise.display.report import Grid
from leastwise.errors import OptionError
from leastwise.models.least_squares.result import LeastSquares
from leastwise.moments.scatter import Scatter
from leastwise.numerics.extended import Floats
from leastwise.results.model import LinearModel
from leastwise.results.prediction import squeezed
from leastwise.results.summary import aliased_lines, more_lines, term_rows
from leastwise.solvers.least_squares import triangular_root
from leastwise.solvers.rule import Rule
from leastwise.store.fields import Array

_MOST_TARGETS = 6


@dataclass(frozen=True, eq=False, repr=False)
class ReducedRank(LinearModel):
    """The errors of all targets count alike, in their own units. There are no standard errors."""

    rule: Rule
    rank: int
    singular_values: Annotated[
        Floats, Array(None)
    ]  # of the unrestricted fitted values over the root of n, largest first
    mse: Annotated[Floats, Array("targets")]
    r2: Annotated[Floats, Array("targets")]
    is_aliased: Annotated[NDArray[np.bool_], Array("terms", of="b")]

    kind = "reduced-rank"
    reported = "rank singular_values mse r2 aliased"

    @property
    def method(self) -> str:
        return f"Least squares of rank {self.rank}"

    @property
    def coef(self) -> Any:
        return squeezed(np.where(self.is_aliased[:, None], np.nan, self.rule.unshifted(self.intercept)))

    @property
    def aliased(self) -> list[str]:
        return [self.layout.names[i] for i in np.flatnonzero(self.is_aliased)]

    def _body(self, level: float, full: bool) -> list[Grid | list[str]]:
        targets, terms = self.targets if full else self.targets[:_MOST_TARGETS], self.terms
        coef = self.coef.reshape(len(terms), -1)[:, : len(targets)]
        rows = term_rows(self.layout, lambda i: [terms[i], *map(number, coef[i])], full, 1)
        rows += [
            [name, *map(number, values[: len(targets)])] for name, values in (("(R²)", self.r2), ("(mse)", self.mse))
        ]
        return [Grid(["term", *targets], rows)]

    def _closing(self, full: bool) -> list[str]:
        sizes = ", ".join(number(value, 4) for value in self.singular_values[: self.rank + 3])
        more = ", ..." * (len(self.singular_values) > self.rank + 3)
        hidden = more_lines(0 if full else len(self.targets) - _MOST_TARGETS, "targets")
        return [
            f"The unrestricted fitted values have the singular values {sizes}{more}",
            *hidden,
            *aliased_lines(self.aliased),
        ]


def check_rank(rank: object, robust: str) -> None:
    if not isinstance(rank, int | np.integer) or isinstance(rank, bool) or rank < 1:
        raise OptionError(f"rank={rank!r} must be a whole number from 1.")
    if robust:
        raise OptionError(f"A fit of reduced rank has no standard errors. Leave out rank or {robust}.")


def reduce_rank(fit: LeastSquares, scatter: Scatter, rank: int) -> ReducedRank:
    """Project the fit on the leading singular vectors of its fitted values."""
    solution, first = fit.solution, int(fit.intercept)
    absorbed = len(solution.whitener.absorbed)  # the effects then lack that factor's part
    fitted = (triangular_root(scatter, fit.layout) @ solution.centred[0] if absorbed else solution.effects)[first:]
    _, values, vectors = np.linalg.svd(fitted, full_matrices=False)
    rule, keeping = Rule.of(solution), vectors[:rank].T @ vectors[:rank]
    matrix = rule.matrix @ keeping
    if first:  # the fit still passes through the means
        places = scatter.positions(fit.layout.keys)
        offsets = np.where(places > 0, scatter.sums[0, places, 0], 0.0) / scatter.weight
        matrix[0] = rule.matrix[0] + offsets @ (rule.matrix - matrix)
    rss = solution.rss + np.square(values[rank:]) @ np.square(vectors[rank:])
    total = solution.rss + solution.ess
    r2 = 1 - rss / np.where(total > 0, total, np.nan)
    shared = (fit.layout, fit.training, rule._replace(matrix=matrix))
    return ReducedRank(*shared, min(int(rank), len(values)), values / fit.n**0.5, rss / fit.n, r2, solution.aliased)
