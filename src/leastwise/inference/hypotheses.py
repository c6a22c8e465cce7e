"""Linear hypotheses about the coefficients, as people write them, and their Wald tests."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from leastwise.design.formula import compute, names_in, parse_expression
from leastwise.display.numbers import degrees, number, p_value
from leastwise.errors import FormulaError, OptionError, listing
from leastwise.inference.estimates import Estimates
from leastwise.inference.sandwich import BLIND, NO_VARIANCE, Sandwich
from leastwise.inference.term_names import Parameters, placeholders, unreadable
from leastwise.numerics.extended import Floats, Indices
from leastwise.solvers.whitened import coordinates

_MANY = 200  # restrictions from which it pays to work with the columns that are left


@dataclass(frozen=True)
class WaldTest:
    """An F test that all of some linear restrictions hold. With infinite `df_residual`, `df` times F is chi-squared."""

    hypothesis: str
    f_statistic: float
    df: int
    df_residual: float
    p_value: float

    def __str__(self) -> str:
        statistic = f"F({self.df:,}, {degrees(self.df_residual)}) = {number(self.f_statistic, 4)}"
        if math.isinf(self.df_residual):
            statistic = f"chi²({self.df:,}) = {number(self.df * self.f_statistic, 4)}"
        return f"{self.hypothesis}: {statistic}, p {p_value(self.p_value, True)}"


def restrictions(given: Sequence[Any], value: Any, parameters: Parameters) -> tuple[Floats, Floats, str]:
    """The matrix, right-hand side and description of some equations or terms, a list of them, or one matrix."""
    width = len(parameters.names)
    texts = given[0] if len(given) == 1 and isinstance(given[0], list | tuple) else given
    if all(isinstance(text, str) for text in texts):
        if np.any(value):
            raise OptionError("value= goes with a matrix. Put the value in the equation, as in 'a = 1'.")
        rows = np.array([row for text in texts for row in _equations(text, parameters)]).reshape(-1, width + 1)
        return rows[:, :-1], -rows[:, -1], ", ".join(texts)
    with suppress(TypeError, ValueError):
        (matrix,) = (np.atleast_2d(np.asarray(one, float)) for one in given)
        values = np.broadcast_to(np.asarray(value, float).ravel(), len(matrix))
        if matrix.shape[1:] == (width,) and np.isfinite(matrix).all() and np.isfinite(values).all():
            return matrix, values, "matrix @ coef = value"
    raise OptionError(f"Give equations, or one matrix of numbers with {width:,} columns and a value for each row.")


def _equations(text: str, parameters: Parameters) -> Iterator[Floats]:
    """For each restriction, the multipliers and then the constant of a sum that is zero."""
    width = len(parameters.names)
    plain, whole = placeholders(text, parameters)
    if re.search("[<>≤≥≠]|!=", plain):
        raise FormulaError(f"The hypothesis {text!r} is an inequality. Write an equation; its test is two-sided.")
    for equation in plain.split(","):
        sides = [side.strip() for side in re.split("==?", equation)]
        sides += ["0"] * (len(sides) == 1)
        if sides[-1] == "0" and not whole.keys().isdisjoint(sides):
            for side in sides[:-1]:
                if side in whole:
                    yield from (np.eye(1, width + 1, i)[0] for i in whole[side])
                else:
                    yield _linear(side, text, parameters.names)
        elif not whole.keys().isdisjoint(re.findall(r"\w+", equation)):
            raise FormulaError(f"In {text!r}, a whole term can only equal 0. Name its columns, as the fit prints them.")
        else:
            yield from (
                left - right for left, right in pairwise(_linear(side, text, parameters.names) for side in sides)
            )


def _linear(side: str, text: str, columns: Sequence[str]) -> Floats:
    """The multipliers and the constant of one side."""
    known = {f"term_{i}": i for i in range(len(columns))}
    try:
        node = parse_expression(side)
        used = list(names_in(node))
    except FormulaError:
        used = [re.sub(r"\bterm_\d+\b", "", side).strip(" +-*")]
    if unknown := [name for name in used if name not in known]:
        raise unreadable(unknown[0], text, columns)
    # An imaginary step in each term reads off its multiplier exactly; two real points check that it is linear.
    points = np.c_[
        np.zeros(len(used)), 2 + np.cos(np.arange(len(used))), -3 - np.arange(len(used)), 1j * np.eye(len(used))
    ]
    found = np.full(points.shape[1], np.nan)
    with np.errstate(all="ignore"), suppress(TypeError, FormulaError):  # as from rounding, which has no complex form
        found = compute(node, lambda name: points[used.index(name)]) + np.zeros(points.shape[1], complex)
    slopes, constant = found[3:].imag, found[0].real
    if not (np.isfinite(found).all() and np.allclose(found[1:3], constant + slopes @ points[:, 1:3], 1e-9, 1e-12)):
        raise FormulaError(f"The hypothesis {text!r} is not linear. Write it like 'a + 2*b = 1', or use estimate().")
    row = np.zeros(len(columns) + 1)
    row[[known[name] for name in used]], row[-1] = slopes, constant
    return row


class Wald:
    """F statistics for one target. NaN where the covariance is singular, as with more restrictions than clusters."""

    def __init__(self, estimates: Estimates, names: Sequence[str], target: int) -> None:
        self.estimates, self.names, self.target = estimates, names, target
        self.variance, self.sandwich = float(estimates.variance[target]), estimates.sandwich
        self.coef = np.where(estimates.unknown, 0.0, estimates.coef[:, target])

    def of(self, matrix: Floats, values: Floats) -> float:
        """For `matrix @ coef == values`."""
        from scipy.linalg import solve_triangular

        touched = matrix.any(axis=0)
        if (touched & self.estimates.unknown).any():
            aliased = listing(np.array(self.names)[touched & self.estimates.unknown].tolist())
            raise OptionError(
                f"The hypothesis involves {aliased}, which is aliased or has no finite, free estimate. Leave it out."
            )
        single = np.count_nonzero(matrix) == touched.sum() == matrix.any(axis=1).sum() == len(matrix)
        if single and not values.any() and self._is_most(np.flatnonzero(touched)):
            return self.of_zeros(np.flatnonzero(touched))
        whitened = self.estimates.whitener.unshifted().after(matrix)
        basis, triangle = np.linalg.qr(whitened.T)
        sizes = np.abs(whitened).max(axis=1, initial=0.0)
        if not 0 < len(matrix) <= len(basis) or (np.abs(triangle.diagonal()) <= 1e-14 * sizes).any():
            raise OptionError("The hypotheses repeat or contradict one another, or restrict nothing. Give each once.")
        gaps = solve_triangular(triangle, matrix @ self.coef - values, trans="T", check_finite=False)
        if self.sandwich is None:
            return self._classical(gaps) / len(matrix)
        if self.sandwich.factor is not None:
            return self._factored(gaps, basis, self.sandwich) / len(matrix)
        meat = self.sandwich.meat[self.target]
        return self._robust(gaps, basis.T @ meat @ basis, basis.T @ self.sandwich.blind, meat) / len(matrix)

    def of_zeros(self, columns: Indices) -> float:
        """For the hypothesis that these coefficients are zero."""
        if not self._is_most(columns):
            return self.of((columns[:, None] == np.arange(len(self.coef))) * 1.0, np.zeros(len(columns)))
        others = np.setdiff1d(np.flatnonzero(~self.estimates.unknown), columns)
        coef = self.coef.copy()
        coef[others] = 0.0
        assert self.estimates.pivots is not None
        free, fitted = coordinates(self.estimates.whitener, self.estimates.pivots, others, coef)

        def rest(vectors: Floats) -> Floats:
            return vectors - free @ (free.T @ vectors)

        if self.sandwich is None:
            return self._classical(rest(fitted)) / len(columns)
        meat = self.sandwich.meat[self.target]
        # The free directions get any variance that keeps the matrix regular: the gaps have no part in them.
        spread = rest(rest(meat).T) + meat.diagonal().mean() * free @ free.T
        return self._robust(rest(fitted), spread, rest(self.sandwich.blind), meat) / len(columns)

    def _is_most(self, columns: Indices) -> bool:
        """Never with the intercept among them, since only with it free do shifted columns give the same test."""
        most = len(columns) > max(_MANY, np.count_nonzero(~self.estimates.unknown) / 2)
        return bool(
            most and self.estimates.pivots is not None and not (len(self.estimates.whitener.offset) and columns[0] == 0)
        )

    def _classical(self, gaps: Floats) -> float:
        return float(gaps @ gaps / self.variance) if self.variance > 0 else np.nan

    def _factored(self, gaps: Floats, basis: Floats, sandwich: Sandwich) -> float:
        assert sandwich.factor is not None
        factor = sandwich.factor[self.target]
        if not self.variance > 0 or np.square(basis.T @ sandwich.blind).sum() > BLIND:
            return np.nan
        axes, sizes, _ = np.linalg.svd(basis.T @ factor, full_matrices=False)
        if not sizes[-1] ** 2 > NO_VARIANCE * max(self.variance, np.square(factor).sum()):
            return np.nan
        return float(np.square(gaps @ axes / sizes).sum())

    def _robust(self, gaps: Floats, spread: Floats, blind: Floats, meat: Floats) -> float:
        from scipy.linalg import lapack

        if not self.variance > 0 or np.square(blind).sum() > BLIND:
            return np.nan
        size = float(np.linalg.norm(spread, 1))
        factor, failed = lapack.dpotrf(spread)
        noise = max(1e-12 * size, 1e-14 * meat.diagonal().max(), NO_VARIANCE * self.variance)
        if failed or not lapack.dpocon(factor, size)[0] * size > noise:
            return np.nan
        return float(gaps @ lapack.dpotrs(factor, gaps)[0])
