"""Ridge regression for many penalties from one decomposition."""

from typing import NamedTuple

import numpy as np

from leastwise.errors import DataError
from leastwise.numerics.extended import Floats


class Spectrum(NamedTuple):
    """inverse(G + alpha D) = basis diag(gains(alpha)) basis', for a diagonal D that may have zeros."""

    basis: Floats
    shares: Floats  # how much of G + middle D, along each vector of the basis, is the penalty's
    middle: float

    @staticmethod
    def of(gram: Floats, diagonal: Floats, alphas: Floats) -> "Spectrum":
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
        return Spectrum(basis, shares.clip(0.0, 1.0), middle or 1.0)

    def gains(self, alphas: Floats) -> Floats:
        """A column for each alpha. It is zero in a direction in which the data has no variation."""
        own = 1 - self.shares[:, None]
        return (own > 1e-14) / np.maximum(own + self.shares[:, None] * (alphas / self.middle), 1e-300)
