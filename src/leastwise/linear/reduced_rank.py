"""Reduced-rank regression: the least-squares fit of several targets whose slopes have at most a given rank."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np

from leastwise.data.scatter import Scatter
from leastwise.display.numbers import number
from leastwise.display.report import Grid, Report
from leastwise.errors import OptionError, listing
from leastwise.linear.model import LinearModel, read_model
from leastwise.linear.prediction import Rule, squeezed
from leastwise.linear.result import Fit
from leastwise.linear.solve import triangular_root
from leastwise.linear.summary import term_rows
from leastwise.numerics.extended import Floats
from leastwise.store.archive import Archive, checked

KIND = "reduced-rank"

_MOST_TARGETS = 6


@dataclass(frozen=True, eq=False, repr=False)
class ReducedRank(LinearModel):
    """The errors of all targets count alike, in their own units. There are no standard errors."""

    rank: int
    singular_values: Floats  # of the unrestricted fitted values over the root of n, largest first
    mse: Floats  # for each target
    r2: Floats
    is_aliased: Any

    @property
    def coef(self) -> Any:
        return squeezed(np.where(self.is_aliased[:, None], np.nan, self.rule.unshifted(self.intercept)))

    @property
    def aliased(self) -> list[str]:
        return [self.layout.names[i] for i in np.flatnonzero(self.is_aliased)]

    def to_dict(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in ("rank", "singular_values", "mse", "r2", "aliased")}
        return super().to_dict() | own

    def summary(self, *, full: bool = False) -> Report:
        opening, ending = self._framing(f"Least squares of rank {self.rank}", full)
        targets, terms = self.targets if full else self.targets[:_MOST_TARGETS], self.terms
        coef = self.coef.reshape(len(terms), -1)[:, : len(targets)]
        rows = term_rows(self.layout, lambda i: [terms[i], *map(number, coef[i])], full, 1)
        rows += [
            [name, *map(number, values[: len(targets)])] for name, values in (("(R²)", self.r2), ("(mse)", self.mse))
        ]
        sizes = ", ".join(number(value, 4) for value in self.singular_values[: self.rank + 3])
        more = ", ..." * (len(self.singular_values) > self.rank + 3)
        lines = [f"The unrestricted fitted values have the singular values {sizes}{more}"]
        if len(targets) < len(self.targets):
            lines.append(f"{len(self.targets) - len(targets):,} more targets are in fit.table() (--full).")
        if self.aliased:
            lines.append(f"Not estimated, because aliased with other terms: {listing(self.aliased)}.")
        return Report([opening, Grid(["term", *targets], rows), [*lines, *ending, *self.notes]])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit to one file, at exactly this path. `lw.load` reads it."""
        arrays = {name: getattr(self, name) for name in ("singular_values", "mse", "r2", "is_aliased")}
        self._write(path, KIND, {"rank": self.rank}, arrays)


def check_rank(rank: object, robust: str) -> None:
    if not isinstance(rank, int | np.integer) or isinstance(rank, bool) or rank < 1:
        raise OptionError(f"rank={rank!r} must be a whole number from 1.")
    if robust:
        raise OptionError(f"A fit of reduced rank has no standard errors. Leave out rank or {robust}.")


def reduce_rank(fit: Fit, scatter: Scatter, rank: int) -> ReducedRank:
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
    shared = (fit.layout, rule._replace(matrix=matrix), fit.n, fit.dropped, fit.notes, fit.inputs)
    return ReducedRank(*shared, min(int(rank), len(values)), values / fit.n**0.5, rss / fit.n, r2, solution.aliased)


def read_reduced_rank(saved: Archive) -> ReducedRank:
    shared = read_model(saved)
    terms, targets = shared["rule"].matrix.shape
    own: dict[str, Any] = {name: saved.array(name, targets) for name in ("mse", "r2")}
    own |= {
        "singular_values": saved.array("singular_values", None),
        "is_aliased": saved.array("is_aliased", terms, of="b"),
    }
    return ReducedRank(**shared, **own, rank=checked(saved.header["rank"], int))
