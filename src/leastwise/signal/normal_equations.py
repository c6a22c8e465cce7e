"""Builds and factors the Gram matrix of lagged references. Unknowns run over references within taps."""

from typing import NamedTuple

import numpy as np

from leastwise.errors import LimitError
from leastwise.numerics.extended import ROUNDING, Floats
from leastwise.numerics.factor import ERROR, LEFT, NEEDED, NOISE, SQUARES, System, factorise, factorise_quickly
from leastwise.signal.correlations import correlate, stretch
from leastwise.signal.inputs import Samples

MOST_WEIGHTS = 4096
_LAPACK_FROM = 128
_ROUNDINGS = 16  # of a reference's energy, in an entry that came through FFTs


def check_size(taps: int, references: int, is_complex: bool) -> None:
    if taps * references > (most := MOST_WEIGHTS // (1 + is_complex)):
        raise LimitError(
            f"{taps:,} taps on {references:,} reference(s) are more than the {most:,} weights that a Wiener filter "
            "may have. Use fewer taps, or lw.signal.BlockNLMS."
        )


def stationary_gram(autocorrelation: Samples) -> Samples:
    """The block Toeplitz matrix, with axes tap, reference, tap, reference."""
    taps, references, _ = autocorrelation.shape
    lags = np.concatenate([autocorrelation[:0:-1].conj(), autocorrelation.transpose(0, 2, 1)])
    gram = np.empty((taps, references, taps, references), autocorrelation.dtype)
    for tap in range(taps):
        gram[tap] = lags[tap : tap + taps][::-1].transpose(1, 0, 2)
    return gram


def sample_gram(reference: Samples, taps: int, lookahead: int) -> Samples:
    """The same for the rows that a signal really has: a step down a diagonal gains one row and loses another."""
    length = len(reference)
    gram = stationary_gram(correlate(stretch(reference, lookahead, length + lookahead), reference, -lookahead, taps))
    gained, lost = (stretch(reference, end - taps + 1, end)[::-1] for end in (lookahead, length + lookahead))
    for tap in range(taps - 1):
        change = np.multiply.outer(gained[tap].conj(), gained) - np.multiply.outer(lost[tap].conj(), lost)
        gram[tap + 1, :, 1:] = gram[tap, :, :-1] + change
    return gram


class Inverse(NamedTuple):
    """Solves the equations, giving no weight to a tap that earlier ones explain."""

    root: Floats  # its square is the inverse
    null: Floats  # a row for each direction in which the references do not vary
    doubt: Floats  # how far off the sum of squares along each may be
    definite: bool  # positive semidefinite, to within rounding

    @staticmethod
    def of(gram: Samples) -> "Inverse":
        taps, references = gram.shape[:2]
        matrix = gram.reshape(taps * references, -1)
        energy = np.tile(np.abs(matrix.diagonal()).reshape(taps, -1).max(axis=0), taps)
        if np.iscomplexobj(matrix):  # real and imaginary parts become neighbouring unknowns
            matrix, energy = np.kron(matrix.real, np.eye(2)) + np.kron(matrix.imag, [[0, -1], [1, 0]]), energy.repeat(2)
        size, scale = len(matrix), np.where(energy > 0, energy, 1.0) ** -0.5
        rows, about = np.zeros((2, size, size)), np.zeros((6, size))
        np.multiply(matrix, scale, out=rows[0])
        rows[0] *= scale[:, None]
        about[SQUARES], about[NOISE] = rows[0].diagonal(), _ROUNDINGS * ROUNDING
        system = System(np.zeros((2, 0)), rows, 0, -1, size, about)
        factors = (size >= _LAPACK_FROM and factorise_quickly(system)) or factorise(system)

        needed, left, doubt = factors.state == NEEDED, factors.results[LEFT], factors.results[ERROR]
        remainder = np.abs(factors.rows[0, ~needed]) * (np.arange(size) >= np.flatnonzero(~needed)[:, None])
        definite = bool((remainder <= 10 * np.sqrt(doubt[~needed, None])).all())
        root = np.tril(factors.rows[0], -1)
        np.fill_diagonal(root, 1.0)
        root *= scale
        root *= (needed / np.sqrt(np.where(needed, left, 1.0)))[:, None]
        return Inverse(root, factors.null_space() * scale, doubt[~needed], definite)

    def __call__(self, cross: Samples) -> Samples:
        """The weights for this cross-correlation, which has a row for each tap."""
        return ((self.root @ _parts(cross)) @ self.root).view(cross.dtype).reshape(cross.shape)

    def allows(self, cross: Samples, power: float) -> bool:
        """Whether a primary of this power is uncorrelated with what does not vary, as it must be."""
        return bool((np.abs(self.null @ _parts(cross)) <= 10 * np.sqrt(self.doubt * power)).all())


def _parts(values: Samples) -> Floats:
    return values.ravel().view(np.float64)
