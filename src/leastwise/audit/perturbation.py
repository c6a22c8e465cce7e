"""`lw.worst_perturbation`: the change to the target that moves the coefficients most."""

from dataclasses import dataclass
from numbers import Real
from typing import Any, Unpack

import numpy as np

from leastwise.display.numbers import number
from leastwise.display.report import Grid, Report, Summarises
from leastwise.errors import OptionError
from leastwise.models.least_squares.diagnostics.fitted_rows import FittedBlock, FittedRows, RowArrays
from leastwise.models.least_squares.result import LeastSquares
from leastwise.numerics.extended import Floats
from leastwise.solvers.whitened import Summaries, assembled
from leastwise.sources.inputs import Data

_MOST_SHOWN = 12
_ITERATE_FROM = 300  # terms


@dataclass(frozen=True, eq=False, repr=False)
class Perturbation(Summarises):
    z: Floats  # for each row of the input; zero where the fit left it out
    gamma: float  # its norm
    shift: float  # the norm of `change` or, for one term, the size of that term's
    change: Floats  # of the coefficients; NaN where they are aliased
    terms: list[str]
    residual_norm: float
    term: str | None = None
    flip: float | None = None  # for one term: the norm of the smallest change that takes it to zero

    @property
    def direction(self) -> Floats:
        """The change, scaled to a norm of one."""
        return self.change / (np.linalg.norm(np.nan_to_num(self.change)) or 1.0)

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"direction": self.direction}

    def summary(self, *, full: bool = False) -> Report:
        moved = "the coefficients" if self.term is None else repr(self.term)
        lines = [f"A change to the target of norm {number(self.gamma, 4)} can move {moved} by {number(self.shift, 4)}."]
        lines.append(f"The residuals have a norm of {number(self.residual_norm, 4)}.")
        if self.flip is not None:
            share = f", {100 * self.flip / self.residual_norm:.3g}% of theirs," if self.residual_norm else ""
            lines.append(f"A change of norm {number(self.flip, 4)}{share} flips the sign.")
        shown = np.sort(np.argsort(-np.abs(self.change))[: None if full else _MOST_SHOWN])
        grid = Grid(["term", "change"], [[self.terms[i], number(self.change[i], 4)] for i in shown])
        rest = [f"These are the {len(shown)} of {len(self.terms):,} terms that move most."]
        return Report([lines, grid, rest * (len(shown) < len(self.terms))])


def worst_perturbation(
    fit: LeastSquares, data: Data, gamma: float | None = None, term: str | None = None, **again: Unpack[RowArrays]
) -> Perturbation:
    """Of all z with a norm of at most gamma, the one that moves the coefficients most when added to the target.

    Args:
        fit: The result of `lw.fit`.
        data: Its rows. Pass `target`, `weights`, `counts` and `cluster` again where they were arrays.
        gamma: The norm, which weights do not enter. With a term, it is by default what takes the term to zero.
        term: Move only this coefficient as far as possible, towards the other sign.

    Example:
        >>> import leastwise as lw
        >>> data = {"x": [1, 2, 3, 4], "y": [3, 5, 6, 10]}
        >>> round(lw.worst_perturbation(lw.fit(data, "y ~ x"), data, 1.0).shift, 4)
        1.2923
    """
    fitted_rows = FittedRows.of(fit, data, again)
    if not (gamma is None and term) and not (isinstance(gamma, Real) and 0 <= float(gamma) < np.inf):
        raise OptionError(f"gamma={gamma!r} must be a number from 0: the largest norm of the change to the target.")
    whitener = fit.solution.whitener.unshifted()
    # The coefficients move by T u, where u sums z times the rows of a matrix whose Gram matrix is `spread`.
    spread = assembled(fitted_rows.reduce(_weighted_gram)) if fit.layout.design.weights else None

    def moves(directions: Floats) -> Floats:
        own = whitener.after(directions.reshape(len(fit.terms), -1).T).T
        return whitener.times(own if spread is None else spread @ own)

    direction, flip = np.zeros(len(fit.terms)), None
    if term is None:
        direction = _leading(moves, len(direction))
    else:
        place = fitted_rows.column(term)
        direction[place], term = -np.copysign(1.0, fit.coef[place]), fit.terms[place]
    change = moves(direction)[:, 0]
    gain = float(direction @ change) ** 0.5 or np.inf
    if term is not None:
        flip = abs(float(np.nansum(fit.coef * direction))) / gain
    norm = float(gamma if gamma is not None else flip or 0.0)
    loading = whitener.after(direction[None]).T * (norm / gain)

    def part(fitted_block: FittedBlock) -> tuple[Floats, float]:
        z = fitted_block.block.spread(fitted_block.rows.times(loading)[:, 0] * fitted_block.roots)
        return np.nan_to_num(z), float(fitted_block.counts @ (fitted_block.errors / fitted_block.roots) ** 2)

    parts, squares = zip(*fitted_rows.map(part), strict=True)
    change = np.where(fit.solution.aliased, np.nan, change * (norm / gain))
    return Perturbation(
        np.concatenate(parts),
        norm,
        norm * gain if gain < np.inf else 0.0,
        change,
        fit.terms,
        sum(squares) ** 0.5,
        term,
        flip,
    )


def _weighted_gram(fitted_block: FittedBlock) -> Summaries:
    return fitted_block.rows.scaled(fitted_block.roots * np.sqrt(fitted_block.counts)).gram()


def _leading(moves: Any, size: int) -> Floats:
    """The leading eigenvector of a symmetric operator, with its largest entry positive."""
    if size < _ITERATE_FROM:
        vector = np.linalg.eigh(moves(np.eye(size)))[1][:, -1]
    else:
        from scipy.sparse.linalg import LinearOperator, eigsh

        vector = eigsh(LinearOperator((size, size), moves, dtype=float), 1, v0=np.cos(np.arange(size) ** 2.0))[1][:, 0]
    return vector * np.sign(vector[np.abs(vector).argmax()])
