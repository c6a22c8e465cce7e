"""Ridge regression for many penalties: from one decomposition, through the rows' products, or by iteration."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from leastwise.errors import DataError
from leastwise.numerics.centred import Centred
from leastwise.numerics.extended import ROUNDING, Floats, Indices

MOST_STEPS = 20_000
_DWARFING = 1e4  # a column with this many times the usual variance for its penalty would drown the others' products


class Eigenbasis(NamedTuple):
    """inverse(G + alpha D) = basis diag(gains(alpha)) basis', for a diagonal D that may have zeros."""

    basis: Floats
    shares: Floats  # how much of G + middle D, along each vector of the basis, is the penalty's
    middle: float

    @staticmethod
    def of(gram: Floats, diagonal: Floats, alphas: Floats) -> "Eigenbasis":
        """Both matrices are diagonalised at once, about the middle of the alphas, so units do not matter."""
        from scipy.linalg import lapack

        positive = alphas[alphas > 0]
        middle = float(np.sqrt(positive.min() * positive.max())) if len(positive) else 0.0
        live = np.flatnonzero(gram.diagonal() > 0)
        scale = (gram.diagonal() + middle * diagonal)[live] ** -0.5
        penalty = np.diag(middle * diagonal[live] * scale**2)
        both = gram.take(live, 0).take(live, 1) * scale * scale[:, None] + penalty
        both.flat[:: len(live) + 1] += 1e-15 * (len(live) + 8)  # unpenalised columns may be dependent
        shares, vectors, failed = lapack.dsygvd(penalty, both) if len(live) else (scale, penalty, 0)
        if failed:
            raise DataError("The unpenalised columns are too nearly dependent. Leave some out, or use a larger alpha.")
        basis = np.zeros((len(gram), len(live)))
        basis[live] = vectors * scale[:, None]
        return Eigenbasis(basis, shares.clip(0.0, 1.0), middle or 1.0)

    def gains(self, alphas: Floats) -> Floats:
        """A column for each alpha. It is zero in a direction in which the data has no variation."""
        own = 1 - self.shares[:, None]
        return (own > 1e-14) / np.maximum(own + self.shares[:, None] * (alphas / self.middle), 1e-300)


class Dual:
    """Minimises |y - Z b|² + alpha sum(l2 b²). Columns without a penalty are projected out."""

    def __init__(self, columns: Centred, l2: Floats, centred: bool) -> None:
        live = columns.variances > 0
        self.columns, self.free = columns, np.flatnonzero(live & (l2 == 0))
        self.scales = np.divide(1.0, np.sqrt(l2), out=np.zeros(len(l2)), where=live & (l2 > 0))
        self.span = columns.root[:, None][:, : int(centred)]
        if len(self.free):
            spread = np.sqrt(columns.variances[self.free])
            left, sizes, right = np.linalg.svd(columns.take(self.free).array() / spread, full_matrices=False)
            kept = sizes > 1e-7
            self.inverse = (left[:, kept] / sizes[kept]) @ right[kept] / spread
            self.span = np.hstack([self.span, left[:, kept]])

    @cached_property
    def _spectrum(self) -> tuple[Floats, Floats, Indices, Floats]:
        """Eigenvectors and eigenvalues of the rows' products; the dwarfing columns, and their products with those."""
        sizes, scales = self.columns.variances * self.scales**2, self.scales.copy()
        rows, usual = len(self.span), np.median(sizes[sizes > 0]) if sizes.any() else 0.0
        large = np.flatnonzero(sizes > _DWARFING * usual)
        large = large[np.argsort(-sizes[large])[: 4 * rows]]
        scales[large] = 0.0
        outer = self.columns.outer(scales)
        span, trace = self.span, float(outer.trace())
        outer -= span @ (span.T @ outer)
        outer -= (outer @ span + (trace / rows or 1.0) * span) @ span.T  # what is projected out becomes negative
        values, vectors = (part[..., span.shape[1] :] for part in np.linalg.eigh(outer))
        values[values <= 16 * ROUNDING * trace] = 0.0
        if not len(large):
            return vectors, values, large, np.empty((len(values), 0))
        own = vectors.T @ self.columns.take(large).array() * self.scales[large]
        turn, roots, right = np.linalg.svd(np.hstack([own, np.diag(np.sqrt(values))]), full_matrices=False)
        roots[roots <= 16 * ROUNDING * roots.max(initial=0.0)] = 0.0
        return vectors @ turn, roots**2, large, roots[:, None] * right[:, : len(large)]

    @property
    def decomposed(self) -> bool:
        return "_spectrum" in vars(self)

    def _completed(self, y: Floats, coefs: Floats) -> Floats:
        if len(self.free):
            coefs[:, self.free] = (y - self.columns.times(coefs)) @ self.inverse
        return coefs

    def direct(self, y: Floats, alphas: Floats) -> Floats:
        """A row of coefficients for each alpha."""
        vectors, values, large, products = self._spectrum
        duals = (y @ vectors) / np.where(values > 0, values + alphas[:, None], np.inf)
        coefs = self.columns.pulls(duals @ vectors.T)
        if not (self.scales == 1).all():
            coefs *= self.scales**2
        coefs[:, large] = duals @ products * self.scales[large]
        return self._completed(y, coefs)

    def left_out(self, y: Floats, alphas: Floats) -> tuple[Floats, Floats]:
        """For each alpha and row: the residual, and one less the leverage. Neither is found by subtraction."""
        vectors, values, _, _ = self._spectrum
        total = values + alphas[:, None]
        kept = np.divide(alphas[:, None], total, out=np.ones_like(total), where=total > 0)
        return (kept * (y @ vectors)) @ vectors.T, kept @ np.square(vectors.T)

    def iterated(self, y: Floats, alphas: Floats, tolerance: float) -> tuple[Floats, bool]:
        """The same as `direct`, on the matrix's shorter side, and whether it converged."""
        columns, scales, squares = self.columns, self.scales, self.scales**2

        def rest(values: Floats) -> Floats:
            return values - self.span @ (values @ self.span)

        if len(y) < np.count_nonzero(scales) and alphas.all():
            duals, met = _shifted(lambda v: rest(columns.times(squares * columns.pulls(v))), rest(y), alphas, tolerance)
            return self._completed(y, columns.pulls(duals) * squares), met
        cross = scales * columns.pulls(rest(y))
        coefs, met = _shifted(
            lambda v: scales * columns.pulls(rest(columns.times(scales * v))), cross, alphas, tolerance
        )
        return self._completed(y, coefs * scales), met


def _shifted(apply: Callable[[Floats], Floats], right: Floats, shifts: Floats, tolerance: float) -> tuple[Floats, bool]:
    """Conjugate gradients for (A + shift) x = right. The shifts, largest first, share every product with A."""
    solutions, directions = np.zeros((len(shifts), len(right))), np.tile(right, (len(shifts), 1))
    residual, size = right.copy(), float(right @ right)
    goal, extra = tolerance**2 * size, shifts - shifts[-1]
    # A shift's residual is a multiple of the smallest shift's: `factor` times it, having just changed by `change`.
    factor, change = np.ones((2, len(shifts)))
    last_step, turn, done = 1.0, 0.0, 0
    for _ in range(MOST_STEPS):
        while done < len(shifts) and factor[done] ** 2 * size <= goal:
            done += 1
        if done == len(shifts):
            break
        image = apply(directions[-1]) + shifts[-1] * directions[-1]
        if not (curvature := float(directions[-1] @ image)) > 0:
            break
        step, own = size / curvature, slice(done, None)
        change[own] = 1 / (1 + step * extra[own] + step * turn / last_step * (1 - change[own]))
        factor[own] *= change[own]
        residual -= step * image
        before, size, last_step = size, float(residual @ residual), step
        turn = size / before
        for at in range(done, len(shifts)):
            solutions[at] += step * change[at] * directions[at]
            directions[at] *= turn * change[at] ** 2
            directions[at] += factor[at] * residual
    return solutions, done == len(shifts)
