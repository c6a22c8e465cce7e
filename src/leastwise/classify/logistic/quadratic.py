"""The quadratic model of the loss: its minimum, and its Hessian between exact ones."""

import numpy as np
from scipy.linalg import lapack

from leastwise.numerics.coordinate import Costs, descend
from leastwise.numerics.extended import Floats, Indices

_SINGULAR = 1e-12  # the share of a parameter's curvature that the others leave to it
_DAMPINGS = (0.0, 1e-11, 1e-8, 1e-4, 1.0)
_MANY = 500  # parameters, from which it pays to look for a factor's diagonal block


def inverse_root(hessian: Floats) -> Floats:
    """R such that R R' is the inverse; NaN if there is none."""
    if not len(hessian):
        return hessian
    factor, failed = lapack.dpotrf(hessian.T)
    return factor * np.nan if failed else lapack.dtrtri(factor)[0]


def _damped(hessian: Floats, share: float) -> Floats:
    return hessian + np.diag(share * hessian.diagonal() + 1e-290) if share else hessian


def _unrelated(hessian: Floats) -> Indices:
    """Parameters that share no rows with each other, as a factor's levels do."""
    linked, chosen, free = hessian != 0, [], hessian.diagonal() > 0
    for j in np.argsort(np.count_nonzero(linked, axis=1), kind="stable"):
        if free[j]:
            chosen.append(j)
            free &= ~linked[j]
    return np.sort(np.array(chosen, np.int64))


def _cholesky(matrix: Floats, pull: Floats, diagonal: Floats) -> tuple[Floats, bool]:
    """The solution, and whether every pivot is a fair share of `diagonal`."""
    if not len(pull):
        return pull, True
    factor, step, failed = lapack.dposv(matrix.T, pull)
    return step, not failed and min((factor.diagonal() ** 2 / diagonal).tolist()) > _SINGULAR


def _solved(hessian: Floats, pull: Floats) -> tuple[Floats, bool]:
    diagonal = hessian.diagonal()
    if len(pull) < _MANY or np.count_nonzero(hessian) > hessian.size / 2:
        return _cholesky(hessian, pull, diagonal)
    first = _unrelated(hessian)
    rest, step = np.setdiff1d(np.arange(len(pull)), first), np.empty(len(pull))
    across = hessian[np.ix_(rest, first)]
    scaled = across / diagonal[first]
    left = hessian[np.ix_(rest, rest)] - scaled @ across.T
    step[rest], regular = _cholesky(left, pull[rest] - scaled @ pull[first], diagonal[rest])
    step[first] = pull[first] / diagonal[first] - step[rest] @ scaled
    return step, regular


def minimum(hessian: Floats, pull: Floats, at: Floats, weight: float, costs: Costs | None) -> tuple[Floats, bool]:
    """The step from `at` to the minimum of the model plus the penalty; and whether the Hessian was singular."""
    if costs and costs.l1.any():
        gram = _damped(hessian, _DAMPINGS[1]) / weight  # rounding must not leave a direction that falls for ever
        return descend(gram, pull / weight + gram @ at, np.ones(1), costs, 1e-12, at)[0][0] - at, False
    if costs:
        hessian, pull = hessian + np.diag(weight * costs.l2), pull - weight * costs.l2 * at
    for damping in _DAMPINGS:
        step, regular = _solved(_damped(hessian, damping), pull)
        if regular:
            break
    return step, damping > 0


def updated(hessian: Floats, step: Floats, change: Floats, dependent: bool) -> Floats:
    """The BFGS update. Where parameters are `dependent`, rounding can spoil it, and it is then left out."""
    expected = hessian @ step
    if not 1e-3 * (expected @ step) < change @ step or not expected @ step > 0:
        return hessian
    both = np.array([change, expected])
    new = hessian + both.T @ (both / np.array([[change @ step], [-expected @ step]]))
    return hessian if dependent and lapack.dpotrf(_damped(new, _SINGULAR).T, overwrite_a=True)[1] else new
