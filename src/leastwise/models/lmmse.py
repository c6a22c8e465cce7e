"""`lw.lmmse`: the best linear estimate of y from x, given their covariances."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from leastwise.display.numbers import number
from leastwise.display.report import Grid, Report, Summarises
from leastwise.errors import DataError, LimitError
from leastwise.numerics.extended import ROUNDING, Floats
from leastwise.numerics.factor import BLUR, ERROR, NEEDED, NOISE, SQUARES, System, factorise
from leastwise.numerics.threads import serial_blas
from leastwise.sources.table import MAX_COLUMNS

Numbers = NDArray[Any]  # float64 or complex128

_MOST_SHOWN = 24, 6
_LAPACK_FROM = 64  # inputs; with fewer, extended precision costs next to nothing
_SINGLE_ROUNDING = 2.0**-24
_TEN_DIGITS = 1e-10


@dataclass(frozen=True, eq=False, repr=False)
class LinearEstimator(Summarises):
    """The estimate x @ weights + bias. For a vector y, `weights` has a column for each of its entries."""

    weights: Numbers
    bias: Any
    error_covariance: Any
    mse: float  # the trace of that
    rank: int  # of x's covariance
    terms: list[str]  # x's entries: cov_x's columns if it is a table, or else x0, x1, ...

    def predict(self, x: Any) -> Any:
        """The estimate for one x, or for each row of a matrix. A table that has the terms is matched by name."""
        if set(self.terms) <= set(_labels(x, "columns") or _labels(x, "index")):
            x = x[self.terms]
        rows, size = _numbers(x, "x", finite=False), len(self.weights)
        rows = rows[..., None] if size == 1 and rows.ndim < 2 else rows
        if rows.shape[-1:] != (size,):
            raise DataError(f"x has shape {rows.shape}, but the estimator takes rows of {size} values.")
        return rows @ self.weights + self.bias

    def to_dict(self) -> dict[str, Any]:
        return dict(vars(self))

    def summary(self, *, full: bool = False) -> Report:
        most, widest = (self.weights.size,) * 2 if full else _MOST_SHOWN
        weights = self.weights.reshape(len(self.weights), -1)
        rows = [("bias", np.atleast_1d(self.bias)), *zip(self.terms[:most], weights[:most], strict=True)]
        heads = ["weight"] if self.weights.ndim == 1 else [f"y{j}" for j in range(weights.shape[1])][:widest]
        lines = [f"mean squared error {number(self.mse)}"]
        if len(weights) > most or weights.shape[1] > widest:
            lines.append(f"All {weights.size:,} weights are in .weights.")
        if self.rank < len(weights):
            lines.append(f"x's covariance has rank {self.rank}: these are the smallest of equally good weights.")
        grid = Grid(["", *heads], [[name, *map(_shown, own[:widest])] for name, own in rows])
        return Report([["Linear MMSE estimator"], grid, lines])


def _shown(value: complex) -> str:
    return number(value.real) + (f"{'-' if value.imag < 0 else '+'}{number(abs(value.imag))}j" if value.imag else "")


def lmmse(cov_x: Any, cov_xy: Any, cov_y: Any, mean_x: Any = None, mean_y: Any = None) -> LinearEstimator:
    """The linear estimate of y from x with the least mean squared error.

    Complex covariances are E[x xᴴ], E[x yᴴ] and E[y yᴴ], about the means.

    Args:
        cov_x: The p x p covariance of x. It may be singular.
        cov_xy: The covariances of x with y: p of them or, for a vector y, a p x t matrix.
        cov_y: The variance of y, or its t x t covariance.
        mean_x: By default, zero.
        mean_y: By default, zero.

    Example:
        >>> import leastwise as lw
        >>> estimator = lw.lmmse(cov_x=5, cov_xy=1, cov_y=1)
        >>> estimator.weights.tolist(), estimator.mse
        ([0.2], 0.8)
    """
    x_names, y_names = _labels(cov_x, "columns"), _labels(cov_y, "columns")
    cov_xy = _ordered(_ordered(_ordered(cov_xy, "index", x_names), "columns", y_names), "columns", x_names)
    mean_x, mean_y = _ordered(mean_x, "index", x_names), _ordered(mean_y, "index", y_names)
    xx, yy = _square(cov_x, "cov_x"), _square(cov_y, "cov_y")
    xy, p, t = _numbers(cov_xy, "cov_xy"), len(xx), len(yy)
    if p + t > MAX_COLUMNS:
        raise LimitError(f"x and y have {p + t:,} entries, past the limit of {MAX_COLUMNS:,}. Use fewer.")
    if xy.shape != (p, t) and not (xy.size == p * t and min(p, t) == 1):
        hint = " Transpose it." if xy.shape == (t, p) else ""
        raise DataError(f"cov_xy has shape {xy.shape}, but must be {p} x {t}, as x has {p} entries and y {t}.{hint}")
    scalar = t == 1 and xy.ndim < 2
    means = [_mean(given, name, size) for given, name, size in ((mean_x, "mean_x", p), (mean_y, "mean_y", t))]
    single = any(np.asarray(given).dtype in (np.float32, np.complex64) for given in (cov_x, cov_xy, cov_y))
    xy = xy.reshape(p, t)
    solution = (p >= _LAPACK_FROM and _solve_quickly(xx, xy, yy, single)) or _solve_exactly(xx, xy, yy, single)
    weights, errors, rank = solution.weights.conj(), solution.errors, solution.rank
    bias, mse = means[1] - means[0] @ weights, float(errors.trace().real)
    terms = x_names or [f"x{i}" for i in range(p)]
    if scalar:
        return LinearEstimator(weights[:, 0], bias[0].item(), mse, mse, rank, terms)
    return LinearEstimator(weights, bias, errors, mse, rank, terms)


class _WienerSolution(NamedTuple):
    weights: Numbers  # they solve cov_x @ weights = cov_xy
    errors: Numbers
    rank: int


def _solve_quickly(xx: Numbers, xy: Numbers, yy: Numbers, single: bool) -> _WienerSolution | None:
    """By Cholesky's method in float64. None unless that gives ten digits, and the covariances are clearly possible."""
    from scipy.linalg import cho_solve, get_lapack_funcs, solve_triangular

    if (variances := np.r_[xx.diagonal(), yy.diagonal()].real).min() <= 0:
        return None
    x_scale, y_scale = np.split(variances**-0.5, [len(xx)])
    scaled = np.multiply(xx, x_scale, dtype=np.result_type(xx, xy))
    scaled *= x_scale[:, None]
    with serial_blas():
        probes = np.random.default_rng(0).normal(size=(len(xx), 2))
        largest = _largest_eigenvalue(lambda vectors: scaled @ vectors, probes)
        # LAPACK reads columns, so it factors the transpose in place, which is the conjugate.
        lower, failed = get_lapack_funcs("potrf", [scaled])(scaled.T, lower=True, overwrite_a=True, clean=False)
        if failed:
            return None
        least = 1 / _largest_eigenvalue(lambda vectors: cho_solve((lower, True), vectors, check_finite=False), probes)
        effects = solve_triangular(lower, xy.conj() * x_scale[:, None] * y_scale, lower=True, check_finite=False)
        weights = solve_triangular(lower, effects, trans="C", lower=True, check_finite=False).conj()
        errors = yy * y_scale * y_scale[:, None] - effects.T @ effects.conj()
    # The most that rounding the correlations could change the weights and the errors' variances, in proportion.
    doubt = ROUNDING * largest / least
    spread = 1 + np.square(np.abs(weights)).sum(axis=0)
    floor = max(4 * ROUNDING / _TEN_DIGITS, 100 * _SINGLE_ROUNDING * single)
    if not (doubt <= _TEN_DIGITS and least > floor and (errors.diagonal().real > floor * spread).all()):
        return None
    if np.linalg.eigvalsh(errors)[0] < -ROUNDING * spread.sum():
        return None
    errors = (errors + errors.conj().T) / (2 * y_scale * y_scale[:, None])
    return _WienerSolution(weights * x_scale[:, None] / y_scale, errors, len(xx))


def _largest_eigenvalue(times: Callable[[Numbers], Numbers], probes: Numbers) -> float:
    """Roughly, by a few steps of the power method."""
    for _ in range(4):
        probes = times(probes / np.linalg.norm(probes))
    return float(np.linalg.norm(probes))


def _solve_exactly(xx: Numbers, xy: Numbers, yy: Numbers, single: bool) -> _WienerSolution:
    """In extended precision, and with the weights of least norm if cov_x is singular."""
    if any(map(np.iscomplexobj, (xx, xy, yy))):  # a + ib becomes the block [[a, -b], [b, a]]
        blocks = [np.kron(part.real, np.eye(2)) + np.kron(part.imag, [[0, -1], [1, 0]]) for part in (xx, xy, yy)]
        weights, errors, rank = _solve_exactly(blocks[0], blocks[1], blocks[2], single)
        weights, errors = (part[::2, ::2] + 1j * part[1::2, ::2] for part in (weights, errors))
        return _WienerSolution(weights, (errors + errors.conj().T) / 2, (rank + 1) // 2)
    (p, t), joint = xy.shape, np.block([[xx, xy], [xy.T, yy]])
    rounding = max(_SINGLE_ROUNDING if single else ROUNDING, _shortfall(joint, p, 1e-5 if single else 1e-11))

    about = np.zeros((6, p + t))
    about[SQUARES], about[NOISE], about[BLUR] = joint.diagonal(), 8 * rounding * joint.diagonal(), 0.0
    factors = factorise(System(np.empty((2, 0)), np.array([(joint + joint.T) / 2, 0 * joint]), t, -1, p, about))
    weights = 0.0 - factors.rows[0, p:, :p].T
    if len(null := factors.null_space()[:, :p]):
        basis = np.linalg.qr(null.T)[0]
        weights -= basis @ (basis.T @ weights)
    left = np.triu(factors.rows[0, p:, p:])
    real = left.diagonal() > factors.results[ERROR, p:]  # the rest is the covariances' own rounding
    errors = (left + np.triu(left, 1).T) * np.outer(real, real) + 0.0
    return _WienerSolution(weights, errors, int(np.count_nonzero(factors.state[:p] == NEEDED)))


def _labels(given: Any, axis: str) -> list[str]:
    """A table's names for its "columns" or its "index", if they are distinct text."""
    labels = getattr(given, axis, ())
    names = [] if callable(labels) else list(labels)  # a list's `index` is a method
    return names if all(isinstance(name, str) for name in names) and len(set(names)) == len(names) else []


def _ordered(given: Any, axis: str, names: list[str]) -> Any:
    """In the order of `names`, if those are its labels along that axis."""
    if not names or set(_labels(given, axis)) != set(names):
        return given
    return given[names] if axis == "columns" else given.loc[names]


def _numbers(given: Any, name: str, finite: bool = True) -> Numbers:
    try:
        values = np.asarray(given, np.complex128 if np.iscomplexobj(given) else np.float64, order="C")
    except (TypeError, ValueError):
        values = None
    if values is None or (finite and not (values.size and np.isfinite(values).all())):
        raise DataError(f"{name} must be an array of {'finite ' * finite}numbers. Check it for gaps and text.")
    return values


def _square(given: Any, name: str) -> Numbers:
    """The mean of the matrix and its conjugate transpose, which may differ only by rounding."""
    matrix = np.atleast_2d(_numbers(given, name))
    if matrix.shape != (len(matrix), len(matrix)):
        raise DataError(f"{name} has shape {np.shape(given)}. Give a square matrix; np.diag makes one of variances.")
    mirrored = matrix.T.conj()
    if np.array_equal(matrix, mirrored):
        return matrix
    sizes = np.sqrt(np.abs(matrix.diagonal()))
    gap = mirrored - matrix
    if (uneven := np.abs(gap) > np.outer(1e-6 * sizes, sizes)).any():
        (i, j), kind = np.argwhere(uneven)[0], "Hermitian" if np.iscomplexobj(matrix) else "symmetric"
        if i == j:
            raise DataError(f"{name} is not Hermitian: the variance {matrix[i, i]:g} is complex. Use x @ x.conj().T.")
        raise DataError(f"{name} is not {kind}: [{i}, {j}] is {matrix[i, j]:g} and [{j}, {i}] is {matrix[j, i]:g}.")
    gap /= 2
    return np.add(matrix, gap, out=gap)


def _mean(given: Any, name: str, size: int) -> Numbers:
    values = np.zeros(1) if given is None else _numbers(given, name).ravel()
    if len(values) not in (1, size):
        raise DataError(f"{name} has {len(values)} values, but its covariance is {size} x {size}.")
    return np.broadcast_to(values, size)


def _shortfall(joint: Floats, p: int, tolerance: float) -> float:
    """How far the least eigenvalue of the correlations lies below zero. Beyond rounding, that is an error."""
    sizes = np.sqrt(np.abs(joint.diagonal()))
    with np.errstate(all="ignore"):
        scaled = np.clip(np.nan_to_num(joint / sizes / sizes[:, None]), -2, 2)
    if (least := float(np.linalg.eigvalsh(scaled)[0])) >= -tolerance * len(joint):
        return -least
    for name, own in (("cov_x", scaled[:p, :p]), ("cov_y", scaled[p:, p:])):
        if (least := float(np.linalg.eigvalsh(own)[0])) < -tolerance * len(own):
            raise DataError(
                f"{name} is not positive semidefinite: scaled to correlations, it has the eigenvalue {least:.3g}. "
                "Check its entries, and give them at full precision."
            )
    raise DataError(
        "The joint covariance of x and y is not positive semidefinite: cov_xy is larger than cov_x and cov_y allow, "
        "and the error would have a negative variance. Check the three against each other."
    )
